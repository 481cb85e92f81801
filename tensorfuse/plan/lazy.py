"""Turn ``ifelse`` nodes into ``Cond`` nodes that hold the work that only their branches need.

Those on one condition that do not wait for each other become one. Work that several need is done in the first, which
passes its results on, so nothing is computed twice.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from functools import reduce
from typing import NamedTuple

from tensorfuse.graph.fingerprint import identity
from tensorfuse.graph.traversal import Graph, frontier, rebuild
from tensorfuse.graph.types import DISCRETE_DTYPES
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import Dim
from tensorfuse.ops.constants import constant
from tensorfuse.ops.control import Cond, IfElse, Unset, map_bodies
from tensorfuse.ops.elemwise import E, Elemwise
from tensorfuse.ops.index import Shape
from tensorfuse.ops.primitive import Primitive, is_tensor

MAX_NESTING = 60
_MOST_OUTCOMES = 16  # work that more branches than this need is done whichever are taken

#: A condition, and one of its values.
_Outcome = tuple[Variable, bool]
_Outcomes = frozenset[_Outcome]


def make_lazy(graph: Graph, depth: int = 0) -> Graph:
    if depth > MAX_NESTING:
        raise ValueError(
            f"Loops and ifelse branches are nested more than {MAX_NESTING} deep. Flatten some, or use switch."
        )
    nodes = graph.nodes()
    if any(isinstance(node.op, IfElse) for node in nodes):
        return _Branches(_with_equal_conditions_merged(graph), depth).result
    if not any(getattr(node.op, "bodies", ()) for node in nodes):
        return graph
    roots = rebuild(graph.roots, rule=lambda node: map_bodies(node, lambda body: make_lazy(body, depth + 1)))
    return graph.with_roots(roots)


def _with_equal_conditions_merged(graph: Graph) -> Graph:
    seen: dict[Hashable, Variable] = {}

    def merged(node: Apply) -> Variable | None:
        if type(node.op) is not Elemwise or node.out.ndim:
            return None
        return seen.setdefault((node.op, *map(identity, node.inputs)), node.out)

    return graph.with_roots(rebuild(graph.roots, rule=merged))


def _outcome(node: Apply, position: int) -> _Outcomes:
    """What must hold for the node to read this operand."""
    lazy = position and isinstance(node.op, IfElse)
    return frozenset([(node.inputs[0], position <= node.nout)] if lazy else [])


def _is_repeated(node: Apply) -> bool:
    """Whether each branch that needs it computes it: sizes and views, which say more as such, and what is no tensor."""
    if not isinstance(op := node.op, Primitive):
        return False
    size = isinstance(op, Elemwise) and not node.out.ndim and all(x.dtype in DISCRETE_DTYPES for x in node.inputs)
    return size or op.view or isinstance(op, (Dim, Shape)) or not all(map(is_tensor, node.outputs))


class _Home(NamedTuple):
    """Where conditional work is done: in the branch that runs if any of the ``outcomes`` holds."""

    level: int
    outcomes: _Outcomes


class _Branches:
    def __init__(self, graph: Graph, depth: int) -> None:
        self.depth, nodes = depth, graph.nodes()
        #: For each node the outcomes that all its uses need, and those of the outermost conditions that reach it.
        self.needs: dict[Apply, _Outcomes] = {root.owner: frozenset() for root in graph.roots if root.owner}
        self.reach: dict[Apply, _Outcomes] = defaultdict(frozenset)
        self.always = set(self.needs)
        for node in reversed(nodes):
            self._look_up_from(node)
        #: How many outermost conditionals come one after another, up to this node.
        self.level: dict[Apply, int] = {}
        for node in nodes:
            own = node in self.always and isinstance(node.op, IfElse)
            self.level[node] = own + max((self.level[x.owner] for x in node.inputs if x.owner), default=0)
        self.home = self._homes(nodes)
        #: For each home, the values that are read elsewhere.
        self.passed: dict[_Home, dict[Variable, None]] = defaultdict(dict)
        groups: dict[tuple[int, Variable], list[Apply]] = defaultdict(list)
        for node in nodes:
            if node in self.always and isinstance(node.op, IfElse):
                groups[self.level[node], node.inputs[0]].append(node)
        self.done: dict[Variable, Variable] = {}
        self._build(nodes, groups)
        self.result = graph.with_roots([self.done.get(root, root) for root in graph.roots])

    def _look_up_from(self, node: Apply) -> None:
        reach = self.reach[node]
        if not self.needs[node] and (len(reach) > _MOST_OUTCOMES or _is_certain(reach)):
            self.always.add(node)
        for i, x in enumerate(node.inputs):
            if (maker := x.owner) is not None:
                need = self.needs[node] | (own := _outcome(node, i))
                self.needs[maker] = self.needs[maker] & need if maker in self.needs else need
                if node in self.always and not own:
                    self.always.add(maker)
                elif maker not in self.always:
                    self.reach[maker] |= own if node in self.always else reach

    def _homes(self, nodes: list[Apply]) -> dict[Apply, _Home]:
        first: dict[Apply, int] = {}
        for node in reversed(nodes):
            level = self.level[node] if node in self.always else first[node]
            for x in node.inputs:
                if x.owner is not None and x.owner not in self.always:
                    first[x.owner] = min(level, first.get(x.owner, level))
        return {node: _Home(level, self.reach[node]) for node, level in first.items()}

    def _build(self, nodes: list[Apply], groups: dict[tuple[int, Variable], list[Apply]]) -> None:
        chosen: dict[_Home, list[Variable]] = defaultdict(list)
        for (level, condition), members in groups.items():
            for taken in (True, False):
                values = [x for node in members for x in _branch_values(node, taken)]
                chosen[_Home(level, frozenset([(condition, taken)]))] = values
        # What a branch reads is passed on by an earlier one, so the last are looked at first.
        homes = sorted({**chosen, **dict.fromkeys(self.home.values())}, key=lambda h: (h.level, -len(h.outcomes)))
        roots, inside = {}, {}
        for home in reversed(homes):
            roots[home] = [*chosen[home], *map(self._guarded, self.passed[home])]
            inside[home] = self._inside(home, roots[home])

        steps: dict[int, list[Apply]] = defaultdict(list)
        for node in nodes:
            if node in self.always and not isinstance(node.op, IfElse):
                steps[self.level[node]].append(node)
        by_level: dict[int, list[_Home]] = defaultdict(list)
        for home in homes:
            by_level[home.level].append(home)
        for level in range(max(self.level.values()) + 1):
            for home in by_level[level]:
                (condition, _), *others = home.outcomes
                pair = [_Home(level, frozenset([(condition, taken)])) for taken in (True, False)]
                members = [] if others else groups.get((level, condition), [])
                if members and home == pair[0]:
                    within = inside[pair[0]] | inside[pair[1]]
                    self._cond(self.done.get(condition, condition), members, pair, roots, within)
                elif not members and roots[home]:
                    self._cond(self._any_of(home), [], [home], roots, inside[home])
            for node in steps[level]:
                new = node.clone_with_new_inputs([self.done.get(x, x) for x in node.inputs])
                outputs = map_bodies(new, lambda body: make_lazy(body, self.depth + 1)) or new.outputs
                self.done.update(zip(node.outputs, outputs, strict=True))

    def _inside(self, home: _Home, roots: list[Variable]) -> set[Variable]:
        """The variables that this branch computes. It notes those that it reads from other branches."""
        inside: set[Variable] = set()
        stack = list(roots)
        while stack:
            x = stack.pop()
            if x in inside or (node := x.owner) is None or node in self.always:
                continue
            if self.home.get(node, home) == home or _is_repeated(node) or not is_tensor(x):
                inside.add(x)
                stack += node.inputs
            else:
                self.passed[self.home[node]][x] = None
        return inside

    def _guarded(self, x: Variable) -> Variable:
        """A value to pass on. If an inner branch makes it, that must not run merely for this."""
        inner = self.needs[x.owner] - (own if len(own := self.reach[x.owner]) == 1 else frozenset())
        for condition, taken in sorted(inner, key=lambda o: -len(self.needs.get(o[0].owner, ()))):
            x = IfElse()(condition, x, _unset(x)) if taken else IfElse()(condition, _unset(x), x)
        return x

    def _any_of(self, home: _Home) -> Variable:
        """Whether any of the outcomes holds; true, too, if one of them is known only after this work."""
        late = any(c.owner is not None and self.level[c.owner] >= home.level for c, _ in home.outcomes)
        if late or _is_certain(home.outcomes) or len(home.outcomes) > _MOST_OUTCOMES:
            return constant(True, "bool")
        return reduce(E.or_, [self.done.get(c, c) if taken else ~self.done.get(c, c) for c, taken in home.outcomes])

    def _cond(
        self,
        condition: Variable,
        members: list[Apply],
        homes: list[_Home],
        roots: dict[_Home, list[Variable]],
        inside: set[Variable],
    ) -> None:
        """One node for the ``members``, and for what the homes pass on. ``homes`` are its one or two branches."""
        made = [y for node in members for y in node.outputs]
        true, false = ([*(roots[home] for home in homes), []])[:2]
        count = len(made)
        true, false = (
            [*true, *map(_unset, false[count:])],
            [*false[:count], *map(_unset, true[count:]), *false[count:]],
        )
        inside = inside.union(x for x in (*true, *false) if x.owner is not None and isinstance(x.owner.op, Unset))
        operands = frontier([*true, *false], inside)
        bodies = [make_lazy(Graph.cut(operands, part), self.depth + 1) for part in (true, false)]
        outputs = Cond(bodies[0], bodies[1])(condition, *(self.done.get(x, x) for x in operands), return_list=True)
        outputs[0].owner.origin = members[0].origin if members else None
        self.done.update(zip([*made, *(x for home in homes for x in self.passed[home])], outputs, strict=True))


def _is_certain(outcomes: _Outcomes) -> bool:
    return any((condition, not taken) in outcomes for condition, taken in outcomes)


def _branch_values(node: Apply, taken: bool) -> list[Variable]:
    values = node.inputs[1:]
    return values[: node.nout] if taken else values[node.nout :]


def _unset(x: Variable) -> Variable:
    return Unset(x.dtype, x.broadcastable)()
