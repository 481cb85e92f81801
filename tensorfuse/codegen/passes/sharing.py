"""Find the loops whose steps are independent, so that threads may share them.

Each buffer that such a loop writes is either *private*, and so made and used within a step, or is touched by different
steps in different places. A total that the loop carries is neither, so it keeps its order.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tensorfuse.codegen.arrays import Array, Buffer, Shape, View, walk
from tensorfuse.codegen.kernels.elementwise import COSTS
from tensorfuse.codegen.lengths import Index, Length, Varying, at_most, estimate, limits, product, terms_of, varies
from tensorfuse.codegen.passes.fusion import place
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.steps import (
    Block,
    Call,
    Nest,
    Repeat,
    Step,
    blocks_of,
    everywhere,
    touched_by,
    with_blocks,
    within,
)


class _Access(NamedTuple):
    view: View
    shape: Shape
    is_write: bool

    @property
    def ends(self) -> tuple[Length, Length] | None:
        return ends_of(self.view, self.shape)


def share(schedule: Schedule, block: Block) -> Block:
    """Of loops within one another, the outermost that will do."""
    if not any(isinstance(step, Repeat) for step in within(block)):
        return block
    users = users_of(block)

    def marked(inner: Block) -> Block:
        return [
            isinstance(step, Repeat) and _shared(schedule, step, users) or with_blocks(step, marked) for step in inner
        ]

    return marked(block)


def with_loops_replaced(
    change: Callable[[Repeat, Counter[Buffer]], Block | None], block: Block, others: Block
) -> Block:
    """At any depth, wherever ``change`` gives steps. It is told ``users_of`` these and the program's ``others``."""
    if not any(isinstance(step, Repeat) for step in within(block)):
        return block
    users = users_of(block + others)

    def changed(step: Step) -> Block:
        return isinstance(step, Repeat) and change(step, users) or [step]

    return everywhere(lambda inner: [new for step in inner for new in changed(step)], block)


def users_of(block: Block) -> Counter[Buffer]:
    return Counter(buffer for step in within(block) for buffer in touched_by(step))


def _shared(schedule: Schedule, loop: Repeat, users: Counter[Buffer]) -> Repeat | None:
    work, count = work_of(schedule, loop.body), estimate(loop.count)
    if loop.is_strips:
        return replace(loop, private=frozenset(_private(loop, users)), work=work) if loop.is_apart else None
    if count < schedule.few_steps or work * count < schedule.shared_loop or (found := independent(loop, users)) is None:
        return None
    private, lasts = found
    if sum(estimate(b.size) for b in private) > schedule.most_private:  # its kernels are large enough to be shared
        return None
    return replace(loop, private=frozenset(private | lasts), lasts=frozenset(lasts), work=work)


def _private(loop: Repeat, users: Counter[Buffer]) -> set[Buffer]:
    inside = users_of(loop.body)
    return {b for b in loop.writes if b.is_temporary and inside[b] == users[b]}


def independent(loop: Repeat, users: Counter[Buffer]) -> tuple[set[Buffer], set[Buffer]] | None:
    """If its steps are: the private buffers, and the scalars that the last step leaves behind."""
    if loop.stop is not None or any(isinstance(step, Call) and step.may_fail for step in within(loop.body)):
        return None  # the host takes one at a time
    private = _private(loop, users)
    if not all(private.issuperset(b.partners) for b in private):
        return None
    lasts = {b for b in loop.writes - private - loop.reads if _is_set_by_each(loop, b)}
    return (private, lasts) if all(_is_apart(loop, b) for b in loop.writes - private - lasts) else None


