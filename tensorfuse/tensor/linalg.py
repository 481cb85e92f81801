"""Linear algebra in NumPy's spelling. A matrix may be a stack of matrices, and integers are taken as float64."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from tensorfuse.graph.hints import Axes, TensorLike
from tensorfuse.graph.types import REAL_PART
from tensorfuse.graph.variable import Variable
from tensorfuse.ops import linalg as L
from tensorfuse.ops.axes import dims, dimshuffle, restore_axes
from tensorfuse.ops.constants import as_tensor, constant, upcast
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import slice_axis
from tensorfuse.ops.matmul import swap_last
from tensorfuse.ops.matrices import adjoint, identity_like, in_double, on_diagonal, product, significant
from tensorfuse.ops.reduce import reduce
from tensorfuse.ops.shape import reshape
from tensorfuse.routines import products
from tensorfuse.tensor import _matrices as M
from tensorfuse.tensor.front import symbolic, xp

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "det",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vector_norm",
]


class EigResult(NamedTuple):
    eigenvalues: Variable
    eigenvectors: Variable


class QRResult(NamedTuple):
    Q: Variable
    R: Variable


class SlogdetResult(NamedTuple):
    sign: Variable
    logabsdet: Variable


class SVDResult(NamedTuple):
    U: Variable
    S: Variable
    Vh: Variable


def inv(a: TensorLike) -> Variable:
    return M.on_stacks(L.inverse, M.matrices(a, "inv"))[0]


def solve(a: TensorLike, b: TensorLike) -> Variable:
    """The ``x`` with ``a @ x == b``. ``b`` is a vector only if it has exactly one axis."""
    return M.solve(L.Solve(), M.matrices(a, "solve"), _right_side(b))


def solve_triangular(
    a: TensorLike, b: TensorLike, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False
) -> Variable:
    """Like SciPy's: only one triangle of ``a`` is read. ``trans`` is 0, 1, 2 or "N", "T", "C"."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C'; got {trans!r}.")
    a = M.matrices(a, "solve_triangular")
    if unit_diagonal:
        a = E.switch(on_diagonal(a), 1, a)
    if trans not in (0, "N"):
        a, lower = swap_last(a) if trans in (1, "T") else adjoint(a), not lower
    return M.solve(L.SolveTriangular(bool(lower)), a, _right_side(b))


def _right_side(b: TensorLike) -> Variable:
    b = as_tensor(b)
    if not b.ndim:
        raise ValueError(f"The right-hand side must be a vector or a matrix; got the scalar {b}.")
    return M.inexact(b)


def det(a: TensorLike) -> Variable:
    return M.on_stacks(L.Det(), M.matrices(a, "det"))[0]


def slogdet(a: TensorLike) -> SlogdetResult:
    return SlogdetResult(*M.on_stacks(L.SLogDet(), M.matrices(a, "slogdet")))


def cholesky(a: TensorLike, *, upper: bool = False) -> Variable:
    """The lower factor, from the lower triangle of ``a``; or with ``upper`` the upper, from the upper."""
    (factor,) = M.on_stacks(L.Cholesky(), M.symmetric(M.matrices(a, "cholesky"), not upper, "cholesky"))
    return adjoint(factor) if upper else factor


def eigh(a: TensorLike, UPLO: str = "L") -> EigResult:
    """Ascending eigenvalues, and eigenvectors as columns whose largest element is positive, from one triangle."""
    if UPLO not in ("L", "U", "l", "u"):
        raise ValueError(f"UPLO must be 'L' or 'U'; got {UPLO!r}.")
    w, v = M.on_stacks(L.Eigh(), M.symmetric(M.matrices(a, "eigh"), UPLO in "Ll", "eigh"))
    return EigResult(w, v * M.phases(v))


def eigvalsh(a: TensorLike, UPLO: str = "L") -> Variable:
    return eigh(a, UPLO).eigenvalues


def eig(a: TensorLike) -> EigResult:
    """The results are complex even where every eigenvalue is real, since a dtype cannot depend on values."""
    parts = M.on_stacks(L.Eig(), M.matrices(a, "eig"))
    return EigResult(E.complex(*parts[:2]), E.complex(*parts[2:]))


