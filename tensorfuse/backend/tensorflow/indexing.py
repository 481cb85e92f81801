"""Slices, gathers and scatters, as new tensors and as writes into a variable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tensorfuse.backend.tensorflow.elementwise import WIDER
from tensorfuse.backend.tensorflow.runtime import dynamic_update_slice
from tensorfuse.backend.tensorflow.tracer import (
    TensorFlowTracer,
    cast,
    integers,
    lengths,
    numbers,
)
from tensorfuse.graph.variable import Apply
from tensorfuse.plan.patterns import is_zero

_MAX_INDICES = 7
#: The dtypes that every kernel for writing into a variable has.
WRITABLE_DTYPES = ("float32", "float64", "int32", "int64")
#: For each axis: None for all of it, else a start, a length and a step.
Box = list[tuple[Any, Any, int] | None]


def _box(node: Apply, bounds: Sequence[Any]) -> Box:
    values = numbers(node.inputs[-len(bounds) :], bounds)
    parts = dict(zip(node.op.axes, zip(values[::2], values[1::2], node.op.steps, strict=True), strict=True))
    return [parts.get(axis) for axis in range(node.out.ndim)]


def _strided(box: Box) -> dict[str, Any]:
    """The keywords of the ``StridedSlice`` family."""
    parts = [part or (0, 0, 1) for part in box]
    return {
        "begin": integers([start for start, _, _ in parts]),
        "end": integers([start + (n if step == 1 else n * step) for start, n, step in parts]),
        "strides": integers([step for _, _, step in parts]),
        "end_mask": sum(1 << i for i, part in enumerate(box) if part is None),
    }


def _starts(box: Box) -> Any:
    return integers([part[0] if part else 0 for part in box])


def _read(t: TensorFlowTracer, x: tf.Tensor, box: Box) -> Any:
    if not t.xla:
        return tf.raw_ops.StridedSlice(input=x, **_strided(box))
    # XLA must see that the length is a constant even where the start is not.
    spans = [(part[1] - 1) * part[2] + 1 if part else -1 for part in box]
    x = tf.slice(x, _starts(box), integers(spans))
    steps = [part[2] if part else 1 for part in box]
    return x[tuple(slice(None, None, step) for step in steps)] if max(steps) > 1 else x


def _slice(t: TensorFlowTracer, node: Apply, x: tf.Tensor, *bounds: Any) -> Any:
    return _read(t, x, _box(node, bounds))


def _slice_update(t: TensorFlowTracer, node: Apply, x: tf.Tensor, y: tf.Tensor, *bounds: Any) -> Any:
    box = _box(node, bounds)
    if node.op.mode == "add" and not is_zero(node.inputs[0]):
        y = _add(_read(t, x, box), y)
    fixed = all(isinstance(part[0], int) for part in box if part) and x.shape.is_fully_defined()
    if t.xla and fixed and 2 * (y.shape.num_elements() or 0) > x.shape.num_elements():
        # XLA would copy x, store y, and copy that into place. A select is one pass with all that leads to it.
        pads = [(part[0], n - part[0] - part[1]) if part else (0, 0) for part, n in zip(box, x.shape, strict=True)]
        return tf.where(tf.pad(tf.ones(y.shape, "int8"), pads) > 0, tf.pad(y, pads), x)
    if t.xla:
        return dynamic_update_slice(x, y, _starts(box))
    return tf.raw_ops.TensorStridedSliceUpdate(input=x, value=y, **_strided(box))


def _add(x: tf.Tensor, y: tf.Tensor) -> Any:
    dtype = x.dtype.name
    working = WIDER.get(dtype, dtype)
    return cast(cast(x, working) + cast(y, working), dtype)


def _gather(t: TensorFlowTracer, node: Apply, x: tf.Tensor, *indices: Any) -> Any:
    return tf.gather(x, indices[0]) if len(indices) == 1 else tf.gather_nd(x, tf.stack(indices, -1))


def _scattered(t: TensorFlowTracer, node: Apply, x: tf.Tensor, y: tf.Tensor, indices: Sequence[Any]) -> tuple[Any, Any]:
    """The indices and updates for the ``ScatterNd`` family."""
    where = tf.stack(indices, -1)
    if node.op.mode == "add" or t.on_cpu:
        return where, y
    # Other devices write in any order, so every repeat of an index is given the last one's value.
    count, shape = tf.size(indices[0], out_type="int64"), lengths(indices[0])
    positions = tf.reshape(tf.range(count), integers(shape))
    last = tf.tensor_scatter_nd_max(tf.zeros(integers(lengths(x)[: len(indices)]), "int64"), where, positions)
    rows = tf.reshape(y, integers([count, *lengths(y)[len(shape) :]]))
    return where, tf.gather(rows, tf.gather_nd(last, where))


def _scatter(t: TensorFlowTracer, node: Apply, x: tf.Tensor, y: tf.Tensor, *indices: Any) -> Any:
    dtype = node.out.dtype
    where, y = _scattered(t, node, x, y, indices)
    scatter = tf.tensor_scatter_nd_add if node.op.mode == "add" else tf.tensor_scatter_nd_update
    working = WIDER.get(dtype, dtype)
    return cast(scatter(cast(x, working), where, cast(y, working)), dtype)


def prepare_write(t: TensorFlowTracer, node: Apply, old: Any, y: tf.Tensor, where: Sequence[Any]) -> dict[str, Any]:
    """For a scatter or slice update of a variable whose value is ``old``: all that ``write`` needs."""
    if node.op.name == "scatter":
        indices, y = _scattered(t, node, old, y, where)
        return {"indices": indices, "updates": y}
    box = _box(node, where)
    return {"value": _read(t, old, box) + y if node.op.mode == "add" else y, **_strided(box)}


def write(node: Apply, handle: Any, operands: dict[str, Any]) -> Any:
    if node.op.name == "slice_update":
        return tf.raw_ops.ResourceStridedSliceAssign(ref=handle, **operands)
    scatter = tf.raw_ops.ResourceScatterNdAdd if node.op.mode == "add" else tf.raw_ops.ResourceScatterNdUpdate
    return scatter(ref=handle, **operands)


def supports(node: Apply, xla: bool) -> bool:
    name = node.op.name
    if name in ("gather", "scatter"):
        return len(node.inputs) - 1 - (name == "scatter") <= _MAX_INDICES
    return not xla or name == "slice" or name == "slice_update" and max(node.op.steps) == 1


LOWERINGS: dict[str, Any] = {
    "slice": _slice,
    "slice_update": _slice_update,
    "gather": _gather,
    "scatter": _scatter,
    "nonzero": lambda t, node, mask, count: tf.squeeze(tf.where(mask), [1]),
}
