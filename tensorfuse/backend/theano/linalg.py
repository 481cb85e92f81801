"""Factorisations, solvers and Fourier transforms. A stack of matrices is a scan over the op for one."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorfuse.backend.theano.dialects import Dialect, Step
from tensorfuse.backend.theano.tracer import TheanoTracer
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply


def can_lower(dialect: Dialect, node: Apply) -> bool:
    return node.inputs[0].dtype in FLOAT_DTYPES and (node.op.name, dialect.name) != ("slogdet", "theano")


def _each(lower: Callable[..., Any], t: TheanoTracer, node: Apply, *operands: Any) -> Any:
    if operands[0].ndim == 2:
        return lower(t, node.op, *operands)
    matrices = [t.dialect.tensor_type(x.dtype, x.broadcastable[1:])() for x in operands]
    results = lower(t, node.op, *matrices)
    step = Step(matrices, [], [], list(results) if isinstance(results, (list, tuple)) else [results], [], [])
    return t.scan(step, t.dims(operands[0])[0], operands, [], [])


def _op(t: TheanoTracer, theano: str, pytensor: str, name: str) -> Any:
    return getattr(t.dialect.module(f"tensor.{theano if t.dialect.name == 'theano' else 'linalg.' + pytensor}"), name)


def _finite(t: TheanoTracer, x: Any) -> Any:
    return abs(x) < t.number(np.inf, x.dtype)


def _nan_unless(t: TheanoTracer, valid: Any, x: Any) -> Any:
    return t.T.switch(valid, x, t.number(np.nan, x.dtype))


def _tamed(t: TheanoTracer, x: Any) -> tuple[Any, Any]:
    """SciPy refuses a matrix that is not finite, so the identity stands in. Also, whether it was finite."""
    valid = t.T.all(_finite(t, x))
    return t.T.switch(valid, x, t.T.eye(t.dims(x)[0], dtype=x.dtype)), valid


def _cholesky(t: TheanoTracer, op: Any, x: Any) -> Any:
    x, valid = _tamed(t, x)
    options = {"on_error": "nan"} if t.dialect.name == "theano" else {}
    return _nan_unless(t, valid, _op(t, "slinalg", "decomposition.cholesky", "Cholesky")(lower=True, **options)(x))


def _solve(t: TheanoTracer, op: Any, a: Any, b: Any) -> Any:
    lower = getattr(op, "lower", None)
    if lower is not None:
        rows, columns = (t.T.arange(t.dims(a)[0]).dimshuffle(order) for order in ((0, "x"), ("x", 0)))
        a = t.T.switch(rows >= columns if lower else rows <= columns, a, t.number(0, a.dtype))
    if t.dialect.name == "theano":
        structure = {None: "general", True: "lower_triangular", False: "upper_triangular"}[lower]
        solve = t.dialect.module("tensor.slinalg").Solve(structure)
    elif lower is None:
        solve = t.dialect.module("tensor.linalg.solvers.general").Solve(b_ndim=2)
    else:
        solve = t.dialect.module("tensor.linalg.solvers.triangular").SolveTriangular(lower=lower, b_ndim=2)
    (a, valid), finite = _tamed(t, a), _finite(t, b)
    x = solve(a, t.T.switch(finite, b, t.number(0, b.dtype)))
    return _nan_unless(t, valid & t.T.all(finite, 0).dimshuffle("x", 0), x)


def _det(t: TheanoTracer, op: Any, x: Any) -> Any:
    x, valid = _tamed(t, x)
    results = _op(t, "nlinalg", "summary", "Det" if op.name == "det" else "SLogDet")()(x, return_list=True)
    return [_nan_unless(t, valid, y) for y in results]


def _eigh(t: TheanoTracer, op: Any, x: Any) -> Any:
    return _op(t, "nlinalg", "decomposition.eigen", "Eigh")()(x)


def _svd(t: TheanoTracer, op: Any, x: Any) -> Any:
    return _op(t, "nlinalg", "decomposition.svd", "SVD")(full_matrices=False, compute_uv=True)(x)


def _qr(t: TheanoTracer, op: Any, x: Any) -> Any:
    if t.dialect.name == "theano":
        return t.dialect.module("tensor.nlinalg").QRFull("complete" if op.complete else "reduced")(x)
    return t.dialect.module("tensor.linalg.decomposition.qr").QR("full" if op.complete else "economic")(x)


def _expm(t: TheanoTracer, op: Any, x: Any) -> Any:
    x, valid = _tamed(t, x)
    return _nan_unless(t, valid, _op(t, "slinalg", "products", "Expm")()(x))


def _rfft(t: TheanoTracer, node: Apply, x: Any) -> Any:
    return t.dialect.module("tensor.fft").rfft_op(x, t.vector(t.dims(x)[1:], "int64"))


def _irfft(t: TheanoTracer, node: Apply, x: Any, n: Any) -> Any:
    sizes = t.vector([*t.dims(x)[1:-2], n], "int64")
    return t.dialect.module("tensor.fft").irfft_op(x, sizes) / t.cast(t.T.prod(sizes), x.dtype)


_ON_ONE_MATRIX: dict[str, Any] = {
    **dict.fromkeys(("cholesky", "cholesky_or_nan"), _cholesky),
    **dict.fromkeys(("solve", "solve_triangular"), _solve),
    **dict.fromkeys(("det", "slogdet"), _det),
    "eigh": _eigh,
    "svd": _svd,
    "qr": _qr,
    "expm": _expm,
}
LOWERINGS: dict[str, Callable[..., Any]] = {
    **{name: partial(_each, lower) for name, lower in _ON_ONE_MATRIX.items()},
    "rfft": _rfft,
    "irfft": _irfft,
}
