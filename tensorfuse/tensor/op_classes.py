"""Theano's names for op classes. Call one to build that operation, or test a node's op against it with isinstance."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorfuse.graph.hints import Axes, TensorLike
from tensorfuse.graph.op import Op
from tensorfuse.graph.types import Generic, Type
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops import elemwise, subtensor
from tensorfuse.ops.axes import DimShuffle as _DimShuffle
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.index import Shape as _Shape
from tensorfuse.ops.matmul import MatMul
from tensorfuse.ops.subtensor import FULL, INDEX
from tensorfuse.tensor import arithmetic, creation, indexing, reductions, shapes
from tensorfuse.tensor.theano_op import op_class, with_parameters

__all__ = [
    "ARange", "AdvancedBooleanIncSubtensor", "AdvancedBooleanSubtensor", "AdvancedIncSubtensor",
    "AdvancedIncSubtensor1", "AdvancedSubtensor", "AdvancedSubtensor1", "Alloc", "AllocDiag", "AllocEmpty", "Argmax",
    "CAReduce", "Choose", "DimShuffle", "Dot", "Elemwise", "ExtractDiag", "Eye", "Flatten", "IncSubtensor", "Join",
    "MaxAndArgmax", "Mean", "NoneConst", "Nonzero", "PermuteRowElements", "Prod", "Rebroadcast", "Reshape",
    "ScalarFromTensor", "Shape", "SpecifyShape", "Split", "Subtensor", "Sum", "TensorFromScalar", "Tile", "Tri",
    "advanced_boolean_inc_subtensor", "advanced_boolean_set_subtensor", "advanced_boolean_subtensor",
    "advanced_inc_subtensor", "advanced_inc_subtensor1", "advanced_set_subtensor", "advanced_set_subtensor1",
    "advanced_subtensor", "advanced_subtensor1", "join_", "scalar_from_tensor", "tensor_from_scalar",
]  # fmt: skip

NoneConst = Constant(Generic(), None, "NoneConst")


class _AnyElementwise(elemwise.OfScalarOp):
    def __call__(cls, *args: Any, **options: Any) -> Any:
        return elemwise.Elemwise(*args, **options) if cls is Elemwise else super().__call__(*args, **options)

    def __instancecheck__(cls, op: object) -> bool:
        return isinstance(op, Op) and hasattr(op, "scalar_op") if cls is Elemwise else super().__instancecheck__(op)


class Elemwise(elemwise.Elemwise, metaclass=_AnyElementwise):
    """``Elemwise(scalar_op)`` is that op's array form. Every op that has a ``scalar_op`` counts as an instance."""


def _rebroadcast(*axes: tuple[int, bool]) -> Callable[..., Variable]:
    def apply(x: TensorLike) -> Variable:
        x = shapes.addbroadcast(x, *(axis for axis, flag in axes if flag))
        return shapes.unbroadcast(x, *(axis for axis, flag in axes if not flag))

    return apply


def _key(idx_list: Sequence[Any], operands: Sequence[Any]) -> tuple[Any, ...]:
    """Each type or variable in ``idx_list`` stands for the next operand."""
    rest = iter(operands)

    def filled(part: Any) -> Any:
        return next(rest, part) if isinstance(part, (Type, Variable)) else part

    return tuple(
        slice(*map(filled, (e.start, e.stop, e.step))) if isinstance(e, slice) else filled(e) for e in idx_list
    )


def advanced_subtensor(x: TensorLike, *index: Any) -> Variable:
    """``x[index]``."""
    return as_tensor(x)[index]


def _writer(inplace: bool = False, set_instead_of_inc: bool = False) -> Callable[..., Variable]:
    def write(x: TensorLike, y: TensorLike, *index: object) -> Variable:
        """``inc_subtensor(x[index], y)``, or ``set_subtensor`` if its name says so."""
        return indexing.inc_subtensor(as_tensor(x)[index], y, inplace, set_instead_of_inc)

    return write


def _box_writer(
    idx_list: Any, inplace: bool = False, set_instead_of_inc: bool = False, destroyhandler_tolerate_aliased: Any = None
) -> Any:
    return lambda x, y, *operands: _writer(inplace, set_instead_of_inc)(x, y, *_key(idx_list, operands))


def _of_rows(op: Any) -> bool:
    return op.pattern[:1] == (INDEX,) and all(entry == FULL for entry in op.pattern[1:])


def _by_arrays(op: Any) -> bool:
    return INDEX in op.pattern and not _of_rows(op)


def _reducer(scalar_op: Any, axis: Axes = None) -> Callable[..., Variable]:
    kinds = {"add": "sum", "mul": "prod", "maximum": "max", "minimum": "min", "and": "all", "or": "any"}
    if (kind := kinds.get(getattr(Elemwise(scalar_op), "kind", ""))) is None:
        raise NotImplementedError(f"CAReduce reduces with one of {', '.join(kinds)}; got {scalar_op}. Use reduce.")
    return lambda x: getattr(reductions, kind)(x, axis).astype(as_tensor(x).dtype)


