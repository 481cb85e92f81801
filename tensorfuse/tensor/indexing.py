"""Reading and writing by index."""

from __future__ import annotations

from typing import Any

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.types import DISCRETE_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops import order
from tensorfuse.ops.axes import Dim, DimShuffle, Rebroadcast, dims, dimshuffle, pad_left, with_pattern
from tensorfuse.ops.constants import as_tensor, is_integer
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import stack
from tensorfuse.ops.order import ArgSort
from tensorfuse.ops.shape import Reshape, broadcast, iota, reshape
from tensorfuse.ops.spread import spread
from tensorfuse.ops.subtensor import Subtensor, subtensor, update_subtensor
from tensorfuse.routines import joining
from tensorfuse.tensor.creation import fill
from tensorfuse.tensor.front import symbolic, xp
from tensorfuse.tensor.products import common_size
from tensorfuse.tensor.shapes import flatten
from tensorfuse.tensor.static import one_axis

__all__ = [
    "choose", "flatnonzero", "inc_subtensor", "inverse_permutation", "nonzero", "nonzero_values",
    "permute_row_elements", "set_subtensor", "take",
]  # fmt: skip


def getitem(x: Variable, key: Any) -> Variable:
    if isinstance(key, list) and any(entry is None or entry is ... or isinstance(entry, slice) for entry in key):
        key = tuple(key)  # as NumPy once allowed
    entries = key if isinstance(key, tuple) else (key,)
    whole = [isinstance(e, slice) and e.start is None and e.stop is None and e.step is None for e in entries]
    if (
        sum(whole) <= x.ndim
        and any(e is None for e in entries)
        and all(w or e is None for w, e in zip(whole, entries, strict=True))
    ):
        axes = iter(range(x.ndim))
        return DimShuffle((*[next(axes) if w else "x" for w in whole], *axes))(x)
    return subtensor(x, key)


def set_subtensor(
    x: TensorLike, y: TensorLike, inplace: bool = False, tolerate_inplace_aliasing: bool = False
) -> Variable:
    """``set_subtensor(a[key], y)`` is ``a`` with ``y`` at ``key``. Of repeated indices, the last wins."""
    return inc_subtensor(x, y, inplace, True, tolerate_inplace_aliasing)


def inc_subtensor(
    x: TensorLike,
    y: TensorLike,
    inplace: bool = False,  # the plan works in place wherever that cannot change a result
    set_instead_of_inc: bool = False,
    tolerate_inplace_aliasing: bool = False,
) -> Variable:
    """``inc_subtensor(a[key], y)`` is ``a`` with ``y`` added at ``key``. Repeated indices add up."""
    x, y = as_tensor(x), as_tensor(y)
    if y.ndim > x.ndim:
        raise TypeError(f"Cannot write {y}, which has {y.ndim} axes, into {x}, which has {x.ndim}.")
    if not all(y.broadcastable):  # here, as in NumPy, any axis of length 1 stretches
        y = pad_left(y, x.ndim)
        sizes = zip(dims(x), dims(y), y.broadcastable, strict=True)
        y = spread(y, [theirs if flag else ours for ours, theirs, flag in sizes])
    while x.owner is not None and isinstance(x.owner.op, (DimShuffle, Reshape, Rebroadcast)):
        op, inner = x.owner.op, x.owner.inputs[0]
        if y.ndim and isinstance(op, DimShuffle):
            order = op.new_order
            y = dimshuffle(fill(x, y), [order.index(i) if i in order else "x" for i in range(inner.ndim)])
        elif y.ndim:
            y = reshape(fill(x, y), dims(inner))
        only_adds_axes = isinstance(op, DimShuffle) and op.kept == tuple(range(inner.ndim))  # as x[None] does
        x = (
            subtensor(inner, ())
            if only_adds_axes and not isinstance(inner.owner and inner.owner.op, Subtensor)
            else inner
        )
    return update_subtensor(x, y, "set" if set_instead_of_inc else "add")


def integers(x: TensorLike, what: str) -> Variable:
    x = as_tensor(x) if not isinstance(x, (list, tuple)) or len(x) else iota(0)
    if not is_integer(x):
        raise TypeError(f"{what} must be integers; got {x}, of dtype {x.dtype}. Cast it with .astype('int64').")
    return x