def work_of(schedule: Schedule, block: Sequence[Step]) -> int:
    """A guess at the cost of a block, once."""
    total = 1
    for step in block:
        if isinstance(step, Nest):
            cost = sum(COSTS.get(x.op, 1) for x in walk(x for store in step.stores for x in store))
            total += cost * -(-estimate(product(step.shape)) // 8)
        elif isinstance(step, Call):
            total += estimate(step.cost)
        times = 1
        if isinstance(step, Repeat):
            times = estimate(step.count) if step.stop is None else min(estimate(step.count), schedule.usual_length)
        total += times * sum(work_of(schedule, inner) for inner in blocks_of(step))
    return total


def _is_set_by_each(loop: Repeat, buffer: Buffer) -> bool:
    """Whether every step writes all of a scalar, so that the last step's value is the loop's."""
    nests = [step for step in loop.body if isinstance(step, Nest) and step.is_plain and not step.shape]
    stores = (Array((), target).whole_buffer for nest in nests for target, _ in nest.stores)
    return not buffer.partners and buffer in stores


def accesses_of(block: Block, buffer: Buffer) -> Iterator[_Access | None]:
    """None for one whose places are not known."""
    for step in within(block):
        if isinstance(step, Nest) and buffer in touched_by(step):
            targets = [target for target, _ in step.stores]
            for x in walk(x for store in step.stores for x in store):
                if x.view is not None and x.view.buffer is buffer:
                    yield None if x.operands else _Access(place(x.view, step.shape), step.shape, x in targets)
        elif buffer in touched_by(step) and not isinstance(step, Repeat):
            yield None


def _is_apart(loop: Repeat, buffer: Buffer) -> bool:
    """Whether no step touches an element that another writes."""
    found = list(accesses_of(loop.body, buffer))
    accesses = [x for x in found if x is not None and x.ends is not None]
    if len(accesses) < len(found) or buffer.partners or varies(buffer.size) and buffer not in loop.kept:
        return False
    writes = [x for x in accesses if x.is_write]
    accesses = [x for x in accesses if x.is_write or not all(_is_beside(loop.counter, x, y) for y in writes)]
    for offset in dict.fromkeys(x.view.offset for x in accesses):
        move = terms_of(offset).get((loop.counter,), 0)
        origin = _outer_part(loop.counter, offset) + loop.counter.value * move
        if move and (_in_rows(accesses, origin, abs(move)) or _in_columns(accesses, origin, loop.count * abs(move))):
            return True
    return False


def ends_of(view: View, shape: Shape) -> tuple[Length, Length] | None:
    """Its first and its last place, if the direction of each axis is known."""
    low = high = view.offset
    for stride, n in zip(view.strides, shape, strict=True):
        if at_most(0, stride):
            high += stride * (n - 1)
        elif at_most(stride, 0):
            low += stride * (n - 1)
        else:
            return None
    return low, high


def _inner(counter: Index, *lengths: Length) -> set[Index]:
    return {index for n in lengths for term in terms_of(n) for index in term if index.age >= counter.age}


def _outer_part(counter: Index, n: Length) -> Length:
    """The terms that are the same in every step."""
    terms = {term: factor for term, factor in terms_of(n).items() if all(index.age < counter.age for index in term)}
    return Varying(terms) + 0


def _is_beside(counter: Index, read: _Access, write: _Access) -> bool:
    """Whether a read that is the same in every step lies before or after all that is written."""
    (first, last), (low, high) = read.ends or (0, 0), write.ends or (0, 0)
    return not _inner(counter, first, last) and (at_most(last + 1, low) or at_most(high + 1, first))


def _in_rows(accesses: Sequence[_Access], origin: Length, move: int) -> bool:
    """Whether each step stays in a stretch no longer than the ``move`` of its origin from one step to the next."""
    ends = [[end - origin for end in x.ends or ()] for x in accesses]
    first = min(limits(low)[0] for low, _ in ends)
    return all(at_most(high, first + move - 1) for _, high in ends)


def _in_columns(accesses: Sequence[_Access], origin: Length, reach: Length) -> bool:
    """Whether all else moves by whole rows, and the origin over all the steps by no more than one."""
    others = [n for x in accesses for n in (x.view.offset - origin, *x.view.strides)]
    factors = [abs(factor) for n in others for factor in terms_of(n).values() if factor]
    row = min(factors, default=0)
    return bool(row) and not any(factor % row for factor in factors) and at_most(reach, row)
