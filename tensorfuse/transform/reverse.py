"""Reverse mode."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import reduce, singledispatch
from typing import TYPE_CHECKING, NamedTuple, Protocol

from tensorfuse import config
from tensorfuse.graph.traversal import as_list, toposort
from tensorfuse.graph.types import COMPLEX_DTYPES, DISCRETE_DTYPES, NullType
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import with_pattern
from tensorfuse.ops.control import Cotangent, Identity, IfElse, Loop
from tensorfuse.ops.elemwise import E, Elemwise, cast
from tensorfuse.ops.primitive import Primitive, has_own_gradient, is_tensor
from tensorfuse.ops.reduce import sum_like
from tensorfuse.ops.shape import Broadcast, full_like
from tensorfuse.ops.user_op import Terms, conjugated, rules_of
from tensorfuse.transform.branches import Path
from tensorfuse.transform.parts import added, additions, sealed
from tensorfuse.transform.spelled import Spelled, recognise

if TYPE_CHECKING:
    from tensorfuse.transform.lengths import Lengths


class _Guard(NamedTuple):
    """A cotangent counts only where ``condition`` is ``taken``; elsewhere it may be NaN, or fail to compute.

    A guard rides down the graph and is applied as late as possible: a switch's until the elementwise chain ends,
    an ifelse's (``lazy``) until the branch meets the rest of the graph.
    """

    condition: Variable
    taken: bool
    lazy: bool


_Term = tuple[tuple[_Guard, ...], Variable]


class Inside(Protocol):
    """The loop whose step is being differentiated."""

    def path(self, node: Apply) -> Path | None:
        """The branches in which an inner loop's backward loop runs, if that is settled whatever flows into it."""

    def pull(self, node: Apply, cotangents: Terms, wanted: Sequence[int], so_far: Mapping[int, Variable]) -> Terms:
        """``carry_back`` for an inner loop."""


def zero_cotangent(x: Variable) -> Variable:
    if not is_tensor(x):
        return x.zeros_like()
    return full_like(x, 0, config.floatX if x.dtype in DISCRETE_DTYPES else x.dtype)


def is_continuous(x: Variable) -> bool:
    return getattr(x.type, "dtype", "bool") not in DISCRETE_DTYPES


def connected_operands(node: Apply, outputs: Sequence[int]) -> Sequence[int]:
    """Positions of the operands whose values affect any of these outputs."""
    return rules_of(node).connected(node, outputs)


def backward(
    seeds: Mapping[Variable, Variable],
    wrt: Sequence[Variable],
    constants: Collection[Variable] = (),
    marks: bool = True,
    inside: Inside | None = None,
    stop: Collection[Variable] = (),
) -> dict[Variable, Variable | None]:
    """The cotangent of each of ``wrt``, given those of the ``seeds``. Nothing flows through ``constants``.

    A variable that the seeds are not connected to is left out; one whose cotangent is zero maps to None. A cotangent
    has the dtype of its expression, and NullType where an op defines no gradient.

    ``inside`` a loop's step, whose inputs are ``stop``, the cotangent of a part is added in place to that of the whole.
    """
    constants = set(constants)
    nodes = toposort(seeds, constants.union(stop))
    total = _total if inside is None else _total_in_place
    forms, barriers = recognise(nodes) if marks else {}, constants.union(wrt)
    live = set(wrt)
    for node in nodes:
        if not live.isdisjoint(node.inputs):
            # A user's op may say which of its outputs each operand reaches.
            every = range(len(node.outputs))
            for group in [[k] for k in every] if hasattr(node.op, "connection_pattern") else [list(every)]:
                if any(node.inputs[i] in live for i in connected_operands(node, group)):
                    live.update(node.outputs[k] for k in group)

    terms: dict[Variable, list[_Term]] = {key: [((), value)] for key, value in seeds.items()}
    for node in reversed(nodes) if inside is None else _loops_last(nodes):
        reached = [k for k, out in enumerate(node.outputs) if out in terms and out not in constants]
        wanted = [i for i in connected_operands(node, reached) if node.inputs[i] in live] if reached else []
        for i in wanted:
            terms.setdefault(node.inputs[i], [])
        flowing = {k: terms[out] for k in reached if terms[out := node.outputs[k]] and is_continuous(out)}
        if wanted and flowing:
            form = forms.get(node.outputs[0])
            if form and _is_plain(flowing[0]) and barriers.isdisjoint(inner.out for inner in form.inside[:-1]):
                for x, term in _pull_back_form(form, flowing[0], live):
                    terms.setdefault(x, []).append(term)
                continue
            for i, term in _pull_back(node, flowing, wanted, terms, inside):
                terms[node.inputs[i]].append(term)
    return {x: total(x, terms[x], ()) if terms[x] else None for x in wrt if x in terms}


