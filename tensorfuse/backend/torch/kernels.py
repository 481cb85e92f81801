"""What generated code calls where PyTorch has no single kernel with NumPy's results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import from_numpy

from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import BFLOAT16, dtype_name

_BLOCK = 2**17  # elements
_SERIAL = 2048  # elements; PyTorch's indexed writes use one thread on the CPU for fewer


def from_host(array: Any) -> Any:
    """A tensor on the CPU, in the array's own memory where PyTorch allows that."""
    if array.dtype.kind == "V":  # bfloat16, which passes as its bits
        return from_host(array.view("int16")).view(torch.bfloat16)
    if array.flags.behaved:
        try:
            return from_numpy(array)
        except ValueError as error:  # a negative stride, or another byte order
            raise_if_from_handler(error)
    return from_numpy(np.array(array, array.dtype.name, order="C"))


def to_host(x: torch.Tensor) -> Array:
    is_narrow = x.dtype == torch.bfloat16
    return x.view(torch.int16).numpy(force=True).view(dtype_name(BFLOAT16)) if is_narrow else x.numpy(force=True)


def sign(x: torch.Tensor) -> Any:
    return x.sign() + x.detach().clamp(0, 0)  # the second term brings NaN back


def bessel(order: int, x: torch.Tensor) -> Any:
    half = (x.abs() * 0.5).exp()  # exp(x) overflows before the result does
    return half * (torch.special.i1e if order else torch.special.i0e)(x) * half


def is_plain_factor(alpha: float) -> bool:
    """Whether BLAS may be given it: it skips a product times zero, NaN and all, and may scale an operand first."""
    return 1e-12 < abs(alpha) <= 1


def trigamma(x: torch.Tensor) -> Any:
    return torch.special.zeta(2.0, x)  # PyTorch's own is accurate to only nine digits


def polygamma(n: Any, x: torch.Tensor) -> Any:
    higher = (n % 2 * 2 - 1) * (n + 1).lgamma().exp() * torch.special.zeta(n + 1, x)
    return torch.where(n == 0, x.digamma(), higher)


def wrap(index: Any, n: int, labels: bool) -> Any:
    index = index.long()
    if not index.numel():
        return index
    low, high = map(int, index.aminmax())
    if low < (0 if labels else -n) or high >= n:
        raise IndexError(f"index {high if high >= n else low} is out of bounds for an axis with size {n}")
    return index if low >= 0 else index % n


def wrapped(index: Any, n: int, labels: bool) -> Any:
    """From the front, and past the end where it is not valid."""
    index = index.long()
    return torch.where(index < 0, torch.where((index < -n) | labels, n, index + n), index)


def wide_sum(x: torch.Tensor, axes: tuple[int, ...], dtype: Any) -> Any:
    """On the CPU PyTorch casts the whole operand first, so a large one goes in blocks that stay in the cache."""
    if x.numel() <= 2 * _BLOCK or len(x) == 1:
        return x.sum(axes, dtype=dtype)
    parts = (block.sum(axes, dtype=dtype) for block in x.split(max(_BLOCK * len(x) // x.numel(), 1)))
    return torch.cat(list(parts)) if axes[0] else reduce(torch.Tensor.add_, parts)


def take(x: torch.Tensor, index: Any) -> Any:
    return x.index_select(0, index.reshape(-1)).view(index.shape + x.shape[1:])


def _flat(x: torch.Tensor, y: torch.Tensor, indices: Sequence[Any]) -> tuple[Any, Any]:
    """One vector of positions in the indexed axes taken as one, and ``y`` with a row for each."""
    flat = indices[0]
    for n, index in zip(x.shape[1:], indices[1:], strict=False):
        flat = flat * n + index
    return flat.reshape(-1), y.flatten(0, flat.ndim - 1)


def put(x: torch.Tensor, y: torch.Tensor, *indices: Any) -> Any:
    """``x[indices] = y``. Threads would race on a repeated position, so each write to it carries the last value."""
    if not (x.is_cpu and indices[0].ndim == 1 and y.numel() < _SERIAL):
        flat, rows = _flat(x, y, indices)
        turns = torch.arange(len(flat), device=x.device)
        last = turns.new_empty(math.prod(x.shape[: len(indices)]))
        last.scatter_reduce_(0, flat, turns, "amax", include_self=False)
        y = rows.index_select(0, last[flat]).view(y.shape)
    return x.index_put_(indices, y)


def add_at(x: torch.Tensor, y: torch.Tensor, *indices: Any) -> Any:
    """``numpy.add.at``, by whichever kernel adds in the same order on every run."""
    if not x.is_cpu or len(indices) > 1 and y.numel() < _SERIAL:
        return x.index_put_(indices, y, True)
    flat, rows = _flat(x, y, indices)
    if len(indices) == 1:
        return x.index_add_(0, flat, rows)
    dense = x.contiguous()
    dense.flatten(0, len(indices) - 1).index_add_(0, flat, rows)
    return x if dense is x else x.copy_(dense)


def stack(values: list[Any], empty: Any) -> Any:
    return torch.stack(values) if values else empty.clone()


def cholesky(x: torch.Tensor) -> Any:
    factor, failed = torch.linalg.cholesky_ex(x)
    return factor.masked_fill((failed != 0)[..., None, None], math.nan)


def solve(a: torch.Tensor, b: torch.Tensor) -> Any:
    # Given the factors, PyTorch does not have to guess whether b is a stack of vectors.
    factors, pivots, _ = torch.linalg.lu_factor_ex(a)
    return torch.linalg.lu_solve(factors, pivots, b).resolve_conj()


def svd(x: torch.Tensor) -> list[Any]:
    return [part.resolve_conj() for part in torch.linalg.svd(x, full_matrices=False)]


def expm(x: torch.Tensor) -> Any:
    finite = x.isfinite().all((-2, -1), keepdim=True)
    # In double precision, because the series that PyTorch picks for a small float32 matrix is a short one.
    wide = torch.where(finite, x, 0).to(torch.promote_types(x.dtype, torch.float64)).contiguous()
    return torch.where(finite, torch.linalg.matrix_exp(wide).to(x.dtype), math.nan)


def fft(x: torch.Tensor, inverse: bool) -> torch.Tensor:
    return (torch.fft.ifft if inverse else torch.fft.fft)(x) if x.numel() else x.clone()


def rfft(x: torch.Tensor) -> Any:
    if not len(x):
        return x.new_zeros((*x.shape[:-1], x.shape[-1] // 2 + 1, 2))
    return torch.view_as_real(torch.fft.rfftn(x, dim=tuple(range(1, x.ndim))))


def irfft(x: torch.Tensor, n: int) -> Any:
    if not len(x):
        return x.new_zeros((*x.shape[:-2], n))
    z = torch.complex(x[..., 0], x[..., 1])
    if z.ndim > 2:
        z = torch.fft.ifftn(z, dim=tuple(range(1, z.ndim - 1)))
    return torch.fft.irfft(z, n)


def ranked(x: torch.Tensor, start: int, count: int, from_end: bool) -> torch.Tensor:
    n = x.shape[-1]
    first = n - start - count if from_end else start
    if 8 * (first + count) < n:
        return x.topk(first + count, largest=False)[0][..., first:]
    if 8 * (n - first) < n:
        return x.topk(n - first)[0].flip(-1)[..., :count]
    return x.sort(-1)[0][..., first : first + count]
