"""Jacobians and Hessians, a row at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorfuse.gradient._grad import grad, listed, shaped_as
from tensorfuse.graph.op import without_test_values
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import Dim
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.control import OpenLoop, without_mentions
from tensorfuse.ops.index import pick
from tensorfuse.ops.shape import iota
from tensorfuse.transform.steps import close_lazily, fill_test_values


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
        rows = grad(pick(expression, row), listed(wrt), consider_constant, disconnected_inputs)
        rows = without_mentions(rows, [row])
        results = close_lazily(OpenLoop(n, [], [(iota(n), row)], rows), {expression, *listed(wrt)}) if rows else []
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
