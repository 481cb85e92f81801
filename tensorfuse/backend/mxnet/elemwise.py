"""Elementwise primitives. For integers, MXNet's remainder, absolute value and power are inexact, so are not used."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorfuse.backend.mxnet.runtime import HELD_AS
from tensorfuse.backend.mxnet.symbols import Symbol
from tensorfuse.backend.mxnet.tracer import MXNetTracer
from tensorfuse.graph.types import DISCRETE_DTYPES, FLOAT_DTYPES
from tensorfuse.graph.variable import Apply

_SAME_NAME = """
    abs sqrt floor ceil trunc exp expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh
    arccosh arctanh sigmoid erf gamma gammaln
""".split()
_UNARY = {kind: kind for kind in _SAME_NAME} | {"neg": "negative", "sqr": "square", "inv": "reciprocal"}
_ON_BOOLEANS = {"add": "maximum", "or": "maximum", "and": "mul", "xor": "neq"}
_BINARY = "add sub mul pow maximum minimum lt le gt ge eq neq and or xor arctan2".split()


def can_lower(node: Apply) -> bool:
    kind, is_float = node.op.kind, node.inputs[-1].dtype in FLOAT_DTYPES
    return not is_float if kind == "int_div" else is_float or kind not in (*_UNARY, "pow", "sgn")


def rounded(t: MXNetTracer, x: Symbol, dtype: str) -> Symbol:
    """``x`` with the values that ``dtype`` would give it, where the engine holds that in a wider one."""
    if dtype == "bool":
        return t.binary("neq", x, 0)
    if dtype == "float16":
        return t.cast(t.cast(x, "float16"), "float32")
    x = t.held(x, dtype)
    if HELD_AS[dtype] == dtype:
        return x
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return t.binary("add", t.binary("and", t.binary("sub", x, low), high - low), low)


def _cast(t: MXNetTracer, node: Apply, x: Symbol) -> Symbol:
    source, dtype = node.inputs[0].dtype, node.out.dtype
    return t.held(x, dtype) if np.can_cast(source, dtype) else rounded(t, x, dtype)


def _binary(t: MXNetTracer, node: Apply, a: Symbol, b: Symbol) -> Symbol:
    kind, dtype = node.op.kind, node.out.dtype
    if dtype == "bool":
        return t.binary(_ON_BOOLEANS.get(kind, kind), a, b)
    return rounded(t, t.binary("div" if kind == "true_div" else kind, a, b), dtype)


def floor_divide(t: MXNetTracer, a: Symbol, b: Symbol, remainder: bool = False) -> Symbol:
    """For integers. The plan has made sure that ``b`` is neither 0 nor -1, which would kill the process."""
    quotient = t.binary("div", a, b)  # rounded towards zero
    left = t.binary("sub", a, t.binary("mul", quotient, b))
    over = t.binary("lt", left, 0)
    if b.number is None or b.number < 0:
        over = t.binary("mul", t.binary("neq", left, 0), t.binary("neq", over, t.binary("lt", b, 0)))
    return t.binary("add", left, t.binary("mul", over, b)) if remainder else t.binary("sub", quotient, over)


def _divide(t: MXNetTracer, node: Apply, a: Symbol, b: Symbol) -> Symbol:
    dtype = node.out.dtype
    if dtype in DISCRETE_DTYPES:
        return floor_divide(t, t.held(a, dtype), t.held(b, dtype), node.op.kind == "mod")
    return rounded(t, t.where(t.binary("eq", b, 0), math.nan, t.binary("mod", a, b)), dtype)


def _invert(t: MXNetTracer, node: Apply, x: Symbol) -> Symbol:
    dtype = node.out.dtype
    return t.binary("sub", np.invert(np.zeros((), dtype)).item(), x)


def _sign(t: MXNetTracer, x: Symbol) -> Symbol:
    """MXNet's own kernel branches on each element, which takes three times as long."""
    return t.binary("sub", t.binary("gt", x, 0), t.binary("lt", x, 0))


def _rint(t: MXNetTracer, x: Symbol) -> Symbol:
    below = t.apply("floor", [x])
    rest, half = t.binary("sub", x, below), t.binary("div", below, 2)
    odd = t.binary("neq", half, t.apply("floor", [half]))
    whole = t.binary("add", below, t.where(t.binary("eq", rest, 0.5), odd, t.binary("gt", rest, 0.5)))
    return t.where(t.binary("eq", whole, 0), t.binary("mul", x, 0), whole)  # a zero has the sign of x


def _erfc(t: MXNetTracer, x: Symbol) -> Symbol:
    """``1 - erf(x)`` loses the tail, where Laplace's continued fraction takes over."""
    x = t.cast(x, "float64")
    fraction = x
    for k in range(60, 0, -1):
        fraction = t.binary("add", x, t.binary("div", k / 2, fraction))
    tail, near = t.binary("div", 1 / math.sqrt(math.pi), fraction), t.binary("sub", 1, t.apply("erf", [x]))
    tail = t.binary("mul", tail, t.apply("exp", [t.apply("negative", [t.apply("square", [x])])]))
    return t.where(t.binary("gt", x, 2), tail, near)


def _unary(function: Callable[[MXNetTracer, Symbol], Symbol]) -> Callable[..., Symbol]:
    return lambda t, node, x: rounded(t, function(t, x), node.out.dtype)


LOWERINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_UNARY, lambda t, node, x: rounded(t, t.apply(_UNARY[node.op.kind], [x]), node.out.dtype)),
    **dict.fromkeys([*_BINARY, "true_div"], _binary),
    "int_div": _divide,
    "mod": _divide,
    "invert": _invert,
    "cast": _cast,
    "switch": lambda t, node, condition, a, b: t.where(condition, a, b),
    "sgn": _unary(lambda t, x: t.where(t.binary("eq", x, x), _sign(t, x), x)),
    "rint": _unary(_rint),
    "erfc": _unary(_erfc),
}
