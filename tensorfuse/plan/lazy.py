"""Turn each ``ifelse`` into a ``Cond`` that holds the work that only its branches need."""

from __future__ import annotations

from tensorfuse.graph.traversal import Graph, frontier
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.control import Cond, IfElse, map_bodies

MAX_NESTING = 60

_Needs = frozenset[tuple[Variable, bool]]


def make_lazy(graph: Graph, depth: int = 0) -> Graph:
    if depth > MAX_NESTING:
        raise ValueError(
            f"Loops and ifelse branches are nested more than {MAX_NESTING} deep. Flatten some, or use switch."
        )
    nodes = graph.nodes()
    if not any(isinstance(node.op, IfElse) or getattr(node.op, "bodies", ()) for node in nodes):
        return graph
    needs = _needs(graph, nodes)
    inside = {output for node in nodes if needs[node] for output in node.outputs}
    done: dict[Variable, Variable] = {}
    for node in nodes:
        if needs[node]:
            continue
        if isinstance(node.op, IfElse):
            condition, *values = node.inputs
            operands, half = frontier(values, inside), len(node.outputs)
            true, false = [make_lazy(Graph.cut(operands, part), depth + 1) for part in (values[:half], values[half:])]
            outputs = Cond(true, false)(*(done.get(item, item) for item in (condition, *operands)), return_list=True)
            outputs[0].owner.origin = node.origin
        else:
            new = node.clone_with_new_inputs([done.get(item, item) for item in node.inputs])
            outputs = map_bodies(new, lambda body: make_lazy(body, depth + 1)) or new.outputs
        done.update(zip(node.outputs, outputs, strict=True))
    return graph.with_roots([done.get(root, root) for root in graph.roots])


def _needs(graph: Graph, nodes: list[Apply]) -> dict[Apply, _Needs]:
    """For each node, the outcomes of conditions that all its uses have in common."""
    needs: dict[Apply, _Needs] = {root.owner: frozenset() for root in graph.roots if root.owner}
    for node in reversed(nodes):
        for i, item in enumerate(node.inputs):
            if item.owner is not None:
                need = needs[node]
                if i and isinstance(node.op, IfElse):
                    need = need | {(node.inputs[0], i <= len(node.outputs))}
                needs[item.owner] = needs[item.owner] & need if item.owner in needs else need
    return needs
