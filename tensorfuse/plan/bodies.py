"""How the simplifier passes through loops and conditionals."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from tensorfuse.graph.traversal import Graph, dependents, frontier
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import Dim, as_size, with_pattern
from tensorfuse.ops.constants import constant, tensor_type, uniform_value
from tensorfuse.ops.control import Carry, Cond, Loop, OpenLoop
from tensorfuse.ops.elemwise import E, Elemwise
from tensorfuse.ops.index import concat, slice_axis
from tensorfuse.ops.primitive import Dims, Size
from tensorfuse.ops.reduce import Reduce
from tensorfuse.ops.shape import reshape, zeros
from tensorfuse.ops.subtensor import FULL, INDEX, Subtensor
from tensorfuse.plan.patterns import made_by

if TYPE_CHECKING:
    from tensorfuse.plan.simplify import Simplifier

_FIRST_CHUNK = 16


def _since(table: dict[Any, Any], size: int) -> list[Any]:
    return list(islice(reversed(table), len(table) - size))[::-1]


def last_step(s: Simplifier, node: Apply) -> Variable | None:
    """``states[-1]`` is a loop's last carry, so the other steps need not be kept."""
    if not isinstance(node.op, Subtensor) or node.op.pattern[:1] != (INDEX,) or uniform_value(node.inputs[1]) != -1:
        return None
    stacked = node.inputs[0]
    loop = stacked.owner
    if loop is None or not isinstance(loop.op, Loop) or node.inputs[1].ndim or loop.op.reverse or loop.op.padded:
        return None
    outputs, count = loop.op.body.outputs, loop.op.n_carry
    if stacked.index < count or outputs[stacked.index] not in outputs[:count]:
        return None
    if any(item.ndim for item in node.inputs[2:]):
        return None
    s.require(loop.inputs[0] > 0)
    last: Variable = loop.outputs[outputs.index(outputs[stacked.index])]
    rest = node.op.pattern[1:]
    return last if all(entry == FULL for entry in rest) else Subtensor(rest)(last, *node.inputs[2:])


def simplify_loop(s: Simplifier, node: Apply) -> list[Variable]:
    op: Loop = node.op
    firsts, sequences, _ = op.split(node.inputs[1:])
    n = s.value(node.inputs[0])
    for sequence in sequences:
        n = s.same(n, s.of(sequence)[0])
    resizing = set(op.resizing)
    while True:
        mark, built, checked, known = s.mark(), len(s.nodes), len(s.checks), len(s.equal)
        loop = _built_step(s, node, resizing)
        varying = dependents(_since(s.nodes, built), loop.placeholders)
        if not (changing := _changing_carries(s, loop, resizing, varying)):
            break
        resizing |= changing
        s.roll_back(mark)

    varying = dependents(_since(s.nodes, built), loop.placeholders)  # with the checks that speculation has added
    loop.checks = [check for check in _since(s.checks, checked) if check in varying]
    for check in loop.checks:
        del s.checks[check]
    element_dims = [None if varying.intersection(s.of(y)) else s.of(y) for y in loop.results]
    for size in _since(s.equal, known):
        if size in varying or s.equal[size] in varying:
            del s.equal[size]
    loop.n, loop.resizing = as_size(n), tuple(sorted(resizing))
    s.add([loop.n])
    if resizing and None in element_dims:
        element_dims = _first_step_dims(s, node)

    fixed = [sizes for sizes in element_dims if sizes is not None]
    if len(fixed) == len(element_dims) and isinstance(n, int) and n == 0:
        return firsts + [zeros((0, *sizes), y.dtype) for y, sizes in zip(loop.results, fixed, strict=True)]
    if s.target and op.until and not op.padded and not resizing and len(fixed) == len(element_dims):
        if loop.results:
            return _in_chunks(loop.close(varying)[0].owner, fixed)
        loop.padded = True
    if not loop.carries and not loop.results:
        return []
    closed = loop.close(varying)[0].owner
    closed.origin, closed.inputs = node.origin, s.add(closed.inputs)
    counted = not op.until or loop.padded
    carry_dims = [None if i in resizing else s.of(first) for i, first in enumerate(firsts)]
    outputs = s.keep(closed, carry_dims + [(n, *d) if counted and d is not None else None for d in element_dims])
    s.note_assumptions(node, closed)
    if not s.target or counted and isinstance(n, int):
        return list(outputs)
    stacks = zip(outputs[op.n_carry :], element_dims, strict=True)
    return outputs[: op.n_carry] + [y if d is None else _restated(s, y, (s.of(y)[0], *d)) for y, d in stacks]


