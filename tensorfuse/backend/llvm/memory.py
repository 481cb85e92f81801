"""The memory that a session keeps between calls, since fresh pages cost as much as simple work on them."""

from __future__ import annotations

import sys
import weakref
from collections import deque
from collections.abc import Callable
from math import prod

import numpy as np

from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.hints import Array
from tensorfuse.graph.storage import ALONE

#: In bytes. The C library keeps smaller blocks by itself.
_LEAST_REUSED, _MOST_REUSED = 2**22, 2**29
_MOST_REMEMBERED = 6
Shape = tuple[int, ...]
Maker = Callable[[Shape, np.dtype], Array]


class Memory:
    def __init__(self) -> None:
        #: Arenas, for temporaries. Calls that run at the same time have one each.
        self.idle: list[Array] = []
        #: The latest large results, each in a list of its own.
        self._results: deque[list[Array]] = deque(maxlen=_MOST_REMEMBERED)

    def arena(self, size: int) -> Array:
        try:
            if len(arena := self.idle.pop()) >= size:
                return arena
            del arena
        except IndexError as error:
            raise_if_from_handler(error)
        memory = np.empty(size + 64, "uint8")
        return memory[-memory.ctypes.data % 64 :]

    def maker(self, shape: Shape, dtype: np.dtype[np.generic]) -> Maker:
        """What stands for ``np.empty`` for such a result. A call that is made only once leaves nothing behind."""
        if not _LEAST_REUSED <= prod(shape) * dtype.itemsize <= _MOST_REUSED:
            return np.empty
        makers = iter([np.empty])
        return lambda shape, dtype: next(makers, self._result)(shape, dtype)

    def _result(self, shape: Shape, dtype: np.dtype[np.generic]) -> Array:
        """An earlier one that nothing refers to any more, or else a new one."""
        for held in list(self._results):
            try:
                mine = [held.pop()]  # so no other thread can take it
            except IndexError as error:
                raise_if_from_handler(error)
                continue
            if sys.getrefcount(mine[0]) == ALONE and _is_as_new(mine[0], shape, dtype):
                return self._remembered(mine[0])
            held += mine
        return self._remembered(np.empty(shape, dtype))

    def _remembered(self, result: Array) -> Array:
        kept, room = [[result]], 2 * _MOST_REUSED - result.nbytes
        for held in reversed(list(self._results)):
            if (size := sum(x.nbytes for x in held)) and (room := room - size) >= 0:
                kept.append(held)
        self._results = deque(kept[::-1], _MOST_REMEMBERED)
        return result

    def clear(self) -> None:
        self.idle.clear()
        self._results.clear()


def _is_as_new(x: Array, shape: Shape, dtype: np.dtype[np.generic]) -> bool:
    return x.shape == shape and x.dtype is dtype and x.flags.carray and not weakref.getweakrefcount(x)
