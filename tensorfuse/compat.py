"""``from tensorfuse.compat import *``: the same helpers, whichever backend is chosen.

Each goes to the backend whose engine owns its argument, and otherwise to the current session's.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from tensorfuse import config
from tensorfuse.backend import registry, variables
from tensorfuse.backend.session import Session, get_session, reset_session
from tensorfuse.config import is_cgt, is_jax, is_mxnet, is_numpy, is_tensorflow, is_tf, is_theano, is_torch
from tensorfuse.config._backends import ROWS
from tensorfuse.graph.types import TensorType
from tensorfuse.graph.variable import SharedVariable, Variable
from tensorfuse.ops.primitive import is_tensor as _has_tensor_type

__all__ = [
    "Session", "broadcastable", "get_inputs", "get_session", "get_value", "is_cgt", "is_jax", "is_mxnet", "is_numpy",
    "is_shared", "is_tensor", "is_tensorflow", "is_tf", "is_theano", "is_torch", "is_variable", "reset_session",
    "set_value", "shape", "tensor", "tf_get_session", "tf_reset_session",
]  # fmt: skip

__path__: list[str] = []  # old programs import theano.compat.six and the like
_OWNERS = {package: name for name, row in ROWS.items() if name != "numpy" for package in (name, *row.relatives)}


def _owner(x: Any) -> ModuleType:
    """The package of the backend that knows ``x``. An engine that made ``x`` is imported already."""
    while isinstance(x, (list, tuple)) and x:
        x = x[0]
    if isinstance(x, Variable):
        return variables
    for cls in type(x).__mro__:
        name = _OWNERS.get(cls.__module__.partition(".")[0])
        if name in sys.modules:
            return registry.load(name)
    return package if hasattr(package := registry.load(get_session().backend), "get_value") else variables


def is_variable(x: Any) -> bool:
    """Whether ``x`` is a tensorfuse variable, or a symbolic tensor or variable of an engine."""
    return bool(_owner(x).is_variable(x))


def get_inputs(outputs: Any) -> list[Any]:
    """The leaves that ``outputs`` are computed from."""
    return _owner(outputs).get_inputs(outputs)


def get_value(x: Any) -> Any:
    return _owner(x).get_value(x)


def set_value(x: Any, value: Any) -> None:
    _owner(x).set_value(x, value)


def shape(x: Any) -> Any:
    """The symbolic shape of a symbolic value, a tuple for a concrete one."""
    return _owner(x).shape(x)


def is_shared(x: Any) -> bool:
    """Whether ``x`` holds a value between calls: a shared variable, ours or an engine's."""
    if isinstance(x, Variable):
        return isinstance(x, SharedVariable)
    names = {cls.__name__ for cls in type(x).__mro__}
    if names & {"SharedVariable", "Parameter", "Ref"}:
        return is_variable(x)
    return "Variable" in names and hasattr(x, "assign") and is_variable(x)


def is_tensor(x: Any) -> bool:
    """Whether ``x`` is a symbolic array, shared or not."""
    return _has_tensor_type(x) if isinstance(x, Variable) else is_variable(x)


def broadcastable(x: Any) -> tuple[bool, ...]:
    """For each axis, whether it is known to have length 1."""
    if hasattr(x, "broadcastable"):
        return tuple(x.broadcastable)
    return tuple(n == 1 for n in (x.shape if hasattr(x, "shape") else shape(x)))


def tensor(
    dtype: Any = None, ndim: int | None = None, name: str | None = None, fixed_shape: Sequence[int | None] | None = None
) -> Variable:
    """A new input. Lengths in ``fixed_shape`` (None for a free one) are checked at each call; a 1 is broadcastable."""
    if fixed_shape is None:
        if ndim is None:
            raise TypeError("tensor needs ndim or fixed_shape.")
        return TensorType(dtype or config.floatX, (False,) * ndim)(name)
    if ndim is not None and ndim != len(fixed_shape):
        raise ValueError(f"'{name}' has ndim={ndim}, so fixed_shape needs {ndim} entries; got {tuple(fixed_shape)}.")
    return TensorType(dtype or config.floatX, shape=fixed_shape)(name)


def tf_get_session() -> Any:
    """The ``tf.compat.v1.Session`` of the current tensorflow session."""
    return registry.load("tensorflow").tf_get_session()


def tf_reset_session() -> Any:
    """Start the current tensorflow session afresh, and return its ``tf.compat.v1.Session``."""
    return registry.load("tensorflow").tf_reset_session()
