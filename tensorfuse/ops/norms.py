"""Norms. Batch norm and layer norm are both ``Normalise``, so an engine binds one kernel and one for the gradient."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import as_size, dims, pad_left
from tensorfuse.ops.composite import Composite, composite
from tensorfuse.ops.constants import uniform_value
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.reduce import sum_like
from tensorfuse.ops.scalars import like


@dataclass(frozen=True)
class Normalise(Composite):
    """The result, the mean and the inverse deviation. All have ``x``'s rank, as the scale and the bias do."""

    name = "normalise"
    axes: tuple[int, ...]

    def decompose(self, x: Variable, scale: Variable, bias: Variable, epsilon: Variable) -> list[Variable]:
        mean = x.mean(axis=self.axes, keepdims=True)
        centred = x - mean
        variance = E.sqr(centred).mean(axis=self.axes, keepdims=True)
        inverse = E.inv(E.sqrt(variance + cast(epsilon, variance.dtype)))
        scaled = centred * (scale * inverse) if is_uniform(scale, self.axes) else centred * inverse * scale
        return [scaled + bias, mean, inverse]

    def vjp(self, node: Apply, g: Variable | None, *others: Variable | None) -> Sequence[Variable]:
        (x, scale, bias, epsilon), (y, mean, inverse) = node.inputs, node.outputs
        usual = y.type == x.type and x.dtype in ("float32", "float64") and uniform_value(epsilon) is not None
        if g is None or any(others) or not usual:
            raise NotImplementedError
        return NormaliseGrad(self.axes)(g, x, scale, bias, mean, inverse)


@dataclass(frozen=True)
class NormaliseGrad(Composite):
    """The cotangents of x, the scale and the bias, from that of the result. ``mean`` and ``inverse`` are x's."""

    name = "normalise_grad"
    axes: tuple[int, ...]

    def decompose(
        self, g: Variable, x: Variable, scale: Variable, bias: Variable, mean: Variable, inverse: Variable
    ) -> list[Variable]:
        centred, count = x - mean, cast(as_size(math.prod(dims(x)[axis] for axis in self.axes)), x.dtype)
        by_channels = is_uniform(scale, self.axes) and is_uniform(bias, self.axes)
        h, factor = (g, scale * inverse) if by_channels else (g * scale, inverse)
        total = h.sum(self.axes, keepdims=True)
        along = (h * centred).sum(self.axes, keepdims=True) * inverse
        by_scale, by_bias = (along, total) if by_channels else (g * (centred * inverse), g)
        by_x = (h - total / count - centred * (along / count * inverse)) * factor
        return [by_x, sum_like(by_scale, scale), sum_like(by_bias, bias)]


def is_uniform(x: Variable, axes: Sequence[int]) -> bool:
    return all(x.broadcastable[axis] for axis in axes)


@composite
def layer_norm(x: Variable, scale: Variable, bias: Variable, *, epsilon: float) -> Variable:
    """Over as many last axes as ``scale`` and ``bias`` have."""
    op = Normalise(tuple(range(x.ndim - scale.ndim, x.ndim)))
    result: Variable = op(x, pad_left(scale, x.ndim), pad_left(bias, x.ndim), like(epsilon, x))[0]
    return result


@composite
def root_mean_square_norm(x: Variable, scale: Variable, *, epsilon: float) -> Variable:
    """Over as many last axes as ``scale`` has."""
    square = E.sqr(x).mean(axis=range(x.ndim - scale.ndim, x.ndim), keepdims=True)
    return x * E.inv(E.sqrt(square + like(epsilon, x))) * scale


@composite
def batch_norm(
    x: Variable, scale: Variable, bias: Variable, epsilon: Variable, *, axes: tuple[int, ...]
) -> list[Variable]:
    """The result, and the batch's mean, variance and inverse deviation. All have ``x``'s rank, as the parameters do."""
    y, mean, inverse = Normalise(axes)(x, scale, bias, epsilon)
    return [y, mean, E.sqr(x - mean).mean(axis=axes, keepdims=True), inverse]
