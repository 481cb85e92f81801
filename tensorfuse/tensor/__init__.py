"""The array API: Theano's ``tensor`` module, and NumPy's spellings beside it."""

# ruff: noqa: F403, F405
from __future__ import annotations

from importlib import import_module
from typing import Any

from tensorfuse import config, left_out
from tensorfuse.tensor import basic, extra_ops, operators  # noqa: F401
from tensorfuse.tensor.basic import *
from tensorfuse.tensor.contraction import *
from tensorfuse.tensor.extra_ops import *
from tensorfuse.tensor.numpy_math import *
from tensorfuse.tensor.numpy_shapes import *
from tensorfuse.tensor.numpy_statistics import *
from tensorfuse.tensor.sort import *

_LAZY = {
    "gradient": "grad Rop Lop jacobian hessian verify_grad numeric_grad consider_constant grad_not_implemented "
    "grad_undefined DisconnectedType",
    "printing": "pprint",
    "graph.errors": "MethodNotDefined",
    "tensor.op_support": "AdvancedIndexingError ShapeError alloc_validate_shape check_equal_numpy "
    "get_canonical_form_slice numpy_scalar values_eq_approx_always_true",
    "tensor.io": "load LoadFromDisk",
    "tensor.basic": "float16_atol float16_rtol float32_atol float32_rtol float64_atol float64_rtol",
}
_HOMES = {name: module for module, names in _LAZY.items() for name in names.split()}
_MODULES = {"gof": "gof", "scal": "scalar", "compile": "compile", "printing": "printing"}

# Only Theano's names, so that a star import hides no more of Python's or NumPy's than it does there.
__all__ = [*basic.__all__, "config", "grad", "Rop", "Lop", "jacobian", "hessian", "verify_grad", "nnet", "extra_ops"]
__all__ += """
    DiffOp argsort argtopk bartlett bincount cumprod cumsum fill_diagonal fill_diagonal_offset ravel_multi_index repeat
    sort topk topk_and_argtopk unravel_index
""".split()


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"tensorfuse.{_HOMES[name]}"), name)
    if name in _MODULES:
        return getattr(import_module("tensorfuse"), _MODULES[name])
    return left_out.missing("tensor", name)
