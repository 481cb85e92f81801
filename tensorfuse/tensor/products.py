"""Matrix and tensor products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorfuse import config
from tensorfuse.graph.hints import DTypeLike, Size, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle, pad_left, with_pattern
from tensorfuse.ops.constants import as_tensor, upcast
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.matmul import MatMul
from tensorfuse.ops.shape import reshape
from tensorfuse.ops.spread import spread
from tensorfuse.routines import averages, products
from tensorfuse.tensor.front import symbolic, xp
from tensorfuse.tensor.shapes import shape_padright
from tensorfuse.tensor.static import axis_list

__all__ = ["batched_dot", "batched_tensordot", "cov", "dot", "outer", "tensordot"]

Axes = Sequence[int]


def dot(a: TensorLike, b: TensorLike) -> Variable:
    """``numpy.dot``: sums over the last axis of ``a`` and the last but one of ``b``. A scalar multiplies."""
    a, b = as_tensor(a), as_tensor(b)
    if not a.ndim or not b.ndim:
        return a * b
    if a.ndim > 2 or b.ndim > 2:
        return contract(a, b, [a.ndim - 1], [max(b.ndim - 2, 0)])
    return MatMul()(a, b)


def contract(a: Variable, b: Variable, summed_a: Axes, summed_b: Axes, batch_a: Axes = (), batch_b: Axes = ()) -> Any:
    """One matrix product. The result has the batch axes, then the other axes of ``a``, then those of ``b``."""
    free_a = [i for i in range(a.ndim) if i not in (*summed_a, *batch_a)]
    free_b = [i for i in range(b.ndim) if i not in (*summed_b, *batch_b)]
    sizes_a, sizes_b = dims(a), dims(b)
    # Where axes are merged, the product itself would compare only the merged lengths.
    groups = [group for group in ((summed_a, summed_b), (batch_a, batch_b)) if len(group[0]) > 1]
    if fits := [E.eq(as_size(sizes_a[i]), sizes_b[j]) for group in groups for i, j in zip(*group, strict=True)]:
        a = Check("ValueError", "Shape mismatch in a product: the axes that are paired must have equal lengths")(
            a, *fits
        )
    if batch_a:
        product = MatMul()(_merged(a, [batch_a, free_a, summed_a]), _merged(b, [batch_b, summed_b, free_b]))
    else:
        left, right = [free_a] * bool(free_a) + [summed_a], [summed_b] + [free_b] * bool(free_b)
        product = MatMul()(_merged(a, left), _merged(b, right))
    sizes = [sizes_a[i] for i in (*batch_a, *free_a)] + [sizes_b[i] for i in free_b]
    unchanged = len(sizes) == product.ndim and max(len(batch_a), len(free_a), len(free_b)) <= 1
    pattern = [a.broadcastable[i] for i in (*batch_a, *free_a)] + [b.broadcastable[i] for i in free_b]
    return with_pattern(product if unchanged else reshape(product, sizes), pattern)


def _merged(x: Variable, groups: Sequence[Axes]) -> Variable:
    """One axis for each group of ``x``'s axes."""
    if all(len(group) <= 1 for group in groups):
        return dimshuffle(x, [group[0] if group else "x" for group in groups])
    sizes = dims(x)
    lengths = [math.prod((sizes[i] for i in group[1:]), start=sizes[group[0]]) if group else 1 for group in groups]
    return reshape(dimshuffle(x, [i for group in groups for i in group]), lengths)


def _summed_axes(a: Variable, b: Variable, axes: Axes, first: int) -> tuple[list[int], list[int]]:
    if np.isscalar(axes):
        count = int(axes)  # type: ignore[arg-type]
        if not 0 <= count <= min(a.ndim, b.ndim) - first:
            raise ValueError(f"Cannot sum over {count} axes of {a} (rank {a.ndim}) and {b} (rank {b.ndim}).")
        return list(range(a.ndim - count, a.ndim)), list(range(first, first + count))
    if len(axes) != 2:
        raise ValueError(f"axes must be a number, or a pair: the axes of each operand. Got {axes!r}.")
    left, right = axis_list(a, axes[0]), axis_list(b, axes[1])
    if not len(left) == len(right) == len(set(left)) == len(set(right)):
        raise ValueError(f"axes must name equally many axes of {a} and of {b}, each once; got {axes!r}.")
    if first and 0 in left + right:
        raise ValueError(f"Axis 0 is the batch, and cannot be summed over; got axes={axes!r}.")
    return left, right


