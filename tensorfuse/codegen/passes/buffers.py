"""Memory for temporaries: places in one arena for those of a fixed size, and blocks of their own for the others."""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import reduce
from typing import NamedTuple

from tensorfuse.codegen.arrays import Buffer
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.lengths import fixed_length, varies
from tensorfuse.codegen.sizes import example, larger
from tensorfuse.codegen.steps import Block, Branch, Repeat, Reserve, Step, blocks_of, with_blocks

ALIGNMENT = 64
Spans = dict[Buffer, list[int]]


def _touched(step: Step) -> set[Buffer]:
    return step.reads | step.writes | set(step.kept if isinstance(step, Repeat) else ())


def reserve(block: Block, outer: frozenset[Buffer] = frozenset()) -> Block:
    """Each buffer whose size varies gets its memory just before its first use, in the innermost block with all uses."""
    growing = [sorted((b for b in _touched(step) - outer if varies(b.size)), key=lambda b: b.age) for step in block]
    uses, done = Counter(buffer for buffers in growing for buffer in buffers), list[Step]()
    for step, buffers in zip(block, growing, strict=True):
        kept = step.kept if isinstance(step, Repeat) else ()
        here = [b for b in buffers if b not in outer and (uses[b] > 1 or b in kept or not blocks_of(step))]
        outer = outer.union(here)
        done += map(Reserve, here)
        done.append(with_blocks(step, lambda inner: reserve(inner, outer)) if buffers else step)  # noqa: B023
    return done


def lifetimes(block: Block, held: Iterable[Collection[Buffer]]) -> Spans:
    """The first and last step that needs each buffer. Each of ``block``'s needs its ``held`` ones throughout."""
    spans: Spans = {}
    clock = 0

    def need(buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            for each in buffer.partners or [buffer]:
                spans.setdefault(each, [clock, clock])[1] = clock

    def visit(step: Step, throughout: Collection[Buffer] = ()) -> None:
        nonlocal clock
        clock += 1
        start, kept = clock, [*throughout, *(step.kept if isinstance(step, Repeat) else ())]
        need(kept)
        if not blocks_of(step):
            need(_touched(step))
            return
        need([step.condition] if isinstance(step, Branch) and isinstance(step.condition, Buffer) else [])
        for inner in blocks_of(step):
            for each in inner:
                visit(each)
        clock += 1
        if isinstance(step, Repeat):  # what comes from outside the loop is needed in every step
            need([b for b in _touched(step) if b in spans and spans[b][0] <= start] + [*filter(None, [step.stop])])
        need(kept)

    for step, buffers in zip(block, held, strict=True):
        visit(step, buffers)
    return spans


class _Block(NamedTuple):
    start: int
    end: int
    last_use: int
    buffer: Buffer


def places(buffers: Collection[Buffer], spans: Spans, floor: int) -> tuple[Mapping[Buffer, int], int]:
    """The offsets in the arena, and its size.

    Each goes in the first gap that it fits, among those that are alive with it. That settles which lies below which,
    and the offsets follow from that order for any sizes.
    """
    sizes = {buffer: aligned(fixed_length(buffer.size) * SIZES[buffer.dtype]) for buffer in buffers}
    alive: list[_Block] = []
    below: dict[Buffer, list[Buffer]] = {}
    starts = {}
    for buffer in sorted(buffers, key=lambda b: spans[b][0]):
        (first, last), size, start = spans[buffer], max(example(sizes[buffer]), 1), 0
        alive = [block for block in alive if block.last_use >= first]
        for block in alive:
            if block.start - start >= size:
                break
            start = block.end
        at = bisect.bisect(alive, start, key=lambda block: block.start)
        below[buffer], starts[buffer] = [block.buffer for block in alive[:at][-1:]], start
        for block in alive[at : at + 1]:
            below[block.buffer].append(buffer)
        alive.insert(at, _Block(start, start + size, last, buffer))
    offsets: dict[Buffer, int] = {}
    top = floor = aligned(floor)
    for buffer in sorted(starts, key=starts.__getitem__):
        offsets[buffer] = reduce(larger, [offsets[other] + sizes[other] for other in below[buffer]] or [floor])
        top = larger(top, offsets[buffer] + sizes[buffer])
    return offsets, top


def aligned(size: int) -> int:
    return (size + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT
