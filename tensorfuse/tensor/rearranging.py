"""Adding, moving and mirroring axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorfuse.graph.hints import Axes, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import dimshuffle
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.shape import Flip
from tensorfuse.tensor import shapes
from tensorfuse.tensor.shapes import flatten
from tensorfuse.tensor.static import axis_list, one_axis

__all__ = [
    "expand_dims", "flip", "fliplr", "flipud", "matrix_transpose", "moveaxis", "newaxis", "ravel", "rollaxis", "rot90",
]  # fmt: skip

newaxis = None


def ravel(a: TensorLike) -> Variable:
    """All the elements as a vector, in row-major order."""
    return flatten(a)


def _distinct(x: Variable, axis: Axes, rank: int | None = None) -> list[int]:
    axes = axis_list(x, axis, rank)
    if len(set(axes)) != len(axes):
        raise ValueError(f"An axis of {x} is repeated in {axis!r}.")
    return axes


def expand_dims(a: TensorLike, axis: Axes) -> Variable:
    """New broadcastable axes, at these places in the result."""
    a = as_tensor(a)
    rank = a.ndim + (len(axis) if isinstance(axis, (list, tuple)) else 1)
    new, old = _distinct(a, axis, rank), iter(range(a.ndim))
    return dimshuffle(a, ["x" if i in new else next(old) for i in range(rank)])


def moveaxis(a: TensorLike, source: Any, destination: Any) -> Variable:
    """The axes ``source`` at the places ``destination``; the others keep their order."""
    a = as_tensor(a)
    sources, places = _distinct(a, source), _distinct(a, destination)
    if len(sources) != len(places):
        raise ValueError(f"source and destination must name equally many axes; got {source!r} and {destination!r}.")
    rest = (i for i in range(a.ndim) if i not in sources)
    return dimshuffle(a, [sources[places.index(i)] if i in places else next(rest) for i in range(a.ndim)])


def rollaxis(a: TensorLike, axis: int, start: int = 0) -> Variable:
    """One axis moved to stand before ``start``."""
    a = as_tensor(a)
    axis, start = one_axis(a, axis), start + a.ndim if start < 0 else start
    return moveaxis(a, axis, start - (axis < start))


def matrix_transpose(x: TensorLike) -> Variable:
    """The last two axes exchanged."""
    return shapes.swapaxes(x, -1, -2)


def flip(m: TensorLike, axis: Axes = None) -> Variable:
    """The elements in reverse order along ``axis``; by default along all."""
    m = as_tensor(m)
    axes = tuple(sorted(_distinct(m, axis)))
    return Flip(axes)(m) if axes else m


def fliplr(m: TensorLike) -> Variable:
    """The second axis reversed."""
    return flip(m, 1)


def flipud(m: TensorLike) -> Variable:
    """The first axis reversed."""
    return flip(m, 0)


def rot90(m: TensorLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Variable:
    """Turned by quarter turns, from the first of two axes towards the second."""
    first, other = _distinct(m := as_tensor(m), axes)
    turned = flip(m, [[], [other], [first, other], [first]][k % 4])
    return shapes.swapaxes(turned, first, other) if k % 2 else turned
