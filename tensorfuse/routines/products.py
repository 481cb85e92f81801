"""Inner, outer, cross and chained products, the trace, and norms of vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorfuse.graph.hints import Axes, DTypeLike, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.routines.front import Front, conjugate, differ, in_floats, is_known, kind


def trace(
    xp: Front, a: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None
) -> Variable:
    """The sum along a diagonal."""
    return xp.sum(xp.diagonal(a, offset, axis1, axis2), -1, dtype=dtype)


def inner(xp: Front, a: TensorLike, b: TensorLike) -> Variable:
    """Sums of products over the last axis of each operand."""
    x, y = xp.asarray(a), xp.asarray(b)
    return xp.dot(x, xp.swapaxes(y, -1, -2) if y.ndim > 1 and x.ndim else y)


def outer(xp: Front, x: TensorLike, y: TensorLike) -> Variable:
    """Every element of ``x`` times every element of ``y``, as a matrix."""
    return xp.ravel(x)[:, None] * xp.ravel(y)


def vdot(xp: Front, a: TensorLike, b: TensorLike) -> Variable:
    """The dot product of the flattened operands, the first conjugated."""
    return xp.dot(conjugate(xp, xp.ravel(a)), xp.ravel(b))


def vecdot(xp: Front, x1: TensorLike, x2: TensorLike, axis: int = -1) -> Variable:
    """Dot products along one axis, the first operand conjugated; the other axes broadcast."""
    a, b = xp.moveaxis(x1, axis, -1), xp.moveaxis(x2, axis, -1)
    if differ(n := xp.lengths(a)[-1], m := xp.lengths(b)[-1]):
        raise ValueError(f"vecdot: a mismatch in the core dimension: the vectors have the lengths {n} and {m}.")
    return xp.sum(conjugate(xp, a) * b, -1, dtype=np.result_type(a.dtype, b.dtype))


def _components(xp: Front, a: TensorLike, axis: int) -> list[Variable]:
    rows = xp.moveaxis(a, axis, 0)
    n = xp.lengths(rows)[0]
    if is_known(n) and n == 2:
        return [rows[0], rows[1]]
    rows = xp.checked(rows, xp.equal(n, 3), "incompatible dimensions for cross product: it takes vectors of length 3")
    return [rows[0], rows[1], rows[2]]


def cross(
    xp: Front,
    a: TensorLike,
    b: TensorLike,
    axis: int | None = None,
    *,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
) -> Variable:
    """The cross product of vectors of length 3, or of a known length of 2."""
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = _components(xp, a, axisa), _components(xp, b, axisb)
    if len(u) == len(v) == 2:
        return xp.asarray(u[0] * v[1] - u[1] * v[0])
    u, v = ([*w, xp.operand(0)] for w in (u, v))
    return xp.moveaxis(xp.stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], -1), -1, axisc)


def multi_dot(xp: Front, arrays: Sequence[TensorLike]) -> Variable:
    """The product of two or more. The cheapest neighbours go first; a length that is not known counts as large."""
    factors = [xp.asarray(x) for x in arrays]
    if len(factors) < 2:
        raise ValueError(f"multi_dot needs at least two arrays; got {len(factors)}.")

    def size_of_product(i: int) -> int:
        outer = (*xp.lengths(factors[i])[:-1], *xp.lengths(factors[i + 1])[1:])
        return math.prod(n if type(n) is int else 1000 for n in outer)

    while len(factors) > 1:
        i = min(range(len(factors) - 1), key=size_of_product)
        factors[i : i + 2] = [xp.matmul(factors[i], factors[i + 1])]
    return factors[0]


def vector_norm(xp: Front, x: Variable, order: float | str, axis: Axes, keepdims: bool, **of_max: object) -> Variable:
    """Integers stay integers for the orders 0 and infinity."""
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order {order!r} for vectors. Use a number or inf.")
    if order == math.inf:
        return xp.max(abs(x), axis, keepdims=keepdims, **of_max)
    if order == -math.inf:
        return xp.min(abs(x), axis, keepdims=keepdims)
    if order == 0:
        return xp.count_nonzero(x, axis, keepdims=keepdims)
    x = in_floats(xp, x)
    size = x if order == 2 and kind(x) != "c" else abs(x)
    powers = xp.square(size) if order == 2 else size ** xp.asarray(order, size.dtype)
    return xp.root(xp.sum(powers, axis, keepdims=keepdims), order)
