"""NumPy's spellings of elementwise functions, and those that Theano lacks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorfuse.graph.types import COMPLEX_DTYPES, DISCRETE_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import as_tensor, constant, upcast
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.scalars import like
from tensorfuse.ops.shape import Dim, iota
from tensorfuse.tensor import arithmetic
from tensorfuse.tensor.arithmetic import floating
from tensorfuse.tensor.reductions import truth

_PRIMITIVES = dict(
    abs="abs", absolute="abs", fabs="abs", sign="sgn", negative="neg", subtract="sub", multiply="mul",
    divide="true_div", true_divide="true_div", floor_divide="int_div", remainder="mod", reciprocal="inv", equal="eq",
    not_equal="neq", less="lt", less_equal="le", greater="gt", greater_equal="ge", rint="rint", fix="trunc",
    conjugate="conj", asin="arcsin", acos="arccos", atan="arctan", atan2="arctan2", asinh="arcsinh", acosh="arccosh",
    atanh="arctanh", bitwise_invert="invert", expit="sigmoid", sigmoid="sigmoid", softplus="softplus", digamma="psi",
    polygamma="polygamma",
)  # fmt: skip
globals().update({name: getattr(E, kind) for name, kind in _PRIMITIVES.items()})
around = arithmetic.around
e, inf, nan, pi = math.e, math.inf, math.nan, math.pi
degrees, radians, positive = arithmetic.rad2deg, arithmetic.deg2rad, arithmetic.tensor_copy

__all__ = """
    around cbrt copysign degrees float_power fmax fmin fmod heaviside hypot isfinite isneginf isposinf left_shift
    logaddexp logaddexp2 logical_and logical_not logical_or logical_xor logit nan_to_num polyval positive radians
    right_shift select signbit sinc
""".split()
__all__ += [*_PRIMITIVES, "e", "inf", "nan", "pi"]


def _alike(x: Any, y: Any) -> tuple[Variable, Variable]:
    """Both in the float dtype that holds them."""
    dtype = upcast(floating(x).dtype, floating(y).dtype)
    return cast(x, dtype), cast(y, dtype)


def logical_and(x1: Any, x2: Any) -> Variable:
    return truth(x1) & truth(x2)


def logical_or(x1: Any, x2: Any) -> Variable:
    return truth(x1) | truth(x2)


def logical_xor(x1: Any, x2: Any) -> Variable:
    return truth(x1) ^ truth(x2)


def logical_not(x: Any) -> Variable:
    return ~truth(x)


def isfinite(x: Any) -> Variable:
    return ~(E.isnan(x) | E.isinf(x))


def isposinf(x: Any) -> Variable:
    return E.isinf(x) & E.gt(x, 0)


def isneginf(x: Any) -> Variable:
    return E.isinf(x) & E.lt(x, 0)


def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Variable:
    """NaN and the infinities replaced: by default with zero and the dtype's largest values."""
    x = as_tensor(x)
    if x.dtype in DISCRETE_DTYPES:
        return x
    if x.dtype in COMPLEX_DTYPES:
        return E.complex(*(nan_to_num(part, copy, nan, posinf, neginf) for part in (E.real(x), E.imag(x))))
    limit = np.finfo(x.dtype).max
    values = (nan, limit if posinf is None else posinf, -limit if neginf is None else neginf)
    nan, high, low = (cast(v, x.dtype) if isinstance(v, Variable) else like(v, x) for v in values)
    return E.switch(E.isnan(x), nan, E.switch(E.isinf(x), E.switch(x > 0, high, low), x))


def fmax(x1: Any, x2: Any) -> Variable:
    """``maximum`` that prefers a number to NaN."""
    return E.switch(E.ge(x1, x2) | E.isnan(x2), x1, x2)


def fmin(x1: Any, x2: Any) -> Variable:
    return E.switch(E.le(x1, x2) | E.isnan(x2), x1, x2)


def signbit(x: Any) -> Variable:
    """True for negative numbers and -0.0; false for every NaN."""
    x = floating(x)
    return (x < 0) | (E.eq(x, 0) & (E.inv(x) < 0))


def copysign(x1: Any, x2: Any) -> Variable:
    size = abs(_alike(x1, x2)[0])
    return E.switch(signbit(x2), -size, size)


