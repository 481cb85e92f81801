"""Each ufunc as a function of variables, which have the dtypes of NumPy's loop for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tensorfuse.graph.types import COMPLEX_DTYPES, DISCRETE_DTYPES, FLOAT_DTYPES, UINT_DTYPES
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops.constants import constant
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.scalars import is_negative, like, with_signed_zeros
from tensorfuse.tensor import arithmetic, elementary, logic

Rule = Callable[..., Variable | Sequence[Variable]]


def _by_divisor(function: Callable[[Variable, Variable], Variable]) -> Callable[[Variable, Variable], Variable]:
    """For integers, NumPy gives 0 where the divisor is 0."""

    def rule(x: Variable, y: Variable) -> Variable:
        if x.dtype not in DISCRETE_DTYPES or isinstance(y, Constant) and y.data.all():
            return function(x, y)
        zero = E.eq(y, 0)
        return E.switch(zero, constant(0, x.dtype), function(x, E.switch(zero, constant(1, y.dtype), y)))

    return rule


_floor_divide, _remainder = _by_divisor(elementary.floor_divide), _by_divisor(E.mod)


def _rounding(op: Callable[[Variable], Variable]) -> Rule:
    return lambda x: x if x.dtype in DISCRETE_DTYPES else op(x)


def _comparison(op: Callable[[Variable, Variable], Variable]) -> Callable[[Variable, Variable], Variable]:
    def compare(x: Variable, y: Variable) -> Variable:
        if x.dtype != y.dtype:  # int64 and uint64, which no dtype holds both of
            signed = x if y.dtype == "uint64" else y
            below = op(*(constant(0 if v is signed else 1, "int8") for v in (x, y)))
            return E.switch(signed < 0, below, op(cast(x, "uint64"), cast(y, "uint64")))
        if x.dtype not in COMPLEX_DTYPES or op in (E.eq, E.neq):
            return op(x, y)
        by_parts = E.switch(E.eq(E.real(x), E.real(y)), op(E.imag(x), E.imag(y)), op(E.real(x), E.real(y)))
        return by_parts & ~E.isnan(x) & ~E.isnan(y)

    return compare


def _extreme(op: Rule, wins: Callable[[Variable, Variable], Variable], passes_nan: bool) -> Rule:
    def rule(x: Variable, y: Variable) -> Variable | Sequence[Variable]:
        if x.dtype not in COMPLEX_DTYPES:
            return op(x, y)
        return E.switch(_comparison(wins)(x, y) | E.isnan(x if passes_nan else y), x, y)

    return rule


def _reciprocal(x: Variable) -> Variable:
    if x.dtype not in DISCRETE_DTYPES:
        return E.inv(x)
    with np.errstate(all="ignore"):
        of_zero = constant(np.reciprocal(np.zeros((), x.dtype)))
    return E.switch(E.eq(abs(x), 1), x, E.switch(E.eq(x, 0), of_zero, constant(0, x.dtype)))


def _modf(x: Variable) -> list[Variable]:
    return [with_signed_zeros(E.switch(E.isinf(x), 0, x - E.trunc(x)), is_negative(x)), E.trunc(x)]


def _bit_count(x: Variable) -> Variable:
    """Sums of ever wider fields. Division stands in for shifts."""
    size = cast(abs(x), "uint64") if x.dtype in UINT_DTYPES else cast(abs(cast(x, "int64")), "uint64")
    for shift in (1, 2, 4, 8, 16, 32):
        mask = constant(np.uint64((2**64 - 1) // (2**shift + 1)))
        size = (size & mask) + (size // constant(2**shift, "uint64") & mask)
    return size


_AS_PRIMITIVES = """
    arccos arccosh arcsin arcsinh arctan arctan2 arctanh cos cosh exp exp2 expm1 isinf isnan log log10 log1p log2 sin
    sinh sqrt tan tanh invert
