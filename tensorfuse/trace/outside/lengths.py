"""Which of the lengths and integers that a function reads are symbolic: those that have changed between its traces."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from tensorfuse.numpy._core.array import Array, Length, Shape
from tensorfuse.numpy._core.numbers import Number
from tensorfuse.ops.axes import Dim
from tensorfuse.trace.outside.places import Place, Role

if TYPE_CHECKING:
    from tensorfuse.trace.outside.world import World

_REMEMBERED = 4  # values of one length


class Lengths:
    def __init__(self, world: World) -> None:
        self._world = world
        self._axes: dict[Hashable, tuple[Place, Number]] = {}

    def _history(self, label: Hashable, value: int) -> tuple[int, ...] | None:
        """The values that it has had, if those are several."""
        world = self._world
        history = world.earlier.lengths.get(label, ())
        if history[-1:] != (value,):
            history = (*history, value)[-_REMEMBERED:]
        world.learnt.lengths[label] = history
        return history if len(history) > 1 else None

    def _is_allowed(self, symbol: Hashable) -> bool:
        world = self._world
        is_kept = not (world.once or world.attempt.once) or world.attempt.for_export
        return symbol is not None and is_kept and world.attempt.fixed is not None and symbol not in world.attempt.fixed

    def _symbolic(self, place: Place, symbol: Hashable) -> Number:
        number = self._world.number_at(place)
        number._symbols = frozenset([symbol])
        self._world.trace.symbols.add(symbol)
        return number

    def note(self, place: Place) -> bool:
        """Whether a number is an integer that has changed."""
        return isinstance(place.value, (int, np.integer)) and self._history(place.label, int(place.value)) is not None

    def number(self, place: Place) -> Number:
        """For one that is an input."""
        if not self._world.is_constant(place) and self.note(place) and self._is_allowed(place.label):
            return self._symbolic(place, place.label)
        return self._world.number_at(place)

    def shape(self, place: Place) -> Shape:
        """With its guards. Axes that have always been equally long are taken for one."""
        world, shape = self._world, tuple(map(int, place.value.shape))
        if isinstance(place.value, np.generic):  # whose type is checked
            return ()
        if world.attempt.for_export:
            symbols = [world.attempt.axes.get((id(place.value), axis)) for axis in range(len(shape))]
        else:
            symbols = [self._history((place.label, len(shape), axis), n) for axis, n in enumerate(shape)]
        free = [axis for axis, n in enumerate(shape) if n > 1 and self._is_allowed(symbols[axis])]
        if not free:
            world.refuse(f"{{}}.shape != {shape}", place)
            return shape
        real = world.attribute(place, "shape")
        pattern = "".join(f"{{0}}[{axis}], " if axis in free else f"{n}, " for axis, n in enumerate(shape))
        world.refuse(f"len({{0}}) != {len(shape)} or {{0}} != ({pattern})", real)
        return tuple(self._axis(real, axis, symbols[axis]) if axis in free else n for axis, n in enumerate(shape))

    def _axis(self, shape: Place, axis: int, symbol: Hashable) -> Length:
        world = self._world
        if symbol in self._axes:
            first, number = self._axes[symbol]
            world.refuse(f"{{}}[{axis}] != {{}}", shape, first)
            return number
        value, label = int(shape.value[axis]), f"{shape.label}.shape[{axis}]"
        place = world.read(f"{{}}[{axis}]", shape, value=value, label=label, role=Role.GIVEN)
        world.refuse("{} < 2", place)
        world.trace.in_shapes.add(symbol)
        self._axes[symbol] = place, (number := self._symbolic(place, symbol))
        return number

    def close(self) -> None:
        self._axes.clear()

    def measure(self, a: Array) -> None:
        """The graph reads each symbolic length from the first input that has it."""
        trace = self._world.trace
        for axis, n in enumerate(a.shape):
            if type(n) is Number and ("size", id(n)) not in trace.memo:
                trace.memo["size", id(n)] = size = Dim(axis)(a._value)
                trace.lengths[size], trace.shapes[size] = n, ()
