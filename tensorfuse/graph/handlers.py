"""Tell an exception that a signal's handler raised from one that the work raised.

A handler may raise any class, anywhere. So code that explains, retries or tolerates an error asks here first.
"""

from __future__ import annotations

import inspect
import signal
import sys
from _signal import getsignal  # the public one converts to enums, and some calls come here each time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from traceback import walk_stack, walk_tb
from types import FrameType

_NUMBERS = tuple(map(int, signal.valid_signals()))


def _was_given_a_signal(frame: FrameType) -> bool:
    names, rest, _, values = inspect.getargvalues(frame)
    arguments = [values.get(name) for name in names]
    if rest is not None and type(values.get(rest)) is tuple:
        arguments += values[rest]
    return any(type(a) is int and type(b) is FrameType for a, b in pairwise(arguments))


def is_from_handler(error: BaseException) -> bool:
    """Neither sign is enough alone: a handler may delete its arguments, or install another before it raises."""
    # Not the frame that has caught it: a look at its variables would make a cycle, and keep the call's arrays alive.
    running = {id(frame) for frame, _ in walk_stack(sys._getframe(1))}
    frames = [frame for frame, _ in walk_tb(error.__traceback__) if id(frame) not in running]
    installed = [getattr(getsignal(number), "__code__", None) for number in _NUMBERS]
    return any(frame.f_code in installed or _was_given_a_signal(frame) for frame in frames)


def raise_if_from_handler(error: BaseException) -> None:
    """An engine that meets a handler's exception may wrap it in its own, so the cause counts too."""
    for candidate in (error, error.__cause__):
        if candidate is not None and (not isinstance(candidate, Exception) or is_from_handler(candidate)):
            raise candidate from candidate.__cause__


@contextmanager
def tolerating(*kinds: type[Exception]) -> Iterator[None]:
    """As ``contextlib.suppress``, except for what a handler raises, such as an alarm's ``TimeoutError``."""
    try:
        yield
    except kinds as error:
        raise_if_from_handler(error)
