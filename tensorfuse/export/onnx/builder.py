"""Writes ONNX nodes. A ``Value`` has Python's operators, so that a lowering reads as a formula."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

Signature = Sequence[tuple[str, int | None]]  # each value's dtype, and its rank if that is known


def _operator(kind: str, dtype: str | None = None, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def apply(x: Value, other: Any) -> Value:
        y = x.like(other)
        return y.op(kind, x, dtype=dtype) if reflected else x.op(kind, y, dtype=dtype)

    return apply


@dataclass(eq=False)
class Value:
    builder: Builder
    name: str
    dtype: str

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __lt__, __le__ = _operator("Less", "bool"), _operator("LessOrEqual", "bool")
    __gt__, __ge__ = _operator("Greater", "bool"), _operator("GreaterOrEqual", "bool")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")
    equals = _operator("Equal", "bool")

    def __neg__(self) -> Value:
        return self.op("Neg")

    def __abs__(self) -> Value:
        return self.op("Abs")

    def __invert__(self) -> Value:
        return self.op("Not")

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def op(self, kind: str, *others: Any, dtype: str | None = None, **attributes: Any) -> Value:
        """The node with this value as its first operand. Other operands may be Python ints or lists of them."""
        return self.builder.node(kind, [self, *others], [dtype or self.dtype], **attributes)[0]

    def like(self, other: Any) -> Value:
        return other if isinstance(other, Value) else self.builder.literal(other, self.dtype)

    def to(self, dtype: str) -> Value:
        return self if dtype == self.dtype else self.op("Cast", dtype=dtype, to=_element_type(dtype))

    def isnan(self) -> Value:
        return self.op("IsNaN", dtype="bool")

    def shape(self, **bounds: int) -> Value:
        return self.op("Shape", dtype="int64", **bounds)

    def length(self, axis: int) -> Value:
        return self.shape().op("Gather", axis)

    def reshape(self, shape: Any) -> Value:
        return self.op("Reshape", shape, allowzero=1)

    def flip(self, axes: Sequence[int]) -> Value:
        return self.op("Slice", [-1] * len(axes), [-(2**63)] * len(axes), list(axes), [-1] * len(axes))


def where(condition: Value, x: Any, y: Any) -> Value:
    """One of ``x`` and ``y`` may be a Python number."""
    model = x if isinstance(x, Value) else y
    dtype = model.dtype if model.dtype in ("float32", "float64", "int32") else "float32" if model.is_float else "int64"
    return condition.op("Where", model.like(x).to(dtype), model.like(y).to(dtype), dtype=dtype).to(model.dtype)


def _element_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def declared(value: Value, shape: Sequence[int | str | None] | None) -> Any:
    return helper.make_tensor_value_info(value.name, _element_type(value.dtype), shape)


class Builder:
    """``nodes`` is the graph being written. ``literals`` go first in the outermost one, where all can see them."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.nodes: list[Any] = []
        self.literals: list[Any] = []
        self._known: dict[Any, Value] = {}
        reserved = set(taken)
        self._names = (name for i in count() if (name := f"_{i}") not in reserved)

    def fresh(self, dtype: str) -> Value:
        return Value(self, next(self._names), dtype)

    def literal(self, data: Any, dtype: str = "int64") -> Value:
        array = np.asarray(data, dtype)
        key = dtype, array.shape, array.tobytes()
        if key not in self._known:
            value = self._known[key] = self.fresh(dtype)
            self.literals.append(helper.make_node("Constant", [], [value.name], value=numpy_helper.from_array(array)))
        return self._known[key]

    def node(self, kind: str, operands: Sequence[Any], dtypes: Sequence[str], **attributes: Any) -> list[Value]:
        names = [(x if isinstance(x, Value) else self.literal(x)).name for x in operands]
        results = [self.fresh(dtype) for dtype in dtypes]
        self.nodes.append(helper.make_node(kind, names, [y.name for y in results], **attributes))
        return results

    def vector(self, items: Sequence[Value]) -> Value:
        if not items:
            return self.literal([])
        first, *rest = (x.op("Unsqueeze", [0]) for x in items)
        return first.op("Concat", *rest, axis=0)

    def subgraph(self, inputs: Signature, build: Callable[..., Sequence[Value]]) -> tuple[Any, list[str]]:
        """The graph of ``build``, which may use outer values, and its results' dtypes."""
        outer, self.nodes = self.nodes, []
        values = [self.fresh(dtype) for dtype, _ in inputs]
        results = [y.op("Identity") for y in build(*values)]  # a graph must make each of its outputs itself
        nodes, self.nodes = self.nodes, outer
        shapes = [None if rank is None else [None] * rank for _, rank in inputs]
        arguments = list(map(declared, values, shapes))
        graph = helper.make_graph(nodes, next(self._names), arguments, [declared(y, None) for y in results])
        return graph, [y.dtype for y in results]

    def loop(self, n: Any, firsts: Sequence[Value], step: Callable[..., Sequence[Value]]) -> list[Value]:
        """``step(i, go_on, *carries)`` gives ``go_on``, the new carries, and the results that are stacked."""
        body, dtypes = self.subgraph([("int64", 0), ("bool", 0), *((x.dtype, None) for x in firsts)], step)
        return self.node("Loop", [n, self.literal(True, "bool"), *firsts], dtypes[1:], body=body)

    def branch(
        self, condition: Value, true: Callable[[], list[Value]], false: Callable[[], list[Value]]
    ) -> list[Value]:
        (then, dtypes), (otherwise, _) = self.subgraph([], true), self.subgraph([], false)
        return self.node("If", [condition], dtypes, then_branch=then, else_branch=otherwise)
