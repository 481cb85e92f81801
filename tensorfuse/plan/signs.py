"""Zeros with NumPy's signs, in a graph that reads them. Elsewhere each engine gives whichever is cheaper."""

from __future__ import annotations

from tensorfuse.graph.traversal import Graph, Node
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.control import rewrite_everywhere
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.primitive import has
from tensorfuse.ops.reduce import Cumulative
from tensorfuse.ops.scalars import is_negative, like, with_signed_zeros
from tensorfuse.ops.traits import Trait


def reads_signs(graph: Graph) -> bool:
    return any(has(node, Trait.READS_SIGN) for node in graph.all_nodes())


def with_numpys_zeros(graph: Graph) -> Graph:
    return rewrite_everywhere(_signed, graph) if reads_signs(graph) else graph


def _signed(node: Node) -> Variable | None:
    name = getattr(node.op, "name", None)
    if name == "cast" and (node.inputs[0].dtype, node.out.dtype) == ("float16", "float32"):
        return cast(cast(node.inputs[0], "float64"), "float32")  # PyTorch's direct cast makes a NaN positive
    if name not in ("sum", "matmul", "sgn", "mod", "cumsum") or (y := node.out).dtype not in FLOAT_DTYPES:
        return None
    if name == "mod":
        negative = node.inputs[1] < 0
    elif name == "cumsum":  # while every term has been -0.0
        (x,) = node.inputs
        negative = E.eq(Cumulative("cumsum", node.op.axis)(cast(E.neq(x, 0) | ~is_negative(x), "int64")), 0)
    else:
        return y + like(0.0, y)
    return with_signed_zeros(y, negative)
