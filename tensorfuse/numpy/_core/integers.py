"""Python's ints as traced values: what is known of their size, so that they never wrap and few need a check."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tensorfuse.numpy._core.array import Array, new
from tensorfuse.numpy._core.numbers import Number, derive, is_symbolic, pin
from tensorfuse.numpy._core.operands import Literal, in_dtype, is_array, unwrapped
from tensorfuse.plan.intervals import Bounds, bounds_of_dtype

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
    return bounds_of_dtype(x.dtype)
