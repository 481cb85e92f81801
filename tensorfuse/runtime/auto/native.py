"""The contract's helpers. ``tensorfuse.compat`` sends an engine's own objects to that engine's."""

from __future__ import annotations

from tensorfuse.backend import session
from tensorfuse.backend.variables import get_inputs, get_value, is_variable, set_value, shape

__all__ = ["Session", "get_inputs", "get_session", "get_value", "is_variable", "reset_session", "set_value", "shape"]


class Session(session.Session):
    default_backend = "auto"


def get_session() -> session.Session:
    return session.get_session("auto")


def reset_session() -> session.Session:
    return session.reset_session("auto")
