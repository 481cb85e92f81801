"""Write a value where it is going, without the copy that kept it from overtaking what it reads there."""

from __future__ import annotations

from collections import Counter

from tensorfuse.codegen.arrays import Array, Buffer, Expression, Shape, View, walk
from tensorfuse.codegen.lengths import at_most, estimate, fixed, varies
from tensorfuse.codegen.passes.fusion import place, stay_equal
from tensorfuse.codegen.passes.sharing import ends_of
from tensorfuse.codegen.steps import Block, Nest, Step, Store


def forward(users: Counter[Buffer], block: Block) -> Block:
    done: Block = []
    for step in block:
        if done and (both := joined(users, done[-1], step)) is not None:
            done[-1] = both
        else:
            done.append(step)
    return done


def joined(users: Counter[Buffer], first: Step, second: Step) -> Nest | None:
    """If the second only copies what the first has made for it."""
    if not (isinstance(first, Nest) and isinstance(second, Nest) and first.is_plain and second.is_plain):
        return None
    (between, value), (target, copied), shape = first.stores[0], second.stores[0], first.shape
    if len(first.stores) + len(second.stores) > 2 or copied.op != "load" or copied.operands or between.operands:
        return None
    assert between.view is not None and copied.view is not None
    if (buffer := between.view.buffer) is None or copied.view.buffer is not buffer or not buffer.is_temporary:
        return None
    if (
        users[buffer] != 2
        or not stay_equal(shape, second.shape)
        or place(between.view, shape) != place(copied.view, shape)
    ):
        return None
    if (once := overwrites_own(Array(shape, target), value)) is None:
        return None
    return Nest(shape, [Store(target, value)], first.lines | second.lines, once=once)


def overwrites_own(target: Array, value: Expression) -> bool | None:
    """Whether each position reads the element that it is to replace; or None if one may read another's."""
    shape, written = target.shape, place(target.view, target.shape)
    loads = [x for x in walk([value, *target.element.operands]) if x.view and x.view.buffer is written.buffer]
    if loads and any(x.operands for x in (target.element, *loads)):
        return None
    others = [read for x in loads if x.view and (read := place(x.view, shape)) != written]
    return len(others) < len(loads) if all(_are_disjoint(read, written, shape) for read in others) else None


def _are_disjoint(a: View, b: View, shape: Shape) -> bool:
    """If one lies before the other, or if they are different columns."""
    one, other = ends_of(a, shape), ends_of(b, shape)
    if one and other and (at_most(one[1] + 1, other[0]) or at_most(other[1] + 1, one[0])):
        return True
    if varies(*a.strides, *b.strides) or not (strides := [abs(s) for s in fixed(a.strides + b.strides) if s]):
        return False
    row, distance = min(strides, key=estimate), a.offset - b.offset
    if any(stride % row for stride in strides):
        return False
    if not varies(distance):
        return bool(fixed([distance])[0] % row)
    return any(at_most(1, d) and at_most(d, row - 1) for d in (distance, -distance))
