"""Read and write many named variables at once: ours, TensorFlow's, or both."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from tensorfuse.backend import interrupts
from tensorfuse.graph.storage import join_locks
from tensorfuse.graph.types import kind_of, to_numpy
from tensorfuse.graph.variable import SharedVariable
from tensorfuse.ops.primitive import is_tensor


def tensorflow_models() -> Any:
    return import_module("tensorfuse.backend.tensorflow.variables")


def is_random_state(x: SharedVariable) -> bool:
    return bool(getattr(x.tag, "is_rng", False))


def _ours(variables: Mapping[str, Any]) -> dict[str, SharedVariable]:
    return {key: x for key, x in variables.items() if isinstance(x, SharedVariable)}


def shape_of(key: str, x: Any, sess: Any) -> tuple[int, ...]:
    if isinstance(x, SharedVariable):
        return x.container.shape if is_tensor(x) else _packed(key, x.get_value()).shape
    shape = tensorflow_models().shape(x)
    return shape if shape is not None and None not in shape else read({key: x}, sess)[key].shape


def read(variables: Mapping[str, Any], sess: Any) -> dict[str, np.ndarray]:
    """Copies of the values, as they all were at one moment."""
    ours = _ours(variables)
    with join_locks(x.container for x in ours.values()).held():
        values = {key: x.get_value() if is_tensor(x) else _packed(key, x.get_value()) for key, x in ours.items()}
    if native := {key: x for key, x in variables.items() if key not in ours}:
        values.update(zip(native, tensorflow_models().get_values(list(native.values()), sess), strict=True))
    return {key: values[key] for key in variables}


def write(variables: Mapping[str, Any], values: Mapping[str, Any], sess: Any) -> None:
    """Set those that ``values`` names: all of them, or none if one does not fit."""
    if unknown := [key for key in values if key not in variables]:
        raise UnknownNameError(f"No variable is named {unknown[0]!r}. The names are: {listing(variables)}.")
    arrays = {key: _fitted(key, variables[key], value, sess) for key, value in values.items()}
    ours = _ours({key: variables[key] for key in arrays})
    ready = {key: arrays.pop(key) if is_tensor(x) else _random_state(arrays.pop(key)) for key, x in ours.items()}
    with join_locks(x.container for x in ours.values()).held():
        try:
            interrupts.hold()
            if arrays:
                tensorflow_models().set_values([variables[key] for key in arrays], list(arrays.values()), sess)
            for key, x in ours.items():
                x.container.copies, x.container.lent = {None: ready[key]}, False
        finally:
            interrupts.release()


class UnknownNameError(KeyError, ValueError):
    __str__ = ValueError.__str__


def listing(names: Any) -> str:
    names = [repr(name) for name in names]
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "") or "none"


def _fitted(key: str, x: Any, value: Any, sess: Any) -> np.ndarray:
    """A private array of the variable's shape and dtype. A float may be rounded; nothing else may be lost."""
    array, shape = np.asarray(to_numpy(value)), shape_of(key, x, sess)
    if isinstance(x, SharedVariable):
        dtype = x.dtype if is_tensor(x) else "float64"
    else:
        dtype = tensorflow_models().dtype(x)
    if array.shape != shape:
        raise ValueError(f"The variable '{key}' has the shape {shape}; got a value of {array.shape}. Nothing was set.")
    if kind_of(array.dtype) in "biuf" or kind_of(array.dtype) == kind_of(np.dtype(dtype)):
        with np.errstate(all="ignore"):
            result = np.array(array, dtype, order="C")
        if kind_of(result.dtype) in "fc" or np.array_equal(result, array):
            return result
    raise TypeError(f"The variable '{key}' holds {dtype}; got {array.dtype} values that do not fit. Nothing was set.")


def _packed(key: str, state: Any) -> np.ndarray:
    if not isinstance(state, np.random.RandomState):
        raise TypeError(
            f"The variable '{key}' holds a {type(state).__name__}, which cannot be saved. "
            "Make it an array, or put it in a name scope and pass that in exclude_scopes."
        )
    _, words, *rest = state.get_state()
    return np.concatenate([words, rest]).astype("float64")


def _random_state(packed: np.ndarray) -> np.random.RandomState:
    state = np.random.RandomState()
    state.set_state(("MT19937", packed[:-3].astype("uint32"), int(packed[-3]), int(packed[-2]), float(packed[-1])))
    return state
