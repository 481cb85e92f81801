"""Forward mode. A tangent has its variable's type; None stands for zero."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce as fold

from tensorfuse.graph.traversal import Graph, toposort
from tensorfuse.graph.types import COMPLEX_DTYPES, DisconnectedType, NullType
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import dims
from tensorfuse.ops.control import Identity, Loop
from tensorfuse.ops.elemwise import E, Elemwise, cast
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.ops.shape import broadcast, or_zeros
from tensorfuse.ops.user_op import rules_of
from tensorfuse.transform.branches import joined
from tensorfuse.transform.parts import writes_in_parts
from tensorfuse.transform.reverse import backward, is_continuous
from tensorfuse.transform.step_gradient import active, fitted, is_float
from tensorfuse.transform.steps import with_copies

Tangents = Sequence["Variable | None"]


def forward(
    outputs: Sequence[Variable], seeds: Mapping[Variable, Variable], copies: dict[Variable, Variable] | None = None
) -> list[Variable | None]:
    """The tangent of each of ``outputs``, given those of the ``seeds``.

    ``copies`` receives, for each output of a loop, the same from the loop that computes the tangents.
    """
    tangents, copies = dict(seeds), {} if copies is None else copies
    for node in toposort(outputs, seeds):
        if not any(x in tangents for x in node.inputs) or not any(map(is_continuous, node.outputs)):
            continue
        given = [tangents.get(x) for x in node.inputs]
        for y, tangent in zip(node.outputs, _jvp(node, given, copies), strict=True):
            if tangent is not None and is_continuous(y) and not isinstance(tangent.type, DisconnectedType):
                if isinstance(tangent.type, NullType):
                    raise NotImplementedError(f"Rop cannot pass through {node.op}. {tangent.type.why_null}")
                tangents.setdefault(y, fitted(tangent, y) if is_tensor(y) else tangent)
    return [tangents.get(y) for y in outputs]


def _jvp(node: Apply, given: Tangents, copies: dict[Variable, Variable]) -> Tangents:
    op = rules_of(node)
    connected = set(op.connected(node, range(node.nout)))
    given = [tangent if i in connected else None for i, tangent in enumerate(given)]
    if not any(tangent is not None for tangent in given):
        return [None] * len(node.outputs)
    if (found := op.jvp(node, given)) is not None:
        return found
    if isinstance(op, Loop):
        return _loop(node, given, copies)
    if isinstance(op, Elemwise) and not any(x.dtype in COMPLEX_DTYPES for x in (*node.inputs, node.out)):
        with suppress(NotImplementedError):
            return [_elementwise(node, given)]
    linear = op.linear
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


def _loop(node: Apply, given: Tangents, copies: dict[Variable, Variable]) -> Tangents:
    """One loop of the values and their tangents. The plan merges it with the original."""
    op: Loop = node.op
    inputs, outputs = op.body.inputs, op.body.outputs
    live = active(op, [i for i, tangent in enumerate(given) if tangent is not None])
    seeds = {x: x.type() for x in inputs if x in live and is_float(x)}
    inner_copies: dict[Variable, Variable] = {}
    tangents = forward(outputs[: len(node.outputs)], seeds, inner_copies)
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
    body = Graph(list(inner), [*new, *outputs[op.n_carry :]], op.body.checks)
    if writes_in_parts(op):  # two inner loops or conditionals on one array would each need a copy of it
        body = body.with_roots(joined(with_copies(body.roots, inner_copies), ()))
    wider = replace(op, body=body, n_carry=len(groups[0]), n_seq=len(groups[1]))
    results = wider(node.inputs[0], *operands, return_list=True)
    copies.update(zip(node.outputs, [*results[: op.n_carry], *results[len(new) :]], strict=True))
    found = dict(zip(carried + stacked, results[op.n_carry : len(new)], strict=True))
    return [found.get(k) for k in range(len(node.outputs))]
