"""Fences against a compiler's shortcuts in float arithmetic, wherever they could change more than the last digit.

A fence is a select that changes no value. The compiler cannot see through it, and it still fuses with its neighbours.
"""

from __future__ import annotations

from functools import cache, partial

import numpy as np

from tensorfuse.graph.traversal import Graph, Node
from tensorfuse.graph.types import DISCRETE_DTYPES, FLOAT_DTYPES, INTEGER_DTYPES
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops.constants import constant, uniform_value
from tensorfuse.ops.control import Loop, map_bodies
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.primitive import has, operands_of
from tensorfuse.ops.traits import Trait
from tensorfuse.plan.patterns import is_zero

#: IEEE rounds these exactly, so every engine can give the same bits; a fused or regrouped form does not.
_PRODUCTS = ("mul", "sqr", "true_div", "inv", "sqrt")
_ROUNDING = ("floor", "ceil", "trunc", "rint", "int_div", "mod")
#: For a primitive, those that a compiler merges into it by an identity that fails where a value overflows.
_MERGED = {
    "log": ("exp", "pow"),
    "pow": ("exp", "pow"),
    "sqrt": ("sqr",),
    "inv": ("true_div", "inv", "exp", "pow"),
    "true_div": ("true_div", "inv"),
}


def with_fences(graph: Graph, as_written: bool = False) -> Graph:
    """With ``as_written``, every product and quotient is rounded by itself, as NumPy's are."""
    if as_written:
        return _fenced({y for node in graph.all_nodes() for y in node.outputs if y.dtype in FLOAT_DTYPES}, graph)
    return _fenced(deciding_values(graph), graph)


def deciding_values(graph: Graph) -> set[Variable]:
    _add_deciding(graph, found := set[Variable]())
    return found


def _add_deciding(graph: Graph, found: set[Variable]) -> None:
    """Add the values whose last digit can change a result by a whole step, or make it NaN."""
    for node in reversed(graph.nodes()):
        name, wanted = node.op.name, node.outputs[0] in found
        for body in node.op.bodies:
            found.update(inner for inner, outer in zip(body.outputs, node.outputs, strict=False) if outer in found)
            _add_deciding(body, found)
            if isinstance(node.op, Loop) and not found.isdisjoint(body.inputs[: node.op.n_carry]):
                found.update(body.outputs[: node.op.n_carry])
                _add_deciding(body, found)
            found.update(outer for inner, outer in zip(body.inputs, node.inputs[1:], strict=True) if inner in found)
        if (
            has(node, Trait.DECIDES)
            or name in ("argmax", "argsort")
            or (name == "cast" and node.out.dtype in DISCRETE_DTYPES)
            or (name in ("sqrt", "log") and operands_of(node.inputs[0], "sub"))
            or (wanted and (name in _PRODUCTS or has(node, Trait.KEEPS_ERROR | Trait.COPIES)))
        ):
            found.update(x for x in node.inputs if x.dtype in FLOAT_DTYPES)


def _fenced(deciding: set[Variable], graph: Graph) -> Graph:
    done: dict[Variable, Variable] = {}
    fence = cache(_fence)
    for old in graph.nodes():
        name, operands = old.op.name, [done.get(x, x) for x in old.inputs]
        exact = name in _PRODUCTS and old.out in deciding
        if not old.op.bodies and old.outputs[0].dtype in FLOAT_DTYPES:
            operands = [fence(x) if _would_merge(old, operands, x) else x for x in operands]
            if name == "true_div" and (exact or _has_no_reciprocal(operands[1])):
                # A divisor that seems to depend on the dividend is not inverted once for all: 49 / 49 stays 1.
                operands[1] = E.switch(E.neq(operands[0], operands[0]), *operands)
        if name in ("add", "sub") and old.out.dtype not in DISCRETE_DTYPES:
            operands = _with_hidden_zero(operands)
        if name == "add" and old.out in deciding:  # or it would scatter onto the other term
            operands = [fence(x) if operands_of(x, "scatter") else x for x in operands]
        node = old if operands == old.inputs else old.clone_with_new_inputs(operands)
        # Nothing fuses with a quotient whose divisor is hidden, and a fence would make XLA store it.
        fenced = exact and name != "true_div"
        results = [fence(node.out)] if fenced else map_bodies(node, partial(_fenced, deciding)) or node.outputs
        done.update(zip(old.outputs, results, strict=True))
    return graph.with_roots([done.get(x, x) for x in graph.roots])


def _fence(x: Variable) -> Variable:
    return E.switch(E.neq(x, x), constant(np.nan, x.dtype), x)


def _with_hidden_zero(operands: list[Variable]) -> list[Variable]:
    """A compiler drops a term that it knows to be zero, though adding 0.0 makes -0.0 positive."""
    for k, zero in enumerate(operands):
        if is_zero(zero) or uniform_value(zero) == 0:
            other = operands[1 - k]
            hidden = E.switch(E.neq(other, other), other, zero)
            return [hidden if x is zero else x for x in operands]
    return operands


def _would_merge(node: Node, operands: list[Variable], x: Variable) -> bool:
    """Whether the node and the one that makes its operand ``x`` would be regrouped."""
    name, inner = node.op.name, x.owner
    if inner is None:
        return False
    if inner.op.name in _MERGED.get(name, ()):
        return True
    if name == "true_div" and x is operands[1] and inner.op.name in ("exp", "pow"):
        return True
    if name == "mul" and all(operands_of(y, "exp") for y in operands):
        return True
    # Two scalings become one, and so do two constant offsets.
    if name in ("mul", "true_div") and inner.op.name in ("mul", "true_div"):
        return all(any(_is_uniform(y, x) for y in group) for group in (operands, inner.inputs))
    if name in ("add", "sub") and inner.op.name in ("add", "sub"):
        return all(any(isinstance(y, Constant) for y in group) for group in (operands, inner.inputs))
    return False


def _is_uniform(factor: Variable, x: Variable) -> bool:
    return isinstance(factor, Constant) or factor.ndim < x.ndim


def _has_no_reciprocal(x: Variable) -> bool:
    """It would be subnormal, and such numbers are flushed to zero."""
    return isinstance(x, Constant) and bool((abs(x.data) > 1 / np.finfo(x.dtype).tiny).any())


def rounds_inexact_values(graph: Graph) -> bool:
    """Whether a whole number comes from a value whose last digit differs between compilers, fences or not."""
    nodes = graph.all_nodes()
    steps = [n for n in nodes if n.op.name in _ROUNDING or n.op.name == "cast" and n.out.dtype in INTEGER_DTYPES]
    stack, seen = [x for node in steps for x in node.inputs], set()
    while stack:
        if (x := stack.pop()).dtype in FLOAT_DTYPES and x.owner is not None and x not in seen:
            seen.add(x)
            if not (x.owner.op.name in _PRODUCTS or has(x.owner, Trait.KEEPS_ERROR | Trait.COPIES | Trait.DECIDES)):
                return True
            stack += x.owner.inputs
    return False
