"""What a body prints, appends or raises, carried out of its branch or loop."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from tensorfuse.graph.variable import _PACKAGE
from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.numbers import Number
from tensorfuse.numpy._core.operands import is_array, operand
from tensorfuse.numpy._core.rows import Rows
from tensorfuse.numpy._core.texts import INVISIBLE, MARK
from tensorfuse.numpy._core.tracing import Trace
from tensorfuse.trace.flow import values
from tensorfuse.trace.flow.snapshot import Growth
from tensorfuse.trace.outside.places import is_plain
from tensorfuse.trace.outside.world import Later, Several


def printed(trace: Trace, later: Sequence[Later | Several]) -> list[Array]:
    """The arrays that these calls show."""

    def within(x: object) -> Iterator[Array]:
        if type(x) is Array:
            yield x
        for mark in MARK.findall(x) if type(x) is str else ():
            yield from within(trace.texts[mark][1])

    found: list[Array] = []
    for item in later:
        if isinstance(item, Several):
            bound = set(map(id, item.inner))
            found += [item.times, *item.outer, *(x for x in printed(trace, item.calls) if id(x) not in bound)]
        else:
            found += [y for x in (*item.args, *item.options.values()) for y in within(x)]
    return list({id(x): x for x in found}.values())


def _is_row(x: object) -> bool:
    """Whether it is a tuple or a list of real numbers."""
    if type(x) is not tuple and type(x) is not list or not all(map(values.is_numeric, x)):
        return False
    return len(x) > 0 and all(a._scalar and a.dtype.kind != "c" for a in map(operand, x))


def as_rows(growth: Growth) -> list[Rows]:
    if not all(type(x) is Rows or values.is_numeric(x) or _is_row(x) for x in growth.added):
        growth.items._looks.append(None)  # a pile may hold it
        raise values.Unlike(f"appends something other than numbers, arrays and tuples of numbers to {growth.name}")
    return [x if type(x) is Rows else Rows.of(x if _is_row(x) else values.as_array(x)) for x in growth.added]


def error_maker(trace: Trace, error: Exception) -> tuple[Callable[..., BaseException], list[Array]]:
    """A function that makes the exception again, from the values of the arrays in it."""
    arrays: list[Array] = []

    def template(x: Any) -> Callable[[Sequence[Any]], object]:
        if is_array(x) or type(x) is Number:
            arrays.append(a := operand(x))
            return partial(_item, len(arrays) - 1, a._weak)
        if type(x) is str and MARK.search(x):
            return partial(_joined, [text(piece) for piece in MARK.split(x)])
        return template(str(x)) if isinstance(x, (list, dict, tuple)) and not is_plain(x) else partial(_constant, x)

    def text(piece: str) -> Callable[[Sequence[Any]], Any]:
        if piece not in trace.texts:
            return partial(_constant, INVISIBLE.sub("", piece))
        how, value, spec = trace.texts[piece]
        trace.shown.add(piece)
        return partial(_shown, how, template(value), spec)

    args, fields = list(map(template, error.args)), {key: template(x) for key, x in vars(error).items()}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_PACKAGE)]
    return partial(_raised, type(error), args, fields, frames[-1] if frames else None), arrays


def _item(position: int, weak: bool, found: Sequence[Any]) -> object:
    return found[position].item() if weak else found[position][()]


def _constant(value: object, found: Sequence[Any]) -> object:
    return value


def _joined(pieces: Sequence[Callable[..., str]], found: Sequence[Any]) -> str:
    return "".join(piece(found) for piece in pieces)


def _shown(how: Callable[..., str], value: Callable[..., object], spec: Sequence[str], found: Sequence[Any]) -> str:
    return how(value(found), *spec)


def _raised(
    kind: type[Exception],
    args: Sequence[Callable[..., object]],
    fields: dict[str, Callable[..., object]],
    frame: traceback.FrameSummary | None,
    found: Sequence[Any],
) -> BaseException:
    """Its traceback ends at the user's line."""
    error = kind.__new__(kind)
    error.args = tuple(part(found) for part in args)
    vars(error).update({key: part(found) for key, part in fields.items()})
    if frame is not None:
        code = compile("\n" * ((frame.lineno or 1) - 1) + "raise error", frame.filename, "exec")
        try:
            exec(code.replace(co_name=frame.name), {"error": error})
        except kind:
            pass
    return error
