"""One node of a step, done for all the steps at once: its varying operands and its result get a first axis of time."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import replace

from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.ops.index import Gather
from tensorfuse.ops.matmul import MatMul, swap_last
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.ops.reduce import Reduce
from tensorfuse.ops.shape import broadcast, dims, dimshuffle, iota, reshape
from tensorfuse.plan.loops.walk import as_history, kind

_BY_AXES = ("flip", "slice")
_BY_AXIS = ("argmax", "cumsum", "cumprod", "concat")
_UNCHANGED = ("softmax", "log_softmax", "wrap")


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
    known = isinstance(node.op, Reduce) or name in (
        *_BY_AXES,
        *_BY_AXIS,
        *_UNCHANGED,
        "dimshuffle",
        "rebroadcast",
        "reshape",
    )
    return known and (all(moving) if name == "concat" else not any(moving[1:]))


def batched(node: Apply, stacks: Mapping[Variable, Variable], n: Variable) -> Variable:
    """``stacks`` has the operands that vary."""
    result = _batched(node, stacks, n)
    if result.owner is not None and result not in map(stacks.get, node.inputs):
        result.owner.origin = node.origin
    return as_history(result, node.out)


def _batched(node: Apply, stacks: Mapping[Variable, Variable], n: Variable) -> Variable:
    op, name = node.op, kind(node)
    x, *rest = operands = [stacks.get(item, item) for item in node.inputs]
    if isinstance(op, Elemwise):
        spread = (0, *["x"] * node.out.ndim)
        return op(
            *(dimshuffle(stacks[y], spread) if y in stacks and not y.ndim else stacks.get(y, y) for y in node.inputs)
        )
    if name == "matmul":
        return _product(x, rest[0]) if node.inputs[0] in stacks else _product_on_left(x, rest[0])
    if name in ("gather", "scatter"):
        rank = node.inputs[-1].ndim
        sizes, time = (n, *dims(rest[-1])[-rank:]), dimshuffle(iota(n), (0, *["x"] * rank))
        if name == "scatter":
            x, rest = broadcast(x, (n, *dims(x))), [rest[0], time, *rest[1:]]
        elif node.inputs[0] in stacks:
            rest = [time, *rest]
        return op(x, *(broadcast(y, sizes) for y in rest))
    if name == "slice" and node.inputs[0] not in stacks:
        return dimshuffle(Gather()(x, rest[0]), (0, "x", *range(1, x.ndim)))
    if name == "dimshuffle":
        return dimshuffle(x, (0, *(axis if axis == "x" else axis + 1 for axis in op.new_order)))
    if name == "reshape":
        return reshape(x, (n, *rest))
    if name in _BY_AXES or isinstance(op, Reduce):
        op = replace(op, axes=tuple(axis + 1 for axis in op.axes))
    elif name in _BY_AXIS:
        op = replace(op, axis=op.axis + 1)
    return x if name == "rebroadcast" else op(*operands)


def rows(stack: Variable) -> Variable:
    """A stack of matrices as one tall matrix."""
    n, m, k = dims(stack)
    return reshape(stack, (n * m, k))


def _product(stack: Variable, fixed: Variable) -> Variable:
    if stack.ndim == 2:
        return MatMul()(stack, fixed)
    return reshape(MatMul()(rows(stack), fixed), (*dims(stack)[:2], *dims(fixed)[1:]))


def _product_on_left(fixed: Variable, stack: Variable) -> Variable:
    product = _product(stack if stack.ndim == 2 else swap_last(stack), swap_last(fixed) if fixed.ndim == 2 else fixed)
    return swap_last(product) if product.ndim == 3 else product
