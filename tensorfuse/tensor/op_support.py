"""Small functions that Theano offers to those who write their own Ops."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorfuse.graph.errors import NotScalarConstantError
from tensorfuse.graph.hints import ShapeLike, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import as_size
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.subtensor import _bounds
from tensorfuse.ops.user_op import ShapeError as ShapeError
from tensorfuse.tensor.static import EmptyConstantError, as_sizes, unit_axes

__all__ = [
    "AdvancedIndexingError", "ShapeError", "alloc_validate_shape", "check_equal_numpy", "get_canonical_form_slice",
    "numpy_scalar", "values_eq_approx_always_true",
]  # fmt: skip


class AdvancedIndexingError(TypeError):
    """An index array was given where only integers and slices will do."""


def alloc_validate_shape(shape: ShapeLike) -> tuple[list[Variable], list[bool]]:
    """The sizes as scalar variables, and which of them are known to be 1."""
    sizes = as_sizes(shape)
    return sizes, unit_axes(sizes)


def get_canonical_form_slice(theslice: Any, length: Any) -> tuple[Any, Any]:
    """A slice with no negative part and a direction, 1 or -1, such that ``x[slice][::direction]`` is the same."""
    if not isinstance(theslice, slice):
        return E.switch(as_size(theslice) < 0, as_size(theslice) + length, theslice), 1
    first, count, step = _bounds(theslice, as_size(length))
    step = as_size(step)
    start = E.switch(E.eq(count, 0), 0, E.minimum(first, first + (count - 1) * step))
    return slice(start, start + E.maximum((count - 1) * abs(step) + 1, 0), abs(step)), E.sgn(step)


def numpy_scalar(data: Any) -> Any:
    """``data``, provided that it has exactly one element."""
    if np.size(data) != 1:
        error = NotScalarConstantError if np.size(data) else EmptyConstantError
        raise error(f"Expected one element; got an array of shape {np.shape(data)}.")
    return data


def check_equal_numpy(x: TensorLike, y: TensorLike) -> bool:
    """Equality for a ``Type``: arrays to within 1e-10, and random states by their contents."""
    if isinstance(x, np.random.RandomState) and isinstance(y, np.random.RandomState):
        return all(map(np.array_equal, x.get_state(), y.get_state()))
    if isinstance(x, np.ndarray) and isinstance(y, np.ndarray):
        return (x.dtype, x.shape) == (y.dtype, y.shape) and np.allclose(x, y, rtol=0, atol=1e-10)
    return bool(x == y)


def values_eq_approx_always_true(a: TensorLike, b: TensorLike) -> bool:
    """True, whatever the values."""
    return True
