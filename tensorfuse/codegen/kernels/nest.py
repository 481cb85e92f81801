"""The code of a loop nest.

There are no remainder loops: the last vector of an axis is moved back so that it ends with the axis.
Where doing an element twice would matter, the lanes that have been done already are left out.
"""

from __future__ import annotations

from contextlib import ExitStack
from functools import reduce
from typing import NamedTuple

import numpy as np

from tensorfuse.codegen.builder import Builder, Iteration, Value
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.kernels.elementwise import OPERATIONS, cast, neutral, operation
from tensorfuse.codegen.kernels.frames import Given

#: What is known of a stride: nothing, or its value if that is small. A complex array's parts have a stride of 2.
ANY, NONE, UNIT, PAIR = range(-1, 3)
_STRIP, _BAND = 64, 8  # of a sweep: the vectors whose totals wait, and the rows that are read side by side
Extent = tuple[Value, Value]


class Part(NamedTuple):
    """An ``Expression``, with its operands and its view given by their numbers."""

    op: str
    dtype: str
    operands: tuple[int, ...]
    view: int
    number: bytes


class NestKernel(NamedTuple):
    """Its arguments are the loops' lengths, then each view's buffer, offset and ``ANY`` strides."""

    depth: int
    kept: int  # the loops inside these are reduced
    along: int  # the loop of the vectors, or -1
    lanes: int
    views: tuple[tuple[str, tuple[int, ...]], ...]  # the buffer's dtype, if there is one, and a stride for each loop
    parts: tuple[Part, ...]
    stores: tuple[tuple[Part, int], ...]
    combine: str
    wide: bool  # the total is kept in float64
    once: bool
    swept: bool  # the totals of many vectors wait in memory, so that the operands are read along their rows
    paired: tuple[int, ...]  # the stores whose elements lie between those of the next, so that both are made as one
    single: bool  # one vector is the whole of an inner axis, which so needs no loop
    abreast: int  # the rows whose totals are made side by side

    def write(self, code: Builder, given: Given) -> None:
        _Writer(self, code, given).write()


