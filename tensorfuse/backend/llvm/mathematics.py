"""Vector forms of the common functions, in arithmetic and bit operations. LLVM would call the C library by lanes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from tensorfuse.backend.llvm.ir import Value

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255")
_HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996875529104874722962")


class _Format(NamedTuple):
    integer: str
    mantissa: int
    bias: int
    exp_range: tuple[float, float]  # beyond it, 0 or infinity
    flat: float  # from here on, tanh is 1 and expm1(-2 * x) is -1
    erf_flat: float
    turns: float  # up to here, three words of pi / 2 reduce an angle
    terms: tuple[int, int, int, int, int]  # of exp, log, sin and cos, and of erf near 0 and far from it


_FORMATS = {
    "float32": _Format("int32", 23, 127, (-104, 89), 10, 4, 1e4, (7, 4, 5, 7, 8)),
    "float64": _Format("int64", 52, 1023, (-746, 710), 20, 6, 1e9, (13, 10, 9, 13, 24)),
}


def by_lanes(name: str, *operands: Value) -> Value:
    """A function of the C library, in double precision."""
    code, dtype = operands[0].code, operands[0].dtype
    wide = [x if dtype == "float64" else x.converted("fpext", "float64") for x in code.alike(*operands)]
    result = code.pack([code.call(name, "float64", [x.lane(k) for x in wide]) for k in range(wide[0].lanes)])
    return result if dtype == "float64" else result.converted("fptrunc", dtype)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    return reduce(lambda total, c: total.intrinsic("fmuladd", x, c), coefficients[-2::-1], x.like(coefficients[-1]))


def _bits(x: Value) -> Value:
    return x.converted("bitcast", _FORMATS[x.dtype].integer)


def _clamped(x: Value, low: float, high: float) -> Value:
    """A NaN stays."""
    x = (x < low).where(low, x)
    return (x > high).where(high, x)


def _nearest(x: Value, factor: float) -> tuple[Value, Value]:
    """``x * factor`` rounded, as a float and as an integer. Adding a large number pushes the fraction out."""
    large = x.like(1.5 * 2 ** _FORMATS[x.dtype].mantissa)
    shifted = x.intrinsic("fmuladd", factor, large)
    return shifted - large, _bits(shifted) - _bits(large)


def _power_of_two(k: Value, dtype: str) -> Value:
    return ((k + _FORMATS[dtype].bias) << _FORMATS[dtype].mantissa).converted("bitcast", dtype)


def _ln2(dtype: str) -> tuple[float, float]:
    """In two parts. The first is so short that its product with any exponent is exact."""
    scale = 2 ** (_FORMATS[dtype].mantissa - 12)
    high = Fraction(round(_LN2 * scale), scale)
    return float(high), float(_LN2 - high)


def _exponential(x: Value) -> tuple[Value, Value]:
    """The ``k`` and ``q`` with ``exp(x) = 2**k * (1 + q)``."""
    (whole, k), (high, low) = _nearest(x, 1 / math.log(2)), _ln2(x.dtype)
    r = whole.intrinsic("fmuladd", -low, whole.intrinsic("fmuladd", -high, x))
    series = _polynomial(r, [1 / math.factorial(n) for n in range(2, _FORMATS[x.dtype].terms[0] + 1)])
    return k, (r * r).intrinsic("fmuladd", series, r)


def exp(x: Value) -> Value:
    k, q = _exponential(_clamped(x, *_FORMATS[x.dtype].exp_range))
    half = k >> 1  # in two steps, so that subnormal and huge results come out right
    return (q + 1) * _power_of_two(half, x.dtype) * _power_of_two(k - half, x.dtype)


def expm1(x: Value) -> Value:
    form = _FORMATS[x.dtype]
    k, q = _exponential(_clamped(x, -2 * form.flat, form.exp_range[1]))
    half = _power_of_two(k - 1, x.dtype)
    return (x.intrinsic("fabs") < 1e-30).where(x, half.intrinsic("fmuladd", q, half - 0.5) * 2)


def tanh(x: Value) -> Value:
    size, flat = x.intrinsic("fabs"), _FORMATS[x.dtype].flat
    k, q = _exponential((size > flat).where(flat, size) * 2)
    scale = _power_of_two(k, x.dtype)
    grown = scale.intrinsic("fmuladd", q, scale - 1)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def log(x: Value) -> Value:
    form, (high, low) = _FORMATS[x.dtype], _ln2(x.dtype)
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = _bits(subnormal.where(x * 2.0**60, x))
    k = (bits - _bits(x.like(math.sqrt(0.5)))) >> form.mantissa
    f = (bits - (k << form.mantissa)).converted("bitcast", x.dtype) - 1
    exponent = (k if form.integer == "int32" else k.converted("trunc", "int32")).converted("sitofp", x.dtype)
    exponent = subnormal.where(exponent - 60, exponent)
    s = f / (f + 2)  # log(1 + f) is 2 * artanh(s), and 2 * s is f - s * f
    rest = s * s * _polynomial(s * s, [2 / (2 * n + 3) for n in range(form.terms[1])])
    result = exponent.intrinsic("fmuladd", high, exponent.intrinsic("fmuladd", low, f - s * (f - rest)))
    return (x > 0).where((x < math.inf).where(result, x), x.equals(0).where(x.like(-math.inf), math.nan))


def log1p(x: Value) -> Value:
    u = x + 1
    lost = ((u > 0) & (u < math.inf)).where((x - (u - 1)) / u, 0)
    return u.equals(1).where(x, log(u) + lost)


def _wave(name: str, x: Value) -> Value:
    form = _FORMATS[x.dtype]
    (whole, k), r, rest = _nearest(x, 2 / math.pi), x, _HALF_PI
    for _ in range(3):
        word = float(np.dtype(x.dtype).type(float(rest)))
        r, rest = whole.intrinsic("fma", -word, r), rest - Fraction(word)
    sine, cosine = (
        _polynomial(r * r, [(-1) ** n / math.factorial(2 * n + odd) for n in range(form.terms[2] + 1 - odd)])
        for odd in (1, 0)
    )
    quarter = k + int(name == "cos")
    y = (quarter & 1).differs(0).where(cosine, x.equals(0).where(x, r * sine))
    y, far = (quarter & 2).differs(0).where(-y, y), x.intrinsic("fabs") > form.turns
    some = far if x.lanes == 1 else x.code.call(f"llvm.vector.reduce.or.v{x.lanes}i1", "bool", [far])
    return x.code.unless(some, y, lambda: far.where(by_lanes(name, x), y))


def sin(x: Value) -> Value:
    return _wave("sin", x)


def cos(x: Value) -> Value:
    return _wave("cos", x)


@cache
def _erf_series(dtype: str) -> tuple[list[float], list[float]]:
    """erf(x) / x by x**2, below 1; and above it, erfc(x) * exp(x**2) by the place of 1 / x in its range."""
    form = _FORMATS[dtype]
    near = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(30)]
    places = np.cos(np.pi * (np.arange(200) + 0.5) / 200)
    points = 2 / (places * (1 - 1 / form.erf_flat) + 1 + 1 / form.erf_flat)
    far = np.polynomial.Chebyshev.fit(places, [math.erfc(x) * math.exp(x * x) for x in points], form.terms[4], [-1, 1])
    short = np.polynomial.Polynomial(near).convert(kind=np.polynomial.Chebyshev, domain=[0, 1]).truncate(form.terms[3])
    return [[float(c) for c in series.convert(kind=np.polynomial.Polynomial).coef] for series in (short, far)]  # type: ignore[return-value]


def erf(x: Value) -> Value:
    (near, far), flat, size = _erf_series(x.dtype), _FORMATS[x.dtype].erf_flat, x.intrinsic("fabs")
    z = _clamped(size, 1, flat)
    place = (z.like(2) / z - (1 + 1 / flat)) * (1 / (1 - 1 / flat))
    outer = z.like(1) - exp(-(z * z)) * _polynomial(place, far)
    return (size < 1).where(x * _polynomial(x * x, near), outer.intrinsic("copysign", x))
