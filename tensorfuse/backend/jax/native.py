"""The contract's helpers, for tensorfuse's variables and JAX's own: references, tracers, jaxprs and arrays."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from jax.extend import core

from tensorfuse.backend import variables
from tensorfuse.graph.traversal import as_list
from tensorfuse.graph.types import TensorType
from tensorfuse.graph.variable import Variable


def is_variable(x: Any) -> bool:
    """A tensorfuse variable, a ``jax.new_ref`` reference, a tracer, or a variable of a jaxpr."""
    return variables.is_variable(x) or isinstance(x, (jax.Ref, jax.core.Tracer, core.Var))


def get_inputs(outputs: Any) -> list[Any]:
    """The leaves of tensorfuse's variables, or those of a jaxpr's results. JAX's arrays have no graph."""
    jaxpr = outputs.jaxpr if isinstance(outputs, core.ClosedJaxpr) else outputs
    if isinstance(jaxpr, core.Jaxpr):
        return _leaves(jaxpr)
    if any(isinstance(x, (jax.Array, jax.Ref)) for x in as_list(outputs)):
        raise TypeError(
            "get_inputs needs symbolic variables; got a JAX array, which has no graph to walk. "
            "Pass jax.make_jaxpr(function)(*arguments), or build the expression with tensorfuse.tensor."
        )
    return variables.get_inputs(outputs)


def _leaves(jaxpr: Any) -> list[Any]:
    """In Theano's order: the last result first, each from left to right."""
    makers = {x: equation for equation in jaxpr.eqns for x in equation.outvars}
    seen: dict[Any, None] = {}
    stack = list(jaxpr.outvars)
    while stack:
        x = stack.pop()
        if isinstance(x, core.Var) and x not in seen:
            seen[x] = None
            stack.extend(reversed(makers[x].invars) if x in makers else ())
    return [x for x in seen if x not in makers]


def get_value(x: Any) -> Any:
    if isinstance(x, jax.Ref):
        with jax.enable_x64(True):
            return np.array(x[...])
    return np.array(x) if isinstance(x, jax.Array) else variables.get_value(x)


def set_value(x: Any, value: Any) -> None:
    if isinstance(x, jax.Ref):
        array = TensorType(x.dtype.name, (False,) * x.ndim).filter(value)
        if array.shape != x.shape:
            raise ValueError(
                f"A JAX reference cannot be resized: expected the shape {x.shape}, got {array.shape}. "
                "Make another with jax.new_ref, or use shared(value)."
            )
        with jax.enable_x64(True):
            x[...] = np.array(array)
    elif isinstance(x, jax.Array):
        raise TypeError("A JAX array is immutable. Make a variable with jax.new_ref(array), or with shared(value).")
    else:
        variables.set_value(x, value)


def shape(x: Any) -> Any:
    """The symbolic shape of a tensorfuse variable. JAX's shapes are static, so they are tuples."""
    if isinstance(x, Variable) or not is_variable(x):
        return variables.shape(x)
    return tuple(x.aval.shape)
