"""Small questions about how a variable was made."""

from __future__ import annotations

import numpy as np

from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops.constants import constant, uniform_value
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.ops.primitive import Primitive


def made_by(x: Variable, name: str) -> bool:
    return x.owner is not None and isinstance(x.owner.op, Primitive) and x.owner.op.name == name


def unmarked(x: Variable) -> Variable:
    """``x`` before any change to its broadcast pattern."""
    return x.owner.inputs[0] if made_by(x, "rebroadcast") else x


def unstretched(x: Variable) -> Variable:
    """The smallest array, a scalar or one of ``x``'s rank, that broadcasts to ``x``."""
    while x.type.ndim:
        if x.owner is None:
            return constant(x.data.reshape(())) if isinstance(x, Constant) and x.data.size == 1 else x
        if isinstance(x.owner.op, Elemwise):
            return x
        inner: Variable = x.owner.inputs[0] if x.owner.inputs else x
        if made_by(x, "rebroadcast"):
            if not all(a >= b for a, b in zip(inner.broadcastable, x.broadcastable, strict=True)):
                return x
        elif not (made_by(x, "broadcast") or made_by(x, "dimshuffle") and not inner.ndim):
            return x
        x = inner
    return x


def is_zero(x: Variable) -> bool:
    """Whether it is plainly all zeros, and none of them -0.0."""
    if isinstance(x, Constant) and x.data.size <= 4096:
        return not any(x.data.tobytes())
    return (value := uniform_value(x)) == 0 and not any(np.asarray(value).tobytes())
