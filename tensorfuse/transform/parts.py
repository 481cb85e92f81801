"""Reads and writes of a part of an array, in forms that cost what the part costs."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tensorfuse.graph.fingerprint import identity
from tensorfuse.graph.traversal import as_list, rebuild
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import DimShuffle, Rebroadcast, as_size, dimshuffle, with_pattern
from tensorfuse.ops.constants import uniform_value
from tensorfuse.ops.control import Check, Identity, IfElse, Loop
from tensorfuse.ops.elemwise import E, Elemwise
from tensorfuse.ops.index import Gather, Scatter, Slice, SliceUpdate, Wrap, may_repeat
from tensorfuse.ops.primitive import Primitive, Size, maker
from tensorfuse.ops.shape import Broadcast, Copy, Flip, Reshape
from tensorfuse.ops.subtensor import IncSubtensor, Subtensor
from tensorfuse.transform.lengths import Lengths

_DEEPEST = 14  # enough for the arithmetic that clamps a slice's bounds
_MOST_ADDITIONS = 32  # that are searched for one to the same place
_UPDATES = (SliceUpdate, Scatter, IncSubtensor)
_REARRANGEMENTS = (DimShuffle, Rebroadcast, Reshape, Flip, Identity, Copy)


def is_write(node: Apply) -> bool:
    """Whether it changes a part of operand 0. Not where Theano's rule would count a place twice in a gradient."""
    return type(node.op) in _UPDATES and not (isinstance(node.op, IncSubtensor) and may_repeat(node.inputs[2:]))


def is_written(y: Variable) -> bool:
    """Whether a step's output is an array of which the step, or a branch or loop in it, has changed a part."""
    stack, seen = [y], set()
    while stack:
        if (x := stack.pop()) in seen or (node := x.owner) is None:
            continue
        seen.add(x)
        if is_write(node) or isinstance(node.op, Loop) and is_written(node.op.body.outputs[x.index]):
            return True
        if isinstance(node.op, IfElse):
            stack += node.inputs[1 + x.index :: node.nout]
        elif isinstance(node.op, Primitive) and node.op.view:
            stack.append(node.inputs[0])
    return False


def writes_in_parts(op: Loop) -> bool:
    return any(map(is_written, op.body.outputs[: op.n_carry]))


def is_rearrangement(node: Apply) -> bool:
    return type(node.op) in _REARRANGEMENTS


def arranged_back(node: Apply, y: Variable) -> Variable:
    """The operand for which a rearrangement gives ``y``."""
    return with_pattern(node.op.vjp(node, y)[0], node.inputs[0].broadcastable)


def overwritten(write: Apply) -> Variable:
    op, (x, _, *where) = write.op, write.inputs
    read: Primitive = Gather()
    if not isinstance(op, Scatter):
        read = Slice(op.axes, op.steps) if isinstance(op, SliceUpdate) else Subtensor(op.pattern)
    return read(x, *where)


def undone(write: Apply, after: Variable, old: Variable) -> Variable:
    return replace(write.op, mode="set")(after, old, *write.inputs[2:])


def additions(term: Variable) -> list[Apply] | None:
    """If it is zeros with something added to parts, as a read's cotangent is: the nodes that make it, last first."""
    links: list[Apply] = []
    while (node := term.owner) is not None:
        if isinstance(node.op, Broadcast):
            return links if uniform_value(node.inputs[0]) == 0 else None
        if not (is_rearrangement(node) or type(node.op) in _UPDATES and node.op.mode == "add"):
            break
        links.append(node)
        term = node.inputs[0]
    return None


def sealed(total: Variable) -> Variable:
    return total if maker(total, SliceUpdate) is None else Identity()(total)


def added(total: Variable, term: Variable) -> Variable:
    """``total + term``, touching only the parts of ``total`` where the term is not zero.

    The last writes that made ``total`` may be made anew, so one that something else reads must be ``sealed``.
    """
    if (links := additions(term)) is None or total.dtype != term.dtype:
        return total + term
    while links and is_rearrangement(links[-1]):
        links.pop()
    for node in filter(is_rearrangement, links):
        total = arranged_back(node, with_pattern(total, node.out.broadcastable))
    for node in reversed(links):
        total = with_pattern(total, node.inputs[0].broadcastable)
        total = _with_addition(total, node) if isinstance(node.op, SliceUpdate) else node.op(total, *node.inputs[1:])
    return total


def changes_nothing(write: Apply) -> bool:
    """Whether it puts a slice back where it was taken from, as the gradient of ``a[i] += y`` does."""
    whole, y, *bounds = write.inputs
    return write.op.mode == "set" and _view(y).is_part(whole, _box(write.op, bounds))


