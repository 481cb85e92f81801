"""Batching: a graph for one case as a graph for many, which lie along a new first axis."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

from tensorfuse.graph.traversal import Graph, as_list, dependents, rebuild, toposort
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import Dim, as_size, dims, dimshuffle, with_pattern
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.control import Carry, Check, IfElse, Loop, Mention, OpenLoop, select_cases
from tensorfuse.ops.elemwise import E, Elemwise
from tensorfuse.ops.host import HostCall
from tensorfuse.ops.index import Gather, Scatter, concat
from tensorfuse.ops.primitive import Primitive, has_own_gradient, has_own_perform, is_tensor
from tensorfuse.ops.reduce import ArgMax, reduce
from tensorfuse.ops.shape import for_each, iota, zeros
from tensorfuse.ops.subtensor import IncSubtensor, Subtensor
from tensorfuse.ops.with_gradient import WithGradient
from tensorfuse.transform.branches import paths
from tensorfuse.transform.lengths import Lengths
from tensorfuse.transform.parts import writes_in_parts
from tensorfuse.transform.steps import close_lazily


def vectorise(
    outputs: Sequence[Variable], stacks: Mapping[Variable, Variable], n: Variable, stop: Container[Variable] = ()
) -> list[Variable]:
    """``outputs`` for each of ``n`` cases, in which the keys of ``stacks`` take the rows of their values.

    Nothing in ``stop`` depends on those keys.
    """
    try:
        return [for_each(y, mapped, n) for y, mapped in batched(outputs, stacks, n, stop)]
    except _Ragged:
        rows = [(stack, x) for x, stack in stacks.items()]
        return close_lazily(OpenLoop(n, [], rows, list(outputs)), stop)


class _Ragged(Exception):
    """A shape on the way differs between the cases, so they must be done one after another."""


def batched(
    outputs: Sequence[Variable], stacks: Mapping[Variable, Variable], n: Variable, stop: Container[Variable] = ()
) -> list[tuple[Variable, bool]]:
    """Likewise, but one that all cases share stays as it is: each comes with whether it has the new axis."""
    stacks, same = dict(stacks), dict[Variable, Variable]()  # the second for sizes, which no case changes
    nodes = toposort(outputs, _Either(set(stacks), stop))
    apart = _risky_choices(nodes, stacks)
    together = _outside_branches(outputs, nodes, apart)
    outer = _Either({y for node in together for y in node.outputs}, _Either(set(stacks), stop))
    for node in filter(together.__contains__, nodes):
        if node in apart:
            stacks.update(zip(node.outputs, _choice(node, stacks, same, n, outer), strict=True))
            continue
        if isinstance(node.op, Dim) and node.inputs[0] in stacks:
            same[node.out] = Dim(node.op.axis + 1)(stacks[node.inputs[0]])
            continue
        operands = [same.get(x, x) for x in node.inputs]
        new = node if operands == node.inputs else node.clone_with_new_inputs(operands)
        for y, (result, mapped) in zip(node.outputs, _node(new, stacks, n), strict=True):
            (stacks if mapped else same)[y] = result
    return [(stacks[y], True) if y in stacks else (same.get(y, y), False) for y in outputs]


@dataclass
class _Either:
    first: Container[Variable]
    second: Container[Variable]

    def __contains__(self, x: object) -> bool:
        return x in self.first or x in self.second


def _risky_choices(nodes: Sequence[Apply], stacks: Container[Variable]) -> set[Apply]:
    """The ``ifelse`` nodes whose cases may choose differently, and whose branches may fail for those that do not."""
    if not any(isinstance(node.op, IfElse) for node in nodes):
        return set()
    varying = dependents(nodes, [x for node in nodes for x in node.inputs if x in stacks])
    choices = [node for node in nodes if isinstance(node.op, IfElse) and node.inputs[0] in varying]
    if not choices:
        return set()
    risky = dependents(nodes, [y for node in nodes if _may_fail(node) for y in node.outputs])
    return {node for node in choices if not risky.isdisjoint(node.inputs[1:])}


def _outside_branches(outputs: Sequence[Variable], nodes: Sequence[Apply], apart: set[Apply]) -> set[Apply]:
    """The nodes that are needed whichever way those choices go."""
    if not apart:
        return set(nodes)
    conditions = {node.inputs[0] for node in apart}
    found = {node for node, path in paths(outputs, nodes).items() if conditions.isdisjoint(c for c, _ in path)}
    for node in reversed(nodes):
        if node in found:
            found.update(x.owner for x in (node.inputs[:1] if node in apart else node.inputs))
    return found.intersection(nodes)


def _choice(
    node: Apply,
    stacks: Mapping[Variable, Variable],
    same: Mapping[Variable, Variable],
    n: Variable,
    outer: Container[Variable],
) -> list[Variable]:
    """A branch runs only if some case takes it. The other cases then repeat that one's work, so they cannot fail."""
    if not all(map(is_tensor, node.outputs)):
        raise _Ragged
    condition, sides = node.inputs[0], []
    chosen = for_each(stacks.get(condition, same.get(condition, condition)), condition in stacks, n)
    for values, taking in ((node.inputs[1 : 1 + node.nout], chosen), (node.inputs[1 + node.nout :], ~chosen)):
        inner = toposort(values, outer)
        read = dict.fromkeys(x for x in (*values, *(x for each in inner for x in each.inputs)) if x in outer)
        given, shared = (
            {x: stacks[x] for x in read if x in stacks},
            {x: same.get(x, x) for x in read if x not in stacks},
        )
        is_risky = any(map(_may_fail, inner))
        if is_risky:
            cases = E.switch(taking, iota(n), ArgMax(0)(taking))
            given = {x: with_pattern(Gather()(stack, cases), stack.broadcastable) for x, stack in given.items()}
        values = rebuild(values, {x: x for x in given} | shared)
        found = [for_each(y, mapped, n) for y, mapped in batched(values, given, n, set(shared.values()))]
        if is_risky:
            idle = _idle(values, {x: stacks[x] for x in given}, shared, n)
            found = [with_pattern(y, zero.broadcastable) for y, zero in zip(found, idle, strict=True)]
            found = IfElse()(reduce("any", taking), *found, *idle, return_list=True)
        sides.append(found)
    pairs = zip(node.outputs, *sides, strict=True)
    return [with_pattern(select_cases(chosen, a, b), (False, *y.broadcastable)) for y, a, b in pairs]


