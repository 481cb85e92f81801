"""Reverse mode."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from tensorfuse import config
from tensorfuse.graph.traversal import as_list, toposort
from tensorfuse.graph.types import COMPLEX_DTYPES, DISCRETE_DTYPES, DisconnectedType, NullType
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.control import Identity, IfElse, Loop
from tensorfuse.ops.elemwise import E, Elemwise, cast
from tensorfuse.ops.primitive import Primitive, has_own_gradient, is_tensor
from tensorfuse.ops.reduce import sum_like
from tensorfuse.ops.shape import Broadcast, full_like, with_pattern


class _Guard(NamedTuple):
    """A cotangent counts only where ``condition`` is ``taken``; elsewhere it may be NaN, or fail to compute.

    A guard rides down the graph and is applied as late as possible: a switch's until the elementwise chain ends,
    an ifelse's (``lazy``) until the branch meets the rest of the graph.
    """

    condition: Variable
    taken: bool
    lazy: bool


_Term = tuple[tuple[_Guard, ...], Variable]


def zero_cotangent(x: Variable) -> Variable:
    if not is_tensor(x):
        return x.zeros_like()
    return full_like(x, 0, config.floatX if x.dtype in DISCRETE_DTYPES else x.dtype)


def is_continuous(x: Variable) -> bool:
    return getattr(x.type, "dtype", "bool") not in DISCRETE_DTYPES


def connected_operands(node: Apply, outputs: Iterable[int]) -> Sequence[int]:
    """Positions of the operands whose values affect any of these outputs."""
    if isinstance(node.op, Loop):
        from tensorfuse.transform.loops import loop_connections

        return loop_connections(node, outputs)
    if isinstance(node.op, IfElse):
        return [1 + k + half for k in outputs for half in (0, node.nout)]
    if not hasattr(node.op, "connection_pattern"):
        return node.op.differentiable(node) if isinstance(node.op, Primitive) else range(node.nin)
    pattern, wanted = node.op.connection_pattern(node), list(outputs)
    return [i for i, row in enumerate(pattern) if any(row[k] for k in wanted)]


def backward(
    seeds: Mapping[Variable, Variable], wrt: Sequence[Variable], constants: Collection[Variable] = ()
) -> dict[Variable, Variable | None]:
    """The cotangent of each of ``wrt``, given those of the ``seeds``. Nothing flows through ``constants``.

    A variable that the seeds are not connected to is left out; one whose cotangent is zero maps to None. A cotangent
    has the dtype of its expression, and NullType where an op defines no gradient.
    """
    constants = set(constants)
    nodes = toposort(seeds, constants)
    live = set(wrt)
    for node in nodes:
        if not live.isdisjoint(node.inputs):
            if any(node.inputs[i] in live for i in connected_operands(node, range(len(node.outputs)))):
                live.update(node.outputs)

    terms: dict[Variable, list[_Term]] = {key: [((), value)] for key, value in seeds.items()}
    for node in reversed(nodes):
        reached = [k for k, out in enumerate(node.outputs) if out in terms and out not in constants]
        wanted = [i for i in connected_operands(node, reached) if node.inputs[i] in live] if reached else []
        for i in wanted:
            terms.setdefault(node.inputs[i], [])
        flowing = {k: terms[out] for k in reached if terms[out := node.outputs[k]] and is_continuous(out)}
        if wanted and flowing:
            for i, term in _pull_back(node, flowing, wanted):
                terms[node.inputs[i]].append(term)
    return {x: _total(x, terms[x], ()) if terms[x] else None for x in wrt if x in terms}


def _pull_back(node: Apply, flowing: dict[int, list[_Term]], wanted: Sequence[int]) -> Iterable[tuple[int, _Term]]:
    op = node.op
    every = [term for group in flowing.values() for term in group]
    for _, value in every:
        if isinstance(value.type, NullType):
            return [(i, ((), value)) for i in wanted]
    guards = tuple(guard for guard in every[0][0] if all(guard in others for others, _ in every))
    elementwise = isinstance(op, Elemwise) and not has_own_gradient(op)
    if not elementwise:
        guards = tuple(guard for guard in guards if guard.lazy)
    cotangents: list[Variable | None] = [None] * len(node.outputs)
    for k, group in flowing.items():
        total = _total(node.outputs[k], group, guards)
        cotangents[k] = cast(total, node.outputs[k].dtype) if is_tensor(total) else total

    if isinstance(op, IfElse):
        count = len(node.outputs)
        return [
            (i, ((*guards, _Guard(node.inputs[0], i <= count, True)), g))
            for i in wanted
            if (g := cotangents[(i - 1) % count]) is not None
        ]
    if elementwise:
        return _pull_back_elementwise(node, cotangents[0], guards, wanted)  # type: ignore[arg-type]
    results = _vjp(node, cotangents, wanted)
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
        results = _vjp(node, [g], wanted)
    for i in wanted:
        if i >= len(results) or (value := results[i]) is None:
            continue
        x, own = node.inputs[i], (*guards, _Guard(node.inputs[0], i == 1, False)) if switch else guards
        value = _real_for(value, x)
        if is_tensor(value) and x.type.broadcastable != value.type.broadcastable:
            value = _guarded(value, None, [guard for guard in own if not guard.lazy])
            own, value = tuple(guard for guard in own if guard.lazy), _fitted(sum_like(value, x), x)
        yield i, (own, value)


def _vjp(node: Apply, cotangents: list[Variable | None], wanted: Sequence[int]) -> Sequence[Variable | None]:
    op = node.op
    if isinstance(op, Loop):
        from tensorfuse.transform.loops import loop_vjp

        return loop_vjp(node, cotangents, wanted)
    if isinstance(op, Primitive) and not has_own_gradient(op):
        try:
            found = _conjugated(op.vjp(node, *_conjugated(cotangents)))
        except NotImplementedError:
            return _through_decomposition(node, cotangents)
        return [sum_like(found[0], node.inputs[0])] if isinstance(op, Broadcast) else found
    given = [DisconnectedType()() if g is None else g for g in cotangents]
    if hasattr(op, "L_op"):
        results = op.L_op(list(node.inputs), list(node.outputs), given)
    elif hasattr(op, "grad"):
        results = op.grad(list(node.inputs), given)
    else:
        return [NullType(f"{op} has no grad method. Define one, or cut it off with disconnected_grad.")()] * node.nin
    if not isinstance(results, (list, tuple)) or len(results) != node.nin:
        raise ValueError(f"{op}.grad must return a list with a term for each of its {node.nin} inputs; got {results}.")
    results = [g if g is None or isinstance(g, Variable) else as_tensor(g) for g in results]
    results = [None if g is None or isinstance(g.type, DisconnectedType) else g for g in results]
    for x, g in zip(node.inputs, results, strict=True):
        if g is not None and is_tensor(g) and is_tensor(x) and g.ndim != x.ndim:
            raise ValueError(f"{op}.grad returned a term with {g.ndim} axes for {x}, which has {x.ndim}.")
    return results


def _through_decomposition(node: Apply, cotangents: list[Variable | None]) -> list[Variable | None]:
    apart = [x if isinstance(x, Constant) else Identity()(x) for x in node.inputs]
    outputs = node.op.decompose(*apart)
    if outputs is None:
        return [NullType(f"{node.op} has no derivative. Give it a vjp or a decomposition.")()] * node.nin
    seeds = {Identity()(y): g for y, g in zip(as_list(outputs), cotangents, strict=True) if g is not None}
    found = backward(seeds, apart, apart)
    return [found.get(x) for x in apart]


def _is_complex(x: Variable | None) -> bool:
    return x is not None and getattr(x.type, "dtype", None) in COMPLEX_DTYPES


def _conjugated(values: Sequence[Variable | None]) -> list[Variable | None]:
    """A complex cotangent is d/d(real) + i d/d(imag), as in Theano; a holomorphic rule applies to its conjugate."""
    return [E.conj(x) if _is_complex(x) else x for x in values]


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