def _first_step_dims(s: Simplifier, node: Apply) -> list[Dims | None]:
    """Steps are stacked, so all have the first one's shapes, which are known even if the carries change theirs."""
    mark, built = s.mark(), len(s.nodes)
    loop = _built_step(s, node, set())
    varying = dependents(_since(s.nodes, built), loop.placeholders)
    found = [None if varying.intersection(s.of(y)) else s.of(y) for y in loop.results]
    s.roll_back(mark)
    return [None if dims is None else tuple(map(s.size, dims)) for dims in found]


def _restated(s: Simplifier, stacked: Variable, sizes: Dims) -> Variable:
    """A loop of no steps cannot know the shapes of its results, so they are reshaped to what was inferred."""
    raw = reshape(stacked, sizes).owner
    node = Apply(raw.op, s.add(raw.inputs), [stacked.type()])
    return s.keep(node, [sizes])[0]


def _built_step(s: Simplifier, node: Apply, resizing: set[int]) -> OpenLoop:
    loop = OpenLoop.of(node)
    for i, carry in enumerate(loop.carries):
        s.declare(carry.inner, None if i in resizing else s.of(carry.first))
    for sequence, element in loop.sequences:
        s.declare(element, s.of(sequence)[1:])
    s.in_loop, s.in_resizing = s.in_loop + 1, s.in_resizing + bool(resizing)
    outputs = s.add_checked(loop.outputs, loop.checks)
    s.in_loop, s.in_resizing = s.in_loop - 1, s.in_resizing - bool(resizing)
    loop.carries = [carry._replace(new=new) for carry, new in zip(loop.carries, outputs, strict=False)]
    loop.results = outputs[len(loop.carries) :]
    if loop.stop is not None:
        loop.stop = loop.results.pop()
    return loop


def _changing_carries(s: Simplifier, loop: OpenLoop, resizing: set[int], varying: set[Variable]) -> set[int]:
    """Carries that are not known to keep their shape. Speculation checks that they do, where that is likely."""
    doubts = [
        (i, before, after)
        for i, carry in enumerate(loop.carries)
        for before, after in zip(s.of(carry.inner), s.of(carry.new), strict=True)
        if i not in resizing and before != after
    ]
    found = {i for i, a, b in doubts if not s.speculate or _are_numbers(a, b) or _is_counted_anew(b, varying)}
    for _, before, after in [] if found else doubts:
        s.same(before, after)
    return found


def _are_numbers(a: Size, b: Size) -> bool:
    return isinstance(a, int) and isinstance(b, int)


def _is_counted_anew(size: Size, varying: set[Variable]) -> bool:
    """Whether each step finds it from a mask, or from an array whose shape changes."""
    stack, seen = [size], set[Size]()
    while stack:
        if (x := stack.pop()) not in seen and isinstance(x, Variable) and x in varying and x.owner is not None:
            if isinstance(x.owner.op, (Dim, Reduce)):
                return True
            seen.add(x)
            stack += x.owner.inputs if isinstance(x.owner.op, Elemwise) else []
    return False


def _in_chunks(node: Apply, element_dims: list[Dims]) -> list[Variable]:
    """An ``until`` loop as padded loops of doubling length: nothing is allocated for steps that are never taken."""
    n, whole = node.inputs[0], OpenLoop.of(node)
    assert whole.stop is not None
    integer, truth = tensor_type("int64", ()), tensor_type("bool", ())
    done, chunk, count = integer(), integer(), integer()
    states = [carry.inner.type() for carry in whole.carries]
    length = E.minimum(chunk, n - done)
    carries = [carry._replace(first=state) for carry, state in zip(whole.carries, states, strict=True)]
    carries += [Carry(done, count, count + 1), Carry(constant(False, "bool"), truth(), whole.stop)]
    sequences = [(slice_axis(sequence, 0, done, length), element) for sequence, element in whole.sequences]
    outputs = replace(whole, n=length, carries=carries, sequences=sequences, padded=True).close()
    taken, stopped, *pieces = outputs[len(states) :]

    outer = [Carry(c.first, state, new) for c, state, new in zip(whole.carries, states, outputs, strict=False)]
    outer += [Carry(as_size(0), done, taken), Carry(as_size(_FIRST_CHUNK), chunk, chunk * 2)]
    for piece, sizes in zip(pieces, element_dims, strict=True):
        kept = piece.type()
        empty = with_pattern(zeros((0, *sizes), piece.dtype), piece.broadcastable)
        outer.append(Carry(empty, kept, with_pattern(concat([kept, piece], 0), piece.broadcastable)))
    growing = tuple(range(len(states) + 2, len(outer)))
    finals = OpenLoop(n, outer, [], [], stopped | (taken >= n), resizing=growing).close()
    steps = finals[len(states)]
    trimmed = [slice_axis(kept, 0, 0, steps) for kept in finals[len(states) + 2 :]]
    return finals[: len(states)] + [reshape(y, (steps, *d)) for y, d in zip(trimmed, element_dims, strict=True)]


