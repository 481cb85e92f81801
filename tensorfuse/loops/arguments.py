"""The many ways to write ``scan``'s arguments and what its step returns, each brought to one form."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorfuse.compile.collect import pairs
from tensorfuse.graph.variable import SharedVariable, Variable
from tensorfuse.ops.axes import as_size
from tensorfuse.ops.constants import as_tensor, is_integer


class until:  # noqa: N801  (Theano's name)
    """Returned last by a step: the loop ends after the first step for which ``condition`` is true."""

    def __init__(self, condition: Any) -> None:
        self.condition = as_tensor(condition)
        if self.condition.ndim:
            raise AssertionError(
                f"The condition of until must be a scalar; {self.condition} has {self.condition.ndim} axes. "
                "Use its .all() or .any()."
            )


class Tapped(NamedTuple):
    """A sequence or an initial state, and the offsets in time at which a step reads it."""

    value: Variable
    taps: list[int]


class Returned(NamedTuple):
    outputs: list[Variable]
    updates: list[tuple[Any, Any]]
    stop: Variable | None


def listed(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, (list, tuple)) else [items]


def as_variable(value: Any) -> Variable:
    return value if isinstance(value, Variable) else as_tensor(value)


def _taps(given: Any, default: int) -> list[int]:
    taps = [default] if given is None else list(given) if np.iterable(given) else [given]
    if not all(isinstance(tap, (int, np.integer)) for tap in taps):
        raise TypeError(f"taps must be integers; got {given!r}.")
    return [int(tap) for tap in taps]


def read_sequence(item: Any) -> Tapped:
    described = item if isinstance(item, Mapping) else {"input": item}
    if "input" not in described:
        raise KeyError(f"A sequence that is given as a dict needs the key 'input'; got the keys {list(described)}.")
    value, taps = as_tensor(described["input"]), _taps(described.get("taps"), 0)
    if not value.ndim:
        raise IndexError(f"scan steps along a sequence's first axis; {value} is a scalar. Pass it in non_sequences.")
    if not taps:
        raise ValueError(f"The sequence {value} has an empty list of taps. Leave them out to read one element a step.")
    return Tapped(value, taps)


def read_state(item: Any) -> Tapped | None:
    """None for an output that is not fed back."""
    described = item if isinstance(item, Mapping) else {"initial": item}
    if described.get("return_steps") is not None:
        raise ValueError("outputs_info has no return_steps. Index the output: steps that are not used are not kept.")
    if described.get("initial") is None:
        if described.get("taps") is not None:
            raise ValueError(f"An output with the taps {described['taps']} needs a state: add the key 'initial'.")
        return None
    value, taps = as_tensor(described["initial"]), _taps(described.get("taps"), -1)
    if len(set(taps)) != len(taps) or any(tap >= 0 for tap in taps):
        raise ValueError(f"The taps of the state {value} must be negative and all different; got {taps}.")
    if taps and taps != [-1] and not value.ndim:
        raise IndexError(f"With the taps {taps}, the state {value} needs a first axis of {-min(taps)} earlier values.")
    return Tapped(value, taps) if taps else None


def read_count(value: Any, what: str) -> Variable | None:
    """A number of steps as an int64 scalar; None for None, NaN and infinity."""
    if isinstance(value, float) and not isinstance(value, np.generic):
        if not math.isfinite(value):
            return None
        value = int(value) if value.is_integer() else value
    if value is None:
        return None
    count = as_tensor(value)
    if not is_integer(count) or count.ndim:
        raise ValueError(f"{what} must be an integer scalar; got {count}, of type {count.type}.")
    return as_size(count)


def _is_updates(item: Any) -> bool:
    if isinstance(item, Mapping):
        return True
    return isinstance(item, (list, tuple)) and all(
        isinstance(pair, (list, tuple)) and len(pair) == 2 and isinstance(pair[0], SharedVariable) for pair in item
    )


def read_returned(returned: Any) -> Returned:
    """Outputs, then updates, then ``until``; any of them may be left out."""
    parts = list(returned) if isinstance(returned, (list, tuple)) and not _is_updates(returned) else [returned]
    stop = parts.pop().condition if isinstance(parts[-1], until) else None
    updates = pairs(parts.pop(), "The updates of a step") if parts and _is_updates(parts[-1]) else []
    outputs = listed(parts[0]) if len(parts) == 1 and parts[0] is not None else parts
    for item in outputs:
        if not isinstance(item, Variable):
            raise ValueError(
                "The step of scan must return its outputs (a variable or a list of them), then any updates, then any "
                f"until(condition); got {item!r} as an output. Make a number into a variable with tensor.constant."
            )
    return Returned([as_tensor(item) for item in outputs], updates, stop)
