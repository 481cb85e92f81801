"""Fourier transforms. The kernel takes a stack of short ones, so a long or lone one is folded into a matrix.

Lengths with a large prime factor, and the longest, go to SciPy.
"""

from __future__ import annotations

import math
from collections import Counter
from functools import lru_cache

import numpy as np

from tensorfuse.codegen.arrays import Array, Buffer, Shape, apply, constant, empty, number, replaced
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.kernels.fourier import COLUMNS, HALF, RADICES, REAL, ROWS, FourierKernel
from tensorfuse.codegen.kernels.frames import Routine
from tensorfuse.codegen.lengths import Length, at_most, estimate, fitting, fixed, fixed_length, product
from tensorfuse.codegen.lower import host
from tensorfuse.codegen.lower.graphs import Lowering
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.steps import Call, Store
from tensorfuse.graph import hints
from tensorfuse.graph.variable import Apply


def transform(t: Lowering, node: Apply, x: Array, *length: Array) -> Array | list[Array]:
    steps, name, (result,) = t.steps, node.op.name, host.results_of(t, node)
    shape = {"fft": x.shape[:-1], "rfft": x.shape, "irfft": result.shape}[name]
    axes = range(len(shape) - 1 if name == "fft" else 1, len(shape))
    if (
        not axes
        or 0 in shape
        or not all(_is_ours(steps, shape, axis, name != "fft" and axis == axes[-1]) for axis in axes)
    ):
        return host.by_rows(t, node, x, *length)
    if name == "fft":
        return _complex(steps, x, axes[0], node.op.inverse)
    x = _spectra(steps, x, result) if name == "rfft" else x
    for axis in axes[:-1]:
        x = _complex(steps, x, axis, name == "irfft")
    return x if name == "rfft" else _from_spectra(steps, x, result)


def _part(z: Array, k: int) -> Array:
    return z.window(last := len(z.shape) - 1, k, 1).transposed(range(last))


def _set(steps: Steps, z: Array, real: Array, imag: Array) -> None:
    shape = z.shape[:-1]
    steps.nest(shape, [Store(_part(z, k).element, x.stretched(shape).element) for k, x in enumerate([real, imag])])


def _is_ours(steps: Steps, shape: Shape, axis: int, is_real: bool) -> bool:
    """A number of points that moves from call to call would need new roots and passes each time."""
    if type(n := shape[axis]) is not int or not _passes(n):
        return False
    most = steps.schedule.longest_real if is_real else steps.schedule.longest_folded
    return n <= most or not _is_folded(steps, shape, axis)


def _is_folded(steps: Steps, shape: Shape, axis: int) -> bool:
    n, count = fixed_length(shape[axis]), estimate(product(replaced(shape, axis, 1)))
    return n > (steps.schedule.long_transform if count >= 4 else steps.schedule.lone_transform)


def _passes(n: int) -> dict[int, int]:
    """How many there are of each radix; or none."""
    found = Counter[int]()
    for radix in sorted(RADICES, reverse=True):
        while n % radix == 0:
            n //= radix
            found[radix] += 1
    return {radix: found[radix] for radix in RADICES if radix in found} if n == 1 else {}


@lru_cache(16)
def _roots(n: int, dtype: str, inverse: bool) -> hints.Array:
    """Each is a few quarter turns and an angle of at most an eighth, so that it is right to the last bit or so."""
    quarters = (8 * np.arange(n) + n) // (2 * n)
    roots = np.exp(0.5j * np.pi * (4 * np.arange(n) - quarters * n) / n) * np.array([1, 1j, -1, -1j, 1])[quarters]
    return np.stack([roots.real, roots.imag if inverse else -roots.imag], -1).astype(dtype)


def _spectra(steps: Steps, x: Array, result: Array) -> Array:
    if not _is_folded(steps, x.shape, last := len(x.shape) - 1):
        _call(steps, REAL, False, x, result, x.shape[last], product(x.shape[:last]))
        return result
    _set(steps, z := empty((*x.shape, 2), x.dtype), x, number(0, x.dtype))
    return _complex(steps, z, last, False).window(last, 0, result.shape[last])


