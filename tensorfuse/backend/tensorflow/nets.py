"""Convolution and pooling, with channels last."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, nan, prod
from typing import Any

import tensorflow as tf

from tensorfuse.backend.tensorflow.elementwise import where
from tensorfuse.backend.tensorflow.tracer import (
    Lowering,
    TensorFlowTracer,
    integers,
    lengths,
    numbers,
)
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply

raw = tf.raw_ops
Pads = list[tuple[Any, Any]]
_FEW_COPIES = 8  # the longest window that is repeated by concatenation


def _split(node: Apply, operands: Sequence[Any]) -> tuple[Pads, list[Any]]:
    return node.op.geometry(numbers(node.inputs[-len(operands) :], operands))


def _is_unpadded(pads: Pads) -> bool:
    return all(isinstance(n, int) and n == 0 for pair in pads for n in pair)


def _padded(x: tf.Tensor, pads: Pads, fill: float = 0) -> Any:
    if _is_unpadded(pads):
        return x
    amounts = tf.reshape(integers([0, 0, *(n for pair in pads for n in pair), 0, 0]), [-1, 2])
    return tf.pad(x, amounts, constant_values=tf.constant(fill, x.dtype))


def _box(x: tf.Tensor, starts: Sequence[Any], sizes: Sequence[Any]) -> Any:
    return tf.slice(x, integers([0, *starts, 0]), integers([-1, *sizes, -1]))


def _unpadded(x: tf.Tensor, pads: Pads, image: Sequence[Any]) -> Any:
    return x if _is_unpadded(pads) else _box(x, [low for low, _ in pads], image)


def _wider(image: Sequence[Any], pads: Pads) -> list[Any]:
    return list(image) if _is_unpadded(pads) else [n + low + high for n, (low, high) in zip(image, pads, strict=True)]


def _shape(sizes: Sequence[Any]) -> Any:
    return tf.cast(integers(sizes), "int32")


def _sliding(node: Apply) -> dict[str, Any]:
    return {"strides": [1, *node.op.inner.stride, 1], "padding": "VALID"}


def _conv(t: TensorFlowTracer, node: Apply, x: tf.Tensor, w: tf.Tensor, *operands: Any) -> Any:
    x = _padded(x, _split(node, operands)[0])
    conv = raw.Conv2D if node.op.inner.rank == 2 else raw.Conv3D
    return conv(input=x, filter=w, dilations=[1, *node.op.inner.dilation, 1], **_sliding(node))


def _conv_input_grad(t: TensorFlowTracer, node: Apply, y: tf.Tensor, w: tf.Tensor, *operands: Any) -> Any:
    pads, image = _split(node, operands)
    sizes = _shape([lengths(y)[0], *_wider(image, pads), lengths(w)[-2]])
    conv = raw.Conv2DBackpropInput if node.op.inner.rank == 2 else raw.Conv3DBackpropInputV2
    return _unpadded(conv(input_sizes=sizes, filter=w, out_backprop=y, **_sliding(node)), pads, image)


def _conv_filter_grad(t: TensorFlowTracer, node: Apply, x: tf.Tensor, y: tf.Tensor, *operands: Any) -> Any:
    pads, kernel = _split(node, operands)
    sizes = _shape([*kernel, lengths(x)[-1], lengths(y)[-1]])
    conv = raw.Conv2DBackpropFilter if node.op.inner.rank == 2 else raw.Conv3DBackpropFilterV2
    return conv(input=_padded(x, pads), filter_sizes=sizes, out_backprop=y, **_sliding(node))


def _pooling(node: Apply) -> dict[str, Any]:
    return {"ksize": [1, *node.op.inner.window, 1], **_sliding(node)}


def _max_pool(t: TensorFlowTracer, node: Apply, image: Any, *operands: Any) -> Any:
    def pool(x: tf.Tensor) -> Any:
        return (raw.MaxPool if node.op.inner.rank == 2 else raw.MaxPool3D)(input=x, **_pooling(node))

    def repaired() -> Any:
        # The kernel passes NaN over, and starts from the lowest finite number.
        kinds = pool(where(tf.math.is_nan(x), 2, tf.cast(x > -inf, x.dtype)))
        return where(kinds > 1, nan, where(kinds > 0, y, -inf))

    x = _padded(image, _split(node, operands)[0], -inf)
    y = pool(x)
    return tf.cond(tf.math.is_finite(tf.reduce_sum(image)), lambda: y, repaired)


def _sum_pool(t: TensorFlowTracer, node: Apply, value: Any, *operands: Any) -> Any:
    x = _padded(value, _split(node, operands)[0])
    return raw.AvgPool(value=x, **_pooling(node)) * prod(node.op.inner.window)


def _sum_pool_grad(t: TensorFlowTracer, node: Apply, g: tf.Tensor, *operands: Any) -> Any:
    pads, image = _split(node, operands)
    sizes = _shape([lengths(g)[0], *_wider(image, pads), lengths(g)[-1]])
    x = raw.AvgPoolGrad(orig_input_shape=sizes, grad=g * prod(node.op.inner.window), **_pooling(node))
    return _unpadded(x, pads, image)


def _repeated(y: tf.Tensor, window: Sequence[int]) -> Any:
    """Each pixel as a whole window. Concatenation copies runs of memory; broadcasting indexes each element."""
    sizes = lengths(y)
    for axis in range(len(window), 0, -1):
        if window[axis - 1] > 1:
            rows = tf.reshape(y, integers([prod(sizes[: axis + 1]), prod(sizes[axis + 1 :])]))
            sizes[axis] *= window[axis - 1]
            y = tf.reshape(tf.concat([rows] * window[axis - 1], 1), integers(sizes))
    return y


def _max_pool_grad(t: TensorFlowTracer, node: Apply, x: tf.Tensor, y: tf.Tensor, g: tf.Tensor, *operands: Any) -> Any:
    """For windows that tile the image. TensorFlow's own kernel gives the gradient to only one of tied maxima."""
    pads = _split(node, operands)[0]
    top, g = (_repeated(value, node.op.inner.window) for value in (y, g))
    image, covered = lengths(x)[1:-1], lengths(top)[1:-1]
    tiles = _box(_padded(x, pads, -inf), [0] * len(image), covered)
    rest = [(0, n - used) for n, used in zip(_wider(image, pads), covered, strict=True)]
    chosen = raw.Select(condition=tf.equal(tiles, top), x=g, y=tf.zeros_like(g))
    return _unpadded(_padded(chosen, rest), pads, image)


def supports(node: Apply, xla: bool) -> bool:
    op, dtype = getattr(node.op, "inner", node.op), node.inputs[0].dtype
    if dtype not in FLOAT_DTYPES or node.out.dtype not in FLOAT_DTYPES:
        return False
    if op.name.startswith("conv"):
        dilated = max(op.dilation) > 1
        return op.rank > 1 and op.groups == 1 and (not dilated or op.name == "conv" and op.rank == 2)
    if xla:
        return False  # it fuses the decompositions
    if op.name == "max_pool_grad":
        return op.window == op.stride and max(op.window) <= _FEW_COPIES
    return op.rank == 2 or op.rank == 3 and op.name == "max_pool" and dtype != "float64"


LOWERINGS: dict[str, Lowering] = {
    "conv": _conv,
    "conv_input_grad": _conv_input_grad,
    "conv_filter_grad": _conv_filter_grad,
    "max_pool": _max_pool,
    "sum_pool": _sum_pool,
    "sum_pool_grad": _sum_pool_grad,
    "max_pool_grad": _max_pool_grad,
}
