"""Loops and conditionals, as TensorFlow's own."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from tensorfuse.backend.tensorflow.tracer import Lowering, TensorFlowTracer, cast
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.control import Loop


def _stacked(t: TensorFlowTracer, column: Any, y: Variable, n: Any) -> Any:
    shape = tf.constant([-1] * y.ndim, "int32")
    if y.ndim and not t.xla:  # with no steps there is no element to take the shape from
        shape = tf.where(n > 0, shape, tf.constant(list(map(int, y.broadcastable)), "int32"))
    stacked = tf.raw_ops.TensorListStack(input_handle=column, element_shape=shape, element_dtype=y.dtype)
    stacked.set_shape([None] * (y.ndim + 1))
    return stacked


def _loop(t: TensorFlowTracer, node: Apply, n: Any, *operands: Any) -> list[Any]:
    op: Loop = node.op
    firsts, sequences, constants = op.split(operands)

    def going(step: Any, stop: Any, carries: Any, columns: Any) -> Any:
        return (step < n) & ~stop[0] if op.until else step < n

    def body(step: Any, stop: Any, carries: Sequence[Any], columns: Sequence[Any]) -> Any:
        for carry, first in zip(carries, firsts, strict=True) if t.xla else ():
            carry.set_shape(first.shape)
        position = last - step if op.reverse else step
        elements = [tf.gather(sequence, position) for sequence in sequences]
        outputs = t.trace(op.body, [*carries, *elements, *constants])
        index = cast(position, "int32")
        columns = [
            tf.raw_ops.TensorListSetItem(input_handle=column, index=index, item=y)
            for column, y in zip(columns, outputs[op.n_carry :], strict=False)
        ]
        return step + 1, outputs[-1:] if op.until else [], outputs[: op.n_carry], columns

    last, count = n - 1, cast(n, "int32")
    reserve = partial(tf.raw_ops.TensorListReserve, num_elements=count)
    empty = [reserve(element_shape=tf.constant([-1] * y.ndim, "int32"), element_dtype=y.dtype) for y in op.results]
    start = (tf.constant(0, "int64"), [tf.constant(False)] * op.until, firsts, empty)
    shapes = tf.nest.map_structure(lambda x: tf.TensorShape([None] * x.shape.rank), start)
    _, _, finals, columns = tf.while_loop(going, body, start, shapes)
    return [*finals, *(_stacked(t, column, y, n) for column, y in zip(columns, op.results, strict=True))]


def _cond(t: TensorFlowTracer, node: Apply, condition: Any, *operands: Any) -> list[Any]:
    true, false = (partial(t.trace, body, operands) for body in node.op.bodies)
    return tf.nest.flatten(tf.cond(condition, true, false))


LOWERINGS: dict[str, Lowering] = {"loop": _loop, "cond": _cond}
