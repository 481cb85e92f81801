"""The composites of neural networks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle
from tensorfuse.ops.composite import Composite, composite
from tensorfuse.ops.constants import upcast
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import Wrap, take_along_last
from tensorfuse.ops.matmul import MatMul, swap_last
from tensorfuse.ops.primitive import Rewritten, SameShape
from tensorfuse.ops.reduce import Peak, reduce
from tensorfuse.ops.scalars import like
from tensorfuse.ops.shape import for_each
from tensorfuse.ops.traits import Trait


def _row_sums(x: Variable) -> Variable:
    return reduce("sum", x, [x.ndim - 1], keepdims=True)


def _lowered(x: Variable) -> Variable:
    x = cast(x, upcast(x.dtype, "float32"))
    return x - Peak((x.ndim - 1,))(x)


@dataclass(frozen=True)
class Softmax(SameShape, Composite):
    """Over the last axis of a float array."""

    name = "softmax"
    traits = Trait.BY_ROWS | Trait.BOUNDED | Trait.NONNEGATIVE

    def decompose(self, x: Variable) -> Variable:
        e = E.exp(_lowered(x))
        return cast(e / _row_sums(e), x.dtype)

    def compute(self, x: Array) -> Array:
        e = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
        return e / e.sum(-1, keepdims=True)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [SoftmaxGrad()(g, node.out)]


@dataclass(frozen=True)
class LogSoftmax(SameShape, Composite):
    """Over the last axis of a float array."""

    name = "log_softmax"
    traits = Trait.BY_ROWS

    def decompose(self, x: Variable) -> Variable:
        shifted = _lowered(x)
        return cast(shifted - E.log(_row_sums(E.exp(shifted))), x.dtype)

    def compute(self, x: Array) -> Array:
        shifted = x - x.max(-1, keepdims=True, initial=-np.inf)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [LogSoftmaxGrad()(g, node.out)]


class _FromResult(Composite):
    """A gradient that needs only the cotangent and the result, which are its operands."""

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        return self(*(for_each(x, m, n) for x, m in zip(operands, mapped, strict=True)))


@dataclass(frozen=True)
class SoftmaxGrad(_FromResult):
    name = "softmax_grad"

    def decompose(self, g: Variable, p: Variable) -> Variable:
        return self.of_weighted(g * p, p)

    @staticmethod
    def of_weighted(weighted: Variable, p: Variable) -> Variable:
        return weighted - p * _row_sums(weighted)


@dataclass(frozen=True)
class LogSoftmaxGrad(_FromResult):
    name = "log_softmax_grad"

    def decompose(self, g: Variable, logs: Variable) -> Variable:
        return g - E.exp(logs) * _row_sums(g)


@dataclass(frozen=True)
class Relu(SameShape, Composite):
    """Of a float array. The slope at 0 is a half."""

    name = "relu"
    traits = Trait.BY_ROWS | Trait.NONNEGATIVE

    def decompose(self, x: Variable) -> Variable:
        return E.maximum(x, like(0, x))

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [ReluGrad()(g, *node.inputs)]


@dataclass(frozen=True)
class ReluGrad(Composite):
    name = "relu_grad"

    def decompose(self, g: Variable, x: Variable) -> Variable:
        return g * (E.sgn(x) * like(0.5, x) + like(0.5, x))


@composite
def gelu(x: Variable, *, approximate: bool) -> Variable:
    if approximate:  # (1 + tanh(u)) / 2, without its cancellation
        return x * E.sigmoid(like(math.sqrt(8 / math.pi), x) * (x + like(0.044715, x) * x * E.sqr(x)))
    return x * (like(0.5, x) * E.erfc(x * like(-math.sqrt(0.5), x)))


@composite
def attention(query: Variable, key: Variable, value: Variable, scale: Variable, *mask: Variable) -> Variable:
    """Of stacks of matrices. The boolean mask, if there is one, says which keys each query may see."""
    scores = MatMul()(query, swap_last(key)) * scale
    if not mask:
        return MatMul()(Softmax()(scores), value)
    sees = reduce("any", mask[0], [2], keepdims=True)  # a query that sees nothing gives zeros
    hidden = E.switch(sees, like(-np.inf, scores), like(0, scores))
    return E.switch(sees, MatMul()(Softmax()(E.switch(mask[0], scores, hidden)), value), 0)


@composite
def cross_entropy(logits: Variable, labels: Variable) -> Variable:
    """The loss of each row of logits along the last axis, against its integer label."""
    places = dimshuffle(Wrap(labels=True)(labels, as_size(dims(logits)[-1])), (*range(labels.ndim), "x"))
    return -dimshuffle(take_along_last(LogSoftmax()(logits), places), range(labels.ndim))
