"""Keep a call all or nothing while it writes into the own memory of shared variables, or of jit's arguments.

Signal handlers wait until the variables are rebound. An eager kernel also notes how to undo each write, for the
exceptions that cannot wait, or leaves its writes to one last call. The driver ends all of that in the statement that
rebinds, which nothing can interrupt.
"""

from __future__ import annotations

import ctypes
import os
import signal as _public
import struct
import threading

# The public wrappers convert to and from enums, which costs more than a small call.
from _signal import getsignal, signal
from collections.abc import Callable
from types import FrameType

from tensorfuse.graph.handlers import raise_if_from_handler

Handler = Callable[[int, FrameType | None], object]


class _Writing(threading.local):
    held = False
    takes_signals: bool | None = None
    undo: tuple[Callable[[], object], ...] = ()
    swapped: tuple[_Signal, ...] = ()
    last: Callable[[], object] = tuple
    afterwards: Callable[[], object] = tuple


writing = _Writing()
_NUMBERS = tuple(sorted(map(int, _public.valid_signals())))
_pending: dict[int, FrameType | None] = {}
#: Of a ``struct sigaction``, the C handler, the start of the mask, and the flags. On BSD the first two hold all that.
_ESSENCE = struct.Struct(f"PL{128 - struct.calcsize('L')}xi")
_Action = ctypes.c_char * 256
_sigaction: Callable[..., int] | None = None
if os.name == "posix":
    _sigaction = ctypes.PyDLL(None).sigaction
    os.register_at_fork(after_in_child=lambda: setattr(writing, "takes_signals", None))


class _Signal:
    """A signal that runs Python code.

    ``signal.signal`` also resets what the system holds: a handler that C code has put in front of Python's, and flags
    such as ``siginterrupt``'s. Where that is not what Python would set, it is put back.
    """

    def __init__(self, number: int, handler: Handler) -> None:
        self.number, self.handler = number, handler
        self.action = _Action()
        self.pythons_own: tuple[int, ...] = ()
        self.is_plain, self.is_swapped = True, False

    def install_behind(self, handler: Handler) -> None:
        """Change Python's handler, and keep ``action``."""
        replaced, mask = _Action(), _public.pthread_sigmask(_public.SIG_BLOCK, ())
        try:
            _public.pthread_sigmask(_public.SIG_BLOCK, (self.number,))
            try:
                signal(self.number, handler)
            finally:
                _sigaction(self.number, self.action, replaced)  # type: ignore[misc]
            self.pythons_own = _ESSENCE.unpack_from(replaced)
        finally:
            _public.pthread_sigmask(_public.SIG_SETMASK, mask)


_signals: dict[int, _Signal] = {}
#: Every signal's handler when last seen, and the signals among them that run Python code.
_seen: tuple[list[object], tuple[_Signal, ...]] = ([], ())
_resuming = False


def _wait(number: int, frame: FrameType | None) -> None:
    _pending[number] = frame
    if not writing.held and not _resuming:  # the variables are rebound, or an exception has left this in place
        release()
        _resume(_seen[1])


def _caught(handlers: list[object]) -> tuple[_Signal, ...]:
    found = {number: handler for number, handler in zip(_NUMBERS, handlers, strict=True) if callable(handler)}
    for number, handler in found.items():
        if handler is not _wait:
            _signals.setdefault(number, _Signal(number, handler)).handler = handler
    return tuple(_signals[number] for number in found)


def _takes_signals() -> bool:
    """Whether this thread runs the handlers. In a host that embeds Python, ``threading.main_thread`` may not."""
    if writing.takes_signals is None:
        try:
            signal(_public.SIGINT, None)  # changes nothing: Python checks the thread, and then refuses this handler
        except (TypeError, ValueError) as refusal:
            raise_if_from_handler(refusal)
            writing.takes_signals = isinstance(refusal, TypeError)
    return bool(writing.takes_signals)


def hold() -> None:
    global _seen
    if writing.held or not (writing.takes_signals or _takes_signals()):
        return
    if (handlers := [*map(getsignal, _NUMBERS)]) != _seen[0]:
        _seen = handlers, _caught(handlers)
    writing.swapped, writing.held = _seen[1], True
    for caught in _seen[1]:
        if _sigaction is not None:
            _sigaction(caught.number, None, caught.action)
            caught.is_plain = _ESSENCE.unpack_from(caught.action) == caught.pythons_own
        caught.is_swapped = True
        if caught.is_plain:
            signal(caught.number, _wait)
        else:
            caught.install_behind(_wait)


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
            _resume(swapped)
        afterwards()


def _resume(swapped: tuple[_Signal, ...]) -> None:
    """Put every handler back, even if one that is back already raises, and then run those that are due."""
    global _resuming
    try:
        _resuming = True
        for caught in swapped:
            if caught.is_swapped and caught.is_plain:
                signal(caught.number, caught.handler)
            elif caught.is_swapped:
                caught.install_behind(caught.handler)
            caught.is_swapped = False
    except BaseException:
        _resume(swapped)
        raise
    finally:
        _resuming = False
        if _pending:
            _run_pending()


def _run_pending() -> None:
    if _pending:
        number = next(iter(_pending))
        try:
            _signals[number].handler(number, _pending.pop(number))
        finally:
            _run_pending()
