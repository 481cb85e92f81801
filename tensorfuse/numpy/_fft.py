"""``numpy.fft``, one axis at a time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorfuse.numpy._core.array import Array, ArrayLike, new
from tensorfuse.numpy._core.operands import asarray, axes_of, inexact
from tensorfuse.numpy._core.table import implements, xp
from tensorfuse.ops.axes import as_size
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.fft import FFT, IRFFT, RFFT

fourier = implements(prefix="fft.")
Transform = Callable[..., Array]


def _fitted(rows: Array, n: int) -> Array:
    return (
        rows[..., :n] if n <= rows.shape[-1] else xp.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, n - rows.shape[-1])])
    )


def _transform(a: ArrayLike, n: int | None, axis: int, norm: str | None, real: bool, inverse: bool) -> Array:
    rows = xp.moveaxis(a, axis, -1)
    n = operator.index((2 * rows.shape[-1] - 2 if real and inverse else rows.shape[-1]) if n is None else n)
    if n < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    kind, lead = np.promote_types(inexact(rows), "complex64"), rows.shape[:-1]
    if not real:
        y = new(FFT(inverse)(_fitted(rows, n).astype(kind)._value), (*lead, n))
    elif inverse:
        z = _fitted(rows, n // 2 + 1).astype(kind).reshape(math.prod(lead), n // 2 + 1)
        y = new(IRFFT()(xp.stack([z.real, z.imag], -1)._value, as_size(n)), (z.shape[0], n)).reshape(*lead, n)
    elif rows.dtype.kind == "c":
        raise TypeError("A real transform takes real numbers. Use fft, or take the real part.")
    else:
        x = _fitted(rows, n).astype(kind.type().real.dtype).reshape(math.prod(lead), n)
        parts = new(RFFT()(x._value), (x.shape[0], n // 2 + 1, 2))
        y = new(E.complex(parts[..., 0]._value, parts[..., 1]._value), parts.shape[:2]).reshape(*lead, n // 2 + 1)
    if norm in ("ortho", "forward"):
        y = y * float(n) ** ((0.5 if norm == "ortho" else 1) * (1 if inverse else -1))
    return xp.moveaxis(y.astype("float16") if real and inverse and rows.dtype == "float16" else y, -1, axis).copy()


def _family(name: str, real: bool, inverse: bool) -> None:
    def one(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: None = None) -> Array:
        return _transform(a, n, axis, norm, real, inverse)

    def many(
        a: ArrayLike,
        s: Sequence[int] | None = None,
        axes: Sequence[int] | None = None,
        norm: str | None = None,
        out: None = None,
    ) -> Array:
        y = asarray(a)
        axes = range(-(y.ndim if s is None else len(s)), 0) if axes is None else axes
        if s is not None and len(s) != len(axes):
            raise ValueError("Shape and axes have different lengths.")
        steps = [
            (axis, None if s is None else y.shape[axis] if s[i] == -1 else s[i], real and i == len(axes) - 1)
            for i, axis in enumerate(axes)
        ]
        for axis, n, is_real in steps[:: 1 if real and inverse else -1]:
            y = _transform(y, n, axis, norm, is_real, inverse)
        return y

    def two(
        a: ArrayLike,
        s: Sequence[int] | None = None,
        axes: Sequence[int] = (-2, -1),
        norm: str | None = None,
        out: None = None,
    ) -> Array:
        return many(a, s, axes, norm)

    functions: list[tuple[Transform, str]] = [(one, ""), (two, "2"), (many, "n")]
    for function, suffix in functions:
        function.__name__ = name + suffix
        fourier(function)


for _name in ("fft", "ifft", "rfft", "irfft"):
    _family(_name, "r" in _name, "i" in _name)

_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward"}


@fourier
def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: None = None) -> Array:
    return _transform(xp.conjugate(a), n, axis, _OPPOSITE.get(norm, norm), True, True)


@fourier
def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: None = None) -> Array:
    return xp.conjugate(_transform(a, n, axis, _OPPOSITE.get(norm, norm), True, False))


@implements(prefix="fft.", order="own")
def fftshift(x: ArrayLike, axes: Any = None) -> Array:
    axes = axes_of(axes, (x := asarray(x)).ndim)
    return xp.roll(x, [x.shape[i] // 2 for i in axes], axes)


@implements(prefix="fft.", order="own")
def ifftshift(x: ArrayLike, axes: Any = None) -> Array:
    axes = axes_of(axes, (x := asarray(x)).ndim)
    return xp.roll(x, [-(x.shape[i] // 2) for i in axes], axes)


@fourier
def fftfreq(n: int, d: ArrayLike = 1.0, device: None = None) -> Array:
    return xp.multiply(np.fft.ifftshift(np.arange(n := operator.index(n)) - n // 2), 1.0 / (n * d))  # type: ignore[operator]


@fourier
def rfftfreq(n: int, d: ArrayLike = 1.0, device: None = None) -> Array:
    return xp.multiply(np.arange((n := operator.index(n)) // 2 + 1), 1.0 / (n * d))  # type: ignore[operator]
