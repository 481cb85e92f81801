"""From each primitive to MXNet's ops. Every shape is known, and the tracer gives each result its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from tensorfuse.backend.mxnet import elemwise, indexing, linalg
from tensorfuse.backend.mxnet.elemwise import rounded
from tensorfuse.backend.mxnet.symbols import Node, Symbol, as_json, ordered
from tensorfuse.backend.mxnet.tracer import MXNetTracer
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply
from tensorfuse.ops.control import names_within
from tensorfuse.ops.elemwise import Elemwise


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
    if kind == "sum" and dtype in FLOAT_DTYPES and x.size >= 2**14:
        x = _partly_summed(t, x, node.op.axes)
    return rounded(t, t.reduce(kind, x, node.op.axes), dtype)


def _partly_summed(t: MXNetTracer, x: Symbol, axes: Sequence[int]) -> Symbol:
    """Over some last or first ``axes``, by a product with ones: ten times as fast, but long runs would drift."""
    rank = len(x.shape)
    for run in [*(range(k, rank) for k in range(rank)), *(range(k) for k in range(rank - 1, 0, -1))]:
        if set(run) <= set(axes) and 8 <= (n := prod(x.shape[axis] for axis in run)) <= 1024:
            ones, rest = t.array(np.ones((1, n), x.dtype)), x.size // n
            if run.stop == rank:
                total = t.apply("dot", [t.view(x, (rest, n)), ones], (rest, 1), transpose_b=True)
            else:
                total = t.apply("dot", [ones, t.view(x, (n, rest))], (1, rest))
            return t.view(total, [1 if axis in run else length for axis, length in enumerate(x.shape)])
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


def _loop(t: MXNetTracer, node: Apply, _: Symbol, *operands: Symbol) -> list[Symbol]:
    op, n = node.op, int(node.inputs[0].data)
    step = MXNetTracer(t.lowerings, t.shapes)
    inner = [step.input(t.shapes[x], x.dtype) for x in op.body.inputs]
    outputs = list(map(step.held, step.trace(op.body, inner), (y.dtype for y in op.body.outputs)))
    outer = {x.node: t.held(y, z.dtype) for x, y, z in zip(inner, operands, op.body.inputs, strict=True) if x.size}
    carries, elements, _ = op.split(inner)
    for x in elements:
        if x.size:
            sequence = t.view(outer[x.node], (n, *x.shape))
            outer[x.node] = t.flip(sequence, 0) if op.reverse else sequence
    outer.update((constant, t.array(data)) for constant, data in step.constants.items())
    pairs = [(old, new) for old, new in zip(carries, outputs, strict=False) if old.size]
    results = [y for y in outputs[op.n_carry :] if y.size]
    found = iter(_foreach(t, step, n, outer, elements, pairs, results))
    stacked = [next(found) if y.size else y for y in outputs[op.n_carry :]]
    lasts = [next(found) if x.size else x for x in carries]
    empties = [t.input(t.shapes[y], y.dtype) for y in node.outputs[op.n_carry :]]
    stacked = [(t.flip(y, 0) if op.reverse else y) if y.size else e for y, e in zip(stacked, empties, strict=True)]
    return lasts + stacked


def _foreach(
    t: MXNetTracer,
    step: MXNetTracer,
    n: int,
    outer: dict[Any, Symbol],
    elements: list[Symbol],
    carries: list[tuple[Symbol, Symbol]],
    results: list[Symbol],
) -> list[Symbol]:
    """The stacked results, then the last carries. The op wants a sequence, and a step that reads every carry."""
    read = set(ordered([y.node for y in (*results, *(new for _, new in carries))]))
    new = [y if x.node in read else step.apply("reshape_like", [y, x]) for x, y in carries]
    sequences, spare = [x for x in elements if x.node in read], []
    if not sequences:
        sequences = spare = [step.input((1,), "uint8")]
        outer[spare[0].node] = t.broadcast(t.number(0, "uint8"), (n, 1))
    body, inputs = as_json([*results, *spare, *new])
    groups: list[list[Any]] = [[x.node for x in sequences], [x.node for x, _ in carries]]
    groups.append([x for x in inputs if x not in groups[0] and x not in groups[1]])
    names = ("in_data_locs", "in_state_locs", "remain_locs")
    attributes: dict[str, Any] = {
        name: [inputs.index(x) for x in group] for name, group in zip(names, groups, strict=True)
    }
    stacked = len(results) + len(spare)
    attributes.update(num_args=1 + len(inputs), num_out_data=stacked, num_outputs=stacked + len(new))
    operands = [outer[x] for group in groups for x in group]
    node = Node("_foreach", operands, {name: str(value) for name, value in attributes.items()}, body=body)
    return [t.output(node, i, (n, *y.shape), y.dtype) for i, y in enumerate(results)] + [
        t.output(node, i, y.shape, y.dtype) for i, y in enumerate(new, stacked)
    ]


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
    "loop": _loop,
    "cond": _cond,
}
