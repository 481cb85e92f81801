"""Operations of newer networks, which Theano lacks. Each is one node, which an engine may run as one kernel."""

from __future__ import annotations

from math import prod

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops import nets, norms
from tensorfuse.ops.axes import as_size, dims, pad_left, with_pattern
from tensorfuse.ops.constants import as_tensor, constant, is_integer
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.shape import broadcast, reshape
from tensorfuse.scopes import scoped
from tensorfuse.tensor.arithmetic import floating
from tensorfuse.tensor.nnet._common import checked, common_dtype

__all__ = ["attention", "gelu", "layer_norm", "softmax_cross_entropy"]


@scoped
def gelu(x: TensorLike, approximate: bool = False) -> Variable:
    """``x`` times the normal distribution function of ``x``, or its tanh approximation."""
    return nets.gelu(floating(x), approximate=bool(approximate))


@scoped
def layer_norm(x: TensorLike, scale: TensorLike, bias: TensorLike, epsilon: float = 1e-5) -> Variable:
    """Normalise over as many last axes as ``scale`` has, then scale and shift."""
    x, scale, bias = common_dtype(floating(x), scale, bias)
    if not 0 < scale.ndim == bias.ndim <= x.ndim:
        raise TypeError(
            f"layer_norm needs a scale and a bias shaped like the last axes of {x}, which has {x.ndim}; "
            f"{scale} has {scale.ndim} axes and {bias} has {bias.ndim}."
        )
    return norms.layer_norm(x, scale, bias, epsilon=float(epsilon))


@scoped
def attention(
    query: TensorLike, key: TensorLike, value: TensorLike, mask: TensorLike | None = None, scale: float | None = None
) -> Variable:
    """``softmax(scale * query @ key.mT) @ value`` over the last two axes. ``scale`` is 1 / sqrt(depth) by default.

    A query sees the keys where the boolean ``mask`` is true. One that sees none gives zeros.
    """
    query, key, value = arrays = common_dtype(floating(query), key, value)
    if not 2 <= query.ndim == key.ndim == value.ndim:
        ranks = ", ".join(f"{x} has {x.ndim}" for x in arrays)
        raise TypeError(f"attention needs (..., positions, depth) arrays of one rank; {ranks}. Use dimshuffle.")
    *leading, queries, depth = dims(query)
    factor = E.inv(E.sqrt(cast(as_size(depth), query.dtype))) if scale is None else constant(scale, query.dtype)
    operands = [broadcast(x, (*leading, *dims(x)[-2:])) for x in arrays]
    if mask is not None:
        if (mask := as_tensor(mask)).dtype != "bool" or mask.ndim > query.ndim:
            raise TypeError(f"The mask must be boolean, of at most {query.ndim} axes; {mask} has type {mask.type}.")
        operands.append(broadcast(pad_left(mask, query.ndim), (*leading, queries, dims(key)[-2])))
    flat = [reshape(x, (prod(leading), *dims(x)[-2:])) for x in operands]
    result = reshape(nets.attention(flat[0], flat[1], flat[2], factor, *flat[3:]), (*leading, queries, dims(value)[-1]))
    return with_pattern(result, (*query.broadcastable[:-1], value.broadcastable[-1]))


@scoped
def softmax_cross_entropy(logits: TensorLike, labels: TensorLike) -> Variable:
    """The loss of logits along the last axis, against integer class labels that have the other axes."""
    logits, labels = floating(logits), as_tensor(labels)
    if not is_integer(labels) or labels.ndim != logits.ndim - 1:
        raise TypeError(
            f"The labels of {logits} must be integers with {logits.ndim - 1} axes; {labels} has type {labels.type}. "
            "For a distribution, use categorical_crossentropy(softmax(logits), targets)."
        )
    fits = [E.eq(as_size(a), b) for a, b in zip(dims(logits), dims(labels), strict=False)]
    return nets.cross_entropy(logits, checked(labels, ValueError, "There must be one label for each row", *fits))
