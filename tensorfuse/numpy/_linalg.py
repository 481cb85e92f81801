"""``numpy.linalg``, and the commonest of ``scipy.linalg``, by way of ``tensorfuse.tensor.linalg``."""

from __future__ import annotations

import inspect
from collections import namedtuple
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._composites import traced
from tensorfuse.numpy._core.array import Array, ArrayLike
from tensorfuse.numpy._core.lifting import through
from tensorfuse.numpy._core.operands import asarray, axes_of, inexact, is_traced, operand, unwrapped
from tensorfuse.numpy._core.table import implements, linalg, xp
from tensorfuse.numpy._core.tracing import TracingError, current
from tensorfuse.ops.axes import dims
from tensorfuse.ops.index import concat
from tensorfuse.ops.lapack import LapackBasis, LapackEigh, LapackSVD
from tensorfuse.ops.matrices import split_at
from tensorfuse.routines import products
from tensorfuse.tensor import _matrices as M
from tensorfuse.tensor import linalg as symbolic

numpys, scipys = implements(prefix="linalg.", order="own"), implements(prefix="scipy.linalg.", order="?")
EighResult = namedtuple("EighResult", "eigenvalues eigenvectors")
_SQUARE = "cholesky det eig eigh eigvals eigvalsh inv matrix_power slogdet solve".split()
_RESULTS = dict(
    eig=symbolic.EigResult,
    eigh=EighResult,
    qr=symbolic.QRResult,
    slogdet=symbolic.SlogdetResult,
    svd=symbolic.SVDResult,
)


def _matrices(a: ArrayLike, square: bool, takes_halves: bool = False) -> Array:
    if (a := asarray(a)).dtype == "float16" and not takes_halves:
        raise TypeError("array type float16 is unsupported in linalg")
    if square and (a.ndim < 2 or type(a.shape[-1]) is type(a.shape[-2]) is int and a.shape[-1] != a.shape[-2]):
        raise np.linalg.LinAlgError(f"Last 2 dimensions of the array must be square; got the shape {a.shape}")
    return a


def _eigh(a: Variable, UPLO: str = "L") -> tuple[Variable, ...]:  # noqa: N803
    found = symbolic.eigh(a, UPLO)
    if current().for_export:
        return found
    lower = UPLO in "Ll"
    return tuple(M.on_stacks(LapackEigh(lower), M.symmetric(M.matrices(a, "eigh"), lower, "eigh")))


