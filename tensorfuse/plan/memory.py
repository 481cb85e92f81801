"""Which variables may share memory."""

from __future__ import annotations

from collections.abc import Iterable

from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.control import Loop
from tensorfuse.ops.index import Scatter, SliceUpdate
from tensorfuse.ops.primitive import Primitive, has, is_tensor
from tensorfuse.ops.shape import Copy
from tensorfuse.ops.traits import Trait


class Aliases:
    """``aliases[x]``: the variables whose memory ``x`` may be a view of; just ``x`` if it has its own."""

    def __init__(self, nodes: Iterable[Apply]) -> None:
        self._roots: dict[Variable, frozenset[Variable]] = {}
        for node in nodes:
            op = node.op
            if isinstance(op, Primitive) and op.view:
                self._roots[node.outputs[0]] = self[node.inputs[0]]
            elif not isinstance(op, Primitive) or op.bodies:
                passed_on = node.outputs[: op.n_carry] if isinstance(op, Loop) else node.outputs
                roots = frozenset(passed_on).union(*(self[x] for x in node.inputs))
                self._roots.update(dict.fromkeys(passed_on, roots))

    def __getitem__(self, x: Variable) -> frozenset[Variable]:
        return self._roots.get(x) or frozenset((x,))

    def owns(self, x: Variable) -> bool:
        return x.owner is not None and x not in self._roots


def whole(x: Variable) -> Variable:
    """The variable whose every element ``x`` shows exactly once."""
    while has(x.owner, Trait.WHOLE):
        x = x.owner.inputs[0]
    return x


def with_own_outputs(graph: Graph) -> Graph:
    """Copy each output that could share memory with an input, a constant, a larger array or another output."""
    aliases = Aliases(graph.nodes())
    taken: set[Variable] = set()
    outputs = []
    for output in graph.outputs:
        base = whole(output)
        fresh = aliases.owns(base) and base not in taken
        taken.add(base)
        outputs.append(output if fresh or not is_tensor(output) else Copy()(output))
    return Graph(graph.inputs, outputs, graph.checks)


def partial_writes(new: Variable, old: Variable) -> list[Apply]:
    """The nodes that make ``new`` by changing parts of ``old``, first to last; none if it is made in another way."""
    chain = []
    while new.owner is not None and isinstance(new.owner.op, (Scatter, SliceUpdate)):
        chain.append(new.owner)
        new = new.owner.inputs[0]
    return chain[::-1] if new is old else []
