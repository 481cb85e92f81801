"""Values whose gradient is given by a graph of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensorfuse.graph.hints import Array
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.types import NullType, Type
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import with_pattern
from tensorfuse.ops.primitive import Primitive, Rewritten
from tensorfuse.ops.shape import or_zeros


@dataclass(frozen=True)
class WithGradient(Primitive):
    """Operands: ``count`` values, which are its results; the inputs that they depend on; and what ``rule`` reads.

    ``rule`` maps those last operands and the results' cotangents to the leading inputs' cotangents. The ``unruled``
    inputs that follow have none, so a gradient by one of them is an error.
    """

    name = "with_gradient"
    surface = True
    rule: Graph
    count: int
    unruled: int = 0

    def types(self, *operands: Variable) -> list[Type]:
        return [y.type for y in operands[: self.count]]

    def compute(self, *values: Array) -> list[Array]:
        return list(values[: self.count])

    def decompose(self, *operands: Variable) -> Rewritten:
        return list(operands[: self.count])

    def differentiable(self, node: Apply) -> Sequence[int]:
        return range(self.count, self.count + len(self.rule.outputs) + self.unruled)

    def vjp(self, node: Apply, *cotangents: Variable | None) -> Sequence[Variable | None]:
        read = node.inputs[self.count + len(self.rule.outputs) + self.unruled :]
        given = [with_pattern(or_zeros(g, y), y.broadcastable) for g, y in zip(cotangents, node.outputs, strict=True)]
        missing = NullType("A function with a rule of its own closes over it. Pass it to that function as an argument.")
        return [*[None] * self.count, *self.rule.inline([*read, *given])[0], *[missing()] * self.unruled]
