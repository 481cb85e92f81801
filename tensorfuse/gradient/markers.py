"""Identities that change a gradient, and what an Op's ``grad`` returns when it has none to give."""

from __future__ import annotations

import numbers
import warnings
from typing import Any

from tensorfuse.graph.types import DisconnectedType, NullType
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.control import GradMarker

disconnected_type = DisconnectedType()


def _marker(kind: str, *values: Any) -> Any:
    """The function that applies a marker. Plain numbers are part of the op; other values are operands."""
    if all(isinstance(value, numbers.Real) for value in values):
        return GradMarker(kind, tuple(map(float, values)))
    return lambda x: GradMarker(kind)(x, *map(as_tensor, values))


def zero_grad(x: Any) -> Variable:
    """``x``, with a gradient of zero."""
    return _marker("zero")(x)


def consider_constant(x: Any) -> Variable:
    """The older name of ``zero_grad``."""
    warnings.warn("consider_constant() is deprecated. Use zero_grad() or disconnected_grad().", stacklevel=2)
    return zero_grad(x)


def disconnected_grad(x: Any) -> Variable:
    """``x``, as if it did not depend on anything."""
    return _marker("disconnected")(x)


def undefined_grad(x: Any) -> Variable:
    """``x``; a gradient that passes through it is an error."""
    return _marker("undefined")(x)


def grad_clip(x: Any, lower_bound: Any, upper_bound: Any) -> Variable:
    """``x``, with each element of its gradient clipped to the bounds."""
    if isinstance(lower_bound, numbers.Real) and isinstance(upper_bound, numbers.Real) and upper_bound < lower_bound:
        raise AssertionError(f"grad_clip needs lower_bound <= upper_bound; got {lower_bound} and {upper_bound}.")
    return _marker("clip", lower_bound, upper_bound)(x)


def grad_scale(x: Any, multiplier: Any) -> Variable:
    """``x``, with its gradient multiplied."""
    return _marker("scale", multiplier)(x)


def ZeroGrad() -> Any:  # noqa: N802  (these are Op classes in Theano)
    """``ZeroGrad()(x)`` is ``zero_grad(x)``."""
    return _marker("zero")


def DisconnectedGrad() -> Any:  # noqa: N802
    """``DisconnectedGrad()(x)`` is ``disconnected_grad(x)``."""
    return _marker("disconnected")


def UndefinedGrad() -> Any:  # noqa: N802
    """``UndefinedGrad()(x)`` is ``undefined_grad(x)``."""
    return _marker("undefined")


def GradClip(clip_lower_bound: Any, clip_upper_bound: Any) -> Any:  # noqa: N802
    """``GradClip(a, b)(x)`` is ``grad_clip(x, a, b)``."""
    return lambda x: grad_clip(x, clip_lower_bound, clip_upper_bound)


def GradScale(multiplier: Any) -> Any:  # noqa: N802
    """``GradScale(a)(x)`` is ``grad_scale(x, a)``."""
    return _marker("scale", multiplier)


ConsiderConstant = ZeroGrad
zero_grad_ = consider_constant_ = ZeroGrad()
disconnected_grad_ = DisconnectedGrad()
undefined_grad_ = UndefinedGrad()


def grad_not_implemented(op: Any, x_pos: int, x: Variable, comment: str = "") -> Variable:
    """For an Op's ``grad`` to return where the gradient exists but is not written. Asking for it is an error."""
    return NullType(f"The gradient of {op} by its input {x_pos} ({x}) is not implemented. {comment}".strip())()


def grad_undefined(op: Any, x_pos: int, x: Variable, comment: str = "") -> Variable:
    """For an Op's ``grad`` to return where there is no gradient. Asking for it is an error."""
    return NullType(f"The gradient of {op} by its input {x_pos} ({x}) is undefined. {comment}".strip())()
