"""The TensorFlow backend."""

from tensorfuse.backend.session import bound_to
from tensorfuse.backend.tensorflow.engine import Engine as Engine
from tensorfuse.backend.tensorflow.native import (
    get_inputs,
    get_value,
    is_variable,
    set_value,
    shape,
    tf_get_session,
    tf_reset_session,
)

__all__ = [
    "Session", "get_inputs", "get_session", "get_value", "is_variable", "reset_session", "set_value", "shape",
    "tf_get_session", "tf_reset_session",
]  # fmt: skip

Session, get_session, reset_session = bound_to("tensorflow")
