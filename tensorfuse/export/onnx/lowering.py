"""From each primitive to ONNX. Sizes are int64 scalars in the graph, so every length stays free."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensorfuse.backend.tracing import Tracer, static
from tensorfuse.export.onnx import elementwise, linalg
from tensorfuse.export.onnx.builder import Builder, Value, where
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.types import COMPLEX_DTYPES
from tensorfuse.graph.variable import Apply, Constant
from tensorfuse.ops.axes import as_size, dims
from tensorfuse.ops.control import Loop
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.plan.build import rewriting
from tensorfuse.plan.quirks import Quirks, Widen
from tensorfuse.plan.simplify import Simplifier, Target


def _sizes(t: OnnxTracer, sizes: Any) -> Value:
    return t.vector([n.to("int64") for n in sizes])


def _dimshuffle(t: OnnxTracer, node: Apply, x: Value) -> Value:
    kept = list(node.op.kept)
    if dropped := [axis for axis in range(node.inputs[0].ndim) if axis not in kept]:
        x = x.op("Squeeze", dropped)
    if kept != sorted(kept):
        x = x.op("Transpose", perm=[sorted(kept).index(axis) for axis in kept])
    added = [i for i, axis in enumerate(node.op.new_order) if axis == "x"]
    return x.op("Unsqueeze", added) if added else x


def _broadcast(t: OnnxTracer, node: Apply, x: Value, *sizes: Value) -> Value:
    return x.op("Expand", _sizes(t, sizes))


def _slice(t: OnnxTracer, node: Apply, x: Value, *bounds: Value) -> Value:
    starts, steps = _sizes(t, bounds[::2]), t.literal(node.op.steps)
    return x.op("Slice", starts, starts + _sizes(t, bounds[1::2]) * steps, node.op.axes, steps)


def _scatter(t: OnnxTracer, node: Apply, x: Value, y: Value, index: Value) -> Value:
    """onnxruntime's ScatterElements writes in order; its ScatterND races where an index repeats."""
    count = index.op("Size", dtype="int64").op("Unsqueeze", [0])
    shape = count.op("Concat", x.shape(start=1), axis=0)
    index = index.reshape(count.op("Concat", [1] * (node.out.ndim - 1), axis=0)).op("Expand", shape)
    reduction = "add" if node.op.mode == "add" else "none"
    return x.op("ScatterElements", index, y.reshape(shape), reduction=reduction)


def _summable(x: Value) -> Value:
    return x if x.is_float else x.to("int64")


def _ordered(x: Value) -> Value:
    """Values in the same order, of a dtype that ArgMax and TopK take."""
    return (
        x.to("int64").op("BitwiseXor", -(2**63)) if x.dtype == "uint64" else x.to("int64") if x.dtype == "bool" else x
    )


def _full(x: Value, value: int, axis: int) -> Value:
    """A constant array like ``x``, but of length 1 along ``axis``."""
    return x.like(value).op("Expand", x.shape(end=axis).op("Concat", [1], x.shape(start=axis + 1), axis=0))


def _running(kind: str, x: Value, axis: int) -> Value:
    if kind.endswith("sum"):
        return x.op("CumSum", axis)

    def step(i: Value, go_on: Value, product: Value, result: Value) -> list[Value]:
        product = product * x.op("Gather", i.op("Unsqueeze", [0]), axis=axis)
        return [go_on, product, result.op("ScatterElements", i.op("Expand", product.shape()), product, axis=axis)]

    return x.builder.loop(x.length(axis), [_full(x, 1, axis), x], step)[1]


def _accumulate(t: OnnxTracer, node: Apply, x: Value) -> Value:
    kind, x = node.op.kind, _summable(x.to(node.op.dtype))
    if x.is_float:
        return x.op(f"Reduce{kind.title()}", node.op.axes, keepdims=0).to(node.out.dtype)
    for axis in reversed(node.op.axes):  # onnxruntime's integer reductions round, or saturate
        x = _running(kind, _full(x, int(kind == "prod"), axis).op("Concat", x, axis=axis), axis)
        x = x.op("Gather", -1, axis=axis)
    return x.to(node.out.dtype)


