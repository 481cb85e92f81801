"""Where an engine's shortcuts in rounding, such as a fused multiply-add, could change more than the last digit."""

from __future__ import annotations

from collections.abc import Sequence

from tensorfuse.graph.types import DISCRETE_DTYPES
from tensorfuse.graph.variable import Apply, Variable

_DECIDING = ("floor", "ceil", "trunc", "rint", "int_div", "mod", "sgn", "eq", "neq", "lt", "le", "gt", "ge")
_PASSING = ("add", "sub", "neg", "abs", "maximum", "minimum", "cast", "dimshuffle", "rebroadcast", "broadcast")


def deciding_values(nodes: Sequence[Apply]) -> set[Variable]:
    """The values that the sorted ``nodes`` compare or round to whole numbers, and the terms of such values."""
    found: set[Variable] = set()
    for node in reversed(nodes):
        name, out = node.op.name, node.outputs[0]
        if name in _DECIDING or name == "cast" and out.dtype in DISCRETE_DTYPES or name in _PASSING and out in found:
            found.update(node.inputs)
    return found
