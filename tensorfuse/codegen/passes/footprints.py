"""Where a nest touches a buffer, seen along one of its axes; and whether different positions there stay apart."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorfuse.codegen.arrays import Buffer, Expression, View, walk
from tensorfuse.codegen.lengths import Length, Varying, estimate, fixed_length, limits, terms_of, varies
from tensorfuse.codegen.steps import Nest


class Cut(NamedTuple):
    """A nest's axis, which has ``scale`` positions for each of those that are counted."""

    axis: int
    scale: int


class Term(NamedTuple):
    """A part of an address: the factor times any number from ``least`` to ``most``."""

    factor: int
    least: int
    most: int


class Footprint(NamedTuple):
    """The address is ``offset + stride * position`` and the terms, which are None if they are not known."""

    buffer: Buffer
    offset: int
    stride: int
    terms: Sequence[Term] | None
    is_write: bool


def loads_of(nest: Nest) -> Iterator[tuple[Expression, View, Buffer]]:
    """Its targets too."""
    for x in walk(x for store in nest.stores for x in store):
        if x.view is not None and x.view.buffer is not None:
            yield x, x.view, x.view.buffer


def footprints(nest: Nest, cut: Cut) -> Iterator[Footprint]:
    targets = [target for target, _ in nest.stores]
    for x, view, buffer in loads_of(nest):
        lengths = [cut.scale if axis == cut.axis else fixed_length(n) for axis, n in enumerate(nest.shape)]
        strides, offsets = list(map(fixed_length, view.strides)), terms_of(view.offset)
        terms = [Term(stride, 0, n - 1) for stride, n in zip(strides, lengths, strict=True) if stride and n != 1]
        terms += [Term(factor, *limits(Varying({term: 1}))) for term, factor in offsets.items() if term]
        shifts = _shifts(x.operands[0]) if x.operands else []
        known = None if shifts is None else terms + shifts
        yield Footprint(buffer, offsets[()], strides[cut.axis] * cut.scale, known, x in targets)


def _shifts(x: Expression) -> list[Term] | None:
    """What ``arrays.shifted`` has made of positions that are read at run time."""
    if x.op == "add":
        left, right = map(_shifts, x.operands)
        return None if left is None or right is None else left + right
    position, stride = (x.operands[0], _integer(x.operands[1])) if x.op == "mul" else (x, 1)
    last = _integer(position.operands[1]) if position.op == "confine" else None
    return None if stride is None or last is None else [Term(stride, 0, last)]


def _integer(x: Expression) -> int | None:
    view = x.view if x.op == "index" else None
    return None if view is None or varies(view.offset) or any(view.strides) else fixed_length(view.offset)


def are_apart(prints: Sequence[Footprint], n: int) -> bool:
    """Whether no two of ``n`` positions share an element.

    That is so if the large terms move by whole periods, and the others keep each position in a stretch of its own.
    """
    stride = prints[0].stride
    if stride <= 0 or any(x.terms is None or x.stride != stride for x in prints):
        return False
    large = [abs(t.factor) for x in prints for t in x.terms or () if estimate(abs(t.factor)) >= estimate(n * stride)]
    period = min(large, key=estimate, default=0)
    if large and (period < n * stride or any(factor % period for factor in large)):
        return False
    lows, highs = zip(*(_stretch(x, n, period) for x in prints), strict=True)
    return bool(max(highs) - min(lows) < stride)


def is_tidy(prints: Sequence[Footprint], n: int) -> bool:
    """For those that are apart: whether the buffer is a dense array with an axis of just these ``n`` positions."""
    period = n * prints[0].stride
    large = [t.factor for x in prints for t in x.terms or () if estimate(abs(t.factor)) >= estimate(period)]
    if any(size % period for size in (fixed_length(prints[0].buffer.size), *large)):
        return False
    return all(x.offset >= 0 and 0 <= low and high < x.stride for x in prints for low, high in [_stretch(x, n, period)])


def _stretch(x: Footprint, n: int, period: int) -> tuple[int, int]:
    """Of the first position, within a period."""
    low = high = x.offset % period if period else x.offset
    for factor, least, most in x.terms or ():
        if estimate(abs(factor)) < estimate(n * x.stride):
            low, high = low + min(factor * least, factor * most), high + max(factor * least, factor * most)
    return low, high


def narrowed(distance: Length, period: int, new_period: int) -> Length:
    """An offset or a stride in a tidy buffer, once its axis is shorter."""

    def moved(n: int) -> int:
        return -moved(-n) if n < 0 else n // period * new_period + n % period

    return Varying({term: moved(factor) for term, factor in terms_of(distance).items()}) + 0
