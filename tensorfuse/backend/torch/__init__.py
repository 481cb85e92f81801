"""The PyTorch backend."""

from tensorfuse.backend.session import bound_to
from tensorfuse.backend.torch.engine import Engine as Engine
from tensorfuse.backend.torch.native import get_inputs, get_value, is_variable, set_value
from tensorfuse.backend.variables import shape

__all__ = ["Session", "get_inputs", "get_session", "get_value", "is_variable", "reset_session", "set_value", "shape"]

Session, get_session, reset_session = bound_to("torch")
