"""Composites in place of the forms that spell them out, forward and backward: see ``transform.spelled``."""

from __future__ import annotations

from functools import partial

from tensorfuse.graph.traversal import Graph, as_list
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import dimshuffle, with_pattern
from tensorfuse.ops.control import Cotangent, Identity, map_bodies
from tensorfuse.ops.shape import or_zeros
from tensorfuse.transform.reverse import backward
from tensorfuse.transform.spelled import Spelled, recognise


def with_composites(graph: Graph, as_written: bool = False) -> Graph:
    """With ``as_written``, a form that its composite would round in another way is replaced only in gradients."""
    nodes = graph.nodes()
    forms = recognise(nodes)
    if not forms and not any(getattr(node.op, "bodies", ()) for node in nodes):
        return graph
    # The largest form that a part belongs to comes last.
    allowed = {y: form for y, form in forms.items() if form.same_rounding or not as_written}
    homes = {part: form for form in allowed.values() for part in form.parts} | allowed
    done: dict[Variable, Variable] = {}
    gradients: dict[tuple[Variable, Variable], list[Variable]] = {}

    def new(variables: list[Variable]) -> list[Variable]:
        return [done.get(x, x) for x in variables]

    def replaced(node: Apply) -> list[Variable] | None:
        out = node.outputs[0]
        if (form := homes.get(out)) is not None:
            values = form.build(*new(form.leaves))
            k, place = form.parts.get(out, (0, tuple(range(out.ndim))))
            return [dimshuffle(values[k], ["x" if axis is None else axis for axis in place])]
        if isinstance(node.op, Cotangent):
            _, g, y, *leaves = node.inputs
            if y in forms and (forms[y].leaves, len(forms[y].inside)) == (leaves, node.op.size):
                if (g, y) not in gradients:
                    gradients[g, y] = _gradients(forms[y], *new([g, *leaves]))
                return [gradients[g, y][node.op.leaf]]
        return None

    for node in nodes:
        operands = new(node.inputs)
        if (found := replaced(node)) is not None:
            results = [with_pattern(found[0], node.out.broadcastable)]
        else:
            moved = node if operands == node.inputs else node.clone_with_new_inputs(operands)
            results = as_list(map_bodies(moved, partial(with_composites, as_written=as_written)) or moved.outputs)
        done.update(zip(node.outputs, results, strict=True))
    return graph.with_roots(new(graph.roots))


def _gradients(form: Spelled, g: Variable, *leaves: Variable) -> list[Variable]:
    apart = [Identity()(x) for x in leaves]
    found = backward({form.build(*apart)[0]: g}, apart, apart)
    return [or_zeros(found.get(x), x) for x in apart]
