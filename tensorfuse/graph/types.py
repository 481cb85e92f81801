"""Types of variables, and the filter that a value passes to become one."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorfuse import config
from tensorfuse.graph.handlers import raise_if_from_handler

if TYPE_CHECKING:
    from tensorfuse.graph.hints import Array, DTypeLike
    from tensorfuse.graph.variable import Variable

INT_DTYPES = ("int8", "int16", "int32", "int64")
UINT_DTYPES = ("uint8", "uint16", "uint32", "uint64")
INTEGER_DTYPES = INT_DTYPES + UINT_DTYPES
DISCRETE_DTYPES = ("bool", *INTEGER_DTYPES)
FLOAT_DTYPES = ("float16", "float32", "float64")
COMPLEX_DTYPES = ("complex64", "complex128")
REAL_PART = {"float32": "float32", "float64": "float64", "complex64": "float32", "complex128": "float64"}
ALL_DTYPES = DISCRETE_DTYPES + FLOAT_DTYPES + COMPLEX_DTYPES
#: ml_dtypes has it. Arrays are kept and moved in it, and whatever computes casts them to float32.
BFLOAT16 = "bfloat16"
HELD_DTYPES, HELD_FLOATS = (*ALL_DTYPES, BFLOAT16), (*FLOAT_DTYPES, BFLOAT16)
MAX_RANK = 32  # NumPy 1's own limit

_NAMES: dict[object, str] = {key: name for name in ALL_DTYPES for key in (name, np.dtype(name))}
_RANK_NAMES = {(): "scalar", (False,): "vector", (False, True): "col", (True, False): "row", (False, False): "matrix"}


def dtype_name(dtype: DTypeLike) -> str:
    """Theano's name for anything that NumPy takes as a dtype, or for ``"floatX"``."""
    if isinstance(dtype, (str, np.dtype)) and dtype in _NAMES:
        return _NAMES[dtype]
    if dtype is None or (isinstance(dtype, str) and dtype == "floatX"):
        return config.floatX
    if isinstance(dtype, str) and dtype == BFLOAT16:
        import_module("ml_dtypes")  # which gives NumPy that name
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = ""
    if name not in HELD_DTYPES:
        raise TypeError(f"Unsupported dtype {dtype!r}. Use one of: {', '.join(HELD_DTYPES)}.")
    return name


def is_bfloat16(dtype: np.dtype[np.generic]) -> bool:
    return dtype.kind == "V" and dtype.name == BFLOAT16  # a dtype's name is slow to get


def kind_of(dtype: np.dtype[Any]) -> str:
    """NumPy's letter for it, but that bfloat16 is a float too."""
    return "f" if is_bfloat16(dtype) else dtype.kind


def is_masked(x: object) -> bool:
    """Only a subclass makes NumPy import that module, which is large."""
    return type(x) is not np.ndarray and isinstance(x, np.ndarray) and isinstance(x, np.ma.MaskedArray)


def to_numpy(data: Any) -> Any:
    """Another library's array as NumPy's; anything else as it is."""
    if hasattr(data, "asnumpy"):
        return data.asnumpy()
    if hasattr(data, "detach") and hasattr(data, "cpu"):
        data = data.detach().cpu().resolve_conj()
        is_narrow = str(data.dtype).endswith(BFLOAT16)  # which PyTorch does not hand to NumPy
        return data.float().numpy().astype(dtype_name(BFLOAT16)) if is_narrow else data.numpy()
    if hasattr(data, "__dlpack__"):
        return np.asarray(data) if hasattr(data, "__array__") else np.from_dlpack(data)
    return data


class LengthError(TypeError, ValueError):
    """A value lacks a length that its type declares."""


