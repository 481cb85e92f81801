"""The order of a nest's loops and the one to vectorise. Lengths and strides are left as the kernel's arguments."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from tensorfuse.codegen.arrays import Buffer, Expression, Shape, View, walk
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.kernels.elementwise import COSTS
from tensorfuse.codegen.kernels.nest import ANY, NONE, PAIR, UNIT, NestKernel, Part
from tensorfuse.codegen.kernels.turning import BAND, TurningKernel
from tensorfuse.codegen.lengths import Length, at_most, estimate, fitting, fixed_length, product, varies
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.steps import Block, Branch, Call, Nest, Step

_APART, _ORDERED, _FREE, _REDUCED = range(4)  # outermost first; the first are the free axes before any ordered one


class _Axis(NamedTuple):
    role: int
    length: Length
    strides: Shape  # one for each view


def _axes(nest: Nest, views: list[View]) -> list[_Axis]:
    """Without those of length 1, and with neighbours merged where every view allows it."""
    roles = dict.fromkeys(range(min(nest.ordered, default=0)), _APART)
    roles |= dict.fromkeys(nest.ordered, _ORDERED) | dict.fromkeys(nest.reduced, _REDUCED)
    found = [
        _Axis(roles.get(i, _FREE), n, tuple(v.strides[i] for v in views)) for i, n in enumerate(nest.shape) if n != 1
    ]
    found.sort(
        key=lambda axis: (axis.role, 0 if axis.role == _ORDERED else -sum(abs(estimate(s)) for s in axis.strides))
    )
    merged: list[_Axis] = []
    for axis in found:
        if merged and merged[-1][::2] == (axis.role, tuple(stride * axis.length for stride in axis.strides)):
            axis = axis._replace(length=axis.length * merged.pop().length)
        merged.append(axis)
    return merged


def _time(axis: _Axis, views: list[View], loads: list[Expression], cost: int, width: int) -> float:
    """For each element, roughly, if this is the axis of the vectors."""
    stride = dict(zip(views, axis.strides, strict=True))
    scattered = sum(
        stride[x.view] not in (0, 1, 2) or any(y.view and stride[y.view] for y in walk(x.operands))
        for x in loads
        if x.view
    )
    at_end = 8 * (axis.role == _REDUCED)  # the lanes of a total must be added up
    length = estimate(axis.length)
    return (-(-length // width) * cost + at_end + 4) / length + scattered


def _known(stride: Length, is_along: bool, most: int) -> int:
    if not stride or is_along and stride == 1:
        return UNIT if stride else NONE
    return stride if is_along and type(stride) is int and 1 < stride <= most else ANY


def vectorise(schedule: Schedule, block: Block) -> Block:
    return [_Loops(schedule, step).step() if isinstance(step, Nest) else step for step in block]


class _Loops:
    def __init__(self, schedule: Schedule, nest: Nest) -> None:
        self.schedule, self.nest = schedule, nest
        targets = [target for target, _ in nest.stores]
        self.parts = parts = walk(x for target, value in nest.stores for x in (value, *target.operands))
        self.views = views = list(dict.fromkeys(x.view for x in (*parts, *targets) if x.view))
        self.cost = cost = sum(COSTS.get(x.op, 1) for x in parts) + len(targets)
        loads = [x for x in (*parts, *targets) if x.op == "load"]
        widest = max([4, *(SIZES[x.dtype] for x in loads if x.view and any(x.view.strides))])
        self.width = width = schedule.vector_bytes // widest
        self.axes = axes = _axes(nest, views)
        # A length that varies may be written along an axis that has room for one element, and so has no stride.
        places = [views.index(x.view) for x in targets if x.view and not x.operands]
        options = [
            axis
            for axis in axes[::-1]
            if axis.role == _REDUCED or axis.role != _ORDERED and all(axis.strides[k] for k in places)
        ]
        if len(options) > 1:
            options = [min(options, key=lambda axis: _time(axis, views, loads, cost, width))]
        vector = options[0] if options else None
        axes.sort(key=lambda axis: (max(axis.role, _FREE * (axis is vector)), axis is vector))
        self.along = next((k for k, axis in enumerate(axes) if axis is vector), -1)

    def step(self) -> Step:
        if self.along < 0:
            return self.call(1)
        if (turning := self.turning()) is not None:
            return turning
        length, width = self.axes[self.along].length, self.width
        if self.cost <= self.schedule.light and estimate(length) >= (2 if isinstance(length, int) else 8) * width:
            width *= 2
        if not varies(length):
            return self.call(fitting(length, width))
        if at_most(length, width - 1):
            return self.call(1)
        return Branch((length - width,), [self.call(width)], [self.call(1)])

    def call(self, lanes: int) -> Call:
        nest, axes, along = self.nest, self.axes, self.along
        arguments: list[Length | Buffer] = [axis.length for axis in axes]
        patterns = []
        for k, view in enumerate(self.views):
            strides = [axis.strides[k] for axis in axes]
            # Up to this stride, picking from whole vectors takes fewer loads than there are lanes.
            most = min(lanes // 2, self.schedule.registers) if view.buffer else 0
            most = max(most, PAIR) if lanes > 1 else UNIT
            pattern = tuple(_known(stride, i == along, most) for i, stride in enumerate(strides))
            arguments += [view.buffer] if view.buffer else []
            arguments += [view.offset, *(s for s, kind in zip(strides, pattern, strict=True) if kind == ANY)]
            patterns.append((view.buffer.dtype if view.buffer else "", pattern))
        parts, stores = self.numbered()
        kept = sum(axis.role != _REDUCED for axis in axes)
        terms = product(nest.shape[axis] for axis in nest.reduced)
        is_single = nest.combine == "add" and nest.stores[0].target.dtype == "float32"
        wide = is_single and not at_most(terms, self.schedule.longest_run)
        combine = "" if nest.reduced and kept == len(axes) else nest.combine  # a total of one term
        size = product(nest.shape)
        swept = 0 <= along == kept - 1 < len(axes) - 1 and self.is_swept(lanes)
        paired = self.pairs([view for view, (_, kinds) in zip(self.views, patterns, strict=True) if PAIR in kinds])
        single = along > 0 and not swept and type(n := axes[along].length) is int and n == lanes
        abreast = self.abreast(wide) if 0 < along == kept == len(axes) - 1 and not single else 1
        manner = wide, nest.once, swept, paired, single, abreast
        kernel = NestKernel(len(axes), kept, along, lanes, tuple(patterns), parts, stores, combine, *manner)
        cost = size * -(-self.cost // self.width) if varies(size) else fixed_length(size) * self.cost // self.width + 1
        parallel = bool(axes) and axes[0].role in (_APART, _FREE)
        count, cost = (axes[0].length, cost) if axes else (1, 0)
        grain = lanes if along == 0 else 1
        weight = abreast * self.cost * (1 if lanes == 1 else 3) + 10 * len(axes)
        return Call(kernel, arguments, count, cost, parallel, nest.reads, nest.writes, nest.lines, weight, grain)

    def turning(self) -> Call | None:
        """For a large copy of some matrices, from one order to the other."""
        nest, axes, value = self.nest, self.axes, self.nest.stores[0].value
        is_copy = nest.is_plain and len(nest.stores) == 1 == len(self.parts) and value.op == "load" and not nest.once
        if not is_copy or len(self.views) != 2 or len(axes) not in (2, 3) or varies(*nest.shape):
            return None
        down, across = (next((axis for axis in axes if estimate(axis.strides[k]) == 1), None) for k in (0, 1))
        if not down or not across or down is across or estimate(product(nest.shape)) < self.schedule.large_transpose:
            return None
        side = min(self.schedule.vector_bytes // SIZES[value.dtype], 16)
        while not (at_most(side, down.length) and at_most(side, across.length)):
            side //= 2
        if side < 4 or not down.strides[0] == 1 == across.strides[1]:
            return None
        stack = next((axis for axis in axes if axis is not down and axis is not across), _Axis(_FREE, 1, (0, 0)))
        arguments: list[Length | Buffer] = [x for view in self.views[::-1] for x in view[:2] if x is not None]
        arguments += [down.length, across.length, down.strides[1], across.strides[0], *stack.strides[::-1]]
        count = stack.length * -(-fixed_length(down.length) // (side * BAND))
        kernel, cost = TurningKernel(value.dtype, side), fixed_length(product(nest.shape)) // 2
        return Call(kernel, arguments, count, cost, True, nest.reads, nest.writes, nest.lines)

    def pairs(self, spaced: list[View]) -> tuple[int, ...]:
        """The stores that the next one fills the gaps of. ``spaced`` are the views that take every other element."""
        views, found = [None if target.operands else target.view for target, _ in self.nest.stores], list[int]()
        for k, (one, other) in enumerate(pairwise([] if self.nest.once else views)):
            if one in spaced and other == one._replace(offset=one.offset + 1) and k - 1 not in found:
                found.append(k)
        return tuple(found)

    def abreast(self, is_wide: bool) -> int:
        """For vectors along the one axis that is reduced: how many of its totals to make at a time."""
        rows, schedule = self.axes[-2].length, self.schedule
        most = 2 if is_wide and schedule.vector_bytes < 64 else 4  # as many as the registers hold
        if estimate(product(self.nest.shape)) < schedule.large_rows or self.cost > schedule.light // 3:
            return 1
        if type(rows) is int and rows <= most and len(self.axes) > 2:  # threads share the outermost loop alone
            return rows
        return most if estimate(rows) >= schedule.many_rows else 1

    def is_swept(self, lanes: int) -> bool:
        """For vectors along the last axis that is kept: whether a large operand has its rows along them."""
        columns, rows = self.axes[self.along : self.along + 2]
        is_across = any(a == 1 and b for a, b in zip(columns.strides, rows.strides, strict=True))
        is_large = estimate(columns.length * rows.length) >= self.schedule.large_reduction
        return is_across and is_large and estimate(columns.length) >= 4 * lanes and estimate(rows.length) >= 16

    def numbered(self) -> tuple[tuple[Part, ...], tuple[tuple[Part, int], ...]]:
        """The kernel's parts, with equal ones merged, and its stores."""
        numbered: dict[Part, int] = {}
        number: dict[Expression, int] = {}
        place = {view: k for k, view in enumerate(self.views)}

        def described(x: Expression) -> Part:
            return Part(x.op, x.dtype, tuple(number[y] for y in x.operands), place[x.view] if x.view else -1, x.number)

        for x in self.parts:
            number[x] = numbered.setdefault(described(x), len(numbered))
        return tuple(numbered), tuple((described(target), number[value]) for target, value in self.nest.stores)
