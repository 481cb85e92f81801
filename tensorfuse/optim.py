"""Optimisers, clipping and schedules, for nested arrays under ``jit`` or not, and for shared variables.

Everything here is plain arithmetic, which means the same on NumPy's arrays, traced ones and symbolic variables.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorfuse.compile.shared import shared
from tensorfuse.gradient import grad
from tensorfuse.graph.variable import SharedVariable, Variable
from tensorfuse.trace import trees
from tensorfuse.trace.trees import Tree, tree_map

__all__ = [
    "SGD", "Adam", "AdamW", "Optimizer", "State", "clip_by_global_norm", "clip_by_value", "cosine_decay",
    "exponential_decay", "global_norm", "linear_schedule", "piecewise_constant", "tree_map", "warmup",
]  # fmt: skip

#: A number, an array or a variable.
Value = Any
#: From the count of steps taken so far to a learning rate.
Schedule = Callable[[Value], Value]


def _as(value: Value, x: Value) -> Value:
    """In ``x``'s dtype, so that a float32 step stays float32."""
    return value.astype(x.dtype) if hasattr(value, "astype") else np.dtype(x.dtype).type(value)


def _working_dtype(x: Value) -> np.dtype[Any]:
    """Half precision holds neither a square, nor an epsilon, nor a small learning rate."""
    return np.dtype("float32" if str(x.dtype) in ("float16", "bfloat16") else x.dtype)


def _widened(x: Value) -> Value:
    return x if x.dtype == _working_dtype(x) else x.astype(_working_dtype(x).name)


def _float(step: Value) -> Value:
    return step.astype("float64") if hasattr(step, "astype") else np.float64(step)


class State(NamedTuple):
    """The count of steps taken, and for each kind of running average a tree like the parameters'.

    The averages of a float16 parameter are float32.
    """

    count: Value
    averages: tuple[Tree, ...]


class Optimizer:
    """A subclass sets ``learning_rate``, a number or a schedule, and gives ``_averages`` and ``_moved``."""

    learning_rate: float | Schedule
    _averages = 0

    def _moved(self, x: Value, g: Value, averages: Sequence[Value], rate: Value, t: Value) -> tuple[Value, ...]:
        """One parameter and its averages after step ``t``, which counts from 1."""
        raise NotImplementedError

    def _stepped(self, x: Value, g: Value, averages: Sequence[Value], rate: Value, t: Value) -> tuple[Value, ...]:
        wide = _widened(x)
        new, *moved = self._moved(wide, _as(g, wide), list(map(_widened, averages)), _as(rate, wide), t)
        return (new if wide is x else _as(new, x)), *moved

    def init(self, params: Tree) -> State:
        """The state before the first step."""
        zeros = (tree_map(lambda x: _widened(np.zeros_like(x)), params) for _ in range(self._averages))
        return State(np.int64(0), tuple(zeros))

    def step(self, params: Tree, grads: Tree, state: State) -> tuple[Tree, State]:
        """The new parameters and state. Nothing is written: pass them to the next step."""
        if not isinstance(state, State):
            raise TypeError(
                f"step takes the parameters, their gradients and the State that init gives; got {type(state).__name__}."
            )
        leaves, structure = trees.flatten(params)
        columns = [
            trees.leaves_like(structure, tree, "The gradients and the state") for tree in (grads, *state.averages)
        ]
        rate = self.learning_rate(state.count) if callable(self.learning_rate) else self.learning_rate
        t = _float(state.count + 1)
        rows = [
            (x, *averages) if x is None or g is None else self._stepped(x, g, averages, rate, t)
            for x, g, *averages in zip(leaves, *columns, strict=True)
        ]
        new = [structure.unflatten(row[k] for row in rows) for k in range(1 + self._averages)]
        return new[0], State(state.count + 1, tuple(new[1:]))

    def updates(
        self, cost_or_grads: Variable | Sequence[Variable], params: Sequence[SharedVariable]
    ) -> list[tuple[SharedVariable, Variable]]:
        """For ``function(updates=...)``: one step on shared variables, with its state in new ones."""
        params = list(params)
        grads = grad(cost_or_grads, params) if isinstance(cost_or_grads, Variable) else list(cost_or_grads)
        averages = tuple(
            [
                shared(
                    np.zeros(x.container.shape, _working_dtype(x)),
                    f"{x.name or 'parameter'}_average{k + 1}",
                    broadcastable=x.broadcastable,
                )
                for x in params
            ]
            for k in range(self._averages)
        )
        state = State(shared(np.zeros((), "int64"), "steps"), averages)
        return list(
            zip(trees.flatten((params, state))[0], trees.flatten(self.step(params, grads, state))[0], strict=True)
        )


def _check_share(**values: float) -> None:
    for name, value in values.items():
        if type(value) in (int, float) and not 0 <= value < 1:
            raise ValueError(f"{name} must be at least 0 and below 1; got {value}.")


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent. With ``momentum`` it follows ``v = momentum * v + g``, as PyTorch's does."""

    learning_rate: float | Schedule
    momentum: float = 0.0
    nesterov: bool = False
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        _check_share(momentum=self.momentum)

    @property
    def _averages(self) -> int:  # type: ignore[override]
        return int(bool(self.momentum))

    def _moved(self, x: Value, g: Value, averages: Sequence[Value], rate: Value, t: Value) -> tuple[Value, ...]:
        g = g + _as(self.weight_decay, x) * x if self.weight_decay else g
        if not averages:
            return (x - rate * g,)
        v = _as(self.momentum, x) * averages[0] + g
        return x - rate * (g + _as(self.momentum, x) * v if self.nesterov else v), v


