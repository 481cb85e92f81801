"""One run of a function on shadows, and all that it read, wrote and returned."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from tensorfuse.graph.handlers import is_from_handler
from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.numbers import Number
from tensorfuse.numpy._core.texts import INVISIBLE
from tensorfuse.numpy._core.tracing import NeedsValue, TracingError, users_line
from tensorfuse.trace import trees
from tensorfuse.trace.flow import piles
from tensorfuse.trace.outside.containers import Change
from tensorfuse.trace.outside.places import Place, Role
from tensorfuse.trace.outside.world import Attempt
from tensorfuse.trace.tracer import Tracer

T = TypeVar("T")
_MOST_TRIES = 6  # to keep some lengths symbolic


@dataclass(frozen=True)
class Call:
    function: Callable[..., object]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def labelled(self) -> list[tuple[str, Any]]:
        names = parameters(self.function)
        names += [f"argument_{i}" for i in range(len(names), len(self.args))]
        return [*zip(names, self.args, strict=False), *self.kwargs.items()]


def parameters(function: Callable[..., object]) -> list[str]:
    """The names of those that may be given by position."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # a ufunc, for one
        return ["x"]
    return [p.name for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


class _Again(Exception):
    """The trace is right, and another way would give one that serves more calls."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt


class Recording(Generic[T]):
    """``conclude`` is called while the trace is still open, and ``conclusion`` is what it gives."""

    def __init__(self, call: Call, attempt: Attempt) -> None:
        self.call, self.attempt = call, attempt
        self.tracer = Tracer(attempt)
        self.world = self.tracer.world

    def run(self, conclude: Callable[[Recording[T]], T]) -> None:
        call, tracer, world = self.call, self.tracer, self.world
        with tracer.tracing():
            args, kwargs = self._arguments()
            if self.attempt.for_export:  # which takes every array, in order, whether it is used or not
                self.given = [x for x in trees.flatten((args, kwargs), trees.ORDERED)[0] if type(x) is Array]
            function = world.shadow(world.constant(call.function, getattr(call.function, "__name__", "the function")))
            try:
                self.result = function(*args, **kwargs)
            except NameError as error:
                raise tracer.flow.explained(error) from None
            if tracer.needs is not None:
                raise tracer.needs
            tracer.flow.check_frozen()
            if tracer.refusal is not None:
                raise tracer.refusal
            if world.caller is not None and world.caller.tracked and world.caller.framework.STAGES:
                tracer.fix_lengths()  # it must be told the results' shapes
            if tracer.assumptions.errors and not (world.once or tracer.assumptions.are_possible):
                if self.attempt.assumes_dtypes:
                    raise _Again(replace(self.attempt, assumes_dtypes=False))
                raise TracingError("A call on the host would be made again, if a value that Python needs changed.")
            self.changes = world.changes()
            if not (self.attempt.once or world.once) and (wider := self._wider()) != self.attempt:
                raise _Again(wider)
            self.conclusion = conclude(self)

    def _arguments(self) -> tuple[list[Any], dict[str, Any]]:
        call, world = self.call, self.world
        args, kwargs = Place("args", call.args, "", Role.GIVEN), Place("kwargs", call.kwargs, "", Role.GIVEN)
        world.refuse(f"len(args) != {len(call.args)}")
        world.refuse("tuple(kwargs) != {}" if call.kwargs else "kwargs", tuple(call.kwargs))
        labels = [label for label, _ in call.labelled()]
        return [world.shadow(world.item(args, i)._replace(label=labels[i])) for i in range(len(call.args))], {
            key: world.shadow(world.read("{}[{}]", kwargs, key, value=x, label=key, role=Role.GIVEN))
            for key, x in call.kwargs.items()
        }

    def _wider(self) -> Attempt:
        attempt, world = self.attempt, self.world
        if world.caller is not None and world.caller.is_late:
            attempt = replace(attempt, differentiated=True)
        if counters := self._constants_in(self.changes):
            attempt = replace(attempt, learnt=replace(attempt.learnt, varying=world.learnt.varying | counters))
        return replace(attempt, parts_twins=True) if world.has_twins and not world.tells_arrays_apart else attempt

    def _constants_in(self, changes: Sequence[Change]) -> set[str]:
        """The labels of the constants that were read at or below a place that has been written."""
        written = {change.label for change in changes}
        return {
            label
            for label, value in self.world.learnt.constants.items()
            if type(value) is not list
            and any(label[: end.start()] in written for end in re.finditer(r"[.\[]|$", label))
        }

    def another_way(self, error: Exception) -> Attempt | None:
        attempt, tracer = self.attempt, self.tracer
        if self.world.once or is_from_handler(error):  # the first has had effects that are real
            return None
        if isinstance(error, _Again):
            return error.attempt
        if tracer.flow.tables.must_restart:
            return replace(attempt, tables=tracer.flow.tables.cells)
        if self.world.host.is_abandoned:
            return replace(attempt, calls_at_once=True)
        marked_numbers = any(type(value) is Number for _, value, _ in tracer.texts.values())
        if marked_numbers and isinstance(error, (TracingError, LookupError, AttributeError, ValueError)):
            return replace(attempt, marks_numbers=False)
        if attempt.assumed is not None and not (near := self._near_the_refusal()) <= attempt.assumed:
            return replace(attempt, assumed=attempt.assumed | near)
        if tracer.refusal is not None and (sites := tracer.flow.optional):
            blamed = {code for code in sites if code is tracer.refusal.blames}
            return replace(attempt, plain=attempt.plain | (blamed or sites))
        if tracer.refusal is not None and attempt.assumed is None:
            if wanted := piles.wanted(tracer.flow.tables.growing.values()):
                return replace(attempt, tables={**attempt.tables, **wanted}, plain=frozenset())
        if tracer.refusal is not None and tracer.captured and not attempt.fixes_arrays:
            return replace(attempt, fixes_arrays=True)
        # Calls that are made at once would not mend a branch, and no trace could follow theirs.
        is_of_branch = tracer.refusal is not None and tracer.refusal.blames in tracer.flow.branched
        if is_of_branch and self.world.host.has_guessed and not tracer.symbols and (assuming := self._assuming()):
            return assuming
        if self.world.host.has_guessed and not (attempt.calls_at_once or attempt.for_export or is_from_handler(error)):
            return replace(attempt, calls_at_once=True, fixes_arrays=False)
        if any(attempt.tables.values()):
            return replace(attempt, tables=dict.fromkeys(attempt.tables), plain=frozenset())
        return None if tracer.refusal is None or tracer.symbols else self._assuming()

    def _near_the_refusal(self) -> frozenset[object]:
        refusal, branched = self.tracer.refusal, self.tracer.flow.branched
        return frozenset(() if refusal is None else branched.intersection([refusal.blames, *refusal.inside]))

    def _assuming(self) -> Attempt | None:
        """First the branches that the refusal points to, and then all of them."""
        attempt, assumptions, branched = self.attempt, self.tracer.assumptions, self.tracer.flow.branched
        if not assumptions.are_possible or not (assumptions.is_wanted or branched):
            return None
        if attempt.assumed is not None:
            return None if branched <= attempt.assumed else replace(attempt, assumed=attempt.assumed | branched)
        near = self._near_the_refusal() or frozenset(() if assumptions.is_wanted else branched)
        return replace(attempt, assumed=near, plain=frozenset(), tables={}, fixes_arrays=False)  # those did not help


def record(call: Call, attempt: Attempt, conclude: Callable[[Recording[T]], T]) -> Recording[T]:
    """The caller closes the recording's world. Whatever fails with symbolic lengths is tried with fixed ones."""
    tries = 0
    while True:
        try:
            return _record(call, attempt, conclude)
        except NeedsValue as needs:
            if attempt.for_export or attempt.fixed is None:
                raise
            tries += 1
            attempt = replace(attempt, fixed=attempt.fixed | needs.symbols if tries < _MOST_TRIES else None)


def _record(call: Call, attempt: Attempt, conclude: Callable[[Recording[T]], T]) -> Recording[T]:
    refusal: Exception | None = None
    while True:
        recording = Recording[T](call, attempt)
        try:
            recording.run(conclude)
            return recording
        except NeedsValue:
            recording.world.close()
            raise
        except Exception as error:
            following, tracer = recording.another_way(error), recording.tracer
            recording.world.close()
            if tracer.needs is not None and not is_from_handler(error):
                raise tracer.needs from None
            if following is None and tracer.symbols and not is_from_handler(error):
                raise NeedsValue(frozenset(tracer.symbols), users_line(error)) from None
            # NumPy words its own error if an element cannot be converted.
            cause = error.__cause__ if isinstance(error.__cause__, TracingError) else error
            if following is None:
                is_real = attempt.assumed is not None and not isinstance(cause, TracingError)
                shown = cause if is_real else refusal or cause
                raise _readable(shown) from shown.__cause__
            refusal = (refusal or cause) if following.fixes_arrays or following.assumed is not None else None
            attempt = following


def _readable(error: Exception) -> Exception:
    error.args = tuple(INVISIBLE.sub("", x) if type(x) is str else x for x in error.args)
    return error
