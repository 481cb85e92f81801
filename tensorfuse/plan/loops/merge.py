"""Merge loops that run the same recurrence: a loop, and the copies that its derivatives make of it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from tensorfuse.graph.fingerprint import Numbering, identity
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.control import Loop
from tensorfuse.plan.loops.walk import on_operands


def merge_loops(graph: Graph) -> Graph:
    # Loops with as many loops before them cannot depend on each other.
    nodes = graph.nodes()
    level: dict[Apply, int] = {}
    for node in nodes:
        level[node] = max((level[x.owner] for x in node.inputs if x.owner), default=0) + isinstance(node.op, Loop)
    layers: list[list[Apply]] = [[] for _ in range(max(level.values(), default=0) + 1)]
    for node in nodes:
        layers[level[node]].append(node)
    done: dict[Variable, Variable] = {}
    for layer in layers:
        groups: dict[Hashable, dict[Apply, Apply]] = {}
        for old in layer:
            if isinstance(op := old.op, Loop):
                new = on_operands(old, done)
                groups.setdefault((new.inputs[0], op.reverse, op.until, op.padded), {})[old] = new
        for group in groups.values():
            merged = _merge_group(list(group.values()))
            done.update(
                (a, merged[b]) for old, new in group.items() for a, b in zip(old.outputs, new.outputs, strict=True)
            )
        for old in layer:
            if not isinstance(old.op, Loop):
                done.update(zip(old.outputs, on_operands(old, done).outputs, strict=True))
    return graph.with_roots([done.get(root, root) for root in graph.roots])


def _numbered(loops: list[Apply]) -> list[dict[Variable, int]]:
    """Take carries that start alike to be equal, and part those whose new values then differ, until none do."""
    numbering = Numbering()
    leaves: list[list[Hashable]] = []
    for node in loops:
        firsts, sequences, constants = (list(map(identity, group)) for group in node.op.split(node.inputs[1:]))
        carries = [("carry", first, i in node.op.resizing) for i, first in enumerate(firsts)]
        leaves.append([*carries, *(("element", x) for x in sequences), *(("constant", x) for x in constants)])
    while True:
        found = [numbering.graph(node.op.body, keys) for node, keys in zip(loops, leaves, strict=True)]
        pairs = set()
        for node, keys, numbers in zip(loops, leaves, found, strict=True):
            for i in range(node.op.n_carry):
                pairs.add(pair := (numbers[node.op.body.inputs[i]], numbers[node.op.body.outputs[i]]))
                keys[i] = ("carry", *pair)
        if len(pairs) == len({before for before, _ in pairs}):
            return found


def _merge_group(loops: list[Apply]) -> dict[Variable, Variable]:
    """New outputs for independent loops of one length. Those that have a carry in common become one."""
    numbered = _numbered(loops)
    family: dict[Hashable, int] = {}
    families: dict[int, list[tuple[Apply, dict[Variable, int]]]] = {}
    for i, (node, numbers) in enumerate(zip(loops, numbered, strict=True)):
        op: Loop = node.op
        stop = numbers[op.body.outputs[-1]] if op.until else None
        marks = [(numbers[x], stop) for x in op.body.inputs[: op.n_carry or op.n_seq]]
        head = next((family[mark] for mark in marks if mark in family), i)
        family.update((mark, head) for mark in marks if mark not in family)
        families.setdefault(head, []).append((node, numbers))
    return {old: new for members in families.values() for old, new in _fused(members).items()}


def _fused(members: list[tuple[Apply, dict[Variable, int]]]) -> dict[Variable, Variable]:
    built: dict[int, Variable] = {}
    groups: list[dict[int, Variable]] = [{}, {}, {}]  # the operands: carries, sequences, constants
    new: dict[int, Variable] = {}
    results: dict[int, Variable] = {}
    checks: dict[Variable, None] = {}
    resizing: set[int] = set()
    for node, numbers in members:
        op: Loop = node.op
        for group, part in zip(groups, op.split(list(zip(op.body.inputs, node.inputs[1:], strict=True))), strict=True):
            for x, operand in part:
                group.setdefault(numbers[x], operand)
        done = {x: built.setdefault(numbers[x], x.type(x.name)) for x in op.body.inputs}
        for step in op.body.nodes():
            if numbers[step.outputs[0]] not in built:
                built.update(zip((numbers[y] for y in step.outputs), on_operands(step, done).outputs, strict=True))
            done.update((y, built[numbers[y]]) for y in step.outputs)
        for x, y in zip(op.body.inputs[: op.n_carry], op.body.outputs, strict=False):
            new.setdefault(numbers[x], done.get(y, y))
        results.update((numbers[y], done.get(y, y)) for y in op.results)
        checks.update((done.get(check, check), None) for check in op.body.checks)
        resizing.update(numbers[op.body.inputs[i]] for i in op.resizing)
        stop = [done.get(y, y) for y in op.body.outputs[len(node.outputs) :]]

    body = Graph([built[k] for group in groups for k in group], [*new.values(), *results.values(), *stop], list(checks))
    resized = tuple(i for i, k in enumerate(new) if k in resizing)
    fused = replace(op, body=body, n_carry=len(new), n_seq=len(groups[1]), resizing=resized)
    made = fused.make_node(node.inputs[0], *(operand for group in groups for operand in group.values()))
    made.origin = members[0][0].origin
    finals = dict(zip(new, made.outputs, strict=False))
    stacks = dict(zip(results, made.outputs[len(new) :], strict=True))
    return {
        y: finals[numbers[node.op.body.inputs[k]]] if k < node.op.n_carry else stacks[numbers[node.op.body.outputs[k]]]
        for node, numbers in members
        for k, y in enumerate(node.outputs)
    }
