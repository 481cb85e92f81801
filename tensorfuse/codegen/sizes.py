"""Numbers that follow from a call's shapes, and remember how.

The compiler computes with a ``Size`` as with an int. Each operation goes into a ``Derivation``, and so does the outcome
of each comparison. For other shapes with the same outcomes, the compiler would have decided the same, so the program
is still right, and only its numbers have to be worked out again.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import cast

#: A program serves lengths that are at most so many times longer than those that it was made for, or shorter.
_MOST_GROWTH, _MOST_SHRINKING = 4, 16
_FUNCTIONS: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "max": max,
    "<": operator.lt,
    "==": operator.eq,
}


#: An operator and its operands. A string names a size.
Operation = tuple[str, str | float, str | float]


class Derivation:
    def __init__(self) -> None:
        self.inputs: list[int] = []
        #: In the order in which they were made: the size that each gives, or the outcome of a comparison.
        self.operations: dict[Operation, Size | bool] = {}

    def input(self, example: int) -> int:
        size = Size(self, f"n{len(self.inputs)}", example)
        self.inputs.append(example)
        length = cast(Size, -size) if example < 0 else size
        self.apply("<", length, abs(example) // _MOST_SHRINKING)
        self.apply("<", max(abs(example), 2) * _MOST_GROWTH, length)
        return cast(int, size)

    @property
    def has_twins(self) -> bool:
        """Whether two inputs, which have differed before, are equal here."""
        return len(set(self.inputs)) < len(self.inputs)

    def apply(self, op: str, left: Size | float, right: Size | float) -> Size | bool:
        key = op, left.name if isinstance(left, Size) else left, right.name if isinstance(right, Size) else right
        if (found := self.operations.get(key)) is None:
            value = _FUNCTIONS[op](*(x.example if isinstance(x, Size) else x for x in (left, right)))
            found = value if isinstance(value, bool) else Size(self, f"s{len(self.operations)}", value)
            self.operations[key] = found
        return found


def _binary(op: str, flipped: bool = False, neutral: int | None = None) -> Callable[[Size, object], object]:
    def method(size: Size, other: object) -> object:
        if isinstance(other, (int, float)):
            if other == neutral:
                return size
            if op == "*" and other == 0:
                return 0
            other = +other  # a bool counts as an int
        elif not isinstance(other, Size):
            return NotImplemented
        return size.derivation.apply(op, other, size) if flipped else size.derivation.apply(op, size, other)

    return method


def _negated(method: Callable[[Size, object], object]) -> Callable[[Size, object], object]:
    return lambda size, other: found if (found := method(size, other)) is NotImplemented else not found


class Size:
    """It is no subclass of int, so that nothing can read its value without that being noted."""

    __slots__ = ("derivation", "example", "name")

    def __init__(self, derivation: Derivation, name: str, example: float) -> None:
        self.derivation, self.name, self.example = derivation, name, example

    __add__ = __radd__ = _binary("+", neutral=0)
    __mul__ = __rmul__ = _binary("*", neutral=1)
    __sub__, __rsub__ = _binary("-", neutral=0), _binary("-", flipped=True)
    __truediv__, __rtruediv__ = _binary("/"), _binary("/", flipped=True)
    __floordiv__, __rfloordiv__ = _binary("//", neutral=1), _binary("//", flipped=True)
    __mod__, __rmod__ = _binary("%"), _binary("%", flipped=True)
    __lt__, __gt__, __eq__ = _binary("<"), _binary("<", flipped=True), _binary("==")  # type: ignore[assignment]
    __ge__, __le__ = _negated(__lt__), _negated(__gt__)

    def __hash__(self) -> int:
        """Keys that differ are not compared, so they may be equal in another call. Nothing relies on a miss."""
        return hash(self.example)

    def __neg__(self) -> object:
        return self.derivation.apply("-", 0, self)

    def __abs__(self) -> object:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return self != 0

    def __divmod__(self, other: object) -> tuple[object, object]:
        return self // other, self % other

    def __index__(self) -> int:
        """From here on, the program is for this value only."""
        self.derivation.apply("==", self, self.example)
        return int(self.example)

    def __repr__(self) -> str:
        return repr(self.example)


def example(n: int | Size) -> int:
    """Its value in the call that is being compiled. What is decided by this must be right for any value."""
    return int(n.example) if isinstance(n, Size) else n


def larger(a: int | Size, b: int | Size) -> int:
    """As ``max``, but it holds whichever is the larger."""
    if isinstance(a, Size):
        return cast(int, a.derivation.apply("max", a, b))
    return larger(b, a) if isinstance(b, Size) else max(a, b)


def smaller(a: int, b: int) -> int:
    return -larger(-a, -b)
