"""Convolution and pooling. Arrays here have their channels last, the only layout that XLA has CPU kernels for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from itertools import product
from math import prod
from typing import Any

import numpy as np
from jax import lax

from tensorfuse.backend.jax.elementwise import convert, like, where
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply

_FEW_TAPS = 49  # a larger window is not written out place by place
_PATCH_BYTES = 2**25  # the most that a convolution's windows may take when they are copied out

Pads = list[tuple[int, int]]

#: Of the products and convolutions that are being traced. JAX's own default is TF32 on a GPU.
precision = ContextVar("precision", default=lax.Precision.HIGHEST)


def _padded(x: Any, pads: Pads, fill: float = 0, steps: Sequence[int] | None = None) -> Any:
    spatial = [(low, high, step - 1) for (low, high), step in zip(pads, steps or [1] * len(pads), strict=True)]
    return lax.pad(x, like(fill, x), [(0, 0, 0), *spatial, (0, 0, 0)]) if any(map(any, spatial)) else x


def _tap(x: Any, starts: Sequence[int], counts: Sequence[int], stride: Sequence[int]) -> Any:
    """The element at one place of every window."""
    ends = [start + (n - 1) * step + 1 for start, n, step in zip(starts, counts, stride, strict=True)]
    return lax.slice(x, (0, *starts, 0), (x.shape[0], *ends, x.shape[-1]), (1, *stride, 1))


def _places(window: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return product(*map(range, window))


def _convolve(x: Any, w: Any, specs: Sequence[tuple[int, int]], *geometry: Any, **groups: int) -> Any:
    """Each of ``specs`` has the two axes that are not spatial, as ``lax.ConvDimensionNumbers`` orders them."""
    numbers = lax.ConvDimensionNumbers(*((*spec, *range(1, x.ndim - 1)) for spec in specs))
    return lax.conv_general_dilated(x, w, *geometry, numbers, precision=precision.get(), **groups)


def _conv(t: Any, op: Any, pads: Pads, sizes: list[int], x: Any, w: Any) -> Any:
    specs = [(0, x.ndim - 1)] * 3
    return _convolve(x, w, specs, op.stride, pads, None, op.dilation, feature_group_count=op.groups)


def _conv_input_grad(t: Any, op: Any, pads: Pads, sizes: list[int], y: Any, w: Any) -> Any:
    image, last = sizes, y.ndim - 1
    maps, *kernel, depth = w.shape
    margins = [
        (span - 1 - low, n + low - (o - 1) * step - 1)
        for span, (low, _), n, o, step in zip(op.spans(kernel), pads, image, y.shape[1:-1], op.stride, strict=True)
    ]
    w = lax.reshape(lax.rev(w, range(1, last)), (op.groups, maps // op.groups, prod(kernel), depth))
    w = lax.reshape(lax.transpose(w, (0, 3, 2, 1)), (op.groups * depth, *kernel, maps // op.groups))
    ones = (1,) * op.rank
    return _convolve(y, w, [(0, last)] * 3, ones, margins, op.stride, op.dilation, feature_group_count=op.groups)


def _patches(op: Any, x: Any, kernel: Sequence[int], counts: Sequence[int]) -> Any:
    """Every window, flattened into the channels. The last axis goes first, so that later copies move long rows."""
    for i in reversed(range(op.rank)):
        span = (counts[i] - 1) * op.stride[i] + 1
        starts = range(0, kernel[i] * op.dilation[i], op.dilation[i])
        x = lax.concatenate([lax.slice_in_dim(x, j, j + span, op.stride[i], 1 + i) for j in starts], x.ndim - 1)
    return x


def _conv_filter_grad(t: Any, op: Any, pads: Pads, sizes: list[int], x: Any, y: Any) -> Any:
    kernel, last = sizes, x.ndim - 1
    counts, channels, rows = y.shape[1:-1], x.shape[-1], prod(y.shape[:-1])
    small = prod(kernel) <= _FEW_TAPS and rows * prod(kernel) * channels * x.dtype.itemsize <= _PATCH_BYTES
    if t.on_cpu and small and op.groups == 1:
        # XLA's own form is a convolution with the whole of y as its filter, which its CPU kernel is slow at.
        patches = lax.reshape(_patches(op, _padded(x, pads), kernel, counts), (rows, prod(kernel) * channels))
        total = lax.dot_general(lax.reshape(y, (rows, y.shape[-1])), patches, (((0,), (0,)), ((), ())), precision.get())
        return lax.reshape(total, (y.shape[-1], *kernel, channels))
    margins = [
        (low, span + (o - 1) * step - n - low)
        for span, (low, _), n, o, step in zip(op.spans(kernel), pads, x.shape[1:-1], counts, op.stride, strict=True)
    ]
    return _convolve(x, y, [(last, 0)] * 3, op.dilation, margins, None, op.stride, batch_group_count=op.groups)


def _windowed(x: Any, start: float, combine: Any, window: Sequence[int], stride: Sequence[int], pads: Pads) -> Any:
    return lax.reduce_window(x, like(start, x), combine, (1, *window, 1), (1, *stride, 1), [(0, 0), *pads, (0, 0)])


def _pool(t: Any, op: Any, pads: Pads, sizes: list[int], x: Any) -> Any:
    start, combine = (-np.inf, lax.max) if op.kind == "max" else (0, lax.add)
    if max(op.window) > 4:
        result = _windowed(x, start, combine, op.window, op.stride, pads)
        if op.kind == "sum":
            return result
        unordered = _windowed(convert(lax.ne(x, x), x.dtype), 0, lax.add, op.window, op.stride, pads)
        return where(lax.gt(unordered, like(0, x)), like(np.nan, x), result)
    # Strided slices fuse with their neighbours and are vectorised along the channels; reduce_window is neither.
    x = _padded(x, pads, start)
    counts = [(n - k) // step + 1 for n, k, step in zip(x.shape[1:-1], op.window, op.stride, strict=True)]
    result, *others = (_tap(x, place, counts, op.stride) for place in _places(op.window))
    for other in others:
        result = combine(result, other)
    return result


def _per_tile(y: Any, window: Sequence[int]) -> Any:
    """Each element repeated over its window, which is a new axis after each spatial one."""
    shape = (y.shape[0], *(n for pair in zip(y.shape[1:-1], window, strict=True) for n in pair), y.shape[-1])
    return lax.broadcast_in_dim(y, shape, (0, *range(1, len(shape), 2)))


def _untiled(tiles: Any, pads: Pads, image: Sequence[int]) -> Any:
    covered = [n * k for n, k in zip(tiles.shape[1:-1:2], tiles.shape[2:-1:2], strict=True)]
    x = lax.reshape(tiles, (tiles.shape[0], *covered, tiles.shape[-1]))
    return _padded(x, [(-low, n + low - used) for (low, _), n, used in zip(pads, image, covered, strict=True)])


def _sum_pool_grad(t: Any, op: Any, pads: Pads, sizes: list[int], g: Any) -> Any:
    image = sizes
    if op.window == op.stride:
        return _untiled(_per_tile(g, op.window), pads, image)
    margins = [
        (k - 1 - low, n + low - (o - 1) * step - 1)
        for k, (low, _), n, o, step in zip(op.window, pads, image, g.shape[1:-1], op.stride, strict=True)
    ]
    return _windowed(_padded(g, margins, 0, op.stride), 0, lax.add, op.window, (1,) * op.rank, [(0, 0)] * op.rank)


def _max_pool_grad(t: Any, op: Any, pads: Pads, sizes: list[int], x: Any, y: Any, g: Any) -> Any:
    image, counts = x.shape[1:-1], y.shape[1:-1]
    if op.window == op.stride:
        margins = [(low, o * k - n - low) for (low, _), n, o, k in zip(pads, image, counts, op.window, strict=True)]
        top = _per_tile(y, op.window)
        chosen = lax.eq(lax.reshape(_padded(x, margins), top.shape), top)
        return _untiled(where(chosen, _per_tile(g, op.window), like(0, g)), pads, image)
    wider, terms = _padded(x, pads), []
    for place in _places(op.window):
        part = where(lax.eq(_tap(wider, place, counts, op.stride), y), g, like(0, g))
        margins = [
            (start - low, n + low - start - (o - 1) * step - 1)
            for start, (low, _), n, o, step in zip(place, pads, image, counts, op.stride, strict=True)
        ]
        terms.append(_padded(part, margins, 0, op.stride))
    return sum(terms[1:], terms[0])


LOWERINGS: dict[str, Callable[..., Any]] = {
    "conv": _conv,
    "conv_input_grad": _conv_input_grad,
    "conv_filter_grad": _conv_filter_grad,
    "max_pool": _pool,
    "sum_pool": _pool,
    "sum_pool_grad": _sum_pool_grad,
    "max_pool_grad": _max_pool_grad,
}


def can_lower(node: Apply) -> bool:
    op = node.op
    if op.name == "max_pool_grad" and op.window != op.stride and prod(op.window) > 9:
        return False  # its decomposition takes one axis at a time
    return all(x.dtype in FLOAT_DTYPES for x in node.inputs[: op.sizes(node)[0]])
