"""For engines that need static shapes: a graph with every size a constant."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensorfuse.graph.traversal import Graph, rebuild
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops.constants import constant
from tensorfuse.ops.control import Cond, Loop
from tensorfuse.ops.evaluate import ConcreteShapes
from tensorfuse.plan.build import rewriting
from tensorfuse.plan.memory import with_own_outputs
from tensorfuse.plan.simplify import Simplifier, Target

Shape = tuple[int, ...]


def specialise(graph: Graph, shapes: Sequence[Shape], values: Mapping[Variable, int], target: Target) -> Graph:
    """``graph`` for inputs of these shapes, some of which have known ``values``. It keeps all of its inputs.

    No node of the result makes an empty array, and none but a loop or a conditional reads one.
    """
    with rewriting():
        known = {item: constant(value, item.dtype) for item, value in values.items()}
        graph = Simplifier(True, target).run(graph.with_roots(rebuild(graph.roots, known)), shapes)
        return with_own_outputs(graph)


def static_shapes(graph: Graph, shapes: Sequence[Shape]) -> dict[Variable, Shape]:
    """The shape of every variable in a specialised graph, and in its bodies."""
    found = dict(zip(graph.inputs, map(tuple, shapes), strict=True))
    rules = ConcreteShapes(found.__getitem__, lambda size: size.data)
    found.update((x, x.data.shape) for x in graph.roots if isinstance(x, Constant))
    for node in graph.nodes():
        op = node.op
        found.update((x, x.data.shape) for x in node.inputs if isinstance(x, Constant))
        operands = [found[x] for x in node.inputs[1:]]
        if isinstance(op, Loop):
            carries, sequences, constants = op.split(operands)
            found.update(static_shapes(op.body, [*carries, *(shape[1:] for shape in sequences), *constants]))
            results: Any = carries + [(int(node.inputs[0].data), *found[y]) for y in op.results]
        elif isinstance(op, Cond):
            for body in op.bodies:
                found.update(static_shapes(body, operands))
            results = [found[y] for y in op.true.outputs]
        elif (results := op.shape(rules, *node.inputs)) is None:  # a composite's are those of its definition
            inner = Simplifier(True)
            with rewriting():
                leaves = [x for x in dict.fromkeys(node.inputs) if not isinstance(x, Constant)]
                outputs = inner.run(Graph.cut(leaves, node.outputs), [found[x] for x in leaves]).outputs
            results = list(map(inner.of, outputs))
        found.update(zip(node.outputs, results if isinstance(results, list) else [results], strict=True))
    return found
