"""Patterns of primitives that NumPy does faster as one step."""

from __future__ import annotations

from functools import partial

from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.types import INT_DTYPES
from tensorfuse.graph.variable import Apply
from tensorfuse.ops.matching import made, named, scalar
from tensorfuse.plan.fuse import Fused, Fusions, Match, Uses, chains

_CHAIN = range(3, 200)  # how many elementwise nodes are worth running in blocks
_SUM_OF_SQUARES = made("sum", made("sqr", named("x")).private)
_SCALED_PRODUCT = made("matmul", named("a"), named("b")).private * scalar("scale")


def fusions(graph: Graph, in_body: bool, as_written: bool) -> Fusions:
    special = partial(_special, uses := Uses(graph), as_written)
    found = {} if in_body else chains(graph, uses, _CHAIN, special)
    return lambda node: found.get(node) or special(node)


def _special(uses: Uses, as_written: bool, node: Apply) -> Match | None:
    out, name = node.outputs[0], node.op.name
    readers = uses.readers(out)
    if name == "wrap" and readers and node.inputs[0].dtype in INT_DTYPES and out.ndim and not node.op.labels:
        # Indexing checks and wraps by itself.
        if all(user.op.name == "gather" and user.inputs[0] is not out for user in readers):
            return Fused("unchecked", is_view=True), node.inputs[:1]
    if name == "broadcast" and len(readers) == 1 and not node.inputs[0].ndim:
        if readers[0].op.name in ("scatter", "slice_update") and readers[0].inputs[0] is out:
            return Fused("full"), node.inputs
        if readers[0].op.name == "concat" and out.ndim == 1:
            return Fused("full"), node.inputs
    if name == "sum" and not out.ndim and (found := uses.match(_SUM_OF_SQUARES, out)):
        if found["x"].dtype == out.dtype in ("float32", "float64"):
            return Fused("sum_of_squares"), [found["x"]]
    if name == "mul" and out.ndim == 2 and not as_written and (found := uses.match(_SCALED_PRODUCT, out)):
        return Fused("scaled_dot"), [found["a"], found["b"], found["scale"]]
    return None
