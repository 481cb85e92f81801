"""All that rewritten code calls: choices and loops, and here the expressions that Python cannot overload."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tensorfuse.graph.tracing import active
from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.integers import as_int
from tensorfuse.numpy._core.numbers import is_symbolic
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._core.texts import formatted as formatted
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.trace import scalars
from tensorfuse.trace.flow import lookups, piles, ranges, sequences, tables
from tensorfuse.trace.flow.choices import Body, decide, nothing, or_none
from tensorfuse.trace.flow.choices import both as both
from tensorfuse.trace.flow.choices import branch as branch
from tensorfuse.trace.flow.choices import choose as choose
from tensorfuse.trace.flow.choices import either as either
from tensorfuse.trace.flow.choices import opposite as opposite
from tensorfuse.trace.flow.choices import sure as sure
from tensorfuse.trace.flow.choices import truth as truth
from tensorfuse.trace.flow.context import flow_of
from tensorfuse.trace.flow.repeats import for_ as for_
from tensorfuse.trace.flow.repeats import while_ as while_
from tensorfuse.trace.flow.sequences import compared as compared
from tensorfuse.trace.outside.containers import Items
from tensorfuse.trace.outside.places import MISSING


def conversion(kind: Callable[..., object]) -> Callable[..., object]:
    return scalars.CONVERSIONS.get(id(kind), kind) if active.get() is not None else kind


def source(function: Callable[..., object], /, *args: object, **options: object) -> object:
    return ranges.source(function, *args, **options) if active.get() is not None else function(*args, **options)


def positions(function: Callable[..., object]) -> Callable[..., object]:
    """For ``range`` in an index, where an array does as well and leaves a length symbolic."""

    def call(*args: object) -> object:
        are_lengths = len(args) <= 3 and any(map(is_symbolic, args)) and all(x.__class__ is int for x in args)
        return xp.arange(*args) if are_lengths else function(*args)

    return call if function is range else function


def growing(items: list[object]) -> list[object]:
    """A list that a traced branch or loop can append to."""
    if active.get() is None:
        return items
    world = flow_of().world
    made: Any = Items._of(world, world.constant([], "a list"))
    made += items
    return made


def resized(items: Any, birth: int, is_nested: bool) -> object:
    """A new list or deque whose length a branch or a loop may change, or a list of such that are empty."""
    if active.get() is not None and type(items) is deque and items.maxlen is None:
        return piles.made(items, birth, False)
    if active.get() is None or type(items) not in (list, Items):
        return items
    if is_nested and not all(type(x) is list and not x for x in list.__iter__(items)):
        return items
    return piles.made([growing([]) for _ in items] if is_nested else growing(items), birth, is_nested)


def listed(items: Any, birth: int, depth: int) -> object:
    """A new list, or a table in its stead."""
    is_list = active.get() is not None and type(items) in (list, Items)
    return flow_of().tables.made(items, birth, depth) if is_list else items


def written(items: Any) -> object:
    """What is assigned an item."""
    return tables.Written(items) if type(items) in (list, Items) and active.get() is not None else items


@contextmanager
def catching(kinds: Callable[[], tuple[Any, ...]]) -> Iterator[None]:
    """Around the body of a ``try``. ``kinds`` gives what each handler names, or None for one that is bare."""
    flow = None if active.get() is None else flow_of()
    if flow is not None:
        flow.trace.handlers.append(kinds)
    try:
        yield
    except Exception:
        if flow is not None:  # with fixed lengths, the function might have had nothing to catch
            flow.trace.fix_lengths()
        raise
    finally:
        if flow is not None:
            flow.trace.handlers.pop()


def identical(a: Any, b: Any) -> object:
    if a is b or active.get() is None:
        return a is b
    if a is None or b is None:
        maybe = or_none(b if a is None else a)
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
    if type(items) in (list, tuple, Items) and tables.is_unknown(index):
        flow_of().tables.ask_for(items, 2)
        return lookups.item_at(items, index)
    return items[index]


def contains(x: Any, items: Any) -> object:
    if active.get() is None:
        return x in items
    if issubclass(type(items), piles.Pile):
        return truth(items.matches(x).any())
    if (found := scalars.matches(items, x)) is not None:
        return truth(found.any())
    return x in items if (found := sequences.has_sequence(items, x)) is None else found


def position(method: Any, x: object) -> object:
    """A call of a method that is named ``index``."""
    items = getattr(method, "__self__", None)
    if active.get() is None or isinstance(items, piles.Held) or (found := scalars.matches(items, x)) is None:
        return method(x)
    return as_int(scalars.require(found.argmax(), found.any(), "The value is not in list"))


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
        decide(test, element.__code__, lambda: take(args), nothing)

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
    may_vary = joins or condition is not None or active.get() is not None and ranges.source_of(items) is not None
    found: Any = growing([]) if may_vary else []

    def body(x: object) -> None:
        args = _arguments(x, element, unpacks)
        test = True if condition is None else condition(*args)
        decide(test, element.__code__, lambda: add(element(*args)), nothing)

    def add(x: Any) -> None:
        for y in list.__iter__(x) if joins else [x]:
            found.append(y)

    for_(items, body, (), (), (), element.__code__)
    return found if type(found) is list or found._has_rows() else list(found)
