"""Pooling: the maximum or the sum of each window, and their gradients.

With 1, 2 or 3 spatial axes after batch and channels::

    x  (batch, channels, *n)     y  (batch, channels, *o)     o = max((n + low + high - window) // stride + 1, 0)

Window i covers ``window`` elements from ``i * stride - low``. Padding takes no part: it never wins a maximum, adds
nothing to a sum, and never fills a whole window. A NaN wins a maximum. After its arrays each primitive takes the
padding as size operands (low, high, low, high, ...). Averages are sums divided outside.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce as fold
from typing import Any, ClassVar

from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import Type
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops import pool_numpy
from tensorfuse.ops.axes import as_size, dims, dimshuffle
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.conv import cropped, is_unpadded, padded, spatial
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.index import Scatter, SliceUpdate, slice_axis, take
from tensorfuse.ops.primitive import Dims, Primitive, Rewritten, Shapes, Size
from tensorfuse.ops.reduce import reduce
from tensorfuse.ops.shape import broadcast, by_merging, iota, reshape, zeros
from tensorfuse.ops.traits import Trait

_FEW_TAPS = 12  # a longer overlapping window is gathered, so that the graph does not grow with it


def window_count(n: Size, window: Size, stride: Size) -> Size:
    """How many whole windows fit in a length."""
    if isinstance(window, int) and window == stride:
        return n // stride
    count = (n - window) // stride + 1
    return max(count, 0) if isinstance(count, int) else E.maximum(count, 0)


def window_positions(count: Size, window: Size, stride: Size) -> Variable:
    """A matrix with the positions of one window in each row."""
    return dimshuffle(iota(count) * stride, (0, "x")) + dimshuffle(iota(window), ("x", 0))


@dataclass(frozen=True)
class _Pooling(Primitive):
    traits = Trait.SLIDES
    n_arrays: ClassVar[int] = 1
    window: tuple[int, ...]
    stride: tuple[int, ...]

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.window)

    def split(self, operands: Sequence[Any]) -> tuple[list[tuple[Any, Any]], list[Any]]:
        """The operands after the arrays, as a (low, high) pair for each axis, and any that follow those."""
        end = 2 * self.rank
        return list(zip(operands[:end:2], operands[1:end:2], strict=True)), list(operands[end:])

    def sizes(self, node: Apply) -> Sequence[int]:
        return range(self.n_arrays, len(node.inputs))

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        return by_merging(self.n_arrays)(self, node, operands, mapped, n)

    def types(self, x: Variable, *operands: Variable) -> Type:
        if x.ndim != self.rank + 2:
            raise TypeError(f"{self.name} over {self.rank} axes takes a tensor of {self.rank + 2}; {x} has {x.ndim}.")
        return tensor_type(x.dtype, x.broadcastable[:2] + (False,) * self.rank)

    def _pooled(self, s: Shapes, sizes: Dims, operands: Sequence[Variable]) -> Dims:
        pads = self.split(operands)[0]
        wider = [n + s.value(low) + s.value(high) for n, (low, high) in zip(sizes[2:], pads, strict=True)]
        return *sizes[:2], *map(window_count, wider, self.window, self.stride)

    def _match(self, s: Shapes, expected: Dims, y: Variable) -> None:
        for axis, (a, b) in enumerate(zip(expected, s.of(y), strict=True)):
            s.same(a, b, f"Along axis {axis}, the length of the pooled input and that of the given output")

    # Decompositions. They pad first; then windows that tile the array are axes of a reshape, and others are
    # taken one axis at a time, as a strided slice for each place in the window.

    def _tiles(self, x: Variable) -> Variable:
        """Each spatial axis as two: the window, and the place in it."""
        counts = [n // k for n, k in zip(dims(x)[2:], self.window, strict=True)]
        x = cropped(x, [0] * self.rank, [n * k for n, k in zip(counts, self.window, strict=True)])
        return reshape(x, [*dims(x)[:2], *(n for pair in zip(counts, self.window, strict=True) for n in pair)])

    def _per_tile(self, y: Variable) -> Variable:
        return dimshuffle(y, [0, 1, *(entry for axis in range(2, y.ndim) for entry in (axis, "x"))])

    def _untiled(self, tiles: Variable, image: Sequence[Size]) -> Variable:
        covered = [n * k for n, k in zip(dims(tiles)[2::2], self.window, strict=True)]
        x = reshape(tiles, [*dims(tiles)[:2], *covered])
        return padded(x, [(0, n - used) for n, used in zip(image, covered, strict=True)])

    def _taps(self, x: Variable, i: int) -> list[Variable]:
        """The elements at each place of the windows along spatial axis i; or, if that is long, all in a new axis."""
        k, step, count = self.window[i], self.stride[i], window_count(dims(x)[2 + i], self.window[i], self.stride[i])
        if k > _FEW_TAPS:
            return [take(x, window_positions(count, k, step), 2 + i)]
        return [slice_axis(x, 2 + i, place, count, step) for place in range(k)]

    def _combined(self, kind: str, taps: Sequence[Variable], i: int) -> Variable:
        if self.window[i] > _FEW_TAPS:
            return reduce(kind, taps[0], [3 + i])
        return fold(E.maximum if kind == "max" else E.add, taps)

    def _like_taps(self, y: Variable, i: int) -> Variable:
        return dimshuffle(y, [*range(3 + i), "x", *range(3 + i, y.ndim)]) if self.window[i] > _FEW_TAPS else y

    def _spread(self, taps: Sequence[Variable], i: int, length: Size) -> Variable:
        """The transpose of ``_taps``."""
        axis, k, step, sizes = 2 + i, self.window[i], self.stride[i], dims(taps[0])
        if k > _FEW_TAPS:
            moved = dimshuffle(taps[0], [axis, axis + 1, *range(axis), *range(axis + 2, len(sizes))])
            rest = dims(moved)[2:]
            moved = broadcast(moved, [sizes[axis], k, *rest])
            x = Scatter("add")(zeros([length, *rest], moved.dtype), moved, window_positions(sizes[axis], k, step))
            return dimshuffle(x, [*range(1, axis + 1), 0, *range(axis + 1, x.ndim)])
        x = zeros([*sizes[:axis], length, *sizes[axis + 1 :]], taps[0].dtype)
        for place, tap in enumerate(taps):
            x = SliceUpdate((axis,), (step,), "add")(x, tap, as_size(place), as_size(sizes[axis]))
        return x

    def _levels(self, x: Variable, y: Variable) -> list[Variable]:
        """``x``, then its maxima along one more axis each, ending in ``y``."""
        levels = [x]
        for i in range(self.rank - 1):
            levels.append(self._combined("max", self._taps(levels[-1], i), i))
        return [*levels, y]


def _unpadded(x: Variable, pads: Sequence[tuple[Size, Size]], image: Sequence[Size]) -> Variable:
    return x if is_unpadded(pads) else cropped(x, [low for low, _ in pads], image)


class _Forward(_Pooling):
    kind: ClassVar[str]

    def shape(self, s: Shapes, x: Variable, *pads: Variable) -> Dims:
        return self._pooled(s, s.of(x), pads)

    def compute(self, x: Array, *pads: Any) -> Array:
        return pool_numpy.forward(self, x, self.split([int(n) for n in pads])[0])

    def decompose(self, x: Variable, *pads: Variable) -> Rewritten:
        if (wider := padded(x, self.split(pads)[0], pool_numpy.neutral(self.kind, x.dtype))) is not x:
            return self(wider, *[as_size(0)] * len(pads))
        if self.window == self.stride and max(self.window) > 3:
            return reduce(self.kind, self._tiles(x), range(3, 2 * self.rank + 2, 2))
        for i in range(self.rank):
            x = self._combined(self.kind, self._taps(x, i), i)
        return x


@dataclass(frozen=True)
class MaxPool(_Forward):
    """y, from the operands x and the padding."""

    name = "max_pool"
    kind = "max"

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        x, *pads = node.inputs
        return [MaxPoolGrad(self.window, self.stride)(x, node.out, g, *pads)]


@dataclass(frozen=True)
class SumPool(_Forward):
    """y, from the operands x and the padding."""

    name = "sum_pool"
    kind = "sum"
    linear = (0,)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        x, *pads = node.inputs
        return [SumPoolGrad(self.window, self.stride)(g, *pads, *spatial(x))]


@dataclass(frozen=True)
class SumPoolGrad(_Pooling):
    """The transpose of sum_pool. An array like x, from the operands g (like y), the padding and x's spatial sizes."""

    name = "sum_pool_grad"
    linear = (0,)

    def shape(self, s: Shapes, g: Variable, *operands: Variable) -> Dims:
        sizes = (*s.of(g)[:2], *map(s.value, self.split(operands)[1]))
        self._match(s, self._pooled(s, sizes, operands), g)
        return sizes

    def compute(self, g: Array, *operands: Any) -> Array:
        return pool_numpy.sum_grad(self, g, *self.split([int(n) for n in operands]))

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [SumPool(self.window, self.stride)(g, *node.inputs[1 : 1 + 2 * self.rank])]

    def decompose(self, g: Variable, *operands: Variable) -> Rewritten:
        pads, image = self.split(operands)
        wider = [n + low + high for n, (low, high) in zip(image, pads, strict=True)]
        if self.window == self.stride:
            sizes = [*dims(g)[:2], *(n for pair in zip(dims(g)[2:], self.window, strict=True) for n in pair)]
            return _unpadded(self._untiled(broadcast(self._per_tile(g), sizes), wider), pads, image)
        for i, k in enumerate(self.window):
            g = self._spread([self._like_taps(g, i)] * (1 if k > _FEW_TAPS else k), i, wider[i])
        return _unpadded(g, pads, image)


