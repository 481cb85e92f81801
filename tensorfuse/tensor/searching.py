"""Questions of membership and equality."""

from __future__ import annotations

from typing import Any

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import Dim
from tensorfuse.ops.constants import as_tensor, constant, upcast
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import concat, slice_axis
from tensorfuse.ops.shape import zeros
from tensorfuse.tensor import extra_ops, reductions
from tensorfuse.tensor.shapes import flatten
from tensorfuse.tensor.sort import sort

__all__ = ["array_equal", "digitize", "isin", "unique"]


def unique(
    ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False, axis: Any = None
) -> Any:
    """The distinct elements in ascending order; on request their positions, the inverse and their counts."""
    result = extra_ops.Unique(return_index, return_inverse, return_counts, axis)(ar)
    return tuple(result) if isinstance(result, list) else result


def isin(element: Any, test_elements: Any, invert: bool = False) -> Variable:
    """Whether each element is among the others."""
    x, wanted = as_tensor(element), flatten(test_elements)
    if "complex" in x.dtype + wanted.dtype:  # these have no order to search by
        found = reductions.any(E.eq(x[..., None], wanted), -1)
    else:
        dtype = upcast(x.dtype, wanted.dtype).replace("bool", "int8")
        x, wanted = cast(x, dtype), sort(cast(wanted, dtype))
        place = extra_ops.searchsorted(wanted, x)
        found = (place < Dim(0)(wanted)) & E.eq(concat([wanted, zeros([1], dtype)], 0)[place], x)
    return ~found if invert else found


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Variable:
    """A boolean scalar: whether the shapes and all the elements are equal."""
    a, b = as_tensor(a1), as_tensor(a2)
    if a.ndim != b.ndim:
        return constant(False, "bool")
    n = E.minimum(a.size, b.size)
    x, y = (slice_axis(flatten(v), 0, 0, n) for v in (a, b))
    same = E.eq(x, y) | E.isnan(x) & E.isnan(y) if equal_nan else E.eq(x, y)
    return same.all() & E.eq(a.shape, b.shape).all()


def digitize(x: TensorLike, bins: Any, right: bool = False) -> Variable:
    """The number of the bin that each value falls in. ``bins`` may rise or fall."""
    bins, side = as_tensor(bins), "left" if right else "right"
    rising = extra_ops.searchsorted(sort(bins), x, side)
    return E.switch(reductions.any(bins[1:] < bins[:-1]), Dim(0)(bins) - rising, rising)
