"""Theano's everyday tensor functions, in one namespace."""

# ruff: noqa: F403
from __future__ import annotations

from typing import TYPE_CHECKING

from tensorfuse.graph.errors import AsTensorError, NotScalarConstantError
from tensorfuse.graph.op import Op
from tensorfuse.graph.types import Generic, TensorType, Type
from tensorfuse.graph.variable import Apply, Constant, TensorConstant, TensorVariable, Variable
from tensorfuse.tensor import (
    arithmetic,
    constructors,
    creation,
    indexing,
    op_classes,
    products,
    reductions,
    shapes,
    static,
)
from tensorfuse.tensor.arithmetic import *
from tensorfuse.tensor.constructors import *
from tensorfuse.tensor.creation import *
from tensorfuse.tensor.indexing import *
from tensorfuse.tensor.op_classes import *
from tensorfuse.tensor.products import *
from tensorfuse.tensor.reductions import *
from tensorfuse.tensor.shapes import *
from tensorfuse.tensor.static import *

Tensor = TensorType
float16_atol = float16_rtol = 1e-2
float32_atol = float32_rtol = float64_rtol = 1e-5
float64_atol = 1e-8

if not TYPE_CHECKING:  # a type checker reads no computed list, and without one it sees every name
    __all__ = ["Apply", "AsTensorError", "Constant", "Generic", "NotScalarConstantError", "Op", "Tensor"]
    __all__ += ["TensorConstant", "TensorType", "TensorVariable", "Type", "Variable"]
    for _module in (arithmetic, constructors, creation, indexing, op_classes, products, reductions, shapes, static):
        __all__ += _module.__all__
