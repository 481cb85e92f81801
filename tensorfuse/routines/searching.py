"""Questions of membership and equality, and counting."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Size, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.routines.front import Front, along, differ, is_known, kind

_FEW = 32  # so many values are quicker to compare with than to search
_LEAST_TABLE = 2**16


def lexsort(xp: Front, keys: Any, axis: int = -1) -> Variable:
    """The stable order by several keys, of which the last counts most."""
    first, *others = list(keys)
    order = argsort(xp, xp.asarray(first), axis)
    for key in others:
        order = xp.take_along_axis(order, argsort(xp, xp.take_along_axis(key, order, axis), axis), axis)
    return order


def argsort(xp: Front, a: Variable, axis: int = -1) -> Variable:
    """Of any dtype. Complex numbers go by their real parts, then by their imaginary ones, with NaN last."""
    if kind(a) == "c":
        return lexsort(xp, [a.imag, a.real, 2 * xp.isnan(a.real) + xp.isnan(a.imag)], axis)
    return xp.argsort(a.astype("int8") if kind(a) == "b" else a, axis)


def unique(
    xp: Front,
    ar: TensorLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,  # False only allows another order
) -> Any:
    """The distinct elements in ascending order; on request their positions, the inverse and their counts."""
    whole = xp.asarray(ar)
    a, at = along(xp, whole, axis)
    n, *rest = xp.lengths(rows := xp.moveaxis(a, at, 0))
    needs_order = bool(rest) or return_index or return_inverse or kind(a) in "bc"
    if rest:
        rows = xp.reshape(rows, (n, math.prod(rest)))
        order = xp.folded(lambda order, key: order[argsort(xp, key[order])], xp.arange(n), rows.T[::-1])
    else:
        order = argsort(xp, rows)
    rows = rows[order] if needs_order else xp.sort(rows)
    differs = xp.not_equal(rows[1:], rows[:-1])
    if rest:
        differs = xp.any(differs, 1)
    elif equal_nan and kind(a) in "fc":
        differs = differs & ~xp.isnan(rows[:-1])
    fresh = xp.concatenate([xp.ones(xp.lengths(rows[:1])[:1], "bool"), differs])
    starts = xp.flatnonzero(fresh)
    results = [xp.take(a, order[starts], at) if needs_order else rows[starts]]
    if return_index:
        results.append(order[starts])
    if return_inverse:
        inverse = xp.written(xp.zeros_like(order), order, xp.cumsum(fresh) - 1)
        results.append(xp.reshape(inverse, xp.lengths(whole)) if axis is None and whole.ndim != 1 else inverse)
    if return_counts:
        results.append(xp.concatenate([starts, [n]])[xp.arange(*xp.lengths(starts)) + 1] - starts)
    return tuple(results) if len(results) > 1 else results[0]


def searchsorted(
    xp: Front, x: TensorLike, v: TensorLike, side: str = "left", sorter: TensorLike | None = None
) -> Variable:
    """Where each of ``v`` would go in the sorted vector ``x``: before its equals, or with "right" after them."""
    table, wanted = xp.asarray(x), xp.asarray(v)
    if side not in ("left", "right"):
        raise ValueError(f"side must be one of 'left', 'right'; got {side!r}.")
    if table.ndim != 1:
        raise ValueError(f"searchsorted searches a vector; got {table.ndim} axes.")
    dtype, (n,) = np.result_type(table.dtype, wanted.dtype), xp.lengths(table)
    table, wanted = (table if sorter is None else xp.take(table, sorter)).astype(dtype), wanted.astype(dtype)
    if not (is_known(n) and n):  # so that there is an element to read
        table = xp.concatenate([table, xp.zeros(1, dtype)])

    def precedes(place: Variable) -> Variable:
        entry = table[place]
        if dtype.kind not in "fc":
            return entry < wanted if side == "left" else entry <= wanted
        return ~(entry >= wanted) & ~xp.isnan(entry) if side == "left" else (entry <= wanted) | xp.isnan(wanted)

    def step(place: Variable, half: Variable) -> Variable:
        return xp.where(precedes(place + half), place + half, place)

    place = xp.folded(step, xp.zeros_like(wanted, "int64"), _halves(xp, n))
    return place + precedes(place) if is_known(n) and n else xp.minimum(place + precedes(place), n)


def _halves(xp: Front, n: Size) -> Variable:
    """The steps of a bisection with no branch: half of what is left each time."""
    if type(n) is int:
        return xp.asarray([-(-n // 2**k) // 2 for k in range(max(n - 1, 0).bit_length())], "int64")
    count = (xp.log(xp.asarray(2 * n + 1, "float64")) / np.log(2)).astype("int64")  # at most one too many
    return -(-n // 2 ** xp.arange(count)) // 2


def isin(
    xp: Front,
    element: TensorLike,
    test_elements: TensorLike,
    invert: bool = False,
    *,
    assume_unique: bool = False,  # these two only choose an algorithm
    kind: str | None = None,
) -> Variable:
    """Whether each element is among the others."""
    x, wanted = xp.asarray(element), xp.ravel(test_elements)
    (n,), dtype = xp.lengths(wanted), np.result_type(x.dtype, wanted.dtype)
    if is_known(n) and n <= _FEW:
        found = xp.any(xp.equal(x[..., None], wanted), -1)
    elif dtype.kind == "c":  # no engine searches those, so equal ones are given one number
        _, numbers = unique(xp, xp.concatenate([wanted, xp.ravel(x)]), return_inverse=True, equal_nan=False)
        flags = xp.written(xp.zeros_like(numbers, "int8"), numbers[:n], np.int8(1))
        found = xp.reshape(flags[numbers[n:]] > 0, xp.lengths(x))
    else:
        x, wanted = (v.astype("int8" if dtype == bool else dtype) for v in (x, wanted))
        ordered = xp.sort(wanted)
        place = xp.searchsorted(ordered, x)
        found = (place < n) & xp.equal(xp.concatenate([ordered, xp.zeros(1, wanted.dtype)])[place], x)
        if type(n) is int and dtype.kind in "iu":
            found = xp.either(*_by_table(xp, x, wanted, max(4 * n, _LEAST_TABLE)), found)
    return xp.asarray(~found if invert else found)


def _by_table(xp: Front, x: Variable, wanted: Variable, size: int) -> tuple[Variable, Variable]:
    """Whether so many flags span the integers that are wanted; and if they do, which of ``x`` are among them."""
    low, high = xp.min(wanted), xp.max(wanted)
    span, ours, theirs = (y.astype("int64") - low.astype("int64") for y in (high, x, wanted))  # they may wrap around
    flags = xp.written(xp.zeros(size, "int8"), xp.clip(theirs, 0, size - 1), np.int8(1))
    return (span >= 0) & (span < size), (x >= low) & (x <= high) & (flags[xp.clip(ours, 0, size - 1)] > 0)


def digitize(xp: Front, x: TensorLike, bins: TensorLike, right: bool = False) -> Variable:
    """The number of the bin that each value falls in. ``bins`` may rise or fall."""
    edges = xp.asarray(bins)
    rises, falls = xp.all(edges[1:] >= edges[:-1]), xp.all(edges[1:] <= edges[:-1])
    place = xp.searchsorted(xp.where(rises, edges, edges[::-1]), x, side="left" if right else "right")
    place = xp.where(rises, place, xp.lengths(edges)[0] - place)[()]
    return xp.checked(place, rises | falls, "bins must be monotonically increasing or decreasing")


def bincount(xp: Front, x: TensorLike, weights: TensorLike | None = None, minlength: Size = 0) -> Variable:
    """How often each of 0, 1, ... occurs, or the total of its ``weights``."""
    a, w = xp.asarray(x), xp.asarray(np.int64(1) if weights is None else weights)
    if kind(a) not in "biu" or a.ndim != 1:
        error = TypeError if a.ndim == 1 else ValueError
        raise error(f"bincount takes a vector of integers; got {a.dtype} with {a.ndim} axes.")
    a = xp.checked(a.astype("int64"), a >= 0, "'list' argument must have no negative elements")
    length = xp.max(xp.concatenate([a + 1, xp.asarray([minlength or 0], "int64")]))
    dtype = w.dtype if weights is None else xp.widened(xp.inexact(w), "float64")
    return xp.written(xp.zeros([length], dtype), a, w, add=True)


def isclose(
    xp: Front, a: TensorLike, b: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Variable:
    """``|a - b| <= atol + rtol * |b|``. An infinity is close only to itself."""
    x, y = xp.operand(a), xp.operand(b)
    y = y if kind(y) in "fc" else y * 1.0
    close = xp.less_equal(abs(x - y), atol + rtol * abs(y)) & xp.isfinite(y) | xp.equal(x, y)
    return close | xp.isnan(x) & xp.isnan(y) if equal_nan else close


def allclose(
    xp: Front, a: TensorLike, b: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Variable:
    """Whether ``isclose`` holds for every element."""
    return xp.all(isclose(xp, a, b, rtol, atol, equal_nan))


def array_equal(xp: Front, a1: TensorLike, a2: TensorLike, equal_nan: bool = False) -> Variable:
    """A boolean scalar: whether the shapes and all the elements are equal."""
    a, b = xp.asarray(a1), xp.asarray(a2)
    ours, theirs = xp.lengths(a), xp.lengths(b)
    if a.ndim != b.ndim or any(map(differ, ours, theirs)):
        return xp.asarray(np.False_)[()]
    fits = None
    if not is_known(*ours, *theirs):
        fits, n = xp.all(xp.equal(xp.asarray(ours), xp.asarray(theirs))), xp.minimum(a.size, b.size)
        a, b = xp.ravel(a)[:n], xp.ravel(b)[:n]
    same = xp.all(xp.equal(a, b) | xp.isnan(a) & xp.isnan(b) if equal_nan else xp.equal(a, b))
    return same if fits is None else same & fits
