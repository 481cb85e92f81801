"""From each primitive to ``lax``. Shapes are static here, and every index is in range."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tensorfuse.backend.jax import elementwise, linalg, windows
from tensorfuse.backend.jax.elementwise import convert, like, stretch
from tensorfuse.backend.jax.pacing import LONG, Pace
from tensorfuse.backend.jax.windows import precision
from tensorfuse.backend.tracing import Tracer, static
from tensorfuse.graph.types import COMPLEX_DTYPES, FLOAT_DTYPES
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.control import Loop
from tensorfuse.ops.special import known_order
from tensorfuse.plan.layout import ChannelsLast
from tensorfuse.plan.quirks import Quirks, Widen

_IN_BOUNDS = lax.GatherScatterMode.PROMISE_IN_BOUNDS
_LONGEST_MASKED_LOOP = 2**16


def _sizes(operands: Sequence[Variable]) -> tuple[Any, ...]:
    return tuple(map(static, operands))


def _dimshuffle(t: JaxTracer, node: Apply, x: jax.Array) -> Any:
    kept = node.op.kept
    shape = tuple(1 if axis == "x" else x.shape[axis] for axis in node.op.new_order)
    if list(kept) != sorted(kept):
        x = lax.transpose(x, (*kept, *(axis for axis in range(x.ndim) if axis not in kept)))
    return lax.reshape(x, shape)


def _box(t: JaxTracer, node: Apply, shape: Sequence[int], bounds: Sequence[Any]) -> tuple[list[Any], ...]:
    """For every axis, a window's start, the length that it spans, and its step."""
    starts, spans, steps = [0] * len(shape), list(shape), [1] * len(shape)
    known = _sizes(node.inputs[-len(bounds) :])
    for k, (axis, step) in enumerate(zip(node.op.axes, node.op.steps, strict=True)):
        starts[axis] = bounds[2 * k] if known[2 * k] is None else known[2 * k]
        spans[axis], steps[axis] = (known[2 * k + 1] - 1) * step + 1, step
    return starts, spans, steps


def _read(t: JaxTracer, x: jax.Array, starts: list[Any], spans: list[int]) -> Any:
    return lax.dynamic_slice(x, t.positions(starts), spans, allow_negative_indices=False)


def _slice(t: JaxTracer, node: Apply, x: jax.Array, *bounds: Any) -> Any:
    starts, spans, steps = _box(t, node, x.shape, bounds)
    if not all(isinstance(start, int) for start in starts):
        x, starts = _read(t, x, starts, spans), [0] * x.ndim
    return lax.slice(x, starts, [start + span for start, span in zip(starts, spans, strict=True)], steps)


def _slice_update(t: JaxTracer, node: Apply, x: jax.Array, y: jax.Array, *bounds: Any) -> Any:
    starts, spans, steps = _box(t, node, x.shape, bounds)
    gaps, strided = [(0, 0, step - 1) for step in steps], y.shape != tuple(spans)
    part = lax.pad(y, like(0, y), gaps) if strided else y
    if node.op.mode == "add":
        part = (lax.bitwise_or if x.dtype == bool else lax.add)(_read(t, x, starts, spans), part)
    elif strided:
        written = lax.pad(lax.full(y.shape, True), np.False_, gaps)
        part = lax.select(written, part, _read(t, x, starts, spans))
    return lax.dynamic_update_slice(x, part, t.positions(starts), allow_negative_indices=False)


def _coordinates(indices: Sequence[Any]) -> Any:
    columns = [lax.reshape(index, (*index.shape, 1)) for index in indices]
    return lax.concatenate(columns, indices[0].ndim)


def _take(x: jax.Array, indices: Sequence[Any]) -> Any:
    k, rank = len(indices), indices[0].ndim
    leading = tuple(range(k))
    numbers = lax.GatherDimensionNumbers(tuple(range(rank, rank + x.ndim - k)), leading, leading)
    return lax.gather(x, _coordinates(indices), numbers, (1,) * k + x.shape[k:], mode=_IN_BOUNDS)


def _put(kernel: Callable[..., Any], x: jax.Array, y: jax.Array, indices: Sequence[Any]) -> Any:
    leading = tuple(range(len(indices)))
    numbers = lax.ScatterDimensionNumbers(tuple(range(indices[0].ndim, y.ndim)), leading, leading)
    return kernel(x, _coordinates(indices), y, numbers, mode=_IN_BOUNDS)


def _scatter(t: JaxTracer, node: Apply, x: jax.Array, y: jax.Array, *indices: Any) -> Any:
    if node.op.mode == "add":
        return _put(lax.scatter_max if x.dtype == bool else lax.scatter_add, x, y, indices)
    if not t.on_cpu:
        # Writes are in order only on the CPU. Elsewhere, each write to a position carries the value of the last.
        shape = indices[0].shape
        turns = lax.reshape(lax.iota(t.dtype("int64"), prod(shape)), shape)
        last = _put(lax.scatter_max, lax.full(x.shape[: len(indices)], like(0, turns)), turns, indices)
        y = _take(lax.reshape(y, (prod(shape), *y.shape[len(shape) :])), [_take(last, indices)])
    return _put(lax.scatter, x, y, indices)


