"""Identities that change a gradient, and what an Op's ``grad`` returns when it has none to give."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Callable
from typing import Any

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.types import DisconnectedType, NullType
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.control import GradMarker
from tensorfuse.tensor.theano_op import TheanoOp, op_class

disconnected_type = DisconnectedType()


def _marker(kind: str, *values: Any) -> Any:
    """The function that applies a marker. Plain numbers are part of the op; other values are operands."""
    if all(isinstance(value, numbers.Real) for value in values):
        return GradMarker(kind, tuple(map(float, values)))
    return lambda x: GradMarker(kind)(x, *map(as_tensor, values))


def zero_grad(x: TensorLike) -> Variable:
    """``x``, with a gradient of zero."""
    return _marker("zero")(x)


def consider_constant(x: TensorLike) -> Variable:
    """The older name of ``zero_grad``."""
    warnings.warn("consider_constant() is deprecated. Use zero_grad() or disconnected_grad().", stacklevel=2)
    return zero_grad(x)


def disconnected_grad(x: TensorLike) -> Variable:
    """``x``, as if it did not depend on anything."""
    return _marker("disconnected")(x)


def undefined_grad(x: TensorLike) -> Variable:
    """``x``; a gradient that passes through it is an error."""
    return _marker("undefined")(x)


def grad_clip(x: TensorLike, lower_bound: Any, upper_bound: Any) -> Variable:
    """``x``, with each element of its gradient clipped to the bounds."""
    if isinstance(lower_bound, numbers.Real) and isinstance(upper_bound, numbers.Real) and upper_bound < lower_bound:
        raise AssertionError(f"grad_clip needs lower_bound <= upper_bound; got {lower_bound} and {upper_bound}.")
    return _marker("clip", lower_bound, upper_bound)(x)


def grad_scale(x: TensorLike, multiplier: Any) -> Variable:
    """``x``, with its gradient multiplied."""
    return _marker("scale", multiplier)(x)


def _marker_class(name: str, kind: str, make: Callable[..., Any] | None = None) -> type[TheanoOp]:
    return op_class(name, make or (lambda: _marker(kind)), "grad_marker", lambda op: op.kind == kind)


def _clipper(clip_lower_bound: TensorLike, clip_upper_bound: TensorLike) -> Callable[[TensorLike], Variable]:
    return lambda x: grad_clip(x, clip_lower_bound, clip_upper_bound)


ZeroGrad = ConsiderConstant = _marker_class("ZeroGrad", "zero")
DisconnectedGrad = _marker_class("DisconnectedGrad", "disconnected")
UndefinedGrad = _marker_class("UndefinedGrad", "undefined")
GradClip = _marker_class("GradClip", "clip", _clipper)
GradScale = _marker_class("GradScale", "scale", lambda multiplier: _marker("scale", multiplier))
zero_grad_ = consider_constant_ = ZeroGrad()
disconnected_grad_ = DisconnectedGrad()
undefined_grad_ = UndefinedGrad()


def grad_not_implemented(op: Any, x_pos: int, x: Variable, comment: str = "") -> Variable:
    """For an Op's ``grad`` to return where the gradient exists but is not written. Asking for it is an error."""
    return NullType(f"The gradient of {op} by its input {x_pos} ({x}) is not implemented. {comment}".strip())()


def grad_undefined(op: Any, x_pos: int, x: Variable, comment: str = "") -> Variable:
    """For an Op's ``grad`` to return where there is no gradient. Asking for it is an error."""
    return NullType(f"The gradient of {op} by its input {x_pos} ({x}) is undefined. {comment}".strip())()
