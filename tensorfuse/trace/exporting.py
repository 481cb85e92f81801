"""A traced function as a pure one of arrays, which is what an export takes."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorfuse.backend.session import Session
from tensorfuse.compile.compiled_function import Function
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.lifting import as_variable
from tensorfuse.numpy._core.operands import operand
from tensorfuse.numpy._core.progress import CALLS, generators
from tensorfuse.trace import trees
from tensorfuse.trace.outside.places import Role, is_plain
from tensorfuse.trace.outside.world import Attempt, Learnt, Static, dtype_of, is_number
from tensorfuse.trace.recording import Call, Recording, record
from tensorfuse.trace.replay import compiled


def _with_leaves(call: Call, leaves: list[object], structure: trees.Structure) -> Call:
    arguments: Any = structure.unflatten(leaves)
    return Call(call.function, *arguments)


def stand_ins(call: Call) -> Call | None:
    """The same call with arrays that take no memory, if its arguments are no more than arrays and options."""
    try:
        leaves, structure = trees.flatten((call.args, call.kwargs), trees.ORDERED)
    except RecursionError:  # they refer to each other
        return None
    for i, x in enumerate(leaves):
        if (dtype := dtype_of(x)) is not None:
            leaves[i] = x if isinstance(x, np.generic) else np.broadcast_to(np.zeros((), dtype), tuple(x.shape))
        elif is_number(x) or not is_plain(x.value if type(x) is Static else x):
            return None
    return _with_leaves(call, leaves, structure)


def _apart(x: Any) -> object:
    """Each example array is an input of its own, even if one is given twice."""
    if is_number(x):
        return Static(x)
    if (dtype := dtype_of(x)) is None or isinstance(x, np.generic):
        return x
    return np.empty(tuple(x.shape), dtype)


def exported(call: Call, name: str, session: Session) -> Function:
    def conclude(recording: Recording[Function]) -> Function:
        tracer, world = recording.tracer, recording.world
        kept = [change.label for change in recording.changes if change.place.role is not Role.GIVEN]
        effects = [f"changes {label}" for label in kept]
        effects += [f"uses {world.once}"] if world.once else []
        effects += ["prints"] if world.later else []
        effects += ["calls code on the host"] if CALLS in tracer.top.states else []
        effects += ["draws random numbers"] if generators(tracer.top) else []
        if effects:
            raise ValueError(
                f"An export can only compute arrays from arrays, and {name} {effects[0]}. Do that outside."
            )
        before = {id(a): x for _, a, x in world.arrays}
        written = [a for a in recording.given if a._memory.version]
        found, structure = trees.flatten((recording.result, [c.value for c in recording.changes]), trees.ORDERED)
        arrays = [operand(y) for y in found if isinstance(y, (np.ndarray, np.generic, Variable)) or type(y) is Array]
        outputs = [y._value for y in arrays if not any(y is a for a in written)] + [a._value for a in written]
        updates = {x: as_variable(y, x) for key, (x, y) in tracer.shared.items() if key in tracer.updated}
        f = compiled(tracer, [before[id(a)] for a in recording.given], outputs, updates, session, False)
        f.name, f._structure = name, structure.child(0).is_leaf() and len(outputs) == 1
        return f

    leaves, structure = trees.flatten((call.args, call.kwargs), trees.ORDERED)
    call = _with_leaves(call, list(map(_apart, leaves)), structure)
    recording = record(call, Attempt(Learnt(), fixes_arrays=True, once=True, for_export=True), conclude)
    recording.world.close()
    return recording.conclusion
