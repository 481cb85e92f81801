"""The Theano backend: Theano 1.0.5 where it is usable, else PyTensor. One lowering serves both."""

from tensorfuse.backend.theano.engine import Engine as Engine
from tensorfuse.backend.theano.native import (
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
