"""Logic, tests of single values, and shifts."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.types import DISCRETE_DTYPES, UINT_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import as_tensor, constant, upcast
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.routines import elementwise
from tensorfuse.tensor.arithmetic import floating
from tensorfuse.tensor.front import xp
from tensorfuse.tensor.reductions import truth

__all__ = [
    "isfinite", "left_shift", "logical_and", "logical_not", "logical_or", "logical_xor",
    "nan_to_num", "right_shift", "signbit",
]  # fmt: skip


def logical_and(x1: TensorLike, x2: TensorLike) -> Variable:
    """Whether both are non-zero."""
    return truth(x1) & truth(x2)


def logical_or(x1: TensorLike, x2: TensorLike) -> Variable:
    """Whether either is non-zero."""
    return truth(x1) | truth(x2)


def logical_xor(x1: TensorLike, x2: TensorLike) -> Variable:
    """Whether just one is non-zero."""
    return truth(x1) ^ truth(x2)


def logical_not(x: TensorLike) -> Variable:
    """Whether each element is zero."""
    return ~truth(x)


def isfinite(x: TensorLike) -> Variable:
    """Whether each element is neither infinite nor NaN."""
    return ~(E.isnan(x) | E.isinf(x))


def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Variable:
    """NaN and the infinities replaced: by default with zero and the dtype's largest values."""
    if not copy and isinstance(x, Variable):
        raise TypeError(
            f"nan_to_num with copy=False writes into its argument, and the variable '{x}' cannot be changed. "
            "Leave copy out, and use the result."
        )
    return elementwise.nan_to_num(xp, as_tensor(x), nan, posinf, neginf)


def signbit(x: TensorLike) -> Variable:
    """True for negative numbers, -0.0 and a NaN whose sign is set."""
    return E.signbit(floating(x))


def _shift_operands(x1: TensorLike, x2: TensorLike) -> tuple[Variable, Variable, Variable]:
    """Both in one dtype, and whether the count is valid. Any other shifts everything out."""
    dtype = upcast(as_tensor(x1).dtype, as_tensor(x2).dtype, "bool")
    if dtype not in DISCRETE_DTYPES:
        raise TypeError(f"Only integers can be shifted; got {x1} and {x2}, which combine to {dtype}.")
    dtype = "int8" if dtype == "bool" else dtype
    count = cast(x2, dtype)
    valid = (count >= 0) & (count < 8 * np.dtype(dtype).itemsize)
    return cast(x1, dtype), E.switch(valid, count, constant(0, dtype)), valid


def left_shift(x1: TensorLike, x2: TensorLike) -> Variable:
    """The bits of integers, moved up."""
    x, count, valid = _shift_operands(x1, x2)
    return E.switch(valid, x * constant(2, x.dtype) ** count, constant(0, x.dtype))


def right_shift(x1: TensorLike, x2: TensorLike) -> Variable:
    """The bits of integers, moved down, keeping the sign."""
    x, count, valid = _shift_operands(x1, x2)
    two, most = constant(2, x.dtype), constant(int(np.iinfo(x.dtype).max).bit_length() - 1, x.dtype)
    first = E.minimum(count, most)  # in two steps, so that no divisor overflows
    beyond = constant(0, x.dtype) if x.dtype in UINT_DTYPES else -cast(x < 0, x.dtype)
    return E.switch(valid, x // two**first // two ** (count - first), beyond)
