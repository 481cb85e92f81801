"""Activations, softmax and cross-entropies.

Logarithms of ``softmax`` and ``sigmoid`` are written plainly here: ``grad`` and ``function`` make them stable.
"""

from __future__ import annotations

from math import prod
from typing import Any

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops import nets
from tensorfuse.ops.axes import as_size, dims, dimshuffle, pad_left
from tensorfuse.ops.constants import as_tensor, is_integer
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import Gather, Wrap, concat
from tensorfuse.ops.matmul import MatMul
from tensorfuse.ops.order import Sort
from tensorfuse.ops.reduce import ArgMax, reduce
from tensorfuse.ops.shape import broadcast, iota, reshape
from tensorfuse.scopes import scoped
from tensorfuse.tensor.nnet._common import checked, ranked
from tensorfuse.tensor.nnet.sigm import sigmoid, softplus  # noqa: F401
from tensorfuse.tensor.theano_op import TheanoOp

__all__ = [
    "CrossentropyCategorical1Hot", "CrossentropyCategorical1HotGrad", "CrossentropySoftmax1HotWithBiasDx",
    "CrossentropySoftmaxArgmax1HotWithBias", "LogSoftmax", "Prepend_scalar_constant_to_each_row",
    "Prepend_scalar_to_each_row", "Softmax", "SoftmaxGrad", "SoftmaxWithBias", "binary_crossentropy",
    "categorical_crossentropy", "confusion_matrix", "crossentropy_categorical_1hot",
    "crossentropy_categorical_1hot_grad", "crossentropy_softmax_1hot", "crossentropy_softmax_1hot_with_bias",
    "crossentropy_softmax_1hot_with_bias_dx", "crossentropy_softmax_argmax_1hot_with_bias",
    "crossentropy_softmax_max_and_argmax_1hot", "crossentropy_softmax_max_and_argmax_1hot_with_bias", "elu",
    "h_softmax", "logsoftmax", "logsoftmax_op", "prepend_0_to_each_row", "prepend_1_to_each_row",
    "prepend_scalar_to_each_row", "relu", "selu", "sigmoid", "sigmoid_binary_crossentropy", "softmax", "softmax_grad",
    "softmax_graph", "softmax_op", "softmax_with_bias", "softplus", "softsign",
]  # fmt: skip


@scoped
def relu(x: Any, alpha: Any = 0) -> Any:
    """``x`` where it is positive, else ``alpha * x``. The slope at 0 is the mean of the two."""
    if isinstance(alpha, (int, float)) and alpha == 0:
        return 0.5 * (x + abs(x))
    alpha = as_tensor(alpha)
    return 0.5 * (1 + alpha) * x + 0.5 * (1 - alpha) * abs(x)


@scoped
def elu(x: TensorLike, alpha: TensorLike = 1) -> Variable:
    """``x`` where it is positive, else ``alpha * (exp(x) - 1)``."""
    return _elu(as_tensor(x), alpha)


def _elu(x: Variable, alpha: TensorLike) -> Variable:
    return E.switch(x > 0, x, alpha * E.expm1(x))


@scoped
def selu(x: TensorLike) -> Variable:
    """The scaled ``elu`` of self-normalising networks."""
    return 1.0507009873554805 * _elu(as_tensor(x), 1.6732632423543772)


@scoped
def softsign(x: TensorLike) -> Variable:
    """``x / (1 + abs(x))``."""
    x = as_tensor(x)
    x = cast(x, E.exp(x).dtype)
    return x / (1 + abs(x))


def _logits(value: TensorLike) -> Variable:
    x = as_tensor(value)
    if not x.ndim or x.dtype not in FLOAT_DTYPES:
        raise ValueError(f"A softmax takes a float tensor with at least one axis; {x} has type {x.type}.")
    return pad_left(x, 2) if x.ndim == 1 else x


class Softmax(nets.Softmax):
    """Over the last axis. A vector gives a matrix of one row."""

    def make_node(self, *inputs: Any) -> Apply:
        return super().make_node(*map(_logits, inputs))


class LogSoftmax(nets.LogSoftmax):
    """Over the last axis. A vector gives a matrix of one row."""

    def make_node(self, *inputs: Any) -> Apply:
        return super().make_node(*map(_logits, inputs))


softmax_op, logsoftmax_op = Softmax(), LogSoftmax()


@scoped
def softmax(c: TensorLike) -> Variable:
    """Probabilities along the last axis. A vector gives a matrix of one row."""
    return softmax_op(c)


@scoped
def logsoftmax(c: TensorLike) -> Variable:
    """The logarithm of ``softmax``."""
    return logsoftmax_op(c)


@scoped
def softmax_graph(c: TensorLike) -> Variable:
    """Like ``softmax``, but a vector stays a vector."""
    c = as_tensor(c)
    return nets.Softmax()(cast(c, E.exp(c).dtype))


class SoftmaxWithBias(TheanoOp):
    def build(self, x: TensorLike, b: TensorLike) -> Variable:
        return softmax_op(_biased(x, b))


