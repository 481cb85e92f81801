"""PyTensor's types as ours, and its ops as nodes that run on the host."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from pytensor.graph import basic as theirs
from pytensor.graph.type import Type as TheirType
from pytensor.scalar import ScalarType
from pytensor.tensor.type import TensorType

from tensorfuse.graph.op import Op
from tensorfuse.graph.types import Generic, Type
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.constants import tensor_type

#: Where PyTensor keeps a variable's value: a list of one item.
Cell = list[object]


def is_scalar(kind: TheirType) -> bool:
    return isinstance(kind, ScalarType)


def is_dense(kind: TheirType) -> bool:
    return is_scalar(kind) or isinstance(kind, TensorType) and not hasattr(kind, "format")


def our_type(kind: TheirType) -> Type:
    """A scalar is a tensor with no axes. A generator, a sparse matrix or a list is an object that the host holds."""
    if not is_dense(kind):
        return Generic()
    return tensor_type(kind.dtype, () if is_scalar(kind) else tuple(kind.broadcastable))


class Performed(Op):
    """Runs one of PyTensor's nodes in Python. It leaves its operands as they are, a generator's state too."""

    def __init__(self, node: theirs.Apply) -> None:
        # A node of its own, since PyTensor may keep things on it, and those of inner graphs are frozen.
        inputs = [x.clone() if isinstance(x, theirs.Constant) else x.type() for x in node.inputs]
        self.node = theirs.Apply(node.op, inputs, [y.type() for y in node.outputs])
        destroyed = {i for group in node.op.destroy_map.values() for i in group}
        self._conversions = [
            (i, as_scalar if is_scalar(x.type) else copy.deepcopy)
            for i, x in enumerate(inputs)
            if is_scalar(x.type) or i in destroyed
        ]

    def __str__(self) -> str:
        return str(self.node.op)

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [our_type(y.type)() for y in self.node.outputs])

    def infer_shape(self, node: Apply, shapes: object) -> list[tuple[int | None, ...] | None]:
        return [getattr(y.type, "shape", None) for y in self.node.outputs]

    @cached_property
    def _thunk(self) -> tuple[Callable[[], object], list[Cell], list[Cell]]:
        node = self.node
        cells: dict[theirs.Variable, Cell] = {x: [None] for x in (*node.inputs, *node.outputs)}
        only_c = any(kind.__name__.startswith("_NoPython") for kind in type(node.op).__mro__)
        computed = {x: [x.owner is None] for x in cells}
        thunk = node.op.make_thunk(node, cells, computed, [], impl=None if only_c else "py")
        return thunk, [cells[x] for x in node.inputs], [cells[y] for y in node.outputs]

    def perform(self, node: Apply, inputs: Sequence[object], output_storage: list[Cell]) -> None:
        thunk, given, made = self._thunk
        for cell, value in zip(given, inputs, strict=True):
            cell[0] = value
        for i, convert in self._conversions:
            given[i][0] = convert(inputs[i])
        try:
            thunk()
            for y, ours, cell in zip(node.outputs, output_storage, made, strict=True):
                # PyTensor 2 declares a complex matrix's QR factors real. Its own code then answers the call.
                if isinstance(cell[0], np.ndarray) and cell[0].dtype.kind == "c" and "complex" not in y.dtype:
                    raise ValueError(f"{self} declares a result of {y.dtype}, and gives {cell[0].dtype}.")
                ours[0] = cell[0]
        finally:
            for cell in (*given, *made):  # or the op would write its next result into this one
                cell[0] = None


def as_scalar(value: object) -> object:
    return np.asarray(value)[()]
