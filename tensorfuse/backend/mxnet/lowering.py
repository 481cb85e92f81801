"""From each primitive to MXNet's ops. Every shape is known, and the tracer gives each result its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby
from math import prod
from typing import Any

import numpy as np

from tensorfuse.backend.mxnet import elemwise, indexing, linalg, loops
from tensorfuse.backend.mxnet.elemwise import rounded
from tensorfuse.backend.mxnet.symbols import Symbol
from tensorfuse.backend.mxnet.tracer import LARGE, MXNetTracer
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply
from tensorfuse.ops.control import names_within
from tensorfuse.ops.elemwise import Elemwise

_LONGEST_RUN = 1024


def can_lower(node: Apply) -> bool:
    name = node.op.name
    if isinstance(node.op, Elemwise):
        return elemwise.can_lower(node)
    if name in linalg.LOWERINGS:
        return linalg.can_lower(node)
    if name in ("gather", "scatter"):
        return len(node.inputs) == (2 if name == "gather" else 3)
    if name == "loop":
        return not node.op.until  # MXNet's while loop gives up static shapes, for the whole graph
    if name == "cond":
        # Both branches are computed, so they must be cheap and unable to fail. The host chooses between any others.
        inside = names_within(node)
        return inside.isdisjoint({"loop", *linalg.LOWERINGS})
    return True


def _dimshuffle(t: MXNetTracer, node: Apply, x: Symbol) -> Symbol:
    kept = node.op.kept
    return t.transpose(x, [*kept, *(axis for axis in range(len(x.shape)) if axis not in kept)])


def _flip(t: MXNetTracer, node: Apply, x: Symbol) -> Symbol:
    for axis in node.op.axes:
        x = t.flip(x, axis)
    return x


def _join(t: MXNetTracer, node: Apply, *parts: Symbol) -> Symbol:
    return t.concat(parts, node.op.axis if node.op.name == "concat" else 0)


def _reduce(t: MXNetTracer, node: Apply, x: Symbol) -> Symbol:
    kind, dtype = {"all": "min", "any": "max"}.get(node.op.kind, node.op.kind), node.out.dtype
    if kind in ("max", "min"):
        return t.reduce(kind, x, node.op.axes)
    x = t.held(x, dtype) if dtype in FLOAT_DTYPES else t.cast(x, "int64")
    if kind == "sum" and dtype in FLOAT_DTYPES:
        x = _partly_summed(t, x, node.op.axes)
    return rounded(t, t.reduce(kind, x, node.op.axes), dtype)


def _partly_summed(t: MXNetTracer, x: Symbol, axes: Sequence[int]) -> Symbol:
    """By products with ones, for as long as it is large. They are ten times as fast, but long runs would drift."""
    runs = [list(run) for is_summed, run in groupby(range(len(x.shape)), axes.__contains__) if is_summed]
    for run in reversed(runs) if x.size >= LARGE else ():
        before, after = x.shape[: run[0]], x.shape[run[-1] + 1 :]
        count, width = prod(x.shape[axis] for axis in run), prod(after)
        n = max(n for n in range(1, _LONGEST_RUN + 1) if not count % n)
        ones, rest = t.array(np.ones((1, n), x.dtype)), x.size // (n * width)
        if n < 4 or width > 1 and n * width < 256:
            continue
        if width == 1:
            total = t.apply("dot", [t.view(x, (rest, n)), ones], (rest, 1), transpose_b=True)
        else:
            total = linalg.product(t, t.broadcast(t.view(ones, (1, 1, n)), (rest, 1, n)), t.view(x, (rest, n, width)))
        return _partly_summed(t, t.view(total, (*before, count // n, *[1] * (len(run) - 1), *after)), axes)
    return x


def _cumulative(t: MXNetTracer, node: Apply, x: Symbol) -> Symbol:
    axis, dtype = node.op.axis, node.out.dtype
    x, n = x if dtype in FLOAT_DTYPES else t.cast(x, "int64"), x.shape[axis]
    if node.op.kind == "cumsum":
        return rounded(t, t.apply("_np_cumsum", [x], axis=axis), dtype)
    reach = 1  # each element is the product of this many
    while reach < n:
        later = t.binary("mul", t.slice(x, axis, reach, n - reach), t.slice(x, axis, 0, n - reach))
        x, reach = t.concat([t.slice(x, axis, 0, reach), later], axis), 2 * reach
    return rounded(t, x, dtype)


def _softmax(t: MXNetTracer, node: Apply, x: Symbol) -> Symbol:
    rows = t.view(x, (x.size // x.shape[-1], x.shape[-1]))
    # A temperature keeps it off oneDNN, whose kernels lose NaN and digits.
    return rounded(t, t.apply(node.op.name, [rows], axis=-1, temperature=1), node.out.dtype)


def _cond(t: MXNetTracer, node: Apply, condition: Symbol, *operands: Symbol) -> list[Symbol]:
    true, false = (t.trace(body, operands) for body in node.op.bodies)
    return [t.where(condition, a, b) if a.size else a for a, b in zip(true, false, strict=True)]


LOWERINGS: dict[str, Callable[..., Any]] = {
    **elemwise.LOWERINGS,
    **indexing.LOWERINGS,
    **linalg.LOWERINGS,
    **dict.fromkeys(("rebroadcast", "reshape", "copy"), lambda t, node, x, *sizes: x),
    **dict.fromkeys(("sum", "prod", "max", "min", "all", "any"), _reduce),
    **dict.fromkeys(("cumsum", "cumprod"), _cumulative),
    **dict.fromkeys(("softmax", "log_softmax"), _softmax),
    "dimshuffle": _dimshuffle,
    "broadcast": lambda t, node, x, *sizes: t.broadcast(x, t.shapes[node.out]),
    "flip": _flip,
    "concat": _join,
    "pack": _join,
    "iota": lambda t, node, n: t.iota(t.shapes[node.out][0]),
    "loop": loops.loop,
    "cond": _cond,
}
