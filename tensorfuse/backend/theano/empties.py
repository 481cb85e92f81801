"""Which of a region's inputs could hand an empty array to an op that mishandles one."""

from __future__ import annotations

from collections.abc import Iterable

from tensorfuse.backend.theano import linalg, windows
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.control import Loop, size_inputs
from tensorfuse.plan.patterns import made_by, unmarked

_FRAGILE = {"matmul", "softmax", "log_softmax", "gather", "scatter", *linalg.LOWERINGS, *windows.LOWERINGS}


def must_not_be_empty(graph: Graph) -> set[Variable]:
    """The arrays that must have elements, and the sizes that must not be zero, for the engine to be trusted."""
    sizes, needed = set(size_inputs(graph)), _needed(graph, ())
    return {x for i, x in enumerate(graph.inputs) if x in needed and (x.ndim or i in sizes)}


def _needed(graph: Graph, outputs: Iterable[Variable]) -> set[Variable]:
    needed = set(outputs)
    for node in reversed(graph.nodes()):
        wanted = any(x.ndim and x in needed for x in node.outputs)
        for body in node.op.bodies:
            inside = _needed(body, body.outputs if wanted else ())
            needed.update(x for x, inner in zip(node.inputs[1:], body.inputs, strict=True) if inner in inside)
        if isinstance(node.op, Loop):
            needed.add(node.inputs[0])
        elif node.op.name == "concat" and wanted:
            # Padding of no width is common, and empties nothing.
            parts = [x for x in node.inputs if not made_by(unmarked(x), "broadcast")]
            needed.update(parts or node.inputs)
        elif node.op.name in _FRAGILE or wanted and not node.op.bodies:
            offsets = node.op.offsets(node)
            needed.update(x for i, x in enumerate(node.inputs) if i not in offsets)
    return needed
