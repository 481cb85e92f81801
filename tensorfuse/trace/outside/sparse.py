"""Products with SciPy's sparse matrices, on the engine. A matrix's parts are read as any other arrays are."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.operands import asarray, differ, unwrapped
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._indexing import add_at


def product(matrix: Any, name: str, args: Sequence[object], options: Mapping[str, object]) -> Array | None:
    """What the method gives, if it is a product with a dense vector or matrix."""
    is_old = any(base.__name__ == "spmatrix" for base in matrix.__class__.__mro__) and not _is_array(matrix)
    names = ("dot", "__matmul__", "__rmatmul__", *(("__mul__", "__rmul__") if is_old else ()))
    if name not in names or options or len(args) != 1 or type(args[0]) not in (Array, np.ndarray):
        return None
    x, shape, from_left = asarray(args[0]), unwrapped(matrix.shape), name.startswith("__r")
    dtype = np.result_type(matrix.dtype, x.dtype)
    if matrix.format not in _FORMATS or len(shape) != 2 or x.ndim not in (1, 2) or dtype.kind == "b":
        return None
    if x.dtype == "float16":  # for which SciPy has rules of its own
        return None
    x, (m, n) = (x.T, shape[::-1]) if from_left else (x, shape)
    if differ(x.shape[0], n):
        raise ValueError(f"matmul: dimension mismatch between a sparse matrix of shape {shape} and {args[0].shape}")  # type: ignore[attr-defined]
    if type(x.shape[0]) is not int:
        x = x.reshape(n, *x.shape[1:])
    y = xp.zeros((m, *x.shape[1:]), dtype)
    _FORMATS[matrix.format](y, matrix, x.astype(dtype), from_left)
    return y.T if from_left else y


def _is_array(matrix: object) -> bool:
    """Before SciPy 1.11 an array is a matrix too."""
    return any(base.__name__.endswith("sparray") for base in matrix.__class__.__mro__)


def _along(values: Array, x: Array) -> Array:
    return values.astype(x.dtype)[(..., *[None] * (x.ndim - 1))]


def _coordinates(y: Array, matrix: Any, x: Array, transposed: bool) -> None:
    rows, columns = (matrix.col, matrix.row) if transposed else (matrix.row, matrix.col)
    add_at(y, rows, _along(matrix.data, x) * x[columns])


def _compressed(y: Array, matrix: Any, x: Array, transposed: bool) -> None:
    minor, starts = matrix.indices, matrix.indptr
    steps = xp.zeros(len(minor) + 1, starts.dtype)
    add_at(steps, starts[1:], asarray(1))
    major = xp.cumsum(steps[:-1], dtype=starts.dtype)
    rows, columns = (major, minor) if (matrix.format == "csr") != transposed else (minor, major)
    add_at(y, rows, _along(matrix.data, x) * x[columns])


def _diagonals(y: Array, matrix: Any, x: Array, transposed: bool) -> None:
    data, (m, n) = matrix.data, (len(x), len(y)) if transposed else (len(y), len(x))
    for k, offset in enumerate(unwrapped(matrix.offsets).tolist()):
        start, stop = max(offset, 0), min(m + offset, n, data.shape[1])
        if start < stop:
            columns, rows = slice(start, stop), slice(start - offset, stop - offset)
            y[columns if transposed else rows] += _along(data[k, columns], x) * x[rows if transposed else columns]


_FORMATS = {"csr": _compressed, "csc": _compressed, "coo": _coordinates, "dia": _diagonals}
