"""Convolution of images that have no channel axis."""

from __future__ import annotations

from typing import Any

from tensorfuse.graph.hints import KnownShape, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import dimshuffle, pad_left
from tensorfuse.ops.constants import as_tensor
from tensorfuse.scopes import scoped
from tensorfuse.tensor.nnet.conv import ConvOp

__all__ = ["conv2d"]


@scoped
def conv2d(
    input: TensorLike,
    filters: TensorLike,
    image_shape: KnownShape = None,
    filter_shape: KnownShape = None,
    border_mode: str = "valid",
    subsample: Any = (1, 1),
    **kargs: Any,
) -> Variable:
    """Convolve each image with each filter. Either is a matrix, or a stack that gives the result a leading axis."""
    pair = as_tensor(input), as_tensor(filters)
    for x in pair:
        if x.ndim not in (2, 3):
            raise TypeError(f"signal.conv.conv2d takes matrices or stacks of them; {x} has {x.ndim} axes.")
    image, kernel = (None if shape is None else tuple(shape)[-2:] for shape in (image_shape, filter_shape))
    op = ConvOp(image, kernel, dx=subsample[0], dy=subsample[1], output_mode=border_mode, **kargs)
    result = op(*(dimshuffle(pad_left(x, 3), (0, "x", 1, 2)) for x in pair))
    return dimshuffle(result, [*(axis for axis, x in enumerate(pair) if x.ndim == 3), 2, 3])
