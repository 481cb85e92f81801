"""Sorting, and the largest or smallest few."""

from __future__ import annotations

from typing import Any

from tensorfuse.graph.hints import Axes, DTypeLike, TensorLike
from tensorfuse.graph.types import COMPLEX_DTYPES, FLOAT_DTYPES, INTEGER_DTYPES, dtype_name
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import Dim, as_size, dimshuffle, with_pattern
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import slice_axis
from tensorfuse.ops.order import ArgSort, Sort
from tensorfuse.ops.shape import Flip
from tensorfuse.tensor.indexing import take_along_axis
from tensorfuse.tensor.shapes import flatten
from tensorfuse.tensor.static import known_value, on_axis, one_axis, one_of
from tensorfuse.tensor.theano_op import op_class, with_parameters

__all__ = ["ArgSortOp", "SortOp", "TopKOp", "argsort", "argtopk", "sort", "topk", "topk_and_argtopk"]


def _along(op: Any, a: TensorLike, axis: Axes, kind: str | None, order: Any) -> Variable:
    one_of("kind", kind, "quicksort", "mergesort", "heapsort", "stable", None)  # the order is always the stable one
    a = as_tensor(a)
    if order is not None:
        raise ValueError(f"order names the fields of a structured array, and {a} has none.")
    if a.dtype in COMPLEX_DTYPES:
        raise TypeError(f"{a} is complex, so it has no order. Take the real part or the absolute value first.")
    if axis is None:
        a, axis = flatten(a), 0
    elif isinstance(axis, Variable) and axis.dtype in FLOAT_DTYPES:  # Theano takes a T.scalar() here
        axis = Check("ValueError", "An axis must be a whole number.")(cast(axis, "int64"), E.eq(axis, E.floor(axis)))

    def build(axis: int) -> list[Variable]:
        swap = [a.ndim - 1 if i == axis else axis if i == a.ndim - 1 else i for i in range(a.ndim)]
        return [dimshuffle(op(dimshuffle(a, swap)), swap)]

    return with_pattern(on_axis(a, axis, build)[0], a.broadcastable)


def sort(a: Any, axis: Any = -1, kind: str | None = "quicksort", order: Any = None) -> Variable:
    """In ascending order, with NaN last."""
    return _along(Sort(), a, axis, kind, order)


def argsort(a: Any, axis: Any = -1, kind: str | None = "quicksort", order: Any = None) -> Variable:
    """The positions that sort ``a``. Equal elements keep their order."""
    return _along(ArgSort(), a, axis, kind, order)


def topk_and_argtopk(
    x: TensorLike, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: DTypeLike = "int64"
) -> Any:
    """The ``kth`` largest elements along an axis and their positions; the smallest if ``kth`` is negative.

    They come in ascending order, which ``sorted=False`` allows too. Of equal elements the first are chosen.
    """
    x = as_tensor(x)
    if dtype_name(idx_dtype) not in INTEGER_DTYPES:
        raise TypeError(f"idx_dtype must be an integer dtype; got {idx_dtype!r}.")
    if axis is None:
        x, axis = flatten(x), 0
    axis, k = one_axis(x, axis, error=IndexError if x.ndim else ValueError), as_size(kth)
    n, flip, known = Dim(axis)(x), Flip((axis,)), known_value(k)
    message = "kth must not be zero, nor more than the length of the axis"
    count = Check("ValueError", message)(abs(k), E.neq(k, 0), abs(k) <= n)
    smallest = slice_axis(argsort(x, axis), axis, 0, count)
    largest = n - 1 - slice_axis(argsort(flip(x), axis), axis, n - count, count)
    positions = E.switch(k > 0, largest, smallest) if known is None else largest if known > 0 else smallest
    positions = with_pattern(positions, x.broadcastable)
    return [take_along_axis(x, positions, axis), cast(positions, idx_dtype)]


def topk(
    x: TensorLike, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: DTypeLike = "int64"
) -> Variable:
    """The ``kth`` largest elements along an axis, in ascending order; for a negative ``kth``, the smallest."""
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[0]


def argtopk(
    x: TensorLike, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: DTypeLike = "int64"
) -> Variable:
    """The positions of the elements that ``topk`` gives."""
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[1]


def _top_picker(
    axis: int = -1,
    sorted: bool = True,
    idx_dtype: DTypeLike = "int64",
    return_values: bool = True,
    return_indices: bool = True,
) -> Any:
    if not (return_values or return_indices):
        raise ValueError("TopKOp must return the values, the indices or both.")
    function = topk_and_argtopk if return_values and return_indices else topk if return_values else argtopk
    return lambda x, kth: function(x, kth, axis, sorted, idx_dtype)


SortOp = op_class("SortOp", with_parameters(sort, "kind", "order"), "sort")
ArgSortOp = op_class("ArgSortOp", with_parameters(argsort, "kind", "order"), "argsort")
TopKOp = op_class("TopKOp", _top_picker)
