"""``grad``, and its forms for several outputs and for part of a graph."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorfuse import lazy
from tensorfuse.graph.errors import DisconnectedInputError, NullTypeGradError
from tensorfuse.graph.op import without_test_values
from tensorfuse.graph.types import DISCRETE_DTYPES, DisconnectedType, NullType
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import as_tensor, constant
from tensorfuse.ops.control import Mention
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.plan.build import rewriting
from tensorfuse.plan.stabilise import Stabilised
from tensorfuse.transform.reverse import backward, is_continuous, zero_cotangent
from tensorfuse.transform.steps import fill_test_values

_SYMBOLIC_DEFAULTS = ("raise", True, None, "zero", "raise")


def check_choice(name: str, value: str, *valid: str) -> None:
    if value not in valid:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, valid))}; got {value!r}.")


def zeros_for(x: Variable) -> Variable:
    with without_test_values():
        zeros = zero_cotangent(x)
        zeros = zeros if x.ndim else Mention()(zeros, x)  # other zeros read its shape
    fill_test_values([zeros])
    return zeros


def listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, (list, tuple)) else [items]


def format_as(use_list: bool, use_tuple: bool, outputs: Any) -> Any:
    """``outputs`` as a list, as a tuple or, if neither is asked for, as its one item."""
    if use_list and use_tuple:
        raise AssertionError("format_as takes use_list or use_tuple, not both.")
    items = listed(outputs)
    if use_list or use_tuple:
        return items if use_list else tuple(items)
    if len(items) != 1:
        raise AssertionError(f"Expected one variable; got {len(items)}. Ask for a list or a tuple.")
    return items[0]


def shaped_as(model: Any, outputs: Any) -> Any:
    return format_as(isinstance(model, list), isinstance(model, tuple), outputs)


def grad(
    cost: Variable | Callable[..., object] | None,
    wrt: Any = None,
    consider_constant: Sequence[Variable] | None = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Mapping[Variable, Any] | None = None,
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
    **of_function: object,
) -> Any:
    """The gradient of the scalar ``cost`` by ``wrt``: a variable, or a list or tuple of them, as ``wrt`` is.

    Given a function, it is JAX's ``grad(fun, argnums=0, has_aux=False, ...)``, and gives a function.
    """
    if callable(cost):
        if (disconnected_inputs, add_names, known_grads, return_disconnected, null_gradients) != _SYMBOLIC_DEFAULTS:
            raise TypeError(
                "grad of a function takes argnums, has_aux, holomorphic and allow_int, the last two by name."
            )
        given = {"argnums": wrt, "has_aux": consider_constant}
        return lazy.source("trace").grad(cost, **{key: x for key, x in given.items() if x is not None}, **of_function)
    if of_function:
        raise TypeError(f"grad of a symbolic cost takes no {min(of_function)}.")
    check_choice("disconnected_inputs", disconnected_inputs, "raise", "warn", "ignore")
    check_choice("return_disconnected", return_disconnected.lower(), "zero", "none", "disconnected")
    check_choice("null_gradients", null_gradients, "raise", "return")
    if isinstance(wrt, (set, frozenset)):
        raise TypeError("wrt must be a variable, a list or a tuple; a set has no order for the results.")
    several = not isinstance(wrt, Variable) and hasattr(wrt, "__iter__")
    targets = list(wrt) if several else [wrt]
    if isinstance(consider_constant, Variable):
        raise TypeError(f"consider_constant must be a list of variables; got {consider_constant}.")
    constants = list(consider_constant or ())
    for x in (*targets, *constants):
        if not isinstance(x, Variable):
            raise TypeError(f"Expected variables in wrt and consider_constant; got {x!r}, a {type(x).__name__}.")

    seeds = _seeds(cost, known_grads)
    moved: dict[Variable, Variable] = {}
    with rewriting():
        stable = Stabilised(list(seeds), {*targets, *constants, *(known_grads or ())})
        for output, seed in zip(stable.outputs, seeds.values(), strict=True):
            moved[output] = moved[output] + seed if output in moved else seed
        found = backward(moved, [stable[x] for x in targets], [stable[x] for x in constants])
        found = dict(zip(found, stable.restored(found.values()), strict=True))
    for y, seed in moved.items():
        if isinstance(seed.type, NullType) and not is_continuous(y):  # which reverse mode would take for zero
            found.update(dict.fromkeys(backward({y: seed}, list(found), [stable[x] for x in constants]), seed))
    fill_test_values(found.values())

    results: list[Variable | None] = []
    for x in targets:
        g = found.get(stable[x])
        if stable[x] not in found:
            _report_disconnected(x, disconnected_inputs)
            if return_disconnected != "zero":
                results.append(None if return_disconnected.lower() == "none" else DisconnectedType()())
                continue
        g = zeros_for(x) if g is None else g
        if isinstance(g.type, NullType):
            if null_gradients == "raise":
                raise NullTypeGradError(f"The gradient by '{x}' cannot be computed. {g.type.why_null}")
        elif add_names and cost is not None and cost.name and x.name and g.owner is not None:
            g.name = f"(d{cost.name}/d{x.name})"
        results.append(g)
    return (tuple(results) if isinstance(wrt, tuple) else results) if several else results[0]


def _seeds(cost: Variable | None, known_grads: Mapping[Variable, Any] | None) -> dict[Variable, Variable]:
    if cost is None and known_grads is None:
        raise AssertionError("grad needs a cost or known_grads; both are None.")
    seeds: dict[Variable, Variable] = OrderedDict()
    if cost is not None:
        if not isinstance(cost, Variable) or getattr(cost, "ndim", None) != 0:
            got = f"{cost}, with {cost.ndim} axes" if hasattr(cost, "ndim") else repr(cost)
            raise TypeError(f"The cost must be a scalar variable; got {got}. Use its .sum() or .mean().")
        with without_test_values():
            seeds[cost] = Mention()(constant(1, "floatX" if cost.dtype in DISCRETE_DTYPES else cost.dtype), cost)
    for x, g in (known_grads or {}).items():
        if isinstance(getattr(g, "type", None), DisconnectedType):
            seeds.pop(x, None)
            continue
        g = g if isinstance(g, Variable) else as_tensor(g)
        if is_tensor(g) and (g.dtype in DISCRETE_DTYPES or g.ndim != x.ndim):
            error = TypeError if g.dtype in DISCRETE_DTYPES else ValueError
            raise error(f"The known gradient of '{x}' must be a float with {x.ndim} axes; got {g.type}.")
        seeds[x] = g
    return seeds


def _report_disconnected(x: Variable, policy: str) -> None:
    message = (
        f"The cost does not depend on '{x}', or only through operations that have no gradient. "
        "Take it out of wrt, or pass disconnected_inputs='ignore' to get zeros."
    )
    if policy == "raise":
        raise DisconnectedInputError(message)
    if policy == "warn":
        warnings.warn(message, stacklevel=3)


def Lop(  # noqa: N802  (Theano's name)
    f: Any,
    wrt: Any,
    eval_points: Any,
    consider_constant: Sequence[Variable] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """``eval_points`` times the Jacobian of ``f`` by ``wrt``: a variable, or a list or tuple, as ``wrt`` is."""
    outputs, points = listed(f), listed(eval_points)
    if len(outputs) != len(points):
        raise AssertionError(f"Lop needs one of eval_points for each of f; got {len(points)} for {len(outputs)}.")
    known: dict[Variable, Any] = {}
    for output, point in zip(outputs, points, strict=True):
        known[output] = known[output] + point if output in known else point
    return grad(None, wrt, consider_constant, disconnected_inputs, known_grads=known)


def subgraph_grad(
    wrt: Sequence[Variable],
    end: Sequence[Variable],
    start: Mapping[Variable, Variable] | None = None,
    cost: Variable | None = None,
    details: bool = False,
) -> tuple[Any, ...]:
    """The gradients by ``wrt`` and by ``end``, of ``cost`` and from the known ones in ``start``; none passes ``end``.

    With ``details``, also the part that comes from ``start`` and the part that comes from ``cost``.
    """
    if cost is None and start is None:
        raise AssertionError("subgraph_grad needs a cost or start; both are None.")
    targets = list(dict.fromkeys([*wrt, *end]))
    from_start = None if start is None else grad(None, targets, end, "ignore", known_grads=start)
    from_cost = None if cost is None else grad(cost, targets, end, "ignore")
    parts = [part for part in (from_start, from_cost) if part is not None]
    total = {x: sum(terms[1:], terms[0]) for x, *terms in zip(targets, *parts, strict=True)}
    found = [total[x] for x in wrt], [total[x] for x in end]
    return (*found, from_start, from_cost) if details else found
