"""Vector forms of the common functions, in arithmetic and bit operations. LLVM would call the C library by lanes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from tensorfuse.codegen.builder import Value

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255")
_HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996875529104874722962")
_STIRLING = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400]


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


def _split(x: Value) -> tuple[Value, Value]:
    """The ``k`` and the small ``f`` with ``x = 2**k * (1 + f)``, for a positive, finite ``x``."""
    form = _FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = _bits(subnormal.where(x * 2.0**60, x))
    k = (bits - _bits(x.like(math.sqrt(0.5)))) >> form.mantissa
    f = (bits - (k << form.mantissa)).converted("bitcast", x.dtype) - 1
    exponent = (k if form.integer == "int32" else k.converted("trunc", "int32")).converted("sitofp", x.dtype)
    return subnormal.where(exponent - 60, exponent), f


def _logarithm(x: Value) -> tuple[Value, Value]:
    """The ``k`` and ``r`` with ``log(x) = k * log(2) + r``."""
    form, (exponent, f) = _FORMATS[x.dtype], _split(x)
    s = f / (f + 2)  # log(1 + f) is 2 * artanh(s), and 2 * s is f - s * f
    rest = s * s * _polynomial(s * s, [2 / (2 * n + 3) for n in range(form.terms[1])])
    return exponent, f - s * (f - rest)


def _with_poles(x: Value, result: Value) -> Value:
    return (x > 0).where((x < math.inf).where(result, x), x.equals(0).where(x.like(-math.inf), math.nan))


def log(x: Value) -> Value:
    (k, r), (high, low) = _logarithm(x), _ln2(x.dtype)
    return _with_poles(x, k.intrinsic("fmuladd", high, k.intrinsic("fmuladd", low, r)))


def log2(x: Value) -> Value:
    k, r = _logarithm(x)
    return _with_poles(x, r.intrinsic("fmuladd", 1 / math.log(2), k))


def log10(x: Value) -> Value:
    """Programs take the floor of it, so near a whole number the C library gives the last digit."""
    y = log(x) * (1 / math.log(10))
    near = (y - y.intrinsic("rint")).intrinsic("fabs") < y.intrinsic("fabs") * 2.0 ** (3 - _FORMATS[x.dtype].mantissa)
    return _unless_in_c(near, y, "log10", x)


def exp2(x: Value) -> Value:
    low, high = (end / math.log(2) for end in _FORMATS[x.dtype].exp_range)
    whole, k = _nearest(x := _clamped(x, low, high), 1)
    half = k >> 1
    return exp((x - whole) * math.log(2)) * _power_of_two(half, x.dtype) * _power_of_two(k - half, x.dtype)


def _long_log(x: Value) -> tuple[Value, Value]:
    """In float64, as the sum of two numbers, to about 60 bits."""
    (k, f), (high, low) = _split(x), _ln2(x.dtype)
    divisor = f + 2
    s = f / divisor
    lost = ((-s).intrinsic("fma", divisor, f) - s * (f - (divisor - 2))) * (s.like(1) - s)  # twice the error of s
    rest = s * s * s * _polynomial(s * s, [2 / (2 * n + 3) for n in range(11)]) + lost * (s * s + 1)
    first = k * high + s * 2
    second = (k * high - first + s * 2) + k.intrinsic("fmuladd", low, rest)
    total = first + second
    return total, first - total + second


def _wide_power(x: Value, y: Value) -> Value:
    """Programs count on a power being exact where it can be, so one that is near a short number is left to C."""
    high, low = _long_log(x)
    exponent = y * high
    rough = exp(exponent)
    result = rough.intrinsic("fmuladd", y.intrinsic("fmuladd", low, y.intrinsic("fma", high, -exponent)), rough)
    is_long = ((_bits(result) + 8) & (2**20 - 1)) > 16
    ordinary = (x > 0) & (x < math.inf) & (exponent.intrinsic("fabs") < 100) & is_long
    return _unless_in_c(ordinary.equals(0), result, "pow", x, y)


def power(x: Value, y: Value) -> Value:
    """In float32, by way of float64's logarithm, which has digits to spare."""
    x, y = x.code.alike(x, y)
    if x.dtype == "float64":
        return by_lanes("pow", x, y) if x.lanes == 1 else _wide_power(x, y)
    a, b = (z.converted("fpext", "float64") for z in (x, y))
    ordinary = (x > 0) & (x < math.inf) & (y.intrinsic("fabs") < math.inf)
    return _unless_in_c(ordinary.equals(0), exp(b * log(a)).converted("fptrunc", "float32"), "pow", x, y)


