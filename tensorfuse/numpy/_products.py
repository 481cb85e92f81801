"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._composites import traced
from tensorfuse.numpy._core import layout
from tensorfuse.numpy._core.array import Array, ArrayLike, Length, entangle, new
from tensorfuse.numpy._core.lifting import through
from tensorfuse.numpy._core.operands import (
    asarray,
    broadcast_shapes,
    differ,
    in_dtype,
    is_array,
    result_type,
    unwrapped,
)
from tensorfuse.numpy._core.table import implements, xp
from tensorfuse.numpy._views import long_windows
from tensorfuse.ops.elemwise import cast
from tensorfuse.routines import products as routines
from tensorfuse.tensor import arrays as spellings
from tensorfuse.tensor import contraction, products


def _product(function: Callable[..., Variable], a: Array, b: Array, *args: Any) -> Variable:
    kind = result_type(a, b)
    working = np.dtype("int64") if kind == bool else kind
    return cast(function(in_dtype(a, working), in_dtype(b, working), *args), kind)


def _check_pair(name: str, a: Array, b: Array) -> None:
    if differ(a.shape[-1], b.shape[-2 if b.ndim > 1 else 0]):
        raise ValueError(f"{name}: shapes {a.shape} and {b.shape} not aligned: a mismatch in the core dimension")


@implements(order="own")
def dot(a: ArrayLike, b: ArrayLike, out: None = None) -> Array:
    a, b = asarray(a), asarray(b)
    if not a.ndim or not b.ndim:
        return a * b
    _check_pair("dot", a, b)
    return new(_product(products.dot, a, b), (*a.shape[:-1], *b.shape[:-2], *b.shape[1:][-1:]))


@implements("linalg.matmul", order="own")
def matmul(x1: ArrayLike, x2: ArrayLike, /, out: None = None, *, dtype: Any = None) -> Array:
    a, b = (asarray(xp.asarray(x, dtype)) for x in (x1, x2))
    if not a.ndim or not b.ndim:
        raise ValueError(
            f"matmul: an operand does not have enough dimensions: {a.shape} and {b.shape}. Use * to scale."
        )
    _check_pair("matmul", a, b)
    if (found := long_windows(a)) and a.ndim == 2 and found[0].ndim == b.ndim == 1:
        return xp.correlate(found[0], b.conj(), "valid")
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:])
    ordered = all(x.ndim < 3 or layout.is_row_major(x.shape[:-2], x._strides and x._strides[:-2]) for x in (a, b))
    if a.ndim <= 2 < b.ndim and _is_wide(b, a.shape[0] if a.ndim == 2 else 1):
        rows = xp.matmul(a[(None,) * (b.ndim - a.ndim)], b)
        return rows if a.ndim == 2 else xp.copy(rows[..., 0, :])
    return new(_product(products.matmul, a, b), shape, ordered or None)


def _is_wide(stack: Array, rows: Length) -> bool:
    """Whether its matrices are better multiplied one by one than copied side by side for a single product."""
    columns = stack.shape[-1]
    return type(rows) is int and type(columns) is int and columns >= max(rows, 64)


@implements("linalg.vecdot")
def vecdot(x1: ArrayLike, x2: ArrayLike, /, out: None = None, *, axis: int = -1) -> Array:
    return traced(routines.vecdot)(x1, x2, axis)


@implements()
def matvec(x1: ArrayLike, x2: ArrayLike, /, out: None = None) -> Array:
    return xp.matmul(x1, asarray(x2)[..., None])[..., 0]


@implements()
def vecmat(x1: ArrayLike, x2: ArrayLike, /, out: None = None) -> Array:
    return xp.matmul(asarray(x1).conj()[..., None, :], x2)[..., 0, :]


@implements(order="own")
def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> Array:
    return xp.asarray(through(lambda: _product(products.tensordot, asarray(a), asarray(b), unwrapped(axes))))


@implements()
def kron(a: ArrayLike, b: ArrayLike) -> Array:
    return through(spellings.kron, asarray(a), asarray(b))


@implements(order="?")
def einsum(*operands: Any, out: None = None, dtype: Any = None, optimize: Any = False) -> Array:
    """Pairs are contracted in the order that keeps them small, whatever ``optimize`` says."""
    subscripts, given = (operands[0], operands[1:]) if isinstance(operands[0], str) else contraction.spelt(operands)
    arrays = [xp.asarray(x, dtype) for x in given]
    result = through(contraction.contracted, subscripts, arrays, [x.shape for x in arrays])
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    if len(arrays) == 1 and result.ndim and (set(left) <= set(right) if arrow else result.ndim == arrays[0].ndim):
        entangle(result, arrays[0])  # NumPy gives a view
    return result


@implements()
def einsum_path(*operands: Any, optimize: Any = "greedy") -> Any:
    return np.einsum_path(*(np.broadcast_to(0, x.shape) if is_array(x) else x for x in operands), optimize=optimize)
