"""The contract's helpers, for tensorfuse's variables and PyTorch's tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from tensorfuse.backend import variables
from tensorfuse.backend.torch.kernels import from_host
from tensorfuse.graph.traversal import as_list
from tensorfuse.graph.types import TensorType


def is_variable(x: Any) -> bool:
    """A tensorfuse variable, a ``Parameter``, or a tensor that autograd tracks."""
    return variables.is_variable(x) or isinstance(x, torch.nn.Parameter) or torch.is_tensor(x) and x.requires_grad


def get_inputs(outputs: Any) -> list[Any]:
    """The leaves, in Theano's order. Of tensors, autograd's graph holds only the leaves that require a gradient."""
    outputs = as_list(outputs)
    if not outputs or not all(map(torch.is_tensor, outputs)):
        return variables.get_inputs(outputs)
    if not all(map(is_variable, outputs)):
        raise TypeError(
            "get_inputs needs symbolic variables; got a tensor that autograd does not track, which has no graph to "
            "walk. Set requires_grad on its leaves, or build the expression with tensorfuse.tensor."
        )
    seen: dict[int, Any] = {}
    stack = [x if x.grad_fn is None else x.grad_fn for x in outputs]
    while stack:
        item = stack.pop()
        item = getattr(item, "variable", item)
        if item is not None and id(item) not in seen:
            seen[id(item)] = item
            stack.extend(function for function, _ in reversed(getattr(item, "next_functions", ())))
    return [item for item in seen.values() if torch.is_tensor(item)]


def get_value(x: Any) -> Any:
    return np.array(x.numpy(force=True)) if torch.is_tensor(x) else variables.get_value(x)


def set_value(x: Any, value: Any) -> None:
    """Like a shared variable, a tensor keeps its dtype and rank and may change its shape. Nothing is broadcast."""
    if not torch.is_tensor(x):
        return variables.set_value(x, value)
    if not x.is_leaf:
        raise TypeError("Expected a Parameter or another leaf tensor; got the result of an operation. Set its inputs.")
    if not (torch.is_tensor(value) and value.dtype == x.dtype and value.ndim == x.ndim):
        kind = TensorType(str(x.dtype).removeprefix("torch."), (False,) * x.ndim)
        value = from_host(kind.filter(value.numpy(force=True) if torch.is_tensor(value) else value))
    with torch.no_grad():
        if value.shape == x.shape:
            x.copy_(value.clone())  # the value may be a view of x
        else:
            x.grad, x.data = None, value.detach().to(x.device, copy=True)
