"""NumPy's spellings that are written on the graph itself: tensors from other values, blocks, and positions."""

from __future__ import annotations

from typing import Any

from tensorfuse.graph.hints import DTypeLike, ShapeLike, Size, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import Dim, dims, dimshuffle, pad_left
from tensorfuse.ops.constants import as_tensor, constant, holds_variable
from tensorfuse.ops.elemwise import cast
from tensorfuse.ops.shape import iota, reshape
from tensorfuse.tensor import creation, indexing, products, reductions, shapes
from tensorfuse.tensor.composites import meshgrid
from tensorfuse.tensor.shapes import concatenate, flatten
from tensorfuse.tensor.static import as_sizes, one_axis

__all__ = [
    "amax", "amin", "argwhere", "array", "asarray", "astype", "block", "broadcast_arrays", "broadcast_to", "concat",
    "copy", "empty", "empty_like", "full", "full_like", "indices", "kron", "linspace", "matmul", "ndim", "newaxis",
    "permute_dims", "ravel", "size", "take_along_axis", "tril_indices", "triu_indices",
]  # fmt: skip

empty, empty_like, linspace = creation.zeros, creation.zeros_like, creation.linspace
broadcast_arrays, take_along_axis = indexing.broadcast_arrays, indexing.take_along_axis
concat, permute_dims, astype, newaxis = shapes.concatenate, shapes.transpose, cast, None
amax, amin, matmul = reductions.max, reductions.min, products.matmul


def asarray(a: TensorLike, dtype: DTypeLike = None) -> Variable:
    """``a`` as a tensor. Nested lists that hold variables are stacked."""
    if dtype is None:
        return as_tensor(a)
    return cast(a, dtype) if holds_variable(a) else constant(a, dtype)


array = asarray


def copy(a: TensorLike) -> Variable:
    """A new variable with the same value."""
    return as_tensor(a).copy()


def ndim(a: TensorLike) -> int:
    """The number of axes, as a Python int."""
    return as_tensor(a).ndim


def size(a: TensorLike, axis: int | None = None) -> Variable:
    """The number of elements, or the length of one axis."""
    a = as_tensor(a)
    return a.size if axis is None else Dim(one_axis(a, axis))(a)


def full(shape: ShapeLike, fill_value: TensorLike, dtype: DTypeLike = None) -> Variable:
    """A Python float fills in floatX, and a Python int in int64."""
    if dtype is None:
        dtype = {bool: "bool", int: "int64", float: "floatX"}.get(type(fill_value))
    return creation.alloc(asarray(fill_value, dtype), *as_sizes(shape))


def full_like(a: TensorLike, fill_value: TensorLike, dtype: DTypeLike = None) -> Variable:
    """A tensor of the operand's shape, filled with one value."""
    return creation.fill(a, asarray(fill_value, as_tensor(a).dtype if dtype is None else dtype))


def broadcast_to(array: TensorLike, shape: ShapeLike) -> Variable:
    """Any axis whose length is 1 at run time stretches, as in NumPy."""
    return creation.alloc(array, *as_sizes(shape))


def indices(dimensions: Any, dtype: DTypeLike = "int64") -> Variable:
    """For each axis of a grid, every element's position along it."""
    return shapes.stack(meshgrid(*(cast(iota(n), dtype) for n in as_sizes(dimensions)), indexing="ij"))


def tril_indices(n: Size, k: Size = 0, m: TensorLike | None = None) -> Any:
    """The rows and columns of a matrix's lower triangle."""
    return indexing.nonzero(creation.tri(n, m, k, "bool"))


def triu_indices(n: Size, k: Size = 0, m: TensorLike | None = None) -> Any:
    """The rows and columns of a matrix's upper triangle."""
    return indexing.nonzero(~creation.tri(n, m, k - 1, "bool"))


def argwhere(a: TensorLike) -> Variable:
    """The positions of the non-zero elements, one in each row."""
    return indexing.nonzero(a, return_matrix=True).T


def ravel(a: TensorLike) -> Variable:
    """All the elements as a vector, in row-major order."""
    x = as_tensor(a)
    return x if x.ndim == 1 else flatten(x)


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


def kron(a: TensorLike, b: TensorLike) -> Variable:
    """The Kronecker product."""
    rank = max(as_tensor(a).ndim, as_tensor(b).ndim)
    a, b = pad_left(as_tensor(a), rank), pad_left(as_tensor(b), rank)
    blocks = dimshuffle(a, [k for i in range(rank) for k in (i, "x")])
    blocks = blocks * dimshuffle(b, [k for i in range(rank) for k in ("x", i)])
    return reshape(blocks, [m * n for m, n in zip(dims(a), dims(b), strict=True)])
