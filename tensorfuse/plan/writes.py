"""Follow an array through the writes into it, across loops and conditionals, so that they can be made in place."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict

from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.control import Cond, Loop
from tensorfuse.ops.generators import GeneratorDraw
from tensorfuse.ops.index import Scatter, SliceUpdate
from tensorfuse.ops.primitive import Primitive, has
from tensorfuse.ops.traits import Trait


def sources(y: Variable) -> set[Variable]:
    """The variables of which ``y`` may be the same array, with parts of it updated; ``y`` is one of them."""
    found, stack = set(), [y]
    while stack:
        if (x := stack.pop()) not in found:
            found.add(x)
            stack += [] if x.owner is None else [x.owner.inputs[i] for i in _continued(x.owner, x.index)]
    return found


def _continued(node: Apply, k: int) -> list[int]:
    """The positions of the operands that output ``k`` may be, with parts of them updated."""
    op = node.op
    if isinstance(op, Loop):
        return [1 + k] if k < op.n_carry and op.body.inputs[k] in sources(op.body.outputs[k]) else []
    if isinstance(op, Cond):
        found = [(body.inputs, sources(body.outputs[k])) for body in op.bodies]
        return sorted({i for inputs, reached in found for i, x in enumerate(inputs, 1) if x in reached})
    if isinstance(op, GeneratorDraw):
        return [] if k else [0]
    return [0] if isinstance(op, (Scatter, SliceUpdate)) or has(node, Trait.WHOLE) else []


def updated_operands(node: Apply) -> list[int]:
    """The positions of the arrays that a write, a loop or a conditional would gain by being allowed to overwrite."""
    if not isinstance(node.op, (Scatter, SliceUpdate, GeneratorDraw, Loop, Cond)):
        return []
    return sorted({i for k, y in enumerate(node.outputs) if getattr(y, "ndim", 0) for i in _continued(node, k)})


def handed_on(node: Apply) -> dict[int, int]:
    """The outputs of a loop or conditional that its bodies make by writing into an operand, with its position.

    An engine that runs one operation at a time gives the bodies each such operand as their own, or else a copy. They
    give back each such output in memory that nothing else looks at.
    """
    found: dict[int, int] = {}
    for k in range(node.nout if isinstance(node.op, (Loop, Cond)) else 0):
        operands = [i for i in _written_into(node, k) if i not in found.values() and node.inputs[i].ndim]
        if operands and node.outputs[k].ndim:
            found[k] = operands[0]
    return found


def _written_into(node: Apply, k: int) -> list[int]:
    def is_written(x: Variable) -> bool:
        if x.owner is not None and isinstance(x.owner.op, (Loop, Cond)):
            return bool(_written_into(x.owner, x.index))
        return x.owner is not None and isinstance(x.owner.op, (Scatter, SliceUpdate))

    op = node.op
    if isinstance(op, Loop):
        return [1 + k] if k < op.n_carry and any(map(is_written, sources(op.body.outputs[k]))) else []
    chains = [(body.inputs, chain) for body in op.bodies if any(map(is_written, chain := sources(body.outputs[k])))]
    return [i for inputs, chain in chains for i, x in enumerate(inputs, 1) if x in chain]


def reads_first(graph: Graph) -> list[Apply]:
    """The nodes in their usual order, except that an update waits for whatever else can read the old array first."""
    nodes = graph.nodes()
    updated = {node: [node.inputs[i] for i in updated_operands(node)] for node in nodes}
    if not any(updated.values()):
        return nodes
    base: dict[Variable, Variable] = {}
    for node in nodes:
        if isinstance(node.op, Primitive) and node.op.view:
            base[node.outputs[0]] = base.get(node.inputs[0], node.inputs[0])
    looks_at = {node: {base.get(x, x) for x in node.inputs} for node in nodes}
    readers = Counter(x for arrays in looks_at.values() for x in arrays)
    missing, followers = Counter[int](), defaultdict[Apply, list[int]](list)
    for k, node in enumerate(nodes):
        for maker in {x.owner for x in node.inputs if x.owner}:
            missing[k] += 1
            followers[maker].append(k)

    def must_wait(k: int) -> bool:
        return any(readers[base.get(x, x)] > 1 for x in updated[nodes[k]])

    ready, waiting, order = [k for k in range(len(nodes)) if not missing[k]], list[int](), []
    while ready or waiting:
        free = [k for k in waiting if not must_wait(k)]
        if free or not ready:
            waiting.remove(k := (free or waiting)[0])
        elif must_wait(k := heapq.heappop(ready)):
            waiting.append(k)
            continue
        order.append(nodes[k])
        readers.subtract(looks_at[nodes[k]])
        for later in followers[nodes[k]]:
            missing[later] -= 1
            if not missing[later]:
                heapq.heappush(ready, later)
    return order
