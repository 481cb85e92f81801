"""Tensors made from sizes: filled, counting, diagonal and triangular."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorfuse.graph.hints import DTypeLike, ShapeLike, Size, TensorLike
from tensorfuse.graph.types import DISCRETE_DTYPES, INT_DTYPES, UINT_DTYPES, dtype_name
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops.axes import Dim, as_size, dims, dimshuffle, pad_left, with_pattern
from tensorfuse.ops.constants import as_tensor, constant, upcast
from tensorfuse.ops.control import Check, Identity
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import Gather, Scatter
from tensorfuse.ops.shape import broadcast, iota
from tensorfuse.ops.spread import spread
from tensorfuse.routines import joining
from tensorfuse.tensor.front import xp
from tensorfuse.tensor.static import as_sizes, known_value, never_negative, one_axis, unit_axes

__all__ = [
    "alloc", "arange", "diag", "diagonal", "eye", "fill", "identity_like", "mgrid", "ogrid", "ones", "ones_like",
    "second", "tri", "tril", "triu", "zeros", "zeros_like",
]  # fmt: skip


def alloc(value: TensorLike, *shape: Any) -> Variable:
    """``value`` repeated to fill the shape. An axis whose size is known to be 1 is broadcastable."""
    value, sizes = as_tensor(value), as_sizes(shape)
    result = with_pattern(spread(value, sizes), unit_axes(sizes))
    return Identity()(result) if result is value else result


def zeros(shape: ShapeLike, dtype: DTypeLike = None) -> Variable:
    """Zeros of this shape; by default of dtype floatX."""
    return alloc(constant(0, dtype_name(dtype)), *as_sizes(shape))


def ones(shape: ShapeLike, dtype: DTypeLike = None) -> Variable:
    """Ones of this shape; by default of dtype floatX."""
    return alloc(constant(1, dtype_name(dtype)), *as_sizes(shape))


def fill(a: TensorLike, b: TensorLike) -> Variable:
    """``b``, broadcast against ``a``."""
    a, b = as_tensor(a), as_tensor(b)
    if all(a.broadcastable):  # no size to take from a, but it is still an input of the result
        return Identity()(pad_left(b, max(a.ndim, b.ndim)), a)
    rank = max(a.ndim, b.ndim)
    a, padded = pad_left(a, rank), pad_left(b, rank)
    sizes = [
        theirs if flag else ours for ours, theirs, flag in zip(dims(a), dims(padded), a.broadcastable, strict=True)
    ]
    pattern = [p and q for p, q in zip(a.broadcastable, padded.broadcastable, strict=True)]
    return with_pattern(broadcast(b, sizes), pattern)


second = fill


def _like(model: Any, value: int, dtype: DTypeLike, opt: bool) -> Variable:
    model = as_tensor(model)
    scalar = constant(value, model.dtype if dtype is None else dtype)
    return scalar if opt and scalar.type == model.type else fill(model, scalar)


def zeros_like(model: Any, dtype: DTypeLike = None, opt: bool = False) -> Variable:
    """Zeros of the operand's shape, and by default of its dtype."""
    return _like(model, 0, dtype, opt)


def ones_like(model: Any, dtype: DTypeLike = None, opt: bool = False) -> Variable:
    """Ones of the operand's shape, and by default of its dtype."""
    return _like(model, 1, dtype, opt)


def arange(start: TensorLike, stop: TensorLike | None = None, step: Any = 1, dtype: DTypeLike = None) -> Variable:
    """Evenly spaced values. Integer arguments give int64."""
    start, stop, step = bounds = [as_tensor(x) for x in ((0, start, step) if stop is None else (start, stop, step))]
    for x in bounds:
        if x.ndim:
            raise TypeError(f"The arguments of arange must be scalars; {x} has {x.ndim} axes.")
    if known_value(step) == 0:
        raise ZeroDivisionError("The step of arange cannot be zero.")
    if dtype is None:
        dtype = upcast(*(x.dtype for x in bounds))
        dtype = "int64" if dtype in ("bool", *INT_DTYPES) else "uint64" if dtype in UINT_DTYPES else dtype
    if all(x.dtype in DISCRETE_DTYPES for x in bounds):
        return cast(_integer_range(*map(as_size, bounds)), dtype)
    start, stop, step = (cast(x, "float64") for x in bounds)
    steps = E.ceil((stop - start) / step)
    ends = steps < 2.0**62  # false of NaN too
    message = f"arange from {bounds[0]} to {bounds[1]} by {bounds[2]} has no end. Give finite bounds, and a step."
    count = cast(Check("ValueError", message)(E.switch(ends, E.maximum(steps, 0), 0), ends), "int64")
    first = cast(start, dtype)  # NumPy rounds the first two values to the dtype, and continues from them
    return first + cast(iota(count), dtype) * (cast(start + step, dtype) - first)