def _loops_last(nodes: Sequence[Apply]) -> Iterator[Apply]:
    """In reverse, but a loop waits for all that can go first: the cotangents that it should add to are then there."""
    readers = Counter(x.owner for node in nodes for x in node.inputs)
    own, ready, loops = set(nodes), [node for node in nodes if not readers[node]], list[Apply]()
    while ready or loops:
        if ready and isinstance(ready[-1].op, Loop):
            loops.append(ready.pop())
            continue
        if ready:
            node = ready.pop()
        else:
            carried = {x for loop in loops for x in loop.op.split(loop.inputs[1:])[0]}
            node = min(loops, key=lambda loop: len(carried.intersection(loop.op.split(loop.inputs[1:])[2])))
            loops.remove(node)
        yield node
        for x in node.inputs:
            readers[x.owner] -= 1
            if not readers[x.owner] and x.owner in own:
                ready.append(x.owner)


def _shared_guards(terms: list[_Term]) -> tuple[_Guard, ...]:
    return tuple(guard for guard in terms[0][0] if all(guard in others for others, _ in terms))


def _is_plain(terms: list[_Term]) -> bool:
    """Whether their sum can be had now. A switch's guard may have to keep a NaN out further down."""
    return all(guard.lazy for guard in _shared_guards(terms)) and all(is_tensor(value) for _, value in terms)


def _pull_back_form(form: Spelled, terms: list[_Term], live: set[Variable]) -> Iterable[tuple[Variable, _Term]]:
    y, guards = form.result, _shared_guards(terms)
    g = cast(_total(y, terms, guards), y.dtype)
    found = backward({y: g}, [x for x in form.leaves if x in live], form.leaves, marks=False)
    for i, x in enumerate(form.leaves):
        if (term := found.get(x)) is not None:
            yield x, (guards, Cotangent(i, len(form.inside))(term, g, y, *form.leaves))


def _pull_back(
    node: Apply,
    flowing: dict[int, list[_Term]],
    wanted: Sequence[int],
    terms: dict[Variable, list[_Term]],
    inside: Inside | None,
) -> Iterable[tuple[int, _Term]]:
    op = node.op
    every = [term for group in flowing.values() for term in group]
    for _, value in every:
        if isinstance(value.type, NullType):
            return [(i, ((), value)) for i in wanted]
    guards = _shared_guards(every)
    elementwise = isinstance(op, Elemwise) and not has_own_gradient(op)
    if not elementwise:
        guards = tuple(guard for guard in guards if guard.lazy)
    if inside is not None and isinstance(op, Loop) and (path := inside.path(node)) is not None:
        guards = tuple(_Guard(condition, taken, True) for condition, taken in path)
    cotangents: list[Variable | None] = [None] * len(node.outputs)
    for k, group in flowing.items():
        total = (_total if inside is None else _total_in_place)(node.outputs[k], group, guards)
        cotangents[k] = cast(total, node.outputs[k].dtype) if is_tensor(total) else total

    if isinstance(op, IfElse):
        count = len(node.outputs)
        return [
            (i, ((*guards, _Guard(node.inputs[0], i <= count, True)), g))
            for i in wanted
            if i and (g := cotangents[(i - 1) % count]) is not None
        ]
    if elementwise:
        return _pull_back_elementwise(node, cotangents[0], guards, wanted)  # type: ignore[arg-type]
    if not isinstance(op, Loop):
        results = pull_back(rules_of(node), node, cotangents, wanted)
    elif inside is None:
        results = carry_back(op, node, cotangents, wanted, {}, None)
    else:
        constants = [i for i in wanted if i > op.n_carry + op.n_seq and _is_array(node.inputs[i])]
        so_far = {i: _taken_out(node.inputs[i], terms[node.inputs[i]], guards) for i in constants}
        results = inside.pull(node, cotangents, wanted, {i: g for i, g in so_far.items() if g is not None})
    return [
        (i, (guards, _fitted(g, node.inputs[i]))) for i in wanted if i < len(results) and (g := results[i]) is not None
    ]


def _pull_back_elementwise(
    node: Apply, g: Variable, guards: tuple[_Guard, ...], wanted: Sequence[int]
) -> Iterable[tuple[int, _Term]]:
    switch = node.op.kind == "switch"
    if switch:
        results: Sequence[Variable | None] = (None, g, g)
    elif node.op.kind in ("real", "imag", "conj", "angle", "abs", "complex"):
        results = node.op.vjp(node, g)
    else:
        results = pull_back(rules_of(node), node, [g], wanted)
    for i in wanted:
        if i >= len(results) or (value := results[i]) is None:
            continue
        x, own = node.inputs[i], (*guards, _Guard(node.inputs[0], i == 1, False)) if switch else guards
        value = _real_for(value, x)
        if is_tensor(value) and x.type.broadcastable != value.type.broadcastable:
            value = _guarded(value, None, [guard for guard in own if not guard.lazy])
            own, value = tuple(guard for guard in own if guard.lazy), _fitted(sum_like(value, x), x)
        yield i, (own, value)


@singledispatch
def pull_back(op: Primitive, node: Apply, cotangents: Terms, wanted: Sequence[int]) -> Terms:
    """The cotangents of the node's operands. An op whose rule needs reverse mode itself registers it here."""
    try:
        found = conjugated(op.vjp(node, *conjugated(cotangents)))
    except NotImplementedError:
        if not isinstance(node.op, Primitive):
            raise
        return through_decomposition(node.op, node.inputs, cotangents)
    return [sum_like(g, node.inputs[0]) for g in found if g is not None] if isinstance(op, Broadcast) else found


