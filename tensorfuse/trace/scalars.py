"""``math`` and Python's built-in functions, on traced numbers: with Python's results, and its errors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.integers import as_int, bounds_of
from tensorfuse.numpy._core.numbers import PYTHON, Number, derive, pin
from tensorfuse.numpy._core.operands import (
    as_array_of_rows,
    is_array,
    is_traced,
    leaves,
    operand,
    result_type,
    unwrapped,
)
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._dispatch import untraced
from tensorfuse.numpy._namespace import traced
from tensorfuse.numpy._operators import LIMIT, as_pythons, checked
from tensorfuse.trace.outside.containers import Items


def _is_traced_number(x: object) -> bool:
    return type(x) is Array and is_traced(x) and not x.ndim


def _is_number(x: Any) -> bool:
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


def _as_int(x: Array) -> Any:
    if x.dtype.kind in "iu":
        return as_int(x if x.dtype != "uint64" else checked(x, x < LIMIT, "OverflowError", "The int is beyond 64 bits"))
    if x.dtype.kind == "f":
        x = require(x, x == x, "cannot convert float NaN to integer")
        x = checked(x, abs(xp.astype(x, float)) < float(LIMIT), "OverflowError", "The float is beyond a 64-bit integer")
    return _cast(x, int)


def _conversion(kind: type, convert: Callable[[Array], object]) -> Callable[..., object]:
    def converted(*args: Any, **options: Any) -> object:
        if len(args) == 1 and not options and _is_traced_number(x := args[0]):
            if x.dtype.kind == "c" and kind in (int, float):
                raise TypeError(f"{kind.__name__}() argument must be a real number, not 'complex'")
            return convert(x)
        if args and not options and all(map(_is_number, args)):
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
    id(int): _conversion(int, _as_int),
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


def _by_key(function: Callable[..., Any], items: list[Any], key: Callable[[Any], Any]) -> object:
    keys = list(map(key, items))
    if not (any(map(is_traced, keys)) and all(map(_is_number, keys))):
        return items[function(range(len(items)), key=keys.__getitem__)]
    weights = xp.array(keys)
    place = (xp.argmax if function is max else xp.argmin)(xp.where(weights == weights, weights, weights[:1]))
    if all(type(x) is tuple and len(x) == len(items[0]) for x in items):
        return tuple(looked_up(column, place) for column in zip(*items, strict=True))
    return looked_up(items, place)


def _extreme(function: Callable[..., Any], *args: Any, **options: Any) -> object:
    if args and options.keys() == {"key"} and options["key"] is not None:
        return _by_key(function, list(args[0] if len(args) == 1 else args), options["key"])
    if options or not args:
        return function(*args, **options)
    if len(args) == 1 and (rows := _traced_rows(args[0])) is not None and rows.ndim == 1:
        reduced = xp.max if function is max else xp.min
        # A NaN is never beyond anything, so it counts only if it comes first.
        return _like_items(reduced(xp.where(rows == rows, rows, rows[:1]) if rows.dtype.kind == "f" else rows), args[0])
    items = list(args[0]) if len(args) == 1 else args
    return reduce(partial(_chosen, function), items) if items and all(map(_is_number, items)) else function(items)


def _sum(items: Any, /, start: Any = 0) -> object:
    if (rows := _traced_rows(items)) is None:
        return sum(items, start)
    return start + _like_items(xp.sum(rows, 0, result_type(rows, operand(start))), items)


def _len(x: Any, /) -> object:
    return len(x) if (rows := _traced_rows(x)) is None else rows.shape[0]


def _quantified(function: Callable[..., bool], items: Any, /) -> object:
    rows = _traced_rows(items)
    if rows is None and isinstance(items, (list, tuple)) and any(map(is_traced, items)) and all(map(_is_number, items)):
        rows = xp.stack([xp.astype(x, bool) for x in items])
    if rows is None or rows.ndim > 1:
        return function(items)
    return as_pythons((xp.any if function is any else xp.all)(rows))


def _are_alike(items: Sequence[Any]) -> bool:
    """Whether they are numbers of one type, and so lose nothing as an array."""
    return all(_is_number(x) and x.__class__ is items[0].__class__ for x in items)


def _as_item(x: Array, like: object) -> object:
    return as_pythons(x) if like.__class__ in PYTHON else x


def looked_up(items: Any, index: Array) -> object:
    if index.ndim or _traced_rows(items) is not None or not (found := list(items)) or not _are_alike(found):
        return items[index]
    return _as_item(xp.array(found)[as_int(index)], found[0])


def matches(items: Any, x: object) -> Any:
    """Where a list of numbers equals a number, if that is traced; else None."""
    if not _is_number(x) or not (type(items) in (list, tuple, Items) or type(items) is Array):
        return None
    if (rows := _traced_rows(items)) is not None or type(items) is Array:
        return (items if rows is None else rows) == x if is_traced(x) or rows is not None else None
    if not (is_traced(x) or any(map(is_traced, list.__iter__(items) if type(items) is Items else items))):
        return None
    return xp.stack([y == x for y in items]) if items and all(map(_is_number, items)) else None


def _sorted(items: Any, /, *, key: Callable[[Any], Any] | None = None, reverse: bool = False) -> list[object]:
    found = list(items)
    keys = found if key is None else list(map(key, found))
    if len(found) < 2 or not (any(map(is_traced, keys)) and all(map(_is_number, keys)) and _are_alike(found)):
        return [found[i] for i in sorted(range(len(found)), key=keys.__getitem__, reverse=reverse)]
    step = -1 if reverse else 1  # equal items keep their order either way
    weights = xp.array(keys[::step])
    weights = require(weights, xp.all(weights == weights), "sorted() has no order for NaN. Use np.sort.")
    return [_as_item(x, found[0]) for x in xp.array(found[::step])[xp.argsort(weights, kind="stable")][::step]]


BUILTINS: dict[Callable[..., object], Callable[..., object]] = {
    max: partial(_extreme, max),
    min: partial(_extreme, min),
    any: partial(_quantified, any),
    all: partial(_quantified, all),
    sum: _sum,
    len: _len,
    sorted: _sorted,
}


# math.

_SAME = """
    acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees exp exp2 expm1 fabs fmod log10 log1p log2
    nextafter radians sin sinh sqrt tan tanh
