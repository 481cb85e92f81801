"""NumPy's reductions, order statistics and products that Theano lacks."""

from __future__ import annotations

import math
from typing import Any

from tensorfuse.graph.types import DISCRETE_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import as_tensor, constant, upcast
from tensorfuse.ops.control import Check
from tensorfuse.ops.conv import Conv
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import slice_axis
from tensorfuse.ops.reduce import LogSoftmax, Softmax, reduce, restore_axes
from tensorfuse.ops.scalars import like
from tensorfuse.ops.shape import Dim, as_size, concat, dims, dimshuffle, iota, pad_left, reshape, stack, zeros
from tensorfuse.tensor import creation, extra_ops, products, reductions
from tensorfuse.tensor.arithmetic import floating
from tensorfuse.tensor.indexing import take
from tensorfuse.tensor.numpy_shapes import moveaxis
from tensorfuse.tensor.shapes import flatten, swapaxes
from tensorfuse.tensor.sort import sort
from tensorfuse.tensor.static import axis_list, one_axis, one_of

__all__ = """
    amax amin array_equal average convolve corrcoef correlate count_nonzero cross digitize inner interp isin kron
    log_softmax logsumexp matmul median nanargmax nanargmin nanmax nanmean nanmin nanprod nanstd nansum nanvar
    percentile quantile softmax trace trapezoid trapz unique vdot vecdot
""".split()

amax, amin, matmul = reductions.max, reductions.min, products.matmul


def _inexact(x: Any) -> Variable:
    x = as_tensor(x)
    return cast(x, "float64") if x.dtype in DISCRETE_DTYPES else x


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """``log(sum(exp(x)))``, without overflow."""
    # The plan always stabilises this form, for the gradient too.
    return E.log(reductions.sum(E.exp(x), axis, keepdims=keepdims))


def _over(op: Any, x: Any, axis: int | None) -> Variable:
    x = floating(x)
    if axis is None:
        return reshape(op(flatten(x)), dims(x))
    return op(x) if one_axis(x, axis) == x.ndim - 1 else swapaxes(op(swapaxes(x, axis, -1)), axis, -1)


def softmax(x: Any, axis: int | None = -1) -> Variable:
    """Along any axis. Unlike ``nnet.softmax``, it keeps a vector a vector."""
    return _over(Softmax(), x, axis)


def log_softmax(x: Any, axis: int | None = -1) -> Variable:
    return _over(LogSoftmax(), x, axis)


