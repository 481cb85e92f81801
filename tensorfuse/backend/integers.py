"""Scalar integer primitives as plain Python expressions."""

from __future__ import annotations

import numpy as np

from tensorfuse.graph.types import DISCRETE_DTYPES
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.ops.index import Wrap
from tensorfuse.ops.primitive import is_tensor

_ARITHMETIC = {"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "neg": "-{}", "abs": "abs({})", "cast": "int({})"}
_ARITHMETIC |= {"int_div": "{} // {}", "mod": "{} % {}", "sqr": "{} ** 2", "invert": "~{}"}
_EXACT = {
    "lt": "{} < {}",
    "le": "{} <= {}",
    "gt": "{} > {}",
    "ge": "{} >= {}",
    "eq": "{} == {}",
    "neq": "{} != {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "maximum": "{0} if {0} > {1} else {1}",
    "minimum": "{0} if {0} < {1} else {1}",
    "switch": "{1} if {0} else {2}",
    "wrap": "range({1})[{0}]",
}
_BOOLEAN = {"add": "{} | {}", "mul": "{} & {}", "invert": "not {}", "cast": "{} != 0"}


def is_int(x: Variable) -> bool:
    return is_tensor(x) and x.type.ndim == 0 and x.type.dtype in DISCRETE_DTYPES


def is_scalar_step(node: Apply) -> bool:
    return isinstance(node.op, (Elemwise, Wrap)) and node.outputs[0].type.ndim == 0


def template(node: Apply, may_overflow: bool) -> str | None:
    """A format string for a node on Python ints, or None if it is not such a node."""
    if not all(map(is_int, (*node.inputs, *node.outputs))):
        return None
    name, dtype = node.op.name, node.outputs[0].dtype
    if name in _EXACT and not (name == "wrap" and node.op.labels):
        return _EXACT[name]
    if dtype == "bool":
        return _BOOLEAN.get(name)
    text = _ARITHMETIC.get(name)
    if text is None or dtype == "int64" and (not may_overflow or _widens(node.inputs[0].dtype, name)):
        return text
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return f"((({text}) + {-low}) & {high - low}) - {-low}"  # wrap around as the dtype does


def _widens(source: str, name: str) -> bool:
    return name == "cast" and source != "uint64"
