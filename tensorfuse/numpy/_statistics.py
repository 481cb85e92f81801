"""Quantiles, covariance and histograms."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorfuse.numpy._core.array import Array, ArrayLike, entangle
from tensorfuse.numpy._core.operands import asarray, axes_of, inexact, operand, result_type
from tensorfuse.numpy._core.table import implements, xp
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.numpy._indexing import add_at
from tensorfuse.numpy._selecting import checked

Axis = int | Sequence[int] | None
#: Hyndman and Fan's alpha and beta, which say where among n sorted values a quantile lies.
_CONTINUOUS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
#: The methods that pick one of the values.
_PICKS: dict[str, Callable[[Array, Any], Array]] = {
    "lower": lambda q, n: xp.floor((n - 1) * q),
    "higher": lambda q, n: xp.ceil((n - 1) * q),
    "nearest": lambda q, n: xp.rint((n - 1) * q),
    "inverted_cdf": lambda q, n: xp.ceil(n * q - 1),
    "closest_observation": lambda q, n: xp.rint(n * q) - 1,
}


def _place(method: str, q: Array, n: Any) -> Array:
    if method == "linear":
        return (n - 1) * q
    if method == "midpoint":
        return (xp.floor((n - 1) * q) + xp.ceil((n - 1) * q)) / 2
    if method == "averaged_inverted_cdf":
        return (xp.ceil(n * q - 1) + xp.floor(n * q)) / 2
    if method not in _CONTINUOUS:
        raise ValueError(f"{method!r} is not a valid method. Use one of NumPy's, such as 'linear'.")
    alpha, beta = _CONTINUOUS[method]
    return n * q + (alpha + q * (1 - alpha - beta)) - 1


def _quantile(
    a: ArrayLike, q: ArrayLike, axis: Axis, method: str, keepdims: bool, weights: Any, skips_nan: bool
) -> Array:
    a, given = asarray(a), operand(q)
    if a.dtype.kind == "c":
        raise TypeError("a must be an array of real numbers")
    axes, q = axes_of(axis, a.ndim), asarray(given).astype(float)
    q = checked(q, (q >= 0) & (q <= 1), "Quantiles must be in the range [0, 1]")
    rest = [n for i, n in enumerate(a.shape) if i not in axes]

    def lines(x: Array) -> Array:
        return xp.moveaxis(x, axes, range(-len(axes), 0)).reshape(*rest, math.prod(a.shape[i] for i in axes))

    rows, flat = xp.sort(lines(a)), q.reshape(-1)
    skips_nan &= a.dtype.kind == "f"
    n = xp.sum(rows == rows, -1, keepdims=True) if skips_nan else rows.shape[-1]

    def at(place: Array) -> Array:
        index = xp.maximum(xp.minimum(place.astype(int), n - 1), 0)
        return xp.take_along_axis(rows, index, -1) if index.ndim > 1 else xp.take(rows, index, -1)

    if weights is not None:
        if method != "inverted_cdf":
            raise ValueError(f"Only method 'inverted_cdf' supports weights. Got: {method}.")
        w = asarray(weights)
        w = xp.broadcast_to(w, rows.shape) if w.ndim != a.ndim else lines(w)
        cdf = xp.take_along_axis(xp.where(lines(a == a), w, 0), xp.argsort(lines(a)), -1).cumsum(-1, float)
        cdf = (cdf / cdf[..., -1:])[..., None, :]
        y = at(xp.sum((cdf < flat[:, None]) | (cdf == 0), -1))
    elif method in _PICKS:
        y = at(_PICKS[method](flat, n))
    else:
        kind = result_type(inexact(a), given)
        place = _place(method, flat, n)
        low, high = at(xp.floor(place)).astype(inexact(a)), at(xp.floor(place) + 1).astype(inexact(a))
        gap, part = high - low, (place - xp.floor(place)).astype(kind)
        y = xp.where(part < 0.5, low + gap * part, high - gap * (1 - part))
    if a.dtype.kind == "f" and not skips_nan:
        y = xp.where(xp.isnan(last := rows[..., [-1]]), last, y)
    shape = [1 if i in axes else n for i, n in enumerate(a.shape)] if keepdims else rest
    return xp.copy(xp.moveaxis(y, -1, 0), "C").reshape((*q.shape, *shape))[()]


def _quantiles(name: str, whole: int, skips_nan: bool) -> None:
    def function(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axis = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: Any = None,
    ) -> Array:
        return _quantile(a, operand(q) / whole if whole > 1 else q, axis, method, keepdims, weights, skips_nan)

    function.__name__ = name
    implements(order="?")(function)


for _name, _whole in (("quantile", 1), ("percentile", 100)):
    _quantiles(_name, _whole, False)
    _quantiles(f"nan{_name}", _whole, True)


def _median(a: ArrayLike, axis: Axis, keepdims: bool, skips_nan: bool) -> Array:
    a = asarray(a)
    low, high = (
        _quantile(a, 0.5, axis, "lower", keepdims, None, skips_nan),
        _quantile(a, 0.5, axis, "higher", keepdims, None, skips_nan),
    )
    low, high = low.astype(inexact(a)), high.astype(inexact(a))
    return xp.where(low == high, low, (low + high) / 2)[()]


@implements()
def median(
    a: ArrayLike, axis: Axis = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    return _median(a, axis, keepdims, False)


@implements()
def nanmedian(
    a: ArrayLike, axis: Axis = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    return _median(a, axis, keepdims, True)


@implements()
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    parts = [asarray(x) for x in ([m] if y is None else [m, y])]
    if any(x.ndim > 2 for x in parts):
        raise ValueError("m has more than 2 dimensions")
    kind = result_type(*parts, "float64") if dtype is None else np.dtype(dtype)
    rows = xp.concatenate([xp.atleast_2d(x if rowvar or x.ndim < 2 else x.T) for x in parts]).astype(kind)
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = centred = rows - rows.mean(1, keepdims=True)
        count = asarray(rows.shape[1] - ddof)
    else:
        frequency, importance = (xp.asarray(1 if w is None else w, float) for w in (fweights, aweights))
        w = frequency * importance
        centred = rows - xp.average(rows, 1, w, keepdims=True).astype(kind)
        weighted, count = centred * w, w.sum() - ddof * (w * importance).sum() / w.sum()
    return xp.squeeze((centred @ weighted.T.conj() / xp.maximum(count, 0)).astype(weighted.dtype))


@implements()
def corrcoef(x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    c = xp.cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    scale = xp.sqrt(xp.diagonal(c).real)
    c = c / scale[:, None] / scale
    return c.real.clip(-1, 1) + 1j * c.imag.clip(-1, 1) if c.dtype.kind == "c" else c.clip(-1, 1)


def _edges(a: Array, bins: Any, limits: Any) -> Array:
    if isinstance(bins, str):
        raise TracingError(f"bins={bins!r} chooses a number of bins from the values. Give the number, or the edges.")
    if np.ndim(bins):
        edges = asarray(bins)
        rising = checked(edges.copy(), edges[1:] >= edges[:-1], "`bins` must increase monotonically, when an array")
        entangle(rising, edges)  # NumPy gives the very array
        return rising
    if (count := operator.index(bins)) < 1:
        raise ValueError("`bins` must be positive, when an integer")
    empty = type(a.size) is int and not a.size
    low, high = map(operand, limits if limits is not None else (0, 1) if empty else (a.min(), a.max()))
    kind, spare = inexact(a, low, high), xp.where(low == high, 0.5, 0)
    edges = xp.linspace((low - spare).astype(kind), (high + spare).astype(kind), count + 1)
    return checked(
        edges,
        xp.isfinite(low) & xp.isfinite(high) & (low <= high),
        "The range of a histogram must be finite, and rise.",
    )


def _bins_of(a: Array, edges: Array, even: bool) -> Array:
    """The number of each value's bin, or the count of bins for one that is in none."""
    count = len(edges) - 1
    inside = (a >= edges[0]) & (a <= edges[-1])
    if even:  # a guess by division, which rounding may leave one off
        guess = xp.where(inside, (a - edges[0]) / (edges[-1] - edges[0]) * count, 0).astype(int).clip(0, count - 1)
        index = guess - (a < edges[guess]) + (a >= edges[guess + 1])
    else:
        index = xp.searchsorted(edges, a, "right") - 1
    return xp.where(inside, xp.minimum(index, count - 1), count)