def _any(mask: Value, axes: Any) -> Value:
    return mask.to("float32").op("ReduceSum", axes, keepdims=0) > 0


def _logical(t: OnnxTracer, node: Apply, x: Value) -> Value:
    mask, axes = x.to("bool"), node.op.axes
    return (_any(mask, axes) if node.op.kind == "any" else ~_any(~mask, axes)).to(node.out.dtype)


def _extreme(t: OnnxTracer, node: Apply, x: Value) -> Value:
    kind, axes = node.op.kind.title(), node.op.axes
    if x.is_float:
        return x.op(f"Reduce{kind}", axes, keepdims=0)
    for axis in axes:  # onnxruntime's ReduceMax is wrong for some 64-bit integers
        x = x.op("GatherElements", _ordered(x).op(f"Arg{kind}", dtype="int64", axis=axis), axis=axis)
    return x.op("Squeeze", axes).to(node.out.dtype)


def _argmax(t: OnnxTracer, node: Apply, x: Value) -> Value:
    return _ordered(x).op("ArgMax", dtype="int64", axis=node.op.axis, keepdims=0)


def _argsort(t: OnnxTracer, node: Apply, x: Value) -> Value:
    def order(key: Value) -> Value:
        key = _ordered(key)
        return t.node("TopK", [key, key.shape(start=-1)], [key.dtype, "int64"], largest=0)[1]

    def ordered() -> list[Value]:
        if not x.is_float:
            return [order(x)]
        rough = order(where(nan := x.isnan(), math.inf, x))
        return [rough.op("GatherElements", order(nan.op("GatherElements", rough, axis=-1)), axis=-1)]

    # onnxruntime's TopK divides by the number of rows.
    return t.branch(x.op("Size", dtype="int64") > 0, ordered, lambda: [x.to("int64")])[0]


def _matmul(t: OnnxTracer, node: Apply, a: Value, b: Value) -> Value:
    a, b, stacked = _summable(a), _summable(b), node.out.ndim == 3
    if a.dtype != "float64":
        return a.op("MatMul", b).to(node.out.dtype)
    # onnxruntime folds a constant factor into a MatMul, as a float32.
    return a.op("Einsum", b, equation="bij,bjk->bik") if stacked else a.op("Gemm", b)


def _conv(t: OnnxTracer, node: Apply, x: Value, w: Value, *_: Value) -> Value:
    op, pads = node.op, [static(n) for n in node.inputs[2:]]
    options = {"strides": op.stride, "dilations": op.dilation, "group": op.groups, "pads": pads[::2] + pads[1::2]}
    return x.op("Conv", w, **options)


def _loop(t: OnnxTracer, node: Apply, n: Value, *operands: Value) -> list[Value]:
    op: Loop = node.op
    firsts, sequences, constants = op.split(operands)
    count = n.to("int64")

    def step(i: Value, go_on: Value, *carries: Value) -> list[Value]:
        position = count - 1 - i if op.reverse else i
        values = t.trace(op.body, [*carries, *(x.op("Gather", position) for x in sequences), *constants])
        return [~values[-1], *values[:-1]] if op.until else [go_on, *values]

    outputs = t.loop(count, firsts, step)
    finals, stacks = outputs[: op.n_carry], outputs[op.n_carry :]

    def finished(y: Value) -> Value:
        if op.until:  # the steps not taken repeat the last
            taken = t.literal(0).op("Range", count, 1)
            return y.op("Gather", where(taken < y.length(0), taken, -1))
        return y.flip([0]) if op.reverse else y

    def empty() -> list[Value]:
        shapes = _stacked_shapes(t, node, [n, *operands])
        return [y.like(0).op("Expand", shape) for y, shape in zip(stacks, shapes, strict=True)]

    return [*finals, *t.branch(count > 0, lambda: list(map(finished, stacks)), empty)] if stacks else finals


