"""Elementwise primitives. The engines' own sigmoid, softplus and trigamma are approximate, so those are decomposed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorfuse.backend.theano.dialects import Dialect
from tensorfuse.backend.theano.tracer import TheanoTracer
from tensorfuse.graph.types import COMPLEX_DTYPES, DISCRETE_DTYPES, FLOAT_DTYPES, INT_DTYPES, REAL_PART
from tensorfuse.graph.variable import Apply, Constant
from tensorfuse.plan.quirks import Quirks, Widen

_SAME_NAME = """
    add sub mul true_div int_div mod pow neg sqr sqrt maximum minimum lt le gt ge eq neq isnan isinf xor invert switch
    floor ceil trunc exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh
    arccosh arctanh erf erfc erfcx erfinv erfcinv gamma gammaln psi gammainc gammaincc jv iv real imag conj
""".split()
_NAMES = {kind: kind for kind in _SAME_NAME} | {"and": "and_", "or": "or_", "rint": "round_half_to_even"}
_RENAMED = {"theano": {"abs": "abs_", "sgn": "sgn"}, "pytensor": {"abs": "abs", "sgn": "sign"}}

_COMPLEX_IN_C = {"add", "sub", "mul", "true_div", "neg", "abs", "eq", "neq", "switch", "cast", "real", "imag", "conj"}
_COMPLEX_ELSEWHERE = _COMPLEX_IN_C | set("pow sqrt exp log sin cos tan sinh cosh tanh".split())
_ARITHMETIC = {"add", "sub", "mul", "int_div", "mod", "pow", "neg", "sqr", "abs", "invert"}


def quirks(dialect: Dialect) -> Quirks:
    booleans = Widen({"bool": "int64"}, [*_ARITHMETIC, "maximum", "minimum"])
    logarithm = Widen({"float32": "float64"}, ["log10"])  # with AVX-512, NumPy's misses the powers of ten
    if not dialect.uses_numba:
        return Quirks((booleans, logarithm), contracts=dialect.uses_c)
    # Fused Numba code widens small integers, and does not wrap them until it stores them, unless it meets a cast.
    small = Widen({dtype: "int64" for dtype in DISCRETE_DTYPES if dtype != "uint64"}, _ARITHMETIC)
    return Quirks((booleans, small, logarithm), drops_nan=("max", "min"))


def can_lower(dialect: Dialect, node: Apply) -> bool:
    kind, dtype = node.op.kind, node.inputs[-1].dtype
    if dtype in COMPLEX_DTYPES:
        return kind in (_COMPLEX_IN_C if dialect.uses_c else _COMPLEX_ELSEWHERE)
    if kind in ("isnan", "isinf"):
        return dtype in FLOAT_DTYPES
    if kind in ("abs", "sgn"):
        return dtype in FLOAT_DTYPES + INT_DTYPES
    if kind == "psi":
        return dialect.name != "theano"  # which is rough, and wrong below zero
    if kind == "int_div":
        return dtype in DISCRETE_DTYPES
    if kind in ("pow", "maximum", "minimum") and dialect.uses_c:  # these go through a double
        return dtype not in (DISCRETE_DTYPES if kind == "pow" else ("int64", "uint64"))
    return True


def _elemwise(t: TheanoTracer, node: Apply, *values: Any) -> Any:
    kind = node.op.kind
    operands = [
        t.number(x.data, x.dtype, node.out.ndim) if isinstance(x, Constant) and not x.ndim else t.cast(value, x.dtype)
        for x, value in zip(node.inputs, values, strict=True)
    ]
    if kind == "iv" and t.dialect.name == "pytensor":  # its own multiplies by exp(x), which overflows first
        half = t.T.exp(abs(operands[1]) / 2)
        return half * t.T.ive(*operands) * half
    if kind in ("int_div", "mod") and t.dialect.uses_c and node.out.dtype in ("int32", "int64"):
        quotient = _floor_quotient(t, *operands)
        return quotient if kind == "int_div" else operands[0] - quotient * operands[1]
    return getattr(t.T, _NAMES.get(kind) or _RENAMED[t.dialect.name][kind])(*operands)


def _floor_quotient(t: TheanoTracer, x: Any, y: Any) -> Any:
    """Theano's C code negates its operands, so the lowest integer must not reach it."""
    lowest, one = (t.number(n, x.dtype, x.ndim) for n in (np.iinfo(x.dtype).min, 1))
    moved, by_lowest = t.cast(t.T.eq(x, lowest), x.dtype), t.T.eq(y, lowest)
    divisor = t.T.switch(by_lowest, one, y)
    usual = (x + moved * abs(divisor)) // divisor - moved * t.T.sgn(divisor)
    return t.T.switch(by_lowest, moved - t.cast(x >= one, x.dtype), usual)


def _cast(t: TheanoTracer, node: Apply, x: Any) -> Any:
    """Theano's complex numbers in C cannot be made from booleans or unsigned integers."""
    dtype = node.op.dtype
    return t.cast(t.cast(x, REAL_PART[dtype]) if dtype in COMPLEX_DTYPES and x.dtype in DISCRETE_DTYPES else x, dtype)


def _complex(t: TheanoTracer, node: Apply, x: Any, y: Any) -> Any:
    dtype = node.out.dtype
    return t.cast(x, dtype) + t.cast(y, dtype) * t.number(1j, dtype, y.ndim)


LOWERINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys([*_NAMES, "abs", "sgn"], _elemwise),
    "cast": _cast,
    "complex": _complex,
}
