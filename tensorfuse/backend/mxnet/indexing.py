"""Slices, scatters and ordering. MXNet scatters only into zeros, and its sort is not stable and misplaces NaN."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorfuse.backend.mxnet.elemwise import floor_divide, rounded
from tensorfuse.backend.mxnet.symbols import Symbol
from tensorfuse.backend.mxnet.tracer import MAX_RANK, MXNetTracer
from tensorfuse.backend.tracing import static
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply


class _Span(NamedTuple):
    axis: int
    start: Any  # an int, or a symbol
    length: Any
    step: int


def _spans(node: Apply, bounds: Sequence[Symbol]) -> list[_Span]:
    known = [static(x) for x in node.inputs[-len(bounds) :]]
    starts = [x if n is None else n for x, n in zip(bounds[::2], known[::2], strict=True)]
    return list(map(_Span, node.op.axes, starts, known[1::2], node.op.steps))


def _window(t: MXNetTracer, x: Symbol, spans: Sequence[_Span]) -> Symbol:
    for axis, start, length, step in spans:
        if isinstance(start, int):
            x = t.slice(x, axis, start, length, step)
        else:
            offsets = t.iota(length) if step == 1 else t.binary("mul", t.iota(length), step)
            x = t.take(x, t.binary("add", offsets, start) if length > 1 else start, axis)
    return x


def _slice(t: MXNetTracer, node: Apply, x: Symbol, *bounds: Symbol) -> Symbol:
    return _window(t, x, _spans(node, bounds))


def _assign(t: MXNetTracer, x: Symbol, y: Symbol, spans: Sequence[_Span]) -> Symbol:
    if len(x.shape) <= MAX_RANK and all(isinstance(span.start, int) for span in spans):
        begin, end, steps = [0] * len(x.shape), list(x.shape), [1] * len(x.shape)
        for axis, start, length, step in spans:
            begin[axis], end[axis], steps[axis] = start, start + (length - 1) * step + 1, step
        return t.apply("_slice_assign", t.alike([x, y]), begin=tuple(begin), end=tuple(end), step=tuple(steps))
    (axis, start, length, step), *rest = spans
    if rest:
        y = _assign(t, _window(t, x, spans[:1]), y, rest)
    offset = t.binary("sub", t.iota(x.shape[axis]), start)
    source = t.binary("minimum", t.binary("maximum", t.binary("div", offset, step), 0), length - 1)
    inside = t.binary("eq", t.binary("mul", source, step), offset)
    return t.where(t.as_axis(inside, axis, len(x.shape)), t.take(y, source, axis), x)


def _slice_update(t: MXNetTracer, node: Apply, x: Symbol, y: Symbol, *bounds: Symbol) -> Symbol:
    spans = _spans(node, bounds)
    if node.op.mode == "add" and x.number != 0:
        y = rounded(t, t.binary("add", _window(t, x, spans), y), node.out.dtype)
    return _assign(t, x, y, spans)


def _summed(t: MXNetTracer, rows: Symbol, index: Symbol, n: int) -> Symbol:
    """``n`` rows of zeros, to which ``rows`` are added."""
    shape = (n, *rows.shape[1:])
    return t.apply("_backward_gather_nd", [rows, t.view(index, (1, index.size))], shape, shape=shape)


def _last_writers(t: MXNetTracer, index: Symbol, n: int) -> Symbol:
    """For each of ``n`` places, 1 more than the last position in ``index`` that names it; else 0."""
    k = index.size
    if k == 1:
        return t.binary("eq", t.iota(n), index)
    keys = t.apply("sort", [t.binary("add", t.binary("mul", index, k), t.iota(k))], axis=0)
    places = t.binary("div", keys, k)
    following = t.concat([t.slice(places, 0, 1, k - 1), t.number(-1, "int64")], 0)
    positions = t.binary("add", t.binary("sub", keys, t.binary("mul", places, k)), 1)
    return _summed(t, t.binary("mul", positions, t.binary("neq", places, following)), places, n)


def _as_rows(t: MXNetTracer, x: Symbol, y: Symbol, index: Symbol) -> tuple[Symbol, Symbol]:
    return t.view(y, (index.size, *x.shape[1:])), t.view(index, (index.size,))


def _scatter(t: MXNetTracer, node: Apply, x: Symbol, y: Symbol, index: Symbol) -> Symbol:
    (y, index), n, dtype = _as_rows(t, x, y, index), x.shape[0], node.out.dtype
    if node.op.mode == "set":
        writers = _last_writers(t, index, n)
        return t.where(t.as_axis(writers, 0, len(x.shape)), t.take(y, t.binary("sub", writers, 1)), x)
    total = _summed(t, y if dtype in FLOAT_DTYPES else t.cast(y, "int64"), index, n)
    return rounded(t, total if x.number == 0 else t.binary("add", t.cast(x, total.dtype), total), dtype)


def new_rows(t: MXNetTracer, node: Apply, x: Symbol, y: Symbol, index: Symbol) -> list[Symbol]:
    """What a scatter leaves in each row that it touches, and their positions, so that it can be made in place."""
    (y, index), dtype = _as_rows(t, x, y, index), node.out.dtype
    last = t.binary("sub", t.take(_last_writers(t, index, x.shape[0]), index), 1)
    if node.op.mode == "set":
        rows = t.take(y, last)
    else:
        total = t.take(_summed(t, y if dtype in FLOAT_DTYPES else t.cast(y, "int64"), last, index.size), last)
        rows = rounded(t, t.binary("add", t.cast(t.take(x, index), total.dtype), total), dtype)
    return [t.held(rows, dtype), t.view(index, (1, index.size))]


def _argmax(t: MXNetTracer, node: Apply, x: Symbol) -> Symbol:
    axis = node.op.axis
    hit = t.binary("eq", x, t.reduce("max", x, [axis]))
    if node.inputs[0].dtype in FLOAT_DTYPES:
        hit = t.binary("add", hit, t.binary("neq", x, x))
    n = x.shape[axis]
    return t.reduce("min", t.where(hit, t.as_axis(t.iota(n), axis, len(x.shape)), n), [axis])


def _argsort(t: MXNetTracer, node: Apply, x: Symbol) -> Symbol:
    """Any order gives each value its rank. Ranks and positions together are distinct, so sorting those is stable."""
    n = x.shape[-1]
    if n == 1:
        return t.broadcast(t.number(0, "int64"), x.shape)
    x = t.view(x, (x.size // n, n))
    starts = t.as_axis(t.binary("mul", t.iota(x.shape[0]), n), 0, 2)
    is_nan = t.binary("neq", x, x)
    keys = t.where(is_nan, math.inf, x) if node.inputs[0].dtype in FLOAT_DTYPES else t.cast(x, "int64")
    order = t.apply("argsort", [keys], axis=1, dtype="int64")
    keys, is_nan = (t.take(t.view(y, (y.size,)), t.binary("add", order, starts)) for y in (keys, is_nan))
    rises = t.cast(t.binary("neq", t.slice(keys, 1, 1, n - 1), t.slice(keys, 1, 0, n - 1)), "int64")
    ranks = t.apply("_np_cumsum", [t.concat([t.broadcast(t.number(0, "int64"), starts.shape), rises], 1)], axis=1)
    ranks = t.binary("add", ranks, t.cast(is_nan, "int64"))
    distinct = t.apply("sort", [t.binary("add", t.binary("mul", ranks, n), order)], axis=1)
    return floor_divide(t, distinct, t.number(n, "int64"), remainder=True)


LOWERINGS: dict[str, Callable[..., Any]] = {
    "slice": _slice,
    "slice_update": _slice_update,
    "gather": lambda t, node, x, index: t.take(x, index),
    "scatter": _scatter,
    "argmax": _argmax,
    "argsort": _argsort,
}
