"""Updates in place. They are made in the last steps of a call, where nothing can fail and no old value is needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace

from tensorfuse.codegen.arrays import Array, Buffer, Expression, number, walk
from tensorfuse.codegen.kernels.frames import Routine
from tensorfuse.codegen.lengths import at_most, product
from tensorfuse.codegen.passes.forwarding import joined
from tensorfuse.codegen.passes.fusion import place
from tensorfuse.codegen.passes.sharing import users_of, work_of
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.steps import Block, Branch, Call, Nest, Repeat, Step, Store, Swap, within

_YES, _NO = (number(truth, "bool").element for truth in (True, False))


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
    """The new values that the nest makes whole from their old ones. Others can wait for ``ended_in_place``."""
    for target, _ in nest.stores:
        new = Array(nest.shape, target).in_order.whole_buffer
        if new and new in olds and olds[new] in nest.reads and _reads_own(nest, target, olds[new]):
            yield new


def _is_own(nest: Nest, x: Expression, target: Expression, old: Buffer) -> bool:
    """Whether it is the old value of the element that is stored there."""
    if not (x.view and target.view) or x.view.buffer is not old or x.operands or target.operands:
        return False
    return place(x.view, nest.shape)[1:] == place(target.view, nest.shape)[1:]


def _reads_own(nest: Nest, target: Expression, old: Buffer) -> bool:
    loads = (x for x in walk(x for store in nest.stores for x in store) if x.view and x.view.buffer is old)
    return all(_is_own(nest, x, target, old) for x in loads)


def ended_in_place(
    schedule: Schedule, first: Block, last: Block, olds: Mapping[Buffer, Buffer], partial: Container[Buffer]
) -> tuple[Block, Block, set[Buffer]]:
    """With an earlier start of the last steps, and no change of order; and the new values that may lie in their olds.

    Of a ``partial`` one, only the elements that the program has written may be stored.
    """
    block, cut, placed = first + last, len(first), set[Buffer]()
    earliest = _earliest_cut(schedule, first) if olds else cut
    for new, old in olds.items():
        if at_most(schedule.large_update, new.size) and (found := _in_old(block, new, old, new in partial)):
            steps, start = found
            if start >= earliest:
                block, cut = steps, min(cut, start)
                placed.add(new)
    first, last = ([s for s in part if not isinstance(s, Nest) or s.stores] for part in (block[:cut], block[cut:]))
    return first, last, placed


def _earliest_cut(schedule: Schedule, block: Block) -> int:
    """From there on no step can fail, and no loop would keep a signal waiting for long."""
    work = 0
    for k in reversed(range(len(block))):
        work += work_of(schedule, block[k : k + 1]) if isinstance(block[k], (Repeat, Branch)) else 0
        if work > schedule.last_loops or not all(map(_is_certain, within(block[k : k + 1]))):
            return k + 1
    return 0


def _is_certain(step: Step) -> bool:
    if isinstance(step, Call):  # LAPACK is kept to one thread only during the first steps
        return not step.may_fail and not any(isinstance(x, Routine) for x in step.arguments)
    return isinstance(step, (Nest, Swap, Branch)) or isinstance(step, Repeat) and step.stop is None


def _in_old(block: Block, new: Buffer, old: Buffer, is_partial: bool) -> tuple[Block, int] | None:
    """The steps if the two are one memory, and the first that changes it. Copies from one to the other are left out."""
    block, is_copied = list(block), False
    for start, step in enumerate(block):
        if new in step.writes and isinstance(step, Nest) and step.is_plain:
            others = [(x, y) for x, y in step.stores if not (_lies_in(x, new) and _is_own(step, y, x, old))]
            is_copied |= len(others) < len(step.stores)
            block[start] = step = replace(step, stores=[Store(*each) for each in others])
        if new not in step.writes:
            continue
        if any(old in later.reads for later in block[start + 1 :]):
            return None
        if old not in step.reads:
            return (block, start) if is_copied or not is_partial else None
        if not isinstance(step, Nest) or not step.is_plain:
            return None
        (target, value), *more = (store for store in step.stores if _lies_in(store.target, new))
        if more or not _reads_own(step, target, old):
            return None
        if is_partial and not is_copied:
            if (changes := _changes(step, value, target, old)) is _YES:
                return None
            value = Expression("masked", value.dtype, [changes, value])
        stores = [Store(x, value if x is target else y) for x, y in step.stores]
        block[start] = replace(step, stores=stores, once=True)
        return block, start
    return block, len(block)


def _lies_in(target: Expression, buffer: Buffer) -> bool:
    return target.view is not None and target.view.buffer is buffer


def _changes(nest: Nest, value: Expression, target: Expression, old: Buffer) -> Expression:
    """Where the value is not just the old one."""
    if value.op != "switch":
        return _NO if _is_own(nest, value, target, old) else _YES
    condition, *sides = value.operands
    yes, no = (_changes(nest, x, target, old) for x in sides)
    return yes if yes is no else Expression("switch", "bool", [condition, yes, no])


def without_copies(schedule: Schedule, first: Block, last: Block, olds: Mapping[Buffer, Buffer]) -> tuple[Block, Block]:
    """A large part that the last steps would copy into its place is computed there, if its operands last until then.

    ``olds`` has the new values that lie in their old ones.
    """
    block, cut, users = first + last, len(first), users_of(first + last if last else [])
    for copy in last:
        if (
            not isinstance(copy, Nest)
            or len(copy.reads) != 1
            or not at_most(schedule.large_update, product(copy.shape))
        ):
            continue
        end, changed = block.index(copy), set[Buffer]()
        for k in reversed(range(end)):
            if not copy.reads.isdisjoint((step := block[k]).writes):
                is_apart = copy.writes.isdisjoint(olds) and changed.isdisjoint(step.reads)
                if is_apart and (both := joined(users, step, copy)) is not None:
                    block[k : end + 1], cut = [*block[k + 1 : end], both], cut - (k < cut)
                break
            changed |= step.writes | {olds[b] for b in step.writes if b in olds}
    return block[:cut], block[cut:]
