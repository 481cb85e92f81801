"""The wrappers of cuDNN and of the GPU's matrix-multiply convolutions, on any device.

``algo``, ``workmem``, ``precision`` and ``direction_hint`` chose among kernels; the engine does that here.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorfuse import config, tensor
from tensorfuse.graph.variable import Variable
from tensorfuse.legacy.dialect.shims.gpu import asked_for, gpu_alloc_empty, gpu_contiguous  # noqa: F401
from tensorfuse.tensor import nnet
from tensorfuse.tensor.nnet import abstract_conv, bn
from tensorfuse.tensor.signal import pool

__all__ = [
    "GpuDnnConv", "GpuDnnConvDesc", "GpuDnnConvGradI", "GpuDnnConvGradW", "GpuDnnSoftmax", "dnn_available",
    "dnn_batch_normalization_test", "dnn_batch_normalization_train", "dnn_conv", "dnn_conv3d", "dnn_gradinput",
    "dnn_gradinput3d", "dnn_gradweight", "dnn_gradweight3d", "dnn_pool", "dnn_present", "version",
]  # fmt: skip


def dnn_available(context_name: str | None = None) -> bool:
    return asked_for() and config.dnn.enabled != "False"


dnn_available.msg = "The flags do not ask for a GPU, or they set dnn.enabled=False."  # type: ignore[attr-defined]
dnn_present = dnn_available


def version(raises: bool = True) -> int:
    """The last cuDNN that Theano knew: programs ask so as to learn which features they may use."""
    return 7000 if dnn_available() else -1


def _options(rank: int, border_mode: Any, subsample: Any, dilation: Any, conv_mode: str, groups: int) -> dict[str, Any]:
    if conv_mode not in ("conv", "cross"):
        raise ValueError(f"conv_mode must be 'conv' or 'cross'; got {conv_mode!r}.")
    return {
        "border_mode": tuple(border_mode) if isinstance(border_mode, list) else border_mode,
        "subsample": tuple(subsample or (1,) * rank),
        "filter_dilation": tuple(dilation or (1,) * rank),
        "filter_flip": conv_mode == "conv",
        "num_groups": groups,
    }


def dnn_conv(
    img: Any,
    kerns: Any,
    border_mode: Any = "valid",
    subsample: Any = None,
    dilation: Any = None,
    conv_mode: str = "conv",
    direction_hint: str | None = None,
    workmem: str | None = None,
    algo: str | None = None,
    precision: str | None = None,
    num_groups: int = 1,
) -> Variable:
    if isinstance(dilation, str):  # before Theano 0.10, conv_mode came in this place
        dilation, conv_mode = None, dilation
    rank = tensor.as_tensor_variable(img).ndim - 2
    convolve = nnet.conv3d if rank == 3 else nnet.conv2d
    return convolve(img, kerns, **_options(rank, border_mode, subsample, dilation, conv_mode, num_groups))


def _gradient(part: str) -> Any:
    def gradient(
        other: Any,
        topgrad: Any,
        shape: Any,
        border_mode: Any = "valid",
        subsample: Any = None,
        dilation: Any = None,
        conv_mode: str = "conv",
        precision: str | None = None,
        algo: str | None = None,
        num_groups: int = 1,
    ) -> Variable:
        rank = tensor.as_tensor_variable(topgrad).ndim - 2
        options = _options(rank, border_mode, subsample, dilation, conv_mode, num_groups)
        op = getattr(abstract_conv, f"AbstractConv{rank}d_{part}")(**options)
        return op(other, topgrad, [shape[2 + axis] for axis in range(rank)])

    return gradient


def dnn_gradinput(kerns: Any, topgrad: Any, img_shp: Any, *args: Any, **options: Any) -> Variable:
    return _gradient("gradInputs")(kerns, topgrad, img_shp, *args, **options)


def dnn_gradweight(img: Any, topgrad: Any, kerns_shp: Any, *args: Any, **options: Any) -> Variable:
    return _gradient("gradWeights")(img, topgrad, kerns_shp, *args, **options)


dnn_conv3d, dnn_gradinput3d, dnn_gradweight3d = dnn_conv, dnn_gradinput, dnn_gradweight


def dnn_pool(img: Any, ws: Sequence[int], stride: Any = None, mode: str = "max", pad: Any = None) -> Variable:
    """Unlike ``pool_2d``, this steps by 1 unless told otherwise, and drops partial windows."""
    rank = len(ws)
    mode = {"average": "average_inc_pad", "max_deterministic": "max"}.get(mode, mode)
    stride, pad = (1,) * rank if stride is None else stride, (0,) * rank if pad is None else pad
    return (pool.pool_3d if rank == 3 else pool.pool_2d)(img, ws, ignore_border=True, stride=stride, pad=pad, mode=mode)


def dnn_batch_normalization_train(
    inputs: Any, gamma: Any, beta: Any, mode: str = "per-activation", *args: Any, **options: Any
) -> Any:
    return bn.batch_normalization_train(inputs, gamma, beta, mode, *args, **options)


def dnn_batch_normalization_test(
    inputs: Any, gamma: Any, beta: Any, mean: Any, var: Any, mode: str = "per-activation", epsilon: float = 1e-4
) -> Variable:
    return bn.batch_normalization_test(inputs, gamma, beta, mean, var, mode, epsilon)


@dataclass
class GpuDnnConvDesc:
    """The settings of a convolution. Programs build transposed ones from this and ``GpuDnnConvGradI``."""

    border_mode: Any
    subsample: Any = None
    dilation: Any = None
    conv_mode: str = "conv"
    precision: str | None = None
    num_groups: int = 1

    def __call__(self, *shapes: Any) -> dict[str, Any]:
        return vars(self)


class GpuDnnConv:
    def __init__(self, *args: Any, **kernel_choices: Any) -> None:
        pass

    def __call__(self, a: Any, b: Any, output: Any, desc: dict[str, Any], alpha: Any = None, beta: Any = None) -> Any:
        result = self._compute(a, b, output.shape, desc)
        result = result if alpha is None else alpha * result
        return result if beta is None else result + beta * output

    def _compute(self, a: Any, b: Any, shape: Any, desc: dict[str, Any]) -> Variable:
        return dnn_conv(a, b, **desc)


class GpuDnnConvGradI(GpuDnnConv):
    def _compute(self, a: Any, b: Any, shape: Any, desc: dict[str, Any]) -> Variable:
        return dnn_gradinput(a, b, shape, **desc)


class GpuDnnConvGradW(GpuDnnConv):
    def _compute(self, a: Any, b: Any, shape: Any, desc: dict[str, Any]) -> Variable:
        return dnn_gradweight(a, b, shape, **desc)


class GpuDnnSoftmax:
    def __init__(self, *args: str, tensor_format: str = "bc01", **options: str) -> None:
        given = dict(zip(("algo", "mode"), [word for word in args if word != "bc01"], strict=False), **options)
        self.algo, self.mode = given["algo"], given["mode"]
        if tensor_format != "bc01" or self.algo not in ("fast", "accurate", "log"):
            raise ValueError("GpuDnnSoftmax takes the format 'bc01', and an algo of 'fast', 'accurate' or 'log'.")

    def __call__(self, x: Variable) -> Variable:
        normalise = nnet.logsoftmax if self.algo == "log" else nnet.softmax
        if self.mode == "instance":
            return normalise(x.flatten(2)).reshape(x.shape)
        return normalise(x.dimshuffle(0, 2, 3, 1)).dimshuffle(0, 3, 1, 2)


@dataclass
class GpuCorrMM:
    """A correlation: the filters are not flipped."""

    border_mode: Any = "valid"
    subsample: Any = None
    filter_dilation: Any = None
    num_groups: int = 1
    pad: Any = None

    def __call__(self, img: Any, kern: Any) -> Variable:
        border = self.pad if self.pad is not None and self.border_mode == "valid" else self.border_mode
        return dnn_conv(img, kern, border, self.subsample, self.filter_dilation, "cross", num_groups=self.num_groups)


GpuCorr3dMM = GpuCorrMM
