"""Means and variances, and reductions that pass NaN over."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Axes, DTypeLike, Size, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.routines.front import Front, conjugate, kind


def ptp(xp: Front, a: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The range of the values: maximum minus minimum."""
    return xp.max(a, axis, keepdims=keepdims) - xp.min(a, axis, keepdims=keepdims)


def count_nonzero(xp: Front, a: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The number of non-zero elements along ``axis``."""
    x = xp.asarray(a)
    return xp.sum(x if kind(x) == "b" else xp.not_equal(x, 0), axis, keepdims=keepdims)


def _mask(xp: Front, a: Variable, where: TensorLike | None, skips_nan: bool = False) -> Variable | None:
    """The elements that count, or None for all."""
    numbers = ~xp.isnan(a) if skips_nan and kind(a) in "fc" else None
    if where is None:
        return numbers
    mask = xp.asarray(where, "bool") if isinstance(where, list) else xp.asarray(where)
    if kind(mask) != "b":
        raise TypeError(f"where= takes booleans; got {mask.dtype}. Compare it with zero.")
    return xp.broadcast_to(mask, xp.lengths(a)) if numbers is None else numbers & mask


def _quotient(
    xp: Front, a: Variable, axis: Axes, dtype: DTypeLike, keepdims: bool, mask: Variable | None, ddof: Size = 0
) -> Variable:
    """The total of the elements that count, over their number less ``ddof``."""
    if mask is None:
        count = xp.count(a, xp.axes(a, axis))
    else:
        a, count = xp.where(mask, a, np.dtype(a.dtype).type(0)), xp.sum(mask, axis, keepdims=keepdims)
    if type(ddof) is not int or ddof:
        count = xp.maximum(count - ddof, 0)
    total = xp.sum(a, axis, dtype=dtype, keepdims=keepdims)
    if kind(total) in "fc" and total.dtype != "float16":
        return total / xp.asarray(count).astype(np.finfo(total.dtype).dtype)
    return (total / xp.asarray(count).astype("float64")).astype(total.dtype)


def _mean(xp: Front, a: Variable, axis: Axes, dtype: DTypeLike, keepdims: bool, mask: Variable | None) -> Variable:
    result = xp.inexact(a) if dtype is None else dtype
    working = "float32" if dtype is None and result == "float16" else result
    return _quotient(xp, a, axis, working, keepdims, mask).astype(result)


def mean(
    xp: Front,
    a: TensorLike,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    dtype: DTypeLike = None,
    where: TensorLike | None = None,
) -> Variable:
    """Floats keep their dtype, and integers give float64."""
    x = xp.asarray(a)
    return _mean(xp, x, axis, dtype, keepdims, _mask(xp, x, where))


def nanmean(
    xp: Front,
    a: TensorLike,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    dtype: DTypeLike = None,
    where: TensorLike | None = None,
) -> Variable:
    """The mean of the elements that are not NaN."""
    x = xp.asarray(a)
    return _mean(xp, x, axis, dtype, keepdims, _mask(xp, x, where, True))


def _variance(
    xp: Front,
    a: TensorLike,
    axis: Axes,
    ddof: Size,
    keepdims: bool,
    skips_nan: bool,
    dtype: DTypeLike = None,
    where: TensorLike | None = None,
    mean: TensorLike | None = None,
    correction: Size | None = None,
) -> Variable:
    x, ddof = xp.asarray(a), ddof if correction is None else correction
    mask = _mask(xp, x, where, skips_nan)
    centred = x - (_mean(xp, x, axis, dtype, True, mask) if mean is None else mean)
    if mask is not None:  # before squaring, so that no NaN reaches the gradient
        centred = xp.where(mask, centred, np.dtype(centred.dtype).type(0))
    squares = xp.square(centred.real) + xp.square(centred.imag) if kind(centred) == "c" else xp.square(centred)
    result = _quotient(xp, squares, axis, dtype, keepdims, mask, ddof)
    if skips_nan and kind(x) in "fc":
        return xp.where(xp.sum(mask, axis, keepdims=keepdims) > ddof, result, np.dtype(result.dtype).type("nan"))[()]
    return result


def var(
    xp: Front, a: TensorLike, axis: Axes = None, ddof: Size = 0, keepdims: bool = False, **options: Any
) -> Variable:
    """``ddof`` comes off the count."""
    return _variance(xp, a, axis, ddof, keepdims, False, **options)


def nanvar(
    xp: Front, a: TensorLike, axis: Axes = None, ddof: Size = 0, keepdims: bool = False, **options: Any
) -> Variable:
    """The variance of the elements that are not NaN."""
    return _variance(xp, a, axis, ddof, keepdims, True, **options)


def std(
    xp: Front, a: TensorLike, axis: Axes = None, ddof: Size = 0, keepdims: bool = False, **options: Any
) -> Variable:
    """The square root of ``var``."""
    variance = var(xp, a, axis, ddof, keepdims, **options)
    return xp.root(variance).astype(variance.dtype)


def nanstd(
    xp: Front, a: TensorLike, axis: Axes = None, ddof: Size = 0, keepdims: bool = False, **options: Any
) -> Variable:
    """The standard deviation of the elements that are not NaN."""
    return xp.root(nanvar(xp, a, axis, ddof, keepdims, **options))


def average(
    xp: Front,
    a: TensorLike,
    axis: Axes = None,
    weights: TensorLike | None = None,
    keepdims: bool = False,
    *,
    returned: bool = False,
) -> Any:
    """The weighted mean. ``weights`` has ``a``'s shape, or is a vector along ``axis``."""
    x = xp.asarray(a)
    axes = xp.axes(x, axis)
    if weights is None:
        result = mean(xp, x, axis, keepdims)
        total = xp.asarray(xp.count(x, axes)).astype(result.dtype)
    else:
        w = xp.asarray(weights)
        if w.ndim == x.ndim:
            w = xp.broadcast_to(w, xp.lengths(x))
        elif axis is None or w.ndim != len(axes):
            raise TypeError(f"The weights need the rank {x.ndim}, or one axis for each in axis=; got {w.ndim} axes.")
        else:
            w = xp.expand_dims(xp.transpose(w, np.argsort(axes).tolist()), [i for i in range(x.ndim) if i not in axes])
        dtype = np.result_type(xp.inexact(x), w.dtype)
        total = xp.sum(w, axis, dtype=dtype, keepdims=keepdims)
        total = xp.checked(total, xp.not_equal(total, 0), "Weights sum to zero, can't be normalized", ZeroDivisionError)
        result = xp.sum(x.astype(dtype) * w.astype(dtype), axis, keepdims=keepdims) / total
    return (result, xp.copy(xp.broadcast_to(total, xp.lengths(result)), order="C")[()]) if returned else result


def instead_of_nan(xp: Front, a: TensorLike, value: float) -> Variable:
    x = xp.asarray(a)
    return xp.where(xp.isnan(x), np.dtype(x.dtype).type(value), x) if kind(x) in "fc" else x


def nansum(
    xp: Front, a: TensorLike, axis: Axes = None, dtype: DTypeLike = None, keepdims: bool = False, **options: object
) -> Variable:
    """The sum of the elements that are not NaN."""
    return xp.sum(instead_of_nan(xp, a, 0), axis, dtype=dtype, keepdims=keepdims, **options)


def nanprod(
    xp: Front, a: TensorLike, axis: Axes = None, dtype: DTypeLike = None, keepdims: bool = False, **options: object
) -> Variable:
    """The product of the elements that are not NaN."""
    return xp.prod(instead_of_nan(xp, a, 1), axis, dtype=dtype, keepdims=keepdims, **options)


def _extreme(xp: Front, name: str, a: TensorLike, axis: Axes, keepdims: bool, **options: object) -> Variable:
    numbers = instead_of_nan(xp, a, -math.inf if name == "max" else math.inf)
    result = getattr(xp, name)(numbers, axis, keepdims=keepdims, **options)
    if kind(result) not in "fc" or "initial" in options:
        return result
    return xp.where(xp.all(xp.isnan(a), axis, keepdims=keepdims), np.dtype(result.dtype).type("nan"), result)[()]


def nanmax(xp: Front, a: TensorLike, axis: Axes = None, keepdims: bool = False, **options: object) -> Variable:
    """``max``, passing NaN over."""
    return _extreme(xp, "max", a, axis, keepdims, **options)


def nanmin(xp: Front, a: TensorLike, axis: Axes = None, keepdims: bool = False, **options: object) -> Variable:
    """``min``, passing NaN over."""
    return _extreme(xp, "min", a, axis, keepdims, **options)


def _position(
    xp: Front, function: Callable[..., Variable], neutral: float, a: TensorLike, axis: Axes, keepdims: bool
) -> Variable:
    position = function(instead_of_nan(xp, a, neutral), axis, keepdims=keepdims)
    return xp.checked(position, xp.any(~xp.isnan(a), axis), "All-NaN slice encountered")


def nanargmax(xp: Front, a: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """``argmax``, passing NaN over."""
    return _position(xp, xp.argmax, -math.inf, a, axis, keepdims)


def nanargmin(xp: Front, a: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """``argmin``, passing NaN over."""
    return _position(xp, xp.argmin, math.inf, a, axis, keepdims)


def cov(
    xp: Front,
    m: TensorLike,
    y: TensorLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: TensorLike | None = None,
    aweights: TensorLike | None = None,
    *,
    dtype: DTypeLike = None,
) -> Variable:
    """The covariance of the rows of ``m`` and ``y``, or of their columns unless ``rowvar``."""
    parts = [xp.asarray(x) for x in ([m] if y is None else [m, y])]
    if any(x.ndim > 2 for x in parts):
        raise ValueError(f"cov takes vectors or matrices; got ranks {[x.ndim for x in parts]}.")
    dtype = np.result_type(*(x.dtype for x in parts), "float64") if dtype is None else dtype
    rows = xp.concatenate([xp.atleast_2d(x if rowvar or x.ndim < 2 else x.T).astype(dtype) for x in parts])
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = centred = rows - mean(xp, rows, 1, True)
        count = xp.asarray(xp.lengths(rows)[1] - ddof, "float64")
    else:
        frequency, importance = (xp.asarray(1 if w is None else w, "float64") for w in (fweights, aweights))
        w = frequency * importance
        centred = rows - average(xp, rows, 1, w, True).astype(dtype)
        weighted, count = centred * w, w.sum() - ddof * (w * importance).sum() / w.sum()
    return xp.squeeze((centred @ conjugate(xp, weighted.T) / xp.maximum(count, 0)).astype(weighted.dtype))


def corrcoef(
    xp: Front, x: TensorLike, y: TensorLike | None = None, rowvar: bool = True, *, dtype: DTypeLike = None
) -> Variable:
    """The matrix of Pearson's correlation coefficients."""
    c = xp.cov(x, y, rowvar=rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    scale = xp.sqrt(xp.real(xp.diagonal(c)))
    c = c / scale[:, None] / scale
    return xp.complex(c.real.clip(-1, 1), c.imag.clip(-1, 1)) if kind(c) == "c" else c.clip(-1, 1)
