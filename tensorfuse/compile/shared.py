"""Make shared variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensorfuse.graph.types import Generic, TensorType, kind_of, to_numpy
from tensorfuse.graph.variable import SharedVariable, TensorSharedVariable, Variable

_constructors: list[Callable[..., SharedVariable]] = []


def shared_constructor(constructor: Callable[..., SharedVariable]) -> Callable[..., SharedVariable]:
    """Register a maker of shared variables. It raises TypeError for a value that is not its kind."""
    _constructors.insert(0, constructor)
    return constructor


def shared(
    value: Any, name: str | None = None, strict: bool = False, allow_downcast: bool | None = None, **options: Any
) -> SharedVariable:
    """A variable that keeps ``value`` between calls. Its dtype is the value's, whatever floatX is.

    With ``borrow=True`` it may use the caller's array instead of a copy. ``broadcastable`` marks axes of length 1.
    """
    if isinstance(value, Variable):
        raise TypeError(f"A shared variable holds numbers; got the symbolic variable {value}. Use its .eval().")
    for constructor in _constructors:
        try:
            return constructor(value, name=name, strict=strict, allow_downcast=allow_downcast, **options)
        except TypeError:
            continue
    return _plain(value, name, strict, allow_downcast, **options)


def _plain(
    value: Any,
    name: str | None,
    strict: bool,
    allow_downcast: bool | None,
    borrow: bool = False,
    broadcastable: Iterable[bool] | None = None,
    target: str | None = None,  # the session's device decides where values go
) -> SharedVariable:
    variable: SharedVariable
    if isinstance(value, (np.generic, int, float, complex)):
        value = np.asarray(value, "int64" if type(value) is int else None)
    elif not isinstance(value, np.ndarray):
        value = to_numpy(value)
    if isinstance(value, np.ndarray) and kind_of(value.dtype) in "biufc":
        kind = TensorType(value.dtype, (False,) * value.ndim if broadcastable is None else broadcastable)
        variable = TensorSharedVariable(name, kind, value, False, allow_downcast)
    else:
        variable = SharedVariable(name, Generic(), value, strict, allow_downcast)
    if not borrow:
        variable.set_value(value)
    variable.container.strict = bool(strict)
    return variable
