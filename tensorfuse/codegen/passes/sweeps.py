"""A loop over time as sweeps along the rows of its arrays; and how far each sweep must lag behind those before it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tensorfuse.codegen.arrays import Array, Buffer, Expression, View, rewritten
from tensorfuse.codegen.lengths import (
    Index,
    Length,
    at_most,
    estimate,
    fixed,
    fixed_length,
    product,
    substituted,
    varies,
)
from tensorfuse.codegen.passes.footprints import loads_of
from tensorfuse.codegen.passes.sharing import ends_of
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.steps import Check, Nest, Repeat, Store, Swap


class Sweep(NamedTuple):
    """A nest whose first axis has the rows from ``first`` on. ``reaches``: how far from those it touches a buffer."""

    nest: Nest
    first: int
    reaches: Sequence[tuple[Buffer, int]]


class _Rows(NamedTuple):
    """Of a buffer."""

    length: int
    first: int


def without_swaps(loop: Repeat, counter: Length) -> tuple[list[Nest | Check], int] | None:
    """So many steps, from ``counter`` times that on, that each buffer has its own memory again; and their count."""
    holders, steps = dict[Buffer, Buffer](), list[tuple[Nest | Check, dict[Buffer, Buffer], int]]()
    for period in range(1, 5):
        for step in loop.body:
            if isinstance(step, Swap):
                one, other = (holders.get(b, b) for b in (step.one, step.other))
                holders = holders | {step.one: other, step.other: one}
            elif isinstance(step, (Nest, Check)):
                steps.append((step, holders, period - 1))
            else:
                return None
        if all(a is b for a, b in holders.items()):
            return [moved(step, names, loop.counter, counter * period + k) for step, names, k in steps], period
    return None


def moved(step: Nest | Check, names: Mapping[Buffer, Buffer], index: Index, value: Length) -> Nest | Check:
    """With other buffers, and a value in the place of an index."""
    if isinstance(step, Check):
        old = step.condition
        return Check(
            names.get(old, old) if isinstance(old, Buffer) else tuple(substituted(n, index, value) for n in old)
        )

    def leaf(x: Expression, view: View, operands: list[Expression]) -> Expression:
        buffer, offset = view.buffer and names.get(view.buffer, view.buffer), substituted(view.offset, index, value)
        return Expression(x.op, x.dtype, operands, View(buffer, offset, view.strides))

    return replace(step, stores=[Store(rewritten(target, leaf), rewritten(y, leaf)) for target, y in step.stores])


def as_sweeps(schedule: Schedule, nests: Sequence[Nest], written: set[Buffer]) -> dict[Nest, Sweep] | None:
    """Rows lie along the outermost axis of the largest, and the others follow from the buffers that they share."""
    largest = max(nests, key=_size)
    view = Array(largest.shape, largest.stores[0].target).view
    strides = [stride for stride, n in zip(fixed(view.strides), largest.shape, strict=True) if n != 1]
    if view.buffer is None or not strides or at_most(length := max(strides, key=estimate), 0):
        return None
    rows, found = {view.buffer: _Rows(length, 0)}, dict[Nest, Sweep]()
    while ready := [x for x in nests if x not in found and not rows.keys().isdisjoint(x.reads | x.writes)]:
        nest = max(ready, key=_size)  # one that has a single row cannot tell how long a new buffer's are
        if (sweep := _sweep(nest, written, rows)) is None:
            return None
        found[nest] = sweep
    is_near = all(abs(reach) <= schedule.most_shift for x in found.values() for _, reach in x.reaches)
    return found if is_near and len(found) == len(nests) else None


def _size(nest: Nest) -> int:
    return estimate(product(nest.shape))


def _sweep(nest: Nest, written: set[Buffer], rows: dict[Buffer, _Rows]) -> Sweep | None:
    """It adds to ``rows`` the buffers that are new."""
    loads = [(x, view, b) for x, view, b in loads_of(nest) if b in written]
    if any(x.operands or varies(view.offset, b.size) for x, view, b in loads):
        return None
    _, known, buffer = min(loads, key=lambda load: (load[2] not in rows, load[2] not in nest.writes))
    along = [k for k, n in enumerate(nest.shape) if n != 1 and known.strides[k] == rows[buffer].length]
    order = [along[0] if along else "x", *(k for k in range(len(nest.shape)) if k not in along[:1])]
    turned = [[Array(nest.shape, x).transposed(order) for x in store] for store in nest.stores]
    nest = replace(nest, shape=turned[0][0].shape, stores=[Store(a.element, b.element) for a, b in turned])
    first, reaches = rows[buffer].first + fixed_length(known.offset) // rows[buffer].length, []
    for _, view, b in loads_of(nest):
        if b not in written:
            continue
        offset, length = fixed_length(view.offset), fixed_length(view.strides[0] if along else b.size)
        if b not in rows and at_most(1, length):
            rows[b] = _Rows(length, first - offset // length)
        if b not in rows or along and length != rows[b].length:
            return None
        row, ends = offset // rows[b].length, ends_of(view._replace(strides=view.strides[1:]), nest.shape[1:])
        if ends is None or any(fixed_length(end) // rows[b].length != row for end in ends):
            return None
        distance = rows[b].first + row - first
        if distance != (reach := estimate(distance)):
            return None
        reaches.append((b, reach))
    return Sweep(nest, first, reaches)


def lags_of(sweeps: Sequence[Sweep]) -> tuple[list[int], int]:
    """In rows: of each behind the start of its step, and of a step behind the one before."""
    lags: list[int] = []
    for sweep in sweeps:
        lags.append(max((lag + n for x, lag in zip(sweeps, lags, strict=False) for n in _clashes(x, sweep)), default=0))
    pairs = list(zip(sweeps, lags, strict=True))
    return lags, max([1, *(a + n - b for x, a in pairs for y, b in pairs for n in _clashes(x, y))])


def _clashes(one: Sweep, other: Sweep) -> Iterator[int]:
    """How far apart they are when both touch a row that either writes."""
    changed = one.nest.writes | other.nest.writes
    return (abs(m - n) for a, m in one.reaches for b, n in other.reaches if a is b and a in changed)
