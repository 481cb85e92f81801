"""One tensor program, on any engine."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from tensorfuse import config, left_out, pickling, sparse, tensor
from tensorfuse.backend.registry import available_backends
from tensorfuse.backend.session import Session, get_session, reset_session
from tensorfuse.compile import In, Mode, Out, Param, function, shared
from tensorfuse.compile.cloning import clone
from tensorfuse.gradient import grad
from tensorfuse.graph.op import Op
from tensorfuse.graph.types import Type
from tensorfuse.graph.variable import Apply, Constant, Variable

__version__ = "0.1.0"

__all__ = [
    "Apply", "Constant", "In", "Mode", "Op", "Out", "Param", "Session", "Type", "Variable", "available_backends",
    "clone", "config", "function", "get_session", "grad", "pickling", "reset_session", "shared", "sparse",
    "tensor",
]  # fmt: skip

# Imported on first use.
_LAZY = {
    "loops": "scan map reduce foldl foldr",
    "gradient": "Rop Lop subgraph_grad",
    "compile.builders": "OpFromGraph",
    "compile.compare_backends": "compare",
    "model": "Sandbox TFSandbox ModelMeta TfModelMeta Weights TensorFlowVariables DataParallel get_variable name_scope",
    "cli.bench": "benchmark",
    "compat": "is_variable get_inputs get_value set_value shape",
    "printing": "pp pprint",
    "legacy": "install_as_theano",
    "scopes": "argscope get_arg_scope enable_argscope_for_function enable_argscope_for_module",
}
_HOMES = {name: module for module, names in _LAZY.items() for name in names.split()}
__all__ += [name for name in _HOMES if name not in ("map", "reduce")]  # a star import must not hide the built-ins


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"tensorfuse.{_HOMES[name]}"), name)
    return left_out.missing("", name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})


# Theano's internal paths, such as tensorfuse.gof.graph, are entries in a table.
import_module("tensorfuse.legacy.finder").install()
# This teaches ``shared`` to take a RandomState.
import_module("tensorfuse.random.host_streams")
