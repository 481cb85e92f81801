"""The ways to what a function has read, as lines of the code that each call starts with."""

from __future__ import annotations

import datetime
import decimal
import enum
import fractions
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorfuse.backend.source import Source

MISSING = object()
#: What that code returns if the call is not like the one that was traced.
OTHER = object()
_SINGLE = (type(None), bool, type(...), type(NotImplemented), object)
_VALUES = (int, float, complex, str, bytes, range, decimal.Decimal, fractions.Fraction, re.Pattern)
_ZONED = (datetime.datetime, datetime.time, datetime.timezone)
_VALUES += (datetime.date, datetime.timedelta, *_ZONED)  # type: ignore[assignment]


class Role(enum.Enum):
    """It decides what becomes of a number."""

    GIVEN = "an argument, or in one's lists, dicts and dataclasses: an input"
    CAPTURED = "anywhere else: a constant, until it is seen to change"
    STATIC = "a constant"


class Place(NamedTuple):
    """The generated code calls it ``name``, and messages ``label``."""

    name: str
    value: Any
    label: str
    role: Role


def is_plain(x: object) -> bool:
    """Whether it is a value: nothing in it can change, and an equal one would do as well."""
    kind = type(x)
    if kind in _VALUES or kind in _SINGLE or kind.__module__ == "zoneinfo":
        return True
    if type(x) is slice:
        return is_plain((x.start, x.stop, x.step))
    if kind is tuple or kind is frozenset:
        return all(map(is_plain, x))  # type: ignore[call-overload]
    return issubclass(kind, (np.generic, np.dtype, enum.Enum)) and not issubclass(kind, np.void)


def equal(a: Any, b: Any) -> bool:
    """Of plain values and lists of them. 0.0 is not -0.0, nor 1 1.0, nor noon here 13:00 next door; NaN is itself."""
    if type(a) is not type(b):
        return False
    if isinstance(b, (tuple, list)):
        return len(a) == len(b) and all(x is y or equal(x, y) for x, y in zip(a, b, strict=True))
    if isinstance(b, (float, complex, np.inexact, decimal.Decimal, *_ZONED)):
        return repr(a) == repr(b)
    if type(b) is np.ndarray:  # of numbers that Python has gathered
        return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    return bool(a == b)


class Reads:
    """In a template, each ``{}`` is a place or any other object. No text of the user's becomes code."""

    def __init__(self) -> None:
        self.code = Source({"OTHER": OTHER, "MISSING": MISSING})
        self.lines: list[str] = []

    def _filled(self, template: str, operands: tuple[object, ...]) -> str:
        return template.format(*(x.name if type(x) is Place else self.code.ref(x) for x in operands))

    def constant(self, value: object, label: str, role: Role = Role.CAPTURED) -> Place:
        return Place(self.code.ref(value), value, label, role)

    def read(self, template: str, *operands: object, value: object, label: str, role: Role) -> Place:
        self.lines.append(f"{(name := self.code.fresh())} = {self._filled(template, operands)}")
        return Place(name, value, label, role)

    def compute(self, name: str, function: object, operands: Sequence[object]) -> None:
        self.lines.append(self._filled(f"{name} = {{}}({', '.join(['{}'] * len(operands))})", (function, *operands)))

    def attribute(self, owner: Place, name: str, label: str | None = None, role: Role | None = None) -> Place:
        """``name`` is ours, never the user's."""
        value = getattr(owner.value, name)
        return self.read(f"{{}}.{name}", owner, value=value, label=label or owner.label, role=role or owner.role)

    def is_constant(self, place: Place) -> bool:
        return place.name in self.code.namespace

    def refuse(self, template: str, *operands: object) -> None:
        """The trace does not serve a call at which this is true."""
        self.lines.append(f"if {self._filled(template, operands)}: return OTHER")

    def require_same(self, place: Place) -> None:
        if not self.is_constant(place):
            self.refuse("{} is not {}", place, place.value)

    def require_type(self, place: Place) -> None:
        self.refuse("type({}) is not {}", place, type(place.value))

    def require_equal(self, place: Place) -> None:
        if type(place.value) in _SINGLE:
            self.require_same(place)
        elif not self.is_constant(place):
            self.refuse("{0} is not {1} and not {2}({0}, {1})", place, place.value, equal)
