"""The sigmoid, its approximations, and softplus."""

from __future__ import annotations

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.scalars import like
from tensorfuse.scopes import scoped

__all__ = [
    "hard_sigmoid",
    "scalar_sigmoid",
    "scalar_softplus",
    "sigmoid",
    "sigmoid_inplace",
    "softplus",
    "ultra_fast_sigmoid",
    "ultra_fast_sigmoid_inplace",
]

sigmoid = E.sigmoid
softplus = E.softplus
# An elementwise primitive is its own scalar form.
scalar_sigmoid, scalar_softplus = sigmoid, softplus


@scoped
def hard_sigmoid(x: TensorLike) -> Variable:
    """``0.2 * x + 0.5``, clipped to [0, 1]."""
    x = as_tensor(x)
    return E.minimum(E.maximum(x * like(0.2, x) + like(0.5, x), 0), 1)


@scoped
def ultra_fast_sigmoid(x: TensorLike) -> Variable:
    """Theano's approximation in three pieces, for its values: here it is no faster than ``sigmoid``."""
    x = as_tensor(x)
    half = x * like(0.5, x)
    sign = E.switch(half < 0, like(-1, x), like(1, x))
    size = half * sign
    line = like(0.935409070603099, x) + like(0.0458812946797165, x) * (size - like(1.7, x))
    far = E.switch(size < 3, line, like(0.99505475368673, x))
    return like(0.5, x) * (sign * E.switch(size < like(1.7, x), like(1.5, x) * size / (1 + size), far) + 1)


# The plan decides what is done in place.
sigmoid_inplace = sigmoid
ultra_fast_sigmoid_inplace = ultra_fast_sigmoid
