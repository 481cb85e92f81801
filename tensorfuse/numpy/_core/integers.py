"""Python's ints as traced values: what is known of their size, so that they never wrap and few need a check."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tensorfuse.numpy._core.array import Array, new
from tensorfuse.numpy._core.numbers import Number, derive, is_symbolic, pin
from tensorfuse.numpy._core.operands import Literal, in_dtype, is_array, unwrapped

Bounds = tuple[int, int]
_USUAL = 2**31


def as_int(x: Any) -> Any:
    """As ``operator.index``, which stays traced."""
    if type(x) is Literal:
        return as_int(x._number)
    if type(x) is Number:
        return x if type(x._value) is int else derive(operator.index, x)
    if type(x) is not Array or x._concrete or x.ndim or x.dtype.kind not in ("biu" if x._weak else "iu"):
        return operator.index(x)
    if x._weak and x.dtype.kind == "i":
        return x
    found = new(in_dtype(x, np.dtype("int64")), ())
    found._weak, found._range = True, bounds_of(x)
    return found


def count_of_range(start: Any, stop: Any, step: Any) -> Any:
    """``len(range(...))`` of ints and numbers."""
    if any(map(is_symbolic, (start, stop, step))) and (step := operator.index(step)):
        span, step = (stop - start, step) if step > 0 else (start - stop, -step)
        return (span + step - 1) // step if span > 0 else 0
    return derive(_count, start, stop, step) if Number in map(type, (start, stop, step)) else _count(start, stop, step)


def _count(start: int, stop: int, step: int) -> int:
    return len(range(start, stop, step))


def is_usual(n: int) -> bool:
    return bool(-_USUAL < n < _USUAL)


def bounds_of(x: Any) -> Bounds:
    """The least and the most that an integer may be. A trace holds only for numbers that keep within them."""
    x = x._number if type(x) is Literal else x
    if type(x) is Number:
        return (-_USUAL, _USUAL) if pin(derive(is_usual, x)) else (-(2**63), 2**63)
    if not is_array(x) or x._concrete:
        return (n := int(unwrapped(x))), n
    if x._range is not None:
        return x._range
    return (0, 1) if x.dtype == bool else (int(np.iinfo(x.dtype).min), int(np.iinfo(x.dtype).max))


def bounds_after(name: str, x: Bounds, y: Bounds) -> Bounds | None:
    """Of a ufunc's true result; None if they are not known."""
    if name in ("add", "subtract", "multiply") or name == "floor_divide" and y[0] > 0:
        function = dict(add=operator.add, subtract=operator.sub, multiply=operator.mul).get(name, operator.floordiv)
        corners = [function(a, b) for a in x for b in y]
        return min(corners), max(corners)
    if name == "remainder" and y[0] > 0:
        return 0, y[1] - 1
    if name == "bitwise_and" and max(x[0], y[0]) >= 0:
        return 0, min(high for low, high in (x, y) if low >= 0)
    if name in ("power", "left_shift") and 0 <= y[1] <= 64:
        size = max(map(abs, x)) ** y[1] if name == "power" else max(map(abs, x)) << y[1]
        return 0 if x[0] >= 0 else -size, max(size, 1)
    return None
