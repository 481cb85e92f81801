"""Which branches of ``ifelse`` a piece of work lies in."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Collection, Container, MutableMapping, Sequence

from tensorfuse.graph.traversal import rebuild, toposort
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.control import IfElse
from tensorfuse.ops.elemwise import Elemwise

#: Conditions, outermost first, each with the value that it must have.
Path = tuple[tuple[Variable, bool], ...]
_MOST_PATHS = 16


def paths(roots: Sequence[Variable], nodes: Sequence[Apply]) -> dict[Apply, Path]:
    """For each of the sorted nodes, when it is needed. One that several unrelated branches need is left out."""
    uses: dict[Apply | None, set[Path | None]] = defaultdict(set)
    for x in roots:
        uses[x.owner].add(())
    found = {}
    for node in reversed(nodes):
        ways = _fewest(uses.pop(node, set()))
        if len(ways) == 1 and (only := next(iter(ways))) is not None:
            found[node] = only
        for i, x in enumerate(node.inputs):
            if i and isinstance(node.op, IfElse):
                uses[x.owner].update(
                    way if way is None else within(way, node.inputs[0], i <= node.nout) for way in ways
                )
            else:
                uses[x.owner].update(ways)
    return found


def within(path: Path, condition: Variable, taken: bool) -> Path:
    return path if (condition, taken) in path else (*path, (condition, taken))


def _fewest(ways: set[Path | None]) -> set[Path | None]:
    """The same cases, by as few paths as can be. None stands for more than are worth listing."""
    if len(ways) < 2:
        return ways
    known = {way for way in ways if way is not None}
    while both := {way[:-1] for way in known if way and (*way[:-1], (way[-1][0], not way[-1][1])) in known} - known:
        known |= both
    if () in known:
        return {()}
    known = {way for way in known if not any(way[:n] in known for n in range(len(way)))}
    return {None} if None in ways or len(known) > _MOST_PATHS else set(known)


def on_path(path: Path, values: Sequence[Variable], otherwise: Sequence[Variable]) -> list[Variable]:
    for condition, taken in reversed(path):
        sides = (*values, *otherwise) if taken else (*otherwise, *values)
        values = IfElse()(condition, *sides, return_list=True)
    return list(values)


def joined(roots: Sequence[Variable], outer: Collection[Variable]) -> list[Variable]:
    """The same values, with as few ``ifelse`` on each condition as can be.

    The plan then makes a single conditional of them, which need not hand whole arrays on to another.
    """
    roots, position = list(roots), 0
    # Rebuilding renews the conditions, so they are taken by their place, outermost first.
    while position < len(conditions := _conditions(roots, nodes := toposort(roots, outer))):
        condition = conditions[position]
        if sum(_is_on(node, condition) for node in nodes) > 1:
            roots, done = _settled(roots, nodes, condition), {x: x for x in outer}
            for group in _groups(roots, toposort(roots, outer), condition):
                halves = [[x for node in group for x in node.inputs[1 + k * node.nout :][: node.nout]] for k in (0, 1)]
                results = IfElse()(*rebuild([condition, *halves[0], *halves[1]], memo=done), return_list=True)
                results[0].owner.origin = group[0].origin
                done.update(zip((y for node in group for y in node.outputs), results, strict=True))
            roots = rebuild(roots, memo=done)
        position += 1
    return roots


def _is_on(node: Apply, condition: Variable) -> bool:
    return isinstance(node.op, IfElse) and node.inputs[0] is condition


def _settled(roots: Sequence[Variable], nodes: Sequence[Apply], condition: Variable) -> list[Variable]:
    """Inside a branch on this condition, the result of another ``ifelse`` on it is that of the same branch."""
    where, anywhere = paths(roots, nodes), dict[Variable, Variable]()
    sides = {taken: ChainMap[Variable, Variable]({}, anywhere) for taken in (True, False)}
    for node in nodes:
        if _is_on(node, condition):
            operands = [condition]
            for start, side in zip((1, 1 + node.nout), sides.values(), strict=True):
                operands += (values := [side.get(x, x) for x in node.inputs[start : start + node.nout]])
                side.update(zip(node.outputs, values, strict=True))
            anywhere.update(zip(node.outputs, node.clone_with_new_inputs(operands).outputs, strict=True))
            continue
        is_cheap = getattr(node.op, "view", False) or type(node.op) is Elemwise and not node.out.ndim
        _renew(node, anywhere, anywhere)
        for taken, side in sides.items():
            if is_cheap or (condition, taken) in where.get(node, ()):
                _renew(node, side.maps[0], side)
    return [anywhere.get(x, x) for x in roots]


def _renew(node: Apply, changed: Container[Variable], done: MutableMapping[Variable, Variable]) -> None:
    if any(x in changed for x in node.inputs):
        new = node.clone_with_new_inputs([done.get(x, x) for x in node.inputs])
        done.update(zip(node.outputs, new.outputs, strict=True))


def _conditions(roots: Sequence[Variable], nodes: Sequence[Apply]) -> list[Variable]:
    choices = [node for node in nodes if isinstance(node.op, IfElse)]
    where = paths(roots, nodes) if len(choices) > 1 else {}
    choices.sort(key=lambda node: len(where.get(node, ())))
    return list(dict.fromkeys(node.inputs[0] for node in choices))


def _groups(roots: Sequence[Variable], nodes: Sequence[Apply], condition: Variable) -> list[list[Apply]]:
    """The nodes on this condition that have one path and as many others of them before; earliest first."""
    where, level = paths(roots, nodes), dict[Apply | None, int]()
    groups: dict[tuple[int, Path], list[Apply]] = defaultdict(list)
    for node in nodes:
        level[node] = max((level.get(x.owner, 0) for x in node.inputs), default=0)
        if _is_on(node, condition):
            level[node] += 1
            if node in where:
                groups[level[node], where[node]].append(node)
    return [groups[key] for key in sorted(groups, key=lambda key: key[0]) if len(groups[key]) > 1]
