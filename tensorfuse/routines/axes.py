"""Adding, moving, mirroring and splitting axes. Of traced arrays, these give views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Axes, ShapeLike, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.routines.front import ALL, Front


def swapaxes(xp: Front, y: TensorLike, axis1: int, axis2: int) -> Variable:
    """Two axes exchanged."""
    a = xp.asarray(y)
    (i,), (j,) = xp.axes(a, axis1), xp.axes(a, axis2)
    return xp.transpose(a, [j if axis == i else i if axis == j else axis for axis in range(a.ndim)])


def matrix_transpose(xp: Front, x: TensorLike) -> Variable:
    """The last two axes exchanged."""
    return swapaxes(xp, x, -1, -2)


def moveaxis(xp: Front, a: TensorLike, source: Axes, destination: Axes) -> Variable:
    """The axes ``source`` at the places ``destination``; the others keep their order."""
    x = xp.asarray(a)
    old, places = xp.axes(x, source), xp.axes(x, destination)
    if len(old) != len(places):
        raise ValueError(f"source and destination must name equally many axes; got {source!r} and {destination!r}.")
    moved, others = dict(zip(places, old, strict=True)), (axis for axis in range(x.ndim) if axis not in old)
    return xp.transpose(x, [moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])


def rollaxis(xp: Front, a: TensorLike, axis: int, start: int = 0) -> Variable:
    """One axis moved to stand before ``start``."""
    x = xp.asarray(a)
    (axis,), (start,) = xp.axes(x, axis), xp.axes(x, start + x.ndim if start < 0 else start, x.ndim + 1)
    return moveaxis(xp, x, axis, start - 1 if axis < start else start)


def expand_dims(xp: Front, a: TensorLike, axis: Axes) -> Variable:
    """New broadcastable axes, at these places in the result."""
    x = xp.asarray(a)
    rank = x.ndim + (len(axis) if isinstance(axis, (tuple, list)) else 1)
    new = xp.axes(x, axis, rank)
    return x[tuple(None if i in new else ALL for i in range(rank)) or ...]


def flip(xp: Front, m: TensorLike, axis: Axes = None) -> Variable:
    """The elements in reverse order along ``axis``; by default along all."""
    x = xp.asarray(m)
    axes = xp.axes(x, axis)
    return x[tuple(slice(None, None, -1) if i in axes else ALL for i in range(x.ndim))]


def fliplr(xp: Front, m: TensorLike) -> Variable:
    """The second axis reversed."""
    return flip(xp, m, 1)


def flipud(xp: Front, m: TensorLike) -> Variable:
    """The first axis reversed."""
    return flip(xp, m, 0)


def rot90(xp: Front, m: TensorLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Variable:
    """Turned by quarter turns, from the first of two axes towards the second."""
    x = xp.asarray(m)
    first, other = xp.axes(x, axes)
    turned = flip(xp, x, [(), (other,), (first, other), (first,)][k % 4])
    return swapaxes(xp, turned, first, other) if k % 2 else turned


def _at_least(xp: Front, keys: Sequence[object], arrays: Sequence[TensorLike]) -> Any:
    """``keys`` has the index that adds the axes, for each rank that is too low."""
    results = tuple(a[keys[a.ndim]] if a.ndim < len(keys) else a for a in map(xp.asarray, arrays))
    return results[0] if len(results) == 1 else results


def atleast_1d(xp: Front, *arys: TensorLike) -> Any:
    """Each operand, with an axis added if it has none."""
    return _at_least(xp, [None], arys)


def atleast_2d(xp: Front, *arys: TensorLike) -> Any:
    """Each operand, with leading axes added until it has two."""
    return _at_least(xp, [(None, None), None], arys)


def atleast_3d(xp: Front, *arys: TensorLike) -> Any:
    """Each operand with at least three axes, placed as NumPy places them."""
    return _at_least(xp, [(None, None, None), (None, ALL, None), (ALL, ALL, None)], arys)


def _pieces(xp: Front, ary: TensorLike, where: Any, axis: int, equal: bool) -> list[Variable]:
    a = xp.asarray(ary)
    (axis,) = xp.axes(a, axis)
    if isinstance(where, Variable) and not where.ndim:
        raise TypeError(f"The number of pieces must be a Python int; got {where}. To cut there, pass [{where}].")
    if np.iterable(where):
        cuts = list(where)
    elif (count := int(where)) > 0:
        n = xp.lengths(a)[axis]
        each, spare = n // count, n % count
        if equal:
            message = f"The axis does not split into {count} equal pieces. Use array_split."
            each = xp.checked(xp.asarray(each, "int64"), xp.equal(spare, 0), message)
            cuts = [each * i for i in range(1, count)]
        else:
            cuts = [each * i + xp.minimum(xp.asarray(spare, "int64"), i) for i in range(1, count)]
    else:
        raise ValueError(f"The number of pieces must be larger than 0; got {count}.")
    return [a[(*[ALL] * axis, slice(i, j))] for i, j in zip([None, *cuts], [*cuts, None], strict=True)]


def array_split(xp: Front, ary: TensorLike, indices_or_sections: ShapeLike, axis: int = 0) -> list[Variable]:
    """Parts along an axis, by count or at positions. Their lengths may differ by one."""
    return _pieces(xp, ary, indices_or_sections, axis, False)


def split(xp: Front, ary: TensorLike, indices_or_sections: ShapeLike, axis: int = 0) -> list[Variable]:
    """So many equal parts along an axis, or the parts between positions."""
    return _pieces(xp, ary, indices_or_sections, axis, True)


def hsplit(xp: Front, ary: TensorLike, indices_or_sections: ShapeLike) -> list[Variable]:
    """``split`` along the columns."""
    return split(xp, ary, indices_or_sections, 1 if xp.asarray(ary).ndim > 1 else 0)


def vsplit(xp: Front, ary: TensorLike, indices_or_sections: ShapeLike) -> list[Variable]:
    """``split`` along the rows."""
    if (rank := xp.asarray(ary).ndim) < 2:
        raise ValueError(f"vsplit only works on arrays of 2 or more dimensions; got {rank}. Use split.")
    return split(xp, ary, indices_or_sections, 0)


def dsplit(xp: Front, ary: TensorLike, indices_or_sections: ShapeLike) -> list[Variable]:
    """``split`` along the third axis."""
    return split(xp, ary, indices_or_sections, 2)
