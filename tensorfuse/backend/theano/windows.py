"""Convolution and pooling, by Theano's C code. PyTensor has none, and Theano's Python code is slower than decomposing.

Theano's max pooling drops NaN, so only its gradient is used.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorfuse.backend.theano.dialects import Dialect
from tensorfuse.backend.theano.tracer import TheanoTracer
from tensorfuse.backend.tracing import static
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply

_CONVOLUTIONS = {"conv": "", "conv_input_grad": "_gradInputs", "conv_filter_grad": "_gradWeights"}


def _pads(node: Apply) -> list[tuple[Any, Any]]:
    """Each axis's padding before and after; None where that is not a constant."""
    pairs = node.op.split(node.inputs[node.op.sizes(node)[0] :])[0]
    return [(static(low), static(high)) for low, high in pairs]


def can_lower(dialect: Dialect, node: Apply) -> bool:
    op, pads, dtype = node.op, _pads(node), node.out.dtype
    if not dialect.uses_c or dtype not in FLOAT_DTYPES or node.inputs[0].dtype != dtype:
        return False
    if op.name in _CONVOLUTIONS:
        linked = op.name == "conv" or bool(dialect.package.config.blas.ldflags)
        return linked and op.rank in (2, 3) and (op.name == "conv_input_grad" or _takes_padding(node))
    return all(low is not None and high == low < k for (low, high), k in zip(pads, op.window, strict=True))


def _takes_padding(node: Apply) -> bool:
    return all(None not in (low, high) and (node.op.rank == 2 or low == high) for low, high in _pads(node))


def _convolution(t: TheanoTracer, node: Apply, a: Any, b: Any, *sizes: Any) -> Any:
    op, pads = node.op, _pads(node) if _takes_padding(node) else [(0, 0)] * node.op.rank
    home, family = ("corr", "CorrMM") if op.rank == 2 else ("corr3d", "Corr3dMM")
    kernel = getattr(t.dialect.module(f"tensor.nnet.{home}"), family + _CONVOLUTIONS[op.name])(
        border_mode=tuple(pads if op.rank == 2 else (low for low, _ in pads)),
        subsample=op.stride,
        filter_dilation=op.dilation,
        num_groups=op.groups,
    )
    margins, lengths = op.split(sizes)
    if op.name != "conv_input_grad":
        return kernel(a, b) if op.name == "conv" else kernel(a, b, lengths)
    if _takes_padding(node):
        return kernel(b, a, lengths)
    axes = list(zip(margins, lengths, strict=True))
    whole = kernel(b, a, [low + n + high for (low, high), n in axes])
    return whole[(slice(None), slice(None), *(slice(low, low + n) for (low, _), n in axes))]


def _pooling(t: TheanoTracer, node: Apply, x: Any, *operands: Any) -> Any:
    op, pool = node.op, t.dialect.module("tensor.signal.pool")
    geometry = op.window, op.stride, tuple(low for low, _ in _pads(node))
    if op.name == "max_pool_grad":
        return pool.MaxPoolGrad(True, ndim=op.rank)(x, *operands[:2], *geometry)
    if op.name == "sum_pool":
        return pool.Pool(True, "sum", ndim=op.rank)(x, *geometry)
    like = t.T.AllocEmpty(x.dtype)(*t.dims(x)[:2], *op.split(operands)[1])  # only its shape is read
    return pool.AveragePoolGrad(True, "sum", ndim=op.rank)(like, x, *geometry)


LOWERINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_CONVOLUTIONS, _convolution),
    **dict.fromkeys(("sum_pool", "sum_pool_grad", "max_pool_grad"), _pooling),
}
