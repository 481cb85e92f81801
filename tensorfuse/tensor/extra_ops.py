"""Running totals, repetition, counting, searching and conversions between kinds of index."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorfuse.graph.hints import Axes, DTypeLike, TensorLike
from tensorfuse.graph.traversal import as_list
from tensorfuse.graph.variable import Variable
from tensorfuse.ops import index as primitives
from tensorfuse.ops.axes import Dim, as_size, dims, dimshuffle, with_pattern
from tensorfuse.ops.constants import as_tensor, upcast
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import Scatter, Wrap, concat, slice_axis
from tensorfuse.ops.reduce import Cumulative, reduce
from tensorfuse.ops.shape import broadcast, iota, reshape, zeros
from tensorfuse.ops.spread import spread
from tensorfuse.routines import joining, searching, series
from tensorfuse.tensor.arithmetic import tensor_copy
from tensorfuse.tensor.creation import diagonal_positions
from tensorfuse.tensor.front import symbolic, xp
from tensorfuse.tensor.indexing import broadcast_arrays, flatnonzero, integers, take
from tensorfuse.tensor.shapes import flatten, squeeze  # noqa: F401
from tensorfuse.tensor.static import as_sizes, one_axis, one_of, unit_axes
from tensorfuse.tensor.theano_op import op_class, with_parameters

__all__ = [
    "Bartlett", "CpuContiguous", "CumOp", "CumprodOp", "CumsumOp", "DiffOp", "FillDiagonal", "FillDiagonalOffset",
    "RavelMultiIndex", "RepeatOp", "SearchsortedOp", "Unique", "UnravelIndex", "bartlett", "bincount", "compress",
    "cpu_contiguous", "cumprod", "cumsum", "diff", "fill_diagonal", "fill_diagonal_offset", "ravel_multi_index",
    "repeat", "searchsorted", "squeeze", "to_one_hot", "unravel_index",
]  # fmt: skip


def _plain(x: Variable) -> Variable:
    return with_pattern(x, [False] * x.ndim)


def _or_flat(x: TensorLike, axis: Axes) -> tuple[Variable, int]:
    x = as_tensor(x)
    if axis is None:
        return _plain(x if x.ndim == 1 else flatten(x)), 0
    return x, one_axis(x, axis)


def _running(kind: str, x: TensorLike, axis: Axes) -> Variable:
    x, axis = _or_flat(x, axis)
    if x.dtype == "bool":  # "any so far" and "all so far"
        return Cumulative(kind, axis)(cast(x, "int64")) > 0
    return Cumulative(kind, axis)(x)


def cumsum(x: TensorLike, axis: int | None = None) -> Variable:
    """Running totals, in ``x``'s own dtype; by default of the flattened tensor."""
    return _running("cumsum", x, axis)


def cumprod(x: TensorLike, axis: int | None = None) -> Variable:
    """Running products along ``axis``, in the operand's dtype; with none, of the flattened tensor."""
    return _running("cumprod", x, axis)


diff = symbolic(series.diff)


def repeat(x: TensorLike, repeats: TensorLike, axis: int | None = None) -> Variable:
    """Each element along an axis ``repeats`` times: one count for all, or a vector with a count for each."""
    x, repeats = as_tensor(x), integers(repeats, "repeats")
    if repeats.ndim > 1:
        raise ValueError(f"repeats must be a scalar or a vector; {repeats} has {repeats.ndim} axes.")
    x, axis = (flatten(x), 0) if axis is None else (x, one_axis(x, axis))
    sizes = [as_size(n) for n in dims(x)]
    if repeats.broadcastable != (False,):
        count = as_size(repeats[0] if repeats.ndim else repeats)
        spaced = dimshuffle(x, [*range(axis + 1), "x", *range(axis + 1, x.ndim)])
        copies = broadcast(spaced, [*sizes[: axis + 1], count, *sizes[axis + 1 :]])
        sizes[axis] *= count
        return with_pattern(reshape(copies, sizes), unit_axes(sizes))
    counts = spread(cast(repeats, "int64"), [sizes[axis]])
    counts = Check("ValueError", "repeats cannot be negative")(_plain(counts), counts >= 0)
    total = reduce("sum", cast(repeats, "int64")) * E.switch(E.eq(Dim(0)(repeats), 1), sizes[axis], 1)
    # The source moves on by one at the end of each run.
    ends = _histogram(cumsum(counts), total + 1)
    return primitives.take(x, slice_axis(cumsum(ends), 0, 0, total), axis)


