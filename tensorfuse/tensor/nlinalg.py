"""Theano's linear algebra after NumPy's."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorfuse import config, tensor
from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.types import DISCRETE_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops import linalg as L
from tensorfuse.ops.axes import with_pattern
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.matrices import in_double, is_complex
from tensorfuse.tensor import _matrices as M
from tensorfuse.tensor import linalg
from tensorfuse.tensor.theano_op import TheanoOp

__all__ = [
    "SVD",
    "AllocDiag",
    "Det",
    "Eig",
    "Eigh",
    "MatrixInverse",
    "MatrixPinv",
    "QRFull",
    "QRIncomplete",
    "TensorInv",
    "TensorSolve",
    "alloc_diag",
    "det",
    "diag",
    "eig",
    "eigh",
    "extract_diag",
    "lstsq",
    "matrix_dot",
    "matrix_inverse",
    "matrix_power",
    "norm",
    "pinv",
    "qr",
    "svd",
    "tensorinv",
    "tensorsolve",
    "trace",
]


def _like(result: Variable, x: Variable) -> Variable:
    """Theano gives these results the operand's dtype, even an integer one, where it truncates."""
    if x.dtype in DISCRETE_DTYPES:
        nearest = E.rint(result)  # 5.9999999 must be 6 on every engine
        result = E.switch(abs(result - nearest) <= abs(nearest) * 1e-9, nearest, result)
    return cast(result, x.dtype)


class MatrixInverse(TheanoOp):
    def build(self, x: TensorLike) -> Variable:
        x = M.matrix(x, "matrix_inverse")
        return _like(linalg.inv(x), x)


class MatrixPinv(TheanoOp):
    def build(self, x: TensorLike) -> Variable:
        x = M.matrix(x, "pinv")
        return _like(linalg.pinv(x), x)


class Det(TheanoOp):
    def build(self, x: TensorLike) -> Variable:
        x = M.matrix(x, "det")
        return _like(linalg.det(x), x)


class Eig(TheanoOp):
    """Eigenvalues and right eigenvectors. Of a real matrix, only their real parts: see ``linalg.eig``."""

    def build(self, x: TensorLike) -> list[Variable]:
        x = M.matrix(x, "eig")
        return list(linalg.eig(x)) if is_complex(x) else [_like(y, x) for y in L.Eig()(M.inexact(x))[::2]]


@dataclass(eq=False)
class Eigh(TheanoOp):
    """Ascending eigenvalues, and eigenvectors as columns whose largest element is positive, from one triangle."""

    __props__ = ("UPLO",)
    UPLO: str = "L"

    def build(self, x: TensorLike) -> list[Variable]:
        return list(linalg.eigh(M.matrix(x, "eigh"), self.UPLO))


@dataclass(eq=False)
class QRFull(TheanoOp):
    __props__ = ("mode",)
    mode: str

    def build(self, x: TensorLike) -> Any:
        return qr(x, self.mode)


class QRIncomplete(QRFull):
    """For the modes that have one result."""


@dataclass(eq=False)
class SVD(TheanoOp):
    __props__ = ("full_matrices", "compute_uv")
    full_matrices: bool = True
    compute_uv: bool = True

    def build(self, x: TensorLike) -> Any:
        return svd(x, self.full_matrices, self.compute_uv)


class lstsq(TheanoOp):
    """``lstsq()(x, y, rcond)`` gives the solution, the squared residuals, the rank and the singular values."""

    def build(self, x: TensorLike, y: TensorLike, rcond: float) -> list[Variable]:
        solution, residuals, rank, s = linalg.lstsq(in_double(as_tensor(x)), in_double(as_tensor(y)), rcond)
        return [solution if is_complex(solution) else cast(solution, config.floatX), residuals, rank, s]


@dataclass(eq=False)
class TensorInv(TheanoOp):
    __props__ = ("ind",)
    ind: int = 2

    def build(self, a: TensorLike) -> Variable:
        return tensorinv(a, self.ind)


@dataclass(eq=False)
class TensorSolve(TheanoOp):
    __props__ = ("axes",)
    axes: Sequence[int] | None = None

    def build(self, a: TensorLike, b: TensorLike) -> Variable:
        return tensorsolve(a, b, self.axes)


class AllocDiag(TheanoOp):
    """The square matrix with this vector on its diagonal."""

    def build(self, x: TensorLike) -> Variable:
        x = as_tensor(x)
        if x.ndim != 1:
            raise TypeError(f"AllocDiag needs a vector; got {x}, with {x.ndim} axes.")
        return with_pattern(tensor.diag(x), (False, False))


matrix_inverse, pinv, det, eig, alloc_diag = MatrixInverse(), MatrixPinv(), Det(), Eig(), AllocDiag()
tensorinv, tensorsolve = linalg.tensorinv, linalg.tensorsolve


def extract_diag(x: TensorLike) -> Variable:
    return tensor.diagonal(x)


def diag(x: TensorLike) -> Variable:
    """The diagonal of a matrix, or the diagonal matrix of a vector."""
    x = as_tensor(x)
    if x.ndim not in (1, 2):
        raise TypeError(f"diag needs a vector or a matrix; got {x}, with {x.ndim} axes.")
    return alloc_diag(x) if x.ndim == 1 else extract_diag(x)


def trace(X: Any) -> Variable:
    return extract_diag(X).sum()


def matrix_dot(*args: Any) -> Variable:
    """The product of the arguments, from left to right."""
    return functools.reduce(tensor.dot, args)


def matrix_power(M: Any, n: int) -> Variable:
    return linalg.matrix_power(M, n)


def eigh(a: TensorLike, UPLO: str = "L") -> list[Variable]:
    return Eigh(UPLO)(a)


def qr(a: TensorLike, mode: str = "reduced") -> Any:
    """As ``linalg.qr``; "full" and "economic" are NumPy's old modes."""
    parts = linalg.qr(M.matrix(a, "qr"), {"full": "reduced", "economic": "raw"}.get(mode, mode))
    return parts if mode == "r" else parts[0].T if mode == "economic" else list(parts)


def svd(a: TensorLike, full_matrices: Any = 1, compute_uv: Any = 1) -> Any:
    parts = linalg.svd(M.matrix(a, "svd"), full_matrices, compute_uv)
    return list(parts) if compute_uv else parts


def norm(x: TensorLike, ord: Any) -> Variable:
    """Of a vector or a matrix. The infinite orders may be written "inf" and "-inf"."""
    x = as_tensor(x)
    if x.ndim not in (1, 2):
        error = NotImplementedError if x.ndim else ValueError
        raise error(f"norm needs a vector or a matrix; got {x}, with {x.ndim} axes. linalg.norm takes an axis.")
    return M.vector_norm(x, ord, [0]) if x.ndim == 1 else M.matrix_norm(x, ord)
