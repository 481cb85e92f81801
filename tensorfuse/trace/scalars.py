"""Python's built-in functions, on traced numbers: with Python's results, and its errors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from tensorfuse import lazy
from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.integers import as_int, bounds_of
from tensorfuse.numpy._core.numbers import PYTHON, Number, derive, pin
from tensorfuse.numpy._core.operands import (
    as_array_of_rows,
    is_array,
    is_traced,
    operand,
    result_type,
    unwrapped,
)
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._core.tracing import current, limit
from tensorfuse.numpy._operators import LIMIT, as_pythons, checked
from tensorfuse.trace.outside.containers import Items


def _is_traced_number(x: object) -> bool:
    return type(x) is Array and is_traced(x) and not x.ndim


def is_number(x: Any) -> bool:
    return not x.ndim if is_array(x) else type(x) in (Number, *PYTHON) or issubclass(type(x), (np.number, np.bool_))


def _cast(x: Array, kind: type) -> Any:
    return x if x.__class__ is kind else as_pythons(xp.array(x, kind)[()])


def require(x: object, condition: object, message: str) -> Any:
    return checked(x, condition, "ValueError", message)


# Conversions.


def as_bool(x: Array) -> Any:
    if any(type(n) is int and n != 1 for n in x.shape):
        raise ValueError("The truth value of an array with more than one element is ambiguous. Use a.any() or a.all()")
    return _cast(x.reshape(()) if x.ndim else x, bool)


def truncated(x: Array) -> Any:
    if x.dtype.kind in "iu":
        message = limit("The int is beyond 64 bits")
        return as_int(x if x.dtype != "uint64" else checked(x, x < LIMIT, "OverflowError", message))
    if x.dtype.kind == "f":
        x = require(x, x == x, "cannot convert float NaN to integer")
        if current().handlers:
            x = checked(x, ~xp.isinf(x), "OverflowError", "cannot convert float infinity to integer")
        message = limit("The float is beyond a 64-bit integer")
        x = checked(x, abs(xp.astype(x, float)) < float(LIMIT), "OverflowError", message)
    return _cast(x, int)


def _conversion(kind: type, convert: Callable[[Array], object]) -> Callable[..., object]:
    def converted(*args: Any, **options: Any) -> object:
        if len(args) == 1 and not options and _is_traced_number(x := args[0]):
            if x.dtype.kind == "c" and kind in (int, float):
                raise TypeError(f"{kind.__name__}() argument must be a real number, not 'complex'")
            return convert(x)
        if args and not options and all(map(is_number, args)):
            if kind is complex and any(map(is_traced, args)):
                return as_pythons(xp.add(args[0], xp.multiply(args[1], 1j), dtype=complex))
            if Number in map(type, args):
                return derive(kind, *(x if type(x) is Number else unwrapped(x) for x in args))
        return kind(*args, **options)

    return converted


def _ndarray(shape: object, dtype: object = float, buffer: object = None, *args: object, **options: Any) -> object:
    if buffer is not None or args or options.keys() - {"order"}:
        return np.ndarray(shape, dtype, buffer, *args, **options)  # type: ignore[arg-type]
    return xp.empty(shape, dtype, options.get("order") or "C")


CONVERSIONS: dict[int, Callable[..., object]] = {
    id(bool): _conversion(bool, as_bool),
    id(int): _conversion(int, truncated),
    id(float): _conversion(float, lambda x: _cast(x, float)),
    id(complex): _conversion(complex, lambda x: _cast(x, complex)),
    id(np.ndarray): _ndarray,
}


# Built-in functions.


def _chosen(function: Callable[..., Any], a: Any, b: Any) -> Any:
    """As Python's, it is the first unless the second is strictly beyond it."""
    if not (is_traced(a) or is_traced(b)):
        if Number not in (type(a), type(b)):
            return function(a, b)
        number = derive(function, *(x if type(x) is Number else unwrapped(x) for x in (a, b)))
        if a.__class__ is not b.__class__:
            pin(derive(type, number))
        return number
    found: Any = xp.where(b > a if function is max else b < a, b, a)[()]
    if a.__class__ not in PYTHON or b.__class__ not in PYTHON:
        return found
    if (found := as_pythons(found)).dtype.kind == "i":
        (low, high), (other_low, other_high) = bounds_of(a), bounds_of(b)
        found._range = function(low, other_low), function(high, other_high)
    return found


largest, smallest = partial(_chosen, max), partial(_chosen, min)


def _traced_rows(x: object) -> Any:
    """The traced array that ``x`` is, or that a list is which a loop has filled; else None."""
    rows = as_array_of_rows(x)
    return rows if type(rows) is Array and rows.ndim and is_traced(rows) else None


def _like_items(result: Array, items: Any) -> object:
    return as_pythons(result) if isinstance(items, list) and items._joined().weak else result  # type: ignore[attr-defined]


def _place_of(function: Callable[..., Any], weights: Array) -> Array:
    return (xp.argmax if function is max else xp.argmin)(xp.where(weights == weights, weights, weights[:1]))


def _row_by_key(function: Callable[..., Any], items: Any, key: Callable[[Any], Any]) -> object:
    """Of a list whose length may be traced."""
    weights = _traced_rows(lazy.source("trace.flow.statements").collect(items, lambda x: key(x), None, False))
    if weights is None or weights.ndim != 1:
        return _by_key(function, list(items), key)
    return items[_place_of(function, weights)]


