"""Matrix products and convolutions, as calls of the tiled kernel."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from tensorfuse.backend.llvm.arrays import Array, Buffer, Expression, Shape, dense_strides, require
from tensorfuse.backend.llvm.jit import target
from tensorfuse.backend.llvm.steps import Call, Steps, apply, buffers_of, constant, empty, number
from tensorfuse.backend.llvm.tiles import BLOCK, DEPTH, ProductKernel, tile_shape
from tensorfuse.ops.conv import Conv, ConvFilterGrad, ConvInputGrad

_FEW_TERMS = 512  # a product with no more multiplications than this is a nest
_LARGE = 256  # with more terms and columns, it repays a copy of a left operand whose rows are scattered


def matmul(steps: Steps, a: Array, b: Array) -> Array:
    shape = a.shape[:-1] + b.shape[len(b.shape) - (len(b.shape) > 1) :]
    a = a.transposed(["x", 0]) if len(a.shape) == 1 else a
    b = b.transposed([0, "x"]) if len(b.shape) == 1 else b
    require(a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2])
    return steps.reshaped(product(steps, a, b), shape)


def product(steps: Steps, a: Array, b: Array) -> Array:
    """(*stack, m, k) by (*stack, *inner, n), where the ``inner`` axes together are k."""
    *stack, m, k = a.shape
    rank, n = len(stack), b.shape[-1]
    if a.dtype[0] != "f" or 1 in (m, n) or m * n * k <= _FEW_TERMS or not a.size:
        a, b = (steps.strided(x) if reused > 1 else x for x, reused in ((a, n), (b, m)))
        left = steps.reshaped(a, [*stack, m, *b.shape[rank:-1], 1])
        right = b.transposed([*range(rank), "x", *range(rank, len(b.shape))])
        return steps.reduced("add", apply("mul", a.dtype, left, right), range(rank + 1, len(b.shape)))
    a, b = steps.strided(a), steps.strided(b)
    if a.view.strides[-1] != 1 and min(n, k) > _LARGE and all(a.view.strides[:rank]):
        a = steps.stored(a)
    return _tiled(steps, a, b) if k <= DEPTH else _in_blocks(steps, a, b)


def _in_blocks(steps: Steps, a: Array, b: Array) -> Array:
    """Long sums in fixed blocks, which are one more axis of the stack. Their results are added up afterwards."""
    rank, length = len(a.shape) - 2, b.shape[len(a.shape) - 2]
    each = a.shape[-1] // length
    blocks = -(-length // max(DEPTH // each, 1))
    size = -(-length // blocks)
    whole = length // size
    left = steps.reshaped(a.window(rank + 1, 0, whole * size * each), [*a.shape[:-1], whole, size * each])
    middle = [size] * (size > 1)  # with none, the next axis is the one to split
    right = steps.reshaped(b.window(rank, 0, whole * size), [*b.shape[:rank], whole, *middle, *b.shape[rank + 1 :]])
    total = steps.reduced(
        "add", product(steps, left.transposed([*range(rank), rank + 1, rank, rank + 2]), right), [rank]
    )
    if not (rest := length - whole * size):
        return total
    last = product(steps, a.window(rank + 1, whole * size * each, rest * each), b.window(rank, whole * size, rest))
    return apply("add", a.dtype, total, last)


def _start(steps: Steps, x: Array) -> list[int | Buffer]:
    """The buffer, the offset, and a buffer that holds the part of the offset that is known only at run time."""
    assert x.view.buffer is not None
    later = [Array(x.shape, shift).restrided((), lambda strides: ()) for shift in x.element.operands]
    return [x.view.buffer, x.view.offset, steps.buffer(later[0] if later else constant(np.zeros((), "int64")))]


def _tiled(steps: Steps, a: Array, b: Array) -> Array:
    *stack, m, k = a.shape
    rank, n = len(stack), b.shape[-1]
    c, (rows, columns) = empty((*stack, m, n), a.dtype), tile_shape(a.dtype, target().vector_bytes)
    rows, columns = min(rows, m), columns if n >= columns else min(columns // 2, n)  # an odd width over a vector spills
    left, right, result = a.view.strides, b.view.strides, c.view.strides
    arguments = [*_start(steps, a), *_start(steps, b), *_start(steps, c), m, n, k, *left[-2:], right[-1]]
    arguments += [x for pair in zip(b.shape[rank:-1], right[rank:-1], strict=True) for x in pair]
    arguments += [x for group in zip(stack, left, right, result, strict=False) for x in group]
    kernel = ProductKernel(a.dtype, rows, columns, rank, len(b.shape) - rank - 1, right[-1] == 1)
    count, writes = prod(stack) * -(-m // (rows * BLOCK)) * -(-n // columns), buffers_of([c.element])
    reads = {x for x in arguments if isinstance(x, Buffer)} - writes
    steps.items.append(Call(kernel, arguments, count, c.size * k // 8, True, reads, writes))
    return c


def _padded(steps: Steps, x: Array, pads: Sequence[tuple[int, int]]) -> Array:
    """Dense, with zeros before and after each axis."""
    if not any(map(any, pads)):
        return steps.dense(x)
    shape = tuple(n + low + high for n, (low, high) in zip(x.shape, pads, strict=True))
    inside = result = steps.stored(number(0, x.dtype).stretched(shape))
    for axis, (n, (low, _)) in enumerate(zip(x.shape, pads, strict=True)):
        inside = inside.window(axis, low, n)
    steps.assign(inside, x)
    return result


def _viewed(x: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """A dense array's memory, from its start, with other strides. They must stay inside it."""
    require(0 in shape or sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True)) < x.size)
    shifts = [Array(x.shape, y).restrided((), lambda old: (0,) * len(shape)).element for y in x.element.operands]
    return Array(tuple(shape), Expression("load", x.dtype, shifts, x.view._replace(strides=tuple(strides))))


