"""A part of an array that has just been written, made of that part of the old array and of what was written.

So ``K[n] = k`` and then ``K[: n + 1]`` cost what they touch, and the whole of the new ``K`` is never made.
"""

from __future__ import annotations

from typing import NamedTuple

from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.numpy._core.array import Length
from tensorfuse.numpy._core.operands import size_of
from tensorfuse.numpy._core.tracing import current
from tensorfuse.ops.axes import DimShuffle, Rebroadcast, as_size, dimshuffle, with_pattern
from tensorfuse.ops.index import Slice, SliceUpdate

_DEEPEST = 24  # writes that are looked through, not counting those into other parts


class Span(NamedTuple):
    start: Length
    length: Length

    def is_within(self, other: Span) -> bool:
        return bool(other.start <= self.start and self.start + self.length <= other.start + other.length)

    def misses(self, other: Span) -> bool:
        return bool(self.start + self.length <= other.start or other.start + other.length <= self.start)


#: By axis. Any other axis is whole.
Box = dict[int, Span]


def _box(node: Apply) -> Box | None:
    """Of a slice or a write, if Python knows where it lies."""
    lengths, op = current().lengths, node.op
    bounds = [int(x.data) if isinstance(x, Constant) else lengths.get(x) for x in node.inputs[-2 * len(op.axes) :]]
    if set(op.steps) != {1} or any(n is None for n in bounds):
        return None
    return dict(zip(op.axes, map(Span, bounds[::2], bounds[1::2]), strict=True))


def _bounds(box: Box) -> tuple[tuple[int, ...], tuple[int, ...], list[Variable]]:
    axes = tuple(sorted(box))
    return axes, (1,) * len(axes), [as_size(size_of(n)) for axis in axes for n in box[axis]]


def _sliced(x: Variable, box: Box) -> Variable:
    axes, steps, bounds = _bounds(box)
    return Slice(axes, steps)(x, *bounds) if box else x


def past_writes(part: Variable) -> Variable:
    """``part`` is a slice. The result has its elements."""
    node = part.owner
    box = _box(node) if _is_written(node.inputs[0]) else None
    return part if box is None else with_pattern(_window(node.inputs[0], box, 0), part.broadcastable)


def _is_written(x: Variable) -> bool:
    while x.owner is not None and isinstance(x.owner.op, (Slice, DimShuffle, Rebroadcast)):
        x = x.owner.inputs[0]
    return x.owner is not None and isinstance(x.owner.op, SliceUpdate)


def _window(x: Variable, box: Box, depth: int) -> Variable:
    """Any of its axes may have lost the mark that it is broadcastable."""
    while box and depth < _DEEPEST and _is_written(x):
        node, op = x.owner, x.owner.op
        if isinstance(op, DimShuffle):
            inner = {op.new_order[axis]: span for axis, span in box.items() if op.new_order[axis] != "x"}
            y = _window(source := node.inputs[0], inner, depth)
            return dimshuffle(with_pattern(y, [i not in op.kept for i in range(source.ndim)]), op.new_order)
        if not isinstance(op, Rebroadcast):
            if (other := _box(node)) is None:
                break
            shared = box.keys() & other.keys()
            if isinstance(op, Slice):
                box = other | box | {i: Span(other[i].start + box[i].start, box[i].length) for i in shared}
            elif not any(box[i].misses(other[i]) for i in shared):
                if op.mode == "set" and all(box[i].is_within(other[i]) or other[i].is_within(box[i]) for i in shared):
                    return _overlaid(node, box, other, depth + 1)
                break
        x = node.inputs[0]
    return _sliced(x, box)


def _overlaid(write: Apply, box: Box, written: Box, depth: int) -> Variable:
    """Along each axis, the window lies within what is written, or that within the window."""
    taken, place = dict(box), Box()
    for axis, span in written.items():
        if axis not in box:
            place[axis] = span
        elif box[axis].is_within(span):
            taken[axis] = Span(box[axis].start - span.start, box[axis].length)
        else:
            place[axis] = Span(span.start - taken.pop(axis).start, span.length)
    value = _window(write.inputs[1], taken, depth)
    if not place:
        return value
    axes, steps, bounds = _bounds(place)
    return SliceUpdate(axes, steps, "set")(_window(write.inputs[0], box, depth), value, *bounds)
