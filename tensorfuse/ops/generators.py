"""Draws from NumPy's own generators, whose state passes through the graph."""

from __future__ import annotations

import struct
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import Generic, NullType, Type
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.primitive import Dims, Primitive, Shapes
from tensorfuse.ops.random import NO_GRADIENT

AnyGenerator = np.random.Generator | np.random.RandomState
_spare = threading.local()  # making a generator costs more than most draws


class _StateVariable(Variable):
    dtype, ndim = "int64", 1


@dataclass(frozen=True)
class GeneratorState(Generic):
    """Its values are vectors of int64: the parts of NumPy's state by the order of their keys, with two words for each
    number. Checkpoints store them so.

    It is no tensor, so only an engine that can draw holds one. ``legacy`` tells a ``RandomState``.
    """

    bits: str
    legacy: bool

    def make_variable(self, name: str | None = None) -> Variable:
        return _StateVariable(self, name=name)

    def generator(self, state: Array) -> AnyGenerator:
        """One of this thread's own, which the next call takes back."""
        spares = vars(_spare)
        if (key := f"{self.bits} {self.legacy}") not in spares:
            spares[key] = _new(self)
        set_state(spares[key], state)
        return spares[key]


_kind = cache(GeneratorState)


def bits_of(generator: Any) -> np.random.BitGenerator:
    return generator._bit_generator


def kind_of(generator: AnyGenerator) -> GeneratorState:
    return _kind(type(bits_of(generator)).__name__, isinstance(generator, np.random.RandomState))


def _new(kind: GeneratorState) -> AnyGenerator:
    return (np.random.RandomState if kind.legacy else np.random.Generator)(getattr(np.random, kind.bits)(0))


def _parts(generator: AnyGenerator) -> Mapping[str, Any]:
    if isinstance(generator, np.random.RandomState):
        return np.random.RandomState.get_state(generator, legacy=False)
    return bits_of(generator).state


@cache
def _model(kind: GeneratorState) -> Mapping[str, Any]:
    return _parts(_new(kind))


def _pieces(parts: Mapping[str, Any]) -> Iterator[bytes]:
    for _, x in sorted(parts.items()):
        if isinstance(x, dict):
            yield from _pieces(x)
        elif isinstance(x, np.ndarray):
            yield x.tobytes()
        elif not isinstance(x, str):
            yield struct.pack("<d8x", x) if isinstance(x, float) else x.to_bytes(16, "little")


def _packed(parts: Mapping[str, Any]) -> Array:
    return np.frombuffer(b"".join(_pieces(parts)), "int64")


def _unpacked(model: Mapping[str, Any], data: bytes, at: int) -> tuple[dict[str, Any], int]:
    parts = dict(model)
    for key, x in sorted(model.items()):
        if isinstance(x, dict):
            parts[key], at = _unpacked(x, data, at)
        elif isinstance(x, np.ndarray):  # NumPy reads a list faster
            parts[key], at = np.frombuffer(data, x.dtype, x.size, at).tolist(), at + x.nbytes
        elif isinstance(x, float):
            (parts[key],), at = struct.unpack_from("<d", data, at), at + 16
        elif not isinstance(x, str):
            parts[key], at = int.from_bytes(data[at : at + 16], "little"), at + 16
    return parts, at


def state_of(generator: AnyGenerator) -> Array:
    return _packed(_parts(generator))


def set_state(generator: AnyGenerator, state: Array) -> None:
    parts, _ = _unpacked(_model(kind_of(generator)), state.tobytes(), 0)
    if isinstance(generator, np.random.RandomState):
        np.random.RandomState.set_state(generator, parts)
    else:
        bits_of(generator).state = parts


@dataclass(frozen=True)
class GeneratorDraw(Primitive):
    """Operands: a state, the parameters ``names``, and the draw's lengths. Results: the next state, and the draw.

    NumPy is given the first ``size_rank`` of those lengths as its ``size``.
    """

    name = "generator_draw"
    kind: GeneratorState
    method: str
    names: tuple[str, ...]
    options: tuple[tuple[str, object], ...]
    dtype: str
    pattern: tuple[bool, ...]
    size_rank: int | None

    def __str__(self) -> str:
        return f"numpy.random.{self.method}"

    def types(self, state: Variable, *operands: Variable) -> list[Type]:
        return [state.type, tensor_type(self.dtype, self.pattern)]

    def shape(self, s: Shapes, state: Variable, *operands: Variable) -> list[Dims]:
        return [(), tuple(map(s.value, operands[len(self.names) :]))]

    def sizes(self, node: Apply) -> Sequence[int]:
        return range(1 + len(self.names), node.nin)

    def compute(self, state: Array, *operands: Array) -> list[object]:
        generator = self.kind.generator(state)
        given: dict[str, object] = {name: x[()] for name, x in zip(self.names, operands, strict=False)}
        if self.size_rank is not None:
            given["size"] = tuple(map(int, operands[len(self.names) :][: self.size_rank]))
        first = [given.pop("x")] if self.method == "permutation" else []  # NumPy 1 takes it only by position
        draw = getattr(generator, self.method)(*first, **given, **dict(self.options))
        return [state_of(generator), draw]

    def vjp(self, node: Apply, *cotangents: Variable | None) -> Sequence[Variable]:
        return [NullType(NO_GRADIENT)() for _ in node.inputs]

    def differentiable(self, node: Apply) -> Sequence[int]:
        return range(1, 1 + len(self.names))
