"""The classes of ``corr``, along three axes."""

from __future__ import annotations

from tensorfuse.graph.hints import Border, ShapeLike
from tensorfuse.tensor.nnet._conv_ops import AbstractConv, BaseAbstractConv
from tensorfuse.tensor.nnet.corr import GradInputs, GradWeights

__all__ = ["BaseCorr3dMM", "Corr3dMM", "Corr3dMM_gradInputs", "Corr3dMM_gradWeights"]


class BaseCorr3dMM(BaseAbstractConv):
    def __init__(
        self,
        border_mode: Border = "valid",
        subsample: ShapeLike = (1, 1, 1),
        filter_dilation: ShapeLike = (1, 1, 1),
        openmp: bool | None = None,
        num_groups: int = 1,
    ) -> None:
        super().__init__(3, None, None, border_mode, subsample, False, filter_dilation, num_groups)


class Corr3dMM(BaseCorr3dMM, AbstractConv):
    """Call it with the images and the filters."""


class Corr3dMM_gradInputs(BaseCorr3dMM, GradInputs):
    """Call it with the filters, the output's gradient and, unless that implies it, the images' spatial shape."""


class Corr3dMM_gradWeights(BaseCorr3dMM, GradWeights):
    """Call it with the images, the output's gradient and, unless that implies it, the filters' spatial shape."""
