"""Convolution classes that do not flip their filters."""

from __future__ import annotations

from typing import Any

from tensorfuse.graph.hints import Border, ShapeLike, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import dims
from tensorfuse.tensor.nnet import _conv_shapes
from tensorfuse.tensor.nnet._conv_ops import (
    AbstractConv,
    AbstractConv_gradInputs,
    AbstractConv_gradWeights,
    BaseAbstractConv,
)

__all__ = ["BaseCorrMM", "CorrMM", "CorrMM_gradInputs", "CorrMM_gradWeights"]


class BaseCorrMM(BaseAbstractConv):
    def __init__(
        self,
        border_mode: Border = "valid",
        subsample: ShapeLike = (1, 1),
        filter_dilation: ShapeLike = (1, 1),
        num_groups: int = 1,
        unshared: bool = False,
        openmp: bool | None = None,
    ) -> None:
        super().__init__(2, None, None, border_mode, subsample, False, filter_dilation, num_groups, unshared)


def _implied(op: BaseAbstractConv, rule: Any, a: Variable, b: Variable) -> Any:
    sizes = rule(dims(a), dims(b), op.border_mode, op.subsample, op.filter_dilation)[-op.convdim :]
    if any(n is None for n in sizes):
        raise ValueError(f"Several shapes fit subsample={op.subsample} and border_mode={op.border_mode!r}. Give shape.")
    return sizes


class GradInputs(AbstractConv_gradInputs):
    def build(
        self, kern: TensorLike, topgrad: TensorLike, shape: ShapeLike | None = None, add_assert_shape: bool = True
    ) -> Variable:
        if shape is None:
            shape = _implied(self, _conv_shapes.get_conv_gradinputs_shape, self._filters(kern), self._top(topgrad))
        return super().build(kern, topgrad, shape)


class GradWeights(AbstractConv_gradWeights):
    def build(
        self, img: TensorLike, topgrad: TensorLike, shape: ShapeLike | None = None, add_assert_shape: bool = True
    ) -> Variable:
        if shape is None:
            shape = _implied(self, _conv_shapes.get_conv_gradweights_shape, self._images(img), self._top(topgrad))
        return super().build(img, topgrad, shape)


class CorrMM(BaseCorrMM, AbstractConv):
    """Call it with the images and the filters."""


class CorrMM_gradInputs(BaseCorrMM, GradInputs):
    """Call it with the filters, the output's gradient and, unless that implies it, the images' spatial shape."""


class CorrMM_gradWeights(BaseCorrMM, GradWeights):
    """Call it with the images, the output's gradient and, unless that implies it, the filters' spatial shape."""
