"""Inner, cross and Kronecker products, and the trace."""

from __future__ import annotations

from tensorfuse.graph.hints import DTypeLike, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import dims, dimshuffle, pad_left
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.index import stack
from tensorfuse.ops.reduce import reduce
from tensorfuse.ops.shape import reshape
from tensorfuse.tensor import creation, products, reductions
from tensorfuse.tensor.rearranging import moveaxis
from tensorfuse.tensor.shapes import flatten

__all__ = ["cross", "inner", "kron", "trace", "vdot", "vecdot"]


def trace(a: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None) -> Variable:
    """The sum along a diagonal."""
    return reductions.sum(creation.diagonal(a, offset, axis1, axis2), -1, dtype)


def inner(a: TensorLike, b: TensorLike) -> Variable:
    """Sums of products over the last axis of each operand."""
    a, b = as_tensor(a), as_tensor(b)
    return products.tensordot(a, b, [-1, -1]) if a.ndim and b.ndim else a * b


def vdot(a: TensorLike, b: TensorLike) -> Variable:
    """The dot product of the flattened operands, the first conjugated."""
    return products.dot(E.conj(flatten(a)), flatten(b))


def vecdot(x1: TensorLike, x2: TensorLike, axis: int = -1) -> Variable:
    """Dot products along one axis, the first operand conjugated; the other axes broadcast."""
    terms = E.conj(moveaxis(x1, axis, -1)) * moveaxis(x2, axis, -1)
    return reduce("sum", terms, [terms.ndim - 1])


def kron(a: TensorLike, b: TensorLike) -> Variable:
    """The Kronecker product."""
    rank = max(as_tensor(a).ndim, as_tensor(b).ndim)
    a, b = pad_left(as_tensor(a), rank), pad_left(as_tensor(b), rank)
    blocks = dimshuffle(a, [k for i in range(rank) for k in (i, "x")])
    blocks = blocks * dimshuffle(b, [k for i in range(rank) for k in ("x", i)])
    return reshape(blocks, [m * n for m, n in zip(dims(a), dims(b), strict=True)])


def cross(a: TensorLike, b: TensorLike, axis: int = -1) -> Variable:
    """The cross product of vectors of length 3."""
    a, b = moveaxis(a, axis, -1), moveaxis(b, axis, -1)
    a = Check("ValueError", "cross takes vectors of length 3")(a, *(E.eq(v.shape[-1], 3) for v in (a, b)))
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return moveaxis(stack(parts, parts[0].ndim), -1, axis)
