"""Arrays made of other arrays' elements, and grids of positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorfuse.graph.hints import DTypeLike, Size, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.routines.front import ALL, Front, along, kind


def hstack(xp: Front, tup: Sequence[TensorLike], **options: object) -> Variable:
    """Join along the second axis, or vectors end to end."""
    parts = [xp.atleast_1d(x) for x in tup]
    return xp.concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0, **options)


def vstack(xp: Front, tup: Sequence[TensorLike], **options: object) -> Variable:
    """Join along the first axis; vectors become rows."""
    return xp.concatenate([xp.atleast_2d(x) for x in tup], 0, **options)


def dstack(xp: Front, tup: Sequence[TensorLike]) -> Variable:
    """Join along the third axis, which is added where it is missing."""
    return xp.concatenate([xp.atleast_3d(x) for x in tup], 2)


def column_stack(xp: Front, tup: Sequence[TensorLike]) -> Variable:
    """Vectors as the columns of a matrix; matrices are joined as they are."""
    return xp.concatenate([x if x.ndim > 1 else xp.atleast_1d(x)[:, None] for x in map(xp.asarray, tup)], 1)


def append(xp: Front, arr: TensorLike, values: TensorLike, axis: int | None = None) -> Variable:
    """The values after the array, along ``axis``; with none, both flattened."""
    return xp.concatenate([xp.asarray(arr), xp.asarray(values)], axis)


def delete(xp: Front, arr: TensorLike, obj: TensorLike | slice, axis: int | None = None) -> Variable:
    """Without the slices along an axis that ``obj`` indexes."""
    a, axis = along(xp, arr, axis)
    n = xp.lengths(a)[axis]
    if not isinstance(obj, (slice, list, tuple)) and not xp.asarray(obj).ndim:  # the length depends on no value
        is_before = (xp.arange(n - 1) < xp.arange(n)[obj])[(ALL, *[None] * (a.ndim - axis - 1))]
        return xp.where(is_before, a[(ALL,) * axis + (slice(-1),)], a[(ALL,) * axis + (slice(1, None),)])
    kept = xp.written(xp.ones([n], "int8"), list(obj) if isinstance(obj, tuple) else obj, 0)
    return xp.take(a, xp.flatnonzero(kept), axis)


def diagflat(xp: Front, v: TensorLike, k: Size = 0) -> Variable:
    """A matrix with the flattened operand on a diagonal."""
    return xp.diag(xp.ravel(v), k)


def identity(xp: Front, n: Size, dtype: DTypeLike = None) -> Variable:
    """The square matrix with ones on its diagonal."""
    return xp.eye(n, dtype=dtype)


def linspace(
    xp: Front,
    start: TensorLike,
    stop: TensorLike,
    num: Size = 50,
    endpoint: bool = True,
    *,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Any:
    """``num`` evenly spaced values, along a new axis."""
    working = xp.inexact(start, stop)
    first, last = xp.asarray(start, working), xp.asarray(stop, working)
    index = xp.checked(xp.arange(num), xp.greater_equal(num, 0), "The number of samples must be non-negative.")
    index, steps = index[(ALL, *[None] * max(first.ndim, last.ndim))], num - 1 if endpoint else num
    step = (last - first) / xp.maximum(steps, 1).astype(working)
    y = index.astype(working) * step + first
    if endpoint:
        y = xp.where(xp.equal(index, xp.maximum(steps, 1)), last, y)
    y = xp.moveaxis(y, 0, axis)
    if dtype is not None:
        y = (xp.floor(y) if np.dtype(dtype).kind in "iu" else y).astype(dtype)
    return (y, xp.where(xp.greater(steps, 0), step, np.nan)[()]) if retstep else y


def logspace(
    xp: Front,
    start: TensorLike,
    stop: TensorLike,
    num: Size = 50,
    endpoint: bool = True,
    base: TensorLike = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Variable:
    """Powers of ``base`` with evenly spaced exponents."""
    if xp.operand(base).ndim:
        start, stop, base = xp.broadcast_arrays(start, stop, base)
        base = xp.expand_dims(base, axis)
    exponents = xp.linspace(start, stop, num, endpoint, axis=axis)
    y = xp.power(xp.asarray(base, xp.widened(exponents.dtype, base)), exponents)
    return y if dtype is None else y.astype(dtype)


def meshgrid(
    xp: Front, *xi: TensorLike, sparse: bool = False, indexing: str = "xy", copy: bool = True
) -> list[Variable]:
    """The coordinates of every point of a grid, from those along each axis."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be one of 'xy', 'ij'; got {indexing!r}.")
    order = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    vectors = [x if x.ndim == 1 else xp.ravel(x) for x in map(xp.asarray, xi)]
    grids = [v[tuple(ALL if i == k else None for i in order)] for k, v in enumerate(vectors)]
    if not sparse and len(xi) > 1:
        grids = [xp.broadcast_to(grid, [xp.lengths(vectors[i])[0] for i in order]) for grid in grids]
    return [xp.copy(grid, order="C") for grid in grids] if copy else grids


def select(
    xp: Front, condlist: Sequence[TensorLike], choicelist: Sequence[TensorLike], default: TensorLike = 0
) -> Variable:
    """At each position the choice of the first condition that holds."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"Expected as many choices as conditions; got {len(choicelist)} and {len(condlist)}.")
    dtype: Any = xp.result_type(*map(xp.operand, (*choicelist, default)))
    result = xp.asarray(default, dtype)
    for condition, choice in zip(map(xp.asarray, list(condlist)[::-1]), list(choicelist)[::-1], strict=True):
        if kind(condition) != "b":
            raise TypeError(f"The conditions of select must be booleans; got {condition.dtype}. Compare with zero.")
        result = xp.where(condition, choice, result)
    return result


def by_mode(xp: Front, index: Variable, n: Size, mode: str) -> Variable:
    """Integer indices into an axis of length ``n``, with those outside it wrapped, clipped, or left to raise."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be one of 'raise', 'wrap', 'clip'; got {mode!r}.")
    if mode == "raise":
        return index
    index = xp.asarray(index, "int64")
    return xp.asarray(index % xp.maximum(n, 1) if mode == "wrap" else xp.minimum(xp.maximum(index, 0), n - 1))


def lines(xp: Front, a: Variable, indices: TensorLike, axis: int) -> tuple[Variable, ...]:
    """The key that reads, for each line of ``a`` along the axis, what the matching line of ``indices`` names."""
    index = xp.asarray(indices)
    if kind(index) not in "iu":
        raise IndexError(f"The indices must be integers; got {index.dtype}. Cast them with .astype('int64').")
    if index.ndim != a.ndim:
        raise ValueError(f"The array and its indices must have the same rank; got {a.ndim} and {index.ndim}.")
    grids = [xp.arange(n)[(ALL, *[None] * (a.ndim - 1 - i))] for i, n in enumerate(xp.lengths(a))]
    return (*grids[:axis], index, *grids[axis + 1 :])


def take_along_axis(xp: Front, arr: TensorLike, indices: TensorLike, axis: int | None = -1) -> Variable:
    """For each line along ``axis``, the elements that the matching line of ``indices`` names."""
    a, axis = along(xp, arr, axis)
    return a[lines(xp, a, indices, axis)]
