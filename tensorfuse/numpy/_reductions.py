"""Sums, means, extremes and running totals, and their forms that pass NaN over."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core import layout
from tensorfuse.numpy._core.array import Array, ArrayLike, DType, Length, new, weak
from tensorfuse.numpy._core.operands import asarray, axes_of, in_dtype, inexact, one_axis, operand, size_of
from tensorfuse.numpy._core.table import implements, xp
from tensorfuse.numpy._core.tracing import current
from tensorfuse.numpy._linalg import root_of_sum
from tensorfuse.numpy._ufuncs import as_mask
from tensorfuse.ops.axes import as_size, dims, restore_axes
from tensorfuse.ops.control import Check, GradMarker
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.reduce import WIDE, Reduce, reduce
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
    elif empty and extreme:
        value = xp.full([n for i, n in enumerate(a.shape) if i not in axes], _neutral(kind, dtype))._value
    else:
        if extreme and initial is not None:  # an axis may turn out to be empty
            for i in (i for i in axes if type(a.shape[i]) is not int):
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


@own
def ptp(a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False) -> Array:
    return xp.max(a, axis, keepdims=keepdims) - xp.min(a, axis, keepdims=keepdims)


@own
def count_nonzero(a: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return xp.sum(asarray(a).astype(bool), axis, keepdims=keepdims)


def _count(a: Array, axis: Axis, keepdims: bool, where: Any) -> Length:
    if where is not True:
        return xp.sum(xp.broadcast_to(where, a.shape), axis, keepdims=keepdims)
    if not a._concrete and builtins.all(type(n) is int for n in a.shape):
        if long := [n for i in axes_of(axis, a.ndim) if isinstance(n := dims(a._value)[i], Variable)]:
            return weak(functools.reduce(E.mul, long))  # as Theano's mean has it, so that a norm is recognised
    return math.prod(a.shape[i] for i in axes_of(axis, a.ndim))


def _divided(total: Array, count: Length) -> Array:
    if total.dtype.kind in "fc" and total.dtype != "float16":
        return total / asarray(count).astype(total.real.dtype)
    return (total / asarray(count).astype(float)).astype(total.dtype)


@own
def mean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Array:
    a = asarray(a)
    kind = inexact(a) if dtype is None else np.dtype(dtype)
    total = xp.sum(a, axis, "float32" if dtype is None and kind == "float16" else kind, None, keepdims, where=where)
    return _divided(total, _count(a, axis, keepdims, where)).astype(kind)


@own
def var(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> Array:
    a = asarray(a)
    centred = a - (xp.mean(a, axis, dtype, None, True, where=where) if mean is None else mean)
    squares = xp.square(centred.real) + xp.square(centred.imag) if centred.dtype.kind == "c" else xp.square(centred)
    count, lost = _count(squares, axis, keepdims, where), ddof if correction is None else correction
    count = count if type(lost) is int and not lost else xp.maximum(count - lost, 0)
    return _divided(xp.sum(squares, axis, dtype, None, keepdims, where=where), count)


@own
def std(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    **options: Any,
) -> Array:
    variance = xp.var(a, axis, dtype, None, ddof, keepdims, **options)
    return root_of_sum(variance).astype(variance.dtype)


@implements()
def average(
    a: ArrayLike, axis: Axis = None, weights: ArrayLike | None = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = asarray(a)
    if weights is None:
        result = xp.mean(a, axis, keepdims=keepdims)
        total = asarray(_count(a, axis, keepdims, True)).astype(result.dtype)
    else:
        w, axes = asarray(weights), axes_of(axis, a.ndim)
        if w.ndim != a.ndim:
            if axis is None or w.ndim != len(axes):
                raise TypeError("Axis must be specified, and fit the weights, when shapes of a and weights differ.")
            w = xp.expand_dims(w.transpose(np.argsort(axes)), tuple(i for i in range(a.ndim) if i not in axes))
        kind = np.result_type(a.dtype, w.dtype, *["float64"] * (a.dtype.kind in "biu"))
        total = xp.sum(w, axis, kind, keepdims=keepdims)
        checked = Check("ZeroDivisionError", "Weights sum to zero, can't be normalized")(
            total._value, (total != 0)._value
        )
        result = xp.sum(xp.multiply(a, w, dtype=kind), axis, keepdims=keepdims) / new(checked, total.shape)
    return (result, xp.broadcast_to(total, result.shape).copy()[()]) if returned else result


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


def _instead_of_nan(a: ArrayLike, value: float) -> Array:
    a = asarray(a)
    return xp.where(xp.isnan(a), value, a) if a.dtype.kind in "fc" else a


def _passing_nan(function: Callable[..., Array], value: float) -> None:
    def passing(
        a: ArrayLike, axis: Axis = None, dtype: DTypeLike = None, out: None = None, *args: Any, **options: Any
    ) -> Array:
        return function(_instead_of_nan(a, value), axis, dtype, None, *args, **options)

    passing.__name__ = f"nan{function.__name__}"
    implements()(passing)


for _function, _value in ((sum, 0), (prod, 1), (cumsum, 0), (cumprod, 1)):
    _passing_nan(_function, _value)


def _extreme_number(
    function: Callable[..., Array], neutral: float, a: ArrayLike, axis: Axis, keepdims: bool, **options: Any
) -> Array:
    result = asarray(function(_instead_of_nan(a, neutral), axis, None, keepdims, **options))
    if result.dtype.kind not in "fc" or "initial" in options:
        return result
    return xp.where(xp.all(xp.isnan(a), axis, keepdims=keepdims), np.nan, result)[()]


@implements()
def nanmax(a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False, **options: Any) -> Array:
    return _extreme_number(max, -np.inf, a, axis, keepdims, **options)


@implements()
def nanmin(a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False, **options: Any) -> Array:
    return _extreme_number(min, np.inf, a, axis, keepdims, **options)


def _position_of_number(
    function: Callable[..., Array], neutral: float, a: ArrayLike, axis: int | None, keepdims: bool
) -> Array:
    y, some = function(_instead_of_nan(a, neutral), axis, keepdims=keepdims), xp.any(~xp.isnan(a), axis)
    return new(Check("ValueError", "All-NaN slice encountered")(y._value, some._value), y.shape)


@implements()
def nanargmax(a: ArrayLike, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> Array:
    return _position_of_number(argmax, -np.inf, a, axis, keepdims)


@implements()
def nanargmin(a: ArrayLike, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> Array:
    return _position_of_number(argmin, np.inf, a, axis, keepdims)


@implements()
def nanmean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Array:
    return xp.mean(a, axis, dtype, None, keepdims, where=~xp.isnan(a) & operand(where))


@implements()
def nanvar(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    **options: Any,
) -> Array:
    where = ~xp.isnan(a) & operand(where)
    result = xp.var(a, axis, dtype, None, ddof, keepdims, where=where, **options)
    if asarray(a).dtype.kind not in "fc":
        return result
    return xp.where(xp.sum(where, axis, keepdims=keepdims) > options.get("correction", ddof), result, np.nan)[()]


@implements()
def nanstd(
    a: ArrayLike, axis: Axis = None, dtype: DTypeLike = None, out: None = None, *args: Any, **options: Any
) -> Array:
    return root_of_sum(xp.nanvar(a, axis, dtype, None, *args, **options))
