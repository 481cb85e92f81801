"""Elementwise functions by NumPy's names."""

from __future__ import annotations

import math

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.types import COMPLEX_DTYPES, DISCRETE_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import as_tensor, upcast
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.scalars import is_negative, like
from tensorfuse.tensor import arithmetic
from tensorfuse.tensor.arithmetic import floating
from tensorfuse.tensor.logic import signbit

__all__ = [
    "abs", "absolute", "acos", "acosh", "around", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_invert", "cbrt",
    "conjugate", "copysign", "degrees", "digamma", "divide", "e", "equal", "expit", "fabs", "fix", "float_power",
    "floor_divide", "fmax", "fmin", "fmod", "greater", "greater_equal", "heaviside", "hypot", "inf", "less",
    "less_equal", "logaddexp", "logaddexp2", "logit", "multiply", "nan", "negative", "not_equal", "pi", "polygamma",
    "positive", "radians", "reciprocal", "remainder", "rint", "sigmoid", "sign", "sinc", "softplus",
    "subtract", "true_divide",
]  # fmt: skip

abs = absolute = E.abs
divide = true_divide = E.true_div
expit = sigmoid = E.sigmoid
negative, subtract, multiply, remainder = E.neg, E.sub, E.mul, E.mod
reciprocal, equal, not_equal, less, less_equal, greater = E.inv, E.eq, E.neq, E.lt, E.le, E.gt
greater_equal, fix, conjugate, asin, acos = E.ge, E.trunc, E.conj, E.arcsin, E.arccos
atan, atan2, asinh, acosh, atanh = E.arctan, E.arctan2, E.arcsinh, E.arccosh, E.arctanh
bitwise_invert, softplus, digamma, polygamma = E.invert, E.softplus, E.psi, E.polygamma
around = arithmetic.around
e, inf, nan, pi = math.e, math.inf, math.nan, math.pi
degrees, radians, positive = arithmetic.rad2deg, arithmetic.deg2rad, arithmetic.tensor_copy


def _alike(x: TensorLike, y: TensorLike) -> tuple[Variable, Variable]:
    """Both in the float dtype that holds them."""
    dtype = upcast(floating(x).dtype, floating(y).dtype)
    return cast(x, dtype), cast(y, dtype)


def fabs(x: TensorLike) -> Variable:
    """The absolute value, as a float."""
    return abs(floating(x))


def sign(x: TensorLike) -> Variable:
    """-1, 0 or 1; of a complex number, its direction."""
    x = as_tensor(x)
    return E.switch(E.eq(x, 0), x, x / abs(x)) if x.dtype in COMPLEX_DTYPES else E.sgn(x)


def rint(x: TensorLike) -> Variable:
    """The nearest whole number, with halves going to the even one."""
    x = as_tensor(x)
    return E.complex(E.rint(E.real(x)), E.rint(E.imag(x))) if x.dtype in COMPLEX_DTYPES else E.rint(x)


def signed_as(x: Variable, model: Variable) -> Variable:
    """``copysign``, where a NaN's sign does not matter."""
    return E.switch(is_negative(model), -abs(x), abs(x))


def floor_divide(x1: TensorLike, x2: TensorLike) -> Variable:
    """The quotient that goes with the remainder, so that of 1 by 0.1 is 9. Theano's ``//`` floors ``x1 / x2``."""
    x, y = as_tensor(x1), as_tensor(x2)
    if (dtype := upcast(x.dtype, y.dtype)) in DISCRETE_DTYPES:
        return E.int_div(x, y)
    x, y = (cast(v, upcast(dtype, "float32")) for v in (x, y))
    rest = fmod(x, y)
    whole = E.rint((x - rest) / y) - cast(E.neq(rest, 0) & ((y < 0) ^ (rest < 0)), x.dtype)
    return cast(E.switch(E.eq(y, 0), x / y, E.switch(E.eq(whole, 0), signed_as(whole, x / y), whole)), dtype)


def fmax(x1: TensorLike, x2: TensorLike) -> Variable:
    """``maximum`` that prefers a number to NaN."""
    return E.switch(E.ge(x1, x2) | E.isnan(x2), x1, x2)


def fmin(x1: TensorLike, x2: TensorLike) -> Variable:
    """The lesser of each pair, passing a NaN over."""
    return E.switch(E.le(x1, x2) | E.isnan(x2), x1, x2)


def copysign(x1: TensorLike, x2: TensorLike) -> Variable:
    """The first operand's magnitude, with the second's sign."""
    size = abs(_alike(x1, x2)[0])
    return E.switch(signbit(x2), -size, size)


def fmod(x1: TensorLike, x2: TensorLike) -> Variable:
    """The remainder with the sign of the dividend."""
    x1, x2 = as_tensor(x1), as_tensor(x2)
    if upcast(x1.dtype, x2.dtype) in DISCRETE_DTYPES:
        rest = x1 % x2
        return E.switch(E.neq(rest, 0) & ((x1 < 0) ^ (x2 < 0)), rest - x2, rest)
    x1 = cast(x1, upcast(x1.dtype, x2.dtype))
    negative = is_negative(x1)
    rest = E.switch(negative, -x1, x1) % abs(x2)  # abs would have no slope at 0
    return E.switch(negative, -rest, rest)


def float_power(x1: TensorLike, x2: TensorLike) -> Variable:
    """The power, in at least double precision."""
    return cast(x1, upcast(as_tensor(x1).dtype, "float64")) ** x2


def cbrt(x: TensorLike) -> Variable:
    """The real cube root."""
    return E.cbrt(floating(x))


def hypot(x1: TensorLike, x2: TensorLike) -> Variable:
    """``sqrt(x1**2 + x2**2)``, without overflow."""
    return E.hypot(*_alike(x1, x2))


def heaviside(x1: TensorLike, x2: TensorLike) -> Variable:
    """0 below zero, ``x2`` at zero and 1 above."""
    x1, x2 = _alike(x1, x2)
    return E.switch(E.eq(x1, 0), x2, E.maximum(E.sgn(x1), 0))


def sinc(x: TensorLike) -> Variable:
    """``sin(pi x) / (pi x)``, and 1 at zero."""
    y = (x := floating(x)) * like(math.pi, x)
    small = abs(y) < like(1e-3, E.real(x))  # the series keeps the derivatives right
    safe = E.switch(small, 1, y)
    return E.switch(small, 1 - E.sqr(y) / 6 * (1 - E.sqr(y) / 20), E.sin(safe) / safe)


def logit(x: TensorLike) -> Variable:
    """``log(p / (1 - p))``, the inverse of the sigmoid."""
    return E.log(x := floating(x)) - E.log1p(-x)


def _high_and_gap(x1: TensorLike, x2: TensorLike) -> tuple[Variable, Variable]:
    """The greater, and the lesser less that."""
    a, b = _alike(x1, x2)
    high, low = E.maximum(a, b), E.switch(a >= b, b, a)
    return high, E.switch(E.eq(a, b) & E.isinf(a), 0, low - high)


def logaddexp(x1: TensorLike, x2: TensorLike) -> Variable:
    """``log(exp(x1) + exp(x2))``, without overflow."""
    high, gap = _high_and_gap(x1, x2)
    return high + E.softplus(gap)


def logaddexp2(x1: TensorLike, x2: TensorLike) -> Variable:
    """``log2(2**a + 2**b)``, without overflow."""
    high, gap = _high_and_gap(x1, x2)
    return high + E.log1p(E.exp2(gap)) / like(math.log(2), gap)
