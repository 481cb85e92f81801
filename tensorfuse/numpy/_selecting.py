"""Choosing elements by condition or by index, and writing them so."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorfuse.numpy._core.array import Array, ArrayLike, Masked, new
from tensorfuse.numpy._core.operands import (
    aligned,
    as_shape,
    asarray,
    broadcast_shapes,
    kept_order,
    one_axis,
    operand,
    result_type,
)
from tensorfuse.numpy._core.table import by_numpy, destination, fill, implements, xp
from tensorfuse.numpy._creation import columns_past_rows
from tensorfuse.numpy._indexing import selected
from tensorfuse.numpy._joining import along
from tensorfuse.numpy._ufuncs import on_wholes
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E

writes = implements(always=True)
_ALL = slice(None)


def checked(a: Array, valid: ArrayLike, message: str, error: type[Exception] = ValueError) -> Array:
    """``a``, unless the function meets values for which NumPy raises this error."""
    if not (valid := asarray(valid))._concrete:
        return new(Check(error.__name__, message)(a._value, valid._value), a.shape, a._strides, a._scalar)
    if not valid._known.all():
        raise error(message)
    return a


@implements(always=True)
def where(condition: ArrayLike, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return xp.nonzero(condition)
    if x is None or y is None:
        raise ValueError("either both or neither of x and y should be given")
    arrays = [asarray(condition), operand(x), operand(y)]
    if all(a._concrete for a in arrays):
        numbers = all(a.dtype.kind in "biufc" for a in arrays)
        return by_numpy(
            np.where,
            [arrays[0], *(a._known.astype(result_type(*arrays[1:])) if numbers else a for a in arrays[1:])],
            {},
        )
    kind, shape = result_type(*arrays[1:]), broadcast_shapes(*(a.shape for a in arrays))
    value = E.switch(*(aligned(a, shape, d) for a, d in zip(arrays, (np.dtype(bool), kind, kind), strict=True)))
    result = new(value, shape, kept_order(arrays, shape), scalar=False)
    if found := on_wholes(arrays, shape):
        result._masked = Masked(where(*found[1]), found[0])
    return result


@implements()
def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("list of cases must be same length as list of conditions, and not empty")
    result = xp.array(default, result_type(*map(operand, (*choicelist, default))))
    for condition, choice in zip(list(condlist)[::-1], list(choicelist)[::-1], strict=True):
        if asarray(condition).dtype != bool:
            raise TypeError("invalid entry in condlist: should be boolean ndarray")
        result = where(condition, choice, result)
    return result


@writes
def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    x = xp.array(x)
    single = np.isscalar(condlist) or x.ndim and not isinstance(condlist[0], (list, np.ndarray))
    conditions = [asarray(c).astype(bool) for c in ([condlist] if single else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~xp.any(xp.stack(conditions), 0))
    if len(funclist) != len(conditions):
        raise ValueError(f"with {len(conditions)} condition(s), as many functions or one more are expected")
    y = xp.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        y[condition] = piece(x[condition], *args, **kw) if callable(piece) else piece
    return y


@implements(order="own")
def clip(
    a: ArrayLike, a_min: Any = None, a_max: Any = None, out: None = None, *, min: Any = None, max: Any = None
) -> Array:
    y = asarray(a)
    for bound, limit, side in (
        (min if a_min is None else a_min, xp.maximum, 0),
        (max if a_max is None else a_max, xp.minimum, 1),
    ):
        if (
            type(bound) is int
            and y.dtype.kind in "iu"
            and (bound >= np.iinfo(y.dtype).max if side else bound <= np.iinfo(y.dtype).min)
        ):
            continue
        y = y if bound is None else limit(y, bound)
    return xp.copy(y)[()] if not y.ndim else xp.copy(y)


def _by_mode(indices: ArrayLike, n: Any, mode: str) -> Array:
    index = asarray(np.zeros(0, int) if isinstance(indices, (list, tuple)) and not indices else indices)
    if index.dtype.kind not in "biu":
        raise TypeError(f"Cannot cast array data from {index.dtype!r} to dtype('int64') according to the rule 'safe'")
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip'; got {mode!r}.")
    index = xp.asarray(index, int)
    return index if mode == "raise" else xp.asarray(index % n if mode == "wrap" else xp.clip(index, 0, n - 1))


@implements(order="own")
def take(a: ArrayLike, indices: ArrayLike, axis: int | None = None, out: None = None, mode: str = "raise") -> Array:
    a, axis = along(a, axis)
    y = asarray(a[(*[_ALL] * axis, _by_mode(indices, a.shape[axis], mode))])
    return xp.copy(y, "C") if y.ndim else y


def _lines(a: Array, indices: ArrayLike, axis: int) -> tuple[Array, ...]:
    index = asarray(indices)
    if index.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if index.ndim != a.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    grids = [xp.arange(n)[(..., *[None] * (a.ndim - 1 - i))] for i, n in enumerate(a.shape)]
    return (*grids[:axis], index, *grids[axis + 1 :])


@implements()
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Array:
    a, axis = along(arr, axis)
    return a[_lines(a, indices, axis)]


@writes
def put_along_axis(arr: Array, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    a = destination(arr, "put_along_axis")
    if axis is None:
        return put(a, indices, xp.broadcast_to(values, asarray(indices).shape))
    a[_lines(a, indices, one_axis(axis, a.ndim))] = values


def set_flat(a: Array, key: Any, values: Any) -> None:
    """``a.flat[key] = values``, which repeats the values if they are too few."""
    flat, y = xp.copy(a, "C").reshape(-1), xp.ravel(xp.array(values, a.dtype))
    if y.size:
        flat[key] = y[0] if y.size == 1 else xp.resize(y, np.shape(flat[key]))
        a[...] = flat.reshape(a.shape)


@writes
def put(a: Array, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    set_flat(a := destination(a, "put"), _by_mode(ind, a.size, mode).ravel(), v)


@writes
def putmask(a: Array, /, mask: ArrayLike, values: ArrayLike) -> None:
    a = destination(a, "putmask")
    a[...] = where(xp.reshape(mask, a.shape), xp.resize(xp.array(values, a.dtype), a.shape), a)


@writes
def place(arr: Array, mask: ArrayLike, vals: ArrayLike) -> None:
    a, y = destination(arr, "place"), xp.ravel(vals)
    if not y.size:
        raise ValueError("Cannot insert from an empty array!")
    chosen = xp.ravel(mask).astype(bool)
    a[...] = where(chosen, y.astype(a.dtype)[(chosen.cumsum() - 1) % y.size], a.ravel()).reshape(a.shape)


@writes
def copyto(dst: Array, src: ArrayLike, casting: Any = "same_kind", where: Any = True) -> None:
    a, y = destination(dst, "copyto"), operand(src)
    if not np.can_cast(result_type(a, y) if y._weak else y.dtype, a.dtype, casting):
        raise TypeError(f"Cannot cast array data from {y.dtype!r} to {a.dtype!r} according to the rule '{casting}'")
    a[...] = y if where is True else xp.where(where, xp.array(y, a.dtype), a)


@writes
def fill_diagonal(a: Array, val: ArrayLike, wrap: bool = False) -> None:
    a = destination(a, "fill_diagonal")
    if a.ndim < 2 or a.ndim > 2 and len(set(a.shape)) > 1:
        raise ValueError(f"array must be at least 2-d, and above that have equal lengths; got {a.shape}")
    if a.ndim == 2 and not asarray(val).ndim and not wrap:
        return fill(a, xp.where(columns_past_rows(a) == 0, xp.array(val, a.dtype), a))
    step = sum(a.shape[-1] ** i for i in range(a.ndim))
    set_flat(a, np.arange(0, a.size if wrap or a.ndim > 2 else min(a.size, a.shape[1] ** 2), step), val)


@implements()
def choose(a: ArrayLike, choices: Any, out: None = None, mode: str = "raise") -> Array:
    kind = result_type(*map(operand, choices))
    index, *options = xp.broadcast_arrays(_by_mode(a, len(choices), mode), *(xp.array(x, kind) for x in choices))
    result = options[0]
    for k, option in enumerate(options[1:], 1):
        result = where(index == k, option, result)
    return checked(xp.copy(result, "C"), (index >= 0) & (index < len(options)), "invalid entry in choice array")[()]


@implements()
def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: None = None) -> Array:
    if asarray(condition).ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, xp.nonzero(condition)[0], axis)


@implements()
def extract(condition: ArrayLike, arr: ArrayLike) -> Array:
    return compress(xp.ravel(condition), arr)


@implements()
def nonzero(a: ArrayLike) -> tuple[Array, ...]:
    if not (a := asarray(a)).ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed. Use np.atleast_1d(scalar).nonzero() instead.")
    return tuple(x.copy() for x in selected(xp.asarray(a, bool))[1])


@implements()
def flatnonzero(a: ArrayLike) -> Array:
    return nonzero(xp.ravel(a))[0]


@implements(order="?")
def argwhere(a: ArrayLike) -> Array:
    a = asarray(a)
    return xp.stack(nonzero(a), 1) if a.ndim else argwhere(a[None])[:, :0]


@implements()
def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    vectors = [flatnonzero(x) if x.dtype == bool else x for x in map(asarray, args)]
    if any(x.ndim != 1 for x in vectors):
        raise ValueError("Cross index must be 1 dimensional")
    return tuple(x[(*[None] * i, _ALL, *[None] * (len(args) - 1 - i))] for i, x in enumerate(vectors))


@implements()
def unravel_index(indices: ArrayLike, shape: Any, order: str = "C") -> tuple[Array, ...]:
    rest, lengths, way = _by_mode(indices, 0, "raise"), as_shape(shape), -1 if order == "C" else 1
    rest = checked(
        rest, (rest >= 0) & (rest < math.prod(lengths)), f"index is out of bounds for array of shape {lengths}"
    )
    coordinates = []
    for n in lengths[::way]:
        rest, coordinate = rest // n, rest % n
        coordinates.append(coordinate)
    return tuple(coordinates[::way])


@implements()
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    lengths, flat = as_shape(dims), asarray(0)
    modes = [mode] * len(lengths) if isinstance(mode, str) else mode
    for coordinate, n, how in list(zip(multi_index, lengths, modes, strict=True))[:: 1 if order == "C" else -1]:
        index = _by_mode(coordinate, n, how)
        flat = flat * n + checked(index, (index >= 0) & (index < n), "invalid entry in coordinates array")
    return flat


def _by_shape(name: str) -> None:
    def of_shape(arr: ArrayLike, *args: Any, **options: Any) -> Any:
        return by_numpy(getattr(np, name), [np.broadcast_to(False, asarray(arr).shape), *args], options)

    of_shape.__name__ = name
    implements()(of_shape)


for _name in ("diag_indices_from", "tril_indices_from", "triu_indices_from"):
    _by_shape(_name)
