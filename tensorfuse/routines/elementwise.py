"""Elementwise functions that are no ufuncs."""

from __future__ import annotations

import numpy as np

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.routines.front import Front, kind


def around(xp: Front, a: TensorLike, decimals: int = 0) -> Variable:
    """To so many decimal places, with halves going to the even neighbour."""
    x = xp.asarray(a)
    if kind(x) == "c":
        return xp.complex(around(xp, x.real, decimals), around(xp, x.imag, decimals))
    if kind(x) == "b":
        return x.astype(xp.widened(x.dtype, "float16"))
    if kind(x) in "iu" and decimals >= 0:
        return +x
    if not decimals:
        return xp.rint(x)
    scale = xp.asarray(10.0 ** abs(int(decimals)), xp.inexact(x))
    return (xp.rint(x * scale) / scale if decimals > 0 else xp.rint(x / scale) * scale).astype(x.dtype)


def clip(
    xp: Front,
    a: TensorLike,
    a_min: TensorLike | None = None,
    a_max: TensorLike | None = None,
    *,
    min: TensorLike | None = None,
    max: TensorLike | None = None,
) -> Variable:
    """Where the bounds cross, the upper one holds."""
    y, low, high = xp.asarray(a), min if a_min is None else a_min, max if a_max is None else a_max
    limits = np.iinfo(y.dtype) if kind(y) in "iu" else None
    if low is not None and not (limits and type(low) is int and low <= limits.min):
        y = xp.maximum(y, low)
    if high is not None and not (limits and type(high) is int and high >= limits.max):
        y = xp.minimum(y, high)
    return xp.copy(y) if y.ndim else xp.copy(y)[()]


def nan_to_num(
    xp: Front, x: Variable, nan: TensorLike, posinf: TensorLike | None, neginf: TensorLike | None
) -> Variable:
    if kind(x) == "c":
        return xp.complex(*(nan_to_num(xp, part, nan, posinf, neginf) for part in (x.real, x.imag)))
    if kind(x) != "f":
        return x
    most = np.finfo(x.dtype).max
    values = (nan, most if posinf is None else posinf, -most if neginf is None else neginf)
    nan, high, low = (xp.asarray(value, x.dtype) for value in values)
    return xp.where(xp.isnan(x), nan, xp.where(xp.isinf(x), xp.where(x > 0, high, low), x))


def isposinf(xp: Front, x: TensorLike) -> Variable:
    """Whether each element is plus infinity."""
    return xp.isinf(x) & xp.greater(_real(xp, x), 0)


def isneginf(xp: Front, x: TensorLike) -> Variable:
    """Whether each element is minus infinity."""
    return xp.isinf(x) & xp.less(_real(xp, x), 0)


def _real(xp: Front, x: TensorLike) -> Variable:
    if kind(a := xp.asarray(x)) == "c":
        raise TypeError(f"An infinity of dtype {a.dtype} has no sign. Test its real or imaginary part.")
    return a
