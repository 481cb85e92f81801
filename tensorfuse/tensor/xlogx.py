"""Products with a logarithm that are zero where the factor is, as entropies need."""

from __future__ import annotations

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.elemwise import E
from tensorfuse.tensor.arithmetic import floating

__all__ = ["xlogx", "xlogy0"]


def xlogy0(x: TensorLike, y: TensorLike) -> Variable:
    """``x * log(y)``, and 0 where ``x`` is 0."""
    x, y = floating(x), floating(y)
    # Only where the logarithm is not finite, so that the gradient by x is still log(y) at other zeros of x.
    usable = E.neq(x, 0) | ((y > 0) & ~E.isinf(y))
    return x * E.log(E.switch(usable, y, 1))


def xlogx(x: TensorLike) -> Variable:
    """``x * log(x)``, and 0 at 0."""
    x = as_tensor(x)
    return xlogy0(x, x)
