"""The elementwise primitives."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorfuse.export.onnx import special
from tensorfuse.export.onnx.builder import Value, where
from tensorfuse.graph.variable import Apply, Constant

_SINGLE_ONLY = {"erf": "Erf", **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan")}}


def _kernel(kind: str) -> Callable[..., Value]:
    return lambda x, *others: x.op(kind, *others)


def _int_div(x: Value, y: Value) -> Value:
    if x.is_float:
        return (x / y).op("Floor")
    if x.dtype == "uint64":
        return x / y
    quotient = x / y  # rounded towards zero
    return quotient - (~(quotient * y).equals(x) & ((x < 0) ^ (y < 0))).to(x.dtype)


def _mod(x: Value, y: Value) -> Value:
    if not x.is_float:
        return x.op("Mod", y)
    rest = x.op("Mod", y, fmod=1)
    return where(~rest.equals(0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: _kernel(name.title()) for name in "add sub mul pow abs sqrt floor ceil exp log sin cos tanh".split()},
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    "true_div": _kernel("Div"),
    "rint": _kernel("Round"),
    "int_div": _int_div,
    "mod": _mod,
    "neg": lambda x: 0 - x if x.dtype == "uint64" else -x,
    "signbit": lambda x: (x < 0) | (1 / x < 0),  # ONNX cannot read the bits of a NaN
    "eq": lambda x, y: x.equals(y),
    "neq": lambda x, y: ~x.equals(y),
    # onnxruntime's own Max and Min are wrong for some 64-bit integers.
    "maximum": lambda x, y: x.op("Max", y) if x.is_float else where(x > y, x, y),
    "minimum": lambda x, y: x.op("Min", y) if x.is_float else where(x < y, x, y),
}


def _plain(t: Any, node: Apply, *operands: Value) -> Value:
    return _FUNCTIONS[node.op.name](*operands).to(node.out.dtype)


def _arithmetic(t: Any, node: Apply, x: Value, y: Value) -> Value:
    """onnxruntime drops ``+ 0`` and ``* 1``, and judges that in float32: so 1e-100 must not look like such a term."""
    kind = node.op.name
    neutral = int(kind in ("mul", "true_div"))
    data = [c.data.item() for c in node.inputs if isinstance(c, Constant) and c.data.size == 1]
    if x.dtype != "float64" or not any(c != neutral and abs(c) < 2 and np.float32(c) == neutral for c in data):
        return _plain(t, node, x, y)
    if not neutral:
        return x.op("Sum", y if kind == "add" else -y)
    if kind == "true_div":
        return x / (y * 2) * 2 if isinstance(node.inputs[1], Constant) else x * 2 / y * 0.5
    constant, other = (x, y) if isinstance(node.inputs[0], Constant) else (y, x)
    return constant * 0.5 * other * 2


def _bitwise(t: Any, node: Apply, x: Value, *others: Value) -> Value:
    kind = "Not" if node.op.name == "invert" else node.op.name.title()
    return x.op(kind if x.dtype == "bool" else f"Bitwise{kind}", *others)


def _special(t: Any, node: Apply, x: Value) -> Value:
    if x.dtype != "float64" and node.op.name in _SINGLE_ONLY:
        return x.op(_SINGLE_ONLY[node.op.name])
    return special.FUNCTIONS[node.op.name](x.to("float64")).to(x.dtype)


ARITHMETIC = (*_FUNCTIONS, *_SINGLE_ONLY)
LOWERINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_FUNCTIONS, _plain),
    **dict.fromkeys(("add", "sub", "mul", "true_div"), _arithmetic),
    **dict.fromkeys(("and", "or", "xor", "invert"), _bitwise),
    **dict.fromkeys(special.FUNCTIONS, _special),
    "cast": lambda t, node, x: x.to(node.op.dtype),
    "switch": lambda t, node, condition, x, y: where(condition.to("bool"), x, y),
}
