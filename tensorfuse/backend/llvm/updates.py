"""Whole updates in place. Their nests move to the end of a call, where nothing can fail and no old value is needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import prod

from tensorfuse.backend.llvm.arrays import Array, Buffer, View, walk
from tensorfuse.backend.llvm.steps import Nest, Steps

_LARGE = 2**15  # elements; for fewer, a new array costs less than holding the signals


def moved_in_place(steps: Steps, olds: Mapping[Buffer, Buffer], busy: set[Buffer]) -> tuple[Steps, set[Buffer]]:
    """Take those nests out of ``steps``. Returns them, and the new values that may now lie in their ``olds``.

    ``busy`` are the buffers that must be complete when ``steps`` end.
    """
    needed, changed, read_later = set(busy), set[Buffer](), set[Buffer]()
    # An earlier write to a new value would land in the old one.
    writers = Counter(buffer for item in steps.items for buffer in item.writes)
    olds = {new: old for new, old in olds.items() if writers[new] == 1}
    moved: list[Nest] = []
    placed = set[Buffer]()
    for k, item in reversed(list(enumerate(steps.items))):
        if isinstance(item, Nest) and item.is_plain and prod(item.shape) >= _LARGE:
            free = item.writes.isdisjoint(needed | changed) and item.reads.isdisjoint(changed)
            if free and (fit := [new for new in _overwriting(item, olds) if olds[new] not in read_later]):
                moved.append(replace(item, once=True))
                placed.update(fit)
                read_later |= item.reads
                del steps.items[k]
                continue
        needed |= item.reads
        changed |= item.writes
    return Steps([*reversed(moved)]), placed


def _overwriting(nest: Nest, olds: Mapping[Buffer, Buffer]) -> Iterator[Buffer]:
    """The new values that the nest makes whole, reading of each old one only the element that it would replace."""

    def place(view: View) -> tuple[int, ...]:
        return view.offset, *(stride * (n > 1) for stride, n in zip(view.strides, nest.shape, strict=True))

    loads = [x for x in walk(value for _, value in nest.stores) if x.view]
    for target, _ in nest.stores:
        if (new := Array(nest.shape, target).in_order.whole_buffer) and new in olds and target.view:
            own = [x for x in loads if x.view and x.view.buffer is olds[new]]
            if all(x.view and not x.operands and place(x.view) == place(target.view) for x in own):
                yield new
