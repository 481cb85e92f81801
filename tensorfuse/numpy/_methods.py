"""The operators, attributes and methods of traced arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.graph.tracing import active
from tensorfuse.numpy import _dispatch
from tensorfuse.numpy._core import layout
from tensorfuse.numpy._core.array import Array, View
from tensorfuse.numpy._core.operands import Literal, as_length, is_static, known, operand, strides_of, unwrapped
from tensorfuse.numpy._core.table import FUNCTIONS, xp
from tensorfuse.numpy._core.texts import mark
from tensorfuse.numpy._core.tracing import TracingError, current
from tensorfuse.numpy._indexing import getitem, setitem
from tensorfuse.numpy._operators import apply, as_pythons
from tensorfuse.numpy._selecting import set_flat
from tensorfuse.numpy._views import in_order
from tensorfuse.ops.elemwise import cast

_ARITHMETIC = dict(
    add="add", sub="subtract", mul="multiply", truediv="divide", floordiv="floor_divide", mod="remainder"
)
_ARITHMETIC |= dict(pow="power", matmul="matmul", lshift="left_shift", rshift="right_shift", xor="bitwise_xor")
_ARITHMETIC |= {"and": "bitwise_and", "or": "bitwise_or", "divmod": "divmod"}
_COMPARISONS = dict(lt="less", le="less_equal", gt="greater", ge="greater_equal", eq="equal", ne="not_equal")
_UNARY = dict(neg="negative", pos="positive", abs="absolute", invert="invert")
_AS_FUNCTIONS = """
    all any argmax argmin argpartition argsort choose clip cumprod cumsum diagonal dot max mean min nonzero prod ptp put
    ravel repeat round searchsorted squeeze std sum swapaxes take trace var
"""


def _binary(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Array, other: Any, modulus: object = None) -> Any:
        if modulus is not None:
            raise TracingError("pow with a modulus cannot be traced. Write a loop that squares and takes remainders.")
        if getattr(type(other), "__array_ufunc__", False) is None:
            return NotImplemented
        if other is None or isinstance(other, (str, bytes, dict, set, type)):
            return xp.full(self.shape, name == "not_equal")[()] if name in ("equal", "not_equal") else NotImplemented
        if name == "multiply" and self._scalar and isinstance(other, (list, tuple)) and self.dtype.kind in "iu":
            return other * operator.index(self)
        return apply(name, other, self) if reflected else apply(name, self, other)

    return method


def _in_place(name: str) -> Callable[..., Any]:
    return lambda self, other: _binary(name)(self, other) if self._scalar else FUNCTIONS[name](self, other, out=self)


def _number(kind: Callable[[Any], Any], purpose: str, fix: str) -> Callable[[Array], Any]:
    def method(self: Array) -> Any:
        if kind is operator.index and (self.ndim or self.dtype.kind not in ("biu" if self._weak else "iu")):
            if self._weak and not self._concrete and self.dtype.kind == "f":
                raise TracingError(
                    "An integer is needed, and this is a float. A variable that a traced branch or loop may leave "
                    "either is a float. Use int()."
                )
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        found = known(self, purpose, fix, kind not in (float, complex))
        return kind(found.item() if self._weak else found)

    return method


def _text(how: Callable[..., str]) -> Callable[..., str]:
    def method(self: Array, *spec: str) -> str:
        if self._concrete or type(self) is Literal:
            return how(self._number if type(self) is Literal else unwrapped(self), *spec)
        shape = ", ".join(str(n) if type(n) is int else "?" for n in self.shape)
        shown = f"traced({self.dtype}[{shape}])" if self.ndim or not self._weak else "?"
        if active.get() is None or not self._memory.scope.open:
            return shown
        return mark(how, self if self._scalar else xp.copy(self), spec, shown)

    return method


class _Flat:
    """``x.flat``."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def __getitem__(self, key: object) -> Array:
        return self.copy()[key]

    def __setitem__(self, key: object, values: object) -> None:
        set_flat(self._array, key, values)

    def __iter__(self) -> Iterator[Array]:
        return (self._array[place] for place in np.ndindex(self._array.shape))

    def __len__(self) -> int:
        return operator.index(self._array.size)

    def copy(self) -> Array:
        return xp.copy(self._array, "C").reshape(-1)


class _Flags:
    """``x.flags``."""

    def __init__(self, array: Array) -> None:
        self._array = array

    c_contiguous = contiguous = property(lambda self: layout.is_dense(self._array.shape, strides_of(self._array)))
    f_contiguous = property(lambda self: layout.is_dense(self._array.shape, strides_of(self._array), True))
    writeable = property(lambda self: self._array._writeable, lambda self, write: self._array.setflags(write))

    def __getitem__(self, name: str) -> bool:
        return bool(getattr(self, {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}.get(name, name.lower())))