def _nonzero(t: JaxTracer, node: Apply, mask: Any, count: Any) -> Any:
    return convert(jax.numpy.nonzero(mask, size=static(node.inputs[1]))[0], t.dtype("int64"))


def _accumulate(t: JaxTracer, node: Apply, x: jax.Array) -> Any:
    kernel = lax.reduce_sum if node.op.kind == "sum" else lax.reduce_prod
    return kernel(convert(x, t.dtype(node.op.dtype)), node.op.axes)


def _cumulative(t: JaxTracer, node: Apply, x: jax.Array) -> Any:
    return (lax.cumsum if node.op.kind == "cumsum" else lax.cumprod)(x, node.op.axis)


def _argsort(t: JaxTracer, node: Apply, x: jax.Array) -> Any:
    return lax.sort((x, lax.broadcasted_iota(t.dtype("int64"), x.shape, x.ndim - 1)), is_stable=True)[1]


def _ranked(t: JaxTracer, node: Apply, x: jax.Array, start: object, count: object) -> Any:
    """``top_k`` puts the largest first, and the earlier of two equal ones. It tells zeros and NaNs by their signs."""
    (first, n), last = _sizes(node.inputs[1:]), x.ndim - 1
    keys = jnp.where(x != x, np.float32("nan"), jnp.where(x == 0, np.float32(0), x))
    from_end, rest = node.op.from_end, x.shape[-1] - first - n
    if rest < first:
        from_end, first = not from_end, rest
    if from_end:
        order = x.shape[-1] - 1 - lax.rev(lax.top_k(lax.rev(keys, [last]), first + n)[1][..., first:], [last])
    else:
        order = lax.top_k(-keys, first + n)[1][..., first:]
    return order.astype(t.dtype("int64")) if node.op.positions else jnp.take_along_axis(x, order, -1)


def _matmul(t: JaxTracer, node: Apply, a: jax.Array, b: jax.Array) -> Any:
    batch = (0,) if a.ndim == 3 else ()
    return lax.dot_general(a, b, (((a.ndim - 1,), (len(batch),)), (batch, batch)), precision.get())


def _windowed(t: JaxTracer, node: Apply[ChannelsLast], *operands: Any) -> Any:
    count = node.op.sizes(node)[0]
    geometry = node.op.geometry(_sizes(node.inputs[count:]))
    return windows.LOWERINGS[node.op.name](t, node.op.inner, *geometry, *operands[:count])


def _loop(t: JaxTracer, node: Apply, _: Any, *operands: Any) -> list[Any]:
    op: Loop = node.op
    firsts, sequences, constants = op.split(operands)
    (n,) = _sizes(node.inputs[:1])

    def step(carries: list[Any], elements: list[Any]) -> tuple[list[Any], list[Any]]:
        values = t.trace(op.body, [*carries, *elements, *constants])
        return values[: op.n_carry], values[op.n_carry :]

    if not (op.until or op.results or sequences) and n >= LONG and t.pace is not None:
        return t.pace.loop(lambda carries: step(carries, [])[0], n, firsts)
    if not op.until:
        finals, results = lax.scan(step, firsts, sequences, n, op.reverse)
        return [*finals, *results]
    elements = [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in sequences]
    shapes = jax.eval_shape(step, firsts, elements)[1][:-1] if op.results else []
    run = _masked_until if t.differentiable and n <= _LONGEST_MASKED_LOOP else _until
    return run(t, step, n, firsts, sequences, shapes)


def _until(t: JaxTracer, step: Any, n: int, firsts: list[Any], sequences: list[Any], shapes: list[Any]) -> list[Any]:
    def advance(state: Any) -> Any:
        i, _, carries, stacks = state
        elements = [lax.dynamic_index_in_dim(x, i, 0, False, allow_negative_indices=False) for x in sequences]
        carries, (*results, stop) = step(carries, elements)
        stacks = [
            lax.dynamic_update_index_in_dim(stack, y, i, 0, allow_negative_indices=False)
            for stack, y in zip(stacks, results, strict=True)
        ]
        return i + 1, stop, carries, stacks

    zero = np.zeros((), t.dtype("int64"))
    bound = like(min(n, np.iinfo(zero.dtype).max), zero)
    start = zero, np.False_, firsts, [lax.full((n, *y.shape), like(0, y)) for y in shapes]
    *_, finals, stacks = lax.while_loop(lambda state: (state[0] < bound) & ~state[1], advance, start)
    return [*finals, *stacks]


