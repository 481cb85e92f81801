"""Decide where each node of a plan runs, and group the engine's nodes into as few regions as possible."""

from __future__ import annotations

from collections.abc import Collection

from tensorfuse.backend.contract import Backend
from tensorfuse.backend.integers import is_int, is_scalar_step
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import Dim
from tensorfuse.ops.control import Cond, Loop, resized
from tensorfuse.ops.primitive import Primitive


def runs_on(backend: Backend, node: Apply) -> bool:
    """Whether the engine can run the node, and all that is in its bodies, with no help from the host."""
    op = node.op
    if not isinstance(op, Primitive) or isinstance(op, Dim) or not backend.supports(node):
        return False
    if op.bodies and backend.runs_whole(node):
        return True
    if isinstance(op, Loop):
        fixed = op.split(op.body.inputs)[2]
        return not op.resizing and (op.padded or not op.until) and _closed(backend, op.body, fixed)
    if isinstance(op, Cond):
        return op.uniform and all(_closed(backend, body, body.inputs) for body in op.bodies)
    return True


def _closed(backend: Backend, body: Graph, fixed: Collection[Variable]) -> bool:
    return all(
        runs_on(backend, node)
        and all(isinstance(node.inputs[i], Constant) or node.inputs[i] in fixed for i in node.op.sizes(node))
        for node in body.nodes()
    )


def _variables(node: Apply) -> list[Variable]:
    return [x for x in node.inputs if not isinstance(x, Constant)]


class Schedule:
    """``stages`` alternate: the host's nodes, then the engine's. ``on_host`` are the inputs that the host holds."""

    def __init__(self, graph: Graph, backend: Backend, on_host: Collection[Variable]) -> None:
        self.nodes = graph.nodes()
        self.host = {node for node in self.nodes if not runs_on(backend, node)}
        # A region's results must have shapes that are known beforehand.
        if changing := {y for node in self.nodes for y in resized(node)}:
            used = changing.intersection([*graph.roots, *(x for node in self.nodes for x in node.inputs)])
            self.host.update(y.owner for y in used)
        #: Integers that are computed from shapes alone.
        self.from_shapes: set[Variable] = set()
        self._add_host_scalars(graph, on_host)
        self.stages = self._stages()

    def _add_host_scalars(self, graph: Graph, on_host: Collection[Variable]) -> None:
        """Arithmetic on shapes, and on scalars that become sizes, offsets or checks, runs in Python."""
        known = {x for x in on_host if is_int(x)}
        for node in self.nodes:
            out = node.outputs[0]
            if isinstance(node.op, Dim):
                known.add(out)
                self.from_shapes.add(out)
            elif is_scalar_step(node) and known.issuperset(variables := _variables(node)):
                known.add(out)
                if is_int(out) and self.from_shapes.issuperset(variables):
                    self.from_shapes.add(out)
        wanted = self.from_shapes | known.intersection(graph.checks)
        for node in reversed(self.nodes):
            if is_scalar_step(node) and node.outputs[0] in wanted:
                self.host.add(node)
                wanted.update(node.inputs)
            elif isinstance(node.op, Primitive):
                wanted.update(node.inputs[i] for i in node.op.sizes(node))
                offsets = range(len(node.inputs)) if node.op.bodies else node.op.offsets(node)
                wanted.update(x for i in offsets if (x := node.inputs[i]) in known and is_int(x))

    def _awaited(self, node: Apply) -> Collection[Variable]:
        """The operands that the host must have before the node runs."""
        return node.inputs if node in self.host else tuple(node.inputs[i] for i in node.op.sizes(node))

    def _stages(self) -> list[tuple[list[Apply], list[Apply]]]:
        # The host's nodes run as early as they can, so that checks come first.
        waits = {node: self._awaited(node) for node in self.nodes}
        level = dict.fromkeys(self.nodes, 0)
        is_one_stage = all(x.owner is None or x.owner in self.host for each in waits.values() for x in each)
        for node in () if is_one_stage else self.nodes:
            owned = (x for x in node.inputs if x.owner)
            level[node] = max(
                (level[x.owner] + (x.owner not in self.host and x in waits[node]) for x in owned), default=0
            )
        # The engine's run as late as they can, so that updates are in the last region.
        last = max(level.values(), default=0)
        latest: dict[Apply, int] = {}
        for node in () if is_one_stage else reversed(self.nodes):
            if node not in self.host:
                level[node] = latest.get(node, last)
            for x in node.inputs:
                if x.owner:
                    latest[x.owner] = min(latest.get(x.owner, last), level[node] - (x in waits[node]))
        stages: list[tuple[list[Apply], list[Apply]]] = [([], []) for _ in range(last + 1)]
        for node in self.nodes:
            stages[level[node]][node not in self.host].append(node)
        return stages
