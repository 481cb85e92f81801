"""The CGT backend."""

from tensorfuse.backend.cgt.engine import Engine as Engine
from tensorfuse.backend.session import bound_to
from tensorfuse.backend.variables import get_inputs, get_value, is_variable, set_value, shape

__all__ = ["Session", "get_inputs", "get_session", "get_value", "is_variable", "reset_session", "set_value", "shape"]

Session, get_session, reset_session = bound_to("cgt")
