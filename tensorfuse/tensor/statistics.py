"""Averages, order statistics, and reductions that pass NaN over."""

from __future__ import annotations

import math
from typing import Any

from tensorfuse.graph.hints import Axes, DTypeLike, Size, TensorLike
from tensorfuse.graph.types import DISCRETE_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle, restore_axes
from tensorfuse.ops.constants import as_tensor, constant
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.scalars import like
from tensorfuse.ops.shape import reshape
from tensorfuse.tensor import creation, products, reductions
from tensorfuse.tensor.indexing import take
from tensorfuse.tensor.sort import sort
from tensorfuse.tensor.static import axis_list

__all__ = [
    "amax", "amin", "average", "corrcoef", "count_nonzero", "matmul", "median", "nanargmax", "nanargmin", "nanmax",
    "nanmean", "nanmin", "nanprod", "nanstd", "nansum", "nanvar", "percentile", "quantile",
]  # fmt: skip

amax, amin, matmul = reductions.max, reductions.min, products.matmul


def _inexact(x: TensorLike) -> Variable:
    x = as_tensor(x)
    return cast(x, "float64") if x.dtype in DISCRETE_DTYPES else x


def count_nonzero(a: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The number of non-zero elements along ``axis``."""
    return reductions.sum(reductions.truth(a), axis, keepdims=keepdims)


def average(a: TensorLike, axis: Axes = None, weights: TensorLike | None = None, keepdims: bool = False) -> Variable:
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


def _instead_of_nan(a: TensorLike, value: float) -> Variable:
    a = as_tensor(a)
    return a if a.dtype in DISCRETE_DTYPES else E.switch(E.isnan(a), like(value, a), a)


def nansum(a: TensorLike, axis: Axes = None, dtype: DTypeLike = None, keepdims: bool = False) -> Variable:
    """The sum of the elements that are not NaN."""
    return reductions.sum(_instead_of_nan(a, 0), axis, dtype, keepdims)


def nanprod(a: TensorLike, axis: Axes = None, dtype: DTypeLike = None, keepdims: bool = False) -> Variable:
    """The product of the elements that are not NaN."""
    return reductions.prod(_instead_of_nan(a, 1), axis, dtype, keepdims)


def nanmean(a: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The mean of the elements that are not NaN."""
    a = _inexact(a)
    return nansum(a, axis, None, keepdims) / cast(count_nonzero(~E.isnan(a), axis, keepdims), a.dtype)


def nanvar(a: TensorLike, axis: Axes = None, ddof: Size = 0, keepdims: bool = False) -> Variable:
    """The variance of the elements that are not NaN."""
    a = _inexact(a)
    centred = E.switch(E.isnan(a), 0, a - nanmean(a, axis, True))
    count = E.maximum(count_nonzero(~E.isnan(a), axis, keepdims) - ddof, 0)
    return E.sqr(centred).sum(axis, keepdims=keepdims) / cast(count, a.dtype)


def nanstd(a: TensorLike, axis: Axes = None, ddof: Size = 0, keepdims: bool = False) -> Variable:
    """The standard deviation of the elements that are not NaN."""
    return E.sqrt(nanvar(a, axis, ddof, keepdims))


def _nan_extreme(function: Any, neutral: float, a: TensorLike, axis: Axes, keepdims: bool) -> Variable:
    result = function(_instead_of_nan(a, neutral), axis, keepdims)
    if result.dtype in DISCRETE_DTYPES:
        return result
    return E.switch(reductions.all(E.isnan(a), axis, keepdims), like(math.nan, result), result)


def nanmax(a: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """``max``, passing NaN over."""
    return _nan_extreme(amax, -math.inf, a, axis, keepdims)


def nanmin(a: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """``min``, passing NaN over."""
    return _nan_extreme(amin, math.inf, a, axis, keepdims)


def _nan_position(function: Any, neutral: float, a: TensorLike, axis: Axes, keepdims: bool) -> Variable:
    position = function(_instead_of_nan(a, neutral), axis, keepdims)
    return Check("ValueError", "A slice holds nothing but NaN")(position, reductions.any(~E.isnan(a), axis))


def nanargmax(a: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """``argmax``, passing NaN over."""
    return _nan_position(reductions.argmax, -math.inf, a, axis, keepdims)


def nanargmin(a: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """``argmin``, passing NaN over."""
    return _nan_position(reductions.argmin, math.inf, a, axis, keepdims)


def quantile(a: TensorLike, q: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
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


def percentile(a: TensorLike, q: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """``quantile``, for shares from 0 to 100."""
    return quantile(
        a, (cast(q, "float64") if isinstance(q, Variable) else constant(q, "float64")) / 100, axis, keepdims
    )


def median(a: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The middle value along ``axis``, or the mean of the middle two."""
    return quantile(a, 0.5, axis, keepdims)


def corrcoef(x: TensorLike, y: TensorLike | None = None, rowvar: bool = True) -> Variable:
    """The matrix of Pearson's correlation coefficients."""
    c = products.cov(x, y, rowvar)
    scale = E.sqrt(creation.diagonal(c) if c.ndim else c)
    return c / (products.outer(scale, scale) if c.ndim else E.sqr(scale))
