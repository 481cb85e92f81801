"""The TensorFlow backend."""

from tensorfuse.backend.tensorflow.engine import Engine as Engine
from tensorfuse.backend.tensorflow.native import (
    Session,
    get_inputs,
    get_session,
    get_value,
    is_variable,
    reset_session,
    set_value,
    shape,
    tf_get_session,
    tf_reset_session,
)

__all__ = [
    "Session",
    "get_inputs",
    "get_session",
    "get_value",
    "is_variable",
    "reset_session",
    "set_value",
    "shape",
    "tf_get_session",
    "tf_reset_session",
]
