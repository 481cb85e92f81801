"""Drop the results, carries, sequences and constants of a loop that nothing needs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.control import Loop, map_bodies
from tensorfuse.plan.loops.walk import on_operands


def _needed(op: Loop, outputs: Iterable[int]) -> set[Variable]:
    """The variables of the body that these outputs need."""
    body = op.body
    # A carry's last value is its first one after no steps.
    roots = [body.inputs[k] if k < op.n_carry else body.outputs[k] for k in outputs]
    roots += [*body.checks, *body.outputs[len(body.outputs) - op.until :]]
    return op.reached(roots, lambda x: _operands(x.owner, [x.index]))


def _operands(node: Apply, outputs: Iterable[int]) -> list[Variable]:
    if not isinstance(node.op, Loop):
        return node.inputs
    needed = _needed(node.op, outputs)
    return [
        node.inputs[0],
        *(x for x, inner in zip(node.inputs[1:], node.op.body.inputs, strict=True) if inner in needed),
    ]


def prune(graph: Graph) -> Graph:
    nodes = graph.nodes()
    if not any(getattr(node.op, "bodies", ()) for node in nodes):
        return graph
    used = set(graph.roots)
    for node in reversed(nodes):
        if outputs := [y.index for y in node.outputs if y in used]:
            used.update(_operands(node, outputs))
    done: dict[Variable, Variable] = {}
    for node in nodes:
        outputs = [y.index for y in node.outputs if y in used]
        if outputs and isinstance(node.op, Loop):
            done.update(_pruned(node, outputs, [done.get(x, x) for x in node.inputs]))
        elif outputs:
            new = on_operands(node, done)
            done.update(zip(node.outputs, map_bodies(new, prune) or new.outputs, strict=True))
    return graph.with_roots([done.get(root, root) for root in graph.roots])


def _pruned(node: Apply, used: list[int], operands: list[Variable]) -> dict[Variable, Variable]:
    op: Loop = node.op
    inputs, outputs, needed = op.body.inputs, op.body.outputs, _needed(op, used)
    carries, sequences, constants = ([i for i in part if inputs[i] in needed] for part in op.split(range(len(inputs))))
    results = list(dict.fromkeys(outputs[k] for k in used if k >= op.n_carry))
    kept = [*carries, *sequences, *constants]
    roots = [*(outputs[i] for i in carries), *results, *outputs[len(node.outputs) :]]
    body = prune(Graph([inputs[i] for i in kept], roots, op.body.checks))
    resizing = tuple(k for k, i in enumerate(carries) if i in op.resizing)
    smaller = replace(op, body=body, n_carry=len(carries), n_seq=len(sequences), resizing=resizing)
    new = smaller.make_node(operands[0], *(operands[1 + i] for i in kept))
    new.origin = node.origin
    finals, stacks = (
        dict(zip(carries, new.outputs, strict=False)),
        dict(zip(results, new.outputs[len(carries) :], strict=True)),
    )
    found = {node.outputs[k]: finals[k] if k < op.n_carry else stacks[outputs[k]] for k in used}
    for old, y in found.items():
        y.name = old.name
    return found
