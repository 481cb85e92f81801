"""Histograms."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorfuse.numpy._composites import checked
from tensorfuse.numpy._core.array import Array, ArrayLike, entangle
from tensorfuse.numpy._core.operands import asarray, inexact, operand
from tensorfuse.numpy._core.table import implements, xp
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.numpy._indexing import add_at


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
    return xp.where(inside, index.clip(0, count - 1), count)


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
