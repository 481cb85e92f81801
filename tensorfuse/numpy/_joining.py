"""Arrays made of other arrays' elements: joined, repeated, padded, or with some taken out."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorfuse.numpy._composites import along, traced
from tensorfuse.numpy._core import layout
from tensorfuse.numpy._core.array import Array, ArrayLike, Length, Shape, new
from tensorfuse.numpy._core.lengths import fix
from tensorfuse.numpy._core.lifting import through
from tensorfuse.numpy._core.numbers import Number, is_symbolic
from tensorfuse.numpy._core.operands import (
    as_length,
    as_shape,
    asarray,
    differ,
    in_dtype,
    is_array,
    is_one,
    is_static,
    is_traced,
    known,
    leaves,
    one_axis,
    operand,
    result_type,
    size_of,
    sizes,
    unwrapped,
)
from tensorfuse.numpy._core.table import by_numpy, implements, xp
from tensorfuse.ops.index import concat
from tensorfuse.ops.primitive import Size
from tensorfuse.routines import joining
from tensorfuse.tensor import arrays as spellings
from tensorfuse.tensor import extra_ops, padding, shapes


def _sequence(arrays: Any) -> list[Any]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError('arrays to stack must be passed as a "sequence" type such as list or tuple.')
    if not len(arrays):
        raise ValueError("need at least one array to concatenate")
    return list(arrays)


def _is_stack(arrays: object) -> bool:
    """Whether the parts are the rows of one array, as those of a list that a traced loop has filled are."""
    return type(arrays) is Array and arrays.ndim > 0 and not (type(n := arrays.shape[0]) is int and n == 0)


def _joins(routine: Callable[..., object], padded: Callable[[Array], Array], axis: int, *aliases: str) -> None:
    """``padded`` gives a stack's rows the axes that the routine gives each part."""

    def function(tup: Any, **options: object) -> object:
        if not _is_stack(tup):
            return traced(routine)(tup, **options)
        rows = padded(tup)
        return concatenate(rows, min(axis, rows.ndim - 2), **options)  # type: ignore[arg-type]

    function.__name__ = routine.__name__
    implements(*aliases, order="own")(function)


def _with_axes(a: Array, *places: tuple[int, ...]) -> Array:
    """``places`` are where the new axes go for rows of rank 0, 1 and so on."""
    return xp.expand_dims(a, places[a.ndim - 1]) if a.ndim <= len(places) else a


_joins(joining.hstack, lambda a: _with_axes(a, (1,)), 1)
_joins(joining.vstack, lambda a: _with_axes(a, (1, 2), (1,)), 0, "row_stack")
_joins(joining.dstack, lambda a: _with_axes(a, (1, 2, 3), (1, 3), (3,)), 2)
_joins(joining.column_stack, lambda a: _with_axes(a, (1, 2), (2,)), 1)


