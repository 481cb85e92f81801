"""A model's variables and their names."""

from __future__ import annotations

import gc
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from tensorfuse import config
from tensorfuse.compile import shared
from tensorfuse.export.exportable import unique_names
from tensorfuse.graph.storage import Storage
from tensorfuse.graph.types import Generic, dtype_name
from tensorfuse.graph.variable import SharedVariable, Variable, shared_observer
from tensorfuse.model.state import tensorflow_models


class Namespace:
    """The shared variables made inside one model. Except on TensorFlow, this is the model's ``graph``."""

    def __init__(self, tf_session: Any = None) -> None:
        self.tf_session = tf_session
        self._labels: weakref.WeakKeyDictionary[SharedVariable, str] = weakref.WeakKeyDictionary()
        self._initial: dict[SharedVariable, np.ndarray] = {}
        self._counts: dict[str, int] = {}
        self._lock = threading.RLock()

    @contextmanager
    def as_default(self) -> Iterator[Namespace]:
        current, observer = _current.set(self), shared_observer.set(self._record)
        try:
            yield self
        finally:
            shared_observer.reset(observer)
            _current.reset(current)

    @property
    def prefix(self) -> str:
        return (_prefixes.get() or {}).get(self, "")

    def _record(self, variable: SharedVariable) -> None:
        with self._lock:
            self._labels[variable] = self.prefix

    def unique(self, name: str) -> str:
        with self._lock:
            base = full = self.prefix + name
            while full in self._counts:
                self._counts[base] += 1
                full = f"{base}_{self._counts[base]}"
            self._counts[full] = 0
            return full

    def keep(self, variable: SharedVariable, initial: np.ndarray) -> None:
        """A variable from ``get_variable``: its name is already whole."""
        with self._lock:
            self._labels[variable], self._initial[variable] = "", initial

    def initialise(self) -> None:
        for variable, value in list(self._initial.items()):
            variable.set_value(value)

    @property
    def variables(self) -> dict[str, SharedVariable]:
        """Those that are still in use, in the order of making, by names that are the same in every process."""
        gc.collect()  # or the names would depend on when a dropped variable happens to be freed
        with self._lock:
            first: dict[Storage, tuple[SharedVariable, str]] = {}
            for variable, prefix in list(self._labels.items()):
                first.setdefault(variable.container, (variable, prefix + (variable.name or "variable")))
        labelled = [Variable(Generic(), name=label) for _, label in first.values()]
        return dict(zip(unique_names(labelled, ""), (variable for variable, _ in first.values()), strict=True))


_outside = Namespace()
_current: ContextVar[Namespace] = ContextVar("namespace", default=_outside)
_prefixes: ContextVar[Mapping[Namespace, str] | None] = ContextVar("name_scopes", default=None)


@contextmanager
def name_scope(name: str) -> Iterator[str]:
    """Put ``name/`` before the names of the current model's new variables, TensorFlow's own included."""
    if not isinstance(name, str) or not name.strip("/"):
        raise ValueError(f"A name scope needs a name, such as 'encoder'; got {name!r}.")
    space = _current.get()
    prefix = f"{space.prefix}{name.strip('/')}/"
    with ExitStack() as stack:
        if space.tf_session is not None:
            stack.enter_context(tensorflow_models().name_scope(name.strip("/")))
        stack.callback(_prefixes.reset, _prefixes.set({**(_prefixes.get() or {}), space: prefix}))
        yield prefix


def get_variable(
    name: str, shape: int | Sequence[int] | None = None, initializer: Any = None, dtype: Any = None
) -> SharedVariable:
    """A new shared variable of the current model. A name that is taken gets _1, _2, ... after it.

    ``initializer`` is a number, an array, or a function from the shape to an array; by default Glorot's uniform
    draw from ``numpy.random``. ``dtype`` is floatX by default.
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"A variable's name must be a string that is not empty; got {name!r}.")
    space = _current.get()
    sizes = None if shape is None else (int(shape),) if isinstance(shape, (int, np.integer)) else tuple(map(int, shape))
    if initializer is None or callable(initializer):
        if sizes is None:
            raise ValueError(f"The variable '{name}' needs a shape, or an array as its initializer.")
        initializer = (initializer or _glorot)(sizes)
    if space.tf_session is not None and tensorflow_models().is_native(initializer):
        initializer = space.tf_session.run(initializer)
    value = np.array(initializer, dtype_name(dtype or config.floatX))
    if sizes is not None and value.shape not in ((), sizes):
        raise ValueError(f"The variable '{name}' has the shape {sizes}; its initializer gives {value.shape}.")
    value = value if sizes is None else np.broadcast_to(value, sizes)
    variable = shared(value, space.unique(name))
    if space is not _outside:
        space.keep(variable, value)
    return variable


def _glorot(shape: tuple[int, ...]) -> np.ndarray:
    fans = (shape[0] + shape[1]) * int(np.prod(shape[2:])) if len(shape) > 1 else 2 * int(np.prod(shape))
    limit = np.sqrt(6 / max(fans, 1))
    return np.asarray(np.random.uniform(-limit, limit, shape))
