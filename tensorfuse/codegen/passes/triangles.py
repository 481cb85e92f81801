"""A loop that multiplies a vector by a shrinking or growing part of a matrix, as in ``x[:, i] @ x[:, i:]``.

It reads the matrix once for each step. One whole product beforehand does twice the work in a fraction of the time.
"""

from __future__ import annotations

from dataclasses import replace

from tensorfuse.codegen.arrays import Array, Expression, View
from tensorfuse.codegen.lengths import at_most, estimate, fixed, terms_of, varies
from tensorfuse.codegen.lower import products
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.steps import Block, Nest, Repeat, Step, Store


def multiply_first(schedule: Schedule, block: Block) -> Block:
    done: Block = []
    for step in block:
        if isinstance(step, Repeat) and step.stop is None and not varies(step.count):
            before = Steps(schedule, step.lines)
            step = replace(step, body=[_looked_up(before, step, inner) or inner for inner in step.body])
            done += before.items
        done.append(step)
    return done


def _looked_up(before: Steps, loop: Repeat, nest: Step) -> Nest | None:
    if not isinstance(nest, Nest) or nest.combine != "add" or not nest.reads.isdisjoint(loop.writes):
        return None
    (target, value), long = nest.stores[0], [axis for axis, n in enumerate(nest.shape) if n != 1]
    kept, inner = [axis for axis in long if axis not in nest.reduced], [axis for axis in long if axis in nest.reduced]
    if value.op != "mul" or value.dtype not in ("float32", "float64") or (len(kept), len(inner)) != (1, 1):
        return None
    n, k = nest.shape[kept[0]], nest.shape[inner[0]]
    views = [x.view for x in value.operands if x.op == "load" and x.view and not x.operands]
    if len(views) != 2 or varies(k, *(s for view in views for s in (view.strides[kept[0]], view.strides[inner[0]]))):
        return None
    vector, matrix = sorted(views, key=lambda view: bool(view.strides[kept[0]]))
    (left, move), (right, shift) = (
        fixed(terms_of(x.offset).get(t, 0) for t in ((), (loop.counter,))) for x in (vector, matrix)
    )
    along, a_step, b_step, k = fixed([matrix.strides[kept[0]], vector.strides[inner[0]], matrix.strides[inner[0]], k])
    is_regular = (vector.offset, matrix.offset) == (
        loop.counter.value * move + left,
        loop.counter.value * shift + right,
    )
    if not is_regular or vector.strides[kept[0]] or min(move, along, a_step, b_step) <= 0 or shift not in (0, along):
        return None
    assert vector.buffer is not None and matrix.buffer is not None
    if varies(vector.buffer.size, matrix.buffer.size):
        return None
    m, a_size, b_size = fixed([loop.count, vector.buffer.size, matrix.buffer.size])
    # All the columns that there are. A step cannot read past them without leaving the matrix's buffer.
    width = (b_size - 1 - right - (k - 1) * b_step) // along + 1
    is_worth = (
        3 * estimate(n) >= estimate(width) and estimate(m) <= 4 * estimate(k) and estimate(width) <= 4 * estimate(m)
    )
    if not is_worth or min(map(estimate, (m, width, k))) < before.schedule.long_sum:
        return None
    if not (at_most(0, left) and at_most(0, right) and left + (m - 1) * move + (k - 1) * a_step < a_size and width > 0):
        return None
    a = Array((m, k), Expression("load", value.dtype, view=View(vector.buffer, left, (move, a_step))))
    b = Array((k, width), Expression("load", value.dtype, view=View(matrix.buffer, right, (b_step, along))))
    whole = before.strided(products.matmul(before, a, b))
    row, column = whole.view.strides
    start = loop.counter.value * (row + column * bool(shift))
    found = View(whole.view.buffer, start, tuple(column * (axis == kept[0]) for axis in range(len(nest.shape))))
    shape = tuple(n if axis == kept[0] else 1 for axis in range(len(nest.shape)))
    return Nest(shape, [Store(target, Expression("load", value.dtype, view=found))], nest.lines)
