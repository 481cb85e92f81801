"""Functions that ONNX lacks, or that onnxruntime has only in float32, written out to float64's precision."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorfuse.export.onnx.builder import Value, where

_ROOT_PI = math.sqrt(math.pi)
_ERF_TAIL = 2  # the series serves below this, and the continued fraction above


def _signed(x: Value, magnitude: Value) -> Value:
    return where(x < 0, -magnitude, magnitude)


def _log1p(x: Value) -> Value:
    """The quotient undoes the rounding of 1 + x."""
    u = 1 + x
    return where(u.equals(1) | u.equals(math.inf), x, u.op("Log") * (x / (u - 1)))


def _expm1(x: Value) -> Value:
    t = (x * 0.5).op("Tanh")
    return where(abs(x) < 0.5, 2 * t / (1 - t), x.op("Exp") - 1)


def _arctan(x: Value) -> Value:
    """float32's answer, plus the angle that is left, which is so small that it equals its tangent."""
    x = where(abs(x) > 1e30, _signed(x, x.like(1e30)), x)
    rough = x.to("float32").op("Atan").to("float64")
    sine, cosine = rough.op("Sin"), rough.op("Cos")
    return rough + (x * cosine - sine) / (cosine + x * sine)


def _arcsinh(x: Value) -> Value:
    a = abs(x)
    near = _log1p(a + a * a / (1 + (1 + a * a).op("Sqrt")))
    return _signed(x, where(a > 1e9, a.op("Log") + math.log(2), near))


def _arccosh(x: Value) -> Value:
    return where(x > 1e9, x.op("Log") + math.log(2), _log1p(x - 1 + (x - 1).op("Sqrt") * (x + 1).op("Sqrt")))


def _erf_near(x: Value) -> Value:
    square, series = x * x, x.like(1)
    for k in range(32, 0, -1):
        series = 1 + series * square * (2 / (2 * k + 1))
    return series * x * (-square).op("Exp") * (2 / _ROOT_PI)


def _erfcx_far(a: Value) -> Value:
    fraction = a
    for k in range(60, 0, -1):
        fraction = a + (k / 2) / fraction
    return (1 / _ROOT_PI) / fraction


def _erfc_far(x: Value) -> Value:
    return _erfcx_far(abs(x)) * (-(x * x)).op("Exp")


def _erf(x: Value) -> Value:
    return where(abs(x) < _ERF_TAIL, _erf_near(x), _signed(x, 1 - _erfc_far(x)))


def _erfc(x: Value) -> Value:
    tail = _erfc_far(x)
    return where(abs(x) < _ERF_TAIL, 1 - _erf_near(x), where(x < 0, 2 - tail, tail))


def _gammaln(x: Value) -> Value:
    """Reflection below zero, ten steps of the recurrence, then Stirling's series."""
    y = where(x < 0, 1 - x, x)
    rising = y
    for k in range(1, 10):
        rising = rising * (y + k)
    z, series = where(y < 10, y + 10, y), x.like(1 / 156)
    for coefficient in (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12):
        series = coefficient + series / (z * z)
    total = (z - 0.5) * (z.op("Log") - 1) + (math.log(2 * math.pi) - 1) / 2 + series / z
    total = where(y.equals(1) | y.equals(2), 0, total - where(y < 10, rising, 1).op("Log"))
    sine = abs(((x - x.op("Round")) * math.pi).op("Sin"))
    return where(x < 0, (math.pi / sine).op("Log") - total, total)


FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "log1p": _log1p,
    "expm1": _expm1,
    "arctan": _arctan,
    "arcsin": lambda x: _arctan(x / ((1 - x) * (1 + x)).op("Sqrt")),
    "arccos": lambda x: 2 * _arctan(((1 - x) / (1 + x)).op("Sqrt")),
    "arcsinh": _arcsinh,
    "arccosh": _arccosh,
    "arctanh": lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    "erf": _erf,
    "erfc": _erfc,
    "gammaln": _gammaln,
}
