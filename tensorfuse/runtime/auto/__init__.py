"""The mode that starts each function on NumPy and moves it to the fastest installed engine."""

from tensorfuse.backend.session import bound_to
from tensorfuse.backend.variables import get_inputs, get_value, is_variable, set_value, shape
from tensorfuse.runtime.auto.engine import Engine as Engine

__all__ = ["Session", "get_inputs", "get_session", "get_value", "is_variable", "reset_session", "set_value", "shape"]

Session, get_session, reset_session = bound_to("auto")
