"""Structural equality of graphs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorfuse.graph.traversal import Graph, rebuild
from tensorfuse.graph.variable import Constant, Variable


def equal_computations(
    xs: Sequence[Variable],
    ys: Sequence[Variable],
    in_xs: Sequence[Variable] | None = None,
    in_ys: Sequence[Variable] | None = None,
) -> bool:
    """Whether ``xs`` and ``ys`` apply the same operations to the same leaves, taking ``in_xs`` to be ``in_ys``."""
    if len(xs) != len(ys) or len(in_xs or ()) != len(in_ys or ()):
        return False
    seen = set(zip(in_xs or (), in_ys or (), strict=True))
    if any(x.type != y.type for x, y in seen):
        return False
    stack = list(zip(xs, ys, strict=True))
    while stack:
        x, y = pair = stack.pop()
        if x is y or pair in seen:
            continue
        seen.add(pair)
        if not (isinstance(x, Variable) and isinstance(y, Variable)) or x.type != y.type:
            return False
        if x.owner is None or y.owner is None:
            if not (isinstance(x, Constant) and isinstance(y, Constant) and _same_value(x.data, y.data)):
                return False
        elif x.index != y.index or x.owner.nin != y.owner.nin or not _same_op(x.owner.op, y.owner.op):
            return False
        else:
            stack += zip(x.owner.inputs, y.owner.inputs, strict=True)
    return True


def _same_value(a: Any, b: Any) -> bool:
    if isinstance(a, Graph):
        return equal_computations(a.roots, b.roots, a.inputs, b.inputs)
    if isinstance(a, np.ndarray):
        return np.array_equal(a, b, equal_nan=a.dtype.kind in "fc")
    return bool(a == b)


def _same_op(a: Any, b: Any) -> bool:
    if type(a) is type(b) and hasattr(a, "bodies"):
        return all(map(_same_value, a.params.values(), b.params.values()))
    return bool(a == b)


def is_same_graph(
    var1: Variable, var2: Variable, givens: Mapping[Variable, Variable] | None = None, debug: bool = False
) -> bool:
    """Whether the two are computed in the same way, once each key of ``givens`` is replaced by its value."""
    first, second = rebuild([var1, var2], dict(givens)) if givens else (var1, var2)
    return equal_computations([first], [second])
