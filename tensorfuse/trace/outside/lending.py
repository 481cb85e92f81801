"""The arguments and the result of a foreign call that is made while the function is traced."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.graph.types import HELD_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core.array import Array, entangle, wrap
from tensorfuse.numpy._core.loops import Older
from tensorfuse.numpy._core.numbers import Number, pin
from tensorfuse.numpy._core.operands import is_array, is_differentiated, operand, unwrapped
from tensorfuse.numpy._core.progress import state_now
from tensorfuse.numpy._core.table import fill
from tensorfuse.numpy._core.texts import INVISIBLE
from tensorfuse.numpy._core.tracing import Generator, TracingError
from tensorfuse.ops.generators import kind_of, set_state, state_of
from tensorfuse.trace.outside import crossing, reach
from tensorfuse.trace.outside.places import is_plain
from tensorfuse.trace.wrapping import Decorated

if TYPE_CHECKING:
    from tensorfuse.trace.outside.world import World


class Lent:
    """A traced array is computed now, and the callee gets a copy. What it writes there is taken back."""

    def __init__(self, world: World, label: str) -> None:
        self._world, self._label = world, label
        self._containers: list[tuple[list[object] | dict[object, object], int, list[object]]] = []
        self._arrays: dict[int, tuple[Array, NumpyArray, NumpyArray]] = {}
        self._generators: list[Generator] = []
        #: The real objects among the arguments.
        self.objects: list[object] = []

    def real(self, x: Any, older: Container[Variable] | None = None) -> object:
        """``older`` is given for the result of a function that the callee has called back."""
        world, label, real = self._world, self._label, partial(self.real, older=older)
        if type(x) is Number:
            return pin(x)
        if is_array(x):
            return unwrapped(x) if x._concrete or type(x) is not Array else self._array(x, older)
        if isinstance(x, str) and INVISIBLE.search(x):
            raise TracingError(f"The text given to {label} has a traced value in it. Return that, and do this outside.")
        if is_plain(x):
            return x
        if type(x) is tuple:
            return tuple(map(real, x))
        if type(x) is slice:
            return slice(*map(real, (x.start, x.stop, x.step)))
        if issubclass(type(x), crossing.Made):
            return x._sample if x._variable is None else self._value(x._variable, older)
        place = world.origin(x)
        if issubclass(type(x), (list, dict)):
            copy: Any = {real(k): real(y) for k, y in x.items()} if isinstance(x, dict) else [*map(real, x)]
            self._containers += [(copy, len(copy), _values(copy))] if older is None else []
            return copy
        if type(x) in (FunctionType, MethodType, partial) and (place is None or world.is_users_method(x)):
            return _like(x, partial(self._called_back, x, place and place.value))
        if issubclass(type(x), Decorated):  # a jitted or transformed function
            return partial(self._called_back, x, place and place.value)
        if world.is_mirrored(x):
            if callable(x) and not isinstance(x, type):
                return partial(self._called_back, x, place and place.value)
            raise TracingError(f"{label} cannot be given a {type(x).__name__} while tracing. Pass it plain values.")
        if issubclass(type(x), (np.random.Generator, np.random.RandomState)) and x in world.trace.seeded:
            set_state(x, self._value(state_now(x), older))
            self._generators.append(x)
        self.objects += [] if place is None else [place.value]
        return x if place is None else place.value

    def _value(self, x: Variable, older: Container[Variable] | None) -> Any:
        if is_differentiated(x):
            raise TracingError(
                f"A value that is being differentiated is needed by {self._label}, which runs on the host and has no "
                "derivative. Give it one with custom_vjp, or use stop_gradient."
            )
        if (value := self._world.trace.value_now(x, older=older)) is None:
            raise TracingError(
                f"{self._label} needs a value that is not known yet. Give that call to tensorfuse.callback."
            )
        return value

    def _array(self, a: Array, older: Container[Variable] | None) -> object:
        if id(a) in self._arrays and older is None:
            return self._arrays[id(a)][1]
        copy = crossing.Form.of(a).copy(value := self._value(a._value, older))
        if not a._scalar and older is None:
            self._arrays[id(a)] = a, copy, value
        return copy

    def _called_back(self, function: Callable[..., object], real: Any, /, *args: object, **options: object) -> object:
        world = self._world
        if real is not None and not world.trace.top.open:  # the callee has kept it
            return real(*args, **options)
        with world.resumed():
            older = Older()
            result = function(*map(self._passed, args), **{key: self._passed(x) for key, x in options.items()})
            return self.real(result, older.close())

    def _passed(self, x: object) -> object:
        if type(x) is np.ndarray and x.dtype.name in HELD_DTYPES:
            return wrap(x)
        return x if is_plain(x) else self._world.shadow(self._world.constant(x, f"an argument from {self._label}"))

    def check_current(self, objects: Sequence[object]) -> None:
        """The function's own writes are made only at its end."""
        reach.check_unchanged(objects, self._label, self._world.changes())
        if written := [place for place, a, _ in self._world.arrays if a._memory.writes]:
            reach.check_unwritten(objects, self._label, [x.value for x in written], [x.label for x in written])

    def take_back(self) -> None:
        world, label = self._world, self._label
        for items, length, values in self._containers:
            if len(items) != length or any(a is not b for a, b in zip(_values(items), values, strict=True)):
                raise TracingError(f"{label} changes a list or dict that it is given. Call it outside.")
        if any(crossing.is_written(kept(), value) for kept, value in world.host.lent):
            raise TracingError(f"{label} writes into an array that an earlier call has kept. Give that one a .copy().")
        for a, copy, value in self._arrays.values():
            if crossing.is_written(copy, value):
                fill(a, operand(self._fresh(value := copy.copy())))
            world.host.lent.append((weakref.ref(copy), value))
        for generator in self._generators:
            state = world.trace.top.states[generator] = kind_of(generator)()
            world.trace.feeds[state] = world.number_at(world.constant(state_of(generator), label))

    def shadow(self, result: object) -> object:
        """An array that the callee has kept cannot be written for as long as it is."""
        shadow = self._shadow(result)
        for a, copy, _ in self._arrays.values():
            a._memory.holders.append(weakref.ref(copy))
        self._arrays.clear()
        return shadow

    def _shadow(self, y: object) -> object:
        if type(y) is tuple:
            return tuple(map(self._shadow, y))
        if type(y) in (int, float):
            return self._world.fresh_number(y)
        for a, copy, _ in self._arrays.values():
            if y is copy:
                return a
            if type(y) is np.ndarray and y.dtype.name in HELD_DTYPES and np.may_share_memory(y, copy):
                entangle(a, view := operand(self._fresh(y.copy())))
                return view
        return y if y is NotImplemented else self._fresh(y)

    def _fresh(self, y: object) -> object:
        return self._world.shadow(self._world.constant(y, f"the result of {self._label}"))


def _like(function: object, call: Callable[..., object]) -> Callable[..., object]:
    """Some callees, such as ``curve_fit``, count a function's parameters."""
    with suppress(TypeError, ValueError):
        call.__signature__ = inspect.signature(function)  # type: ignore[attr-defined, arg-type]
    return call


def _values(container: list[object] | dict[object, object]) -> list[object]:
    return list(container.values() if isinstance(container, dict) else container)
