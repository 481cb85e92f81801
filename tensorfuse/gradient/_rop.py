"""``Rop``."""

from __future__ import annotations

import warnings
from typing import Any

from tensorfuse.gradient._grad import check_choice, listed, shaped_as, zeros_for
from tensorfuse.graph.errors import DisconnectedInputError
from tensorfuse.graph.op import without_test_values
from tensorfuse.graph.types import DisconnectedType
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.control import GradMarker, Mention
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.plan.stabilise import Stabilised
from tensorfuse.transform.forward import forward
from tensorfuse.transform.step_gradient import fitted
from tensorfuse.transform.steps import fill_test_values


def Rop(  # noqa: N802  (Theano's name)
    f: Any, wrt: Any, eval_points: Any, disconnected_outputs: str = "raise", return_disconnected: str = "zero"
) -> Any:
    """The Jacobian of ``f`` by ``wrt``, times ``eval_points``: a variable, or a list or tuple, as ``f`` is.

    As in Theano, an output counts as disconnected only if it is another leaf or comes from ``disconnected_grad``.
    """
    check_choice("disconnected_outputs", disconnected_outputs, "raise", "warn", "ignore")
    check_choice("return_disconnected", return_disconnected.lower(), "zero", "none", "disconnected")
    outputs, targets, points = listed(f), listed(wrt), listed(eval_points)
    for x in (*outputs, *targets):
        if not isinstance(x, Variable):
            raise TypeError(f"Expected variables in f and wrt; got {x!r}, a {type(x).__name__}.")
    if len(targets) != len(points):
        raise AssertionError(f"Rop needs one of eval_points for each of wrt; got {len(points)} for {len(targets)}.")
    stable = Stabilised(outputs, set(targets))
    with without_test_values():
        seeds = {stable[x]: _tangent(x, point) for x, point in zip(targets, points, strict=True)}
        tangents = stable.restored(forward(stable.outputs, seeds))
    fill_test_values(tangents)

    results: list[Variable | None] = []
    for y, tangent in zip(outputs, tangents, strict=True):
        if tangent is None and (y.owner is None or y.owner.op == GradMarker("disconnected")):
            message = f"'{y}' does not depend on wrt. Take it out of f, or pass disconnected_outputs='ignore'."
            if disconnected_outputs == "raise":
                raise DisconnectedInputError(message)
            if disconnected_outputs == "warn":
                warnings.warn(message, stacklevel=2)
            if return_disconnected.lower() != "zero":
                results.append(None if return_disconnected.lower() == "none" else DisconnectedType()())
                continue
        tangent = zeros_for(y) if tangent is None else tangent
        results.append(Mention()(tangent, y) if is_tensor(tangent) and is_tensor(y) else tangent)
    return shaped_as(f, results)


def _tangent(x: Variable, point: Any) -> Variable:
    if not is_tensor(x):
        return point
    point = as_tensor(point)
    if point.ndim != x.ndim:
        raise ValueError(f"The eval_point for '{x}' must have its {x.ndim} axes; got {point}, with {point.ndim}.")
    return fitted(point, x)