def _histogram(positions: Variable, length: Any, weights: Variable | None = None) -> Variable:
    weights = broadcast(as_size(1), dims(positions)) if weights is None else weights
    return _plain(Scatter("add")(zeros([length], weights.dtype), weights, positions))


def bincount(
    x: TensorLike, weights: TensorLike | None = None, minlength: Any = None, assert_nonneg: bool = False
) -> Variable:
    """How often each of 0, 1, ... occurs, in ``x``'s dtype; or the total of its ``weights``."""
    x = integers(x, "The values that bincount counts")
    if x.ndim != 1:
        raise TypeError(f"bincount takes a vector; {x} has {x.ndim} axes.")
    if assert_nonneg:
        x = Check("AssertionError", "bincount was given negative values")(x, x >= 0)
    floor = broadcast(as_size(minlength or 0) - 1, [1])
    length = reduce("max", concat([cast(x, "int64"), floor], 0)) + 1
    if weights is None:
        return cast(_histogram(Wrap()(x, length), length), x.dtype)
    return _histogram(Wrap()(x, length), length, as_tensor(weights))


def compress(condition: TensorLike, x: TensorLike, axis: int | None = None) -> Variable:
    """The slices along an axis where ``condition`` holds."""
    return take(x, flatnonzero(condition), axis)


def to_one_hot(y: TensorLike, nb_class: Any, dtype: DTypeLike = None) -> Variable:
    """A new last axis of ``nb_class`` zeros, with a one at each label."""
    y, count = integers(y, "Labels"), as_size(nb_class)
    hot = cast(E.eq(dimshuffle(Wrap()(y, count), [*range(y.ndim), "x"]), iota(count)), dtype)
    return with_pattern(hot, [*y.broadcastable, *unit_axes([count])])


def _diagonal_filled(a: Variable, val: TensorLike, positions: Any) -> Variable:
    val = as_tensor(val)
    if val.ndim or upcast(a.dtype, val.dtype) != a.dtype:
        raise TypeError(f"The diagonal of {a} takes a scalar that fits in {a.dtype}; got {val}, of type {val.type}.")
    return Scatter("set")(a, broadcast(cast(val, a.dtype), dims(positions[0])), *positions)


def fill_diagonal(a: TensorLike, val: TensorLike) -> Variable:
    """``a`` with ``val`` on its main diagonal. Above rank 2 all axes must be equally long."""
    a = as_tensor(a)
    if a.ndim < 2:
        raise TypeError(f"A diagonal needs at least two axes; {a} has {a.ndim}.")
    if a.ndim == 2:
        return fill_diagonal_offset(a, val, 0)
    equal = [E.eq(Dim(0)(a), n) for n in dims(a)[1:]]
    a = Check("ValueError", "All axes must be equally long to have a diagonal")(a, *equal)
    return _diagonal_filled(a, val, [iota(Dim(0)(a))] * a.ndim)


def fill_diagonal_offset(a: TensorLike, val: TensorLike, offset: Any) -> Variable:
    """A copy of the matrix, with the value on the diagonal at this offset."""
    a = as_tensor(a)
    if a.ndim != 2:
        raise TypeError(f"Expected a matrix; {a} has {a.ndim} axes.")
    return _diagonal_filled(a, val, diagonal_positions(*dims(a), offset))  # type: ignore[call-arg]


def bartlett(M: Any) -> Variable:
    """The triangular window of ``M`` points, in float64."""
    count = E.maximum(as_size(M), 0)
    span = cast(E.maximum(count - 1, 1), "float64")
    return 1 - abs(cast(2 * iota(count) - (count - 1), "float64")) / span


def searchsorted(x: TensorLike, v: TensorLike, side: str = "left", sorter: TensorLike | None = None) -> Variable:
    """Where each of ``v`` would go in the sorted vector ``x``: before its equals, or with "right" after them."""
    return searching.searchsorted(xp, xp.atleast_1d(x), v, side, sorter)


