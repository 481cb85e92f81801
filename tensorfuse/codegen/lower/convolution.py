"""Convolutions and their gradients, as products whose left operand is the image's windows, read where they lie.

Results have their channels last in memory. Groups are the stack of a product.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from math import gcd, prod

from tensorfuse.codegen.arrays import Array, Axes, Expression, View, empty, number, require
from tensorfuse.codegen.lengths import fixed, fixed_length
from tensorfuse.codegen.lower.products import product
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.ops.conv import Conv, ConvFilterGrad, ConvInputGrad

Pads = Sequence[tuple[int, int]]


def _last(rank: int) -> Axes:
    """The order of an image's axes with the channels last."""
    return 0, *range(2, rank + 2), 1


def _padded(steps: Steps, x: Array, pads: Pads) -> Array:
    """In memory, with zeros before and after each spatial axis."""
    if not any(map(any, pads)):
        return steps.strided(x)
    shape = (*x.shape[:2], *(n + low + high for n, (low, high) in zip(x.shape[2:], pads, strict=True)))
    zeros, starts = number(0, x.dtype).stretched(shape), (0, 0, *(low for low, _ in pads))
    result, inside = steps.framed(zeros, starts, x.shape, _last(len(pads)))
    steps.assign(inside, x)
    return result


def _windows(x: Array, groups: int, out: Sequence[int], kernel: Sequence[int], moves: Axes, taps: Axes) -> Array:
    """An image in memory as (groups, batch, *out, *kernel, channels). Taps that go backwards start at the far end."""
    (batch, channels, *image), (first, across, *spatial) = fixed(x.shape), x.view.strides
    reach = [(k - 1) * tap for k, tap in zip(kernel, taps, strict=True)]
    require(all((o - 1) * move + abs(r) < n for o, move, r, n in zip(out, moves, reach, image, strict=True)))
    shape = (groups, batch, *out, *kernel, channels // groups)
    steps = [stride * factor for stride, factor in zip(spatial * 2, moves + taps, strict=True)]
    offset = x.view.offset - sum(min(r, 0) * stride for r, stride in zip(reach, spatial, strict=True))
    view = View(x.view.buffer, offset, (across * shape[-1], first, *steps, across))
    shifts = [Array(x.shape, y).restrided((), lambda old: (0,) * len(shape)).element for y in x.element.operands]
    return Array(shape, Expression("load", x.dtype, shifts, view))


def _by_groups(steps: Steps, x: Array, axis: int, groups: int, order: Sequence[int]) -> Array:
    """With that axis split into the groups, which come first, and the other axes in that order."""
    each, rest = divmod(fixed_length(x.shape[axis]), groups)
    require(not rest)
    x = steps.reshaped(x, [*x.shape[:axis], groups, each, *x.shape[axis + 1 :]])
    return x.transposed([axis, *(i + (i >= axis) for i in order)])


def _laid_out(steps: Steps, w: Array) -> Array:
    """(groups, *inner, maps), in the order that the product's vectors will run along."""
    axes = range(1, len(w.shape) - 1)
    if fixed_length(w.shape[-1]) > steps.schedule.narrow:
        return steps.dense(w)
    return steps.stored(w, (len(axes) + 1, *axes, 0) if w.shape[-2] == 1 else (0, len(axes) + 1, *axes))


def _as_image(steps: Steps, y: Array) -> Array:
    """From (groups, batch, *spatial, channels)."""
    groups, batch, *spatial, channels = y.shape
    y = y.transposed([1, *range(2, len(y.shape) - 1), 0, len(y.shape) - 1])
    y = y.reshaped((batch, *spatial, groups * channels)) or steps.stored(y)
    return steps.reshaped(y, (batch, *spatial, groups * channels)).transposed(
        [0, len(spatial) + 1, *range(1, len(spatial) + 1)]
    )


def forward(steps: Steps, op: Conv, x: Array, w: Array, pads: Pads) -> Array:
    (batch, channels, *image), (maps, depth, *kernel) = fixed(x.shape), fixed(w.shape)
    room = [n + low + high - (k - 1) * d for n, (low, high), k, d in zip(image, pads, kernel, op.dilation, strict=True)]
    out = [(n - 1) // s + 1 for n, s in zip(room, op.stride, strict=True)]
    require(depth * op.groups == channels and min(out) > 0)
    if not x.size or not w.size:
        return number(0, x.dtype).stretched((batch, maps, *out))
    windows = _windows(_padded(steps, x, pads), op.groups, out, kernel, op.stride, op.dilation)
    filters = _by_groups(steps, w, 0, op.groups, [*_last(op.rank)[1:], 0])
    return _as_image(steps, product(steps, windows, _laid_out(steps, filters), 1))


def filter_gradient(steps: Steps, op: ConvFilterGrad, x: Array, g: Array, pads: Pads, kernel: Sequence[int]) -> Array:
    (batch, channels, *_), (_, maps, *out), rank = fixed(x.shape), fixed(g.shape), op.rank
    shape = (maps, channels // op.groups, *kernel)
    if not x.size or not g.size:
        return number(0, x.dtype).stretched(shape)
    require(g.shape[0] == batch)
    windows = _windows(_padded(steps, x, pads), op.groups, out, kernel, op.stride, op.dilation)
    windows = windows.transposed([0, *range(rank + 2, 2 * rank + 3), *range(1, rank + 2)])
    total = product(steps, windows, _by_groups(steps, g, 1, op.groups, _last(rank)), 1)
    return steps.reshaped(total.transposed([0, rank + 2, rank + 1, *range(1, rank + 1)]), shape)


def input_gradient(steps: Steps, op: ConvInputGrad, g: Array, w: Array, pads: Pads, image: Sequence[int]) -> Array:
    (batch, maps, *out), (_, depth, *_) = fixed(g.shape), fixed(w.shape)
    shape = (batch, depth * op.groups, *image)
    if not g.size or not w.size or 0 in image:
        return number(0, g.dtype).stretched(shape)
    require(w.shape[0] == maps)
    little_margin = prod(image) <= 1.3 * prod(out) * prod(op.stride)
    gathers = (
        little_margin
        and prod(op.stride) <= steps.schedule.most_phases
        and (depth >= min(maps, steps.schedule.few_channels) or op.groups > 1)
    )
    return (_gathered if gathers else _scattered)(steps, op, g, w, pads, shape)


def _gathered(steps: Steps, op: ConvInputGrad, g: Array, w: Array, pads: Pads, shape: Axes) -> Array:
    """The places of one phase of the stride are reached by the same taps, so each phase is a convolution of ``g``."""
    image, kernel, lows = shape[2:], fixed(w.shape[2:]), [low for low, _ in pads]
    margins = [
        (max(-((low - (k - 1) * d) // s), 0), max((n - 1 + low) // s + 1 - o, 0))
        for n, o, k, low, s, d in zip(image, fixed(g.shape[2:]), kernel, lows, op.stride, op.dilation, strict=True)
    ]
    g, result = _padded(steps, g, margins), empty(shape, g.dtype, _last(op.rank))
    for phase in itertools.product(*(range(min(s, n)) for s, n in zip(op.stride, image, strict=True))):
        places, source, filters, backwards = result, g, w, []
        for i, (p, s, d) in enumerate(zip(phase, op.stride, op.dilation, strict=True)):
            taps = [j for j in range(kernel[i]) if (p + lows[i] - j * d) % s == 0]
            first = (p + lows[i] - taps[-1] * d) // s + margins[i][0] if taps else 0
            places = places.window(2 + i, p, -((p - image[i]) // s), s)
            source = source.window(2 + i, first, g.shape[2 + i] - first)
            filters = filters.window(2 + i, taps[0] if taps else 0, len(taps), s // gcd(s, d))
            backwards.append(-d // gcd(s, d))
        part = number(0, g.dtype).stretched(places.shape)
        if filters.size:
            windows = _windows(
                source, op.groups, fixed(places.shape[2:]), fixed(filters.shape[2:]), (1,) * op.rank, (*backwards,)
            )
            filters = _by_groups(steps, filters, 0, op.groups, [*range(2, op.rank + 2), 0, 1])
            part = _as_image(steps, product(steps, windows, _laid_out(steps, filters), 1))
        if part.shape == shape:
            return part
        steps.assign(places, part)
    return result


def _scattered(steps: Steps, op: ConvInputGrad, g: Array, w: Array, pads: Pads, shape: Axes) -> Array:
    """Each window's gradient is a row of a product, and is then added to its place."""
    out, kernel, rank = fixed(g.shape[2:]), fixed(w.shape[2:]), op.rank
    filters = steps.dense(_by_groups(steps, w, 0, op.groups, _last(rank)))
    rows = _by_groups(steps, g, 1, op.groups, _last(rank))
    terms = product(steps, rows, steps.reshaped(filters, [*filters.shape[:2], prod(fixed(filters.shape[2:]))]), 1)
    wider = (*shape[:2], *(n + low + high for n, (low, high) in zip(shape[2:], pads, strict=True)))
    x = steps.stored(number(0, g.dtype).stretched(wider), _last(rank))
    places = _windows(x, op.groups, out, kernel, op.stride, op.dilation)
    # The batch comes first, so that threads share the images.
    turn = [1, *range(2, rank + 2), 0, *range(rank + 2, 2 * rank + 3)]
    terms = steps.reshaped(terms, places.shape)
    steps.assign(places.transposed(turn), terms.transposed(turn), "add", tuple(range(1, rank + 1)))
    for axis, (n, (low, _)) in enumerate(zip(shape[2:], pads, strict=True), 2):
        x = x.window(axis, low, n)
    return x
