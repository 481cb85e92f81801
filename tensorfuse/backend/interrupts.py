"""Keep a call all or nothing while it writes into shared variables' own memory.

Signal handlers wait until the variables are rebound. An eager kernel also notes how to undo each write, for the
exceptions that cannot wait, or leaves its writes to one last call. The driver ends all of that in the statement that
rebinds, which nothing can interrupt.
"""

from __future__ import annotations

import signal as _public
import threading

# The public wrappers convert to and from enums, which costs more than a small call.
from _signal import getsignal, signal
from collections.abc import Callable
from types import FrameType

Handler = Callable[[int, FrameType | None], object]


class _Writing(threading.local):
    held = False
    undo: tuple[Callable[[], object], ...] = ()
    swapped: tuple[int, ...] = ()
    last: Callable[[], object] = tuple
    afterwards: Callable[[], object] = tuple


writing = _Writing()
_SIGNALS = tuple(sorted(map(int, _public.valid_signals())))
_handlers: dict[int, Handler] = {}
_pending: dict[int, FrameType | None] = {}
#: Every signal's handler when last seen, and the signals among them that run Python code.
_seen: tuple[list[object], tuple[int, ...]] = ([], ())


def _wait(number: int, frame: FrameType | None) -> None:
    if writing.held:
        _pending[number] = frame
    else:
        _handlers[number](number, frame)  # so it does no harm if an exception leaves it in place


def hold() -> None:
    global _seen
    if writing.held or threading.current_thread() is not threading.main_thread():
        return  # only the main thread runs handlers
    if (handlers := list(map(getsignal, _SIGNALS))) != _seen[0]:
        found = {number: handler for number, handler in zip(_SIGNALS, handlers, strict=True) if callable(handler)}
        _handlers.update((number, handler) for number, handler in found.items() if handler is not _wait)
        _seen = handlers, tuple(found)
    writing.swapped = _seen[1]
    for number in writing.swapped:
        signal(number, _wait)
    writing.held = True


def on_failure(undo: Callable[[], object]) -> None:
    """Note, before a write, what puts the old values back. It must do no harm if the write is never made."""
    writing.undo += (undo,)


def at_last(write: Callable[[], object], afterwards: Callable[[], object] = tuple) -> None:
    """Have the driver call ``write`` just before it rebinds. It must run no Python, and must not be able to fail."""
    hold()
    writing.last, writing.afterwards = write, afterwards


def release() -> None:
    """Undo the writes of a call that did not finish, and let the handlers run."""
    try:
        for undo in writing.undo:
            undo()
    finally:
        swapped, writing.swapped, writing.undo, writing.held = writing.swapped, (), (), False
        afterwards, writing.last, writing.afterwards = writing.afterwards, tuple, tuple
        if swapped:
            try:
                for number in swapped:
                    signal(number, _handlers[number])
            finally:
                _run_pending()
        afterwards()


def _run_pending() -> None:
    if _pending:
        number = next(iter(_pending))
        try:
            _handlers[number](number, _pending.pop(number))
        finally:
            _run_pending()
