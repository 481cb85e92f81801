"""Bilinear upsampling, as a transposed convolution with a triangle."""

from __future__ import annotations

from math import gcd
from typing import Any

import numpy as np

from tensorfuse import config
from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle
from tensorfuse.ops.constants import constant, upcast
from tensorfuse.ops.elemwise import cast
from tensorfuse.ops.index import concat
from tensorfuse.ops.shape import iota, reshape
from tensorfuse.scopes import scoped
from tensorfuse.tensor.nnet._common import as_sizes, ranked
from tensorfuse.tensor.nnet._conv_ops import AbstractConv2d_gradInputs

__all__ = ["bilinear_kernel_1D", "bilinear_kernel_2D", "bilinear_upsampling", "frac_bilinear_upsampling"]


def _triangle(ratio: Any, normalize: bool) -> Variable:
    ratio = as_size(ratio)
    kernel = cast(ratio - abs(iota(2 * ratio - 1) - (ratio - 1)), config.floatX)
    return kernel / cast(ratio, config.floatX) if normalize else kernel


@scoped
def bilinear_kernel_1D(ratio: Any, normalize: bool = True) -> Variable:
    """1, 2, ..., ratio, ..., 2, 1; divided by ``ratio`` with ``normalize``."""
    return _triangle(ratio, normalize)


@scoped
def bilinear_kernel_2D(ratio: Any, normalize: bool = True) -> Variable:
    """The outer product of two 1-d kernels. ``ratio`` is one for both axes, or a pair."""
    rows, columns = ratio if isinstance(ratio, tuple) else (ratio, ratio)
    return dimshuffle(_triangle(rows, normalize), (0, "x")) * _triangle(columns, normalize)


def _positive(value: TensorLike, count: int, what: str) -> tuple[int, ...]:
    numbers = as_sizes(value, count, what)
    if not all(isinstance(n, int) and n > 0 for n in numbers):
        raise ValueError(f"{what} must be made of positive constant integers; got {value}.")
    return tuple(n for n in numbers if isinstance(n, int))


def _upsampled(images: Any, ratios: tuple[int, ...]) -> Variable:
    images = ranked(images, 4, "The images to upsample")
    batch, channels, *sizes = dims(images)
    x = cast(reshape(images, [batch * channels, 1, *sizes]), upcast(images.dtype, config.floatX))
    for axis, ratio in enumerate(ratios, 2):
        if ratio == 1:
            continue
        before = (slice(None),) * axis
        x = concat([x[(*before, slice(1))], x, x[(*before, slice(-1, None))]], axis)  # the edges repeat
        kernel = (ratio - abs(np.arange(1 - ratio, ratio))) / ratio
        order = slice(None, None, 1 if axis == 2 else -1)
        op = AbstractConv2d_gradInputs(
            border_mode=(ratio + ratio // 2, 0)[order], subsample=(ratio, 1)[order], filter_flip=False
        )
        sizes[axis - 2] = sizes[axis - 2] * ratio
        x = op(constant(kernel.reshape((1, 1, -1, 1) if axis == 2 else (1, 1, 1, -1)), x.dtype), x, sizes)
    return reshape(x, [batch, channels, *sizes])


def _by_fraction(images: Any, frac_ratio: Any) -> Variable:
    if not isinstance(frac_ratio, tuple) or len(frac_ratio) != 2:
        raise ValueError(f"frac_ratio must be (numerator, denominator), or one such pair per axis; got {frac_ratio!r}.")
    pairs = frac_ratio if isinstance(frac_ratio[0], tuple) else (frac_ratio,) * 2
    fractions = [_positive(pair, 2, "frac_ratio") for pair in pairs]
    x = _upsampled(images, tuple(p // gcd(p, q) for p, q in fractions))
    return x[(..., *(slice(None, None, q // gcd(p, q)) for p, q in fractions))]


@scoped
def frac_bilinear_upsampling(input: TensorLike, frac_ratio: Any) -> Variable:
    """Resample by a (numerator, denominator) pair, or by one such pair for each axis."""
    return _by_fraction(input, frac_ratio)


@scoped
def bilinear_upsampling(
    input: TensorLike,
    ratio: Any = None,
    frac_ratio: Any = None,
    batch_size: Any = None,
    num_input_channels: Any = None,
    use_1D_kernel: bool = True,
) -> Variable:
    """Enlarge (batch, channels, rows, columns) by ``ratio`` or ``frac_ratio``. The other options change no result."""
    if bool(ratio) == bool(frac_ratio):
        raise ValueError(f"Give one of ratio and frac_ratio; got ratio={ratio!r} and frac_ratio={frac_ratio!r}.")
    if ratio:
        return _upsampled(input, _positive((ratio, ratio), 2, "ratio"))
    if use_1D_kernel:
        raise ValueError("frac_ratio needs use_1D_kernel=False.")
    return _by_fraction(input, frac_ratio)
