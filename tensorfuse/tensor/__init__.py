"""The array API: Theano's ``tensor`` module, and NumPy's spellings beside it."""

# ruff: noqa: F403, F405
from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from tensorfuse import config
from tensorfuse.tensor import basic, extra_ops, operators  # noqa: F401
from tensorfuse.tensor.basic import *
from tensorfuse.tensor.extra_ops import *
from tensorfuse.tensor.sort import *

_GRADIENT = "grad Rop Lop jacobian hessian verify_grad numeric_grad consider_constant".split()
_GRADIENT += ["grad_not_implemented", "grad_undefined", "DisconnectedType"]

__all__ = [*basic.__all__, *extra_ops.__all__, "config", "grad"]


def __getattr__(name: str) -> Any:
    if name in _GRADIENT:
        return getattr(import_module("tensorfuse.gradient"), name)
    if name.isidentifier() and not name.startswith("_") and find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    return import_module("tensorfuse.left_out").missing("tensor", name)
