"""Convolution and pooling with today's conventions: nothing is flipped, and the first of equal maxima wins."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from math import prod

import numpy as np

from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle
from tensorfuse.ops.conv import Conv, padded
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.index import take_along_last
from tensorfuse.ops.pool import MaxPool, SumPool
from tensorfuse.ops.primitive import Size
from tensorfuse.ops.reduce import ArgMax
from tensorfuse.ops.scalars import like
from tensorfuse.ops.with_gradient import WithGradient
from tensorfuse.tensor.nnet._common import checked, common_dtype, transposed

#: One number, or one for each spatial axis.
PerAxis = int | Sequence[int]
#: Also "valid", "same", or a (low, high) pair for each spatial axis.
Padding = PerAxis | str | Sequence[Sequence[int]]
_Pads = list[tuple[Size, Size]]


def _rank(x: Variable, what: str) -> int:
    if not 3 <= x.ndim <= 5:
        raise ValueError(
            f"{what} takes (batch, channels, *spatial), with 1 to 3 spatial axes; got {x.ndim} axes. "
            "For one example, pass x[None]."
        )
    return x.ndim - 2


def _per_axis(value: PerAxis, rank: int, name: str, least: int = 1) -> tuple[int, ...]:
    items = tuple(value) if isinstance(value, Sequence) else (value,) * rank
    if len(items) != rank or not all(isinstance(n, (int, np.integer)) and n >= least for n in items):
        raise ValueError(f"{name} must be an integer of at least {least}, or {rank} of them; got {value!r}.")
    return tuple(map(int, items))


def _pads(padding: Padding, x: Variable, spans: Sequence[Size], stride: Sequence[int]) -> _Pads:
    rank = len(stride)
    if padding == "same":  # ceil(n / stride) results, with the odd element of padding at the end
        axes = zip(dims(x)[2:], spans, stride, strict=True)
        totals = [span - 1 if step == 1 else E.maximum(span - 1 - (n - 1) % step, 0) for n, span, step in axes]
        return [(total // 2, total - total // 2) for total in totals]
    if padding == "valid":
        return [(0, 0)] * rank
    sides = padding if isinstance(padding, Sequence) else [padding] * rank
    if isinstance(sides, str) or len(sides) != rank:
        raise ValueError(f"padding must be 'valid', 'same', an integer, or {rank} integers or pairs; got {padding!r}.")
    pairs = [_per_axis(side, 2, "The padding of an axis", 0) for side in sides]
    return [(low, high) for low, high in pairs]


def _operands(pads: _Pads) -> list[Variable]:
    return [as_size(n) for pair in pads for n in pair]


def conv(
    x: Variable, w: Variable, bias: Variable | None, stride: PerAxis, padding: Padding, dilation: PerAxis, groups: int
) -> Variable:
    rank = _rank(x, "conv")
    if w.ndim != x.ndim or bias is not None and bias.ndim != 1:
        got = f"{w.ndim} axes" if w.ndim != x.ndim else "a bias that is no vector"
        raise ValueError(
            f"conv takes a weight of {x.ndim} axes, (maps, channels / groups, *window), and a bias for each map; "
            f"got {got}."
        )
    (groups,) = _per_axis(groups, 1, "groups")
    op = Conv(_per_axis(stride, rank, "stride"), _per_axis(dilation, rank, "dilation"), groups)
    y = op(*common_dtype(x, w), *_operands(_pads(padding, x, op.spans(dims(w)[2:]), op.stride)))
    return y if bias is None else y + dimshuffle(bias, ("x", 0, *"x" * rank))


def _windows(
    x: Variable, window: PerAxis, stride: PerAxis | None, padding: Padding, what: str
) -> tuple[Variable, tuple[int, ...], tuple[int, ...], _Pads]:
    lengths = _per_axis(window, _rank(x, what), "window")
    steps = lengths if stride is None else _per_axis(stride, len(lengths), "stride")
    pads = _pads(padding, x, lengths, steps)
    if padding != "same" and any(n >= k for pair, k in zip(pads, lengths, strict=True) for n in pair):
        raise ValueError(f"The padding of {what} must be smaller than its window, {lengths}; got {padding!r}.")
    fits = [n + low + high >= k for n, (low, high), k in zip(dims(x)[2:], pads, lengths, strict=True)]
    return checked(x, ValueError, f"The window of {what} must fit in the padded image", *fits), lengths, steps, pads


def avg_pool(x: Variable, window: PerAxis, stride: PerAxis | None, padding: Padding) -> Variable:
    x, lengths, steps, pads = _windows(x, window, stride, padding, "avg_pool")
    return SumPool(lengths, steps)(x, *_operands(pads)) / like(prod(lengths), x)


def max_pool(x: Variable, window: PerAxis, stride: PerAxis | None, padding: Padding) -> Variable:
    x, lengths, steps, pads = _windows(x, window, stride, padding, "max_pool")
    y = (op := MaxPool(lengths, steps))(x, *_operands(pads))
    if x.type.numpy_dtype.kind != "f":
        return y
    # The primitive's own gradient is Theano's, which gives all of it to each of equal maxima.
    at, g = x.type(), y.type()
    choose = partial(_first_maxima, op, _pads(padding, at, lengths, steps))
    return WithGradient(Graph([at, g], [transposed(choose, at, g)]), 1)(y, x, x)


def _first_maxima(op: MaxPool, pads: _Pads, x: Variable) -> Variable:
    x = padded(x, pads, -np.inf)
    for i in reversed(range(op.rank)):
        taps = op._taps(x, i)
        if taps[0].ndim == x.ndim:
            x = reduce(lambda a, b: E.switch((a >= b) | E.isnan(a), a, b), taps)
        else:  # a long window's places are along a new axis
            places = dimshuffle(taps[0], [*range(3 + i), *range(4 + i, x.ndim + 1), 3 + i])
            x = take_along_last(places, dimshuffle(ArgMax(x.ndim)(places), [*range(x.ndim), "x"]))[..., 0]
    return x
