"""Batching: a graph for one case as a graph for many, which lie along a new first axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorfuse.graph.traversal import as_list, rebuild, toposort
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import Dim, with_pattern
from tensorfuse.ops.control import Check, IfElse, OpenLoop
from tensorfuse.ops.primitive import Primitive, has_own_gradient, has_own_perform, is_tensor
from tensorfuse.ops.shape import for_each


def vectorise(outputs: Sequence[Variable], stacks: Mapping[Variable, Variable], n: Variable) -> list[Variable]:
    """``outputs`` for each of ``n`` cases, in which the keys of ``stacks`` take the rows of their values."""
    return [for_each(y, mapped, n) for y, mapped in _walk(outputs, stacks, n)]


def _walk(outputs: Sequence[Variable], stacks: Mapping[Variable, Variable], n: Variable) -> list[tuple[Variable, bool]]:
    stacks, same = dict(stacks), dict[Variable, Variable]()  # the second for sizes, which no case changes
    for node in toposort(outputs, stacks):
        if isinstance(node.op, Dim) and node.inputs[0] in stacks:
            same[node.out] = Dim(node.op.axis + 1)(stacks[node.inputs[0]])
            continue
        operands = [same.get(x, x) for x in node.inputs]
        new = node if operands == node.inputs else node.clone_with_new_inputs(operands)
        for y, (result, mapped) in zip(node.outputs, _node(new, stacks, n), strict=True):
            (stacks if mapped else same)[y] = result
    return [(stacks[y], True) if y in stacks else (same.get(y, y), False) for y in outputs]


def _node(node: Apply, stacks: Mapping[Variable, Variable], n: Variable) -> list[tuple[Variable, bool]]:
    op, varying = node.op, {x: stacks[x] for x in node.inputs if x in stacks}
    if not varying:
        return [(y, False) for y in node.outputs]
    if isinstance(op, Primitive) and not has_own_gradient(op) and not has_own_perform(op):
        if (results := by_rule(node, stacks, n)) is not None:
            return [(y, True) for y in results]
        if _may_decompose(op) and (parts := op.decompose(*node.inputs)) is not None:
            typed = [with_pattern(y, old.broadcastable) for y, old in zip(as_list(parts), node.outputs, strict=True)]
            return _walk(typed, varying, n)
    if not all(map(is_tensor, node.outputs)):
        raise TypeError(f"{op} cannot be done for many cases at once: only tensors can be stacked.")
    elements = {x: x.type() for x in varying}
    step = rebuild(node.outputs, {x: elements.get(x, x) for x in node.inputs if not isinstance(x, Constant)})
    return [(y, True) for y in OpenLoop(n, [], [(varying[x], e) for x, e in elements.items()], step).close()]


def _may_decompose(op: Primitive) -> bool:
    """Not if that would lose a check or a gradient of its own, or give a node that has no derivative."""
    return not isinstance(op, (Check, IfElse)) and op.name not in ("grad_marker", "custom_gradient", "wrap")


def by_rule(node: Apply, stacks: Mapping[Variable, Variable], n: Variable) -> list[Variable] | None:
    """The node's results for all cases by its op's own rule, if that has one. ``stacks`` has the operands that vary."""
    operands = [stacks.get(x, x) for x in node.inputs]
    if (results := node.op.batch(node, operands, [x in stacks for x in node.inputs], n)) is None:
        return None
    for y in as_list(results):
        if y.owner is not None and y not in operands:
            y.owner.origin = node.origin
    return [with_pattern(y, (False, *old.broadcastable)) for y, old in zip(as_list(results), node.outputs, strict=True)]
