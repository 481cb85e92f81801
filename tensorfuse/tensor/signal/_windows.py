"""From Theano's pooling options to the pooling primitives."""

from __future__ import annotations

from math import prod
from typing import Any

from tensorfuse.graph.hints import ShapeLike, TensorLike
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle, pad_left, with_pattern
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.conv import along, padded
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import take
from tensorfuse.ops.pool import MaxPool, MaxPoolGrad, SumPool, window_count, window_positions
from tensorfuse.ops.pool_numpy import neutral
from tensorfuse.ops.primitive import Size
from tensorfuse.ops.reduce import reduce
from tensorfuse.ops.shape import iota, reshape
from tensorfuse.tensor.nnet._common import as_sizes, checked, common_dtype, transposed


def _at_least(n: Size, least: int) -> Size:
    return E.maximum(n, least) if isinstance(n, Variable) else max(n, least)


def pooled_length(n: Size, window: Size, stride: Size, ignore_border: bool) -> Size:
    """The number of windows along a padded axis. A partial window counts only if it reaches a new element."""
    if ignore_border:
        return window_count(n, window, stride)
    apart, overlapping = (n - 1) // stride + 1, _at_least((n - 1 - window + stride) // stride, 0) + 1
    if isinstance(window, Variable) or isinstance(stride, Variable):
        return E.switch(stride >= window, apart, overlapping)
    return apart if stride >= window else overlapping


class Windows:
    """The windows over the last ``rank`` axes of ``x``."""

    def __init__(
        self, x: TensorLike, rank: int, ignore_border: bool, ws: ShapeLike, stride: ShapeLike, pad: ShapeLike
    ) -> None:
        self.x, self.rank, self.ignore_border = as_tensor(x), rank, ignore_border
        if self.x.ndim < rank:
            raise TypeError(f"Pooling over {rank} axes needs a tensor with at least {rank}; {x} has {self.x.ndim}.")
        self.window = self._positive(ws, "The pooling window (ws)")
        self.stride = self.window if stride is None else self._positive(stride, "The pooling stride")
        self.pad = tuple(map(self._valid_pad, as_sizes((0,) * rank if pad is None else pad, rank, "pad"), self.window))
        self.sizes = dims(self.x)[-rank:]
        axes = list(zip(self.sizes, self.window, self.stride, self.pad, strict=True))
        self.counts = [pooled_length(n + 2 * p, k, s, ignore_border) for n, k, s, p in axes]
        self.pads = [
            (p, p if ignore_border or k == 1 else _at_least((count - 1) * s + k - n, 0))
            for count, (n, k, s, p) in zip(self.counts, axes, strict=True)
        ]
        self.known = [tuple(n for n in sizes if isinstance(n, int)) for sizes in (self.window, self.stride)]
        self.static = rank <= 3 and all(len(sizes) == rank for sizes in self.known)

    def _positive(self, value: TensorLike, what: str) -> tuple[Size, ...]:
        return tuple(
            checked(n, ValueError, f"{what} must be positive", n > 0) for n in as_sizes(value, self.rank, what)
        )

    def _valid_pad(self, p: Size, k: Size) -> Size:
        if not self.ignore_border:
            p = checked(p, NotImplementedError, "Pooling with padding needs ignore_border=True", p < 1)
        p = checked(p, ValueError, "The padding cannot be negative", p >= 0)
        if isinstance(p, int) and p == 0:
            return p
        fits = p < k
        message = "The padding must be smaller than the pooling window"
        return checked(as_size(p) if isinstance(fits, Variable) else p, NotImplementedError, message, fits)

    def pool(self, x: Variable, mode: str) -> Variable:
        """Pool an array of the shape that these windows were made for."""
        kind = "max" if mode == "max" else "sum"
        if self.static:
            op = (MaxPool if kind == "max" else SumPool)(*self.known)
            y = self._unfolded(op(self._folded(x), *self._operands()), x)
        else:
            gathered = self._gathered(x, neutral(kind, x.dtype))
            y = reduce(kind, gathered, self._places(x))
        if mode.startswith("average"):
            working = x.dtype if x.dtype in FLOAT_DTYPES else "float64"
            y = cast(cast(y, working) / cast(self._areas(mode == "average_inc_pad"), working), x.dtype)
        return with_pattern(y, x.broadcastable[: -self.rank] + (False,) * self.rank)

    def to_maxima(self, top: Any, g: Any) -> Variable:
        """Each window's ``g``, added to the elements that equal its maximum ``top``."""
        x, top, g = common_dtype(self.x, top, g)
        if self.static:
            op = MaxPoolGrad(*self.known)
            result = self._unfolded(op(*map(self._folded, (x, top, g)), *self._operands()), x)
        else:
            result = transposed(self._gathered, x, E.switch(self._is_top(x, top), self._per_place(g), 0))
        return with_pattern(cast(result, self.x.dtype), x.broadcastable)

    def from_maxima(self, top: Any, v: TensorLike) -> Variable:
        """For each window, the sum of ``v`` over the elements that equal its maximum ``top``."""
        x, top, v = common_dtype(self.x, top, v)
        if self.static:
            op = MaxPoolGrad(*self.known)
            return self._unfolded(op.at_maxima(*map(self._folded, (x, top, v)), *self._operands()), x)
        return reduce("sum", E.switch(self._is_top(x, top), self._gathered(v), 0), self._places(x))

    def _areas(self, with_padding: bool) -> Variable:
        """The number of elements in each window."""
        area = as_size(1)
        axes = zip(self.sizes, self.counts, self.window, self.stride, self.pad, strict=True)
        for i, (n, count, k, s, p) in enumerate(axes):
            if self.ignore_border and (with_padding or p == 0):
                area = area * k
            else:
                starts = iota(count) * s - p
                area = area * along(E.minimum(starts + k, n) - E.maximum(starts, 0), i, self.rank)
        return area

    # The primitives take batch and channels before the pooled axes.

    def _operands(self) -> list[Variable]:
        return [as_size(n) for pair in self.pads for n in pair]

    def _folded(self, x: Variable) -> Variable:
        extra = x.ndim - self.rank - 1
        return reshape(x, [prod(dims(x)[:extra]), *dims(x)[extra:]]) if extra > 1 else pad_left(x, self.rank + 2)

    def _unfolded(self, y: Variable, x: Variable) -> Variable:
        if x.ndim > y.ndim:
            return reshape(y, [*dims(x)[: -self.rank], *dims(y)[2:]])
        return dimshuffle(y, range(y.ndim - x.ndim, y.ndim))

    # Windows whose size or stride is symbolic are gathered: each pooled axis becomes (window, place in it).

    def _gathered(self, x: Variable, fill: Any = 0) -> Variable:
        first = x.ndim - self.rank
        x = padded(x, self.pads, fill)
        for i in reversed(range(self.rank)):
            x = take(x, window_positions(self.counts[i], self.window[i], self.stride[i]), first + i)
        return x

    def _places(self, x: Variable) -> range:
        return range(x.ndim - self.rank + 1, x.ndim + self.rank, 2)

    def _per_place(self, y: Variable) -> Variable:
        first = y.ndim - self.rank
        return dimshuffle(y, [*range(first), *(entry for axis in range(first, y.ndim) for entry in (axis, "x"))])

    def _is_top(self, x: Variable, top: Variable) -> Variable:
        return E.eq(self._gathered(x, neutral("max", x.dtype)), self._per_place(top))
