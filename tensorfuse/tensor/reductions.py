"""Sums, means, extremes and their like."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorfuse.graph.hints import Axes, DTypeLike, Size, TensorLike
from tensorfuse.graph.types import COMPLEX_DTYPES, INT_DTYPES, UINT_DTYPES, dtype_name
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle, restore_axes, with_pattern
from tensorfuse.ops.constants import as_tensor, upcast
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.reduce import ArgMax, Reduce
from tensorfuse.ops.shape import reshape
from tensorfuse.routines import averages, searching
from tensorfuse.tensor.front import symbolic, xp
from tensorfuse.tensor.static import axis_list

__all__ = [
    "all", "allclose", "any", "argmax", "argmin", "check_and_normalize_axes", "makeKeepDims", "max", "max_and_argmax",
    "mean", "min", "prod", "ptp", "std", "sum", "var",
]  # fmt: skip

_TOTALS = dict.fromkeys(("bool", *INT_DTYPES), "int64") | dict.fromkeys(UINT_DTYPES, "uint64")
_ACCUMULATORS = _TOTALS | {"float16": "float32", "float32": "float64", "complex64": "complex128"}


def _axes(x: Variable, axis: Axes) -> tuple[int, ...]:
    return tuple(sorted(set(axis_list(x, axis))))


def check_and_normalize_axes(x: TensorLike, axis: Axes) -> list[int]:
    """The sorted axes, counted from the front; none for None."""
    return [] if axis is None else list(_axes(as_tensor(x), axis))


def makeKeepDims(x: TensorLike, y: TensorLike, axis: Axes) -> Variable:
    """``y``, which is ``x`` reduced over ``axis``, with broadcastable axes in their place."""
    return restore_axes(as_tensor(y), _axes(as_tensor(x), axis))


def _kept(result: Variable, axes: Sequence[int], keepdims: bool) -> Variable:
    return restore_axes(result, axes) if keepdims else result


def _accumulate(
    kind: str, x: TensorLike, axis: Axes, dtype: DTypeLike, keepdims: bool, acc_dtype: DTypeLike
) -> Variable:
    x = as_tensor(x)
    axes = _axes(x, axis)
    dtype = _TOTALS.get(x.dtype, x.dtype) if dtype is None else dtype_name(dtype)
    if acc_dtype is None:
        acc_dtype = _ACCUMULATORS.get(x.dtype, x.dtype)
    elif upcast(x.dtype, acc_dtype := dtype_name(acc_dtype)) != acc_dtype:
        raise TypeError(
            f"Cannot accumulate {x}, of dtype {x.dtype}, in {acc_dtype} without losing precision. "
            "Use a wider acc_dtype, or cast the tensor first; dtype= sets only the result's dtype."
        )
    return _kept(Reduce(kind, axes, dtype, acc_dtype)(x), axes, keepdims)


def sum(
    input: TensorLike, axis: Axes = None, dtype: DTypeLike = None, keepdims: bool = False, acc_dtype: DTypeLike = None
) -> Variable:
    """Integers give 64-bit totals. float32 is accumulated in float64, unless ``acc_dtype`` says otherwise."""
    return _accumulate("sum", input, axis, dtype, keepdims, acc_dtype)


def prod(
    input: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    keepdims: bool = False,
    acc_dtype: DTypeLike = None,
    no_zeros_in_input: bool = False,  # a promise that cannot change the result
) -> Variable:
    """Dtypes are as for ``sum``. The gradient is right at zeros."""
    return _accumulate("prod", input, axis, dtype, keepdims, acc_dtype)


def mean(
    input: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    op: bool = False,
    keepdims: bool = False,
    acc_dtype: DTypeLike = None,
) -> Variable:
    """Floats keep their dtype, and integers give float64; so does everything with ``op``."""
    x = as_tensor(input)
    dtype = "float64" if op else None if dtype is None else dtype_name(dtype)
    half = (dtype or x.dtype) == "float16"
    total = sum(x, axis, "float32" if half else dtype, keepdims, acc_dtype)
    result = total / cast(
        xp.count(x, _axes(x, axis)), "float32" if total.dtype in ("float32", "complex64") else "float64"
    )
    return _named(cast(result, "float16") if half else result, "mean")


def _named(x: Variable, name: str) -> Variable:
    x.name = name
    return x


def var(
    input: TensorLike, axis: Axes = None, ddof: Size = 0, keepdims: bool = False, corrected: bool = False
) -> Variable:
    """The variance, over ``n - ddof``. ``corrected`` takes the rounding error of the mean back out."""
    if isinstance(ddof, bool):
        raise ValueError(f"ddof, the third argument, must be a number; got {ddof}. Pass keepdims by name.")
    x = as_tensor(input)
    axes = _axes(x, axis)
    centred = x - mean(x, axes, keepdims=True)
    if not isinstance(ddof, Variable) and ddof == 0:
        result = mean(E.sqr(centred), axes, keepdims=keepdims)
        return _named(result - E.sqr(mean(centred, axes, keepdims=keepdims)) if corrected else result, "var")
    total, sizes = sum(E.sqr(centred), axes, keepdims=keepdims), dims(x)
    if corrected:
        total = total - E.sqr(sum(centred, axes, keepdims=keepdims)) / xp.count(x, axes)
    # As in Theano, and unlike NumPy, ddof comes off the length of each axis.
    return _named(total / math.prod((as_size(sizes[i]) - ddof for i in axes), start=as_size(1)), "var")


def std(
    input: TensorLike, axis: Axes = None, ddof: Size = 0, keepdims: bool = False, corrected: bool = False
) -> Variable:
    """The square root of ``var``."""
    return _named(E.sqrt(var(input, axis, ddof, keepdims, corrected)), "std")


def _ordered(x: TensorLike, axis: Axes) -> tuple[Variable, tuple[int, ...]]:
    x = as_tensor(x)
    if x.dtype in COMPLEX_DTYPES:
        raise TypeError(
            f"{x} is complex, and its extremes have no position here. Take the real part or the absolute value first."
        )
    return x, _axes(x, axis) or tuple(range(x.ndim))


def _extreme(kind: str, x: Variable, axis: Axes, keepdims: bool) -> Variable:
    if x.dtype in COMPLEX_DTYPES:  # by real parts, then by imaginary ones
        real = E.switch(E.eq(x, x), E.real(x), float("nan"))
        behind = E.neq(real, _extreme(kind, real, axis, True))
        imag = E.switch(behind, float("-inf" if kind == "max" else "inf"), E.imag(x))
        return E.complex(_extreme(kind, real, axis, keepdims), _extreme(kind, imag, axis, keepdims))
    x, axes = _ordered(x, axis)
    return _kept(Reduce(kind, axes, x.dtype, x.dtype)(x), axes, keepdims)


def max(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """NaN if any element is. Every element that equals the maximum gets the whole gradient."""
    return _extreme("max", as_tensor(x), axis, keepdims)


def min(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The least element along ``axis``; NaN if any is."""
    return _extreme("min", as_tensor(x), axis, keepdims)


