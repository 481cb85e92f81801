"""What rewritten code calls. Each is Python's own statement for as long as its test is known."""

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
from tensorfuse.numpy._core.integers import as_int, bounds_of
from tensorfuse.numpy._core.numbers import Number, derive
from tensorfuse.numpy._core.operands import can_be_known, is_array, is_static, operand
from tensorfuse.numpy._core.progress import checks_hold
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.ops.control import FOR_EVER
from tensorfuse.trace import scalars
from tensorfuse.trace.flow import branches, ranges
from tensorfuse.trace.flow.context import Flow, Site, flow_of
from tensorfuse.trace.flow.loops import Loop
from tensorfuse.trace.flow.snapshot import Slot, variables
from tensorfuse.trace.flow.trees import BROKEN, CONTINUED, EXIT, GOING, RETURNED
from tensorfuse.trace.flow.values import Maybe, may_be_none
from tensorfuse.trace.outside.containers import Items
from tensorfuse.trace.outside.places import MISSING

Body = Callable[..., Any]
#: A loop is unrolled if that makes at most so many copies of its body; the second holds if shapes change in it.
SHORT, SHORT_IF_RESHAPING = 8, 32
#: A loop that computes only with Python's own constants is left to Python, up to this length.
_MOST_CONSTANT_STEPS = 10_000
#: So many first steps may be traced by themselves, if they are unlike the others.
_MOST_PEELED = 2
#: Unrolling stops at this many values.
MOST_VALUES = 100_000


def conversion(kind: Callable[..., object]) -> Callable[..., object]:
    return scalars.CONVERSIONS.get(id(kind), kind) if active.get() is not None else kind


def source(function: Callable[..., object], /, *args: object, **options: object) -> object:
    return ranges.source(function, *args, **options) if active.get() is not None else function(*args, **options)


def growing(items: list[object]) -> list[object]:
    """A list that a traced branch or loop can append to."""
    if active.get() is None:
        return items
    world = flow_of().world
    made: Any = Items._of(world, world.constant([], "a list"))
    made += items
    return made


@contextmanager
def catching() -> Iterator[None]:
    flow = None if active.get() is None else flow_of()
    if flow is not None:
        flow.catching += 1
    try:
        yield
    finally:
        if flow is not None:
            flow.catching -= 1


# Branches.


def _or_none(x: object) -> Maybe | None:
    """If it is an array that stands for None in some calls."""
    is_guarded = type(x) is Array and x._memory.guard is not None
    return maybe if is_guarded and may_be_none(maybe := flow_of().unchecked(x)) else None


def sure(x: object) -> object:
    if _or_none(x) is not None:
        raise TracingError("Whether this is None depends on a traced value. Test it with 'is None'.")
    return x


def truth(x: Any) -> Any:
    """A bool, or a traced one."""
    if (maybe := _or_none(x)) is not None:
        return both(truth(maybe.is_set), lambda: truth(maybe.value))
    if type(x) is Number:
        return x if type(x._value) is bool else derive(bool, x)
    return scalars.as_bool(x) if is_array(x) and not x._concrete else bool(x)


def opposite(x: object) -> object:
    found = truth(x)
    return not found if type(found) is bool else found ^ True


def identical(a: Any, b: Any) -> object:
    if a is b or active.get() is None:
        return a is b
    if a is None or b is None:
        maybe = _or_none(b if a is None else a)
        return maybe is not None and opposite(maybe.is_set)
    if sure(a).__class__ is sure(b).__class__ is bool:
        return a == b
    if type(a) is type(b) is Array:
        is_open = not (a._scalar or b._scalar) and b._memory in a._memory.twins
    else:
        is_open = a.__class__ is b.__class__ and (flow_of().is_chosen(a) or flow_of().is_chosen(b))
    if is_open:
        raise TracingError("Whether these are one object depends on a traced value. Keep a flag that says which it is.")
    return False


def item(items: Any, index: Any) -> object:
    """``items[index]``. A list of numbers takes a traced index."""
    if type(index) is Array and type(items) in (list, tuple, Items) and not can_be_known(index):
        return scalars.looked_up(items, index)
    return items[index]


def contains(x: Any, items: Any) -> object:
    found = None if active.get() is None else scalars.matches(items, x)
    return x in items if found is None else truth(found.any())


def position(method: Any, x: object) -> object:
    """A call of a method that is named ``index``."""
    items = getattr(method, "__self__", None)
    if active.get() is None or (found := scalars.matches(items, x)) is None:
        return method(x)
    return as_int(scalars.require(found.argmax(), found.any(), "The value is not in list"))


def _has_float(x: object) -> bool:
    """Whether it is computed from a float, and so may be another at each call. Integers mostly count and choose."""
    pending, seen = [x], set[int]()
    while pending:
        if type(y := pending.pop()) is Number and id(y) not in seen:
            if y._function is None and type(y._value) is float:
                return True
            seen.add(id(y))
            pending += y._operands
    return False


