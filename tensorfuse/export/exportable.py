"""What every exporter starts from: a function's pure graph, with symbolic shapes and no checks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorfuse.graph.traversal import Graph, dependents, rebuild
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import Dim
from tensorfuse.ops.control import Cond, Loop, map_bodies
from tensorfuse.ops.primitive import Primitive, is_tensor
from tensorfuse.plan.build import Task, optimise, rewriting
from tensorfuse.plan.simplify import Simplifier, Target


@dataclass(frozen=True)
class Exportable:
    """A function as an exporter sees it. Names are unique; ``values`` are copies of the shared variables'."""

    task: Task
    argument_names: list[str]
    state_names: list[str]
    values: list[Any]
    result_names: list[str]
    structure: bool | list[Any]

    def arrange(self, results: Sequence[Any]) -> Any:
        """The results as the function returns them: one value, a list or a dict."""
        if isinstance(self.structure, list):
            return dict(zip(self.structure, results, strict=True))
        return results[0] if self.structure else list(results)

    def graph(
        self, engine: str, supports: Callable[[Apply], bool], eager: bool = False, any_branches: bool = False
    ) -> Graph:
        """The task's graph in supported primitives and ``dim``. Anything else is refused by name.

        Checks are dropped, so shapes are speculated on only where a loop or an ifelse could not be exported otherwise.
        ``any_branches`` says that the engine's conditional takes branches whose results differ in shape.
        """
        try:
            return self._graph(engine, supports, eager, any_branches, speculate=False)
        except NotImplementedError:
            return self._graph(engine, supports, eager, any_branches, speculate=True)

    def _graph(
        self, engine: str, supports: Callable[[Apply], bool], eager: bool, any_branches: bool, speculate: bool
    ) -> Graph:
        with rewriting():
            pure = _unchecked(optimise(self.task.graph, speculate, eager, supports, self.task.shapes))
            graph = _unchecked(Simplifier(speculate, Target(supports, guards=False)).run(pure))
        for node in graph.all_nodes():
            if any_branches and isinstance(node.op, Cond):
                continue
            if (reason := _obstacle(node, supports)) is not None:
                where = ', built at File "{}", line {}'.format(*node.origin) if node.origin else ""
                raise NotImplementedError(f"Cannot export {node.op}{where} to {engine}: {reason}.")
        return graph


def _unchecked(graph: Graph) -> Graph:
    return Graph(graph.inputs, rebuild(graph.outputs, rule=lambda node: map_bodies(node, _unchecked)))


def _obstacle(node: Apply, supports: Callable[[Apply], bool]) -> str | None:
    op = node.op
    if not isinstance(op, Primitive) or not all(map(is_tensor, (*node.inputs, *node.outputs))):
        return "it runs Python code on the host"
    if isinstance(op, Loop):
        nodes = op.body.nodes()
        varying = dependents(nodes, op.body.inputs[: op.n_carry + op.n_seq])
        sizes = [step.inputs[i] for step in nodes if isinstance(step.op, Primitive) for i in step.op.sizes(step)]
        if op.resizing or op.until and not op.padded or not varying.isdisjoint(sizes):
            return "this loop is driven from the host, because a shape depends on its steps"
    if isinstance(op, Cond) and not op.uniform:
        return "this ifelse is driven from the host, because the shape of its result depends on the branch"
    return None if isinstance(op, Dim) or supports(node) else "that engine has no kernel for it"


def unique_names(variables: Iterable[Variable], default: str, taken: Iterable[str] = ()) -> list[str]:
    """Each variable's name, or ``default``; a repeat gets _1, _2, ..."""
    variables, used = list(variables), set(taken)
    reserved = {x.name for x in variables}
    names = []
    counts: dict[str, int] = {}
    for x in variables:
        base = name = x.name or default
        while name in used or (name in reserved and name != x.name):
            counts[base] = counts.get(base, 0) + 1
            name = f"{base}_{counts[base]}"
        used.add(name)
        names.append(name)
    return names