def _counted(
    samples: Sequence[Array], edges: Sequence[Array], bins: Sequence[Any], weights: Any, dtype: Any, density: bool
) -> Array:
    counts = xp.zeros([len(e) for e in edges], dtype)
    places = tuple(_bins_of(x, e, not np.ndim(b)) for x, e, b in zip(samples, edges, bins, strict=True))
    add_at(counts, places, asarray(1) if weights is None else xp.ravel(weights))
    counts = counts[(slice(-1),) * len(edges)].copy()
    if not density:
        return counts
    total = counts.sum()
    for axis, e in enumerate(edges):
        counts = counts / xp.diff(e).astype(float)[(..., *[None] * (len(edges) - 1 - axis))]
    return counts / total


@implements()
def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    a = xp.ravel(a)
    return _edges(a.astype("uint8") if a.dtype == bool else a, bins, range)


@implements()
def histogram(
    a: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Array, Array]:
    edges = xp.histogram_bin_edges(a, bins, range)
    return _counted(
        [xp.ravel(a)], [edges], [bins], weights, int if weights is None else asarray(weights).dtype, bool(density)
    ), edges


@implements()
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Array, list[Array]]:
    samples = list(asarray(sample).T) if getattr(sample, "ndim", 0) == 2 else list(xp.atleast_2d(sample))
    each = list(bins) if np.iterable(bins) else [bins] * len(samples)
    limits = [None] * len(samples) if range is None else range
    edges = [_edges(*parts) for parts in zip(samples, each, limits, strict=True)]
    return _counted(samples, edges, each, weights, float, bool(density)), edges


@implements()
def histogram2d(
    x: ArrayLike, y: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Array, ...]:
    counts, edges = histogramdd(
        [x, y], [bins, bins] if np.iterable(bins) and len(list(bins)) > 2 else bins, range, density, weights
    )
    return counts, *edges
