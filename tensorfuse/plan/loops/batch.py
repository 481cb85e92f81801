"""Which nodes of a step are worth doing for all the steps at once."""

from __future__ import annotations

from collections.abc import Container, Mapping

from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.composite import Composite
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.ops.primitive import Primitive, has, is_tensor
from tensorfuse.ops.traits import Trait
from tensorfuse.plan.loops.walk import kind
from tensorfuse.transform.batching import by_rule


def is_heavy(node: Apply) -> bool:
    """Whether even an engine that fuses gains by doing it once."""
    return kind(node) in ("matmul", "gather")


def can_batch(node: Apply, varying: Container[Variable], gradient: bool) -> bool:
    name = kind(node)
    if name is None or not all(map(is_tensor, node.inputs)):
        return False
    moving = [x in varying for x in node.inputs]
    if isinstance(node.op, Elemwise):
        # A result with more axes than any operand that varies could be far too large to hold for all steps.
        pattern = node.out.broadcastable
        return all(pattern) or any(x.broadcastable == pattern for x in node.inputs if x in varying)
    if name == "matmul":
        return not all(moving) and node.inputs[0].ndim < 3
    if name == "gather":
        return node.out.ndim <= 3 and (not moving[0] or len(moving) == node.inputs[0].ndim + 1)
    if name == "scatter":  # in a gradient, it is as large as an activation that was saved
        return gradient and not moving[0] and node.out.ndim == len(moving) - 2 <= 2
    if name == "slice" and not moving[0]:  # a row of a table
        length = node.inputs[2]
        return node.op.axes == (0,) and node.out.ndim <= 3 and isinstance(length, Constant) and length.data == 1
    if name == "concat" or isinstance(node.op, Composite):
        return all(moving) and (has(node, Trait.BY_ROWS) or type(node.op).batch is not Primitive.batch)
    if name in ("broadcast", "slice_update", "copy") or has(node, Trait.SLIDES) or node.nout > 1:
        return False  # for all the steps, they would only take more memory
    return (has(node, Trait.BY_ROWS) or type(node.op).batch is not Primitive.batch) and not any(moving[1:])


def batched(node: Apply, stacks: Mapping[Variable, Variable], n: Variable) -> Variable:
    """For a node that ``can_batch``. ``stacks`` has the operands that vary."""
    results = by_rule(node, stacks, n)
    assert results is not None
    return results[0]
