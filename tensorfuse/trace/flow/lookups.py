"""A list of tuples, lists or arrays, read at a traced index. The item is what a branch on the index would choose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.integers import as_int
from tensorfuse.numpy._core.operands import as_array_of_rows
from tensorfuse.numpy._core.table import xp
from tensorfuse.ops.subtensor import affine
from tensorfuse.trace import scalars
from tensorfuse.trace.flow import values
from tensorfuse.trace.flow.choices import choose
from tensorfuse.trace.flow.context import flow_of

#: Each is a side of a branch.
_MOST_ITEMS = 64


def item_at(items: Any, index: Array) -> object:
    if as_array_of_rows(items) is not items or _is_left_to_python(index):
        return scalars.looked_up(items, index)
    found = list(items)
    if not found or not all(_can_be_one(found[0], x) for x in found):
        return scalars.looked_up(items, index)
    return _among(found, index)


def _is_left_to_python(index: Array) -> bool:
    """Unrolling or assuming gives the item itself, which costs no copy and can be written."""
    flow = flow_of()
    if index.ndim or flow.world.attempt.assumed is not None and flow.trace.scope is flow.trace.top:
        return True
    terms = affine(index._value)[0]
    is_counter = all(x in flow.trace.counts or flow.trace.number_in(x) is not None for x in terms)
    return is_counter and all(site.optional for site in flow.open if site.kind == "loop")


def _can_be_one(a: object, b: object) -> bool:
    """With no promotion."""
    if a.__class__ not in (tuple, list) and type(a) is not Array:
        return False
    try:
        pairs = [(x, y) for _, x, y in values.differences(a, b, lambda _: None)]
    except values.Unlike:
        return False
    return all(x.__class__ is y.__class__ and values.as_array(x).dtype == values.as_array(y).dtype for x, y in pairs)


def _among(items: Sequence[Any], index: Array) -> object:
    if type(items[0]) is tuple and items[0]:
        return tuple(_among(column, index) for column in zip(*items, strict=True))
    if scalars.is_number(items[0]) or len(items) > _MOST_ITEMS:
        return scalars.looked_up(items, index)
    return _chosen(items, xp.arange(len(items))[as_int(index)], 0)


def _chosen(items: Sequence[object], place: Array, first: int) -> object:
    if not (half := len(items) // 2):
        return items[0]
    return choose(
        place < first + half,
        lambda: _chosen(items[:half], place, first),
        lambda: _chosen(items[half:], place, first + half),
    )