@implements("concat", order="own")
def concatenate(
    arrays: Any, /, axis: int | None = 0, out: None = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Array:
    if _is_stack(arrays) and arrays.ndim > 1 and dtype is None:
        if axis is None:
            return arrays.flatten()
        axis, shape = one_axis(axis, arrays.ndim - 1), list(arrays.shape[1:])
        shape[axis] *= arrays.shape[0]
        return xp.moveaxis(arrays, 0, axis).copy().reshape(shape)
    parts = [operand(x) for x in _sequence(arrays)]
    kind = result_type(*parts) if dtype is None else np.dtype(dtype)
    if axis is None:
        parts, axis = [xp.ravel(x) for x in parts], 0
    if not all(x.ndim for x in parts):
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    first, axis = parts[0], one_axis(axis, parts[0].ndim)
    shape = list(first.shape)
    for x in parts:
        if x.ndim != first.ndim or any(
            differ(m, n) for i, (m, n) in enumerate(zip(shape, x.shape, strict=True)) if i != axis
        ):
            raise ValueError(
                "all the input array dimensions except for the concatenation axis must match exactly; "
                f"got the shapes {first.shape} and {x.shape} for axis {axis}"
            )
        if dtype is not None and not np.can_cast(x.dtype, kind, casting):
            raise TypeError(f"Cannot cast array data from {x.dtype!r} to {kind!r} according to the rule '{casting}'")
        shape = [n if is_static([n]) else m for m, n in zip(shape, x.shape, strict=True)]
    shape[axis] = sum((x.shape[axis] for x in parts[1:]), first.shape[axis])
    strides: Any = True
    if not all(layout.is_row_major(x.shape, x._strides) for x in parts):
        strides = _joined_order(parts, axis, tuple(shape))
    return new(concat([in_dtype(x, kind) for x in parts], axis), tuple(shape), strides)


def _joined_order(parts: Sequence[Array], axis: int, shape: Shape) -> layout.Strides:
    if any(x._strides is None or 0 in layout.nominal(x.shape) for x in parts):
        return None
    small = np.concatenate([layout.miniature(x.shape, x._strides or ()) for x in parts], axis)
    return layout.dense(shape, layout.order_of(small.strides))


@implements(order="own")
def stack(arrays: Any, axis: int = 0, out: None = None, **options: Any) -> Array:
    if _is_stack(arrays) and not options:
        return xp.moveaxis(arrays, 0, one_axis(axis, arrays.ndim)).copy()
    parts = [asarray(x) for x in _sequence(arrays)]
    if any(x.ndim != parts[0].ndim or any(map(differ, x.shape, parts[0].shape)) for x in parts):
        raise ValueError(
            f"all input arrays must have the same shape; got {list(dict.fromkeys(str(x.shape) for x in parts))}"
        )
    return xp.concatenate([xp.expand_dims(x, axis) for x in parts], axis, **options)


@implements()
def block(arrays: Any) -> Array:
    def arrays_in(item: Any) -> Any:
        if isinstance(item, tuple):
            raise TypeError("Only lists can be used to arrange blocks; got a tuple.")
        return [arrays_in(part) for part in item] if isinstance(item, list) else asarray(item)

    return xp.copy(through(spellings.block, arrays_in(arrays)))


@implements(order="A")
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Array:
    a, axis = along(arr, axis)
    n, y = operator.index(a.shape[axis]), asarray(values).astype(a.dtype)
    places = asarray(np.arange(n + 1)[unwrapped(obj)] if type(obj) is slice else obj)
    places = xp.flatnonzero(places) if places.dtype == bool else places.astype(int)
    single = places.size == 1
    y = xp.array(y, ndmin=a.ndim)
    y = xp.moveaxis(y, 0, axis) if not places.ndim else y
    count = y.shape[axis] if single else len(places)
    y = xp.broadcast_to(y, (*a.shape[:axis], count, *a.shape[axis + 1 :]))
    if single and places._concrete and -n <= (place := places._known.item()) <= n:
        before, after = xp.split(a, [place], axis)
        return xp.concatenate([before, y, after], axis)
    places = xp.arange(n + 1)[xp.broadcast_to(xp.where(places < 0, places - 1, places).ravel(), count)]
    if count == 1 and n:
        return _with_slice(a, y, places[0], axis)
    order = xp.arange(n + count)
    if single and count:
        order = xp.where(order < places[0] + count, order + (order >= places[0]) * (n - places[0]), order - count)
    else:
        ranks, is_new = xp.argsort(places, kind="stable"), xp.zeros(n + count, bool)
        is_new[homes := places[ranks] + xp.arange(count)] = True
        order = order - xp.cumsum(is_new)
        order[homes] = n + ranks
    return xp.take(xp.concatenate([a, y], axis), order, axis)


def _with_slice(a: Array, y: Array, place: Array, axis: int) -> Array:
    """``a``, which is not empty along the axis, with one more slice."""
    first, ahead, behind, last = (
        a[(slice(None),) * axis + (slice(*ends),)] for ends in ((1,), (1, None), (-1,), (-1, None))
    )
    k = xp.arange(1, a.shape[axis])[(..., *[None] * (a.ndim - axis - 1))]
    middle = xp.where(k < place, ahead, xp.where(k == place, y, behind))
    return xp.concatenate([xp.where(place == 0, y, first), middle, xp.where(place == a.shape[axis], y, last)], axis)


@implements()
def resize(a: ArrayLike, new_shape: Any) -> Array:
    flat, shape = xp.ravel(a), as_shape(new_shape)
    if not flat.size or not math.prod(shape):
        return xp.zeros(shape, flat.dtype)
    return xp.tile(flat, -(-math.prod(shape) // flat.size))[: math.prod(shape)].reshape(shape)


def _lengths(shape: list[Length], counts: Shape) -> Shape:
    if any(type(n) is int and n < 0 for n in counts):
        raise ValueError(f"negative dimensions are not allowed; got the counts {counts}")
    return tuple(shape)


@implements()
def tile(A: ArrayLike, reps: Any) -> Array:  # noqa: N803
    a, counts = xp.array(A, ndmin=len(as_shape(reps))), as_shape(reps)
    pairs = zip((1,) * (a.ndim - len(counts)) + counts, a.shape, strict=True)
    shape = _lengths([n if is_one(k) else k * n for k, n in pairs], counts)
    return new(shapes.tile(a._value, sizes(counts)), shape, scalar=False)


@implements()
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Array:
    (a, axis), counts = along(a, axis), asarray(repeats)
    fix([counts])
    if counts.dtype.kind not in "biu" and counts.size:
        raise TypeError(f"repeats must be integers; got {counts.dtype}.")
    if is_symbolic(repeats) and counts.dtype.kind in "iu":
        n = as_length(repeats)
    elif not counts._concrete:
        return through(extra_ops.repeat, a, counts.astype(int), axis)
    elif counts.size != 1:
        return xp.take(a, np.repeat(np.arange(a.shape[axis]), counts._known), axis)
    else:
        n = int(counts._known.item())
    shape = _lengths([*a.shape[:axis], a.shape[axis] * n, *a.shape[axis + 1 :]], (n,))
    return new(extra_ops.repeat(a._value, size_of(n), axis), shape)


@implements(order="own")
def roll(a: ArrayLike, shift: Any, axis: Any = None) -> Array:
    a = asarray(a)
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    steps, axes = (list(x) if np.ndim(x) else [x] for x in (shift, axis))
    count = np.broadcast_shapes((len(steps),), (len(axes),))[0]
    steps = [in_dtype(operand(step), np.dtype(int)) for step in (steps * count)[:count]]
    if not count:
        return a.copy("K")
    rolled = shapes.roll(a._value, steps, [one_axis(i, a.ndim) for i in (axes * count)[:count]])
    return new(rolled, a.shape, a._strides and layout.dense(a.shape, layout.order_of(a._strides)))


@implements(order="A")
def pad(array: ArrayLike, pad_width: Any, mode: str | Callable[..., Any] = "constant", **kwargs: Any) -> Array:
    a = asarray(array)
    if isinstance(pad_width, dict):
        pad_width = [
            np.broadcast_to(pad_width[i] if i in pad_width else pad_width.get(i - a.ndim, 0), 2) for i in range(a.ndim)
        ]
    options = {key: _nested(x) if key.endswith("values") else unwrapped(x) for key, x in kwargs.items()}
    return through(padding.pad, a, _widths(pad_width, a.ndim), mode, **options)


def _widths(pad_width: Any, rank: int) -> list[list[Size]]:
    flat = list(leaves(pad_width))
    if not (any(map(is_symbolic, flat)) and all(n.__class__ is int and not is_array(n) and n >= 0 for n in flat)):
        return np.broadcast_to(known(asarray(pad_width), "as the widths of pad"), (rank, 2)).tolist()
    places = np.broadcast_to(np.arange(len(flat)).reshape(asarray(pad_width).shape), (rank, 2))
    return [[size_of(n) if is_symbolic(n := flat[k]) else int(n) for k in pair] for pair in places]


def _nested(x: Any) -> Any:
    if isinstance(x, (list, tuple)) or np.ndim(x):
        return [_nested(item) for item in x]
    return asarray(x) if is_traced(x) or type(x) is Number else unwrapped(x)


def _spaced(part: slice) -> object:
    """A slice in ``r_``. An imaginary step counts the points."""
    start, step = (0 if part.start is None else part.start), (1 if part.step is None else part.step)
    if not any(map(is_traced, (start, part.stop, step))):
        return np.r_[unwrapped(part)]
    if isinstance(step, complex):
        return xp.linspace(start, part.stop, int(abs(step)))
    return xp.arange(start, part.stop, step)


class _Concatenator:
    """``r_`` or ``c_``."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getitem__(self, key: Any) -> Array:
        items = list(key) if isinstance(key, tuple) else [key]
        bounds = [(x.start, x.stop, x.step) for x in items if type(x) is slice]
        if not any(is_traced(x) or type(x) is Number for x in leaves([*items, *bounds])):
            return by_numpy(getattr(np, self._name).__getitem__, [key], {})
        axis, ndmin, place = (0, 1, -1) if self._name == "r_" else (-1, 2, 0)
        if isinstance(items[0], str):
            given = [int(word) for word in items.pop(0).split(",")]
            axis, ndmin, place = [*given, *(axis, ndmin, place)[len(given) :]]
        parts = [operand(_spaced(x) if type(x) is slice else x) for x in items]
        kind, padded = result_type(*parts), []
        for x in parts:
            spare = max(ndmin - x.ndim, 0)
            first = min(place if place >= 0 else place + spare + 1, spare)
            padded.append(xp.array(x, kind)[(*[None] * first, ..., *[None] * (spare - first))])
        return xp.concatenate(padded, axis)


class _Grid:
    """``mgrid`` or ``ogrid``."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getitem__(self, key: Any) -> Any:
        return by_numpy(getattr(np, self._name).__getitem__, [key], {})


INDEXED = {"r_": _Concatenator("r_"), "c_": _Concatenator("c_"), "mgrid": _Grid("mgrid"), "ogrid": _Grid("ogrid")}
