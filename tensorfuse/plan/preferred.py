"""Run a loop once, where its gradient has made a copy of it that also keeps a log."""

from __future__ import annotations

from tensorfuse.graph.traversal import Graph, toposort
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.control import Prefer, map_bodies
from tensorfuse.ops.primitive import Rewritten
from tensorfuse.transform.steps import with_copies


def with_preferred(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Prefer) for node in graph.all_nodes()):
        return graph
    nodes, better = graph.nodes(), dict[Variable, Variable]()
    for node in nodes:
        if isinstance(node.op, Prefer):
            half = node.nin // 2
            copies, originals = node.inputs[1 : 1 + half], node.inputs[1 + half :]
            above = set(toposort(copies))
            for new, old in zip(copies, originals, strict=True):
                if old.owner is not None and old.owner not in above and old.type == new.type:
                    better.setdefault(old, new)

    def rule(node: Apply) -> Rewritten:
        return node.inputs[0] if isinstance(node.op, Prefer) else map_bodies(node, with_preferred)

    return graph.with_roots(with_copies(graph.roots, better, rule))
