"""Logic, tests of single values, and shifts."""

from __future__ import annotations

from typing import Any

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.types import DISCRETE_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import as_tensor, upcast
from tensorfuse.ops.elemwise import E, Elemwise, cast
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


def _shifted(op: Elemwise, x1: TensorLike, x2: TensorLike) -> Variable:
    dtype = upcast(as_tensor(x1).dtype, as_tensor(x2).dtype, "bool")
    if dtype not in DISCRETE_DTYPES:
        raise TypeError(f"Only integers can be shifted; got {x1} and {x2}, which combine to {dtype}.")
    return op(*(cast(x, "int8" if dtype == "bool" else dtype) for x in (x1, x2)))


def left_shift(x1: TensorLike, x2: TensorLike) -> Variable:
    """The bits of integers, moved up."""
    return _shifted(E.left_shift, x1, x2)


def right_shift(x1: TensorLike, x2: TensorLike) -> Variable:
    """The bits of integers, moved down, keeping the sign."""
    return _shifted(E.right_shift, x1, x2)
