"""The text of a value that is not known yet. A mark stands for it in strings, and each call fills that in."""

from __future__ import annotations

import dis
import re
import sys
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from tensorfuse.graph.tracing import active
from tensorfuse.graph.variable import _PACKAGE
from tensorfuse.numpy._core.tracing import current

if TYPE_CHECKING:
    from tensorfuse.numpy._core.array import Array
    from tensorfuse.numpy._core.numbers import Number

#: A mark is what an error message would show, between invisible characters. Those at the end are its number.
MARK = re.compile("(\u2063[^\u2063]*?[\U000e0030-\U000e0039]+\u2064)")
INVISIBLE = re.compile("[\u2063\u2064\U000e0030-\U000e0039]")
_SPEC = re.compile(r"%[-+ #0]*\d*(?:\.\d*)?[diouxXeEfFgGcrsa%]")
OUTPUT_METHODS = ("debug", "info", "warning", "warn", "error", "critical", "log", "write", "flush")


def mark(how: Callable[..., str], value: Array | Number, spec: tuple[str, ...], shown: str) -> str:
    """Stands for ``how(value, *spec)``."""
    texts = current().texts
    text = f"\u2063{shown}{''.join(chr(0xE0000 + ord(digit)) for digit in str(len(texts)))}\u2064"
    texts[text] = how, value, spec
    return text


def _percent(value: object, spec: str) -> str:
    return spec % (value,)


def formatted(text: Any, values: Any) -> object:
    """``text % values``, which would ask a traced number for its value."""
    given = values if type(values) is tuple else (values,)
    if (
        type(text) is not str
        or active.get() is None
        or len(specs := _SPEC.findall(text)) - specs.count("%%") != len(given)
    ):
        return text % values
    rest = iter(given)

    def filled(match: re.Match[str]) -> str:
        if (spec := match[0]) == "%%":
            return "%"
        x: Any = next(rest)
        if not hasattr(type(x), "_concrete") or x.ndim or x._concrete or spec[-1] in "sra":
            return _percent(x, spec)
        return mark(_percent, x if x._scalar else x[()], (spec,), "?")

    return _SPEC.sub(filled, text)


def is_for_output() -> bool:
    """Whether the user's statement prints or logs. Any other text of a number may be a key, and so needs its value."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame is not None and any(start <= frame.f_lasti <= end for start, end in _outputs(frame.f_code))


@lru_cache(256)
def _outputs(code: CodeType) -> list[tuple[int, int]]:
    """The offsets from the loading of such a function to the dropping of its result; and those of each ``raise``."""
    spans, start, statement = [], None, 0
    for op in dis.get_instructions(code):
        if op.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD") and op.argval in ("print", *OUTPUT_METHODS):
            start = op.offset if start is None else start
        elif op.opname.startswith(("POP_", "RETURN", "STORE", "RAISE")):
            if op.opname == "RAISE_VARARGS" or op.opname == "POP_TOP" and start is not None:
                spans.append((statement if start is None else start, op.offset))
            start, statement = None, op.offset
    return spans
