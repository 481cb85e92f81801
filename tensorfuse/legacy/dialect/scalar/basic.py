"""Scalar types and ops. A scalar variable is a tensor of rank 0, and the built-in scalar ops are the tensor ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tensorfuse import config
from tensorfuse.graph import types as _types
from tensorfuse.graph.op import Op, without_test_values
from tensorfuse.graph.traversal import Graph, as_list, rebuild
from tensorfuse.graph.types import DisconnectedType, NullType, TensorType
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.legacy.dialect import left_out
from tensorfuse.legacy.dialect.scalar.c_expression import translate
from tensorfuse.ops.axes import dims, pad_left, with_pattern
from tensorfuse.ops.constants import as_tensor, constant, upcast
from tensorfuse.ops.elemwise import SCALARS, E, Elemwise, cast
from tensorfuse.ops.evaluate import ConcreteShapes, evaluate
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.ops.reduce import sum_like
from tensorfuse.ops.shape import broadcast

__all__ = [
    "BinaryScalarOp", "Composite", "Identity", "Scalar", "ScalarOp", "UnaryScalarOp", "as_scalar", "cast", "constant",
    "float_out", "get_scalar_type", "identity", "int_out", "same_out", "same_out_float_only", "same_out_nocomplex",
    "specific_out", "transfer_type", "upcast", "upcast_out", "upcast_out_no_complex", "upgrade_to_float",
    "upgrade_to_float_no_complex",
]  # fmt: skip


def Scalar(dtype: Any) -> TensorType:
    return TensorType(dtype, ())


get_scalar_type, as_scalar = Scalar, as_tensor
_GROUPS = {
    "int_types": _types.INT_DTYPES,
    "uint_types": _types.UINT_DTYPES,
    "integer_types": _types.INTEGER_DTYPES,
    "discrete_types": _types.DISCRETE_DTYPES,
    "float_types": _types.FLOAT_DTYPES,
    "complex_types": _types.COMPLEX_DTYPES,
    "continuous_types": _types.FLOAT_DTYPES + _types.COMPLEX_DTYPES,
    "all_types": _types.ALL_DTYPES,
}


# Rules from the operands' types to the results'.


def upcast_out(*types: TensorType) -> list[TensorType]:
    return [Scalar(upcast(*(kind.dtype for kind in types)))]


def upgrade_to_float(*types: TensorType) -> list[TensorType]:
    return [Scalar(SCALARS["exp"].promote(*(kind.dtype for kind in types)))]


def same_out(kind: TensorType) -> list[TensorType]:
    return [kind]


def _only(allowed: Sequence[str], rule: Callable[..., list[TensorType]]) -> Callable[..., list[TensorType]]:
    def checked(*types: TensorType) -> list[TensorType]:
        for kind in types:
            if kind.dtype not in allowed:
                raise TypeError(f"This operation does not take {kind.dtype}. Cast the operand first.")
        return rule(*types)

    return checked


def _named(name: str, rule: Any) -> Any:
    rule.__name__ = rule.__qualname__ = name  # so that it pickles
    return rule


_REAL = _types.DISCRETE_DTYPES + _types.FLOAT_DTYPES
same_out_nocomplex = _named("same_out_nocomplex", _only(_REAL, same_out))
same_out_float_only = _named("same_out_float_only", _only(_types.FLOAT_DTYPES, same_out))
upcast_out_no_complex = _named("upcast_out_no_complex", _only(_REAL, upcast_out))
upgrade_to_float_no_complex = _named("upgrade_to_float_no_complex", _only(_REAL, upgrade_to_float))


class specific_out:
    def __init__(self, *types: TensorType) -> None:
        self.types = list(types)

    def __call__(self, *types: TensorType) -> list[TensorType]:
        return self.types


class transfer_type:
    def __init__(self, *sources: int | str | None) -> None:
        self.sources = sources

    def __call__(self, *types: TensorType) -> list[TensorType]:
        return [types[s] if isinstance(s, int) else Scalar(s) if s else upcast_out(*types)[0] for s in self.sources]


int_out, float_out = specific_out(Scalar("int64")), specific_out(Scalar("float64"))


class ScalarOp(Op):
    """Subclass with ``impl`` (of Python or NumPy scalars) and ``grad``, then pass an instance to ``T.Elemwise``.

    An op with no ``impl`` may have ``c_code`` that assigns one arithmetic expression; that runs on the engine.
    """

    nin, nout = -1, 1
    output_types_preference: Any = None

    def __init__(self, output_types_preference: Any = None, name: str | None = None) -> None:
        self.name = name
        if output_types_preference is not None:
            self.output_types_preference = output_types_preference

    def __str__(self) -> str:
        return getattr(self, "name", None) or type(self).__name__

    def output_types(self, types: Sequence[TensorType]) -> list[TensorType]:
        if self.output_types_preference is None:
            raise NotImplementedError(f"{self} needs an output_types_preference, such as upgrade_to_float.")
        return list(self.output_types_preference(*types))

    def make_node(self, *inputs: Any) -> Apply:
        return self.elemwise().make_node(*inputs)

    def elemwise(self) -> ScalarElemwise:
        return ScalarElemwise(self)

    def symbolic(self, *operands: Variable) -> list[Variable] | None:
        """The results in primitives, where they can be written so."""
        return None if hasattr(self, "impl") else [translate(self, operands)]


class UnaryScalarOp(ScalarOp):
    nin = 1


class BinaryScalarOp(ScalarOp):
    nin = 2


class Identity(UnaryScalarOp):
    params = E.mul.params  # for a subclass of Elemwise: a product of one factor

    def impl(self, x: Any) -> Any:
        return x

    def symbolic(self, *operands: Variable) -> list[Variable] | None:
        return list(operands) if type(self).impl is Identity.impl else None

    def grad(self, inputs: Sequence[Variable], gradients: Sequence[Variable]) -> Sequence[Variable]:
        return gradients


identity = Identity(same_out, name="identity")


class Composite:
    """Several scalar ops as one. Calling it copies them onto the operands."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)

    def elemwise(self) -> Composite:
        return self

    def __call__(self, *operands: Any) -> Any:
        results = rebuild(self.outputs, dict(zip(self.inputs, map(as_tensor, operands), strict=True)))
        return results[0] if len(results) == 1 else results


