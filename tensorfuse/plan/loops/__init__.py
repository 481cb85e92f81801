"""Rewrites of whole loops."""

from __future__ import annotations

from functools import partial

from tensorfuse.graph.traversal import Graph
from tensorfuse.ops.control import Loop
from tensorfuse.plan.loops.ends import keep_last_steps, seed_carries
from tensorfuse.plan.loops.merge import merge_loops
from tensorfuse.plan.loops.motion import move_work, shift_histories
from tensorfuse.plan.loops.products import split_products
from tensorfuse.plan.loops.prune import prune
from tensorfuse.plan.loops.walk import everywhere
from tensorfuse.plan.simplify import Simplifier

__all__ = ["optimise_loops"]


def optimise_loops(graph: Graph, speculate: bool, eager: bool) -> Graph:
    """``graph`` has been simplified once, and the result will be simplified again."""
    if not any(isinstance(node.op, Loop) for node in graph.all_nodes()):
        return graph
    graph = prune(everywhere(merge_loops, graph))
    for change in (seed_carries, keep_last_steps, split_products):
        graph = everywhere(change, graph)
    # Work can be moved only once the sizes that these have read in a step are known not to vary.
    graph = Simplifier(speculate).run(prune(graph))
    graph = prune(everywhere(partial(move_work, eager=eager), graph))
    return everywhere(shift_histories, graph)
