"""States that pass through a trace in order, and that loops and branches carry: generators', and two of our own.

Each is a result of the graph, so nothing that moves one is dropped.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import numpy as np

from tensorfuse.graph.traversal import rebuild
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core.array import Array, new
from tensorfuse.numpy._core.tracing import Generator, Scope, current
from tensorfuse.ops.constants import constant, tensor_type
from tensorfuse.ops.generators import kind_of

#: The count of the calls that have been made on the host. It also numbers them, so that none need be repeated.
CALLS = object()
#: Whether no ``raise`` in a branch has been reached.
CHECKS = object()
_FIRSTS = {CALLS: np.int64(0), CHECKS: np.True_}


def state_now(key: object, scope: Scope | None = None) -> Variable:
    """Of a generator, ``CALLS`` or ``CHECKS``."""
    trace = current()
    scope = scope or trace.scope
    if key not in scope.states:
        if scope.parent is not None and not scope.repeats:
            x = state_now(key, scope.parent)
        elif key in _FIRSTS:
            x = constant(_FIRSTS[key]) if scope is trace.top else tensor_type(_FIRSTS[key].dtype.name, ())()
        else:
            x = kind_of(cast(Generator, key))()
            if scope is trace.top and key in trace.seeded:
                trace.feeds[x] = trace.seeded[key]
        scope.entered[key] = scope.states[key] = x
    return scope.states[key]


def in_first_steps(x: Variable) -> Variable:
    """What it is in the first step of each loop that is open."""
    for scope in current().scope.outward():
        if scope.starts:
            firsts = {scope.entered[key]: constant(value) for key, value in _FIRSTS.items() if key in scope.entered}
            (x,) = rebuild([x], firsts | {y: start() for y, start in scope.starts.items()})
    return x


def generators(scope: Scope) -> list[Generator]:
    """Those that have been drawn from."""
    return [key for key in scope.states if isinstance(key, Generator)]


def checks_hold() -> Array | bool:
    """Some engines go on after a check has failed, and must not then loop for ever."""
    if not any(CHECKS in scope.states for scope in current().scope.outward()):
        return True
    found = new(state_now(CHECKS), ())
    found._weak = True
    return found


def count_calls(more: Variable) -> None:
    trace, total = current(), state_now(CALLS) + more
    trace.scope.states[CALLS], trace.shapes[total] = total, ()


@contextmanager
def counted_apart() -> Iterator[list[Variable]]:
    """For a function whose graph will be put to other uses. Afterwards the list has its count, if it made a call."""
    trace, count = current(), list[Variable]()
    states, zero = trace.scope.states, constant(np.int64(0))
    before, numbered = states.get(CALLS), trace.numbers_calls
    states[CALLS], trace.numbers_calls = zero, False
    try:
        yield count
    finally:
        count += [] if (after := states.pop(CALLS)) is zero else [after]
        states.update({} if before is None else {CALLS: before})
        trace.numbers_calls = numbered
