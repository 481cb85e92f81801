"""Small routines for the cases in which NumPy's obvious spelling is slow."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Array

_BITS = {2: np.dtype("int16"), 4: np.dtype("int32"), 8: np.dtype("int64")}
_largest: Any = np.maximum.reduce
_total: Any = np.add.reduce
_LONGEST_RUN = 4096  # float32 terms that may be added one after another
_ONE = {size: np.ones((), f"f{size}") for size in _BITS}  # a Python number would be converted on each call


def spread(scalar: Any, shape: tuple[int, ...]) -> np.ndarray:
    """``broadcast_to`` for a scalar, at a sixth of the cost."""
    return np.ndarray(shape, scalar.dtype, scalar.tobytes(), 0, (0,) * len(shape))


def masked(keep: Any, x: Any) -> Any:
    """``where(keep, x, 0)`` with no branch on each element: multiplying the bits is exact, NaN or not."""
    if keep.size < 1024:
        return np.where(keep, x, x.dtype.type(0))
    return np.multiply(x.view(_BITS[x.itemsize]), keep).view(x.dtype)


def outer(ufunc: np.ufunc, x: Array, y: Array) -> Array:
    """Of operands that both stretch. NumPy would loop along a short last axis, here and in all that follows, unless
    that axis is the outermost in memory."""
    if not 1 < max(x.shape[-1], y.shape[-1]) <= 8 or x.size * y.size < 2**14:
        return ufunc(x, y)
    return np.moveaxis(ufunc(*(np.moveaxis(z, -1, 0).copy() for z in (x, y))), 0, -1)


def sigmoid(x: Array, out: Any = None) -> Any:
    out = np.negative(x, out)
    return np.reciprocal(np.add(np.exp(out, out), _ONE[out.itemsize], out), out)


def softplus(x: Array, out: Any = None) -> Any:
    tail = np.abs(x)
    np.log1p(np.exp(np.negative(tail, tail), tail), tail)
    return np.add(np.maximum(x, 0, out=out), tail, tail)


def _shifted(x: Array) -> Any:
    if x.ndim == 2 and x.shape[1] <= 32 <= x.shape[0]:
        x = np.asfortranarray(x)  # reducing many short rows is slow; a few long columns is fast
    return x - _largest(x, -1, None, None, True, -np.inf)


def softmax(x: Array) -> Any:
    e = _shifted(x)
    np.exp(e, e)
    return np.divide(e, _total(e, -1, None, None, True), e)


def log_softmax(x: Array) -> Any:
    shifted = _shifted(x)
    return np.subtract(shifted, np.log(_total(np.exp(shifted), -1, None, None, True)), shifted)


@lru_cache(maxsize=16)
def _ones(n: int, dtype: Any) -> np.ndarray:
    return np.ones(n, dtype)


def sum_matrix(x: Array, axis: int) -> Any:
    """One axis of a float matrix. BLAS is several times faster than ``add.reduce`` unless the rows are long."""
    if not 256 < x.size or x.shape[axis] > _LONGEST_RUN or not x.flags.forc:
        return sum_axes(x, (axis,))
    ones = _ones(x.shape[axis], x.dtype)
    return x.dot(ones) if axis else ones.dot(x)


def sum_axes(x: Array, axes: tuple[int, ...]) -> Any:
    """NumPy adds in pairs only along memory. Across it a narrow total drifts, so a long one is kept wide."""
    if x.size > _LONGEST_RUN and not (len(axes) == x.ndim and x.flags.forc):
        run = prod(x.shape[axis] for axis in axes if x.strides[axis] != x.itemsize or x.shape[axis] < 8)
        if run > _LONGEST_RUN:
            return _total(x, axes, np.promote_types(x.dtype, "float64")).astype(x.dtype)
    return _total(x, axes)


def sum_of_squares(x: Array) -> Any:
    if x.size > 65536 or not x.flags.c_contiguous:  # BLAS does not sum in pairs
        return _total(np.square(x), None)
    x = x.ravel()
    return x.dot(x)


def scaled_dot(a: Array, b: Array, scale: Any) -> Any:
    """``scale * (a @ b)`` for matrices, scaling whichever of the three is the smallest."""
    if a.shape[0] * b.shape[1] > min(a.size, b.size) and 0 < abs(scale) <= 1:
        try:
            with np.errstate(under="raise"):  # digits lost in a factor could be the product's first ones
                a, b = (a * scale, b) if a.size < b.size else (a, b * scale)
        except FloatingPointError:
            pass
        else:
            return a @ b
    product = a @ b
    return np.multiply(product, scale, product)


def add_rows(x: Array, index: Any, y: Array) -> None:
    """``add.at(x, index, y)`` for one array of valid, non-negative indices."""
    if x.ndim == 1 or y.size < 512:
        if x.ndim == 1 == index.ndim and x.dtype.char in "fd" and 0 < x.size <= 8 * index.size:
            x += np.bincount(index, y, x.size)
        else:
            np.add.at(x, index, y)
        return
    index, y = index.ravel(), y.reshape(index.size, *x.shape[1:])
    while True:
        ranked = np.sort(index)
        same = ranked[1:] == ranked[:-1]
        if not np.count_nonzero(same):
            rows = x.take(index, 0)
            x[index] = np.add(rows, y, rows)
            return
        repeats = index.argsort(kind="stable")[1:][same]
        if 4 * repeats.size > 3 * index.size and y[0].size < 1024:
            return _add_flat(x, index, y)
        rows = x.take(index, 0)
        rows += y
        # Where an index repeats the last write wins, so write backwards, and come back for the later ones.
        x[index[::-1].copy()] = rows[::-1]
        repeats.sort()
        index, y = index[repeats], y[repeats]


def _add_flat(x: Array, index: Any, y: Array) -> None:
    if not x.flags.c_contiguous:
        return np.add.at(x, index, y)
    width = y[0].size
    add_rows(x.reshape(-1), (index[:, None] * width + np.arange(width)).ravel(), y.ravel())