def _stacked_shapes(t: OnnxTracer, node: Apply, operands: list[Value]) -> list[Value]:
    """From the loop's operands: after no steps at all, ONNX's own results have lost their other lengths."""
    given = {i: x.type() for i, x in enumerate(node.inputs) if not isinstance(x, Constant)}
    with rewriting():
        results = node.op.make_node(*(given.get(i, x) for i, x in enumerate(node.inputs))).outputs[node.op.n_carry :]
        lengths = Graph(list(given.values()), [as_size(n) for y in results for n in dims(y)])
        lengths = Simplifier(True, Target(supports, guards=False)).run(lengths)
    sizes = iter(t.trace(Graph(lengths.inputs, lengths.outputs), [operands[i] for i in given]))
    return [_sizes(t, [next(sizes) for _ in range(y.ndim)]) for y in results]


def _cond(t: OnnxTracer, node: Apply, condition: Value, *operands: Value) -> list[Value]:
    return t.branch(condition, lambda: t.trace(node.op.true, operands), lambda: t.trace(node.op.false, operands))


LOWERINGS: dict[str, Any] = {
    **elementwise.LOWERINGS,
    **linalg.LOWERINGS,
    **dict.fromkeys(("rebroadcast", "copy"), lambda t, node, x: x),
    **dict.fromkeys(("sum", "prod"), _accumulate),
    **dict.fromkeys(("max", "min"), _extreme),
    **dict.fromkeys(("all", "any"), _logical),
    **dict.fromkeys(
        ("cumsum", "cumprod"), lambda t, node, x: _running(node.op.kind, _summable(x), node.op.axis).to(x.dtype)
    ),
    "dim": lambda t, node, x: x.length(node.op.axis),
    "dimshuffle": _dimshuffle,
    "reshape": lambda t, node, x, *sizes: x.reshape(_sizes(t, sizes)),
    "broadcast": _broadcast,
    "flip": lambda t, node, x: x.flip(node.op.axes),
    "concat": lambda t, node, x, *rest: x.op("Concat", *rest, axis=node.op.axis),
    "pack": lambda t, node, *items: t.vector(items),
    "iota": lambda t, node, n: t.literal(0).op("Range", n.to("int64"), 1),
    "slice": _slice,
    "gather": lambda t, node, x, index: x.op("Gather", index),
    "scatter": _scatter,
    "nonzero": lambda t, node, mask, count: mask.op("NonZero", dtype="int64").op("Squeeze", [0]),
    "argmax": _argmax,
    "argsort": _argsort,
    "softmax": lambda t, node, x: x.op("Softmax"),
    "matmul": _matmul,
    "conv": _conv,
    "loop": _loop,
    "cond": _cond,
}
# Nodes that fail these are decomposed. So is pooling: ONNX's drops NaN, and refuses an image smaller than the window.
_CONDITIONS: dict[str, Callable[[Apply], bool]] = {
    "pow": lambda node: node.out.dtype.startswith("float"),
    "gather": lambda node: len(node.inputs) == 2,
    "scatter": lambda node: len(node.inputs) == 3,
    "matmul": lambda node: node.out.ndim >= 2,
    "conv": lambda node: node.out.dtype in ("float16", "float32") and None not in map(static, node.inputs[2:]),
}


# onnxruntime has few kernels for narrow dtypes.
_WIDER = dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16", "uint32"), "int64") | {"float16": "float32"}
_KERNELS = "scatter sum prod cumsum cumprod max min argmax argsort softmax matmul conv rfft irfft".split()
QUIRKS = Quirks((Widen(_WIDER, [*elementwise.ARITHMETIC, *_KERNELS]),), ("max", "min", "argmax"), saturates=True)


def supports(node: Apply) -> bool:
    name = getattr(node.op, "name", None)
    real = all(is_tensor(x) and x.dtype not in COMPLEX_DTYPES for x in (*node.inputs, *node.outputs))
    return real and name in LOWERINGS and (name not in _CONDITIONS or _CONDITIONS[name](node))


class OnnxTracer(Tracer, Builder):
    lowerings = LOWERINGS

    def constant(self, x: Constant) -> Value:
        return self.literal(x.data, x.dtype)
