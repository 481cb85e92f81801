"""The PyTensor backend: the Theano backend, on PyTensor whatever else is installed."""

from tensorfuse.backend.pytensor.engine import Engine as Engine
from tensorfuse.backend.pytensor.native import (
    Session,
    get_inputs,
    get_session,
    get_value,
    is_variable,
    reset_session,
    set_value,
    shape,
)

__all__ = ["Session", "get_inputs", "get_session", "get_value", "is_variable", "reset_session", "set_value", "shape"]
