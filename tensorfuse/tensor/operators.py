"""The operators and methods of tensor variables."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from tensorfuse import lazy
from tensorfuse.graph.errors import AsTensorError
from tensorfuse.graph.hints import Array
from tensorfuse.graph.tracing import active
from tensorfuse.graph.variable import TensorConstant, TensorOperators, Variable
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.tensor import (
    arithmetic,
    composites,
    creation,
    dispatch,
    extra_ops,
    indexing,
    logic,
    products,
    reductions,
    shapes,
    static,
)
from tensorfuse.tensor.sort import argsort, sort

__all__: list[str] = []

_BINARY: dict[str, Any] = dict(add=E.add, sub=E.sub, mul=E.mul, truediv=E.true_div, mod=E.mod)
_BINARY |= dict(floordiv=E.int_div, pow=E.pow, xor=E.xor, matmul=products.matmul, divmod=arithmetic.divmod)
_BINARY |= dict(div=arithmetic.div_proxy, lshift=logic.left_shift, rshift=logic.right_shift)
_BINARY |= {"and": E.and_, "or": E.or_, "dot": products.dot}
_UNARY = """
    arccos arccosh arcsin arcsinh arctan arctanh ceil conj cos cosh deg2rad exp exp2 expm1 floor log log10 log1p log2
    rad2deg sin sinh sqrt tan tanh trunc
