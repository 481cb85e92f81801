"""Tests, and the choices that follow from them. Each is Python's own for as long as its test is known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.numbers import Number, derive
from tensorfuse.numpy._core.operands import can_be_known, is_array, operand
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.trace import scalars
from tensorfuse.trace.flow import branches
from tensorfuse.trace.flow.branches import NONE_DEAD, Dead
from tensorfuse.trace.flow.context import Site, flow_of
from tensorfuse.trace.flow.piles import Held
from tensorfuse.trace.flow.snapshot import variables
from tensorfuse.trace.flow.values import Maybe, may_be_none
from tensorfuse.trace.outside.places import MISSING

Body = Callable[..., Any]


def or_none(x: object) -> Maybe | None:
    """If it is an array that stands for None in some calls."""
    is_guarded = type(x) is Array and x._memory.guard is not None
    return maybe if is_guarded and may_be_none(maybe := flow_of().unchecked(x)) else None


def sure(x: object) -> object:
    if or_none(x) is not None:
        raise TracingError("Whether this is None depends on a traced value. Test it with 'is None'.")
    return x


def truth(x: Any) -> Any:
    """A bool, or a traced one."""
    if (maybe := or_none(x)) is not None:
        return both(truth(maybe.is_set), lambda: truth(maybe.value))
    if hasattr(type(x), "_has_rows") and x._has_rows():
        return truth((x._traced_length if issubclass(type(x), Held) else x._joined().selected.shape[0]) > 0)
    if type(x) is Number:
        return x if type(x._value) is bool else derive(bool, x)
    return scalars.as_bool(x) if is_array(x) and not x._concrete else bool(x)


def opposite(x: object) -> object:
    found = truth(x)
    return not found if type(found) is bool else found ^ True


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


def decide(
    test: object, code: CodeType, yes: Body, no: Body, dead: Dead = NONE_DEAD, roots: Sequence[object] = ()
) -> None:
    found = truth(test)
    if type(found) is not bool and (type(found) is not Number or _has_float(found)):
        flow, condition = flow_of(), operand(found)
        site = Site(code, "if", can_be_known(condition))
        is_assumed = code in (flow.world.attempt.assumed or ()) and flow.trace.scope is flow.trace.top
        if not (code in flow.plain if site.optional else is_assumed):
            flow.branched |= set() if site.optional else {code}
            try:
                found = branches.branch(flow, site, condition, (yes, no), dead, roots)
            except (TracingError, RecursionError) as error:
                if not flow.gives_way(site, error):
                    raise
            flow.optional |= {code} if site.optional and code not in flow.plain else set()
            if found is None:
                return
    yes() if found else no()


def branch(test: object, yes: Body, no: Body, dead: Sequence[str], dead_after_loop: Sequence[str]) -> None:
    if test is True or test is False:
        yes() if test else no()
    else:
        decide(test, yes.__code__, yes, no, Dead(variables(dead, yes, no), variables(dead_after_loop, yes, no)))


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

    decide(found, code or yes.__code__, first, second)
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


def nothing() -> None:
    pass
