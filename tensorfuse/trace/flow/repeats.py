"""``for`` and ``while``: which of their steps are unrolled, and which are traced as one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import CellType, CodeType
from typing import Any

from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.tracing import active
from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.integers import bounds_of
from tensorfuse.numpy._core.numbers import is_symbolic
from tensorfuse.numpy._core.operands import as_length, can_be_known, is_array, is_static, operand
from tensorfuse.numpy._core.progress import checks_hold
from tensorfuse.numpy._core.rows import Rows
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.ops.control import FOR_EVER
from tensorfuse.trace.flow import branches, ranges
from tensorfuse.trace.flow.choices import Body, both, decide, nothing, opposite, truth
from tensorfuse.trace.flow.context import Flow, Site, flow_of
from tensorfuse.trace.flow.loops import Loop
from tensorfuse.trace.flow.piles import Pile
from tensorfuse.trace.flow.snapshot import Slot, variables
from tensorfuse.trace.flow.trees import BROKEN, CONTINUED, EXIT, GOING, RETURNED

#: A loop is unrolled if that makes at most so many copies of its body; the second holds if shapes change in it.
SHORT, SHORT_IF_RESHAPING = 8, 32
#: A loop that computes only with Python's own constants is left to Python, up to this length.
_MOST_CONSTANT_STEPS = 10_000
#: So many first steps may be traced by themselves, if they are unlike the others.
_MOST_PEELED = 2
#: Unrolling stops at this many values.
MOST_VALUES = 100_000


class _Steps:
    """A loop's body, and the variable by which it is left."""

    def __init__(
        self,
        body: Body,
        others: Sequence[object],
        dead: Sequence[str],
        results: Sequence[str],
        exits: Sequence[int],
        code: CodeType | None = None,
    ) -> None:
        self.body, self.code, self.roots, self.exits = body, code or body.__code__, [body, *others], exits
        self.dead, self.results = variables(dead, *self.roots), variables(results, *self.roots)
        self.exit = next(iter(variables([EXIT], body)), Slot(0, None, CellType(GOING), EXIT))
        self.flow = None if active.get() is None else flow_of()

    def going(self) -> Any:
        return self.exit.get() == GOING

    def take(self, *item: object) -> None:
        self.body(*item)
        if CONTINUED in self.exits:
            self._clear(CONTINUED, len(self.exits) == 1)
        if self.flow is not None and len(self.flow.trace.shapes) + self.flow.trace.derived > MOST_VALUES:
            why = self.flow.plain.get(self.code) or "It goes over Python's objects, or its length follows from them."
            raise TracingError(
                f"The trace has passed {MOST_VALUES:,} values while unrolling the loop on line "
                f"{self.code.co_firstlineno} of {self.code.co_filename}. {why}"
            )

    def _clear(self, code: int, is_only: bool) -> None:
        now: Any = self.exit.get()
        self.exit.set(GOING if is_only else now * (now != code))

    def finish(self) -> object:
        """Whether the loop's ``else`` is to run."""
        if BROKEN not in self.exits:
            return self.going()
        going = self.going()
        self._clear(BROKEN, RETURNED not in self.exits)
        return going

    def if_going(self, action: Body, test: object = True) -> None:
        going = self.going() if test is True else test

        def go() -> None:
            self.exit.set(GOING)
            action()

        decide(going, self.code, go, nothing, branches.Dead(self.dead), self.roots)

    def roll(self, site: Site, step: Callable[[Array], object], count: Any, most: int, copies: int | None) -> bool:
        """``copies`` are those that unrolling would make, if that is known."""
        assert (flow := self.flow) is not None

        def accepts(run: branches.Run) -> bool:
            if copies is None:
                return True
            made = itertools.islice(reversed(flow.trace.shapes.values()), len(flow.trace.shapes) - run.scope.first)
            is_outermost = not any(scope.repeats for scope in flow.trace.scope.outward())
            if copies <= SHORT_IF_RESHAPING and is_outermost and not all(map(is_static, made)):
                return False
            return copies > _MOST_CONSTANT_STEPS or not loop.is_constant(run)

        loop = Loop(flow, site, step, self.roots, self.dead, self.results)
        if rolled := loop.run(count, most, accepts):
            flow.optional |= {site.code} if site.optional else set()
        return rolled


@contextmanager
def _unrolling(flow: Flow | None, steps: int) -> Iterator[None]:
    if flow is None:
        yield
        return
    before, flow.copies = flow.copies, flow.copies * max(steps, 1)
    try:
        yield
    finally:
        flow.copies = before


