"""The gradient of one step of a loop, and the loop in the other direction that repeats it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from tensorfuse.graph.types import NullType
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import Dim, as_size, dims, dimshuffle, with_pattern
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.control import Carry, Loop
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import SliceUpdate, slice_axis, take
from tensorfuse.ops.primitive import Size, is_tensor, operands_of
from tensorfuse.ops.shape import full_like, iota, reshape
from tensorfuse.ops.user_op import Terms, sources
from tensorfuse.transform.reverse import Inside, backward, is_continuous
from tensorfuse.transform.steps import truncation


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


class StepGradient:
    """The cotangents of a step's inputs. ``inputs`` and ``outputs`` are those of the node's body, or stand for them.

    With ``inside``, each constant's cotangent is added to its running total where it arises.
    """

    def __init__(
        self,
        node: Apply,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Terms,
        wanted: Collection[int],
        inside: Inside | None,
    ) -> None:
        self.node, self.inputs, self.cotangents = node, inputs, cotangents
        op: Loop = node.op
        own, live = op.body, active(op, wanted)
        given = [k for k, g in enumerate(cotangents) if g is not None]
        flowing = op.reached([own.outputs[k] for k in given], lambda x: sources(x) if is_continuous(x) else ())
        #: A placeholder for the cotangent of each of the body's outputs that has one.
        self.seeds = {
            k: x.type()
            for k, x in enumerate(own.inputs[: op.n_carry])
            if is_float(x) and x in live and (k in given or x in flowing)
        }
        self.seeds |= {k: own.outputs[k].type() for k in given if k >= op.n_carry and own.outputs[k] in live}
        positions = [i for i in range(len(inputs)) if (i in self.seeds if i < op.n_carry else i + 1 in wanted)]
        constants = [i for i in positions if i >= op.n_carry + op.n_seq and is_float(inputs[i])]
        #: A placeholder for the running total of a constant's cotangent.
        self.totals = {i: inputs[i].type() for i in constants if inside is not None and inputs[i].ndim}
        #: Each placeholder, with the variable whose cotangent it is.
        self.likes = {seed: outputs[k] for k, seed in self.seeds.items()}
        self.likes |= {total: inputs[i] for i, total in self.totals.items()}
        starts: dict[Variable, Variable] = {}
        for seed, y in self.likes.items():
            starts[y] = starts[y] + seed if y in starts else seed
        found = backward(starts, [inputs[i] for i in positions], inside=inside, stop=inputs)
        self.terms = {i: g for i in positions if (g := found.get(inputs[i])) not in (None, self.totals.get(i))}
        #: For the operands that have no gradient, why. None of them has one if the loop is ``spoilt``.
        self.nulls: dict[int, Variable] = {}
        for i, g in list(self.terms.items()):
            if not isinstance(g.type, NullType) and not (is_tensor(g) and is_tensor(inputs[i])):
                g = NullType(f"Only dense tensors get a gradient through scan; {node.inputs[i + 1]} is not one.")()
            if isinstance(g.type, NullType):
                self.nulls[i] = g
                del self.terms[i]
        self.spoilt = next((g for i, g in self.nulls.items() if i < op.n_carry), None)

    def carries(self, so_far: Mapping[int, Variable]) -> dict[int, Carry]:
        """The backward loop's, for the carries and the constants. ``so_far`` has cotangents for those to start from."""
        op, operands, found = self.node.op, self.node.inputs[1:], {}
        for k, seed in self.seeds.items():
            if k < op.n_carry:
                last = full_like(operands[k], 0) if (given := self.cotangents[k]) is None else fitted(given, seed)
                found[k] = Carry(last, seed, fitted(self.terms[k], seed) if k in self.terms else full_like(seed, 0))
        for i, term in self.terms.items():
            if i >= op.n_carry + op.n_seq:
                total = self.totals[i] if i in self.totals else tensor_type(term.dtype, operands[i].broadcastable)()
                first = fitted(so_far[i + 1], total) if i + 1 in so_far else full_like(operands[i], 0, total.dtype)
                found[i] = Carry(first, total, fitted(term if i in self.totals else total + term, total))
        return found

    @property
    def rows(self) -> list[tuple[Variable, Variable]]:
        """The cotangents of the stacked results, as sequences."""
        return [
            (with_pattern(rows, (False, *seed.broadcastable)), seed)
            for k, seed in self.seeds.items()
            if k >= self.node.op.n_carry and (rows := self.cotangents[k]) is not None
        ]

    @property
    def stacked(self) -> dict[int, Variable]:
        """The cotangents of the sequences' elements."""
        op = self.node.op
        return {i: term for i, term in self.terms.items() if op.n_carry <= i < op.n_carry + op.n_seq}

    def results(self, found: Mapping[int, Variable], steps: Steps, so_far: Mapping[int, Variable]) -> Terms:
        """A cotangent, or None, for each operand, from what the backward loop gives for the body's inputs."""
        node, op = self.node, self.node.op
        found = {i: steps.spread(g, node.inputs[i + 1]) if i in self.stacked else g for i, g in found.items()}
        found |= steps.of_firsts(op, {k: g for k, g in found.items() if k < op.n_carry}) | self.nulls
        return [found.get(i - 1, so_far.get(i)) for i in range(node.nin)]


class Steps:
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
