"""When two graphs are the same: equal numbers within a process, and a digest between processes."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable

import numpy as np

from tensorfuse.graph.op import Op
from tensorfuse.graph.traversal import Graph, toposort
from tensorfuse.graph.variable import Constant, Variable


def identity(x: Variable) -> Hashable:
    """Equal for constants of one type and value; any other variable is only itself."""
    if not isinstance(x, Constant) or not isinstance(x.data, np.ndarray):
        return x
    data = x.data.tobytes()
    return x.type, x.data.shape, data if len(data) <= 512 else hashlib.sha256(data).digest()


class Numbering:
    """Gives equal numbers to expressions that are built alike from equal leaves."""

    def __init__(self) -> None:
        self.table: dict[Hashable, int] = {}
        self._bodies: dict[Graph, int] = {}

    def intern(self, key: Hashable) -> int:
        return self.table.setdefault(key, len(self.table))

    def graph(self, graph: Graph, leaves: Iterable[Hashable]) -> dict[Variable, int]:
        """The number of each variable, if the inputs stand for ``leaves``."""
        numbers = {x: self.intern((key, x.type)) for x, key in zip(graph.inputs, leaves, strict=True)}
        nodes = toposort(graph.roots, numbers)
        for x in (*graph.roots, *(x for node in nodes for x in node.inputs)):
            if x.owner is None and x not in numbers:
                numbers[x] = self.intern(identity(x))
        for node in nodes:
            number = self.intern((self._op(node.op), *(numbers[x] for x in node.inputs)))
            numbers.update((y, self.intern((number, y.index, y.type))) for y in node.outputs if y not in numbers)
        return numbers

    def _op(self, op: Op) -> Hashable:
        if not getattr(op, "bodies", ()):
            return op if isinstance(op, Hashable) else id(op)
        parts = [type(op), *(self.body(x) if isinstance(x, Graph) else x for x in vars(op).values())]
        return tuple[object, ...](parts)

    def body(self, body: Graph) -> int:
        """One number for a closed graph."""
        if body not in self._bodies:
            numbers = self.graph(body, (("input", i) for i in range(len(body.inputs))))
            self._bodies[body] = self.intern(
                (tuple(x.type for x in body.inputs), len(body.checks), *map(numbers.get, body.roots))
            )
        return self._bodies[body]


def fingerprint(graph: Graph) -> str:
    """A digest of all that decides a graph of primitives, every element of its constants included."""
    numbering = Numbering()
    numbering.body(graph)
    return hashlib.sha256(repr(list(numbering.table)).encode()).hexdigest()
