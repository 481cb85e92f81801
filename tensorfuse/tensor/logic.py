"""Logic, tests of single values, and shifts."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.types import COMPLEX_DTYPES, DISCRETE_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import as_tensor, constant, upcast
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.scalars import like
from tensorfuse.tensor.arithmetic import floating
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
    x = as_tensor(x)
    if x.dtype in DISCRETE_DTYPES:
        return x
    if x.dtype in COMPLEX_DTYPES:
        return E.complex(*(nan_to_num(part, copy, nan, posinf, neginf) for part in (E.real(x), E.imag(x))))
    limit = np.finfo(x.dtype).max
    values = (nan, limit if posinf is None else posinf, -limit if neginf is None else neginf)
    nan, high, low = (cast(v, x.dtype) if isinstance(v, Variable) else like(v, x) for v in values)
    return E.switch(E.isnan(x), nan, E.switch(E.isinf(x), E.switch(x > 0, high, low), x))


def signbit(x: TensorLike) -> Variable:
    """True for negative numbers, -0.0 and a NaN whose sign is set."""
    return E.signbit(floating(x))


def _shift_operands(x1: TensorLike, x2: TensorLike) -> tuple[Variable, Variable]:
    dtype = upcast(as_tensor(x1).dtype, as_tensor(x2).dtype, "bool")
    if dtype not in DISCRETE_DTYPES:
        raise TypeError(f"Only integers can be shifted; got {x1} and {x2}, which combine to {dtype}.")
    dtype = "int8" if dtype == "bool" else dtype
    return cast(x1, dtype), cast(x2, dtype)


def left_shift(x1: TensorLike, x2: TensorLike) -> Variable:
    """The bits of integers, moved up."""
    x, count = _shift_operands(x1, x2)
    return x * constant(2, x.dtype) ** count


def right_shift(x1: TensorLike, x2: TensorLike) -> Variable:
    """The bits of integers, moved down, keeping the sign."""
    x, count = _shift_operands(x1, x2)
    two, most = constant(2, x.dtype), constant(int(np.iinfo(x.dtype).max).bit_length() - 1, x.dtype)
    first = E.minimum(count, most)  # in two steps, so that no divisor overflows
    return x // two**first // two ** E.minimum(count - first, two)