def is_same_place(a: Apply | None, b: Apply) -> bool:
    """Whether both are slices, or writes into slices, with the same bounds."""
    if a is None or not {type(a.op), type(b.op)} <= {Slice, SliceUpdate}:
        return False
    return _same_box(*(_box(node.op, node.inputs[-2 * len(node.op.axes) :]) for node in (a, b)))


def _with_addition(total: Variable, addition: Apply) -> Variable:
    """Terms for one place make one write. So does a step that clears a place's cotangent and then adds to it."""
    (_, y, *bounds), later, last = addition.inputs, list[Apply](), maker(total, SliceUpdate)
    while last is not None and not is_same_place(last, addition):
        later.append(last)
        last = maker(last.inputs[0], SliceUpdate) if last.op.mode == "add" and len(later) < _MOST_ADDITIONS else None
    if last is None:
        return addition.op(total, y, *bounds)
    whole, first = last.inputs[:2]
    y = y if uniform_value(first) == 0 else first + y
    total = last.op(whole, y, *bounds)
    for node in reversed(later):
        total = node.op(total, *node.inputs[1:])
    return total


class _Range(NamedTuple):
    start: Size
    length: Size
    step: int


_Box = dict[int, _Range]


def _box(op: Slice | SliceUpdate, bounds: Sequence[Variable]) -> _Box:
    return dict(zip(op.axes, map(_Range, bounds[::2], bounds[1::2], op.steps), strict=True))


def _sum(a: Size, b: Size) -> Size:
    return b if uniform_value(as_size(a)) == 0 else a if uniform_value(as_size(b)) == 0 else a + b


def _spelled(box: _Box) -> tuple[tuple[int, ...], tuple[int, ...], list[Variable]]:
    axes = tuple(sorted(box))
    return axes, tuple(box[axis].step for axis in axes), [as_size(n) for axis in axes for n in box[axis][:2]]


class _View(NamedTuple):
    """``base``, cut to a box, reversed along some axes, and with its axes in another order."""

    base: Variable
    box: _Box
    flipped: frozenset[int]
    order: tuple[int | str, ...]

    def shuffled(self, order: Sequence[int | str]) -> _View:
        return self._replace(order=tuple(self.order[k] if isinstance(k, int) else k for k in order))

    def reversed(self, axes: Sequence[int]) -> _View:
        return self._replace(flipped=self.flipped ^ {axis for k in axes if isinstance(axis := self.order[k], int)})

    def cut(self, box: _Box, lengths: Lengths) -> _View | None:
        found = dict(self.box)
        for k, (start, length, step) in box.items():
            if not isinstance(axis := self.order[k], int):
                return None
            if axis in self.flipped:
                n = found[axis].length if axis in found else lengths.of(self.base)[axis]
                start = E.maximum(as_size(n - 1 - start - (length - 1) * step), 0)
            if axis in found:
                first, _, spacing = found[axis]
                start, step = _sum(first, start if spacing == 1 else start * spacing), step * spacing
            found[axis] = _Range(start, length, step)
        return self._replace(box=found)

    def is_part(self, whole: Variable, box: _Box) -> bool:
        """Whether it is that box of ``whole``, as it lies there."""
        in_order = not self.flipped and all(axis in (k, "x") for k, axis in enumerate(self.order))
        return self.base is whole and in_order and _same_box(self.box, box)

    def read(self, like: Variable) -> Variable:
        axes, steps, bounds = _spelled(self.box)
        x = Slice(axes, steps)(self.base, *bounds)
        x = with_pattern(x, [flag or axis not in self.order for axis, flag in enumerate(x.broadcastable)])
        x = Flip(tuple(sorted(self.flipped)))(x) if self.flipped else x
        return with_pattern(dimshuffle(x, self.order), like.broadcastable)

    def written(self, y: Variable, mode: str) -> Variable:
        y = with_pattern(y, [flag or axis == "x" for flag, axis in zip(y.broadcastable, self.order, strict=True)])
        y = dimshuffle(y, [self.order.index(axis) if axis in self.order else "x" for axis in range(self.base.ndim)])
        y = Flip(tuple(sorted(self.flipped)))(y) if self.flipped else y
        axes, steps, bounds = _spelled(self.box)
        return SliceUpdate(axes, steps, mode)(self.base, y, *bounds)


