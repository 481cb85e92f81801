"""Parts of current networks. Each takes symbolic variables, traced arrays or NumPy's, and gives the same kind."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from inspect import signature
from math import prod
from typing import Any, Literal, TypeVar, cast

import numpy as np

from tensorfuse.graph.tracing import active
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core.lifting import through
from tensorfuse.numpy._core.numbers import Number, pin
from tensorfuse.numpy._core.operands import asarray
from tensorfuse.ops import norms
from tensorfuse.ops.axes import as_size, dims, dimshuffle
from tensorfuse.ops.constants import as_tensor, constant, is_integer, upcast
from tensorfuse.ops.control import GradMarker
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.elemwise import cast as cast_to
from tensorfuse.ops.scalars import like
from tensorfuse.ops.shape import broadcast, iota
from tensorfuse.tensor import exponentials
from tensorfuse.tensor.arithmetic import floating
from tensorfuse.tensor.nnet import layers, sliding
from tensorfuse.tensor.nnet._common import checked
from tensorfuse.tensor.nnet.sliding import Padding, PerAxis
from tensorfuse.tensor.static import one_axis
from tensorfuse.trace import jit

__all__ = [
    "attention", "avg_pool", "batch_norm", "conv", "cross_entropy", "dropout", "embedding", "gelu", "layer_norm",
    "log_softmax", "logsumexp", "max_pool", "one_hot", "relu", "rms_norm", "sigmoid", "sigmoid_cross_entropy", "silu",
    "softmax", "softplus",
]  # fmt: skip

#: A variable or an array. A result is of its arguments' kind.
Value = Any
FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def _for_arrays_too(definition: FunctionT) -> FunctionT:
    """The definition is on variables. Its parameters that are annotated as values may be arrays."""
    form = signature(definition)
    values = {name for name, p in form.parameters.items() if str(p.annotation).startswith("Value")}

    def on_arrays(**given: Any) -> Any:
        return through(
            definition, **{key: asarray(x) if key in values and x is not None else x for key, x in given.items()}
        )

    compiled = jit(on_arrays, static_argnames=form.parameters.keys() - values)

    @wraps(definition)
    def function(*args: Any, **options: Any) -> Any:
        given = form.bind(*args, **options).arguments
        if active.get() is None and any(isinstance(x, Variable) for x in given.values()):
            return definition(
                **{key: as_tensor(x) if key in values and x is not None else x for key, x in given.items()}
            )
        return compiled(**{key: x if key in values else _hashable(x) for key, x in given.items()})

    return cast(FunctionT, function)


def _hashable(option: object) -> object:
    """A number that a trace takes for an input is needed now."""
    if isinstance(option, (list, tuple)):
        return tuple(map(_hashable, option))
    return pin(option) if type(option) is Number else option


@_for_arrays_too
def relu(x: Value) -> Value:
    """``max(x, 0)``, with no slope at 0."""
    return E.switch(x <= 0, constant(0, x.dtype), x)


@_for_arrays_too
def sigmoid(x: Value) -> Value:
    """``1 / (1 + exp(-x))``."""
    return E.sigmoid(x)


@_for_arrays_too
def softplus(x: Value) -> Value:
    """``log(1 + exp(x))``, without overflow."""
    return E.softplus(x)


@_for_arrays_too
def silu(x: Value) -> Value:
    """``x * sigmoid(x)``."""
    return x * E.sigmoid(x)


@_for_arrays_too
def gelu(x: Value, approximate: bool = False) -> Value:
    """``x`` times the normal distribution function of ``x``; or GPT-2's approximation by tanh."""
    return layers.gelu(x, approximate)


@_for_arrays_too
def softmax(x: Value, axis: int | None = -1) -> Value:
    """Exponentials that add up to 1 along an axis."""
    return exponentials.softmax(x, axis)


@_for_arrays_too
def log_softmax(x: Value, axis: int | None = -1) -> Value:
    """The logarithm of ``softmax``, without underflow."""
    return exponentials.log_softmax(x, axis)


