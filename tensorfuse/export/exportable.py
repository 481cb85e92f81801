"""What every exporter starts from: a function's pure graph, with symbolic shapes and no checks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

import numpy as np

from tensorfuse.export import gradients
from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.traversal import Graph, dependents, rebuild
from tensorfuse.graph.types import LengthError
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import Dim
from tensorfuse.ops.control import Cond, Loop, map_bodies
from tensorfuse.ops.evaluate import evaluate
from tensorfuse.ops.primitive import Primitive, is_tensor
from tensorfuse.plan.build import Choices, Task, optimise, rewriting
from tensorfuse.plan.simplify import Simplifier, Target
from tensorfuse.plan.stabilise import stabilise_graph

OTHER_LENGTHS = "The function does something else at these lengths than at those with which it was exported"


@dataclass(frozen=True)
class Lengths:
    """A jitted function's dynamic axes. From the arguments, ``condition`` gives whether it holds for their lengths."""

    condition: Graph
    #: By an argument's position and its axis.
    names: Mapping[tuple[int, int], str]

    def accepts(self, shapes: Sequence[Sequence[int]]) -> bool:
        inputs = zip(self.condition.inputs, shapes, strict=True)
        try:
            return bool(evaluate(self.condition, [np.broadcast_to(np.zeros((), x.dtype), n) for x, n in inputs])[0])
        except (ArithmeticError, IndexError, ValueError) as error:
            raise_if_from_handler(error)
            return False


@dataclass(frozen=True)
class Exportable:
    """A function as an exporter sees it. Names are unique; ``values`` are copies of the shared variables'."""

    task: Task
    argument_names: list[str]
    state_names: list[str]
    values: list[Any]
    result_names: list[str]
    structure: bool | list[Any]
    #: For a jitted function, which has taken the shared variables' lengths as constants too.
    state_shapes: list[tuple[int, ...]] | None = None
    lengths: Lengths | None = None

    def arrange(self, results: Sequence[Any]) -> Any:
        """The results as the function returns them: one value, a list or a dict."""
        if isinstance(self.structure, list):
            return dict(zip(self.structure, results, strict=True))
        return results[0] if self.structure else list(results)

    def shape_of(self, position: int) -> list[int | None]:
        """The lengths that an input of the graph must have, with None for a free one."""
        task = self.task
        if position >= task.n_arguments and self.state_shapes is not None:
            return list(self.state_shapes[position - task.n_arguments])
        if position < len(task.declared) and (declared := task.declared[position]) is not None:
            return list(declared)
        return [1 if flag else None for flag in task.graph.inputs[position].broadcastable]

    def check_shape(self, position: int, shape: Sequence[int | None]) -> None:
        """Refuse a value that the graph would get wrong. None is a length that the engine does not know yet."""
        name, expected = [*self.argument_names, *self.state_names][position], self.shape_of(position)
        if len(shape) == len(expected):
            if all(a is None or b is None or a == b for a, b in zip(shape, expected, strict=True)):
                return
        if self.state_shapes is not None:
            fix = "An export of a jitted function keeps the shapes that it was traced with, but for its dynamic_axes."
        else:
            fix = f"It is a {self.task.graph.inputs[position].type}."
        raise LengthError(f"Expected '{name}' to have shape {tuple(expected)}; got shape {tuple(shape)}. {fix}")

    def check_shapes(self, shapes: Sequence[Sequence[int | None]]) -> None:
        """Of the first inputs, the arguments among them."""
        for position, shape in enumerate(shapes):
            self.check_shape(position, shape)
        given: list[Any] = [tuple(shape) for shape in shapes[: self.task.n_arguments]]
        if self.lengths and not any(None in shape for shape in given) and not self.lengths.accepts(given):
            got = ", ".join(f"'{name}' {shape}" for name, shape in zip(self.argument_names, given, strict=True))
            raise LengthError(f"{OTHER_LENGTHS}; got the shapes {got}. Export it again with examples like these.")

    def condition(self, engine: str, supports: Callable[[Apply], bool]) -> Graph | None:
        """For an export that runs without Python: from the arguments, whether it holds for their lengths."""
        if self.lengths is None:
            return None
        task = replace(self.task, graph=self.lengths.condition, updated=())
        return replace(self, task=task).graph(engine, supports)

    def graph(
        self,
        engine: str,
        supports: Callable[[Apply], bool],
        eager: bool = False,
        any_branches: bool = False,
        cotangents: Literal["plain", "conjugate"] | None = None,
    ) -> Graph:
        """The task's graph in supported primitives and ``dim``. Anything else is refused by name.

        Checks are dropped, so shapes are speculated on only where a loop or an ifelse could not be exported otherwise.
        ``any_branches`` says that the engine's conditional takes branches whose results differ in shape.
        An engine with autodiff names its complex ``cotangents``, and lowers the graph after ``gradients.closed``.
        """

        def can_stay(node: Apply) -> bool:
            return gradients.is_kept(node) or supports(node)

        for source, speculate in self._attempts(cotangents):
            try:
                return self._graph(source, engine, can_stay, eager, any_branches, speculate)
            except NotImplementedError as error:
                refusal = error
        raise refusal

    def _attempts(self, cotangents: str | None) -> Iterator[tuple[Graph, bool]]:
        graph = self.task.graph
        if cotangents is None or not gradients.has_rules(graph):
            return product([graph], (False, True))
        with rewriting():
            # Stabilisation looks through markers, but not through what replaces them.
            graph = stabilise_graph(graph, self.task.as_written)
            sources = [gradients.opened(graph, cotangents == "conjugate"), gradients.without_rules(graph)]
        return product(sources, (False, True))

    def _graph(
        self,
        source: Graph,
        engine: str,
        supports: Callable[[Apply], bool],
        eager: bool,
        any_branches: bool,
        speculate: bool,
    ) -> Graph:
        with rewriting():
            choices = Choices(speculate, eager, supports, True, self.task.shapes, self.task.as_written)
            pure = _unchecked(optimise(source, choices))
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


def _has_changing_size(body: Graph, changing: Iterable[Variable]) -> bool:
    varying = dependents(nodes := body.nodes(), changing)
    for node in (node for node in nodes if isinstance(node.op, Primitive)):
        if any(node.inputs[i] in varying for i in node.op.sizes(node)):
            return True
        for inner in node.op.bodies:
            passed = [x for x, y in zip(inner.inputs, node.inputs[1:], strict=True) if y in varying]
            if _has_changing_size(inner, passed):
                return True
    return False


def _obstacle(node: Apply, supports: Callable[[Apply], bool]) -> str | None:
    op = node.op
    if not isinstance(op, Primitive) or not all(map(is_tensor, (*node.inputs, *node.outputs))):
        return "it runs Python code on the host"
    if isinstance(op, Loop):
        stepped = op.body.inputs[: op.n_carry + op.n_seq]
        if op.resizing or op.until and not op.padded or _has_changing_size(op.body, stepped):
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
