"""A checker of graphs, for tests of rewrites."""

from __future__ import annotations

from tensorfuse.graph.traversal import Graph, inputs
from tensorfuse.graph.types import TensorType
from tensorfuse.graph.variable import Constant


def check_graph(graph: Graph) -> None:
    """Raise AssertionError unless the graph and its bodies are closed, and each node has its rule's dtype and rank."""
    declared = set(graph.inputs)
    assert len(declared) == len(graph.inputs), "an input is listed twice"
    assert all(x.owner is None for x in declared), "an input is not a leaf"
    free = [x for x in inputs(graph.roots) if x not in declared and not isinstance(x, Constant)]
    assert not free, f"{free} are used, but are not inputs"
    assert all(x.type == TensorType("bool", ()) for x in graph.checks), "a check is not a boolean scalar"
    for node in graph.nodes():
        assert all(x.owner is node and x.index == i for i, x in enumerate(node.outputs)), f"{node} lost an output"
        if hasattr(node.op, "types"):
            expected = node.op.types(*node.inputs)
            for x, kind in zip(node.outputs, expected if isinstance(expected, list) else [expected], strict=True):
                if isinstance(kind, TensorType):
                    assert (x.dtype, x.ndim) == (kind.dtype, kind.ndim), f"{node} is typed {x.type}, not {kind}"
        for body in getattr(node.op, "bodies", ()):
            check_graph(body)
