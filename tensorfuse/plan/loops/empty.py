"""An inner loop whose length changes with the outer step may take no steps, as ``range(i + 1, n)`` does in the last.

What has been moved out of it, such as the check of ``a[i + 1]``, must then not fail.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from tensorfuse.graph.traversal import Graph, dependents
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.constants import constant, tensor_type
from tensorfuse.ops.control import FOR_EVER, Carry, IfElse, Loop, map_bodies
from tensorfuse.plan.loops.walk import Step, rewrite


def skip_empty_loops(graph: Graph, changing: Collection[Variable] = (), fixed_sizes: bool = False) -> Graph:
    """Put each such loop in a branch. ``make_lazy`` then moves there whatever only the loop needs.

    For an engine with ``fixed_sizes`` the loop also counts its own steps, so that their number is no size.
    """
    nodes = graph.nodes()
    if not any(isinstance(node.op, Loop) for node in nodes):
        return graph
    varying = dependents(nodes, changing)

    def change(old: Apply, new: Apply) -> list[Variable] | None:
        if not isinstance(op := old.op, Loop):
            return None
        operands = zip(op.body.inputs, old.inputs[1:], strict=True)
        inner = [x for k, (x, outer) in enumerate(operands) if k < op.n_carry + op.n_seq or outer in varying]
        outputs = map_bodies(new, lambda body: skip_empty_loops(body, inner, fixed_sizes)) or new.outputs
        if op.results or op.resizing or old.inputs[0] not in varying:
            return outputs
        if fixed_sizes and not op.n_seq:
            outputs = _counting(outputs[0].owner)
        firsts = new.inputs[1 : 1 + op.n_carry]
        taken: list[Variable] = IfElse()(new.inputs[0] > 0, *outputs, *firsts, return_list=True)
        taken[0].owner.origin = taken[0].owner.inputs[0].owner.origin = old.origin
        return taken

    return rewrite(graph, change)


def _counting(node: Apply) -> list[Variable]:
    """The same loop, of at least one step, as one that says when to stop."""
    step, taken = Step(node), tensor_type("int64", ())()
    loop, counter = step.loop, Carry(constant(0, "int64"), taken, taken + constant(1, "int64"))
    is_last = counter.new >= node.inputs[0]
    stop = is_last if loop.stop is None else is_last | loop.stop
    step.loop = replace(loop, n=FOR_EVER, carries=[*loop.carries, counter], stop=stop, reverse=False)
    return step.close()[:-1]
