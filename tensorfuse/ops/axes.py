"""The lengths, order and broadcast pattern of axes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import Type
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.constants import as_tensor, is_integer, size_constant, tensor_type
from tensorfuse.ops.primitive import Dims, Primitive, Rewritten, Shapes, Size
from tensorfuse.ops.traits import Trait


@dataclass(frozen=True)
class Dim(Primitive):
    """The length of one axis."""

    name = "dim"
    traits = Trait.CARRIES
    axis: int

    def types(self, x: Variable) -> Type:
        return tensor_type("int64", ())

    def shape(self, s: Shapes, x: Variable) -> Dims:
        return ()

    def compute(self, x: Array) -> Array:
        return x.shape[self.axis]

    def differentiable(self, node: Apply) -> Sequence[int]:
        return ()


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

    def types(self, x: Variable) -> Type:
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

    def compute(self, x: Array) -> Array:
        dropped = tuple(axis for axis in range(x.ndim) if axis not in self.kept)
        sizes = [1 if axis == "x" else x.shape[axis] for axis in self.new_order]
        return x.transpose(self.kept + dropped).reshape(sizes)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        order = self.new_order
        return [dimshuffle(g, [order.index(axis) if axis in order else "x" for axis in range(node.inputs[0].ndim)])]

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        return dimshuffle(operands[0], (0, *(axis if axis == "x" else axis + 1 for axis in self.new_order)))


@dataclass(frozen=True)
class Rebroadcast(Primitive):
    """The same values, with other axes declared broadcastable."""

    name = "rebroadcast"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR | Trait.WHOLE
    view = True
    linear = (0,)
    pattern: tuple[bool, ...]

    def types(self, x: Variable) -> Type:
        if len(self.pattern) != x.ndim:
            raise ValueError(f"{x} has {x.ndim} axes; got the broadcast pattern {self.pattern}.")
        return tensor_type(x.dtype, self.pattern)

    def shape(self, s: Shapes, x: Variable) -> Dims:
        what = "An axis that is declared broadcastable must have length 1, so its length and 1"
        return tuple(s.same(n, 1, what) if flag else n for n, flag in zip(s.of(x), self.pattern, strict=True))

    def compute(self, x: Array) -> Array:
        return x

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [g]

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        return with_pattern(operands[0], (False, *self.pattern))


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


def restore_axes(x: Variable, axes: Sequence[int]) -> Variable:
    """Put broadcastable axes back where a reduction took ``axes`` away."""
    kept = iter(range(x.ndim))
    return dimshuffle(x, ["x" if axis in axes else next(kept) for axis in range(x.ndim + len(axes))])
