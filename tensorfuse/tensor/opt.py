"""The ops that programs take from Theano's ``tensor.opt``. Its rewrites have no counterpart here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorfuse.graph.hints import DTypeLike, TensorLike
from tensorfuse.graph.types import dtype_name
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import Dim
from tensorfuse.ops.constants import as_tensor, upcast
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import cast
from tensorfuse.tensor.creation import zeros
from tensorfuse.tensor.shapes import stack
from tensorfuse.tensor.theano_op import op_class

__all__ = ["Assert", "MakeVector", "Shape_i", "assert_", "assert_op", "make_vector"]


def _asserter(msg: str = "Theano Assert failed!") -> Callable[..., Variable]:
    def apply(value: TensorLike, *conditions: Any) -> Variable:
        """``value``, or an AssertionError when it is computed unless all the scalar conditions hold."""
        tests = [as_tensor(int(c) if isinstance(c, bool) else c) for c in conditions]
        for test in tests:
            if test.ndim:
                raise AssertionError(f"A condition must be a scalar; {test} has {test.ndim} axes. Use its .all().")
        return Check("AssertionError", msg)(as_tensor(value), *tests)

    return apply


def _packer(dtype: DTypeLike = "int64") -> Callable[..., Variable]:
    def apply(*scalars: Any) -> Variable:
        for item in map(as_tensor, scalars):
            if item.ndim or upcast(item.dtype, dtype) != dtype_name(dtype):
                raise TypeError(f"Expected scalars that fit in {dtype}; got {item}, of type {item.type}.")
        return stack([cast(item, dtype) for item in scalars]) if scalars else zeros(0, dtype)

    return apply


Assert = op_class("Assert", _asserter, "check")
MakeVector = op_class("MakeVector", _packer, "pack")
Shape_i = op_class("Shape_i", lambda i: Dim(i), "dim")
assert_ = assert_op = Assert()
make_vector = MakeVector()
