"""For a call in which a loop takes no steps and could take none, as when its step reads ``row[0]`` of an empty matrix.

The passes move a step's checks and invariant work out of its loop, where they would fail although the program is valid.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tensorfuse.graph.traversal import Graph, rebuild
from tensorfuse.graph.types import Type
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.control import IfElse, Loop, map_bodies
from tensorfuse.ops.primitive import Primitive
from tensorfuse.ops.traits import Trait


@dataclass(frozen=True)
class _NoSteps(Primitive):
    """The first values of a loop's carries, and its empty results. No pass looks inside."""

    name = "no_steps"
    traits = Trait.CARRIES
    loop: Loop

    def types(self, *operands: Variable) -> list[Type]:
        return list(self.loop.types(*operands))

    def compute(self, *operands: Any) -> Any:
        return self.loop.compute(*operands)


def with_loops_in_branches(graph: Graph) -> Graph:
    """Each loop in a branch that is taken only if it has steps, so that whatever is moved out of it stays there."""
    return graph.with_roots(rebuild(graph.roots, rule=_branched))


def _branched(node: Apply) -> list[Variable] | None:
    outputs = map_bodies(node, with_loops_in_branches)
    if not isinstance(node.op, Loop):
        return outputs
    empty = _NoSteps(node.op)(*node.inputs, return_list=True)
    return IfElse()(node.inputs[0] > 0, *(outputs or node.outputs), *empty, return_list=True)