def _times(strides: Shape, factors: Shape) -> list[int]:
    return [stride * factor for stride, factor in zip(strides, factors, strict=True)]


def conv(steps: Steps, op: Conv | ConvInputGrad, x: Array, w: Array, pads: Sequence[tuple[int, int]]) -> Array:
    x = _padded(steps, x, [(0, 0), (0, 0), *pads])
    (batch, channels, *image), (maps, _, *kernel), strides = x.shape, w.shape, dense_strides(x.shape)
    out = [(n - (k - 1) * d - 1) // s + 1 for n, k, d, s in zip(image, kernel, op.dilation, op.stride, strict=True)]
    require(w.shape[1] == channels and min(out) > 0)
    taps, moves = [*strides[:2], *_times(strides[2:], op.dilation)], _times(strides[2:], op.stride)
    if max(op.stride) == 1:
        # The windows along the flattened image, straight from memory. Those that wrap round an edge are not used.
        length = sum(_times(tuple(moves), tuple(n - 1 for n in out))) + 1
        windows = _viewed(x, [batch, channels, *kernel, length], [*taps, 1])
    else:
        windows = steps.stored(_viewed(x, [batch, channels, *kernel, *out], [*taps, *moves]))
        windows, moves = steps.reshaped(windows, [batch, w.size // max(maps, 1), prod(out)]), [*dense_strides((*out,))]
    if not x.size or not w.size:
        return number(0, x.dtype).stretched((batch, maps, *out))
    filters = steps.reshaped(steps.dense(w), [1, maps, w.size // maps])
    y = steps.dense(product(steps, filters.stretched((batch, *filters.shape[1:])), windows))
    return _viewed(y, [batch, maps, *out], [*dense_strides(y.shape)[:2], *moves])


def input_gradient(
    steps: Steps, op: ConvInputGrad, g: Array, w: Array, pads: Sequence[tuple[int, int]], image: Sequence[int]
) -> Array:
    (batch, maps, *out), (_, channels, *kernel), rank = g.shape, w.shape, op.rank
    if not g.size or not w.size or 0 in image:
        return number(0, g.dtype).stretched((batch, channels, *image))
    require(w.shape[0] == maps)
    margins = [
        ((k - 1) * d - low, (k - 1) * d - high) for k, d, (low, high) in zip(kernel, op.dilation, pads, strict=True)
    ]
    if max(op.stride) == 1 and min(map(min, margins)) >= 0 and prod(image) <= 1.3 * prod(out):
        # A convolution with the mirrored filters, since little of it is spent on the margins.
        for axis, k in enumerate(kernel, 2):
            w = w.window(axis, k - 1, k, -1)
        return conv(steps, op, g, w.transposed([1, 0, *range(2, rank + 2)]), margins)
    filters = steps.dense(steps.reshaped(w, [1, maps, w.size // maps]).transposed([0, 2, 1]))
    windows = product(
        steps, filters.stretched((batch, *filters.shape[1:])), steps.reshaped(g, [batch, maps, prod(out)])
    )
    wider = (batch, channels, *(n + low + high for n, (low, high) in zip(image, pads, strict=True)))
    x, strides, shape = (
        steps.stored(number(0, g.dtype).stretched(wider)),
        dense_strides(wider),
        [batch, channels, *kernel, *out],
    )
    places = _viewed(x, shape, [*strides[:2], *_times(strides[2:], op.dilation), *_times(strides[2:], op.stride)])
    steps.assign(places, steps.reshaped(windows, shape), "add", tuple(range(2, rank + 2)))
    for axis, (n, (low, _)) in enumerate(zip(image, pads, strict=True), 2):
        x = x.window(axis, low, n)
    return x


def filter_gradient(
    steps: Steps, op: ConvFilterGrad, x: Array, g: Array, pads: Sequence[tuple[int, int]], kernel: Sequence[int]
) -> Array:
    """With the channels last, a row of a window is one run of memory."""
    (batch, channels, *_), (_, maps, *out), rank = x.shape, g.shape, op.rank
    if not x.size or not g.size:
        return number(0, x.dtype).stretched((maps, channels, *kernel))
    require(g.shape[0] == batch)
    x = _padded(steps, x.transposed([0, *range(2, rank + 2), 1]), [(0, 0), *pads, (0, 0)])
    first, *spatial, _ = dense_strides(x.shape)
    outer = rank - (op.dilation[-1] == 1)
    stack, row = kernel[:outer], prod(kernel[outer:]) * channels
    strides = [*_times((*spatial,), op.dilation)[:outer], first, *_times((*spatial,), op.stride), 1]
    windows = _viewed(x, [*stack, batch, *out, row], strides)
    left = steps.reshaped(steps.dense(g.transposed([1, 0, *range(2, rank + 2)])), [*[1] * outer, maps, g.size // maps])
    total = product(steps, left.stretched((*stack, *left.shape[-2:])), windows)
    total = steps.reshaped(total.transposed([outer, *range(outer), outer + 1]), [maps, *kernel, channels])
    return total.transposed([0, rank + 1, *range(1, rank + 1)])
