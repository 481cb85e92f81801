"""The Theano backend: Theano 1.0.5 where it is usable, else PyTensor. One lowering serves both."""

from tensorfuse.backend.session import bound_to
from tensorfuse.backend.theano.engine import Engine as Engine
from tensorfuse.backend.theano.native import get_inputs, get_value, is_variable, set_value, shape

__all__ = ["Session", "get_inputs", "get_session", "get_value", "is_variable", "reset_session", "set_value", "shape"]

Session, get_session, reset_session = bound_to("theano")