@dataclass(frozen=True)
class MaxPoolGrad(_Pooling):
    """An array like x, from the operands x, y = max_pool(x), g (like y, in its dtype) and the padding.

    Every element that equals its window's maximum gets all of that window's g. Engines' own kernels pick one.
    """

    name = "max_pool_grad"
    n_arrays = 3
    linear = (2,)

    def types(self, x: Variable, *operands: Variable) -> Type:
        return tensor_type(operands[1].dtype, super().types(x).broadcastable)

    def shape(self, s: Shapes, x: Variable, y: Variable, g: Variable, *pads: Variable) -> Dims:
        expected = self._pooled(s, s.of(x), pads)
        self._match(s, expected, y)
        self._match(s, expected, g)
        return s.of(x)

    def compute(self, x: Array, y: Array, g: Array, *pads: Any) -> Array:
        return pool_numpy.max_grad(self, x, y, g, self.split([int(n) for n in pads])[0])

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable | None]:
        x, y, _, *pads = node.inputs
        return None, None, self.at_maxima(x, y, g, *pads)

    def at_maxima(self, x: Variable, y: Variable, v: Variable, *operands: Variable) -> Variable:
        """The transpose: for each window, the sum of ``v`` over the places of its maximum."""
        pads = self.split(operands)[0]
        x, v = padded(x, pads, pool_numpy.neutral("max", x.dtype)), padded(v, pads)
        levels = self._levels(x, y)
        for i in range(self.rank):
            top = self._like_taps(levels[i + 1], i)
            pairs = zip(self._taps(levels[i], i), self._taps(v, i), strict=True)
            v = self._combined("sum", [E.switch(E.eq(tap, top), value, 0) for tap, value in pairs], i)
        return v

    def decompose(self, x: Variable, y: Variable, g: Variable, *operands: Variable) -> Rewritten:
        pads, image = self.split(operands)[0], dims(x)[2:]
        x = padded(x, pads, pool_numpy.neutral("max", x.dtype))
        if self.window == self.stride:
            tiles = E.switch(E.eq(self._tiles(x), self._per_tile(y)), self._per_tile(g), 0)
            return _unpadded(self._untiled(tiles, dims(x)[2:]), pads, image)
        levels = self._levels(x, y)
        for i in reversed(range(self.rank)):
            top, g = self._like_taps(levels[i + 1], i), self._like_taps(g, i)
            g = self._spread([E.switch(E.eq(tap, top), g, 0) for tap in self._taps(levels[i], i)], i, dims(x)[2 + i])
        return _unpadded(g, pads, image)
