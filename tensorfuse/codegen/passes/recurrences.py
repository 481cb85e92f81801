"""A loop whose steps wait for one another, each with a sum one term longer or shorter, as in ``a[i, :i] @ x[:i]``.

A group of steps has most of its terms in common, and changes none of those. So the first step of the group multiplies
them for all, in one product that threads and tiles can share, and each step adds the few terms that are its own.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tensorfuse.codegen.arrays import Array, Buffer, Expression, View, apply, empty, number, scalar
from tensorfuse.codegen.lengths import Index, Length, at_most, estimate, substituted, terms_of, varies
from tensorfuse.codegen.lower import products
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.passes.sharing import accesses_of, ends_of, independent, with_loops_replaced
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.steps import Block, Branch, Nest, Repeat, Step


class _Sum(NamedTuple):
    """``result = row @ shared``, each a matrix. A term has the same place in ``shared`` in every step."""

    result: Array
    row: Array
    shared: Array
    grows: bool
    keeps_end: bool  # its last term stays, and not its first


def in_groups(schedule: Schedule, block: Block, others: Block) -> Block:
    return with_loops_replaced(partial(_grouped, schedule), block, others)


def _grouped(schedule: Schedule, loop: Repeat, users: Counter[Buffer]) -> Block | None:
    if loop.stop is not None or estimate(loop.count) < 4 * schedule.least_group:
        return None
    kept = list(loop.kept)
    body = [new for step in loop.body for new in _in_two_parts(schedule, loop, step, kept) or [step]]
    if kept == loop.kept or independent(loop, users) is not None:  # then threads share the steps themselves
        return None
    return [replace(loop, body=body, kept=kept)]


def _in_two_parts(schedule: Schedule, loop: Repeat, nest: Step, kept: list[Buffer]) -> Block | None:
    if not isinstance(nest, Nest) or (found := _as_sum(loop.counter, nest)) is None:
        return None
    (k, n), count, i = found.shared.shape, estimate(loop.count), loop.counter.value
    if count * estimate(k * n) < schedule.long_recurrence or estimate(k) < 2 * schedule.least_group:
        return None
    size = schedule.least_group * min(max(count // (12 * schedule.least_group), 1), 4)
    steps, making = Steps(schedule, nest.lines), Steps(schedule, nest.lines)
    start = apply("sub", "int64", scalar(i), apply("mod", "int64", scalar(i), number(size, "int64")))
    first = steps.let(start, [0, i - size + 1], [i], count // 2)
    end = apply("minimum", "int64", scalar(first + size - 1), scalar(loop.count - 1))
    last = steps.let(end, [i], [loop.count - 1, first + size - 1], count // 2 + size - 1)

    common = substituted(k, loop.counter, first if found.grows else last)
    own = k - common
    common_at, own_at = (own, 0) if found.keeps_end else (0, common)
    rows = _stacked(found.row.window(1, common_at, common), loop.counter, first, last)
    shared = found.shared.window(0, common_at, common)
    if not _is_left_alone(loop, rows) or not _is_left_alone(loop, shared):
        return None
    table = empty((size, n), rows.dtype)
    making.assign(table.window(0, 0, rows.shape[0]), products.matmul(making, rows, shared))
    steps.items.append(Branch((first - i,), making.items, []))
    rest = products.matmul(steps, found.row.window(1, own_at, own), found.shared.window(0, own_at, own))
    steps.assign(found.result, apply("add", rows.dtype, table.window(0, i - first, 1), rest))
    kept.append(steps.buffer(table))
    return steps.items


def _as_sum(counter: Index, nest: Nest) -> _Sum | None:
    target, value = nest.stores[0]
    loads = [x for x in value.operands if x.op == "load" and x.view and not x.operands]
    if nest.combine != "add" or value.op != "mul" or value.dtype not in ("float32", "float64") or len(loads) != 2:
        return None
    long = [axis for axis, n in enumerate(nest.shape) if n != 1]
    inner, outer = ([axis for axis in long if (axis in nest.reduced) == is_summed] for is_summed in (True, False))
    if len(inner) != 1 or len(outer) > 1 or varies(*(nest.shape[axis] for axis in outer)):
        return None
    slope, whole = _slope(counter, k := nest.shape[inner[0]]), [Array(nest.shape, x) for x in (target, *loads)]
    if slope not in (1, -1) or not at_most(0, k) or any(varies(*x.view.strides) for x in whole):
        return None
    result, *operands = (x.transposed([*inner, *(outer or "x")]) for x in whole)
    for row, shared in (operands, operands[::-1]):
        move, step = _slope(counter, shared.view.offset), shared.view.strides[0]
        if move in (0, -slope * step) and not row.view.strides[1] and _slope(counter, row.view.offset) is not None:
            row = row.window(1, 0, 1).transposed([1, 0])
            return _Sum(Array((1, shared.shape[1]), result.element), row, shared, slope > 0, move != 0)
    return None


def _slope(counter: Index, n: Length) -> int | None:
    """How much it changes from one step to the next, if that is fixed."""
    terms = terms_of(n)
    is_even = all(term == (counter,) or all(index.age < counter.age for index in term) for term in terms)
    return terms.get((counter,), 0) if is_even else None


def _stacked(row: Array, counter: Index, first: Length, last: Length) -> Array:
    """The rows of those steps."""
    buffer, offset, (_, step) = row.view
    view = View(buffer, substituted(offset, counter, first), (terms_of(offset).get((counter,), 0), step))
    return Array((last - first + 1, row.shape[1]), Expression("load", row.dtype, view=view))


def _is_left_alone(loop: Repeat, x: Array) -> bool:
    """Whether all that a step writes into its buffer lies before it or after it."""
    assert x.view.buffer is not None
    if x.view.buffer not in loop.writes:
        return True
    writes = [each and each.ends for each in accesses_of(loop.body, x.view.buffer) if each is None or each.is_write]
    read = ends_of(x.view, x.shape)
    return all(read and ends and (at_most(ends[1] + 1, read[0]) or at_most(read[1] + 1, ends[0])) for ends in writes)
