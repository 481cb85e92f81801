"""Compute only the part that is read: a slice of a sorted array, or a matrix's values without its vectors."""

from __future__ import annotations

from tensorfuse.graph.traversal import Graph, as_list, rebuild
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import DimShuffle, as_size
from tensorfuse.ops.control import map_bodies
from tensorfuse.ops.index import Slice
from tensorfuse.ops.lapack import EigValues, Spectrum
from tensorfuse.ops.linalg import SVD, Eig, Eigh
from tensorfuse.ops.order import ArgSort, Ranked, Sort
from tensorfuse.ops.primitive import Primitive
from tensorfuse.ops.shape import Flip
from tensorfuse.plan.fuse import Uses
from tensorfuse.plan.simplify import Supports


def with_selections(graph: Graph, supports: Supports) -> Graph:
    if not any(isinstance(node.op, (Sort, ArgSort, Eig, Eigh, SVD)) for node in graph.all_nodes()):
        return graph

    def in_bodies(node: Apply) -> list[Variable] | None:
        return map_bodies(node, lambda body: with_selections(body, supports))

    uses, better, done = Uses(graph), dict[Variable, Variable](), dict[Variable, Variable]()
    for node in graph.nodes():
        if isinstance(node.op, (Sort, ArgSort)):
            better.update(filter(None, [_selected(uses, node)]))
        elif isinstance(node.op, (Eigh, SVD)) or node.op == Eig(for_values=True):
            better.update(_values_alone(graph, uses, node, supports))
        for y in filter(better.__contains__, node.outputs):
            done[y] = rebuild([better[y]], rule=in_bodies, memo=done)[0]
    return graph.with_roots(rebuild(graph.roots, rule=in_bodies, memo=done))


def _values_alone(graph: Graph, uses: Uses, node: Apply, supports: Supports) -> dict[Variable, Variable]:
    """Unless that would move the work from the engine to the host."""
    values = node.outputs[:2] if isinstance(node.op, Eig) else [node.outputs[isinstance(node.op, SVD)]]
    if any(uses.readers(y) or y in graph.roots for y in node.outputs if y not in values):
        return {}
    new = as_list((EigValues() if isinstance(node.op, Eig) else Spectrum(isinstance(node.op, Eigh)))(*node.inputs))
    return dict(zip(values, new, strict=True)) if supports(new[0].owner) or not supports(node) else {}


def _selected(uses: Uses, sort: Apply) -> tuple[Variable, Variable] | None:
    """The slice that alone reads the sorted axis, through views, and what can stand for it."""
    x, axis, views = sort.out, sort.out.ndim - 1, list[Apply]()
    is_flipped = False
    while len(readers := set(uses.readers(x))) == 1 and isinstance(op := (node := readers.pop()).op, Primitive):
        if isinstance(op, Slice) and axis in op.axes and node.inputs[0] is x:
            return _instead(sort, views, node, axis, is_flipped)
        if isinstance(op, DimShuffle) and axis in op.new_order:
            axis = op.new_order.index(axis)
        elif isinstance(op, Flip):
            is_flipped ^= axis in op.axes
        elif op.name != "copy":
            break
        x, views = node.out, [*views, node]
    return None


def _instead(
    sort: Apply, views: list[Apply], part: Apply, axis: int, is_flipped: bool
) -> tuple[Variable, Variable] | None:
    (x,), k = sort.inputs, part.op.axes.index(axis)
    step, (start, count) = part.op.steps[k], part.inputs[1 + 2 * k : 3 + 2 * k]
    if abs(step) != 1:
        return None
    first = start if step > 0 else start - count + 1
    y = Ranked(isinstance(sort.op, ArgSort), is_flipped)(x, first, count)
    for view in views:
        y = view.op(y)
    bounds = [*part.inputs[1:]]
    bounds[2 * k] = as_size(0) if step > 0 else count - 1
    return part.out, part.op(y, *bounds)