def _biased(x: TensorLike, b: TensorLike) -> Variable:
    x, b = _logits(ranked(x, 2, "The logits", ValueError)), ranked(b, 1, "The bias", ValueError)
    return cast(x + b, x.dtype)


class SoftmaxGrad(TheanoOp):
    def build(self, dy: Any, sm: Any) -> Variable:
        sm = _logits(sm)
        return cast(nets.SoftmaxGrad()(_logits(dy), sm), sm.dtype)


def _places(p: Variable, labels: TensorLike) -> tuple[Variable, Variable]:
    """The index of each row's labelled element."""
    labels = as_tensor(labels)
    if not is_integer(labels) or labels.ndim != 1:
        raise TypeError(
            f"Class labels must be a vector of integers; {labels} has type {labels.type}. Cast it with "
            ".astype('int32'), or give one-hot targets with as many axes as the probabilities."
        )
    rows, classes = map(as_size, dims(p))
    message, labels = "There must be one label for each row", Wrap(labels=True)(labels, classes)
    return iota(rows), checked(labels, ValueError, message, E.eq(rows, dims(labels)[0]))


class CrossentropyCategorical1Hot(TheanoOp):
    def build(self, coding_dist: TensorLike, true_one_of_n: Any) -> Variable:
        p = ranked(coding_dist, 2, "The probabilities")
        return -E.log(p[_places(p, true_one_of_n)])


def _one_hot(p: Variable, labels: TensorLike) -> Variable:
    return E.eq(dimshuffle(_places(p, labels)[1], (0, "x")), iota(dims(p)[1]))


def _per_row(value: TensorLike) -> Variable:
    return dimshuffle(pad_left(as_tensor(value), 1), (0, "x"))


class CrossentropyCategorical1HotGrad(TheanoOp):
    def build(self, g_y: Any, coding_dist: TensorLike, true_one_of_n: Any) -> Variable:
        p = ranked(coding_dist, 2, "The probabilities")
        return cast(E.switch(_one_hot(p, true_one_of_n), -_per_row(g_y) / p, 0), p.dtype)


class CrossentropySoftmaxArgmax1HotWithBias(TheanoOp):
    def build(self, x: TensorLike, b: TensorLike, y_idx: TensorLike) -> list[Variable]:
        """The loss of each row, the probabilities, and the likeliest class."""
        logits = _biased(x, b)
        loss = -logsoftmax_op(logits)[_places(logits, y_idx)]
        return [loss, softmax_op(logits), cast(ArgMax(1)(logits), as_tensor(y_idx).dtype)]


class CrossentropySoftmax1HotWithBiasDx(TheanoOp):
    def build(self, dy: Any, sm: Any, y_idx: TensorLike) -> Variable:
        sm = ranked(sm, 2, "The probabilities", ValueError)
        return cast(_per_row(dy) * (sm - _one_hot(sm, y_idx)), sm.dtype)


softmax_with_bias = SoftmaxWithBias()
softmax_grad = SoftmaxGrad()
crossentropy_categorical_1hot = CrossentropyCategorical1Hot()
crossentropy_categorical_1hot_grad = CrossentropyCategorical1HotGrad()
crossentropy_softmax_argmax_1hot_with_bias = CrossentropySoftmaxArgmax1HotWithBias()
crossentropy_softmax_1hot_with_bias_dx = CrossentropySoftmax1HotWithBiasDx()


def _no_bias(x: TensorLike) -> Variable:
    x = ranked(x, 2, "The logits", ValueError)
    return broadcast(cast(0, x.dtype), dims(x)[1:])


def _with_maxima(loss: Variable, p: Variable, _: Variable) -> tuple[Variable, ...]:
    return loss, p, reduce("max", p, [1]), ArgMax(1)(p)


@scoped
def crossentropy_softmax_1hot_with_bias(
    x: TensorLike, b: TensorLike, y_idx: TensorLike, **kwargs: Any
) -> list[Variable]:
    """The loss of each row of logits ``x + b``, and the probabilities."""
    return crossentropy_softmax_argmax_1hot_with_bias(x, b, y_idx, **kwargs)[:2]


@scoped
def crossentropy_softmax_1hot(x: TensorLike, y_idx: TensorLike, **kwargs: Any) -> list[Variable]:
    """The loss of each row of logits, and the probabilities."""
    return crossentropy_softmax_argmax_1hot_with_bias(x, _no_bias(x), y_idx, **kwargs)[:2]


@scoped
def crossentropy_softmax_max_and_argmax_1hot_with_bias(
    x: TensorLike, b: TensorLike, y_idx: TensorLike, **kwargs: Any
) -> tuple[Any, ...]:
    """The losses, the probabilities, each row's highest probability, and its class."""
    return _with_maxima(*crossentropy_softmax_argmax_1hot_with_bias(x, b, y_idx, **kwargs))


