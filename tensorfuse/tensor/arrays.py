"""Tensors from other values, and grids of positions."""

from __future__ import annotations

from typing import Any

from tensorfuse.graph.hints import DTypeLike, ShapeLike, Size, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import Dim, dims, dimshuffle
from tensorfuse.ops.constants import as_tensor, constant, holds_variable
from tensorfuse.ops.elemwise import cast
from tensorfuse.ops.shape import broadcast, iota
from tensorfuse.tensor import creation, indexing, shapes
from tensorfuse.tensor.shapes import flatten
from tensorfuse.tensor.static import as_sizes, one_axis, one_of

__all__ = [
    "argwhere", "array", "asarray", "broadcast_arrays", "broadcast_to", "copy", "diagflat", "empty", "empty_like",
    "full", "full_like", "identity", "indices", "linspace", "logspace", "meshgrid", "ndim", "size", "take_along_axis",
    "tril_indices", "triu_indices",
]  # fmt: skip

empty, empty_like, linspace = creation.zeros, creation.zeros_like, creation.linspace
broadcast_arrays, take_along_axis = indexing.broadcast_arrays, indexing.take_along_axis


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


def identity(n: Size, dtype: DTypeLike = None) -> Variable:
    """The square matrix with ones on its diagonal."""
    return creation.eye(n, dtype=dtype)


def logspace(
    start: TensorLike, stop: TensorLike, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: DTypeLike = None
) -> Any:
    """Powers of ``base`` with evenly spaced exponents."""
    exponents = linspace(start, stop, num, endpoint)
    return asarray(asarray(base, exponents.dtype) ** exponents, dtype)


def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy", copy: bool = True) -> list[Variable]:
    """The coordinates of every point of a grid, from those along each axis."""
    one_of("indexing", indexing, "xy", "ij")
    order = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else list(range(len(xi)))
    vectors = [flatten(x) for x in xi]
    grids = [dimshuffle(v, [0 if i == k else "x" for i in order]) for k, v in enumerate(vectors)]
    return grids if sparse else [broadcast(grid, [dims(vectors[i])[0] for i in order]) for grid in grids]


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


def diagflat(v: TensorLike, k: Size = 0) -> Variable:
    """A matrix with the flattened operand on a diagonal."""
    return creation.diag(flatten(v), k)
