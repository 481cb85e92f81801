"""Python compares lists and tuples item by item, and asks for the truth of each outcome. Here that may be traced."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

from tensorfuse.graph.tracing import active
from tensorfuse.numpy._core.operands import is_traced, leaves
from tensorfuse.trace.flow.choices import choose, opposite, truth

_OPERATORS = dict(Eq=operator.eq, NotEq=operator.ne, Lt=operator.lt, LtE=operator.le, Gt=operator.gt, GtE=operator.ge)


def _are_traced(a: object, b: object) -> bool:
    """Whether they are two lists or two tuples, with a traced value among their items."""
    if a.__class__ not in (list, tuple) or a.__class__ is not b.__class__ or active.get() is None:
        return False
    return any(map(is_traced, leaves((a, b))))


def _equal(a: Any, b: Any) -> Any:
    if a is b or not _are_traced(a, b):
        return a is b or truth(a == b)
    found: Any = len(a) == len(b)
    for x, y in zip(a, b, strict=False):
        found = found if found is False else found & _equal(x, y)
    return found


def _ordered(op: str, a: Sequence[object], b: Sequence[object]) -> object:
    if not (a and b):
        return _OPERATORS[op](len(a), len(b))
    return choose(_equal(a[0], b[0]), lambda: _ordered(op, a[1:], b[1:]), lambda: truth(compared(op, a[0], b[0])))


def compared(op: str, a: Any, b: Any) -> object:
    """``op`` is the name of the comparison in Python's syntax tree."""
    if not _are_traced(a, b):
        return _OPERATORS[op](a, b)
    if op in ("Eq", "NotEq"):
        return _equal(a, b) if op == "Eq" else opposite(_equal(a, b))
    return _ordered(op, list(a), list(b))


def has_sequence(items: Iterable[object], x: object) -> object:
    """``x in items`` for a list or a tuple ``x``; None if Python can answer that."""
    if x.__class__ not in (list, tuple) or items.__class__ not in (list, tuple, set, frozenset):
        return None
    if not any(map(is_traced, leaves([x, *items]))):
        return None
    return reduce(operator.or_, (_equal(y, x) for y in items), False)
