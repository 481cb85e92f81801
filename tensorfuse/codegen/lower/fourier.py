"""Fourier transforms. A stack of short ones is computed here; long or lone ones, and large primes, go to SciPy."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache

import numpy as np

from tensorfuse.codegen.arrays import Array, Buffer, constant, empty, replaced
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.kernels.fourier import COLUMNS, HALF, RADICES, REAL, ROWS, FourierKernel
from tensorfuse.codegen.kernels.frames import Routine
from tensorfuse.codegen.lengths import Length, at_most, fitting, fixed_length, product
from tensorfuse.codegen.lower import host
from tensorfuse.codegen.lower.graphs import Lowering
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.steps import Call
from tensorfuse.graph import hints
from tensorfuse.graph.variable import Apply

_FEWEST = 4  # points, and transforms


def transform(t: Lowering, node: Apply, x: Array, *length: Array) -> Array | list[Array]:
    steps, name, (result,) = t.steps, node.op.name, host.results_of(t, node)
    real = {"fft": _real_part(x), "rfft": x, "irfft": result}[name]
    axes = range(len(real.shape) - 1 if name == "fft" else 1, len(real.shape))
    if not axes or not all(_is_ours(steps, real, axis) for axis in axes):
        return host.by_rows(t, node, x, *length)
    if name == "fft":
        return _complex(steps, x, axes[0], node.op.inverse)
    if name == "rfft":
        _call(steps, REAL, False, x, result, real.shape[-1], product(real.shape[:-1]))
        x = result
    for axis in axes[:-1]:
        x = _complex(steps, x, axis, name == "irfft")
    if name == "rfft":
        return x
    _call(steps, HALF, True, x, result, real.shape[-1], product(real.shape[:-1]))
    return result


def _real_part(z: Array) -> Array:
    return z.transposed(range(len(z.shape) - 1))


def _is_ours(steps: Steps, x: Array, axis: int) -> bool:
    """A number of points that moves from call to call would need new roots and passes each time."""
    n, others = x.shape[axis], product(replaced(x.shape, axis, 1))
    if type(n) is not int or not _FEWEST <= n <= steps.schedule.long_transform or not _passes(n):
        return False
    return at_most(_FEWEST, others)


def _passes(n: int) -> dict[int, int]:
    """How many there are of each radix; or none."""
    found = Counter[int]()
    for radix in sorted(RADICES, reverse=True):
        while n % radix == 0:
            n //= radix
            found[radix] += 1
    return {radix: found[radix] for radix in RADICES if radix in found} if n == 1 else {}


@lru_cache(32)
def _roots(n: int, dtype: str, inverse: bool) -> hints.Array:
    """Each is a few quarter turns and an angle of at most an eighth, so that it is right to the last bit or so."""
    quarters = (8 * np.arange(n) + n) // (2 * n)
    roots = np.exp(0.5j * np.pi * (4 * np.arange(n) - quarters * n) / n) * np.array([1, 1j, -1, -1j, 1])[quarters]
    return np.stack([roots.real, roots.imag if inverse else -roots.imag], -1).astype(dtype)


def _complex(steps: Steps, z: Array, axis: int, inverse: bool) -> Array:
    """The result lies as ``z`` does, if that can be read where it is."""
    rank = len(z.shape) - 1
    order = list(_real_part(z).order or range(rank))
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