def _by_key(function: Callable[..., Any], items: list[Any], key: Callable[[Any], Any]) -> object:
    keys = list(map(key, items))
    if not (any(map(is_traced, keys)) and all(map(is_number, keys))):
        return items[function(range(len(items)), key=keys.__getitem__)]
    place = _place_of(function, xp.array(keys))
    if all(type(x) is tuple and len(x) == len(items[0]) for x in items):
        return tuple(looked_up(column, place) for column in zip(*items, strict=True))
    return looked_up(items, place)


def _extreme(function: Callable[..., Any], *args: Any, **options: Any) -> object:
    if args and options.keys() == {"key"} and options["key"] is not None:
        if len(args) == 1 and hasattr(type(args[0]), "_has_rows") and args[0]._has_rows():
            return _row_by_key(function, args[0], options["key"])
        return _by_key(function, list(args[0] if len(args) == 1 else args), options["key"])
    if options or not args:
        return function(*args, **options)
    if len(args) == 1 and (rows := _traced_rows(args[0])) is not None and rows.ndim == 1:
        reduced = xp.max if function is max else xp.min
        # A NaN is never beyond anything, so it counts only if it comes first.
        return _like_items(reduced(xp.where(rows == rows, rows, rows[:1]) if rows.dtype.kind == "f" else rows), args[0])
    items = list(args[0]) if len(args) == 1 else args
    return reduce(partial(_chosen, function), items) if items and all(map(is_number, items)) else function(items)


def _sum(items: Any, /, start: Any = 0) -> object:
    if (rows := _traced_rows(items)) is None:
        return sum(items, start)
    return start + _like_items(xp.sum(rows, 0, result_type(rows, operand(start))), items)


def _len(x: Any, /) -> object:
    if hasattr(type(x), "_traced_length"):
        return x._traced_length
    return len(x) if (rows := _traced_rows(x)) is None else rows.shape[0]


def _quantified(function: Callable[..., bool], items: Any, /) -> object:
    rows = _traced_rows(items)
    if rows is None and isinstance(items, (list, tuple)) and any(map(is_traced, items)) and all(map(is_number, items)):
        rows = xp.stack([xp.astype(x, bool) for x in items])
    if rows is None or rows.ndim > 1:
        return function(items)
    return as_pythons((xp.any if function is any else xp.all)(rows))


def _are_alike(items: Sequence[Any]) -> bool:
    """Whether they are numbers of one type, and so lose nothing as an array."""
    return all(is_number(x) and x.__class__ is items[0].__class__ for x in items)


def _as_item(x: Array, like: object) -> object:
    return as_pythons(x) if like.__class__ in PYTHON else x


def looked_up(items: Any, index: Array) -> object:
    if index.ndim or _traced_rows(items) is not None or not (found := list(items)) or not _are_alike(found):
        return items[index]
    return _as_item(xp.array(found)[as_int(index)], found[0])


def matches(items: Any, x: object) -> Any:
    """Where a list of numbers equals a number, if that is traced; else None."""
    if not is_number(x) or not (items.__class__ in (list, tuple) or type(items) is Array):
        return None
    if (rows := _traced_rows(items)) is not None and rows.ndim > 1 and type(items) is not Array:
        return None
    if rows is not None or type(items) is Array:
        return (items if rows is None else rows) == x if is_traced(x) or rows is not None else None
    if not (is_traced(x) or any(map(is_traced, list.__iter__(items) if type(items) is Items else items))):
        return None
    return xp.stack([y == x for y in items]) if items and all(map(is_number, items)) else None


def _columns(items: Sequence[Any]) -> list[Sequence[Any]] | None:
    """Of numbers, or of equally long tuples of them, if each column loses nothing as an array."""
    are_tuples = all(type(x) is tuple and len(x) == len(items[0]) > 0 for x in items)
    columns: list[Sequence[Any]] = list(zip(*items, strict=True)) if are_tuples else [items]
    return columns if all(map(_are_alike, columns)) else None


def _sorted(items: Any, /, *, key: Callable[[Any], Any] | None = None, reverse: bool = False) -> list[object]:
    found = list(items)
    keys = found if key is None else list(map(key, found))
    ranks = [keys] if all(map(is_number, keys)) else _columns(keys)
    is_ordered_by_data = ranks is not None and any(is_traced(x) for column in ranks for x in column)
    if len(found) < 2 or ranks is None or not is_ordered_by_data or (columns := _columns(found)) is None:
        return [found[i] for i in sorted(range(len(found)), key=keys.__getitem__, reverse=reverse)]
    step = -1 if reverse else 1  # equal items keep their order either way
    order, message = xp.arange(len(found))[::step], limit("sorted() has no order for NaN. Use np.sort.")
    for weights in map(xp.array, reversed(ranks)):
        order = order[xp.argsort(require(weights, xp.all(weights == weights), message)[order], kind="stable")]
    moved = [[_as_item(x, column[0]) for x in xp.array(column)[order[::step]]] for column in columns]
    return list(zip(*moved, strict=True)) if type(found[0]) is tuple else moved[0]


BUILTINS: dict[Callable[..., object], Callable[..., object]] = {
    max: partial(_extreme, max),
    min: partial(_extreme, min),
    any: partial(_quantified, any),
    all: partial(_quantified, all),
    sum: _sum,
    len: _len,
    sorted: _sorted,
}