class Narrowing:
    """A rule for ``rebuild``. ``a[:, :j][i]`` becomes one slice of ``a``, and a write through it one write into ``a``.

    Otherwise the gradient, and the log of what a step overwrote, would cost as much as the wider view.
    """

    def __init__(self, lengths: Lengths, outer: Collection[Variable]) -> None:
        self.lengths, self.outer = lengths, outer
        self._written_as: dict[Variable, Variable] = {}

    def __call__(self, node: Apply) -> Variable | None:
        op = node.op
        if type(op) in (Subtensor, IncSubtensor):
            if any(x.ndim for x in node.inputs[1 + isinstance(op, IncSubtensor) :]):
                return None
            parts = rebuild(as_list(op.decompose(*node.inputs)), {x: x for x in node.inputs}, self)
            return with_pattern(parts[0], node.out.broadcastable)
        if type(op) is Slice:
            return self._read(node)
        return self._write(node) if type(op) is SliceUpdate else self.lengths.answer(node)

    def _read(self, node: Apply) -> Variable | None:
        view = _view(node.inputs[0], self.outer)
        if not view.box or (narrow := view.cut(_box(node.op, node.inputs[1:]), self.lengths)) is None:
            return None
        self._written_as[found := narrow.read(node.out)] = node.out
        return found

    def _write(self, node: Apply) -> Variable | None:
        whole, part, *bounds = node.inputs
        back, box = self._view(_unstretched(part, self.lengths)), _box(node.op, bounds)
        if node.op.mode != "set":
            return None
        if back.is_part(whole, box) or self._is_repeat(node):  # `a[i] += y` writes through a view, then assigns it
            return whole
        if back.box or back.base in self.outer or (inner := maker(back.base, SliceUpdate)) is None:
            return None
        taken = self._view(inner.inputs[0])
        if not taken.reversed(sorted(back.flipped)).shuffled(back.order).is_part(whole, box):
            return None
        if (narrow := taken.cut(_box(inner.op, inner.inputs[2:]), self.lengths)) is None:
            return None
        found = narrow.written(inner.inputs[1], inner.op.mode)
        return whole if self._is_repeat(found.owner) else found

    def _is_repeat(self, write: Apply) -> bool:
        """Whether it writes what the write before it did."""
        last = None if write.inputs[0] in self.outer else maker(write.inputs[0], SliceUpdate)
        if last is None or {last.op.mode, write.op.mode} != {"set"} or not is_same_place(last, write):
            return False
        a, b = (self._unarranged(node.inputs[1]) for node in (last, write))
        return a.base is b.base and a[2:] == b[2:] and _same_box(a.box, b.box)

    def _unarranged(self, y: Variable) -> _View:
        view = _view(y, self.outer)
        if view.box or view.flipped or (inner := _unstretched(view.base, self.lengths)) is view.base:
            return view
        return self._unarranged(inner).shuffled(view.order)

    def _view(self, x: Variable) -> _View:
        """A write goes back through the views one at a time, so it needs them as they were written."""
        return _view(x, self.outer, self._written_as)


def _view(x: Variable, outer: Container[Variable] = (), instead: Mapping[Variable, Variable] | None = None) -> _View:
    """As a view of the nearest array that is no view, or that a slice was taken of."""
    x = instead.get(x, x) if instead else x
    node = None if x in outer else x.owner
    if node is None or type(node.op) not in (Slice, DimShuffle, Rebroadcast, Flip):
        return _View(x, {}, frozenset(), tuple(range(x.ndim)))
    if isinstance(node.op, Slice):
        return _View(node.inputs[0], _box(node.op, node.inputs[1:]), frozenset(), tuple(range(x.ndim)))
    view = _view(node.inputs[0], outer, instead)
    if isinstance(node.op, Rebroadcast):
        return view
    return view.reversed(node.op.axes) if isinstance(node.op, Flip) else view.shuffled(node.op.new_order)


def _unstretched(x: Variable, lengths: Lengths) -> Variable:
    """``IncSubtensor`` broadcasts what it writes, even if there is no axis to stretch."""
    node = maker(x, Broadcast)
    if node is None or node.inputs[0].ndim != x.ndim:
        return x
    pairs = zip(node.inputs[0].broadcastable, lengths.of(x), strict=True)
    return node.inputs[0] if all(not flag or isinstance(n, int) and n == 1 for flag, n in pairs) else x


def _same_box(a: _Box, b: _Box) -> bool:
    return a.keys() == b.keys() and all(
        _is_equal(as_size(m), as_size(n)) for axis in a for m, n in zip(a[axis], b[axis], strict=True)
    )


def _is_equal(a: Variable, b: Variable, depth: int = _DEEPEST) -> bool:
    """Whether two scalars are written alike."""
    if a is b or a.owner is None or b.owner is None:
        return identity(a) == identity(b)
    if not depth or a.ndim or a.type != b.type or type(a.owner.op) not in (Elemwise, Wrap, Check):
        return False
    pairs = zip(a.owner.inputs, b.owner.inputs, strict=True)
    return a.owner.op == b.owner.op and a.owner.nin == b.owner.nin and all(_is_equal(x, y, depth - 1) for x, y in pairs)
