"""The rows of the elementwise table: dtype rule, NumPy meaning, derivative and decomposition of each."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import COMPLEX_DTYPES, DISCRETE_DTYPES, FLOAT_DTYPES, INT_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import constant, upcast
from tensorfuse.ops.elemwise import SCALARS, E, Scalar, cast, floating
from tensorfuse.ops.traits import Trait


def _refusing(refused: tuple[str, ...], advice: str, rule: Callable[..., str] = upcast) -> Callable[..., str]:
    def promote(*dtypes: str) -> str:
        if (dtype := rule(*dtypes)) in refused:
            raise TypeError(f"it is not defined for {dtype}. {advice}")
        return dtype

    return promote


_signed = _refusing(("bool",), "Use ^ or ~ on booleans, or cast them to an integer dtype.")
_ordered = _refusing(COMPLEX_DTYPES, "Take the real part or the absolute value first.")
real = _refusing(COMPLEX_DTYPES, "Take the real part or the absolute value first.", floating)
_bits = _refusing(FLOAT_DTYPES + COMPLEX_DTYPES, "Use it on booleans or integers, such as a comparison's result.")
_integers = _refusing(("bool", *FLOAT_DTYPES, *COMPLEX_DTYPES), "Only integers can be shifted.")


def _complex(*dtypes: str) -> str:
    return upcast(*dtypes, "complex64")


def _from_parts(x: Array, y: Array) -> Array:
    """Multiplying by 1j would spoil an infinity."""
    z = np.empty(np.broadcast_shapes(x.shape, y.shape), _complex(x.dtype.name))
    z.real, z.imag = x, y
    return z


def _flat(g: Variable, z: Variable, *operands: Variable) -> tuple[()]:
    """The derivative of a step function."""
    return ()


def _bool(dtype: str) -> str:
    return "bool"


def _part(dtype: str) -> str:
    return {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype)


def _shift_count(x: Variable, count: Variable) -> tuple[Variable, Variable]:
    """One that is valid, and whether this is. Any other shifts everything out."""
    valid = (count >= 0) & (count < 8 * np.dtype(x.dtype).itemsize)
    return E.switch(valid, count, constant(0, x.dtype)), valid


def _left_shift(x: Variable, count: Variable) -> Variable:
    count, valid = _shift_count(x, count)
    return E.switch(valid, x * constant(2, x.dtype) ** count, constant(0, x.dtype))


def _right_shift(x: Variable, count: Variable) -> Variable:
    count, valid = _shift_count(x, count)
    two, most = constant(2, x.dtype), constant(int(np.iinfo(x.dtype).max).bit_length() - 1, x.dtype)
    first = E.minimum(count, most)  # in two steps, so that no divisor overflows
    beyond = E.switch(x < 0, constant(-1 if x.dtype in INT_DTYPES else 0, x.dtype), constant(0, x.dtype))
    return E.switch(valid, x // two**first // two ** (count - first), beyond)


def like(value: float, x: Any) -> Any:
    """A constant of ``x``'s float dtype, so that it neither widens the expression nor is rounded to floatX."""
    return constant(value, floating(x.dtype))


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


