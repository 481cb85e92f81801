"""Pooling in NumPy: a ufunc over a strided slice for each place in the window.

NumPy's reductions are slow over short axes. Results keep their operand's memory layout, which after a convolution
has the batch last, so that the slices are long runs of memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

Pads = Sequence[tuple[int, int]]

_FEW_TAPS = 16  # beyond this, one call over a view of all windows beats a call for each place


def neutral(kind: str, dtype: Any) -> Any:
    """The value that does not change a "max" or a "sum"."""
    dtype = np.dtype(dtype)
    if kind == "sum" or dtype.kind in "bu":
        return 0
    return np.iinfo(dtype).min if dtype.kind == "i" else -np.inf


def forward(op: Any, x: np.ndarray, pads: Pads) -> np.ndarray:
    combine = np.maximum if op.kind == "max" else np.add
    y = _padded(x, pads, neutral(op.kind, x.dtype))
    for axis, (k, step) in enumerate(zip(op.window, op.stride, strict=True), 2):
        count = max((y.shape[axis] - k) // step + 1, 0)
        if k > _FEW_TAPS:
            y = combine.reduce(_windows(y, [axis], [count], [k], [step]), -1, y.dtype)
            continue
        y, *rest = (y[(slice(None),) * axis + (slice(place, place + count * step, step),)] for place in range(k))
        for i, tap in enumerate(rest):
            y = combine(y, tap, out=y if i else None)
    return y.copy("K") if max(op.window) == 1 else y


def sum_grad(op: Any, g: np.ndarray, pads: Pads, image: Sequence[int]) -> np.ndarray:
    for axis, (k, step, n, (low, high)) in enumerate(zip(op.window, op.stride, image, pads, strict=True), 2):
        count = g.shape[axis]
        _require_fit(count, n + low + high, k, step)
        x = np.zeros_like(g, shape=(*g.shape[:axis], n + low + high, *g.shape[axis + 1 :]))
        windows = _windows(x, [axis], [count], [k], [step])
        if k > _FEW_TAPS and (k <= step or count == 1):
            windows[...] = g[..., None]
        else:
            for place in range(k):
                _store(windows[..., place], g, k > step and place >= step)
        g = x[(slice(None),) * axis + (slice(low, low + n),)]
    return g


def max_grad(op: Any, x: np.ndarray, y: np.ndarray, g: np.ndarray, pads: Pads) -> np.ndarray:
    image, counts = x.shape[2:], y.shape[2:]
    x = _padded(x, pads, neutral("max", x.dtype))
    geometry = list(zip(counts, x.shape[2:], op.window, op.stride, strict=True))
    for axis in geometry:
        _require_fit(*axis)
    overlap = any(k > step and count > 1 for count, _, k, step in geometry)
    covered = not overlap and all(count * k == n for count, n, k, _ in geometry)
    result = (np.empty_like if covered else np.zeros_like)(x, g.dtype)
    sources, targets = (_windows(a, range(2, x.ndim), counts, op.window, op.stride) for a in (x, result))
    if prod(op.window) > _FEW_TAPS and not overlap:
        spread = (..., *[None] * op.rank)
        targets[...] = np.where(sources == y[spread], g[spread], 0)
    else:
        if g.strides != y.strides:
            g, scattered = np.empty_like(y, g.dtype), g
            g[...] = scattered
        # A product is several times faster than a select, but only the same where g is finite.
        finite, term = bool(np.isfinite(g).all()), np.empty_like(g)
        for place in np.ndindex(*op.window):
            np.equal(sources[(..., *place)], y, out=term)
            if finite:
                term *= g
            else:
                term = np.where(term, g, term)
            _store(targets[(..., *place)], term, overlap)
    return result[_interior(image, pads)]


def _store(target: np.ndarray, value: np.ndarray, add: bool) -> None:
    if add:
        target += value
    else:
        target[...] = value


def _require_fit(count: int, n: int, k: int, step: int) -> None:
    """A view that reached outside the array would not fail by itself."""
    if count != max((n - k) // step + 1, 0):
        raise ValueError(f"A length of {n} does not hold {count} windows of {k} with a stride of {step}.")


def _windows(
    x: np.ndarray, axes: Sequence[int], counts: Sequence[int], window: Sequence[int], stride: Sequence[int]
) -> np.ndarray:
    """A view in which ``axes`` count windows, and new last axes count the places in them."""
    shape, strides = list(x.shape), list(x.strides)
    for axis, count, step in zip(axes, counts, stride, strict=True):
        shape[axis], strides[axis] = count, strides[axis] * step
    return as_strided(x, (*shape, *window), (*strides, *(x.strides[axis] for axis in axes)))


def _interior(image: Sequence[int], pads: Pads) -> tuple[Any, ...]:
    return ..., *(slice(low, low + n) for n, (low, _) in zip(image, pads, strict=True))


def _padded(x: np.ndarray, pads: Pads, fill: Any) -> np.ndarray:
    if not any(low or high for low, high in pads):
        return x
    wider = [n + low + high for n, (low, high) in zip(x.shape[2:], pads, strict=True)]
    result = np.full_like(x, fill, shape=(*x.shape[:2], *wider))
    result[_interior(x.shape[2:], pads)] = x
    return result
