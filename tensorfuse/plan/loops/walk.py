"""How the loop rewrites walk a graph and a step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from tensorfuse.graph.traversal import Graph, clients, dependents, rebuild, toposort
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import with_pattern
from tensorfuse.ops.control import Loop, OpenLoop, map_bodies
from tensorfuse.ops.primitive import Primitive

#: Given a node and the same node on its rewritten operands, returns other outputs for it, or None.
Change = Callable[[Apply, Apply], "Sequence[Variable] | None"]


def everywhere(change: Callable[[Graph], Graph], graph: Graph) -> Graph:
    """Apply ``change`` to the graph, and then in the bodies of its loops and conditionals."""
    if not any(getattr(node.op, "bodies", ()) for node in graph.nodes()):
        return graph
    graph = change(graph)
    roots = rebuild(graph.roots, rule=lambda node: map_bodies(node, lambda body: everywhere(change, body)))
    return graph.with_roots(roots)


def rewrite(graph: Graph, change: Change) -> Graph:
    done: dict[Variable, Variable] = {}
    for old in graph.nodes():
        new = on_operands(old, done)
        outputs = change(old, new)
        done.update(zip(old.outputs, new.outputs if outputs is None else outputs, strict=True))
    return graph.with_roots([done.get(root, root) for root in graph.roots])


def rewrite_loops(graph: Graph, change: Change) -> Graph:
    return rewrite(graph, lambda old, new: change(old, new) if isinstance(old.op, Loop) else None)


def on_operands(node: Apply, done: Mapping[Variable, Variable]) -> Apply:
    operands = [done.get(x, x) for x in node.inputs]
    if all(a is b for a, b in zip(operands, node.inputs, strict=True)):
        return node
    return Apply(node.op, operands, [y.type(y.name) for y in node.outputs], node.origin)


def kind(node: Apply | None) -> str | None:
    return node.op.name if node is not None and isinstance(node.op, Primitive) else None


def as_history(stacked: Variable, element: Variable) -> Variable:
    """``stacked`` with the type that a loop gives to the values of ``element``."""
    return with_pattern(stacked, (False, *element.broadcastable))


def has_history(node: Apply) -> bool:
    """Whether the loop reads what another one has stacked, as a gradient does: memory grows with its steps anyway."""
    for x in node.op.split(node.inputs[1:])[1]:
        while kind(x.owner) and x.owner.op.view:
            x = x.owner.inputs[0]
        if kind(x.owner) == "loop" and x.index >= x.owner.op.n_carry:
            return True
    return bool(node.op.reverse)


def keeps_checks(node: Apply, outputs: Sequence[Variable]) -> bool:
    """Whether a loop is left to make the step's checks. Every result of a pruned loop is used, or else some carry."""
    if not node.op.body.checks:
        return True
    looped = [any(kind(x) == "loop" for x in toposort([y], set(node.inputs))) for y in outputs]
    return any(looped[node.op.n_carry :]) or all(looped)


class Step:
    """An open loop, and the nodes of its step."""

    def __init__(self, node: Apply) -> None:
        self.origin, self.outer = node.origin, set(node.inputs)
        self.loop = OpenLoop.of(node)
        self.refresh()

    def refresh(self) -> None:
        self.roots = [*self.loop.outputs, *self.loop.checks]
        nodes = toposort(self.roots, self.outer)
        self.varying = dependents(nodes, self.loop.placeholders)
        self.nodes = [node for node in nodes if node.outputs[0] in self.varying]
        self.clients = clients(self.nodes)

    def ancestors(self, roots: Iterable[Variable]) -> set[Variable]:
        found = set(roots)
        for node in reversed(self.nodes):
            if not found.isdisjoint(node.outputs):
                found.update(node.inputs)
        return found

    def substitute(self, replacements: Mapping[Variable, Variable]) -> dict[Variable, Variable]:
        """Put in each replacement, which may itself read replaced variables. Returns what each variable became."""
        if not replacements:
            return {}
        done: dict[Variable, Variable] = {x: x for x in self.outer}
        done.update((x, new) for x, new in replacements.items() if x.owner is None)
        for node in self.nodes:
            for y, new in zip(node.outputs, on_operands(node, done).outputs, strict=True):
                done[y] = rebuild([replacements[y]], memo=done)[0] if y in replacements else new
        loop = self.loop
        self.loop = replace(
            loop,
            carries=[carry._replace(new=done.get(carry.new, carry.new)) for carry in loop.carries],
            results=[done.get(y, y) for y in loop.results],
            stop=None if loop.stop is None else done.get(loop.stop, loop.stop),
            checks=[done.get(check, check) for check in loop.checks],
        )
        self.refresh()
        return done

    def close(self) -> list[Variable]:
        if not self.loop.carries and not self.loop.results:
            return []
        outputs = self.loop.close(self.loop.varying(self.outer))
        outputs[0].owner.origin = self.origin
        return outputs