def _idle(
    values: Sequence[Variable],
    stacks: Mapping[Variable, Variable],
    shared: Mapping[Variable, Variable],
    n: Variable,
) -> list[Variable]:
    """Zeros in place of a branch's results. Their shapes must be known without running it."""
    lengths = Lengths()
    lengths.known = {x: dims(stack)[1:] for x, stack in stacks.items()}
    lengths.known |= {x: dims(x) for x in shared.values() if is_tensor(x)}
    outer = {*stacks, *stacks.values(), *shared.values()}
    shapes = [lengths.resolved(list(map(as_size, lengths.of(y))), outer) for y in values]
    sizes = [size for shape in shapes for size in shape]
    above = toposort(sizes, outer)
    if any(map(_may_fail, above)) or any(x in stacks for x in (*sizes, *(x for node in above for x in node.inputs))):
        raise _Ragged
    return [
        with_pattern(zeros((n, *shape), y.dtype), (False, *y.broadcastable))
        for y, shape in zip(values, shapes, strict=True)
    ]


def _node(node: Apply, stacks: Mapping[Variable, Variable], n: Variable) -> list[tuple[Variable, bool]]:
    op, varying = node.op, {x: stacks[x] for x in node.inputs if x in stacks}
    if not varying:
        return [(y, False) for y in node.outputs]
    if isinstance(op, Mention) and node.inputs[0] not in stacks:
        return [(node.inputs[0], False)]
    if isinstance(op, WithGradient) and isinstance(op.rule, Graph):
        return [(y, True) for y in _with_gradient(node, varying, n)]
    if isinstance(op, Primitive) and not isinstance(op, Loop) and any(node.inputs[i] in stacks for i in op.sizes(node)):
        raise _Ragged
    if isinstance(op, Loop) and (found := _loop(node, varying, n)) is not None:
        return found
    tensors = all(map(is_tensor, (*node.inputs, *node.outputs)))
    if tensors and isinstance(op, Primitive) and not has_own_gradient(op) and not has_own_perform(op):
        if (results := by_rule(node, stacks, n)) is not None:
            return [(y, True) for y in results]
        if _may_decompose(op) and (parts := op.decompose(*node.inputs)) is not None:
            typed = [with_pattern(y, old.broadcastable) for y, old in zip(as_list(parts), node.outputs, strict=True)]
            return batched(typed, varying, n, node.inputs)
    if isinstance(op, HostCall) and any(dtype is None or None in shape for dtype, shape in op.results):
        raise _Ragged
    if not all(map(is_tensor, node.outputs)):
        raise TypeError(f"{op} cannot be done for many cases at once: only tensors can be stacked.")
    elements = {x: x.type() for x in varying}
    step = rebuild(node.outputs, {x: elements.get(x, x) for x in node.inputs if not isinstance(x, Constant)})
    return [(y, True) for y in OpenLoop(n, [], [(varying[x], e) for x, e in elements.items()], step).close()]


