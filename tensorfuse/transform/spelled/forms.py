"""What a recognised form is, and how to read a product whose factors have been moved about."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tensorfuse.graph.traversal import toposort
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import dimshuffle
from tensorfuse.ops.constants import uniform_value
from tensorfuse.ops.matching import Matcher
from tensorfuse.ops.primitive import Primitive

#: For each axis of a part, the axis of the whole that it lies along, or None.
Place = tuple[int | None, ...]
_DEPTH = 6


@dataclass(frozen=True)
class Spelled:
    """``build(*leaves)`` is a list that starts with the value of ``result``.

    ``parts`` are variables on the way that are other entries of that list, each with its place.
    """

    result: Variable
    leaves: list[Variable]
    build: Callable[..., list[Variable]]
    parts: Mapping[Variable, tuple[int, Place]] = field(default_factory=dict)
    #: Whether the composite differs from the written form only in last places, whatever the values.
    same_rounding: bool = False

    @cached_property
    def inside(self) -> list[Apply]:
        return toposort([self.result], self.leaves)

    @property
    def is_sound(self) -> bool:
        """Whether it has one dtype throughout, and so rounds as the composite may."""
        dtype, leaves = self.result.dtype, self.leaves
        arrays = [*leaves, *(node.out for node in self.inside if node.out.ndim)]
        alike = all(x.dtype in (dtype, "bool") for x in arrays) and self.result.type == leaves[0].type
        return alike and dtype in ("float32", "float64") and len(set(leaves)) == len(leaves)


Finder = Callable[[Variable], Spelled | None]


class _BuiltIn(Matcher):
    def kind(self, x: Variable) -> str | None:
        """A user's subclass of a primitive may mean something else."""
        op = x.owner and x.owner.op
        return op.name if isinstance(op, Primitive) and type(op).__module__.startswith("tensorfuse.") else None

    def number(self, x: Variable) -> float | None:
        """The root of a constant is a number too."""
        if inner := self.operands(x, "sqrt"):
            return math.sqrt(value) if (value := self.number(inner[0])) and value > 0 else None
        value = uniform_value(x) if all(x.broadcastable) else None
        return value if isinstance(value, (int, float)) and math.isfinite(value) else None


_MATCHER = _BuiltIn()
kind, operands, number, match = _MATCHER.kind, _MATCHER.operands, _MATCHER.number, _MATCHER.match


def is_near(value: float, expected: float, dtype: str) -> bool:
    return math.isclose(value, expected, rel_tol=4 * float(np.finfo(dtype).eps))


class Placed(NamedTuple):
    value: Variable
    place: Place

    @classmethod
    def whole(cls, x: Variable) -> Placed:
        return cls(x, tuple(range(x.ndim)))

    @property
    def bare(self) -> Placed:
        """Before any dimshuffles."""
        x, place = self
        while inner := operands(x, "dimshuffle"):
            order = x.owner.op.new_order
            x, place = inner[0], tuple(place[order.index(i)] if i in order else None for i in range(inner[0].ndim))
        return Placed(x, place)

    @property
    def long(self) -> list[int | None]:
        """The axes of the whole along which it varies."""
        return [axis for axis, flag in zip(self.place, self.value.broadcastable, strict=True) if not flag]

    def operands(self, *kinds: str) -> list[Placed]:
        """Of an elementwise node."""
        x, place = self.bare
        return [Placed(y, place if y.ndim else ()).bare for y in operands(x, *kinds)]


def in_place(x: Variable, place: Place, rank: int) -> Variable:
    return dimshuffle(x, [place.index(axis) if axis in place else "x" for axis in range(rank)])


def factors(x: Placed, is_whole: Callable[[Placed], object], depth: int = 0) -> list[tuple[Placed, int]]:
    """With their powers, 1 or -1. What ``is_whole`` is not taken apart."""
    parts = [] if depth == _DEPTH or is_whole(x) else x.operands("mul", "true_div", "inv")
    if not parts:
        return [(x, 1)]
    signs = [1] * (len(parts) - 1) + [1 if kind(x.bare.value) == "mul" else -1]
    pairs = zip(parts, signs, strict=True)
    return [(y, power * sign) for part, sign in pairs for y, power in factors(part, is_whole, depth + 1)]