def fmod(x1: Any, x2: Any) -> Variable:
    """The remainder with the sign of the dividend."""
    x1, x2 = as_tensor(x1), as_tensor(x2)
    if upcast(x1.dtype, x2.dtype) in DISCRETE_DTYPES:
        rest = x1 % x2
        return E.switch(E.neq(rest, 0) & ((x1 < 0) ^ (x2 < 0)), rest - x2, rest)
    rest = abs(x1) % abs(x2)
    return E.switch(x1 < 0, -rest, rest)


def float_power(x1: Any, x2: Any) -> Variable:
    return cast(x1, upcast(as_tensor(x1).dtype, "float64")) ** x2


def cbrt(x: Any) -> Variable:
    return E.sgn(x := floating(x)) * abs(x) ** like(1 / 3, x)


def hypot(x1: Any, x2: Any) -> Variable:
    """``sqrt(x1**2 + x2**2)``, without overflow."""
    a, b = map(abs, _alike(x1, x2))
    high, low = E.maximum(a, b), E.switch(a >= b, b, a)
    length = high * E.sqrt(1 + E.sqr(low / E.switch(E.eq(high, 0), 1, high)))
    return E.switch(E.isinf(a) | E.isinf(b), like(math.inf, a), length)


def heaviside(x1: Any, x2: Any) -> Variable:
    """0 below zero, ``x2`` at zero and 1 above."""
    x1, x2 = _alike(x1, x2)
    return E.switch(E.eq(x1, 0), x2, E.maximum(E.sgn(x1), 0))


def sinc(x: Any) -> Variable:
    """``sin(pi x) / (pi x)``, and 1 at zero."""
    y = (x := floating(x)) * like(math.pi, x)
    small = abs(y) < like(1e-3, x)  # the series keeps the derivatives right
    safe = E.switch(small, 1, y)
    return E.switch(small, 1 - E.sqr(y) / 6 * (1 - E.sqr(y) / 20), E.sin(safe) / safe)


def logit(x: Any) -> Variable:
    return E.log(x := floating(x)) - E.log1p(-x)


def logaddexp(x1: Any, x2: Any) -> Variable:
    """``log(exp(x1) + exp(x2))``, without overflow."""
    a, b = _alike(x1, x2)
    high, low = E.maximum(a, b), E.switch(a >= b, b, a)
    return high + E.softplus(E.switch(E.eq(a, b) & E.isinf(a), 0, low - high))


def logaddexp2(x1: Any, x2: Any) -> Variable:
    a, b = _alike(x1, x2)
    scale = like(math.log(2), a)
    return logaddexp(a * scale, b * scale) / scale


def _shift_operands(x1: Any, x2: Any) -> tuple[Variable, Variable]:
    dtype = upcast(as_tensor(x1).dtype, as_tensor(x2).dtype, "bool")
    if dtype not in DISCRETE_DTYPES:
        raise TypeError(f"Only integers can be shifted; got {x1} and {x2}, which combine to {dtype}.")
    dtype = "int8" if dtype == "bool" else dtype
    return cast(x1, dtype), cast(x2, dtype)


def left_shift(x1: Any, x2: Any) -> Variable:
    x, count = _shift_operands(x1, x2)
    return x * constant(2, x.dtype) ** count


def right_shift(x1: Any, x2: Any) -> Variable:
    x, count = _shift_operands(x1, x2)
    two, most = constant(2, x.dtype), constant(int(np.iinfo(x.dtype).max).bit_length() - 1, x.dtype)
    first = E.minimum(count, most)  # in two steps, so that no divisor overflows
    return x // two**first // two ** E.minimum(count - first, two)


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Variable:
    """At each position the choice of the first condition that holds."""
    if len(condlist) != len(choicelist) or not condlist:
        raise ValueError(f"Expected as many choices as conditions; got {len(choicelist)} and {len(condlist)}.")
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = E.switch(condition, choice, default)
    return default


def polyval(p: Any, x: Any) -> Variable:
    """The polynomial with coefficients ``p``, highest power first."""
    p, x = as_tensor(p), as_tensor(x)
    try:
        coefficients = list(p)
    except ValueError:  # its length is known only at run time
        dtype = upcast(p.dtype, x.dtype)
        return (cast(x, dtype)[..., None] ** cast(iota(Dim(0)(p))[::-1], dtype) * p).sum(-1, dtype)
    result = x.zeros_like()
    for coefficient in coefficients:
        result = result * x + coefficient
    return result