class ScalarElemwise(Op):
    """What ``T.Elemwise(scalar_op)`` gives for a user's scalar op."""

    __props__ = ("scalar_op",)

    def __init__(self, scalar_op: Any) -> None:
        self.scalar_op = scalar_op

    def __str__(self) -> str:
        return f"Elemwise{{{self.scalar_op}}}"

    def make_node(self, *inputs: Any) -> Apply:
        if self.scalar_op.nin not in (-1, len(inputs)):
            raise TypeError(f"{self.scalar_op} takes {self.scalar_op.nin} operands; got {len(inputs)}.")
        operands = [as_tensor(item) for item in inputs]
        operands = [pad_left(x, max(y.ndim for y in operands)) for x in operands]
        pattern = [all(flags) for flags in zip(*(x.broadcastable for x in operands), strict=True)]
        types = self.scalar_op.output_types([Scalar(x.dtype) for x in operands])
        return Apply(self, operands, [TensorType(kind.dtype, pattern)() for kind in types])

    def expand(self, node: Apply) -> list[Variable] | None:
        results = self.scalar_op.symbolic(*node.inputs)
        return results and [_like(cast(y, x.dtype), x, node) for x, y in zip(node.outputs, results, strict=True)]

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        leaves = [x.type() for x in node.inputs]
        with without_test_values():
            expanded = self.expand(self.make_node(*leaves))
        if expanded:
            results = evaluate(Graph(leaves, expanded), inputs)
        else:
            shapes = {x: value.shape for x, value in zip(leaves, inputs, strict=True)}
            shape = E.add.shape(ConcreteShapes(shapes.__getitem__, lambda size: size.data), *leaves)
            rows = [self.scalar_op.impl(*values) for values in np.broadcast(*inputs)]
            columns = [rows] if node.nout == 1 else [[row[k] for row in rows] for k in range(node.nout)]
            results = [np.array(c, x.dtype).reshape(shape) for c, x in zip(columns, node.outputs, strict=True)]
        for cell, result in zip(output_storage, results, strict=True):
            cell[0] = result

    def L_op(self, inputs: list[Variable], outputs: list[Variable], gradients: list[Variable]) -> list[Variable]:
        op = self.scalar_op
        if not hasattr(op, "L_op") and not hasattr(op, "grad"):
            return [NullType(f"{op} has no grad method.")() for _ in inputs]
        gradients = [g if is_tensor(g) else y * 0 for g, y in zip(gradients, outputs, strict=True)]
        arrays = [*inputs, *outputs, *gradients]
        scalars = [Scalar(x.dtype)() for x in arrays]
        xs, ys, gs = scalars[: len(inputs)], scalars[len(inputs) : -len(outputs)], scalars[-len(outputs) :]
        with without_test_values():
            terms = as_list(op.L_op(xs, ys, gs) if hasattr(op, "L_op") else op.grad(xs, gs))
            terms = [
                DisconnectedType()() if t is None else t if isinstance(t, Variable) else constant(t) for t in terms
            ]
            terms = rebuild(terms, dict(zip(scalars, arrays, strict=True)))
        node = outputs[0].owner
        return [
            sum_like(_like(t, outputs[0], node), x) if is_tensor(t) else t for t, x in zip(terms, inputs, strict=True)
        ]


def _like(y: Variable, output: Variable, node: Apply) -> Variable:
    """``y`` stretched to the shape that the node's operands broadcast to."""
    return with_pattern(broadcast(y, dims(E.add(*node.inputs))), output.broadcastable)


class _Kind(type):
    """``isinstance(node.op.scalar_op, scalar.Add)``."""

    def __instancecheck__(cls, op: Any) -> bool:
        return op.kind == vars(cls).get("kind") if isinstance(op, Elemwise) else super().__instancecheck__(op)


class _BuiltIn(ScalarOp, metaclass=_Kind):
    """The class of a built-in op, which programs subclass to change its gradient."""

    kind: str

    def symbolic(self, *operands: Variable) -> list[Variable] | None:
        return None if hasattr(self, "impl") else [Elemwise(self.kind)(*operands)]

    def grad(self, inputs: Sequence[Variable], gradients: Sequence[Variable]) -> list[Variable]:
        node = Elemwise(self.kind).make_node(*inputs)
        terms = [*node.op.vjp(node, gradients[0]), *[None] * len(inputs)]
        return [gradients[0] * 0 if term is None else term for term in terms[: len(inputs)]]


_KINDS = {kind.replace("_", ""): kind for kind in SCALARS} | {"roundhalftoeven": "rint"}


@cache
def _built_in(name: str) -> type:
    return _Kind(name, (_BuiltIn,), {"kind": _KINDS[name.lower()], "__module__": __name__})


def __getattr__(name: str) -> Any:
    if name in _types.ALL_DTYPES or name == "floatX":
        return Scalar(config.floatX if name == "floatX" else name)
    if name in _GROUPS:
        return tuple(map(Scalar, _GROUPS[name]))
    if name.rstrip("_") in SCALARS:
        return getattr(E, name)
    if name == "round_half_to_even":
        return E.rint
    if name[:1].isupper() and name.lower() in _KINDS:
        return _built_in(name)
    left_out.missing("scalar", name)
