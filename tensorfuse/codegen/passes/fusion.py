"""Join nests of one shape, so that the later takes the earlier's values as they are made."""

from __future__ import annotations

from tensorfuse.codegen.arrays import Expression, Shape, View, rewritten, walk
from tensorfuse.codegen.lengths import estimate, product
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.sizes import Size
from tensorfuse.codegen.steps import Block, Call, Nest, Store


def fuse(schedule: Schedule, block: Block) -> Block:
    done: Block = []
    for step in block:
        if not (isinstance(step, Nest) and step.is_plain and _join_earlier(schedule, done, step)):
            done.append(step)
    return done


def _join_earlier(schedule: Schedule, done: Block, nest: Nest) -> bool:
    """With the latest nest that will take it, if nothing between them is in the way."""
    for k in reversed(range(max(len(done) - schedule.look_back, 0), len(done))):
        earlier = done[k]
        if not isinstance(earlier, (Nest, Call)) or not nest.writes.isdisjoint(earlier.reads | earlier.writes):
            return False
        if isinstance(earlier, Nest) and (joined := _joined(schedule, earlier, nest)) is not None:
            done[k] = joined
            return True
        if not nest.reads.isdisjoint(earlier.writes):
            return False
    return False


def place(view: View, shape: Shape) -> View:
    """Equal for views that have the same element at each position."""
    return view._replace(strides=tuple(0 if n == 1 else s for s, n in zip(view.strides, shape, strict=True)))


def stay_equal(a: Shape, b: Shape) -> bool:
    """The program needs it of other shapes only if this is true, so it is false where they may be equal by chance."""
    if [*map(estimate, a)] != [*map(estimate, b)]:
        return False
    return (
        not any(isinstance(m, Size) and m is not n and m.derivation.has_twins for m, n in zip(a, b, strict=True))
        and a == b
    )


def _joined(schedule: Schedule, first: Nest, second: Nest) -> Nest | None:
    shape = first.shape
    if not first.is_plain or not stay_equal(shape, second.shape):
        return None
    if second.reads.isdisjoint(first.reads | first.writes) and estimate(product(shape)) > schedule.small_nest:
        return None
    made = {place(target.view, shape): value for target, value in first.stores if target.view and not target.operands}

    def leaf(x: Expression, view: View, operands: list[Expression]) -> Expression:
        earlier = None if operands else made.get(place(view, shape))
        return earlier or Expression(x.op, x.dtype, operands, view)

    stores = [Store(rewritten(target, leaf), rewritten(value, leaf)) for target, value in second.stores]
    joined = Nest(shape, first.stores + stores, first.lines | second.lines, once=first.once or second.once)
    fits = len(walk(x for store in joined.stores for x in store)) <= schedule.most_parts
    return joined if fits and joined.reads.isdisjoint(first.writes) else None