def eigvals(a: TensorLike) -> Variable:
    return E.complex(*M.on_stacks(L.Eig(True), M.matrices(a, "eigvals"))[:2])


def svd(a: TensorLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """U, S and Vh, or only S. The largest element of each of U's first min(m, n) columns is positive."""
    a = M.matrices(a, "svd")

    def factors(x: Variable) -> list[Variable]:
        u, s, vh = L.SVD()(x)
        phases = M.phases(u)
        u, vh = u * phases, vh * adjoint(phases)
        return [M.completed(u), s, adjoint(M.completed(adjoint(vh)))] if full_matrices else [u, s, vh]

    result = SVDResult(*M.on_stacks(factors, M.symmetric(a, True, "svd") if hermitian else a))
    return result if compute_uv else result.S


def svdvals(x: TensorLike) -> Variable:
    return svd(x, False).S


def qr(a: TensorLike, mode: str = "reduced") -> Any:
    """Q and R for "reduced" and "complete", R for "r", and LAPACK's reflectors and scales for "raw"."""
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"mode must be 'reduced', 'complete', 'r' or 'raw'; got {mode!r}.")
    parts = M.on_stacks(L.Reflectors() if mode == "raw" else L.QR(mode == "complete"), M.matrices(a, "qr"))
    return parts[1] if mode == "r" else tuple(parts) if mode == "raw" else QRResult(*parts)


def expm(a: TensorLike) -> Variable:
    """The matrix exponential."""
    return M.on_stacks(L.Expm(), M.matrices(a, "expm"))[0]


def pinv(a: TensorLike, rcond: float = 1e-15, hermitian: bool = False, *, rtol: float | None = None) -> Variable:
    """Singular values up to ``rcond`` (or ``rtol``) times the largest count as zero."""
    a, cut = M.matrices(a, "pinv"), _cut(rcond if rtol is None else rtol)
    return M.on_stacks(lambda x: L.PseudoInverse()(x, cut), M.symmetric(a, True, "pinv") if hermitian else a)[0]


def _cut(rcond: float) -> Variable:
    cut = cast(rcond, "float64") if isinstance(rcond, Variable) else constant(rcond, "float64")
    if cut.ndim:
        raise TypeError(f"The cut for singular values must be a scalar; got {cut}, with {cut.ndim} axes.")
    return cut


def _default_cut(a: Variable) -> Variable:
    return E.maximum(*dims(a)[-2:]) * constant(np.finfo(a.dtype).eps, "float64")


def lstsq(a: TensorLike, b: TensorLike, rcond: float | None = None) -> tuple[Variable, Variable, Variable, Variable]:
    """The least-squares solution, the squared residuals, the rank of ``a``, and its singular values.

    The residuals are empty unless ``a`` has full rank and more rows than columns.
    """
    a, b = M.inexact(M.matrix(a, "lstsq")), M.inexact(M.matrix(b, "lstsq", (1, 2)))
    dtype, (m, n) = upcast(a.dtype, b.dtype), dims(a)
    a, b = in_double(cast(a, dtype)), in_double(cast(b, dtype))
    cut = _default_cut(a) if rcond is None else _cut(rcond)
    cut = E.switch((cut <= 0) | (cut >= 1), np.finfo("float64").eps, cut)  # as in LAPACK
    x, s = product(L.PseudoInverse()(a, cut), b), L.SVD()(a)[1]
    rank = significant(s, cut).sum()
    error = abs(b - product(a, x))
    residuals = E.sqr(error if b.ndim == 2 else dimshuffle(error, (0, "x"))).sum(axis=0)
    residuals = slice_axis(residuals, 0, 0, E.switch(E.eq(rank, n) & E.gt(m, n), dims(residuals)[0], 0))
    return cast(x, dtype), cast(residuals, REAL_PART[dtype]), rank, cast(s, REAL_PART[dtype])


