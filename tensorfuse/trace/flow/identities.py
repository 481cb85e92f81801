"""Which object a chosen value is. In the trace it is a copy; if it outlives the call, it must be the object itself.

Each object that may be chosen gets a number, and the graph chooses among those too. The plan drops that work unless the
call's ending asks for it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.operands import operand


class Identities:
    def __init__(self) -> None:
        self._numbered: dict[int, tuple[object, int]] = {}
        #: For each chosen value: itself, the number of what it is, and the count of objects numbered by then.
        self._chosen: dict[int, tuple[object, Array, int]] = {}

    def number_of(self, x: object) -> Array:
        """Of the oldest object that it is."""
        number = self._numbered.setdefault(id(x), (x, len(self._numbered) + 1))[1]
        return operand(number) if id(x) not in self._chosen else self._chosen[id(x)][1]

    def note(self, chosen: object, number: Array) -> None:
        self._chosen[id(chosen)] = chosen, number, len(self._numbered)

    def originals(self, chosen: object) -> Iterator[tuple[Any, Array, int]]:
        """Each object that it may be, with the traced number and the one for which it is."""
        if id(chosen) in self._chosen:
            _, number, count = self._chosen[id(chosen)]
            yield from ((x, number, k) for x, k in self._numbered.values() if k <= count and x is not chosen)
