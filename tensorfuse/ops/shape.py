"""Primitives that read shapes, or move values without changing them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.constants import as_tensor, constant, is_integer, size_constant, tensor_type, upcast
from tensorfuse.ops.primitive import Dims, Primitive, Shapes, Size
from tensorfuse.ops.scalars import E
from tensorfuse.ops.traits import Trait


@dataclass(frozen=True)
class Dim(Primitive):
    """The length of one axis."""

    name = "dim"
    axis: int

    def types(self, x: Variable) -> Any:
        return tensor_type("int64", ())

    def shape(self, s: Shapes, x: Variable) -> Dims:
        return ()

    def compute(self, x: Any) -> Any:
        return x.shape[self.axis]

    def differentiable(self, node: Apply) -> Sequence[int]:
        return ()


@dataclass(frozen=True)
class Shape(Primitive):
    """The lengths of all axes, as a vector."""

    name = "shape"
    surface = True

    def types(self, x: Variable) -> Any:
        return tensor_type("int64", (False,))

    def compute(self, x: Any) -> Any:
        return np.array(x.shape, "int64")

    def decompose(self, x: Variable) -> Any:
        return Pack()(*map(as_size, dims(x))) if x.type.ndim else constant(np.zeros(0, "int64"))

    def differentiable(self, node: Apply) -> Sequence[int]:
        return ()


@dataclass(frozen=True)
class Pack(Primitive):
    """A vector from one or more scalars of one dtype."""

    name = "pack"
    traits = Trait.COPIES

    def types(self, *items: Variable) -> Any:
        return tensor_type(items[0].dtype, (len(items) == 1,))

    def shape(self, s: Shapes, *items: Variable) -> Dims:
        return (len(items),)

    def compute(self, *items: Any) -> Any:
        return np.array(items)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [g[i] for i in range(len(node.inputs))]

    def decompose(self, *items: Variable) -> Any:
        return concat([pad_left(item, 1) for item in items], 0)


@dataclass(frozen=True)
class DimShuffle(Primitive):
    """Reorder axes. ``"x"`` adds a broadcastable axis; a broadcastable axis that is left out is dropped."""

    name = "dimshuffle"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR | Trait.WHOLE
    view = True
    linear = (0,)
    new_order: tuple[Any, ...]

    @property
    def kept(self) -> tuple[int, ...]:
        return tuple(axis for axis in self.new_order if axis != "x")

    def types(self, x: Variable) -> Any:
        pattern, kept = x.type.broadcastable, self.kept
        if len(set(kept)) != len(kept) or not all(0 <= axis < len(pattern) for axis in kept):
            raise ValueError(f"The pattern {self.new_order} must name each axis of {x} (rank {x.ndim}) at most once.")
        for axis, flag in enumerate(pattern):
            if not flag and axis not in kept:
                raise ValueError(
                    f"Cannot drop axis {axis} of {x}: it is not broadcastable. Use addbroadcast, or index it with 0."
                )
        return tensor_type(x.type.dtype, tuple(axis == "x" or pattern[axis] for axis in self.new_order))

    def shape(self, s: Shapes, x: Variable) -> Dims:
        sizes = s.of(x)
        return tuple(1 if axis == "x" else sizes[axis] for axis in self.new_order)

    def compute(self, x: Any) -> Any:
        dropped = tuple(axis for axis in range(x.ndim) if axis not in self.kept)
        sizes = [1 if axis == "x" else x.shape[axis] for axis in self.new_order]
        return x.transpose(self.kept + dropped).reshape(sizes)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        order = self.new_order
        return [dimshuffle(g, [order.index(axis) if axis in order else "x" for axis in range(node.inputs[0].ndim)])]


@dataclass(frozen=True)
class Rebroadcast(Primitive):
    """The same values, with other axes declared broadcastable."""

    name = "rebroadcast"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR | Trait.WHOLE
    view = True
    linear = (0,)
    pattern: tuple[bool, ...]

    def types(self, x: Variable) -> Any:
        if len(self.pattern) != x.ndim:
            raise ValueError(f"{x} has {x.ndim} axes; got the broadcast pattern {self.pattern}.")
        return tensor_type(x.dtype, self.pattern)

    def shape(self, s: Shapes, x: Variable) -> Dims:
        what = "An axis that is declared broadcastable must have length 1, so its length and 1"
        return tuple(s.same(n, 1, what) if flag else n for n, flag in zip(s.of(x), self.pattern, strict=True))

    def compute(self, x: Any) -> Any:
        return x

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [g]


class _Sized(Primitive):
    """Operands: an array, then the result's sizes. A size that is the constant 1 makes a broadcastable axis."""

    view = True
    linear = (0,)

    def types(self, x: Variable, *sizes: Variable) -> Any:
        return tensor_type(x.dtype, tuple(isinstance(n, Constant) and int(n.data) == 1 for n in sizes))

    def sizes(self, node: Apply) -> Sequence[int]:
        return range(1, len(node.inputs))


