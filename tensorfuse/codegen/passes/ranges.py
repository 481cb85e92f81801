"""Keep each nest inside its buffers: by a proof where there is one, and else by a check before it runs.

A nest whose lengths vary is also skipped where it is empty, so that every loop of a kernel runs at least once.
"""

from __future__ import annotations

from collections.abc import Iterable

from tensorfuse.codegen.arrays import Array, Shape, View, number, require, walk
from tensorfuse.codegen.kernels.elementwise import neutral
from tensorfuse.codegen.lengths import Length, at_most, varies
from tensorfuse.codegen.steps import Block, Branch, Check, Nest, Store


def keep_in_range(block: Block) -> Block:
    return [new for step in block for new in (_guarded(step) if isinstance(step, Nest) else [step])]


def bounds_checks(views: Iterable[View], shape: Shape) -> Block:
    """For a shape that is not empty. What fails whatever the indices are is refused at once."""
    margins: list[Length] = []
    for buffer, offset, strides in views:
        if buffer is not None:
            lows, highs = [offset], [offset]
            for stride, n in zip(strides, shape, strict=True):
                if stride and n != 1:
                    lows = _reached(lows, stride * (n - 1), at_most(0, stride), at_most(stride, 0))
                    highs = _reached(highs, stride * (n - 1), at_most(stride, 0), at_most(0, stride))
            margins += lows + [buffer.size - 1 - high for high in highs]
    unproved = tuple(dict.fromkeys(n for n in margins if not at_most(0, n)))
    require(varies(*shape) or all(map(varies, unproved)))
    return [Check(unproved)] if unproved else []


def _reached(ends: list[Length], reach: Length, stays: bool, moves: bool) -> list[Length]:
    """If the direction of an axis is not known, either of its ends may be the outermost."""
    if stays:
        return ends
    moved = [end + reach for end in ends]
    return moved if moves else ends + moved


def _guarded(nest: Nest) -> Block:
    views = dict.fromkeys(x.view for x in walk(x for store in nest.stores for x in store) if x.view)
    checked = [*bounds_checks(views, nest.shape), nest]
    doubtful = {axis: n - 1 for axis, n in enumerate(nest.shape) if varies(n) and not at_most(1, n)}
    if not doubtful:
        return checked
    no_terms: Block = []
    if any(axis in doubtful for axis in nest.reduced):
        ((target, _),) = nest.stores
        totals = Array(tuple(1 if axis in nest.reduced else n for axis, n in enumerate(nest.shape)), target)
        nothing = number(neutral(nest.combine, target.dtype), target.dtype)
        no_terms = _guarded(Nest(totals.shape, [Store(target, nothing.element)], nest.lines))
    return [Branch(tuple(dict.fromkeys(doubtful.values())), checked, no_terms)]
