"""Habits of the real Theano that old programs lean on, and that would be faults in a new one.

They are installed by the first ``import theano`` under the hook, and hold for callers outside this package.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from inspect import getattr_static
from types import ModuleType

import numpy as np

from tensorfuse import config
from tensorfuse.graph.variable import TensorOperators, Variable
from tensorfuse.legacy.process import PACKAGE, STANDING_IN, THEANO_VERSION, state, theano_version
from tensorfuse.legacy.process.importing import when_imported
from tensorfuse.ops.primitive import PRIMITIVES, Primitive


def _called_by_program() -> bool:
    path = sys._getframe(2).f_code.co_filename
    return path.startswith(STANDING_IN) or not path.startswith((PACKAGE, "<tensorfuse "))


def _is_basic(entry: object) -> bool:
    return entry is None or isinstance(entry, (slice, int, np.integer)) or getattr(entry, "ndim", None) == 0


def _indexing(usual: Callable[[Variable, object], Variable]) -> Callable[[Variable, object], Variable]:
    def __getitem__(x: Variable, key: object) -> Variable:
        """An index with None drops the axes that it does not reach, if they are all broadcastable."""
        entries = key if isinstance(key, tuple) else (key,)
        if any(entry is None for entry in entries) and all(map(_is_basic, entries)):
            reached = sum(entry is not None for entry in entries)
            if reached < x.ndim and all(x.broadcastable[reached:]):
                if theano_version() == THEANO_VERSION and _called_by_program():
                    x = x.dimshuffle(*range(reached))
        return usual(x, key)

    return __getitem__


def _as_object(usual: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Programs keep variables in NumPy's arrays."""
    return lambda x, dtype=None, copy=None: usual(x, object if dtype is None else dtype, copy)


def _functions(usual: Callable[..., object]) -> Callable[..., object]:
    def __array_function__(
        x: Variable,
        function: Callable[..., object],
        types: object,
        args: Sequence[object],
        options: Mapping[str, object],
    ) -> object:
        if function.__name__ == "atleast_1d" and len(args) == 1:  # the way to make a list of one variable
            return np.asarray(x, object).reshape(1)
        return usual(x, function, types, args, options)

    return __array_function__


def _wishing(usual: Callable[[object, str, object], None]) -> Callable[[object, str, object], None]:
    """Theano refused a device that was assigned after its import, and programs went on without it."""
    return lambda module, name, value: config._wish_for(str(value)) if name == "device" else usual(module, name, value)


class _Label:
    """What a program sets on a built-in op is what it reads back. The op itself goes on reading its own."""

    def __init__(self, name: str, usual: object) -> None:
        self.name, self.usual = name, usual

    def __get__(self, op: object, owner: type) -> object:
        if op is not None and self.name in vars(op) and _called_by_program():
            return vars(op)[self.name]
        return self.usual.__get__(op, owner) if hasattr(self.usual, "__get__") else self.usual

    def __set__(self, op: object, value: object) -> None:
        vars(op)[self.name] = value


def _labelling(usual: Callable[[Primitive, str, object], None]) -> Callable[[Primitive, str, object], None]:
    def __setattr__(op: Primitive, name: str, value: object) -> None:
        if name in op.params:
            return usual(op, name, value)
        if not isinstance(own := getattr_static(type(op), name, _Label(name, None)), _Label):
            setattr(type(op), name, _Label(name, own))
        vars(op)[name] = value

    return __setattr__


def _export(module: ModuleType, names: Mapping[str, object]) -> None:
    vars(module).update(names, __all__=[*module.__all__, *names])


def install(theano: ModuleType) -> None:
    if state.theano:
        return
    state.theano = True
    # ``from theano.tensor import *`` also brought the modules that Theano's own code had imported.
    leaked = {"np": np, "numpy": np, "theano": theano}
    when_imported("tensorfuse.tensor", lambda module: _export(module, leaked))
    changes: list[tuple[type, str, Callable[..., object]]] = [
        (TensorOperators, "__getitem__", _indexing),
        (TensorOperators, "__array__", _as_object),
        (TensorOperators, "__array_function__", _functions),
        (Variable, "__repr__", lambda usual: lambda x: str(x)),  # programs print lists of parameters
        (type(config), "__setattr__", _wishing),
        *((cls, "__setattr__", _labelling) for cls in PRIMITIVES.values()),
    ]
    for cls, name, change in changes:
        setattr(cls, name, change(getattr(cls, name)))
