"""The PyTorch backend."""

from tensorfuse.backend.torch.engine import Engine as Engine
from tensorfuse.backend.torch.native import (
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