def _svd(a: Variable, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> object:
    if not compute_uv or current().for_export:
        return symbolic.svd(a, full_matrices, compute_uv, hermitian)

    def factors(x: Variable) -> list[Variable]:
        (u, s, vh), last = LapackSVD()(x), x.ndim - 1
        if full_matrices:  # the plan drops a side that adds no vectors
            k = dims(s)[-1]
            u = concat([u, split_at(LapackBasis(True)(x), last, k)[1]], last)
            vh = concat([vh, split_at(LapackBasis(False)(x), last - 1, k)[1]], last - 1)
        return [u, s, vh]

    return tuple(M.on_stacks(factors, M.matrices(a, "svd")))


def _hermitian_svd(a: Array) -> object:
    w, v = linalg.eigh(a)
    order = xp.argsort(abs(w), kind="stable")[..., ::-1]
    w, u = xp.take_along_axis(w, order, -1), xp.take_along_axis(v, order[..., None, :], -1)
    return symbolic.SVDResult(u, abs(w), xp.conj(xp.swapaxes(u * xp.copysign(1, w)[..., None, :], -1, -2)))  # type: ignore[arg-type]


#: Programs depend on the signs of NumPy's vectors, so these take them from it.
_WITH_NUMPYS_SIGNS: dict[str, Callable[..., object]] = {"eigh": _eigh, "svd": _svd}


def _real_if_all_are(found: Array | tuple[Array, ...]) -> object:
    """As NumPy's eigenvalues and vectors are. Where a dtype cannot depend on values, they stay complex."""
    values = found[0] if isinstance(found, tuple) else found
    if not current().assumed(asarray((values.imag == 0).all())._value, is_needed=False):
        return found
    return tuple(x.real.copy() for x in found) if isinstance(found, tuple) else found.real.copy()


def _shared(name: str, arrays: int = 1) -> None:
    """The symbolic function has NumPy's meaning already."""

    def function(*args: Any, **options: Any) -> Any:
        given = inspect.signature(getattr(symbolic, name)).bind(*args, **options)
        for i, (key, x) in enumerate(given.arguments.items()):
            if i < arrays:
                given.arguments[key] = _matrices(x, name in _SQUARE and not i, name == "matrix_power")
            else:
                given.arguments[key] = operand(x) if is_traced(x) else unwrapped(x)
        if name == "svd" and given.arguments.get("hermitian") and given.arguments.get("compute_uv", True):
            return _hermitian_svd(given.args[0])
        result = through(_WITH_NUMPYS_SIGNS.get(name) or getattr(symbolic, name), *given.args, **given.kwargs)
        if name == "matrix_power" and given.args[1] == 1:  # NumPy gives the very array
            return given.args[0]
        if name in ("eig", "eigvals") and given.args[0].dtype.kind != "c":
            result = _real_if_all_are(result)
        if name == "lstsq":
            return (*result[:2], result[2].astype("int32"), result[3])
        raw = given.arguments.get("mode") == "raw"
        return _RESULTS[name](*result) if isinstance(result, tuple) and not raw else result

    function.__name__ = name
    numpys(function)


for _name in {*_SQUARE, "cond", "matrix_rank", "pinv", "qr", "svd", "svdvals", "tensorinv"} - {"solve"}:
    _shared(_name)
for _name in ("lstsq", "solve", "tensorsolve"):
    _shared(_name, 2)


@numpys
def norm(x: ArrayLike, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    a = xp.asarray(x, inexact(asarray(x)))
    axes = axes_of(axis, a.ndim)
    if len(axes) == 1 or ord is None and axis is None:
        return linalg.vector_norm(a, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) == 2 and ord in (None, "fro", "f"):
        return linalg.vector_norm(a, axis=axes, keepdims=keepdims)
    return through(symbolic.norm, a, unwrapped(ord), axes, keepdims).astype(a.real.dtype)


@numpys
def vector_norm(x: ArrayLike, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    """In arrays, so that the norms of what a mask selects stay of a known shape."""
    a = xp.asarray(x, inexact(asarray(x)))
    return traced(products.vector_norm)(a, unwrapped(ord), axis, keepdims, initial=0).astype(a.real.dtype, copy=False)


@numpys
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return linalg.norm(x, ord, (-2, -1), keepdims)


@numpys
def multi_dot(arrays: Any, *, out: None = None) -> Array:
    return traced(products.multi_dot)(arrays)


@numpys
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    x1, x2 = asarray(x1), asarray(x2)
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ValueError(f"Both input arrays must be (arrays of) 3-dimensional vectors; got {x1.shape} and {x2.shape}.")
    return xp.cross(x1, x2, axis=axis)


@implements(prefix="linalg.", always=True)
def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    return xp.diagonal(x, offset, -2, -1)


@numpys
def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return xp.trace(x, offset, -2, -1, dtype)


@numpys
def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    x1, x2 = asarray(x1), asarray(x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"Input arrays must be one-dimensional, but they are {x1.ndim} and {x2.ndim}.")
    return xp.outer(x1, x2)


@numpys
def tensordot(x1: ArrayLike, x2: ArrayLike, /, *, axes: Any = 2) -> Array:
    return xp.tensordot(x1, x2, axes)


# SciPy's. ``overwrite_*`` only allows a thing, and without ``check_finite`` what is not finite gives NaN or an error.


def _finite(check: bool, *arrays: ArrayLike) -> list[Array]:
    return [xp.asarray_chkfinite(a) if check else asarray(a) for a in arrays]


@scipys
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    return through(symbolic.solve_triangular, *_finite(check_finite, a, b), trans, lower, unit_diagonal)


@scipys
def cholesky(a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return linalg.cholesky(a, upper=not lower)


@scipys
def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    factor = cholesky(a, lower)
    return factor + (xp.triu(a, 1) if lower else xp.tril(a, -1)), lower


@scipys
def cho_solve(c_and_lower: Any, b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True) -> Array:
    factor, lower = c_and_lower
    for trans in (0, 2) if lower else (2, 0):
        b = solve_triangular(factor, b, trans, lower, check_finite=check_finite)
    return asarray(b)


@scipys
def solve(
    a: ArrayLike,
    b: ArrayLike,
    *,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    lower: bool = False,
) -> Array:
    if assume_a in ("pos", "positive definite"):
        return cho_solve((cholesky(a, lower), lower), b, check_finite=check_finite)
    if assume_a not in (None, "gen", "general"):
        raise TracingError(
            f"solve is not traced with assume_a={assume_a!r}. Leave that out, and give the whole matrix."
        )
    return linalg.solve(*_finite(check_finite, a, b))


@scipys
def inv(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return linalg.inv(*_finite(check_finite, a))


@scipys
def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    y = linalg.det(*_finite(check_finite, a))
    return y.astype(np.promote_types(y.dtype, float))


@scipys
def expm(A: ArrayLike) -> Array:  # noqa: N803
    return through(symbolic.expm, _matrices(A, True))


@scipys
def block_diag(*arrs: ArrayLike) -> Array:
    blocks = [xp.array(a, ndmin=2) for a in arrs]
    return xp.block([[a if a is b else xp.zeros((len(a), b.shape[1]), a.dtype) for b in blocks] for a in blocks])
