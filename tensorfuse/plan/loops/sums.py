"""Carries that only add something up, such as a weight's gradient, and their totals as one operation each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import dimshuffle, with_pattern
from tensorfuse.ops.control import Carry
from tensorfuse.ops.index import Scatter
from tensorfuse.ops.matmul import MatMul, rows, swap_last
from tensorfuse.ops.reduce import reduce
from tensorfuse.plan.loops.walk import Step, kind

_MAX_PARTS = 32


@dataclass(eq=False)
class Term:
    """What the node ``link`` adds to a running total. ``factors`` are the varying values that the sum needs."""

    link: Apply
    running: Variable
    factors: list[Variable]
    heavy: bool

    def added(self, total: Variable, stacks: Mapping[Variable, Variable], varying: set[Variable]) -> Variable:
        """``total``, plus this term over all the steps."""
        link, name = self.link, kind(self.link)
        if name == "scatter":
            return link.op(total, *(stacks[x] for x in link.inputs[1:]))
        if name == "slice_update":
            part, start = (stacks[x] for x in link.inputs[1:3])
            part = with_pattern(part, (False, True, *part.broadcastable[2:]))
            return Scatter("add")(total, dimshuffle(part, (0, *range(2, part.ndim))), start)
        for part in _parts(link.inputs[link.inputs[0] is self.running], varying):
            total = link.op(total, _total(part, stacks, varying))
        return total


def terms(step: Step, carry: Carry) -> list[Term] | None:
    """The terms that could be summed outside the loop, or None if the step reads the carry for more than adding."""
    found, x = [], carry.inner
    while x is not carry.new:
        links = step.clients.get(x, [])
        if len(links) != 1 or x in step.roots or not _adds(links[0], x):
            return None
        term = _term(links[0], x, step.varying)
        found += [term] if term and step.varying.issuperset(term.factors) else []
        x = links[0].out
    return found if x not in step.clients and step.roots.count(x) == 1 else None


def _adds(link: Apply, x: Variable) -> bool:
    name = kind(link)
    if name in ("scatter", "slice_update"):
        return link.op.mode == "add" and link.inputs[0] is x
    return (name == "add" or name == "sub" and link.inputs[0] is x) and link.out.type == x.type and x.dtype != "bool"


def _term(link: Apply, running: Variable, varying: set[Variable]) -> Term | None:
    if kind(link) == "scatter":
        return Term(link, running, link.inputs[1:], True)
    if kind(link) == "slice_update":
        length = link.inputs[3]
        one_row = link.op.axes == (0,) and isinstance(length, Constant) and length.data == 1
        return Term(link, running, link.inputs[1:3], running.ndim <= 3) if one_row else None
    parts = _parts(link.inputs[link.inputs[0] is running], varying)
    pairs = [_factors(part, varying) for part in parts]
    return Term(link, running, [x for pair, part in zip(pairs, parts, strict=True) for x in pair or [part]], all(pairs))


def _parts(x: Variable, varying: set[Variable]) -> list[Variable]:
    """A sum of products, as its products; anything else whole."""
    parts: list[Variable] = []
    stack = [x]
    while stack and len(parts) + len(stack) < _MAX_PARTS:
        y = stack.pop()
        if kind(y.owner) == "add" and y in varying:
            stack += y.owner.inputs
        else:
            parts.append(y)
    return parts if not stack and all(_factors(part, varying) for part in parts) else [x]


def _unwrapped(x: Variable, varying: set[Variable]) -> tuple[Variable, list[Apply]]:
    wrappers = []
    while x in varying and kind(x.owner) in ("dimshuffle", "rebroadcast", "neg"):
        wrappers.append(x.owner)
        x = x.owner.inputs[0]
    return x, wrappers


def _factors(x: Variable, varying: set[Variable]) -> list[Variable]:
    """The operands of a matrix product, or the column and the row of an outer one, if both vary."""
    x = _unwrapped(x, varying)[0]
    if x.ndim != 2 or kind(x.owner) not in ("matmul", "mul") or not varying.issuperset(x.owner.inputs):
        return []
    if kind(x.owner) == "matmul":
        return list(x.owner.inputs)
    by_pattern = {factor.broadcastable: factor for factor in x.owner.inputs}
    column, row = by_pattern.get((False, True)), by_pattern.get((True, False))
    return [] if column is None or row is None else [column, row]


def _total(x: Variable, stacks: Mapping[Variable, Variable], varying: set[Variable]) -> Variable:
    if not (factors := _factors(x, varying)):
        return reduce("sum", stacks[x], [0])
    product, wrappers = _unwrapped(x, varying)
    left, right = (stacks[factor] for factor in factors)
    total = with_pattern(MatMul()(swap_last(rows(swap_last(left))), rows(right)), product.broadcastable)
    for wrapper in reversed(wrappers):
        total = wrapper.op(total)
    return total


def recurrent(step: Step) -> set[Variable]:
    """The variables that the next step or a check needs, leaving aside the terms of sums."""
    loop = step.loop
    carried = [carry.new for carry in loop.carries if terms(step, carry) is None]
    return step.ancestors([*carried, *loop.checks])
