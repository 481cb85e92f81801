"""``gof.graph``: Theano's ways to walk and copy a graph, in Theano's order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensorfuse.graph import traversal
from tensorfuse.graph.errors import MissingInputError
from tensorfuse.graph.variable import Apply, Constant, Variable

__all__ = [
    "FunctionGraph", "ancestors", "clone", "clone_get_equiv", "general_toposort", "inputs", "io_toposort",
    "is_in_ancestors", "list_of_nodes", "ops", "orphans", "stack_search", "variables", "variables_and_orphans",
]  # fmt: skip


def ancestors(variable_list: Iterable[Variable], blockers: Any = None) -> list[Variable]:
    return traversal.ancestors(variable_list, blockers)


def inputs(variable_list: Iterable[Variable], blockers: Any = None) -> list[Variable]:
    return traversal.inputs(variable_list, blockers)


def stack_search(start: Iterable[Any], expand: Callable[[Any], Any], mode: str = "bfs", build_inv: bool = False) -> Any:
    """Everything that ``expand`` reaches from ``start``; with ``build_inv``, also what reached each."""
    if mode not in ("bfs", "dfs"):
        raise ValueError(f"mode must be 'bfs' or 'dfs'; got {mode!r}.")
    waiting = deque(start)
    found: dict[int, Any] = {}
    reached_from: dict[Any, list[Any]] = {}
    while waiting:
        item = waiting.popleft() if mode == "bfs" else waiting.pop()
        if id(item) not in found:
            found[id(item)] = item
            for other in expand(item) or ():
                waiting.append(other)
                if build_inv:
                    reached_from.setdefault(other, []).append(item)
    return (list(found.values()), reached_from) if build_inv else list(found.values())


def walk(nodes: Iterable[Any], expand: Callable[[Any], Any], bfs: bool = True) -> list[Any]:
    return stack_search(nodes, expand, "bfs" if bfs else "dfs")


def variables_and_orphans(i: Sequence[Variable], o: Sequence[Variable]) -> tuple[list[Variable], list[Variable]]:
    stop = set(i)

    def around(x: Variable) -> list[Variable]:
        return [] if x.owner is None or x in stop else [*x.owner.inputs, *x.owner.outputs][::-1]

    found = stack_search(o, around, "dfs")
    return found, [x for x in found if x.owner is None and x not in stop]


def variables(i: Sequence[Variable], o: Sequence[Variable]) -> list[Variable]:
    return variables_and_orphans(i, o)[0]


def orphans(i: Sequence[Variable], o: Sequence[Variable]) -> list[Variable]:
    return variables_and_orphans(i, o)[1]


def ops(i: Sequence[Variable], o: Sequence[Variable]) -> set[Apply]:
    return set(traversal.toposort(o, set(i)))


def list_of_nodes(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[Apply]:
    stop = set(inputs)
    return stack_search(
        [x.owner for x in outputs if x.owner is not None],
        lambda node: [x.owner for x in node.inputs if x.owner is not None and stop.isdisjoint(x.owner.outputs)],
    )


def general_toposort(r_out: Iterable[Any], deps: Callable[[Any], Any]) -> list[Any]:
    """All that ``deps`` reaches from ``r_out``, each after what it depends on."""
    reached, users = stack_search(r_out, deps, "dfs", True)
    unmet = {item: len(list(deps(item) or ())) for item in reached}
    order = [item for item in reached if not unmet[item]]
    for item in order:
        for user in users.get(item, ()):
            unmet[user] -= 1
            if not unmet[user]:
                order.append(user)
    if len(order) != len(reached):
        raise ValueError("The graph has a cycle.")
    return order


def io_toposort(
    inputs: Iterable[Variable], outputs: Iterable[Variable], orderings: Any = None, clients: Any = None
) -> list[Apply]:
    """The nodes between ``inputs`` and ``outputs``, each after those that it reads and those in its ``orderings``."""
    known = set(inputs)

    def needs(item: Any) -> list[Any]:
        return [] if item in known else [*item.get_parents(), *(orderings or {}).get(item, ())]

    if orderings or clients is not None:
        outputs = list(outputs)
        if clients is not None:
            clients.update(stack_search(outputs, needs, "dfs", True)[1])
        return [item for item in general_toposort(outputs, needs) if isinstance(item, Apply)]
    # Libraries number their parameters by this order: the first output first, and a node's last input first.
    order: list[Apply] = []
    waiting = [x.owner for x in reversed(list(outputs)) if x.owner is not None and x not in known]
    done: set[Apply] = set()
    while waiting:
        node = waiting[-1]
        before = [x.owner for x in node.inputs if x.owner is not None and x not in known and x.owner not in done]
        if node not in done and before:
            waiting += before
            continue
        waiting.pop()
        if node not in done:
            done.add(node)
            order.append(node)
    return order


def is_in_ancestors(l_node: Apply, f_node: Apply) -> bool:
    return f_node in traversal.toposort(l_node.outputs)


def clone_get_equiv(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    copy_inputs: bool = True,
    copy_orphans: bool = True,
    memo: dict[Any, Any] | None = None,
) -> dict[Any, Any]:
    """The copy of each variable and node between ``inputs`` and ``outputs``."""
    memo = {} if memo is None else memo
    for x in inputs:
        memo.setdefault(x, x.clone() if copy_inputs else x)
    for node in io_toposort(inputs, outputs):
        for x in node.inputs:
            if x not in memo:
                memo[x] = x.clone() if copy_orphans else x
        twin = memo.setdefault(node, node.clone_with_new_inputs([memo[x] for x in node.inputs]))
        for old, new in zip(node.outputs, twin.outputs, strict=True):
            memo.setdefault(old, new)
    for x in outputs:
        if x not in memo:
            memo[x] = x.clone()
    return memo


def clone(
    i: Sequence[Variable], o: Sequence[Variable], copy_inputs: bool = True, copy_orphans: bool | None = None
) -> tuple[list[Variable], list[Variable]]:
    twins = clone_get_equiv(i, o, copy_inputs, copy_inputs if copy_orphans is None else copy_orphans)
    return [twins[x] for x in i], [twins[x] for x in o]


_copy = clone


class FunctionGraph:
    """A graph between ``inputs`` and ``outputs``, to be read. It takes no features and no rewrites."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable], *, clone: bool = True) -> None:
        for x in orphans(inputs, outputs):
            if not isinstance(x, Constant):
                raise MissingInputError(f"The outputs need {x}, which is not among the inputs. Add it to them.")
        self.inputs, self.outputs = _copy(inputs, outputs) if clone else (list(inputs), list(outputs))
        self.variables = {*self.inputs, *variables(self.inputs, self.outputs)}
        self.apply_nodes = ops(self.inputs, self.outputs)

    def toposort(self) -> list[Apply]:
        return io_toposort(self.inputs, self.outputs)

    def clients(self, variable: Variable) -> list[tuple[Any, int]]:
        readers = [*((node, node.inputs) for node in self.toposort()), ("output", self.outputs)]
        return [(reader, index) for reader, read in readers for index, x in enumerate(read) if x is variable]
