"""From each primitive to the TensorFlow operations that compute it."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any

import tensorflow as tf

from tensorfuse.backend.tensorflow import control, elementwise, indexing, nets, numerics
from tensorfuse.backend.tensorflow.elementwise import MAX_BROADCAST_RANK, WIDER, tile, where
from tensorfuse.backend.tensorflow.tracer import (
    Lowering,
    TensorFlowTracer,
    cast,
    integers,
    lengths,
    numbers,
)
from tensorfuse.graph.types import COMPLEX_DTYPES, FLOAT_DTYPES
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import DimShuffle
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.ops.primitive import has, is_tensor, maker
from tensorfuse.ops.traits import Trait
from tensorfuse.plan.quirks import Quirks, Widen

_REDUCTIONS = {kind: getattr(tf, f"reduce_{kind}") for kind in ("sum", "prod", "max", "min", "all", "any")}
_LONGEST_RUN = 2**16
#: The highest rank that a kernel takes, where it has a limit.
_MAX_RANK = {"flip": 8, "slice": 8, "slice_update": 8, "argmax": 7}


def _dimshuffle(t: TensorFlowTracer, node: Apply, x: tf.Tensor) -> Any:
    order, kept = node.op.new_order, sorted(node.op.kept)
    if dropped := [axis for axis in range(node.inputs[0].ndim) if axis not in kept]:
        x = tf.squeeze(x, dropped)
    if list(node.op.kept) != kept:
        x = tf.transpose(x, list(map(kept.index, node.op.kept)))
    for position in (i for i, axis in enumerate(order) if axis == "x"):
        x = tf.expand_dims(x, position)
    return x


def _broadcast(t: TensorFlowTracer, node: Apply, x: tf.Tensor, *sizes: Any) -> Any:
    shape = numbers(node.inputs[1:], sizes)
    if not node.inputs[0].ndim:
        return tf.fill(integers(shape), x)
    if len(shape) > MAX_BROADCAST_RANK:
        return tile(x, node.inputs[0].broadcastable, shape)
    return tf.broadcast_to(x, integers(shape))


def _reduce(t: TensorFlowTracer, node: Apply, x: tf.Tensor) -> Any:
    axes, x = node.op.axes, cast(x, node.op.dtype)
    narrow = partial(_REDUCTIONS[node.op.kind], x, axes)
    if (node.op.kind, node.op.dtype) != ("sum", "float32") or not axes or min(axes) == len(x.shape) - len(axes):
        return narrow()

    # TensorFlow adds in pairs only along memory. Across it a narrow total drifts, so a long one is kept wide.
    def wide() -> Any:
        return cast(tf.reduce_sum(cast(x, "float64"), axes), "float32")

    sizes = lengths(x)
    long = prod(sizes[axis] for axis in axes if axis < len(sizes) - 1) > _LONGEST_RUN
    return (wide if long else narrow)() if isinstance(long, bool) else tf.cond(long, wide, narrow)


def _ranked(x: tf.Tensor) -> Any:
    """Signed integers in the same order as ``x``: equal for both zeros, and highest for NaN."""
    dtype = x.dtype.name
    if dtype not in FLOAT_DTYPES:
        return x
    bits = tf.bitcast(x, tf.int64 if dtype == "float64" else tf.int32)
    return where(tf.math.is_nan(x), bits.dtype.max, where(bits < 0, bits.dtype.min - bits, bits))


def _argmax(t: TensorFlowTracer, node: Apply, x: tf.Tensor) -> Any:
    return tf.argmax(_ranked(x), node.op.axis, "int64")


def _argsort(t: TensorFlowTracer, node: Apply, x: tf.Tensor) -> Any:
    # top_k is descending, and keeps ties in their order.
    return cast(tf.math.top_k(tf.bitwise.invert(_ranked(x)), tf.shape(x, out_type="int32")[-1]).indices, "int64")


def _sort(t: TensorFlowTracer, node: Apply, x: tf.Tensor) -> Any:
    return tf.gather(x, _argsort(t, node, x), axis=node.out.ndim - 1, batch_dims=node.out.ndim - 1)


def _cumulative(t: TensorFlowTracer, node: Apply, x: tf.Tensor) -> Any:
    return (tf.cumsum if node.op.kind == "cumsum" else tf.math.cumprod)(x, node.op.axis)


def _matrix(variable: Variable, x: tf.Tensor, new_axis: int) -> tuple[Any, bool]:
    """An operand of a product, and whether it is held transposed. A transposition that nothing reads never runs."""
    rank, node = variable.ndim, maker(variable, DimShuffle)
    if rank == 1:
        return tf.expand_dims(x, new_axis), False
    swapped = node is not None and node.op.new_order == (*range(rank - 2), rank - 1, rank - 2)
    return (x.op.inputs[0], True) if swapped and x.op.type == "Transpose" else (x, False)


def _matmul(t: TensorFlowTracer, node: Apply, first: Any, second: Any) -> Any:
    (a, flip_a), (b, flip_b) = _matrix(node.inputs[0], first, 0), _matrix(node.inputs[1], second, 1)
    product = tf.matmul(a, b, transpose_a=flip_a, transpose_b=flip_b)
    added = [axis for axis, x in enumerate(node.inputs) if x.ndim == 1]
    return tf.squeeze(product, added) if added else product


LOWERINGS: dict[str, Lowering] = {
    **elementwise.LOWERINGS,
    **indexing.LOWERINGS,
    **control.LOWERINGS,
    **nets.LOWERINGS,
    **numerics.LOWERINGS,
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(("cumsum", "cumprod"), _cumulative),
    **dict.fromkeys(("rebroadcast", "copy"), lambda t, node, x: x),  # a kernel copies the outputs that need it
    "dim": lambda t, node, x: tf.convert_to_tensor(lengths(x)[node.op.axis], "int64"),  # only an export has these
    "dimshuffle": _dimshuffle,
    "reshape": lambda t, node, x, *sizes: tf.reshape(x, integers(numbers(node.inputs[1:], sizes))),
    "broadcast": _broadcast,
    "flip": lambda t, node, x: tf.reverse(x, node.op.axes),
    "concat": lambda t, node, *parts: tf.concat(parts, node.op.axis),
    "pack": lambda t, node, *items: tf.stack(items),
    "iota": lambda t, node, n: tf.range(n, dtype="int64"),
    "argmax": _argmax,
    "argsort": _argsort,
    "sort": _sort,
    "matmul": _matmul,
}


def quirks(xla: bool, on_cpu: bool) -> Quirks:
    others = Widen(WIDER, [Trait.ORDERS, "sum", "prod", "cumsum", "cumprod", "matmul", Trait.SLIDES])
    careless = ("max", "min", "maximum", "minimum") if xla else () if on_cpu else ("max", "min")
    return Quirks((*elementwise.WIDENINGS, others), careless, True, xla, channels_last=True, maps_last=True)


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
    return not has(node, Trait.ORDERS) or node.inputs[0].dtype not in COMPLEX_DTYPES
