"""Make a loop whose steps are independent one more axis of its nests, so that vectors can run along it.

That pays where a step walks down a column, carries a total through an inner loop, or calls costly functions.
"""

from __future__ import annotations

from collections import Counter
from functools import partial

from tensorfuse.codegen.arrays import Array, Buffer, Expression, View, rewritten, walk
from tensorfuse.codegen.kernels.elementwise import COSTS
from tensorfuse.codegen.lengths import Index, Length, at_most, estimate, terms_of, varies
from tensorfuse.codegen.passes.footprints import loads_of
from tensorfuse.codegen.passes.sharing import independent, with_loops_replaced
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.steps import Block, Branch, Nest, Repeat, Step, Store, renamed, within


def widen(schedule: Schedule, block: Block, others: Block) -> Block:
    return with_loops_replaced(partial(_widened, schedule), block, others)


def _widened(schedule: Schedule, loop: Repeat, users: Counter[Buffer]) -> Block | None:
    counter, count = loop.counter, loop.count
    if estimate(count) < schedule.few_lanes or not all(_is_regular(counter, step) for step in within(loop.body)):
        return None
    if (found := independent(loop, users)) is None:
        return None
    private, lasts = found
    if loop.writes <= private | lasts:  # with no array to fill, it may be longer than any memory or patience
        return None
    if varies(*(b.size for b in private)) or not _pays(schedule, loop, private | lasts):
        return None
    wide = {b: Buffer(b.dtype, b.size * count) for b in sorted(private | lasts, key=lambda b: b.age)}

    def leaf(x: Expression, view: View, operands: list[Expression]) -> Expression:
        buffer, offset, strides = view
        if buffer in wide:
            view = View(wide[buffer], offset * count, (1, *(stride * count for stride in strides)))
        else:
            view = View(buffer, offset - counter.value * (move := _move(counter, offset)), (move, *strides))
        return Expression(x.op, x.dtype, operands, view)

    def with_axis(nest: Nest) -> Nest:
        stores = [Store(rewritten(target, leaf), rewritten(value, leaf)) for target, value in nest.stores]
        reduced, ordered = (tuple(axis + 1 for axis in axes) for axes in (nest.reduced, nest.ordered))
        once = nest.is_plain and not nest.reads.isdisjoint(nest.writes)  # a scalar is updated where it lies
        return Nest((count, *nest.shape), stores, nest.lines, nest.combine, reduced, ordered, once)

    block = renamed(loop.body, wide, with_axis)
    for b in filter(lasts.__contains__, wide):
        last = Expression("load", b.dtype, view=View(wide[b], count - 1, ()))
        block.append(Nest((), [Store(Array.of(b, ()).element, last)], loop.lines))
    return block if at_most(1, count) else [Branch((count - 1,), block, [])]


def _move(counter: Index, offset: Length) -> int:
    return terms_of(offset).get((counter,), 0)


def _is_free(counter: Index, *lengths: Length) -> bool:
    return not any(counter in term for n in lengths for term in terms_of(n))


def _is_regular(counter: Index, step: Step) -> bool:
    """Whether each of the loop's steps does the same, at places that are evenly spaced."""
    if isinstance(step, Repeat):
        return step.stop is None and _is_free(counter, step.count)
    if not isinstance(step, Nest) or step.stack is not None:
        return False
    views = [x.view for x in walk(x for store in step.stores for x in store) if x.view]
    rests = [view.offset - counter.value * _move(counter, view.offset) for view in views]
    return _is_free(counter, *step.shape, *rests, *(stride for view in views for stride in view.strides))


def _pays(schedule: Schedule, loop: Repeat, private: set[Buffer]) -> bool:
    nests = [step for step in within(loop.body) if isinstance(step, Nest)]
    loads = [(nest, x, view, b in private) for nest in nests for x, view, b in loads_of(nest)]
    if any(is_own and (x.operands or not _is_free(loop.counter, view.offset)) for _, x, view, is_own in loads):
        return False
    moves = [(nest, view, abs(estimate(_move(loop.counter, view.offset)))) for nest, _, view, own in loads if not own]
    has_loop = any(isinstance(step, Repeat) for step in loop.body)
    if not has_loop and not any(nest.shape for nest in nests):
        cost = sum(COSTS.get(x.op, 1) for nest in nests for x in walk(value for _, value in nest.stores))
        return cost >= schedule.light
    size = sum(estimate(b.size) for b in private)
    if (
        max((move for *_, move in moves), default=0) != 1
        or size > schedule.registers
        and size * estimate(loop.count) > schedule.uncached
    ):
        return False
    in_columns = any(move and any(view.strides) and 1 not in map(estimate, view.strides) for _, view, move in moves)
    return in_columns or has_loop
