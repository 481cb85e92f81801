"""Hold Ctrl-C back while shared variables are being written, so that they end up all old or all new."""

from __future__ import annotations

# The public wrappers convert to and from enums, which costs more than a small call.
from _signal import SIGINT, getsignal, signal  # type: ignore[import-not-found]
from _thread import get_ident
from typing import Any

_holder: int | None = None
_handler: Any = None
_pending: list[Any] = []


def _note(number: int, frame: Any) -> None:
    _pending.append(frame)


def hold() -> None:
    global _holder, _handler
    if _holder is None and callable(getsignal(SIGINT)):
        try:
            _handler = signal(SIGINT, _note)
        except ValueError:
            return  # only the main thread is ever interrupted
        _holder = get_ident()


def release() -> None:
    global _holder
    if _holder == get_ident():
        handler, _holder = _handler, None
        signal(SIGINT, handler)
        if _pending:
            frame = _pending[0]
            _pending.clear()
            handler(SIGINT, frame)
