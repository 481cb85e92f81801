"""What one trace knows, and the error for whatever it cannot do."""

from __future__ import annotations

import linecache
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

import numpy as np

from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.graph.tracing import active
from tensorfuse.graph.variable import SharedVariable, Variable, user_line

if TYPE_CHECKING:
    from tensorfuse.numpy._core.array import Array, Shape
    from tensorfuse.numpy._core.numbers import Number

Generator = np.random.Generator | np.random.RandomState


class TracingError(TypeError):
    """A traced function does something whose meaning in NumPy cannot be matched."""

    def __init__(self, message: str, by_numpy: bool = False) -> None:
        #: Whether an array or a function of NumPy's own is the cause, where one of ours would do.
        self.by_numpy = by_numpy
        if "\n  at File" not in message and (origin := user_line()):
            message += f'\n  at File "{origin[0]}", line {origin[1]}\n    {linecache.getline(*origin).strip()}'
        super().__init__(message)


@dataclass(eq=False)
class Scope:
    """The whole trace, or a function that is traced once to run many times or not at all. ``what`` names that."""

    what: str | None = None
    open: bool = True
    #: For each generator that has been drawn from here, its state on entry and its state now.
    entered: dict[Generator, Variable] = field(default_factory=dict)
    states: dict[Generator, Variable] = field(default_factory=dict)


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
        self.differentiating = 0
        #: Whether the result could differ for arguments with other strides.
        self.wrote = self.reshaped = self.read_layout = False

    @contextmanager
    def inside(self, what: str) -> Iterator[Scope]:
        outer, self.scope = self.scope, Scope(what)
        try:
            yield self.scope
        finally:
            self.scope.open, self.scope = False, outer


def current() -> Trace:
    if (trace := active.get()) is None:
        raise escaped()
    return cast(Trace, trace)


def escaped() -> TracingError:
    return TracingError(
        "This array was traced in a function that has returned, so it has no value. Return it from that function, "
        "rather than keep it in a global, an attribute or a list."
    )
