"""Fourier transforms of real arrays, over every axis but the first. A spectrum's last axis is (real, imaginary)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.types import COMPLEX_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import as_size, dims
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.fft import IRFFT, RFFT
from tensorfuse.ops.index import concat, slice_axis
from tensorfuse.ops.primitive import Size
from tensorfuse.ops.shape import zeros
from tensorfuse.tensor._matrices import inexact
from tensorfuse.tensor.static import size_items

__all__ = ["IRFFTOp", "RFFTOp", "irfft", "irfft_op", "rfft", "rfft_op"]


def rfft(inp: Any, norm: str | None = None) -> Variable:
    """From (batch, ..., n) to (batch, ..., n // 2 + 1, 2). ``norm="ortho"`` makes the transform unitary."""
    x = _operand(inp, "rfft", 2, norm)
    return RFFT()(x) / E.sqrt(_points(dims(x)[1:], x)) if norm == "ortho" else RFFT()(x)


def irfft(inp: Any, norm: str | None = None, is_odd: bool = False) -> Variable:
    """The inverse of ``rfft``; ``is_odd`` says whether n was. ``norm="no_norm"`` leaves the sum undivided."""
    if is_odd not in (True, False):
        raise ValueError(f"is_odd must be True or False; got {is_odd!r}.")
    z = _operand(inp, "irfft", 3, norm)
    x = IRFFT()(z, as_size((dims(z)[-2] - 1) * 2 + int(is_odd)))
    points = _points(dims(x)[1:], x)
    return x if norm is None else x * (E.sqrt(points) if norm == "ortho" else points)


@dataclass(frozen=True)
class RFFTOp:
    """``rfft`` after the transformed axes have been cut, or padded with zeros, to the lengths ``s``."""

    def __call__(self, a: TensorLike, s: Any = None) -> Variable:
        x = _operand(a, "rfft", 2)
        return RFFT()(x if s is None else _resized(x, size_items(s, x.ndim - 1)))


@dataclass(frozen=True)
class IRFFTOp:
    """The undivided ``irfft``, to the lengths ``s``."""

    def __call__(self, a: TensorLike, s: Any = None) -> Variable:
        if s is None:
            return irfft(a, "no_norm")
        z = _operand(a, "irfft", 3)
        *leading, n = size_items(s, z.ndim - 2)
        return IRFFT()(_resized(z, [*leading, n // 2 + 1]), as_size(n)) * _points([*leading, n], z)


rfft_op, irfft_op = RFFTOp(), IRFFTOp()


def _operand(x: TensorLike, function: str, rank: int, norm: str | None = None) -> Variable:
    if norm not in (None, "ortho", "no_norm"):
        raise ValueError(f"norm must be None, 'ortho' or 'no_norm'; got {norm!r}.")
    x = as_tensor(x)
    if x.ndim < rank or x.dtype in COMPLEX_DTYPES:
        raise TypeError(
            f"{function} needs a real tensor with at least {rank} axes, the first being the batch; "
            f"got {x}, of type {x.type}."
        )
    return inexact(x)


def _points(sizes: Sequence[Size], x: Variable) -> Variable:
    return cast(prod(sizes), x.dtype)


def _resized(x: Variable, sizes: Sequence[Size]) -> Variable:
    for axis, n in enumerate(sizes, 1):
        lengths = list(dims(x))
        lengths[axis] = E.maximum(n - lengths[axis], 0)
        x = slice_axis(concat([x, zeros(lengths, x.dtype)], axis), axis, 0, n)
    return x
