"""Build TensorFlow operations for a graph, putting off every transposition until some operation needs it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuse.backend.tracing import Tracer
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Constant, Variable

Order = tuple[int, ...]
Lowering = Callable[..., Any]


@dataclass(eq=False)
class Laid:
    """A value held with its axes in another order: axis ``i`` of ``tensor`` is the value's axis ``order[i]``.

    A ``preferred`` order is the one that convolutions want, and spreads to the operations around them.
    """

    tensor: Any
    order: Order
    preferred: bool = False
    others: dict[Order, Any] = field(default_factory=dict)


def order_of(value: Any, rank: int) -> Order:
    return value.order if isinstance(value, Laid) else tuple(range(rank))


def is_preferred(value: Any) -> bool:
    return isinstance(value, Laid) and value.preferred


def laid(tensor: Any, order: Sequence[int], preferred: bool = False) -> Any:
    return tensor if list(order) == sorted(order) else Laid(tensor, tuple(order), preferred)


def in_order(value: Any, order: Sequence[int] | None = None) -> Any:
    """The tensor whose axes are the value's in ``order``; by default, the value itself."""
    if not isinstance(value, Laid):
        return value if order is None or list(order) == sorted(order) else tf.transpose(value, order)
    order = tuple(sorted(value.order) if order is None else order)
    if order == value.order:
        return value.tensor
    if order not in value.others:
        value.others[order] = tf.transpose(value.tensor, [value.order.index(axis) for axis in order])
    return value.others[order]


def common_order(node: Apply, values: Sequence[Any]) -> tuple[Order, bool]:
    """The order in which to combine operands of one rank, and whether it is preferred. Small operands have no say."""
    rank = node.outputs[0].ndim
    pairs = [(x.broadcastable.count(False), value) for x, value in zip(node.inputs, values, strict=True) if x.ndim]
    most = max((count for count, _ in pairs), default=0)
    large = [value for count, value in pairs if count == most]
    for value in large:
        if is_preferred(value):
            return value.order, True
    orders = {order_of(value, rank) for value in large}
    return (orders.pop() if len(orders) == 1 else tuple(range(rank))), False


def any_order(lowering: Lowering) -> Lowering:
    """Marks a lowering that takes its operands as they are held, ``Laid`` or not."""
    lowering.any_order = True  # type: ignore[attr-defined]
    return lowering


def cast(x: Any, dtype: str) -> Any:
    return x if x.dtype == dtype else tf.cast(x, dtype)


def integers(items: Sequence[Any]) -> Any:
    """An int64 vector from Python ints and scalar tensors."""
    if all(isinstance(item, int) for item in items):
        return tf.constant(list(items), "int64")
    return tf.stack([tf.constant(item, "int64") if isinstance(item, int) else item for item in items])


def numbers(variables: Sequence[Variable], values: Sequence[Any]) -> list[Any]:
    """Size or offset operands: a Python int for each that is a constant."""
    return [int(x.data) if isinstance(x, Constant) else value for x, value in zip(variables, values, strict=True)]


def lengths(x: Any) -> list[Any]:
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
        if not hasattr(self.lowerings[node.op.name], "any_order"):
            operands = list(map(in_order, operands))
        results = super().lower(node, operands)
        for x, value in zip(node.outputs, results if isinstance(results, list) else [results], strict=True):
            tensor = value.tensor if isinstance(value, Laid) else value
            if tensor.shape.rank is None:
                tensor.set_shape([None] * x.ndim)
        return results

    def trace(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        return list(map(in_order, super().trace(graph, inputs)))
