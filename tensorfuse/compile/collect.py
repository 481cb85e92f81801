"""Resolve givens, updates and default updates into one closed graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tensorfuse.graph.errors import MissingInputError
from tensorfuse.graph.storage import Storage
from tensorfuse.graph.traversal import Graph, ancestors, rebuild, toposort
from tensorfuse.graph.types import NullType, TensorType
from tensorfuse.graph.variable import Constant, SharedVariable, Variable
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.control import without_mentions
from tensorfuse.plan.build import Task


def pairs(items: Any, what: str) -> list[tuple[Any, Any]]:
    """A dict, or a list of pairs, as a list of pairs."""
    if isinstance(items, Variable) or not (items is None or isinstance(items, Iterable)):
        raise TypeError(f"{what} must be a dict or a list of pairs; got {items!r}.")
    found = list(items.items() if isinstance(items, Mapping) else items or ())
    for item in found:
        if not isinstance(item, (tuple, list)) or len(item) != 2:
            raise ValueError(f"{what} must be a dict or a list of (variable, expression) pairs; it holds {item!r}.")
    return [(key, value) for key, value in found]


def stand_in(old: Variable, new: Any, what: str) -> Variable:
    """``new`` as a variable of ``old``'s type."""
    if not isinstance(new, Variable):
        if hasattr(new, "_as_TensorVariable"):
            new = as_tensor(new)
        else:
            try:
                return old.type.make_constant(old.type.filter(new).copy() if hasattr(new, "copy") else new)
            except TypeError as error:
                raise TypeError(f"The {what} for '{old}' does not fit its type. {error}") from None
    if new.type == old.type:
        return new
    a, b = old.type, new.type
    fix = "Give it the same number of axes."
    if isinstance(a, TensorType) and isinstance(b, TensorType) and a.ndim == b.ndim:
        if a.dtype == b.dtype and (what == "replacement" or a.broadcastable == b.broadcastable):
            return new._as_type(a)
        fix = f"Use .astype('{a.dtype}')." if a.dtype != b.dtype else f"Use patternbroadcast(value, {a.broadcastable})."
    raise TypeError(f"The {what} for '{old}' must have its type, {a}; got {new}, of type {b}. {fix}")


def replacements(replace: Any, strict: bool = True) -> dict[Variable, Variable]:
    done: dict[Variable, Variable] = {}
    for old, new in pairs(replace, "givens"):
        if not isinstance(old, Variable):
            raise TypeError(f"Only a variable can be replaced; got {old!r}.")
        if old in done:
            raise ValueError(f"'{old}' is replaced twice. Keep one of the replacements.")
        done[old] = stand_in(old, new, "replacement") if strict or not isinstance(new, Variable) else new
    return done


def _chained(givens: dict[Variable, Variable], inputs: Sequence[Variable]) -> dict[Variable, Variable]:
    """As in Theano, a given sees those before it. Where one uses a later one's variable, all are made at once."""
    done, pending = {x: x for x in inputs}, set(givens)
    for old, new in givens.items():
        if old in done:
            raise RuntimeError(f"'{old}' is an input and is also replaced by givens. Take it out of one of them.")
        pending.remove(old)
        if not pending.isdisjoint(ancestors([new], done)):
            return {x: x for x in inputs} | givens
        done[old] = rebuild([new], done)[0]
    return done


def collect(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    updates: Any,
    givens: Any,
    no_default_updates: Any,
    strict: bool = True,
) -> tuple[Task, list[SharedVariable], list[Variable]]:
    """The task, its shared variables, and the inputs that it does not use."""
    explicit = _checked_updates(updates)
    if not isinstance(no_default_updates, (bool, list, tuple)):
        raise TypeError(f"no_default_updates must be a bool or a list of variables; got {no_default_updates!r}.")
    givens = _chained(givens, inputs) if (givens := replacements(givens, strict)) else {}
    mentioning = rebuild([*outputs, *explicit.values()], givens)
    roots = without_mentions(mentioning, kept=inputs)
    results, new = roots[: len(outputs)], dict(zip(explicit, roots[len(outputs) :], strict=True))

    stop = set(inputs)
    found: dict[Variable, None] = {}
    pending = [*roots, *explicit]
    while pending:
        fresh = [x for x in ancestors(pending[::-1], stop) if x not in found and (x.owner is None or x in stop)]
        found.update(dict.fromkeys(fresh))
        firing = [x for x in fresh if isinstance(x, SharedVariable) and x not in new and _fires(x, no_default_updates)]
        pending = rebuild([stand_in(x, x.default_update, "default update") for x in firing], givens)
        pending = without_mentions(pending, kept=inputs)
        new.update(zip(firing, pending, strict=True))

    roots = [*results, *new.values()]
    for x in found:
        if isinstance(x.type, NullType):
            raise TypeError(f"A result needs a gradient that cannot be computed. {x.type.why_null}")
        if x not in stop and not isinstance(x, (Constant, SharedVariable)):
            raise MissingInputError(_missing(x, roots))
    # Clones of a shared variable are one variable here.
    states: dict[Storage, SharedVariable] = {}
    for x in found:
        if isinstance(x, SharedVariable):
            states.setdefault(x.container, x)
    leaves = {x: x.type.unsized(x.name) for x in (*inputs, *states.values())}
    clones = {x: leaves[states[x.container]] for x in found if isinstance(x, SharedVariable)}
    numbers = {storage: i for i, storage in enumerate(states)}
    written = {numbers[x.container]: value for x, value in new.items()}
    graph = Graph(list(leaves.values()), rebuild([*results, *written.values()], leaves | clones))
    mentioned = set(ancestors(mentioning, stop)) if stop.difference(found) else stop
    unused = [x for x in inputs if x not in found and x not in mentioned]
    return Task(graph, len(inputs), tuple(written), declared_shapes(inputs)), list(states.values()), unused


def declared_shapes(inputs: Iterable[Variable]) -> tuple[tuple[int | None, ...] | None, ...]:
    return tuple(x.type.shape if isinstance(x.type, TensorType) else None for x in inputs)


def _checked_updates(updates: Any) -> dict[SharedVariable, Variable]:
    checked: dict[SharedVariable, Variable] = {}
    for target, value in pairs(updates, "updates"):
        if not isinstance(target, SharedVariable):
            raise TypeError(f"Only a shared variable can be updated; got {target!r}. Make it with shared(value).")
        if target in checked:
            raise ValueError(f"The shared variable '{target}' has two updates. Combine them into one.")
        checked[target] = stand_in(target, value, "update")
    return checked


def _fires(x: SharedVariable, no_default_updates: Any) -> bool:
    if getattr(x, "default_update", None) is None or no_default_updates is True:
        return False
    return no_default_updates is False or not any(x is other for other in no_default_updates)


def _missing(x: Variable, roots: Sequence[Variable]) -> str:
    message = f"The variable '{x}' is needed, but is not an input. Add it to the inputs, or replace it with givens."
    for node in toposort(roots):
        if node.origin and any(item is x for item in node.inputs):
            return f'{message}\n  It is used by {node.op}, built at File "{node.origin[0]}", line {node.origin[1]}'
    return message
