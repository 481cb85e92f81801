"""The elementwise primitives on ``lax``, with NumPy's results where XLA's own differ."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax import Array, lax
from jax.numpy import right_shift, signbit
from jax.scipy import special

from tensorfuse.graph.variable import Apply
from tensorfuse.ops.special import known_order
from tensorfuse.plan.quirks import Widen


def like(value: Any, x: Any) -> Any:
    return np.asarray(value, x.dtype)


def stretch(x: Any, shape: tuple[int, ...]) -> Any:
    return x if x.shape == shape else lax.broadcast_in_dim(x, shape, tuple(range(x.ndim)))


def _together(*values: Any) -> list[Any]:
    shape = np.broadcast_shapes(*(x.shape for x in values))
    return [stretch(x, shape) for x in values]


def where(condition: Any, x: Any, y: Any) -> Any:
    return lax.select(*_together(condition, x, y))


def convert(x: Any, dtype: Any) -> Any:
    return x if x.dtype == dtype else lax.convert_element_type(x, dtype)


def _inexact_remainder(remainder: Any, y: Any) -> Any:
    """Where a truncating division is one more than the floor."""
    zero = like(0, y)
    return lax.bitwise_and(lax.ne(remainder, zero), lax.ne(lax.lt(remainder, zero), lax.lt(y, zero)))


def _int_div(x: Any, y: Any) -> Any:
    quotient = lax.div(x, y)
    if x.dtype.kind == "u":
        return quotient
    return lax.sub(quotient, convert(_inexact_remainder(lax.rem(x, y), y), x.dtype))


def _mod(x: Any, y: Any) -> Any:
    remainder = lax.rem(x, y)
    if x.dtype.kind == "u":
        return remainder
    return where(_inexact_remainder(remainder, y), lax.add(remainder, y), remainder)


def _pow(x: Any, y: Any) -> Any:
    if x.dtype.kind not in "iu":
        return lax.pow(x, y)

    def square(_: Any, state: Any) -> Any:
        result, base, bits = state
        odd = lax.ne(lax.bitwise_and(bits, like(1, bits)), like(0, bits))
        return (
            lax.select(odd, lax.mul(result, base), result),
            lax.mul(base, base),
            lax.shift_right_logical(bits, like(1, bits)),
        )

    return lax.fori_loop(0, x.dtype.itemsize * 8, square, tuple(_together(like(1, x), x, y)))[0]


def _isinf(x: Any) -> Any:
    if x.dtype.kind == "c":
        return lax.bitwise_or(_isinf(lax.real(x)), _isinf(lax.imag(x)))
    return lax.eq(lax.abs(x), like(np.inf, x)) if x.dtype.kind not in "biu" else lax.ne(x, x)


def _softplus(x: Any) -> Any:
    positive = lax.gt(x, like(0, x))  # with max and abs, JAX's own gradient of an export would be 0 at 0
    return lax.add(where(positive, x, like(0, x)), lax.log1p(lax.exp(lax.select(positive, lax.neg(x), x))))


def _hyperbolic(own: Callable[[Any], Any], doubled: Callable[[Any], Any], x: Any) -> Any:
    """XLA's own rounds x - log(2), and so loses digits as x grows. It serves where exp(x) would overflow."""
    if x.dtype.kind == "c":
        return own(x)
    fits = lax.lt(lax.abs(x), like(math.floor(math.log(np.finfo(x.dtype).max)), x))
    return lax.select(fits, doubled(where(fits, x, like(0, x))) * like(0.5, x), own(x))


def _psi(x: Any) -> Any:
    return lax.select(lax.eq(x, like(0, x)), lax.div(like(-1, x), x), lax.digamma(x))


def _polygamma(n: Any, x: Any) -> Any:
    n, x = _together(n, x)
    pole = lax.bitwise_and(lax.le(x, like(0, x)), lax.eq(x, lax.floor(x)))
    infinity = where(lax.eq(lax.rem(n, like(2, n)), like(0, n)), like(-np.inf, x), like(np.inf, x))
    return lax.select(pole, infinity, lax.polygamma(n, x))


def _sqrt(x: Array) -> Array:
    """On the negative axis, the sign of a zero imaginary part says which root it is. XLA ignores it."""
    root = lax.sqrt(x)
    return where(signbit(lax.imag(x)) & (lax.imag(root) > 0), lax.conj(root), root) if x.dtype.kind == "c" else root


def _pairwise(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: function(*_together(x, y))


_SAME_NAME = """sub neg lt le gt ge eq floor ceil exp expm1 log log1p sin cos tan tanh erf erfc
real imag conj""".split()
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lax.add,
    "mul": lax.mul,
    "int_div": _int_div,
    "mod": _mod,
    "pow": _pow,
    "abs": lambda x: x if x.dtype.kind == "u" else lax.abs(x),
    "sqr": lambda x: lax.mul(x, x),
    "maximum": lax.max,
    "minimum": lax.min,
}
_COMPOSED: dict[str, Callable[..., Any]] = {
    "exp2": lambda x: lax.pow(like(2, x), x),
    "sinh": partial(_hyperbolic, lax.sinh, lambda x: lax.expm1(x) - lax.expm1(-x)),
    "cosh": partial(_hyperbolic, lax.cosh, lambda x: lax.exp(x) + lax.exp(-x)),
    "sigmoid": lax.logistic,
    "softplus": _softplus,
    "erfinv": lax.erf_inv,
    "ndtri": special.ndtri,
    "gammaln": lax.lgamma,
    "psi": _psi,
    "polygamma": _polygamma,
    "gammainc": _pairwise(lax.igamma),
    "gammaincc": _pairwise(lax.igammac),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(lax, name) for name in _SAME_NAME},
    **{f"arc{name}": getattr(lax, f"a{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **_ARITHMETIC,
    **_COMPOSED,
    "true_div": lax.div,
    "sqrt": _sqrt,
    "sgn": lax.sign,
    "inv": lambda x: lax.div(like(1, x), x),
    "neq": lax.ne,
    "isnan": lambda x: lax.ne(x, x),
    "isinf": _isinf,
    "signbit": signbit,
    "and": lax.bitwise_and,
    "or": lax.bitwise_or,
    "xor": lax.bitwise_xor,
    "left_shift": lax.shift_left,
    "right_shift": right_shift,
    "invert": lax.bitwise_not,
    "switch": where,
    "trunc": lambda x: lax.select(lax.lt(x, like(0, x)), lax.ceil(x), lax.floor(x)),
    "rint": lambda x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),
    "complex": lambda x, y: lax.complex(*(convert(v, np.promote_types(v.dtype, "float32")) for v in (x, y))),
}


def _iv(t: Any, node: Apply, order: Any, x: Any) -> Any:
    half = lax.exp(lax.abs(x) * like(0.5, x))  # exp(x) overflows before the result does
    return half * (lax.bessel_i1e if known_order(node) else lax.bessel_i0e)(x) * half


def _plain(t: Any, node: Apply, *operands: Any) -> Any:
    return FUNCTIONS[node.op.kind](*operands)


LOWERINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(FUNCTIONS, _plain),
    "cast": lambda t, node, x: convert(x, t.dtype(node.op.dtype)),
    "iv": _iv,
}
WIDENINGS = (
    Widen({"bool": "uint8"}, _ARITHMETIC),  # XLA has no arithmetic on booleans
    Widen({"float16": "float32"}, [*_COMPOSED, "iv"]),  # too narrow for the intermediate values
)
