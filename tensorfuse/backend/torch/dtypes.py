"""Fill the gaps in PyTorch's dtypes: a node is computed in a wider one, and its result is cast back."""

from __future__ import annotations

from dataclasses import replace

from tensorfuse.graph.traversal import Graph, rebuild
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.constants import constant
from tensorfuse.ops.control import map_bodies
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.reduce import Reduce

_UNSIGNED = ("uint16", "uint32", "uint64")  # PyTorch stores, views and casts these, and little else
_ANY_DTYPE = ("cast", "copy", "dimshuffle", "rebroadcast", "reshape", "broadcast", "slice", "loop", "cond")
_NO_BOOL = ("abs", "sqr", "pow", "int_div", "mod", "argmax", "cumsum", "cumprod", "sort", "argsort")
_NO_HALF = {"erfcx", "erfcinv", "tri_gamma", "polygamma", "gammainc", "gammaincc", "complex", "matmul", "iv"}
_NO_HALF |= {"conv", "conv_input_grad", "conv_filter_grad", "sum_pool", "sum_pool_grad"}
_ORDERING = ("lt", "le", "gt", "ge", "maximum", "minimum", "max", "min", "argmax", "sort", "argsort")


def with_usable_dtypes(graph: Graph) -> Graph:
    return graph.with_roots(rebuild(graph.roots, rule=lambda node: map_bodies(node, with_usable_dtypes) or _wide(node)))


def _stand_in(name: str, dtype: str) -> str:
    if dtype in _UNSIGNED or dtype == "bool" and name in _NO_BOOL:
        return "int64"
    if dtype == "float16" and name in _NO_HALF or dtype == "bool" and name == "matmul":
        return "float32"
    return dtype


def _wide(node: Apply) -> Variable | None:
    op, name = node.op, node.op.name
    if name in _ANY_DTYPE or all(_stand_in(name, x.dtype) == x.dtype for x in (*node.inputs, *node.outputs)):
        return None
    operands, dtype = node.inputs, node.out.dtype
    if isinstance(op, Reduce):
        operands = [cast(operands[0], dtype)]
        op = replace(op, dtype=_stand_in(name, dtype), acc_dtype=_stand_in(name, dtype))
    was_uint64 = operands[0].dtype == "uint64"
    operands = [cast(x, _stand_in(name, x.dtype)) for x in operands]
    if was_uint64 and name in ("abs", "sgn"):
        return cast(operands[0] if name == "abs" else E.neq(operands[0], 0), dtype)
    if was_uint64 and name in _ORDERING:
        # With the top bit flipped, the signed order is the unsigned one.
        top = constant(-(2**63), "int64")
        result = op(*(E.xor(x, top) for x in operands))
        return cast(E.xor(result, top) if dtype == "uint64" else result, dtype)
    return cast(op(*operands), dtype)
