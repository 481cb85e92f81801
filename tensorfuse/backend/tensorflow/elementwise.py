"""Elementwise primitives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuse.backend.tensorflow.tracer import (
    TensorFlowTracer,
    cast,
    integers,
    lengths,
)
from tensorfuse.graph.types import COMPLEX_DTYPES, DISCRETE_DTYPES, FLOAT_DTYPES
from tensorfuse.graph.variable import Apply
from tensorfuse.plan.quirks import Widen

raw = tf.raw_ops
MAX_BROADCAST_RANK = 5
#: For arithmetic whose result wraps back into the dtype: all kernels have these.
WIDER = {
    **dict.fromkeys(("bool", "int8", "int16", "uint8", "uint16"), "int32"),
    **dict.fromkeys(("uint32", "uint64"), "int64"),
    "float16": "float32",
}


def _unary(op: Any) -> Callable[..., Any]:
    return lambda x: op(x=x)


def _binary(op: Any) -> Callable[..., Any]:
    return lambda x, y: op(x=x, y=y)


def where(condition: Any, x: tf.Tensor, y: tf.Tensor) -> Any:
    """Either value may be a Python number."""
    dtype = (x if tf.is_tensor(x) else y).dtype
    return raw.SelectV2(condition=condition, t=tf.convert_to_tensor(x, dtype), e=tf.convert_to_tensor(y, dtype))


def _erfinv(x: tf.Tensor) -> Any:
    # TensorFlow goes through (1 + x) / 2, which loses a small x. One Newton step brings it back.
    y = tf.sign(x) * _ndtri((1 - tf.abs(x)) / 2) * -math.sqrt(0.5)
    near = where(tf.abs(x) < 0.5, y, 0)
    return where(tf.abs(x) < 0.5, near - (tf.math.erf(near) - x) * tf.exp(near * near) * (math.sqrt(math.pi) / 2), y)


def _ndtri(p: tf.Tensor) -> Any:
    """XLA's own goes by way of 2p - 1, and so loses the lower tail. There Newton's method solves for log p."""
    wide = tf.cast(p, tf.float64)
    log_p, log_scale = tf.math.log(wide), math.log(2 * math.pi)
    z = -tf.sqrt(-2 * log_p - tf.math.log(-2 * log_p) - log_scale)
    for _ in range(3):
        log_area = tf.math.log(tf.math.erfc(z * -math.sqrt(0.5)) / 2)
        step = (log_area - log_p) * tf.exp(log_area + (z * z + log_scale) / 2)
        z -= where(tf.math.is_finite(step), step, 0.0)
    y = tf.cast(tf.where((wide > 0) & (wide < 1e-3), z, tf.math.ndtri(wide)), p.dtype)
    return where((p < 0) | (p > 1), math.nan, y)


def _psi(x: tf.Tensor) -> Any:
    return where(tf.equal(x, 0), -1 / x, tf.math.digamma(x))


def _tamed(x: tf.Tensor) -> Any:
    """The float64 kernels of erf and erfc give NaN where the square of ``x`` overflows."""
    return where(tf.abs(x) > 30, tf.sign(x) * 30, x)


def _pow(x: tf.Tensor, y: tf.Tensor) -> Any:
    z = raw.Pow(x=x, y=y)
    return where(tf.equal(y, 0), 1, z) if x.dtype.is_complex else z


_SAME_NAME = "neg sqrt floor ceil rint exp expm1 log log1p sin cos tan sinh cosh tanh sigmoid".split()
_UNARY = {name: name.capitalize() for name in _SAME_NAME} | {f"arc{name}": f"A{name}" for name in _SAME_NAME[9:15]}
_UNARY |= {"sqr": "Square", "sgn": "Sign", "isnan": "IsNan", "isinf": "IsInf"}
_COMPARISONS = {"lt": "Less", "le": "LessEqual", "gt": "Greater", "ge": "GreaterEqual"}
_BINARY = {"add": "AddV2", "sub": "Sub", "mul": "Mul", "true_div": "RealDiv", "mod": "FloorMod", "int_div": "FloorDiv"}
_BINARY |= {"maximum": "Maximum", "minimum": "Minimum", "eq": "Equal", "neq": "NotEqual", **_COMPARISONS}
_BINARY |= {"and": "BitwiseAnd", "or": "BitwiseOr", "xor": "BitwiseXor"}
#: These are computed in float64, since they are composed or since their float32 kernels lose digits.
_SPECIAL: dict[str, Callable[..., Any]] = {
    "erfinv": _erfinv,
    "ndtri": _ndtri,
    "psi": _psi,
    "polygamma": tf.math.polygamma,
    "gammainc": tf.math.igamma,
    "gammaincc": tf.math.igammac,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{kind: _unary(getattr(raw, name)) for kind, name in _UNARY.items()},
    **{kind: _binary(getattr(raw, name)) for kind, name in _BINARY.items()},
    **_SPECIAL,
    "pow": _pow,
    "inv": lambda x: raw.RealDiv(x=tf.constant(1, x.dtype), y=x),  # its Reciprocal of 1 is 0.99999994
    "erf": lambda x: tf.math.erf(_tamed(x)),
    "erfc": lambda x: tf.math.erfc(_tamed(x)),
    "gammaln": lambda x: where(tf.math.is_inf(x), x, tf.math.lgamma(x)),
    "abs": tf.abs,
    "signbit": lambda x: tf.bitcast(x, f"int{8 * x.dtype.size}") < 0,
    "invert": tf.bitwise.invert,
    "arctan2": tf.atan2,
    "softplus": tf.math.softplus,
    "real": tf.math.real,
    "imag": tf.math.imag,
    "conj": tf.math.conj,
    "complex": tf.complex,
}
_LOGICAL: dict[str, Callable[..., Any]] = {
    "or": tf.logical_or,
    "and": tf.logical_and,
    "xor": tf.not_equal,
    "invert": tf.logical_not,
}
_NO_COMPLEX = ("isnan", "isinf", "arcsin", "arccos", "arctan")


def supports(node: Apply, xla: bool) -> bool:
    kind, dtype = node.op.kind, node.inputs[-1].dtype
    if dtype in COMPLEX_DTYPES:
        return kind not in _NO_COMPLEX
    if dtype in FLOAT_DTYPES:
        return kind != "int_div"
    return not (xla and kind == "pow")  # XLA reads only the low bits of an integer exponent


def _cast(x: tf.Tensor, source: str, target: str) -> Any:
    if target == "bool":
        return tf.not_equal(x, tf.constant(np.zeros((), source)))
    return cast(x, target)


def _apply(node: Apply, operands: Sequence[Any]) -> Any:
    kind, dtype, result = node.op.kind, node.inputs[-1].dtype, node.outputs[0].dtype
    if kind == "cast":
        return _cast(operands[0], dtype, result)
    if kind == "switch":
        return where(*operands)
    if dtype == "bool" and kind in _LOGICAL:
        return _LOGICAL[kind](*operands)
    if dtype in DISCRETE_DTYPES and kind in ("isnan", "isinf"):
        return tf.zeros_like(operands[0], "bool")
    return cast(_FUNCTIONS[kind](*operands), result)


def _stretched(node: Apply, operands: Sequence[Any]) -> list[Any]:
    """TensorFlow broadcasts over five runs of axes at most. Operands with more are tiled to the result's shape."""
    patterns = [x.broadcastable or None for x in node.inputs]
    if len(list(groupby(zip(*filter(None, patterns), strict=True)))) <= MAX_BROADCAST_RANK:
        return list(operands)
    shapes = [(lengths(x), pattern) for x, pattern in zip(operands, patterns, strict=True) if pattern]
    full = [next((shape[i] for shape, pattern in shapes if not pattern[i]), 1) for i in range(node.out.ndim)]
    return [x if pattern is None else tile(x, pattern, full) for x, pattern in zip(operands, patterns, strict=True)]