class _Writer:
    def __init__(self, kernel: NestKernel, code: Builder, given: Given) -> None:
        self.kernel, self.code, self.given = kernel, code, given
        self.lengths = [given.number() for _ in range(kernel.depth)]
        #: For each view, a pointer or a number for the position that the loops have reached; and its strides.
        self.places: list[Value] = []
        self.strides: list[dict[int, Value]] = []
        for dtype, pattern in kernel.views:
            self.places.append(given.buffer().at(given.number(), dtype) if dtype else given.number())
            self.strides.append({k: given.number() for k, kind in enumerate(pattern) if kind == ANY})
        #: How many loops each part must be inside.
        self.levels: list[int] = []
        for part in kernel.parts:
            own = [k + 1 for k, kind in enumerate(kernel.views[part.view][1]) if kind] if part.view >= 0 else []
            self.levels.append(max([0, *own, *(self.levels[i] for i in part.operands)]))
        self.values: dict[int, Value] = {}
        self.fresh: Value | None = None  # the lanes that no earlier vector has covered

    def write(self) -> None:
        kernel, (target, value) = self.kernel, self.kernel.stores[0]
        self.compute(0)
        with ExitStack() as loops:
            for k in range(kernel.kept - (kernel.swept or kernel.abreast > 1)):
                self.enter(loops, k, [])
            if kernel.swept:
                self.sweep(target, value)
            elif kernel.abreast > 1:
                self.rows_abreast(target, value)
            elif kernel.kept < kernel.depth:
                self.store(target, cast(self.total(value, self.nothing(value)), target.dtype))
            else:
                for k, (target, value) in enumerate(kernel.stores):
                    new = self.values[value]
                    if k in kernel.paired:
                        self.store_pairs(target, new, self.values[kernel.stores[k + 1][1]])
                    if k in kernel.paired or k - 1 in kernel.paired:
                        continue
                    if kernel.parts[value].op == "masked":
                        mask = self.values[kernel.parts[value].operands[0]]
                        self.store(target, new, mask if self.fresh is None else mask & self.fresh)
                        continue
                    if kernel.combine or kernel.once:
                        old = self.load(target)
                        new = operation(kernel.combine, old.dtype, old, new) if kernel.combine else new
                        new = new if self.fresh is None else self.fresh.where(new, old)
                    self.store(target, new)

    def sweep(self, target: Part, value: int) -> None:
        """Each total takes its terms in the same order as without a sweep."""
        code, k, nothing = self.code, self.kernel.along, self.nothing(value)
        dtype, lanes, rows = nothing.dtype, nothing.lanes, self.lengths[k + 1]
        totals, (start, stop) = code.alloc("uint8" if dtype == "bool" else dtype, _STRIP * lanes), self.extent(k)
        with code.loop(0, (stop - start + (_STRIP - 1)) / _STRIP) as strip:
            first = strip.index * _STRIP + start
            with code.loop(0, (rows + (_BAND - 1)) / _BAND) as band, ExitStack() as loop:
                low = band.index * _BAND
                high = (low + _BAND).intrinsic("smin", rows)
                vector = self.enter(loop, k, [], (first, (first + _STRIP).intrinsic("smin", stop)))
                slot = totals.at((vector.index - first) * lanes, dtype)
                total = self.total(value, code.unless(low > 0, nothing, lambda: slot.load(dtype, lanes)), (low, high))
                slot.store(total)
                with code.when(high.equals(rows)):
                    self.store(target, cast(total, target.dtype))

    def rows_abreast(self, target: Part, value: int) -> None:
        """They share the loads of what they have in common, and wait for memory together. Past the last, it repeats."""
        code, k, count, nothing = self.code, self.kernel.kept - 1, self.kernel.abreast, self.nothing(value)
        (start, stop), outside, rows = self.extent(k), (self.places, self.values), []
        with code.loop(0, (stop - start + (count - 1)) / count) as group:
            for j in range(count):
                self.move(k, (group.index * count + start + j).intrinsic("smin", stop - 1), *outside)
                rows.append((self.places, self.values))
            with code.loop(*self.extent(k + 1), [nothing] * count) as step:
                position = self.position(k + 1, step.index)
                for j, row in enumerate(rows):
                    self.move(k + 1, position, *row)
                    step.carried[j] = self.with_term(value, step.carried[j])
            for (self.places, self.values), total in zip(rows, step.carried, strict=True):
                self.store(target, cast(self.of_lanes(total), target.dtype))

    def fetch_next_band(self, k: int) -> None:
        for place, strides, (dtype, pattern) in zip(self.places, self.strides, self.kernel.views, strict=True):
            if dtype and pattern[self.kernel.along] == UNIT and k in strides:
                for first in range(0, self.kernel.lanes, 64 // SIZES[dtype]):
                    place.at(strides[k] * _BAND + first, dtype).prefetch()

    def extent(self, k: int) -> Extent:
        """Of a loop, in vectors if it has them."""
        length, lanes = self.lengths[k], self.kernel.lanes if k == self.kernel.along else 1
        if k:
            return self.code.integer(0), (length + (lanes - 1)) / lanes
        return self.vectors(length) if lanes > 1 else (self.given.start, self.given.stop)

    def enter(self, loops: ExitStack, k: int, carried: list[Value], extent: Extent | None = None) -> Iteration:
        if k == self.kernel.along and self.kernel.single:
            self.compute(k + 1)
            return Iteration(self.code.integer(0), carried)
        iteration = loops.enter_context(self.code.loop(*extent or self.extent(k), carried))
        self.move(k, self.position(k, iteration.index), self.places, self.values)
        return iteration

    def position(self, k: int, step: Value) -> Value:
        if k != self.kernel.along or (lanes := self.kernel.lanes) == 1:
            return step
        position = (due := step * lanes).intrinsic("smin", self.lengths[k] - lanes)
        self.fresh = cast(self.code.lane_numbers(lanes), "int32") >= cast(due - position, "int32")
        return position

    def move(self, k: int, position: Value, places: list[Value], values: dict[int, Value]) -> None:
        """Into a loop, from the places and the values that there are just outside it."""
        self.places, self.values = list(places), dict(values)
        for i, (dtype, pattern) in enumerate(self.kernel.views):
            if pattern[k]:
                step = position if pattern[k] == UNIT else position * self.strides[i].get(k, pattern[k])
                self.places[i] = places[i].at(step, dtype) if dtype else places[i] + step
        self.compute(k + 1)

    def vectors(self, length: Value) -> tuple[Value, Value]:
        """The share of the outermost loop, in vectors. One that is moved back goes with the one that it overlaps."""
        lanes, (start, stop, *_) = self.kernel.lanes, self.given
        every = (length + (lanes - 1)) / lanes
        if start.constant == 0:  # it is written into another function, and so is not shared
            return start, every
        return start / lanes, stop.equals(length).where(every, stop / lanes)

    def nothing(self, value: int) -> Value:
        kernel = self.kernel
        dtype = "float64" if kernel.wide else kernel.parts[value].dtype
        return self.code.constant(neutral(kernel.combine, dtype), dtype, kernel.lanes)

    def total(self, value: int, first: Value, extent: Extent | None = None) -> Value:
        """``extent`` is that of the outermost loop that is reduced."""
        kernel = self.kernel

        def from_loop(k: int, total: Value) -> Value:
            if k == kernel.depth:
                return self.with_term(value, total)
            with ExitStack() as loop:
                iteration = self.enter(loop, k, [total], extent if k == kernel.kept else None)
                if kernel.swept and k == kernel.kept:
                    self.fetch_next_band(k)
                iteration.carried = [from_loop(k + 1, iteration.carried[0])]
            return iteration.carried[0]

        total = from_loop(kernel.kept, first)
        return self.of_lanes(total) if kernel.along >= kernel.kept else total

    def with_term(self, value: int, total: Value) -> Value:
        kernel, term = self.kernel, cast(self.values[value], total.dtype).spread(self.kernel.lanes)
        if kernel.along >= kernel.kept and self.fresh:
            term = self.fresh.where(term, self.nothing(value))
        # A maximum tests its first operand for NaN, which the next step then need not wait for.
        return OPERATIONS[kernel.combine](term, total)

    def of_lanes(self, total: Value) -> Value:
        combine = OPERATIONS[self.kernel.combine]
        while total.lanes > 2 and total.lanes % 2 == 0:
            half = total.lanes // 2
            total = combine(total.shuffled(range(half)), total.shuffled(range(half, 2 * half)))
        return reduce(combine, map(total.lane, range(total.lanes)))

    def compute(self, level: int) -> None:
        for i, part in enumerate(self.kernel.parts):
            if self.levels[i] == level:
                self.values[i] = self.value(part)

    def value(self, part: Part) -> Value:
        code, operands = self.code, [self.values[i] for i in part.operands]
        if part.op == "number":
            held = "uint16" if part.dtype == "bfloat16" else part.dtype
            return code.constant(np.frombuffer(part.number, held).item(), part.dtype)
        if part.op == "index":
            place, stride = self.places[part.view], self.lane_stride(part)
            return place if stride is None else place + code.lane_numbers(self.kernel.lanes) * stride
        if part.op == "load":
            return self.load(part)
        return operation(part.op, part.dtype, *operands)

    def lane_stride(self, part: Part) -> Value | int | None:
        along = self.kernel.along
        kind = self.kernel.views[part.view][1][along] if along >= 0 else NONE
        return self.strides[part.view][along] if kind == ANY else kind or None

    def pointers(self, part: Part) -> tuple[list[Value], int]:
        """One pointer to so many elements, or a pointer for each lane."""
        place, stride, lanes = self.places[part.view], self.lane_stride(part), self.kernel.lanes
        shift = self.values[part.operands[0]] if part.operands else None
        if shift is not None and shift.lanes == 1:
            place, shift = place.at(shift, part.dtype), None
        if shift is None and stride in (None, UNIT):
            return [place], 1 if stride is None else lanes
        found = [place]
        for _ in range(lanes - 1):
            found.append(place if stride is None else found[-1].at(stride, part.dtype))
        return [p if shift is None else p.at(shift.lane(k), part.dtype) for k, p in enumerate(found)], 1

    def load(self, part: Part) -> Value:
        if not part.operands and isinstance(stride := self.lane_stride(part), int) and stride > UNIT:
            return self.spaced(part, stride)
        pointers, lanes = self.pointers(part)
        return self.code.pack([pointer.load(part.dtype, lanes) for pointer in pointers])

    def spaced(self, part: Part, stride: int) -> Value:
        """Picked from whole vectors. The last is moved back, so that nothing is read beyond the last element."""
        n, place = self.kernel.lanes, self.places[part.view]
        found, order = place.load(part.dtype, n), [min(k * stride, n - 1) for k in range(n)]
        for due in range(n, (n - 1) * stride + 1, n):
            start = min(due, (n - 1) * stride + 1 - n)
            order = [n + k * stride - start if 0 <= k * stride - due < n else i for k, i in enumerate(order)]
            found, order = found.shuffled(order, place.at(start, part.dtype).load(part.dtype, n)), list(range(n))
        return found

    def store_pairs(self, part: Part, first: Value, second: Value) -> None:
        n = self.kernel.lanes
        order = [k + half for k in range(n) for half in (0, n)]
        self.places[part.view].store(first.spread(n).shuffled(order, second.spread(n)))

    def store(self, part: Part, value: Value, mask: Value | None = None) -> None:
        pointers, lanes = self.pointers(part)

        def share(x: Value, k: int) -> Value:
            return x.spread(lanes) if len(pointers) == 1 else x.lane(k)

        for k, pointer in enumerate(pointers):
            pointer.store(share(value, k), None if mask is None else share(mask, k))
