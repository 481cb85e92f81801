"""A user's own benchmarks, and watching the calls that a program makes."""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from tensorfuse.compile import Function

_found: list[tuple[str, Callable[[], Any]]] | None = None


def benchmark(function: Any = None, *, name: str | None = None) -> Any:
    """Mark a function for ``tensorfuse bench FILE``. It builds a graph and returns the call to time.

    Neither takes arguments. The call returns its results, so that the backends can be checked against each other.
    """
    if function is None:
        return partial(benchmark, name=name)
    if not callable(function):
        raise TypeError(f"@benchmark decorates a function; got {function!r}. To name it, use @benchmark(name=...).")
    if _found is not None:
        _found.append((name or function.__name__, function))
    return function


def load(path: str) -> dict[str, Callable[[], Any]]:
    """Run a file, though not as ``__main__``, and collect its benchmarks."""
    global _found
    found = _found = []
    sys.argv = [path]
    sys.path.insert(0, os.path.dirname(path))
    try:
        runpy.run_path(path, run_name="__benchmark__")
    finally:
        _found = None
    names = [name for name, _ in found]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"Several benchmarks are named {repeated[0]!r}. Tell them apart with @benchmark(name=...).")
    return dict(found)


@contextmanager
def intercepting(around: Callable[[Callable[..., Any], Function, Any, Any], Any]) -> Iterator[None]:
    """Every call of a compiled function becomes ``around(plain_call, function, args, kwargs)``."""
    plain = Function.__call__

    def call(self: Function, /, *args: Any, **kwargs: Any) -> Any:
        return around(plain, self, args, kwargs)

    Function.__call__ = call  # type: ignore[method-assign]
    try:
        yield
    finally:
        Function.__call__ = plain  # type: ignore[method-assign]