"""
#: Functions whose first argument is the tensor, and that are methods under the same name.
_METHODS = {
    arithmetic: "round",
    composites: "trace",
    creation: "diagonal ones_like zeros_like",
    extra_ops: "cumprod cumsum repeat searchsorted",
    indexing: "choose nonzero nonzero_values take",
    products: "dot",
    reductions: "all any argmax argmin max min norm prod ptp std sum var",
    shapes: "dimshuffle flatten squeeze swapaxes transfer",
    static: "get_scalar_constant_value",
}


def _binary(function: Any, reflected: bool) -> Callable[[Any, Any], Any]:
    def method(self: Variable, other: Any) -> Any:
        if getattr(type(other), "_is_traced", False):
            return NotImplemented  # NumPy's rules hold
        joins = function is E.add and static.looks_joined(self, other)
        try:
            other = as_tensor(other)
        except AsTensorError:
            return NotImplemented  # a sparse variable, say, has its own reflected operator
        if not isinstance(other, Variable) or not is_tensor(other):
            return NotImplemented
        result = function(other, self) if reflected else function(self, other)
        if joins:
            result.tag.looks_joined = True
        return result

    return method


def _comparison(op: Any) -> Callable[[Any, Any], Any]:
    def method(self: Variable, other: Any) -> Any:
        if getattr(type(other), "_is_traced", False):
            return NotImplemented
        result = op(self, other)
        result._truth = None
        return result

    return method


def _unary(function: Any) -> Callable[[Any], Variable]:
    return lambda self: function(self)


class _NoValue(TypeError, ValueError):
    """NumPy itself raises the second, where a variable is given for numbers."""


class _Methods:
    """Methods that are more than a function under another name."""

    __array_priority__ = 1000
    _truth = True  # so that `if mask:` asks whether there is one

    T = property(shapes.transpose)
    mT = property(lambda self: shapes.swapaxes(self, -1, -2))
    shape = property(shapes.shape)
    size = property(lambda self: self.shape[0] if self.ndim == 1 else reductions.prod(self.shape))
    real = property(lambda self: E.real(self))
    imag = property(lambda self: E.imag(self))

    __getitem__ = indexing.getitem
    __hash__ = object.__hash__
    astype = cast
    sort = sort
    argsort = argsort

    def __eq__(self: Any, other: Any) -> Any:
        if getattr(type(other), "_is_traced", False):
            return NotImplemented
        # NumPy would otherwise answer in our place, element by element.
        return False if isinstance(other, (np.ndarray, np.generic)) else self is other or NotImplemented

    def __bool__(self: Any) -> bool:
        if self._truth is None:
            raise TypeError(
                f"The comparison {self} is symbolic, so it is neither true nor false yet. "
                "Use switch, ifelse, maximum or minimum; combine comparisons with & and |."
            )
        return self._truth

    def __iter__(self: Any) -> Iterator[Variable]:
        if self.ndim != 1:
            raise TypeError(f"Cannot iterate over {self}, which has {self.ndim} axes. Index it, or use scan.")
        for position in range(static.get_vector_length(self)):
            yield self[position]

    def __setitem__(self: Any, key: Any, value: Any) -> NoReturn:
        raise TypeError(f"The variable {self} cannot be changed. Use y = set_subtensor(x[key], value).")

    def __round__(self: Any, ndigits: int | None = None) -> Variable:
        return arithmetic.around(self, ndigits or 0)

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Array:
        """An array of one object. NumPy would take a variable that has axes for a scalar, and compute on."""
        if np.dtype(dtype or object).kind != "O" or dtype is None and self.ndim:
            raise _NoValue(
                f"The variable {self} is symbolic, so NumPy and SciPy cannot read it as an array. Use the function of "
                "tensorfuse.tensor, wrap the call with compile.as_op, or pass a value: x.eval() or x.get_value()."
            )
        box = np.empty((), object)
        box[()] = self
        return box

    def __array_ufunc__(self: Any, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if active.get() is not None:
            return lazy.source("numpy._dispatch").ufunc(ufunc, method, inputs, options)
        return dispatch.ufunc(ufunc, method, inputs, options)

    def __array_function__(self: Any, function: Any, types: Any, args: Any, options: Any) -> Any:
        if active.get() is not None:
            return lazy.source("numpy._dispatch").function(function, args, options)
        return dispatch.function(function, args, options)

    def transpose(self: Any, *axes: Any) -> Variable:
        single = len(axes) == 1 and (axes[0] is None or isinstance(axes[0], (list, tuple, range, np.ndarray)))
        return shapes.transpose(self, axes[0] if single else axes or None)

    def reshape(self: Any, shape: Any, *more: Any, ndim: int | None = None) -> Variable:
        """``reshape(shape, ndim=None)``, or NumPy's ``reshape(2, 3)``."""
        if more and (isinstance(shape, (int, np.integer)) or getattr(shape, "ndim", None) == 0):
            return shapes.reshape(self, (shape, *more), ndim)
        return shapes.reshape(self, shape, *(more or [ndim]))

    def ravel(self: Any) -> Variable:
        return shapes.flatten(self)

    def copy(self: Any, name: str | None = None) -> Variable:
        result = arithmetic.tensor_copy(self)
        result.name = name
        return result

    def mean(self: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, acc_dtype: Any = None) -> Variable:
        return reductions.mean(self, axis, dtype, False, keepdims, acc_dtype)

    def clip(self: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Variable:
        return arithmetic.clip(self, min if a_min is None else a_min, max if a_max is None else a_max)

    def fill(self: Any, value: Any) -> Variable:
        return creation.fill(self, value)

    def compress(self: Any, a: Any, axis: int | None = None) -> Variable:
        """As in Theano, this variable is the condition and ``a`` is the data."""
        return extra_ops.compress(self, a, axis)


def _signature(x: Variable) -> tuple[object, ...]:
    return x.type, x.data.shape, x.data.tobytes()


def _equals(self: Variable, other: object) -> bool:
    other = as_tensor(other) if isinstance(other, (np.ndarray, int, float)) else other
    return isinstance(other, TensorConstant) and _signature(self) == _signature(other)


def _members() -> dict[str, object]:
    members = {name: value for name, value in vars(_Methods).items() if name not in vars(TensorOperators)}
    for name, function in _BINARY.items():
        members |= {f"__{name}__": _binary(function, False), f"__r{name}__": _binary(function, True)}
    members |= {f"__{name}__": _comparison(getattr(E, name)) for name in ("lt", "le", "gt", "ge")}
    members |= {f"__{name}__": _unary(getattr(E, name)) for name in "neg abs invert ceil floor trunc".split()}
    members |= {name: _unary(getattr(arithmetic, name)) for name in _UNARY.split()}
    members |= {name: getattr(module, name) for module, names in _METHODS.items() for name in names.split()}
    return members | {"conjugate": members["conj"], "__pos__": arithmetic.tensor_copy}


#: ``tensorfuse.assembly`` attaches these.
METHODS: dict[type, dict[str, object]] = {
    TensorOperators: _members(),
    TensorConstant: {"equals": _equals, "signature": _signature},
}
