"""Tile a stencil over time: take a few rows through many steps while they are in a cache.

Each thread has a band of rows, down which a wave passes, with each sweep some rows behind the one before. So a band
narrows from step to step, and the gaps between bands are filled afterwards. Every element is computed as it would be.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tensorfuse.codegen.arrays import Array, Buffer
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.lengths import Index, Length, at_most, estimate, fixed_length, varies
from tensorfuse.codegen.lower.counters import chosen
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.passes.footprints import loads_of
from tensorfuse.codegen.passes.sharing import users_of, with_loops_replaced, work_of
from tensorfuse.codegen.passes.sweeps import Sweep, as_sweeps, lags_of, moved, without_swaps
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.steps import Block, Check, Nest, Repeat, Step, Store

#: From a sweep's lag, the rows that it takes.
Reach = Callable[[Steps, Length], tuple[Length, Length]]


def in_waves(schedule: Schedule, block: Block, others: Block) -> Block:
    return with_loops_replaced(partial(_tiled, schedule), block, others)


def _tiled(schedule: Schedule, loop: Repeat, users: Counter[Buffer]) -> Block | None:
    touched = loop.reads | loop.writes
    if loop.stop is not None or loop.is_strips or varies(loop.count, *(b.size for b in touched)):
        return None
    if work_of(schedule, [loop]) < schedule.long_evolution:
        return None
    time = Index([0], [loop.count], 0)
    if (found := without_swaps(loop, time.value)) is None:
        return None
    body, period = found
    own, nests = _made_anew(schedule, loop, users), [step for step in body if isinstance(step, Nest)]
    written, large = loop.writes - own, [nest for nest in nests if own.isdisjoint(nest.writes)]
    if not all(map(_is_regular, nests)) or any(written & step.reads for step in body if isinstance(step, Check)):
        return None
    if not large or (sweeps := as_sweeps(schedule, large, written)) is None:
        return None
    waves = _Waves(schedule, loop, [sweeps.get(x, x) if isinstance(x, Nest) else x for x in body], time, own)
    periods = fixed_length(loop.count) // period
    if min(waves.depth, estimate(periods)) * period < schedule.few_sweeps:
        return None
    if not (at_most(1, periods) and at_most(2 * waves.margin * waves.bands, waves.rows)):  # or two gaps might meet
        return None
    rest = loop.count - periods * period
    return [waves.loop(periods), *([_last_steps(loop, rest)] if rest else [])]


def _is_regular(nest: Nest) -> bool:
    strides = [stride for _, view, _ in loads_of(nest) for stride in view.strides]
    return not (nest.reduced or nest.ordered or varies(*nest.shape, *strides))


def _made_anew(schedule: Schedule, loop: Repeat, users: Counter[Buffer]) -> set[Buffer]:
    """Small temporaries that follow from the time alone, so that each wave can make its own."""
    inside, found = users_of(loop.body), set[Buffer]()
    for step in loop.body:
        if isinstance(step, Nest) and step.is_plain and found.issuperset(step.reads & loop.writes):
            is_small = all(estimate(b.size) <= schedule.registers and not b.partners for b in step.writes)
            if is_small and all(b.is_temporary and inside[b] == users[b] for b in step.writes):
                found |= step.writes
    writers = Counter(b for step in loop.body for b in step.writes)
    return found if all(writers[b] == 1 for b in found) else set()


def _last_steps(loop: Repeat, count: Length) -> Repeat:
    counter = Index([0], [count - 1], 0)
    value = loop.count - count + counter.value
    body: Block = [moved(x, {}, loop.counter, value) if isinstance(x, (Nest, Check)) else x for x in loop.body]
    return replace(loop, counter=counter, count=count, body=body)


class _Waves:
    """``body`` is one step, for the ``time``. A wave takes ``depth`` of them at most, and ``height`` rows at once."""

    def __init__(
        self, schedule: Schedule, old: Repeat, body: Sequence[Sweep | Nest | Check], time: Index, own: set[Buffer]
    ) -> None:
        self.schedule, self.lines, self.body, self.time, self.own = schedule, old.lines, body, time, own
        self.kept = sorted({*old.kept, *(old.writes - own)}, key=lambda b: b.age)
        sweeps = [x for x in body if isinstance(x, Sweep)]
        lags, self.lag = lags_of(sweeps)
        self.lags = {x.nest: lag for x, lag in zip(sweeps, lags, strict=True)}
        self.first = min(x.first for x in sweeps)
        self.rows = max(x.first + fixed_length(x.nest.shape[0]) for x in sweeps) - self.first
        row = max(sum(estimate(b.size) * SIZES[b.dtype] for b in old.reads | old.writes) // estimate(self.rows), 1)
        self.height = max(schedule.wave_bytes // row, 1)
        is_short = row * (4 * self.lag + self.height) <= schedule.near_wave
        held = (schedule.near_wave if is_short else schedule.far_wave) // row
        self.bands = schedule.threads
        most = min(held - self.height, estimate(self.rows) // (4 * self.bands)) - max(lags)
        self.depth = min(most // self.lag, schedule.deepest_wave)
        self.margin = self.depth * self.lag + max(lags)

    def loop(self, count: int) -> Repeat:
        """Over ``count`` steps, so many at a time."""
        waves = -(-count // self.depth)
        wave, steps = Index([0], [waves - 1], 0), Steps(self.schedule, self.lines)
        done = wave.value * self.depth
        depth = chosen(steps, "minimum", count - done, self.depth)
        # The outer bands reach beyond the rows, so that they do not narrow there.
        moves = -(-(self.rows + 2 * self.margin) // (self.bands * self.height))
        top, width = self.first - self.margin, moves * self.height
        band, move = Index([0], [self.bands - 1], 0), Index([0], [moves - 1], estimate(moves) // 2)
        edge, front = top + band.value * width, top + band.value * width + move.value * self.height

        def in_band(inner: Steps, lag: Length) -> tuple[Length, Length]:
            return chosen(inner, "maximum", front - lag, edge + lag), front + self.height - lag

        inner = self._in_time(done, depth, in_band)
        passage = Repeat(move, moves, [inner], None, self.kept, self.lines, is_strips=True)
        steps.items.append(self._shared(band, self.bands, passage))
        if self.bands > 1:
            gap = Index([0], [self.bands - 2], 0)
            middle = top + (gap.value + 1) * width
            filling = self._in_time(done, depth, lambda _, lag: (middle - lag, middle + lag))
            steps.items.append(self._shared(gap, self.bands - 1, filling))
        return Repeat(wave, waves, steps.items, None, self.kept, self.lines, is_strips=True)

    def _shared(self, counter: Index, count: int, step: Step) -> Repeat:
        return Repeat(counter, count, [step], None, self.kept, self.lines, is_strips=True, is_apart=True)

    def _in_time(self, done: Length, depth: Length, reach: Reach) -> Repeat:
        counter, steps = Index([0], [depth - 1], self.depth // 2), Steps(self.schedule, self.lines)
        names = {b: Buffer(b.dtype, b.size) for b in sorted(self.own, key=lambda b: b.age)}
        for item in self.body:
            step = moved(item.nest if isinstance(item, Sweep) else item, names, self.time, done + counter.value)
            if isinstance(item, Sweep) and isinstance(step, Nest):
                start, stop = reach(steps, counter.value * self.lag + self.lags[item.nest])
                start = chosen(steps, "maximum", start - item.first, 0)
                step = _part(step, start, chosen(steps, "minimum", stop - item.first, step.shape[0]) - start)
            steps.items.append(step)
        return Repeat(counter, depth, steps.items, None, self.kept, self.lines, is_strips=True)


def _part(nest: Nest, start: Length, length: Length) -> Nest:
    shape = (length, *nest.shape[1:])
    parts = [[Array(nest.shape, x).restrided(shape, tuple, (start,)).element for x in store] for store in nest.stores]
    return replace(nest, shape=shape, stores=[Store(*store) for store in parts])
