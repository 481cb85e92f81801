"""Values whose gradient is given by a rule of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tensorfuse.graph.hints import Array
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.types import NullType, Type
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import with_pattern
from tensorfuse.ops.primitive import Primitive, Rewritten
from tensorfuse.ops.shape import or_zeros
from tensorfuse.ops.traits import Trait

_CLOSED_OVER = NullType("A function with a rule of its own closes over it. Pass it to that function as an argument.")


class Derivatives(Protocol):
    """Rules in Theano's form, as an ``OpFromGraph`` has. Each is built when it is needed, so it may use its own op."""

    def connection_pattern(self, node: Apply) -> list[list[bool]]: ...

    def L_op(  # noqa: N802
        self, inputs: list[Variable], outputs: list[Variable], output_grads: list[Variable]
    ) -> Sequence[Variable | None]: ...

    def R_op(self, inputs: list[Variable], eval_points: list[Variable]) -> Sequence[Variable | None]: ...  # noqa: N802


@dataclass(frozen=True)
class WithGradient(Primitive):
    """Operands: ``count`` values, which are its results; the inputs that they depend on; and what ``rule`` reads.

    A ``rule`` that is a graph maps those last operands and the results' cotangents to the leading inputs' cotangents.
    The ``unruled`` inputs that follow have none, so a gradient by one of them is an error.
    """

    name = "with_gradient"
    traits = Trait.CARRIES
    surface = True
    rule: Graph | Derivatives
    count: int
    unruled: int = 0

    def types(self, *operands: Variable) -> list[Type]:
        return [y.type for y in operands[: self.count]]

    def compute(self, *values: Array) -> list[Array]:
        return list(values[: self.count])

    def decompose(self, *operands: Variable) -> Rewritten:
        return list(operands[: self.count])

    def differentiable(self, node: Apply) -> Sequence[int]:
        if isinstance(self.rule, Graph):
            return range(self.count, self.count + len(self.rule.outputs) + self.unruled)
        return range(self.count, len(node.inputs))

    def connected(self, node: Apply, outputs: Sequence[int]) -> Sequence[int]:
        if isinstance(self.rule, Graph):
            return self.differentiable(node)
        rows = enumerate(self.rule.connection_pattern(node), self.count)
        return [i for i, row in rows if any(row[k] for k in outputs)]

    def vjp(self, node: Apply, *cotangents: Variable | None) -> Sequence[Variable | None]:
        given = [or_zeros(g, y) for g, y in zip(cotangents, node.outputs, strict=True)]
        inputs = node.inputs[self.count :]
        terms: Sequence[Variable | None]
        if isinstance(self.rule, Graph):
            given = [with_pattern(g, y.broadcastable) for g, y in zip(given, node.outputs, strict=True)]
            read = inputs[len(self.rule.outputs) + self.unruled :]
            terms = self.rule.inline([*read, *given])[0] + [_CLOSED_OVER()] * self.unruled
        else:
            terms = self.rule.L_op(inputs, list(node.outputs), given)
            for x, g in zip(inputs, terms, strict=True):
                if (ndim := getattr(g, "ndim", x.ndim)) != x.ndim:
                    raise ValueError(f"The gradient of {self.rule} by {x} must have {x.ndim} axes; got {ndim}.")
        return [*[None] * self.count, *terms]

    def jvp(self, node: Apply, tangents: Sequence[Variable | None]) -> Sequence[Variable | None] | None:
        if isinstance(self.rule, Graph):
            return None
        inputs = node.inputs[self.count :]
        return self.rule.R_op(inputs, list(map(or_zeros, tangents[self.count :], inputs)))
