"""A call of code that no engine can run, such as SciPy's, between two compiled parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorfuse.graph.types import Generic, NullType, Type
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.primitive import Primitive, Shapes
from tensorfuse.ops.traits import Trait


class Live(Generic):
    """An object that may change between calls and stay the same object. Nothing may be computed from it ahead."""


class Result(NamedTuple):
    """With no dtype it is any object. A length that depends on data is None."""

    dtype: str | None
    shape: tuple[int | None, ...] = ()


@dataclass(frozen=True)
class HostCall(Primitive):
    """Operands: a tuple of a function and the objects that it needs, then the values to call it on.

    The function takes those two groups, and must give ``results`` or raise. One more result follows, an integer that
    is always 1: a graph that uses it makes the call even if it uses nothing else.
    """

    name = "host_call"
    traits = Trait.MAY_FAIL | Trait.CARRIES
    label: str
    results: tuple[Result, ...]

    def __str__(self) -> str:
        return self.label

    def types(self, *operands: Variable) -> list[Type]:
        kinds = [
            Generic() if dtype is None else tensor_type(dtype, tuple(n == 1 for n in shape))
            for dtype, shape in self.results
        ]
        return [*kinds, tensor_type("int64", ())]

    def shape(self, s: Shapes, *operands: Variable) -> list[tuple[int | None, ...] | None]:
        return [*(None if None in shape else shape for _, shape in self.results), ()]

    def compute(self, bound: Sequence[Any], *values: object) -> list[object]:
        return [*bound[0](bound[1:], values), 1]

    def vjp(self, node: Apply, *cotangents: Variable | None) -> Sequence[Variable]:
        where = " at {}:{}".format(*node.origin) if node.origin else ""
        why = f"{self.label}{where} runs on the host, and has no derivative. Give it one with custom_vjp."
        return [NullType(f"{why} Or cut it off with stop_gradient.")() for _ in node.inputs]

    def differentiable(self, node: Apply) -> Sequence[int]:
        return [i for i, x in enumerate(node.inputs) if i and getattr(x.type, "dtype", "float")[0] in "fc"]
