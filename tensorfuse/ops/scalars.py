"""The table of elementwise primitives: dtype rule, NumPy meaning, derivative and decomposition of each."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from tensorfuse.graph.types import COMPLEX_DTYPES, DISCRETE_DTYPES, FLOAT_DTYPES, INT_DTYPES
from tensorfuse.ops.constants import constant, upcast
from tensorfuse.ops.traits import Trait


@dataclass(frozen=True)
class Scalar:
    """``promote`` maps the operands' dtypes to the one that they are all cast to, which is the result's too unless
    ``result`` maps it further. ``derivative`` takes the cotangent, the result and the operands."""

    arity: int
    promote: Callable[..., str]
    numpy: Callable[..., Any]
    derivative: Callable[..., Any] | None = None
    decomposition: Callable[..., Any] | None = None
    result: Callable[[str], str] | None = None
    traits: Trait = Trait.NONE


class _Elemwise:
    """``E.exp(x)`` builds that primitive's node. The op is defined on top of this table, so it is found late."""

    def __getattr__(self, kind: str) -> Any:
        op = import_module("tensorfuse.ops.elemwise").Elemwise(kind.rstrip("_"))
        setattr(self, kind, op)
        return op


E = _Elemwise()


def _floating(*dtypes: str) -> str:
    return upcast(*(upcast(dtype, "float32") if dtype in DISCRETE_DTYPES else dtype for dtype in dtypes))


def _refusing(refused: tuple[str, ...], advice: str, rule: Callable[..., str] = upcast) -> Callable[..., str]:
    def promote(*dtypes: str) -> str:
        if (dtype := rule(*dtypes)) in refused:
            raise TypeError(f"it is not defined for {dtype}. {advice}")
        return dtype

    return promote


_signed = _refusing(("bool",), "Use ^ or ~ on booleans, or cast them to an integer dtype.")
_ordered = _refusing(COMPLEX_DTYPES, "Take the real part or the absolute value first.")
_real = _refusing(COMPLEX_DTYPES, "Take the real part or the absolute value first.", _floating)
_bits = _refusing(FLOAT_DTYPES + COMPLEX_DTYPES, "Use it on booleans or integers, such as a comparison's result.")


def _complex(*dtypes: str) -> str:
    return upcast(*dtypes, "complex64")


def _bool(dtype: str) -> str:
    return "bool"


def _part(dtype: str) -> str:
    return {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype)


def like(value: float, x: Any) -> Any:
    """A constant of ``x``'s float dtype, so that it neither widens the expression nor is rounded to floatX."""
    return constant(value, _floating(x.dtype))


def _special(name: str) -> Callable[..., Any]:
    # SciPy takes a fifth of a second to import, and most programs need none of these.
    return lambda *values: getattr(import_module("scipy.special"), name)(*values)


def _int_div(x: Any, y: Any) -> Any:
    return np.floor_divide(x, _nonzero(y)) if y.dtype.kind in "biu" else np.floor(x / y)


def _nonzero(y: Any) -> Any:
    if y.dtype.kind in "biu" and not np.all(y):
        raise ZeroDivisionError("Integer division or modulo by zero. Guard the divisor, or cast it to a float.")
    return y


def _pow_derivative(g: Any, z: Any, x: Any, y: Any) -> Any:
    x, y = x.astype(z.dtype), y.astype(z.dtype)
    # x**0 is flat at x = 0, where x**-1 would make its slope NaN.
    return g * y * x ** E.switch(E.eq(y, 0), 0, y - 1), g * E.switch(E.eq(x, 0), 0, E.log(x) * z)


def _integer_pow(x: Any, y: Any) -> Any:
    if x.dtype not in DISCRETE_DTYPES:
        return None
    one, two = constant(1, x.dtype), constant(2, x.dtype)
    result = one
    for _ in range(np.dtype(x.dtype).itemsize * 8):
        result = result * E.switch(E.eq(y % two, one), x, one)
        x, y = x * x, y // two
    return result


def _first_wins(g: Any, z: Any, x: Any, y: Any) -> Any:
    first = E.eq(z, x)
    return E.switch(first, g, 0), E.switch(first, 0, g)


def _abs(x: Any) -> Any:
    if x.dtype in COMPLEX_DTYPES:
        return E.sqrt(E.sqr(E.real(x)) + E.sqr(E.imag(x)))
    return E.switch(x < 0, -x, x) if x.dtype in FLOAT_DTYPES + INT_DTYPES else x


def _abs_derivative(g: Any, z: Any, x: Any) -> Any:
    return g * x / z if x.dtype in COMPLEX_DTYPES else g * E.sgn(x)


