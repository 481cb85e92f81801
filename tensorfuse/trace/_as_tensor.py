"""While a function is traced, ``tensorfuse.tensor`` has NumPy's names with NumPy's meaning.

A helper that was written for symbolic variables may be called there too. So what it makes has the dtype floatX, and a
call that is valid under both sets of rules but means two things is refused.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

import tensorfuse.numpy
from tensorfuse import config, tensor
from tensorfuse.graph.tracing import active
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core.lifting import lift
from tensorfuse.numpy._core.numbers import derive, pin
from tensorfuse.numpy._core.operands import axes_of, is_array, leaves, operand
from tensorfuse.numpy._core.table import FUNCTIONS
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.ops.elemwise import Elemwise

# NumPy's `cast`, which version 1 has, and its `matrix` are other things altogether.
_NUMPYS = {name for name in (*dir(np), *FUNCTIONS) if not name.startswith("_")} - {"cast", "matrix"}
#: Each has the parameters whose Python floats decide its dtype. With none, it always makes floats.
_MAKERS: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("empty", "eye", "identity", "linspace", "logspace", "ones", "tri", "zeros"), ()
) | {"arange": ("start", "stop", "step"), "array": ("object",), "asarray": ("a",), "full": ("fill_value",)}


def _floatx_size() -> int:
    return np.dtype(config.floatX).itemsize


def _in_floatx(name: str, *args: Any, **options: Any) -> Any:
    call = inspect.signature(FUNCTIONS[name]).bind(*args, **options)
    given = call.arguments
    typed = [x for x in (given.get("start"), given.get("stop"), given.get("step")) if x is not None]
    has_float = not _MAKERS[name] or any(_is_python_float(given.get(key)) for key in _MAKERS[name])
    if given.get("dtype") is None and has_float and all(x._weak or x.dtype.kind in "biu" for x in map(operand, typed)):
        given["dtype"] = f"f{pin(derive(_floatx_size))}"  # pinned, so that another floatX is another trace
    return FUNCTIONS[name](*call.args, **call.kwargs)


def _is_python_float(x: object) -> bool:
    return isinstance(x, float) and not isinstance(x, np.generic)


def _two_meanings(name: str, args: tuple[Any, ...], options: dict[str, Any]) -> str | None:
    """Theano's meaning, if this call has one that is not NumPy's."""
    if name == "add" and len(args) == 3:
        return "the sum of all three operands, as a + b + c gives"
    if name == "fill_diagonal":
        return "a changed copy, which leaves the argument as it is"
    if name == "split" and len(args) == 3 and np.ndim(args[1]) == 1 and len(args[1]) == args[2]:
        return "pieces of these lengths, where NumPy takes positions and an axis"
    if name in ("std", "var") and args and options.get("ddof"):
        axis = args[1] if len(args) > 1 else options.get("axis")
        if len(axes_of(axis, operand(args[0]).ndim)) > 1:
            return "ddof taken off the length of each axis, where NumPy takes it off the count"
    return None


class _Unambiguous:
    """NumPy's function, with its attributes, such as ``add.at``."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *args: Any, **options: Any) -> Any:
        if meaning := _two_meanings(self._name, args, options):
            raise TracingError(
                f"This call of T.{self._name} has two meanings. Theano's is {meaning}. "
                f"Write that out, or for NumPy's meaning call {self._name} of tensorfuse.numpy."
            )
        return getattr(tensorfuse.numpy, self._name)(*args, **options)

    def __getattr__(self, name: str) -> object:
        return getattr(getattr(tensorfuse.numpy, self._name), name)


def _on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """One of Theano's own functions, whose result is an array again if an argument is."""

    def call(*args: Any, **options: Any) -> Any:
        result = function(*args, **options)
        traced = any(map(is_array, leaves([*args, *options.values()])))
        return lift([result])[0] if traced and isinstance(result, Variable) else result

    return call


class _Module(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        if active.get() is None or name.startswith("_"):
            return super().__getattribute__(name)
        if name in _MAKERS:
            return partial(_in_floatx, name)
        if name in ("add", "fill_diagonal", "split", "std", "var"):
            return _Unambiguous(name)
        if name in _NUMPYS:
            return getattr(tensorfuse.numpy, name)
        found = super().__getattribute__(name)
        return _on_arrays(found) if isinstance(found, Elemwise) or type(found).__name__ == "function" else found

    def __reduce__(self) -> tuple[object, ...]:
        """cloudpickle knows only plain modules."""
        return import_module, (self.__name__,)


def install() -> None:
    tensor.__class__ = _Module