def _loop(node: Apply, stacks: Mapping[Variable, Variable], n: Variable) -> list[tuple[Variable, bool]] | None:
    """One loop whose step does every case. A case that has taken its last step waits for the others."""
    op, loop = node.op, OpenLoop.of(node)
    if op.resizing or loop.checks or not all(map(is_tensor, node.outputs)):
        return None
    # Choosing among the cases' arrays would cost each step the whole array, where it writes only a part.
    if writes_in_parts(op) and _diverges(node, stacks):
        return None
    outer = {x: stacks[x] for x in op.split(node.inputs[1:])[2] if x in stacks}
    sequences = [(_swapped(stacks[x]), _cases(e)) if x in stacks else (x, e) for x, e in loop.sequences]
    outer.update((old, new) for (_, old), (_, new) in zip(loop.sequences, sequences, strict=True) if new is not old)
    mapped, uneven = {k for k, carry in enumerate(loop.carries) if carry.first in stacks}, loop.n in stacks
    while True:
        inner = {loop.carries[k].inner: _cases(loop.carries[k].inner) for k in mapped}
        step = batched(loop.outputs, outer | inner, n, set(node.inputs))
        uneven |= op.until and step[-1][1]
        needed = {k for k in range(op.n_carry) if uneven or step[k][1]}
        if needed <= mapped:
            break
        mapped |= needed
    carries = []
    for k, (carry, (new, is_mapped)) in enumerate(zip(loop.carries, step, strict=False)):
        if k in mapped:
            first = for_each(stacks.get(carry.first, carry.first), carry.first in stacks, n)
            first, new = (
                with_pattern(x, inner[carry.inner].broadcastable) for x in (first, for_each(new, is_mapped, n))
            )
            carry = Carry(first, inner[carry.inner], new)
        carries.append(carry._replace(new=new))
    results, stop = step[op.n_carry : node.nout], step[-1] if op.until else None
    loop = replace(loop, carries=carries, sequences=sequences, results=[y for y, _ in results], stop=stop and stop[0])
    if uneven:
        # The step is still computed for a case that waits, so it must not be one that can fail.
        if results or sequences:
            raise _Ragged
        if any(map(_may_fail, op.body.nodes())):
            return None
        loop = _waiting(loop, for_each(stacks.get(loop.n, loop.n), loop.n in stacks, n), stop and for_each(*stop, n))
    outputs = close_lazily(loop, {*node.inputs, *stacks.values()})
    stacked = zip(outputs[len(loop.carries) :], results, strict=True)
    return [(y, k in mapped) for k, y in enumerate(outputs[: op.n_carry])] + [
        (_swapped(y) if is_mapped else y, is_mapped) for y, (_, is_mapped) in stacked
    ]