def _sgn(x: Any) -> Any:
    return E.switch(x > 0, constant(1, x.dtype), E.switch(x < 0, constant(-1, x.dtype), x))


def _arctan2(y: Any, x: Any) -> Any:
    left = (x < 0) | (E.eq(x, 0) & (E.inv(x) < 0))
    below = (y < 0) | (E.eq(y, 0) & (E.inv(y) < 0))
    ratio = E.switch(E.eq(y, 0) & E.eq(x, 0), y, E.switch(E.isinf(x) & E.isinf(y), E.sgn(y) * E.sgn(x), y / x))
    return E.arctan(ratio) + E.switch(left, E.switch(below, like(-math.pi, x), like(math.pi, x)), 0)


def _trigamma(x: Any) -> Any:
    """Reflection below zero, ten steps of the recurrence, then the asymptotic series."""
    y = E.switch(x < 0, 1 - x, x)
    total = sum(E.inv(E.sqr(y + k)) for k in range(10))
    r = E.inv(y + 10)
    series = like(7 / 6, x)
    for bernoulli in (-691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6):
        series = like(bernoulli, x) + series * E.sqr(r)
    total = total + r + E.sqr(r) * (like(0.5, x) + r * series)
    pi = like(math.pi, x)
    return E.switch(x < 0, E.sqr(pi / E.sin(pi * x)) - total, total)


def _digamma(x: Any) -> Any:
    """In the same way, but in float64, since the terms cancel."""
    z = x.astype("float64")
    y = E.switch(z < 0, 1 - z, z)
    r, series = E.inv(E.sqr(y + 10)), like(0, z)
    for coefficient in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + like(coefficient, z)) * r
    total = E.log(y + 10) - E.inv(2 * y + 20) - series - sum(E.inv(y + k) for k in range(1, 10)) - E.inv(y)
    part, pi = z - E.rint(z), like(math.pi, z)
    reflected = E.switch(E.eq(part, 0), like(math.nan, z), total - pi / E.tan(pi * part))
    return E.switch(z < 0, reflected, total).astype(x.dtype)


def _bessel(name: str, sign: int) -> Scalar:
    def derivative(g: Any, z: Any, v: Any, x: Any) -> Any:
        function = getattr(E, name)
        return NotImplemented, g * (function(v - 1, x) + sign * function(v + 1, x)) / 2

    return Scalar(2, _real, _special(name), derivative)


def _gamma_density(k: Any, x: Any) -> Any:
    return E.exp((k - 1) * E.log(x) - x - E.gammaln(k))


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _erf_slope(x: Any) -> Any:
    return like(2 / math.sqrt(math.pi), x) * E.exp(-E.sqr(x))


def _angle_derivative(g: Any, z: Any, x: Any) -> Any:
    return g * E.complex(-E.imag(x), E.real(x)) / E.sqr(abs(x))


_LN2, _LN10 = math.log(2), math.log(10)

