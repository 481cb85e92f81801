"""Sums, products, extremes and running totals."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorfuse.numpy._composites import traced
from tensorfuse.numpy._core import layout
from tensorfuse.numpy._core.array import Array, ArrayLike, DType, new
from tensorfuse.numpy._core.operands import asarray, axes_of, in_dtype, is_static, one_axis, size_of
from tensorfuse.numpy._core.table import implements, xp
from tensorfuse.numpy._core.tracing import current
from tensorfuse.numpy._ufuncs import as_mask
from tensorfuse.numpy._views import long_windows
from tensorfuse.ops.axes import as_size, restore_axes
from tensorfuse.ops.control import Check, GradMarker
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.reduce import WIDE, Reduce, reduce
from tensorfuse.routines import averages
from tensorfuse.tensor import reductions

Axis = int | Sequence[int] | None
DTypeLike = Any
own = implements(order="own")


def _neutral(kind: str, dtype: DType) -> Any:
    if kind not in ("max", "min") or dtype == bool:
        return dtype.type(kind in ("prod", "all", "min"))
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(low if kind == "max" else high)


def reduced(
    kind: str, a: Array, axes: Sequence[int], dtype: DType, keepdims: bool, initial: Any = None, where: Any = True
) -> Array:
    """One of the primitive reductions, in ``dtype``."""
    axes, extreme = tuple(sorted(axes)), kind in ("max", "min")
    name = dict(sum="add", prod="multiply", max="maximum", min="minimum", all="logical_and", any="logical_or")[kind]
    shape = tuple(1 if i in axes else n for i, n in enumerate(a.shape) if keepdims or i not in axes)
    empty = builtins.any(type(n := a.shape[i]) is int and n == 0 for i in axes)
    if extreme and initial is None and (empty or where is not True):
        raise ValueError(
            f"zero-size array or where= to reduction operation {name} which has no identity. Give initial=."
        )
    if where is not True:
        a = xp.where(xp.broadcast_to(as_mask(where), a.shape), a.astype(dtype), _neutral(kind, dtype))
    if (masked := a._masked) and 0 in axes and 0 not in masked.mask.shape:
        lead = masked.mask.ndim
        mask, spread = masked.mask[(..., *[None] * (a.ndim - 1))], [*range(lead), *(i + lead - 1 for i in axes[1:])]
        value = reduced(
            kind, xp.where(mask, masked.whole.astype(dtype), _neutral(kind, dtype)), spread, dtype, False
        )._value
        if extreme and initial is None:
            message = f"zero-size array to reduction operation {name} which has no identity"
            value = Check("ValueError", message)(value, as_size(size_of(a.shape[0])) > 0)
    elif (moving := _over_windows(name, a, axes, dtype)) is not None:
        value = moving._value
    elif empty and extreme:
        value = xp.full([n for i, n in enumerate(a.shape) if i not in axes], _neutral(kind, dtype))._value
    else:
        if extreme and initial is not None:  # an axis may turn out to be empty
            for i in (i for i in axes if not is_static([a.shape[i]])):
                a = xp.concatenate([a, xp.full((*a.shape[:i], 1, *a.shape[i + 1 :]), _neutral(kind, a.dtype))], i)
        x = a._value if kind in ("sum", "prod") and np.can_cast(a.dtype, dtype) else in_dtype(a, dtype)
        wide = (
            WIDE.get(dtype.name, dtype.name) if kind == "sum" or kind == "prod" and dtype == "float16" else dtype.name
        )
        value = Reduce(kind, axes, dtype.name, wide)(x) if axes else cast(x, dtype)
        if extreme and axes and dtype.kind == "f" and current().differentiating:  # equal extremes share the gradient
            value = GradMarker("scale")(
                value, E.inv(reduce("sum", cast(E.eq(x, restore_axes(value, axes)), dtype), axes))
            )
    strides: Any = True
    if not layout.is_row_major(a.shape, a._strides):
        strides = a._strides and layout.dense(
            shape, layout.order_of([n for i, n in enumerate(a._strides) if keepdims or i not in axes])
        )
    result = new(restore_axes(value, axes) if keepdims else value, shape, strides)
    return result if initial is None else getattr(xp, name)(result, asarray(initial).astype(dtype))


def _over_windows(name: str, a: Array, axes: Sequence[int], dtype: DType) -> Array | None:
    """If ``a`` is a view of long windows and ``axes`` are theirs: the reduction, with no copy of each window."""
    if (found := long_windows(a)) is None:
        return None
    y, windows = found
    shares_gradient = name in ("maximum", "minimum") and current().differentiating
    if axes != tuple(range(y.ndim, a.ndim)) or shares_gradient:
        return None
    y = y.astype(dtype).astype(WIDE.get(dtype.name, dtype) if name == "add" else dtype)
    for axis, n in zip(*windows, strict=True):
        y = xp.moveaxis(_moving(getattr(xp, name), xp.moveaxis(y, axis, 0), n), 0, axis)
    return y.astype(dtype)


def _moving(pair: Callable[[Array, Array], Array], rows: Array, n: int) -> Array:
    """Over each ``n`` neighbours: two windows of half that length, and one more row if it is odd."""
    if n == 1:
        return rows
    halves = _moving(pair, rows, n // 2)
    y = pair(halves[: -(n // 2)], halves[n // 2 :])
    return pair(y[:-1], rows[n - 1 :]) if n % 2 else y


def _total(a: Array, dtype: DTypeLike) -> DType:
    return np.zeros(0, a.dtype).sum(dtype=dtype).dtype


@own
def sum(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    return reduced("sum", a := asarray(a), axes_of(axis, a.ndim), _total(a, dtype), keepdims, initial, where)


@own
def prod(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    return reduced("prod", a := asarray(a), axes_of(axis, a.ndim), _total(a, dtype), keepdims, initial, where)


@implements("amax", order="own")
def max(
    a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    return np.maximum.reduce(asarray(a), axis, None, None, keepdims, initial, where)  # type: ignore[call-overload]


@implements("amin", order="own")
def min(
    a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    return np.minimum.reduce(asarray(a), axis, None, None, keepdims, initial, where)  # type: ignore[call-overload]


@own
def all(a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False, *, where: Any = True) -> Array:
    return reduced("all", a := asarray(a), axes_of(axis, a.ndim), np.dtype(bool), keepdims, None, where)


@own
def any(a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False, *, where: Any = True) -> Array:
    return reduced("any", a := asarray(a), axes_of(axis, a.ndim), np.dtype(bool), keepdims, None, where)


def _position(function: Callable[..., Any], a: ArrayLike, axis: int | None, keepdims: bool) -> Array:
    a = asarray(a)
    axes = axes_of(None if axis is None or not a.ndim else one_axis(axis, a.ndim), a.ndim)
    if builtins.any(type(n := a.shape[i]) is int and n == 0 for i in axes):
        raise ValueError(f"attempt to get {function.__name__} of an empty sequence")
    if a.dtype.kind == "c":
        best = (xp.max if function is reductions.argmax else xp.min)(a, axes, keepdims=True)
        a, function = (a == best) | xp.isnan(a), reductions.argmax
    shape = tuple(1 if i in axes else n for i, n in enumerate(a.shape) if keepdims or i not in axes)
    return new(function(a._value, axes, keepdims), shape) if a.ndim else asarray(np.int64(0))


@own
def argmax(a: ArrayLike, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> Array:
    return _position(reductions.argmax, a, axis, keepdims)


@own
def argmin(a: ArrayLike, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> Array:
    return _position(reductions.argmin, a, axis, keepdims)


def _running(ufunc: np.ufunc, a: ArrayLike, axis: int | None, dtype: DTypeLike) -> Array:
    a = asarray(a)
    return ufunc.accumulate(a.ravel() if axis is None or not a.ndim else a, axis or 0, _total(a, dtype))  # type: ignore[arg-type, return-value]


@implements()
def cumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None) -> Array:
    return _running(np.add, a, axis, dtype)


@implements()
def cumprod(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None) -> Array:
    return _running(np.multiply, a, axis, dtype)


def _cumulative(ufunc: np.ufunc, x: ArrayLike, axis: int | None, dtype: DTypeLike, include_initial: bool) -> Array:
    if (x := xp.atleast_1d(x)).ndim > 1 and axis is None:
        raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
    y, axis = _running(ufunc, x, axis, dtype), one_axis(axis or 0, x.ndim)
    first = xp.full((*y.shape[:axis], 1, *y.shape[axis + 1 :]), ufunc.identity, y.dtype)
    return xp.concatenate([first, y], axis) if include_initial else y


@implements()
def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    out: None = None,
    include_initial: bool = False,
) -> Array:
    return _cumulative(np.add, x, axis, dtype, include_initial)


@implements()
def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    out: None = None,
    include_initial: bool = False,
) -> Array:
    return _cumulative(np.multiply, x, axis, dtype, include_initial)


@implements()
def nancumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None) -> Array:
    return cumsum(traced(averages.instead_of_nan)(a, 0), axis, dtype)


@implements()
def nancumprod(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None) -> Array:
    return cumprod(traced(averages.instead_of_nan)(a, 1), axis, dtype)
