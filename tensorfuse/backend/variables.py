"""The contract's helpers for tensorfuse's own variables. Each backend's ``native`` extends them to its engine's."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorfuse.graph import traversal
from tensorfuse.graph.variable import SharedVariable, Variable


def is_variable(x: Any) -> bool:
    return isinstance(x, Variable)


def get_inputs(outputs: Any) -> list[Any]:
    """The leaves that ``outputs`` are computed from, in Theano's order."""
    outputs = traversal.as_list(outputs)
    for output in outputs:
        if not isinstance(output, Variable):
            raise TypeError(
                f"get_inputs needs symbolic variables; got a {type(output).__name__}, which has no graph to walk. "
                "Build the expression with tensorfuse.tensor."
            )
    return traversal.inputs(outputs)


def _shared(x: Any) -> SharedVariable:
    if not isinstance(x, SharedVariable):
        got = f"'{x}'" if isinstance(x, Variable) else f"a {type(x).__name__}"
        raise TypeError(f"Expected a shared variable; got {got}, which holds no value. Make one with shared(value).")
    return x


def get_value(x: Any) -> Any:
    return _shared(x).get_value()


def set_value(x: Any, value: Any) -> None:
    _shared(x).set_value(value)


def shape(x: Any) -> Any:
    """The symbolic shape of a symbolic value, a tuple for a concrete one."""
    return x.shape if isinstance(x, Variable) else tuple(map(int, x.shape if hasattr(x, "shape") else np.shape(x)))
