"""Convolution in all its forms: forward, transposed, by the filters, separable and causal; and upsampling.

Images are (batch, channels, *spatial), filters (maps, channels / num_groups, *spatial). ``border_mode`` is "valid",
"half", "full", a number of zeros for every side, or a tuple with a number or a (low, high) pair for each axis.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorfuse.graph.hints import Border, KnownShape, ShapeLike, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import dims
from tensorfuse.scopes import scoped
from tensorfuse.tensor.nnet import _conv_ops, _conv_shapes, _upsampling
from tensorfuse.tensor.nnet._common import ranked
from tensorfuse.tensor.nnet._conv_ops import *  # noqa: F403
from tensorfuse.tensor.nnet._conv_ops import AbstractConv, AbstractConv_gradInputs, AbstractConv_gradWeights
from tensorfuse.tensor.nnet._conv_shapes import *  # noqa: F403
from tensorfuse.tensor.nnet._conv_shapes import known
from tensorfuse.tensor.nnet._upsampling import *  # noqa: F403

if not TYPE_CHECKING:  # a type checker reads no computed list, and without one it sees every name
    __all__ = [
        "causal_conv1d", "conv1d", "conv2d", "conv2d_grad_wrt_inputs", "conv2d_grad_wrt_weights", "conv2d_transpose",
        "conv3d", "conv3d_grad_wrt_inputs", "conv3d_grad_wrt_weights", "separable_conv2d", "separable_conv3d",
    ]  # fmt: skip
    __all__ += _conv_ops.__all__
    __all__ += _conv_shapes.__all__
    __all__ += _upsampling.__all__


def _one(step: Any) -> Any:
    return step if isinstance(step, (tuple, list)) else (step,)


def _split(shape: Any, rank: int, what: str) -> tuple[list[int | None], list[Any]]:
    """The constants in a whole shape, and its spatial lengths."""
    entries = list(shape)
    if len(entries) < rank + 2 or any(n is None for n in entries[-rank:]):
        raise ValueError(f"{what} must be a whole shape whose last {rank} lengths are given; got {shape}.")
    return [known(n) for n in entries], entries[-rank:]


def _by_inputs(
    rank: int, top: Any, filters: TensorLike, shape: ShapeLike, filter_shape: KnownShape, *options: Any
) -> Variable:
    hint, sizes = _split(shape, rank, "The shape of the result")
    return AbstractConv_gradInputs(rank, hint, filter_shape, *options)(filters, top, sizes)


def _by_weights(rank: int, images: Any, top: Any, shape: ShapeLike, input_shape: KnownShape, *options: Any) -> Variable:
    hint, sizes = _split(shape, rank, "filter_shape")
    return AbstractConv_gradWeights(rank, input_shape, hint, *options)(images, top, sizes)


@scoped
def conv1d(
    input: TensorLike,
    filters: TensorLike,
    input_shape: KnownShape = None,
    filter_shape: KnownShape = None,
    border_mode: Any = "valid",
    subsample: ShapeLike = 1,
    filter_flip: bool = True,
    filter_dilation: ShapeLike = 1,
    num_groups: int = 1,
) -> Variable:
    """Like ``conv2d``, along one axis. Here a ``border_mode`` of two numbers is a (low, high) pair."""
    if isinstance(border_mode, (tuple, list)) and len(border_mode) == 2:
        border_mode = (border_mode,)
    options = border_mode, _one(subsample), filter_flip, _one(filter_dilation), num_groups
    return AbstractConv(1, input_shape, filter_shape, *options)(input, filters)


@scoped
def conv2d(
    input: TensorLike,
    filters: TensorLike,
    input_shape: KnownShape = None,
    filter_shape: KnownShape = None,
    border_mode: Border = "valid",
    subsample: ShapeLike = (1, 1),
    filter_flip: bool = True,
    filter_dilation: ShapeLike = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """Convolve images with filters. ``unshared`` filters are (maps, output rows, output columns, channels, ...)."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared
    return AbstractConv(2, input_shape, filter_shape, *options)(input, filters)


