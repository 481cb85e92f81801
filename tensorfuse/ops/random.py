"""Draws from NumPy's generators, which run on the host, and the mark that a draw has no gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Array, DTypeLike
from tensorfuse.graph.types import Generic, NullType, Type
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.primitive import Primitive, Rewritten, Shapes

NO_GRADIENT = (
    "A random draw has no gradient by its distribution's parameters. Draw with fixed parameters and then scale and "
    "shift (avg + std * normal(size)), or cut the draw off with disconnected_grad."
)


class RandomStateType(Generic):
    """A ``numpy.random.RandomState``."""

    def filter(self, data: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        if not isinstance(data, np.random.RandomState):
            raise TypeError(f"Expected a numpy.random.RandomState; got a {type(data).__name__}. Use RandomState(seed).")
        return data

    def values_eq(self, a: Any, b: Any) -> bool:
        return all(map(np.array_equal, a.get_state(), b.get_state()))


@dataclass(frozen=True)
class Sampled(Primitive):
    """Operand 0, a draw from a distribution whose parameters are the other operands."""

    name = "sampled"
    surface = True
    view = True

    def types(self, draw: Variable, *parameters: Variable) -> Type:
        return draw.type

    def compute(self, draw: Any, *parameters: Any) -> Array:
        return draw

    def decompose(self, draw: Variable, *parameters: Variable) -> Rewritten:
        return draw

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [NullType(NO_GRADIENT)() for _ in node.inputs]

    def differentiable(self, node: Apply) -> Sequence[int]:
        return range(1, len(node.inputs))


@dataclass(frozen=True)
class HostDraw(Primitive):
    """Operands: a RandomState, the result's sizes, then the parameters. Results: the next state, and the draw.

    ``method`` names one of the samplers below or a method of RandomState, or is a function like them. It gets the
    parameters and then the sizes, without the last ``event_rank``, which one sample spans. Their sizes
    are operands only if ``sized``.
    """

    name = "host_draw"
    method: str | Callable[..., Any]
    dtype: str
    pattern: tuple[bool, ...]
    event_rank: int = 0
    sized: bool = True

    @property
    def _n_sizes(self) -> int:
        return len(self.pattern) - (0 if self.sized else self.event_rank)

    def __str__(self) -> str:
        return f"RandomFunction{{{getattr(self.method, '__name__', self.method)}}}"

    def types(self, state: Variable, *operands: Variable) -> Any:
        if not isinstance(state.type, RandomStateType):
            raise TypeError(f"Expected a random state; got {state}, of type {state.type}. Use shared(RandomState(1)).")
        return [state.type, tensor_type(self.dtype, self.pattern)]

    def shape(self, s: Shapes, state: Variable, *operands: Variable) -> Any:
        sizes = tuple(map(s.value, operands[: self._n_sizes]))
        return [(), sizes if len(sizes) == len(self.pattern) else None]

    def compute(self, state: Any, *operands: Any) -> Any:
        rank, method = self._n_sizes, self.method
        sizes, state = tuple(map(int, operands[:rank])), copy_state(state)
        if isinstance(method, str):
            method = _SAMPLERS.get(method) or getattr(np.random.RandomState, method)
        draw = method(state, *operands[rank:], sizes[: len(self.pattern) - self.event_rank] or None)
        if np.shape(draw)[:rank] != sizes or np.ndim(draw) != len(self.pattern):
            raise ValueError(
                f"Shape mismatch: the draw should have shape {sizes}; its parameters gave {np.shape(draw)}."
            )
        return [state, draw]

    def vjp(self, node: Apply, *cotangents: Any) -> Sequence[Variable]:
        return [NullType(NO_GRADIENT)() for _ in node.inputs]

    def sizes(self, node: Apply) -> Sequence[int]:
        return range(1, 1 + self._n_sizes)

    def differentiable(self, node: Apply) -> Sequence[int]:
        return range(1 + self._n_sizes, len(node.inputs))


class _NoEntropy:
    """Stands in for a SeedSequence, whose hashing is most of what ``copy.copy`` of a RandomState costs."""

    def generate_state(self, n_words: int, dtype: DTypeLike = None) -> list[int]:
        return [1] * n_words


def copy_state(state: Any) -> Any:
    saved = state.get_state(legacy=False)
    if saved["bit_generator"] == "MT19937":
        if not isinstance(_NoEntropy(), np.random.bit_generator.ISeedSequence):
            np.random.bit_generator.ISeedSequence.register(_NoEntropy)
        other = np.random.RandomState(np.random.MT19937(_NoEntropy()))  # type: ignore[arg-type]
        other.seed(0)  # drops the stand-in, which would otherwise be pickled
        saved["state"]["key"] = saved["state"]["key"].tolist()
    else:
        other = np.random.RandomState(getattr(np.random, saved["bit_generator"])())
    other.set_state(saved)
    return other


def _random_integers(state: Any, low: Any, high: Any, size: Any) -> Any:
    return state.randint(low.astype("int64"), high.astype("int64") + 1, size, "int64")


def _choice(state: Any, a: Any, replace: Any, p: Any, size: Any) -> Any:
    return state.choice(a if a.ndim else a.item(), size, bool(replace), p if p.size else None)


def _permutation(state: Any, n: Any, size: Any) -> Any:
    result = np.empty((*(size or ()), int(n)), "int64")
    for place in np.ndindex(result.shape[:-1]):
        result[place] = state.permutation(int(n))
    return result


def _multinomial(state: Any, n: Any, pvals: Any, size: Any) -> Any:
    size = size or ()
    n, pvals = np.broadcast_to(n, size), np.broadcast_to(pvals, (*size, pvals.shape[-1]))
    # Theano shrinks a row wherever rounding might take the sum of all but its last entry over 1.
    totals = pvals.sum(-1, keepdims=True).astype("float64")
    risky = (totals > 1) & (totals < 1 + 1e-5) | (pvals[..., -1:] < 5e-5)
    pvals = np.where(risky, pvals * (1 - 5e-5), pvals)
    if not ((pvals >= 0).all() and (pvals.sum(-1) <= 1).all()):
        raise ValueError("Each row of pvals must hold probabilities that add up to at most 1. Divide it by its sum.")
    result, pvals = np.empty(pvals.shape, "int64"), pvals.astype("float64")
    for place in np.ndindex(size):
        result[place] = state.multinomial(n[place], pvals[place])
    return result


_SAMPLERS: dict[str, Callable[..., Any]] = {
    "random_integers": _random_integers,
    "choice": _choice,
    "permutation": _permutation,
    "multinomial": _multinomial,
}
