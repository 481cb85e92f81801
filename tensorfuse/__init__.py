"""One tensor program, on any engine."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from tensorfuse import config, tensor
from tensorfuse.backend.registry import available_backends
from tensorfuse.backend.session import Session, get_session, reset_session
from tensorfuse.compile import In, Out, Param, function, shared
from tensorfuse.compile.cloning import clone
from tensorfuse.gradient import grad
from tensorfuse.graph.op import Op
from tensorfuse.graph.types import Type
from tensorfuse.graph.variable import Apply, Constant, Variable

__version__ = "0.1.0"

_LAZY = {
    "loops": "scan map reduce foldl foldr",
    "gradient": "Rop Lop subgraph_grad",
    "compile.builders": "OpFromGraph",
    "printing": "pp pprint",
    "legacy": "install_as_theano",
}
_HOMES = {name: module for module, names in _LAZY.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"tensorfuse.{_HOMES[name]}"), name)
    try:
        return import_module(f"tensorfuse.{name}")
    except ModuleNotFoundError as error:
        if error.name != f"tensorfuse.{name}":
            raise
    raise AttributeError(f"module 'tensorfuse' has no attribute {name!r}")