def _written_through(name: str) -> property:
    return property(lambda self: FUNCTIONS[name](self), lambda self, value: setitem(FUNCTIONS[name](self), ..., value))


def _no_new_shape(self: Array, *shape: object, **options: object) -> None:
    raise TracingError("This array cannot change its shape in place. Write x = x.reshape(...) or np.resize(x, ...).")


def _set_shape(self: Array, shape: object) -> None:
    """The array becomes a view of what it was."""
    memory = self._memory
    if self._scalar or memory.writes is not None or memory.scope is not current().scope:
        _no_new_shape(self)
    vars(before := object.__new__(Array)).update(vars(self))
    views = [view for ref in self._views or () if (view := ref()) is not None]
    self.__dict__ = vars(xp.reshape(before, shape, copy=False)).copy()
    for view in views:
        view._parent = before


def _resize(self: Array, *shape: Any, refcheck: bool = True) -> None:
    """The elements stay in their order in memory, and zeros follow them."""
    memory, has_views = self._memory, any(ref() is not None for ref in self._views or ())
    if self._scalar or self._parent is not None or has_views or memory.writes is not None or memory.locked:
        _no_new_shape(self)
    if memory.scope is not current().scope or memory.twins or not layout.is_row_major(self.shape, self._strides):
        _no_new_shape(self)
    result = xp.zeros(shape[0] if len(shape) == 1 else shape, self.dtype)
    kept = min(operator.index(self.size), operator.index(result.size))
    result.reshape(-1)[:kept] = xp.ravel(self)[:kept]
    self.__dict__ = vars(xp.copy(result)).copy()