@scoped
def conv3d(
    input: TensorLike,
    filters: TensorLike,
    input_shape: KnownShape = None,
    filter_shape: KnownShape = None,
    border_mode: Border = "valid",
    subsample: ShapeLike = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: ShapeLike = (1, 1, 1),
    num_groups: int = 1,
) -> Variable:
    """Like ``conv2d``, along three axes."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups
    return AbstractConv(3, input_shape, filter_shape, *options)(input, filters)


@scoped
def conv2d_transpose(
    input: TensorLike,
    filters: TensorLike,
    output_shape: Any,
    filter_shape: KnownShape = None,
    border_mode: Border = "valid",
    input_dilation: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: ShapeLike = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """The transpose of the ``conv2d`` that takes ``output_shape`` to the shape of ``input``."""
    options = border_mode, input_dilation, filter_flip, filter_dilation, num_groups, unshared
    return _by_inputs(2, input, filters, output_shape, filter_shape, *options)


@scoped
def conv2d_grad_wrt_inputs(
    output_grad: Any,
    filters: Any,
    input_shape: Any,
    filter_shape: Any = None,
    border_mode: Border = "valid",
    subsample: ShapeLike = (1, 1),
    filter_flip: bool = True,
    filter_dilation: ShapeLike = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """The gradient of ``conv2d`` for images of ``input_shape``."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared
    return _by_inputs(2, output_grad, filters, input_shape, filter_shape, *options)


@scoped
def conv2d_grad_wrt_weights(
    input: Any,
    output_grad: Any,
    filter_shape: Any,
    input_shape: Any = None,
    border_mode: Border = "valid",
    subsample: ShapeLike = (1, 1),
    filter_flip: bool = True,
    filter_dilation: ShapeLike = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """The gradient of ``conv2d`` for filters of ``filter_shape``."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared
    return _by_weights(2, input, output_grad, filter_shape, input_shape, *options)


@scoped
def conv3d_grad_wrt_inputs(
    output_grad: Any,
    filters: Any,
    input_shape: Any,
    filter_shape: Any = None,
    border_mode: Border = "valid",
    subsample: ShapeLike = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: ShapeLike = (1, 1, 1),
    num_groups: int = 1,
) -> Variable:
    """The gradient of ``conv3d`` for images of ``input_shape``."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups
    return _by_inputs(3, output_grad, filters, input_shape, filter_shape, *options)


@scoped
def conv3d_grad_wrt_weights(
    input: Any,
    output_grad: Any,
    filter_shape: Any,
    input_shape: Any = None,
    border_mode: Border = "valid",
    subsample: ShapeLike = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: ShapeLike = (1, 1, 1),
    num_groups: int = 1,
) -> Variable:
    """The gradient of ``conv3d`` for filters of ``filter_shape``."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups
    return _by_weights(3, input, output_grad, filter_shape, input_shape, *options)


@scoped
def separable_conv2d(
    input: TensorLike,
    depthwise_filters: Any,
    pointwise_filters: Any,
    num_channels: int,
    input_shape: KnownShape = None,
    depthwise_filter_shape: Any = None,
    pointwise_filter_shape: Any = None,
    border_mode: Border = "valid",
    subsample: ShapeLike = (1, 1),
    filter_flip: bool = True,
    filter_dilation: ShapeLike = (1, 1),
) -> Variable:
    """Convolve each channel by itself, then mix the channels."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_channels
    apart = AbstractConv(2, input_shape, depthwise_filter_shape, *options)(input, depthwise_filters)
    return AbstractConv(2, None, pointwise_filter_shape, filter_flip=filter_flip)(apart, pointwise_filters)


@scoped
def separable_conv3d(
    input: TensorLike,
    depthwise_filters: Any,
    pointwise_filters: Any,
    num_channels: int,
    input_shape: KnownShape = None,
    depthwise_filter_shape: Any = None,
    pointwise_filter_shape: Any = None,
    border_mode: Border = "valid",
    subsample: ShapeLike = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: ShapeLike = (1, 1, 1),
) -> Variable:
    """Convolve each channel by itself, then mix the channels."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_channels
    apart = AbstractConv(3, input_shape, depthwise_filter_shape, *options)(input, depthwise_filters)
    return AbstractConv(3, None, pointwise_filter_shape, filter_flip=filter_flip)(apart, pointwise_filters)


@scoped
def causal_conv1d(
    input: Any,
    filters: Any,
    filter_shape: Any,
    input_shape: Any = None,
    subsample: ShapeLike = 1,
    filter_flip: bool = True,
    filter_dilation: Any = 1,
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """A 1-d convolution in which no output sees a later input."""
    input = ranked(input, 3, "The input of a causal convolution", ValueError)
    filters = ranked(filters, 4 if unshared else 3, "The filters of a causal convolution", ValueError)
    length = known(filter_shape[-1]) or dims(filters)[-1]
    if not isinstance(length, int):
        raise ValueError(f"filter_shape must end in the filters' length, as a constant; got {filter_shape}.")
    border = (((length - 1) * filter_dilation, 0),)
    options = border, (subsample,), filter_flip, (filter_dilation,), num_groups, unshared
    return AbstractConv(1, input_shape, filter_shape, *options)(input, filters)
