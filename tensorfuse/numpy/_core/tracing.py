"""What one trace knows, and the error for whatever it cannot do."""

from __future__ import annotations

import linecache
import os
import sys
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, cast

import numpy as np

from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.graph.tracing import active
from tensorfuse.graph.variable import _PACKAGE, SharedVariable, Variable, user_line

if TYPE_CHECKING:
    from tensorfuse.numpy._core.array import Array, Length, Memory, Shape
    from tensorfuse.numpy._core.numbers import Number

Generator = np.random.Generator | np.random.RandomState
_NUMPY = os.path.dirname(np.__file__) + os.sep


def located(message: str, origin: tuple[str, int] | None) -> str:
    """With the user's line, unless it has one."""
    if origin is None or "\n  at File" in message:
        return message
    return f'{message}\n  at File "{origin[0]}", line {origin[1]}\n    {linecache.getline(*origin).strip()}'


def users_line(error: Exception) -> tuple[str, int] | None:
    return _first_of_user(reversed(list(traceback.walk_tb(error.__traceback__))))


def _first_of_user(frames: Iterable[tuple[FrameType, int]]) -> tuple[str, int] | None:
    lines = ((frame.f_code.co_filename, line) for frame, line in frames)
    return next((line for line in lines if not line[0].startswith((_PACKAGE, _NUMPY))), None)


class TracingError(TypeError):
    """A traced function does something whose meaning in NumPy cannot be matched."""

    #: The code of the Python loop or branch that would not have it, if it were run by Python.
    blames: object = None
    #: Whether that loop's later steps might not have it either way.
    is_of_first_step = False
    #: The codes of the loops and branches that were being traced.
    inside: Sequence[object] = ()

    def __init__(self, message: str) -> None:
        if (origin := user_line()) and origin[0].startswith(_NUMPY):
            origin = _first_of_user(traceback.walk_stack(sys._getframe()))
        super().__init__(located(message, origin))
        if (trace := active.get()) is not None:
            cast(Trace, trace).refusal = self
            self.inside = [scope.site for scope in cast(Trace, trace).scope.outward()]


class NeedsValue(BaseException):
    """The trace starts again, with these symbolic lengths fixed. It is no ``Exception``, so few handlers see it."""

    def __init__(self, symbols: frozenset[Hashable], line: tuple[str, int] | None = None) -> None:
        self.symbols, self.line = symbols, line or user_line()
        if (trace := active.get()) is not None:
            cast(Trace, trace).needs = cast(Trace, trace).needs or self