def tile(x: tf.Tensor, pattern: Sequence[bool], sizes: Sequence[Any]) -> Any:
    """Stretch the axes that ``pattern`` marks, in a tensor of any rank."""
    repeats = integers([n if flag else 1 for n, flag in zip(sizes, pattern, strict=True)])
    dtype = x.dtype.name
    return cast(tf.tile(cast(x, WIDER.get(dtype, dtype)), repeats), dtype) if any(pattern) else x


def _bias(node: Apply) -> int | None:
    """Which operand of a sum is a vector along the last axis, if one is. ``BiasAdd`` beats a general broadcast."""
    if node.op.kind != "add" or not 2 <= node.out.ndim <= 5 or node.outputs[0].dtype not in ("float32", "float64"):
        return None
    patterns = [list(x.broadcastable) for x in node.inputs]
    vector = [True] * (node.out.ndim - 1) + [False]
    return next((i for i in (0, 1) if patterns[i] == vector and patterns[1 - i][-1:] == [False]), None)


def _elementwise(t: TensorFlowTracer, node: Apply, *operands: Any) -> Any:
    if (i := _bias(node)) is not None:
        return tf.nn.bias_add(operands[1 - i], tf.squeeze(operands[i], list(range(node.out.ndim - 1))))
    return _apply(node, _stretched(node, operands))


LOWERINGS = dict.fromkeys([*_FUNCTIONS, "cast", "switch"], _elementwise)
WIDENINGS = (
    Widen({"float16": "float64", "float32": "float64"}, _SPECIAL),
    Widen(WIDER, _FUNCTIONS.keys() - {"and", "or", "xor", "invert"}),
)