"""
_PATHS = {name: name for name in _SAME.split()} | {"log": "log", "hypot": "hypot", "pow": "power"}
_PATHS |= {name: f"scipy.special.{name}" for name in ("erf", "erfc", "gamma")} | {"lgamma": "scipy.special.gammaln"}
#: An infinite result of these is an overflow, unless an argument is 0. Of the others it is a pole.
_OVERFLOWING = ("exp", "exp2", "expm1", "cosh", "sinh", "pow", "hypot", "gamma", "degrees")
_ROUNDING = {"floor": xp.floor, "ceil": xp.ceil, "trunc": xp.trunc}


def _real_function(name: str, *args: Any) -> Any:
    xs = [xp.astype(x, float) for x in args]
    if name == "log" and len(xs) == 2:
        return _real_function(name, xs[0]) / _real_function(name, xs[1])
    if name == "hypot":
        y = reduce(xp.hypot, xs[1:], abs(xs[0]))
    else:
        y = traced(_PATHS[name])(*xs)
    if name in ("atan", "atan2", "cbrt", "copysign", "erf", "erfc", "fabs", "nextafter", "radians", "tanh"):
        return as_pythons(y)
    finite = reduce(xp.logical_and, map(xp.isfinite, xs))
    is_pole = xp.isinf(y) & finite & (xs[0] == 0 if name in _OVERFLOWING else True)
    undefined = xp.isnan(y) & ~reduce(xp.logical_or, map(xp.isnan, xs))
    y = require(y, ~(undefined | is_pole), "math domain error")
    return as_pythons(
        checked(y, ~(xp.isinf(y) & finite), "OverflowError", "math range error") if name in _OVERFLOWING else y
    )


def _traced_math(name: str, *args: Any, **options: Any) -> object:
    """None if it has no traced form."""
    if name == "isclose":
        a, b, relative, absolute = *args, options.get("rel_tol", 1e-9), options.get("abs_tol", 0.0)
        near = abs(a - b) <= xp.maximum(relative * xp.maximum(abs(a), abs(b)), absolute)
        return as_pythons(xp.logical_or(a == b, near & xp.isfinite(a) & xp.isfinite(b)))
    if name in _PATHS:
        return _real_function(name, *args)
    if name in _ROUNDING:
        return _as_int(args[0] if args[0].dtype.kind != "f" else _ROUNDING[name](args[0]))
    if name in ("isnan", "isinf", "isfinite"):
        return as_pythons(getattr(xp, name)(*args))
    return (
        as_pythons(reduce(getattr(xp, name), map(as_int, args))) if name in ("gcd", "lcm") and len(args) > 1 else None
    )


def _on_host(function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> object:
    given = [x if _is_number(x) or type(x) is Array else list(x) for x in args]
    return untraced(function, *given, **options) if any(map(is_traced, leaves(given))) else function(*given, **options)


def of_math(function: Callable[..., Any], /, *args: Any, **options: Any) -> object:
    """A function of ``math`` or ``cmath``."""
    if function in (math.prod, math.dist) and not options and any(map(is_traced, leaves(args))):
        if function is math.prod:
            return reduce(operator.mul, args[0], 1)
        return _real_function("hypot", *(a - b for a, b in zip(*args, strict=True)))
    if not all(map(_is_number, args)):
        return _on_host(function, args, options) if function is math.fsum else function(*args, **options)
    if any(map(is_traced, args)):
        is_real = function is getattr(math, function.__name__, None) and all(operand(x).dtype.kind != "c" for x in args)
        found = _traced_math(function.__name__, *args, **options) if is_real else None
        return _on_host(function, args, options) if found is None else found
    if options or Number not in map(type, args):
        return function(*args, **options)
    found = derive(function, *(x if type(x) is Number else unwrapped(x) for x in args))
    if isinstance(found._value, tuple):
        return tuple(derive(tuple.__getitem__, found, i) for i in range(len(found._value)))
    return found
