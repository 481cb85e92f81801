"""Theano's everyday tensor functions, in one namespace."""

# ruff: noqa: F403
from __future__ import annotations

from typing import Any

from tensorfuse.graph.errors import AsTensorError, NotScalarConstantError
from tensorfuse.graph.op import Op
from tensorfuse.graph.types import TensorType, Type
from tensorfuse.graph.variable import Apply, Constant, TensorConstant, TensorVariable, Variable
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.tensor import arithmetic, constructors, creation, indexing, products, reductions, shapes, static
from tensorfuse.tensor.arithmetic import *
from tensorfuse.tensor.constructors import *
from tensorfuse.tensor.creation import *
from tensorfuse.tensor.indexing import *
from tensorfuse.tensor.products import *
from tensorfuse.tensor.reductions import *
from tensorfuse.tensor.shapes import *
from tensorfuse.tensor.static import *

Tensor = TensorType

__all__ = ["Apply", "AsTensorError", "Constant", "Elemwise", "NotScalarConstantError", "Op", "Tensor"]
__all__ += ["TensorConstant", "TensorType", "TensorVariable", "Type", "Variable"]
for _module in (arithmetic, constructors, creation, indexing, products, reductions, shapes, static):
    __all__ += _module.__all__


def __getattr__(name: str) -> Any:
    raise AttributeError(f"module 'tensorfuse.tensor.basic' has no attribute {name!r}")
