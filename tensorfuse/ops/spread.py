"""Broadcasting by run-time lengths, as NumPy does it, for the few functions that allow that."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import Type
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import Dim, as_size, dims, pad_left, with_pattern
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.index import concat, slice_axis, take
from tensorfuse.ops.primitive import Primitive, Rewritten, Shapes, Size
from tensorfuse.ops.reduce import reduce, sum_like
from tensorfuse.ops.shape import broadcast, iota
from tensorfuse.ops.traits import Trait


@dataclass(frozen=True)
class _Resizing(Primitive):
    """Operands: an array, then the new length of each of ``axes``. Usually it has these lengths already."""

    surface = True
    linear = (0,)
    axes: tuple[int, ...]

    def types(self, x: Variable, *sizes: Variable) -> Type:
        return tensor_type(x.dtype, tuple(flag and axis not in self.axes for axis, flag in enumerate(x.broadcastable)))

    def sizes(self, node: Apply) -> Sequence[int]:
        return range(1, len(node.inputs))

    def target(self, old: Sequence[Any], sizes: Sequence[Any]) -> list[Any]:
        new = dict(zip(self.axes, sizes, strict=True))
        return [new.get(axis, n) for axis, n in enumerate(old)]

    def speculate(self, s: Shapes, x: Variable, *sizes: Variable) -> Rewritten:
        return broadcast(with_pattern(x, self.types(x).broadcastable), self.target(dims(x), sizes))


@dataclass(frozen=True)
class Spread(_Resizing):
    """Repeat those of ``axes`` whose length turns out to be 1."""

    name = "spread"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR

    def compute(self, x: Array, *sizes: Any) -> Array:
        return np.broadcast_to(x, [int(n) for n in self.target(x.shape, sizes)])

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        x = node.inputs[0]
        return [Collect(self.axes)(sum_like(g, x), *(Dim(axis)(x) for axis in self.axes))]

    def decompose(self, x: Variable, *sizes: Variable) -> Rewritten:
        for axis, size in zip(self.axes, sizes, strict=True):
            n = Dim(axis)(x)
            size = Check("ValueError", "The value cannot be broadcast to the shape")(size, E.eq(n, 1) | E.eq(n, size))
            x = take(x, E.minimum(iota(size), n - 1), axis)
        return x


@dataclass(frozen=True)
class Collect(_Resizing):
    """The transpose of ``Spread``: sum over those of ``axes`` whose new length turns out to be 1."""

    name = "collect"

    def compute(self, x: Array, *sizes: Any) -> Array:
        return x.sum(tuple(axis for axis, n in zip(self.axes, sizes, strict=True) if n == 1), x.dtype, keepdims=True)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [Spread(self.axes)(g, *(Dim(axis)(node.inputs[0]) for axis in self.axes))]

    def decompose(self, x: Variable, *sizes: Variable) -> Rewritten:
        for axis, size in zip(self.axes, sizes, strict=True):
            both = concat([reduce("sum", x, [axis], keepdims=True), x], axis)
            x = slice_axis(both, axis, E.switch(E.eq(size, 1), as_size(0), 1), size)
        return x


def spread(x: Variable, sizes: Iterable[Size]) -> Variable:
    """``numpy.broadcast_to``."""
    sizes = [as_size(n) for n in sizes]
    if 0 < x.ndim <= len(sizes):
        x = pad_left(x, len(sizes))
        own = [n.owner is not None and n.owner.op == Dim(i) and n.owner.inputs[0] is x for i, n in enumerate(sizes)]
        if axes := tuple(axis for axis, flag in enumerate(x.broadcastable) if not (flag or own[axis])):
            x = Spread(axes)(x, *(sizes[axis] for axis in axes))
    return broadcast(x, sizes)
