"""What a call does, in order; and the list that joins loop nests as they are added."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple, Protocol

import numpy as np

from tensorfuse.backend.llvm.arrays import Array, Buffer, Expression, Shape, View, require, rewritten, walk
from tensorfuse.graph import hints

_LOOK_BACK = 12  # steps
_MOST_PARTS = 100  # of the expressions of one nest: beyond it, the code is slow to compile and runs out of registers
_SMALL = 256  # elements: such nests are joined even if they have nothing in common, to save a call
_LARGE, _PARTS = 2**15, 32  # a reduction of so many elements is made in at least so many parts


class Kernel(Protocol):
    """All that some machine code depends on. Equal kernels are compiled once."""

    def __hash__(self) -> int: ...

    def code(self) -> str: ...


@dataclass(eq=False)
class Call:
    """The kernel's work is ``count`` units, which threads may share if it is ``parallel``."""

    kernel: Kernel
    arguments: Sequence[int | Buffer]
    count: int
    cost: int
    parallel: bool
    reads: set[Buffer]
    writes: set[Buffer]


class Store(NamedTuple):
    target: Expression  # a load, which says where
    value: Expression


def buffers_of(roots: Iterable[Expression]) -> set[Buffer]:
    return {x.view.buffer for x in walk(roots) if x.view and x.view.buffer}


@dataclass(eq=False)
class Nest:
    """Stores at every position of ``shape``.

    With ``combine``, an elementwise primitive, the one store is either of the total over the ``reduced`` axes, or
    else is combined with what is there. The ``ordered`` axes are walked one position at a time, from the first;
    positions that differ along an axis before those must not touch the same element. With ``once``, a target may
    share its memory with an operand, so no element may be stored twice.
    """

    shape: Shape
    stores: list[Store]
    combine: str = ""
    reduced: Shape = ()
    ordered: Shape = ()
    once: bool = False

    def __post_init__(self) -> None:
        self.writes = {target.view.buffer for target, _ in self.stores if target.view and target.view.buffer}
        self.reads = buffers_of(x for target, value in self.stores for x in (*target.operands, value))

    @property
    def is_plain(self) -> bool:
        return not self.combine and not self.ordered


@dataclass(eq=False)
class Branch:
    """On a boolean in memory. With no ``otherwise`` it is a check."""

    condition: Buffer
    then: Steps
    otherwise: Steps | None

    def __post_init__(self) -> None:
        inner = [*self.then.items, *(self.otherwise.items if self.otherwise else ())]
        self.reads: set[Buffer] = {self.condition}.union(*(item.reads for item in inner))
        self.writes: set[Buffer] = set().union(*(item.writes for item in inner))


@dataclass(eq=False)
class Repeat:
    """``counter`` takes each of ``positions``. A step ends with the swaps, and is the last if ``stop`` is true.

    The ``kept`` buffers hold values from one step to another.
    """

    counter: Buffer
    positions: range
    body: Steps
    swaps: list[tuple[Buffer, Buffer]]
    stop: Buffer | None
    kept: list[Buffer]

    def __post_init__(self) -> None:
        own = {self.counter, *(buffer for pair in self.swaps for buffer in pair), *filter(None, [self.stop])}
        self.reads: set[Buffer] = own.union(*(item.reads for item in self.body.items))
        self.writes: set[Buffer] = own.union(*(item.writes for item in self.body.items))


