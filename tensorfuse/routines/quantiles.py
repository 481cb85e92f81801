"""Order statistics."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Axes, Size, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.routines.front import Front, kind

#: Hyndman and Fan's alpha and beta, which say where among n sorted values a quantile lies.
_CONTINUOUS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
#: The methods that pick one of the values.
_PICKS: dict[str, Callable[[Front, Variable, Size], Variable]] = {
    "lower": lambda xp, q, n: xp.floor((n - 1) * q),
    "higher": lambda xp, q, n: xp.ceil((n - 1) * q),
    "nearest": lambda xp, q, n: xp.rint((n - 1) * q),
    "inverted_cdf": lambda xp, q, n: xp.ceil(n * q - 1),
    "closest_observation": lambda xp, q, n: xp.rint(n * q) - 1,
}


def _place(xp: Front, method: str, q: Variable, n: Size) -> Variable:
    if method == "linear":
        return (n - 1) * q
    if method == "midpoint":
        return (xp.floor((n - 1) * q) + xp.ceil((n - 1) * q)) / 2
    if method == "averaged_inverted_cdf":
        return (xp.ceil(n * q - 1) + xp.floor(n * q)) / 2
    if method not in _CONTINUOUS:
        raise ValueError(f"{method!r} is not a valid method. Use one of NumPy's, such as 'linear'.")
    alpha, beta = map(np.float64, _CONTINUOUS[method])
    return n * q + (q * (1 - alpha - beta) + alpha) - 1


def _quantile(
    xp: Front,
    operand: TensorLike,
    shares: TensorLike,
    whole: int,
    axis: Axes,
    keepdims: bool,
    skips_nan: bool,
    method: str = "linear",
    weights: TensorLike | None = None,
    overwrite_input: bool = False,  # which only allows a thing
) -> Variable:
    a, q = xp.asarray(operand), xp.asarray(shares, "float64") / whole
    if kind(a) == "c":
        raise TypeError(f"Quantiles are of real numbers; got {a.dtype}. Take the real part or the absolute value.")
    q = xp.checked(q, (q >= 0) & (q <= 1), f"A quantile must be in the range [0, {whole}]")
    axes, shape = xp.axes(a, axis), xp.lengths(a)
    rest, length = [n for i, n in enumerate(shape) if i not in axes], math.prod(shape[i] for i in axes)

    def lines(x: Variable) -> Variable:
        return xp.reshape(xp.moveaxis(x, axes, range(-len(axes), 0)), (*rest, length))

    rows, flat, skips_nan = xp.sort(lines(a)), xp.ravel(q), skips_nan and kind(a) == "f"
    n = xp.sum(~xp.isnan(rows), -1, keepdims=True) if skips_nan else length

    def at(place: Variable) -> Variable:
        index = xp.maximum(xp.minimum(place.astype("int64"), n - 1), 0)
        return xp.take_along_axis(rows, index, -1) if index.ndim > 1 else xp.take(rows, index, -1)

    if weights is not None:
        if method != "inverted_cdf":
            raise ValueError(f"Only method 'inverted_cdf' supports weights. Got: {method}.")
        w = xp.asarray(weights, "float64")
        w = xp.broadcast_to(w, xp.lengths(rows)) if w.ndim != a.ndim else lines(w)
        cdf = xp.cumsum(xp.take_along_axis(xp.where(xp.isnan(lines(a)), 0, w), xp.argsort(lines(a)), -1), -1)
        cdf = (cdf / cdf[..., -1, None])[..., None, :]
        y = at(xp.sum((cdf < flat[:, None]) | xp.equal(cdf, 0), -1))
    elif method in _PICKS:
        y = at(_PICKS[method](xp, flat, n))
    else:
        place = _place(xp, method, flat, n)
        low, high = (at(xp.floor(place) + k).astype(xp.inexact(a)) for k in (0, 1))
        gap, part = high - low, (place - xp.floor(place)).astype(xp.widened(low.dtype, xp.operand(shares) / whole))
        y = xp.where(2 * part < 1, low + gap * part, high - gap * (1 - part))
    if kind(a) == "f" and not skips_nan:
        y = xp.where(xp.isnan(last := rows[..., -1, None]), last, y)
    kept = [1 if i in axes else n for i, n in enumerate(shape)] if keepdims else rest
    return xp.reshape(xp.copy(xp.moveaxis(y, -1, 0), order="C"), (*xp.lengths(q), *kept))[()]


def quantile(
    xp: Front, a: TensorLike, q: TensorLike, axis: Axes = None, keepdims: bool = False, **options: Any
) -> Variable:
    """By linear interpolation, or by another of NumPy's values of ``method``. The axes of ``q`` come first."""
    return _quantile(xp, a, q, 1, axis, keepdims, False, **options)


def percentile(
    xp: Front, a: TensorLike, q: TensorLike, axis: Axes = None, keepdims: bool = False, **options: Any
) -> Variable:
    """``quantile``, for shares from 0 to 100."""
    return _quantile(xp, a, q, 100, axis, keepdims, False, **options)


def nanquantile(
    xp: Front, a: TensorLike, q: TensorLike, axis: Axes = None, keepdims: bool = False, **options: Any
) -> Variable:
    """``quantile``, passing NaN over."""
    return _quantile(xp, a, q, 1, axis, keepdims, True, **options)


def nanpercentile(
    xp: Front, a: TensorLike, q: TensorLike, axis: Axes = None, keepdims: bool = False, **options: Any
) -> Variable:
    """``percentile``, passing NaN over."""
    return _quantile(xp, a, q, 100, axis, keepdims, True, **options)


def _middle(xp: Front, a: Variable, axis: Axes, keepdims: bool) -> tuple[Variable, Variable]:
    """The middle two, from a slice of the sorted rows, which the plan selects without sorting."""
    axes, shape = xp.axes(a, axis), xp.lengths(a)
    n, rest = math.prod(shape[i] for i in axes), [m for i, m in enumerate(shape) if i not in axes]
    rows = xp.reshape(xp.moveaxis(a, axes, range(-len(axes), 0)), (*rest, n))
    part = xp.sort(rows)[..., (n - 1) // 2 : n // 2 + 1]
    if kind(a) in "fc":
        part = xp.where(xp.any(xp.isnan(rows), -1, keepdims=True), np.asarray(np.nan, a.dtype), part)
    kept = [1 if i in axes else m for i, m in enumerate(shape)] if keepdims else rest
    return xp.reshape(part[..., 0], kept), xp.reshape(part[..., -1], kept)


def _median(xp: Front, a: TensorLike, axis: Axes, keepdims: bool, skips_nan: bool) -> Variable:
    if kind(x := xp.asarray(a)) in "fiuc" and not skips_nan and all(type(n) is not int or n for n in xp.lengths(x)):
        middles = list(_middle(xp, x, axis, keepdims))
    else:
        middles = [_quantile(xp, a, 0.5, 1, axis, keepdims, skips_nan, method) for method in ("lower", "higher")]
    low, high = (x.astype(xp.inexact(x)) for x in middles)
    return xp.where(xp.equal(low, high), low, (low + high) / 2)[()]


def median(
    xp: Front, a: TensorLike, axis: Axes = None, keepdims: bool = False, *, overwrite_input: bool = False
) -> Variable:
    """The middle value along ``axis``, or the mean of the middle two."""
    return _median(xp, a, axis, keepdims, False)


def nanmedian(
    xp: Front, a: TensorLike, axis: Axes = None, keepdims: bool = False, *, overwrite_input: bool = False
) -> Variable:
    """``median``, passing NaN over."""
    return _median(xp, a, axis, keepdims, True)