def _masked_until(
    t: JaxTracer, step: Any, n: int, firsts: list[Any], sequences: list[Any], shapes: list[Any]
) -> list[Any]:
    """JAX cannot differentiate ``while_loop``, so every step is visited, and those after the stop do nothing."""

    def idle(carries: list[Any], elements: list[Any]) -> Any:
        return carries, [*(lax.full(y.shape, like(0, y)) for y in shapes), np.True_]

    def advance(state: Any, elements: list[Any]) -> Any:
        carries, (*results, stop) = lax.cond(state[0], idle, step, state[1], elements)
        return (stop, carries), results

    (_, finals), results = lax.scan(advance, (np.False_, firsts), sequences, n)
    return [*finals, *results]


def _cond(t: JaxTracer, node: Apply, condition: Any, *operands: Any) -> list[Any]:
    op = node.op
    return list(lax.cond(condition, lambda: t.trace(op.true, operands), lambda: t.trace(op.false, operands)))


LOWERINGS: dict[str, Any] = {
    "dimshuffle": _dimshuffle,
    "rebroadcast": lambda t, node, x: x,
    "copy": lambda t, node, x: x,  # XLA gives every result a buffer of its own
    "reshape": lambda t, node, x, *sizes: lax.reshape(x, _sizes(node.inputs[1:])),
    "broadcast": lambda t, node, x, *sizes: stretch(x, _sizes(node.inputs[1:])),
    "flip": lambda t, node, x: lax.rev(x, node.op.axes),
    "concat": lambda t, node, *parts: lax.concatenate(parts, node.op.axis),
    "pack": lambda t, node, *items: lax.concatenate([lax.reshape(x, (1,)) for x in items], 0),
    "iota": lambda t, node, n: lax.iota(t.dtype("int64"), static(node.inputs[0])),
    "slice": _slice,
    "slice_update": _slice_update,
    "gather": lambda t, node, x, *indices: _take(x, indices),
    "scatter": _scatter,
    "nonzero": _nonzero,
    "sum": _accumulate,
    "prod": _accumulate,
    "max": lambda t, node, x: lax.reduce_max(x, node.op.axes),
    "min": lambda t, node, x: lax.reduce_min(x, node.op.axes),
    "all": lambda t, node, x: convert(lax.reduce_and(convert(x, bool), node.op.axes), t.dtype(node.op.dtype)),
    "any": lambda t, node, x: convert(lax.reduce_or(convert(x, bool), node.op.axes), t.dtype(node.op.dtype)),
    "argmax": lambda t, node, x: lax.argmax(x, node.op.axis, t.dtype("int64")),
    "cumsum": _cumulative,
    "cumprod": _cumulative,
    "sort": lambda t, node, x: lax.sort(x, is_stable=False),
    "argsort": _argsort,
    "ranked": _ranked,
    "matmul": _matmul,
    "loop": _loop,
    "cond": _cond,
}
LOWERINGS.update(elementwise.LOWERINGS)
LOWERINGS.update(linalg.LOWERINGS)
LOWERINGS.update(dict.fromkeys(windows.LOWERINGS, _windowed))
QUIRKS = Quirks(
    widen=(
        *elementwise.WIDENINGS,
        Widen({"bool": "int32"}, ["cumsum", "cumprod"]),
        Widen({"bool": "float32", "float16": "float32"}, ["matmul", "conv", "conv_input_grad", "conv_filter_grad"]),
    ),
    drops_nan=("max", "min"),  # where they are vectorised
    saturates=True,
    regroups=True,
    channels_last=True,
)


def can_lower(node: Apply) -> bool:
    name = node.op.name
    if name == "iv":
        return known_order(node) is not None
    if name == "ranked":  # XLA selects only float32, and sorts the rest
        return node.inputs[0].dtype == "float32" and all(isinstance(x, Constant) for x in node.inputs[1:])
    if name == "int_div":
        return node.out.dtype not in FLOAT_DTYPES
    if name in ("max", "min", "argmax"):
        return node.inputs[0].dtype not in COMPLEX_DTYPES
    return windows.can_lower(node) if name in windows.LOWERINGS else name in LOWERINGS


class JaxTracer(Tracer):
    """``given`` are the constants that arrive as arguments. ``narrowed`` maps dtypes to those that stand for them."""

    lowerings = LOWERINGS

    def __init__(
        self,
        given: Mapping[Variable, Any] | None = None,
        narrowed: Mapping[str, str] | None = None,
        on_cpu: bool = False,
        differentiable: bool = False,
        pace: Pace | None = None,
    ) -> None:
        self.given, self.narrowed, self.pace = given or {}, narrowed or {}, pace
        self.on_cpu, self.differentiable = on_cpu, differentiable

    def dtype(self, name: str) -> np.dtype[Any]:
        return np.dtype(self.narrowed.get(name, name))

    def constant(self, x: Constant) -> Any:
        return self.given[x] if x in self.given else x.data.astype(self.dtype(x.dtype), copy=False)

    def positions(self, starts: Sequence[Any]) -> list[Any]:
        return [self.dtype("int64").type(start) if isinstance(start, int) else start for start in starts]
