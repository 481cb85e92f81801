"""Rewrites of whole loops."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tensorfuse.graph.traversal import Graph
from tensorfuse.plan.loops.ends import keep_last_steps, seed_carries
from tensorfuse.plan.loops.merge import merge_loops
from tensorfuse.plan.loops.motion import move_work, shift_histories
from tensorfuse.plan.loops.products import split_products
from tensorfuse.plan.loops.prune import prune
from tensorfuse.plan.loops.rows import narrow_writes
from tensorfuse.plan.loops.walk import everywhere
from tensorfuse.plan.loops.whiles import ask_first
from tensorfuse.plan.simplify import Known, Simplifier

__all__ = ["loop_passes"]

Pass = Callable[[Graph], Graph]


def loop_passes(speculate: bool, eager: bool, shapes: Known = None, as_written: bool = False) -> list[Pass]:
    """For a graph that has been simplified once, and will be again."""
    return [
        partial(everywhere, ask_first),
        narrow_writes,
        partial(everywhere, merge_loops),
        prune,
        *(partial(everywhere, change) for change in (seed_carries, keep_last_steps, split_products)),
        prune,
        # Work can be moved only once the sizes that those have read in a step are known not to vary.
        partial(Simplifier(speculate, as_written=as_written).run, shapes=shapes),
        partial(everywhere, partial(move_work, eager=eager, as_written=as_written)),
        prune,
        partial(everywhere, shift_histories),
    ]