class Type:
    """The set of values that a variable may take. Calling a type makes a variable."""

    if TYPE_CHECKING:
        # Nearly every variable is a tensor, so code reads these without asking first.
        dtype: str
        ndim: int
        broadcastable: tuple[bool, ...]
        shape: tuple[int | None, ...]

        @property
        def numpy_dtype(self) -> np.dtype[Any]: ...

    @property
    def unsized(self) -> Type:
        """This type without the lengths that it declares."""
        return self

    def filter(self, data: object, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        return data

    def make_variable(self, name: str | None = None) -> Variable:
        return variable.Variable(self, name=name)

    def make_constant(self, value: object, name: str | None = None) -> Variable:
        return variable.Constant(self, value, name)

    def __call__(self, name: str | None = None) -> Variable:
        return self.make_variable(name)

    def convert_variable(self, x: Variable) -> Variable | None:
        """``x`` as a variable of this type, if it can stand for one."""
        return x if x.type == self else None

    def filter_variable(self, x: object, allow_convert: bool = True) -> Variable:
        if not isinstance(x, variable.Variable):
            return self.make_constant(x)
        converted = self.convert_variable(x) if allow_convert or x.type == self else None
        if converted is None:
            raise TypeError(f"Cannot convert {x}, of type {x.type}, into {self}. Cast or reshape it.")
        return converted

    def is_valid_value(self, value: object) -> bool:
        try:
            self.filter(value, strict=True)
        except (TypeError, ValueError):
            return False
        return True

    def values_eq(self, a: Any, b: Any) -> bool:
        return bool(np.array_equal(a, b))


class Generic(Type):
    """Any Python object."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return type(self).__name__


class DisconnectedType(Generic):
    """Marks, in an Op's ``grad``, an input whose values do not affect the outputs."""


class NullType(Type):
    """Marks a gradient that cannot be computed."""

    def __init__(self, why_null: str = "(no explanation given)") -> None:
        self.why_null = why_null


def _lengths(entries: Iterable[int | None], may_be_flags: bool) -> tuple[int | None, ...]:
    """Each axis's length, or None. Theano's flags are bools, or all of them 0 and 1; PyTensor gives lengths."""
    entries = tuple(entries)
    if may_be_flags and all(entry in (0, 1) for entry in entries):
        return tuple(1 if flag else None for flag in entries)
    lengths: list[int | None] = []
    for entry in entries:
        if entry is None or isinstance(entry, (bool, np.bool_)):
            lengths.append(1 if entry else None)
        elif not isinstance(entry, (int, np.integer)):
            raise TypeError(f"Each entry of a type's shape must be an integer, or None for any length; got {entries}.")
        elif entry < 0:
            raise ValueError(f"A type's lengths cannot be negative; got {entries}. Write None for any length.")
        else:
            lengths.append(operator.index(entry))
    return tuple(lengths)


class TensorType(Type):
    """Arrays of one dtype and rank. ``shape`` has each axis's length, or None; one of length 1 is ``broadcastable``.

    Give either. The second argument is read as flags if it holds only bools, 0 and 1, and otherwise as a shape.
    Lengths are checked where a value enters: an argument, ``set_value``, an update, a given, a user's Op's result.
    """

    def __init__(
        self,
        dtype: DTypeLike,
        broadcastable: Iterable[int | None] | None = None,
        name: str | None = None,
        sparse_grad: bool = False,
        *,
        shape: Iterable[int | None] | None = None,
    ) -> None:
        entries = broadcastable if shape is None else shape
        if entries is None or (shape is not None and broadcastable is not None):
            raise TypeError("TensorType takes one of shape and broadcastable, as in TensorType('float32', (None, 3)).")
        self.dtype = dtype_name(dtype)
        self.shape = _lengths(entries, may_be_flags=shape is None)
        self.broadcastable = tuple(n == 1 for n in self.shape)
        self.ndim = len(self.shape)
        self.name = name
        if self.ndim > MAX_RANK:
            raise ValueError(f"A tensor has at most {MAX_RANK} axes; got {self.ndim}. Merge some with reshape.")

    @cached_property
    def unsized(self) -> TensorType:
        return self if {*self.shape} <= {None, 1} else TensorType(self.dtype, self.broadcastable)

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        return np.dtype(self.dtype)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, TensorType) and self.dtype == other.dtype and self.shape == other.shape
        )

    def __hash__(self) -> int:
        return hash((self.dtype, self.shape))

    def __repr__(self) -> str:
        pattern = self.broadcastable
        rank = _RANK_NAMES.get(pattern) or (str(pattern) if any(pattern) else f"{self.ndim}D")
        return self.name or f"TensorType({self.dtype}, {rank if self.unsized is self else f'shape={self.shape}'})"

    def clone(
        self,
        dtype: DTypeLike = None,
        broadcastable: Iterable[int | None] | None = None,
        *,
        shape: Iterable[int | None] | None = None,
    ) -> TensorType:
        if broadcastable is None and shape is None:
            shape = self.shape
        return TensorType(dtype or self.dtype, broadcastable, shape=shape)

    def make_variable(self, name: str | None = None) -> Variable:
        return variable.TensorVariable(self, None, None, name)

    def make_constant(self, value: object, name: str | None = None) -> Variable:
        return variable.TensorConstant(self, value, name)

    def convert_variable(self, x: Variable) -> Variable | None:
        if not isinstance(x.type, TensorType) or (x.dtype, x.ndim) != (self.dtype, self.ndim):
            return None
        # An axis may be given a length, which is then checked, but it cannot be made broadcastable.
        pairs = zip(self.shape, x.type.shape, strict=True)
        return x._as_type(self) if all(a in (None, b) or (b is None and a != 1) for a, b in pairs) else None

    def value_zeros(self, shape: tuple[int, ...]) -> Array:
        return np.zeros(shape, self.dtype)

    def values_eq_approx(self, a: Array, b: Array, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
        return np.shape(a) == np.shape(b) and bool(np.allclose(a, b, rtol, atol, equal_nan=True))

    def describes(self, array: Any) -> bool:
        """Whether an engine's array has this type."""
        dtype = array.dtype
        name = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or str(dtype).rpartition(".")[2]
        if name != self.dtype or len(array.shape) != self.ndim:
            return False
        return all(length in (None, n) for n, length in zip(array.shape, self.shape, strict=True))

    def filter(self, data: object, strict: bool = False, allow_downcast: bool | None = None) -> Array:
        """``data`` as an array of this type, or a TypeError if that could lose information."""
        if isinstance(data, variable.Variable):
            raise TypeError(f"Expected a number or an array; got the symbolic variable {data}. Use givens= for it.")
        if strict and not (isinstance(data, np.ndarray) and data.dtype == self.dtype):
            got = getattr(data, "dtype", type(data).__name__)
            raise TypeError(f"Expected a NumPy array of dtype {self.dtype} (strict=True); got {got}.")
        array = self._convert(data, allow_downcast)
        if array.ndim != self.ndim:
            raise TypeError(
                f"Wrong number of dimensions: expected {self.ndim}, got {array.ndim} with shape {array.shape}. "
                "Reshape the value, or declare the variable with that rank."
            )
        for axis, length in enumerate(self.shape):
            if length is None or array.shape[axis] == length:
                continue
            if length == 1:
                raise TypeError(
                    f"Non-unit value on shape on a broadcastable dimension: expected length 1 on axis {axis}, "
                    f"got shape {array.shape}. Declare the variable with that axis not broadcastable."
                )
            raise LengthError(
                f"Expected the shape {self.shape}; got {array.shape}. Reshape it, or declare axis {axis} as None."
            )
        return array

    def _convert(self, data: object, allow_downcast: bool | None) -> Array:
        if is_masked(data):
            raise TypeError("Expected a plain array; got a masked one. Fill it first, with .filled(value).")
        if not isinstance(data, (np.ndarray, np.generic, int, float, list)):
            data = to_numpy(data)
        try:
            array = np.asarray(data)
            if array.dtype.kind == "O" and all(isinstance(item, (int, float, np.number)) for item in array.flat):
                data = array = np.array(array.tolist())
        except ValueError as error:
            raise_if_from_handler(error)
            raise ValueError(f"Expected a rectangular array of numbers: {error}") from None
        if array.dtype == self.dtype:
            return array if array.flags.aligned else array.copy()
        if kind_of(array.dtype) not in "biufc":
            raise TypeError(f"Expected numbers of dtype {self.dtype}; got a {type(data).__name__} of {array.dtype}.")
        if allow_downcast or np.can_cast(array.dtype, self.dtype):
            return array.astype(self.dtype)
        if not isinstance(data, np.ndarray) and (array.dtype.kind != "c" or self.dtype in COMPLEX_DTYPES):
            with np.errstate(all="ignore"):
                converted = array.astype(self.dtype)
            bare_float = allow_downcast is None and type(data) is float and self.dtype == config.floatX
            if bare_float or np.array_equal(converted, array, equal_nan=array.dtype.kind == "f"):
                return converted
        raise TypeError(
            f"{self} cannot store a value of dtype {array.dtype} without risking loss of precision. "
            f"Convert it with numpy.asarray(value, dtype='{self.dtype}'), or allow the downcast "
            "(allow_input_downcast=True in function, allow_downcast=True in shared)."
        )


from tensorfuse.graph import variable  # noqa: E402  (a type makes variables, and a variable has a type)
