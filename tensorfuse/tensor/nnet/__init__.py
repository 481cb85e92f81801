"""Neural networks: activations, losses, convolution and batch normalisation."""

from __future__ import annotations

import warnings
from inspect import signature
from typing import TYPE_CHECKING, Any

from tensorfuse.graph.hints import Border, KnownShape, ShapeLike, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.scopes import scoped
from tensorfuse.tensor.nnet import abstract_conv, blocksparse, bn, conv, conv3d2d, corr, corr3d, neighbours, nnet, sigm
from tensorfuse.tensor.nnet.abstract_conv import (
    conv1d,
    conv2d_grad_wrt_inputs,
    conv2d_transpose,
    conv3d,
    separable_conv2d,
)
from tensorfuse.tensor.nnet.abstract_conv import conv2d as abstract_conv2d
from tensorfuse.tensor.nnet.blocksparse import sparse_block_dot
from tensorfuse.tensor.nnet.bn import batch_normalization
from tensorfuse.tensor.nnet.conv import ConvOp
from tensorfuse.tensor.nnet.layers import attention as attention
from tensorfuse.tensor.nnet.layers import gelu as gelu
from tensorfuse.tensor.nnet.layers import layer_norm as layer_norm
from tensorfuse.tensor.nnet.layers import softmax_cross_entropy as softmax_cross_entropy
from tensorfuse.tensor.nnet.nnet import *  # noqa: F403
from tensorfuse.tensor.nnet.sigm import *  # noqa: F403

if not TYPE_CHECKING:  # a type checker reads no computed list, and without one it sees every name
    __all__ = [
        "ConvOp", "abstract_conv", "abstract_conv2d", "batch_normalization", "blocksparse", "bn", "conv", "conv1d",
        "conv2d", "conv2d_grad_wrt_inputs", "conv2d_transpose", "conv3d", "conv3d2d", "corr", "corr3d", "neighbours",
        "nnet", "separable_conv2d", "sigm", "sparse_block_dot",
    ]  # fmt: skip
    __all__ += nnet.__all__
    __all__ += sigm.__all__

_TUNING = {"unroll_batch", "unroll_kern", "unroll_patch", "verbose", "version", "direction_hint", "openmp"}


@scoped
def conv2d(
    input: TensorLike,
    filters: TensorLike,
    input_shape: KnownShape = None,
    filter_shape: KnownShape = None,
    border_mode: Border = "valid",
    subsample: ShapeLike = (1, 1),
    filter_flip: bool = True,
    image_shape: KnownShape = None,
    filter_dilation: ShapeLike = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
    **kwargs: Any,
) -> Variable:
    """Convolve (batch, channels, rows, columns) with filters (maps, channels / num_groups, rows, columns).

    ``border_mode`` is "valid", "half", "full", a number of zeros for every side, or a tuple with a number or a
    (low, high) pair for each axis. ``subsample`` is the stride. The filters are mirrored unless ``filter_flip`` is
    false. ``unshared`` filters are (maps, output rows, output columns, channels / num_groups, rows, columns).
    The shapes are optional hints; ``image_shape`` is the older name of ``input_shape``.
    """
    if "imshp_logical" in kwargs or "kshp_logical" in kwargs:
        raise ValueError("conv2d takes no logical shapes. Use conv2d_transpose or filter_dilation, or conv.conv2d.")
    if unknown := sorted(kwargs.keys() - _TUNING):
        known = ", ".join(list(signature(conv2d).parameters)[2:-1])
        warnings.warn(f"conv2d has no option {', '.join(unknown)}, and ignores it. It has {known}.", stacklevel=3)
    if image_shape is not None and input_shape is not None:
        raise ValueError("image_shape is the older name of input_shape. Give only one of them.")
    shape = input_shape if image_shape is None else image_shape
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared
    return abstract_conv.AbstractConv2d(shape, filter_shape, *options)(input, filters)
