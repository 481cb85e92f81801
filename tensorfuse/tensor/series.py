"""Interpolation, integration and convolution of sampled functions."""

from __future__ import annotations

from typing import Any

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import Dim, as_size, pad_left
from tensorfuse.ops.constants import as_tensor, upcast
from tensorfuse.ops.conv import Conv
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import concat
from tensorfuse.ops.primitive import Size
from tensorfuse.ops.shape import iota, zeros
from tensorfuse.tensor import extra_ops, products
from tensorfuse.tensor.rearranging import moveaxis
from tensorfuse.tensor.shapes import flatten
from tensorfuse.tensor.static import one_of
from tensorfuse.tensor.statistics import _inexact

__all__ = ["convolve", "correlate", "interp", "trapezoid", "trapz"]


def interp(x: TensorLike, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Variable:
    """Linear interpolation between the points ``(xp, fp)``, where ``xp`` rises."""
    x, xp, fp = map(_inexact, (x, xp, fp))
    last = Dim(0)(xp) - 1
    i = E.maximum(E.minimum(extra_ops.searchsorted(xp, x, "right"), last) - 1, 0)
    j = E.minimum(i + 1, last)
    gap = xp[j] - xp[i]
    inside = E.switch(E.eq(x, xp[-1]), fp[-1], fp[i] + (x - xp[i]) * (fp[j] - fp[i]) / E.switch(E.eq(gap, 0), 1, gap))
    left, right = fp[0] if left is None else left, fp[-1] if right is None else right
    return E.switch(x < xp[0], left, E.switch(x > xp[-1], right, inside))


def trapezoid(y: TensorLike, x: TensorLike | None = None, dx: Any = 1.0, axis: int = -1) -> Variable:
    """The integral by the trapezoidal rule."""
    y = moveaxis(_inexact(y), axis, -1)
    if x is not None:
        x = as_tensor(x)
        dx = extra_ops.diff(x if x.ndim == 1 else moveaxis(x, axis, -1))
    return ((y[..., 1:] + y[..., :-1]) * dx).sum(-1) / 2


trapz = trapezoid


def convolve(a: TensorLike, v: TensorLike, mode: str = "full") -> Variable:
    """Of two vectors. Unless they are float32 or float64, it takes memory for every pair of elements."""
    one_of("mode", mode, "full", "same", "valid")
    a, v = flatten(a), flatten(v)
    n, m = Dim(0)(a), Dim(0)(v)
    short, long = E.minimum(n, m), E.maximum(n, m)
    spans: dict[str, tuple[Size, Size]] = {
        "full": (0, n + m - 1),
        "same": ((short - 1) // 2, long),
        "valid": (short - 1, long - short + 1),
    }
    start, count = spans[mode]
    if (dtype := upcast(a.dtype, v.dtype)) in ("float32", "float64"):
        signal, kernel = (pad_left(cast(x, dtype), 3) for x in (a, v[::-1]))
        return Conv((1,), (1,), 1)(signal, kernel, as_size(m - 1 - start), as_size(start + count - n))[0, 0]
    padded = concat([zeros([m - 1], a.dtype), a, zeros([m - 1], a.dtype)], 0)
    return products.dot(padded[(start + iota(count))[:, None] + iota(m)], v[::-1])


def correlate(a: TensorLike, v: TensorLike, mode: str = "valid") -> Variable:
    """The cross-correlation of two vectors."""
    a, v = flatten(a), E.conj(flatten(v))
    result = convolve(a, v[::-1], mode)
    # NumPy centres "same" from the other end when the second vector is the longer.
    return E.switch(Dim(0)(v) > Dim(0)(a), convolve(a[::-1], v, mode)[::-1], result) if mode == "same" else result
