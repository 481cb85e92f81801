"""The composites of neural networks, on PyTorch's fused kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from tensorfuse.backend.eager import Lowering
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply, Constant
from tensorfuse.ops.norms import Normalise, NormaliseGrad, is_uniform

if TYPE_CHECKING:
    from tensorfuse.backend.torch.emitter import TorchEmitter

aten = torch.ops.aten
_LONGEST_RUN = 2**17  # the norms' kernels add float32 terms one after another, so more than this are widened
Axes = tuple[int, ...]


def relu_grad(g: Tensor, x: Tensor) -> Tensor:
    """The slope is 0, a half, 1 or NaN in two passes, of which the first takes every normal number beyond 3."""
    return functional.hardsigmoid(x * torch.finfo(x.dtype).max, inplace=True).mul_(g)


def _channel(x: Tensor, axes: Axes) -> int:
    return next(axis for axis in range(x.ndim) if axis not in axes)


def _is_long(x: Tensor, kept: int) -> bool:
    return x.dtype == torch.float32 and x.numel() > _LONGEST_RUN * kept


def _kept(x: Tensor, axes: Axes) -> list[int]:
    return [1 if axis in axes else n for axis, n in enumerate(x.shape)]


def normalise(axes: Axes, by_layers: bool, x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> list[Tensor]:
    kept = _kept(x, axes)
    if not x.numel():
        return [x.clone(), x.new_full(kept, math.nan), x.new_full(kept, math.nan)]
    if _is_long(x, math.prod(kept)):
        return [y.float() for y in normalise(axes, by_layers, x.double(), scale.double(), bias.double(), epsilon)]
    if by_layers:
        shape = x.shape[axes[0] :]
        scale, bias = (p.view(p.shape[axes[0] :]).expand(shape) for p in (scale, bias))
        return list(torch.native_layer_norm(x, shape, scale, bias, epsilon))
    axis = _channel(x, axes)
    scale, bias = (p.reshape(-1).expand(kept[axis]).contiguous() for p in (scale, bias))
    y, mean, inverse = torch.native_batch_norm(x.movedim(axis, 1), scale, bias, None, None, True, 0.0, epsilon)
    return [y.movedim(1, axis), mean.view(kept), inverse.view(kept)]


def normalise_grad(axes: Axes, by_layers: bool, *operands: Tensor) -> list[Tensor]:
    g, x, scale, bias, mean, inverse = operands
    if not x.numel():
        return [torch.zeros_like(y) for y in (x, scale, bias)]
    if _is_long(x, min(mean.numel(), x.numel() // mean.numel()) if by_layers else mean.numel()):
        return [y.float() for y in normalise_grad(axes, by_layers, *(y.double() for y in operands))]
    if by_layers:
        shape = x.shape[axes[0] :]
        full = [p.view(p.shape[axes[0] :]).expand(shape) for p in (scale, bias)]
        by_x, *rest = aten.native_layer_norm_backward.default(g, x, shape, mean, inverse, *full, [True] * 3)
        wide = [*[1] * axes[0], *shape]
    else:
        axis, wide = _channel(x, axes), _kept(x, axes)
        if g.stride() != x.stride():  # or the kernel takes a path that is many times slower
            g = torch.empty_like(x).copy_(g)
        weight, *saved = (p.reshape(-1).expand(wide[axis]).contiguous() for p in (scale, mean, inverse))
        arrays = g.movedim(axis, 1), x.movedim(axis, 1), weight, None, None, *saved
        by_x, *rest = aten.native_batch_norm_backward.default(*arrays, True, 0.0, [True] * 3)
        by_x = by_x.movedim(1, axis)
    return [by_x, *(total.view(wide).sum_to_size(p.shape) for total, p in zip(rest, (scale, bias), strict=True))]


def _by_layers(node: Apply) -> bool | None:
    """Which of the two norms it is; None for neither."""
    (x, *parameters), axes = node.inputs[isinstance(node.op, NormaliseGrad) :][:3], node.op.axes
    others = [axis for axis in range(x.ndim) if axis not in axes]
    if others == list(range(len(others))) and all(is_uniform(p, others) for p in parameters) and axes:
        return True
    return False if len(others) == 1 and all(is_uniform(p, axes) for p in parameters) and axes else None


def _norm(e: TorchEmitter, node: Apply, into: str | None) -> str:
    kernel: Callable[..., list[Tensor]] = normalise_grad
    if isinstance(node.op, Normalise):
        kernel, operands = normalise, [*map(e.value, node.inputs[:3]), e.ref(float(node.inputs[3].data))]
    else:
        operands = e.operands(node)
    return f"{e.ref(kernel)}({node.op.axes}, {_by_layers(node)}, {', '.join(operands)})"


def _calling(kernel: Callable[..., Tensor], *options: object) -> Lowering:
    return lambda e, node, into: f"{e.ref(kernel)}({', '.join([*e.operands(node), *map(e.ref, options)])})"


def _from_result(kernel: Callable[..., Tensor]) -> Lowering:
    return lambda e, node, into: f"{e.ref(kernel)}({', '.join(e.operands(node))}, -1, {e.dtype(node.out.dtype)})"


def _gelu(e: TorchEmitter, node: Apply, into: str | None) -> str:
    op = getattr(node.op, "forward", node.op)
    kernel = functional.gelu if op is node.op else aten.gelu_backward.default
    return f"{e.ref(kernel)}({', '.join(e.operands(node)[::-1])}, approximate={'tanh' if op.approximate else 'none'!r})"


LOWERINGS: dict[str, Lowering] = {
    "softmax": _calling(torch.softmax, -1),
    "log_softmax": _calling(torch.log_softmax, -1),
    "softmax_grad": _from_result(torch._softmax_backward_data),
    "log_softmax_grad": _from_result(torch._log_softmax_backward_data),
    "relu": _calling(torch.relu),
    "relu_grad": _calling(relu_grad),
    **dict.fromkeys(("gelu", "gelu_grad"), _gelu),
    **dict.fromkeys(("normalise", "normalise_grad"), _norm),
}


def can_lower(node: Apply, pure: bool) -> bool:
    """The kernels neither promote nor stretch. Autograd cannot follow them all."""
    x, name = node.inputs[0], node.op.name
    if name not in LOWERINGS or x.dtype not in FLOAT_DTYPES or not x.ndim or pure and name.startswith("relu"):
        return False
    if not isinstance(node.op, (Normalise, NormaliseGrad)):
        return all(y.type == x.type for y in node.inputs)
    arrays = node.inputs[:3] if name == "normalise" else node.inputs
    alike = all(y.dtype == x.dtype != "float16" for y in arrays) and node.outputs[0].type == x.type
    known = name != "normalise" or isinstance(node.inputs[3], Constant) and not node.inputs[3].ndim
    return alike and known and not pure and _by_layers(node) is not None
