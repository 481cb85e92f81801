"""For engines that cannot raise in compiled code: checks as one flag, which also holds the updates back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from tensorfuse.graph.traversal import Graph, rebuild
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.constants import constant, tensor_type
from tensorfuse.ops.control import Cond, Loop
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.index import Gather, Scatter, Slice
from tensorfuse.plan.memory import partial_writes


def has_checks(graph: Graph) -> bool:
    return bool(graph.checks) or any(body.checks for node in graph.all_nodes() for body in node.op.bodies)


def with_flag(graph: Graph, writes: Mapping[int, int] | None = None) -> Graph:
    """``graph`` with no checks, in its bodies either, and a last output that says whether they all held.

    If they did not, output ``k`` of ``writes`` equals input ``writes[k]``.
    """
    flags: list[Variable] = []

    def rule(node: Apply) -> list[Variable] | None:
        if not any(has_checks(body) for body in node.op.bodies):
            return None
        outputs, flag = _loop_with_flag(node) if isinstance(node.op, Loop) else _cond_with_flag(node)
        flags.append(flag)
        return outputs

    graph = graph.with_roots(rebuild(graph.roots, rule=rule))
    valid = reduce(E.and_, conditions) if (conditions := [*graph.checks, *flags]) else constant(True, "bool")
    outputs = list(graph.outputs)
    for k, i in (writes or {}).items():
        outputs[k] = _held_back(outputs[k], graph.inputs[i], valid)
    return Graph(graph.inputs, [*outputs, valid])


def _held_back(new: Variable, old: Variable, valid: Variable) -> Variable:
    """A select over a whole table would cost more than the update, so a partial write writes nothing instead."""
    if not (writes := partial_writes(new, base := old)):
        return new if new is old else E.switch(valid, new, old)
    for node in writes:
        op, (_, part, *where) = node.op, node.inputs
        read = Gather() if isinstance(op, Scatter) else Slice(op.axes, op.steps)
        part = E.switch(valid, part, constant(0, part.dtype) if op.mode == "add" else read(old, *where))
        base = op(base, part, *where)
    return base


def _loop_with_flag(node: Apply) -> tuple[list[Variable], Variable]:
    op: Loop = node.op
    body, so_far = with_flag(op.body), tensor_type("bool", ())()
    *outputs, valid = body.outputs
    if op.until:
        outputs[-1] = outputs[-1] | ~valid  # on made-up values it might never stop
    wider = replace(op, body=Graph([so_far, *body.inputs], [so_far & valid, *outputs]), n_carry=op.n_carry + 1)
    flag, *results = wider(node.inputs[0], constant(True, "bool"), *node.inputs[1:], return_list=True)
    return results, flag


def _cond_with_flag(node: Apply) -> tuple[list[Variable], Variable]:
    op: Cond = node.op
    *results, flag = replace(op, true=with_flag(op.true), false=with_flag(op.false))(*node.inputs, return_list=True)
    return results, flag
