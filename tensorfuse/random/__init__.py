"""Random variables from one default stream, for a program that wants no stream object of its own.

After ``seed(n)``, new variables draw what those of a new ``MRG_RandomStreams(n)`` would.
"""

from __future__ import annotations

import threading
import weakref
from typing import Any

from tensorfuse.graph.hints import DTypeLike, ShapeLike, TensorLike
from tensorfuse.graph.storage import Storage
from tensorfuse.graph.variable import SharedVariable, Variable
from tensorfuse.ops.mrg import jump, substreams
from tensorfuse.ops.reduce import reduce
from tensorfuse.random.mrg_streams import MRG_RandomStreams
from tensorfuse.tensor.static import size_items

__all__ = ["binomial", "normal", "seed", "uniform"]


class _DefaultStream(MRG_RandomStreams):
    """It lives as long as the process, so it keeps no variable alive, and it counts from 0 again after ``seed``."""

    def __init__(self) -> None:
        super().__init__()
        self._origin = self.rstate
        self._live: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()
        self._next, self._spare = 0, 2**40

    def seed(self, seed: Any = None) -> None:
        super().seed(seed)
        self._origin, self._next = self.rstate, 0
        for number, storage in list(self._live.items()):
            self._start(storage, number)

    def _keep(self, state: SharedVariable, size: ShapeLike, nstreams: int | None) -> None:
        older = self._live.get(self._next)
        if older is not None:  # made before the last seed: the two must not draw the same numbers
            self._start(older, self._spare)
            self._spare += 1
        self._live[self._next] = state.container
        self._next += 1

    def _start(self, storage: Storage, number: int) -> None:
        storage.set(substreams(jump(self._origin, number * 2**134), len(storage.get())))
        self._live[number] = storage


_stream = _DefaultStream()
_lock = threading.Lock()


def seed(seed: Any = None) -> None:
    """Start the default stream, and the variables already made from it, again. The default seed is 12345."""
    with _lock:
        _stream.seed(seed)


def uniform(
    size: ShapeLike = (),
    low: TensorLike = 0.0,
    high: TensorLike = 1.0,
    ndim: int | None = None,
    dtype: DTypeLike = None,
) -> Variable:
    """Values between ``low`` and ``high``, drawn anew in each call."""
    with _lock:
        return _stream.uniform(_shape(size), low, high, ndim, dtype)


def normal(
    size: ShapeLike = (), avg: TensorLike = 0.0, std: TensorLike = 1.0, ndim: int | None = None, dtype: DTypeLike = None
) -> Variable:
    """Normal values, drawn anew in each call."""
    with _lock:
        return _stream.normal(_shape(size), avg, std, ndim, dtype)


def binomial(
    size: ShapeLike = (), n: int = 1, p: TensorLike = 0.5, ndim: int | None = None, dtype: DTypeLike = "int64"
) -> Variable:
    """The number of successes in ``n`` trials of probability ``p``, drawn anew in each call."""
    with _lock:
        if n == 1:
            return _stream.binomial(_shape(size), 1, p, ndim, dtype)
        trials = _stream.binomial((n, *size_items(_shape(size), ndim)), 1, p, dtype=dtype)
    return reduce("sum", trials, [0])


def _shape(size: ShapeLike) -> Any:
    rank = getattr(size, "ndim", 0)
    return size if isinstance(size, (tuple, list)) or rank else (size,)
