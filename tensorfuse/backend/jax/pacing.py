"""Nothing can stop XLA from outside. So a very long loop runs in stretches, and asks the host before each."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import jax
import numpy as np
from jax import lax

from tensorfuse.backend.contract import Kernel

#: Steps. A shorter loop is not worth the callback, with which an executable cannot be stored.
LONG = 2**22
_SECONDS, _FIRST = 0.05, 256


class Pace:
    """For one executable, whose calls take turns."""

    def __init__(self) -> None:
        self.is_used = self._is_stopped = False
        self._turn, self._asked = threading.Lock(), 0.0

    def loop(
        self, step: Callable[[list[jax.Array]], list[jax.Array]], n: int, firsts: list[jax.Array]
    ) -> list[jax.Array]:
        def stretch(
            state: tuple[jax.Array, jax.Array, list[jax.Array]],
        ) -> tuple[jax.Array, jax.Array, list[jax.Array]]:
            left, count, carries = state
            count = lax.min(count, left)
            carries = lax.fori_loop(np.int32(0), count.astype("int32"), lambda _, x: step(x), carries)
            following = jax.pure_callback(self._following, jax.ShapeDtypeStruct((), "int32"), count.astype("int32"))
            return left - count, following.astype("int64"), carries

        self.is_used = True
        start = jax.numpy.int64(n), jax.numpy.int64(_FIRST), firsts
        return lax.while_loop(lambda state: (state[0] > 0) & (state[1] > 0), stretch, start)[2]

    def _following(self, count: jax.Array) -> np.int32:
        before, self._asked = self._asked, perf_counter()
        steps = min(2 * int(count), 2**30) if self._asked - before < _SECONDS else int(count) // 2 + 1
        return np.int32(0 if self._is_stopped else steps)

    def interruptible(self, kernel: Kernel) -> Kernel:
        """A handler's exception would be lost in a callback, so this thread only waits."""

        def call(*operands: object) -> Sequence[object]:
            with self._turn, ThreadPoolExecutor(1) as worker:
                self._is_stopped, self._asked = False, perf_counter()
                try:
                    return worker.submit(kernel, *operands).result()
                finally:
                    self._is_stopped = True

        return call