@dataclass(frozen=True)
class Reshape(_Sized):
    """With ``wild``, one size may be -1; backends see only the other form."""

    name = "reshape"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR | Trait.WHOLE
    wild: bool = False

    @property
    def surface(self) -> bool:  # type: ignore[override]
        return self.wild

    def shape(self, s: Shapes, x: Variable, *sizes: Variable) -> Any:
        if self.wild:
            return None
        result = tuple(map(s.value, sizes))
        s.same(prod(s.of(x)), prod(result), "A reshape keeps every element, so the sizes before and after")
        return result

    def compute(self, x: Any, *sizes: Any) -> Any:
        return np.reshape(x, [int(n) for n in sizes])

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [reshape(g, dims(node.inputs[0]))]

    def decompose(self, x: Variable, *sizes: Variable) -> Any:
        if not self.wild:
            return None
        missing = prod(dims(x)) // E.maximum(prod(E.switch(n < 0, 1, n) for n in sizes), 1)
        return reshape(x, [E.switch(n < 0, missing, n) for n in sizes])


@dataclass(frozen=True)
class Broadcast(_Sized):
    """Stretch a scalar, or the broadcastable axes of an array of the result's rank, to the given sizes."""

    name = "broadcast"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR

    def shape(self, s: Shapes, x: Variable, *sizes: Variable) -> Dims:
        result = list(map(s.value, sizes))
        for axis, (n, flag) in enumerate(zip(s.of(x), x.broadcastable, strict=True)):
            if not flag:
                result[axis] = s.same(
                    n, result[axis], f"Axis {axis} is not broadcastable, so its length and the target"
                )
        return tuple(result)

    def compute(self, x: Any, *sizes: Any) -> Any:
        return np.broadcast_to(x, [int(n) for n in sizes])

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        from tensorfuse.ops.reduce import sum_like

        return [sum_like(g, node.inputs[0])]


@dataclass(frozen=True)
class Flip(Primitive):
    name = "flip"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR
    view = True
    linear = (0,)
    axes: tuple[int, ...]

    def types(self, x: Variable) -> Any:
        return x.type

    def shape(self, s: Shapes, x: Variable) -> Dims:
        return s.of(x)

    def compute(self, x: Any) -> Any:
        return np.flip(x, self.axes)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [self(g)]


@dataclass(frozen=True)
class Concat(Primitive):
    """Join arrays of one dtype and rank."""

    name = "concat"
    traits = Trait.COPIES
    axis: int

    def types(self, *parts: Variable) -> Any:
        if len({part.ndim for part in parts}) != 1:
            ranks = ", ".join(f"{part} has {part.ndim}" for part in parts)
            raise TypeError(f"Only tensors with the same number of axes can be joined: {ranks}.")
        pattern = [any(flags) for flags in zip(*(part.broadcastable for part in parts), strict=True)]
        pattern[self.axis] = pattern[self.axis] and len(parts) == 1
        return tensor_type(parts[0].dtype, tuple(pattern))

    def shape(self, s: Shapes, *parts: Variable) -> Dims:
        result = list(s.of(parts[0]))
        for part in parts[1:]:
            for axis, n in enumerate(s.of(part)):
                what = f"Tensors are joined along axis {self.axis}, so the lengths of axis {axis}"
                result[axis] = result[axis] + n if axis == self.axis else s.same(result[axis], n, what)
        return tuple(result)

    def compute(self, *parts: Any) -> Any:
        return np.concatenate(parts, self.axis)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        from tensorfuse.ops.index import slice_axis

        pieces, start = [], 0
        for part in node.inputs:
            length = dims(part)[self.axis]
            pieces.append(slice_axis(g, self.axis, start, length))
            start = start + length
        return pieces