@dataclass(frozen=True)
class Adam(Optimizer):
    """Kingma and Ba's method."""

    learning_rate: float | Schedule = 1e-3
    b1: float = 0.9
    b2: float = 0.999
    eps: float = 1e-8
    _averages = 2

    def __post_init__(self) -> None:
        _check_share(b1=self.b1, b2=self.b2)

    def _moved(self, x: Value, g: Value, averages: Sequence[Value], rate: Value, t: Value) -> tuple[Value, ...]:
        m = _as(self.b1, x) * averages[0] + _as(1 - self.b1, x) * g
        square = g * (np.conjugate(g) if np.dtype(g.dtype).kind == "c" else g)
        v = _as(self.b2, x) * averages[1] + _as(1 - self.b2, x) * square
        first, second = (_as(1 / (1 - _float(b) ** t), x) for b in (self.b1, self.b2))
        return x - rate * first * m / (np.sqrt(v * second) + _as(self.eps, x)), m, v


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam, with weight decay that is apart from the gradient (Loshchilov and Hutter)."""

    weight_decay: float = 1e-2

    def _moved(self, x: Value, g: Value, averages: Sequence[Value], rate: Value, t: Value) -> tuple[Value, ...]:
        return super()._moved(x * (_as(1, x) - rate * _as(self.weight_decay, x)), g, averages, rate, t)


def global_norm(grads: Tree) -> Value:
    """The root of the sum of every leaf's squares, in at least single precision."""
    sizes = [abs(_widened(g)) for g in trees.flatten(grads)[0] if g is not None]
    # Gradients that have exploded would overflow if they were squared as they are.
    rough = sum(size.sum() for size in sizes) + np.float32(0)
    smallest = np.finfo(rough.dtype).tiny
    unit = np.clip(rough, smallest, np.reciprocal(smallest))
    return unit * np.sqrt(sum(((size / unit) ** 2).sum() for size in sizes))


def _check_limit(name: str, value: float) -> None:
    if type(value) in (int, float) and not value >= 0:
        raise ValueError(f"{name} must be at least 0, or math.inf for no clipping; got {value}.")


def clip_by_global_norm(grads: Tree, max_norm: float) -> Tree:
    """The gradients, scaled down together if their ``global_norm`` is above ``max_norm``."""
    _check_limit("max_norm", max_norm)
    norm = global_norm(grads)
    limits = np.finfo(norm.dtype)
    limit = np.minimum(_as(max_norm, norm), limits.max)
    factor = limit / np.maximum(norm, np.maximum(limit, limits.tiny))
    return tree_map(lambda g: _times(factor, g), grads)


def _times(factor: Value, g: Value) -> Value:
    wide = _widened(g)
    product = wide * _as(factor, wide)
    return product if wide is g else _as(product, g)


def clip_by_value(grads: Tree, limit: float) -> Tree:
    """Each element, brought between ``-limit`` and ``limit``."""
    _check_limit("limit", limit)
    return tree_map(lambda g: np.clip(g, _as(-limit, g), _as(limit, g)), grads)


def _progress(step: Value, steps: int) -> Value:
    return np.clip(_float(step) / steps, 0, 1)


def _check_steps(steps: int) -> None:
    if steps <= 0:
        raise ValueError(f"A schedule needs a positive number of steps; got {steps}.")


def linear_schedule(start: float, end: float, steps: int) -> Schedule:
    """From ``start`` to ``end`` in so many steps, and ``end`` from then on."""
    _check_steps(steps)
    return lambda step: _float(start) + _float(end - start) * _progress(step, steps)


def cosine_decay(start: float, steps: int, end: float = 0.0) -> Schedule:
    """From ``start`` to ``end`` along half a cosine, and ``end`` from then on."""
    _check_steps(steps)
    return lambda step: _float(end) + _float((start - end) / 2) * (1 + np.cos(_float(math.pi) * _progress(step, steps)))


def exponential_decay(start: float, steps: int, rate: float) -> Schedule:
    """``start``, falling smoothly by the factor ``rate`` in every so many steps."""
    _check_steps(steps)
    return lambda step: _float(start) * _float(rate) ** (_float(step) / steps)


def piecewise_constant(boundaries: Sequence[int], values: Sequence[float]) -> Schedule:
    """``values[0]`` before step ``boundaries[0]``, then ``values[1]``, and so on."""
    if len(values) != len(boundaries) + 1:
        raise ValueError(f"Expected one more value than boundaries; got {len(values)} and {len(boundaries)}.")

    def rate(step: Value) -> Value:
        result = _float(values[0])
        for boundary, value in zip(boundaries, values[1:], strict=True):
            result = np.where(step >= boundary, _float(value), result)
        return result

    return rate


def warmup(schedule: float | Schedule, steps: int) -> Schedule:
    """A linear rise from 0 in so many steps, and then the schedule from its own start."""
    _check_steps(steps)
    after: Schedule = schedule if callable(schedule) else lambda step: _float(schedule)
    return lambda step: _progress(step, steps) * after(np.maximum(step - steps, 0))