class _Methods:
    """Those that are more than a function under another name. Each takes an ``Array`` as ``self``."""

    __array_priority__ = 2000
    shape = property(operator.attrgetter("_shape"), _set_shape)
    resize = _resize
    T = property(FUNCTIONS["transpose"])
    mT = property(FUNCTIONS["matrix_transpose"])
    real, imag = _written_through("real"), _written_through("imag")
    flat = property(_Flat, lambda self, values: set_flat(self, slice(None), values))
    flags = property(_Flags)
    base = property(lambda self: None if self._parent is None else self._root)
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    strides = property(lambda self: tuple(step * self.itemsize for step in strides_of(self)))
    device = "cpu"

    __bool__ = _number(
        bool,
        "as a bool, by a generator, a library, or a function whose source cannot be found",
        "Use np.where, np.maximum, & and |, or cond and while_loop of tensorfuse.control.",
    )
    __index__ = _number(
        operator.index,
        "as a length, a count or an index of a list",
        "Keep it an array, as in x.shape[0] and np.asarray(items)[i], or use tensorfuse.control.",
    )
    __int__, __float__, __complex__ = (
        _number(
            kind,
            f"as a Python {kind.__name__}",
            "Keep it an array: use .astype() or .item(), and np.sqrt rather than math.sqrt.",
        )
        for kind in (int, float, complex)
    )

    def __getitem__(self: Any, key: object) -> Any:
        return self._known[unwrapped(key)] if active.get() is None and self._concrete else getitem(self, key)

    __setitem__ = setitem

    def __len__(self: Any) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        if not is_static([n := as_length(self.shape[0])]) and current().assumed(operand(n)._value) is None:
            raise TracingError("The length of this array depends on data, and len() must give an int. Use x.shape[0].")
        return operator.index(n)

    def __hash__(self: Any) -> int:
        if not self._scalar:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        return hash(known(self, "as a key", "Keep the values in an array, and index that.", True)[()])

    def __iter__(self: Any) -> Iterator[Array]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self)))

    def __contains__(self: Any, value: object) -> bool:
        return bool(xp.any(self == value))

    __repr__, __str__, __format__ = map(_text, (repr, str, format))

    def __round__(self: Any, ndigits: int | None = None) -> Array:
        if ndigits is not None and self._weak:
            return as_pythons(xp.round(self, ndigits))
        return xp.round(self, ndigits) if ndigits is not None else as_pythons(xp.round(self).astype(int))

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> NumpyArray:
        return np.array(known(self), dtype) if copy else np.asarray(known(self), dtype)

    def __array_ufunc__(self: Any, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> object:
        return _dispatch.ufunc(ufunc, method, inputs, options)

    def __array_function__(self: Any, function: Any, types: object, args: Any, options: Any) -> object:
        return _dispatch.function(function, args, options)

    def __array_namespace__(self: Any, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12"):
            raise ValueError(f'Version "{api_version}" of the Array API Standard is not supported.')
        return import_module("tensorfuse.numpy")

    def __copy__(self: Any, *memo: object) -> Array:
        return self if self._scalar else xp.copy(self)

    __deepcopy__ = __copy__

    def __getattr__(self: Any, name: str) -> object:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        found = known(self, f"for .{name}", "Return the array, and do that outside.")
        return getattr(found.item() if self._weak else found[()] if self._scalar else found, name)

    def item(self: Any, *args: Any) -> Any:
        if self._concrete:
            return self._known.item(*unwrapped(args))
        if not args and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        y = (
            self.flat[args[0] if args else 0]
            if len(args) < 2 and not (args and isinstance(args[0], tuple))
            else self[args[0] if len(args) == 1 else args]
        )
        return as_pythons(y.astype(type(self.dtype.type(0).item())))

    def tolist(self: Any) -> Any:
        return self._known.tolist() if self._concrete else [row.tolist() for row in self] if self.ndim else self.item()

    def astype(
        self: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
    ) -> Array:
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(
                f"Cannot cast array data from {self.dtype!r} to {np.dtype(dtype)!r} according to the rule '{casting}'"
            )
        y = xp.array(self, np.dtype(dtype), copy=copy or None, order=order)
        return operand(y[()]) if self._scalar else y

    def copy(self: Any, order: str = "C") -> Array:
        return self if self._scalar else xp.copy(self, order)

    def flatten(self: Any, order: str = "C") -> Array:
        return xp.copy(in_order(self, order), "C").reshape(-1)

    def reshape(self: Any, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
        return xp.reshape(self, shape[0] if len(shape) == 1 else shape, order, copy=copy)

    def transpose(self: Any, *axes: Any) -> Array:
        return xp.transpose(
            self, axes[0] if len(axes) == 1 and (axes[0] is None or np.iterable(axes[0])) else axes or None
        )

    def conj(self: Any) -> Array:
        return xp.conjugate(self) if self.dtype.kind == "c" else self

    conjugate = conj

    def compress(self: Any, condition: Any, axis: int | None = None, out: Any = None) -> Array:
        return xp.compress(condition, self, axis, out)

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def sort(self: Any, axis: int = -1, *args: Any, **options: Any) -> None:
        self[...] = xp.sort(self, axis, *args, **options)

    def partition(self: Any, kth: Any, axis: int = -1, *args: Any, **options: Any) -> None:
        self[...] = xp.partition(self, kth, axis, *args, **options)

    def setflags(self: Any, write: bool | None = None) -> None:
        if write and self._parent is not None and not self._parent._writeable:
            raise ValueError("cannot set WRITEABLE flag to True of this array")
        self._writeable = self._writeable if write is None else bool(write)

    def to_device(self: Any, device: str, /, *, stream: None = None) -> Array:
        return xp.asarray(self, device=device)

    def view(self: Any, dtype: Any = None) -> Array:
        kind = self.dtype if dtype is None or dtype is np.ndarray else np.dtype(dtype)
        if kind == self.dtype:
            return self[...]
        if kind.itemsize == self.itemsize and kind.kind in "iu" and self.dtype.kind in "biu":
            how = View(lambda x: cast(x, kind), lambda x, y: cast(y, x.dtype), lambda x: x.view(kind))
            return self._viewed(how, self.shape, self._strides, kind)
        fix = "Only integers can be viewed as other integers of their size. Use astype, real and imag, or np.frexp."
        known(self, f"to view its bytes as {kind}", fix)
        return _dispatch.untraced(np.ndarray.view, self, kind)


def attach() -> None:
    members = {
        name: x
        for name, x in vars(_Methods).items()
        if name not in ("__module__", "__doc__", "__dict__", "__weakref__")
    }
    members |= {name: FUNCTIONS[name] for name in _AS_FUNCTIONS.split()}
    for short, name in _ARITHMETIC.items():
        members |= {
            f"__{short}__": _binary(name),
            f"__r{short}__": _binary(name, True),
            f"__i{short}__": _in_place(name),
        }
    members |= {f"__{short}__": _binary(name) for short, name in _COMPARISONS.items()}
    members |= {f"__{short}__": lambda self, name=name: apply(name, self) for short, name in _UNARY.items()}
    for name, member in members.items():
        setattr(Array, name, member)
