"""The loop's gradient: a loop in the other direction, over activations that a copy of the first one saves.

The copy has the same operands and recurrence, so the plan merges it with the original.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tensorfuse.graph.op import without_test_values
from tensorfuse.graph.traversal import dependents, rebuild
from tensorfuse.graph.types import NullType
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import Dim, as_size, dims, dimshuffle, with_pattern
from tensorfuse.ops.constants import constant, tensor_type
from tensorfuse.ops.control import Carry, Loop, OpenLoop
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import Shape, SliceUpdate, slice_axis, take
from tensorfuse.ops.primitive import Primitive, Size, is_tensor, operands_of
from tensorfuse.ops.shape import full_like, iota, reshape
from tensorfuse.ops.user_op import Terms, sources
from tensorfuse.transform.reverse import backward, is_continuous, pull_back
from tensorfuse.transform.spelled import recognise
from tensorfuse.transform.steps import (
    close_lazily,
    fill_test_values,
    truncation,
    unconditional,
    unsteady,
    with_results,
)

_BOUND_ARITHMETIC = ("add", "sub", "mul", "neg", "cast")


def active(op: Loop, positions: Iterable[int]) -> set[Variable]:
    """The variables of the body that the operands at ``positions`` affect, in this step or a later one."""
    following: dict[Variable, list[Variable]] = {}
    for inner, new in zip(op.body.inputs[: op.n_carry], op.body.outputs, strict=False):
        following.setdefault(new, []).append(inner)
    for node in op.body.nodes():
        for output in node.outputs:
            for x in sources(output):
                following.setdefault(x, []).append(output)
    found: set[Variable] = set()
    stack = [op.body.inputs[i - 1] for i in positions]
    while stack:
        if (x := stack.pop()) not in found:
            found.add(x)
            stack.extend(following.get(x, ()))
    return found


def is_float(x: Variable) -> bool:
    return is_tensor(x) and is_continuous(x)


def fitted(value: Variable, like: Variable) -> Variable:
    return with_pattern(cast(value, like.dtype), like.broadcastable)


@pull_back.register(Loop)
def _loop_vjp(op: Loop, node: Apply, cotangents: Terms, wanted: Sequence[int]) -> Terms:
    """A cotangent, or None, for each operand."""
    with without_test_values():
        results = _Backward(node, cotangents, wanted).build()
    fill_test_values(results)
    return results


class _Backward:
    """The backward step is first written on the forward body's own variables, then moved into a loop of its own."""

    def __init__(self, node: Apply, cotangents: Sequence[Variable | None], wanted: Sequence[int]) -> None:
        self.node, self.cotangents, self.wanted = node, cotangents, wanted
        op: Loop = node.op
        inputs, outputs = op.body.inputs, op.body.outputs
        live = active(op, wanted)
        given = [k for k, g in enumerate(cotangents) if g is not None]
        flowing = op.reached([outputs[k] for k in given], lambda x: sources(x) if is_continuous(x) else ())
        #: A placeholder for the cotangent of each of the body's outputs that has one.
        self.seeds = {
            k: inputs[k].type()
            for k in range(op.n_carry)
            if is_float(inputs[k]) and inputs[k] in live and (k in given or inputs[k] in flowing)
        }
        self.seeds |= {k: outputs[k].type() for k in given if k >= op.n_carry and outputs[k] in live}
        totals: dict[Variable, Variable] = {}
        for k, seed in self.seeds.items():
            totals[outputs[k]] = totals[outputs[k]] + seed if outputs[k] in totals else seed
        positions = [i for i in range(len(inputs)) if (i in self.seeds if i < op.n_carry else i + 1 in wanted)]
        found = backward(totals, [inputs[i] for i in positions])
        #: The cotangents of the body's inputs.
        self.terms = {i: g for i in positions if (g := found.get(inputs[i])) is not None}

    def build(self) -> list[Variable | None]:
        node, op = self.node, self.node.op
        results: list[Variable | None] = [None] * len(node.inputs)
        for i, g in list(self.terms.items()):
            if not isinstance(g.type, NullType) and not (is_tensor(g) and is_tensor(op.body.inputs[i])):
                g = NullType(f"Only dense tensors get a gradient through scan; {node.inputs[i + 1]} is not one.")()
            if isinstance(g.type, NullType):
                if i < op.n_carry:  # it spoils every earlier step
                    return [g] * len(node.inputs)
                results[i + 1] = g
                del self.terms[i]
        if not self.terms and not any(k < op.n_carry for k in self.seeds):
            return results
        saved = _activations(op, list(self.terms.values()))
        if not all(map(is_tensor, saved)):
            return [NullType("The gradient of scan needs an earlier value of a state that is no tensor.")()] * node.nin
        for i, g in self._loop(saved).items():
            results[i + 1] = g
        return results

    def _loop(self, saved: list[Variable]) -> dict[int, Variable]:
        node, op = self.node, self.node.op
        operands, first_constant = node.inputs[1:], op.n_carry + op.n_seq
        extra = [*saved, constant(0, "int8")] if op.until else saved
        stacks = with_results(node, extra)[1] if extra else []
        steps = _Steps(node, Dim(0)(stacks[-1]) if op.until else None)

        elements = op.split(op.body.inputs)[1]
        moved = {x: x.type(x.name) for x in (*elements, *saved)}
        sequences = list(zip([*operands[op.n_carry : first_constant], *stacks], moved.values(), strict=False))
        for k, seed in self.seeds.items():
            if k >= op.n_carry and (rows := self.cotangents[k]) is not None:
                sequences.append((with_pattern(rows, (False, *seed.broadcastable)), seed))
        moved.update(zip(op.body.inputs[first_constant:], operands[first_constant:], strict=True))
        terms = dict(zip(self.terms, rebuild(list(self.terms.values()), moved), strict=True))

        carries: dict[int, Carry] = {}
        for k, seed in self.seeds.items():
            if k < op.n_carry:
                last = full_like(operands[k], 0) if (given := self.cotangents[k]) is None else fitted(given, seed)
                carries[k] = Carry(last, seed, fitted(terms[k], seed) if k in terms else full_like(seed, 0))
        for i, term in terms.items():
            if i >= first_constant:
                total = tensor_type(term.dtype, operands[i].broadcastable)()
                carries[i] = Carry(full_like(operands[i], 0, term.dtype), total, fitted(total + term, total))
        stacked = {i: term for i, term in terms.items() if op.n_carry <= i < first_constant}
        sequences = [(steps.select(sequence), element) for sequence, element in sequences]
        loop = OpenLoop(steps.count, list(carries.values()), sequences, list(stacked.values()), reverse=not op.reverse)
        found = dict(zip([*carries, *stacked], close_lazily(loop, set(operands)), strict=True))
        found |= {i: steps.spread(found[i], operands[i]) for i in stacked}
        return found | steps.of_firsts(op, {k: g for k, g in found.items() if k < op.n_carry})


