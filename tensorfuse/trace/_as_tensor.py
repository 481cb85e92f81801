"""While a function is traced, ``tensorfuse.tensor`` has NumPy's names with NumPy's meaning."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

import tensorfuse.numpy
from tensorfuse import tensor
from tensorfuse.graph.tracing import active
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core.lifting import lift
from tensorfuse.numpy._core.operands import is_array, leaves
from tensorfuse.numpy._core.table import FUNCTIONS
from tensorfuse.ops.elemwise import Elemwise

_NUMPYS = {name for name in (*dir(np), *FUNCTIONS) if not name.startswith("_")}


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
        if name in _NUMPYS:
            return getattr(tensorfuse.numpy, name)
        found = super().__getattribute__(name)
        return _on_arrays(found) if isinstance(found, Elemwise) or type(found).__name__ == "function" else found


def install() -> None:
    tensor.__class__ = _Module
