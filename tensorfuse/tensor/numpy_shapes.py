"""NumPy's ways to make, rearrange, join and pad tensors, where Theano lacks them or spells them otherwise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorfuse.graph.types import DISCRETE_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import as_tensor, constant, holds_variable
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import take
from tensorfuse.ops.shape import Dim, Flip, as_size, broadcast, dims, dimshuffle, iota, pad_left, with_pattern
from tensorfuse.tensor import creation, indexing, shapes
from tensorfuse.tensor.shapes import concatenate, flatten
from tensorfuse.tensor.static import as_sizes, axis_list, known_value, one_axis, one_of

__all__ = """
    append argwhere array array_split asarray astype atleast_1d atleast_2d atleast_3d block broadcast_arrays
    broadcast_to column_stack concat copy delete diagflat dsplit dstack empty empty_like expand_dims flip fliplr flipud
    full full_like hsplit hstack identity indices linspace logspace matrix_transpose meshgrid moveaxis ndim newaxis pad
    permute_dims ravel rollaxis rot90 size take_along_axis tril_indices triu_indices vsplit vstack
""".split()

newaxis = None
concat, permute_dims, astype = concatenate, shapes.transpose, cast
empty, empty_like, linspace = creation.zeros, creation.zeros_like, creation.linspace
broadcast_arrays, take_along_axis = indexing.broadcast_arrays, indexing.take_along_axis


def asarray(a: Any, dtype: Any = None) -> Variable:
    """``a`` as a tensor. Nested lists that hold variables are stacked."""
    if dtype is None:
        return as_tensor(a)
    return cast(a, dtype) if holds_variable(a) else constant(a, dtype)


array = asarray


def copy(a: Any) -> Variable:
    return as_tensor(a).copy()


def ndim(a: Any) -> int:
    return as_tensor(a).ndim


def size(a: Any, axis: int | None = None) -> Variable:
    a = as_tensor(a)
    return a.size if axis is None else Dim(one_axis(a, axis))(a)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Variable:
    """A Python float fills in floatX, and a Python int in int64."""
    if dtype is None:
        dtype = {bool: "bool", int: "int64", float: "floatX"}.get(type(fill_value))
    return creation.alloc(asarray(fill_value, dtype), *as_sizes(shape))


def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Variable:
    return creation.fill(a, asarray(fill_value, as_tensor(a).dtype if dtype is None else dtype))


def broadcast_to(array: Any, shape: Any) -> Variable:
    """Any axis whose length is 1 at run time stretches, as in NumPy."""
    return creation.alloc(array, *as_sizes(shape))


def identity(n: Any, dtype: Any = None) -> Variable:
    return creation.eye(n, dtype=dtype)


def logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None) -> Any:
    exponents = linspace(start, stop, num, endpoint)
    return asarray(asarray(base, exponents.dtype) ** exponents, dtype)


def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy", copy: bool = True) -> list[Variable]:
    one_of("indexing", indexing, "xy", "ij")
    order = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else list(range(len(xi)))
    vectors = [flatten(x) for x in xi]
    grids = [dimshuffle(v, [0 if i == k else "x" for i in order]) for k, v in enumerate(vectors)]
    return grids if sparse else [broadcast(grid, [dims(vectors[i])[0] for i in order]) for grid in grids]


def indices(dimensions: Any, dtype: Any = "int64") -> Variable:
    return shapes.stack(meshgrid(*(cast(iota(n), dtype) for n in as_sizes(dimensions)), indexing="ij"))


def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return indexing.nonzero(creation.tri(n, m, k, "bool"))


def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return indexing.nonzero(~creation.tri(n, m, k - 1, "bool"))


def argwhere(a: Any) -> Variable:
    return indexing.nonzero(a, return_matrix=True).T


def diagflat(v: Any, k: Any = 0) -> Variable:
    return creation.diag(flatten(v), k)


def ravel(a: Any) -> Variable:
    return flatten(a)


def _distinct(x: Variable, axis: Any, rank: int | None = None) -> list[int]:
    axes = axis_list(x, axis, rank)
    if len(set(axes)) != len(axes):
        raise ValueError(f"An axis of {x} is repeated in {axis!r}.")
    return axes


def expand_dims(a: Any, axis: Any) -> Variable:
    """New broadcastable axes, at these places in the result."""
    a = as_tensor(a)
    rank = a.ndim + (len(axis) if isinstance(axis, (list, tuple)) else 1)
    new, old = _distinct(a, axis, rank), iter(range(a.ndim))
    return dimshuffle(a, ["x" if i in new else next(old) for i in range(rank)])


def moveaxis(a: Any, source: Any, destination: Any) -> Variable:
    a = as_tensor(a)
    sources, places = _distinct(a, source), _distinct(a, destination)
    if len(sources) != len(places):
        raise ValueError(f"source and destination must name equally many axes; got {source!r} and {destination!r}.")
    rest = (i for i in range(a.ndim) if i not in sources)
    return dimshuffle(a, [sources[places.index(i)] if i in places else next(rest) for i in range(a.ndim)])


def rollaxis(a: Any, axis: int, start: int = 0) -> Variable:
    a = as_tensor(a)
    axis, start = one_axis(a, axis), start + a.ndim if start < 0 else start
    return moveaxis(a, axis, start - (axis < start))


def matrix_transpose(x: Any) -> Variable:
    return shapes.swapaxes(x, -1, -2)


def flip(m: Any, axis: Any = None) -> Variable:
    m = as_tensor(m)
    axes = tuple(sorted(_distinct(m, axis)))
    return Flip(axes)(m) if axes else m


def fliplr(m: Any) -> Variable:
    return flip(m, 1)


def flipud(m: Any) -> Variable:
    return flip(m, 0)


def rot90(m: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Variable:
    first, other = _distinct(m := as_tensor(m), axes)
    turned = flip(m, [[], [other], [first, other], [first]][k % 4])
    return shapes.swapaxes(turned, first, other) if k % 2 else turned


def _at_least(rank: int, arrays: Sequence[Any]) -> Any:
    results = []
    for x in map(as_tensor, arrays):
        results.append(pad_left(x, 2)[:, :, None] if rank == 3 and x.ndim < 3 else pad_left(x, max(rank, x.ndim)))
    return results[0] if len(results) == 1 else tuple(results)


def atleast_1d(*arys: Any) -> Any:
    return _at_least(1, arys)


def atleast_2d(*arys: Any) -> Any:
    return _at_least(2, arys)


def atleast_3d(*arys: Any) -> Any:
    return _at_least(3, arys)


def hstack(tup: Sequence[Any]) -> Variable:
    parts = [atleast_1d(x) for x in tup]
    return concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0)


def vstack(tup: Sequence[Any]) -> Variable:
    return concatenate([atleast_2d(x) for x in tup], 0)


def dstack(tup: Sequence[Any]) -> Variable:
    return concatenate([atleast_3d(x) for x in tup], 2)


def column_stack(tup: Sequence[Any]) -> Variable:
    return concatenate([x if x.ndim > 1 else pad_left(x, 2).T for x in map(as_tensor, tup)], 1)


def block(arrays: Any) -> Variable:
    """Assemble nested lists of blocks: the innermost lists are joined along the last axis."""

    def depth(item: Any) -> int:
        return 1 + depth(item[0]) if isinstance(item, list) else 0

    def rank(item: Any) -> int:
        return max(map(rank, item)) if isinstance(item, list) else as_tensor(item).ndim

    def joined(item: Any) -> Variable:
        if not isinstance(item, list):
            return pad_left(as_tensor(item), max(depth(arrays), rank(arrays)))
        if len(set(map(depth, item))) != 1:
            raise ValueError("The lists given to block must not be empty, and must be nested equally deep.")
        return concatenate([joined(part) for part in item], -depth(item))

    return joined(arrays)


def append(arr: Any, values: Any, axis: int | None = None) -> Variable:
    return concatenate([arr, values], axis)


def delete(arr: Any, obj: Any, axis: int | None = None) -> Variable:
    """Without the slices along an axis that ``obj`` indexes."""
    arr, axis = (flatten(arr), 0) if axis is None else (as_tensor(arr), one_axis(as_tensor(arr), axis))
    kept = indexing.set_subtensor(creation.ones([Dim(axis)(arr)], "int8")[obj], 0)
    return take(arr, indexing.flatnonzero(kept), axis)


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Variable]:
    return shapes.split_at(ary, indices_or_sections, axis, equal=False)


def vsplit(ary: Any, indices_or_sections: Any) -> list[Variable]:
    return shapes.split_at(ary, indices_or_sections, 0)


def hsplit(ary: Any, indices_or_sections: Any) -> list[Variable]:
    return shapes.split_at(ary, indices_or_sections, 1 if as_tensor(ary).ndim > 1 else 0)


def dsplit(ary: Any, indices_or_sections: Any) -> list[Variable]:
    return shapes.split_at(ary, indices_or_sections, 2)


_COPYING = ("edge", "wrap", "reflect", "symmetric")
_STATISTICS = ("maximum", "minimum", "mean", "median")


def pad(array: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Variable:
    """``numpy.pad``, with ``constant_values``, ``end_values``, ``stat_length`` or ``reflect_type``, by mode."""
    one_of("mode", mode, "constant", "empty", "linear_ramp", *_COPYING, *_STATISTICS)
    x = as_tensor(array)
    odd = False
    if mode in ("reflect", "symmetric"):
        one_of("reflect_type", options.get("reflect_type", "even"), "even", "odd")
        odd = options.pop("reflect_type", "even") == "odd"
    if mode in _STATISTICS:
        values = _pairs(x, options.pop("stat_length", None))
    else:
        values = _pairs(x, options.pop({"constant": "constant_values", "linear_ramp": "end_values"}.get(mode, ""), 0))
    if options:
        raise ValueError(f"pad does not take {', '.join(options)} in mode {mode!r}.")
    for axis, pair in enumerate(_pairs(x, pad_width)):
        before, after = widths = [as_size(n) for n in pair]
        known = [known_value(n) for n in widths]
        if any(n is not None and n < 0 for n in known):
            raise ValueError(f"Cannot pad {x} by a negative width; got {pad_width!r}. Slice it instead.")
        if known == [0, 0]:
            continue
        if mode in _COPYING:
            n = Check("ValueError", "pad needs an axis with elements, and widths that are not negative")(
                Dim(axis)(x), Dim(axis)(x) > 0, before >= 0, after >= 0
            )
            position, n = iota(before + Dim(axis)(x) + after) - before, E.maximum(n, 1)
            copied = take(x, _source(mode, position, n), axis)
            x = _odd(mode, x, copied, position, n, axis) if odd else copied
        else:
            first, last = (_margin(mode, x, axis, widths[side], values[axis][side], side) for side in (0, 1))
            x = concatenate([first, x, last], axis)
    return x


def _pairs(x: Variable, value: Any) -> list[list[Any]]:
    """One number, a pair, or a pair for each axis, as a (before, after) pair for each axis of ``x``."""

    def listed(item: Any) -> Any:
        if isinstance(item, Variable):
            return (
                item if not item.ndim else [item[0], item[-1]] if item.ndim == 1 else [item[i] for i in range(x.ndim)]
            )
        return item.tolist() if isinstance(item, np.ndarray) else item

    value = listed(value)
    rows = [listed(row) for row in value] if isinstance(value, (list, tuple)) else [value]
    rows = rows if rows and isinstance(rows[0], (list, tuple)) else [rows]
    if len(rows) not in (1, x.ndim) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError(f"Expected a number, a pair, or a pair for each of the {x.ndim} axes of {x}; got {value!r}.")
    return [[row[0], row[-1]] for row in (rows * x.ndim if len(rows) == 1 else rows)]


def _source(mode: str, position: Variable, n: Variable) -> Variable:
    """The element of an axis of length ``n`` that a position outside it copies."""
    if mode == "edge":
        return position.clip(0, n - 1)
    if mode == "wrap":
        return position % n
    period = _period(mode, n)
    position = position % period
    return E.minimum(position, period - position - int(mode == "symmetric"))


def _period(mode: str, n: Variable) -> Variable:
    return 2 * n if mode == "symmetric" else E.maximum(2 * n - 2, 1)


def _odd(mode: str, x: Variable, even: Variable, position: Variable, n: Variable, axis: int) -> Variable:
    """The odd reflection from the even one: it is turned about the last element, and climbs with each period."""
    first, last = (x[(slice(None),) * axis + (i, None)] for i in (0, -1))
    position, period = dimshuffle(position, [0 if i == axis else "x" for i in range(x.ndim)]), _period(mode, n)
    turns = position // period
    one = E.switch(position % period < n, even, 2 * last - even)
    return cast(E.switch(E.eq(turns, 0), one, one + cast(turns, x.dtype) * 2 * (last - first)), x.dtype)


def _margin(mode: str, x: Variable, axis: int, width: Variable, value: Any, side: int) -> Variable:
    from tensorfuse.tensor.numpy_statistics import median

    discrete = x.dtype in DISCRETE_DTYPES
    if mode in _STATISTICS:
        part = x
        if value is not None:
            length = as_size(value)
            length = Check("ValueError", "pad needs a stat_length of at least 1")(length, length > 0)
            part = x[(slice(None),) * axis + (slice(-length, None) if side else slice(length),)]
        name = mode.removesuffix("imum")
        values = median(part, axis, True) if mode == "median" else getattr(part, name)(axis, keepdims=True)
        values = E.rint(values) if discrete and mode in ("mean", "median") else values
    else:
        values = asarray(value, x.dtype)
    if mode == "linear_ramp":
        edge = x[(slice(None),) * axis + (-side, None)]
        steps = dimshuffle(cast(iota(width), "float64"), [0 if i == axis else "x" for i in range(x.ndim)])
        values = values + (width - 1 - steps if side else steps) * ((cast(edge, "float64") - values) / width)
        values = E.floor(values) if discrete else values
    margin = broadcast(cast(values, x.dtype), [width if i == axis else n for i, n in enumerate(dims(x))])
    return with_pattern(margin, [flag and i != axis for i, flag in enumerate(x.broadcastable)])
