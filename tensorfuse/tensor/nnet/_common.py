"""What the modules of nnet and signal share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops.axes import as_size, dims
from tensorfuse.ops.constants import as_tensor, is_integer, upcast
from tensorfuse.ops.control import Check, Identity
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.primitive import Size
from tensorfuse.transform.reverse import backward, zero_cotangent

SizeT = TypeVar("SizeT", bound=Size)


def common_dtype(*values: Any) -> list[Variable]:
    tensors = [as_tensor(value) for value in values]
    dtype = upcast(*(x.dtype for x in tensors))
    return [cast(x, dtype) for x in tensors]


def ranked(value: TensorLike, rank: int, what: str, error: type[Exception] = TypeError) -> Variable:
    x = as_tensor(value)
    if x.ndim != rank:
        raise error(f"{what} must have {rank} axes; {x} has {x.ndim}. Use reshape or dimshuffle.")
    return x


def as_sizes(value: TensorLike, count: int, what: str) -> tuple[Size, ...]:
    """``count`` integers from a sequence or an integer vector: Python ints where they are known."""
    if isinstance(value, Constant):
        value = value.data
    if isinstance(value, Variable):
        if value.ndim != 1 or not is_integer(value):
            raise TypeError(f"{what} must be {count} integers; got {value}, of type {value.type}.")
        vector = Check("ValueError", f"{what} must be {count} integers")(value, E.eq(dims(value)[0], count))
        return tuple(as_size(vector[i]) for i in range(count))
    if not isinstance(value, (tuple, list, np.ndarray)) or getattr(value, "ndim", 1) != 1:
        raise TypeError(f"{what} must be a tuple of {count} integers; got {value!r}.")
    if len(value) != count:
        raise ValueError(f"{what} must have {count} entries; got {value!r}.")
    try:
        sizes = [as_size(n) for n in value]
    except TypeError:
        raise TypeError(f"{what} must be integers; got {value!r}.") from None
    return tuple(int(n.data) if isinstance(n, Constant) else n for n in sizes)


def checked(x: SizeT, error: type[Exception], message: str, *conditions: bool | Variable) -> SizeT:
    """``x``, if the conditions hold. Those that are known now raise now, the others when the function is called."""
    if not all(condition for condition in conditions if not isinstance(condition, Variable)):
        raise error(f"{message}.")
    later = [condition for condition in conditions if isinstance(condition, Variable)]
    return Check(error.__name__, f"{message}.")(x, *later) if later else x


def transposed(function: Callable[[Variable], Variable], at: Variable, cotangent: Variable) -> Variable:
    """The gradient of ``function`` at a point, given its result's."""
    point = Identity()(at)
    found = backward({function(point): cotangent}, [point]).get(point)
    return zero_cotangent(point) if found is None else found
