"""Walking and rebuilding graphs. Nothing here recurses, and nothing changes an existing node."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import is_
from typing import Any

from tensorfuse.graph.variable import Apply, Constant, Variable

#: A node of any op. Walks give these, and each reader names the op that it takes, as in ``Apply[Loop]``.
Node = Apply[Any]
Rule = Callable[[Node], "Sequence[Variable] | Variable | None"]


def toposort(outputs: Iterable[Variable], stop: Container[Variable] = ()) -> list[Node]:
    """The nodes that compute ``outputs`` from leaves and from ``stop``, each after those that it reads."""
    order: list[Node] = []
    seen: set[Apply] = set()
    path: list[Node] = []
    stack: list[Variable | None] = [*reversed([*outputs])]  # None stands where the last node of the path is finished
    while stack:
        if (item := stack.pop()) is None:
            order.append(path.pop())
        elif (node := item.owner) is not None and node not in seen and item not in stop:
            seen.add(node)
            path.append(node)
            stack.append(None)
            stack += node.inputs[::-1]
    return order


def ancestors(variables: Iterable[Variable], blockers: Container[Variable] | None = None) -> list[Variable]:
    """Every variable at or above ``variables``, in Theano's order: the last expression first, each left to right."""
    found: dict[Variable, None] = {}
    stack = list(variables)
    while stack:
        variable = stack.pop()
        if variable not in found:
            found[variable] = None
            if variable.owner is not None and not (blockers and variable in blockers):
                stack.extend(reversed(variable.owner.inputs))
    return list(found)


def inputs(variables: Iterable[Variable], blockers: Container[Variable] | None = None) -> list[Variable]:
    """The leaves above ``variables``, constants included, in Theano's order."""
    return [variable for variable in ancestors(variables, blockers) if variable.owner is None]


def dependents(nodes: Iterable[Apply], sources: Iterable[Variable]) -> set[Variable]:
    """``sources``, and whatever the sorted ``nodes`` compute from them."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def clients(nodes: Iterable[Apply]) -> dict[Variable, list[Node]]:
    found: dict[Variable, list[Node]] = {}
    for node in nodes:
        for variable in node.inputs:
            found.setdefault(variable, []).append(node)
    return found


def as_list(value: Sequence[Variable] | Variable) -> list[Variable]:
    return list(value) if isinstance(value, (list, tuple)) else [value]  # type: ignore[list-item]


def rebuild(
    outputs: Sequence[Variable],
    replace: Mapping[Variable, Variable] | None = None,
    rule: Rule | None = None,
    copy: bool = False,
    memo: dict[Variable, Variable] | None = None,
) -> list[Variable]:
    """``outputs`` with each key of ``replace`` swapped, once, for its value.

    ``rule`` sees each node, already on its new inputs, and may return other outputs for it. Nodes that nothing
    affects are shared with the original unless ``copy``. ``memo`` receives the new variable for each old one.
    """
    if not (replace or rule or copy) and memo is None:
        return list(outputs)
    done = {} if memo is None else memo
    done.update(replace or {})
    for old in toposort(outputs, done):
        operands = list(map(done.get, old.inputs, old.inputs))
        node = old if not copy and all(map(is_, operands, old.inputs)) else old.clone_with_new_inputs(operands)
        results = rule(node) if rule else None
        if results is None and node is old and memo is None:
            continue
        for before, after in zip(old.outputs, node.outputs if results is None else as_list(results), strict=True):
            done.setdefault(before, after)
    return [done.get(output, output) for output in outputs]


@dataclass(eq=False)
class Graph:
    """A closed function of the leaves ``inputs``. Running it fails unless each boolean scalar of ``checks`` is true."""

    inputs: list[Variable]
    outputs: list[Variable]
    checks: list[Variable] = field(default_factory=list)
    #: The roots that were last sorted, and their nodes. Most passes only look, and a sort costs more than the look.
    _sorted: tuple[list[Variable], list[Node]] | None = field(default=None, init=False, repr=False)

    @property
    def roots(self) -> list[Variable]:
        return [*self.checks, *self.outputs]

    def nodes(self) -> list[Node]:
        roots = self.roots
        if self._sorted is None or self._sorted[0] != roots:
            self._sorted = roots, toposort(roots)
        return self._sorted[1].copy()

    def all_nodes(self) -> list[Node]:
        """The nodes, and those in the bodies of loops and conditionals."""
        nodes = self.nodes()
        for node in nodes:
            for body in getattr(node.op, "bodies", ()):
                nodes.extend(body.nodes())
        return nodes

    def with_roots(self, roots: Sequence[Variable]) -> Graph:
        graph = Graph(self.inputs, list(roots[len(self.checks) :]), list(roots[: len(self.checks)]))
        graph._sorted = self._sorted if graph.roots == self.roots else None
        return graph

    def inline(self, operands: Sequence[Variable], rule: Rule | None = None) -> tuple[list[Variable], list[Variable]]:
        """The outputs and checks, computed from ``operands``."""
        roots = rebuild(self.roots, dict(zip(self.inputs, operands, strict=True)), rule)
        return roots[len(self.checks) :], roots[: len(self.checks)]

    @classmethod
    def cut(cls, inputs: Sequence[Variable], outputs: Sequence[Variable], checks: Sequence[Variable] = ()) -> Graph:
        """A copy of the part of a larger graph that lies between ``inputs`` and ``outputs``."""
        leaves = [item.type.unsized(item.name) for item in inputs]
        roots = rebuild([*checks, *outputs], dict(zip(inputs, leaves, strict=True)))
        return cls(leaves, roots[len(checks) :], roots[: len(checks)])


def frontier(outputs: Sequence[Variable], inside: Container[Variable]) -> list[Variable]:
    """The variables, constants aside, that are not ``inside`` and that ``outputs`` reach first."""
    found: dict[Variable, None] = {}
    seen: set[Variable] = set()
    stack = list(outputs)[::-1]
    while stack:
        variable = stack.pop()
        if variable in seen:
            continue
        seen.add(variable)
        if variable not in inside:
            if not isinstance(variable, Constant):
                found[variable] = None
        elif variable.owner is not None:
            stack.extend(reversed(variable.owner.inputs))
    return list(found)
