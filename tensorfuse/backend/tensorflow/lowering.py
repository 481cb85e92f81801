"""From each primitive to the TensorFlow operations that compute it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuse.backend.tensorflow import control, elementwise, indexing, nets, numerics
from tensorfuse.backend.tensorflow.elementwise import MAX_BROADCAST_RANK, WIDER, tile, where
from tensorfuse.backend.tensorflow.tracer import (
    Lowering,
    TensorFlowTracer,
    any_order,
    cast,
    common_order,
    in_order,
    integers,
    is_preferred,
    laid,
    lengths,
    numbers,
    order_of,
)
from tensorfuse.graph.types import COMPLEX_DTYPES, FLOAT_DTYPES
from tensorfuse.graph.variable import Apply
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.ops.primitive import is_tensor

_REDUCTIONS = {kind: getattr(tf, f"reduce_{kind}") for kind in ("sum", "prod", "max", "min", "all", "any")}
_ORDERING = ("max", "min", "argmax", "sort", "argsort")
#: The highest rank that a kernel takes, where it has a limit.
_MAX_RANK = {"flip": 8, "slice": 8, "slice_update": 8, "argmax": 7}


@any_order
def _dimshuffle(t: TensorFlowTracer, node: Apply, value: Any) -> Any:
    new, held = node.op.new_order, order_of(value, node.inputs[0].ndim)
    x = in_order(value, held)
    if dropped := [i for i, axis in enumerate(held) if axis not in new]:
        x = tf.squeeze(x, dropped)
    order = [new.index(axis) for axis in held if axis in new]
    for position, axis in enumerate(new):
        if axis == "x":
            x = tf.expand_dims(x, position)
            order.insert(position, position)
    return laid(x, order, is_preferred(value) and len(new) == len(held))


def _broadcast(t: TensorFlowTracer, node: Apply, x: Any, *sizes: Any) -> Any:
    shape = numbers(node.inputs[1:], sizes)
    if not node.inputs[0].ndim:
        return tf.fill(integers(shape), x)
    if len(shape) > MAX_BROADCAST_RANK:
        return tile(x, node.inputs[0].broadcastable, shape)
    return tf.broadcast_to(x, integers(shape))


@any_order
def _flip(t: TensorFlowTracer, node: Apply, value: Any) -> Any:
    order = order_of(value, node.out.ndim)
    return laid(tf.reverse(in_order(value, order), list(map(order.index, node.op.axes))), order, is_preferred(value))


@any_order
def _concat(t: TensorFlowTracer, node: Apply, *values: Any) -> Any:
    order, preferred = common_order(node, values)
    return laid(tf.concat([in_order(value, order) for value in values], order.index(node.op.axis)), order, preferred)


def _extreme(t: TensorFlowTracer, kind: str, x: Any, axes: Sequence[int], keepdims: bool = False) -> Any:
    result = _REDUCTIONS[kind](x, axes, keepdims)
    if x.dtype.is_floating and (t.xla or not t.on_cpu):
        return where(tf.reduce_any(tf.math.is_nan(x), axes, keepdims), np.nan, result)
    return result


@any_order
def _reduce(t: TensorFlowTracer, node: Apply, value: Any) -> Any:
    op, held = node.op, order_of(value, node.inputs[0].ndim)
    x, axes = in_order(value, held), sorted(map(held.index, op.axes))
    if op.kind in ("all", "any"):
        result = _REDUCTIONS[op.kind](x, axes)
    elif op.kind in ("max", "min"):
        result = _extreme(t, op.kind, x if op.dtype == "uint64" else cast(x, WIDER.get(op.dtype, op.dtype)), axes)
    else:
        result = _REDUCTIONS[op.kind](cast(cast(x, op.dtype), WIDER.get(op.dtype, op.dtype)), axes)
    kept = [axis for axis in held if axis not in op.axes]
    return laid(cast(result, op.dtype), [sorted(kept).index(axis) for axis in kept])


def _ranked(x: Any) -> Any:
    """Signed integers in the same order as ``x``: equal for both zeros, and highest for NaN."""
    dtype = x.dtype.name
    x = cast(x, WIDER.get(dtype, dtype))
    if dtype == "uint64":
        return tf.bitwise.bitwise_xor(x, tf.constant(x.dtype.min, x.dtype))
    if dtype not in FLOAT_DTYPES:
        return x
    bits = tf.bitcast(x, tf.int64 if dtype == "float64" else tf.int32)
    return where(tf.math.is_nan(x), bits.dtype.max, where(bits < 0, bits.dtype.min - bits, bits))


def _argmax(t: TensorFlowTracer, node: Apply, x: Any) -> Any:
    return tf.argmax(_ranked(x), node.op.axis, "int64")


def _argsort(t: TensorFlowTracer, node: Apply, x: Any) -> Any:
    # top_k is descending, and keeps ties in their order.
    return cast(tf.math.top_k(tf.bitwise.invert(_ranked(x)), tf.shape(x, out_type="int32")[-1]).indices, "int64")


def _sort(t: TensorFlowTracer, node: Apply, x: Any) -> Any:
    return tf.gather(x, _argsort(t, node, x), axis=node.out.ndim - 1, batch_dims=node.out.ndim - 1)


def _cumulative(t: TensorFlowTracer, node: Apply, x: Any) -> Any:
    dtype = node.out.dtype
    running = tf.cumsum if node.op.kind == "cumsum" else tf.math.cumprod
    return cast(running(cast(x, WIDER.get(dtype, dtype)), node.op.axis), dtype)


def _softmax(t: TensorFlowTracer, node: Apply, x: Any) -> Any:
    dtype = node.out.dtype
    x = cast(x, WIDER.get(dtype, dtype))
    # Not the Softmax kernel: oneDNN's differs from NumPy on infinities and NaN.
    shifted = x - tf.stop_gradient(tf.reduce_max(x, -1, keepdims=True))
    e = tf.exp(shifted)
    total = tf.reduce_sum(e, -1, keepdims=True)
    return cast(e / total if node.op.name == "softmax" else shifted - tf.math.log(total), dtype)


def _matrix(value: Any, rank: int, dtype: str) -> tuple[Any, bool]:
    """An operand of a product, and whether it is held transposed."""
    swapped = (*range(rank - 2), rank - 1, rank - 2)
    transposed = order_of(value, rank) == swapped
    return cast(in_order(value, swapped if transposed else None), dtype), transposed


@any_order
def _matmul(t: TensorFlowTracer, node: Apply, first: Any, second: Any) -> Any:
    dtype, (left, right) = node.out.dtype, (x.ndim for x in node.inputs)
    working = WIDER.get(dtype, dtype)
    a, flip_a = _matrix(first, left, working) if left > 1 else (tf.expand_dims(cast(first, working), 0), False)
    b, flip_b = _matrix(second, right, working) if right > 1 else (tf.expand_dims(cast(second, working), 1), False)
    product = tf.matmul(a, b, transpose_a=flip_a, transpose_b=flip_b)
    added = [axis for axis, rank in enumerate((left, right)) if rank == 1]
    return cast(tf.squeeze(product, added) if added else product, dtype)


def _same(t: TensorFlowTracer, node: Apply, value: Any) -> Any:
    return value


@any_order
def _dim(t: TensorFlowTracer, node: Apply, value: Any) -> Any:
    order = order_of(value, node.inputs[0].ndim)
    return tf.convert_to_tensor(lengths(in_order(value, order))[order.index(node.op.axis)], "int64")


LOWERINGS: dict[str, Lowering] = {
    **elementwise.LOWERINGS,
    **indexing.LOWERINGS,
    **control.LOWERINGS,
    **nets.LOWERINGS,
    **numerics.LOWERINGS,
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(("cumsum", "cumprod"), _cumulative),
    **dict.fromkeys(("softmax", "log_softmax"), _softmax),
    **dict.fromkeys(("rebroadcast", "copy"), any_order(_same)),  # a kernel copies the outputs that need it
    "dim": _dim,  # only an export has these
    "dimshuffle": _dimshuffle,
    "reshape": lambda t, node, x, *sizes: tf.reshape(x, integers(numbers(node.inputs[1:], sizes))),
    "broadcast": _broadcast,
    "flip": _flip,
    "concat": _concat,
    "pack": lambda t, node, *items: tf.stack(items),
    "iota": lambda t, node, n: tf.range(n, dtype="int64"),
    "argmax": _argmax,
    "argsort": _argsort,
    "sort": _sort,
    "matmul": _matmul,
}


def supports(node: Apply, xla: bool = False) -> bool:
    """Whether the node can be lowered, to a plain graph or for XLA."""
    name = node.op.name
    if name not in LOWERINGS or not all(map(is_tensor, (*node.inputs, *node.outputs))):
        return False
    if isinstance(node.op, Elemwise):
        return elementwise.supports(node, xla)
    if name in _MAX_RANK and node.inputs[0].ndim > _MAX_RANK[name]:
        return False
    for family in (indexing, nets, numerics):
        if name in family.LOWERINGS:
            return bool(family.supports(node, xla))
    return name not in _ORDERING or node.inputs[0].dtype not in COMPLEX_DTYPES
