"""Sums of exponentials."""

from __future__ import annotations

from typing import Any

from tensorfuse.graph.hints import Axes, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import dims
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.nets import LogSoftmax, Softmax
from tensorfuse.ops.shape import reshape
from tensorfuse.plan.stabilise import stable_forms
from tensorfuse.tensor import reductions
from tensorfuse.tensor.arithmetic import floating
from tensorfuse.tensor.shapes import flatten, swapaxes
from tensorfuse.tensor.static import one_axis
from tensorfuse.transform.steps import fill_test_values

__all__ = ["log_softmax", "logsumexp", "softmax"]


def logsumexp(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """``log(sum(exp(x)))``, without overflow."""
    x = floating(x)
    (result,) = stable_forms([E.log(reductions.sum(E.exp(x), axis, keepdims=keepdims))], [x])
    fill_test_values([result])
    return result


def _over(op: Any, x: TensorLike, axis: int | None) -> Variable:
    x = floating(x)
    if axis is None:
        return reshape(op(flatten(x)), dims(x))
    return op(x) if one_axis(x, axis) == x.ndim - 1 else swapaxes(op(swapaxes(x, axis, -1)), axis, -1)


def softmax(x: TensorLike, axis: int | None = -1) -> Variable:
    """Along any axis. Unlike ``nnet.softmax``, it keeps a vector a vector."""
    return _over(Softmax(), x, axis)


def log_softmax(x: TensorLike, axis: int | None = -1) -> Variable:
    """The logarithm of ``softmax``, without underflow."""
    return _over(LogSoftmax(), x, axis)
