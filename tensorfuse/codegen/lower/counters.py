"""The carries of a loop that count its steps, and what they say of how many it takes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tensorfuse.codegen.arrays import as_length, scalar
from tensorfuse.codegen.lengths import Length, fixed_length, varies
from tensorfuse.codegen.lower.integers import folded, is_tame
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops.control import Loop
from tensorfuse.plan.loops.walk import kind
from tensorfuse.plan.loops.whiles import negated

#: For some carries, the first value and what each step adds.
Counters = Mapping[Variable, tuple[Length, int]]


def counters_of(op: Loop, starts: Mapping[Variable, Length | None]) -> Counters:
    found = {}
    for old, new in zip(op.body.inputs[: op.n_carry], op.body.outputs, strict=False):
        if (start := starts.get(old)) is not None and kind(new.owner) in ("add", "sub"):
            is_sum, (a, b) = kind(new.owner) == "add", new.owner.inputs
            a, b = (b, a) if is_sum and b is old else (a, b)
            if a is old and isinstance(b, Constant):
                found[old] = start, int(b.data) if is_sum else -int(b.data)
    return found


def most_steps(
    steps: Steps, op: Loop, n: Length, counters: Counters, bounds: Mapping[Variable, Length | None]
) -> Length:
    """``n``, or fewer if the loop goes on only while a counter has not reached a constant, or one of ``bounds``."""
    going = negated(op.body.outputs[-1]) if op.until else None
    news = {new: counters[old] for old, new in zip(op.body.inputs, op.body.outputs, strict=False) if old in counters}
    for low, high, slack in _orderings(going) if going is not None else ():
        for counter, bound, sign in ((low, high, 1), (high, low, -1)):
            if counter not in news or bound.dtype != "int64":
                continue
            (start, step), end = news[counter], int(bound.data) if isinstance(bound, Constant) else bounds.get(bound)
            if end is None or step * sign <= 0 or not (is_tame(start) and is_tame(end) and is_tame(step)):
                continue
            distance = (end - start) * sign + slack
            if is_tame(distance) and (abs(step) == 1 or not varies(distance)):
                count = distance if abs(step) == 1 else -(-fixed_length(distance) // abs(step))
                n = chosen(steps, "minimum", n, chosen(steps, "maximum", count, 1))
    return n


def _orderings(x: Variable) -> Iterator[tuple[Variable, Variable, int]]:
    """Comparisons ``low < high + slack`` that hold if ``x`` is true."""
    stack = [x]
    while stack:
        node = stack.pop().owner
        if kind(node) == "and":
            stack += node.inputs
        elif (name := kind(node)) in ("lt", "le", "gt", "ge"):
            a, b = node.inputs
            yield (a, b, int(name == "le")) if name in ("lt", "le") else (b, a, int(name == "ge"))


def chosen(steps: Steps, op: str, a: Length, b: Length) -> Length:
    result = folded(steps, op, [scalar(a), scalar(b)])
    found = None if result is None else as_length(result)
    assert found is not None
    return found
