"""Taking arrays apart and joining them, as backends see it. Every position is a valid int64, not negative."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle, pad_left, restore_axes, with_pattern
from tensorfuse.ops.constants import constant, tensor_type, upcast
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.primitive import (
    EVERY_OPERAND,
    PRIMITIVES,
    Dims,
    Primitive,
    Rewritten,
    SameShape,
    Shapes,
    Size,
    operands_of,
)
from tensorfuse.ops.shape import broadcast, for_each, full_like, iota, reshape
from tensorfuse.ops.traits import Trait

_INT64, _UINT64 = np.dtype("int64"), np.dtype("uint64")


@dataclass(frozen=True)
class Wrap(Primitive):
    """Integer indices into an axis of length ``n``, checked, and counted from the front.

    As class ``labels`` they may not be negative, and a bad one is a ValueError.
    """

    name = "wrap"
    traits = Trait.MAY_FAIL | Trait.BY_ROWS
    view = True
    labels: bool = False

    def types(self, index: Variable, n: Variable) -> Any:
        return tensor_type("int64", index.broadcastable)

    def shape(self, s: Shapes, index: Variable, n: Variable) -> Dims:
        return s.of(index)

    def compute(self, index: Any, n: Any) -> Array:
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

    def decompose(self, index: Variable, n: Variable) -> Variable:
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

    def compute(self, x: Array, *bounds: Any) -> Array:
        return x[self.key(bounds)]

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        x, *bounds = node.inputs
        return [SliceUpdate(self.axes, self.steps, "add")(full_like(x, 0, g.dtype), g, *bounds)]

    def decompose(self, x: Variable, *bounds: Variable) -> Rewritten:
        for axis, step, start, length in zip(self.axes, self.steps, bounds[::2], bounds[1::2], strict=True):
            x = take(x, start + iota(length) * step, axis)
        return x

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        if not any(mapped[1:]):
            return replace(self, axes=tuple(axis + 1 for axis in self.axes))(*operands)
        x, start, length, *_ = operands
        if not mapped[0] and self.axes == (0,) and isinstance(length, Constant) and length.data == 1:  # a row each
            return dimshuffle(Gather()(x, start), (0, "x", *range(1, x.ndim)))
        return None


@dataclass(frozen=True)
class SliceUpdate(_Window):
    """Operands: x, y (of the box's shape and x's dtype), then the bounds. ``mode`` is "set" or "add"."""

    name = "slice_update"
    traits = Trait.CARRIES
    linear = (0, 1)
    mode: str

    def types(self, x: Variable, y: Variable, *bounds: Variable) -> Any:
        return x.type

    def shape(self, s: Shapes, x: Variable, y: Variable, *bounds: Variable) -> Dims:
        for a, b in zip(self.box(s, x, bounds), s.of(y), strict=True):
            s.same(a, b, "The lengths of a slice and of the value written to it")
        return s.of(x)

    def compute(self, x: Array, y: Array, *bounds: Any) -> Array:
        x, key = np.array(x), self.key(bounds)
        x[key] = y if self.mode == "set" else x[key] + y
        return x

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        _, y, *bounds = node.inputs
        kept = g if self.mode == "add" else self(g, full_like(y, 0, g.dtype), *bounds)
        return kept, Slice(self.axes, self.steps)(g, *bounds)

    def decompose(self, x: Variable, y: Variable, *bounds: Variable) -> Rewritten:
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

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        if any(mapped[2:]):
            return None
        shifted = replace(self, axes=tuple(axis + 1 for axis in self.axes))
        return shifted(*(for_each(x, m, n) for x, m in zip(operands[:2], mapped, strict=False)), *operands[2:])


def _index_shape(s: Shapes, indices: Sequence[Variable]) -> Dims:
    result = s.of(indices[0])
    for index in indices[1:]:
        result = tuple(s.same(a, b, "The shapes of index arrays") for a, b in zip(result, s.of(index), strict=True))
    return result


def _indices_for_each(indices: Sequence[Variable], rank: int, n: Variable, by_case: bool) -> list[Variable]:
    """Index arrays with a first axis of cases; and before them, if the array has that axis too, the case's number."""
    cases = [dimshuffle(iota(n), (0, *["x"] * rank))] if by_case else []
    return [broadcast(index, (n, *dims(indices[-1])[-rank:])) for index in (*cases, *indices)]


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

    def compute(self, x: Array, *indices: Any) -> Array:
        return x[indices]

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        x, *indices = node.inputs
        return [GatherGradient("add")(full_like(x, 0, g.dtype), g, *indices)]

    def differentiable(self, node: Apply) -> Sequence[int]:
        return (0,)

    def decompose(self, x: Variable, *indices: Variable) -> Rewritten:
        return self(*_flat(x, indices)) if len(indices) > 1 else None

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        return self(operands[0], *_indices_for_each(operands[1:], node.inputs[1].ndim, n, mapped[0]))