def _from_spectra(steps: Steps, x: Array, result: Array) -> Array:
    if not _is_folded(steps, result.shape, last := len(result.shape) - 1):
        _call(steps, HALF, True, x, result, result.shape[last], product(result.shape[:last]))
        return result
    z, (n, half) = empty((*result.shape, 2), x.dtype), fixed([result.shape[last], x.shape[last]])
    mirrored = x.window(last, n - half, n - half, -1)
    steps.assign(z.window(last, 0, half), x)
    _set(steps, z.window(last, half, n - half), _part(mirrored, 0), apply("neg", x.dtype, _part(mirrored, 1)))
    ends = _part(z.window(last, 0, 2 - n % 2, n // 2), 1)  # NumPy ignores their imaginary parts
    steps.assign(ends, number(0, x.dtype).stretched(ends.shape))
    return _part(_complex(steps, z, last, True), 0)


def _folded(steps: Steps, z: Array, inverse: bool) -> Array:
    """Along the last axis: the columns of a matrix of the points, and after a turn by roots of unity its rows."""
    *stack, n = fixed(z.shape[:-1])
    rank, height = len(stack), next(m for m in range(math.isqrt(n), 0, -1) if not n % m)
    columns = _complex(steps, steps.reshaped(z, (*stack, height, n // height, 2)), rank, inverse)
    exponents = np.outer(range(height), range(n // height)).reshape(*[1] * rank, height, -1)
    turns = constant(_roots(n, z.dtype, inverse)[exponents])
    (a, b), (c, s) = ((_part(x, 0), _part(x, 1)) for x in (columns, turns))
    ac, bs, bc, as_ = (apply("mul", z.dtype, *pair) for pair in ((a, c), (b, s), (b, c), (a, s)))
    rows = empty(columns.shape, z.dtype, (*range(rank), rank + 1, rank, rank + 2))
    _set(steps, rows, apply("sub", z.dtype, ac, bs), apply("add", z.dtype, bc, as_))
    rows = rows.transposed([*range(rank), rank + 1, rank, rank + 2])
    return steps.reshaped(_complex(steps, rows, rank, inverse), z.shape)


def _complex(steps: Steps, z: Array, axis: int, inverse: bool) -> Array:
    """The result lies as ``z`` does, if that can be read where it is."""
    rank = len(z.shape) - 1
    if _is_folded(steps, z.shape[:-1], axis):
        order = [*range(axis), *range(axis + 1, rank), axis, rank]
        return _folded(steps, z.transposed(order), inverse).transposed([*map(order.index, range(rank + 1))])
    order = list(_part(z, 0).order or range(rank))
    count = product(z.shape[k] for k in order[order.index(axis) + 1 :])
    form = COLUMNS if at_most(2, count) else ROWS
    if form == ROWS:
        order, count = [*(k for k in order if k != axis), axis], product(replaced(z.shape[:-1], axis, 1))
    result = empty(z.shape, z.dtype, (*order, rank))
    source, target = (x.transposed([*order, rank]) for x in (z, result))
    _call(steps, form, inverse, source, target, z.shape[axis], count)
    return result


def _call(steps: Steps, form: str, inverse: bool, x: Array, result: Array, length: Length, count: Length) -> None:
    n, count, lanes = fixed_length(length), fixed_length(count), steps.schedule.vector_bytes // SIZES[x.dtype]
    while fitting(count, lanes) < lanes or form != COLUMNS and lanes > n:
        lanes //= 2
    x = x if x.is_dense and not x.element.operands else steps.stored(x)
    source, passes = x.view.buffer, _passes(n)
    target, roots = steps.buffer(result), steps.buffer(constant(_roots(n, x.dtype, inverse)))
    assert source is not None
    memory = Routine("machine", "reserve"), Routine("machine", "release")
    arguments: list[Length | Buffer | Routine] = [*memory, source, x.view.offset, target, roots, n, count]
    matrices = fixed_length(x.size) // (2 * n * count) if form == COLUMNS else 1
    units, kernel = matrices * -(-count // lanes), FourierKernel(x.dtype, lanes, form, inverse, tuple(passes))
    cost, reads = units * n * (10 + 3 * n.bit_length()), {source, roots}
    steps.items.append(
        Call(kernel, [*arguments, *passes.values()], units, cost, True, reads, {target}, steps.lines, may_fail=True)
    )