def _diverges(node: Apply, varying: Container[Variable]) -> bool:
    """Whether cases that differ in those operands may take different ways through a loop, at any depth."""
    op: Loop = node.op
    nodes, carries = op.body.nodes(), list(zip(op.body.inputs[: op.n_carry], op.body.outputs, strict=False))
    found = dependents(
        nodes, [x for x, operand in zip(op.body.inputs, node.inputs[1:], strict=True) if operand in varying]
    )
    while later := [old for old, new in carries if new in found and old not in found]:
        found = dependents(nodes, found.union(later))
    if node.inputs[0] in varying or op.until and op.body.outputs[-1] in found:
        return True
    return any(
        inner.inputs[0] in found if isinstance(inner.op, IfElse) else _diverges(inner, found)
        for inner in nodes
        if isinstance(inner.op, (IfElse, Loop))
    )


def _with_gradient(node: Apply, stacks: Mapping[Variable, Variable], n: Variable) -> list[Variable]:
    rule = node.op.rule
    inner = list(map(_cases, rule.inputs))
    terms = vectorise(rule.outputs, dict(zip(rule.inputs, inner, strict=True)), Dim(0)(inner[-1]))
    operands = [
        with_pattern(for_each(stacks.get(x, x), x in stacks, n), (False, *x.broadcastable)) for x in node.inputs
    ]
    return replace(node.op, rule=Graph(inner, terms))(*operands, return_list=True)


def _waiting(loop: OpenLoop, counts: Variable, stops: Variable | None) -> OpenLoop:
    """The loop, if each case has its own count of steps and its own reason to stop."""
    first = with_pattern(counts, [False])
    left = first.type()
    after = left - 1 if stops is None else E.switch(stops, 0, left - 1)
    carries = [carry._replace(new=select_cases(left > 0, carry.new, carry.inner)) for carry in loop.carries]
    most = reduce("max", concat([first, zeros([1], "int64")], 0))
    return replace(loop, n=most, carries=[*carries, Carry(first, left, after)], stop=~reduce("any", after > 0))


def _may_fail(node: Apply) -> bool:
    """Whether it may raise, read out of bounds or never end, on values that the program would not give it."""
    op = node.op
    if not isinstance(op, Primitive) or isinstance(op, (Check, HostCall, Gather, Scatter)):
        return True
    if isinstance(op, Loop):
        return op.until or not isinstance(node.inputs[0], Constant) or any(map(_may_fail, op.body.nodes()))
    if isinstance(op, (Subtensor, IncSubtensor)) and node.nin > 1 + isinstance(op, IncSubtensor):
        return True
    if not all(isinstance(node.inputs[i], Constant) for i in op.offsets(node)):
        return True
    return op.guard(node) is not None and not all(
        isinstance(x, Constant) for x in node.inputs[isinstance(op, Elemwise) :]
    )


def _cases(x: Variable) -> Variable:
    return tensor_type(x.dtype, (False, *x.broadcastable))(x.name)


def _swapped(x: Variable) -> Variable:
    return dimshuffle(x, (1, 0, *range(2, x.ndim)))


def _may_decompose(op: Primitive) -> bool:
    """Not if that would lose a check or a gradient of its own, or give a node that has no derivative."""
    return not isinstance(op, (Check, IfElse)) and op.name not in ("grad_marker", "with_gradient", "wrap")


def by_rule(node: Apply, stacks: Mapping[Variable, Variable], n: Variable) -> list[Variable] | None:
    """The node's results for all cases by its op's own rule, if that has one. ``stacks`` has the operands that vary."""
    operands = [stacks.get(x, x) for x in node.inputs]
    if (results := node.op.batch(node, operands, [x in stacks for x in node.inputs], n)) is None:
        return None
    for y in as_list(results):
        if y.owner is not None and y not in operands:
            y.owner.origin = node.origin
    return [with_pattern(y, (False, *old.broadcastable)) for y, old in zip(as_list(results), node.outputs, strict=True)]
