"""Forward mode. A tangent has its variable's type; None stands for zero."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce as fold

from tensorfuse.graph.traversal import Graph, as_list, toposort
from tensorfuse.graph.types import COMPLEX_DTYPES, DisconnectedType, NullType
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.control import GradMarker, Identity, IfElse, Loop
from tensorfuse.ops.elemwise import E, Elemwise, cast
from tensorfuse.ops.primitive import Primitive, is_tensor
from tensorfuse.ops.reduce import ArgMax, reduce, restore_axes
from tensorfuse.ops.shape import broadcast, dims, dimshuffle, full_like, iota
from tensorfuse.transform.loops import active, fitted, is_float
from tensorfuse.transform.reverse import backward, connected_operands, is_continuous

Tangents = Sequence["Variable | None"]

_LINEAR_IN_ALL = ("concat", "pack", "cumsum")


def forward(outputs: Sequence[Variable], seeds: Mapping[Variable, Variable]) -> list[Variable | None]:
    """The tangent of each of ``outputs``, given those of the ``seeds``."""
    tangents = dict(seeds)
    for node in toposort(outputs, seeds):
        if not any(x in tangents for x in node.inputs) or not any(map(is_continuous, node.outputs)):
            continue
        given = [tangents.get(x) for x in node.inputs]
        for y, tangent in zip(node.outputs, _jvp(node, given), strict=True):
            if tangent is not None and is_continuous(y) and not isinstance(tangent.type, DisconnectedType):
                if isinstance(tangent.type, NullType):
                    raise NotImplementedError(f"Rop cannot pass through {node.op}. {tangent.type.why_null}")
                tangents.setdefault(y, fitted(tangent, y) if is_tensor(y) else tangent)
    return [tangents.get(y) for y in outputs]


def or_zeros(tangent: Variable | None, x: Variable) -> Variable:
    if tangent is not None:
        return tangent
    return full_like(x, 0) if is_tensor(x) else x.zeros_like()


def _jvp(node: Apply, given: Tangents) -> Tangents:
    op = node.op
    if hasattr(op, "jvp"):
        return op.jvp(node, given)
    connected = set(connected_operands(node, range(len(node.outputs))))
    given = [tangent if i in connected else None for i, tangent in enumerate(given)]
    if not any(tangent is not None for tangent in given):
        return [None] * len(node.outputs)
    if not isinstance(op, Primitive):
        return _user_op(node, given)
    if isinstance(op, Loop):
        return _loop(node, given)
    if isinstance(op, IfElse):
        return _ifelse(node, given)
    if isinstance(op, GradMarker):
        return [NullType("It is undefined_grad.")() if op.kind == "undefined" else given[0] if op.linear else None]
    if isinstance(op, Elemwise) and not any(x.dtype in COMPLEX_DTYPES for x in (*node.inputs, node.out)):
        with suppress(NotImplementedError):
            return [_elementwise(node, given)]
    if op.name in ("max", "min") and given[0] is not None:
        return [_extreme(node, given[0])]
    linear = range(len(given)) if op.name in _LINEAR_IN_ALL else op.linear
    if linear is not None and all(i in linear for i, tangent in enumerate(given) if tangent is not None):
        operands = [or_zeros(given[i], x) if i in linear else x for i, x in enumerate(node.inputs)]
        return op(*operands, return_list=True)
    if op.bilinear and all(tangent is None for tangent in given[2:]):
        terms = [op(*node.inputs[:i], t, *node.inputs[i + 1 :]) for i, t in enumerate(given) if t is not None]
        return [fold(E.add, terms)]
    return _transposed(node, given)


def _elementwise(node: Apply, given: Tangents) -> Variable | None:
    """The Jacobian is diagonal, so it is its own transpose."""
    out = node.out
    given = [tangent if tangent is None else cast(tangent, out.dtype) for tangent in given]
    if node.op.kind == "switch":
        terms = [E.switch(node.inputs[0], *(0 if tangent is None else tangent for tangent in given[1:]))]
    else:
        terms = []
        for i, tangent in enumerate(given):
            found = () if tangent is None else node.op.vjp(node, tangent)
            if i < len(found) and found[i] is not None:
                if isinstance(found[i].type, NullType):
                    return found[i]
                terms.append(found[i])
    if not terms:
        return None
    total: Variable = fold(E.add, terms)
    return total if total.broadcastable == out.broadcastable else broadcast(total, dims(out))


def _extreme(node: Apply, tangent: Variable) -> Variable:
    """As in Theano, the first of several equal extremes counts."""
    x = node.inputs[0]
    for axis in reversed(node.op.axes):
        first = restore_axes(ArgMax(axis)(x if node.op.kind == "max" else -x), [axis])
        positions = dimshuffle(iota(dims(x)[axis]), [0 if i == axis else "x" for i in range(x.ndim)])
        tangent = reduce("sum", E.switch(E.eq(positions, first), tangent, 0), [axis])
        x = reduce(node.op.kind, x, [axis])
    return tangent


def _ifelse(node: Apply, given: Tangents) -> Tangents:
    half = len(node.outputs)
    moving = [k for k in range(half) if given[1 + k] is not None or given[1 + half + k] is not None]
    values = [or_zeros(given[start + k], node.inputs[start + k]) for start in (1, 1 + half) for k in moving]
    found = dict(zip(moving, node.op(node.inputs[0], *values, return_list=True), strict=True))
    return [found.get(k) for k in range(half)]


def _user_op(node: Apply, given: Tangents) -> Tangents:
    if not hasattr(node.op, "R_op"):
        return _transposed(node, given)
    points = [or_zeros(t, x) if is_tensor(x) else t for t, x in zip(given, node.inputs, strict=True)]
    found = as_list(node.op.R_op(list(node.inputs), points))
    if len(found) != len(node.outputs):
        raise ValueError(f"{node.op}.R_op must return a term for each of its {node.nout} outputs; got {found}.")
    return found


def _transposed(node: Apply, given: Tangents) -> Tangents:
    """Reverse mode is linear in the cotangents, and its own reverse mode in them is forward mode."""
    cotangents = {y: Identity()(or_zeros(None, y)) for y in node.outputs if is_continuous(y)}
    moving = {x: tangent for x, tangent in zip(node.inputs, given, strict=True) if tangent is not None}
    seeds: dict[Variable, Variable] = {}
    for x, g in backward(cotangents, list(moving), node.inputs).items():
        if g is not None and isinstance(g.type, NullType):
            return [g] * len(node.outputs)
        if g is not None:
            seeds[g] = seeds[g] + moving[x] if g in seeds else moving[x]
    found = backward(seeds, list(cotangents.values()), [*node.inputs, *node.outputs, *cotangents.values()])
    return [found.get(cotangents[y]) if y in cotangents else None for y in node.outputs]


def _loop(node: Apply, given: Tangents) -> Tangents:
    """One loop of the values and their tangents. The plan merges it with the original."""
    op: Loop = node.op
    inputs, outputs = op.body.inputs, op.body.outputs
    live = active(op, [i for i, tangent in enumerate(given) if tangent is not None])
    seeds = {x: x.type() for x in inputs if x in live and is_float(x)}
    tangents = forward(outputs[: len(node.outputs)], seeds)
    carried = [k for k in range(op.n_carry) if inputs[k] in seeds]
    stacked = [k for k in range(op.n_carry, len(node.outputs)) if tangents[k] is not None]
    if not carried and not stacked:
        return [None] * len(node.outputs)

    groups = []
    for group in op.split(list(zip(inputs, node.inputs[1:], given[1:], strict=True))):
        added = [(seeds[x], or_zeros(tangent, operand)) for x, operand, tangent in group if x in seeds]
        groups.append([(x, operand) for x, operand, _ in group] + added)
    inner, operands = zip(*(pair for group in groups for pair in group), strict=True)
    new = [*outputs[: op.n_carry], *(or_zeros(tangents[k], outputs[k]) for k in carried + stacked)]
    body = Graph(list(inner), new + outputs[len(node.outputs) :], op.body.checks)
    wider = replace(op, body=body, n_carry=len(groups[0]), n_seq=len(groups[1]))
    results = wider(node.inputs[0], *operands, return_list=True)
    found = dict(zip(carried + stacked, results[op.n_carry :], strict=True))
    return [found.get(k) for k in range(len(node.outputs))]
