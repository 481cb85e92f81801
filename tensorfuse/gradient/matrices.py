"""Jacobians and Hessians, many rows at a time."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from tensorfuse.gradient._grad import grad, listed, shaped_as
from tensorfuse.graph.op import without_test_values
from tensorfuse.graph.traversal import dependents, frontier, toposort
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import Dim, as_size, dims, with_pattern
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.control import Mention, OpenLoop, without_mentions
from tensorfuse.ops.elemwise import E, cast, floating
from tensorfuse.ops.index import slice_axis
from tensorfuse.ops.matmul import rows
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.ops.shape import iota, reshape
from tensorfuse.transform.batching import vectorise
from tensorfuse.transform.steps import close_lazily, fill_test_values, unconditional

_ELEMENTS_AT_ONCE = 2**25


def jacobian(
    expression: Variable,
    wrt: Any,
    consider_constant: Sequence[Variable] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """The gradient of each element of a vector, stacked along a first axis; of a scalar, its gradient."""
    if not isinstance(expression, Variable) or expression.ndim > 1:
        got = f"{expression}, with {expression.ndim} axes" if isinstance(expression, Variable) else repr(expression)
        raise AssertionError(f"jacobian takes a vector or a scalar variable; got {got}. Use its .flatten().")
    if not expression.ndim:
        return grad(expression, wrt, consider_constant, disconnected_inputs)
    with without_test_values():
        n, row = Dim(0)(expression), tensor_type("int64", ())()
        hot = with_pattern(cast(E.eq(iota(n), row), floating(expression.dtype)), expression.broadcastable)
        known = {expression: Mention()(hot, expression)}
        terms = grad(None, listed(wrt), consider_constant, disconnected_inputs, known_grads=known)
        results = _for_each_row(without_mentions(terms, [row]), row, n, {expression, *listed(wrt)}) if terms else []
    fill_test_values(results)
    return shaped_as(wrt, results)


def hessian(
    cost: Variable, wrt: Any, consider_constant: Sequence[Variable] | None = None, disconnected_inputs: str = "raise"
) -> Any:
    """The matrix of second derivatives of the scalar ``cost`` by each vector in ``wrt``, taken alone."""
    if not isinstance(cost, Variable) or cost.ndim:
        raise AssertionError(f"hessian takes a scalar cost; got {cost!r}. Use its .sum() or .mean().")
    for x in listed(wrt):
        if not isinstance(x, Variable) or x.ndim != 1:
            raise AssertionError(f"hessian takes vectors in wrt; got {x!r}. Make the parameters from a flat vector.")
    slopes = grad(cost, listed(wrt), consider_constant, disconnected_inputs)
    matrices = [jacobian(g, x, consider_constant, "ignore") for g, x in zip(slopes, listed(wrt), strict=True)]
    return shaped_as(wrt, matrices)


def _for_each_row(terms: list[Variable], row: Variable, n: Variable, outer: set[Variable]) -> list[Variable]:
    """As many rows at once as memory allows, judged by the arrays that a row's gradient reads."""
    varying, always = dependents(toposort(terms), [row]), unconditional(terms)
    read = [x for x in frontier(terms, varying) if is_tensor(x) and (x.owner is None or x.owner in always)]
    work = sum((as_size(prod(dims(x))) for x in read), as_size(1))
    size = E.maximum(E.minimum(_ELEMENTS_AT_ONCE // work, n), 1)
    steps = E.maximum((n + size - 1) // size, 1)
    size = (n + steps - 1) // steps
    blocks = with_pattern(reshape(E.minimum(iota(steps * size), n - 1), (steps, size)), (False, False))
    block = tensor_type("int64", (False,))()
    stacks = close_lazily(OpenLoop(steps, [], [(blocks, block)], vectorise(terms, {row: block}, size)), outer)
    pairs = zip(stacks, terms, strict=True)
    return [with_pattern(slice_axis(rows(y), 0, 0, n), (False, *term.broadcastable)) for y, term in pairs]
