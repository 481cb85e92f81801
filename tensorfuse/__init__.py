"""One tensor program, on any engine."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorfuse import config, lazy, pickling, sparse, tensor
from tensorfuse.assembly import assemble
from tensorfuse.backend.registry import available_backends
from tensorfuse.backend.session import Session, get_session, reset_session
from tensorfuse.compile import In, Mode, Out, Param, function, shared
from tensorfuse.compile.cloning import clone
from tensorfuse.config import change_flags
from tensorfuse.gradient import Lop, Rop, grad, subgraph_grad
from tensorfuse.graph.op import Op
from tensorfuse.graph.types import Type
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.legacy import install_as_theano

if TYPE_CHECKING:  # what _ON_FIRST_USE gives, and the commonest of Theano's names and our packages
    from tensorfuse import compat as compat
    from tensorfuse import compile as compile
    from tensorfuse import control as control
    from tensorfuse import gradient as gradient
    from tensorfuse import ifelse as ifelse
    from tensorfuse import legacy as legacy
    from tensorfuse import loops as loops
    from tensorfuse import model as model
    from tensorfuse import nn as nn
    from tensorfuse import numpy as numpy
    from tensorfuse import optim as optim
    from tensorfuse import printing as printing
    from tensorfuse import random as random
    from tensorfuse.cli.bench import benchmark
    from tensorfuse.compat import get_inputs, get_value, is_variable, set_value, shape
    from tensorfuse.compile.builders import OpFromGraph
    from tensorfuse.compile.compare_backends import compare
    from tensorfuse.compile.ops import as_op as as_op
    from tensorfuse.legacy.dialect.shims.utils import dot as dot
    from tensorfuse.loops import OrderedUpdates as OrderedUpdates
    from tensorfuse.loops import foldl, foldr, scan
    from tensorfuse.loops import map as map
    from tensorfuse.loops import reduce as reduce
    from tensorfuse.loops import scan_checkpoints as scan_checkpoints
    from tensorfuse.model import (
        DataParallel,
        ModelMeta,
        Sandbox,
        TensorFlowVariables,
        TfModelMeta,
        TFSandbox,
        Weights,
        get_variable,
        name_scope,
    )
    from tensorfuse.printing import pp, pprint
    from tensorfuse.scopes import argscope, enable_argscope_for_function, enable_argscope_for_module, get_arg_scope
    from tensorfuse.trace import RetraceWarning as RetraceWarning
    from tensorfuse.trace import TracingError as TracingError
    from tensorfuse.trace import callback as callback
    from tensorfuse.trace import checkpoint as checkpoint
    from tensorfuse.trace import custom_vjp as custom_vjp
    from tensorfuse.trace import hessian as hessian
    from tensorfuse.trace import jacfwd as jacfwd
    from tensorfuse.trace import jacrev as jacrev
    from tensorfuse.trace import jit as jit
    from tensorfuse.trace import jvp as jvp
    from tensorfuse.trace import stop_gradient as stop_gradient
    from tensorfuse.trace import value_and_grad as value_and_grad
    from tensorfuse.trace import vjp as vjp
    from tensorfuse.trace import vmap as vmap

__version__ = "0.1.0"

# Not map and reduce: a star import must not hide the built-ins.
__all__ = [
    "Apply", "Constant", "DataParallel", "In", "Lop", "Mode", "ModelMeta", "Op", "OpFromGraph", "Out", "Param", "Rop",
    "Sandbox", "Session", "TFSandbox", "TensorFlowVariables", "TfModelMeta", "Type", "Variable", "Weights", "argscope",
    "available_backends", "benchmark", "change_flags", "clone", "compare", "config", "enable_argscope_for_function",
    "enable_argscope_for_module", "foldl", "foldr", "function", "get_arg_scope", "get_inputs", "get_session",
    "get_value", "get_variable", "grad", "install_as_theano", "is_variable", "name_scope", "pickling", "pp", "pprint",
    "reset_session", "scan", "set_value", "shape", "shared", "sparse", "subgraph_grad", "tensor",
]  # fmt: skip

_ON_FIRST_USE = {
    "cli.bench": "benchmark",
    "compat": "get_inputs get_value is_variable set_value shape",
    "compile.builders": "OpFromGraph",
    "compile.compare_backends": "compare",
    "loops": "foldl foldr map reduce scan",
    "model": "DataParallel ModelMeta Sandbox TFSandbox TensorFlowVariables TfModelMeta Weights get_variable name_scope",
    "printing": "pp pprint",
    "trace": "RetraceWarning TracingError callback checkpoint custom_vjp hessian jacfwd jacrev jit jvp stop_gradient "
    "value_and_grad vjp vmap",
    "scopes": "argscope enable_argscope_for_function enable_argscope_for_module get_arg_scope",
}

lazy.provide(__name__, _ON_FIRST_USE)
assemble()