SCALARS: dict[str, Scalar] = {
    "add": Scalar(
        2, upcast, np.add, lambda g, z, *xs: [g] * len(xs), traits=Trait.KEEPS_ERROR | Trait.WRAPS | Trait.COMMUTES
    ),
    "sub": Scalar(2, _signed, np.subtract, lambda g, z, x, y: (g, -g), traits=Trait.KEEPS_ERROR | Trait.WRAPS),
    "mul": Scalar(
        2,
        upcast,
        np.multiply,
        lambda g, z, *xs: [E.mul(g, *xs[:i], *xs[i + 1 :]) for i in range(len(xs))],
        traits=Trait.WRAPS | Trait.COMMUTES,
    ),
    "true_div": Scalar(2, upcast, np.true_divide, lambda g, z, x, y: (g / y, -(g * z) / y)),
    "int_div": Scalar(
        2,
        _ordered,
        _int_div,
        None,
        lambda x, y: E.floor(x / y) if x.dtype in FLOAT_DTYPES else None,
        traits=Trait.DECIDES | Trait.MAY_FAIL,
    ),
    "mod": Scalar(
        2,
        _ordered,
        lambda x, y: np.mod(x, _nonzero(y)),
        lambda g, z, x, y: (g, -g * (x // y)),
        traits=Trait.DECIDES | Trait.MAY_FAIL,
    ),
    "pow": Scalar(2, upcast, np.power, _pow_derivative, _integer_pow, traits=Trait.MAY_FAIL),
    "neg": Scalar(
        1,
        _signed,
        np.negative,
        lambda g, z, x: -g,
        lambda x: constant(0, x.dtype) - x,
        traits=Trait.KEEPS_ERROR | Trait.WRAPS,
    ),
    "abs": Scalar(1, upcast, np.abs, _abs_derivative, _abs, _part, traits=Trait.KEEPS_ERROR | Trait.NONNEGATIVE),
    "sgn": Scalar(
        1, _refusing(("bool", *COMPLEX_DTYPES), "Cast it to a real dtype."), np.sign, None, _sgn, traits=Trait.DECIDES
    ),
    "sqr": Scalar(
        1, upcast, np.square, lambda g, z, x: g * x * 2, lambda x: x * x, traits=Trait.WRAPS | Trait.NONNEGATIVE
    ),
    "inv": Scalar(1, _floating, np.reciprocal, lambda g, z, x: -g * E.sqr(z), lambda x: like(1, x) / x),
    "sqrt": Scalar(1, _floating, np.sqrt, lambda g, z, x: g / (2 * z)),
    "maximum": Scalar(
        2,
        _ordered,
        np.maximum,
        _first_wins,
        lambda x, y: E.switch((x >= y) | E.neq(x, x), x, y),
        traits=Trait.KEEPS_ERROR | Trait.ORDERS | Trait.COPIES,
    ),
    "minimum": Scalar(
        2,
        _ordered,
        np.minimum,
        _first_wins,
        lambda x, y: E.switch((x <= y) | E.neq(x, x), x, y),
        traits=Trait.KEEPS_ERROR | Trait.ORDERS | Trait.COPIES,
    ),
    "lt": Scalar(2, _ordered, np.less, result=_bool, traits=Trait.DECIDES | Trait.ORDERS),
    "le": Scalar(2, _ordered, np.less_equal, result=_bool, traits=Trait.DECIDES | Trait.ORDERS),
    "gt": Scalar(2, _ordered, np.greater, result=_bool, traits=Trait.DECIDES | Trait.ORDERS),
    "ge": Scalar(2, _ordered, np.greater_equal, result=_bool, traits=Trait.DECIDES | Trait.ORDERS),
    "eq": Scalar(2, upcast, np.equal, result=_bool, traits=Trait.DECIDES | Trait.COMMUTES),
    "neq": Scalar(2, upcast, np.not_equal, result=_bool, traits=Trait.DECIDES | Trait.COMMUTES),
    "isnan": Scalar(1, upcast, np.isnan, None, lambda x: E.neq(x, x), _bool),
    "isinf": Scalar(1, upcast, np.isinf, None, lambda x: E.eq(abs(x), constant(np.inf, "float32")), _bool),
    "and": Scalar(2, _bits, np.bitwise_and, traits=Trait.WRAPS | Trait.COMMUTES),
    "or": Scalar(2, _bits, np.bitwise_or, traits=Trait.WRAPS | Trait.COMMUTES),
    "xor": Scalar(2, _bits, np.bitwise_xor, traits=Trait.WRAPS | Trait.COMMUTES),
    "invert": Scalar(1, _bits, np.invert, None, lambda x: x ^ constant(-1, x.dtype), traits=Trait.WRAPS),
    # The dtypes of these two are settled in Elemwise.
    "switch": Scalar(
        3, upcast, np.where, lambda g, z, c, x, y: (None, E.switch(c, g, 0), E.switch(c, 0, g)), traits=Trait.COPIES
    ),
    "cast": Scalar(1, upcast, np.asarray, lambda g, z, x: g, traits=Trait.KEEPS_ERROR),
    "floor": Scalar(1, _real, np.floor, traits=Trait.DECIDES),
    "ceil": Scalar(1, _real, np.ceil, None, lambda x: -E.floor(-x), traits=Trait.DECIDES),
    "trunc": Scalar(1, _real, np.trunc, None, lambda x: E.switch(x < 0, E.ceil(x), E.floor(x)), traits=Trait.DECIDES),
    "rint": Scalar(1, _real, np.rint, traits=Trait.DECIDES),  # halves go to the even neighbour
    "exp": Scalar(1, _floating, np.exp, lambda g, z, x: g * z, traits=Trait.NONNEGATIVE),
    "exp2": Scalar(1, _floating, np.exp2, lambda g, z, x: g * z * like(_LN2, z), lambda x: like(2, x) ** x),
    "expm1": Scalar(1, _floating, np.expm1, lambda g, z, x: g * E.exp(x)),
    "log": Scalar(1, _floating, np.log, lambda g, z, x: g / x),
    "log2": Scalar(1, _floating, np.log2, lambda g, z, x: g / (x * like(_LN2, z)), lambda x: E.log(x) / like(_LN2, x)),
    "log10": Scalar(
        1, _floating, np.log10, lambda g, z, x: g / (x * like(_LN10, z)), lambda x: E.log(x) / like(_LN10, x)
    ),
    "log1p": Scalar(1, _floating, np.log1p, lambda g, z, x: g / (1 + x)),
    "sin": Scalar(1, _floating, np.sin, lambda g, z, x: g * E.cos(x)),
    "cos": Scalar(1, _floating, np.cos, lambda g, z, x: -g * E.sin(x)),
    "tan": Scalar(1, _floating, np.tan, lambda g, z, x: g * (1 + E.sqr(z)), lambda x: E.sin(x) / E.cos(x)),
    "arcsin": Scalar(1, _floating, np.arcsin, lambda g, z, x: g / E.sqrt(1 - E.sqr(x))),
    "arccos": Scalar(1, _floating, np.arccos, lambda g, z, x: -g / E.sqrt(1 - E.sqr(x))),
    "arctan": Scalar(1, _floating, np.arctan, lambda g, z, x: g / (1 + E.sqr(x))),
    "arctan2": Scalar(
        2, _real, np.arctan2, lambda g, z, y, x: (g * x / (x * x + y * y), -g * y / (x * x + y * y)), _arctan2
    ),
    "sinh": Scalar(1, _floating, np.sinh, lambda g, z, x: g * E.cosh(x), lambda x: (E.expm1(x) - E.expm1(-x)) / 2),
    "cosh": Scalar(1, _floating, np.cosh, lambda g, z, x: g * E.sinh(x), lambda x: (E.exp(x) + E.exp(-x)) / 2),
    "tanh": Scalar(1, _floating, np.tanh, lambda g, z, x: g * (1 - E.sqr(z))),
    "arcsinh": Scalar(1, _floating, np.arcsinh, lambda g, z, x: g / E.sqrt(E.sqr(x) + 1)),
    "arccosh": Scalar(1, _floating, np.arccosh, lambda g, z, x: g / E.sqrt(E.sqr(x) - 1)),
    "arctanh": Scalar(1, _floating, np.arctanh, lambda g, z, x: g / (1 - E.sqr(x))),
    "sigmoid": Scalar(1, _real, _sigmoid, lambda g, z, x: g * z * (1 - z), lambda x: E.inv(1 + E.exp(-x))),
    "softplus": Scalar(
        1,
        _real,
        _softplus,
        lambda g, z, x: g * E.sigmoid(x),
        lambda x: E.maximum(x, 0) + E.log1p(E.exp(-abs(x))),
        traits=Trait.NONNEGATIVE,
    ),
    "erf": Scalar(1, _real, _special("erf"), lambda g, z, x: g * _erf_slope(x)),
    "erfc": Scalar(1, _real, _special("erfc"), lambda g, z, x: -g * _erf_slope(x)),
    "erfcx": Scalar(1, _real, _special("erfcx"), lambda g, z, x: g * (2 * x * z - like(2 / math.sqrt(math.pi), z))),
    "erfinv": Scalar(1, _real, _special("erfinv"), lambda g, z, x: g / _erf_slope(z)),
    "erfcinv": Scalar(1, _real, _special("erfcinv"), lambda g, z, x: -g / _erf_slope(z)),
    "gamma": Scalar(1, _real, _special("gamma"), lambda g, z, x: g * z * E.psi(x)),
    "gammaln": Scalar(1, _real, _special("gammaln"), lambda g, z, x: g * E.psi(x)),
    "psi": Scalar(1, _real, _special("psi"), lambda g, z, x: g * E.tri_gamma(x), _digamma),
    "tri_gamma": Scalar(
        1, _real, lambda x: _special("polygamma")(1, x), lambda g, z, x: g * E.polygamma(like(2, z), x), _trigamma
    ),
    "polygamma": Scalar(
        2, _real, _special("polygamma"), lambda g, z, n, x: (NotImplemented, g * E.polygamma(n + 1, x))
    ),
    "gammainc": Scalar(2, _real, _special("gammainc"), lambda g, z, k, x: (NotImplemented, g * _gamma_density(k, x))),
    "gammaincc": Scalar(
        2, _real, _special("gammaincc"), lambda g, z, k, x: (NotImplemented, -g * _gamma_density(k, x))
    ),
    "jv": _bessel("jv", -1),
    "iv": _bessel("iv", 1),
    # The plan gives these complex operands only.
    "real": Scalar(1, upcast, np.real, lambda g, z, x: g, None, _part),
    "imag": Scalar(1, upcast, np.imag, lambda g, z, x: E.complex(like(0, g), g), None, _part),
    "conj": Scalar(1, upcast, np.conj, lambda g, z, x: E.conj(g)),
    "angle": Scalar(1, _floating, np.angle, _angle_derivative, lambda x: E.arctan2(E.imag(x), E.real(x)), _part),
    "complex": Scalar(2, _real, lambda x, y: x + 1j * y, lambda g, z, x, y: (E.real(g), E.imag(g)), None, _complex),
}
