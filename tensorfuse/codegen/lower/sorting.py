"""Sorting and selection along the last axis, with NaN last; and the positions of true elements.

Short rows are ordered here, by counting. Long ones go to NumPy's vector code, with threads sharing the rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tensorfuse.codegen import arrays
from tensorfuse.codegen.arrays import Array, Expression, apply, constant, empty, positions, require, shifted
from tensorfuse.codegen.builder import Builder, Value
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.kernels.elementwise import cast
from tensorfuse.codegen.kernels.frames import Given
from tensorfuse.codegen.lengths import Length, fixed, fixed_length, varies
from tensorfuse.codegen.lower import host
from tensorfuse.codegen.lower.graphs import Lowering
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.steps import Call
from tensorfuse.graph import hints
from tensorfuse.graph.variable import Apply

MOST_BEST = 32


class BestKernel(NamedTuple):
    """The positions of each row's first few elements in order, or with ``largest`` of its last few, from the end.

    It keeps the best so far, and looks closely only at a vector that has a better one.
    """

    dtype: str
    lanes: int
    largest: bool

    def write(self, code: Builder, given: Given) -> None:
        rows, result, n, k = given.buffer(), given.buffer(), given.number(), given.number()
        keys, lanes = code.alloc(self.dtype, MOST_BEST), self.lanes
        with code.loop(given.start, given.stop) as step:
            row, places = rows.at(step.index * n, self.dtype), result.at(step.index * k)

            def insert(seen: Value, slot: Value) -> None:
                position = n - 1 - seen if self.largest else seen
                self._insert(code, keys, places, row.at(position, self.dtype).load(self.dtype), position, slot, k)

            with code.loop(0, k) as first:
                insert(first.index, first.index)
            with code.loop(0, (n - k + (lanes - 1)) / lanes) as vector:
                due = k + vector.index * lanes
                seen = due.intrinsic("smin", n - lanes)
                values = row.at(n - lanes - seen if self.largest else seen, self.dtype).load(self.dtype, lanes)
                with code.when(self._beats(values, keys.at(k - 1, self.dtype).load(self.dtype)).any()):
                    with code.loop(due, seen + lanes) as each:
                        insert(each.index, k)

    def _beats(self, x: Value, y: Value) -> Value:
        return _precedes(y, x) if self.largest else _precedes(x, y)

    def _insert(
        self, code: Builder, keys: Value, places: Value, x: Value, position: Value, end: Value, k: Value
    ) -> None:
        """Among the first ``end``, which are in order. No more than ``k`` are kept."""
        with code.loop(0, end + 1) as step:
            slot = end - step.index
            before = (slot > 0).where(slot - 1, 0)
            key, place = keys.at(before, self.dtype).load(self.dtype), places.at(before).load()
            moves = (slot > 0) & self._beats(x, key)
            with code.when(slot < k):
                keys.at(slot, self.dtype).store(moves.where(key, x))
                places.at(slot).store(moves.where(place, position))
            step.until = moves.equals(0)


class NonzeroKernel(NamedTuple):
    """A table has the true positions of each pattern of eight flags, and their count. All eight places are stored, and
    the next group overwrites the spare ones; so the last few are stored one by one. Empty stretches are passed over."""

    def write(self, code: Builder, given: Given) -> None:
        mask, table, result = given.buffer(), given.buffer(), given.buffer()
        n, count = given.number(), given.number()
        with code.when((n > 0) & (count > 0)), code.loop(0, (n + 63) / 64, [code.integer(0)]) as block:
            first, (found,) = block.index * 64, block.carried
            end = (first + 64).intrinsic("smin", n)
            is_whole = (end - first).equals(64)
            has_any = code.unless(is_whole, is_whole.like(1), lambda: mask.at(first, "bool").load("bool", 64).any())
            has_room = is_whole & (found + 64 <= count)

            def in_groups() -> Value:
                with code.loop(0, code.integer(8), [found]) as group:
                    start = first + group.index * 8
                    row = table.at(_as_bits(mask.at(start, "bool").load("uint64")) * 9, "uint8")
                    result.at(group.carried[0]).store(cast(row.load("uint8", 8), "int64") + start)
                    group.carried = [group.carried[0] + cast(row.at(8, "uint8").load("uint8"), "int64")]
                return group.carried[0]

            def one_by_one() -> Value:
                with code.loop(first, end, [found]) as step:
                    (k,) = step.carried
                    result.at(k).store(step.index)
                    step.carried = [k + cast(mask.at(step.index, "bool").load("bool"), "int64")]
                    step.until = step.carried[0] >= count
                return step.carried[0]

            so_far = code.unless(has_any & has_room, found, in_groups)
            block.carried = [code.unless(has_any & has_room.equals(0), so_far, one_by_one)]
            block.until = block.carried[0] >= count


def _as_bits(flags: Value) -> Value:
    """A bit for each byte that is not 0. The product moves each to its place in the top byte."""
    ones = 0x0101010101010101
    lowest = (((flags & 0x7F * ones) + 0x7F * ones | flags) >> 7) & ones
    return cast((lowest * 0x0102040810204080) >> 56, "int64")


@cache
def _patterns() -> hints.Array:
    flags = np.unpackbits(np.arange(256, dtype="uint8")[:, None], 1, bitorder="little")
    return np.column_stack([np.argsort(1 - flags, kind="stable"), flags.sum(1)]).astype("uint8")


def _precedes(a: Value, b: Value) -> Value:
    return (a < b) | b.differs(b) & a.equals(a) if a.is_float else a < b


def nonzero(steps: Steps, mask: Array, count: Length) -> Array:
    source, target = steps.buffer(mask), steps.buffer(result := empty((count,), "int64"))
    table = steps.buffer(constant(_patterns()))
    arguments, reads = (source, table, target, mask.size, count), {source, table}
    steps.items.append(Call(NonzeroKernel(), arguments, 1, mask.size, False, reads, {target}, steps.lines, 50))
    return result


def _is_short(steps: Steps, x: Array, for_positions: bool) -> bool:
    most = steps.schedule.short_row * (2 if for_positions else 1)  # NumPy is slower to find those
    return not varies(*x.shape) and (fixed_length(x.shape[-1]) <= most or not x.size)


def _in_order(steps: Steps, x: Array, values: Array | None = None) -> Array:
    """The ``values``, by default the positions, in the order of ``x``. Each goes after all that come before it."""
    rank = len(x.shape)
    values = positions(x.shape, rank - 1) if values is None else values
    if not x.size:
        return values
    x = steps.strided(x)
    own, other = x.transposed([*range(rank), "x"]), x.transposed([*range(rank - 1), "x", rank - 1])
    is_earlier = apply("lt", "bool", positions(other.shape, rank), positions(own.shape, rank - 1))
    if x.dtype[0] == "f":
        own_is_nan, other_is_number = apply("neq", "bool", own, own), apply("eq", "bool", other, other)
        ties = apply("or", "bool", apply("le", "bool", other, own), own_is_nan)
        wins = apply("and", "bool", ties, apply("and", "bool", apply("neq", "bool", other, own), other_is_number))
    else:
        own, other = (arrays.cast(y, "uint8") if y.dtype == "bool" else y for y in (own, other))
        ties, wins = apply("le", "bool", other, own), apply("lt", "bool", other, own)
    is_before = apply("or", "bool", wins, apply("and", "bool", ties, is_earlier))
    places = arrays.cast(steps.reduced("add", arrays.cast(is_before, "int32"), [rank]), "int64")
    steps.assign(_taken(steps, result := empty(x.shape, values.dtype), places), values, ordered=(rank - 1,))
    return result


def _taken(steps: Steps, x: Array, order: Array) -> Array:
    """The elements at these positions of the last axis, which are in range."""
    x, rank = steps.dense(x), len(x.shape)
    starts = x.restrided(order.shape, lambda old: (*old[:-1], 0)).element
    return Array(
        order.shape, Expression("load", x.dtype, shifted(starts.operands, order.element, 1, rank), starts.view)
    )


def _by_numpy(t: Lowering, node: Apply, x: Array, others: Sequence[Array], result: Array) -> Array:
    host.call(t.steps, node, [x, *others], [result], len(x.shape) > 1 and bool(x.size))
    return result


def argsort(t: Lowering, node: Apply, x: Array) -> Array:
    return _in_order(t.steps, x) if _is_short(t.steps, x, True) else _by_numpy(t, node, x, [], empty(x.shape, "int64"))


def sort(t: Lowering, node: Apply, x: Array) -> Array:
    if _is_short(t.steps, x, False) and (t.in_loop or x.dtype == "bool" or not x.size):
        return _in_order(t.steps, x := t.steps.strided(x), x)
    return _by_numpy(t, node, copy := t.steps.stored(x), [], copy)


def ranked(t: Lowering, node: Apply, x: Array, start: Array, length: Array) -> Array:
    steps, op, first, (count,) = t.steps, node.op, t.known(node.inputs[1]), t.sizes(node.inputs[2:])
    n, last, lanes = x.shape[-1], len(x.shape) - 1, 2 * t.schedule.vector_bytes // SIZES[x.dtype]
    result = empty((*x.shape[:-1], count), node.out.dtype)
    if 0 in result.shape:
        return result
    if first is None or varies(first, count, *x.shape):
        return _by_numpy(t, node, x, [start, length], result)
    n, count, first = fixed([n, count, n - first - count if op.from_end else first])
    require(first >= 0 and first + count <= n)
    largest = n - first < first + count
    k = n - first if largest else first + count
    if k <= MOST_BEST and n >= lanes + steps.schedule.sparse_best * k and x.dtype != "bool":
        x, best = steps.dense(x), empty((*x.shape[:-1], k), "int64")
        rows, target = steps.buffer(x), steps.buffer(best)
        kernel, size = BestKernel(x.dtype, lanes, largest), fixed_length(x.size)
        steps.items.append(
            Call(kernel, (rows, target, n, k), size // n, size // 4, True, {rows}, {target}, steps.lines)
        )
        order = best.window(last, k - 1, count, -1) if largest else best.window(last, first, count)
    elif _is_short(steps, x, op.positions) and (op.positions or t.in_loop):
        x = steps.strided(x)
        return _in_order(steps, x, None if op.positions else x).window(last, first, count)
    else:
        return _by_numpy(t, node, x, [start, length], result)
    return order if op.positions else steps.stored(_taken(steps, x, order))
