"""A flat function as one graph for its engine, with no step on the host, so that it can join the caller's program."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensorfuse.backend.integers import is_int
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Constant
from tensorfuse.interop.flat import Flat
from tensorfuse.plan.build import make_plan, rewriting
from tensorfuse.plan.check_flag import with_flag
from tensorfuse.plan.quirks import mend
from tensorfuse.plan.simplify import Target
from tensorfuse.plan.specialise import specialise
from tensorfuse.runtime.schedule import runs_on


def whole_graph(f: Flat, held: Mapping[int, Any]) -> Graph | None:
    """Its last output says whether every check held. ``held`` has the inputs whose values are known."""
    engine, task = f.origin.session.engine, f.function._task
    plan = make_plan(task, Target(engine.supports, True, (), engine.sums_pairwise, engine.splits_complex, True))
    sizes = {x: int(held[i]) for i, x in enumerate(plan.graph.inputs) if i in held and is_int(x)}
    shapes: Any = f.shapes
    graph = specialise(plan.graph, shapes, sizes, Target(engine.supports, guards=False))
    for node in graph.nodes():
        if not runs_on(engine, node) or not all(isinstance(node.inputs[i], Constant) for i in node.op.sizes(node)):
            return None
    with rewriting():
        return mend(with_flag(graph), engine.quirks, task.as_written)