def cbrt(x: Value) -> Value:
    """A third of the bits, taken from a constant, is within 4% of the root's inverse. Refining that divides nothing."""
    form, size = _FORMATS[x.dtype], x.intrinsic("fabs")
    is_tiny, is_huge, unit = size < 2.0**-90, size > 2.0**90, x.like(1)
    size = size * is_tiny.where(2.0**60, is_huge.where(2.0**-60, unit))
    spare = form.mantissa - 20  # of the bits, so that the rest are an int32
    top = _bits(size) >> spare
    top = (top if form.integer == "int32" else top.converted("trunc", "int32")).converted("sitofp", "float32")
    guess = top.intrinsic("fmuladd", -1 / 3, (4 / 3 * form.bias - 0.066) * 2**20).converted("fptosi", "int32")
    inverse = ((guess if form.integer == "int32" else guess.converted("sext", "int64")) << spare).converted(
        "bitcast", x.dtype
    )
    for _ in range(1 if x.dtype == "float32" else 2):
        lack = (size * inverse).intrinsic("fmuladd", -(inverse * inverse), 1)
        inverse = (inverse * lack).intrinsic("fmuladd", _polynomial(lack, [1 / 3, 2 / 9, 14 / 81, 35 / 243]), inverse)
    root = size * (slope := inverse * inverse)
    square = root * root
    excess = root.intrinsic("fma", root, -square).intrinsic("fmuladd", root, square.intrinsic("fma", root, -size))
    root = excess.intrinsic("fmuladd", slope * (-1 / 3), root) * is_tiny.where(2.0**-20, is_huge.where(2.0**20, unit))
    return ((size > 0) & (size < math.inf)).where(root.intrinsic("copysign", x), x)


def frexp(x: Value) -> tuple[Value, Value]:
    """The exponent has as many bits as ``x``."""
    form, size = _FORMATS[x.dtype], x.intrinsic("fabs")
    subnormal, usual = size < 2.0 ** (1 - form.bias), (size > 0) & (size < math.inf)
    bits = _bits(subnormal.where(x * 2.0**60, x))
    k = ((bits >> form.mantissa) & (2 * form.bias + 1)) - (form.bias - 1)
    fraction = (bits - (k << form.mantissa)).converted("bitcast", x.dtype)
    return usual.where(fraction, x), usual.where(subnormal.where(k - 60, k), 0)


def ldexp(x: Value, n: Value) -> Value:
    """``n`` has as many bits as ``x``, and is too small to overflow a sum. Only the last product rounds."""
    (fraction, k), most = frexp(x), 2 * _FORMATS[x.dtype].bias - 8
    k = _clamped(k + n, -most, most)
    return fraction * _power_of_two(k >> 1, x.dtype) * _power_of_two(k - (k >> 1), x.dtype)


def fmod(x: Value, y: Value) -> Value:
    """While the quotient is far from the last digit, a fused product gives the remainder exactly."""
    x, y = x.code.alike(x, y)
    a, b = x.intrinsic("fabs"), y.intrinsic("fabs")
    whole = (a / b).intrinsic("floor")
    whole = ((-whole).intrinsic("fma", b, a) < 0).where(whole - 1, whole)
    ordinary = (whole < 2.0 ** (_FORMATS[x.dtype].mantissa - 2)) & (b < math.inf)
    return _unless_in_c(ordinary.equals(0), (-whole).intrinsic("fma", b, a).intrinsic("copysign", x), "fmod", x, y)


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
    return _unless_in_c(far, y, name, x)


def _unless_in_c(rare: Value, usual: Value, name: str, *operands: Value) -> Value:
    """The C library is called only if some lane is ``rare``."""
    return rare.code.unless(rare.any(), usual, lambda: rare.where(by_lanes(name, *operands), usual))


