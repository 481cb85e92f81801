"""Rewrites of a region into steps that suit NumPy. The ops here exist only between this pass and the emitter."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tensorfuse.graph.fingerprint import Numbering
from tensorfuse.graph.traversal import Graph, clients
from tensorfuse.graph.types import INT_DTYPES
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.control import map_bodies
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.ops.primitive import Primitive
from tensorfuse.plan.patterns import made_by

_CHAIN = range(3, 200)  # how many elementwise nodes are worth running in blocks


@dataclass(frozen=True)
class Step(Primitive):
    """``kind`` is its key in the table of lowerings."""

    kind: str
    chain: Graph | None = None

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.kind

    @property
    def view(self) -> bool:  # type: ignore[override]
        return self.kind == "unchecked"


def fuse(graph: Graph, in_body: bool = False) -> Graph:
    nodes = graph.nodes()
    users, roots = clients(nodes), set(graph.roots)
    chains = {} if in_body else _chains(nodes, users, roots)
    done: dict[Variable, Variable] = {}
    for node in nodes:
        op, operands = chains.get(node) or _special(node, users, roots) or (node.op, node.inputs)
        new = Apply(op, [done.get(x, x) for x in operands], [x.type() for x in node.outputs], node.origin)
        done.update(zip(node.outputs, map_bodies(new, lambda body: fuse(body, True)) or new.outputs, strict=True))
    return graph.with_roots([done.get(x, x) for x in graph.roots])


def _special(
    node: Apply, users: dict[Variable, list[Apply]], roots: set[Variable]
) -> tuple[Any, list[Variable]] | None:
    out, name = node.outputs[0], node.op.name
    readers = users.get(out, []) if out not in roots else []
    if name == "wrap" and readers and node.inputs[0].dtype in INT_DTYPES and out.ndim and not node.op.labels:
        # Indexing checks and wraps by itself.
        if all(user.op.name == "gather" and user.inputs[0] is not out for user in readers):
            return Step("unchecked"), node.inputs[:1]
    if name == "broadcast" and len(readers) == 1 and not node.inputs[0].ndim:
        if readers[0].op.name in ("scatter", "slice_update") and readers[0].inputs[0] is out:
            return Step("full"), node.inputs
        if readers[0].op.name == "concat" and out.ndim == 1:
            return Step("full"), node.inputs
    if name == "sum" and not out.ndim and made_by(squares := node.inputs[0], "sqr") and len(users[squares]) == 1:
        if squares.dtype == out.dtype in ("float32", "float64") and squares not in roots:
            return Step("sum_of_squares"), squares.owner.inputs
    if name == "mul" and out.ndim == 2:
        for product, scale in (node.inputs, node.inputs[::-1]):
            if made_by(product, "matmul") and not scale.ndim and len(users[product]) == 1 and product not in roots:
                return Step("scaled_dot"), [*product.owner.inputs, scale]
    return None


def _chains(
    nodes: list[Apply], users: dict[Variable, list[Apply]], roots: set[Variable]
) -> dict[Apply, tuple[Any, list[Variable]]]:
    """For the last node of each run of elementwise nodes that nothing else reads: one step for them all."""
    last: dict[Apply, Apply] = {}
    members: dict[Apply, dict[Variable, None]] = {}  # the last result first
    for node in reversed(nodes):
        if not isinstance(node.op, Elemwise) or all(node.out.broadcastable) or _special(node, users, roots):
            continue
        ends = {last.get(user) for user in users.get(node.out, ())}
        end = ends.pop() if len(ends) == 1 and node.out not in roots else None
        if end is None or end.out.broadcastable != node.out.broadcastable or len(members[end]) >= _CHAIN[-1]:
            end = node
        last[node] = end
        members.setdefault(end, {})[node.out] = None
    found, forms, numbering = {}, dict[int, Step](), Numbering()
    for end, inside in members.items():
        if len(inside) not in _CHAIN:
            continue
        steps = [x.owner for x in reversed(inside)]
        read = dict.fromkeys(x for step in steps for x in step.inputs)
        operands = [x for x in read if x not in inside and (x.ndim or not isinstance(x, Constant))]
        # The emitter reads the result's shape off the first operand.
        operands.sort(key=lambda x: x.broadcastable != end.out.broadcastable)
        if operands and operands[0].broadcastable == end.out.broadcastable:
            # Chains of one form, as in the layers of a deep model, share a graph and so their generated code.
            chain = Graph.cut(operands, [end.out])
            form = numbering.body(chain)
            forms.setdefault(form, Step("chain", chain))
            found[end] = forms[form], operands
    return found
