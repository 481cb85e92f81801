"""Elementwise functions. Most are the primitives themselves; the rest are composed from them."""

from __future__ import annotations

import math
from typing import Any

from tensorfuse.graph.hints import Size, TensorLike
from tensorfuse.graph.types import COMPLEX_DTYPES, DISCRETE_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import as_tensor, constant, upcast
from tensorfuse.ops.control import Identity
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import stack
from tensorfuse.ops.order import nonzero
from tensorfuse.ops.scalars import like
from tensorfuse.routines import elementwise, searching
from tensorfuse.tensor.front import symbolic, xp
from tensorfuse.tensor.static import known_value, one_of

__all__ = [
    "abs_", "add", "and_", "angle", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
    "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "cast", "ceil", "ceil_intdiv", "chi2sf", "clip",
    "complex", "complex_from_polar", "conj", "cos", "cosh", "deg2rad", "div_proxy", "divmod", "eq", "erf", "erfc",
    "erfcinv", "erfcx", "erfinv", "exp", "exp2", "expm1", "floor", "floor_div", "gamma", "gammainc", "gammaincc",
    "gammal", "gammaln", "gammau", "ge", "gt", "i0", "i1", "imag", "int_div", "inv", "invert", "iround", "isclose",
    "isinf", "isinf_", "isnan", "isnan_", "iv", "j0", "j1", "jv", "largest", "le", "log", "log10", "log1p", "log2",
    "lt", "maximum", "minimum", "mod", "mod_check", "mul", "neg", "neq", "or_", "pow", "power", "psi", "rad2deg",
    "real", "round", "round_half_away_from_zero", "round_half_to_even", "sgn", "sin", "sinh", "smallest", "sqr", "sqrt",
    "square", "sub", "switch", "tan", "tanh", "tensor_copy", "tri_gamma", "true_div", "trunc", "where", "xor",
]  # fmt: skip

int_div = floor_div = E.int_div
sqr = square = E.sqr
and_ = bitwise_and = E.and_
or_ = bitwise_or = E.or_
xor = bitwise_xor = E.xor
invert = bitwise_not = E.invert
add, sub, mul, true_div, mod, pow, neg, abs_ = E.add, E.sub, E.mul, E.true_div, E.mod, E.pow, E.neg, E.abs
sgn, inv, sqrt, maximum, minimum, lt, le, gt = E.sgn, E.inv, E.sqrt, E.maximum, E.minimum, E.lt, E.le, E.gt
ge, eq, neq, switch, floor, ceil, trunc, exp = E.ge, E.eq, E.neq, E.switch, E.floor, E.ceil, E.trunc, E.exp
exp2, expm1, log, log2, log10, log1p, sin, cos = E.exp2, E.expm1, E.log, E.log2, E.log10, E.log1p, E.sin, E.cos
tan, arcsin, arccos, arctan, arctan2, sinh = E.tan, E.arcsin, E.arccos, E.arctan, E.arctan2, E.sinh
cosh, tanh, arcsinh, arccosh, arctanh, erf = E.cosh, E.tanh, E.arcsinh, E.arccosh, E.arctanh, E.erf
erfc, erfcx, erfinv, erfcinv, gamma, gammaln = E.erfc, E.erfcx, E.erfinv, E.erfcinv, E.gamma, E.gammaln
psi, tri_gamma, gammainc, gammaincc, jv, iv = E.psi, E.tri_gamma, E.gammainc, E.gammaincc, E.jv, E.iv
real, imag, conj, complex, isnan_, isinf_ = E.real, E.imag, E.conj, E.complex, E.isnan, E.isinf
around, isclose = symbolic(elementwise.around), symbolic(searching.isclose)


def floating(x: TensorLike) -> Variable:
    """``x`` in the dtype that ``exp`` would give it."""
    x = as_tensor(x)
    return cast(x, upcast(x.dtype, "float32")) if x.dtype in DISCRETE_DTYPES else x


def tensor_copy(a: TensorLike) -> Variable:
    """A new variable with the same value."""
    return Identity()(as_tensor(a))


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """``switch``; with only a condition, the positions where it holds."""
    if (x is None) != (y is None):
        raise ValueError("where takes both x and y, or neither.")
    return tuple(nonzero(as_tensor(condition))) if x is None else E.switch(condition, xp.operand(x), xp.operand(y))


def clip(x: TensorLike, min: Any, max: Any) -> Variable:
    """``x`` limited to the bounds; None is no bound. On a bound the gradient goes to ``x``."""
    if min is None or max is None:
        return E.maximum(x, min) if min is not None else E.minimum(x, max) if max is not None else tensor_copy(x)
    low, high = known_value(min := as_tensor(min)), known_value(max := as_tensor(max))
    if low is not None and high is not None and low <= high:
        return E.minimum(E.maximum(x, min), max)
    return E.switch(E.lt(x, min), min, E.switch(E.gt(x, max), max, x))


def round_half_to_even(a: TensorLike) -> Variable:
    """To whole numbers, with halves going to the even neighbour."""
    a = as_tensor(a)
    return tensor_copy(a) if a.dtype in DISCRETE_DTYPES else E.rint(a)