def sin(x: Value) -> Value:
    return _wave("sin", x)


def cos(x: Value) -> Value:
    return _wave("cos", x)


def tan(x: Value) -> Value:
    return sin(x) / cos(x)


def _large_half(size: Value) -> Value:
    """``exp(size) / 2``, which is finite a little beyond where ``exp`` is."""
    root = exp(size * 0.5)
    return root * 0.5 * root


def sinh(x: Value) -> Value:
    grown = expm1(size := x.intrinsic("fabs"))
    return (size > 40).where(_large_half(size), (grown + grown / (grown + 1)) * 0.5).intrinsic("copysign", x)


def cosh(x: Value) -> Value:
    e = exp(size := x.intrinsic("fabs"))
    return (size > 40).where(_large_half(size), (e + e.like(1) / e) * 0.5)


def arcsinh(x: Value) -> Value:
    size = x.intrinsic("fabs")
    near = size + size * size / (size.intrinsic("fmuladd", size, 1).intrinsic("sqrt") + 1)
    far = size > 1e9
    return (log1p(far.where(size - 1, near)) + far.where(math.log(2), x.like(0))).intrinsic("copysign", x)


def arccosh(x: Value) -> Value:
    t, far = x - 1, x > 1e9
    y = log1p(far.where(t, t + (t * (t + 2)).intrinsic("sqrt"))) + far.where(math.log(2), x.like(0))
    return (x < 1).where(math.nan, y)


def arctanh(x: Value) -> Value:
    size = x.intrinsic("fabs")
    return (log1p(size * 2 / (size.like(1) - size)) * 0.5).intrinsic("copysign", x)


def _angle(opposite: Value, adjacent: Value) -> Value:
    """Of sides that are not negative. It is brought to within pi / 8 of 0, pi / 4 or pi / 2, for the series."""
    low, high = opposite > adjacent * (math.sqrt(2) - 1), opposite * (math.sqrt(2) - 1) > adjacent
    shrink = (opposite > 1).where(0.5, opposite.like(1))  # so that their sum is finite
    top = high.where(-adjacent, low.where((opposite - adjacent) * shrink, opposite))
    t = top / high.where(opposite, low.where(opposite * shrink + adjacent * shrink, adjacent))
    series = (t * t * t).intrinsic("fmuladd", _polynomial(t * t, _arctan_series(t.dtype)), t)
    eighths = high.where(2, low.where(1, t.like(0)))
    first = float(np.dtype(t.dtype).type(math.pi / 4))
    return eighths * first + eighths.intrinsic("fmuladd", float(_HALF_PI / 2 - Fraction(first)), series)


@cache
def _arctan_series(dtype: str) -> list[float]:
    """(arctan(t) - t) / t**3 by t**2: Taylor's series, economised in exact arithmetic."""
    terms, end = [Fraction((-1) ** (n + 1), 2 * n + 3) for n in range(26)], Fraction(1716, 10000)
    zero, chebyshev = Fraction(0), [[Fraction(1)], [Fraction(-1), 2 / end]]  # shifted to that range
    while len(chebyshev) < len(terms):
        a, b = chebyshev[-1], chebyshev[-2]
        columns = zip([zero, *a], [*a, zero], [*b, zero, zero], strict=True)
        chebyshev.append([4 / end * p - 2 * q - r for p, q, r in columns])
    while len(terms) > (5 if dtype == "float32" else 11):
        last = chebyshev[len(terms) - 1]
        terms = [c - terms[-1] / last[-1] * d for c, d in zip(terms[:-1], last, strict=False)]
    return list(map(float, terms))


def arctan(x: Value) -> Value:
    return _angle(x.intrinsic("fabs"), x.like(1)).intrinsic("copysign", x)


def arctan2(y: Value, x: Value) -> Value:
    y, x = y.code.alike(y, x)
    a, b = y.intrinsic("fabs"), x.intrinsic("fabs")
    angle = a.equals(b).where(a.equals(0).where(0, a.like(math.pi / 4)), _angle(a, b))
    return (_bits(x) < 0).where(angle.like(math.pi) - angle, angle).intrinsic("copysign", y)


