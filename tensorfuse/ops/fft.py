"""Fourier transforms, in single or double precision.

The real ones are over every axis but the first. Their spectrum is a real array whose last axis, of length 2,
holds the real and imaginary parts.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from math import prod
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import Type
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.primitive import Dims, Primitive, SameShape, Shapes
from tensorfuse.ops.shape import by_merging, iota
from tensorfuse.ops.traits import Trait

_EMPTY = "A Fourier transform needs at least one point along each axis"


@dataclass(frozen=True)
class RFFT(Primitive):
    """``numpy.fft.rfftn`` over axes 1 and up: (batch, ..., n) becomes (batch, ..., n // 2 + 1, 2)."""

    name = "rfft"
    linear = (0,)

    def types(self, x: Variable) -> Type:
        return tensor_type(x.dtype, (False,) * (x.ndim + 1))

    def shape(self, s: Shapes, x: Variable) -> Dims:
        sizes = s.of(x)
        for n in sizes[1:]:
            s.require(n > 0, _EMPTY)
        return (*sizes[:-1], sizes[-1] // 2 + 1, 2)

    def compute(self, x: Array) -> Array:
        library = import_module("scipy.fft")
        z = np.ascontiguousarray(library.rfft(x) if x.ndim == 2 else library.rfftn(x, axes=range(1, x.ndim)))
        return z[..., None].view(z.real.dtype)

    batch = by_merging(1)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        sizes = dims(node.inputs[0])
        n = as_size(sizes[-1])
        return [IRFFT()(g / _multiplicity(n, g.dtype), n) * cast(prod(sizes[1:]), g.dtype)]


@dataclass(frozen=True)
class IRFFT(Primitive):
    """``numpy.fft.irfftn`` over axes 1 and up, so divided by the number of points.

    Operands: a spectrum (batch, ..., n // 2 + 1, 2), and the size n; the result is (batch, ..., n). The spectrum need
    not be Hermitian: the last axis is transformed last, and its imaginary parts at frequencies 0 and n / 2 are ignored.
    """

    name = "irfft"
    linear = (0,)

    def types(self, x: Variable, n: Variable) -> Type:
        return tensor_type(x.dtype, (False,) * (x.ndim - 1))

    def shape(self, s: Shapes, x: Variable, n: Variable) -> Dims:
        *leading, kept, parts = s.of(x)
        length = s.value(n)
        for size in (*leading[1:], length):
            s.require(size > 0, _EMPTY)
        s.same(parts, 2, "A spectrum's last axis holds the real and imaginary parts, so its length and 2")
        s.same(kept, length // 2 + 1, "The number of frequencies given, and the number that the result needs,")
        return (*leading, length)

    def compute(self, x: Array, n: Any) -> Array:
        pairs = x if x.strides[-1] == x.itemsize else np.ascontiguousarray(x)
        z = pairs.view(np.promote_types(x.dtype, "complex64"))[..., 0]
        library, shape = import_module("scipy.fft"), (*x.shape[1:-2], int(n))
        return library.irfft(z, *shape) if z.ndim == 2 else library.irfftn(z, shape, range(1, z.ndim))

    batch = by_merging(1)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [RFFT()(g) * (_multiplicity(node.inputs[1], g.dtype) / cast(prod(dims(g)[1:]), g.dtype))]

    def sizes(self, node: Apply) -> Sequence[int]:
        return (1,)


def _multiplicity(n: Variable, dtype: str) -> Variable:
    """As a column: 2 for a frequency that also stands for its mirror image, else 1."""
    frequency = iota(n // 2 + 1)
    return dimshuffle(cast(E.switch(E.eq(frequency, 0) | E.eq(2 * frequency, n), 1, 2), dtype), (0, "x"))


@dataclass(frozen=True)
class FFT(SameShape):
    """``numpy.fft.fft`` of a complex array along the last axis; or its ``inverse``, so divided by the length."""

    name = "fft"
    traits = Trait.BY_ROWS
    linear = (0,)
    inverse: bool = False

    def shape(self, s: Shapes, x: Variable, *others: Variable) -> Dims:
        s.require(s.of(x)[-1] > 0, _EMPTY)
        return s.of(x)

    def compute(self, x: Array) -> Array:
        return getattr(import_module("scipy.fft"), "ifft" if self.inverse else "fft")(x)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [self(g)]  # the matrix is symmetric
