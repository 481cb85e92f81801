"""Elementwise functions that are no ufuncs, questions about arrays, bits, and functions that call functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorfuse.graph.tracing import active
from tensorfuse.numpy._composites import along, checked, traced
from tensorfuse.numpy._core import layout
from tensorfuse.numpy._core.array import Array, ArrayLike, entangle, new
from tensorfuse.numpy._core.loops import mapped
from tensorfuse.numpy._core.operands import (
    asarray,
    broadcast_shapes,
    differ,
    in_dtype,
    inexact,
    is_array,
    is_static,
    is_traced,
    one_axis,
    operand,
    strides_of,
)
from tensorfuse.numpy._core.operands import result_type as promoted
from tensorfuse.numpy._core.table import by_numpy, doubt_order, implements, xp
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.routines import elementwise
from tensorfuse.tensor import arithmetic, elementary

own, always = implements(order="own"), implements(always=True)


@own
def fix(x: ArrayLike, out: None = None) -> Array:
    return xp.trunc(x)


@own
def angle(z: ArrayLike, deg: bool = False) -> Array:
    z = asarray(z)
    y = xp.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return y * (180 / math.pi) if deg else y


@implements()
def sinc(x: ArrayLike) -> Array:
    x = asarray(x)
    return new(elementary.sinc(in_dtype(x, inexact(x))), x.shape)


@implements()
def i0(x: ArrayLike) -> Array:
    if (x := asarray(x)).dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    return new(arithmetic.i0(in_dtype(x, np.dtype(float))), x.shape, scalar=False).astype(inexact(x))


@always
def nan_to_num(
    x: ArrayLike, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Array:
    y = xp.array(x, copy=copy or None)
    if y.dtype.kind in "fc":
        y[...] = traced(elementwise.nan_to_num)(y, nan, posinf, neginf)
    return y if y.ndim else y[()]


@implements()
def isreal(x: ArrayLike) -> Array:
    return xp.imag(x) == 0


@implements()
def iscomplex(x: ArrayLike) -> Array:
    return xp.imag(x) != 0 if iscomplexobj(x) else xp.zeros(asarray(x).shape, bool)[()]


@implements()
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> Array | bool:
    a, b = asarray(a1), asarray(a2)
    fits = not any(differ(m, n) and 1 not in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))
    return fits and xp.all(a == b)


@always
def asarray_chkfinite(a: ArrayLike, dtype: Any = None, order: str | None = None) -> Array:
    a = xp.asarray(a, dtype, order)
    result = checked(a, xp.isfinite(a), "array must not contain infs or NaNs")
    if result is not a:  # NumPy gives the very array
        entangle(result, a)
    return result


@implements()
def packbits(a: ArrayLike, /, axis: int | None = None, bitorder: str = "big") -> Array:
    a, axis = along(a, axis)
    if a.dtype.kind not in "biu":
        raise TypeError("Expected an input array of integer or boolean data type")
    bits = xp.moveaxis(a != 0, axis, -1)
    bits = xp.pad(bits, [(0, 0)] * (a.ndim - 1) + [(0, -bits.shape[-1] % 8)])
    octets = bits.reshape(*bits.shape[:-1], bits.shape[-1] // 8, 8)
    values = np.packbits(np.eye(8, dtype=bool), 1, bitorder)[:, 0]  # type: ignore[call-overload]
    return xp.moveaxis(xp.sum(octets * values, -1, "uint8"), -1, axis).copy()


@implements()
def unpackbits(a: ArrayLike, /, axis: int | None = None, count: int | None = None, bitorder: str = "big") -> Array:
    a, axis = along(a, axis)
    if a.dtype != "uint8":
        raise TypeError("Expected an input array of unsigned byte data type")
    octets = xp.moveaxis(a, axis, -1)[..., : None if count is None or count < 0 else count // 8 + 1]
    table = np.unpackbits(np.arange(256, dtype="uint8")[:, None], 1, bitorder=bitorder)  # type: ignore[call-overload]
    bits = asarray(table)[octets].reshape(*octets.shape[:-1], octets.shape[-1] * 8)
    bits = xp.pad(bits, [(0, 0)] * (a.ndim - 1) + [(0, max((count or 0) - bits.shape[-1], 0))])[..., :count]
    return xp.array(xp.moveaxis(bits, -1, axis), "uint8", order="C")


# Questions that need no element.


@always
def shape(a: ArrayLike) -> tuple[int, ...]:
    return operand(a).shape


@always
def ndim(a: ArrayLike) -> int:
    return operand(a).ndim


@always
def size(a: ArrayLike, axis: Any = None) -> int:
    a = operand(a)
    return a.size if axis is None else math.prod(a.shape[i] for i in np.atleast_1d(axis))


@always
def iscomplexobj(x: ArrayLike) -> bool:
    return operand(x).dtype.kind == "c"


@always
def isrealobj(x: ArrayLike) -> bool:
    return not iscomplexobj(x)


@always
def isfortran(a: ArrayLike) -> bool:
    return layout.is_dense((a := asarray(a)).shape, strides_of(a), True) and not layout.is_dense(a.shape, strides_of(a))


@always
def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    return promoted(
        *(operand(x) if isinstance(x, (np.ndarray, np.generic, int, float, complex)) else x for x in arrays_and_dtypes)
    )


@always
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(from_.dtype if is_array(from_) else from_, to, casting)


@always
def common_type(*arrays: ArrayLike) -> type:
    return np.common_type(*(np.zeros(0, asarray(a).dtype) for a in arrays))


@implements("may_share_memory", always=True)
def shares_memory(a: ArrayLike, b: ArrayLike, /, max_work: int | None = None) -> bool:
    a, b = asarray(a), asarray(b)
    if a._memory is not b._memory and not a._memory.twins:
        return False
    root = np.empty(a._root.shape, bool) if a._memory is b._memory and is_static(a._root.shape) else None
    if root is None or any(x._replay is None for x in (a, b)) or not layout.is_dense(root.shape, strides_of(a._root)):
        raise TracingError("Whether these two arrays overlap is not known while tracing. Use a .copy().")
    return bool(np.shares_memory(a._replay(root), b._replay(root)))  # type: ignore[misc]


# Functions of functions.


@implements(always=True)
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any) -> Array:
    a = asarray(arr)
    lines = xp.moveaxis(a, axis := one_axis(axis, a.ndim), -1)
    if 0 in lines.shape[:-1]:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    y = each_case("apply_along_axis", lambda line: [func1d(line, *args, **kwargs)], [lines], lines.shape[:-1])[0]
    return xp.moveaxis(y, range(a.ndim - 1, y.ndim), range(axis, axis + y.ndim - a.ndim + 1))


def each_case(what: str, function: Callable[..., Any], arrays: list[Array], lead: tuple[int, ...]) -> list[Array]:
    """``function`` of each position of the leading axes, traced once if anything is traced."""
    rows = [a.reshape(math.prod(lead), *a.shape[len(lead) :]) for a in arrays]
    if all(a._concrete for a in rows):
        columns = zip(*(function(*case) for case in zip(*rows, strict=True)), strict=True)
        results = [xp.array(list(column)) for column in columns]
    else:
        results = mapped(what, lambda cases: [asarray(y) for y in function(*cases)], rows)
    results = [y.reshape((*lead, *y.shape[1:])) for y in results]
    doubt_order(results, arrays, False)
    return results


@always
def apply_over_axes(func: Callable[..., Any], a: ArrayLike, axes: Any) -> Array:
    y = asarray(a)
    for axis in np.atleast_1d(axes).tolist():
        result = asarray(func(y, axis := one_axis(axis, y.ndim)))
        y = result if result.ndim == y.ndim else xp.expand_dims(result, axis)
    return y


class vectorize(np.vectorize):  # noqa: N801  (NumPy's name)
    """NumPy's, which on traced arrays traces the function once for all the elements."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = {key: x for key, x in [*enumerate(args), *kwargs.items()] if key not in self.excluded}
        if self.pyfunc is np._NoValue or not any(map(is_traced, given.values())):
            return (
                super().__call__(*args, **kwargs) if active.get() is None else by_numpy(super().__call__, args, kwargs)
            )
        cores = [len(core) for core in self._in_and_out_core_dims[0]] if self.signature else [0] * len(given)  # type: ignore[attr-defined]
        pairs = [(asarray(x), asarray(x).ndim - core) for x, core in zip(given.values(), cores, strict=True)]
        lead, several = broadcast_shapes(*(a.shape[:k] for a, k in pairs)), [False]

        def function(*cases: Array) -> Any:
            values = dict(zip(given, cases, strict=True))
            y = self.pyfunc(
                *(values.get(i, x) for i, x in enumerate(args)),
                **{key: values.get(key, x) for key, x in kwargs.items()},
            )
            several[0] = isinstance(y, tuple)
            return y if several[0] else [y]

        results = each_case("vectorize", function, [xp.broadcast_to(a, (*lead, *a.shape[k:])) for a, k in pairs], lead)
        results = [y.astype(kind) for y, kind in zip(results, self.otypes, strict=True)] if self.otypes else results
        return tuple(results) if several[0] else results[0]
