"""Join additions into windows of one array that are shifted a little, as a stencil's gradient makes, into one pass.

Each element takes the same terms in the same order. Beside its own window a term is computed too, and then left out.
The first and last rows, where that would read outside an operand, take their terms one by one.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

from tensorfuse.codegen.arrays import Array, Shape, View, apply, positions, scalar, walk
from tensorfuse.codegen.lengths import at_most, estimate, fixed, fixed_length, product, varies
from tensorfuse.codegen.passes.sharing import ends_of
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.steps import Block, Call, Nest, Step, Store

#: Where each axis starts and ends.
Box = list[tuple[int, int]]


class _Term(NamedTuple):
    nest: Nest
    starts: tuple[int, ...]  # of its window, from the first term's


def join_shifted(schedule: Schedule, block: Block) -> Block:
    """A group of additions is done where its last one was."""
    done: list[Step | list[_Term]] = []
    groups = list[list[_Term]]()  # those that may still move down
    for step in block:
        before, groups = groups, [group for group in groups if all(_commutes(step, term.nest) for term in group)]
        if not (isinstance(step, Nest) and _is_addition(schedule, step)):
            done.append(step)
            continue
        new = [_Term(step, (0,) * len(step.shape))]
        for group in before:
            if group[0].nest.writes == step.writes and (starts := _starts(schedule, group, step)):
                done, new = [each for each in done if each is not group], [*group, _Term(step, starts)]
        done.append(new)
        groups.append(new)
    return [step for each in done for step in (_joined(each) if isinstance(each, list) else [each])]


def _commutes(step: Step, nest: Nest) -> bool:
    is_clear = nest.writes.isdisjoint(step.reads | step.writes) and nest.reads.isdisjoint(step.writes)
    return is_clear and isinstance(step, (Nest, Call))


def _is_addition(schedule: Schedule, nest: Nest) -> bool:
    if nest.combine != "add" or nest.reduced or nest.ordered or nest.stack is not None or nest.reads & nest.writes:
        return False
    parts = walk(nest.stores[0])
    if varies(*nest.shape) or any(x.view and (x.operands or varies(*x.view.strides)) for x in parts):
        return False
    is_float = all(x.dtype in ("float32", "float64", "bool") for x in parts)  # so no operand's value is a danger
    return is_float and estimate(product(nest.shape)) > schedule.small_nest


def _target(nest: Nest) -> Array:
    return Array(nest.shape, nest.stores[0].target)


def _starts(schedule: Schedule, group: list[_Term], nest: Nest) -> tuple[int, ...] | None:
    """If it can join them."""
    first, new = _target(group[0].nest), _target(nest)
    distance, parts = new.view.offset - first.view.offset, sum(len(walk(term.nest.stores[0])) for term in group)
    if varies(distance) or new.view.strides != first.view.strides or parts > schedule.most_parts:
        return None
    strides, starts, rest = fixed(new.view.strides), [0] * len(new.shape), fixed_length(distance)
    for axis in sorted(range(len(strides)), key=lambda axis: -estimate(strides[axis])):
        if at_most(strides[axis], 0):
            return None
        starts[axis] = round(estimate(rest) / estimate(strides[axis]))
        rest -= starts[axis] * strides[axis]
    moves = [*starts, *(start + estimate(n - m) for start, n, m in zip(starts, new.shape, first.shape, strict=True))]
    is_near = max(map(abs, moves)) <= min(schedule.most_shift, *(estimate(n) // 4 for n in new.shape))
    return tuple(starts) if is_near and not rest else None


def _joined(group: list[_Term]) -> Block:
    """Positions count from the first term's window, and rows lie along the axis that is outermost in memory."""
    first, originals = _target(group[0].nest), [term.nest for term in group]
    if len(group) == 1:
        return [*originals]
    boxes = [[(a, a + n) for a, n in zip(starts, fixed(nest.shape), strict=True)] for nest, starts in group]
    whole = [(min(a for a, _ in sides), max(b for _, b in sides)) for sides in zip(*boxes, strict=True)]
    strides = fixed(first.view.strides)
    order = sorted(range(len(whole)), key=lambda axis: -estimate(strides[axis]))
    if not all(strides[k] * (whole[k][1] - whole[k][0]) <= strides[outer] for outer, k in pairwise(order)):
        return [*originals]
    axis = order[0]
    low, high = max(box[axis][0] for box in boxes), min(box[axis][1] for box in boxes)
    for spared in (0, 1):
        core = [*whole[:axis], (low + spared, high - spared), *whole[axis + 1 :]]
        stores = [_store_over(core, nest, box) for nest, box in zip(originals, boxes, strict=True)]
        shape = tuple(b - a for a, b in core)
        if all(_is_inside(x.view, shape) for x in walk(x for store in stores for x in store) if x.view):
            break
    else:
        return [*originals]
    total, edges = Array(shape, stores[0].target), list[Step]()
    for nest, box, store in zip(originals, boxes, stores, strict=True):
        total = _added(total, Array(shape, store.value), core, box)
        for rows in ((box[axis][0], core[axis][0]), (core[axis][1], box[axis][1])):
            if rows[0] < rows[1]:
                edge = [*box[:axis], rows, *box[axis + 1 :]]
                edges.append(replace(nest, shape=tuple(b - a for a, b in edge), stores=[_store_over(edge, nest, box)]))
    lines = frozenset().union(*(nest.lines for nest in originals))
    return [Nest(shape, [Store(stores[0].target, total.element)], lines, once=True), *edges]


def _store_over(new: Box, nest: Nest, own: Box) -> Store:
    shape, starts = tuple(b - a for a, b in new), tuple(a - old for (a, _), (old, _) in zip(new, own, strict=True))
    return Store(*(Array(nest.shape, x).restrided(shape, tuple, starts).element for x in nest.stores[0]))


def _is_inside(view: View, shape: Shape) -> bool:
    if view.buffer is None:
        return True
    ends = ends_of(view, shape)
    return ends is not None and at_most(0, ends[0]) and at_most(ends[1], view.buffer.size - 1)


def _added(total: Array, term: Array, core: Box, own: Box) -> Array:
    tests = []
    for axis, ((first, end), (low, high)) in enumerate(zip(core, own, strict=True)):
        tests += [apply("ge", "bool", positions(total.shape, axis), scalar(low - first))] if first < low else []
        tests += [apply("lt", "bool", positions(total.shape, axis), scalar(high - first))] if high < end else []
    more = apply("add", total.dtype, total, term)
    return apply("switch", total.dtype, reduce(partial(apply, "and", "bool"), tests), more, total) if tests else more
