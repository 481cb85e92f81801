"""The order of a nest's loops and the one to vectorise. Lengths and strides are left as the kernel's arguments."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from tensorfuse.backend.llvm.arrays import Buffer, Expression, Shape, View, require, walk
from tensorfuse.backend.llvm.elementwise import COSTS
from tensorfuse.backend.llvm.ir import SIZES
from tensorfuse.backend.llvm.nest_code import ANY, NONE, UNIT, NestKernel, Part
from tensorfuse.backend.llvm.steps import Call, Nest

_LONGEST_RUN = 1024  # float32 terms that may be added one after another
_LIGHT = 30  # the cost up to which two vectors at a time still fit in the registers
_APART, _ORDERED, _FREE, _REDUCED = range(4)  # outermost first; the first are the free axes before any ordered one


class _Axis(NamedTuple):
    role: int
    length: int
    strides: Shape  # one for each view


def _axes(nest: Nest, views: list[View]) -> list[_Axis]:
    """Without those of length 1, and with neighbours merged where every view allows it."""
    roles = dict.fromkeys(range(min(nest.ordered, default=0)), _APART)
    roles |= dict.fromkeys(nest.ordered, _ORDERED) | dict.fromkeys(nest.reduced, _REDUCED)
    found = [
        _Axis(roles.get(i, _FREE), n, tuple(v.strides[i] for v in views)) for i, n in enumerate(nest.shape) if n > 1
    ]
    found.sort(key=lambda axis: (axis.role, 0 if axis.role == _ORDERED else -sum(map(abs, axis.strides))))
    merged: list[_Axis] = []
    for axis in found:
        if merged and merged[-1][::2] == (axis.role, tuple(stride * axis.length for stride in axis.strides)):
            axis = axis._replace(length=axis.length * merged.pop().length)
        merged.append(axis)
    return merged


def _lanes(length: int, width: int, double: bool) -> int:
    return 2 * width if double and length >= 2 * width else min(length, width)


def _time(axis: _Axis, views: list[View], loads: list[Expression], cost: int, width: int) -> float:
    """For each element, roughly, if this is the axis of the vectors."""
    stride = dict(zip(views, axis.strides, strict=True))
    scattered = sum(
        stride[x.view] not in (0, 1) or any(y.view and stride[y.view] for y in walk(x.operands))
        for x in loads
        if x.view
    )
    at_end = 8 * (axis.role == _REDUCED)  # the lanes of a total must be added up
    return (-(-axis.length // width) * cost + at_end + 4) / axis.length + scattered


def _check_bounds(nest: Nest, view: View) -> None:
    reach = [stride * (n - 1) for stride, n in zip(view.strides, nest.shape, strict=True)]
    low, high = (view.offset + sum(pick(r, 0) for r in reach) for pick in (min, max))
    require(view.buffer is None or 0 <= low and high < view.buffer.size)


def as_call(nest: Nest, vector_bytes: int) -> Call:
    targets = [target for target, _ in nest.stores]
    parts = walk(x for target, value in nest.stores for x in (value, *target.operands))
    views = list(dict.fromkeys(x.view for x in (*parts, *targets) if x.view))
    for view in views:
        _check_bounds(nest, view)
    axes = _axes(nest, views)
    cost = sum(COSTS.get(x.op, 1) for x in parts) + len(targets)
    loads = [x for x in (*parts, *targets) if x.op == "load"]
    width = vector_bytes // max([4, *(SIZES[x.dtype] for x in loads if x.view and any(x.view.strides))])
    options = [axis for axis in axes[::-1] if axis.role != _ORDERED]
    vector = min(options, key=lambda axis: _time(axis, views, loads, cost, width), default=None)
    axes.sort(key=lambda axis: (max(axis.role, _FREE * (axis is vector)), axis is vector))
    lanes = 1 if vector is None else _lanes(vector.length, width, cost <= _LIGHT)
    along = next((k for k, axis in enumerate(axes) if axis is vector), -1)

    arguments: list[int | Buffer] = [axis.length for axis in axes]
    patterns = []
    for k, view in enumerate(views):
        strides = [axis.strides[k] for axis in axes]
        pattern = tuple(NONE if not s else UNIT if s == 1 and i == along else ANY for i, s in enumerate(strides))
        arguments += [view.buffer] if view.buffer else []
        arguments += [view.offset, *(s for s, kind in zip(strides, pattern, strict=True) if kind == ANY)]
        patterns.append((view.buffer.dtype if view.buffer else "", pattern))

    numbered: dict[Part, int] = {}
    number: dict[Expression, int] = {}
    place = {view: k for k, view in enumerate(views)}

    def described(x: Expression) -> Part:
        return Part(x.op, x.dtype, tuple(number[y] for y in x.operands), place[x.view] if x.view else -1, x.number)

    for x in parts:
        number[x] = numbered.setdefault(described(x), len(numbered))
    kept, terms = sum(axis.role != _REDUCED for axis in axes), prod(nest.shape[axis] for axis in nest.reduced)
    stores = tuple((described(target), number[value]) for target, value in nest.stores)
    wide = nest.combine == "add" and targets[0].dtype == "float32" and terms > _LONGEST_RUN
    combine = "" if nest.reduced and kept == len(axes) else nest.combine  # a total of one term
    kernel = NestKernel(
        len(axes), kept, along, lanes, tuple(patterns), tuple(numbered), stores, combine, wide, nest.once
    )
    count = axes[0].length // (lanes if along == 0 else 1) if axes else 1
    parallel = bool(axes) and axes[0].role in (_APART, _FREE)
    return Call(kernel, arguments, count, prod(nest.shape) * cost // width + 20, parallel, nest.reads, nest.writes)
