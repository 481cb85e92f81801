"""Batch normalisation."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from tensorfuse import config
from tensorfuse.graph.hints import Axes, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle, restore_axes, with_pattern
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.norms import batch_norm
from tensorfuse.scopes import scoped
from tensorfuse.tensor.nnet._common import common_dtype
from tensorfuse.tensor.theano_op import TheanoOp

__all__ = [
    "AbstractBatchNormInference", "AbstractBatchNormTrain", "AbstractBatchNormTrainGrad", "batch_normalization",
    "batch_normalization_test", "batch_normalization_train",
]  # fmt: skip


@scoped
def batch_normalization(
    inputs: Any, gamma: TensorLike, beta: TensorLike, mean: TensorLike, std: TensorLike, mode: str = "low_mem"
) -> Variable:
    """``(inputs - mean) / std * gamma + beta``. The two modes differ only in rounding."""
    if mode not in ("low_mem", "high_mem"):
        raise ValueError(f"mode must be 'low_mem' or 'high_mem'; got {mode!r}.")
    centred = as_tensor(inputs) - mean
    return centred / std * gamma + beta if mode == "low_mem" else centred * (as_tensor(gamma) / std) + beta


class _OverAxes(TheanoOp):
    """Its operands all have the input's rank."""

    __props__ = ("axes",)

    def __init__(self, axes: Any = (0,)) -> None:
        self.axes = tuple(map(int, axes))

    def _mean(self, x: Variable) -> Variable:
        return x.mean(axis=self.axes, keepdims=True)


class AbstractBatchNormTrain(_OverAxes):
    def build(
        self,
        x: TensorLike,
        scale: TensorLike,
        bias: TensorLike,
        epsilon: float = 1e-4,
        running_average_factor: Any = 0.1,
        running_mean: Any = None,
        running_var: Any = None,
    ) -> list[Variable]:
        if (running_mean is None) != (running_var is None):
            raise ValueError("Give both of running_mean and running_var, or neither.")
        running = [] if running_mean is None else [running_mean, running_var]
        x, scale, bias, *running = common_dtype(x, scale, bias, *running)
        result, mean, variance, invstd = batch_norm(x, scale, bias, as_tensor(epsilon), axes=self.axes)
        statistics = [mean, invstd]
        if running:
            factor = cast(running_average_factor, mean.dtype)
            count = cast(as_size(prod(dims(x)[axis] for axis in self.axes)), mean.dtype)
            news = (mean, count / (count - 1) * variance)
            statistics += [old * (1 - factor) + new * factor for old, new in zip(running, news, strict=True)]
        models = [scale, scale, *running]
        result = with_pattern(result, x.broadcastable)
        return [result, *(with_pattern(a, b.broadcastable) for a, b in zip(statistics, models, strict=True))]


class AbstractBatchNormInference(_OverAxes):
    def build(
        self,
        x: TensorLike,
        scale: TensorLike,
        bias: TensorLike,
        estimated_mean: Any,
        estimated_variance: Any,
        epsilon: float = 1e-4,
    ) -> Variable:
        x, scale, bias, mean, variance = common_dtype(x, scale, bias, estimated_mean, estimated_variance)
        gain = scale / E.sqrt(variance + cast(epsilon, E.sqrt(variance).dtype))
        return with_pattern((x - mean) * gain + bias, x.broadcastable)


class AbstractBatchNormTrainGrad(_OverAxes):
    def build(
        self, x: TensorLike, dy: Any, scale: TensorLike, x_mean: Any, x_invstd: Any, epsilon: float = 1e-4
    ) -> list[Variable]:
        """The gradients for the input, the scale and the bias. ``x_invstd`` holds ``epsilon`` already."""
        x, dy, scale, mean, invstd = common_dtype(x, dy, scale, x_mean, x_invstd)
        normal = (x - mean) * invstd
        dx = scale * invstd * (dy - self._mean(dy) - normal * self._mean(dy * normal))
        return [dx, *(term.sum(axis=self.axes, keepdims=True) for term in (dy * normal, dy))]


def _axes(axes: Axes, x: Variable) -> tuple[int, ...]:
    if isinstance(axes, str) and axes in ("per-activation", "spatial"):
        found = (0, *(range(2, x.ndim) if axes == "spatial" else ()))
    elif isinstance(axes, (tuple, list, np.ndarray)):
        found = tuple(sorted({int(axis) for axis in axes}))
    else:
        raise ValueError(f"axes must be 'per-activation', 'spatial' or a tuple of axes; got {axes!r}.")
    if not found or found[0] < 0 or found[-1] >= x.ndim:
        raise ValueError(f"axes must be one or more axes of {x}, from 0 to {x.ndim - 1}; got {axes!r}.")
    return found


def _aligned(x: Variable, axes: tuple[int, ...], **parameters: Any) -> dict[str, Variable]:
    """The parameters that are given, with the input's rank and broadcastable along ``axes``."""
    given = {name: as_tensor(value) for name, value in parameters.items() if value is not None}
    rank = x.ndim if given["gamma"].ndim == x.ndim else x.ndim - len(axes)
    for name, value in given.items():
        if value.ndim != rank:
            raise ValueError(
                f"{name} must have {rank} axes, to normalise {x} over the axes {axes}; {value} has {value.ndim}."
            )
    if rank < x.ndim:
        return {name: restore_axes(value, axes) for name, value in given.items()}
    return {
        name: with_pattern(value, [flag or axis in axes for axis, flag in enumerate(value.broadcastable)])
        for name, value in given.items()
    }


def _epsilon(epsilon: float) -> Any:
    if np.float32(epsilon) < np.float32(1e-5):
        raise ValueError(f"epsilon must be at least 1e-5; got {epsilon}.")
    return np.asarray(epsilon, config.floatX)


@scoped
def batch_normalization_train(
    inputs: Any,
    gamma: TensorLike,
    beta: TensorLike,
    axes: Any = "per-activation",
    epsilon: float = 1e-4,
    running_average_factor: Any = 0.1,
    running_mean: Any = None,
    running_var: Any = None,
) -> tuple[Variable, ...]:
    """Normalise by the batch's own statistics over ``axes``.

    Returns the result, the mean and the inverse standard deviation; then the new running mean and variance, if given.
    """
    x = as_tensor(inputs)
    axes = _axes(axes, x)
    given = _aligned(x, axes, gamma=gamma, beta=beta, running_mean=running_mean, running_var=running_var)
    scale, bias = given.pop("gamma"), given.pop("beta")
    if not isinstance(running_average_factor, Variable):
        running_average_factor = np.float64(running_average_factor)
    op = AbstractBatchNormTrain(axes)
    result, *statistics = op.build(x, scale, bias, _epsilon(epsilon), running_average_factor, **given)
    if as_tensor(gamma).ndim < x.ndim:
        statistics = [dimshuffle(item, [axis for axis in range(x.ndim) if axis not in axes]) for item in statistics]
    return result, *statistics


@scoped
def batch_normalization_test(
    inputs: Any, gamma: Any, beta: Any, mean: Any, var: Any, axes: Any = "per-activation", epsilon: float = 1e-4
) -> Variable:
    """Normalise by a given mean and variance."""
    x = as_tensor(inputs)
    axes = _axes(axes, x)
    given = _aligned(x, axes, gamma=gamma, beta=beta, mean=mean, var=var)
    return AbstractBatchNormInference(axes)(x, *given.values(), _epsilon(epsilon))
