"""The gradient of a loop whose log would not fit: a stretch at a time, each from a state that is kept or recomputed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import as_size, pad_left, with_pattern
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.control import Carry, Loop, OpenLoop
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.index import SliceUpdate, pick, slice_axis
from tensorfuse.ops.primitive import Size
from tensorfuse.ops.shape import broadcast, zeros
from tensorfuse.ops.user_op import Terms
from tensorfuse.transform.lengths import Lengths
from tensorfuse.transform.step_gradient import fitted

#: The cotangents of a loop's operands, from those of its outputs and those that its constants have so far.
Pull = Callable[[Apply, Terms, Mapping[int, Variable]], Terms]


def _put(stack: Variable, position: Variable, rows: Variable, count: Size = 1) -> Variable:
    return SliceUpdate((0,), (1,), "set")(stack, rows, position, as_size(count))


class Stretches:
    """A loop of ``steps`` steps, cut into stretches of ``span``, with room for ``slots`` states.

    Each turn of the backward loop starts from the newest state on a stack and runs some stretches forward. If that
    brings it to the last one that is left, it goes back through that; if not, it puts the state on the stack.
    With a slot for each stretch the steps run once more in all. With fewer, the stretches that are left are halved.
    """

    def __init__(self, node: Apply, lengths: Lengths, steps: Size, span: Size, slots: Size) -> None:
        op: Loop = node.op
        self.node, self.lengths, self.steps, self.span = node, lengths, as_size(steps), as_size(span)
        self.op = replace(op, body=replace(op.body, outputs=op.body.outputs[: node.nout]), until=False)
        self.count = (self.steps + (self.span - 1)) // self.span
        self.slots = E.maximum(E.minimum(as_size(slots), self.count), 1)

    def _stretch(self, states: Sequence[Variable], first: Variable, count: Variable) -> tuple[Apply, Variable]:
        """The loop over ``count`` stretches from number ``first``, and where their elements start."""
        begin = first * self.span
        n = E.maximum(E.minimum(count * self.span, self.steps - begin), 0)
        start = self.steps - begin - n if self.op.reverse else begin
        firsts, sequences, constants = self.op.split(self.node.inputs[1:])
        self.lengths.known.update(zip(states, map(self.lengths.of, firsts), strict=True))
        node = self.op.make_node(n, *states, *(slice_axis(x, 0, start, n) for x in sequences), *constants)
        node.origin = self.node.origin
        return node, start

    def _stack(self, first: Variable) -> Variable:
        return with_pattern(broadcast(first, (self.slots + 1, *self.lengths.of(first))), (False, *first.broadcastable))

    def back(self, pull: Pull, cotangents: Terms, reached: Sequence[int], so_far: Mapping[int, Variable]) -> Terms:
        """``reached`` are the positions of the operands that get a cotangent."""
        node, op, integer = self.node, self.op, tensor_type("int64", ())
        full = [self._stack(x) for x in (as_size(0), *node.inputs[1 : 1 + op.n_carry])]
        stacks, top, end = [x.type() for x in full], integer(), integer()
        start, *states = (pick(stack, top) for stack in stacks)
        left, free = end - start, self.slots - 1 - top
        hop = E.switch((left < 2) | (free < 1), left - 1, E.switch(left <= free + 1, 1, left // 2))
        here, states = start + hop, self._stretch(states, start, hop)[0].outputs[: op.n_carry]
        is_last = E.eq(here, end - 1).astype("int64")
        carries = [
            Carry(first, stack, _put(stack, top + 1, pad_left(x, x.ndim + 1)))
            for first, stack, x in zip(full, stacks, (here, *states), strict=True)
        ]
        carries.append(Carry(as_size(0), top, top + 1 - is_last - E.eq(hop, 0)))
        carries.append(Carry(self.count, end, end - is_last))

        stretch, at = self._stretch(states, here, is_last)
        n, totals = stretch.inputs[0], {i: node.inputs[i].type() for i in reached}
        given = [totals.get(1 + k) for k in range(op.n_carry)]
        given += [None if g is None else slice_axis(g, 0, at, n) for g in cotangents[op.n_carry :]]
        terms = pull(stretch, given, {i: x for i, x in totals.items() if i > op.n_carry + op.n_seq})
        for i, total in totals.items():
            first = cotangents[i - 1] if i <= op.n_carry else so_far.get(i)
            first = zeros(self.lengths.of(node.inputs[i]), total.dtype) if first is None else first
            new = total if (term := terms[i]) is None else term
            if term is not None and op.n_carry < i <= op.n_carry + op.n_seq:
                new = _put(total, at, term.astype(total.dtype), n)
            carries.append(Carry(fitted(first, total), total, fitted(new, total)))
        lasts = OpenLoop(2 * self.count, carries, [], [], end - is_last < 1).close()
        found = dict(zip(totals, lasts[len(carries) - len(totals) :], strict=True))
        return [found.get(i, so_far.get(i)) for i in range(node.nin)]
