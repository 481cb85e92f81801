"""Slopes of sampled functions, and polynomials."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from tensorfuse.numpy._composites import checked
from tensorfuse.numpy._core.array import Array, ArrayLike
from tensorfuse.numpy._core.operands import asarray, axes_of, inexact, is_differentiated, operand, result_type
from tensorfuse.numpy._core.table import implements, linalg, xp
from tensorfuse.numpy._core.tracing import current, limit


@implements()
def ediff1d(ary: ArrayLike, to_end: Any = None, to_begin: Any = None) -> Array:
    a = xp.ravel(ary)
    return xp.concatenate([xp.ravel(x) for x in (to_begin, a[1:] - a[:-1], to_end) if x is not None], dtype=a.dtype)


@implements()
def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Any = None, edge_order: int = 1) -> Any:
    f = xp.asarray(f, inexact(asarray(f)))
    axes = axes_of(axis, f.ndim)
    spacings = list(varargs or [1.0]) * (
        len(axes) if len(varargs) < 2 and not (varargs and asarray(varargs[0]).ndim) else 1
    )
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    slopes = [
        xp.moveaxis(_slope(xp.moveaxis(f, i, -1), operand(h), edge_order), -1, i)
        for i, h in zip(axes, spacings, strict=True)
    ]
    slopes = [xp.array(y, f.dtype, order="C") for y in slopes]
    return slopes[0] if len(axes) == 1 else tuple(slopes)


def _slope(y: Array, spacing: Array, edge_order: int) -> Array:
    """Along the last axis: that of the parabola through each three neighbours."""
    if y.shape[-1] <= edge_order:
        raise ValueError(
            "Shape of array too small to calculate a numerical gradient, at least (edge_order + 1) elements are "
            "required."
        )
    if spacing.ndim and spacing.shape != y.shape[-1:]:
        raise ValueError("when 1d, distances must match the length of the corresponding dimension")
    gaps = xp.diff(spacing.astype(inexact(spacing))) if spacing.ndim else spacing
    chords = xp.diff(y) / gaps
    left, right = (gaps[:-1], gaps[1:]) if spacing.ndim else (gaps, gaps)
    bends = xp.diff(chords) / (left + right)
    inner = chords[..., :-1] + bends * left if spacing.ndim else (y[..., 2:] - y[..., :-2]) / (2.0 * gaps)
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - (bends * left)[..., :1], last + (bends * right)[..., -1:]
    return xp.concatenate([first, inner, last], -1)


@implements()
def unwrap(p: ArrayLike, discont: float | None = None, axis: int = -1, *, period: float = 2 * np.pi) -> Array:
    p = xp.moveaxis(p, axis, -1)
    steps, kind = xp.diff(p), result_type(p, operand(period))
    half = period // 2 if kind.kind in "iu" else period / 2
    wrapped = (steps + half) % period - half
    if kind.kind not in "iu" or period % 2 == 0:
        wrapped = xp.where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = xp.where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    return xp.moveaxis(xp.concatenate([p[..., :1], p[..., 1:] + jumps.cumsum(-1)], -1).astype(kind), -1, axis).copy()


def _lined_up(a: ArrayLike, b: ArrayLike) -> list[Array]:
    both = [xp.atleast_1d(a), xp.atleast_1d(b)]
    return [xp.pad(x, (max(y.size for y in both) - x.size, 0)) for x in both]


@implements()
def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    return xp.add(*_lined_up(a1, a2))


@implements()
def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    return xp.subtract(*_lined_up(a1, a2))


def _without_leading_zeros(p: ArrayLike, rest: Any = None) -> Array:
    """At least one coefficient stays."""
    p = xp.atleast_1d(p)
    used = p != 0 if rest is None else rest
    return p[xp.where(used.any(), used.argmax(), p.size - 1) :]


@implements()
def polymul(a1: ArrayLike, a2: ArrayLike) -> Array:
    return xp.convolve(_without_leading_zeros(a1), _without_leading_zeros(a2))


@implements()
def polydiv(u: ArrayLike, v: ArrayLike) -> tuple[Array, Array]:
    u, v = xp.atleast_1d(u) + 0.0, xp.atleast_1d(v) + 0.0
    rest = u.astype(result_type(u, v))
    quotient = xp.zeros(max(len(u) - len(v) + 1, 1), rest.dtype)
    for k in range(len(u) - len(v) + 1):
        quotient[k] = rest[k] / v[0]
        rest[k : k + len(v)] -= quotient[k] * v
    return quotient, _without_leading_zeros(rest, ~xp.isclose(rest, 0))


@implements()
def polyder(p: ArrayLike, m: int = 1) -> Array:
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    p = asarray(p)
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements()
def polyint(p: ArrayLike, m: int = 1, k: Any = None) -> Array:
    if m < 0:
        raise ValueError("Order of integral must be positive (see polyder)")
    p, constants = asarray(p), xp.atleast_1d(0.0 if k is None else k)
    for i in range(m):
        p = xp.concatenate([p / np.arange(len(p), 0, -1), constants[[i if len(constants) > 1 else 0]]])
    return p


@implements(order="?")
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Any = None,
    cov: Any = False,
) -> Any:
    x, y, terms = asarray(x) + 0.0, asarray(y) + 0.0, int(deg) + 1
    rcond = x.shape[0] * np.finfo(x.dtype).eps if rcond is None else rcond
    basis = xp.vander(x, terms)
    if w is not None:
        basis, y = basis * asarray(w)[:, None], (y.T * asarray(w)).T
    scale = xp.sqrt((basis * basis).sum(0))
    basis = basis / scale
    fitted, residuals, rank, values = linalg.lstsq(basis, y, rcond)
    fitted = (fitted.T / scale).T
    if full:
        return fitted, residuals, rank, values, rcond
    if not cov:
        return fitted
    spread = linalg.inv(basis.T @ basis) / xp.outer(scale, scale)
    errors = xp.sum(xp.square(y - (basis * scale) @ fitted), 0)
    factor = xp.ones_like(errors) if cov == "unscaled" else errors / (x.shape[0] - terms)
    return fitted, spread * factor if y.ndim == 1 else spread[..., None] * factor


def _by_numpy(function: Callable[..., object], a: Array) -> Array:
    return cast(Array, cast(Any, current()).on_host(function, [a], {}))


def _may_ask_numpy(a: Array) -> bool:
    """For a result whose dtype depends on the values."""
    return not current().for_export and not is_differentiated(a._value)


@implements()
def poly(seq_of_zeros: ArrayLike) -> Array:
    zeros = xp.atleast_1d(seq_of_zeros)
    if zeros.ndim == 2:  # the characteristic polynomial, which is real if the matrix is
        p = xp.poly(linalg.eigvals(zeros))
        return p if zeros.dtype.kind == "c" else p.real.copy()
    if zeros.dtype.kind == "c" and _may_ask_numpy(zeros):  # it is real if they come in conjugate pairs
        return _by_numpy(np.poly, zeros)
    p = xp.ones(1, np.mintypecode(zeros.dtype.char))
    for zero in zeros.astype(p.dtype):
        p = xp.convolve(p, xp.stack([xp.ones((), p.dtype), -zero]))
    return p


@implements()
def roots(p: ArrayLike) -> Array:
    """Under a derivative or in an export they are complex even where all are real."""
    if _may_ask_numpy(asarray(p)):
        return _by_numpy(np.roots, asarray(p))
    p = xp.asarray(p, inexact(asarray(p)))
    message = limit("roots is traced only for polynomials with no leading or trailing zero.")
    p = checked(p, (p[0] != 0) & (p[-1] != 0), message)
    companion = xp.eye(len(p) - 1, k=-1, dtype=p.dtype)
    companion[:1] = -p[1:] / p[0]
    return linalg.eigvals(companion)
