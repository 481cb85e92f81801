"""Move work out of a loop: before it what needs only the sequences, after it what no later step needs."""

from __future__ import annotations

from dataclasses import replace

from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import dims, pad_left, with_pattern
from tensorfuse.ops.control import Loop
from tensorfuse.ops.index import concat, slice_axis
from tensorfuse.ops.shape import broadcast
from tensorfuse.plan.loops.batch import batched, can_batch, is_heavy
from tensorfuse.plan.loops.products import join_slices, regroup
from tensorfuse.plan.loops.sums import Term, recurrent, terms
from tensorfuse.plan.loops.walk import Step, as_history, has_history, keeps_checks, kind, rewrite_loops
from tensorfuse.transform.reverse import is_continuous
from tensorfuse.transform.steps import unsteady

_SMALL_RANK = 2  # above it, the cost of an operation is in its elements and not in the call


def move_work(graph: Graph, eager: bool, as_written: bool) -> Graph:
    def change(old: Apply, new: Apply) -> list[Variable] | None:
        if old.op.until:
            return None
        outputs = _Motion(new, has_history(old), eager, as_written).outputs()
        return outputs if keeps_checks(new, outputs) else None

    return rewrite_loops(graph, change)


class _Motion:
    """Memory may grow with the steps only in a loop that stacks results, or reads another's (``gradient``)."""

    def __init__(self, node: Apply, gradient: bool, eager: bool, as_written: bool) -> None:
        self.gradient, self.eager, self.may_stack = gradient, eager, gradient or bool(node.op.results)
        self.step = step = Step(node)
        #: Values that results are parts of, and that are stacked in their place.
        self.wholes: set[Variable] = set()
        if eager and self.may_stack and not as_written:
            regroup(step)
        if eager:
            self.wholes = join_slices(step)
        loop = step.loop
        self.shifting = unsteady(step.nodes, loop.placeholders, [loop.carries[i].inner for i in loop.resizing])
        self.batchable = {
            x
            for x in step.nodes
            if self.shifting.isdisjoint(x.inputs)
            and can_batch(x, step.varying, gradient)
            and (self.may_stack or _is_view(x, step))
        }
        self.recurrent = recurrent(step)
        #: What needs only the sequences, and for those that are wanted, their values over all the steps.
        self.free = self._closure({element for _, element in loop.sequences})
        self.stacks = {element: as_history(sequence, element) for sequence, element in loop.sequences}

    def _closure(self, sources: set[Variable]) -> set[Variable]:
        found = set(sources)
        for node in self.step.nodes:
            if node in self.batchable and all(x in found or x not in self.step.varying for x in node.inputs):
                found.add(node.out)
        return found

    def _available(self, stacked: set[Variable]) -> set[Variable]:
        """What can be computed after the loop, if it stacks these. A carry's old and new values are one history."""
        found = stacked | self.free
        for i, carry in enumerate(self.step.loop.carries):
            if i not in self.step.loop.resizing and not stacked.isdisjoint((carry.inner, carry.new)):
                found.update((carry.inner, carry.new))
        for node in self.step.nodes:
            if self._can_follow(node, found):
                found.add(node.out)
        return found

    def _can_follow(self, node: Apply, available: set[Variable]) -> bool:
        if node not in self.batchable or node.out in self.recurrent and not (node.op.view or node.out in self.free):
            return False
        return all(x in available or x not in self.step.varying for x in node.inputs)

    def _source(self, x: Variable, available: set[Variable], views_only: bool) -> Variable:
        """The earliest value that ``x`` can be computed from, along with what is available."""
        while (node := x.owner) in self.batchable:
            missing = {y for y in node.inputs if y in self.step.varying and y not in available}
            moves = (
                kind(node) in ("dimshuffle", "rebroadcast", "reshape", "wrap")
                or kind(node) == "concat"
                and x not in self.recurrent
            )
            if len(missing) != 1 or not moves and (views_only or x in self.recurrent or is_heavy(node)):
                break
            (y,) = missing
            if not moves and y.ndim > _SMALL_RANK:
                break
            x = y
        return x

    def _sums(self) -> tuple[dict[int, list[Term]], set[Variable]]:
        """For each carry the terms to add after the loop, and what is available there."""
        loop = self.step.loop
        found = {i: terms(self.step, carry) or [] for i, carry in enumerate(loop.carries) if i not in loop.resizing}
        # A running float total that the user wrote keeps its order; a gradient's or a product's has none.
        free = [x for group in found.values() for x in group if loop.reverse or x.heavy or not is_continuous(x.running)]
        candidates = [term for term in free if self.shifting.isdisjoint(term.factors)]
        stacked = {self._source(y, self.free, True) for y in loop.results}
        stacked.update(
            y.owner.inputs[0] for y in loop.results if kind(y.owner) == "slice" and y.owner.inputs[0] in self.wholes
        )
        available = self._available(stacked)
        if self.gradient:
            products = [x for term in candidates if term.heavy for x in term.factors if x not in available]
            stacked.update(self._source(x, available, not self.eager) for x in products)
            available = self._available(stacked)
        if self.gradient and self.eager:
            # One more stack is worth it where it saves the addition and something else.
            for x in (term.factors[0] for term in candidates if len(term.factors) == 1):
                source = self._source(x, available, False)
                if x not in available and source is not self._source(x, available, True):
                    stacked.add(source)
            available = self._available(stacked)
        moved = {term for term in candidates if available.issuperset(term.factors)}
        return {i: [term for term in group if term in moved] for i, group in found.items()}, available

    def outputs(self) -> list[Variable]:
        step = self.step
        sums, available = self._sums()
        whole, nodes, varying = step.loop, step.nodes, step.varying
        moved = [term for group in sums.values() for term in group]
        wanted = varying.intersection([*whole.results, *(x for term in moved for x in term.factors)])
        skipped = {term.link: term.running for term in moved}
        inside = {*(carry.new for carry in whole.carries), *whole.checks}
        after, stacked = [], []
        for node in reversed(nodes):
            asked = [y for y in node.outputs if y in wanted]
            if (
                asked
                and self._can_follow(node, available)
                and (node.op.view or node.out in self.free or node.out not in inside)
            ):
                after.append(node)
                wanted.update(varying.intersection(node.inputs))
            else:
                stacked += asked
                inside.update(asked)
            if not inside.isdisjoint(node.outputs):
                inside.update([skipped[node]] if node in skipped else node.inputs)
        stacked += [carry.inner for carry in whole.carries if carry.inner in wanted]

        replacements = {link.out: running for link, running in skipped.items()}
        sequences = self._hoist(inside, replacements)
        step.loop = replace(whole, results=stacked, sequences=[*whole.sequences, *sequences])
        step.substitute(replacements)
        outputs = step.close()
        finals = [c.first if c.new is c.inner else y for c, y in zip(step.loop.carries, outputs, strict=False)]
        stacks = self.stacks | dict(zip(stacked, outputs[len(finals) :], strict=True))
        for node in reversed(after):
            stacks[node.out] = batched(node, stacks, whole.n)
        for i, group in sums.items():
            for term in group:
                finals[i] = with_pattern(term.added(finals[i], stacks, varying), whole.carries[i].inner.broadcastable)
        return finals + [
            stacks[y] if y in varying else as_history(broadcast(y, (whole.n, *dims(y))), y) for y in whole.results
        ]

    def _hoist(self, inside: set[Variable], replacements: dict[Variable, Variable]) -> list[tuple[Variable, Variable]]:
        """New sequences, and in ``replacements`` their elements. An engine that fuses keeps the cheap work inside."""
        if not self.may_stack:
            return []
        free = [node for node in self.step.nodes if node.outputs[0] in self.free and node.outputs[0] in inside]
        chosen = {x.out for x in free if is_heavy(x) or self.eager and (x.op.view or x.out.ndim <= _SMALL_RANK)}
        needed = self.step.ancestors(chosen)
        sequences = []
        for node in free:
            if (y := node.out) in needed:
                self.stacks[y] = batched(node, self.stacks, self.step.loop.n)
                replacements[y] = y.type()
                sequences.append((self.stacks[y], replacements[y]))
        return sequences