def take(a: TensorLike, indices: TensorLike, axis: int | None = None, mode: str = "raise") -> Variable:
    """Elements along an axis, or of the flattened tensor. ``mode`` may "wrap" or "clip" indices out of range."""
    a = as_tensor(a)
    if axis is None:
        a, axis = a if a.ndim == 1 else flatten(a), 0
    axis = one_axis(a, axis)
    return subtensor(
        a, (slice(None),) * axis + (joining.by_mode(xp, integers(indices, "Indices"), dims(a)[axis], mode),)
    )


take_along_axis = symbolic(joining.take_along_axis)


def nonzero(a: TensorLike, return_matrix: bool = False) -> Any:
    """For each axis, the positions of the elements that are not zero: a tuple of vectors, or their stack."""
    a = as_tensor(a)
    if not a.ndim:
        raise ValueError(f"The scalar {a} has no positions. Use neq({a}, 0).")
    positions = order.nonzero(a)
    return with_pattern(stack(positions), (False, False)) if return_matrix else tuple(positions)


def flatnonzero(a: TensorLike) -> Variable:
    """The positions of the non-zero elements in the flattened tensor."""
    a = as_tensor(a)
    return nonzero(flatten(a) if a.ndim else a)[0]


def nonzero_values(a: TensorLike) -> Variable:
    """The non-zero elements, as a vector."""
    return flatten(a)[flatnonzero(a)]


def choose(a: TensorLike, choices: Any, out: None = None, mode: str = "raise") -> Variable:
    """``choices[a[i]][i]`` for each position ``i``."""
    a = as_tensor(a)
    if out is not None:
        raise TypeError("A graph cannot write into out=. Use the result.")
    if a.dtype not in DISCRETE_DTYPES:
        raise TypeError(f"The first argument of choose must be integers; got {a}, of dtype {a.dtype}.")
    a, listed = cast(a, "int64"), isinstance(choices, (list, tuple))
    count = len(choices) if listed else Dim(one_axis(as_tensor(choices), 0))(as_tensor(choices))
    if mode == "raise":
        a = Check("ValueError", "An entry of choose's index is not the number of a choice")(a, a >= 0, a < count)
    if listed:  # switches, which need no copy of the choices
        a, result, *others = broadcast_arrays(joining.by_mode(xp, a, count, mode), *choices)
        for k, other in enumerate([result, *others]):
            result = E.switch(E.eq(a, k), other, result)
        return result
    choices = as_tensor(choices)
    rank = max(a.ndim, choices.ndim - 1)
    choices = dimshuffle(choices, [0, *["x"] * (rank + 1 - choices.ndim), *range(1, choices.ndim)])
    chosen = take_along_axis(choices, pad_left(joining.by_mode(xp, a, count, mode), rank + 1), 0)
    return dimshuffle(chosen, range(1, rank + 1))


def broadcast_arrays(*args: Any) -> list[Variable]:
    """The tensors, stretched to one shape by their lengths at run time."""
    rank = max((as_tensor(x).ndim for x in args), default=0)
    parts = [pad_left(as_tensor(x), rank) for x in args]
    sizes: list[Any] = [1] * rank
    for part in parts:
        sizes = [common_size(m, n) for m, n in zip(sizes, dims(part), strict=True)]
    return [spread(part, sizes) if rank else broadcast(part, ()) for part in parts]


def permute_row_elements(x: TensorLike, y: TensorLike, inverse: Any = 0) -> Variable:
    """Each row of ``x`` reordered by the permutation in the matching row of ``y``, or by its inverse."""
    x, y = as_tensor(x), integers(y, "A permutation")
    rank = max(x.ndim, y.ndim)
    return take_along_axis(pad_left(x, rank), pad_left(ArgSort()(y) if inverse else y, rank), -1)


def inverse_permutation(perm: Any) -> Variable:
    """The permutation that undoes this one, for each row."""
    perm = integers(perm, "A permutation")
    return cast(ArgSort()(perm), perm.dtype)