def count_nonzero(a: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    return reductions.sum(reductions.truth(a), axis, keepdims=keepdims)


def average(a: Any, axis: Any = None, weights: Any = None, keepdims: bool = False) -> Variable:
    """The weighted mean. ``weights`` has ``a``'s shape, or is a vector along ``axis``."""
    a = _inexact(a)
    if weights is None:
        return reductions.mean(a, axis, keepdims=keepdims)
    weights, axes = as_tensor(weights), axis_list(a, axis)
    if weights.ndim != a.ndim:
        if axis is None or weights.ndim != len(axes):
            raise TypeError(f"The weights need the rank of {a}, or one axis for each in axis=; got {weights.type}.")
        weights = dimshuffle(weights, [axes.index(i) if i in axes else "x" for i in range(a.ndim)])
    return (a * weights).sum(axes, keepdims=keepdims) / creation.fill(a, weights).sum(axes, keepdims=keepdims)


def _instead_of_nan(a: Any, value: float) -> Variable:
    a = as_tensor(a)
    return a if a.dtype in DISCRETE_DTYPES else E.switch(E.isnan(a), like(value, a), a)


def nansum(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Variable:
    return reductions.sum(_instead_of_nan(a, 0), axis, dtype, keepdims)


def nanprod(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Variable:
    return reductions.prod(_instead_of_nan(a, 1), axis, dtype, keepdims)


def nanmean(a: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    a = _inexact(a)
    return nansum(a, axis, None, keepdims) / cast(count_nonzero(~E.isnan(a), axis, keepdims), a.dtype)


def nanvar(a: Any, axis: Any = None, ddof: Any = 0, keepdims: bool = False) -> Variable:
    a = _inexact(a)
    centred = E.switch(E.isnan(a), 0, a - nanmean(a, axis, True))
    count = E.maximum(count_nonzero(~E.isnan(a), axis, keepdims) - ddof, 0)
    return E.sqr(centred).sum(axis, keepdims=keepdims) / cast(count, a.dtype)


def nanstd(a: Any, axis: Any = None, ddof: Any = 0, keepdims: bool = False) -> Variable:
    return E.sqrt(nanvar(a, axis, ddof, keepdims))


def _nan_extreme(function: Any, neutral: float, a: Any, axis: Any, keepdims: bool) -> Variable:
    result = function(_instead_of_nan(a, neutral), axis, keepdims)
    if result.dtype in DISCRETE_DTYPES:
        return result
    return E.switch(reductions.all(E.isnan(a), axis, keepdims), like(math.nan, result), result)


def nanmax(a: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    return _nan_extreme(amax, -math.inf, a, axis, keepdims)


def nanmin(a: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    return _nan_extreme(amin, math.inf, a, axis, keepdims)


def _nan_position(function: Any, neutral: float, a: Any, axis: Any, keepdims: bool) -> Variable:
    position = function(_instead_of_nan(a, neutral), axis, keepdims)
    return Check("ValueError", "A slice holds nothing but NaN")(position, reductions.any(~E.isnan(a), axis))


def nanargmax(a: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    return _nan_position(reductions.argmax, -math.inf, a, axis, keepdims)


def nanargmin(a: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    return _nan_position(reductions.argmin, math.inf, a, axis, keepdims)


def quantile(a: Any, q: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """By linear interpolation. The axes of ``q`` come first in the result."""
    a, q = _inexact(a), cast(q, "float64") if isinstance(q, Variable) else constant(q, "float64")
    axes, sizes = sorted(axis_list(a, axis)), dims(a)
    others = [i for i in range(a.ndim) if i not in axes]
    n = as_size(math.prod(sizes[i] for i in axes))
    ordered = sort(reshape(dimshuffle(a, axes + others), [n, *(sizes[i] for i in others)]), 0)
    place = Check("ValueError", "A quantile must lie between 0 and 1")(q, q >= 0, q <= 1) * (n - 1)
    low, high = (take(ordered, cast(bound(place), "int64"), 0) for bound in (E.floor, E.ceil))
    part = dimshuffle(cast(place - E.floor(place), a.dtype), [*range(q.ndim), *["x"] * len(others)])
    result = E.switch(E.isnan(ordered[-1]), ordered[-1], E.switch(E.eq(part, 0), low, low * (1 - part) + high * part))
    return restore_axes(result, [q.ndim + i for i in axes]) if keepdims else result


def percentile(a: Any, q: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    return quantile(
        a, (cast(q, "float64") if isinstance(q, Variable) else constant(q, "float64")) / 100, axis, keepdims
    )


def median(a: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    return quantile(a, 0.5, axis, keepdims)


def unique(
    ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False, axis: Any = None
) -> Any:
    result = extra_ops.Unique(return_index, return_inverse, return_counts, axis)(ar)
    return tuple(result) if isinstance(result, list) else result


def isin(element: Any, test_elements: Any, invert: bool = False) -> Variable:
    x, wanted = as_tensor(element), flatten(test_elements)
    if "complex" in x.dtype + wanted.dtype:  # these have no order to search by
        found = reductions.any(E.eq(x[..., None], wanted), -1)
    else:
        dtype = upcast(x.dtype, wanted.dtype).replace("bool", "int8")
        x, wanted = cast(x, dtype), sort(cast(wanted, dtype))
        place = extra_ops.searchsorted(wanted, x)
        found = (place < Dim(0)(wanted)) & E.eq(concat([wanted, zeros([1], dtype)], 0)[place], x)
    return ~found if invert else found


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Variable:
    """A boolean scalar: whether the shapes and all the elements are equal."""
    a, b = as_tensor(a1), as_tensor(a2)
    if a.ndim != b.ndim:
        return constant(False, "bool")
    n = E.minimum(a.size, b.size)
    x, y = (slice_axis(flatten(v), 0, 0, n) for v in (a, b))
    same = E.eq(x, y) | E.isnan(x) & E.isnan(y) if equal_nan else E.eq(x, y)
    return same.all() & E.eq(a.shape, b.shape).all()


def digitize(x: Any, bins: Any, right: bool = False) -> Variable:
    """The number of the bin that each value falls in. ``bins`` may rise or fall."""
    bins, side = as_tensor(bins), "left" if right else "right"
    rising = extra_ops.searchsorted(sort(bins), x, side)
    return E.switch(reductions.any(bins[1:] < bins[:-1]), Dim(0)(bins) - rising, rising)


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Variable:
    """Linear interpolation between the points ``(xp, fp)``, where ``xp`` rises."""
    x, xp, fp = map(_inexact, (x, xp, fp))
    last = Dim(0)(xp) - 1
    i = E.maximum(E.minimum(extra_ops.searchsorted(xp, x, "right"), last) - 1, 0)
    j = E.minimum(i + 1, last)
    gap = xp[j] - xp[i]
    inside = E.switch(E.eq(x, xp[-1]), fp[-1], fp[i] + (x - xp[i]) * (fp[j] - fp[i]) / E.switch(E.eq(gap, 0), 1, gap))
    left, right = fp[0] if left is None else left, fp[-1] if right is None else right
    return E.switch(x < xp[0], left, E.switch(x > xp[-1], right, inside))


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Variable:
    """The integral by the trapezoidal rule."""
    y = moveaxis(_inexact(y), axis, -1)
    if x is not None:
        x = as_tensor(x)
        dx = extra_ops.diff(x if x.ndim == 1 else moveaxis(x, axis, -1))
    return ((y[..., 1:] + y[..., :-1]) * dx).sum(-1) / 2


trapz = trapezoid


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Variable:
    return reductions.sum(creation.diagonal(a, offset, axis1, axis2), -1, dtype)


def inner(a: Any, b: Any) -> Variable:
    a, b = as_tensor(a), as_tensor(b)
    return products.tensordot(a, b, [-1, -1]) if a.ndim and b.ndim else a * b


def vdot(a: Any, b: Any) -> Variable:
    return products.dot(E.conj(flatten(a)), flatten(b))


def vecdot(x1: Any, x2: Any, axis: int = -1) -> Variable:
    terms = E.conj(moveaxis(x1, axis, -1)) * moveaxis(x2, axis, -1)
    return reduce("sum", terms, [terms.ndim - 1])


def kron(a: Any, b: Any) -> Variable:
    rank = max(as_tensor(a).ndim, as_tensor(b).ndim)
    a, b = pad_left(as_tensor(a), rank), pad_left(as_tensor(b), rank)
    blocks = dimshuffle(a, [k for i in range(rank) for k in (i, "x")])
    blocks = blocks * dimshuffle(b, [k for i in range(rank) for k in ("x", i)])
    return reshape(blocks, [m * n for m, n in zip(dims(a), dims(b), strict=True)])


def cross(a: Any, b: Any, axis: int = -1) -> Variable:
    """The cross product of vectors of length 3."""
    a, b = moveaxis(a, axis, -1), moveaxis(b, axis, -1)
    a = Check("ValueError", "cross takes vectors of length 3")(a, *(E.eq(v.shape[-1], 3) for v in (a, b)))
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return moveaxis(stack(parts, parts[0].ndim), -1, axis)


def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Variable:
    c = products.cov(x, y, rowvar)
    scale = E.sqrt(creation.diagonal(c) if c.ndim else c)
    return c / (products.outer(scale, scale) if c.ndim else E.sqr(scale))


def convolve(a: Any, v: Any, mode: str = "full") -> Variable:
    """Of two vectors. Unless they are float32 or float64, it takes memory for every pair of elements."""
    one_of("mode", mode, "full", "same", "valid")
    a, v = flatten(a), flatten(v)
    n, m = Dim(0)(a), Dim(0)(v)
    short, long = E.minimum(n, m), E.maximum(n, m)
    spans = {"full": (0, n + m - 1), "same": ((short - 1) // 2, long), "valid": (short - 1, long - short + 1)}
    start, count = spans[mode]
    if (dtype := upcast(a.dtype, v.dtype)) in ("float32", "float64"):
        signal, kernel = (pad_left(cast(x, dtype), 3) for x in (a, v[::-1]))
        return Conv((1,), (1,), 1)(signal, kernel, as_size(m - 1 - start), as_size(start + count - n))[0, 0]
    padded = concat([zeros([m - 1], a.dtype), a, zeros([m - 1], a.dtype)], 0)
    return products.dot(padded[(start + iota(count))[:, None] + iota(m)], v[::-1])


def correlate(a: Any, v: Any, mode: str = "valid") -> Variable:
    a, v = flatten(a), E.conj(flatten(v))
    result = convolve(a, v[::-1], mode)
    # NumPy centres "same" from the other end when the second vector is the longer.
    return E.switch(Dim(0)(v) > Dim(0)(a), convolve(a[::-1], v, mode)[::-1], result) if mode == "same" else result