def _decide(
    test: object, code: CodeType, yes: Body, no: Body, dead: Sequence[Slot] = (), roots: Sequence[object] = ()
) -> None:
    found = truth(test)
    if type(found) is not bool and (type(found) is not Number or _has_float(found)):
        flow, condition = flow_of(), operand(found)
        site = Site(code, "if", can_be_known(condition))
        if not (site.optional and code in flow.plain):
            try:
                found = branches.branch(flow, site, condition, (yes, no), dead, roots)
            except (TracingError, RecursionError) as error:
                if not flow.gives_way(site, error):
                    raise
            if found is None:
                flow.optional |= {code} if site.optional else set()
                return
    yes() if found else no()


def branch(test: object, yes: Body, no: Body, dead: Sequence[str]) -> None:
    if test is True or test is False:
        yes() if test else no()
    else:
        _decide(test, yes.__code__, yes, no, variables(dead, yes, no))


def choose(test: object, yes: Body, no: Body, code: CodeType | None = None) -> object:
    if type(found := truth(test)) is bool:
        return yes() if found else no()

    chosen: object = MISSING

    def first() -> None:
        nonlocal chosen
        chosen = yes()

    def second() -> None:
        nonlocal chosen
        chosen = no()

    _decide(found, code or yes.__code__, first, second)
    try:
        return chosen
    except NameError as error:
        raise flow_of().explained(error) from None


def both(first: object, second: Body) -> object:
    found = truth(first)
    is_bool = first.__class__ is bool
    return choose(found, second, (lambda: False) if is_bool else (lambda: first), second.__code__)


def either(first: object, second: Body) -> object:
    found = truth(first)
    is_bool = first.__class__ is bool
    return choose(found, (lambda: True) if is_bool else (lambda: first), second, second.__code__)


# Loops.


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

        _decide(going, self.code, go, _nothing, self.dead, self.roots)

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


def _nothing() -> None:
    pass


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
    steps = _Steps(body, [], dead, results, exits, code)
    rows, done = None if steps.flow is None else ranges.source_of(items), 0
    if rows is not None and (done := _rolled_for(steps, rows)) < 0:
        return steps.finish()
    with _unrolling(steps.flow, int(rows.length) if rows is not None else 1):
        for k, x in enumerate(items):
            if k >= done:
                steps.if_going(lambda x=x: steps.take(x))
            if steps.going() is False:
                break
    return steps.finish()


def _rolled_for(steps: _Steps, rows: ranges.Source) -> int:
    """-1 if all the steps have been traced; else how many have."""
    assert (flow := steps.flow) is not None
    length = rows.length
    site = Site(steps.code, "loop", not is_array(length) or can_be_known(length))
    if type(length) is int and length * flow.copies <= SHORT or type(length) is int and length < 2:
        return 0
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
                _decide(length > first, site.code, partial(_raise, error), _nothing)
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
        return steps.roll(site, step, length if type(length) is int else operand(length), bounds_of(length)[1], copies)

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


def _arguments(x: Any, element: Body, unpacks: bool) -> tuple[object, ...]:
    args = tuple(x) if unpacks else (x,)
    if len(args) != element.__code__.co_argcount:
        raise ValueError(f"cannot unpack {len(args)} values into {element.__code__.co_argcount} variables")
    return args


def quantified(function: Body, items: Iterable[Any], element: Body, condition: Body | None, unpacks: bool) -> object:
    """``any`` or ``all`` of a generator expression, which stops at the first item that decides."""
    if function not in (scalars.BUILTINS[any], scalars.BUILTINS[all]) or active.get() is None:
        every = (_arguments(x, element, unpacks) for x in items)
        return function(element(*args) for args in every if condition is None or condition(*args))
    is_all = function is scalars.BUILTINS[all]
    is_open: object = True

    def take(args: tuple[object, ...]) -> None:
        nonlocal is_open
        is_open = (truth if is_all else opposite)(element(*args))

    def body(x: object) -> None:
        args = _arguments(x, element, unpacks)
        test = is_open if condition is None else both(is_open, lambda: truth(condition(*args)))
        _decide(test, element.__code__, lambda: take(args), _nothing)

    is_counted = ranges.source_of(items) is not None
    rest = items if is_counted else _while(lambda: is_open is not False, iter(items))
    for_(rest, body, (), (), (), element.__code__)
    return is_open if is_all else opposite(is_open)


def _while(test: Callable[[], bool], items: Iterator[object]) -> Iterator[object]:
    while test() and (x := next(items, MISSING)) is not MISSING:
        yield x


def collect(
    items: Iterable[Any], element: Body, condition: Body | None, unpacks: bool, joins: bool = False
) -> list[object]:
    """A list comprehension. If it ``joins``, each element is the list that its further clauses make."""
    found: Any = growing([]) if joins or active.get() is not None and ranges.source_of(items) is not None else []

    def body(x: object) -> None:
        args = _arguments(x, element, unpacks)
        test = True if condition is None else condition(*args)
        _decide(test, element.__code__, lambda: add(element(*args)), _nothing)

    def add(x: Any) -> None:
        for y in list.__iter__(x) if joins else [x]:
            found.append(y)

    for_(items, body, (), (), (), element.__code__)
    return found if type(found) is list or found._has_rows() else list(found)
