"""A ``while`` asks before each step and the graph's loop after it, so its step is a branch. Take the branch outside."""

from __future__ import annotations

from dataclasses import replace

from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.constants import constant
from tensorfuse.ops.control import Cond, Loop, OpenLoop
from tensorfuse.plan.loops.walk import kind, rewrite_loops


def ask_first(graph: Graph) -> Graph:
    return rewrite_loops(graph, lambda old, new: _turned(new))


def negated(x: Variable) -> Variable | None:
    """The boolean of which ``x`` is the opposite."""
    if kind(x.owner) == "invert" and x.dtype == "bool":
        return x.owner.inputs[0]
    is_flip = kind(x.owner) == "xor" and x.dtype == "bool" and isinstance(flip := x.owner.inputs[1], Constant)
    return x.owner.inputs[0] if is_flip and flip.data.all() else None


def _flag(op: Loop) -> int | None:
    """The carry that says whether to go on, if a step that finds it false changes nothing."""
    if not op.until or op.results or op.resizing or op.body.checks:
        return None
    olds, news, going = op.body.inputs[: op.n_carry], op.body.outputs[:-1], negated(op.body.outputs[-1])
    if going is None or going not in news or kind(branch := going.owner) != "cond":
        return None
    idle = branch.op.false
    outer = dict(zip(idle.inputs, branch.inputs[1:], strict=True))
    stays = all(y.owner is branch and outer.get(idle.outputs[y.index]) is x for x, y in zip(olds, news, strict=True))
    return k if stays and not idle.checks and branch.inputs[0] is olds[k := news.index(going)] else None


def _turned(node: Apply) -> list[Variable] | None:
    if (k := _flag(node.op)) is None:
        return None
    operands = [x.type() for x in node.inputs]
    loop = OpenLoop.of(Apply(node.op, operands, [y.type() for y in node.outputs]))
    branch, flag = loop.carries[k].new.owner, loop.carries[k].inner
    outputs, checks = branch.op.true.inline([constant(True, "bool") if x is flag else x for x in branch.inputs[1:]])
    carries = [carry._replace(new=outputs[carry.new.index]) for carry in loop.carries]
    stop = ~carries[k].new
    stop.owner.origin = node.origin
    lasts = replace(loop, carries=carries, checks=checks, stop=stop).close()
    lasts[0].owner.origin = node.origin
    bodies = Graph.cut(operands, lasts), Graph.cut(operands, operands[1 : 1 + len(lasts)])
    return Apply(
        Cond(*bodies), [node.inputs[1 + k], *node.inputs], [y.type() for y in node.outputs], node.origin
    ).outputs
