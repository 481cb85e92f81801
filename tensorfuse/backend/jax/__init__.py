"""The JAX backend."""

from tensorfuse.backend.jax.engine import Engine as Engine
from tensorfuse.backend.jax.native import (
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
