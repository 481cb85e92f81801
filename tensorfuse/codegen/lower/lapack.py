"""Factorisations and solves, by the LAPACK that SciPy carries. A failure gives NaN, which the plan's checks notice.

Integers are passed in 64 bits. A LAPACK whose own have 32 reads and writes the low half, which comes first.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorfuse.codegen.arrays import Array, Buffer, apply, constant, empty, number, positions, require
from tensorfuse.codegen.builder import Builder
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.kernels.elementwise import cast
from tensorfuse.codegen.kernels.elimination import SMALL, EliminationKernel
from tensorfuse.codegen.kernels.frames import Given, Routine
from tensorfuse.codegen.lengths import Length, at_most, fixed_length, product
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.steps import Branch, Call


class FortranKernel(NamedTuple):
    """Calls a routine for each matrix of a stack. Every argument of Fortran's is a pointer."""

    kinds: tuple[str, ...]  # "array", or the dtype of a number

    def write(self, code: Builder, given: Given) -> None:
        routine, places = given.routine(), []
        for kind in self.kinds:
            if kind == "array":
                places.append((given.buffer(), given.number()))
            else:
                (place := code.alloc(kind)).store(cast(given.number(), kind))
                places.append((place, code.integer(0)))
        with code.loop(given.start, given.stop) as matrix:
            code.run(routine, [start.at(matrix.index * stride, "int8") for start, stride in places])


def _call(steps: Steps, library: str, name: str, a: Array, operands: Sequence[Array | bytes | Length]) -> None:
    """The arrays are stacks like ``a``, or scalars, and any may be overwritten."""
    kinds, stack = [], a.shape[:-2]
    arguments: list[Length | Buffer | Routine] = [Routine(library, ("s" if a.dtype == "float32" else "d") + name)]
    for x in operands:
        kinds.append("array" if isinstance(x, Array) else "uint8" if isinstance(x, bytes) else "int64")
        if isinstance(x, Array):
            arguments += [steps.buffer(x), product(x.shape[len(stack) :]) * SIZES[x.dtype] if x.shape else 0]
        else:
            arguments.append(ord(x) if isinstance(x, bytes) else x)
    kernel, used = FortranKernel(tuple(kinds)), {x for x in arguments if isinstance(x, Buffer)}
    steps.items.append(Call(kernel, arguments, product(stack), a.size * a.shape[-1], False, used, used, steps.lines))


def _unless_failed(status: Array, x: Array) -> Array:
    low_half = apply("and", "int64", status, number(2**32 - 1, "int64"))
    return apply("switch", x.dtype, apply("neq", "bool", low_half, number(0, "int64")), number(np.nan, x.dtype), x)


def _swapped(x: Array) -> Array:
    """Fortran reads our matrices as their transposes."""
    rank = len(x.shape)
    return x.transposed([*range(rank - 2), rank - 1, rank - 2])


def cholesky(steps: Steps, a: Array) -> Array:
    n, rank = a.shape[-1], len(a.shape)
    require(a.shape[-2] == n)
    if not a.size:
        return a
    factor, status = steps.stored(a), empty((*a.shape[:-2], 1, 1), "int64")
    _call(steps, "lapack", "potrf", a, [b"U", n, factor, n, status])
    lower = apply("ge", "bool", positions(a.shape, rank - 2), positions(a.shape, rank - 1))
    return _unless_failed(status, apply("switch", a.dtype, lower, factor, number(0, a.dtype)))


def solve(steps: Steps, a: Array, b: Array, lower: bool | None = None) -> Array:
    """``lower`` says which triangle of ``a`` to read, if only one."""
    n, columns = b.shape[-2:]
    require(a.shape == (*b.shape[:-1], n))
    if not b.size:
        return b
    if lower is not None:
        x, triangle = steps.stored(b), b"U" if lower else b"L"
        one = constant(np.ones((), a.dtype))
        _call(steps, "blas", "trsm", a, [b"R", triangle, b"N", b"N", columns, n, one, a, n, x, columns])
        return x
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


def _by_lapack(steps: Steps, a: Array, b: Array) -> Array:
    n, columns = b.shape[-2:]
    x, pivots, status = steps.stored(_swapped(b)), empty(b.shape[:-1], "int64"), empty((*a.shape[:-2], 1, 1), "int64")
    _call(steps, "lapack", "gesv", a, [n, columns, steps.stored(_swapped(a)), n, pivots, x, n, status])
    return _unless_failed(status, _swapped(x))