@scoped
def crossentropy_softmax_max_and_argmax_1hot(x: TensorLike, y_idx: TensorLike, **kwargs: Any) -> tuple[Any, ...]:
    """The losses, the probabilities, each row's highest probability, and its class."""
    return _with_maxima(*crossentropy_softmax_argmax_1hot_with_bias(x, _no_bias(x), y_idx, **kwargs))


@scoped
def categorical_crossentropy(coding_dist: TensorLike, true_dist: TensorLike) -> Variable:
    """The loss of probabilities along the last axis, against a distribution or, with one axis less, class labels."""
    p, target = as_tensor(coding_dist), as_tensor(true_dist)
    if target.ndim == p.ndim:
        return -(target * E.log(p)).sum(axis=p.ndim - 1)
    if target.ndim != p.ndim - 1:
        raise TypeError(
            f"The rank of the targets does not fit: {p} has {p.ndim} axes, so {target} needs {p.ndim} (a distribution) "
            f"or {p.ndim - 1} (class labels); it has {target.ndim}."
        )
    if p.ndim == 2:
        return crossentropy_categorical_1hot(p, target)
    *leading, classes = dims(p)
    fits = [E.eq(as_size(a), b) for a, b in zip(leading, dims(target), strict=True)]
    target = checked(target, ValueError, "The labels must have the probabilities' shape, less its last axis", *fits)
    rows = prod(leading)
    return reshape(crossentropy_categorical_1hot(reshape(p, [rows, classes]), reshape(target, [rows])), leading)


@scoped
def binary_crossentropy(output: Any, target: Any) -> Variable:
    """The loss of each probability against a target between 0 and 1."""
    return -(target * E.log(output) + (1.0 - target) * E.log(1.0 - as_tensor(output)))


@scoped
def sigmoid_binary_crossentropy(output: TensorLike, target: TensorLike) -> Variable:
    """``binary_crossentropy(sigmoid(output), target)``."""
    output, target = as_tensor(output), as_tensor(target)
    return target * softplus(-output) + (1 - target) * softplus(output)


@scoped
def h_softmax(
    x: TensorLike,
    batch_size: Any,
    n_outputs: Any,
    n_classes: Any,
    n_outputs_per_class: Any,
    W1: Any,
    b1: Any,
    W2: Any,
    b2: Any,
    target: TensorLike | None = None,
) -> Variable:
    """A softmax in two levels: a class by ``W1`` and ``b1``, then an output in it by ``W2[class]`` and ``b2[class]``.

    Returns the probabilities of all ``n_outputs``, or with ``target`` only of that output for each row.
    """
    x, W2, b2 = ranked(x, 2, "The input"), ranked(W2, 3, "W2"), ranked(b2, 2, "b2")
    first = softmax_op(MatMul()(x, W1) + b1)
    if target is None:
        weights = reshape(dimshuffle(W2, (1, 0, 2)), [dims(W2)[1], n_classes * n_outputs_per_class])
        second = softmax_op(reshape(MatMul()(x, weights), [batch_size, n_classes, n_outputs_per_class]) + b2)
        joint = dimshuffle(first, (0, 1, "x")) * second
        return reshape(joint, [batch_size, n_classes * n_outputs_per_class])[:, :n_outputs]
    target = reshape(as_tensor(target), [batch_size])
    group, member, rows = target // n_outputs_per_class, target % n_outputs_per_class, iota(batch_size)
    second = softmax_op(dimshuffle(MatMul()(dimshuffle(x, (0, "x", 1)), W2[group]), (0, 2)) + b2[group])
    return first[rows, group] * second[rows, member]


@scoped
def confusion_matrix(actual: Any, pred: Any) -> list[Variable]:
    """Counts with a row for each actual label and a column for each predicted one; and the labels, sorted."""
    actual, pred = ranked(actual, 1, "actual", ValueError), ranked(pred, 1, "pred", ValueError)
    labels = Sort()(concat([actual, pred], 0))
    positions = iota(dims(labels)[0])
    order = labels[E.eq(positions, 0) | E.neq(labels, Gather()(labels, E.maximum(positions - 1, 0)))]
    rows, columns = (cast(E.eq(dimshuffle(x, (0, "x")), order), "int64") for x in (actual, pred))
    return [MatMul()(dimshuffle(rows, (1, 0)), columns), order]


class Prepend_scalar_to_each_row(TheanoOp):
    def build(self, val: TensorLike, mat: Any) -> Variable:
        mat = ranked(mat, 2, "The matrix")
        column = cast(ranked(val, 0, "The value"), mat.dtype)
        return concat([broadcast(column, [dims(mat)[0], 1]), mat], 1)


class Prepend_scalar_constant_to_each_row(TheanoOp):
    __props__ = ("val",)

    def __init__(self, val: TensorLike = 0) -> None:
        self.val = val

    def build(self, mat: Any) -> Variable:
        return prepend_scalar_to_each_row(self.val, mat)


prepend_scalar_to_each_row = Prepend_scalar_to_each_row()
prepend_0_to_each_row = Prepend_scalar_constant_to_each_row(0.0)
prepend_1_to_each_row = Prepend_scalar_constant_to_each_row(1.0)
