"""What ``linalg``, ``nlinalg`` and ``slinalg`` share: operands, stacks of any rank, signs and norms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.traversal import as_list
from tensorfuse.graph.types import DISCRETE_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops import linalg as L
from tensorfuse.ops.axes import dims, dimshuffle, pad_left, restore_axes, with_pattern
from tensorfuse.ops.constants import as_tensor, constant, upcast
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import concat
from tensorfuse.ops.matrices import is_complex, mirrored
from tensorfuse.ops.reduce import ArgMax, reduce
from tensorfuse.ops.shape import broadcast, iota, reshape, zeros
from tensorfuse.routines import products
from tensorfuse.tensor.front import xp


def inexact(x: TensorLike) -> Variable:
    """In a dtype that LAPACK has."""
    x = as_tensor(x)
    return cast(x, "float64" if x.dtype in DISCRETE_DTYPES else upcast(x.dtype, "float32"))


def matrices(x: TensorLike, function: str) -> Variable:
    x = as_tensor(x)
    if x.ndim < 2:
        raise np.linalg.LinAlgError(f"{function} needs a matrix or a stack of matrices; got {x}, with {x.ndim} axes.")
    return inexact(x)


class _NotAMatrix(TypeError, AssertionError):
    """Theano checks these ranks with ``assert``."""


def matrix(x: TensorLike, function: str, ranks: Sequence[int] = (2,)) -> Variable:
    x = as_tensor(x)
    if x.ndim not in ranks:
        wanted = "a vector or a matrix" if 1 in ranks else "a matrix"
        raise _NotAMatrix(f"{function} needs {wanted}; got {x}, with {x.ndim} axes. tensor.linalg takes stacks.")
    return x


def square(x: Variable, function: str) -> Variable:
    message = f"{function} needs a square matrix, and '{x}' is not square."
    return Check("ValueError", message)(x, E.eq(*dims(x)[-2:]))


def symmetric(x: Variable, lower: bool, function: str) -> Variable:
    """The matrix that one triangle of ``x`` stands for."""
    return mirrored(square(x, function), lower)


def on_stacks(op: Callable[..., Any], *operands: Variable) -> list[Variable]:
    """``op``, which takes matrices or stacks of rank 3, on stacks of any rank whose leading axes broadcast."""
    rank, dtype = max(x.ndim for x in operands), upcast(*(x.dtype for x in operands))
    stacks = [pad_left(cast(x, dtype), rank) for x in operands]
    batch = [next((n for x in stacks if (n := dims(x)[axis]) != 1), 1) for axis in range(rank - 2)]
    if len(stacks) > 1 and batch:
        stacks = [broadcast(x, (*batch, *dims(x)[-2:])) for x in stacks]
    if rank <= 3:
        return as_list(op(*stacks))
    results = as_list(op(*(reshape(x, (prod(batch), *dims(x)[-2:])) for x in stacks)))
    return [reshape(y, (*batch, *dims(y)[1:])) for y in results]


def solve(op: Callable[..., Any], a: Variable, b: Variable) -> Variable:
    """``b`` may be one vector."""
    if b.ndim > 1:
        return on_stacks(op, a, b)[0]
    (x,) = on_stacks(op, a, dimshuffle(b, (0, "x")))
    return dimshuffle(x, range(x.ndim - 1))


def phases(vectors: Variable) -> Variable:
    """A row of the factors that make each column's first element within 1% of its largest real and positive.

    The margin is for elements that tie, which rounding would put in a different order on each engine.
    """
    axis, (*batch, _, k) = vectors.ndim - 2, dims(vectors)
    padded = concat([vectors, zeros((*batch, 1, k), vectors.dtype)], axis)  # a column may be empty
    size = abs(padded)
    large = size >= reduce("max", size, [axis], keepdims=True) * constant(0.99, size.dtype)
    first = restore_axes(ArgMax(axis)(cast(large, "int32")), [axis])
    here = E.eq(dimshuffle(iota(dims(padded)[axis]), (0, "x")), first)
    pivot = reduce("sum", E.switch(here, padded, 0), [axis], keepdims=True)
    factors = E.conj(pivot) / abs(pivot) if is_complex(pivot) else E.sgn(pivot)
    return with_pattern(factors, (*vectors.broadcastable[:-2], True, False))


def completed(columns: Variable) -> Variable:
    """Orthonormal columns, and then enough others for a basis. Those depend only on the first, not on the engine."""
    return concat([columns, L.Complement()(columns)], columns.ndim - 1)


def order_of_norm(order: str | float) -> Any:
    return float(order) if isinstance(order, str) and order in ("inf", "-inf") else order


def vector_norm(x: Variable, order: str | float | None, axes: Sequence[int]) -> Variable:
    return products.vector_norm(xp, x, 2 if order is None else order_of_norm(order), axes, False)


def matrix_norm(x: Variable, order: str) -> Variable:
    """Over the last two axes."""
    order, rows = order_of_norm(order), x.ndim - 2
    if order in (None, "fro", "f"):
        return vector_norm(x, 2, [rows, rows + 1])
    if order in (2, -2, "nuc"):
        sizes = on_stacks(L.SVD(), inexact(x))[1]
    elif order in (1, -1, np.inf, -np.inf):
        sizes = abs(x).sum(axis=rows if order in (1, -1) else rows + 1)
    else:
        raise ValueError(
            f"Invalid norm order {order!r} for the matrix {x}. Use 'fro', 'nuc', or 1, 2, inf of any sign."
        )
    return reduce("sum" if order == "nuc" else "max" if order > 0 else "min", sizes, [rows])
