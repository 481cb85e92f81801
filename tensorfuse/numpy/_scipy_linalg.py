"""The functions of ``scipy.linalg`` that NumPy has too. With an option that NumPy lacks, they run on the host."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from tensorfuse.graph.tracing import active
from tensorfuse.numpy import _linalg  # noqa: F401  (its entries come first)
from tensorfuse.numpy._core.array import Array, new
from tensorfuse.numpy._core.operands import is_static, unwrapped
from tensorfuse.numpy._core.table import FUNCTIONS, linalg, numpys, xp
from tensorfuse.numpy._core.tracing import current
from tensorfuse.ops.control import GradMarker

_FLOATS = ("float32", "float64", "complex64", "complex128")
Function = Callable[..., Any]


def _on_host(name: str, args: Any, options: Any) -> object:
    real = numpys(f"scipy.linalg.{name}")
    return real(*args, **options) if (trace := active.get()) is None else trace.on_host(real, args, options)


def _twin(function: Function) -> Function:
    """It takes one traced matrix of floats, and gives ``NotImplemented`` for what it does not compute."""
    name, signature = function.__name__, inspect.signature(function)

    @wraps(function)
    def entry(*args: Any, **options: Any) -> object:
        a = args[0] if args and type(args[0]) is Array and not args[0]._concrete else None
        if (
            a is None
            or a.dtype.name not in _FLOATS
            or not is_static(a.shape)
            or not a.size
            or a.ndim != 2
            and name != "norm"
        ):
            return _on_host(name, args, options)
        try:
            signature.bind(*args, **options)
        except TypeError:
            return _on_host(name, args, options)
        checked = xp.asarray_chkfinite(a) if options.get("check_finite", True) else a
        result = function(checked, *unwrapped(args[1:]), **{key: unwrapped(x) for key, x in options.items()})
        return _on_host(name, args, options) if result is NotImplemented else result

    FUNCTIONS[f"scipy.linalg.{name}"] = entry
    return function


def _needs_graph() -> bool:
    """Our vectors may have other signs than LAPACK's, so they serve only for a derivative or an export."""
    return bool(current().differentiating)


@_twin
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True, *, check_finite: bool = True) -> Any:
    if not compute_uv:
        return linalg.svdvals(a)
    return tuple(linalg.svd(a, full_matrices)) if _needs_graph() else NotImplemented


@_twin
def svdvals(a: Array, *, check_finite: bool = True) -> Array:
    return linalg.svdvals(a)


@_twin
def eigh(a: Array, *, lower: bool = True, eigvals_only: bool = False, check_finite: bool = True) -> Any:
    if a.shape[0] != a.shape[1] or not (eigvals_only or _needs_graph()):
        return NotImplemented
    found = linalg.eigh(a, "L" if lower else "U")
    return found[0] if eigvals_only else tuple(found)


@_twin
def eigvalsh(a: Array, *, lower: bool = True, check_finite: bool = True) -> Any:
    return eigh(a, lower=lower, eigvals_only=True)


@_twin
def qr(a: Array, *, mode: str = "full", check_finite: bool = True) -> Any:
    if mode not in ("full", "economic") or not _needs_graph():
        return NotImplemented
    return tuple(linalg.qr(a, "complete" if mode == "full" else "reduced"))


@_twin
def pinv(a: Array, *, rtol: float | None = None, check_finite: bool = True) -> Any:
    if rtol is not None and rtol < 0:
        return NotImplemented
    return linalg.pinv(a, max(a.shape) * float(np.finfo(a.dtype).eps) if rtol is None else rtol)


@_twin
def norm(a: Array, ord: Any = None, axis: Any = None, keepdims: bool = False, *, check_finite: bool = True) -> Any:
    if a.ndim != 1 or ord not in (None, 2) or axis is not None or keepdims:
        return linalg.norm(a, ord, axis, keepdims)
    # As BLAS does: scaled, so that no square overflows, and as a Python float.
    peak = xp.max(abs(a))
    scale = new(GradMarker("zero")(xp.where((peak > 0) & xp.isfinite(peak), peak, 1)._value), ())
    result = (linalg.norm(a / scale) * scale).astype(float)
    result._weak = True
    return result


def _or_on_host(name: str, is_traceable: Callable[..., bool]) -> None:
    traced = FUNCTIONS[f"scipy.linalg.{name}"]

    @wraps(traced)
    def entry(*args: Any, **options: Any) -> object:
        try:
            inspect.signature(traced).bind(*args, **options)
        except TypeError:
            return _on_host(name, args, options)
        return traced(*args, **options) if is_traceable(**options) else _on_host(name, args, options)

    FUNCTIONS[f"scipy.linalg.{name}"] = entry


_or_on_host("solve", lambda assume_a=None, **_: assume_a in (None, "gen", "general", "pos", "positive definite"))
_or_on_host("inv", lambda **_: True)