@_for_arrays_too
def logsumexp(x: Value, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> Value:
    """``log(sum(exp(x)))``, without overflow."""
    return exponentials.logsumexp(x, axis, keepdims)


@_for_arrays_too
def one_hot(labels: Value, num_classes: int, dtype: str | type = "float32") -> Value:
    """A new last axis with a 1 at each label. A label out of range gives zeros."""
    return cast_to(E.eq(dimshuffle(labels, (*range(labels.ndim), "x")), iota(as_size(num_classes))), np.dtype(dtype))


def _or_filled(value: Variable | None, fill: int, x: Variable, shape: tuple[Any, ...]) -> Variable:
    return broadcast(constant(fill, x.dtype), shape) if value is None else value


@_for_arrays_too
def layer_norm(x: Value, scale: Value | None = None, bias: Value | None = None, epsilon: float = 1e-5) -> Value:
    """Normalise over as many last axes as ``scale`` has, by default one; then scale and shift."""
    x, given = floating(x), bias if scale is None else scale
    shape = dims(x)[-1:] if given is None else dims(given)
    return layers.layer_norm(x, _or_filled(scale, 1, x, shape), _or_filled(bias, 0, x, shape), epsilon)


@_for_arrays_too
def rms_norm(x: Value, scale: Value | None = None, epsilon: float = 1e-6) -> Value:
    """Divide by the root mean square over as many last axes as ``scale`` has, by default one; then scale."""
    x = floating(x)
    return norms.root_mean_square_norm(x, _or_filled(scale, 1, x, dims(x)[-1:]), epsilon=float(epsilon))


@_for_arrays_too
def batch_norm(
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    mean: Value | None = None,
    variance: Value | None = None,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    """Normalise each channel, along ``axis``, over all the other axes; then scale and shift. The others are vectors.

    Given ``mean`` and ``variance``, it uses those and gives the result. Else it uses the batch's, and gives the
    result, the mean and the (biased) variance.
    """
    x = floating(x)
    axis = one_axis(x, axis)
    if (mean is None) != (variance is None) or any(
        v is not None and v.ndim != 1 for v in (scale, bias, mean, variance)
    ):
        raise ValueError(
            "batch_norm takes vectors with a value for each channel, and both mean and variance or neither."
        )

    def per_channel(v: Variable | None, fill: int = 0) -> Variable:
        return dimshuffle(
            _or_filled(v, fill, x, dims(x)[axis : axis + 1]), [0 if i == axis else "x" for i in range(x.ndim)]
        )

    scale, bias = per_channel(scale, 1), per_channel(bias)
    if mean is not None:
        return (x - per_channel(mean)) * (scale / E.sqrt(per_channel(variance) + like(epsilon, x))) + bias
    y, mean, variance, _ = norms.batch_norm(
        x, scale, bias, like(epsilon, x), axes=tuple(i for i in range(x.ndim) if i != axis)
    )
    return y, dimshuffle(mean, [axis]), dimshuffle(variance, [axis])


@_for_arrays_too
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    scale: float | None = None,
    is_causal: bool = False,
) -> Value:
    """``softmax(scale * query @ key.mT) @ value``, of (..., positions, depth). ``scale`` is 1 / sqrt(depth) by default.

    A query sees the keys where the boolean ``mask`` is true, and with ``is_causal`` none after its own position.
    """
    if is_causal:
        past = iota(dims(key)[-2]) <= dimshuffle(iota(dims(query)[-2]), (0, "x"))
        mask = past if mask is None else mask & past
    return layers.attention(query, key, value, mask, scale)


@_for_arrays_too
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Value:
    """Slide ``weight``, (maps, channels / groups, ...), over ``x``, (batch, channels, ...), along 1, 2 or 3 axes.

    Nothing is flipped. ``padding`` is "valid", "same", a number of zeros, or for each axis a number or a pair.
    """
    return sliding.conv(floating(x), weight, bias, stride, padding, dilation, groups)


@_for_arrays_too
def max_pool(x: Value, window: PerAxis, stride: PerAxis | None = None, padding: Padding = 0) -> Value:
    """The maximum of each whole window of (batch, channels, ...). ``stride`` is the window by default.

    Padding never wins, and the first of equal maxima gets the gradient.
    """
    return sliding.max_pool(x, window, stride, padding)


@_for_arrays_too
def avg_pool(x: Value, window: PerAxis, stride: PerAxis | None = None, padding: Padding = 0) -> Value:
    """As ``max_pool``, with the mean. Padding counts as zeros."""
    return sliding.avg_pool(floating(x), window, stride, padding)


@_for_arrays_too
def embedding(ids: Value, table: Value, padding_idx: int | None = None) -> Value:
    """The rows of ``table`` at ``ids``, which cannot be negative. The row ``padding_idx`` gets no gradient."""
    if not is_integer(ids) or table.ndim != 2:
        raise TypeError(f"embedding takes integer ids, and then a matrix; got {ids.type} and {table.type}.")
    rows = table[checked(ids, IndexError, "The ids of an embedding cannot be negative", (ids >= 0).all())]
    if padding_idx is None:
        return rows
    count = as_size(dims(table)[0])
    fits = (-count <= padding_idx) & (padding_idx < count)
    row = checked(padding_idx % count, IndexError, "padding_idx must be a row of the table", fits)
    return E.switch(E.eq(ids, row)[..., None], GradMarker("zero")(rows), rows)


def dropout(x: Value, rate: float, rng: Any, training: bool = True) -> Value:
    """Zero each element with probability ``rate``, and scale the others so that the expectation stays.

    ``rng`` is one of NumPy's generators, or for a variable a ``RandomStreams``. Unless it is ``training``, nothing is
    drawn and the result is ``x``.
    """
    if not 0 <= rate <= 1:
        raise ValueError(f"The rate of dropout must be between 0 and 1; got {rate}.")
    if not training or rate == 0:
        return x
    is_symbolic = isinstance(x, Variable) and active.get() is None
    if not hasattr(rng, "uniform") or is_symbolic and not hasattr(rng, "updates"):
        wanted = "a RandomStreams" if is_symbolic else "a generator, such as np.random.default_rng(0)"
        raise TypeError(f"The rng of dropout must be {wanted}; got {rng!r}.")
    draws = rng.uniform(size=x.shape if is_symbolic else tuple(np.shape(x)))
    return _scaled_where(draws >= rate, x, np.float64(1 / (1 - rate) if rate < 1 else 0))


@_for_arrays_too
def _scaled_where(kept: Value, x: Value, factor: Value) -> Value:
    x = floating(x)
    return E.switch(kept, x * cast_to(factor, x.dtype), like(0, x))


@_for_arrays_too
def cross_entropy(
    logits: Value, labels: Value, ignore_index: int | None = None, reduction: Literal["none", "mean", "sum"] = "none"
) -> Value:
    """The loss of each row of logits, along the last axis, against an integer label or a row of probabilities.

    A row whose label is ``ignore_index`` has the loss 0, and does not count in the "mean".
    """
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum'; got {reduction!r}.")
    if ignore_index is None:
        losses = _row_losses(logits, labels)
        count = prod(dims(losses))
    elif is_integer(labels) and labels.ndim == logits.ndim - 1:
        counted = E.neq(labels, np.int64(ignore_index))
        losses = _row_losses(logits, E.switch(counted, labels, constant(0, labels.dtype)))
        losses, count = E.switch(counted, losses, like(0, losses)), counted.sum()
    else:
        raise TypeError(f"ignore_index needs integer labels of {logits.ndim - 1} axes; got {labels.type}.")
    if reduction == "none":
        return losses
    wide = upcast(losses.dtype, "float32")  # half precision holds neither the sum nor the count
    total = cast_to(losses, wide).sum()
    return cast_to(total if reduction == "sum" else total / cast_to(as_size(count), wide), losses.dtype)


def _row_losses(logits: Variable, labels: Variable) -> Variable:
    if is_integer(labels) and labels.ndim < logits.ndim:
        return layers.softmax_cross_entropy(logits, labels)
    if labels.ndim != logits.ndim:
        raise TypeError(
            f"Expected integer labels of {logits.ndim - 1} axes, or probabilities of {logits.ndim}; got {labels.type}."
        )
    if labels.broadcastable[-1] and not logits.broadcastable[-1]:
        raise ValueError(
            "Expected a probability for each class, or integer labels without that axis; got labels whose last axis "
            "has length 1. Pass labels[..., 0]."
        )
    logs = exponentials.log_softmax(logits)
    return -E.switch(E.eq(labels, 0) & E.isinf(logs), like(0, logs), cast_to(labels, logs.dtype) * logs).sum(-1)


@_for_arrays_too
def sigmoid_cross_entropy(logits: Value, labels: Value) -> Value:
    """The loss of each logit against a label between 0 and 1."""
    ends = {(x.ndim, x.broadcastable[-2:]) for x in (logits, labels)}
    if ends == {(1, (False,)), (2, (False, True))}:
        raise ValueError(
            "Expected a label for each logit; got a column of one and a row of the other, which would pair every "
            "logit with every label. Give both one shape."
        )
    return E.softplus(logits := floating(logits)) - logits * cast_to(labels, logits.dtype)
