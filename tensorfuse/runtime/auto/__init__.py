"""The mode that starts each function on NumPy and moves it to the fastest installed engine."""

from tensorfuse.runtime.auto.engine import Engine as Engine
from tensorfuse.runtime.auto.native import (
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
