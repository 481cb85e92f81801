"""Find runs of steps that could be done a strip at a time, because all work along one axis and none across it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from copy import copy
from itertools import islice

from tensorfuse.codegen.arrays import Array, Buffer
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.lengths import Index, estimate, fixed, fixed_length, product, terms_of, varies
from tensorfuse.codegen.passes.footprints import Cut, Footprint, are_apart, footprints, is_tidy, loads_of
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.steps import Block, Call, Check, Let, Nest, Repeat, Reserve, Step, Swap, touched_by, within


class Run:
    """Steps, each nest of which has an axis of ``n`` positions or else is small and inside a loop.

    What those small ones write is ``uniform``: the same in each strip. ``totals`` are reduced along the axis.
    """

    def __init__(self, schedule: Schedule, n: int) -> None:
        self.schedule, self.n = schedule, n
        self.steps: Block = []
        self.cuts: dict[Nest, Cut] = {}
        self.prints: dict[Buffer, tuple[Footprint, ...]] = {}
        self.totals: dict[Buffer, str] = {}
        self.written, self.uniform, self.swapped = set[Buffer](), set[Buffer](), set[Buffer]()
        self._read_whole: set[Buffer] = set()
        self._indices: set[Index] = set()  # those that its own steps set

    def joined(self, step: Step, cut: Cut | None = None) -> Run | None:
        """With one more step, if that can be."""
        new, touched = copy(self), step.reads | step.writes
        vars(new).update((name, copy(x)) for name, x in vars(self).items() if isinstance(x, (list, dict, set)))
        if not touched.isdisjoint(self.totals) or varies(*(b.size for b in touched)):
            return None
        if not all(new._add(each, each is step, cut) for each in within([step])):
            return None
        new.steps.append(step)
        new.written |= step.writes
        return new if all(map(new._is_sound, touched & new.written)) else None

    def _add(self, step: Step, is_outermost: bool, cut: Cut | None) -> bool:
        if isinstance(step, (Call, Reserve)):
            return False
        if isinstance(step, Swap):
            self.swapped |= step.writes
            return self._swap(step)
        if isinstance(step, (Repeat, Let)):
            self._indices.add(step.counter if isinstance(step, Repeat) else step.index)
        if not isinstance(step, Nest):
            self._read_whole |= touched_by(step).difference(step.kept if isinstance(step, Repeat) else ())
            return True
        if varies(*step.shape, *(stride for _, view, _ in loads_of(step) for stride in view.strides)):
            return False
        if (cut := cut or self._cut(step)) is None:
            self.uniform |= step.writes
            self._read_whole |= step.reads
            is_small = estimate(product(step.shape)) <= self.schedule.small_copy
            return not is_outermost and is_small and self._writes_own_places(step)
        found = list(footprints(step, cut))
        if step.stack is not None and not (is_outermost and self._suits_product(step, cut)):
            return False
        if cut.axis in step.reduced:
            ((target, _),), (total,) = step.stores, step.writes
            kept = Array(tuple(1 if axis in step.reduced else n for axis, n in enumerate(step.shape)), target)
            if not is_outermost or total in self.prints or kept.in_order.whole_buffer is None or step.combine == "mul":
                return False
            self.totals[total] = step.combine
        for x in found:
            self.prints[x.buffer] = (*self.prints.get(x.buffer, ()), x)
        self.cuts[step] = cut
        return True

    def _writes_own_places(self, nest: Nest) -> bool:
        """What is uniform is copied back whole, which would undo the writes of an outer strip on another thread."""
        offsets = [target.view.offset for target, _ in nest.stores if target.view]
        return self._indices.issuperset(index for n in offsets for term in terms_of(n) for index in term)

    def _swap(self, step: Swap) -> bool:
        """What is known of either is known of both."""
        both = (*self.prints.get(step.one, ()), *self.prints.get(step.other, ()))
        self.prints.update(dict.fromkeys(step.writes, both))
        return bool(both)

    def _cut(self, nest: Nest) -> Cut | None:
        """The axis that moves through buffers as the earlier nests' do; or else the outermost of that length."""
        n, options = estimate(self.n), list[tuple[int, int, Cut]]()
        for axis, length in enumerate(nest.shape):
            if (scale := estimate(length) // n) * n != estimate(length) or nest.ordered and axis >= nest.ordered[0]:
                continue
            strides = [(b, estimate(view.strides[axis]) * scale) for _, view, b in loads_of(nest)]
            links = sum(1 + (b in self.written) for b, s in strides if s and s == self._stride(b))
            if links or scale == 1:
                options.append((links, max(s for _, s in strides), Cut(axis, scale)))
        cut = max(options)[2] if options else None
        return cut if cut is not None and nest.shape[cut.axis] == self.n * cut.scale else None

    def _stride(self, buffer: Buffer) -> int:
        return estimate(self.prints[buffer][0].stride) if buffer in self.prints else 0

    def _suits_product(self, nest: Nest, cut: Cut) -> bool:
        """Each strip goes through all of the matrix that does not move, which must therefore be small."""
        still = [b for _, view, b in loads_of(nest) if not view.strides[cut.axis]]
        is_small = all(estimate(b.size) * SIZES[b.dtype] <= 2 * self.schedule.strip_bytes for b in still)
        return is_small and cut.axis < len(nest.shape) - 1

    def _is_sound(self, buffer: Buffer) -> bool:
        prints = self.prints.get(buffer, ())
        if buffer in self.uniform:
            return buffer not in self.swapped and not any(x.is_write for x in prints)
        if buffer in self._read_whole:
            return False
        if buffer in self.totals:
            return len(prints) == 1 and estimate(buffer.size) * SIZES[buffer.dtype] <= 2 * self.schedule.strip_bytes
        if buffer in self.swapped:
            prints = tuple(x for each in buffer.partners for x in self.prints.get(each, ()))
            return are_apart(prints, self.n) and is_tidy(prints, self.n)
        return are_apart(prints, self.n)

    @property
    def loops(self) -> list[Repeat]:
        return [step for step in self.steps if isinstance(step, Repeat)]

    def saved_bytes(self) -> int:
        """The traffic that would stay in a cache."""
        uses = Counter(b for step in self.steps for b in step.reads | step.writes)
        return sum((count - 1) * estimate(self.n) * self.bytes_of(b) for b, count in uses.items())

    def bytes_of(self, buffer: Buffer) -> int:
        """For each position, the most that one nest brings into the cache."""

        def fetched(x: Footprint) -> int:
            terms = [t for t in x.terms or () if t.least == 0]
            size = min(estimate(product(t.most + 1 for t in terms)), estimate(buffer.size) // estimate(self.n))
            return max(size, 1) * SIZES[buffer.dtype] if x.stride else 0

        return max(map(fetched, self.prints.get(buffer, ())), default=0)


def gathered(schedule: Schedule, block: Block, start: int) -> tuple[Block, Run, Block] | None:
    """A run from that step on, and those among its steps that go before it and after it."""
    found = [_grown(schedule, run, block[start + 1 :]) for run in _seeds(schedule, block, start)]
    return max(found, key=lambda each: each[1].saved_bytes(), default=None)


def _grown(schedule: Schedule, run: Run, following: Block) -> tuple[Block, Run, Block]:
    before, after, passed = list[Step](), list[Step](), list[tuple[Block, Step]]()
    read, written = run.steps[0].reads, run.steps[0].writes
    held_read, held_written, is_checked = set[Buffer](), set[Buffer](), False
    for step in following:
        is_check = isinstance(step, Check) and isinstance(step.condition, Buffer)
        if len(passed) > schedule.look_ahead or not (is_check or isinstance(step, (Nest, Repeat, Call))):
            break
        is_free = _commutes(step, held_read, held_written) and (isinstance(step, Nest) or not is_checked)
        is_related = not (step.reads | step.writes).isdisjoint(read | written)
        if is_free and is_related and not is_check and (longer := run.joined(step)) is not None:
            run, read, written = longer, read | step.reads, written | step.writes
            for side, each in passed:
                side.append(each)
            passed = []
        elif is_free and isinstance(step, Nest) and _commutes(step, read, written):
            passed.append((before, step))
        else:
            passed.append((after, step))
            held_read, held_written = held_read | step.reads, held_written | step.writes
            is_checked |= not isinstance(step, Nest)  # it may fail, and a loop or a call may rely on that
    return before, run, after


def _commutes(step: Step, read: set[Buffer], written: set[Buffer]) -> bool:
    return step.reads.isdisjoint(written) and step.writes.isdisjoint(written) and step.writes.isdisjoint(read)


def _seeds(schedule: Schedule, block: Block, start: int) -> Iterator[Run]:
    """Along the outermost axis of a large nest, or of the largest in a loop."""
    step = block[start]
    nests = [x for x in within([step]) if isinstance(x, Nest)] if isinstance(step, (Nest, Repeat)) else []
    nest = max(nests, key=lambda x: estimate(product(x.shape)), default=None)
    least = schedule.large_run // 128 if nest is step else 4 * schedule.least_strip
    if nest is None or estimate(product(nest.shape)) < least or varies(*nest.shape) or not (axes := _outermost(nest)):
        return
    n = fixed_length(nest.shape[axes[0]])
    if nest is not step:
        runs = (Run(schedule, fixed_length(nest.shape[axis])).joined(step) for axis in axes[:2])
        yield from islice(filter(None, runs), 1)
        return
    # A reshape may have merged this axis out of several, which a reader has apart.
    readers = [x for x in block[start + 1 :][: schedule.look_ahead] if isinstance(x, Nest) and x.reads & nest.writes]
    lengths = [x.shape[axis] for x in readers[:1] if not varies(*x.shape) for axis in _outermost(x)[:1]]
    for m in [n, *(m for m in fixed(lengths) if estimate(m) < estimate(n) and not estimate(n) % estimate(m))]:
        scale = estimate(n) // estimate(m)
        if n == m * scale and (run := Run(schedule, m).joined(step, Cut(axes[0], scale))) is not None:
            yield run


def _outermost(nest: Nest) -> list[int]:
    """The axes that could be cut, as they lie in its largest buffer."""
    _, view, _ = max(loads_of(nest), key=lambda found: estimate(found[2].size))
    axes = [k for k, n in enumerate(nest.shape) if estimate(n) > 1 and not (nest.ordered and k >= nest.ordered[0])]
    return axes if nest.stack is not None else sorted(axes, key=lambda k: -abs(estimate(view.strides[k])))
