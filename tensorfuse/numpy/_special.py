"""The functions of ``scipy.special`` that are no ufuncs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from tensorfuse.numpy._composites import checked
from tensorfuse.numpy._core.array import Array, ArrayLike, new
from tensorfuse.numpy._core.operands import aligned, asarray, axes_of, broadcast_shapes, in_dtype, inexact
from tensorfuse.numpy._core.table import implements, xp
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.numpy._ufuncs import call
from tensorfuse.ops.control import GradMarker
from tensorfuse.ops.elemwise import E
from tensorfuse.tensor import exponentials

scipys = implements(prefix="scipy.special.")


@scipys
def logsumexp(
    a: ArrayLike, axis: Any = None, b: ArrayLike | None = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = xp.asarray(a, inexact(asarray(a)))
    counted = a if b is None else xp.where(asarray(b) == 0, -np.inf, a)
    peak = xp.max(counted.real, axis, keepdims=True, initial=-np.inf)
    peak = new(GradMarker("zero")(xp.where(xp.isfinite(peak), peak, 0)._value), peak.shape)
    if b is not None:  # a weight of 0 keeps its slope, unless its term would overflow
        a = xp.where((a - peak).real < math.log(np.finfo(a.dtype).max) - 1, a, counted)
    total = xp.sum(xp.exp(a - peak) if b is None else xp.exp(a - peak) * b, axis, keepdims=keepdims)
    y = xp.log(abs(total) if return_sign else total) + peak.reshape(total.shape)
    return (y, xp.sign(total)) if return_sign else y


def _along_axes(function: Any, x: ArrayLike, axis: Any) -> Array:
    a = xp.asarray(x, inexact(asarray(x)))
    axes = axes_of(axis, a.ndim)
    rows = xp.moveaxis(a, axes, last := range(-len(axes), 0))
    flat = (
        rows if len(axes) == 1 else rows.reshape(*rows.shape[: a.ndim - len(axes)], math.prod(a.shape[i] for i in axes))
    )
    return xp.moveaxis(new(function(flat._value), flat.shape).reshape(rows.shape), last, axes).copy()


@scipys
def softmax(x: ArrayLike, axis: Any = None) -> Array:
    return _along_axes(exponentials.softmax, x, axis)


@scipys
def log_softmax(x: ArrayLike, axis: Any = None) -> Array:
    return _along_axes(exponentials.log_softmax, x, axis)


@scipys
def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    n, x = asarray(n), asarray(x)
    shape, kind = broadcast_shapes(n.shape, x.shape), np.dtype(float)
    if n._concrete and not n.ndim and int(n._known) in (0, 1):
        return new((E.psi, E.tri_gamma)[int(n._known)](in_dtype(x, kind)), shape, scalar=False)
    return new(E.polygamma(aligned(n, shape, kind), aligned(x, shape, kind)), shape, scalar=False)


@scipys
def multigammaln(a: ArrayLike, d: int) -> Array:
    a = checked(a := asarray(a), a > (d - 1) / 2, "condition a > 0.5 * (d-1) not met")
    return d * (d - 1) / 4 * math.log(math.pi) + xp.sum(
        call(special.gammaln, a[..., None] - (np.arange(d) / 2).astype(inexact(a))), -1
    ).astype(float)


@scipys
def factorial(n: ArrayLike, exact: bool = False) -> Array:
    if exact:
        raise TracingError("exact=True gives integers of any size, which cannot be traced. Leave it out.")
    return xp.where(asarray(n) < 0, 0, call(special.gamma, xp.asarray(n, float) + 1))[()]


@scipys
def comb(N: ArrayLike, k: ArrayLike, *, repetition: bool = False) -> Array:  # noqa: N803
    n, k = asarray(N), asarray(k)
    n = n + k - 1 if repetition else n
    return xp.where((k <= n) & (k >= 0), call(special.binom, n, k), 0)[()]


@scipys
def perm(N: ArrayLike, k: ArrayLike) -> Array:  # noqa: N803
    n, k = asarray(N), asarray(k)
    return xp.where((k <= n) & (k >= 0), call(special.poch, n - k + 1, k), 0)[()]


@scipys
def zeta(x: ArrayLike, q: ArrayLike | None = None) -> Array:
    return call(special._ufuncs._riemann_zeta, x) if q is None else call(special._ufuncs._zeta, x, q)


@scipys
def softplus(x: ArrayLike) -> Array:
    return xp.logaddexp(0, x)
