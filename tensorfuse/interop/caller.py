"""What a trace notes of the framework that calls it, and the function that then stands for the compiled one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tensorfuse.compile.compiled_function import Function
from tensorfuse.graph.types import kind_of, to_numpy
from tensorfuse.graph.variable import Variable
from tensorfuse.interop.flat import Flat, Origin, Shape
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.trace.jitted import _reach
from tensorfuse.trace.outside.places import Place

if TYPE_CHECKING:
    from tensorfuse.trace.ending import Ending
    from tensorfuse.trace.outside.world import World
    from tensorfuse.trace.recording import Recording

#: A trace follows ``custom_vjp`` for so many derivatives. Each more would trace every rule again.
_ORDERS = 2


class Framework(Protocol):
    """The modules ``torch`` and ``jax`` of this package."""

    NAME: str
    BACKEND: str
    #: Whether the call of a function of tracked arrays may be recorded, and run later or many times.
    STAGES: bool

    def is_array(self, x: object) -> bool: ...

    def is_tracked(self, x: Any) -> bool:
        """Whether one of the framework's transformations is following the array."""

    def stop_gradient(self, x: Any) -> Any: ...

    def apply(self, f: Flat, operands: Sequence[Any]) -> Sequence[Any]: ...


def meet(world: World, framework: Framework, place: Place, x: Variable) -> bool:
    """Note an array that the function has reached. True if it is tracked, and so must not become a constant."""
    is_tracked = framework.is_tracked(place.value)
    if not framework.STAGES:  # or its type says so
        world.refuse(f"{{}}({{}}) is not {is_tracked}", framework.is_tracked, place)
    if world.attempt.native and not is_tracked:
        return False
    world.caller = caller = world.caller or Caller(framework, place.label)
    if caller.framework is not framework:
        raise TracingError(
            f"{caller.first} is an array of {caller.framework.NAME}'s and {place.label} is one of {framework.NAME}'s, "
            "and the results can belong to only one. Convert the other with np.asarray."
        )
    if is_tracked:
        if not caller.tracked and not world.attempt.differentiated:
            caller.is_late = world.trace.scope is not world.trace.top
            expect_derivatives(world)
        caller.tracked[x] = place.label
        world.tracked += [x] if kind_of(x.type.numpy_dtype) in "fc" else []
    return is_tracked


def expect_derivatives(world: World) -> None:
    world.trace.differentiating[:0] = [world.tracked] * _ORDERS


class Caller:
    def __init__(self, framework: Framework, first: str) -> None:
        self.framework, self.first = framework, first
        self.tracked: dict[Variable, str] = {}
        #: Whether the first was reached in a loop, whose earlier lines were traced with no thought of derivatives.
        self.is_late = False

    def on_host(self) -> Callable[[Any], Any]:
        """What converts a result that Python or a NumPy array needs."""
        framework = self.framework

        def to_host(y: Any) -> Any:
            if framework.is_array(y) and framework.is_tracked(y):
                raise TracingError(
                    f"The function stores a value that {framework.NAME} is transforming in a NumPy array, or hands it "
                    "to Python, where its gradient would be lost. Return it, or store tensorfuse.stop_gradient of it."
                )
            return to_numpy(y)

        return to_host

    def bridge(self, recording: Recording[Ending], inputs: Sequence[Variable], function: Function) -> Bridge:
        """``function`` was compiled from these ``inputs`` of the trace."""
        tracer, ending, task = recording.tracer, recording.conclusion, function._task
        name, effect = function.name or "The function", _effect(recording)
        states = [tracer.shared[x.container][0] for x in function._states]
        shapes = [_known(tracer.shapes.get(x), x) for x in inputs] + [_known(x.container.shape, x) for x in states]
        results = [_known(tracer.shapes.get(y), y) for y in (*ending.outputs, *ending.updates.values())]
        impurity = _impurity(recording, results)
        if impurity is not None and self.tracked and self.framework.STAGES:
            raise TracingError(
                f"{next(iter(self.tracked.values()))} is a tracer, and JAX transforms only pure functions of static "
                f"shapes, but {name} {impurity}."
            )
        session, outputs = function._session, task.graph.outputs
        orders = _ORDERS if tracer.left_out_rule else None
        origin = Origin(name, session, session.backend == self.framework.BACKEND, tracer.flow.errors, orders)
        tracked = tuple(i for i, x in enumerate(inputs) if x in self.tracked and kind_of(x.type.numpy_dtype) in "fc")
        raising = outputs[:1] if ending.can_raise else []
        flat = Flat(origin, task.graph.inputs, outputs, shapes, results, tracked, raising, effect=effect)
        written = {x for _, a, x in recording.world.arrays if a._memory.writes}
        copied = [i for i, x in enumerate(inputs) if x in written and tracked]
        return Bridge(self, flat, function, copied, impurity is None and not recording.world.later)


def _impurity(recording: Recording[Ending], results: Sequence[Shape]) -> str | None:
    """Why a framework cannot record the call, and run it later."""
    ending, world = recording.conclusion, recording.world
    if changed := [change.label for change in recording.changes] + [place.label for place in ending.written]:
        return f"changes {changed[0]}. Pass what changes as an argument, and return its new value"
    if effect := f"uses {world.once}" if world.once else _effect(recording):
        return f"{effect}. Do that outside"
    if not all(map(is_tensor, ending.outputs)):
        return "returns an object that it makes from arrays. Return arrays"
    if any(None in shape for shape in results):
        return "has a result whose shape depends on data. Use np.where with a mask"
    return None


def _known(shape: Sequence[object] | None, x: Variable) -> Shape:
    if not is_tensor(x):
        return ()
    return (None,) * x.ndim if shape is None else tuple(n if type(n) is int else None for n in shape)


def _effect(recording: Recording[Ending]) -> str | None:
    if recording.conclusion.drawn:
        return "draws random numbers"
    if recording.conclusion.updates:
        return "updates a shared variable"
    return "has a callback that is not pure" if recording.world.host.callbacks else None


class Bridge:
    """Called as the compiled function is. Its shared variables become operands, so a derivative sees their old values.

    So it does those of the ``copied`` NumPy arrays, which the call goes on to write.
    """

    def __init__(self, caller: Caller, flat: Flat, function: Function, copied: Sequence[int], is_pure: bool) -> None:
        self.is_pure = is_pure
        self._apply, self._to_host = caller.framework.apply, caller.on_host()
        self._flat, self._function, self._copied = flat, function, copied

    def instead_of(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """``explain`` and its like only want to see the operands."""
        return call if call is _reach else self

    def __call__(self, *given: Any) -> Sequence[Any]:
        operands, states, task = list(given), self._function._states, self._function._task
        for i in self._copied:
            operands[i] = np.array(operands[i])
        if not states:
            return self._apply(self._flat, operands)
        with self._function._group.held():
            results = self._apply(self._flat, [*operands, *(x.get_value() for x in states)])
            new = list(map(self._to_host, results[task.n_results :]))
            for i, value in zip(task.updated, new, strict=True):
                states[i].set_value(value)
        return results
