"""Regroup a step's products and sums, so that the part that does not wait for a carry stands alone."""

from __future__ import annotations

from functools import reduce

from tensorfuse.graph.traversal import Graph, dependents
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import dims, with_pattern
from tensorfuse.ops.constants import uniform_value
from tensorfuse.ops.elemwise import E, Elemwise
from tensorfuse.ops.index import slice_axis
from tensorfuse.ops.primitive import has
from tensorfuse.ops.traits import Trait
from tensorfuse.plan.loops.sums import recurrent
from tensorfuse.plan.loops.walk import Step, has_history, kind, rewrite_loops


def split_products(graph: Graph) -> Graph:
    return rewrite_loops(graph, _split)


def _split(old: Apply, new: Apply) -> list[Variable] | None:
    op = old.op
    if op.until or not (op.results or has_history(old)) or not any(kind(x) == "matmul" for x in op.body.nodes()):
        return None
    step = Step(new)
    carried, needed = dependents(step.nodes, [carry.inner for carry in step.loop.carries]), recurrent(step)
    replacements: dict[Variable, Variable] = {}
    for node in step.nodes:
        if kind(node) == "matmul" and node.inputs[0].ndim < 3 and not step.varying.issuperset(node.inputs):
            side = int(node.inputs[0] in step.varying)  # where the weights are
            replacements |= _by_parts(node, side, carried, step) or _by_slices(node, side, needed, step)
    if not replacements:
        return None
    step.substitute({x: with_pattern(y, x.broadcastable) for x, y in replacements.items()})
    return step.close()


def _times(node: Apply, side: int, x: Variable, weights: Variable) -> Variable:
    return node.op(x, weights) if side else node.op(weights, x)


def _by_parts(node: Apply, side: int, carried: set[Variable], step: Step) -> dict[Variable, Variable]:
    """``concatenate([x, h]) @ W`` is ``x @ W[:k] + h @ W[k:]``."""
    joined, weights = node.inputs[1 - side].owner, node.inputs[side]
    if kind(joined) != "concat" or joined.op.axis != (joined.out.ndim - 1 if side else 0):
        return {}
    if sum(part in carried for part in joined.inputs) != 1:
        return {}
    terms, start = [], 0
    for part in joined.inputs:
        length = dims(part)[joined.op.axis]
        term = _times(node, side, part, slice_axis(weights, 0 if side else weights.ndim - 1, start, length))
        terms.append((part in carried, term))
        start = start + length
    return {node.out: reduce(E.add, [term for _, term in sorted(terms, key=lambda pair: pair[0])])}


def _by_slices(node: Apply, side: int, needed: set[Variable], step: Step) -> dict[Variable, Variable]:
    """The gradient of that: ``(g @ W.T)[:, k:]`` is ``g @ W.T[:, k:]``, and the next step needs no other part."""
    readers, weights = step.clients.get(node.out, []), node.inputs[side]
    axis = node.out.ndim - 1 if side else 0
    if weights.ndim != 2 or node.out in step.roots or sum(reader.outputs[0] in needed for reader in readers) != 1:
        return {}
    if not all(kind(r) == "slice" and r.op.axes == (axis,) and step.varying.isdisjoint(r.inputs[1:]) for r in readers):
        return {}
    x = node.inputs[1 - side]
    parts = {r.out: slice_axis(weights, side, r.inputs[1], r.inputs[2], r.op.steps[0]) for r in readers}
    return {out: _times(node, side, x, part) for out, part in parts.items()}


def regroup(step: Step) -> None:
    """``(h * a) * b`` is ``h * (a * b)``, and likewise for sums: one operation a step, if neither waits for a carry.

    Only where the grouping is ours to choose: in a gradient, or for the terms that are added to a matrix product.
    """
    carried, needed = dependents(step.nodes, [carry.inner for carry in step.loop.carries]), recurrent(step)
    chains: dict[Variable, tuple[Variable, Variable]] = {}
    replacements = {}
    for node in step.nodes:
        if kind(node) not in ("add", "mul") or node.out not in needed or node.out.dtype not in FLOAT_DTYPES:
            continue
        x, factor = node.inputs if node.inputs[0] in carried else node.inputs[::-1]
        if x not in carried or factor in carried:
            continue
        chains[node.out] = x, factor
        alone = x in chains and sum(not needed.isdisjoint(other.outputs) for other in step.clients[x]) == 1
        if alone and kind(x.owner) == kind(node) and x not in step.roots:
            base, earlier = chains[x]
            if kind(node) == "add" and not (step.loop.reverse or kind(base.owner) == "matmul"):
                continue
            if kind(node) == "mul" and not (step.loop.reverse and any(_is_bounded(y, step) for y in (factor, earlier))):
                continue
            joint = node.op(earlier, factor)
            moving = [part.broadcastable for part in (earlier, factor) if part in step.varying]
            if not moving or joint.broadcastable in moving:
                step.varying.update([joint] if moving else [])
                chains[node.out] = base, joint
                replacements[node.out] = node.op(base, joint)
    step.substitute(replacements)


def _is_bounded(x: Variable, step: Step, signed: bool = True, depth: int = 12) -> bool:
    """Whether it lies between 1 and -1, or 0 unless ``signed``, so that a product with it cannot overflow."""
    x = next((sequence for sequence, element in step.loop.sequences if element is x), x)
    node, name = x.owner, kind(x.owner)
    if has(node, Trait.BOUNDED) or x.dtype == "bool":
        return signed or x.dtype == "bool" or has(node, Trait.NONNEGATIVE)
    if name is None or not depth:
        return False
    if name == "loop":
        return x.index >= node.op.n_carry and _is_bounded(node.op.body.outputs[x.index], step, signed, depth - 1)
    if name == "sub":
        return uniform_value(node.inputs[0]) == 1 and _is_bounded(node.inputs[1], step, False, depth - 1)
    if name == "mul":
        return all(_is_bounded(y, step, signed, depth // 2) for y in node.inputs)
    passes = has(node, Trait.MOVES) or name in ("sqr", "cast")
    return passes and _is_bounded(node.inputs[0], step, signed or name == "sqr", depth - 1)


def join_slices(step: Step) -> set[Variable]:
    """One function of neighbouring slices, as for an LSTM's gates, is that function of a wider slice; returns those."""
    groups: dict[tuple[Elemwise, Variable, int], dict[int, tuple[int, Variable]]] = {}
    for node in step.nodes:
        if isinstance(node.op, Elemwise) and len(node.inputs) == 1 and kind(part := node.inputs[0].owner) == "slice":
            x, *bounds = part.inputs
            if part.op.steps == (1,) and all(isinstance(bound, Constant) for bound in bounds):
                start, length = (int(bound.data) for bound in bounds)
                groups.setdefault((node.op, x, part.op.axes[0]), {})[start] = length, node.out
    replacements: dict[Variable, Variable] = {}
    for (op, x, axis), parts in groups.items():
        while parts:
            first = end = min(parts)
            run = []
            while end in parts:
                run.append((end - first, *parts.pop(end)))
                end += run[-1][1]
            if len(run) > 1:
                whole = op(slice_axis(x, axis, first, end - first))
                replacements |= {y: slice_axis(whole, axis, start, length) for start, length, y in run}
    done = step.substitute(replacements)
    return {done[y].owner.inputs[0] for y in replacements}
