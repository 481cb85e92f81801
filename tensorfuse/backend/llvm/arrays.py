"""Lazy arrays: an expression for the element at each position. Views only change how its leaves are indexed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from tensorfuse.backend.llvm.elementwise import COSTS
from tensorfuse.graph import hints
from tensorfuse.ops.evaluate import CheckFailed

Shape = tuple[int, ...]


@dataclass(eq=False)
class Buffer:
    """Memory: a constant's ``data``, or the array at ``position`` among a call's, or else a part of the arena."""

    dtype: str
    size: int
    position: int | None = None
    data: hints.Array | None = None
    #: The buffers that a loop swaps this one with.
    partners: list[Buffer] = field(default_factory=list)

    @property
    def is_temporary(self) -> bool:
        return self.position is None and self.data is None


class View(NamedTuple):
    """In elements. With no buffer it stands for the numbers ``offset + strides @ position`` themselves."""

    buffer: Buffer | None
    offset: int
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


def integer(n: int, rank: int) -> Expression:
    """A number that the kernel is passed, so that its code does not depend on it."""
    return Expression("index", "int64", view=View(None, n, (0,) * rank))


def shifted(offsets: Sequence[Expression], position: Expression, stride: int, rank: int) -> list[Expression]:
    """A load's operands, with a further ``position * stride``."""
    step = Expression("mul", "int64", [position, integer(stride, rank)])
    return [Expression("add", "int64", [offsets[0], step]) if offsets else step]


def dense_strides(shape: Shape) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _regrouped(strides: Shape, old: Shape, new: Shape) -> Shape | None:
    """The strides after a reshape, if it needs no copy."""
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
            runs[:1] = [[runs[0][0] // n, runs[0][1] * n]] * (runs[0][0] > n)
    return tuple(found[::-1])


class Array(NamedTuple):
    shape: Shape
    element: Expression

    @classmethod
    def of(cls, buffer: Buffer, shape: Shape, order: Shape = ()) -> Array:
        strides = dense_strides(shape)
        if order:
            moved = dense_strides(tuple(shape[axis] for axis in order))
            strides = tuple(moved[order.index(axis)] for axis in range(len(shape)))
        return cls(shape, Expression("load", buffer.dtype, view=View(buffer, 0, strides)))

    @property
    def dtype(self) -> str:
        return self.element.dtype

    @property
    def size(self) -> int:
        return prod(self.shape)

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
        if not self.is_strided:
            return False
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.view.strides, dense_strides(self.shape)))  # noqa: B905

    @property
    def order(self) -> Shape:
        """Its axes as most of its full-sized operands have them in memory, outermost first. Empty if there are none."""
        long = [axis for axis, n in enumerate(self.shape) if n > 1]
        loads = [x.view.strides for x in walk([self.element]) if x.view and x.view.buffer] if long[1:] else []
        full = [[-abs(strides[axis]) for axis in long] for strides in loads if all(strides[axis] for axis in long)]
        votes = [[axis for _, axis in sorted(zip(keys, long, strict=True))] for keys in full]
        if not votes:
            return ()
        moved = iter(max(votes, key=votes.count))
        return tuple(next(moved) if n > 1 else axis for axis, n in enumerate(self.shape))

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
            offset = view.offset + sum(start * stride for start, stride in zip(starts, view.strides, strict=False))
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
        require(all(a in (1, b) for a, b in zip(old, shape, strict=True)))
        return self.restrided(shape, lambda strides: tuple(0 if n == 1 else strides[i] for i, n in enumerate(old)))

    def reshaped(self, shape: Shape) -> Array | None:
        """None if the elements must be stored first."""
        require(prod(shape) == self.size)
        if not self.size:
            return self.restrided(shape, lambda strides: (0,) * len(shape))
        old = {x.view.strides for x in walk([self.element]) if x.view}
        new = {strides: found for strides in old if (found := _regrouped(strides, self.shape, shape)) is not None}
        return self.restrided(shape, new.__getitem__) if len(new) == len(old) else None

    def window(self, axis: int, start: int | Array, length: int, step: int = 1) -> Array:
        """A ``start`` that is known only at run time is moved, if need be, so that the window lies inside."""
        shape, room = replaced(self.shape, axis, length), self.shape[axis] - 1 - max(step, 0) * (length - 1)
        first = start if isinstance(start, int) else 0
        require(not length or 0 <= first <= room)
        result = self.restrided(shape, lambda old: replaced(old, axis, old[axis] * step), (0,) * axis + (first,))
        if isinstance(start, int) or not length:
            return result
        rank = len(shape)
        position = Expression("confine", "int64", [start.stretched(shape).element, integer(room, rank)])

        def leaf(x: Expression, view: View, operands: list[Expression]) -> Expression:
            stride = view.strides[axis] // step
            if stride and view.buffer is None:
                return shifted([x], position, stride, rank)[0]
            return Expression(x.op, x.dtype, shifted(operands, position, stride, rank) if stride else operands, view)

        return Array(shape, rewritten(result.element, leaf))

    def pick(self, position: int | Array) -> Array:
        return self.window(0, position, 1).transposed(range(1, len(self.shape)))


def replaced(items: Shape, axis: int, item: int) -> Shape:
    return (*items[:axis], item, *items[axis + 1 :])


def require(condition: bool) -> None:
    """Shapes that do not fit are caught here, before any code runs. The interpreter then words the error."""
    if not condition:
        raise CheckFailed
