"""The contract's helpers, for tensorfuse's variables and for MXNet's symbols, arrays and Gluon parameters."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorfuse.backend import variables
from tensorfuse.backend.mxnet.loading import mx
from tensorfuse.graph.traversal import as_list
from tensorfuse.graph.types import TensorType


def is_variable(x: Any) -> bool:
    return variables.is_variable(x) or isinstance(x, (mx.sym.Symbol, mx.gluon.Parameter))


def get_inputs(outputs: Any) -> list[Any]:
    """The leaves that ``outputs`` are computed from, in Theano's order: the last expression first."""
    outputs = [x.var() if isinstance(x, mx.gluon.Parameter) else x for x in as_list(outputs)]
    if not any(isinstance(x, mx.sym.Symbol) for x in outputs):
        return variables.get_inputs(outputs)
    for output in outputs:
        if not isinstance(output, mx.sym.Symbol):
            raise TypeError(
                f"get_inputs walks one graph; got MXNet's symbols together with a {type(output).__name__}. "
                "Pass them in separate calls."
            )
    internals = mx.sym.Group([x.as_nd_ndarray() for x in reversed(outputs)]).get_internals()
    # By position, because the names of a graph's inputs can repeat.
    return [x for x in internals if x.list_inputs() == x.list_outputs()]


def _holder(x: Any) -> Any:
    """The array that holds a native variable's value; None for anything that is not MXNet's."""
    if isinstance(x, mx.sym.Symbol):
        raise TypeError(
            f"The MXNet symbol '{x.name}' holds no value. Pass the array bound to it, or a Gluon parameter."
        )
    return x.list_data()[0] if isinstance(x, mx.gluon.Parameter) else x if isinstance(x, mx.nd.NDArray) else None


def get_value(x: Any) -> Any:
    array = _holder(x)
    return variables.get_value(x) if array is None else array.asnumpy()


def set_value(x: Any, value: Any) -> None:
    array = _holder(x)
    if array is None:
        variables.set_value(x, value)
        return
    name = f"the parameter '{x.name}'" if isinstance(x, mx.gluon.Parameter) else "an MXNet array"
    value = value.asnumpy() if isinstance(value, mx.nd.NDArray) else value
    try:
        value = TensorType(np.dtype(array.dtype).name, (False,) * array.ndim).filter(value)
    except TypeError as error:
        raise TypeError(f"Cannot set {name}: {error}") from None
    if value.shape != array.shape:
        raise ValueError(
            f"Cannot set {name} of shape {array.shape} to a value of shape {value.shape}: MXNet cannot resize it."
        )
    with mx.autograd.pause():
        for copy in x.list_data() if isinstance(x, mx.gluon.Parameter) else [array]:
            copy._sync_copyfrom(value)


def shape(x: Any) -> Any:
    """The symbolic shape of a symbolic value, a tuple for a concrete one."""
    if isinstance(x, mx.sym.Symbol):
        return mx.sym.shape_array(x.as_nd_ndarray())
    return variables.shape(x)
