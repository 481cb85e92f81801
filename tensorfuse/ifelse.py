"""The lazy conditional."""

from __future__ import annotations

from typing import Any

from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.control import IfElse
from tensorfuse.ops.elemwise import cast

__all__ = ["IfElse", "ifelse"]


def ifelse(condition: Any, then_branch: Any, else_branch: Any, name: str | None = None) -> Any:
    """``then_branch`` if the scalar ``condition`` is not zero, else ``else_branch``. Only that branch is computed.

    The branches are variables of one type, or lists or tuples of such. Their shapes may differ. ``name`` is unused.
    """
    condition = as_tensor(condition)
    if condition.ndim:
        raise TypeError(
            f"The condition of ifelse must be a scalar; {condition} has {condition.ndim} axes. "
            "Use its .all() or .any(), or switch to choose element by element."
        )
    true, false = _values(then_branch), _values(else_branch)
    if len(true) != len(false):
        raise ValueError(f"The branches of ifelse must have as many values each; got {len(true)} and {len(false)}.")
    for a, b in zip(true, false, strict=True):
        if a.type.unsized != b.type.unsized:
            raise TypeError(
                f"The branches of ifelse must have identical types; got {a}, of type {a.type}, and {b}, of type "
                f"{b.type}. Match them with cast, patternbroadcast or zeros_like."
            )
    results = IfElse()(cast(condition, "bool"), *true, *false, return_list=True) if true else []
    if isinstance(then_branch, (list, tuple)):
        return tuple(results) if isinstance(then_branch, tuple) else results
    return results[0]


def _values(branch: Any) -> list[Variable]:
    items = branch if isinstance(branch, (list, tuple)) else [branch]
    return [item if isinstance(item, Variable) else as_tensor(item) for item in items]