def for_(
    items: Iterable[object],
    body: Body,
    dead: Sequence[str],
    results: Sequence[str],
    exits: Sequence[int],
    code: CodeType | None = None,
) -> object:
    if type(items) is Pile:
        return _over_pile(_Steps(body, [items], dead, results, exits, code), items)
    steps = _Steps(body, [], dead, results, exits, code)
    rows, done = None if steps.flow is None else ranges.source_of(items), 0
    if rows is not None and (done := _rolled_for(steps, rows)) < 0:
        return steps.finish()
    with _unrolling(steps.flow, int(rows.length) if rows is not None else 1):
        for k, x in enumerate(items):
            if type(x) is Rows:
                raise TracingError("This loop goes over a list that it appends to, as traced values decide. Use while.")
            if k >= done:
                steps.if_going(lambda x=x: steps.take(x))
            if steps.going() is False:
                break
    return steps.finish()


def _over_pile(steps: _Steps, pile: Pile) -> object:
    """Each step looks at its length anew, since the body may change that."""

    def step(k: Array) -> object:
        steps.take(pile[k])
        return opposite(both(steps.going(), lambda: both(truth(k + 1 < pile._traced_length), checks_hold)))

    roll = partial(steps.roll, Site(steps.code, "loop", False), step, FOR_EVER, FOR_EVER, None)
    steps.if_going(roll, both(steps.going(), lambda: truth(pile)))
    return steps.finish()


def _rolled_for(steps: _Steps, rows: ranges.Source) -> int:
    """-1 if all the steps have been traced; else how many have."""
    assert (flow := steps.flow) is not None
    length = rows.length
    site = Site(steps.code, "loop", not is_array(length) or can_be_known(length))
    if type(length) is int and length * flow.copies <= SHORT or type(length) is int and length < 2:
        return 0
    # The last resort is to assume its count, unless that would be done anew in each step of an unrolled loop.
    if not site.optional and flow.trace.scope is flow.trace.top and flow.copies == 1:
        if site.code in (flow.world.attempt.assumed or ()):
            return 0
        flow.branched.add(site.code)
    first = 0
    while not (site.optional and site.code in flow.plain):
        try:
            return -1 if _roll_from(steps, site, rows, first) else first
        except Exception as error:
            raise_if_from_handler(error)
            if getattr(error, "is_of_first_step", False) and first < _MOST_PEELED and site.optional and length > first:
                flow.trace.refusal = None
                steps.if_going(partial(steps.take, rows.item(first)))
                first += 1
            elif not flow.gives_way(site, error):
                if isinstance(error, TracingError):
                    raise
                decide(length > first, site.code, partial(_raise, error), nothing)
                return -1
    return first


def _raise(error: Exception) -> None:
    raise error


def _roll_from(steps: _Steps, site: Site, rows: ranges.Source, first: int) -> bool:
    assert steps.flow is not None
    length, may_stop = rows.length - first if first else rows.length, bool({BROKEN, RETURNED} & set(steps.exits))

    def step(k: Array) -> object:
        steps.take(rows.item(k + first if first else k))
        return opposite(steps.going()) if may_stop else None

    def roll(copies: int | None = None) -> bool:
        count = length if type(length) is int else as_length(length) if is_symbolic(length) else operand(length)
        return steps.roll(site, step, count, bounds_of(length)[1], copies)

    # Variables that only the loop sets have no value after no steps.
    is_unsure = any(not slot.name.startswith("@") for slot in steps.results)
    if (going := both(steps.going(), lambda: length > 0 if is_unsure else True)) is True:
        return roll(length * steps.flow.copies if type(length) is int else None)
    steps.if_going(roll, going)
    return True


def while_(test: Body, body: Body, dead: Sequence[str], results: Sequence[str], exits: Sequence[int]) -> object:
    steps, taken = _Steps(body, [test], dead, results, exits), 0
    flow = steps.flow

    def going() -> Any:
        return both(steps.going(), lambda: truth(test()))

    def step(k: Array) -> object:
        steps.take()
        return opposite(both(going(), checks_hold))

    trials = [SHORT, SHORT_IF_RESHAPING + 1, _MOST_CONSTANT_STEPS + 1]
    while (now := going()) is not False:
        if flow is not None and (now is not True or taken * flow.copies >= trials[0]):
            site = Site(steps.code, "loop", now is True or can_be_known(operand(now)))
            try:
                if not (site.optional and site.code in flow.plain) and _while_from(steps, site, step, now, trials[0]):
                    break
                trials = trials[1:] or trials
            except Exception as error:
                raise_if_from_handler(error)
                if getattr(error, "is_of_first_step", False) and taken < _MOST_PEELED:
                    flow.trace.refusal = None
                elif not flow.gives_way(site, error):
                    raise
            if site.optional and not now:
                break
            if not site.optional:
                steps.if_going(steps.take, now)
                taken += 1
                continue
        steps.take()
        taken += 1
    return steps.finish()


def _while_from(steps: _Steps, site: Site, step: Callable[[Array], object], now: Any, copies: int) -> bool:
    if now is True:
        return steps.roll(site, step, FOR_EVER, FOR_EVER, copies)
    steps.if_going(partial(steps.roll, site, step, FOR_EVER, FOR_EVER, None), both(now, checks_hold))
    return True
