"""Small pieces of graph for matrices and stacks of them, in which the rules of ``linalg`` are written."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorfuse.graph.types import COMPLEX_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import dims, dimshuffle, pad_left, restore_axes, with_pattern
from tensorfuse.ops.constants import constant
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import slice_axis
from tensorfuse.ops.matmul import MatMul, swap_last
from tensorfuse.ops.primitive import Size
from tensorfuse.ops.reduce import reduce
from tensorfuse.ops.shape import broadcast, iota


def product(a: Variable, b: Variable) -> Variable:
    return MatMul()(a, b)


def identity_like(x: Variable) -> Variable:
    return with_pattern(broadcast(cast(on_diagonal(x), x.dtype), dims(x)), x.broadcastable)


def is_complex(x: Variable) -> bool:
    return x.dtype in COMPLEX_DTYPES


def in_double(x: Variable) -> Variable:
    return cast(x, "complex128" if is_complex(x) else "float64")


def is_finite(x: Variable) -> Variable:
    if is_complex(x):
        return is_finite(E.real(x)) & is_finite(E.imag(x))
    return abs(x) < constant(np.inf, "float32")


def all_finite(x: Variable) -> Variable:
    return reduce("all", is_finite(x))


def adjoint(x: Variable) -> Variable:
    return swap_last(E.conj(x) if is_complex(x) else x)


def significant(s: Variable, rcond: Any) -> Variable:
    """Which of the descending singular values are above ``rcond`` times the largest."""
    largest = reduce("sum", E.switch(E.eq(iota(dims(s)[-1]), 0), s, 0), [s.ndim - 1], keepdims=True)
    return s > largest * rcond


def _offsets(x: Variable) -> Variable:
    """Column minus row, for each place of ``x``'s matrices."""
    rows, columns = (with_pattern(iota(n), [flag]) for n, flag in zip(dims(x)[-2:], x.broadcastable[-2:], strict=True))
    return pad_left(dimshuffle(columns, ("x", 0)) - dimshuffle(rows, (0, "x")), x.ndim)


def on_diagonal(x: Variable) -> Variable:
    return E.eq(_offsets(x), 0)


def diagonal(x: Variable) -> Variable:
    """Of square matrices."""
    return reduce("sum", E.switch(on_diagonal(x), x, 0), [x.ndim - 1])


def triangle(x: Variable, lower: bool) -> Variable:
    return E.switch(_offsets(x) <= 0 if lower else _offsets(x) >= 0, x, 0)


def mirrored(x: Variable, lower: bool) -> Variable:
    """The symmetric (Hermitian) matrix that has this triangle of ``x``."""
    return E.switch(_offsets(x) <= 0 if lower else _offsets(x) >= 0, x, adjoint(x))


def as_row(w: Variable) -> Variable:
    return restore_axes(w, [w.ndim - 1])


def per_matrix(x: Variable) -> Variable:
    return restore_axes(x, [x.ndim, x.ndim + 1])


def smaller(m: Size, n: Size) -> Size:
    return min(m, n) if isinstance(m, int) and isinstance(n, int) else m if m is n else E.minimum(m, n)


def split_at(x: Variable, axis: int, k: Size) -> tuple[Variable, Variable]:
    return slice_axis(x, axis, 0, k), slice_axis(x, axis, k, dims(x)[axis] - k)
