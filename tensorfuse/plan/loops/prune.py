"""Drop the results, carries, sequences and constants of a loop that nothing needs."""

from __future__ import annotations

from dataclasses import replace

from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.control import IfElse, Loop, map_bodies
from tensorfuse.plan.loops.walk import on_operands
from tensorfuse.transform.steps import needed, needed_inside


def prune(graph: Graph) -> Graph:
    nodes = graph.nodes()
    if not any(getattr(node.op, "bodies", ()) or isinstance(node.op, IfElse) for node in nodes):
        return graph
    used = needed(graph.roots)
    done: dict[Variable, Variable] = {}
    for node in nodes:
        outputs = [y.index for y in node.outputs if y in used]
        if outputs and isinstance(node.op, Loop):
            done.update(_pruned(node, outputs, [done.get(x, x) for x in node.inputs]))
        elif outputs and isinstance(node.op, IfElse) and len(outputs) < node.nout:
            values = [node.inputs[start + k] for start in (1, 1 + node.nout) for k in outputs]
            fewer = node.op.make_node(*(done.get(x, x) for x in (node.inputs[0], *values)))
            fewer.origin = node.origin
            done.update(zip((node.outputs[k] for k in outputs), fewer.outputs, strict=True))
        elif outputs:
            new = on_operands(node, done)
            done.update(zip(node.outputs, map_bodies(new, prune) or new.outputs, strict=True))
    return graph.with_roots([done.get(root, root) for root in graph.roots])


def _pruned(node: Apply, used: list[int], operands: list[Variable]) -> dict[Variable, Variable]:
    op: Loop = node.op
    inputs, outputs, inside = op.body.inputs, op.body.outputs, needed_inside(op, used)
    carries, sequences, constants = ([i for i in part if inputs[i] in inside] for part in op.split(range(len(inputs))))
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