"""
RULES: dict[str, Rule] = {
    **{name: getattr(E, name) for name in _AS_PRIMITIVES.split()},
    **{
        name: getattr(elementary, name)
        for name in "cbrt copysign heaviside hypot logaddexp logaddexp2 rint sign".split()
    },
    **{name: getattr(logic, name) for name in "logical_and logical_not logical_or logical_xor".split()},
    **{name: _rounding(getattr(E, name)) for name in ("ceil", "floor", "trunc")},
    **dict.fromkeys(("deg2rad", "radians"), arithmetic.deg2rad),
    **dict.fromkeys(("rad2deg", "degrees"), arithmetic.rad2deg),
    **dict.fromkeys(("divide", "true_divide"), E.true_div),
    **dict.fromkeys(("power", "float_power"), E.pow),
    **dict.fromkeys(("absolute", "fabs"), E.abs),
    "add": E.add,
    "subtract": E.sub,
    "multiply": E.mul,
    "negative": E.neg,
    "positive": lambda x: x,
    "conjugate": lambda x: E.conj(x) if x.dtype in COMPLEX_DTYPES else x,
    "square": E.sqr,
    "reciprocal": _reciprocal,
    "signbit": logic.signbit,
    "isfinite": lambda x: abs(x) < like(math.inf, x) if x.dtype in FLOAT_DTYPES else logic.isfinite(x),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _by_divisor(elementary.fmod),
    "divmod": lambda x, y: [_floor_divide(x, y), _remainder(x, y)],
    "modf": _modf,
    "maximum": _extreme(E.maximum, E.ge, True),
    "minimum": _extreme(E.minimum, E.le, True),
    "fmax": _extreme(elementary.fmax, E.ge, False),
    "fmin": _extreme(elementary.fmin, E.le, False),
    "equal": _comparison(E.eq),
    "not_equal": _comparison(E.neq),
    "less": _comparison(E.lt),
    "less_equal": _comparison(E.le),
    "greater": _comparison(E.gt),
    "greater_equal": _comparison(E.ge),
    "bitwise_and": E.and_,
    "bitwise_or": E.or_,
    "bitwise_xor": E.xor,
    "bitwise_count": _bit_count,
    "left_shift": logic.left_shift,
    "right_shift": logic.right_shift,
}
#: These work on a float's bits, or iterate, and NumPy computes them on the host.
ON_HOST = ("frexp", "gcd", "lcm", "ldexp", "nextafter", "spacing")


# SciPy's special functions. Any other of its ufuncs is computed on the host.


def _times_log(log: Callable[[Variable], Variable]) -> Rule:
    def rule(x: Variable, y: Variable) -> Variable:
        # Only where the logarithm is not finite, so that other zeros of x keep their slope.
        undefined = E.eq(x, 0) & ~E.isnan(y) & ~(abs(log(y)) < like(math.inf, y))
        return E.switch(undefined, like(0, x), x * log(y))

    return rule


def _rel_entr(x: Variable, y: Variable) -> Variable:
    edge = E.switch(E.eq(x, 0) & (y >= 0), like(0, x), like(math.inf, x))
    return E.switch((x > 0) & (y > 0) | E.isnan(x + y), x * E.log(x / y), edge)


def _is_pole(x: Variable) -> Variable:
    return (x <= 0) & E.eq(x, E.floor(x))


def _beta(a: Variable, b: Variable) -> tuple[Variable, Variable]:
    """Its sign and the logarithm of its size. Where two poles of the gamma function cancel, it is the limit."""
    swapped = _is_pole(b) & ~_is_pole(a)
    a, b = (cast(E.switch(swapped, y, x), "float64") for x, y in ((a, b), (b, a)))
    limit = _is_pole(a) & E.eq(b, E.floor(b)) & (a + b < 1)
    a = E.switch(limit, 1 - a - b, a)
    size = E.switch(_is_pole(a) | _is_pole(b), like(math.inf, a), E.gammaln(a) + E.gammaln(b) - E.gammaln(a + b))
    sign = _gamma_sign(a) * _gamma_sign(b) * _gamma_sign(a + b) * E.switch(limit, 1 - 2 * (b % 2), 1)
    return E.switch(E.isinf(size), E.switch(limit, 1 - 2 * (b % 2), 1), sign), size


def _gamma_sign(x: Variable) -> Variable:
    odd = E.neq(E.floor(x) % 2, 0)
    return E.switch(
        x > 0,
        1,
        E.switch(
            E.eq(x, 0), E.sgn(E.inv(x)), E.switch(E.neq(x, E.floor(x)) & ~E.isnan(x), 1 - 2 * odd, like(math.nan, x))
        ),
    )


def _boxcox(log: Callable[[Variable], Variable]) -> Rule:
    def rule(x: Variable, k: Variable) -> Variable:
        y = log(x)
        return E.switch(E.eq(k, 0), y * _exprel(k * E.switch(E.isinf(y), 0, y)), E.expm1(k * y) / k)

    return rule


def _exprel(x: Variable) -> Variable:
    series = 1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5)))  # it keeps the derivatives right
    return E.switch(abs(x) < like(1e-3, x), series, E.switch(x > 717, like(math.inf, x), E.expm1(x) / x))


_ROOT_HALF = math.sqrt(0.5)
SPECIAL_RULES: dict[str, Rule] = {
    **{name: getattr(E, name) for name in "erf erfc erfcinv erfcx erfinv exp2 expm1 gamma gammaln log1p psi".split()},
    **{name: getattr(arithmetic, name) for name in "gammainc gammaincc i0 i1 iv j0 j1 jv".split()},
    "cbrt": elementary.cbrt,
    "expit": E.sigmoid,
    "log_expit": lambda x: -E.softplus(-x),
    "logit": elementary.logit,
    "ndtr": lambda x: like(0.5, x) * E.erfc(x * like(-_ROOT_HALF, x)),
    "log_ndtr": lambda x: E.switch(
        x > 0,
        E.log1p(like(-0.5, x) * E.erfc(x * like(_ROOT_HALF, x))),
        E.log_erfc(x * like(-_ROOT_HALF, x)) - like(math.log(2), x),
    ),
    "ndtri": lambda p: like(-math.sqrt(2), p) * E.erfcinv(2 * p),
    "xlogy": _times_log(E.log),
    "xlog1py": _times_log(E.log1p),
    "entr": lambda x: E.switch(x < 0, like(-math.inf, x), E.switch(E.eq(x, 0), like(0, x), -x * E.log(x))),
    "rel_entr": _rel_entr,
    "kl_div": lambda x, y: E.switch(E.isinf(r := _rel_entr(x, y)), r, r - x + y),
    "betaln": lambda a, b: _beta(a, b)[1],
    "beta": lambda a, b: (parts := _beta(a, b))[0] * E.exp(parts[1]),
    "gammasgn": _gamma_sign,
    "boxcox": _boxcox(E.log),
    "boxcox1p": _boxcox(E.log1p),
    "exprel": _exprel,
}