def _hypot(x: Variable, y: Variable) -> Variable:
    """Scaled by a power of two, which rounds nothing: so nothing overflows, and whole lengths are exact."""
    dtype, wide = x.dtype, "float32" if x.dtype == "float16" else "float64"
    x, y = (cast(z, upcast(dtype, "float32")) for z in (x, y))
    reach = np.finfo(x.dtype).maxexp
    limit, factor, high = 2.0 ** (reach * 3 // 8), 2.0 ** (reach * 3 // 4), E.maximum(abs(x), abs(y))
    scale = E.switch(high < like(1 / limit, x), like(factor, x), like(1, x))
    scale = E.switch(high > like(limit, x), like(1 / factor, x), scale)
    length = cast(E.sqrt(E.sqr(cast(x * scale, wide)) + E.sqr(cast(y * scale, wide))), x.dtype) / scale
    return cast(E.switch(E.isinf(x) | E.isinf(y), like(math.inf, x), length), dtype)


def _cbrt(x: Variable) -> Variable:
    z = cast(x, upcast(x.dtype, "float32"))
    third, is_own_root = like(1 / 3, z), E.eq(z, 0) | E.isinf(z)
    usual = E.switch(is_own_root, 1, z)
    root = E.sgn(usual) * E.exp(E.log(abs(usual)) * third)
    better = root - (root - usual / E.sqr(root)) * third  # a step of Newton's method gives the last digits
    return E.switch(is_own_root, x, cast(better, x.dtype))


def _over_length(x: Variable, length: Variable) -> Variable:
    """The slope of a length by one coordinate. At the origin it is 0, as abs's is, and has no slope itself: NaN."""
    origin = E.eq(length, 0)
    return E.switch(origin, 0 * E.sqrt(length), x / E.switch(origin, 1, length))


def _norm_root_derivative(g: Variable, z: Variable, total: Variable, exponent: Variable) -> list[Variable]:
    return [g * exponent * _over_length(z, total)]


def _abs(x: Any) -> Any:
    if x.dtype in COMPLEX_DTYPES:
        return E.hypot(E.real(x), E.imag(x))
    return E.switch(x < 0, -x, x) if x.dtype in FLOAT_DTYPES + INT_DTYPES else x


def _abs_derivative(g: Any, z: Any, x: Any) -> Any:
    return g * _over_length(x, z) if x.dtype in COMPLEX_DTYPES else g * E.sgn(x)


def _sgn(x: Any) -> Any:
    """A NaN stays, and -0.0 becomes 0.0."""
    return E.switch(x > 0, constant(1, x.dtype), E.switch(x < 0, constant(-1, x.dtype), x + constant(0, x.dtype)))


def is_negative(x: Variable) -> Variable:
    """``signbit`` by arithmetic, which every engine has. It is false for any NaN."""
    return (x < 0) | (E.eq(x, 0) & (E.inv(x) < 0))


def with_signed_zeros(x: Variable, negative: Variable) -> Variable:
    """``x``, with its slope, and with -0.0 for a zero just where ``negative`` holds."""
    return E.switch(negative, -(like(0, x) - x), x + like(0, x))


def _arctan2(y: Any, x: Any) -> Any:
    ratio = E.switch(E.eq(y, 0) & E.eq(x, 0), y, E.switch(E.isinf(x) & E.isinf(y), E.sgn(y) * E.sgn(x), y / x))
    angle = E.arctan(ratio)
    return E.switch(is_negative(x), angle + E.switch(is_negative(y), like(-math.pi, x), like(math.pi, x)), angle)


def _turned(z: Variable, sign: int = 1) -> Variable:
    """Times i, or -i. A product would spoil an infinity."""
    return E.complex(-E.imag(z), E.real(z)) if sign > 0 else E.complex(E.imag(z), -E.real(z))


def _tan(x: Variable) -> Variable:
    return _turned(E.tanh(_turned(x)), -1) if x.dtype in COMPLEX_DTYPES else E.sin(x) / E.cos(x)


def _sinh(x: Variable) -> Variable:
    return _turned(E.sin(_turned(x)), -1) if x.dtype in COMPLEX_DTYPES else (E.expm1(x) - E.expm1(-x)) / 2


def _cosh(x: Variable) -> Variable:
    return E.cos(_turned(x)) if x.dtype in COMPLEX_DTYPES else (E.exp(x) + E.exp(-x)) / 2


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def exactly(rough: Variable, true: Variable, where: Variable) -> Variable:
    """``true`` in place of a value that is a few last digits off. An engine's own gradient is still ``rough``'s."""
    scale = like(2.0**60, rough)
    return rough + E.switch(where, E.rint((true - rough) * scale) / scale, 0)


def log10(x: Array, out: Array | None = None) -> Array:
    """With AVX-512, NumPy's own is inexact for float32 powers of ten."""
    if x.dtype != np.float32:
        return np.log10(x, out)
    return np.log10(x, np.empty_like(x) if out is None else out, dtype=np.float64)[()]


def _logarithm(base: int) -> Callable[[Variable], Variable]:
    def log(x: Variable) -> Variable:
        z = cast(x, upcast(x.dtype, "float32"))
        result = E.log(z) / like(math.log(base), z)
        if x.dtype in COMPLEX_DTYPES:
            return result
        # Whole powers are exact, as they are in NumPy: programs take the floor of them.
        whole = E.rint(result)
        power = cast(constant(base, "float64") ** cast(whole, "float64"), z.dtype)
        return cast(exactly(result, whole, E.eq(power, z) & ~E.isinf(whole)), x.dtype)

    return log


def _log1mexp(x: Variable) -> Variable:
    """log(1 - exp(x)). Each form keeps its digits on its own side of -log(2)."""
    return E.switch(x > like(-_LN2, x), E.log(-E.expm1(x)), E.log1p(-E.exp(x)))


def _angle_derivative(g: Any, z: Any, x: Any) -> Any:
    return g * E.complex(-E.imag(x), E.real(x)) / E.sqr(abs(x))


_LN2, _LN10 = math.log(2), math.log(10)

_ROWS = {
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
        _flat,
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
        1, _refusing(("bool", *COMPLEX_DTYPES), "Cast it to a real dtype."), np.sign, _flat, _sgn, traits=Trait.DECIDES
    ),
    "sqr": Scalar(
        1, upcast, np.square, lambda g, z, x: g * 2 * x, lambda x: x * x, traits=Trait.WRAPS | Trait.NONNEGATIVE
    ),
    "inv": Scalar(1, floating, np.reciprocal, lambda g, z, x: -g * E.sqr(z), lambda x: like(1, x) / x),
    "sqrt": Scalar(1, floating, np.sqrt, lambda g, z, x: g / (2 * z)),
    "cbrt": Scalar(1, real, np.cbrt, lambda g, z, x: g / (3 * E.sqr(z)), _cbrt),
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
    "signbit": Scalar(1, real, np.signbit, result=_bool, traits=Trait.DECIDES | Trait.READS_SIGN),
    "isinf": Scalar(1, upcast, np.isinf, None, lambda x: E.eq(abs(x), constant(np.inf, "float32")), _bool),
    "and": Scalar(2, _bits, np.bitwise_and, traits=Trait.WRAPS | Trait.COMMUTES),
    "or": Scalar(2, _bits, np.bitwise_or, traits=Trait.WRAPS | Trait.COMMUTES),
    "xor": Scalar(2, _bits, np.bitwise_xor, traits=Trait.WRAPS | Trait.COMMUTES),
    "invert": Scalar(1, _bits, np.invert, None, lambda x: x ^ constant(-1, x.dtype), traits=Trait.WRAPS),
    "left_shift": Scalar(2, _integers, np.left_shift, None, _left_shift),
    "right_shift": Scalar(2, _integers, np.right_shift, None, _right_shift),
    # The dtypes of these two are settled in Elemwise.
    "switch": Scalar(
        3, upcast, np.where, lambda g, z, c, x, y: (None, E.switch(c, g, 0), E.switch(c, 0, g)), traits=Trait.COPIES
    ),
    "cast": Scalar(1, upcast, np.asarray, lambda g, z, x: g, traits=Trait.KEEPS_ERROR),
    "floor": Scalar(1, real, np.floor, _flat, traits=Trait.DECIDES),
    "ceil": Scalar(1, real, np.ceil, _flat, lambda x: -E.floor(-x), traits=Trait.DECIDES),
    "trunc": Scalar(1, real, np.trunc, _flat, lambda x: E.switch(x < 0, E.ceil(x), E.floor(x)), traits=Trait.DECIDES),
    "rint": Scalar(1, real, np.rint, _flat, traits=Trait.DECIDES),  # halves go to the even neighbour
    "exp": Scalar(1, floating, np.exp, lambda g, z, x: g * z, traits=Trait.NONNEGATIVE),
    "exp2": Scalar(1, floating, np.exp2, lambda g, z, x: g * z * like(_LN2, z), lambda x: like(2, x) ** x),
    "expm1": Scalar(1, floating, np.expm1, lambda g, z, x: g * E.exp(x)),
    "log": Scalar(1, floating, np.log, lambda g, z, x: g / x),
    "log2": Scalar(1, floating, np.log2, lambda g, z, x: g / (x * like(_LN2, z)), _logarithm(2)),
    "log10": Scalar(1, floating, log10, lambda g, z, x: g / (x * like(_LN10, z)), _logarithm(10)),
    "log1p": Scalar(1, floating, np.log1p, lambda g, z, x: g / (1 + x)),
    "sin": Scalar(1, floating, np.sin, lambda g, z, x: g * E.cos(x)),
    "cos": Scalar(1, floating, np.cos, lambda g, z, x: -g * E.sin(x)),
    "tan": Scalar(1, floating, np.tan, lambda g, z, x: g * (1 + E.sqr(z)), _tan),
    "arcsin": Scalar(1, floating, np.arcsin, lambda g, z, x: g / E.sqrt(1 - E.sqr(x))),
    "arccos": Scalar(1, floating, np.arccos, lambda g, z, x: -g / E.sqrt(1 - E.sqr(x))),
    "arctan": Scalar(1, floating, np.arctan, lambda g, z, x: g / (1 + E.sqr(x))),
    "arctan2": Scalar(
        2,
        real,
        np.arctan2,
        lambda g, z, y, x: (g * x / (x * x + y * y), -g * y / (x * x + y * y)),
        _arctan2,
        traits=Trait.READS_SIGN,
    ),
    "hypot": Scalar(
        2,
        real,
        np.hypot,
        lambda g, z, x, y: (g * _over_length(x, z), g * _over_length(y, z)),
        _hypot,
        traits=Trait.NONNEGATIVE | Trait.COMMUTES,
    ),
    # The power that ends a norm. Its exponent is a constant.
    "norm_root": Scalar(2, real, None, _norm_root_derivative, lambda total, exponent: total**exponent),
    "sinh": Scalar(1, floating, np.sinh, lambda g, z, x: g * E.cosh(x), _sinh),
    "cosh": Scalar(1, floating, np.cosh, lambda g, z, x: g * E.sinh(x), _cosh),
    "tanh": Scalar(1, floating, np.tanh, lambda g, z, x: g * (1 - E.sqr(z)), traits=Trait.BOUNDED),
    "arcsinh": Scalar(1, floating, np.arcsinh, lambda g, z, x: g / E.sqrt(E.sqr(x) + 1)),
    "arccosh": Scalar(1, floating, np.arccosh, lambda g, z, x: g / E.sqrt(E.sqr(x) - 1)),
    "arctanh": Scalar(1, floating, np.arctanh, lambda g, z, x: g / (1 - E.sqr(x))),
    "sigmoid": Scalar(
        1,
        real,
        _sigmoid,
        lambda g, z, x: g * z * (1 - z),
        lambda x: E.inv(1 + E.exp(-x)),
        traits=Trait.BOUNDED | Trait.NONNEGATIVE,
    ),
    "softplus": Scalar(
        1,
        real,
        _softplus,
        lambda g, z, x: g * E.sigmoid(x),
        lambda x: E.maximum(x, 0) + E.log1p(E.exp(-abs(x))),
        traits=Trait.NONNEGATIVE,
    ),
    "log1mexp": Scalar(1, real, None, lambda g, z, x: -g / E.expm1(-x), _log1mexp),
    # The plan gives these complex operands only.
    "real": Scalar(1, upcast, lambda x: np.array(x.real), lambda g, z, x: g, None, _part),
    "imag": Scalar(1, upcast, lambda x: np.array(x.imag), lambda g, z, x: E.complex(like(0, g), g), None, _part),
    "conj": Scalar(1, upcast, np.conj, lambda g, z, x: E.conj(g)),
    "angle": Scalar(
        1, floating, np.angle, _angle_derivative, lambda x: E.arctan2(E.imag(x), E.real(x)), _part, Trait.READS_SIGN
    ),
    "complex": Scalar(2, real, _from_parts, lambda g, z, x, y: (E.real(g), E.imag(g)), None, _complex),
}
SCALARS.update(_ROWS)
