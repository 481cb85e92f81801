"""Convolution in NumPy: windows are copied out a cache-sized piece at a time, and multiplied by BLAS.

Arrays are held as (channels, *spatial, batch). A row of a window is then one long run of memory for the whole batch,
and a piece of the output is a block of columns that BLAS writes in place. Results are transposed views of that
layout; ufuncs and pooling keep it, so only a network's first layer has to transpose.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

Pads = Sequence[tuple[int, int]]

_SCRATCH_BYTES = 1 << 20
_MIN_COLUMNS = 512  # BLAS repacks the filters for each product, which narrower pieces would not repay
_TRANSPOSE_BLOCK = 128


def forward(op: Any, x: np.ndarray, w: np.ndarray, pads: Pads) -> np.ndarray:
    windows = _windows(op, _batch_last(x, pads), w.shape[2:])
    y = np.empty((len(w), *windows.shape[1 + op.rank :]), windows.dtype)
    filters, columns = _grouped(op, np.ascontiguousarray(w, y.dtype)), _grouped(op, y)
    for piece, scratch, where in _pieces(op, windows):
        scratch[...] = piece
        _product(filters, _as_columns(op, scratch), columns[..., where])
    return _batch_first(y, x.dtype)


def filter_grad(op: Any, x: np.ndarray, y: np.ndarray, pads: Pads, kernel: Sequence[int]) -> np.ndarray:
    windows = _windows(op, _batch_last(x, pads), kernel)
    w = np.zeros((y.shape[1], x.shape[1] // op.groups, *kernel), windows.dtype)
    total, columns = _grouped(op, w), _grouped(op, _batch_last(y))
    term = np.empty_like(total)
    for piece, scratch, where in _pieces(op, windows):
        scratch[...] = piece
        total += _product(columns[..., where], _as_columns(op, scratch).swapaxes(1, 2), term)
    return w.astype(x.dtype, copy=False)


def input_grad(op: Any, y: np.ndarray, w: np.ndarray, pads: Pads, image: Sequence[int]) -> np.ndarray:
    columns = _grouped(op, _batch_last(y))
    filters = _grouped(op, np.ascontiguousarray(w, columns.dtype)).swapaxes(1, 2)
    x = np.zeros((w.shape[1] * op.groups, *_widened(image, pads), len(y)), columns.dtype)
    taps = [(slice(None), *tap) for tap in np.ndindex(*w.shape[2:])]
    for piece, scratch, where in _pieces(op, _windows(op, x, w.shape[2:])):
        _product(filters, columns[..., where], _as_columns(op, scratch))
        for tap in taps:  # windows overlap, but the elements under one tap do not
            target = piece[tap]
            target += scratch[tap]
    return _batch_first(np.ascontiguousarray(x[_interior(image, pads)]), y.dtype)


def _widened(image: Sequence[int], pads: Pads) -> list[int]:
    return [n + low + high for n, (low, high) in zip(image, pads, strict=True)]


def _interior(image: Sequence[int], pads: Pads) -> tuple[slice, ...]:
    return slice(None), *(slice(low, low + n) for n, (low, _) in zip(image, pads, strict=True))


def _batch_last(x: np.ndarray, pads: Pads = ()) -> np.ndarray:
    """Contiguous, padded, and in a dtype that BLAS has. It is a view where ``x`` is all that already."""
    moved = x.transpose(*range(1, x.ndim), 0)
    dtype = np.dtype("float32") if x.dtype == np.float16 else x.dtype
    if any(low or high for low, high in pads):
        result = np.zeros((x.shape[1], *_widened(x.shape[2:], pads), len(x)), dtype)
        inside = result[_interior(x.shape[2:], pads)]
    elif moved.flags.c_contiguous and dtype == x.dtype:
        return moved
    else:
        result = inside = np.empty(moved.shape, dtype)
    block = max(len(x), 1) if x.strides[0] == x.itemsize else _TRANSPOSE_BLOCK
    for start in range(0, len(x), block):
        inside[..., start : start + block] = moved[..., start : start + block]
    return result


def _batch_first(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return x.astype(dtype, copy=False).transpose(x.ndim - 1, *range(x.ndim - 1))


def _grouped(op: Any, x: np.ndarray) -> np.ndarray:
    return x.reshape(op.groups, len(x) // op.groups, prod(x.shape[1:]))


def _as_columns(op: Any, windows: np.ndarray) -> np.ndarray:
    split = 1 + op.rank
    return windows.reshape(op.groups, prod(windows.shape[:split]) // op.groups, prod(windows.shape[split:]))


def _windows(op: Any, x: np.ndarray, kernel: Sequence[int]) -> np.ndarray:
    """A view with the axes (channels, *kernel, *output, batch)."""
    out = [(n - span) // s + 1 for n, span, s in zip(x.shape[1:-1], op.spans(kernel), op.stride, strict=True)]
    if min(out) < 1 or min(kernel) < 1:  # a view that reached outside the array would not fail by itself
        raise ValueError(f"Filters of shape {tuple(kernel)} do not fit padded images of shape {x.shape[1:-1]}.")
    steps = [size * step for size, step in zip(x.strides[1:-1] * 2, op.dilation + op.stride, strict=True)]
    return as_strided(x, (len(x), *kernel, *out, x.shape[-1]), (x.strides[0], *steps, x.strides[-1]))


def _pieces(op: Any, windows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, slice]]:
    """Runs of output positions: their windows, contiguous scratch of that shape, and their columns."""
    split = 1 + op.rank
    height, out = prod(windows.shape[:split]), windows.shape[split:]
    wanted = max(_SCRATCH_BYTES // max(height * windows.itemsize, 1), _MIN_COLUMNS)
    axis = next((i for i in range(op.rank) if prod(out[i + 1 :]) <= wanted), op.rank - 1)
    width = prod(out[axis + 1 :])
    step = min(max(wanted // max(width, 1), 1), out[axis])
    memory, done = np.empty(height * width * step, windows.dtype), 0
    for outer in product(*(range(n) for n in out[:axis])):
        for start in range(0, out[axis], step):
            piece = windows[(slice(None),) * split + outer + (slice(start, start + step),)]
            count = width * piece.shape[split]
            yield piece, memory[: piece.size].reshape(piece.shape), slice(done, done + count)
            done += count


def _product(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> np.ndarray:
    # matmul does not give an outer product, as in depthwise filters, to BLAS.
    return np.multiply(a, b, out=out) if a.shape[2] == 1 else np.matmul(a, b, out=out)
