"""Rearranging, joining and splitting."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Axes, ShapeLike, TensorLike
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops import shape as primitives
from tensorfuse.ops.axes import Dim, DimShuffle, as_size, dims, with_pattern
from tensorfuse.ops.constants import as_tensor, constant, is_integer
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.index import Roll, Shape, concat, slice_axis
from tensorfuse.ops.index import stack as stacked
from tensorfuse.ops.shape import Reshape, broadcast
from tensorfuse.routines import axes as routines
from tensorfuse.tensor.front import xp
from tensorfuse.tensor.static import (
    as_int,
    as_sizes,
    axis_list,
    get_vector_length,
    known_value,
    never_negative,
    on_axis,
    one_axis,
    unit_axes,
)

__all__ = [
    "addbroadcast", "concatenate", "flatten", "horizontal_stack", "is_flat", "join", "patternbroadcast", "reshape",
    "roll", "shape", "shape_padaxis", "shape_padleft", "shape_padright", "specify_shape", "split", "squeeze", "stack",
    "stacklists", "swapaxes", "tile", "transfer", "transpose", "unbroadcast", "vertical_stack",
]  # fmt: skip


def shape(x: TensorLike) -> Variable:
    """The lengths of the axes, as an int64 vector."""
    return Shape()(as_tensor(x) if not isinstance(x, Variable) else x)


def specify_shape(x: TensorLike, shape: ShapeLike) -> Variable:
    """``x``, checked at run time to have this shape."""
    check = Check("AssertionError", "The tensor does not have the shape that specify_shape was given")
    if isinstance(x, Variable) and hasattr(x.type, "format"):  # sparse
        return x * check(constant(1, x.dtype), *(E.eq(x.shape[i], n) for i, n in enumerate(as_sizes(shape, 2))))
    x = as_tensor(x)
    return check(x, *(E.eq(Dim(axis)(x), n) for axis, n in enumerate(as_sizes(shape, x.ndim))))


def transfer(var: TensorLike, target: str) -> Variable:
    """The tensor itself, for the target "cpu". The session decides where values live."""
    if target != "cpu":
        raise ValueError(f"Cannot transfer to {target!r}: the session's device decides where values live. Use 'cpu'.")
    return as_tensor(var)


def dimshuffle(x: TensorLike, *pattern: Any) -> Variable:
    """Reorder axes; ``"x"`` adds a broadcastable one, and a broadcastable one that is left out is dropped."""
    if len(pattern) == 1 and isinstance(pattern[0], (list, tuple, range, np.ndarray)):
        pattern = tuple(pattern[0])
    what = "Each entry of a dimshuffle pattern, unless it is 'x',"
    return DimShuffle(tuple("x" if isinstance(i, str) and i == "x" else as_int(i, what) for i in pattern))(as_tensor(x))


def transpose(x: Any, axes: Any = None) -> Variable:
    """The axes in the order given; reversed by default."""
    x = as_tensor(x)
    order = range(x.ndim)[::-1] if axes is None else [i if isinstance(i, str) else one_axis(x, i) for i in axes]
    result = dimshuffle(x, order)
    if x.name and axes is None:
        result.name = x.name + ".T"
    return result


def swapaxes(y: TensorLike, axis1: int, axis2: int) -> Variable:
    """Two axes exchanged."""
    y = as_tensor(y)
    return routines.swapaxes(xp, y, one_axis(y, axis1, error=IndexError), one_axis(y, axis2, error=IndexError))


def shape_padleft(t: Any, n_ones: int = 1) -> Variable:
    """With broadcastable axes added in front."""
    return dimshuffle(t := as_tensor(t), ["x"] * n_ones + [*range(t.ndim)])


def shape_padright(t: Any, n_ones: int = 1) -> Variable:
    """With broadcastable axes added at the end."""
    return dimshuffle(t := as_tensor(t), [*range(t.ndim)] + ["x"] * n_ones)


def shape_padaxis(t: Any, axis: int) -> Variable:
    """A new broadcastable axis, which is number ``axis`` of the result."""
    t = as_tensor(t)
    axis = one_axis(t, axis, t.ndim + 1, IndexError)
    return dimshuffle(t, [*range(axis), "x", *range(axis, t.ndim)])


def squeeze(x: TensorLike, axis: Axes = None) -> Variable:
    """Drop the broadcastable axes, or those given, which must have length 1 at run time."""
    x = as_tensor(x)
    dropped = [i for i, flag in enumerate(x.broadcastable) if flag] if axis is None else axis_list(x, axis)
    return dimshuffle(addbroadcast(x, *dropped), [i for i in range(x.ndim) if i not in dropped])


def addbroadcast(x: TensorLike, *axes: int) -> Variable:
    """Declare axes broadcastable. Their length is checked to be 1 at run time."""
    chosen = axis_list(x := as_tensor(x), axes)
    return with_pattern(x, [flag or i in chosen for i, flag in enumerate(x.broadcastable)])


def unbroadcast(x: TensorLike, *axes: int) -> Variable:
    """The same tensor, with these axes no longer declared broadcastable."""
    chosen = axis_list(x := as_tensor(x), axes)
    return with_pattern(x, [flag and i not in chosen for i, flag in enumerate(x.broadcastable)])


def patternbroadcast(x: TensorLike, broadcastable: Sequence[Any]) -> Variable:
    """The same tensor, declared with this broadcast pattern."""
    x, pattern = as_tensor(x), tuple(map(bool, broadcastable))
    if any(flag not in (True, False) for flag in broadcastable):
        raise ValueError(
            f"The broadcast pattern of {x} must be True or False for each axis; got {tuple(broadcastable)}. "
            "For lengths, use specify_shape."
        )
    return with_pattern(x, pattern + x.broadcastable[len(pattern) :])


def reshape(x: TensorLike, newshape: ShapeLike, ndim: int | None = None) -> Variable:
    """One size may be -1. ``ndim`` is needed if the shape is a vector of unknown length."""
    x = as_tensor(x)
    if ndim is None and isinstance(newshape, Variable) and newshape.ndim == 1:
        try:
            get_vector_length(newshape)
        except ValueError:
            raise ValueError(
                f"The length of the shape {newshape} is not known, so neither is the rank of {x} reshaped. Pass ndim=."
            ) from None
    sizes = as_sizes(newshape, None if ndim is None else as_int(ndim, "ndim"))
    if sum(isinstance(n, Constant) and n.data < 0 for n in sizes) > 1:
        raise ValueError(f"Only one size can be -1 in a reshape of {x}; got {newshape}.")
    return with_pattern(Reshape(not all(map(never_negative, sizes)))(x, *sizes), unit_axes(sizes))


def _flat_rank(ndim: int | None, outdim: int | None) -> int:
    if ndim is not None and outdim is not None:
        raise ValueError("outdim is the older name of ndim. Pass only one of them.")
    return ndim if ndim is not None else outdim if outdim is not None else 1


def flatten(x: TensorLike, ndim: int | None = None, outdim: int | None = None) -> Variable:
    """Keep the first ``ndim - 1`` axes, and merge the rest into one."""
    x, rank = as_tensor(x), _flat_rank(ndim, outdim)
    if not 1 <= rank <= max(x.ndim, 1):
        raise ValueError(f"Cannot flatten {x}, which has {x.ndim} axes, to {rank}.")
    sizes = dims(x)
    merged = [n for n in sizes[rank - 1 :] if isinstance(n, Variable) or n != 1] or [1]
    return primitives.reshape(x, [*sizes[: rank - 1], math.prod(merged[1:], start=merged[0])])


def is_flat(var: Any, ndim: int | None = None, outdim: int | None = None) -> bool:
    """Whether the tensor has this number of axes, by default one."""
    return var.ndim == _flat_rank(ndim, outdim)


def join(axis: Any, *tensors_list: Any) -> Variable:
    """Like ``concatenate``. The axis may be symbolic."""
    parts = [as_tensor(part) for part in tensors_list]
    if not parts:
        raise ValueError("Cannot join an empty list of tensors.")
    if len(parts) == 1:
        return parts[0]
    if not parts[0].ndim:
        raise TypeError(f"Scalars such as {parts[0]} have no axis to be joined along. Use stack.")
    if not isinstance(axis, Variable):
        one_axis(parts[0], axis, error=IndexError if as_int(axis, "An axis") < 0 else ValueError)
    return on_axis(parts[0], axis, lambda axis: [concat(parts, axis)])[0]


def concatenate(tensor_list: Sequence[Any], axis: Axes = 0) -> Variable:
    """Join along an existing axis; with ``axis=None``, flattened."""
    if not isinstance(tensor_list, (list, tuple)):
        raise TypeError(f"Expected a list or tuple of tensors, as in concatenate([x, y]); got {tensor_list!r}.")
    return join(0, *map(flatten, tensor_list)) if axis is None else join(axis, *tensor_list)


def stack(*tensors: Any, **kwargs: Any) -> Variable:
    """``stack(tensors, axis=0)`` joins along a new axis; so does the older ``stack(x, y, ...)``."""
    axis = kwargs.pop("axis", 0)
    if "tensors" in kwargs:
        tensors = kwargs.pop("tensors")
    elif tensors and isinstance(tensors[0], (list, tuple)) and len(tensors) <= 2:
        tensors, axis = tuple(tensors[0]), tensors[1] if len(tensors) == 2 else axis
    if kwargs:
        raise TypeError(f"stack takes tensors and axis; got {', '.join(kwargs)}.")
    parts = [as_tensor(part) for part in tensors]
    if not parts:
        raise ValueError("Cannot stack an empty list of tensors.")
    result = stacked(parts, one_axis(parts[0], axis, parts[0].ndim + 1, IndexError))
    return result if parts[0].ndim else unbroadcast(result, 0)


def stacklists(arg: Any) -> Any:
    """One tensor from nested lists of tensors."""
    return stack([stacklists(item) for item in arg]) if isinstance(arg, (list, tuple)) else arg


def _join_matrices(axis: int, parts: Sequence[Any]) -> Variable:
    for part in map(as_tensor, parts):
        if part.ndim != 2:
            raise AssertionError(f"Expected matrices; {part} has {part.ndim} axes. Use concatenate.")
    return join(axis, *parts)


def horizontal_stack(*args: Any) -> Variable:
    """Join matrices along their columns."""
    return _join_matrices(1, args)


def vertical_stack(*args: Any) -> Variable:
    """Join matrices along their rows."""
    return _join_matrices(0, args)


def split(x: Any, splits_size: Any, n_splits: int | None = None, axis: Any = 0) -> Any:
    """Cut into ``n_splits`` pieces of the lengths ``splits_size``.

    Without ``n_splits`` the second argument is NumPy's: a number of equal pieces, or the positions to cut at.
    """
    x = as_tensor(x)
    if isinstance(splits_size, (int, np.integer)):
        return routines.split(xp, x, splits_size, axis if n_splits is None else n_splits)
    if n_splits is None:
        return routines.split(xp, x, splits_size, axis)
    sizes = as_sizes(splits_size, n_splits)
    starts = list(accumulate(sizes, initial=as_size(0)))

    def pieces(axis: int) -> list[Variable]:
        fits = [E.eq(starts[-1], Dim(axis)(x)), *(n >= 0 for n in sizes)]
        whole = Check("ValueError", "The sizes of a split must add up to the length of the axis")(x, *fits)
        return [unbroadcast(slice_axis(whole, axis, start, n), axis) for start, n in zip(starts, sizes, strict=False)]

    results = on_axis(x, axis, pieces)
    return results[0] if n_splits == 1 else results


def roll(x: TensorLike, shift: Any, axis: Axes = None) -> Variable:
    """Shift cyclically, along one axis or several; by default as if flattened."""
    x = as_tensor(x)
    if axis is None:
        return roll(x, shift, 0) if x.ndim == 1 else primitives.reshape(roll(flatten(x), shift, 0), dims(x))
    axes = axis_list(x, axis)
    shifts = as_sizes(shift)
    return _rolled(x, list(zip(axes, shifts * len(axes) if len(shifts) == 1 else shifts, strict=True)))


def _rolled(x: Variable, moves: list[tuple[int, Variable]]) -> Variable:
    if not moves:
        return x
    (axis, step), *rest = moves
    n = Dim(axis)(x)
    moved = step % E.maximum(n, 1)
    if known_value(step) is None:
        return _rolled(Roll(axis)(x, moved), rest)
    parts = slice_axis(x, axis, n - moved, moved), slice_axis(x, axis, 0, n - moved)
    if len(rest) > 2 or axis in dict(rest):
        return _rolled(concat(parts, axis), rest)
    return concat([_rolled(part, rest) for part in parts], axis)  # so that each corner is copied once


def tile(x: TensorLike, reps: ShapeLike, ndim: int | None = None) -> Variable:
    """``numpy.tile``. ``ndim``, the result's rank, is needed if ``reps`` is a vector of unknown length."""
    x = as_tensor(x)
    counts = _repetitions(x, reps, ndim)
    rank = max(len(counts), x.ndim) if ndim is None else ndim
    if rank < max(len(counts), x.ndim):
        raise ValueError(f"ndim={ndim} is less than the rank of {x} ({x.ndim}) or the length of reps ({len(counts)}).")
    x, counts = primitives.pad_left(x, rank), [as_size(1)] * (rank - len(counts)) + counts
    pairs = list(zip(counts, map(as_size, dims(x)), strict=True))
    copies = broadcast(dimshuffle(x, [i for axis in range(rank) for i in ("x", axis)]), [n for p in pairs for n in p])
    sizes = [count * n for count, n in pairs]
    return with_pattern(primitives.reshape(copies, sizes), unit_axes(sizes))


def _repetitions(x: Variable, reps: ShapeLike, ndim: int | None) -> list[Variable]:
    if isinstance(reps, Variable) and reps.ndim == 1 and is_integer(reps) and ndim is not None:
        reps = Check("AssertionError", f"reps has more than ndim={ndim} entries")(reps, Dim(0)(reps) <= ndim)
        padded = concat([as_tensor(np.ones(ndim, "int64")), reps], 0)
        return [as_size(padded[i - ndim]) for i in range(ndim)]
    try:
        return as_sizes(reps)
    except TypeError as error:
        raise ValueError(f"Cannot tile {x}: reps must be integers. {error}") from None
