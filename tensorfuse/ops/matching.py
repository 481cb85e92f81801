"""The one way to find a form in a graph: state it as a ``Pattern``, and ask a ``Matcher``.

``matcher.match(1 - made("sqr", named("x")), y)`` gives ``{"x": the variable that was squared}``, or None. A name that
is used twice stands for one variable, and the operands of a primitive that commutes are tried both ways.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.ops.primitive import Primitive, has, has_own_gradient, has_own_perform, is_tensor
from tensorfuse.ops.traits import Trait

#: The variable that each name of a pattern stands for.
Found = dict[str, Variable]
Test = Callable[["Matcher", Variable], object]


@dataclass(frozen=True)
class Pattern:
    """With no ``kinds`` and no ``options``, it is any variable. ``+``, ``-``, ``*`` and ``/`` build larger ones."""

    #: The primitives that may make the variable.
    kinds: tuple[str, ...] = ()
    #: If there are any, one for each operand.
    operands: tuple[Pattern, ...] = ()
    #: Other patterns, of which it must fit one.
    options: tuple[Pattern, ...] = ()
    tests: tuple[Test, ...] = ()
    name: str | None = None

    def called(self, name: str) -> Pattern:
        return replace(self, name=name)

    def where(self, test: Callable[[Variable], object]) -> Pattern:
        return replace(self, tests=(*self.tests, lambda matcher, x: test(x)))

    @property
    def private(self) -> Pattern:
        """The same, if nothing else needs the variable."""
        return replace(self, tests=(*self.tests, lambda matcher, x: matcher.is_private(x)))

    def __or__(self, other: Pattern) -> Pattern:
        return Pattern(options=(self, other))

    def __add__(self, other: Pattern | float) -> Pattern:
        return made("add", self, other)

    def __sub__(self, other: Pattern | float) -> Pattern:
        return made("sub", self, other)

    def __rsub__(self, other: float) -> Pattern:
        return made("sub", other, self)

    def __mul__(self, other: Pattern | float) -> Pattern:
        return made("mul", self, other)

    def __truediv__(self, other: Pattern | float) -> Pattern:
        return made("true_div", self, other)

    def __rtruediv__(self, other: float) -> Pattern:
        return made("true_div", other, self)

    def __pow__(self, other: Pattern | float) -> Pattern:
        return made("pow", self, other)


def named(name: str) -> Pattern:
    return Pattern(name=name)


def scalar(name: str) -> Pattern:
    return named(name).where(lambda x: not x.ndim)


def made(kinds: str | Sequence[str], *operands: Pattern | float) -> Pattern:
    """What one of these primitives makes: of anything, unless operands are given."""
    parts = tuple(x if isinstance(x, Pattern) else number(x) for x in operands)
    return Pattern((kinds,) if isinstance(kinds, str) else tuple(kinds), parts)


def number(value: float | None = None) -> Pattern:
    """A known number: this one, or any."""
    if value is None:
        return Pattern(tests=(lambda matcher, x: matcher.number(x) is not None,))
    return Pattern(tests=(lambda matcher, x: matcher.number(x) == value,))


def square(x: Pattern) -> Pattern:
    """In any spelling. ``x`` must have a name, so that both factors of a product are one variable."""
    return made("sqr", x) | x**2 | x * x


class Matcher:
    """A subclass says what its pass may look through, what counts as a number, and who else reads a variable."""

    def kind(self, x: Variable) -> str | None:
        """The name of the primitive that makes ``x``, unless a user's subclass has given it another meaning."""
        if x.owner is None:
            return None
        if type(op := x.owner.op) is Elemwise:
            return op.kind
        return None if not isinstance(op, Primitive) or has_own_gradient(op) or has_own_perform(op) else op.name

    def operands(self, x: Variable, *kinds: str) -> list[Variable]:
        """``x``'s operands if a node of one of these kinds made it, else nothing."""
        return x.owner.inputs if self.kind(x) in kinds else []

    def number(self, x: Variable) -> float | None:
        """The value of a finite, real constant of one element."""
        while x.owner is not None and self.kind(x) == "dimshuffle":
            x = x.owner.inputs[0]
        if isinstance(x, Constant) and is_tensor(x) and x.data.size == 1 and x.data.dtype.kind != "c":
            return value if math.isfinite(value := float(x.data.item())) else None
        return None

    def is_private(self, x: Variable) -> bool:
        """Whether one node alone needs ``x``. That takes a matcher which knows the whole graph."""
        return False

    def match(self, pattern: Pattern, x: Variable, /, **known: Variable) -> Found | None:
        """The first of ``matches``. It is empty, and so false, if the pattern has no names."""
        if pattern.kinds and self.kind(x) not in pattern.kinds:  # as most do, before a generator is paid for
            return None
        return next(self._fits(pattern, x, known), None)

    def matches(self, pattern: Pattern, x: Variable, /, **known: Variable) -> Iterator[Found]:
        """Each way in which ``x`` has this form, given what some of the names stand for."""
        return self._fits(pattern, x, known)

    def _fits(self, pattern: Pattern, x: Variable, found: Found) -> Iterator[Found]:
        if pattern.kinds and self.kind(x) not in pattern.kinds or not all(test(self, x) for test in pattern.tests):
            return
        if pattern.name is not None:
            if found.get(pattern.name, x) is not x:
                return
            found = found | {pattern.name: x}
        if pattern.options:
            for option in pattern.options:
                yield from self._fits(option, x, found)
        elif not pattern.operands:
            yield found
        elif len(operands := x.owner.inputs) == len(pattern.operands):
            yield from self._all_fit(pattern.operands, operands, found)
            if has(x.owner, Trait.COMMUTES):
                yield from self._all_fit(pattern.operands, operands[::-1], found)

    def _all_fit(self, patterns: Sequence[Pattern], variables: Sequence[Variable], found: Found) -> Iterator[Found]:
        if not patterns:
            yield found
            return
        for more in self._fits(patterns[0], variables[0], found):
            yield from self._all_fit(patterns[1:], variables[1:], more)
