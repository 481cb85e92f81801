"""Python numbers that change from call to call: arguments, and counters and rates that are kept outside.

Arithmetic among them is done by Python at each call, so it has Python's meaning. Where the value itself is needed, as
for ``range(n)`` or ``if step > 0``, that one value is pinned: the trace holds for as long as it stays the same.

A *symbolic* number follows from lengths or integers that have been seen to change, and may stand in a shape. Sums and
products of those that are always equal are one object.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeGuard, cast

import numpy as np

from tensorfuse import lazy
from tensorfuse.graph.tracing import active
from tensorfuse.numpy._core import polynomials
from tensorfuse.numpy._core.polynomials import Terms
from tensorfuse.numpy._core.texts import is_for_output, mark
from tensorfuse.numpy._core.tracing import NeedsValue, current, escaped

PYTHON = (bool, int, float, complex)
_COMPARISONS = [getattr(operator, name) for name in "lt le gt ge eq ne".split()]
_ON_TERMS: dict[object, Callable[[Terms, Terms], Terms | None]] = {
    operator.add: polynomials.add,
    operator.sub: polynomials.subtract,
    operator.mul: polynomials.multiply,
    operator.floordiv: polynomials.quotient,
    operator.mod: polynomials.remainder,
}


class Number:
    """``function(*operands)``, or with no function an argument. ``value`` is what it is in this first call."""

    __slots__ = (
        "_function",
        "_is_length",
        "_operands",
        "_pinned",
        "_settled",
        "_symbols",
        "_terms",
        "_trace",
        "_value",
    )
    _is_traced = True

    def __init__(self, value: Any, function: Callable[..., object] | None = None, operands: tuple[object, ...] = ()):
        self._value, self._function, self._operands, self._pinned = value, function, operands, False
        self._symbols: frozenset[Hashable] = frozenset()
        self._terms: Terms | None = None
        self._is_length = False
        #: Whether it is pinned, or follows from others that were, so that the trace may take it for a constant.
        self._settled = False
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


def is_symbolic(x: object) -> TypeGuard[Number]:
    return type(x) is Number and bool(x._symbols)


def derive(function: Callable[..., object], *operands: object) -> Number:
    """Equal arithmetic gives one number, so that equal work on arrays gives one variable."""
    symbols = [x._symbols for x in operands if is_symbolic(x)]
    is_arithmetic = getattr(function, "__module__", None) == "_operator" and {*map(type, operands)} <= {Number, *PYTHON}
    if not (symbols or is_arithmetic):
        return _derived(function, operands)
    memo, key = current().memo, (function, *((x,) if type(x) is int else id(x) for x in operands))
    if key not in memo:
        memo[key] = number = _derived(function, operands)
        number._symbols = frozenset().union(*symbols)
    return cast(Number, memo[key])


def _derived(function: Callable[..., object], operands: tuple[object, ...]) -> Number:
    values = [_own(x)._value if type(x) is Number else x for x in operands]
    try:
        number = Number(function(*values), function, operands)
    except Exception:
        for x in operands:  # the function may catch it, and so take a path that holds only for these values
            pin(x)
        raise
    current().derived += 1
    number._settled = Number in map(type, operands) and all(
        x._settled if type(x) is Number else type(x) is int for x in operands
    )
    if function in (pow, round) and not isinstance(number._value, np.generic):
        pin(derive(type, number))  # which depends on the values
    return number


def pin(x: Any) -> Any:
    """A number's value; anything else as it is."""
    if type(x) is not Number:
        return x
    if not x._pinned:
        if _own(x)._symbols and (symbols := _revealed(x)):
            raise NeedsValue(symbols)
        x._trace.numbers.append((x, True))
        x._pinned = x._settled = True
    return x._value


def in_a_shape(n: Number) -> Any:
    """Itself, with a guard; or its value, if it is not symbolic, or is too small to be like any other length."""
    if n._is_length:
        return n
    n, trace = n if type(n._value) is int else derive(operator.index, n), current()
    if not (n._symbols and not n._pinned and n._value > 1 and _on_lengths(operator.ge, n, trace.least)):
        return pin(n)
    trace.in_shapes |= n._symbols
    n._is_length = True
    return n


def _revealed(x: Number) -> frozenset[Hashable]:
    """The symbols in shapes that could hardly change while it keeps its value, as they can under a remainder."""
    if isinstance(x._value, (bool, np.bool_, type)):
        return frozenset()
    if type(x._value) is not int:
        return x._symbols & x._trace.in_shapes
    factors = [x._trace.factors[k] for product in terms_of(x) for k in product]
    symbols = frozenset().union(*(y._symbols for y in factors if y._function in (None, operator.index)))
    return symbols & x._trace.in_shapes


def terms_of(x: Number | int) -> Terms:
    """Of an int. One that is no polynomial in others becomes a factor."""
    if type(x) is not Number:
        return polynomials.constant(cast(int, x))
    if x._terms is None:
        x._terms = {(len(_own(x)._trace.factors),): 1}
        x._trace.factors.append(x)
        x._trace.memo[frozenset(x._terms.items())] = x
    return x._terms


def _on_lengths(function: Callable[..., object], a: Number | int, b: Number | int) -> object:
    """Of two ints. The result is a plain one if it is the same at every call."""
    trace, terms = current(), None
    if function in _COMPARISONS:
        if (gap := polynomials.value_of(polynomials.subtract(terms_of(a), terms_of(b)))) is not None:
            return function(gap, 0)
    elif function in _ON_TERMS and (function not in (operator.floordiv, operator.mod) or b):
        terms = _ON_TERMS[function](terms_of(a), terms_of(b))
    if terms is None:
        return derive(function, a, b)
    if (value := polynomials.value_of(terms)) is not None:
        return value
    if (key := frozenset(terms.items())) not in trace.memo:
        trace.memo[key] = number = _derived(function, (a, b))
        number._terms = terms
        number._symbols = frozenset().union(*(trace.factors[k]._symbols for product in terms for k in product))
    return trace.memo[key]


def _own(number: Number) -> Number:
    if number._trace is not active.get():
        raise escaped()
    return number


def _binary(function: Callable[..., object], reflected: bool) -> Callable[..., object]:
    def method(self: Number, other: object, *more: object) -> object:
        pair = (other, self) if reflected else (self, other)
        if (self._symbols or is_symbolic(other)) and self.__class__ is other.__class__ is int and not more:
            if type(other) in (Number, int):
                return _on_lengths(function, *pair)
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
    members: dict[str, object] = {function.__name__: _binary(function, False) for function in _COMPARISONS}
    members |= {"divmod": lambda a, b: (a // b, a % b), "rdivmod": lambda a, b: (b // a, b % a)}
    for f in (operator.neg, operator.pos, operator.abs, operator.invert, math.floor, math.ceil, math.trunc):
        members[f.__name__] = lambda self, f=f: derive(f, self)
    members["neg"] = lambda self: 0 - self if self._symbols and self.__class__ is int else derive(operator.neg, self)
    for g in (operator.index, float, complex, hash):
        members[g.__name__] = lambda self, g=g: g(pin(self))
    for h in (repr, str, format):
        members[h.__name__] = lambda self, *spec, h=h: _text(h, self, spec)
    for name, member in members.items():
        setattr(Number, f"__{name}__", member)


_attach()
