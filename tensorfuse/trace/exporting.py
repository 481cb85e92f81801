"""A traced function as a pure one of arrays, which is what an export takes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tensorfuse.backend.session import Session
from tensorfuse.compile.compiled_function import Function
from tensorfuse.export.exportable import Lengths
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.lifting import as_variable
from tensorfuse.numpy._core.operands import operand
from tensorfuse.numpy._core.progress import CALLS, generators
from tensorfuse.numpy._core.tracing import NeedsValue
from tensorfuse.trace import trees
from tensorfuse.trace.dynamic import DynamicAxes, Lowering, named_axes
from tensorfuse.trace.outside.places import Role, is_plain
from tensorfuse.trace.outside.world import Attempt, Learnt, Static, dtype_of, is_number
from tensorfuse.trace.recording import Call, Recording, record
from tensorfuse.trace.replay import compiled

#: In turn: the least length that the export is to accept, and the shortest at which it is traced.
_WAYS = ((1, 2), (1, 16), (2, 2))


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


class _Examples:
    """Each example array is an input of its own, even if one is given twice.

    A dynamic axis that is shorter than ``shortest`` is traced at another length, at which it does not broadcast.
    """

    def __init__(self, call: Call, dynamic_axes: DynamicAxes, shortest: int) -> None:
        self.symbols: dict[tuple[int, int], Hashable] = {}
        self.names: dict[tuple[int, int], str] = {}
        self.shapes: list[tuple[int, ...]] = []
        self._shortest, self._lengths = shortest, dict[Hashable, int]()
        values = []
        for (label, x), axes in zip(call.labelled(), named_axes(call, dynamic_axes), strict=True):
            count, (leaves, structure) = len(self.shapes), trees.flatten(x, trees.ORDERED)
            values.append(structure.unflatten([self._apart(leaf, label, axes) for leaf in leaves]))
            if axes and len(self.shapes) == count:
                raise ValueError(f"dynamic_axes names {label}, which holds no array. Leave it out.")
        count = len(call.args)
        self.call = Call(call.function, tuple(values[:count]), dict(zip(call.kwargs, values[count:], strict=True)))

    def _apart(self, x: Any, label: str, axes: Mapping[int, Hashable]) -> object:
        if is_number(x):
            return Static(x)
        if (dtype := dtype_of(x)) is None:
            return x
        shape, symbols = list(map(int, x.shape)), dict[int, Hashable]()
        self.shapes.append(tuple(shape))
        if isinstance(x, np.generic):
            return x
        for given, name in axes.items():
            if not -len(shape) <= given < len(shape):
                raise ValueError(f"dynamic_axes names axis {given} of {label}, whose shape is {self.shapes[-1]}.")
            axis, position = given % len(shape), len(self.shapes) - 1
            symbols[axis], n = name or (f"axis {axis} of {label}", position), self.shapes[-1][axis]
            if (other := self._lengths.setdefault(symbols[axis], n)) != n:
                raise ValueError(f"The axes named {name!r} must be equally long; got {other}, and {n} in {label}.")
            self.names |= {(position, axis): name} if isinstance(name, str) else {}
            shape[axis] = n if n >= self._shortest else n + self._shortest
        example = np.empty(shape, dtype)
        self.symbols |= {(id(example), axis): symbol for axis, symbol in symbols.items()}
        return example


def export(call: Call, name: str, session: Session, engine: str, dynamic_axes: DynamicAxes) -> object:
    refusal = None
    for least, shortest in _WAYS:
        examples = _Examples(call, dynamic_axes, shortest)
        attempt = Attempt(Learnt(), fixes_arrays=True, once=True, for_export=True, axes=examples.symbols, least=least)
        try:
            f, condition = _traced(examples.call, name, session, attempt)
        except NeedsValue as needs:
            refusal = refusal or needs
            continue
        lengths = None if condition is None else Lengths(condition, examples.names)
        if lengths is None or lengths.accepts(examples.shapes):
            return f._export(engine, lengths)
    _traced(_Examples(call, {}, 0).call, name, session, replace(attempt, axes={}))  # for its own errors
    if refusal is None:
        raise ValueError(f"{name} has no export that serves both the shapes {examples.shapes} and longer ones.")
    axes = " and ".join(sorted(x[0] if isinstance(x, tuple) else f"the axis {x!r}" for x in refusal.symbols))
    where = ' at File "{}", line {}'.format(*refusal.line) if refusal.line else ""
    raise ValueError(
        f"{name} needs the length of {axes} as a constant{where}. Write that with arrays, or take the axis out of "
        "dynamic_axes."
    )


def _traced(call: Call, name: str, session: Session, attempt: Attempt) -> tuple[Function, Graph | None]:
    """Also whether the arguments' lengths are ones that it serves, if some are symbolic."""

    def conclude(recording: Recording[tuple[Function, Graph | None]]) -> tuple[Function, Graph | None]:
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
        inputs, condition = [before[id(a)] for a in recording.given], None
        if tracer.symbols:
            lowering = Lowering(tracer)
            values = lowering.without_feeds([*outputs, *updates.values()])
            outputs, updates = values[: len(outputs)], dict(zip(updates, values[len(outputs) :], strict=True))
            condition = Graph.cut(inputs, [lowering.condition(inputs)])
        f = compiled(tracer, inputs, outputs, updates, session, False)
        f.name, f._structure = name, structure.child(0).is_leaf() and len(outputs) == 1
        return f, condition

    recording = record(call, attempt, conclude)
    recording.world.close()
    return recording.conclusion
