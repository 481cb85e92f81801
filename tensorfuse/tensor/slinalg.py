"""Theano's linear algebra after SciPy's."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops import linalg as L
from tensorfuse.ops.axes import dims, dimshuffle, with_pattern
from tensorfuse.ops.constants import as_tensor, constant, upcast
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.matrices import adjoint, all_finite, is_finite
from tensorfuse.ops.shape import reshape
from tensorfuse.tensor import _matrices as M
from tensorfuse.tensor import linalg
from tensorfuse.tensor.theano_op import TheanoOp

__all__ = [
    "MATRIX_STRUCTURES",
    "Cholesky",
    "Eigvalsh",
    "Expm",
    "Solve",
    "cholesky",
    "eigvalsh",
    "expm",
    "kron",
    "solve",
    "solve_lower_triangular",
    "solve_symmetric",
    "solve_upper_triangular",
]

imported_scipy = True
MATRIX_STRUCTURES = (
    "general",
    "symmetric",
    "lower_triangular",
    "upper_triangular",
    "hermitian",
    "banded",
    "diagonal",
    "toeplitz",
)


def _finite(x: Variable, function: str) -> Variable:
    """SciPy refuses what NumPy lets through."""
    checked = Check("ValueError", f"The operand '{x}' of {function} must not contain infs or NaNs.")
    return checked(x, is_finite(x), name=x.name)


@dataclass(eq=False)
class Cholesky(TheanoOp):
    """The lower factor from the lower triangle, or the upper from the upper.

    With ``on_error="nan"``, a matrix that is not positive definite gives a factor of NaNs, and so a NaN gradient.
    """

    __props__ = ("lower", "on_error")
    lower: bool = True
    on_error: str = "raise"

    def __post_init__(self) -> None:
        if self.on_error not in ("raise", "nan"):
            raise ValueError(f"on_error must be 'raise' or 'nan'; got {self.on_error!r}.")

    def build(self, x: TensorLike) -> Variable:
        x = _finite(M.inexact(M.matrix(x, "cholesky")), "cholesky")
        if self.on_error == "raise":
            return linalg.cholesky(x, upper=not self.lower)
        factor = L.CholeskyOrNan()(M.symmetric(x, self.lower, "cholesky"))
        factor = factor * E.switch(all_finite(factor), 1, constant(np.nan, x.dtype))
        return factor if self.lower else adjoint(factor)


@dataclass(eq=False)
class Solve(TheanoOp):
    """The ``x`` with ``dot(A, x) == b``.

    As in Theano only the two triangular structures matter: with them the other triangle is not read. The other
    arguments cannot change the result.
    """

    __props__ = ("A_structure", "lower", "overwrite_A", "overwrite_b")
    A_structure: str = "general"
    lower: bool = False
    overwrite_A: bool = False
    overwrite_b: bool = False

    def __post_init__(self) -> None:
        if self.A_structure not in MATRIX_STRUCTURES:
            raise ValueError(f"A_structure must be one of {', '.join(MATRIX_STRUCTURES)}; got {self.A_structure!r}.")

    def build(self, A: Any, b: TensorLike) -> Variable:
        A, b = M.matrix(A, "solve"), M.matrix(b, "solve", (1, 2))
        dtype, structure = upcast(A.dtype, b.dtype, "float32"), self.A_structure
        op = L.SolveTriangular(structure == "lower_triangular") if structure.endswith("triangular") else L.Solve()
        return M.solve(op, *(_finite(cast(x, dtype), "solve") for x in (A, b)))


@dataclass(eq=False)
class Eigvalsh(TheanoOp):
    """The ascending ``w`` with ``dot(a, v) == w * dot(b, v)``, for a positive definite ``b`` or None."""

    __props__ = ("lower",)
    lower: bool = True

    def build(self, a: TensorLike, b: TensorLike | None = None) -> Variable:
        a = M.symmetric(M.inexact(M.matrix(a, "eigvalsh")), self.lower, "eigvalsh")
        if b is not None and not (isinstance(b, Constant) and b.data is None):
            b = M.inexact(M.matrix(b, "eigvalsh"))
            b = M.symmetric(cast(b, upcast(a.dtype, b.dtype)), self.lower, "eigvalsh")
            factor = L.Cholesky()(b)
            half = linalg.solve_triangular(factor, a, lower=True)
            a = linalg.solve_triangular(factor, adjoint(half), lower=True)
        return linalg.eigvalsh(a)


class Expm(TheanoOp):
    """The matrix exponential."""

    def build(self, A: Any) -> Variable:
        return with_pattern(linalg.expm(M.matrix(A, "expm")), (False, False))


cholesky, expm, solve = Cholesky(), Expm(), Solve()
solve_lower_triangular = Solve("lower_triangular", lower=True)
solve_upper_triangular = Solve("upper_triangular")
solve_symmetric = Solve("symmetric")


def eigvalsh(a: TensorLike, b: TensorLike | None = None, lower: bool = True) -> Variable:
    return Eigvalsh(lower)(a, b)


def kron(a: TensorLike, b: TensorLike) -> Variable:
    """The Kronecker product of two matrices. Other ranks are laid out as in Theano, which is not as in NumPy."""
    a, b = as_tensor(a), as_tensor(b)
    if a.ndim + b.ndim <= 2:
        raise TypeError(f"The ranks of kron's operands must add up to 3 or more; got {a.ndim} and {b.ndim}. Use outer.")
    outer = dimshuffle(a, [*range(a.ndim), *["x"] * b.ndim]) * b
    n = dims(outer)
    if outer.ndim == 3:
        return reshape(dimshuffle(outer, (1, 0, 2)), [prod(n)])
    return reshape(dimshuffle(outer, (0, 2, 1, *range(3, outer.ndim))), (n[0] * n[2], n[1] * n[3], *n[4:]))
