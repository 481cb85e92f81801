"""Where only a slice of a sorted array is read, select that part and sort no more."""

from __future__ import annotations

from tensorfuse.graph.traversal import Graph, rebuild
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import DimShuffle, as_size
from tensorfuse.ops.control import map_bodies
from tensorfuse.ops.index import Slice
from tensorfuse.ops.order import ArgSort, Ranked, Sort
from tensorfuse.ops.primitive import Primitive
from tensorfuse.ops.shape import Flip
from tensorfuse.plan.fuse import Uses


def with_selections(graph: Graph) -> Graph:
    sorts = [node for node in graph.all_nodes() if isinstance(node.op, (Sort, ArgSort))]
    if not sorts:
        return graph
    uses = Uses(graph)
    better = dict(filter(None, (_selected(uses, node) for node in sorts)))
    done: dict[Variable, Variable] = {}
    for node in graph.nodes():
        if node.outputs[0] in better:
            done[node.out] = rebuild([better[node.out]], rule=_in_bodies, memo=done)[0]
    return graph.with_roots(rebuild(graph.roots, rule=_in_bodies, memo=done))


def _in_bodies(node: Apply) -> list[Variable] | None:
    return map_bodies(node, with_selections)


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
