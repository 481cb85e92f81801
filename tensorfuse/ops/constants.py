"""Python and NumPy values as variables, and the promotion of dtypes."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

import numpy as np

from tensorfuse import config
from tensorfuse.graph.errors import AsTensorError
from tensorfuse.graph.hints import DTypeLike
from tensorfuse.graph.types import BFLOAT16, INT_DTYPES, INTEGER_DTYPES, TensorType, dtype_name, kind_of
from tensorfuse.graph.variable import Apply, Constant, TensorConstant, Variable
from tensorfuse.ops.traits import Trait


@lru_cache(maxsize=4096)
def upcast(*dtypes: Any) -> str:
    """The dtype that holds all of ``dtypes``. Ranks and values play no part."""
    names = list(map(dtype_name, dtypes))
    return np.result_type(*(["float32" if n == BFLOAT16 else n for n in names] if len(set(names)) > 1 else names)).name


@lru_cache(maxsize=4096)
def tensor_type(dtype: str, pattern: tuple[bool, ...]) -> TensorType:
    return TensorType(dtype, pattern)


def autocast(value: Any) -> np.ndarray:
    """An array of the dtype that Theano gives this Python or NumPy value."""
    if isinstance(value, int):  # bool too
        for dtype in (*INT_DTYPES, "uint64"):
            if np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                return np.asarray(value, dtype)
        raise OverflowError(f"The integer {value} does not fit in 64 bits. Write it as a float.")
    if type(value) is float:
        if config.floatX != "float64":
            return np.asarray(value, config.floatX)
        exact = abs(value) < 3e38 and float(np.float32(value)) == value or abs(value) == np.inf
        return np.asarray(value, "float32" if exact else "float64")
    array = np.asarray(value)
    return array if array.size or hasattr(value, "dtype") else array.astype(config.floatX)


def constant(value: Any, dtype: DTypeLike = None, name: str | None = None) -> Variable:
    """A constant that holds a copy of ``value``. Its axes of length 1 are broadcastable."""
    array = autocast(value) if dtype is None else np.asarray(value).astype(dtype_name(dtype), copy=False)
    if kind_of(array.dtype) not in "biufc":
        raise AsTensorError(f"Cannot convert {value!r} to a tensor: expected numbers, got {type(value).__name__}.")
    if array.ndim == 0 and name is None and array.dtype.kind != "c" and array in _SMALL:
        return _small_constant(array.dtype.name, array.astype(array.dtype.name).tobytes())
    array = np.array(array, array.dtype.name, order="C")
    return TensorConstant(tensor_type(array.dtype.name, tuple(n == 1 for n in array.shape)), array, name)


_SMALL = np.arange(-10, 11)


@cache
def _small_constant(dtype: str, data: bytes) -> Variable:
    return TensorConstant(tensor_type(dtype, ()), np.frombuffer(data, dtype).reshape(()).copy())


@lru_cache(maxsize=1024)
def size_constant(value: int) -> Variable:
    return TensorConstant(tensor_type("int64", ()), np.asarray(value, "int64"))


def as_tensor(value: Any) -> Variable:
    """``value`` as a tensor variable. A list that holds variables is stacked."""
    if isinstance(value, Variable) and isinstance(value.type, TensorType):
        return value
    if hasattr(value, "_as_TensorVariable"):
        return value._as_TensorVariable()
    if isinstance(value, Apply):
        return as_tensor(value.default_output())
    if isinstance(value, Variable):
        raise AsTensorError(f"Expected a tensor; got {value}, of type {value.type}.")
    if isinstance(value, (list, tuple)) and holds_variable(value):
        return Variable._stacked([as_tensor(item) for item in value])
    if isinstance(value, np.ndarray) and value.dtype == object and holds_variable(value.tolist()):
        return as_tensor(value.tolist())
    if isinstance(value, bool):
        raise AsTensorError(
            f"Cannot use {value} as a tensor. If it comes from == or != on variables, which compare identity, "
            "use T.eq or T.neq; else write 1, 0 or numpy.array(True)."
        )
    return constant(value)


def holds_variable(value: Any) -> bool:
    return isinstance(value, Variable) or isinstance(value, (list, tuple)) and any(map(holds_variable, value))


def uniform_value(x: Variable) -> Any:
    """The one value that fills ``x``, if that is plain from the graph; else None."""
    while x.owner is not None and getattr(x.owner.op, "traits", Trait.NONE) & _FILLED == Trait.MOVES:
        x = x.owner.inputs[0]
    if isinstance(x, Constant) and isinstance(x.data, np.ndarray) and x.data.size == 1:
        return x.data.item()
    return None


_FILLED = Trait.MOVES | Trait.MAY_FAIL  # the first without the second


def is_integer(x: Variable) -> bool:
    return x.type.dtype in INTEGER_DTYPES
