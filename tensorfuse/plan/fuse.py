"""Fusion: nodes that an engine runs as one kernel. The backend says which; the result is fit only for emitting."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tensorfuse.graph.fingerprint import Numbering
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.control import map_bodies
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.ops.matching import Matcher
from tensorfuse.ops.primitive import Primitive

#: What stands for a node, and its operands.
Match = tuple[Primitive, list[Variable]]
Fusions = Callable[[Apply], Match | None]


@dataclass(frozen=True)
class Fused(Primitive):
    """A kernel that stands for several nodes. It has no rules; ``kind`` is its key in the backend's lowerings."""

    kind: str
    detail: object = None
    is_view: bool = False

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.kind

    @property
    def view(self) -> bool:  # type: ignore[override]
        return self.is_view


class Uses(Matcher):
    """Who reads each variable of a graph. Only a scalar constant is a number, since a kernel takes it as one."""

    def __init__(self, graph: Graph) -> None:
        self._roots = set(graph.roots)
        self._readers: dict[Variable, list[Apply]] = {}
        for node in graph.nodes():
            for x in node.inputs:
                self._readers.setdefault(x, []).append(node)

    def readers(self, x: Variable) -> list[Apply]:
        """A node for each time that ``x`` is read; none if ``x`` itself is wanted, and so cannot be fused away."""
        return [] if x in self._roots else self._readers.get(x, [])

    def is_private(self, x: Variable) -> bool:
        return len(self.readers(x)) == 1

    def number(self, x: Variable) -> float | None:
        return x.data.item() if isinstance(x, Constant) and not x.ndim else None


def fuse(graph: Graph, fusions_for: Callable[[Graph, bool], Fusions], in_body: bool = False) -> Graph:
    """``fusions_for`` is given the graph, and then each body, with whether it is one."""
    match, needed, kept = fusions_for(graph, in_body), set(graph.roots), list[tuple[Apply, Match | None]]()
    for node in reversed(graph.nodes()):
        if not needed.isdisjoint(node.outputs):
            kept.append((node, found := match(node)))
            needed.update(found[1] if found else node.inputs)
    done: dict[Variable, Variable] = {}
    for node, found in reversed(kept):
        op, operands = found or (node.op, node.inputs)
        new = node
        if found or not done.keys().isdisjoint(operands):
            new = Apply(op, list(map(done.get, operands, operands)), [x.type() for x in node.outputs], node.origin)
        outputs = map_bodies(new, lambda body: fuse(body, fusions_for, True)) or new.outputs
        if outputs is not node.outputs:
            done.update(zip(node.outputs, outputs, strict=True))
    return graph.with_roots([done.get(x, x) for x in graph.roots])


def chains(graph: Graph, uses: Uses, lengths: range, apart: Fusions) -> dict[Apply, Match]:
    """For the last node of each run of elementwise nodes that nothing else reads: a "chain" for them all.

    Its ``detail`` is their graph, and its first operand has the result's shape. What ``apart`` matches is left out.
    """
    last: dict[Apply, Apply] = {}
    members: dict[Apply, dict[Variable, None]] = {}  # the last result first
    for node in reversed(graph.nodes()):
        if not isinstance(node.op, Elemwise) or all(node.out.broadcastable) or apart(node):
            continue
        ends = {last.get(user) for user in uses.readers(node.out)}
        end = ends.pop() if len(ends) == 1 else None
        if end is None or end.out.broadcastable != node.out.broadcastable or len(members[end]) >= lengths[-1]:
            end = node
        last[node] = end
        members.setdefault(end, {})[node.out] = None
    found, forms, numbering = dict[Apply, Match](), dict[int, Fused](), Numbering()
    for end, inside in members.items():
        if len(inside) not in lengths:
            continue
        steps = [x.owner for x in reversed(inside)]
        read = dict.fromkeys(x for step in steps for x in step.inputs)
        operands = [x for x in read if x not in inside and (x.ndim or not isinstance(x, Constant))]
        operands.sort(key=lambda x: x.broadcastable != end.out.broadcastable)
        if operands and operands[0].broadcastable == end.out.broadcastable:
            # Chains of one form, as in the layers of a deep model, share a graph and so their generated code.
            chain = Graph.cut(operands, [end.out])
            form = numbering.body(chain)
            forms.setdefault(form, Fused("chain", chain))
            found[end] = forms[form], operands
    return found