def simplify_cond(s: Simplifier, node: Apply) -> list[Variable]:
    condition, *operands = node.inputs
    if isinstance(condition, Constant):
        return s.add_checked(*node.op.bodies[not condition.data].inline(operands))
    branches = [_Branch(s, body, operands) for body in node.op.bodies]
    for k in range(node.nout if s.speculate else 0):
        for branch, other, body in zip(branches, branches[::-1], node.op.bodies, strict=True):
            if made_by(body.outputs[k], "unset"):
                branch.fill(k, other.dims[k])
    outer = list(dict.fromkeys(item for branch in branches for item in branch.reads))
    uniform = s.speculate and all(map(partial(_may_agree, s), *(branch.dims for branch in branches)))
    bodies = [Graph.cut(outer, branch.outputs, branch.checks) for branch in branches]
    for branch in branches:
        s.add_checks(branch.assumed)
    sizes = [_joint_dims(s, a, b, uniform) for a, b in zip(*(branch.dims for branch in branches), strict=True)]
    outputs = [output.type() for output in node.outputs]
    resizing = tuple(k for k, dims in enumerate(sizes) if dims is None) if s.speculate and s.target else ()
    closed = Apply(Cond(bodies[0], bodies[1], uniform, resizing), [condition, *s.add(outer)], outputs, node.origin)
    s.keep(closed, sizes)
    s.note_assumptions(node, closed)
    return list(outputs)


def _may_agree(s: Simplifier, a: Dims | None, b: Dims | None) -> bool:
    """Whether that is worth assuming."""
    if a is None or b is None:
        return False
    return all(m == n or not (s.in_resizing or _are_numbers(m, n)) for m, n in zip(a, b, strict=True))


def _joint_dims(s: Simplifier, a: Dims | None, b: Dims | None, assume: bool) -> Dims | None:
    if a is None or b is None:
        return None
    if assume:
        return tuple(s.size(s.same(m, n)) for m, n in zip(a, b, strict=True))
    sizes = tuple(map(s.size, a))
    return sizes if sizes == tuple(map(s.size, b)) else None


class _Branch:
    """One branch, simplified and then forgotten, since what it checks holds only if it is taken."""

    def __init__(self, s: Simplifier, body: Graph, operands: list[Variable]) -> None:
        mark, built, checked = s.mark(), len(s.nodes), len(s.checks)
        s.in_branch += 1
        self.outputs = s.add_checked(*body.inline(operands))
        s.in_branch -= 1
        inside: set[Variable] = set()
        for node in _since(s.nodes, built):
            harmless = node.outputs[0] in s.from_shapes and (
                node.op.name not in ("int_div", "mod", "pow") or s.speculate
            )
            if not harmless or not inside.isdisjoint(node.inputs):
                inside.update(node.outputs)
        checks = _since(s.checks, checked)
        of_shapes = [check for check in checks if check in s.from_shapes or isinstance(check, Constant)]
        self.assumed = [check for check in of_shapes if s.speculate and check not in inside]
        self.checks = [check for check in checks if check not in self.assumed]
        self.dims = [None if inside.intersection(s.of(y)) else s.of(y) for y in self.outputs]
        self.reads = frontier([*self.outputs, *self.checks], inside)
        s.roll_back(mark)

    def fill(self, k: int, sizes: Dims | None) -> None:
        """Give an unset output the other branch's sizes, so that an engine can run both alone."""
        if sizes is not None:
            self.outputs[k] = with_pattern(zeros(sizes, self.outputs[k].dtype), self.outputs[k].broadcastable)
            self.dims[k] = sizes
            self.reads += [n for n in sizes if isinstance(n, Variable)]
