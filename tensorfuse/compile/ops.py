"""``as_op``, and the small ops that Theano keeps in ``compile.ops``."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from tensorfuse.graph.op import Op
from tensorfuse.graph.types import Type
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.constants import as_tensor

__all__ = ["DeepCopyOp", "FromFunctionOp", "ViewOp", "as_op", "deep_copy_op", "view_op"]


class FromFunctionOp(Op):
    """A Python function of NumPy values, as an op with no gradient. It runs on the host."""

    __props__ = ("fn",)

    def __init__(self, fn: Callable[..., Any], itypes: Sequence[Type], otypes: Sequence[Type], infer_shape: Any = None):
        self.fn, self.itypes, self.otypes = fn, itypes, otypes
        if infer_shape is not None:
            self.infer_shape = infer_shape

    def __str__(self) -> str:
        return f"FromFunctionOp{{{self.fn.__name__}}}"

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        results = self.fn(*inputs)
        results = results if isinstance(results, (list, tuple)) else [results]
        if len(results) != len(output_storage):
            raise ValueError(f"{self.fn.__name__} must return {len(output_storage)} values; got {len(results)}.")
        for cell, result in zip(output_storage, results, strict=True):
            cell[0] = result

    def __reduce__(self) -> Any:
        # As a decorator, the op has taken the function's name in its module.
        if getattr(sys.modules.get(self.fn.__module__), self.fn.__name__, None) is self:
            return _named_op, (self.fn.__module__, self.fn.__name__)
        return type(self), (self.fn, self.itypes, self.otypes)


def _named_op(module: str, name: str) -> Any:
    return getattr(__import__(module, fromlist=[name]), name)


def as_op(itypes: Any, otypes: Any, infer_shape: Any = None) -> Callable[[Callable[..., Any]], FromFunctionOp]:
    """A decorator that makes an op of a function. ``infer_shape(node, shapes)`` gives its results' shapes."""
    itypes, otypes = (list(types) if isinstance(types, (list, tuple)) else [types] for types in (itypes, otypes))
    for kind in (*itypes, *otypes):
        if not isinstance(kind, Type):
            raise TypeError(f"itypes and otypes must hold types, such as T.dmatrix; got {kind!r}.")
    return lambda fn: FromFunctionOp(fn, itypes, otypes, infer_shape)


class ViewOp(Op):
    """The identity. Programs subclass it to give a value a gradient of their own."""

    __props__: tuple[str, ...] = ()

    def make_node(self, x: Any) -> Apply:
        x = x if isinstance(x, Variable) else as_tensor(x)
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = inputs[0]

    def expand(self, node: Apply) -> list[Variable] | None:
        return node.inputs if type(self).perform is ViewOp.perform else None

    def grad(self, inputs: list[Variable], gradients: list[Variable]) -> list[Variable]:
        return gradients


class DeepCopyOp(ViewOp):
    """Values are never changed in place, so a copy is the identity too."""


view_op, deep_copy_op = ViewOp(), DeepCopyOp()
