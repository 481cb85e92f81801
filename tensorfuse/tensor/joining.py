"""Joining and splitting along the first, second or third axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import Dim, pad_left
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.elemwise import cast
from tensorfuse.ops.index import take
from tensorfuse.tensor import creation, indexing, shapes
from tensorfuse.tensor.shapes import concatenate, flatten
from tensorfuse.tensor.static import one_axis

__all__ = [
    "append", "array_split", "astype", "atleast_1d", "atleast_2d", "atleast_3d", "block", "column_stack", "concat",
    "delete", "dsplit", "dstack", "hsplit", "hstack", "permute_dims", "vsplit", "vstack",
]  # fmt: skip

concat, permute_dims, astype = concatenate, shapes.transpose, cast


def _at_least(rank: int, arrays: Sequence[Any]) -> Any:
    results = []
    for x in map(as_tensor, arrays):
        results.append(pad_left(x, 2)[:, :, None] if rank == 3 and x.ndim < 3 else pad_left(x, max(rank, x.ndim)))
    return results[0] if len(results) == 1 else tuple(results)


def atleast_1d(*arys: Any) -> Any:
    """Each operand, with an axis added if it has none."""
    return _at_least(1, arys)


def atleast_2d(*arys: Any) -> Any:
    """Each operand, with leading axes added until it has two."""
    return _at_least(2, arys)


def atleast_3d(*arys: Any) -> Any:
    """Each operand with at least three axes, placed as NumPy places them."""
    return _at_least(3, arys)


def hstack(tup: Sequence[Any]) -> Variable:
    """Join along the second axis, or vectors end to end."""
    parts = [atleast_1d(x) for x in tup]
    return concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0)


def vstack(tup: Sequence[Any]) -> Variable:
    """Join along the first axis; vectors become rows."""
    return concatenate([atleast_2d(x) for x in tup], 0)


def dstack(tup: Sequence[Any]) -> Variable:
    """Join along the third axis, which is added where it is missing."""
    return concatenate([atleast_3d(x) for x in tup], 2)


def column_stack(tup: Sequence[Any]) -> Variable:
    """Vectors as the columns of a matrix; matrices are joined as they are."""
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


def append(arr: TensorLike, values: Any, axis: int | None = None) -> Variable:
    """The values after the array, along ``axis``; with none, both flattened."""
    return concatenate([arr, values], axis)


def delete(arr: TensorLike, obj: Any, axis: int | None = None) -> Variable:
    """Without the slices along an axis that ``obj`` indexes."""
    arr, axis = (flatten(arr), 0) if axis is None else (as_tensor(arr), one_axis(as_tensor(arr), axis))
    kept = indexing.set_subtensor(creation.ones([Dim(axis)(arr)], "int8")[obj], 0)
    return take(arr, indexing.flatnonzero(kept), axis)


def array_split(ary: TensorLike, indices_or_sections: Any, axis: int = 0) -> list[Variable]:
    """Parts along an axis, by count or at positions. Their lengths may differ by one."""
    return shapes.split_at(ary, indices_or_sections, axis, equal=False)


def vsplit(ary: TensorLike, indices_or_sections: Any) -> list[Variable]:
    """``split`` along the rows."""
    return shapes.split_at(ary, indices_or_sections, 0)


def hsplit(ary: TensorLike, indices_or_sections: Any) -> list[Variable]:
    """``split`` along the columns."""
    return shapes.split_at(ary, indices_or_sections, 1 if as_tensor(ary).ndim > 1 else 0)


def dsplit(ary: TensorLike, indices_or_sections: Any) -> list[Variable]:
    """``split`` along the third axis."""
    return shapes.split_at(ary, indices_or_sections, 2)
