"""Build TensorFlow operations for a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuse.backend.tracing import Tracer
from tensorfuse.graph.variable import Apply, Constant, Variable

Lowering = Callable[..., Any]


def cast(x: tf.Tensor, dtype: str) -> Any:
    return x if x.dtype == dtype else tf.cast(x, dtype)


def integers(items: Sequence[Any]) -> Any:
    """An int64 vector from Python ints and scalar tensors."""
    if all(isinstance(item, int) for item in items):
        return tf.constant(list(items), "int64")
    return tf.stack([tf.constant(item, "int64") if isinstance(item, int) else item for item in items])


def numbers(variables: Sequence[Variable], values: Sequence[Any]) -> list[Any]:
    """Size or offset operands: a Python int for each that is a constant."""
    return [int(x.data) if isinstance(x, Constant) else value for x, value in zip(variables, values, strict=True)]


def lengths(x: tf.Tensor) -> list[Any]:
    """A tensor's shape: a Python int for each axis whose length is known, else an int64 scalar."""
    known = x.shape.as_list()
    if None not in known:
        return known
    found = tf.unstack(tf.shape(x, out_type="int64"), len(known))
    return [b if a is None else a for a, b in zip(known, found, strict=True)]


def loose_shape(x: Variable) -> list[int | None]:
    return [1 if flag else None for flag in x.broadcastable]


@dataclass
class TensorFlowTracer(Tracer):
    """``xla``: sizes are constants and XLA's kernels run. ``on_cpu``: the CPU's kernels run, in their known order.

    ``capture`` may return an eager tensor for a constant that is better kept out of the graph.
    """

    lowerings: Mapping[str, Lowering]
    xla: bool = False
    on_cpu: bool = False
    capture: Callable[[np.ndarray], Any] = lambda data: None

    def constant(self, x: Constant) -> Any:
        held = self.capture(x.data)
        return tf.constant(np.asarray(x.data)) if held is None else tf.identity(held)

    def lower(self, node: Apply, operands: list[Any]) -> Any:
        results = super().lower(node, operands)
        for x, tensor in zip(node.outputs, results if isinstance(results, list) else [results], strict=True):
            if tensor.shape.rank is None:
                tensor.set_shape([None] * x.ndim)
        return results
