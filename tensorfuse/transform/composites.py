"""The gradient of a composite, as a composite."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensorfuse.graph.types import NullType
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.composite import Composite
from tensorfuse.ops.constants import uniform_value
from tensorfuse.ops.primitive import PRIMITIVES, Primitive
from tensorfuse.ops.shape import or_zeros
from tensorfuse.ops.user_op import Terms
from tensorfuse.transform.reverse import pull_back, through_decomposition


@dataclass(frozen=True)
class Gradient(Composite):
    """Operands: the ``count`` of ``forward``, then a cotangent for each of its results. Results: those ``wanted``."""

    forward: Composite
    count: int
    wanted: tuple[int, ...]

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.forward.name}_grad"

    def __str__(self) -> str:
        return self.name

    def decompose(self, *operands: Variable) -> list[Variable]:
        given = [None if uniform_value(g) == 0 else g for g in operands[self.count :]]
        terms = through_decomposition(
            self.forward, operands[: self.count], given if any(given) else operands[self.count :]
        )
        return [or_zeros(terms[i], operands[i]) for i in self.wanted]


PRIMITIVES["gradient"] = Gradient


@pull_back.register(Composite)
def _composite_vjp(op: Composite, node: Apply, cotangents: Terms, wanted: Sequence[int]) -> Terms:
    if type(op).vjp is not Primitive.vjp:
        return pull_back.dispatch(Primitive)(op, node, cotangents, wanted)
    terms = list(through_decomposition(op, node.inputs, cotangents))
    flowing = tuple(i for i in wanted if (g := terms[i]) is not None and not isinstance(g.type, NullType))
    if flowing:
        given = map(or_zeros, cotangents, node.outputs)
        for i, g in zip(flowing, Gradient(op, node.nin, flowing)(*node.inputs, *given, return_list=True), strict=True):
            terms[i] = g
    return terms