def argmax(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The first position of the maximum. Several axes count as one, flattened."""
    x, axes = _ordered(x, axis)
    x = cast(x, "int8") if x.dtype == "bool" else x
    if len(axes) == 1:
        return _kept(ArgMax(axes[0])(x), axes, keepdims)
    others, sizes = [i for i in range(x.ndim) if i not in axes], dims(x)
    merged = reshape(dimshuffle(x, [*others, *axes]), [*(sizes[i] for i in others), xp.count(x, axes)])
    return _kept(with_pattern(ArgMax(len(others))(merged), [x.broadcastable[i] for i in others]), axes, keepdims)


def argmin(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The first position of the minimum."""
    x = as_tensor(x)
    return argmax(~x if x.dtype in _TOTALS else -x, axis, keepdims)  # ~ reverses integers without overflow


def max_and_argmax(a: TensorLike, axis: Axes = None, keepdims: bool = False) -> list[Variable]:
    """The maximum and its first position."""
    return [max(a, axis, keepdims), argmax(a, axis, keepdims)]


ptp, allclose = symbolic(averages.ptp), symbolic(searching.allclose)


def truth(x: TensorLike) -> Variable:
    x = as_tensor(x)
    return x if x.dtype == "bool" else E.neq(x, 0)


def all(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Whether every element along ``axis`` is true."""
    axes = _axes(x := as_tensor(x), axis)
    return _kept(Reduce("all", axes, "bool", "bool")(truth(x)), axes, keepdims)


def any(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Whether some element along ``axis`` is true."""
    axes = _axes(x := as_tensor(x), axis)
    return _kept(Reduce("any", axes, "bool", "bool")(truth(x)), axes, keepdims)


def norm(x: TensorLike, L: Any, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The ``L``-norm of the elements along ``axis``."""
    x = as_tensor(x)
    if not isinstance(L, Variable) and L == 0:
        return cast(sum(truth(x), axis, keepdims=keepdims), upcast(abs(x).dtype, "float32"))
    if not isinstance(L, Variable) and math.isinf(L):
        return (max if L > 0 else min)(abs(x), axis, keepdims)
    return sum(abs(x) ** L, axis, keepdims=keepdims) ** (1.0 / L)
