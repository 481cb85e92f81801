"""The values that a trace's variables have in the call that is being traced."""

from __future__ import annotations

from collections.abc import Container
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorfuse.backend.session import get_session
from tensorfuse.graph.traversal import Graph, toposort
from tensorfuse.graph.types import to_numpy
from tensorfuse.graph.variable import Constant, SharedVariable, Variable
from tensorfuse.numpy._core.operands import is_static
from tensorfuse.numpy._core.progress import generators
from tensorfuse.ops.control import IfElse
from tensorfuse.ops.evaluate import evaluate
from tensorfuse.ops.generators import state_of
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.trace.replay import compiled, reused

if TYPE_CHECKING:
    from tensorfuse.trace.tracer import Tracer

_FEW = 4  # values
_MOST_KEPT = 2**14  # elements of an array


def _leaves(x: Variable, stop: Container[Variable]) -> list[Variable]:
    used = dict.fromkeys([x, *(y for node in toposort([x], stop) for y in node.inputs)])
    return [y for y in used if (y in stop or y.owner is None) and not isinstance(y, Constant)]


def _always_computed(x: Variable, stop: Container[Variable]) -> list[Variable]:
    """What ``x`` is made from, apart from what only one side of a branch needs."""
    found = {x: None}
    for node in reversed(toposort([x], stop)):
        if not found.keys().isdisjoint(node.outputs):
            found.update(dict.fromkeys(node.inputs[:1] if isinstance(node.op, IfElse) else node.inputs))
    return [y for y in found if y.owner is not None and y not in stop]


def _is_small(tracer: Tracer, x: Variable) -> bool:
    shape = tracer.shapes.get(x)
    return is_tensor(x) and shape is not None and is_static(shape) and prod(shape) <= _MOST_KEPT


def value_now(tracer: Tracer, x: Variable, idle: bool, older: Container[Variable] | None) -> Any:
    """None if it belongs to a loop's step; or if a callback would have to run for it, and this must be ``idle``.

    With ``older``, only those variables are compiled. The rest are a few steps of a function that SciPy calls back.
    """
    world, known = tracer.world, tracer.present
    if isinstance(x, Constant):
        return x.data
    if x in known:
        return known[x]
    if older is not None and x.owner is not None and x not in older:
        given = _leaves(x, older)
        values = [value_now(tracer, y, idle, None) for y in given]
        return None if any(value is None for value in values) else evaluate(Graph(given, [x]), values)[0]
    given = [y for y in _leaves(x, known) if not isinstance(y, SharedVariable)]
    outside = {y: place.value for place, _, y in world.arrays}
    states = {tracer.top.entered[g]: g for g in generators(tracer.top)}
    values = []
    for y in given:
        if y in known:
            values.append(known[y])
        elif y in outside:
            values.append(np.asarray(to_numpy(outside[y]), y.dtype))
        elif y in tracer.feeds and not (idle and y in world.host.callbacks):
            values.append(tracer.feeds[y]._value)
        elif y in states:
            values.append(state_of(states[y]))
        else:
            return None
    if given == [x]:
        return values[0]
    if not world.host.callbacks.isdisjoint(given):
        world.serves_once("a callback")
    # Where many values are asked for, one after another, each then costs only what is new.
    made = _always_computed(x, known) if len(known) > _FEW or world.attempt.assumed is not None else []
    kept = [y for y in made if y is not x and _is_small(tracer, y)]
    with world.paused():
        session = get_session(world.attempt.backend)
        value, *others = reused(compiled(tracer, given, [x, *kept], {}, session, False))(*values)
    known.update(zip(kept, others, strict=True))
    if is_tensor(x) and x in tracer.shapes and is_static(tracer.shapes[x]):
        known[x] = value
    return value
