"""Making arrays. One whose elements are known is still NumPy's to compute, until a traced value is written into it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorfuse.graph.types import kind_of
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._composites import on_cpu, traced
from tensorfuse.numpy._core import layout
from tensorfuse.numpy._core.array import (
    Array,
    ArrayLike,
    DType,
    Length,
    Masked,
    Shape,
    doubtful_copy,
    new,
    supported,
    wrap,
)
from tensorfuse.numpy._core.integers import count_of_range
from tensorfuse.numpy._core.lengths import fix
from tensorfuse.numpy._core.lifting import through
from tensorfuse.numpy._core.numbers import Number, is_symbolic, pin
from tensorfuse.numpy._core.operands import (
    as_length,
    as_number,
    as_shape,
    from_nested,
    in_dtype,
    is_array,
    is_fixed,
    is_one,
    is_traced,
    leaves,
    operand,
    result_type,
    size_of,
    sizes,
    stretched,
    unwrapped,
)
from tensorfuse.numpy._core.operands import asarray as converted
from tensorfuse.numpy._core.table import by_numpy, implements, xp
from tensorfuse.numpy._core.tracing import TracingError, current
from tensorfuse.numpy._views import fortran_order
from tensorfuse.ops.shape import iota
from tensorfuse.routines import joining
from tensorfuse.tensor import creation

always = implements(always=True)
DTypeLike = Any


def _strides(a: Array, order: str | None, shape: Shape) -> layout.Strides:
    if order in (None, "K", "k") and a.ndim == len(shape):
        return a._strides and layout.dense(shape, layout.order_of(a._strides))
    return layout.dense(
        shape, range(len(shape))[:: -1 if order not in (None, "K", "k") and fortran_order(a, order) else 1]
    )


def _copied(a: Array, dtype: DType, order: str | None) -> Array:
    if a._concrete:
        return wrap(np.array(unwrapped(a), dtype, order=order))  # type: ignore[arg-type]
    result = new(in_dtype(a, dtype), a.shape, _strides(a, order, a.shape), scalar=False)
    if masked := a._masked:
        result._masked = Masked(_copied(masked.whole, dtype, "C"), masked.mask)
    return result


@always
def array(
    object: Any,
    dtype: DTypeLike = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: None = None,
) -> Array:
    fresh = not is_array(object) and not isinstance(object, np.ndarray)
    if isinstance(object, (list, tuple)) and any(type(x) is Number or is_traced(x) for x in leaves(object)):
        a = from_nested(object, dtype and supported(dtype))
    elif fresh and not (type(object) is Number or is_traced(object)):
        if type(a := by_numpy(np.array, [object, dtype], {"order": order, "ndmin": ndmin})) is not Array:
            return a
    elif not is_array(object) and isinstance(object, np.ndarray) and kind_of(object.dtype) not in "biufc":
        return by_numpy(np.array, [object, dtype], {"ndmin": ndmin})
    else:
        a = operand(object)
    wanted, copy = a.dtype if dtype is None else np.dtype(dtype), None if copy is np._CopyMode.IF_NEEDED else copy
    ordered, order = True, order and order.upper()
    if order in ("C", "F"):
        current().reshaped |= not a._concrete
        ordered = a._strides is not None and layout.is_dense(a.shape, a._strides, order == "F")
    needed = a._scalar or wanted != a.dtype or not ordered
    if copy is False and (needed or fresh):
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    if needed or copy and not fresh:
        a, source = _copied(a, wanted, order), a
        unsure = source._strides is None or not is_fixed(source.shape) or source._has_symbolic_layout
        if unsure and not (ordered or copy or wanted != source.dtype):  # NumPy may find it in that order already
            doubtful_copy(a, source)
    return a[(None,) * (ndmin - a.ndim)] if ndmin > a.ndim else a


@implements("asanyarray", always=True)
def asarray(
    a: Any,
    dtype: DTypeLike = None,
    order: str | None = None,
    *,
    device: None = None,
    copy: bool | None = None,
    like: None = None,
) -> Array:
    on_cpu(device)
    return array(a, dtype, copy=copy, order=order)


@always
def ascontiguousarray(a: ArrayLike, dtype: DTypeLike = None, *, like: None = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@always
def asfortranarray(a: ArrayLike, dtype: DTypeLike = None, *, like: None = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@always
def from_dlpack(x: Any, /, *, device: None = None, copy: bool | None = None) -> Array:
    return asarray(x if is_array(x) else np.from_dlpack(x), device=device, copy=copy)


@always
def copy(a: ArrayLike, order: str = "K", subok: bool = False) -> Array:
    return array(a, order=order)


@always
def astype(x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: None = None) -> Array:
    on_cpu(device)
    result = array(a := converted(x), np.dtype(dtype), copy=copy or None)
    return result[()] if a._scalar else result


def _filled(shape: Any, value: ArrayLike, dtype: DTypeLike, strides: Callable[[Shape], layout.Strides]) -> Array:
    shape, y = as_shape(shape), operand(value)
    dtype = y.dtype if dtype is None else np.dtype(dtype)
    if any(type(n) is int and n < 0 for n in shape):
        raise ValueError(f"negative dimensions are not allowed; got {shape}")
    if not (y._concrete and is_fixed(shape)):
        return new(stretched(y, shape, dtype), shape, strides(shape), scalar=False)
    order = layout.order_of(strides(shape) or layout.dense(shape))
    known = np.zeros([shape[axis] for axis in order], dtype).transpose(np.argsort(order))
    if not (type(value) is int and value == 0):  # untouched zeros take no memory
        np.copyto(known, np.array(unwrapped(y), dtype), "unsafe")
    return wrap(known) if kind_of(dtype) in "biufc" else known  # type: ignore[return-value]


@always
def full(
    shape: Any,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    order: str = "C",
    *,
    device: None = None,
    like: None = None,
) -> Array:
    on_cpu(device)
    return _filled(shape, fill_value, dtype, lambda s: layout.dense(s, range(len(s))[:: -1 if order == "F" else 1]))


@implements("empty", always=True)
def zeros(shape: Any, dtype: DTypeLike = None, order: str = "C", *, device: None = None, like: None = None) -> Array:
    return full(shape, 0, np.dtype(dtype), order, device=device)


@always
def ones(shape: Any, dtype: DTypeLike = None, order: str = "C", *, device: None = None, like: None = None) -> Array:
    return full(shape, 1, np.dtype(dtype), order, device=device)


@always
def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: None = None,
) -> Array:
    on_cpu(device)
    model = converted(a)
    return _filled(
        model.shape if shape is None else shape, fill_value, dtype or model.dtype, lambda s: _strides(model, order, s)
    )


@implements("empty_like", always=True)
def zeros_like(a: ArrayLike, *args: Any, **options: Any) -> Array:
    return full_like(a, 0, *args, **options)


@always
def ones_like(a: ArrayLike, *args: Any, **options: Any) -> Array:
    return full_like(a, 1, *args, **options)


def _symbolic_range(start: Length, stop: Length, step: Length, dtype: DTypeLike) -> Array:
    # In other dtypes NumPy's arithmetic may round or wrap.
    if any(x.__class__ is not int for x in (start, stop, step)) or np.dtype(dtype or int).itemsize < 4:
        fix((start, stop, step))
    n = as_length(count_of_range(start, stop, step))
    y = new(iota(size_of(n)), (n,))
    y = y if is_one(step) else y * step
    return (y if type(start) is int and not start else y + start).astype(dtype or int)


@always
def arange(
    start: Any = 0,
    stop: Any = None,
    step: Any = None,
    dtype: DTypeLike = None,
    *,
    device: None = None,
    like: None = None,
) -> Array:
    on_cpu(device)
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    if not any(np.dtype(x.dtype).name != "int64" for x in (start, stop, step) if is_array(x)):
        start, stop, step = map(as_number, (start, stop, step))
    if any(map(is_symbolic, (start, stop, step))) and not any(map(is_traced, (start, stop, step))):
        return _symbolic_range(start, stop, step, dtype)
    if any(map(is_traced, (start, stop, step))):
        a, b, c = map(converted, (start, stop, step))
        if type(start) is type(step) is int and (start, step) == (0, 1) and is_length(stop):
            return new(iota(size_of(stop)), (stop,)).astype(dtype or int)
        return through(creation.arange, a, b, c, dtype or result_type(a, b, c, "int64"))
    if type(start) is Number and all(isinstance(x, int) for x in (start, stop, step)):  # only the length is pinned
        return (start + step * arange(pin(count_of_range(start, stop, step)))).astype(dtype or int)
    return by_numpy(np.arange, [start, stop, step, dtype], {})


@implements()
def geomspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, dtype: DTypeLike = None, axis: int = 0
) -> Array:
    kind = result_type(converted(start), converted(stop), dtype or "float64")
    first, last = xp.broadcast_arrays(array(start, kind), array(stop, kind))
    sign = xp.sign(first)
    y = xp.logspace(xp.log10(first / sign), xp.log10(last / sign), num, endpoint) * sign
    y[:1] = first
    if endpoint and num > 1:
        y[-1] = last
    return xp.moveaxis(y, 0, axis).astype(dtype or kind)


@implements()
def eye(
    N: Any,
    M: Any = None,
    k: Any = 0,
    dtype: DTypeLike = float,
    order: str = "C",
    *,
    device: None = None,
    like: None = None,
) -> Array:  # noqa: N803
    return asarray(_by_diagonal(creation.eye, N, M, k, dtype), order=order)


@implements()
def tri(N: Any, M: Any = None, k: Any = 0, dtype: DTypeLike = float, *, like: None = None) -> Array:  # noqa: N803
    return _by_diagonal(creation.tri, N, M, k, dtype)


def _by_diagonal(
    function: Callable[..., Variable], rows: Length, columns: Length, k: Length, dtype: DTypeLike
) -> Array:
    shape = as_shape((rows, rows if columns is None else columns))
    return new(function(*sizes(shape), _offset(k), np.dtype(dtype)), shape)


def _offset(k: Length) -> Variable:
    return in_dtype(operand(k), np.dtype("int64"))


def _triangle(function: Callable[..., Variable], m: ArrayLike, k: Length) -> Array:
    a = converted(m)
    a = xp.broadcast_to(a, a.shape * 2) if a.ndim == 1 else a
    return new(function(a._value, _offset(k)), a.shape)


@implements()
def tril(m: ArrayLike, k: Any = 0) -> Array:
    return _triangle(creation.tril, m, k)


@implements()
def triu(m: ArrayLike, k: Any = 0) -> Array:
    return _triangle(creation.triu, m, k)


@always
def diag(v: ArrayLike, k: int = 0) -> Array:
    if (v := converted(v)).ndim == 2:
        return xp.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    if v._concrete:
        return by_numpy(np.diag, [v, k], {})
    n = v.shape[0] + abs(k) if (k := operator.index(k)) else v.shape[0]
    return new(creation.diag(v._value, k), (n, n))


@implements()
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:  # noqa: N803
    if (x := converted(x)).ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    x, n = x.astype(np.promote_types(x.dtype, int)), len(x) if N is None else N
    columns = [ones_like(x)]
    for _ in range(1, n):
        columns.append(columns[-1] * x)
    return xp.stack(columns[:: 1 if increasing else -1], 1) if n else zeros((x.shape[0], 0), x.dtype)


@always
def meshgrid(*xi: ArrayLike, **options: bool | str) -> tuple[Array, ...]:
    return tuple(traced(joining.meshgrid)(*xi, **options))


@always
def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: DTypeLike = float, like: None = None, **kwargs: Any
) -> Any:
    return function(*wrap(np.indices(as_shape(shape), dtype)), **kwargs)


@always
def fromiter(iter: Any, dtype: DTypeLike, count: int = -1, *, like: None = None) -> Array:
    if type(iter) is Array and iter.ndim == 1 and count < 0:
        return array(iter, dtype)
    items = list(iter) if count < 0 else [x for _, x in zip(range(count), iter, strict=False)]
    if len(items) < count:
        raise ValueError(f"iterator too short: Expected {count} but iterator had only {len(items)} items.")
    return array(items, dtype)


@always
def require(a: ArrayLike, dtype: DTypeLike = None, requirements: Any = None, *, like: None = None) -> Array:
    flags = {flag[0].upper() for flag in requirements or ()}
    if flags & {"O", "W"}:
        raise TracingError("require cannot promise ownership of a traced array. Use np.array(a, dtype).")
    return array(a, dtype, copy=None, order="F" if "F" in flags else "C" if "C" in flags else "K")


def is_length(n: object) -> bool:
    """Whether it is the length of an array, which an array as long can then share."""
    return any(m is n for shape in current().shapes.values() for m in shape)
