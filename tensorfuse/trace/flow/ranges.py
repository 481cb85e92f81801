"""What a ``for`` can go over without being unrolled: a count, and the item for a traced position."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tensorfuse.graph.types import kind_of
from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.integers import as_int, bounds_of, count_of_range
from tensorfuse.numpy._core.operands import as_array_of_rows, is_array, operand
from tensorfuse.trace import scalars
from tensorfuse.trace.flow.piles import Held
from tensorfuse.trace.outside.bars import Bar, trange


@dataclass
class Source:
    #: An int, a ``Number`` or a traced int.
    length: Any
    item: Callable[[Any], object]
    plain: Callable[[], Iterable[object]]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.plain())


def source_of(x: Any) -> Source | None:
    if type(x) is Source:
        return x
    if type(x) is Bar:
        return source_of(x.iterable)
    if issubclass(type(x), Held):
        return Source(x._traced_length, x.reader(), lambda: x)
    if type(x) is range:
        return _range(x.start, x.stop, x.step)
    rows = x if type(x) in (Array, np.ndarray) else as_array_of_rows(x)
    if (
        type(rows) is np.ndarray
        and kind_of(rows.dtype) not in "biufc"
        or type(rows) not in (Array, np.ndarray)
        or not rows.ndim
    ):
        return None
    return Source(rows.shape[0], operand(rows).__getitem__ if rows is x else x.__getitem__, lambda: x)


def _range(*args: Any) -> Source:
    given = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    start, stop, step = map(as_int, given)
    if not any(map(is_array, (start, stop, step))):
        count = count_of_range(start, stop, step)
    elif type(step) is int and abs(step) == 1:
        count = scalars.largest(stop - start if step > 0 else start - stop, 0)
    else:
        count = scalars.largest(
            -((start - stop) // scalars.require(step, step != 0, "range() arg 3 must not be zero")), 0
        )

    def item(k: Any) -> object:
        moved = k if type(step) is int and step == 1 else k * step
        found = moved if type(start) is int and start == 0 else start + moved
        if type(found) is Array and type(step) is int:  # it lies between the ends
            (a, b), (c, d) = bounds_of(start), bounds_of(stop)
            low, high = bounds_of(found)
            found._range = (max(low, a), min(high, d - 1)) if step > 0 else (max(low, c + 1), min(high, b))
        return found

    return Source(count, item, lambda: range(*args))


def _enumerate(rows: Source, start: int = 0) -> Source:
    return Source(rows.length, lambda k: (k + start, rows.item(k)), lambda: enumerate(rows, start))


def _reversed(rows: Source) -> Source:
    return Source(rows.length, lambda k: rows.item(rows.length - 1 - k), lambda: reversed(rows.plain()))  # type: ignore[call-overload]


def _zip(columns: Sequence[Source]) -> Source:
    length = reduce(scalars.smallest, (column.length for column in columns))
    return Source(length, lambda k: tuple(column.item(k) for column in columns), lambda: zip(*columns, strict=False))


def _ndindex(*shape: Any) -> Source:
    lengths = [as_int(n) for n in (shape[0] if len(shape) == 1 and isinstance(shape[0], (tuple, list)) else shape)]

    def item(k: Any) -> tuple[object, ...]:
        places = []
        for n in reversed(lengths[1:]):
            k, place = k // n, k % n
            places.append(place)
        return k, *reversed(places)

    return Source(math.prod(lengths), item, lambda: np.ndindex(*shape))


def _flat(a: Array) -> Source:
    places = _ndindex(a.shape)
    return Source(places.length, lambda k: a[places.item(k)], lambda: (a[place] for place in places))


def source(function: Any, *args: Any, **options: Any) -> object:
    """``function(*args)``, where a loop will go over the result."""
    if function is range and 1 <= len(args) <= 3 and not options:
        return _range(*args)
    if function is Bar and args:
        return Bar(*args, **options).iterable
    if function is trange:
        return Bar(_range(*args), **options).iterable
    if function is np.ndindex and args and not (type(args[0]) is tuple and not args[0]) and not options:
        return _ndindex(*args)
    if function is np.ndenumerate and len(args) == 1 and type(args[0]) is Array and args[0].ndim:
        return _zip([_ndindex(args[0].shape), _flat(args[0])])
    found = [rows for x in args[: 1 if function is enumerate else None] if (rows := source_of(x)) is not None]
    if function is enumerate and found:
        return _enumerate(found[0], *args[1:], **options)
    if function is reversed and len(found) == len(args) == 1:
        return _reversed(found[0])
    if function is zip and args and len(found) == len(args):
        lengths = [rows.length for rows in found]
        if not options.get("strict") or all(type(n) is int and n == lengths[0] for n in lengths):
            return _zip(found)
    return function(*(x.plain() if type(x) is Source else x for x in args), **options)
