"""Convolution and pooling. Images are held with their channels last in memory, where the CPU kernels are fastest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from tensorfuse.backend.eager import Lowering
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply

_LAYOUTS = {3: torch.contiguous_format, 4: torch.channels_last, 5: torch.channels_last_3d}
_MAX_POOLS = {1: torch.max_pool1d, 2: torch.max_pool2d, 3: torch.max_pool3d}
_AVERAGE_POOLS = {2: functional.avg_pool2d, 3: functional.avg_pool3d}
_backward = torch.ops.aten.convolution_backward.default
_mask = torch.ops.aten.threshold_backward.grad_input

Sizes = Sequence[int]


def _laid_out(x: torch.Tensor) -> Any:
    return x.to(memory_format=_LAYOUTS[x.ndim])


def _blank(like: Any, shape: Sizes) -> Any:
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=_LAYOUTS[len(shape)])


def _padded(x: torch.Tensor, lows: Sizes, highs: Sizes, fill: float = 0) -> Any:
    """A negative amount crops."""
    amounts = [n for pair in zip(lows[::-1], highs[::-1], strict=True) for n in pair]
    return torch.constant_pad_nd(x, amounts, fill) if any(amounts) else x


def _evenly_padded(x: torch.Tensor, lows: Sizes, highs: Sizes) -> tuple[Any, Sizes]:
    """PyTorch pads both ends of an axis alike."""
    return (x, lows) if lows == highs else (_padded(x, lows, highs), (0,) * len(lows))


def _counts(x: torch.Tensor, window: Sizes, stride: Sizes, lows: Sizes, highs: Sizes) -> list[int]:
    axes = zip(x.shape[2:], window, stride, lows, highs, strict=True)
    return [max((n + low + high - k) // step + 1, 0) for n, k, step, low, high in axes]


def conv(op: Any, x: torch.Tensor, w: torch.Tensor, lows: Sizes, highs: Sizes) -> Any:
    if not (x.numel() and w.numel()):
        return x.new_zeros((len(x), len(w), *_counts(x, op.spans(w.shape[2:]), op.stride, lows, highs)))
    x, pads = _evenly_padded(x, lows, highs)
    return torch.convolution(_laid_out(x), _laid_out(w), None, op.stride, pads, op.dilation, False, (0,), op.groups)


def conv_input_grad(op: Any, y: torch.Tensor, w: torch.Tensor, lows: Sizes, highs: Sizes, image: Sizes) -> Any:
    leading = len(y), w.shape[1] * op.groups
    if not (y.numel() and w.numel() and all(image)):
        return y.new_zeros((*leading, *image))
    if lows != highs:
        wider, none = [sum(parts) for parts in zip(image, lows, highs, strict=True)], (0,) * op.rank
        return _padded(conv_input_grad(op, y, w, none, none, wider), [-n for n in lows], [-n for n in highs])
    arrays = _laid_out(y), _blank(y, (*leading, *image)), _laid_out(w)
    return _backward(*arrays, None, op.stride, lows, op.dilation, False, (0,), op.groups, (True, False, False))[0]


def conv_filter_grad(op: Any, x: torch.Tensor, y: torch.Tensor, lows: Sizes, highs: Sizes, kernel: Sizes) -> Any:
    shape = y.shape[1], x.shape[1] // op.groups, *kernel
    if not (x.numel() and y.numel()):
        return x.new_zeros(shape)
    x, pads = _evenly_padded(x, lows, highs)
    arrays = _laid_out(y), _laid_out(x), _blank(x, shape)
    return _backward(*arrays, None, op.stride, pads, op.dilation, False, (0,), op.groups, (False, True, False))[1]


def pool(op: Any, x: torch.Tensor, lows: Sizes, highs: Sizes) -> Any:
    counts = _counts(x, op.window, op.stride, lows, highs)
    if not (x.numel() and all(counts)):
        return x.new_zeros((*x.shape[:2], *counts))
    if op.kind == "max":
        return _MAX_POOLS[op.rank](_padded(x, lows, highs, -math.inf), op.window, op.stride)
    return _AVERAGE_POOLS[op.rank](_padded(x, lows, highs), op.window, op.stride, divisor_override=1)


def sum_pool_grad(op: Any, g: torch.Tensor, lows: Sizes, highs: Sizes, image: Sizes) -> Any:
    if not (g.numel() and all(image)):
        return g.new_zeros((*g.shape[:2], *image))
    wider = _blank(g, (*g.shape[:2], *(sum(parts) for parts in zip(image, lows, highs, strict=True))))
    kernel = getattr(torch.ops.aten, f"avg_pool{op.rank}d_backward")
    spread = kernel(g, wider, op.window, op.stride, (0,) * op.rank, False, True, 1)
    return _padded(spread, [-n for n in lows], [-n for n in highs])


def max_pool_grad(op: Any, x: torch.Tensor, y: torch.Tensor, g: torch.Tensor, lows: Sizes, highs: Sizes) -> Any:
    """For windows that tile the image. PyTorch's own kernel gives the gradient to only one of tied maxima."""
    if not (x.numel() and y.numel()):
        return torch.zeros_like(x)
    axes = zip(x.shape[2:], y.shape[2:], op.window, lows, strict=True)
    highs = [count * k - n - low for n, count, k, low in axes]
    x = _padded(x, lows, highs)
    result = torch.empty_like(x)
    tiles = (*y.shape[:2], *(n for pair in zip(y.shape[2:], op.window, strict=True) for n in pair))
    each = (*y.shape[:2], *(n for count in y.shape[2:] for n in (count, 1)))
    if g.stride() != y.stride():
        g = torch.empty_like(y).copy_(g)  # the kernels are vectorised only along an axis that all have last
    chosen = torch.eq(x.view(tiles), y.view(each), out=result.view(tiles))
    _mask(g.view(each), chosen, 0, grad_input=chosen)
    return _padded(result, [-n for n in lows], [-n for n in highs])


def _array_count(node: Apply) -> int:
    return 2 if "conv" in node.op.name else int(node.op.n_arrays)


def _lowering(kernel: Any) -> Lowering:
    def lower(e: Any, node: Apply, into: str | None) -> str:
        count = _array_count(node)
        pads, sizes = node.op.split([e.int(x) for x in node.inputs[count:]])
        groups = [f"({', '.join(group)},)" for group in (*zip(*pads, strict=True), sizes) if group]
        return f"{e.ref(kernel)}({', '.join([e.ref(node.op), *map(e.value, node.inputs[:count]), *groups])})"

    return lower


LOWERINGS: dict[str, Lowering] = {
    **{kernel.__name__: _lowering(kernel) for kernel in (conv, conv_input_grad, conv_filter_grad)},
    **{kernel.__name__: _lowering(kernel) for kernel in (sum_pool_grad, max_pool_grad)},
    **dict.fromkeys(("max_pool", "sum_pool"), _lowering(pool)),
}


def can_lower(node: Apply, pure: bool) -> bool:
    op, dtypes = node.op, {x.dtype for x in node.inputs[: _array_count(node)]}
    if len(dtypes) > 1 or not dtypes.issubset(FLOAT_DTYPES):
        return False
    if op.name == "max_pool_grad":
        return op.window == op.stride and not pure
    return op.rank > 1 or op.name == "max_pool"  # a 1-d convolution decomposes to a 2-d one
