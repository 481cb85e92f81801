"""Process-wide settings of other libraries, changed only while our own calls run."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
V = TypeVar("V")


class Switch(Generic[V]):
    """Calls may overlap: the first saves the user's value, and the last puts it back."""

    def __init__(self, get: Callable[[], V], put: Callable[[V], object]) -> None:
        self._get, self._put, self._calls, self._lock = get, put, 0, threading.RLock()
        self._saved = get()

    def around(self, function: Callable[P, R], value: V) -> Callable[P, R]:
        def call(*args: P.args, **options: P.kwargs) -> R:
            with self._lock:
                if not self._calls:
                    self._saved = self._get()
                self._calls += 1
            try:
                self._put(value)
                return function(*args, **options)
            finally:
                with self._lock:
                    self._calls -= 1
                    if not self._calls:
                        self._put(self._saved)

        vars(call).update(getattr(function, "__dict__", {}))
        return call


@cache
def _scipy_threads() -> list[Switch[int]]:
    import_module("scipy.linalg")
    folder = os.path.dirname(os.path.realpath(str(import_module("scipy").__file__)))
    pools = import_module("threadpoolctl").ThreadpoolController().lib_controllers
    own = [pool for pool in pools if pool.filepath.startswith(folder)]
    shared = [pool for pool in pools if pool.user_api == "blas"]  # as conda and Linux distributions build SciPy
    return [Switch(pool.get_num_threads, pool.set_num_threads) for pool in own or shared]


def without_scipys_threads(function: Callable[P, R]) -> Callable[P, R]:
    """SciPy's wheel has a BLAS of its own. Its idle threads spin, and keep the cores from NumPy's, or from ours."""
    for switch in _scipy_threads():
        function = switch.around(function, 1)
    return function