@singledispatch
def carry_back(
    op: Primitive,
    node: Apply,
    cotangents: Terms,
    wanted: Sequence[int],
    so_far: Mapping[int, Variable],
    lengths: Lengths | None,
) -> Terms:
    """``pull_back`` for a loop. A constant's cotangent includes the one that it has ``so_far``.

    ``lengths`` are given for a loop inside another's step.
    """
    raise NotImplementedError


def through_decomposition(op: Primitive, operands: Sequence[Variable], cotangents: Terms) -> Terms:
    apart = [x if isinstance(x, Constant) else Identity()(x) for x in operands]
    outputs = op.decompose(*apart)
    if outputs is None:
        return [NullType(f"{op} has no derivative. Give it a vjp or a decomposition.")()] * len(operands)
    seeds = {Identity()(y): g for y, g in zip(as_list(outputs), cotangents, strict=True) if g is not None}
    found = backward(seeds, apart, apart)
    return [found.get(x) for x in apart]


def _is_complex(x: Variable | None) -> bool:
    return x is not None and getattr(x.type, "dtype", None) in COMPLEX_DTYPES


def _real_for(g: Variable, x: Variable) -> Variable:
    return E.real(g) if _is_complex(g) and not _is_complex(x) else g


def _fitted(g: Variable, x: Variable) -> Variable:
    return with_pattern(_real_for(g, x), x.type.broadcastable) if is_tensor(g) and is_tensor(x) else g


def _guarded(value: Variable, x: Variable | None, guards: Sequence[_Guard]) -> Variable:
    for guard in reversed(guards):
        pair = (value, full_like(x, 0, value.dtype) if guard.lazy and x is not None else 0)
        value = (IfElse() if guard.lazy else E.switch)(guard.condition, *(pair if guard.taken else pair[::-1]))
    return value


def _total(x: Variable, terms: list[_Term], deferred: tuple[_Guard, ...]) -> Variable:
    """The sum of the terms for ``x``, with every guard applied but the ``deferred`` ones."""
    for _, value in terms:
        if isinstance(value.type, NullType):
            return value
    values = [_guarded(value, x, [guard for guard in guards if guard not in deferred]) for guards, value in terms]
    return _fitted(reduce(lambda a, b: a + b, values), x)


def _is_array(x: Variable) -> bool:
    return is_tensor(x) and is_continuous(x) and x.ndim > 0


def _total_in_place(x: Variable, terms: list[_Term], deferred: tuple[_Guard, ...]) -> Variable:
    """Like ``_total``, but no whole array is made or added for a part, or for a branch that adds nothing."""
    if not _is_array(x) or not all(is_tensor(value) for _, value in terms):
        return _total(x, terms, deferred)
    rest = [(tuple(guard for guard in guards if guard not in deferred), value) for guards, value in terms]
    return sealed(_folded(x, None, rest))


def _is_part(term: _Term) -> bool:
    return all(guard.lazy for guard in term[0]) and additions(term[1]) is not None


def _folded(x: Variable, total: Variable | None, terms: list[_Term]) -> Variable:
    """``total`` plus the terms. Those on one condition make one ``ifelse``, and whole arrays come before parts."""
    groups: dict[object, list[_Term]] = {}
    for k, (guards, value) in enumerate(terms):
        groups.setdefault(guards[0].condition if guards and guards[0].lazy else k, []).append((guards, value))
    for key, group in sorted(groups.items(), key=lambda item: all(map(_is_part, item[1]))):
        if isinstance(key, Variable):
            sides = (
                [(guards[1:], value) for guards, value in group if guards[0].taken == taken] for taken in (True, False)
            )
            total = total if total is None else sealed(total)
            total = IfElse()(key, *(_folded(x, total, side) for side in sides))
        else:
            value = _fitted(cast(_real_for(_guarded(group[0][1], x, group[0][0]), x), x.dtype), x)
            total = value if total is None else _fitted(added(total, value), x)
    return full_like(x, 0) if total is None else total


def _taken_out(x: Variable, terms: list[_Term], guards: tuple[_Guard, ...]) -> Variable | None:
    """Remove from ``terms`` what the whole arrays among them come to in the branch that ``guards`` lead to."""
    if not all(is_tensor(value) for _, value in terms):
        return None
    whole, total = [term for term in terms if not _is_part(term)], None
    terms[:] = filter(_is_part, terms)
    for depth in range(len(guards) + 1):
        guard = guards[depth] if depth < len(guards) else None
        other = guard and guard._replace(taken=not guard.taken)
        if here := [(own[depth:], value) for own, value in whole if not {guard, other} & set(own[depth : depth + 1])]:
            total = sealed(_folded(x, total, here))
        terms += [term for term in whole if term[0][depth : depth + 1] == (other,)]
        whole = [term for term in whole if term[0][depth : depth + 1] == (guard,)]
        if total is not None and other is not None:
            terms.append(((*guards[:depth], other), total))
    return total