@dataclass(frozen=True)
class Iota(Primitive):
    """0, 1, ..., n - 1 as int64."""

    name = "iota"

    def types(self, n: Variable) -> Any:
        return tensor_type("int64", (False,))

    def shape(self, s: Shapes, n: Variable) -> Dims:
        return (s.value(n),)

    def compute(self, n: Any) -> Any:
        return np.arange(int(n), dtype="int64")

    def sizes(self, node: Apply) -> Sequence[int]:
        return (0,)


@dataclass(frozen=True)
class Copy(Primitive):
    """The same values in memory of their own. The plan adds it where a result would otherwise be an alias."""

    name = "copy"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR
    linear = (0,)

    def types(self, x: Variable) -> Any:
        return x.type

    def shape(self, s: Shapes, x: Variable) -> Dims:
        return s.of(x)

    def compute(self, x: Any) -> Any:
        return np.array(x, order="C")

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [g]


def dims(x: Variable) -> Dims:
    """The lengths of ``x``'s axes: Python ints where its type or constant value says."""
    if isinstance(x, Constant):
        return x.data.shape
    return tuple(1 if flag else Dim(axis)(x) for axis, flag in enumerate(x.type.broadcastable))


def as_size(n: Size) -> Variable:
    """An int64 scalar variable."""
    if isinstance(n, (int, np.integer)):
        return size_constant(int(n))
    size = as_tensor(n)
    if size.ndim or not (is_integer(size) or size.dtype == "bool"):
        raise TypeError(f"A size or position must be an integer scalar; got {size}, of type {size.type}.")
    return size_constant(int(size.data)) if isinstance(size, Constant) else size.astype("int64")


def dimshuffle(x: Variable, order: Iterable[Any]) -> Variable:
    """Like the op, but ``x`` itself if nothing moves."""
    order = tuple(order)
    return x if order == tuple(range(x.type.ndim)) else DimShuffle(order)(x)


def pad_left(x: Variable, rank: int) -> Variable:
    return x if x.type.ndim == rank else DimShuffle(("x",) * (rank - x.type.ndim) + tuple(range(x.type.ndim)))(x)


def with_pattern(x: Variable, pattern: Iterable[bool]) -> Variable:
    pattern = tuple(pattern)
    return x if x.type.broadcastable == pattern else Rebroadcast(pattern)(x)


Variable._with_pattern = with_pattern  # type: ignore[attr-defined]  # for TensorType.convert_variable


def reshape(x: Variable, sizes: Iterable[Size]) -> Variable:
    """To sizes that are all given (no -1)."""
    return Reshape()(x, *map(as_size, sizes))


def broadcast(x: Any, sizes: Iterable[Size]) -> Variable:
    x, operands = as_tensor(x), [as_size(n) for n in sizes]
    if x.ndim > len(operands):
        raise TypeError(f"Cannot broadcast {x}, which has {x.ndim} axes, to a shape of {len(operands)}.")
    return Broadcast()(pad_left(x, len(operands)) if x.ndim else x, *operands) if operands else x


def zeros(sizes: Iterable[Size], dtype: str) -> Variable:
    return broadcast(constant(0, dtype), sizes)


def full_like(x: Variable, value: Any, dtype: str | None = None) -> Variable:
    return with_pattern(broadcast(constant(value, dtype or x.dtype), dims(x)), x.broadcastable)


def iota(n: Size) -> Variable:
    return Iota()(as_size(n))


def concat(parts: Sequence[Variable], axis: int) -> Variable:
    dtype = upcast(*{part.dtype for part in parts})
    return parts[0] if len(parts) == 1 else Concat(axis)(*(part.astype(dtype) for part in parts))


def stack(parts: Sequence[Variable], axis: int = 0) -> Variable:
    if all(part.ndim == 0 for part in parts):
        dtype = upcast(*{part.dtype for part in parts})
        return Pack()(*(part.astype(dtype) for part in parts))
    return concat([dimshuffle(p, [*range(min(axis, p.ndim)), "x", *range(axis, p.ndim)]) for p in parts], axis)
