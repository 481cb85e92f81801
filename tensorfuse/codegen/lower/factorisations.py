"""Factorisations and solves. A failure gives NaN, which the plan's checks notice.

Threads share the matrices of a stack, or the blocks of a large one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tensorfuse.codegen.arrays import Array, Shape, apply, constant, empty, number, positions, require
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.kernels.elimination import SMALL, EliminationKernel
from tensorfuse.codegen.lengths import Length, at_most, estimate, fixed, fixed_length, product
from tensorfuse.codegen.lower import products
from tensorfuse.codegen.lower.lapack import At, call, failed, for_each
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.steps import Branch, Call

_BAND = 64


def _in_bands(rows: Array) -> Iterator[tuple[int, int, At]]:
    """A matrix's rows as units of work: their count, the rows in each, and where they start."""
    m, height = fixed_length(rows.shape[0]), _BAND
    for first, count, size in ((0, m // height, height), (m - m % height, 1, m % height)):
        if count and size:
            yield count, size, At(rows.window(0, first, size), size * rows.view.strides[0])


def _divide(steps: Steps, rows: Array, triangle: Array, form: bytes) -> None:
    """Solves a system for each of ``rows``, in place. ``form`` has the triangle and the diagonal, as Fortran's are."""
    n, one, letters = rows.shape[1], At(constant(np.ones((), rows.dtype))), [form[k : k + 1] for k in range(3)]
    for count, height, start in _in_bands(rows):
        given = [b"L", *letters, n, height, one, At(triangle), triangle.view.strides[0], start, rows.view.strides[0]]
        call(steps, "trsm", count, count * height * estimate(n * n) // 8, given)


def _part(x: Array, rows: slice, columns: slice) -> Array:
    for axis, each in enumerate((rows, columns)):
        start, stop, _ = each.indices(fixed_length(x.shape[axis]))
        x = x.window(axis, start, stop - start)
    return x


def _subtract_product(steps: Steps, target: Array, a: Array, b: Array) -> None:
    if a.size and b.size:
        steps.assign(target, apply("neg", a.dtype, products.product(steps, a, b, 0)), "add")


def _blocks(steps: Steps, a: Array) -> list[slice]:
    """Of the columns of one large matrix; or none. They follow from its size alone, so the bits do too."""
    if len(a.shape) > 2 or not at_most(steps.schedule.large_matrix, n := a.shape[0]):
        return []
    size = steps.schedule.factor_block
    return [slice(start, start + size) for start in range(0, fixed_length(n), size)]


def _unless(has_failed: Array, x: Array) -> Array:
    return apply("switch", x.dtype, has_failed, number(np.nan, x.dtype), x)


def _swapped(x: Array, is_complex: bool = False) -> Array:
    """Fortran reads our matrices as their transposes."""
    rank = len(x.shape) - is_complex
    return x.transposed([*range(rank - 2), rank - 1, rank - 2, *range(rank, len(x.shape))])


def cholesky(steps: Steps, a: Array) -> Array:
    n, rank = a.shape[-1], len(a.shape)
    require(a.shape[-2] == n)
    if not a.size:
        return a
    factor, status = steps.stored(a), empty((*a.shape[:-2], 1, 1), "int64")
    if blocks := _blocks(steps, a):
        has_failed = _cholesky_in_blocks(steps, factor, blocks)
    else:
        for_each(steps, "potrf", a, [b"U", n, factor, n, status])
        has_failed = failed(status)
    lower = apply("ge", "bool", positions(a.shape, rank - 2), positions(a.shape, rank - 1))
    return _unless(has_failed, apply("switch", a.dtype, lower, factor, number(0, a.dtype)))


def _cholesky_in_blocks(steps: Steps, a: Array, blocks: Sequence[slice]) -> Array:
    """In place; says whether it failed. Each block of columns first loses the product of those before it."""
    statuses = empty((len(blocks),), "int64")
    for k, own in enumerate(blocks):
        done, here, below = slice(own.start), slice(own.start, None), slice(own.stop, None)
        _subtract_product(steps, _part(a, here, own), _part(a, here, done), _swapped(_part(a, own, done)))
        width = (corner := _part(a, own, own)).shape[0]
        call(steps, "potrf", 1, width * width * width, [b"U", width, At(corner), a.shape[0], At(statuses.pick(k))])
        _divide(steps, _part(a, below, own), corner, b"UTN")
    return steps.reduced("maximum", failed(statuses), [0])


def _solve_in_blocks(steps: Steps, a: Array, b: Array, blocks: Sequence[slice]) -> Array:
    """The columns of ``a`` and then of ``b`` lie as rows. Those of ``b`` are eliminated along with the others."""
    (n, columns), every = fixed(b.shape), slice(None)
    both, statuses = empty((n + columns, n), a.dtype), empty((len(blocks),), "int64")
    pivots, x = At(empty((n,), "int64")), both.window(0, n, columns)
    steps.assign(both.window(0, 0, n), _swapped(a))
    steps.assign(x, _swapped(b))
    for k, own in enumerate(blocks):
        here, later = slice(own.start, None), slice(own.stop, None)
        width, height = (panel := _part(both, slice(own.start, min(own.stop, n)), here)).shape
        given: list[At | bytes | Length] = [height, width, At(panel), n, pivots, At(statuses.pick(k))]
        call(steps, "getrf", 1, panel.size * width, given)
        others = both.window(0, min(own.stop, n), n + columns - min(own.stop, n))
        for count, size, start in _in_bands(_part(others, every, here)):
            call(steps, "laswp", count, 8 * count * size * width, [size, start, n, 1, width, pivots, 1])
        _divide(steps, _part(others, every, own), panel, b"LNU")
        _subtract_product(steps, _part(others, every, later), _part(others, every, own), _part(both, own, later))
    _divide(steps, x, both, b"UNN")
    return _unless(steps.reduced("maximum", failed(statuses), [0]), _swapped(x))


def solve(steps: Steps, a: Array, b: Array, lower: bool | None = None) -> Array:
    """``lower`` says which triangle of ``a`` to read, if only one."""
    n, columns = b.shape[-2:]
    require(a.shape == (*b.shape[:-1], n))
    if not b.size:
        return b
    if lower is not None:
        x, triangle = steps.stored(b), b"U" if lower else b"L"
        one, form = constant(np.ones((), a.dtype)), [b"R", triangle, b"N", b"N"]
        if not _has_bands(a.shape[:-2], n, columns):
            for_each(steps, "trsm", a, [*form, columns, n, one, a, n, x, columns])
            return x
        matrix = At(Array.of(steps.buffer(a), a.shape))
        for count, width, start in _in_bands(_swapped(x)):
            call(
                steps,
                "trsm",
                count,
                count * width * fixed_length(a.size) // 8,
                [*form, width, n, At(one), matrix, n, start, columns],
            )
        return x
    if blocks := _blocks(steps, a):
        return _solve_in_blocks(steps, a, b, blocks)
    if not (at_most(n, SMALL) and at_most(columns, SMALL)):
        return _by_lapack(steps, a, b)
    # Small systems are solved here. If one is nearly singular, LAPACK says whether it is, as it would for NumPy.
    a, b, x, count = steps.dense(a), steps.dense(b), empty(b.shape, a.dtype), fixed_length(product(a.shape[:-2]))
    lanes = steps.schedule.vector_bytes // SIZES[a.dtype]
    lanes, flag = lanes if count >= lanes else 1, steps.buffer(steps.stored(number(True, "bool")))
    left, right, result = map(steps.buffer, (a, b, x))
    kernel, arguments = EliminationKernel(a.dtype, lanes), (left, right, result, flag, count, n, columns)
    cost, again = fixed_length(x.size * n * n) // lanes + 1, Steps(steps.schedule, steps.lines)
    steps.items.append(
        Call(kernel, arguments, -(-count // lanes), cost, True, {left, right, flag}, {result, flag}, steps.lines)
    )
    again.assign(x, _by_lapack(again, a, b))
    steps.items.append(Branch(flag, [], again.items, is_rare=True))
    return x


def solve_complex(steps: Steps, a: Array, b: Array) -> Array:
    require(a.shape == (*b.shape[:-2], b.shape[-3], 2))
    return _by_lapack(steps, a, b, True) if b.size else b


def _has_bands(stack: Shape, n: Length, columns: Length) -> bool:
    """Whether threads share the right-hand sides of one system."""
    return not stack and estimate(n) >= _BAND // 2 and estimate(columns) >= 2 * _BAND


def _by_lapack(steps: Steps, a: Array, b: Array, is_complex: bool = False) -> Array:
    *stack, n, columns = b.shape[: len(b.shape) - is_complex]
    factors, x = (steps.stored(_swapped(each, is_complex)) for each in (a, b))
    pivots, status = empty((*stack, n), "int64"), empty((*stack, *[1] * (2 + is_complex)), "int64")
    if _has_bands(tuple(stack), n, columns):
        call(steps, "getrf", 1, a.size * n, [n, n, At(factors), n, At(pivots), At(status)], is_complex)
        for count, width, start in _in_bands(x):
            given: list[At | bytes | Length] = [b"N", n, width, At(factors), n, At(pivots), start, n, 0]
            call(steps, "getrs", count, count * width * fixed_length(a.size) // 4, given, is_complex)
    else:
        for_each(steps, "gesv", a, [n, columns, factors, n, pivots, x, n, status], is_complex)
    return _unless(failed(status), _swapped(x, is_complex))