def unravel_index(indices: TensorLike, dims: Any, order: str = "C", ndim: int | None = None) -> tuple[Variable, ...]:
    """The coordinates of flat positions in a tensor of shape ``dims``."""
    one_of("order", order, "C", "F")
    rest, sizes = cast(integers(indices, "Indices"), "int64"), as_sizes(dims, ndim)
    rest = Check("ValueError", "A flat index is out of bounds for the shape")(rest, rest >= 0, rest < math.prod(sizes))
    coordinates = []
    for n in sizes[:: -1 if order == "C" else 1]:
        coordinates.append(_plain(rest % E.maximum(n, 1)))
        rest = rest // E.maximum(n, 1)
    return tuple(coordinates[:: -1 if order == "C" else 1])


def ravel_multi_index(multi_index: Any, dims: Any, mode: str | Sequence[str] = "raise", order: str = "C") -> Variable:
    """The flat positions of coordinates in a tensor of shape ``dims``."""
    one_of("order", order, "C", "F")
    if not isinstance(multi_index, (list, tuple)):
        raise TypeError(f"multi_index must be a tuple with the coordinates on each axis; got {multi_index!r}.")
    coordinates = broadcast_arrays(*(cast(integers(index, "Coordinates"), "int64") for index in multi_index))
    flat = as_size(0)
    modes = [mode] * len(coordinates) if isinstance(mode, str) else mode
    axes = list(zip(coordinates, as_sizes(dims, len(coordinates)), modes, strict=True))
    for index, n, mode in axes if order == "C" else reversed(axes):
        if mode == "raise":
            index = Check("ValueError", "A coordinate is out of bounds for the shape")(index, index >= 0, index < n)
        flat = flat * n + joining.by_mode(xp, index, n, mode)
    return _plain(flat)


@dataclass(frozen=True)
class Unique:
    """Call it for a tensor's sorted distinct elements, or distinct slices along ``axis``, as ``numpy.unique`` gives."""

    return_index: bool = False
    return_inverse: bool = False
    return_counts: bool = False
    axis: int | None = None

    def __call__(self, x: TensorLike, return_list: bool = False) -> Any:
        x, axis = _or_flat(x, self.axis)
        found = searching.unique(xp, x, self.return_index, self.return_inverse, self.return_counts, axis)
        results = as_list(found)
        return results if return_list or len(results) > 1 else results[0]


def _cumulator(axis: int | None = None, mode: str = "add") -> Any:
    one_of("mode", mode, "add", "mul")
    return lambda x: (cumsum if mode == "add" else cumprod)(x, axis)


def _raveller(mode: str = "raise", order: str = "C") -> Any:
    return lambda *operands: ravel_multi_index(operands[:-1], operands[-1], mode, order)


cpu_contiguous, bartlett_ = tensor_copy, bartlett
fill_diagonal_, fill_diagonal_offset_ = fill_diagonal, fill_diagonal_offset
Bartlett = op_class("Bartlett", with_parameters(bartlett))
CpuContiguous = op_class("CpuContiguous", with_parameters(tensor_copy))
CumOp = op_class("CumOp", _cumulator, "cumsum cumprod")
CumprodOp = op_class("CumprodOp", with_parameters(cumprod, "axis"), "cumprod")
CumsumOp = op_class("CumsumOp", with_parameters(cumsum, "axis"), "cumsum")
DiffOp = op_class("DiffOp", with_parameters(diff, "n", "axis"))
FillDiagonal = op_class("FillDiagonal", with_parameters(fill_diagonal))
FillDiagonalOffset = op_class("FillDiagonalOffset", with_parameters(fill_diagonal_offset))
RavelMultiIndex = op_class("RavelMultiIndex", _raveller)
RepeatOp = op_class("RepeatOp", with_parameters(repeat, "axis"))
SearchsortedOp = op_class(
    "SearchsortedOp", lambda side="left": lambda x, v, sorter=None: searchsorted(x, v, side, sorter)
)
UnravelIndex = op_class("UnravelIndex", with_parameters(unravel_index, "ndim", "order"))
