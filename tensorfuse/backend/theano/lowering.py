"""From each primitive to the ops of Theano and PyTensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from tensorfuse.backend.theano import elemwise, linalg, windows
from tensorfuse.backend.theano.dialects import Dialect, Step
from tensorfuse.backend.theano.tracer import TheanoTracer
from tensorfuse.backend.tracing import static
from tensorfuse.graph.types import COMPLEX_DTYPES, DISCRETE_DTYPES, FLOAT_DTYPES
from tensorfuse.graph.variable import Apply
from tensorfuse.ops.control import names_within
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.ops.primitive import has
from tensorfuse.ops.traits import Trait

#: What must not run in a branch that is not taken, because it may raise or never end.
_RISKY = {"loop", "gather", "scatter", *linalg.LOWERINGS}


def can_lower(dialect: Dialect, node: Apply) -> bool:
    name = node.op.name
    if isinstance(node.op, Elemwise):
        return elemwise.can_lower(dialect, node)
    if name in linalg.LOWERINGS:
        return linalg.can_lower(dialect, node)
    if name in windows.LOWERINGS:
        return windows.can_lower(dialect, node)
    if name == "cond":
        # Numba runs both branches, and Theano runs one early if an op in place is about to overwrite what it reads.
        inside = names_within(node)
        return not dialect.tuned or inside.isdisjoint(_RISKY | ({"matmul"} if dialect.uses_numba else set()))
    if name in ("gather", "scatter"):
        return len(node.inputs) == (2 if name == "gather" else 3)  # only these forms have C code
    if name == "matmul":
        # Numba multiplies integers as floats.
        exact = not dialect.uses_numba and node.out.ndim < 3 and node.out.dtype != "bool"
        return node.out.dtype in FLOAT_DTYPES or exact or node.out.dtype in COMPLEX_DTYPES and node.out.ndim < 3
    return not has(node, Trait.ORDERS) or node.inputs[0].dtype not in COMPLEX_DTYPES


def _flip(x: Any, axes: Sequence[int]) -> Any:
    return x[tuple(slice(None, None, -1 if axis in axes else None) for axis in range(max(axes) + 1))]


def _window(t: TheanoTracer, node: Apply, x: Any, bounds: Sequence[Any]) -> Any:
    key = [slice(None)] * (node.op.axes[-1] + 1)
    known = [static(item) for item in node.inputs[-len(bounds) :]]
    bounds = [value if n is None else n for value, n in zip(bounds, known, strict=True)]
    for axis, step, start, length in zip(node.op.axes, node.op.steps, bounds[::2], bounds[1::2], strict=True):
        key[axis] = slice(start, start + length) if step == 1 else slice(start, start + length * step, step)
    return x[tuple(key)]


def _slice_update(t: TheanoTracer, node: Apply, x: Any, y: Any, *bounds: Any) -> Any:
    return (t.T.set_subtensor if node.op.mode == "set" else t.T.inc_subtensor)(_window(t, node, x, bounds), y)


def _gather(t: TheanoTracer, node: Apply, x: Any, index: Any) -> Any:
    take = t.dialect.module("tensor.subtensor").advanced_subtensor1
    if index.ndim == 1:
        return take(x, index)
    return t.reshape(take(x, index.flatten()), t.dims(index) + t.dims(x)[1:])


def _scatter(t: TheanoTracer, node: Apply, x: Any, y: Any, index: Any) -> Any:
    if index.ndim > 1:
        index = index.flatten()
        y = t.reshape(y, t.dims(index) + t.dims(x)[1:])
    if x.dtype == "bool":
        x, y = t.cast(x, "int64"), t.cast(y, "int64")
    if t.dialect.name == "pytensor":  # whose op for one index vector refuses a vector of length 1
        return t.T.inc_subtensor(x[index], y, set_instead_of_inc=node.op.mode == "set")
    subtensor = t.dialect.module("tensor.subtensor")
    return subtensor.AdvancedIncSubtensor1(set_instead_of_inc=node.op.mode == "set")(x, y, index)


def _total(t: TheanoTracer, node: Apply, x: Any) -> Any:
    dtype = node.op.dtype
    if not np.can_cast(x.dtype, dtype):
        x = t.cast(x, dtype)
    # The engines add one element after another, which needs the wider accumulator that they use themselves.
    wide = "float64" if dtype == "float32" and node.op.kind == "sum" else dtype
    return getattr(t.T, node.op.kind)(x, axis=node.op.axes, dtype=dtype, acc_dtype=wide)


def _plain_extreme(t: TheanoTracer, kind: str, x: Any, axes: Sequence[int]) -> Any:
    if t.dialect.name == "pytensor":
        return getattr(t.dialect.module("tensor.math"), kind.title())(tuple(axes))(x)
    return t.T.elemwise.CAReduce(getattr(t.dialect.module("scalar"), f"{kind}imum"), tuple(axes))(x)


def _extreme(t: TheanoTracer, node: Apply, x: Any) -> Any:
    kind, axes = node.op.kind, node.op.axes
    if t.dialect.uses_c and x.dtype in ("int64", "uint64"):
        # Theano's own loop compares through a double. This op does not.
        x = x if kind == "max" else ~x
        for axis in reversed(axes):
            x = t.T.max_and_argmax(x, axis)[0]
        return x if kind == "max" else ~x
    return _plain_extreme(t, kind, x, axes)


def _argmax(t: TheanoTracer, node: Apply, x: Any) -> Any:
    home = "tensor.basic" if t.dialect.name == "theano" else "tensor.math"
    return t.dialect.module(home).Argmax((node.op.axis,))(_numeric(t, x))


def _numeric(t: TheanoTracer, x: Any) -> Any:
    return t.cast(x, "int8") if x.dtype == "bool" else x


def _cumulative(t: TheanoTracer, node: Apply, x: Any) -> Any:
    if x.dtype in DISCRETE_DTYPES and x.dtype != "uint64":
        x = t.cast(x, "int64")  # they return that, whatever their types say
    return getattr(t.dialect.module("tensor.extra_ops"), node.op.kind)(x, axis=node.op.axis)


def _softmax(t: TheanoTracer, node: Apply, x: Any) -> Any:
    if t.dialect.uses_c and x.ndim == 2 and node.op.name == "softmax":
        return t.dialect.module("tensor.nnet").softmax_op(x)
    keep = (*range(x.ndim - 1), "x")
    shifted = x - _plain_extreme(t, "max", x, [x.ndim - 1]).dimshuffle(keep)  # a NaN gets through by the sum
    powers = t.T.exp(shifted)
    total = t.T.sum(powers, axis=x.ndim - 1).dimshuffle(keep)
    return powers / total if node.op.name == "softmax" else shifted - t.T.log(total)


@cache
def _nan_keeping_dot(dot: type) -> Any:
    """Theano's Python code calls ``numpy.dot``, which takes one element for a scalar, and then 0 * NaN is 0."""

    def perform(self: Any, node: Any, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = np.asarray(np.matmul(*inputs))

    return type("Dot", (dot,), {"perform": perform})()


def _matmul(t: TheanoTracer, node: Apply, a: Any, b: Any) -> Any:
    if a.ndim == 3:
        return t.dialect.module("tensor.blas").BatchedDot()(a, b)
    return _nan_keeping_dot(t.T.Dot)(a, b) if t.dialect.name == "theano" and not t.dialect.tuned else t.T.dot(a, b)


def _iota(t: TheanoTracer, node: Apply, n: Any) -> Any:
    return t.T.basic.ARange("int64")(t.number(0, "int64"), n, t.number(1, "int64"))


def _loop(t: TheanoTracer, node: Apply, n: Any, *operands: Any) -> Any:
    op = node.op
    firsts, sequences, fixed = op.split(operands)
    inner = [t.dialect.tensor_type(x.dtype, x.broadcastable)() for x in op.body.inputs]
    outputs = t.trace(op.body, inner)
    carries, elements, constants = op.split(inner)
    end = len(outputs) - op.until
    step = Step(elements, carries, constants, outputs[op.n_carry : end], outputs[: op.n_carry], outputs[end:])
    if t.dialect.uses_numba:  # its step overwrites a state that another has handed on, be that the caller's own array
        handed_on = set(op.body.outputs[: op.n_carry])
        copy = t.dialect.module("compile.ops").deep_copy_op
        firsts = [copy(x) if carry in handed_on else x for x, carry in zip(firsts, op.body.inputs, strict=False)]
    found = t.scan(step, n, [x[::-1] for x in sequences] if op.reverse else sequences, firsts, fixed)
    stacked, lasts = found[: len(step.results)], found[len(step.results) :]
    if op.reverse:
        stacked = [y[::-1] for y in stacked]
    if op.until:
        blanks = [t.T.alloc(t.number(0, y.dtype), n, *t.dims(y)[1:]) for y in stacked]
        stacked = [t.T.set_subtensor(blank[: t.dims(y)[0]], y) for blank, y in zip(blanks, stacked, strict=True)]
    return [*lasts, *stacked]


def _cond(t: TheanoTracer, node: Apply, condition: Any, *operands: Any) -> Any:
    values = [x for body in node.op.bodies for x in t.trace(body, operands)]
    return t.dialect.module("ifelse").IfElse(len(node.outputs))(condition, *values, return_list=True)


def _logical(name: str, t: TheanoTracer, node: Apply, x: Any) -> Any:
    return getattr(t.T, name)(x, axis=node.op.axes)


LOWERINGS: dict[str, Callable[..., Any]] = {
    **elemwise.LOWERINGS,
    **linalg.LOWERINGS,
    **windows.LOWERINGS,
    "dimshuffle": lambda t, node, x: x.dimshuffle(node.op.new_order),
    "rebroadcast": lambda t, node, x: x,
    "reshape": lambda t, node, x, *sizes: t.reshape(x, sizes),
    "broadcast": lambda t, node, x, *sizes: t.T.alloc(x, *sizes),
    "flip": lambda t, node, x: _flip(x, node.op.axes),
    "concat": lambda t, node, *parts: t.T.join(node.op.axis, *parts),
    "pack": lambda t, node, *items: t.vector(items, node.out.dtype),
    "iota": _iota,
    "copy": lambda t, node, x: t.dialect.module("compile.ops").deep_copy_op(x),
    "slice": lambda t, node, x, *bounds: _window(t, node, x, bounds),
    "slice_update": _slice_update,
    "gather": _gather,
    "scatter": _scatter,
    "nonzero": lambda t, node, mask, count: t.T.nonzero(mask)[0],
    "sum": _total,
    "prod": _total,
    "max": _extreme,
    "min": _extreme,
    "all": partial(_logical, "all"),
    "any": partial(_logical, "any"),
    "argmax": _argmax,
    "cumsum": _cumulative,
    "cumprod": _cumulative,
    "softmax": _softmax,
    "log_softmax": _softmax,
    "sort": lambda t, node, x: t.T.sort(_numeric(t, x), x.ndim - 1),
    "argsort": lambda t, node, x: t.T.argsort(_numeric(t, x), x.ndim - 1, kind="mergesort"),
    "matmul": _matmul,
    "loop": _loop,
    "cond": _cond,
}
