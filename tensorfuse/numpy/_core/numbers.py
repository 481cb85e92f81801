"""Python numbers that change from call to call: arguments, and counters and rates that are kept outside.

Arithmetic among them is done by Python at each call, so it has Python's meaning. Where the value itself is needed, as
for ``range(n)`` or ``if step > 0``, that one value is pinned: the trace holds for as long as it stays the same.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorfuse import lazy
from tensorfuse.graph.tracing import active
from tensorfuse.numpy._core.texts import is_for_output, mark
from tensorfuse.numpy._core.tracing import current, escaped

PYTHON = (bool, int, float, complex)


class Number:
    """``function(*operands)``, or with no function an argument. ``value`` is what it is in this first call."""

    __slots__ = ("_function", "_operands", "_pinned", "_trace", "_value")
    _is_traced = True

    def __init__(self, value: Any, function: Callable[..., object] | None = None, operands: tuple[object, ...] = ()):
        self._value, self._function, self._operands, self._pinned = value, function, operands, False
        self._trace = current()
        self._trace.numbers.append((self, False))

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that isinstance(n, int) answers as it would without a trace
        return type(self._value)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._value, name)
        if name in ("dtype", "itemsize", "ndim", "shape", "size"):
            return found
        if name in ("astype", "conjugate", "copy", "item"):
            return partial(derive, getattr(type(self._value), name), self)
        return derive(getattr, self, name) if name in ("real", "imag") else getattr(pin(self), name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> object:
        return lazy.source("numpy._dispatch").ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: object, types: object, args: object, options: object) -> object:
        return lazy.source("numpy._dispatch").function(function, args, options)

    def __array__(self, dtype: None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(pin(self), dtype)

    def __bool__(self) -> bool:
        return bool(pin(self if type(self._value) is bool else derive(bool, self)))

    def __int__(self) -> int:
        return int(pin(self if type(self._value) is int else derive(int, self)))

    def __round__(self, *digits: int) -> Number:
        return derive(round, self, *digits)

    def __copy__(self, *memo: object) -> Number:
        return self

    __deepcopy__ = __copy__


def derive(function: Callable[..., object], *operands: object) -> Number:
    values = [_own(x)._value if type(x) is Number else x for x in operands]
    try:
        number = Number(function(*values), function, operands)
    except Exception:
        for x in operands:  # the function may catch it, and so take a path that holds only for these values
            pin(x)
        raise
    current().derived += 1
    if function in (pow, round) and not isinstance(number._value, np.generic):
        pin(derive(type, number))  # which depends on the values
    return number


def pin(x: Any) -> Any:
    """A number's value; anything else as it is."""
    if type(x) is not Number:
        return x
    if not x._pinned:
        _own(x)._trace.numbers.append((x, True))
        x._pinned = True
    return x._value


def _own(number: Number) -> Number:
    if number._trace is not active.get():
        raise escaped()
    return number


def _binary(function: Callable[..., object], reflected: bool) -> Callable[..., object]:
    def method(self: Number, other: object, *more: object) -> object:
        pair = (other, self) if reflected else (self, other)
        if type(other) in (Number, *PYTHON) or issubclass(type(other), np.number):
            return derive(function, *pair, *more)
        if hasattr(type(other), "__array_ufunc__") or isinstance(other, (list, tuple)):
            return NotImplemented
        return function(*map(pin, pair))

    return method


def _text(how: Callable[..., str], number: Number, spec: tuple[str, ...]) -> str:
    if current().marks_numbers and is_for_output():
        return mark(how, number, spec, how(number._value, *spec))
    return how(pin(number), *spec)


def _attach() -> None:
    arithmetic = "add sub mul truediv floordiv mod lshift rshift and or xor".split()
    for name, function in {**{name: getattr(operator, f"__{name}__") for name in arithmetic}, "pow": pow}.items():
        setattr(Number, f"__{name}__", _binary(function, False))
        setattr(Number, f"__r{name}__", _binary(function, True))
    members: dict[str, object] = {name: _binary(getattr(operator, name), False) for name in "lt le gt ge eq ne".split()}
    members |= {"divmod": lambda a, b: (a // b, a % b), "rdivmod": lambda a, b: (b // a, b % a)}
    for f in (operator.neg, operator.pos, operator.abs, operator.invert, math.floor, math.ceil, math.trunc):
        members[f.__name__] = lambda self, f=f: derive(f, self)
    for g in (operator.index, float, complex, hash):
        members[g.__name__] = lambda self, g=g: g(pin(self))
    for h in (repr, str, format):
        members[h.__name__] = lambda self, *spec, h=h: _text(h, self, spec)
    for name, member in members.items():
        setattr(Number, f"__{name}__", member)


_attach()
