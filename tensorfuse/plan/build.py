"""From a user's graph to a plan: the passes, in order."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

from tensorfuse.graph.op import without_test_values
from tensorfuse.graph.traversal import Graph, toposort
from tensorfuse.ops.control import Loop
from tensorfuse.ops.primitive import Dims, is_tensor
from tensorfuse.plan.composites import with_composites
from tensorfuse.plan.lazy import make_lazy
from tensorfuse.plan.loops import loop_passes
from tensorfuse.plan.loops.empty import skip_empty_loops
from tensorfuse.plan.loops.prune import prune
from tensorfuse.plan.loops.walk import everywhere
from tensorfuse.plan.memory import with_own_outputs
from tensorfuse.plan.preferred import with_preferred
from tensorfuse.plan.selection import with_selections
from tensorfuse.plan.signs import with_numpys_zeros
from tensorfuse.plan.simplify import Known, Simplifier, Supports, Target, forced_by
from tensorfuse.plan.stabilise import stabilise_graph


@dataclass(frozen=True, eq=False)
class Task:
    """What a function computes, with nothing rewritten.

    The graph's inputs are the arguments, then one for each shared variable. Its outputs are the results, then a new
    value for each of the shared variables numbered in ``updated``. ``declared`` has the shapes that the arguments'
    types give, which every call has checked. ``as_written`` is NumPy's rule, which ``jit`` has: each operation
    rounds as it does there, so nothing is stabilised but what ``grad`` has made.
    """

    graph: Graph
    n_arguments: int
    updated: tuple[int, ...]
    declared: tuple[tuple[int | None, ...] | None, ...] = ()
    as_written: bool = False

    @property
    def shapes(self) -> Known:
        """For each input, its shape if all of that is known. Under ``jit``, a length that is not may be None."""
        is_used = [shape is not None and (self.as_written or None not in shape) for shape in self.declared]
        known = [cast(Dims, shape) if used else None for shape, used in zip(self.declared, is_used, strict=True)]
        return known + [None] * (len(self.graph.inputs) - len(known))

    @property
    def n_results(self) -> int:
        return len(self.graph.outputs) - len(self.updated)


@dataclass(frozen=True, eq=False)
class Plan:
    """A task's graph, ready for one backend. ``keeps_shape`` says for each update whether it is known to."""

    task: Task
    graph: Graph
    keeps_shape: tuple[bool, ...]


@contextmanager
def rewriting() -> Iterator[None]:
    """While a pass runs, the collector would only scan the growing graph again and again."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        with without_test_values():
            yield
    finally:
        if collecting:
            gc.enable()


class Choices(NamedTuple):
    """What the passes before lowering are told of the task and of the engine."""

    speculate: bool = True
    eager: bool = False  # the engine pays for each operation, and fuses none
    binds: Supports | None = None  # the composites that it has kernels for
    fixed_sizes: bool = False  # no size may change with a loop's step there
    shapes: Known = None
    as_written: bool = False


def optimise(graph: Graph, choices: Choices | None = None) -> Graph:
    """The passes that come before lowering. The result is pure and its shapes are symbolic."""
    with rewriting():
        return deque(stages(graph, choices or Choices()), 1).pop()


def stages(graph: Graph, choices: Choices) -> Iterator[Graph]:
    """The graph after each of those passes."""
    speculate, eager, binds, fixed_sizes, shapes, as_written = choices
    for step in (
        with_preferred,
        partial(stabilise_graph, as_written=as_written),
        partial(with_composites, as_written=as_written),
        with_numpys_zeros,
        prune,  # before a step's checks become the whole loop's, so that those of an unused output go with it
        partial(skip_empty_loops, fixed_sizes=fixed_sizes),
        make_lazy,
        partial(Simplifier(speculate, binds=binds, as_written=as_written).run, shapes=shapes),
    ):
        yield (graph := step(graph))
    if any(isinstance(node.op, Loop) for node in graph.all_nodes()):
        for change in loop_passes(speculate, eager, shapes, as_written):
            yield (graph := change(graph))


def make_plan(task: Task, target: Target, speculate: bool = True, eager: bool = False) -> Plan:
    with rewriting():
        simplifier = Simplifier(speculate, target, as_written=task.as_written)
        choices = Choices(speculate, eager, target.supports, target.fixed_sizes, task.shapes, task.as_written)
        optimised = optimise(task.graph, choices)
        graph = with_selections(optimised, target.supports)
        is_settled = graph is optimised and not any(isinstance(node.op, Loop) for node in graph.all_nodes())
        graph = simplifier.run(graph, task.shapes, is_settled)
        old = [graph.inputs[task.n_arguments + i] for i in task.updated]
        keeps_shape = tuple(
            is_tensor(a) and simplifier.of(a) == simplifier.of(b)
            for a, b in zip(old, graph.outputs[task.n_results :], strict=True)
        )
        graph = everywhere(_without_idle_checks, graph) if target.fixed_sizes else graph
        return Plan(task, with_own_outputs(graph), keeps_shape)


def _without_idle_checks(graph: Graph) -> Graph:
    """A check that only makes a node run reads a size, as such an engine cannot. It may go if the node runs anyway."""
    forced = {check: node for check in graph.checks if (node := forced_by(check)) is not None}
    needed = set(toposort([x for x in graph.roots if x not in forced])) if forced else set()
    return Graph(graph.inputs, graph.outputs, [x for x in graph.checks if forced.get(x) not in needed])