class _Steps:
    """The steps that the gradient goes back through: those taken, or the last few of them."""

    def __init__(self, node: Apply, taken: Variable | None) -> None:
        limit = truncation(node)
        self.partial = taken is not None or limit is not None
        self.count = taken if taken is not None else node.inputs[0] if limit is None else node.inputs[0].owner.inputs[0]
        self.start: Size = 0
        if limit is not None:
            kept = E.switch(limit < 0, self.count, E.minimum(self.count, limit))
            self.start, self.count = self.count - kept, kept

    def select(self, sequence: Variable) -> Variable:
        return slice_axis(sequence, 0, self.start, self.count) if self.partial else sequence

    def spread(self, g: Variable, sequence: Variable) -> Variable:
        """The whole sequence's cotangent. A loop of no steps may not know the shape of its results' rows."""
        g = reshape(g, (Dim(0)(g), *dims(sequence)[1:]))
        if not self.partial:
            return g
        return SliceUpdate((0,), (1,), "add")(full_like(sequence, 0, g.dtype), g, as_size(self.start), self.count)

    def of_firsts(self, op: Loop, found: dict[int, Variable]) -> dict[int, Variable]:
        """The cotangents of the carries' first values, from those at ``start``. Skipped steps only shift the taps."""
        if isinstance(self.start, int):
            return found
        position = {x: k for k, x in enumerate(op.body.inputs[: op.n_carry])}
        newer = {k: position.get(y, -1) for k, y in enumerate(op.body.outputs) if y not in op.results}
        totals: dict[int, Variable] = {}
        for k, g in found.items():
            if _is_window(op.body.inputs[k], op.body.outputs[k]):
                rows = iota(Dim(0)(g)) - self.start
                totals[k] = E.switch(
                    dimshuffle(rows >= 0, (0, *["x"] * (g.ndim - 1))), take(g, E.maximum(rows, 0), 0), 0
                )
                continue
            for skipped in range(op.n_carry):
                term = E.switch(E.eq(self.start, skipped), g, 0)
                totals[k] = totals[k] + term if k in totals else term
                if (k := newer.get(k, -1)) < 0:
                    break
        return totals


def _is_window(old: Variable, new: Variable) -> bool:
    """Whether a carry holds a state's earlier values in one array, which each step shifts by a row."""
    kept = [x for joined in operands_of(new, "identity") for x in operands_of(joined, "concat")[:1]]
    return any(operands_of(part, "slice")[:1] == [old] for part in kept)


def _is_index(x: Variable) -> bool:
    return is_tensor(x) and x.ndim == 0 and not is_continuous(x)


def _activations(op: Loop, terms: list[Variable]) -> list[Variable]:
    """The forward values to save for ``terms``. The others are at hand, or are computed again from these."""
    nodes = op.body.nodes()
    carries, elements, _ = op.split(op.body.inputs)
    varying = dependents(nodes, [*carries, *elements])
    always = unconditional(op.body.roots)
    resized = unsteady(nodes, [*carries, *elements])
    # What comes from a state that cannot be stacked, such as a random generator, cannot be computed again.
    lost = {x for x in carries if not is_tensor(x)}
    for node in nodes:
        if not lost.isdisjoint(node.inputs):
            lost.update(x for x in node.outputs if not is_tensor(x))
    # The backward step then holds each spelled-out composite whole, so that the plan can find it there too.
    spelled = {node for form in recognise(nodes).values() for node in form.inside}

    def again(x: Variable) -> bool:
        node = x.owner
        if is_tensor(x) and not lost.isdisjoint(node.inputs):
            return False
        cheap = isinstance(node.op, Primitive) and (node.op.view or isinstance(node.op, (Dim, Shape)))
        # Slice bounds such as 2 * t and 2 * (t + 1), if saved, would no longer show that the length is fixed.
        cheap |= getattr(node.op, "name", None) in _BOUND_ARITHMETIC and all(map(_is_index, (x, *node.inputs)))
        return cheap or node in spelled or x in resized or node not in always or not is_tensor(x)

    saved: list[Variable] = []
    seen, stack = set(elements), terms[::-1]
    while stack:
        x = stack.pop()
        if x in seen or isinstance(x, Constant):
            continue
        seen.add(x)
        if x in varying and (x.owner is None or not again(x)):
            saved.append(x)
        elif x.owner is not None:
            stack.extend(reversed(x.owner.inputs))
    return saved