def _integer_range(start: Variable, stop: Variable, step: Variable) -> Variable:
    from_zero, by_one = isinstance(start, Constant) and start.data == 0, isinstance(step, Constant) and step.data == 1
    count = stop if from_zero else stop - start
    count = count if by_one else -(-count // step)
    values = iota(count if never_negative(count) else E.maximum(count, 0))
    values = values if by_one else values * step
    return values if from_zero else start + values


class _Grid:
    """Index with slices to get their coordinate tensors: dense (``mgrid``) or broadcastable (``ogrid``)."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self[(key,)][0]
        ranges = [_slice_values(entry) for entry in key]
        grids = [dimshuffle(r, [0 if i == axis else "x" for i in range(len(key))]) for axis, r in enumerate(ranges)]
        if self.sparse:
            return grids
        dtype = upcast(*(r.dtype for r in ranges))
        return [broadcast(cast(grid, dtype), [Dim(0)(r) for r in ranges]) for grid in grids]


def _slice_values(entry: slice) -> Variable:
    if entry.stop is None:
        raise ValueError(f"A grid's slice needs an end; got {entry}.")
    start = 0 if entry.start is None else entry.start
    if isinstance(entry.step, complex):
        return linspace(start, entry.stop, int(abs(entry.step)))
    return arange(start, entry.stop, 1 if entry.step is None else entry.step)


mgrid, ogrid = _Grid(sparse=False), _Grid(sparse=True)


def linspace(
    start: TensorLike, stop: TensorLike, num: Size = 50, endpoint: bool = True, dtype: DTypeLike = None, axis: int = 0
) -> Variable:
    """``num`` evenly spaced values, along a new axis. The dtype is floatX, or wider if a tensor's is."""
    typed = [x.dtype for x in (start, stop) if hasattr(x, "dtype") and str(x.dtype) not in DISCRETE_DTYPES]
    dtype = dtype_name(dtype if dtype is not None else upcast(*typed) if typed else None)
    start, stop = (xp.asarray(x, upcast("float64", *typed)) for x in (start, stop))
    return joining.linspace(xp, start, stop, as_size(num), endpoint, dtype=dtype, axis=axis)


def _columns_past_rows(n: Any, m: Any) -> Variable:
    return dimshuffle(iota(n if m is None else m), ("x", 0)) - dimshuffle(iota(n), (0, "x"))


def eye(n: Any, m: Any = None, k: Any = 0, dtype: Any = None) -> Variable:
    """Ones on diagonal ``k`` of an ``n`` by ``m`` matrix."""
    return cast(E.eq(_columns_past_rows(n, m), as_size(k)), dtype)


def identity_like(x: TensorLike) -> Variable:
    """Ones on the diagonal of a matrix of the operand's shape and dtype."""
    x = as_tensor(x)
    return eye(x.shape[0], x.shape[1], dtype=x.dtype)


def tri(N: Any, M: Any = None, k: Size = 0, dtype: DTypeLike = None) -> Variable:
    """Ones on and below diagonal ``k``."""
    return cast(E.le(_columns_past_rows(N, M), as_size(k)), dtype)


def _triangle(m: TensorLike, keep: Any, k: Size) -> Variable:
    m = as_tensor(m)
    if m.ndim < 2:
        raise ValueError(f"A triangle is taken from a matrix or a stack of them; {m} has {m.ndim} axes.")
    return E.switch(keep(_columns_past_rows(*dims(m)[-2:]), as_size(k)), m, constant(0, m.dtype))


def tril(m: TensorLike, k: Size = 0) -> Variable:
    """Zero above diagonal ``k`` of the last two axes."""
    return _triangle(m, E.le, k)


def triu(m: TensorLike, k: Size = 0) -> Variable:
    """Zero below diagonal ``k`` of the last two axes."""
    return _triangle(m, E.ge, k)


def diagonal_positions(rows: Size, columns: Size, offset: Any) -> tuple[Variable, Variable]:
    """The row and the column of each element of a diagonal."""
    down, right = E.maximum(-as_size(offset), 0), E.maximum(as_size(offset), 0)
    along = iota(E.maximum(E.minimum(as_size(rows) - down, as_size(columns) - right), 0))
    return along + down, along + right


def diagonal(a: TensorLike, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """A diagonal of two axes, as the last axis of the result."""
    a = as_tensor(a)
    if a.ndim < 2 or (first := one_axis(a, axis1)) == (other := one_axis(a, axis2)):
        raise ValueError(f"A diagonal needs two different axes; got {axis1} and {axis2} of {a}, of rank {a.ndim}.")
    moved = dimshuffle(a, [first, other, *(i for i in range(a.ndim) if i not in (first, other))])
    taken = Gather()(moved, *diagonal_positions(dims(moved)[0], dims(moved)[1], offset))
    return with_pattern(dimshuffle(taken, [*range(1, taken.ndim), 0]), [False] * taken.ndim)


def from_diagonal(v: TensorLike, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """The inverse of ``diagonal``: zeros, with the last axis of ``v`` on a diagonal of two axes."""
    v = as_tensor(v)
    last = one_axis(v, -1)
    v = with_pattern(dimshuffle(v, [last, *range(last)]), [False] * v.ndim)
    n = Dim(0)(v) + abs(as_size(offset))
    along = iota(Dim(0)(v))
    rows, columns = along + E.maximum(-as_size(offset), 0), along + E.maximum(as_size(offset), 0)
    result = Scatter("add" if v.dtype != "bool" else "set")(zeros([n, n, *dims(v)[1:]], v.dtype), v, rows, columns)
    places = [one_axis(result, axis) for axis in (axis1, axis2)]
    result = dimshuffle(result, np.argsort(places + [i for i in range(result.ndim) if i not in places]).tolist())
    return with_pattern(result, [False] * result.ndim)


def diag(v: TensorLike, k: Size = 0) -> Variable:
    """The matrix with the vector ``v`` on diagonal ``k``, or that diagonal of the matrix ``v``."""
    v = as_tensor(v)
    return from_diagonal(v, k) if v.ndim == 1 else diagonal(v, k)