@dataclass(eq=False)
class Scope:
    """The whole trace, or a function that is traced once to run many times or not at all. ``what`` names that."""

    what: str | None = None
    parent: Scope | None = None
    #: Whether it runs step after step, so that it cannot go on from a state outside it.
    repeats: bool = False
    open: bool = True
    #: For each generator that has been drawn from here, its state on entry and its state now.
    entered: dict[object, Variable] = field(default_factory=dict)
    states: dict[object, Variable] = field(default_factory=dict)
    #: Only the body of Python's own loop or branch has these: its code; the older memories that it has written, each
    #: with its root and its value before; and those that it has made stale.
    site: object = None
    written: dict[Memory, tuple[Array, Variable]] = field(default_factory=dict)
    staled: set[Memory] = field(default_factory=set)
    #: For the variables that change from step to step, what gives their values in the first.
    starts: dict[Variable, Callable[[], Variable]] = field(default_factory=dict)
    #: The number of variables that arrays had had when it began.
    first: int = 0

    def outward(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def is_within(self, other: Scope) -> bool:
        return any(scope is other for scope in self.outward())


class Trace:
    def __init__(self) -> None:
        self.top = self.scope = Scope()
        #: Of every variable that an array has had, oldest first.
        self.shapes: dict[Variable, Shape] = {}
        #: In order: the numbers that Python computes at each call, and the pinned ones with the values they must have.
        self.numbers: list[tuple[Number, bool]] = []
        #: The graph's inputs that such numbers supply.
        self.feeds: dict[Variable, Number] = {}
        #: Results by what they were made of, so that equal work gives the same variable.
        self.memo: dict[Hashable, object] = {}
        #: Values of variables that needed none of the arguments' elements.
        self.evaluated: dict[Variable, NumpyArray] = {}
        #: The shared variables that are read, by their storage: each with its value so far.
        self.shared: dict[object, tuple[SharedVariable, Array | Variable]] = {}
        self.updated: set[object] = set()
        #: The generators made here, each with where its first state comes from.
        self.seeded: dict[Generator, Number] = {}
        #: The inputs that are arrays from outside the function's arguments, and copies of those that Python has read.
        self.captured: dict[Variable, NumpyArray] = {}
        self.pinned: dict[Variable, NumpyArray] = {}
        #: For each derivative that is being traced, the variables that it is by.
        self.differentiating: list[Sequence[Variable]] = []
        #: Whether a ``custom_vjp`` has been traced without its rule.
        self.left_out_rule = False
        #: How many Python numbers have been computed from inputs.
        self.derived = 0
        #: What is exported can call nothing on the host.
        self.for_export = False
        #: Marks that stand in strings for the text of a value, each with how to make that text.
        self.texts: dict[str, tuple[Callable[..., str], Array | Number, tuple[str, ...]]] = {}
        #: The marks that have been accounted for.
        self.shown: set[str] = set()
        self.marks_numbers = True
        #: Whether each call on the host that is reached now gets a number of its own: see ``progress``.
        self.numbers_calls = True
        #: The latest. A function that catches it has taken a path that it would not take without a trace.
        self.refusal: TracingError | None = None
        #: Whether the result could differ for arguments with other strides.
        self.wrote = self.reshaped = self.read_layout = False
        #: The names of the symbolic lengths, and the variables that hold them and what is computed from them.
        self.symbols: set[Hashable] = set()
        self.lengths: dict[Variable, Length] = {}
        #: Those of the names that have had a part in a shape.
        self.in_shapes: set[Hashable] = set()
        #: The integers that symbolic lengths are polynomials in.
        self.factors: list[Number] = []
        #: For the counter of each Python loop, the most steps that the loop takes.
        self.counts: dict[Variable, Length] = {}
        #: The codes of the loops that need a window at a traced place to keep its length.
        self.whole_windows: set[object] = set()
        #: For each ``try`` that is open, what its handlers catch.
        self.handlers: list[Callable[[], tuple[type | None, ...]]] = []
        #: The messages of the checks that only compiled code needs, whose errors no handler may take for Python's.
        self.limits: set[str] = set()
        #: The least that a symbolic length in a shape may be at a call.
        self.least = 2
        #: The first, even if the function has caught it.
        self.needs: NeedsValue | None = None
        #: The copies in whose place NumPy would make a view for some values of the symbolic lengths.
        self.doubted: list[Memory] = []

    def number_in(self, x: Variable) -> Number | None:
        """The number that a variable holds, if Python computes that."""
        return cast("Number", self.lengths[x]) if x in self.lengths else self.feeds.get(x)

    def assumed(self, x: Variable, is_needed: bool = True) -> NumpyArray | None:
        """The value that a bool or an integer has now, if the trace may rest on that."""
        return None

    def watch(self, x: Variable) -> None:
        """Of a value that is computed inside a ``try``."""

    def insist(self, holds: Variable, message: str) -> None:
        """Refuse each call in which this is reached, and is false."""
        raise TracingError(message)

    def fix_lengths(self) -> None:
        """Start again with no symbolic length, if there is one."""
        if self.symbols:
            raise NeedsValue(frozenset(self.symbols))

    @contextmanager
    def inside(self, what: str, repeats: bool = False, site: object = None) -> Iterator[Scope]:
        kept = len(self.memo)
        try:
            with self.reopened(Scope(what, self.scope, repeats, site=site, first=len(self.shapes))) as scope:
                yield scope
        finally:  # lengths that were made in it are of no use outside
            for key in [key for key, _ in zip(reversed(self.memo), range(len(self.memo) - kept), strict=False)]:
                if hasattr(self.memo[key], "_memory"):
                    del self.memo[key]

    @contextmanager
    def reopened(self, scope: Scope) -> Iterator[Scope]:
        outer, self.scope, scope.open = self.scope, scope, True
        try:
            yield scope
        finally:
            scope.open, self.scope = False, outer


def current() -> Trace:
    if (trace := active.get()) is None:
        raise escaped()
    return cast(Trace, trace)


def limit(message: str) -> str:
    """For the check of something that Python and NumPy could do."""
    current().limits.add(message)
    return message


def escaped() -> TracingError:
    return TracingError(
        "This value was traced in a function that has returned, or in another thread, so it is not known here. Return "
        "it from the function that made it, rather than keep it in a list or an attribute."
    )
