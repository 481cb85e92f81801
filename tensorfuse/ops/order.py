"""Sorting, and finding the true elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import Type
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import Dim, as_size, dims
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import Scatter, slice_axis, take_along_last
from tensorfuse.ops.order_numpy import ranked_positions, ranked_values, sort_in_place, stable_order
from tensorfuse.ops.primitive import Dims, Primitive, Rewritten, SameShape, Shapes
from tensorfuse.ops.reduce import Cumulative, reduce
from tensorfuse.ops.shape import iota, reshape, zeros
from tensorfuse.ops.traits import Trait


@dataclass(frozen=True)
class ArgSort(SameShape):
    """A stable order of the last axis, with NaN last."""

    name = "argsort"
    traits = Trait.ORDERS | Trait.BY_ROWS

    def types(self, x: Variable, *others: Variable) -> Type:
        return tensor_type("int64", x.broadcastable)

    def compute(self, x: Array) -> Array:
        return stable_order(x)


@dataclass(frozen=True)
class Sort(SameShape):
    """Along the last axis, with NaN last."""

    name = "sort"
    traits = Trait.ORDERS | Trait.COPIES | Trait.BY_ROWS

    def compute(self, x: Array) -> Array:
        sort_in_place(y := np.array(x))
        return y

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [take_along_last(g, ArgSort()(ArgSort()(node.inputs[0])))]

    def decompose(self, x: Variable) -> Rewritten:
        return take_along_last(x, ArgSort()(x))


@dataclass(frozen=True)
class Ranked(Primitive):
    """A slice of the last axis of ``sort``, or with ``positions`` of ``argsort``. Operands: x, a start and a length.

    With ``from_end``, so many elements are left out at the end and not at the start. Only the plan makes it.
    """

    name = "ranked"
    traits = Trait.ORDERS
    positions: bool
    from_end: bool

    def types(self, x: Variable, start: Variable, count: Variable) -> Type:
        return tensor_type("int64" if self.positions else x.dtype, (*x.broadcastable[:-1], False))

    def shape(self, s: Shapes, x: Variable, start: Variable, count: Variable) -> Dims:
        return *s.of(x)[:-1], s.value(count)

    def sizes(self, node: Apply) -> Sequence[int]:
        return (2,)

    def offsets(self, node: Apply) -> Sequence[int]:
        return (1,)

    def compute(self, x: Array, start: Any, count: Any) -> Array:
        first = x.shape[-1] - int(start) - int(count) if self.from_end else int(start)
        return (ranked_positions if self.positions else ranked_values)(x, first, int(count))

    def decompose(self, x: Variable, start: Variable, count: Variable) -> Rewritten:
        first = dims(x)[-1] - start - count if self.from_end else start
        return slice_axis((ArgSort if self.positions else Sort)()(x), x.ndim - 1, first, count)


@dataclass(frozen=True)
class Nonzero(Primitive):
    """The positions of the true elements of a boolean vector. Their count is a size operand."""

    name = "nonzero"

    def types(self, mask: Variable, count: Variable) -> Type:
        return tensor_type("int64", (False,))

    def shape(self, s: Shapes, mask: Variable, count: Variable) -> Dims:
        return (s.value(count),)

    def compute(self, mask: Any, count: Any) -> Array:
        return np.flatnonzero(mask)

    def sizes(self, node: Apply) -> Sequence[int]:
        return (1,)

    def decompose(self, mask: Variable, count: Variable) -> Rewritten:
        # False elements all go to one spare slot at the end.
        slots = E.switch(mask, Cumulative("cumsum", 0)(cast(mask, "int64")) - 1, count)
        return slice_axis(Scatter("add")(zeros([count + 1], "int64"), iota(Dim(0)(mask)), slots), 0, 0, count)


def nonzero(x: Variable, count: Variable | None = None) -> list[Variable]:
    """One vector of positions for each axis of ``x``. ``count`` is their number, if that is at hand."""
    sizes = dims(x)
    mask = reshape(cast(x, "bool") if x.dtype == "bool" else E.neq(x, 0), [prod(sizes)])
    flat = Nonzero()(mask, reduce("sum", cast(mask, "int64")) if count is None else count)
    positions = []
    for n in sizes[:0:-1]:
        n = E.maximum(as_size(n), 1)
        positions.append(flat % n)
        flat = flat // n
    return [flat, *positions[::-1]]
