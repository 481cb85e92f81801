"""The indexing that backends see. Every position is an int64 that is in range and not negative."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.primitive import Dims, Primitive, Shapes, Size
from tensorfuse.ops.shape import Dim, as_size, broadcast, concat, dims, dimshuffle, full_like, iota, reshape, zeros
from tensorfuse.ops.traits import Trait

_INT64, _UINT64 = np.dtype("int64"), np.dtype("uint64")


@dataclass(frozen=True)
class Wrap(Primitive):
    """Integer indices into an axis of length ``n``, checked, and counted from the front.

    As class ``labels`` they may not be negative, and a bad one is a ValueError.
    """

    name = "wrap"
    traits = Trait.MAY_FAIL
    view = True
    labels: bool = False

    def types(self, index: Variable, n: Variable) -> Any:
        return tensor_type("int64", index.broadcastable)

    def shape(self, s: Shapes, index: Variable, n: Variable) -> Dims:
        return s.of(index)

    def compute(self, index: Any, n: Any) -> Any:
        index, n = np.asarray(index, _INT64), int(n)
        # As unsigned, a negative index is huge: one pass finds both kinds that need more care.
        unsigned = index.view(_UINT64)
        if not index.size or unsigned.item(unsigned.argmax()) < n:
            return index
        if self.labels:
            raise ValueError(
                f"Class labels must be from 0 to {n - 1}; got {index[(index < 0) | (index >= n)].flat[0]}."
            )
        outside = (index < -n) | (index >= n)
        if outside.any():
            raise IndexError(f"index {index[outside].flat[0]} is out of bounds for an axis with size {n}")
        return np.where(index < 0, index + n, index)

    def offsets(self, node: Apply) -> Sequence[int]:
        return (1,)

    def decompose(self, index: Variable, n: Variable) -> Any:
        index = cast(index, "int64")
        return index if self.labels else E.switch(index < 0, index + n, index)

    def guard(self, node: Apply) -> tuple[Any, Variable]:
        index = self.decompose(*node.inputs)
        valid = (index >= 0) & (index < node.inputs[1])
        return E.switch(valid, index, 0), valid


@dataclass(frozen=True)
class _Window(Primitive):
    """A strided box: along each of ``axes``, ``length`` elements from ``start`` with a positive static step."""

    axes: tuple[int, ...]
    steps: tuple[int, ...]

    def key(self, bounds: Sequence[Any]) -> tuple[slice, ...]:
        """The NumPy index for ``bounds``: start, length, start, length, ..."""
        key = [slice(None)] * (self.axes[-1] + 1)
        for axis, step, start, length in zip(self.axes, self.steps, bounds[::2], bounds[1::2], strict=True):
            key[axis] = slice(int(start), int(start) + int(length) * step, step)
        return tuple(key)

    def box(self, s: Shapes, x: Variable, bounds: Sequence[Variable]) -> Dims:
        lengths = dict(zip(self.axes, map(s.value, bounds[1::2]), strict=True))
        return tuple(lengths.get(axis, n) for axis, n in enumerate(s.of(x)))

    def sizes(self, node: Apply) -> Sequence[int]:
        return range(len(node.inputs) - 2 * len(self.axes) + 1, len(node.inputs), 2)

    def offsets(self, node: Apply) -> Sequence[int]:
        return range(len(node.inputs) - 2 * len(self.axes), len(node.inputs), 2)


@dataclass(frozen=True)
class Slice(_Window):
    """Operands: x, then a start and a length for each of the sorted ``axes``."""

    name = "slice"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR
    view = True
    linear = (0,)

    def types(self, x: Variable, *bounds: Variable) -> Any:
        unit = {axis: isinstance(n, Constant) and n.data == 1 for axis, n in zip(self.axes, bounds[1::2], strict=True)}
        return tensor_type(x.dtype, tuple(bool(unit.get(axis, flag)) for axis, flag in enumerate(x.broadcastable)))

    def shape(self, s: Shapes, x: Variable, *bounds: Variable) -> Dims:
        return self.box(s, x, bounds)

    def compute(self, x: Any, *bounds: Any) -> Any:
        return x[self.key(bounds)]

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        x, *bounds = node.inputs
        return [SliceUpdate(self.axes, self.steps, "add")(full_like(x, 0, g.dtype), g, *bounds)]

    def decompose(self, x: Variable, *bounds: Variable) -> Any:
        for axis, step, start, length in zip(self.axes, self.steps, bounds[::2], bounds[1::2], strict=True):
            x = take(x, start + iota(length) * step, axis)
        return x


@dataclass(frozen=True)
class SliceUpdate(_Window):
    """Operands: x, y (of the box's shape and x's dtype), then the bounds. ``mode`` is "set" or "add"."""

    name = "slice_update"
    linear = (0, 1)
    mode: str

    def types(self, x: Variable, y: Variable, *bounds: Variable) -> Any:
        return x.type

    def shape(self, s: Shapes, x: Variable, y: Variable, *bounds: Variable) -> Dims:
        for a, b in zip(self.box(s, x, bounds), s.of(y), strict=True):
            s.same(a, b, "The lengths of a slice and of the value written to it")
        return s.of(x)

    def compute(self, x: Any, y: Any, *bounds: Any) -> Any:
        x, key = np.array(x), self.key(bounds)
        x[key] = y if self.mode == "set" else x[key] + y
        return x

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        _, y, *bounds = node.inputs
        kept = g if self.mode == "add" else self(g, full_like(y, 0, g.dtype), *bounds)
        return kept, Slice(self.axes, self.steps)(g, *bounds)

    def decompose(self, x: Variable, y: Variable, *bounds: Variable) -> Any:
        if self.mode == "add":
            return SliceUpdate(self.axes, self.steps, "set")(x, Slice(self.axes, self.steps)(x, *bounds) + y, *bounds)
        axis, step, (start, length) = self.axes[0], self.steps[0], bounds[:2]
        if len(self.axes) > 1:
            rest = SliceUpdate(self.axes[1:], self.steps[1:], "set")
            y = rest(slice_axis(x, axis, start, length, step), y, *bounds[2:])
        if step == 1 and isinstance(start, Constant):
            after = slice_axis(x, axis, start + length, dims(x)[axis] - start - length)
            return concat([slice_axis(x, axis, 0, start), y, after], axis)
        order = [axis, *range(axis), *range(axis + 1, x.ndim)]
        result = Scatter("set")(dimshuffle(x, order), dimshuffle(y, order), start + iota(length) * step)
        return dimshuffle(result, np.argsort(order).tolist())


def _index_shape(s: Shapes, indices: Sequence[Variable]) -> Dims:
    result = s.of(indices[0])
    for index in indices[1:]:
        result = tuple(s.same(a, b, "The shapes of index arrays") for a, b in zip(result, s.of(index), strict=True))
    return result


def _flat(x: Variable, indices: Sequence[Variable]) -> tuple[Variable, Variable]:
    """``x`` with its indexed axes merged into one, and the index into that."""
    sizes, flat = dims(x), indices[0]
    for n, index in zip(sizes[1:], indices[1:], strict=False):
        flat = flat * n + index
    return reshape(x, [prod(sizes[: len(indices)]), *sizes[len(indices) :]]), flat


@dataclass(frozen=True)
class Gather(Primitive):
    """``x[i, j, ...]``: index arrays of one shape, of rank 1 or more, into the leading axes."""

    name = "gather"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR
    linear = (0,)

    def types(self, x: Variable, *indices: Variable) -> Any:
        return tensor_type(x.dtype, indices[0].broadcastable + x.broadcastable[len(indices) :])

    def shape(self, s: Shapes, x: Variable, *indices: Variable) -> Dims:
        return _index_shape(s, indices) + s.of(x)[len(indices) :]

    def compute(self, x: Any, *indices: Any) -> Any:
        return x[indices]

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        x, *indices = node.inputs
        return [Scatter("add")(full_like(x, 0, g.dtype), g, *indices)]

    def differentiable(self, node: Apply) -> Sequence[int]:
        return (0,)

    def decompose(self, x: Variable, *indices: Variable) -> Any:
        return self(*_flat(x, indices)) if len(indices) > 1 else None


@dataclass(frozen=True)
class Scatter(Primitive):
    """Operands: x, y (of the gathered shape and x's dtype), then the index arrays.

    Where an index repeats, "add" sums and "set" keeps the last.
    """

    name = "scatter"
    linear = (0, 1)
    mode: str

    def types(self, x: Variable, y: Variable, *indices: Variable) -> Any:
        return x.type

    def shape(self, s: Shapes, x: Variable, y: Variable, *indices: Variable) -> Dims:
        for a, b in zip(_index_shape(s, indices) + s.of(x)[len(indices) :], s.of(y), strict=True):
            s.same(a, b, "The shapes of the indexed part and of the value written to it")
        return s.of(x)

    def compute(self, x: Any, y: Any, *indices: Any) -> Any:
        x = np.array(x)
        if self.mode == "set":
            x[indices] = y
        else:
            np.add.at(x, indices, y)
        return x

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        _, y, *indices = node.inputs
        kept = g if self.mode == "add" else self(g, full_like(y, 0, g.dtype), *indices)
        return kept, Gather()(g, *indices)

    def differentiable(self, node: Apply) -> Sequence[int]:
        return (0, 1)

    def decompose(self, x: Variable, y: Variable, *indices: Variable) -> Any:
        if len(indices) == 1:
            return None
        merged, flat = _flat(x, indices)
        return reshape(self(merged, y, flat), dims(x))


@dataclass(frozen=True)
class Nonzero(Primitive):
    """The positions of the true elements of a boolean vector. Their count is a size operand."""

    name = "nonzero"

    def types(self, mask: Variable, count: Variable) -> Any:
        return tensor_type("int64", (False,))

    def shape(self, s: Shapes, mask: Variable, count: Variable) -> Dims:
        return (s.value(count),)

    def compute(self, mask: Any, count: Any) -> Any:
        return np.flatnonzero(mask)

    def sizes(self, node: Apply) -> Sequence[int]:
        return (1,)

    def decompose(self, mask: Variable, count: Variable) -> Any:
        from tensorfuse.ops.reduce import Cumulative

        # False elements all go to one spare slot at the end.
        slots = E.switch(mask, Cumulative("cumsum", 0)(cast(mask, "int64")) - 1, count)
        return slice_axis(Scatter("add")(zeros([count + 1], "int64"), iota(Dim(0)(mask)), slots), 0, 0, count)


def slice_axis(x: Variable, axis: int, start: Size, length: Size, step: int = 1) -> Variable:
    return Slice((axis,), (step,))(x, as_size(start), as_size(length))


def pick(x: Variable, position: Size) -> Variable:
    """``x[position]``, for a position that is known to be valid."""
    return dimshuffle(slice_axis(x, 0, position, 1), range(1, x.ndim))


def take(x: Variable, index: Variable, axis: int) -> Variable:
    """``numpy.take``, for valid positions in an array of rank 1 or more."""
    taken = Gather()(dimshuffle(x, [axis, *range(axis), *range(axis + 1, x.ndim)]), index)
    k = index.ndim
    return dimshuffle(taken, [*range(k, k + axis), *range(k), *range(k + axis, taken.ndim)])


def take_along_last(x: Variable, index: Variable) -> Variable:
    sizes = dims(index)
    grids = [
        broadcast(dimshuffle(iota(n), [0 if i == axis else "x" for i in range(x.ndim)]), sizes)
        for axis, n in enumerate(sizes[:-1])
    ]
    return Gather()(x, *grids, index)


def nonzero(x: Variable) -> list[Variable]:
    """One vector of positions for each axis of ``x``."""
    from tensorfuse.ops.reduce import reduce

    sizes = dims(x)
    mask = reshape(cast(x, "bool") if x.dtype == "bool" else E.neq(x, 0), [prod(sizes)])
    flat = Nonzero()(mask, reduce("sum", cast(mask, "int64")))
    positions = []
    for n in sizes[:0:-1]:
        n = E.maximum(as_size(n), 1)
        positions.append(flat % n)
        flat = flat // n
    return [flat, *positions[::-1]]