@dataclass(eq=False)
class Steps:
    items: list[Call | Nest | Branch | Repeat] = field(default_factory=list)

    def add(self, nest: Nest) -> None:
        """Join it to an earlier nest of its shape, if nothing between them is in the way."""
        if not prod(nest.shape):
            return
        for k in range(len(self.items))[: -_LOOK_BACK - 1 : -1] if nest.is_plain else ():
            earlier = self.items[k]
            if not isinstance(earlier, (Nest, Call)) or not nest.writes.isdisjoint(earlier.reads | earlier.writes):
                break
            if isinstance(earlier, Nest) and (joined := _joined(earlier, nest)) is not None:
                self.items[k] = joined
                return
            if not nest.reads.isdisjoint(earlier.writes):
                break
        self.items.append(nest)

    def assign(self, target: Array, value: Array, combine: str = "", ordered: Shape = ()) -> None:
        require(target.shape == value.shape)
        assert target.dtype == value.dtype, f"a store of {value.dtype} in {target.dtype}"
        self.add(Nest(value.shape, [Store(target.element, value.element)], combine, (), ordered))

    def stored(self, value: Array, order: Shape = ()) -> Array:
        """A copy in a buffer of its own."""
        self.assign(result := empty(value.shape, value.dtype, order), value)
        return result

    def kept(self, value: Array) -> Array:
        """A copy that lies as its operands do. So images keep their channels last from one convolution to the next."""
        return self.stored(value, value.order)

    def strided(self, value: Array) -> Array:
        return value if value.is_strided else self.kept(value)

    def framed(self, outside: Array, starts: Shape, box: Shape, order: Shape) -> tuple[Array, Array]:
        """New memory with ``outside``'s elements around a box, and that box, which is still to be written."""
        inside = result = empty(outside.shape, outside.dtype, order)
        for axis, (start, n) in enumerate(zip(starts, box, strict=True)):
            for first, length in ((0, start), (start + n, outside.shape[axis] - start - n)):
                self.assign(inside.window(axis, first, length), outside.window(axis, first, length))
            inside, outside = inside.window(axis, start, n), outside.window(axis, start, n)
        return result, inside

    def dense(self, value: Array) -> Array:
        return value if value.is_dense else self.stored(value)

    def buffer(self, value: Array) -> Buffer:
        found = value.whole_buffer or self.stored(value).whole_buffer
        assert found is not None
        return found

    def reshaped(self, value: Array, shape: Sequence[int]) -> Array:
        new, order = tuple(shape), value.order
        found = value.reshaped(new)
        if found is None:
            fits = order and empty(value.shape, value.dtype, order).reshaped(new)
            found = self.stored(value, order if fits else ()).reshaped(new)
        assert found is not None
        return found

    def reduced(self, combine: str, value: Array, axes: Sequence[int]) -> Array:
        """A large array with a small result is reduced in parts, which threads share. They follow from its shape."""
        terms = prod(value.shape[axis] for axis in axes)
        if value.size < _LARGE or terms < _LARGE // _PARTS or value.size > terms * _SMALL or combine == "mul":
            return self._total(combine, value, axes)
        first = next(axis for axis in value.order or sorted(axes) if axis in axes and value.shape[axis] > 1)
        if value.size // terms >= _PARTS and (value.order or range(len(value.shape)))[-1] in axes:
            return self._total(combine, value, axes)  # its rows are parts enough
        size = max(value.shape[first] // _PARTS, 1)
        whole, rest = divmod(value.shape[first], size)
        shape = (*value.shape[:first], whole, size, *value.shape[first + 1 :])
        parts = self.reshaped(value.window(first, 0, whole * size), shape)
        totals = self._total(combine, parts, [axis + (axis >= first) for axis in axes])
        total = self._total(combine, totals, [first - sum(axis < first for axis in axes)])
        if not rest:
            return total
        return apply(combine, value.dtype, total, self._total(combine, value.window(first, whole * size, rest), axes))

    def _total(self, combine: str, value: Array, axes: Sequence[int]) -> Array:
        kept = [axis for axis in range(len(value.shape)) if axis not in axes]
        order = tuple(kept.index(axis) for axis in value.order if axis in kept)
        result = empty(tuple(value.shape[axis] for axis in kept), value.dtype, order)
        if not value.size:
            return number(neutral(combine, value.dtype), value.dtype).stretched(result.shape)
        target = result.transposed([kept.index(axis) if axis in kept else "x" for axis in range(len(value.shape))])
        self.add(Nest(value.shape, [Store(target.element, value.element)], combine, tuple(axes)))
        return result


def _joined(first: Nest, second: Nest) -> Nest | None:
    """One nest for both, in which the second takes the first's values as they are made."""
    if not first.is_plain or first.shape != second.shape:
        return None
    if prod(first.shape) > _SMALL and second.reads.isdisjoint(first.reads | first.writes):
        return None

    def place(view: View) -> View:
        return view._replace(strides=tuple(s * (n > 1) for s, n in zip(view.strides, first.shape, strict=True)))

    made = {place(target.view): value for target, value in first.stores if target.view and not target.operands}

    def leaf(x: Expression, view: View, operands: list[Expression]) -> Expression:
        return not operands and made.get(place(view)) or Expression(x.op, x.dtype, operands, view)

    stores = [Store(rewritten(target, leaf), rewritten(value, leaf)) for target, value in second.stores]
    joined = Nest(first.shape, first.stores + stores)
    fits = len(walk(x for store in joined.stores for x in store)) <= _MOST_PARTS
    return joined if fits and joined.reads.isdisjoint(first.writes) else None


def empty(shape: Shape, dtype: str, order: Shape = ()) -> Array:
    """A complex array, here and everywhere in this backend, is a real one with a last axis of its two parts."""
    return Array.of(Buffer(dtype, prod(shape)), shape, order)


def constant(data: hints.Array) -> Array:
    data = np.require(data, requirements=["C", "A"])
    data = data[..., None].view(data.real.dtype) if data.dtype.kind == "c" else data
    return Array.of(Buffer(data.dtype.name, data.size, data=data), data.shape)


def number(value: object, dtype: str) -> Array:
    """A scalar that is written into the code."""
    return Array((), Expression("number", dtype, number=np.asarray(value, dtype).tobytes()))


def neutral(combine: str, dtype: str) -> float:
    if combine not in ("maximum", "minimum"):
        return combine in ("mul", "and")
    low, high = (0, 1) if dtype == "bool" else (-np.inf, np.inf) if dtype[0] == "f" else _limits(dtype)
    return low if combine == "maximum" else high


def _limits(dtype: str) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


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