def _cosine(x: Value) -> Value:
    return ((x.like(1) - x) * (x + 1)).intrinsic("sqrt")


def arcsin(x: Value) -> Value:
    return _angle(x.intrinsic("fabs"), _cosine(x)).intrinsic("copysign", x)


def arccos(x: Value) -> Value:
    return arctan2(_cosine(x), x)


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


@cache
def _erfc_series(dtype: str) -> list[float]:
    """``(1 + 2 x) * erfc(x) * exp(x**2) - 1`` by ``(x - 4) / (x + 4)``, which is fitted and then refined once."""
    places = np.cos(np.pi * (np.arange(600) + 0.5) / 600) * 0.868 - 0.132
    points = (4 * (1 + places) / (1 - places)).astype("float32").astype(np.longdouble)  # their squares are exact
    values = np.array([math.erfc(x) for x in points], np.longdouble) * np.exp(points**2) * (1 + 2 * points) - 1
    basis = np.vander((points - 4) / (points + 4), 11 if dtype == "float32" else 23, increasing=True)
    terms = np.zeros(basis.shape[1])
    for _ in range(3):
        terms += np.linalg.lstsq(basis.astype(float), (values - basis @ terms).astype(float), rcond=None)[0]
    return terms.tolist()


def erfc(x: Value) -> Value:
    size = _clamped(x.intrinsic("fabs"), 0, 28)
    square = size * size
    lost = size.intrinsic("fma", size, -square)
    excess = _polynomial((size - 4) / (size + 4), _erfc_series(x.dtype))
    inverse, falling = size.like(1) / size.intrinsic("fmuladd", 2, 1), exp(-square)
    rough = excess.intrinsic("fmuladd", inverse, inverse)
    residue = rough.intrinsic("fma", -size, 0.5).intrinsic("fmuladd", 2, excess - rough)  # what dividing rounded off
    y = rough.intrinsic("fmuladd", falling, (residue * inverse - rough * lost) * falling)
    near = (-x).intrinsic("fmuladd", _polynomial(square, _erf_series(x.dtype)[0]), 1)
    return (size < 0.45).where(near, (x < 0).where(y.like(2) - y, y))


@cache
def _gammaln_series() -> list[float]:
    """``gammaln(2 + z) / z``. Its terms have zeta(k) - 1, whose tail is summed by Euler and Maclaurin's formula."""
    n, powers = 1000.0, range(2, 28)
    tails = [n ** (1 - k) / (k - 1) + n**-k / 2 + k * n ** (-k - 1) / 12 for k in powers]
    zetas = [math.fsum([tail, *np.arange(2, n) ** -k]) for k, tail in zip(powers, tails, strict=True)]
    return [1 - np.euler_gamma, *((-1) ** k * zeta / k for k, zeta in zip(powers, zetas, strict=True))]


def gammaln(x: Value) -> Value:
    """In float64. Below 8 the recurrence leads to the series about 2, and from there on Stirling's has converged."""
    if x.dtype == "float32":
        return gammaln(x.converted("fpext", "float64")).converted("fptrunc", "float32")
    size = x.intrinsic("fabs")
    z, is_small, is_far = size - size.intrinsic("rint"), size < 1.5, size >= 8
    product = reduce(Value.__mul__, ((size - z > k).where(z + k, 1) for k in range(2, 8)))
    logged = log(is_far.where(size, is_small.where((size > 0.5).where(size, size * (size + 1)), product)))
    near = z.intrinsic("fmuladd", _polynomial(z, _gammaln_series()), is_small.where(-logged, logged))
    inverse = size.like(1) / size
    rest = inverse.intrinsic("fmuladd", _polynomial(inverse * inverse, _STIRLING), math.log(2 * math.pi) / 2 - 0.5)
    y = is_far.where((size - 0.5).intrinsic("fmuladd", logged - 1, rest), near)

    def reflected() -> Value:
        wave = sin(z.intrinsic("fabs") * math.pi) * (1 / math.pi)
        return (x < 0).where((wave > 0).where(-log(wave) - log(size) - y, math.inf), y)

    return x.code.unless((x < 0).any(), y, reflected)
