"""When only the end of a loop's history is used: keep only those steps, and start the gradient from a carry."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tensorfuse.graph.traversal import Graph, clients, rebuild, toposort
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle, pad_left, with_pattern
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.control import Carry, Loop
from tensorfuse.ops.index import pick, slice_axis
from tensorfuse.ops.primitive import Primitive, is_tensor
from tensorfuse.ops.shape import zeros
from tensorfuse.plan.loops.walk import Step, as_history, keeps_checks, kind, rewrite, rewrite_loops
from tensorfuse.plan.patterns import is_zero

_DEPTH = 16  # how far the search for a lone row looks back


def _offset(x: Variable) -> tuple[Variable | None, int]:
    """An integer as a variable, or None, plus a constant."""
    total = 0
    while kind(x.owner) in ("add", "sub"):
        a, b = x.owner.inputs
        if isinstance(b, Constant):
            x, total = a, total + int(b.data) * (1 if kind(x.owner) == "add" else -1)
        elif isinstance(a, Constant) and kind(x.owner) == "add":
            x, total = b, total + int(a.data)
        else:
            break
    return (None, total + int(x.data)) if isinstance(x, Constant) else (x, total)


def _reach(window: Apply, axis: int, high: bool, lengths: Sequence[Variable]) -> int | None:
    """How many positions a slice or its update spans, from the ``high`` or low end of an axis of known ``lengths``."""
    op = window.op
    if axis not in op.axes:
        return None
    at = op.offsets(window)[op.axes.index(axis)]
    (base, start), (size, count) = _offset(window.inputs[at]), _offset(window.inputs[at + 1])
    if size is not None or count < 1:
        return None
    if high:
        return next((end - start for other, end in map(_offset, lengths) if other is base), None)
    return start + (count - 1) * op.steps[op.axes.index(axis)] + 1 if base is None else None


def _moved(window: Apply, axis: int, start: int) -> list[Variable]:
    operands = list(window.inputs)
    operands[window.op.offsets(window)[window.op.axes.index(axis)]] = as_size(start)
    return operands


class _Read(NamedTuple):
    """A slice, with time on ``axis``, of the last ``reach`` steps; these are at the ``high`` end or at the low one."""

    node: Apply
    axis: int
    high: bool
    reach: int


def _reads(stacked: Variable, readers: dict[Variable, list[Apply]], roots: set[Variable]) -> list[_Read]:
    """The slices of the last steps, if nothing else reads ``stacked``."""
    loop = stacked.owner
    lengths = [node.out for node in readers.get(stacked, ()) if kind(node) == "dim" and node.op.axis == 0]
    lengths += [] if loop.op.until else [loop.inputs[0]]
    found, stack = [], [(stacked, 0, not loop.op.reverse)]
    while stack:
        x, axis, high = stack.pop()
        if x in roots:
            return []
        for node in readers.get(x, ()):
            name = kind(node)
            if name == "dimshuffle" and axis in node.op.new_order:
                stack.append((node.out, node.op.new_order.index(axis), high))
            elif name == "flip" or name == "rebroadcast" and not node.op.pattern[axis]:
                stack.append((node.out, axis, high != (name == "flip" and axis in node.op.axes)))
            elif name == "slice" and axis not in node.op.axes:
                stack.append((node.out, axis, high))
            elif name == "slice" and (reach := _reach(node, axis, high, lengths)) is not None and reach > 0:
                found.append(_Read(node, axis, high, reach))
            elif name != "dim" or x is not stacked:
                return []
    return found


def keep_last_steps(graph: Graph) -> Graph:
    readers, roots = clients(graph.nodes()), set(graph.roots)
    slices: dict[Apply, tuple[int, int]] = {}  # the axis and start in what is kept
    lengths: dict[Variable, Variable] = {}

    def change(old: Apply, new: Apply) -> Sequence[Variable] | None:
        if old in slices:
            return [new.op(*_moved(new, *slices[old]))]
        if kind(old) == "dim" and old.op.axis == 0 and old.inputs[0] in lengths:
            return [lengths[old.inputs[0]]]
        if not isinstance(op := old.op, Loop) or op.padded or op.body.checks and not op.n_carry:
            return None
        reads = {y.index - op.n_carry: _reads(y, readers, roots) for y in old.outputs[op.n_carry :]}
        reach = {k: max(read.reach for read in found) for k, found in reads.items() if found}
        kept, (symbolic, n) = max(reach.values(), default=0), _offset(new.inputs[0])
        if kept > 1 and len(reach) == len(reads) and not op.until and (symbolic is not None or 2 * kept <= n):
            outputs, taken = _split(new, kept), new.inputs[0]
        else:
            kept, reach = 1, {k: 1 for k, steps in reach.items() if steps == 1}
            if not reach and not (op.until and reads):
                return None
            outputs, taken = _with_last(new, list(reach))
        if not keeps_checks(new, outputs):
            return None
        lengths.update(dict.fromkeys(old.outputs[op.n_carry :], taken))
        slices.update((r.node, (r.axis, kept - r.reach)) for k in reach for r in reads[k] if r.high)
        return outputs

    return rewrite(graph, change)


def _split(node: Apply, kept: int) -> list[Variable]:
    """One loop that stacks nothing, then one over the last ``kept`` steps."""
    step = Step(node)
    whole, rest = step.loop, node.inputs[0] - kept
    for n, start, last in ((rest, kept if whole.reverse else 0, False), (kept, 0 if whole.reverse else rest, True)):
        sequences = [(slice_axis(x, 0, start, n), element) for x, element in whole.sequences]
        step.loop = replace(step.loop, n=n, sequences=sequences, results=whole.results if last else [])
        outputs = step.close()
        step.loop.carries = [carry._replace(first=y) for carry, y in zip(whole.carries, outputs, strict=False)]
    return outputs


def _with_last(node: Apply, positions: list[int]) -> tuple[list[Variable], Variable]:
    """The outputs, with histories of one step for the results at ``positions``; and the number of steps taken.

    Those results are computed once, after the loop, from the values that its last step saw.
    """
    step = Step(node)
    loop, n = step.loop, node.inputs[0]
    count, wanted = len(loop.carries), [loop.results[k] for k in positions]
    held = [carry.new for carry in loop.carries]  # the variable whose last value each carry ends with

    def hold(x: Variable, first: Variable, resizing: bool) -> None:
        loop.resizing += (len(held),) * resizing
        loop.carries.append(Carry(first, x.type(), x))
        held.append(x)

    known = step.outer.union(held)
    for y in wanted:
        nodes = toposort([y], known)
        if not all(isinstance(x.op, Primitive) and all(map(is_tensor, x.inputs)) for x in nodes):
            # A user's op may have effects, so it runs in every step. Its shape is not known beforehand.
            hold(y, with_pattern(zeros([1] * y.ndim, y.dtype), y.broadcastable), y.ndim > 0)
            known.add(y)
    read = {*wanted, *(x for inner in toposort(wanted, known) for x in inner.inputs)} - known
    for i, carry in enumerate(loop.carries[:count]):
        if carry.inner in read:
            hold(carry.inner, carry.first, i in loop.resizing)
    last = {x: x for x in step.outer}
    for sequence, element in loop.sequences:
        if element in read:
            last[element] = with_pattern(pick(sequence, 0 if loop.reverse else n - 1), element.broadcastable)
            if loop.stop is not None:
                hold(element, last[element], False)
    if loop.stop is not None:
        counter = tensor_type("int64", ())()
        loop.carries.append(Carry(as_size(0), counter, counter + 1))
    outputs = step.close()
    last.update(zip(held, outputs, strict=False))
    stacks = outputs[len(loop.carries) :]
    for k, y in zip(positions, rebuild(wanted, last), strict=True):
        stacks[k] = as_history(pad_left(y, y.ndim + 1), loop.results[k])
    return outputs[:count] + stacks, n if loop.stop is None else outputs[len(held)]


def seed_carries(graph: Graph) -> Graph:
    """A sequence that is zero after the first step, and is only added to a carry, is added to its first value."""
    return rewrite_loops(graph, lambda old, new: _seeded(new))


def _seeded(node: Apply) -> list[Variable] | None:
    op: Loop = node.op
    rows = [_lone_row(x, 0, op.reverse, node.inputs[0], 0) for x in op.split(node.inputs[1:])[1]]
    if all(row is None for row in rows):
        return None
    step = Step(node)
    loop, replacements = step.loop, {}
    position = {carry.inner: i for i, carry in enumerate(loop.carries)}
    for row, (_, element) in zip(rows, loop.sequences, strict=True):
        sums = step.clients.get(element, [])
        if row is None or len(sums) != 1 or kind(sums[0]) != "add" or element in step.roots:
            continue
        inner = sums[0].inputs[sums[0].inputs[0] is element]
        if inner in position and step.clients[inner] == sums and inner not in step.roots and inner.type == element.type:
            carry = loop.carries[position[inner]]
            added = dimshuffle(with_pattern(row, (True, *inner.broadcastable)), range(1, row.ndim))
            loop.carries[position[inner]] = carry._replace(first=carry.first + added)
            replacements[sums[0].out] = inner
    step.substitute(replacements)
    return step.close()


def _lone_row(x: Variable, axis: int, high: bool, n: Variable, depth: int) -> Variable | None:
    """The row at one end of ``axis``, keeping that axis, if something was written there and all else is zero."""
    node, name = x.owner, kind(x.owner)
    if depth > _DEPTH:
        return None
    if name == "dimshuffle" and node.op.new_order[axis] != "x":
        row = _lone_row(node.inputs[0], node.op.new_order[axis], high, n, depth + 1)
        return None if row is None else node.op(row)
    if name in ("flip", "rebroadcast"):
        row = _lone_row(node.inputs[0], axis, high != (name == "flip" and axis in node.op.axes), n, depth + 1)
        return None if row is None else node.op(row) if name == "flip" else with_pattern(row, x.broadcastable)
    if name == "add" and all(part.type == x.type for part in node.inputs):
        a, b = (_lone_row(part, axis, high, n, depth + 4) for part in node.inputs)
        return None if a is None or b is None else a + b
    if name != "slice_update" or _reach(node, axis, high, [n]) != 1:
        return None
    base, *rest = _moved(node, axis, 0)
    if is_zero(base):
        sizes = [1 if i == axis else size for i, size in enumerate(dims(base))]
        row = with_pattern(zeros(sizes, base.dtype), base.broadcastable)
    else:
        row = _lone_row(base, axis, high, n, depth + 1)
    return None if row is None else node.op(row, *rest)
