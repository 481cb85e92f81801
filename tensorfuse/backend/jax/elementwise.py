"""The elementwise primitives on ``lax``, with NumPy's results where XLA's own differ."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax
from jax.scipy import special

from tensorfuse.graph.variable import Apply, Constant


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


def exact_quotient(x: Any, y: Any) -> Any:
    """XLA multiplies by the reciprocal of a constant or stretched divisor, which makes 49 / 49 less than 1."""
    x, y = _together(x, y)
    return lax.div(x, lax.select(lax.ne(x, x), x, y))


def _inexact_remainder(remainder: Any, y: Any) -> Any:
    """Where a truncating division is one more than the floor."""
    zero = like(0, y)
    return lax.bitwise_and(lax.ne(remainder, zero), lax.ne(lax.lt(remainder, zero), lax.lt(y, zero)))


def _int_div(x: Any, y: Any) -> Any:
    if x.dtype.kind == "f":
        return lax.floor(exact_quotient(x, y))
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
    if x.dtype.kind in "fc":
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


def _logarithm(base: int) -> Callable[[Any], Any]:
    def log(x: Any) -> Any:
        result = lax.div(lax.log(x), like(math.log(base), x))
        if x.dtype.kind == "c":
            return result
        # Whole powers are exact, as they are in NumPy: programs take the floor of them.
        whole = lax.round(result)
        exact = lax.bitwise_and(lax.eq(lax.pow(like(base, x), whole), x), lax.is_finite(whole))
        return lax.add(result, where(exact, lax.stop_gradient(lax.sub(whole, result)), like(0, x)))

    return log


def _isinf(x: Any) -> Any:
    if x.dtype.kind == "c":
        return lax.bitwise_or(_isinf(lax.real(x)), _isinf(lax.imag(x)))
    return lax.eq(lax.abs(x), like(np.inf, x)) if x.dtype.kind == "f" else lax.ne(x, x)


def _softplus(x: Any) -> Any:
    positive = lax.gt(x, like(0, x))  # with max and abs, JAX's own gradient of an export would be 0 at 0
    return lax.add(where(positive, x, like(0, x)), lax.log1p(lax.exp(lax.select(positive, lax.neg(x), x))))


def _erfcx(x: Any) -> Any:
    """Far to the right erfc underflows, and the asymptotic series has converged."""
    far = lax.gt(x, like(6, x))
    near, large = where(far, like(0, x), x), where(far, x, like(6, x))
    step, series = like(0.5, x) / (large * large), like(1, x)
    for k in range(30, 0, -1):
        series = like(1, x) - like(2 * k - 1, x) * step * series
    return lax.select(far, series / (large * like(math.sqrt(math.pi), x)), lax.exp(near * near) * lax.erfc(near))


def _erfcinv(x: Any) -> Any:
    return special.ndtri(x * like(0.5, x)) * like(-math.sqrt(0.5), x)


def _psi(x: Any) -> Any:
    return lax.select(lax.eq(x, like(0, x)), lax.div(like(-1, x), x), lax.digamma(x))


def _polygamma(n: Any, x: Any) -> Any:
    n, x = _together(n, x)
    pole = lax.bitwise_and(lax.le(x, like(0, x)), lax.eq(x, lax.floor(x)))
    infinity = where(lax.eq(lax.rem(n, like(2, n)), like(0, n)), like(-np.inf, x), like(np.inf, x))
    return lax.select(pole, infinity, lax.polygamma(n, x))


def _pairwise(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: function(*_together(x, y))


def _widened(function: Callable[..., Any]) -> Callable[..., Any]:
    """float16 is too narrow for the intermediate values."""

    def run(*values: Any) -> Any:
        if values[0].dtype != np.float16:
            return function(*values)
        return convert(function(*(convert(x, np.float32) for x in values)), np.float16)

    return run


def _numeric(function: Callable[..., Any]) -> Callable[..., Any]:
    """XLA has no arithmetic on booleans."""

    def run(*values: Any) -> Any:
        if values[0].dtype != bool:
            return function(*values)
        return convert(function(*(convert(x, np.uint8) for x in values)), bool)

    return run


_SAME_NAME = """sub neg sqrt lt le gt ge eq floor ceil exp expm1 log log1p sin cos tan sinh cosh tanh erf erfc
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
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "sigmoid": lax.logistic,
    "softplus": _softplus,
    "erfcx": _erfcx,
    "erfinv": lax.erf_inv,
    "erfcinv": _erfcinv,
    "gamma": special.gamma,
    "gammaln": lax.lgamma,
    "psi": _psi,
    "polygamma": _polygamma,
    "gammainc": _pairwise(lax.igamma),
    "gammaincc": _pairwise(lax.igammac),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(lax, name) for name in _SAME_NAME},
    **{f"arc{name}": getattr(lax, f"a{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: _numeric(function) for name, function in _ARITHMETIC.items()},
    **{name: _widened(function) for name, function in _COMPOSED.items()},
    "sgn": lax.sign,
    "inv": lambda x: lax.div(like(1, x), x),
    "neq": lax.ne,
    "isnan": lambda x: lax.ne(x, x),
    "isinf": _isinf,
    "and": lax.bitwise_and,
    "or": lax.bitwise_or,
    "xor": lax.bitwise_xor,
    "invert": lax.bitwise_not,
    "switch": where,
    "trunc": lambda x: lax.select(lax.lt(x, like(0, x)), lax.ceil(x), lax.floor(x)),
    "rint": lambda x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),
    "complex": lambda x, y: lax.complex(*(convert(v, np.promote_types(v.dtype, "float32")) for v in (x, y))),
}


def _cast(t: Any, node: Apply, x: Any) -> Any:
    dtype = t.dtype(node.op.dtype)
    if x.dtype.kind == "f" and dtype.kind in "iu" and (dtype.itemsize < 4 or dtype == np.uint32):
        x = convert(x, t.dtype("int64" if dtype == np.uint32 else "int32"))  # wrap as NumPy does; XLA saturates
    return convert(x, dtype)


def _true_div(t: Any, node: Apply, x: Any, y: Any) -> Any:
    return exact_quotient(x, y) if node.out in t.deciding else lax.div(x, y)


def _product(t: Any, node: Apply, *operands: Any) -> Any:
    product = FUNCTIONS[node.op.kind](*operands)
    if node.out not in t.deciding or product.dtype.kind != "f":
        return product
    # This changes no value, but keeps the product out of a fused multiply-add, which would skip its rounding.
    return where(lax.ne(product, product), like(np.nan, product), product)


def bessel_order(node: Apply) -> int | None:
    """0 or 1, the orders of ``iv`` that XLA has; else None."""
    order = node.inputs[0]
    known = isinstance(order, Constant) and not order.ndim and abs(order.data) in (0, 1)
    return abs(int(order.data)) if known else None


def _iv(t: Any, node: Apply, order: Any, x: Any) -> Any:
    scaled = lax.bessel_i1e if bessel_order(node) else lax.bessel_i0e
    return _widened(lambda v: lax.exp(lax.abs(v)) * scaled(v))(x)


def _plain(t: Any, node: Apply, *operands: Any) -> Any:
    return FUNCTIONS[node.op.kind](*operands)


LOWERINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(FUNCTIONS, _plain),
    "cast": _cast,
    "mul": _product,
    "sqr": _product,
    "true_div": _true_div,
    "iv": _iv,
}