advanced_subtensor1 = advanced_boolean_subtensor = advanced_subtensor
advanced_inc_subtensor = advanced_inc_subtensor1 = advanced_boolean_inc_subtensor = _writer()
advanced_set_subtensor = advanced_set_subtensor1 = advanced_boolean_set_subtensor = _writer(set_instead_of_inc=True)
scalar_from_tensor = tensor_from_scalar = arithmetic.tensor_copy
join_ = shapes.join

# One primitive indexes by a scalar or by an array, so x[i] passes as both a Subtensor and an AdvancedSubtensor1.
_READ, _WRITE = subtensor.Subtensor.name, subtensor.IncSubtensor.name
Subtensor = op_class(
    "Subtensor", lambda idx_list: lambda x, *rest: as_tensor(x)[_key(idx_list, rest)], f"{_READ} after_first"
)
AdvancedSubtensor1 = op_class("AdvancedSubtensor1", lambda sparse_grad=False: advanced_subtensor, _READ, _of_rows)
AdvancedSubtensor = op_class("AdvancedSubtensor", lambda: advanced_subtensor, _READ, _by_arrays)
AdvancedBooleanSubtensor = op_class("AdvancedBooleanSubtensor", lambda: advanced_subtensor, _READ, lambda op: False)
IncSubtensor = op_class("IncSubtensor", _box_writer, _WRITE)
AdvancedIncSubtensor1 = op_class("AdvancedIncSubtensor1", _writer, _WRITE, _of_rows)
AdvancedIncSubtensor = op_class("AdvancedIncSubtensor", _writer, _WRITE, _by_arrays)
AdvancedBooleanIncSubtensor = op_class("AdvancedBooleanIncSubtensor", _writer)

DimShuffle = op_class(
    "DimShuffle", lambda input_broadcastable, new_order, inplace=True: _DimShuffle(tuple(new_order)), "dimshuffle"
)
Rebroadcast = op_class("Rebroadcast", _rebroadcast, "rebroadcast")
Shape = op_class("Shape", lambda: _Shape(), "shape")
SpecifyShape = op_class("SpecifyShape", with_parameters(shapes.specify_shape))
Reshape = op_class("Reshape", with_parameters(shapes.reshape, "ndim"), "reshape")
Flatten = op_class("Flatten", with_parameters(shapes.flatten, "outdim"))
Tile = op_class("Tile", with_parameters(shapes.tile, "ndim"))
Join = op_class("Join", lambda view=-1: shapes.join, "concat")
Split = op_class("Split", lambda len_splits: lambda x, axis, splits: shapes.split(x, splits, len_splits, axis))
TensorFromScalar = op_class("TensorFromScalar", lambda: tensor_from_scalar)
ScalarFromTensor = op_class("ScalarFromTensor", lambda: scalar_from_tensor)

Alloc = op_class("Alloc", lambda: creation.alloc, "broadcast")
AllocEmpty = op_class("AllocEmpty", lambda dtype: lambda *sizes: creation.zeros(sizes, dtype))
ARange = op_class("ARange", with_parameters(creation.arange, "dtype"), "iota")
Eye = op_class("Eye", with_parameters(creation.eye, "dtype"))
Tri = op_class("Tri", with_parameters(creation.tri, "dtype"))
AllocDiag = op_class("AllocDiag", with_parameters(creation.from_diagonal, "offset", "axis1", "axis2"))
ExtractDiag = op_class(
    "ExtractDiag", lambda offset=0, axis1=0, axis2=1, view=False: lambda x: creation.diagonal(x, offset, axis1, axis2)
)
Choose = op_class("Choose", with_parameters(indexing.choose, "mode"))
Nonzero = op_class("Nonzero", with_parameters(indexing.nonzero, return_matrix=True), "nonzero")
PermuteRowElements = op_class("PermuteRowElements", with_parameters(indexing.permute_row_elements))
Dot = op_class("Dot", lambda: MatMul(), "matmul")

CAReduce = op_class("CAReduce", _reducer, "sum prod max min all any")
Sum = op_class("Sum", with_parameters(reductions.sum, "axis", "dtype", "acc_dtype"), "sum")
Prod = op_class("Prod", with_parameters(reductions.prod, "axis", "dtype", "acc_dtype", "no_zeros_in_input"), "prod")
Mean = op_class("Mean", with_parameters(reductions.mean, "axis", op=True))
Argmax = op_class("Argmax", with_parameters(reductions.argmax, "axis"), "argmax")
MaxAndArgmax = op_class("MaxAndArgmax", with_parameters(reductions.max_and_argmax, "axis"), "max argmax")