@dataclass(frozen=True)
class Scatter(Primitive):
    """Operands: x, y (of the gathered shape and x's dtype), then the index arrays.

    Where an index repeats, "add" sums and "set" keeps the last.
    """

    name = "scatter"
    traits = Trait.CARRIES
    linear = (0, 1)
    mode: str

    def types(self, x: Variable, y: Variable, *indices: Variable) -> Any:
        return x.type

    def shape(self, s: Shapes, x: Variable, y: Variable, *indices: Variable) -> Dims:
        for a, b in zip(_index_shape(s, indices) + s.of(x)[len(indices) :], s.of(y), strict=True):
            s.same(a, b, "The shapes of the indexed part and of the value written to it")
        return s.of(x)

    def compute(self, x: Array, y: Array, *indices: Any) -> Array:
        x = np.array(x)
        if self.mode == "set":
            x[tuple(map(np.ascontiguousarray, indices))] = y  # NumPy writes in the order of the indices' memory
        else:
            np.add.at(x, indices, y)
        return x

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        _, y, *indices = node.inputs
        taken = Gather()(g, *indices)
        if self.mode == "add":
            return g, taken
        if may_repeat(indices):
            turns = numbered(indices[0])
            last = self(broadcast(constant(0, "int64"), dims(g)[: len(indices)]), turns, *indices)
            stays = E.eq(Gather()(last, *indices), turns)
            taken = E.switch(restore_axes(stays, range(turns.ndim, taken.ndim)), taken, 0)
        return self(g, full_like(y, 0, g.dtype), *indices), taken

    def differentiable(self, node: Apply) -> Sequence[int]:
        return (0, 1)

    def decompose(self, x: Variable, y: Variable, *indices: Variable) -> Rewritten:
        if len(indices) == 1:
            return None
        merged, flat = _flat(x, indices)
        return reshape(self(merged, y, flat), dims(x))

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        arrays = (for_each(x, m, n) for x, m in zip(operands[:2], mapped, strict=False))
        return self(*arrays, *_indices_for_each(operands[2:], node.inputs[2].ndim, n, True))


@dataclass(frozen=True)
class GatherGradient(Scatter):
    """A scatter that reverse mode made. No program wrote its sums, so their terms may be scaled one by one."""


PRIMITIVES["gather_gradient"] = GatherGradient


def may_repeat(indices: Sequence[Variable]) -> bool:
    """Whether an index may name one place twice. A plain mask or range never does, nor a list of different places."""
    arrays = [index for index in indices if index.ndim]
    if len(arrays) != 1:
        return bool(arrays)
    if isinstance(index := arrays[0], Constant):
        return bool(index.data.min(initial=0) < 0 or np.unique(index.data).size < index.data.size)
    return not operands_of(index, "nonzero", "iota")


def numbered(x: Variable) -> Variable:
    """A different number for each element. Written as ``x`` is and read back, they show which were not overwritten."""
    return with_pattern(reshape(iota(prod(dims(x))), dims(x)), x.broadcastable)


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


@dataclass(frozen=True)
class Shape(Primitive):
    """The lengths of all axes, as a vector."""

    name = "shape"
    traits = Trait.CARRIES
    surface = True

    def types(self, x: Variable) -> Any:
        return tensor_type("int64", (False,))

    def compute(self, x: Array) -> Array:
        return np.array(x.shape, "int64")

    def decompose(self, x: Variable) -> Rewritten:
        return Pack()(*map(as_size, dims(x))) if x.type.ndim else constant(np.zeros(0, "int64"))

    def differentiable(self, node: Apply) -> Sequence[int]:
        return ()


@dataclass(frozen=True)
class Pack(Primitive):
    """A vector from one or more scalars of one dtype."""

    name = "pack"
    traits = Trait.COPIES | Trait.CARRIES
    linear = EVERY_OPERAND

    def types(self, *items: Variable) -> Any:
        return tensor_type(items[0].dtype, (len(items) == 1,))

    def shape(self, s: Shapes, *items: Variable) -> Dims:
        return (len(items),)

    def compute(self, *items: Any) -> Array:
        return np.array(items)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [g[i] for i in range(len(node.inputs))]

    def decompose(self, *items: Variable) -> Rewritten:
        return concat([pad_left(item, 1) for item in items], 0)


@dataclass(frozen=True)
class Concat(Primitive):
    """Join arrays of one dtype and rank."""

    name = "concat"
    traits = Trait.COPIES | Trait.CARRIES
    linear = EVERY_OPERAND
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

    def compute(self, *parts: Any) -> Array:
        return np.concatenate(parts, self.axis)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        pieces = []
        start: Size = 0
        for part in node.inputs:
            length = dims(part)[self.axis]
            pieces.append(slice_axis(g, self.axis, start, length))
            start = start + length
        return pieces

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        return Concat(self.axis + 1)(*(for_each(x, m, n) for x, m in zip(operands, mapped, strict=True)))


@dataclass(frozen=True)
class Roll(SameShape):
    """``numpy.roll``. Operands: x, and a shift from 0 to the axis's length, which is known only when it runs."""

    name = "roll"
    traits = Trait.COPIES | Trait.KEEPS_ERROR
    linear = (0,)
    axis: int

    def compute(self, x: Array, shift: Array) -> Array:
        return np.roll(x, int(shift), self.axis)

    def offsets(self, node: Apply) -> Sequence[int]:
        return (1,)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [self(g, dims(node.inputs[0])[self.axis] - node.inputs[1])]

    def decompose(self, x: Variable, shift: Variable) -> Rewritten:
        n = dims(x)[self.axis]  # a window that moves, so that no size depends on the shift
        return slice_axis(concat([x, x], self.axis), self.axis, n - shift, n)

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        return None if mapped[1] else Roll(self.axis + 1)(*operands)


def concat(parts: Sequence[Variable], axis: int) -> Variable:
    dtype = upcast(*{part.dtype for part in parts})
    return parts[0] if len(parts) == 1 else Concat(axis)(*(part.astype(dtype) for part in parts))


def stack(parts: Sequence[Variable], axis: int = 0) -> Variable:
    if all(part.ndim == 0 for part in parts):
        dtype = upcast(*{part.dtype for part in parts})
        return Pack()(*(part.astype(dtype) for part in parts))
    return concat([dimshuffle(p, [*range(min(axis, p.ndim)), "x", *range(axis, p.ndim)]) for p in parts], axis)
