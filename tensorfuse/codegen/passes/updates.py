"""Whole updates in place. Their nests move to the end of a call, where nothing can fail and no old value is needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tensorfuse.codegen.arrays import Array, Buffer, walk
from tensorfuse.codegen.lengths import at_most, product
from tensorfuse.codegen.passes.fusion import place
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.steps import Block, Nest


def moved_in_place(
    schedule: Schedule, block: Block, olds: Mapping[Buffer, Buffer], busy: set[Buffer]
) -> tuple[Block, Block, set[Buffer]]:
    """The steps that stay, those nests, and the new values that may now lie in their ``olds``.

    ``busy`` are the buffers that must be complete when the first steps end.
    """
    needed, changed, read_later = set(busy), set[Buffer](), set[Buffer]()
    # An earlier write to a new value would land in the old one.
    writers = Counter(buffer for item in block for buffer in item.writes)
    olds = {new: old for new, old in olds.items() if writers[new] == 1}
    staying: Block = []
    moved: Block = []
    placed = set[Buffer]()
    for item in reversed(block):
        if isinstance(item, Nest) and item.is_plain and not item.writes.isdisjoint(olds):
            free = item.writes.isdisjoint(needed | changed) and item.reads.isdisjoint(changed)
            is_large = at_most(schedule.large_update, product(item.shape))
            if free and is_large and (fit := [new for new in _overwriting(item, olds) if olds[new] not in read_later]):
                moved.append(replace(item, once=True))
                placed.update(fit)
                read_later |= item.reads
                continue
        staying.append(item)
        needed |= item.reads
        changed |= item.writes
    return staying[::-1], moved[::-1], placed


def _overwriting(nest: Nest, olds: Mapping[Buffer, Buffer]) -> Iterator[Buffer]:
    """The new values that the nest makes whole, reading of each old one only the element that it would replace."""
    loads = [x for x in walk(value for _, value in nest.stores) if x.view]
    for target, _ in nest.stores:
        if (new := Array(nest.shape, target).in_order.whole_buffer) and new in olds and target.view:
            own = [x for x in loads if x.view and x.view.buffer is olds[new]]
            if all(
                x.view and not x.operands and place(x.view, nest.shape)[1:] == place(target.view, nest.shape)[1:]
                for x in own
            ):
                yield new
