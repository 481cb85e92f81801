"""Lazy arrays: an expression for the element at each position. Views only change how its leaves are indexed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from tensorfuse.codegen.kernels.elementwise import COSTS
from tensorfuse.codegen.lengths import Length, Varying, at_most, estimate, fixed, product, varies
from tensorfuse.graph import hints
from tensorfuse.ops.evaluate import CheckFailed

Shape = tuple[Length, ...]
Axes = tuple[int, ...]


@dataclass(eq=False)
class Buffer:
    """Memory: a constant's ``data``, or the array at ``position`` among a call's, or else a temporary.

    A temporary lies in the arena, unless its size varies. Then it has a block of its own, which grows as needed.
    """

    dtype: str
    size: Length
    position: int | None = None
    data: hints.Array | None = None
    #: The buffers, itself among them, that may come to have its memory by swaps.
    partners: list[Buffer] = field(default_factory=list)
    #: It puts sets of buffers in an order that is the same in every run.
    age: int = field(default_factory=count().__next__)

    @property
    def is_temporary(self) -> bool:
        return self.position is None and self.data is None


class View(NamedTuple):
    """In elements. With no buffer it stands for the numbers ``offset + strides @ position`` themselves."""

    buffer: Buffer | None
    offset: Length
    strides: Shape


class Expression:
    """An elementwise primitive, or a leaf: "load", "index" or "number". A load's operand is added to its offset."""

    __slots__ = ("cost", "depth", "dtype", "number", "op", "operands", "view")

    def __init__(
        self, op: str, dtype: str, operands: Sequence[Expression] = (), view: View | None = None, number: bytes = b""
    ) -> None:
        self.op, self.dtype, self.operands, self.view, self.number = op, dtype, tuple(operands), view, number
        self.depth: int = 1 + max((x.depth for x in operands), default=0)
        #: Of computing it again. An operand that appears twice, as in a square, counts once.
        self.cost: int = COSTS.get(op, 1) + sum(x.cost for x in set(operands)) if operands and op != "load" else 0


def walk(roots: Iterable[Expression]) -> list[Expression]:
    """Each part once, operands first."""
    done: dict[Expression, None] = {}

    def visit(x: Expression) -> None:  # lowering keeps expressions shallow
        if x not in done:
            for operand in x.operands:
                visit(operand)
            done[x] = None

    for root in roots:
        visit(root)
    return list(done)


def rewritten(root: Expression, leaf: Callable[[Expression, View, list[Expression]], Expression]) -> Expression:
    """``leaf`` is given each part that has a view, the view, and its rewritten operands."""
    new: dict[Expression, Expression] = {}
    for x in walk([root]):
        operands = [new[operand] for operand in x.operands]
        new[x] = leaf(x, x.view, operands) if x.view else Expression(x.op, x.dtype, operands) if operands else x
    return new[root]


def integer(n: Length, rank: int) -> Expression:
    """A number that the kernel is passed, so that its code does not depend on it."""
    return Expression("index", "int64", view=View(None, n, (0,) * rank))


def shifted(offsets: Sequence[Expression], position: Expression, stride: Length, rank: int) -> list[Expression]:
    """A load's operands, with a further ``position * stride``."""
    step = position if stride == 1 else Expression("mul", "int64", [position, integer(stride, rank)])
    return [Expression("add", "int64", [offsets[0], step]) if offsets else step]


def dense_strides(shape: Shape) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def _are_dense(strides: Shape, shape: Shape) -> bool:
    return all(n == 1 or a == b for n, a, b in zip(shape, strides, dense_strides(shape), strict=True))


def _regrouped(strides: Shape, old: Shape, new: Shape) -> Shape | None:
    """The strides after a reshape, if it needs no copy."""
    if not varies(*strides, *old, *new):
        return _split_or_merged(fixed(strides), fixed(old), fixed(new))
    before, after = ([n for n in shape if n != 1] for shape in (old, new))
    if before == after or len(before) == len(after) == 1 or not any(strides):
        rest = iter(stride for stride, n in zip(strides, old, strict=True) if n != 1)
        return tuple(0 if n == 1 else next(rest, 0) for n in new)
    return dense_strides(new) if _are_dense(strides, old) else None


def _split_or_merged(strides: Axes, old: Axes, new: Axes) -> Shape | None:
    runs: list[list[int]] = []  # the length and stride of each evenly spaced run of axes, innermost first
    for n, stride in zip(old[::-1], strides[::-1], strict=True):
        if n > 1 and runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1][0] *= n
        elif n > 1:
            runs.append([n, stride])
    found = []
    for n in new[::-1]:
        if n > 1 and runs[0][0] % n:
            return None
        found.append(runs[0][1] if n > 1 else 0)
        if n > 1:
            runs[:1] = [[runs[0][0] // n, runs[0][1] * n]] if runs[0][0] > n else []
    return tuple(found[::-1])


class Array(NamedTuple):
    shape: Shape
    element: Expression

    @classmethod
    def of(cls, buffer: Buffer, shape: Shape, order: Axes = ()) -> Array:
        strides = dense_strides(shape)
        if order:
            moved = dense_strides(tuple(shape[axis] for axis in order))
            strides = tuple(moved[order.index(axis)] for axis in range(len(shape)))
        return cls(shape, Expression("load", buffer.dtype, view=View(buffer, 0, strides)))

    @property
    def dtype(self) -> str:
        return self.element.dtype

    @property
    def size(self) -> Length:
        return product(self.shape)

    @property
    def view(self) -> View:
        assert self.element.view is not None
        return self.element.view

    @property
    def is_strided(self) -> bool:
        """Whether it lies in memory, evenly spaced, though perhaps from a start that is known only later."""
        inner = walk(self.element.operands)
        return self.element.op == "load" and not any(x.view and any(x.view.strides) for x in inner)

    @property
    def is_dense(self) -> bool:
        return self.is_strided and _are_dense(self.view.strides, self.shape)

    @property
    def order(self) -> Axes:
        """Its axes as most of its full-sized operands have them in memory, outermost first. Empty if there are none."""
        long = [axis for axis, n in enumerate(self.shape) if n not in (0, 1)]
        loads = [x.view.strides for x in walk([self.element]) if x.view and x.view.buffer] if long[1:] else []
        full = [[-abs(estimate(each[axis])) for axis in long] for each in loads if all(each[axis] for axis in long)]
        votes = [[axis for _, axis in sorted(zip(keys, long, strict=True))] for keys in full]
        if not votes:
            return ()
        moved = iter(max(votes, key=votes.count))
        return tuple(next(moved) if axis in long else axis for axis in range(len(self.shape)))

    @property
    def in_order(self) -> Array:
        return self.transposed(order) if (order := self.order) else self

    @property
    def whole_buffer(self) -> Buffer | None:
        """The buffer that it is, element for element."""
        buffer = self.view.buffer if self.is_dense and not self.element.operands else None
        return buffer if buffer is not None and buffer.size == self.size else None

    def restrided(self, shape: Shape, change: Callable[[Shape], Shape], starts: Shape = ()) -> Array:
        """``change`` maps each leaf's strides, and ``starts`` is the old position of the new first element."""

        def leaf(x: Expression, view: View, operands: list[Expression]) -> Expression:
            offset = sum((start * stride for start, stride in zip(starts, view.strides, strict=False)), view.offset)
            return Expression(x.op, x.dtype, operands, View(view.buffer, offset, change(view.strides)))

        return Array(shape, rewritten(self.element, leaf))

    def transposed(self, order: Sequence[int | str]) -> Array:
        """As a dimshuffle: "x" is a new axis of length 1."""
        shape = tuple(self.shape[axis] if isinstance(axis, int) else 1 for axis in order)
        return self.restrided(shape, lambda old: tuple(old[axis] if isinstance(axis, int) else 0 for axis in order))

    def stretched(self, shape: Shape) -> Array:
        if shape == self.shape:
            return self
        old = self.shape or (1,) * len(shape)
        require(all(a == 1 or may_agree(a, b) for a, b in zip(old, shape, strict=True)))
        return self.restrided(shape, lambda strides: tuple(0 if n == 1 else strides[i] for i, n in enumerate(old)))

    def reshaped(self, shape: Shape) -> Array | None:
        """None if the elements must be stored first."""
        require(may_agree(product(shape), self.size))
        if 0 in shape or 0 in self.shape:
            return self.restrided(shape, lambda strides: (0,) * len(shape))
        old = {x.view.strides for x in walk([self.element]) if x.view}
        new = {strides: found for strides in old if (found := _regrouped(strides, self.shape, shape)) is not None}
        return self.restrided(shape, new.__getitem__) if len(new) == len(old) else None

    def window(self, axis: int, start: Length | Array, length: Length, step: int = 1) -> Array:
        """A ``start`` that is computed from data is moved, if need be, so that the window lies inside."""
        shape, room = replaced(self.shape, axis, length), self.room(axis, length, step)
        first = 0 if isinstance(start, Array) else start
        require(not length or varies(first, room, length) or at_most(0, first) and at_most(first, room))
        result = self.restrided(shape, lambda old: replaced(old, axis, old[axis] * step), (0,) * axis + (first,))
        if not isinstance(start, Array) or not length:
            return result
        if step != 1:  # the position counts the old axis's elements
            return self.window(axis, start, step * (length - 1) + 1).window(axis, 0, length, step)
        rank = len(shape)
        position = Expression("confine", "int64", [start.stretched(shape).element, integer(room, rank)])

        def leaf(x: Expression, view: View, operands: list[Expression]) -> Expression:
            stride = view.strides[axis]
            if stride and view.buffer is None:
                return shifted([x], position, stride, rank)[0]
            return Expression(x.op, x.dtype, shifted(operands, position, stride, rank) if stride else operands, view)

        return Array(shape, rewritten(result.element, leaf))

    def room(self, axis: int, length: Length, step: int) -> Length:
        """The last position at which such a window may start."""
        return self.shape[axis] - 1 - max(step, 0) * (length - 1)

    def pick(self, position: Length) -> Array:
        return self.window(0, position, 1).transposed(range(1, len(self.shape)))


def replaced(items: Shape, axis: int, item: Length) -> Shape:
    return (*items[:axis], item, *items[axis + 1 :])


def may_agree(a: Length, b: Length) -> bool:
    """Lengths that vary are compared by the graph's checks, and ``passes.ranges`` keeps nests in their buffers."""
    return a == b or isinstance(a, Varying) or isinstance(b, Varying)


def require(condition: bool) -> None:
    """Shapes that do not fit are caught here, before any code runs. The interpreter then words the error."""
    if not condition:
        raise CheckFailed


def buffers_of(roots: Iterable[Expression]) -> set[Buffer]:
    return {x.view.buffer for x in walk(roots) if x.view and x.view.buffer}


def empty(shape: Shape, dtype: str, order: Axes = ()) -> Array:
    """A complex array, here and everywhere in the compiler, is a real one with a last axis of its two parts."""
    return Array.of(Buffer(dtype, product(shape)), shape, order)


def constant(data: hints.Array) -> Array:
    data = np.require(data, requirements=["C", "A"])
    data = data[..., None].view(data.real.dtype) if data.dtype.kind == "c" else data
    return Array.of(Buffer(data.dtype.name, data.size, data=data), data.shape)


def number(value: object, dtype: str) -> Array:
    """A scalar that is written into the code."""
    return Array((), Expression("number", dtype, number=np.asarray(value, dtype).tobytes()))


def scalar(n: Length) -> Array:
    return Array((), integer(n, 0))


def as_length(x: Array) -> Length | None:
    """The value of an integer scalar, if it takes no load to know."""
    element = x.element
    if element.op == "number":
        return int.from_bytes(element.number, "little", signed=element.dtype[0] == "i")
    return element.view.offset if element.op == "index" and element.view else None


def apply(op: str, dtype: str, *operands: Array) -> Array:
    """An elementwise primitive. Scalars and axes of length 1 stretch."""
    shapes = [x.shape for x in operands if x.shape]
    shape = tuple(next((n for n in lengths if n != 1), 1) for lengths in zip(*shapes, strict=True))
    return Array(shape, Expression(op, dtype, [x.stretched(shape).element for x in operands]))


def cast(x: Array, dtype: str) -> Array:
    return x if x.dtype == dtype else apply("cast", dtype, x)


def positions(shape: Shape, axis: int) -> Array:
    strides = tuple(int(i == axis) for i in range(len(shape)))
    return Array(shape, Expression("index", "int64", view=View(None, 0, strides)))