def round_half_away_from_zero(a: TensorLike) -> Variable:
    """To whole numbers, with halves going away from zero."""
    a = as_tensor(a)
    if a.dtype in DISCRETE_DTYPES:
        return tensor_copy(a)
    whole = E.trunc(a)  # floor(a + 0.5) would be wrong just below a half
    return E.switch(abs(a - whole) >= like(0.5, a), whole + E.sgn(a), whole)


def round(a: TensorLike, mode: str | int | None = None) -> Variable:
    """To whole numbers, with halves going to the even neighbour by default. An integer is NumPy's ``decimals``."""
    if isinstance(mode, int):
        return around(a, mode)
    one_of("mode", mode, None, "half_to_even", "half_away_from_zero")
    return round_half_away_from_zero(a) if mode == "half_away_from_zero" else round_half_to_even(a)


def iround(a: TensorLike, mode: str | None = None) -> Variable:
    """``round``, as int64."""
    return cast(round(a, mode), "int64")


def power(x: TensorLike, y: TensorLike) -> Variable:
    """The first operand to the power of the second."""
    return E.pow(x, y)


def isnan(a: TensorLike) -> Variable:
    """Whether each element is NaN."""
    return E.isnan(a)


def isinf(a: TensorLike) -> Variable:
    """Whether each element is infinite."""
    return E.isinf(a)


def mod_check(x: TensorLike, y: TensorLike) -> Variable:
    """The remainder, with the divisor's sign."""
    return E.mod(x, y)


def div_proxy(x: TensorLike, y: TensorLike) -> Variable:
    """Python 2's ``/``: floor division if both are integers."""
    x, y = as_tensor(x), as_tensor(y)
    return x // y if x.dtype in DISCRETE_DTYPES and y.dtype in DISCRETE_DTYPES else x / y


def divmod(x: TensorLike, y: TensorLike) -> tuple[Variable, Variable]:
    """The floor of the quotient, and the remainder."""
    return E.int_div(x, y), E.mod(x, y)


def ceil_intdiv(a: TensorLike, b: TensorLike) -> Variable:
    """``a / b`` rounded up."""
    quotient = E.int_div(a, b)
    return quotient + cast(E.neq(E.mod(a, b), 0), quotient.dtype)


def smallest(*args: Any) -> Variable:
    """The elementwise minimum of any number of operands."""
    if len(args) == 2:
        return E.switch(E.lt(*args), *args)
    return stack([as_tensor(item) for item in args]).min(axis=0)


def largest(*args: Any) -> Variable:
    """The elementwise maximum of any number of operands."""
    if len(args) == 2:
        return E.switch(E.gt(*args), *args)
    return stack([as_tensor(item) for item in args]).max(axis=0)


def deg2rad(a: TensorLike) -> Variable:
    """Degrees in radians."""
    return (a := floating(a)) * like(math.pi / 180, a)


def rad2deg(a: TensorLike) -> Variable:
    """Radians in degrees."""
    return (a := floating(a)) * like(180 / math.pi, a)


def angle(z: TensorLike) -> Variable:
    """The argument of a complex number, in float64."""
    z = as_tensor(z)
    return E.angle(cast(z, "complex128")) if z.dtype in COMPLEX_DTYPES else E.arctan2(0, cast(z, "float64"))


def complex_from_polar(abs: Any, angle: Any) -> Variable:
    """The complex number of this modulus and angle."""
    if any(as_tensor(x).dtype in COMPLEX_DTYPES for x in (abs, angle)):
        raise TypeError(f"A modulus and an angle are real; got {abs} and {angle}.")
    return E.complex(E.cos(angle) * abs, E.sin(angle) * abs)


def chi2sf(x: TensorLike, k: Size) -> Variable:
    """The survival function of the chi-squared distribution with ``k`` degrees of freedom."""
    return E.gammaincc(cast(k, "float64") / 2, E.maximum(cast(x, "float64"), 0) / 2)


def gammal(k: Size, x: TensorLike) -> Variable:
    """The lower incomplete gamma function, not regularised."""
    return (ratio := E.gammainc(k, x)) * E.gamma(cast(k, ratio.dtype))


def gammau(k: Size, x: TensorLike) -> Variable:
    """The upper incomplete gamma function, not regularised."""
    return (ratio := E.gammaincc(k, x)) * E.gamma(cast(k, ratio.dtype))


def _bessel(function: Any, order: int, x: TensorLike) -> Variable:
    return function(constant(order, floating(x).dtype), x)


def j0(x: TensorLike) -> Variable:
    """The Bessel function of the first kind, of order 0."""
    return _bessel(E.jv, 0, x)


def j1(x: TensorLike) -> Variable:
    """The Bessel function of the first kind, of order 1."""
    return _bessel(E.jv, 1, x)


def i0(x: TensorLike) -> Variable:
    """The modified Bessel function of the first kind, of order 0."""
    return _bessel(E.iv, 0, x)


def i1(x: TensorLike) -> Variable:
    """The modified Bessel function of the first kind, of order 1."""
    return _bessel(E.iv, 1, x)
