"""Do runs of large steps a strip at a time, so that what passes between them stays in a cache.

So a product's bias and activation follow each strip of its rows, attention's scores are never whole, and a loop over
time or over columns takes a few rows through all of its steps. The strips follow from the shapes alone.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Set
from dataclasses import replace

from tensorfuse.codegen.arrays import Array, Buffer, Expression, View, number, replaced, rewritten
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.kernels.elementwise import neutral
from tensorfuse.codegen.lengths import Index, Length, estimate, fixed_length, in_pieces, product
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.passes.footprints import is_tidy, narrowed
from tensorfuse.codegen.passes.runs import Run, gathered
from tensorfuse.codegen.passes.sharing import work_of
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.steps import Block, Lines, Nest, Repeat, Step, Store, renamed, touched_by, with_blocks, within


def in_strips(schedule: Schedule, block: Block, outside: Set[Buffer]) -> Block:
    """``outside`` are the buffers that other steps than these may read."""
    users = Counter(b for step in block for b in step.reads | step.writes)
    readers = Counter(b for step in block for b in step.reads)
    done, k, block = list[Step](), 0, list(block)
    while k < len(block):
        found = gathered(schedule, block, k)
        if found is not None and (size := _strip_size(schedule, found[1])):
            before, run, after = found
            inside = Counter(b for step in run.steps for b in step.reads | step.writes)
            read_inside = Counter(b for step in run.steps for b in step.reads)
            later = {b for b in inside if b in outside or not b.is_temporary or readers[b] > read_inside[b]}
            done += before + _Strips(run, size, {b for b in inside if users[b] == inside[b]} - later, later).steps()
            k += len(before) + len(run.steps)
            block[k : k + len(after)] = after
            continue
        step, k = block[k], k + 1
        shared = {b for b in step.reads | step.writes if users[b] > 1 or b in outside}
        done.append(with_blocks(step, lambda inner: in_strips(schedule, inner, shared | touched_by(step))))  # noqa: B023
    return done


def _strip_size(schedule: Schedule, run: Run) -> int:
    """In positions; or 0 if strips are not worth making."""
    n, room = estimate(run.n), schedule.strip_bytes
    if run.loops:
        if work_of(schedule, run.loops) < schedule.long_loop:
            return 0
    elif run.saved_bytes() < schedule.large_run:
        return 0
    nests = [nest for nest in within(run.loops or run.steps) if isinstance(nest, Nest) and nest in run.cuts]
    least = -(-schedule.least_strip * n // max((estimate(product(nest.shape)) for nest in nests), default=n))
    for b, (x, *_) in run.prints.items():
        if 0 < estimate(x.stride) * n < estimate(b.size) // 2:  # the strip lies in many stretches
            least = max(least, min(schedule.least_stretch // (estimate(x.stride) * SIZES[b.dtype]), n // 4))
    for nest, cut in run.cuts.items():
        if nest.stack is not None and cut.axis >= nest.stack:
            others = nest.reduced if cut.axis in nest.reduced else range(nest.stack, nest.reduced[0])
            rows = estimate(product(nest.shape[axis] for axis in others)) // n
            least = max(least, -(-schedule.strip_rows // rows))
        elif cut.axis in nest.reduced:  # adding to the total is to cost far less than making it
            terms = estimate(product(nest.shape[axis] for axis in nest.reduced)) // n
            least = max(least, -(-4 // terms))
    size = max(min(room // max(sum(map(run.bytes_of, run.prints)), 1), n // schedule.many_strips), least)
    if not isinstance(run.n, int) or size < 4:
        return size if n >= 2 * size else 0
    whole = [m for m in range(size, min(size + size // 2, size + 512)) if not n % m]  # no last strip of its own
    size = max(whole, key=lambda m: m & -m) if whole else size + -size % (16 if size > 32 else 1)
    return size if n >= (4 if run.loops else 2) * size else 0


class _Strips:
    """``local`` buffers are the run's alone, and ``later`` ones may be read after it."""

    def __init__(self, run: Run, size: int, local: set[Buffer], later: set[Buffer]) -> None:
        self.run, self.schedule, self.local, self.later = run, run.schedule, local, later
        self.count, self.size, self.rest = in_pieces(run.n, size)
        #: Totals are made in parts, each of so many strips.
        self.each = max(self.count // self.schedule.reduction_parts, 1) if run.totals else 1
        # The last strip comes after the others. It is no shorter than they are, and leaves what is uniform behind.
        takes_one = isinstance(self.rest, int) if self.rest else not later.isdisjoint(run.uniform)
        self.parts = (self.count - takes_one) // self.each
        self.rest = run.n - self.parts * self.each * self.size
        self.partials = {b: Buffer(b.dtype, (self.parts + 1) * b.size) for b in run.totals}
        self.lines: Lines = frozenset().union(*(nest.lines for nest in run.cuts))

    def steps(self) -> Block:
        run, steps, count = self.run, Steps(self.schedule, self.lines), self.parts + bool(self.rest)
        partials = {b: Array.of(x, (self.parts + 1, b.size)).window(0, 0, count) for b, x in self.partials.items()}
        for total, partial in partials.items():
            steps.assign(partial, number(neutral(run.totals[total], total.dtype), total.dtype).stretched(partial.shape))
        part, strip = (Index([0], [n - 1], estimate(n) // 2) for n in (self.parts, self.each))
        start = part.value * self.each + (strip.value if self.each > 1 else 0)
        body, kept = self._strip(start * self.size, self.size, part.value, False)
        # If one position is too large, the next axis is cut too. Threads then take the one with enough strips.
        is_large = estimate(self.size) == 1 and sum(map(run.bytes_of, run.prints)) > 2 * self.schedule.strip_bytes
        if is_large:
            body = in_strips(self.schedule, body, set(kept))
        if self.each > 1:
            body = [Repeat(strip, self.each, body, None, kept, self.lines, is_strips=True)]
        is_apart = not is_large or self.parts >= self.schedule.few_steps
        if self.parts and self.size > 0:
            steps.items.append(
                Repeat(part, self.parts, body, None, kept, self.lines, is_apart=is_apart, is_strips=True)
            )
        if self.rest:
            body, kept = self._strip(run.n - self.rest, self.rest, self.parts, True)
            steps.items += in_strips(self.schedule, body, set(kept)) if is_large and self.rest == 1 else body
        for total, partial in partials.items():
            steps.total_into(Array.of(total, (total.size,)), run.totals[total], partial, [0])
        return steps.items

    def _strip(self, start: Length, size: int, part: Length, is_last: bool) -> tuple[Block, list[Buffer]]:
        """Its steps, and the buffers that they write and that are not their own."""
        run, steps, own, copies = self.run, Steps(self.schedule, self.lines), dict[Buffer, Buffer](), []
        ordered = sorted(run.written, key=lambda b: b.age)
        periods: dict[Buffer, tuple[int, int]] = {}
        for b in ordered:
            if b in run.uniform or b in run.totals:
                own[b] = Buffer(b.dtype, b.size)
                if b in run.uniform and b not in self.local:
                    copies.append((Array.of(b, (b.size,)), Array.of(own[b], (b.size,)), is_last and b in self.later))
            elif b in run.swapped or b in self.local and is_tidy(run.prints[b], run.n):
                stride = run.prints[b][0].stride
                periods[b], outer = (run.n * stride, size * stride), fixed_length(b.size) // (run.n * stride)
                own[b] = Buffer(b.dtype, outer * size * stride)
                if b not in self.local:
                    whole = Array.of(b, (outer, run.n, stride)).window(1, start, size)
                    copies.append((whole, Array.of(own[b], whole.shape), b in self.later))
        for b in run.swapped:
            own[b].partners = [own[each] for each in b.partners if each in run.swapped]

        def nest_in_strip(nest: Nest) -> Nest:
            cut = run.cuts.get(nest)

            def leaf(x: Expression, view: View, operands: list[Expression]) -> Expression:
                buffer, offset, strides = view
                if buffer in periods:
                    offset, *moved = (narrowed(n, *periods[buffer]) for n in (offset, *strides))
                    strides, operands = tuple(moved), [_narrowed_shift(y, *periods[buffer]) for y in operands]
                elif cut is not None:
                    offset += start * strides[cut.axis] * cut.scale
                return Expression(x.op, x.dtype, operands, View(buffer and own.get(buffer, buffer), offset, strides))

            shape = nest.shape if cut is None else replaced(nest.shape, cut.axis, size * cut.scale)
            stores = [Store(rewritten(target, leaf), rewritten(value, leaf)) for target, value in nest.stores]
            return replace(nest, shape=shape, stores=stores, splits=nest.splits and is_last)

        for outer_array, inner, _ in copies:
            steps.assign(inner, outer_array)
        steps.items += renamed(run.steps, own, nest_in_strip)
        for outer_array, inner, is_wanted in copies:
            if is_wanted:
                steps.assign(outer_array, inner)
        for b, partial in self.partials.items():
            target = Array.of(partial, (self.parts + 1, b.size)).pick(part)
            steps.assign(target, Array.of(own[b], (b.size,)), run.totals[b])
        written = set[Buffer]().union(*(step.writes for step in steps.items))
        return steps.items, sorted(written.difference(own.values()), key=lambda b: b.age)


def _narrowed_shift(x: Expression, period: int, new_period: int) -> Expression:
    """Of the form that ``footprints`` has read."""
    if x.op == "add":
        return Expression(x.op, x.dtype, [_narrowed_shift(y, period, new_period) for y in x.operands])
    if x.op != "mul" or (view := x.operands[1].view) is None:
        return x
    stride = Expression("index", "int64", view=view._replace(offset=narrowed(view.offset, period, new_period)))
    return Expression(x.op, x.dtype, [x.operands[0], stride])
