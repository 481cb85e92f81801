"""An operator on Python's own numbers, some of them traced, gives a Python number, and raises where Python does."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorfuse.numpy._core.array import Array, new
from tensorfuse.numpy._core.integers import as_int, bounds_of
from tensorfuse.numpy._core.numbers import PYTHON
from tensorfuse.numpy._core.operands import is_array, operand
from tensorfuse.numpy._core.table import FUNCTIONS, xp
from tensorfuse.numpy._core.tracing import current, limit
from tensorfuse.ops.control import Check
from tensorfuse.plan.intervals import bounds_after

#: The most that a checked int may be. It leaves room for any number of small steps, which are not checked.
LIMIT = 9_200_000_000_000_000_000
_SMALL_STEP = 2**16
_ON_BOOLS = ("bitwise_and", "bitwise_or", "bitwise_xor", "equal", "not_equal")
_DIVISIONS = ("divide", "floor_divide", "remainder", "divmod")
_GROWING = ("add", "subtract", "multiply", "power", "left_shift")


def as_pythons(result: Any) -> Any:
    """The same scalar, which now stands for a Python number."""
    if isinstance(result, tuple):
        return tuple(map(as_pythons, result))
    if not is_array(result) or result._concrete:
        return result.item()
    result._weak = True
    return result


def checked(x: Any, condition: Any, error: str, message: str) -> Any:
    """``x``; but an error, when that is used, unless the condition holds."""
    a, holds = operand(x), operand(condition)
    if holds._concrete and holds._known:
        return x
    found = new(Check(error, message)(a._value, holds._value), a.shape)
    found._weak, found._range = a._weak, getattr(a, "_range", None)
    return found


def apply(name: str, *operands: Any) -> Any:
    if not all(x.__class__ in PYTHON for x in operands):
        x, y = operands[0], operands[-1]
        if name == "power" and type(y) is float and y == 0.5 and x.__class__ is np.ndarray and x.dtype.kind == "c":
            return xp.sqrt(x)  # as NumPy's operator does
        return FUNCTIONS[name](*operands)
    if name not in _ON_BOOLS:
        operands = tuple(as_int(x) if x.__class__ is bool else x for x in operands)
    are_ints = len(operands) == 2 and all(x.__class__ is int for x in operands)
    # The graph checks a division of ints itself, where no handler would learn of it.
    if name in _DIVISIONS and (not are_ints or name == "divide" or current().handlers):
        divisor = checked(operands[1], operands[1] != 0, "ZeroDivisionError", "division by zero")
        operands = operands[0], divisor
    if name == "power" and are_ints and bounds_of(operands[1])[1] < 0:
        operands = operands[0] * 1.0, operands[1]
        are_ints = False
    result = as_pythons(FUNCTIONS[name](*operands))
    if type(result) is not Array:
        return result
    if name == "power" and result.dtype.kind == "f":
        fine = xp.isfinite(result) | ~(xp.isfinite(operands[0]) & xp.isfinite(operands[1]))
        message = "The power of two Python floats is not a finite real number. Use np.power for NumPy's meaning."
        return checked(result, fine, "ArithmeticError", limit(message))
    return _never_wrapped(result, name, *operands) if are_ints and result.dtype.kind == "i" else result


def _never_wrapped(result: Array, name: str, a: Any, b: Any) -> Array:
    ranges = bounds_of(a), bounds_of(b)
    found = bounds_after(name, *ranges)
    if found is not None and -LIMIT < found[0] and found[1] < LIMIT:
        result._range = found
        return result
    is_step = name in ("add", "subtract") and any(-_SMALL_STEP < low and high < _SMALL_STEP for low, high in ranges)
    if is_step or name not in _GROWING:
        return result
    x, y = (xp.astype(z, float) for z in (a, b))
    size = x * 2.0 ** xp.minimum(y, 64) if name == "left_shift" else FUNCTIONS[name](x, y)
    message = "A Python int that is traced has outgrown 64 bits. Use a float, or take a remainder."
    return checked(result, abs(size) < float(LIMIT), "OverflowError", limit(message))
