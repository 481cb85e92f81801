"""Write an MXNet symbol as JSON. That mixes its classic and NumPy ops freely, and reaches its gradient kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from tensorfuse.backend.mxnet.runtime import CODES, HELD_AS, require_addressable

Shape = tuple[int, ...]

# A cached graph is differentiated when it is made, though we never run that part. These ops have no gradient.
_OPAQUE = ("_slice_assign", "_npi_bitwise", "_npi_solve", "_backward_gather_nd")
# From eight readers of a value, it sums their gradients in a way that can put a cycle in that graph.
_MAX_READERS = 6


@dataclass(eq=False)
class Node:
    op: str  # "null" for an input
    inputs: Sequence[Symbol]
    attributes: dict[str, str]
    forward: Node | None = None  # runs first; a gradient kernel learns its shapes from it
    body: dict[str, Any] | None = None


@dataclass(frozen=True, eq=False)
class Symbol:
    """An output of a node, with a static shape of rank 1 or more. An empty array has no node.

    ``dtype`` is the engine's. A boolean is a 0 or a 1 in whichever dtype it came in.
    """

    node: Node | None
    shape: Shape
    dtype: str
    index: int = 0
    #: A constant's value, if it is one number throughout.
    number: Any = field(default=None, compare=False)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def made_by(self, op: str) -> Symbol | None:
        """The first operand, if this is the result of ``op``."""
        return self.node.inputs[0] if self.node is not None and self.node.op == op else None


class Builder:
    """Makes each distinct node once."""

    def __init__(self) -> None:
        self.constants: dict[Node, np.ndarray] = {}
        self._made: dict[Any, Any] = {}

    def input(self, shape: Shape, dtype: str) -> Symbol:
        shape, dtype = shape or (1,), HELD_AS[dtype]
        attributes = {"__shape__": str(shape), "__dtype__": str(CODES[dtype])}
        return Symbol(Node("null", (), attributes) if prod(shape) else None, shape, dtype)

    def array(self, data: np.ndarray) -> Symbol:
        """A constant. It is an input too, because MXNet reads the numbers in a symbol's text inexactly."""
        key = (data.dtype, data.shape, data.tobytes() if data.size <= 64 else id(data))
        if key not in self._made:
            x = self.input(data.shape, data.dtype.name)
            if x.node is not None:
                self.constants[x.node] = data
            self._made[key] = Symbol(x.node, x.shape, x.dtype, number=data.item() if data.size == 1 else None)
        return self._made[key]

    def number(self, value: Any, dtype: str) -> Symbol:
        return self.array(np.array(value, dtype))

    def node(self, op: str, inputs: Sequence[Symbol], forward: Node | None = None, **attributes: Any) -> Node:
        text = {name: str(value) for name, value in attributes.items()}
        key = (op, forward, *[(x.node, x.index) for x in inputs], *text.items())
        return self._made.setdefault(key, Node(op, inputs, text, forward))

    def output(self, node: Node, index: int, shape: Sequence[int], dtype: str) -> Symbol:
        require_addressable(shape)
        x = Symbol(node, tuple(shape), dtype, index)
        return self.apply("BlockGrad", [x]) if node.op.startswith(_OPAQUE) else x

    def apply(self, op: str, inputs: Sequence[Symbol], to: Sequence[int] | None = None, **attributes: Any) -> Symbol:
        """An op whose result has the shape ``to``. Unless told otherwise, it is like the first operand."""
        dtype = attributes.get("dtype") or inputs[0].dtype
        return self.output(self.node(op, inputs, **attributes), 0, inputs[0].shape if to is None else to, dtype)


def ordered(heads: Sequence[Any]) -> list[Node]:
    """The nodes that ``heads`` need, in the order in which MXNet visits them, which is that of a symbol's inputs."""
    found: dict[Node, None] = {}
    stack: list[tuple[Any, bool]] = [(node, False) for node in reversed(heads)]
    while stack:
        node, ready = stack.pop()
        if ready:
            found[node] = None
        elif node not in found:
            needs = [x.node for x in node.inputs] + ([node.forward] if node.forward else [])
            stack += [(node, True), *((other, False) for other in reversed(needs))]
    return list(found)


def as_json(heads: Sequence[Symbol]) -> tuple[dict[str, Any], list[Node]]:
    """The symbol that computes ``heads``, each in an array of its own; and its inputs, in MXNet's order."""
    entries: dict[tuple[Any, int], None] = {}
    for x in heads:
        shared = x.node is None or x.node.op == "null" or (x.node, x.index) in entries
        entries[(Node("_copy", [x], {}), 0) if shared else (x.node, x.index)] = None
    nodes: list[dict[str, Any]] = []
    numbers: dict[Any, int] = {}
    sources: dict[tuple[int, int], tuple[list[int], int]] = {}  # where a value is read from, and how often it has been

    def add(op: str, inputs: list[list[int]], **more: Any) -> int:
        nodes.append({"op": op, "name": f"n{len(nodes)}", "inputs": inputs, **more})
        return len(nodes) - 1

    def read(x: Symbol) -> list[int]:
        key = numbers[x.node], x.index
        source, count = sources.get(key, ([*key, 0], 0))
        if count == _MAX_READERS:
            source, count = [add("BlockGrad", [[*key, 0]]), 0, 0], 0
        sources[key] = source, count + 1
        return source

    for node in ordered([node for node, _ in entries]):
        more: dict[str, Any] = {"control_deps": [numbers[node.forward]]} if node.forward else {}
        more |= {"subgraphs": [node.body]} if node.body else {}
        numbers[node] = add(node.op, list(map(read, node.inputs)), attrs=node.attributes, **more)
    inputs = [node for node in numbers if node.op == "null"]
    symbol = {
        "nodes": nodes,
        "arg_nodes": [numbers[node] for node in inputs],
        "heads": [[numbers[node], index, 0] for node, index in entries],
        "attrs": {"mxnet_version": ["int", 10901]},
    }
    return symbol, inputs
