"""Matrix products, as calls of the tiled kernel."""

from __future__ import annotations

from math import prod

import numpy as np

from tensorfuse.backend.llvm.arrays import Array, Buffer, Expression, Shape, View, require
from tensorfuse.backend.llvm.jit import target
from tensorfuse.backend.llvm.steps import Call, Steps, apply, buffers_of, constant, empty
from tensorfuse.backend.llvm.tiles import BLOCK, DEPTH, ProductKernel, tile_shape

_FEW_TERMS = 512  # a product with no more multiplications than this is a nest
NARROW, _LONG = 4, 64  # so is one with so few columns and so many terms, whose vectors then run along those
_LARGE = 256  # with more terms and columns, it repays a copy of a left operand whose rows are scattered
_FEW_ROWS = 64  # do not repay a copy of the right operand
_UNITS = 16  # long sums are split until there are so many units of work for threads


def matmul(steps: Steps, a: Array, b: Array) -> Array:
    shape = a.shape[:-1] + b.shape[len(b.shape) - (len(b.shape) > 1) :]
    a = a.transposed(["x", 0]) if len(a.shape) == 1 else a
    b = b.transposed([0, "x"]) if len(b.shape) == 1 else b
    rank = len(a.shape) - 2
    require(a.shape[:rank] == b.shape[:rank] and a.shape[-1] == b.shape[-2])
    if min(*b.shape[rank:]) > _LARGE and a.shape[rank] > 1:
        scattered = a.is_strided and a.view.strides[-1] != 1 and all(a.view.strides[:rank])
        a = steps.stored(a) if scattered or not a.is_strided else a
    return steps.reshaped(product(steps, a, b, rank), shape)


def product(steps: Steps, a: Array, b: Array, rank: int) -> Array:
    """(*stack, *rows, *inner) by (*stack, *inner, n) is (*stack, *rows, n). The stack has ``rank`` axes."""
    n_inner = len(b.shape) - rank - 1
    outer, n = a.shape[: len(a.shape) - n_inner], b.shape[-1]
    m, k = prod(outer[rank:]), prod(b.shape[rank:-1])
    narrow = 1 < n <= NARROW < m and k >= _LONG and a.is_strided and 1 in a.view.strides[len(outer) :]
    if narrow and b.order[-1:] == (len(b.shape) - 1,):
        b = steps.stored(b, (*range(rank), len(b.shape) - 1, *range(rank, len(b.shape) - 1)))
    if narrow or a.dtype[0] != "f" or 1 in (m, n) or m * n * k <= _FEW_TERMS or not a.size:
        a, b = (steps.strided(x) if reused > 1 else x for x, reused in ((a, n), (b, m)))
        left = a.transposed([*range(len(a.shape)), "x"])
        right = b.transposed([*range(rank), *"x" * (len(outer) - rank), *range(rank, len(b.shape))])
        return steps.reduced("add", apply("mul", a.dtype, left, right), range(len(outer), len(a.shape)))
    a, b, (rows, columns) = steps.strided(a), steps.strided(b), tile_shape(a.dtype, target().vector_bytes)
    rows, columns = min(rows, m), columns if n >= columns else min(columns // 2, n)  # an odd width over a vector spills
    units = prod(outer[:rank]) * -(-m // (rows * BLOCK)) * -(-n // columns)
    # No more than DEPTH partial sums are added one after another, which bounds the rounding error.
    parts = max(min(k // DEPTH, _UNITS // units), -(-k // DEPTH**2))
    if parts > 1:
        return _in_parts(steps, a, b, rank, parts)
    return _tiled(steps, a, steps.reshaped(b, (*outer[:rank], k, n)), outer, (rows, columns), units)


def _in_parts(steps: Steps, a: Array, b: Array, rank: int, parts: int) -> Array:
    """The first inner axis in fixed parts, which are one more axis of the stack. Their results are then added up."""
    length, at = b.shape[rank], len(a.shape) - (len(b.shape) - rank - 1)
    size = -(-length // parts)
    whole, rest = divmod(length, size)

    def split(x: Array, axis: int) -> Array:
        middle = [size] * (size > 1)  # with none, the next axis is the one to split
        x = steps.reshaped(x.window(axis, 0, whole * size), [*x.shape[:axis], whole, *middle, *x.shape[axis + 1 :]])
        return x.transposed([*range(rank), axis, *range(rank, axis), *range(axis + 1, len(x.shape))])

    total = steps.reduced("add", product(steps, split(a, at), split(b, rank), rank + 1), [rank])
    if not rest:
        return total
    last = product(steps, a.window(at, whole * size, rest), b.window(rank, whole * size, rest), rank)
    return apply("add", a.dtype, total, last)


def _start(steps: Steps, x: Array) -> list[int | Buffer]:
    """The buffer, the offset, and a buffer that holds the part of the offset that is known only at run time."""
    assert x.view.buffer is not None
    later = [Array(x.shape, shift).restrided((), lambda strides: ()) for shift in x.element.operands]
    return [x.view.buffer, x.view.offset, steps.buffer(later[0] if later else constant(np.zeros((), "int64")))]


def _spacing(steps: Steps, shape: Shape, strides: Shape) -> int | Buffer:
    """Of the positions along some axes: one stride if they are evenly spaced, and else a table of their offsets."""
    offsets = Array(shape, Expression("index", "int64", view=View(None, 0, strides)))
    flat = offsets.reshaped((offsets.size,))
    return steps.buffer(offsets) if flat is None else flat.view.strides[0]


def _tiled(steps: Steps, a: Array, b: Array, outer: Shape, tile: tuple[int, int], units: int) -> Array:
    *stack, k, n = b.shape
    rank, c = len(stack), empty((*outer, n), a.dtype)
    left, right = a.view.strides, b.view.strides
    spacings = [
        _spacing(steps, a.shape[axes], left[axes]) for axes in (slice(rank, len(outer)), slice(len(outer), None))
    ]
    arguments = [*_start(steps, a), *_start(steps, b), *_start(steps, c), prod(outer[rank:]), n, k, *right[rank:]]
    arguments += [*spacings, *(x for group in zip(stack, left, right, c.view.strides, strict=False) for x in group)]
    tables = [isinstance(spacing, Buffer) for spacing in spacings]
    packs = right[-1] != 1 or prod(outer[rank:]) > _FEW_ROWS
    kernel = ProductKernel(a.dtype, *tile, rank, (tables[0], tables[1]), right[-1] == 1, packs)
    writes = buffers_of([c.element])
    reads = {x for x in arguments if isinstance(x, Buffer)} - writes
    steps.items.append(Call(kernel, arguments, units, c.size * k // 8, True, reads, writes))
    return c
