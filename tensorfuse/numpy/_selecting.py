"""Choosing elements by condition or by index, and writing them so."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorfuse.graph.types import kind_of
from tensorfuse.numpy._composites import along, traced
from tensorfuse.numpy._core.array import Array, ArrayLike, Masked, new
from tensorfuse.numpy._core.lifting import through
from tensorfuse.numpy._core.operands import (
    aligned,
    as_shape,
    asarray,
    broadcast_shapes,
    kept_order,
    one_axis,
    operand,
    result_type,
    sizes,
)
from tensorfuse.numpy._core.table import by_numpy, destination, fill, implements, xp
from tensorfuse.numpy._indexing import selected
from tensorfuse.numpy._ufuncs import on_wholes
from tensorfuse.ops.elemwise import E
from tensorfuse.routines import joining
from tensorfuse.tensor import extra_ops, indexing

writes = implements(always=True)
_ALL = slice(None)


@implements(always=True)
def where(condition: ArrayLike, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return xp.nonzero(condition)
    if x is None or y is None:
        raise ValueError("either both or neither of x and y should be given")
    arrays = [asarray(condition), operand(x), operand(y)]
    if all(a._concrete for a in arrays):
        numbers = all(kind_of(a.dtype) in "biufc" for a in arrays)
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


def _by_mode(indices: ArrayLike, n: Any = 0, mode: str = "raise") -> Array:
    index = asarray(np.zeros(0, int) if isinstance(indices, (list, tuple)) and not indices else indices)
    if index.dtype.kind not in "biu":
        raise TypeError(f"Cannot cast array data from {index.dtype!r} to dtype('int64') according to the rule 'safe'")
    return traced(joining.by_mode)(xp.asarray(index, int), n, mode)


@implements(order="own")
def take(a: ArrayLike, indices: ArrayLike, axis: int | None = None, out: None = None, mode: str = "raise") -> Array:
    a, axis = along(a, axis)
    y = asarray(a[(*[_ALL] * axis, _by_mode(indices, a.shape[axis], mode))])
    return xp.copy(y, "C") if y.ndim else y


@writes
def put_along_axis(arr: Array, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    a = destination(arr, "put_along_axis")
    if axis is None:
        return put(a, indices, xp.broadcast_to(values, asarray(indices).shape))
    a[traced(joining.lines)(a, indices, one_axis(axis, a.ndim))] = values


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
    if not (asarray(val).ndim or wrap or a._concrete):
        return fill(a, new(extra_ops.fill_diagonal(a._value, xp.array(val, a.dtype)._value), a.shape))
    step = sum(a.shape[-1] ** i for i in range(a.ndim))
    set_flat(a, np.arange(0, a.size if wrap or a.ndim > 2 else min(a.size, a.shape[1] ** 2), step), val)


@implements()
def choose(a: ArrayLike, choices: Any, out: None = None, mode: str = "raise") -> Array:
    kind = result_type(*map(operand, choices))
    index, *options = xp.broadcast_arrays(_by_mode(a), *(xp.array(x, kind) for x in choices))
    return new(indexing.choose(index._value, [x._value for x in options], mode=mode), index.shape)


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
    index = _by_mode(indices)
    return tuple(new(x, index.shape) for x in extra_ops.unravel_index(index._value, sizes(as_shape(shape)), order))


@implements()
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    coordinates = [_by_mode(index) for index in multi_index]
    return through(extra_ops.ravel_multi_index, coordinates, list(as_shape(dims)), mode, order)


def _by_shape(name: str) -> None:
    def of_shape(arr: ArrayLike, *args: Any, **options: Any) -> Any:
        return by_numpy(getattr(np, name), [np.broadcast_to(False, asarray(arr).shape), *args], options)

    of_shape.__name__ = name
    implements()(of_shape)


for _name in ("diag_indices_from", "tril_indices_from", "triu_indices_from"):
    _by_shape(_name)
