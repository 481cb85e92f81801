"""Sorting, searching, and operations on sets."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensorfuse.numpy._composites import along, traced
from tensorfuse.numpy._core.array import Array, ArrayLike, new
from tensorfuse.numpy._core.operands import asarray, one_axis, result_type
from tensorfuse.numpy._core.table import implements, xp
from tensorfuse.ops.order import ArgSort, Sort
from tensorfuse.routines import searching


def _plain(a: Array, order: object) -> Array:
    if order is not None:
        raise ValueError("Cannot specify order when the array has no fields.")
    return a.astype("int8") if a.dtype == bool else a


@implements()
def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Array:
    """Always stable, which every ``kind`` allows."""
    a, axis = along(a, axis)
    if descending:
        return a.shape[axis] - 1 - xp.flip(xp.argsort(xp.flip(a, axis), axis), axis)
    if a.dtype.kind == "c":
        return traced(searching.argsort)(a, axis)
    rows = _plain(a, order).swapaxes(axis, -1)
    return xp.copy(new(ArgSort()(rows._value), rows.shape).swapaxes(axis, -1), "C")


@implements()
def sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Array:
    if axis is not None:
        one_axis(axis, asarray(a).ndim)
    a, axis = along(a, axis)
    if a.dtype.kind == "c" or descending:
        return xp.take_along_axis(a, xp.argsort(a, axis, descending=descending), axis)
    rows = _plain(a, order).swapaxes(axis, -1)
    return xp.array(new(Sort()(rows._value), rows.shape).swapaxes(axis, -1), a.dtype, order="C")


@implements()
def sort_complex(a: ArrayLike) -> Array:
    y = xp.sort(a)
    return y.astype(np.sort_complex(np.zeros(1, y.dtype)).dtype)


def _check_kth(a: ArrayLike, kth: Any, axis: int | None) -> None:
    a, axis = along(a, axis)
    if (
        type(n := a.shape[axis]) is int
        and n
        and (k := asarray(kth))._concrete
        and not (-n <= k._known.min() <= k._known.max() < n)
    ):
        raise ValueError(f"kth(={k._known}) out of bounds ({n})")


@implements()
def partition(a: ArrayLike, kth: Any, axis: int | None = -1, kind: str = "introselect", order: None = None) -> Array:
    """Sorted, which is one of the orders that NumPy allows."""
    _check_kth(a, kth, axis)
    return xp.sort(a, axis, order=order)


@implements()
def argpartition(a: ArrayLike, kth: Any, axis: int | None = -1, kind: str = "introselect", order: None = None) -> Array:
    _check_kth(a, kth, axis)
    return xp.argsort(a, axis, order=order)


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


@implements()
def unique_all(x: ArrayLike) -> UniqueAllResult:
    return UniqueAllResult(*xp.unique(x, True, True, True, equal_nan=False))


@implements()
def unique_counts(x: ArrayLike) -> UniqueCountsResult:
    return UniqueCountsResult(*xp.unique(x, return_counts=True, equal_nan=False))


@implements()
def unique_inverse(x: ArrayLike) -> UniqueInverseResult:
    return UniqueInverseResult(*xp.unique(x, return_inverse=True, equal_nan=False))


@implements()
def unique_values(x: ArrayLike) -> Array:
    return xp.unique(x, equal_nan=False)


@implements()
def intersect1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False) -> Any:
    (a, first), (b, second) = xp.unique(ar1, True), xp.unique(ar2, True)
    ours = xp.isin(a, b)
    common = a[ours].astype(result_type(a, b))
    return (common, first[ours], second[xp.isin(b, a)]) if return_indices else common


@implements()
def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Array:
    return xp.unique(xp.concatenate([asarray(ar1), asarray(ar2)], None))


@implements()
def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    a = xp.ravel(ar1) if assume_unique else xp.unique(ar1)
    return a[xp.isin(a, ar2, invert=True)]


@implements()
def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    both = xp.sort(xp.concatenate([xp.ravel(a) if assume_unique else xp.unique(a) for a in (ar1, ar2)]))
    is_new = xp.concatenate([[True], both[1:] != both[:-1], [True]])
    return both[(is_new[1:] & is_new[:-1])[: both.shape[0]]]
