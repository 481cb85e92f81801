"""``m[i][j] = y`` takes a row out, writes into it and puts it back. Write only the element."""

from __future__ import annotations

from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import dimshuffle
from tensorfuse.ops.control import map_bodies
from tensorfuse.ops.index import SliceUpdate
from tensorfuse.plan.loops.walk import kind, rewrite


def narrow_writes(graph: Graph) -> Graph:
    def change(old: Apply, new: Apply) -> list[Variable] | None:
        if kind(new) != "slice_update":
            return map_bodies(new, narrow_writes)
        write = _narrowed(new) or new
        return write.inputs[:1] if _repeats(write) else write.outputs

    return rewrite(graph, change)


def _unshuffled(y: Variable) -> tuple[Variable, list[int | str]]:
    """What ``y`` shows, and for each of its axes the one there, or "x"."""
    order: list[int | str] = list(range(y.ndim))
    while kind(y.owner) in ("dimshuffle", "rebroadcast"):
        if kind(y.owner) == "dimshuffle":
            order = [y.owner.op.new_order[axis] if isinstance(axis, int) else axis for axis in order]
        y = y.owner.inputs[0]
    return y, order


def _repeats(write: Apply) -> bool:
    """Whether it stores what has just been stored there, as Python's ``m[i] += y`` does in the end."""
    before = write.inputs[0].owner
    if kind(before) != "slice_update" or before.op != write.op or write.op.mode != "set":
        return False
    return before.inputs[2:] == write.inputs[2:] and _unshuffled(before.inputs[1]) == _unshuffled(write.inputs[1])


def _box(write: Apply) -> dict[int, tuple[int, Variable, Variable]]:
    """The step, start and length along each of its axes."""
    windows = zip(write.op.steps, write.inputs[2::2], write.inputs[3::2], strict=True)
    return dict(zip(write.op.axes, windows, strict=True))


def _narrowed(outer: Apply) -> Apply | None:
    whole, row, *bounds = outer.inputs
    written, back = _unshuffled(row)
    if outer.op.mode != "set" or kind(inner := written.owner) != "slice_update":
        return None
    taken, order = _unshuffled(inner.inputs[0])
    if kind(read := taken.owner) != "slice" or read.inputs != [whole, *bounds]:
        return None
    is_put_back = all(isinstance(axis, int) and back[axis] == k for k, axis in enumerate(order))
    if not is_put_back or (read.op.axes, read.op.steps) != (outer.op.axes, outer.op.steps):
        return None
    box = _box(outer)
    for k, (step, start, length) in _box(inner).items():
        if (axis := int(order[k])) in box:
            spacing, first, _ = box[axis]
            step, start = spacing * step, first + start * spacing
        box[axis] = step, start, length
    axes = tuple(sorted(box))
    op = SliceUpdate(axes, tuple(box[axis][0] for axis in axes), inner.op.mode)
    operands = [whole, dimshuffle(inner.inputs[1], back), *(x for axis in axes for x in box[axis][1:])]
    return Apply(op, operands, [outer.out.type()], inner.origin)
