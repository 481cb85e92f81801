"""Sorting, searching, and operations on sets."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from tensorfuse.numpy._core.array import Array, ArrayLike, new
from tensorfuse.numpy._core.lifting import through
from tensorfuse.numpy._core.operands import asarray, one_axis, result_type
from tensorfuse.numpy._core.table import implements, xp
from tensorfuse.numpy._indexing import add_at
from tensorfuse.numpy._joining import along
from tensorfuse.numpy._selecting import checked
from tensorfuse.ops.order import ArgSort, Sort
from tensorfuse.tensor import extra_ops

_FEW = 32  # so many values are quicker to compare with than to search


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
        return xp.lexsort([a.imag, a.real, 2 * xp.isnan(a.real) + xp.isnan(a.imag)], axis)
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


@implements()
def lexsort(keys: Any, axis: int = -1) -> Array:
    first, *others = list(keys)
    order = xp.argsort(first, axis)
    for key in others:
        order = xp.take_along_axis(order, xp.argsort(xp.take_along_axis(key, order, axis), axis), axis)
    return order


@implements()
def searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None) -> Array:
    a, v = asarray(a), asarray(v)
    if side not in ("left", "right"):
        raise ValueError(f"search side must be 'left' or 'right' (got {side!r})")
    if a.ndim != 1:
        raise ValueError(f"searchsorted searches a vector; got the shape {a.shape}.")
    kind = result_type(a, v)
    a, v = (a if sorter is None else a[sorter]).astype(kind), v.astype(kind)
    if type(n := a.shape[0]) is not int:
        return through(extra_ops.searchsorted, _plain(a, None), _plain(v, None), side)

    def precedes(x: Array) -> Array:
        if kind.kind not in "fc":
            return x < v if side == "left" else x <= v
        return ~(x >= v) & (x == x) if side == "left" else (x <= v) | (v != v)  # NaN comes last

    place = xp.zeros(v.shape, int)
    while n > 1:  # bisection, with no branch
        place, n = xp.where(precedes(a[place + n // 2]), place + n // 2, place), n - n // 2
    return place + precedes(a[place]) if n else place[()]


@implements()
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Array:
    bins, side = asarray(bins), "left" if right else "right"
    rises, falls = xp.all(bins[1:] >= bins[:-1]), xp.all(bins[1:] <= bins[:-1])
    place = xp.searchsorted(xp.where(rises, bins, bins[::-1]), x, side)
    return checked(
        xp.where(rises, place, bins.shape[0] - place)[()],
        rises | falls,
        "bins must be monotonically increasing or decreasing",
    )


@implements()
def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> Array:
    x = asarray(x)
    if x.dtype.kind not in "biu" or x.ndim != 1:
        raise (ValueError if x.ndim != 1 else TypeError)(
            f"bincount takes a vector of integers; got {x.dtype} of shape {x.shape}."
        )
    x = checked(x.astype(int), x >= 0, "'list' argument must have no negative elements")
    counts = xp.zeros(xp.max(x, initial=operator.index(minlength) - 1) + 1, int if weights is None else float)
    add_at(counts, x, asarray(1 if weights is None else weights))
    return counts


@implements(order="?")
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    whole = asarray(ar)
    a, at = along(whole, axis)
    rows = xp.moveaxis(a, at, 0)
    n, keys = rows.shape[0], rows.reshape(rows.shape[0], math.prod(rows.shape[1:]))
    order = xp.lexsort(keys.T[::-1]) if keys.shape[1] else xp.arange(n)
    keys = keys[order]
    differs = keys[1:] != keys[:-1]
    if equal_nan and axis is None and a.dtype.kind in "fc":
        differs = differs & ~xp.isnan(keys[:-1])
    fresh = xp.concatenate([xp.ones(order[:1].shape, bool), differs.any(1)])
    starts = xp.flatnonzero(fresh)
    results = [xp.take(a, order[starts], at)] + [order[starts]] * bool(return_index)
    if return_inverse:
        inverse = xp.zeros(n, int)
        inverse[order] = fresh.cumsum() - 1
        results.append(inverse.reshape(whole.shape) if axis is None else inverse)
    if return_counts:
        results.append(xp.concatenate([starts, [n]])[xp.arange(starts.shape[0]) + 1] - starts)
    return tuple(results) if len(results) > 1 else results[0]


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
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Array:
    x, wanted = asarray(element), xp.ravel(test_elements)
    if type(wanted.size) is int and wanted.size <= _FEW or "c" in (x.dtype.kind, wanted.dtype.kind):
        found = xp.any(x[..., None] == wanted, -1)
    else:
        wanted = xp.sort(wanted)
        place = xp.searchsorted(wanted, x)
        found = (place < wanted.size) & (xp.concatenate([wanted, xp.zeros(1, wanted.dtype)])[place] == x)
    return xp.array(~found if invert else found)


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
    return xp.sort(xp.concatenate([xp.setdiff1d(ar1, ar2), xp.setdiff1d(ar2, ar1)]))