def tensordot(a: Any, b: Any, axes: Any = 2) -> Variable:
    """Sum over the last ``axes`` axes of ``a`` and the first of ``b``, or over a pair of lists of axes."""
    a, b = as_tensor(a), as_tensor(b)
    return contract(a, b, *_summed_axes(a, b, axes, 0))


def batched_tensordot(x: Any, y: Any, axes: Any = 2) -> Variable:
    """``tensordot`` of ``x[i]`` and ``y[i]`` for each ``i``. Axes are numbered with the batch as 0."""
    x, y = as_tensor(x), as_tensor(y)
    return contract(x, y, *_summed_axes(x, y, axes, 1), [0], [0])


def batched_dot(a: TensorLike, b: TensorLike) -> Variable:
    """``dot(a[i], b[i])`` for each ``i``."""
    a, b = as_tensor(a), as_tensor(b)
    if not a.ndim or not b.ndim:
        raise TypeError(f"Both operands need a batch axis; {a} has rank {a.ndim} and {b} has rank {b.ndim}.")
    if a.ndim == 1 or b.ndim == 1:
        rank = max(a.ndim, b.ndim)
        return shape_padright(a, rank - a.ndim) * shape_padright(b, rank - b.ndim)
    result = contract(a, b, [a.ndim - 1], [max(b.ndim - 2, 1)], [0], [0])
    return with_pattern(result, (a.broadcastable[0] or b.broadcastable[0], *result.broadcastable[1:]))


def matmul(a: TensorLike, b: TensorLike) -> Variable:
    """``a @ b``: products of stacks of matrices, whose leading axes broadcast as in NumPy."""
    a, b = as_tensor(a), as_tensor(b)
    if not a.ndim or not b.ndim:
        raise ValueError(f"matmul needs operands with axes; {a} has {a.ndim} and {b} has {b.ndim}. Use * to scale.")
    if b.ndim <= 2 or a.ndim == 1:
        return dot(a, b)
    if a.ndim == 2:
        result = dot(a, b)
        return dimshuffle(result, [*range(1, result.ndim - 1), 0, result.ndim - 1])
    rank = max(a.ndim, b.ndim)
    a, b = pad_left(a, rank), pad_left(b, rank)
    sizes = [common_size(m, n) for m, n in zip(dims(a)[:-2], dims(b)[:-2], strict=True)]
    a, b = (spread(x, [*sizes, *dims(x)[-2:]]) for x in (a, b))
    return contract(a, b, [rank - 1], [rank - 2], range(rank - 2), range(rank - 2))


def common_size(m: TensorLike, n: Size) -> Any:
    """The length that NumPy broadcasts two lengths to."""
    if not isinstance(m, Variable) or not isinstance(n, Variable):
        return n if not isinstance(m, Variable) and m == 1 or not isinstance(n, Variable) and n != 1 else m
    return E.switch(E.eq(m, 1), n, m)


outer = symbolic(products.outer)


def cov(
    m: TensorLike,
    y: TensorLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: DTypeLike = None,
) -> Variable:
    """``numpy.cov``: the covariance of the rows of ``m`` and ``y``, or of their columns unless ``rowvar``."""
    if dtype is None:
        least = config.floatX if fweights is None and aweights is None else "float64"
        dtype = upcast(xp.inexact(m), xp.inexact(m if y is None else y), least)
    return averages.cov(xp, m, y, rowvar, bias, ddof, fweights, aweights, dtype=dtype)
