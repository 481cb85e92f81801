"""Which variables may share memory, and when that memory is free to use again."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, KeysView, Mapping, Sequence

from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.control import Loop
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.ops.index import Scatter, SliceUpdate
from tensorfuse.ops.primitive import Primitive, has, is_tensor
from tensorfuse.ops.shape import Copy
from tensorfuse.ops.traits import Trait
from tensorfuse.plan.loops.walk import on_operands
from tensorfuse.plan.writes import handed_on, reads_first


class Aliases:
    """``aliases[x]``: the variables whose memory ``x`` may be a view of; just ``x`` if it has its own."""

    def __init__(self, nodes: Iterable[Apply], hands_on: bool = False) -> None:
        """With ``hands_on``, loops and conditionals keep to what ``handed_on`` says."""
        self._roots: dict[Variable, frozenset[Variable]] = {}
        for node in nodes:
            op = node.op
            if isinstance(op, Primitive) and op.view:
                self._roots[node.outputs[0]] = self[node.inputs[0]]
            elif not isinstance(op, Primitive) or op.bodies:
                own = handed_on(node) if hands_on else {}
                passed_on = [
                    y for y in node.outputs[: op.n_carry if isinstance(op, Loop) else None] if y.index not in own
                ]
                seen = _seen_through(node, passed_on) if own else node.inputs
                roots = frozenset(passed_on).union(*(self[x] for x in seen))
                self._roots.update(dict.fromkeys(passed_on, roots))

    def __getitem__(self, x: Variable) -> frozenset[Variable]:
        return self._roots.get(x) or frozenset((x,))

    @property
    def views(self) -> KeysView[Variable]:
        """The variables that may not have memory of their own."""
        return self._roots.keys()

    def owns(self, x: Variable) -> bool:
        return x.owner is not None and x not in self._roots


def whole(x: Variable) -> Variable:
    """The variable whose every element ``x`` shows exactly once."""
    while has(x.owner, Trait.WHOLE):
        x = x.owner.inputs[0]
    return x


def with_own_outputs(graph: Graph) -> Graph:
    """Copy each output that could share memory with an input, a constant, a larger array or another output."""
    aliases = Aliases(graph.nodes())
    taken: set[Variable] = set()
    outputs = []
    for output in graph.outputs:
        base = whole(output)
        fresh = aliases.owns(base) and base not in taken
        taken.add(base)
        outputs.append(output if fresh or not is_tensor(output) else Copy()(output))
    return graph.with_roots([*graph.checks, *outputs])


def partial_writes(new: Variable, old: Variable) -> list[Apply]:
    """The nodes that make ``new`` by changing parts of ``old``, first to last; none if it is made in another way."""
    chain = []
    while new.owner is not None and isinstance(new.owner.op, (Scatter, SliceUpdate)):
        chain.append(new.owner)
        new = new.owner.inputs[0]
    return chain[::-1] if new is old else []


def last_writes(graph: Graph, writes: Mapping[Variable, Variable]) -> dict[Apply, Variable]:
    """The nodes that may change a part of a shared variable in place, once all else is done; and that variable.

    ``writes`` maps new values to the old ones.
    """
    reads = Counter((*(x for node in graph.nodes() for x in node.inputs), *graph.roots) if writes else ())
    chains = {old: partial_writes(new, old) for new, old in writes.items()}
    return {node: old for old, chain in chains.items() if all(reads[n.out] == 1 for n in chain) for node in chain}


def _seen_through(node: Apply, outputs: Sequence[Variable]) -> list[Variable]:
    """The operands of which those outputs of a loop or conditional may be views."""
    positions = {1 + y.index for y in outputs} if isinstance(node.op, Loop) else set()
    for body in node.op.bodies:
        aliases = Aliases(body.nodes(), True)
        roots = set().union(*(aliases[body.outputs[y.index]] for y in outputs))
        positions.update(i for i, x in enumerate(body.inputs, 1) if x in roots)
    return [node.inputs[i] for i in positions]


def ready_for_writes(body: Graph, own: Collection[int], owned: Collection[Variable]) -> Graph:
    """With copies of the views that would keep a whole array from being overwritten, or the ``own`` outputs shared."""
    nodes = reads_first(body)
    aliases, last_read = Aliases(nodes, True), {x: i for i, node in enumerate(nodes) for x in node.inputs}
    last_read |= dict.fromkeys(body.outputs, len(nodes))
    parts, in_the_way = defaultdict[Variable, list[Variable]](list), set[Variable]()
    for i, node in enumerate(nodes):
        written = [0] if isinstance(node.op, (Scatter, SliceUpdate)) else handed_on(node).values()
        for base in (whole(node.inputs[k]) for k in written):
            if aliases.owns(base) or base in owned:
                in_the_way.update(x for x in parts[base] if last_read.get(x, 0) >= i)
        for y in node.outputs:
            for root in aliases[y] - {whole(y)}:
                parts[root].append(y)

    done: dict[Variable, Variable] = {}
    for node in nodes if in_the_way else ():
        outputs = on_operands(node, done).outputs
        done.update((x, Copy()(y) if x in in_the_way else y) for x, y in zip(node.outputs, outputs, strict=True))
    body = body.with_roots([done.get(x, x) for x in body.roots])
    aliases, outputs, taken = Aliases(body.nodes(), True), list(body.outputs), set[Variable]()
    for k in own:
        if (aliases.owns(base := whole(outputs[k])) or base in owned) and base not in taken:
            taken.add(base)
        else:
            outputs[k] = Copy()(outputs[k])
    outputs = [y if k in own or taken.isdisjoint(aliases[y]) else Copy()(y) for k, y in enumerate(outputs)]
    return Graph(body.inputs, outputs, body.checks)


def lifetimes(
    nodes: Sequence[Apply],
    aliases: Aliases,
    kept: Iterable[Variable],
    owned: Collection[Variable],
    targets: Callable[[Apply], Iterable[Variable]],
) -> Iterator[tuple[Apply, list[Variable], list[Variable]]]:
    """Each node, those of its ``targets`` that it may overwrite, and the values that are dead after it.

    The ``kept`` values outlive the nodes. Of the inputs, only the ``owned`` may be overwritten.
    """
    last_read = {x: i for i, node in enumerate(nodes) for x in node.inputs} | dict.fromkeys(kept, len(nodes))
    last_view = dict(last_read)
    for x in filter(last_read.__contains__, aliases.views):
        for root in aliases[x]:
            last_view[root] = max(last_read[x], last_view.get(root, 0))
    for i, node in enumerate(nodes):
        spare = (
            x
            for x in targets(node)
            if last_view.get(base := whole(x)) == i
            and (aliases.owns(base) or base in owned)
            and _alone(x, node, aliases)
        )
        dead = [x for x in dict.fromkeys(node.inputs + node.outputs) if x.owner and last_read.get(x, i) == i]
        yield node, list(spare), dead


def _alone(x: Variable, node: Apply, aliases: Aliases) -> bool:
    """No other operand looks at ``x``'s memory, unless element for element."""
    if aliases.views.isdisjoint(node.inputs) and isinstance(node.op, Elemwise):
        return True
    others = [y for y in node.inputs if y is not x]
    is_once = len(others) == len(node.inputs) - 1 or isinstance(node.op, Elemwise)
    return is_once and all(aliases[x].isdisjoint(aliases[y]) for y in others)