def _is_view(node: Apply, step: Step) -> bool:
    return bool(node.op.view and node.inputs[0] in step.varying)


def shift_histories(graph: Graph) -> Graph:
    """A carry's values before each step are those after each step, shifted by one: stack only the latter."""
    return rewrite_loops(graph, lambda old, new: _shifted(new))


def _shifted(node: Apply) -> list[Variable] | None:
    op: Loop = node.op
    position = {y: k for k, y in enumerate(op.results, op.n_carry)}
    derived: dict[int, int] = {}  # a result, and the carry whose old value it is
    sources: set[int] = set()
    for i in reversed(range(0 if op.until else op.n_carry)):
        old, new = position.get(op.body.inputs[i]), position.get(op.body.outputs[i])
        if old is not None and new is not None and old != new and old not in sources and i not in op.resizing:
            derived[old] = i
            sources.add(new)
    if not derived:
        return None
    kept = [k for k in range(len(node.outputs)) if k not in derived]
    smaller = replace(op, body=replace(op.body, outputs=[op.body.outputs[k] for k in kept])).make_node(*node.inputs)
    smaller.origin = node.origin
    outputs = dict(zip(kept, smaller.outputs, strict=True))
    for k, i in derived.items():
        later = outputs[position[op.body.outputs[i]]]
        parts = [pad_left(node.inputs[1 + i], later.ndim), later]
        joined = concat(parts[::-1] if op.reverse else parts, 0)
        outputs[k] = as_history(slice_axis(joined, 0, int(op.reverse), node.inputs[0]), op.body.inputs[i])
    return [outputs[k] for k in range(len(node.outputs))]
