"""The older 3-d convolution, with time before channels."""

from __future__ import annotations

from typing import Any

from tensorfuse.graph.hints import Border, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import dimshuffle
from tensorfuse.scopes import scoped
from tensorfuse.tensor.nnet._common import ranked
from tensorfuse.tensor.nnet._conv_ops import AbstractConv3d
from tensorfuse.tensor.nnet._conv_shapes import known

__all__ = ["conv3d"]

_SWAP = (0, 2, 1, 3, 4)


@scoped
def conv3d(
    signals: Any,
    filters: TensorLike,
    signals_shape: Any = None,
    filters_shape: Any = None,
    border_mode: Border = "valid",
) -> Variable:
    """Convolve (batch, time, channels, rows, columns) with (maps, time, channels, rows, columns), flipping them.

    ``border_mode`` is "valid", "half" or "full", or one of those for each of time, rows and columns.
    """
    hints = [None if shape is None else [known(shape[i]) for i in _SWAP] for shape in (signals_shape, filters_shape)]
    signals, filters = ranked(signals, 5, "The signals"), ranked(filters, 5, "The filters")
    op = AbstractConv3d(hints[0], hints[1], border_mode)
    return dimshuffle(op(dimshuffle(signals, _SWAP), dimshuffle(filters, _SWAP)), _SWAP)
