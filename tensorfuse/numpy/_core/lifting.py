"""From graph variables back to arrays: the plan's own shape rules say what their shapes are."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from tensorfuse import lazy
from tensorfuse.graph.traversal import Graph, ancestors, rebuild, toposort
from tensorfuse.graph.variable import Constant, SharedVariable, Variable
from tensorfuse.numpy._core.array import Array, Length, Shape, new, weak
from tensorfuse.numpy._core.lengths import computed
from tensorfuse.numpy._core.numbers import Number, in_a_shape, is_symbolic
from tensorfuse.numpy._core.tracing import TracingError, current
from tensorfuse.ops.axes import Dim, with_pattern
from tensorfuse.ops.control import Identity
from tensorfuse.ops.evaluate import evaluate
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.plan.simplify import Simplifier


def shared_value(x: SharedVariable) -> Array | Variable:
    """What the shared variable holds at this point of the trace."""
    trace = current()
    if x.container not in trace.shared:
        value = new(Identity()(x), x.container.shape, scalar=False) if is_tensor(x) else x
        if not isinstance(value, Variable):
            value._memory.scope = trace.top
        trace.shared[x.container] = x, value
    return trace.shared[x.container][1]


def update_shared(x: SharedVariable, value: Array | Variable) -> None:
    trace = current()
    if trace.scope is not trace.top:
        raise TracingError(
            f"The shared variable '{x}' cannot be updated inside {trace.scope.what}. Carry its value, and set it after."
        )
    shared_value(x)
    trace.shared[x.container] = x, value
    trace.updated.add(x.container)


def as_variable(value: Array | Variable, like: Variable) -> Variable:
    return value if isinstance(value, Variable) else with_pattern(value._value, like.broadcastable)


def lift(variables: Sequence[Variable]) -> list[Array]:
    """Arrays for symbolic expressions of arrays, constants and shared variables."""
    trace, variables = current(), list(variables)
    shared = [x for x in _reached(variables) if isinstance(x, SharedVariable)]
    if shared:
        firing = [x for x in shared if getattr(x, "default_update", None) is not None]
        roots = [*variables, *(x.default_update for x in firing)]
        given = {x: as_variable(shared_value(x), x) if isinstance(x, SharedVariable) else x for x in _reached(roots)}
        roots = rebuild(roots, given)
        variables, updates = roots[: len(variables)], roots[len(variables) :]
        for target, value in zip(firing, updates, strict=True):
            update_shared(target, arrays_of([value])[0] if is_tensor(value) else value)
    for x in _reached(variables):
        if x not in trace.shapes and x not in trace.lengths and is_tensor(x):
            raise TracingError(
                f"The symbolic variable '{x}' has no value here. Compile a function of it, and call that."
            )
    return arrays_of(variables)


def _reached(variables: Sequence[Variable]) -> list[Variable]:
    """The leaves and the arrays' values that these are computed from, constants aside."""
    trace = current()
    known = trace.shapes.keys() | trace.lengths.keys() if trace.symbols else trace.shapes
    used = [*variables, *(x for node in toposort(variables, known) for x in node.inputs)]
    return [x for x in dict.fromkeys(used) if (x in known or x.owner is None) and not isinstance(x, Constant)]


def arrays_of(variables: Sequence[Variable]) -> list[Array]:
    return [new(x, shape) for x, shape in zip(variables, shapes_of(variables), strict=True)]


def shapes_of(variables: Sequence[Variable]) -> list[Shape]:
    """Raises what NumPy would, if shapes do not fit."""
    known, leaves = current().shapes, _reached(variables)
    held = {id(n): (_holder(n), n) for x in leaves for n in known.get(x, ()) if type(n) is not int}
    unknown = dict(held.values())
    leaves = list(dict.fromkeys([*unknown, *leaves]))
    graph, s = Graph.cut(leaves, variables), Simplifier(False)
    inner = dict(zip(leaves, graph.inputs, strict=True))
    lengths: dict[object, Length] = {inner[x]: n for x, n in unknown.items()}
    shapes = [tuple(n if type(n) is int else inner[held[id(n)][0]] for n in known.get(x, ())) for x in leaves]
    result = s.run(graph, shapes)
    if any(isinstance(check, Constant) for check in result.checks):
        current().fix_lengths()
        _explain(graph, shapes)
    numbers = {inner[x]: n for x in leaves if is_symbolic(n := current().lengths.get(x))}
    numbers |= {inner[x]: n for x, n in unknown.items() if type(n) is Number}
    if not all(computed(check, numbers) for check in result.checks if _follows(check, numbers)):
        current().fix_lengths()

    def length(x: Variable, axis: int, n: object) -> Length:
        if not isinstance(n, Variable):
            return n
        if _follows(n, numbers):
            return in_a_shape(found) if type(found := computed(n, numbers)) is Number else found
        if n not in lengths:
            lengths[n] = weak(Dim(axis)(x))
        return lengths[n]

    pairs = zip(variables, result.outputs, strict=True)
    return [tuple(length(x, axis, n) for axis, n in enumerate(s.of(y))) for x, y in pairs]


def _holder(n: Length) -> Variable:
    return lazy.source("numpy._core.operands").size_of(n) if type(n) is Number else cast(Array, n)._value


def _follows(x: Variable, numbers: Mapping[Variable, object]) -> bool:
    """Whether it is computed from these alone."""
    return bool(numbers) and all(y in numbers or y.owner or isinstance(y, Constant) for y in ancestors([x]))


def _explain(graph: Graph, shapes: Sequence[Any]) -> None:
    """The interpreter words the error. Any values will do, since it is one of shapes."""
    if all(map(is_tensor, graph.inputs)) and all(type(n) is int for shape in shapes for n in shape):
        evaluate(graph, [np.zeros(shape, x.dtype) for x, shape in zip(graph.inputs, shapes, strict=True)])


def through(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call a function of ``tensorfuse.tensor`` on arrays. It gives an array, or a tuple of them."""

    def given(x: Any) -> Any:
        return [given(item) for item in x] if isinstance(x, list) else x._value if issubclass(type(x), Array) else x

    results = function(*map(given, args), **{name: given(x) for name, x in options.items()})
    return arrays_of([results])[0] if isinstance(results, Variable) else tuple(arrays_of(results))
