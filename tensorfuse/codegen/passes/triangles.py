"""A loop that multiplies a vector by a shrinking or growing part of a matrix, as in ``x[:, i] @ x[:, i:]``.

It reads the matrix once for each step. So the first step that takes much of it makes one whole product, which is twice
the work in a fraction of the time, and the steps from there on look their rows up.
"""

from __future__ import annotations

from dataclasses import replace

from tensorfuse.codegen.arrays import Array, Buffer, Expression, View, empty, number
from tensorfuse.codegen.lengths import at_most, estimate, fixed, terms_of, varies
from tensorfuse.codegen.lower import products
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.steps import Block, Branch, Nest, Repeat, Step, Store


def multiply_whole(schedule: Schedule, block: Block) -> Block:
    done: Block = []
    for step in block:
        if isinstance(step, Repeat) and step.stop is None and not varies(step.count):
            before, kept = Steps(schedule, step.lines), list(step.kept)
            body = [new for inner in step.body for new in _looked_up(before, kept, step, inner) or [inner]]
            step = replace(step, body=body, kept=kept) if before.items else step
            done += before.items
        done.append(step)
    return done


def _looked_up(before: Steps, kept: list[Buffer], loop: Repeat, nest: Step) -> Block | None:
    if not isinstance(nest, Nest) or nest.combine != "add" or not nest.reads.isdisjoint(loop.writes):
        return None
    long = [axis for axis, n in enumerate(nest.shape) if n != 1]
    if len(long) != 2 or len(inner := [axis for axis in long if axis in nest.reduced]) != 1:
        return None
    outer = sum(long) - inner[0]
    if not varies(n := nest.shape[outer]) or (found := _matrices(loop, nest, outer, inner[0])) is None:
        return None
    a, b, first = found
    (m, k), width = map(estimate, a.shape), estimate(b.shape[1])
    if min(m, k, width) < before.schedule.long_sum or m > 4 * k or width > 4 * m:
        return None
    is_made, whole = before.stored(number(False, "bool")), empty((a.shape[0], b.shape[1]), a.dtype)
    making = Steps(before.schedule, nest.lines)
    making.assign(whole, _product(making, a, b))
    making.assign(is_made, number(True, "bool"))
    flag, table = before.buffer(is_made), before.buffer(whole)
    kept += [flag, table]
    strides, (target, _) = tuple(int(axis == outer) for axis in range(len(nest.shape))), nest.stores[0]
    row = Expression("load", a.dtype, view=View(table, loop.counter.value * (b.shape[1] + first), strides))
    lookup = Nest(tuple(n if stride else 1 for stride in strides), [Store(target, row)], nest.lines)
    make = Branch(flag, [], [Branch((4 * n - b.shape[1],), making.items, [])])
    return [make, Branch(flag, [lookup], [nest])]


def _product(steps: Steps, a: Array, b: Array) -> Array:
    """If both are columns of one matrix, it is a part of a symmetric one."""
    skipped = int(a.view.offset != b.view.offset)
    if b.view != View(a.view.buffer, a.view.offset + skipped * a.view.strides[0], a.view.strides[::-1]):
        return products.matmul(steps, a, b)
    every = Array((b.shape[1] + skipped, a.shape[1]), a.element)
    if not at_most(a.shape[0], every.shape[0]):
        return products.matmul(steps, a, b)
    return products.gram(steps, every).window(0, 0, a.shape[0]).window(1, skipped, b.shape[1])


def _matrices(loop: Repeat, nest: Nest, outer: int, inner: int) -> tuple[Array, Array, int] | None:
    """All steps' vectors; all the columns that the buffer has room for; and how far the first moves in a step."""
    value, counter = nest.stores[0].value, loop.counter
    views = [x.view for x in value.operands if x.op == "load" and x.view and not x.operands]
    if value.op != "mul" or value.dtype not in ("float32", "float64") or len(views) != 2:
        return None
    vector, matrix = sorted(views, key=lambda view: bool(view.strides[outer]))
    assert vector.buffer is not None and matrix.buffer is not None
    lengths = loop.count, nest.shape[inner], vector.buffer.size, matrix.buffer.size
    strides = vector.strides[inner], matrix.strides[inner], matrix.strides[outer]
    terms = [terms_of(view.offset) for view in (vector, matrix)]
    if vector.strides[outer] or varies(*lengths, *strides) or any(each.keys() - {(), (counter,)} for each in terms):
        return None
    (m, k, a_size, b_size), (a_step, b_step, along) = fixed(lengths), fixed(strides)
    (left, move), (right, shift) = ((each[()], each.get((counter,), 0)) for each in terms)
    if min(move, a_step, b_step, along) <= 0 or min(left, right) < 0 or shift not in (0, along):
        return None
    width = (b_size - 1 - right - (k - 1) * b_step) // along + 1
    if width <= 0 or left + (m - 1) * move + (k - 1) * a_step >= a_size:
        return None
    a = Array((m, k), Expression("load", value.dtype, view=View(vector.buffer, left, (move, a_step))))
    b = Array((k, width), Expression("load", value.dtype, view=View(matrix.buffer, right, (b_step, along))))
    return a, b, int(bool(shift))
