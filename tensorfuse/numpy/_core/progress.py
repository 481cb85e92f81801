"""Counts the calls that are made on the host. Loops and branches carry the count as they do a generator's state.

The count is a result of the graph, so no call is dropped; and it numbers the calls, so none need be repeated.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core.tracing import current
from tensorfuse.ops.constants import constant, tensor_type

#: The count's key among a scope's states. Nothing is drawn from it.
CALLS = np.random.Generator(np.random.PCG64(0))


def calls_so_far() -> Variable:
    trace = current()
    scope = trace.scope
    if CALLS not in scope.states and scope is trace.top:
        scope.states[CALLS] = constant(np.int64(0))
    elif CALLS not in scope.states:
        scope.entered[CALLS] = scope.states[CALLS] = tensor_type("int64", ())()
    return scope.states[CALLS]


def count_calls(more: Variable) -> None:
    trace, total = current(), calls_so_far() + more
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