def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: float | None = None) -> Variable:
    """The number of singular values above ``tol``, or above ``rtol`` times the largest."""
    A = as_tensor(A)
    if A.ndim < 2:
        return cast(reduce("any", E.neq(A, 0)), "int64")
    s = svd(A, False, False, hermitian)
    if tol is not None:
        return (s > xp.asarray(tol, "float64")[..., None]).sum(axis=-1)
    cut = _default_cut(M.inexact(A)) if rtol is None else xp.asarray(rtol, "float64")[..., None]
    return significant(s, cut).sum(axis=-1)


def cond(x: Any, p: Any = None) -> Variable:
    """The condition number, in the norm of order ``p``."""
    x = M.matrices(x, "cond")
    if p in (None, 2, -2):
        s = svdvals(x)
        return s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    return M.matrix_norm(x, p) * M.matrix_norm(inv(x), p)


def matrix_power(a: TensorLike, n: int) -> Variable:
    """By repeated squaring, for a Python integer ``n`` of either sign."""
    a = as_tensor(a)
    if not isinstance(n, (int, np.integer)):
        raise TypeError(f"The exponent of matrix_power must be a Python integer; got {n!r}. Use scan for a variable.")
    M.matrices(a, "matrix_power")
    base, factors = inv(a) if n < 0 else M.square(a, "matrix_power"), []
    if n == 0:
        return identity_like(base)
    for bit in bin(abs(n))[:1:-1]:
        factors += [base] * int(bit)
        base = base @ base
    return functools.reduce(operator.matmul, factors)


multi_dot = symbolic(products.multi_dot)


def _axes(x: Variable, axis: Any) -> list[int]:
    axes = list(range(x.ndim) if axis is None else axis if isinstance(axis, (tuple, list)) else [axis])
    if not all(-x.ndim <= i < x.ndim for i in axes) or len({i % x.ndim for i in axes}) < len(axes):
        raise ValueError(f"axis={axis} must name different axes of {x}, which has {x.ndim}.")
    return [i % x.ndim for i in axes]


def norm(x: TensorLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Variable:
    """A vector norm over one axis, or a matrix norm over two. By default, the root of the sum of all squares."""
    x = as_tensor(x)
    axes = _axes(x, axis)
    if len(axes) == 1 or ord is None and axis is None:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"A norm of order {ord!r} is over one or two axes; got {len(axes)} of {x}. Pass axis.")
    result = M.matrix_norm(dimshuffle(M.inexact(x), [*(i for i in range(x.ndim) if i not in axes), *axes]), ord)
    return restore_axes(result, axes) if keepdims else result


def vector_norm(x: TensorLike, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Variable:
    x = M.inexact(x)
    axes = _axes(x, axis)
    result = cast(M.vector_norm(x, ord, axes), REAL_PART[x.dtype])
    return restore_axes(result, axes) if keepdims else result


def matrix_norm(x: TensorLike, *, keepdims: bool = False, ord: Any = "fro") -> Variable:
    return norm(x, ord, (-2, -1), keepdims)


def tensorinv(a: TensorLike, ind: int = 2) -> Variable:
    """The inverse for ``tensordot`` over the first ``ind`` axes."""
    a = as_tensor(a)
    if not 0 < ind <= a.ndim:
        raise ValueError(f"ind must be from 1 to {a.ndim}, the rank of {a}; got {ind}.")
    first, rest = dims(a)[:ind], dims(a)[ind:]
    return reshape(inv(reshape(a, (prod(first), prod(rest)))), (*rest, *first))


def tensorsolve(a: TensorLike, b: TensorLike, axes: Sequence[int] | None = None) -> Variable:
    """The ``x`` with ``tensordot(a, x, x.ndim) == b``, after ``axes`` of ``a`` have moved to the end."""
    a, b = as_tensor(a), as_tensor(b)
    moved = _axes(a, list(axes or ()))
    a = dimshuffle(a, [*(i for i in range(a.ndim) if i not in moved), *moved])
    first, rest = dims(a)[: b.ndim], dims(a)[b.ndim :]
    return reshape(solve(reshape(a, (prod(first), prod(rest))), reshape(b, [prod(dims(b))])), rest)
