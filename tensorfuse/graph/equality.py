"""Structural equality of graphs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorfuse.graph.fingerprint import Numbering
from tensorfuse.graph.traversal import Graph, rebuild
from tensorfuse.graph.variable import Variable


def equal_computations(
    xs: Sequence[Variable],
    ys: Sequence[Variable],
    in_xs: Sequence[Variable] | None = None,
    in_ys: Sequence[Variable] | None = None,
) -> bool:
    """Whether ``xs`` and ``ys`` apply the same operations to the same leaves, taking ``in_xs`` to be ``in_ys``."""
    if len(xs) != len(ys) or len(in_xs or ()) != len(in_ys or ()):
        return False
    if not all(isinstance(x, Variable) for x in (*xs, *ys)):
        return all(x is y for x, y in zip(xs, ys, strict=True))
    pairs = list(zip(in_xs or (), in_ys or (), strict=True))
    if any(x.type != y.type for x, y in pairs):
        return False
    numbering, keys = Numbering(), range(len(pairs))
    first, second = (numbering.graph(Graph([*a], [*b]), keys) for a, b in ((in_xs or (), xs), (in_ys or (), ys)))
    return all(x is y or first[x] == second[y] for x, y in zip(xs, ys, strict=True))


def is_same_graph(
    var1: Variable, var2: Variable, givens: Mapping[Variable, Variable] | None = None, debug: bool = False
) -> bool:
    """Whether the two are computed in the same way, once each key of ``givens`` is replaced by its value."""
    first, second = rebuild([var1, var2], dict(givens)) if givens else (var1, var2)
    return equal_computations([first], [second])
