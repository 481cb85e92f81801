"""Work that other threads do while the caller goes on, and that the caller does if they have not got to it.

An executor will not do: it refuses work once the main thread has ended, and a function may be first called after that.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from types import TracebackType
from typing import TypeVar, cast

from tensorfuse.graph.handlers import tolerating

_MOST_HELPERS = 7  # each takes some megabytes for its heap, and the caller cannot keep more of them busy


T = TypeVar("T")


class Errands(ExitStack):
    """What is entered on it stays open until no errand runs."""

    def __init__(self, n_threads: int) -> None:
        super().__init__()
        self._most = min(n_threads - 1, _MOST_HELPERS)
        self._waiting: deque[tuple[Callable[[], object], Future[object]]] = deque()
        self._helpers: list[threading.Thread] = []

    def add(self, work: Callable[[], T]) -> Callable[[], T]:
        """Gives a function that waits for the result."""
        self._waiting.append((work, future := Future[object]()))
        self._helpers = [helper for helper in self._helpers if helper.is_alive()]
        if len(self._waiting) > 1 and len(self._helpers) < self._most:  # a lone errand does not repay a thread
            with tolerating(RuntimeError):  # the process may start no more
                (helper := threading.Thread(target=self._help, name="tensorfuse-compiler")).start()
                self._helpers.append(helper)
        return cast(Callable[[], T], partial(self._result, future))

    def _next(self) -> tuple[Callable[[], object], Future[object]] | None:
        with tolerating(IndexError):
            return self._waiting.popleft()
        return None

    def _help(self) -> None:
        for errand in iter(self._next, None):
            _run(*errand)

    def _result(self, future: Future[object]) -> object:
        while not future.done() and (errand := self._next()) is not None:
            _run(*errand)
        return future.result()

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._waiting.clear()
        for helper in self._helpers:
            helper.join()
        super().__exit__(None, None, None)


def _run(work: Callable[[], object], future: Future[object]) -> None:
    try:
        future.set_result(work())
    except Exception as error:  # a signal's too: every result is asked for
        future.set_exception(error)
