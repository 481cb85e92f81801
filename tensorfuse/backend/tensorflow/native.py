"""The contract's helpers, for tensorfuse's variables and for TensorFlow's own."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tensorfuse.backend import session, variables
from tensorfuse.backend.tensorflow import variables as models
from tensorfuse.backend.tensorflow.runtime import is_eager


def tf_get_session() -> Any:
    """The current session's ``tf.compat.v1.Session``. One with no graph yet adopts the graph being built."""
    engine: Any = session.get_session("tensorflow").engine
    engine.after_reset()
    return engine.sess


def tf_reset_session() -> Any:
    """Reset the current session, and return its new ``tf.compat.v1.Session``."""
    session.reset_session("tensorflow")
    return tf_get_session()


def is_variable(x: Any) -> bool:
    """A tensorfuse variable, a TensorFlow variable or a symbolic tensor."""
    return variables.is_variable(x) or models.is_variable(x) or bool(tf.is_symbolic_tensor(x))


def get_inputs(outputs: Any) -> list[Any]:
    """The leaves that ``outputs`` are computed from. A concrete function stands for its results."""
    if any(map(models.is_native, outputs if isinstance(outputs, (list, tuple)) else [outputs])):
        return models.leaves(outputs)
    return variables.get_inputs(outputs)


def _session_for(x: Any) -> Any:
    if not models.is_variable(x):
        raise TypeError(f"Expected a variable; got {x!r}, which cannot hold one. Make one with shared or tf.Variable.")
    if is_eager(x):
        return None
    if models.session_of(x.graph) is None:
        engine: Any = session.get_session("tensorflow").engine
        engine.adopt(x.graph)
    return models.session_of(x.graph)


def get_value(x: Any) -> Any:
    return models.get_values([x], _session_for(x))[0] if models.is_native(x) else variables.get_value(x)


def set_value(x: Any, value: Any) -> None:
    if models.is_native(x):
        models.set_values([x], [value], _session_for(x))
    else:
        variables.set_value(x, value)


def shape(x: Any) -> Any:
    """The symbolic shape of a symbolic value; a tuple for a concrete one, and for a variable of fixed shape."""
    if not isinstance(x, (tf.Tensor, tf.Variable)):
        return variables.shape(x)
    if is_eager(x) or models.is_variable(x) and x.shape.is_fully_defined():
        return models.shape(x) if x.shape.is_fully_defined() else get_value(x).shape
    with x.graph.as_default():
        return tf.shape(x)
