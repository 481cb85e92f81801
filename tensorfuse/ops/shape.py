"""Primitives that give values another shape or order without changing them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import Type
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle, pad_left, with_pattern
from tensorfuse.ops.constants import as_tensor, constant, tensor_type
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.primitive import Dims, Primitive, Rewritten, SameShape, Shapes, Size, is_tensor
from tensorfuse.ops.traits import Trait


class _Sized(Primitive):
    """Operands: an array, then the result's sizes. A size that is the constant 1 makes a broadcastable axis."""

    view = True
    linear = (0,)

    def types(self, x: Variable, *sizes: Variable) -> Type:
        return tensor_type(x.dtype, tuple(isinstance(n, Constant) and int(n.data) == 1 for n in sizes))

    def sizes(self, node: Apply) -> Sequence[int]:
        return range(1, len(node.inputs))


@dataclass(frozen=True)
class Reshape(_Sized):
    """With ``wild``, one size may be -1; backends see only the other form."""

    name = "reshape"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR | Trait.WHOLE
    wild: bool = False

    @property
    def surface(self) -> bool:  # type: ignore[override]
        return self.wild

    def shape(self, s: Shapes, x: Variable, *sizes: Variable) -> Any:
        if self.wild:
            return None
        result = tuple(map(s.value, sizes))
        s.same(prod(s.of(x)), prod(result), "A reshape keeps every element, so the sizes before and after")
        return result

    def compute(self, x: Array, *sizes: Any) -> Array:
        return np.reshape(x, [int(n) for n in sizes])

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [reshape(g, dims(node.inputs[0]))]

    def decompose(self, x: Variable, *sizes: Variable) -> Rewritten:
        if not self.wild:
            return None
        missing = prod(dims(x)) // E.maximum(prod(E.switch(n < 0, 1, n) for n in sizes), 1)
        return reshape(x, [E.switch(n < 0, missing, n) for n in sizes])

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        return None if self.wild or any(mapped[1:]) else reshape(operands[0], (n, *operands[1:]))


@dataclass(frozen=True)
class Broadcast(_Sized):
    """Stretch a scalar, or the broadcastable axes of an array of the result's rank, to the given sizes."""

    name = "broadcast"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR

    def shape(self, s: Shapes, x: Variable, *sizes: Variable) -> Dims:
        result = list(map(s.value, sizes))
        for axis, (n, flag) in enumerate(zip(s.of(x), x.broadcastable, strict=True)):
            if not flag:
                result[axis] = s.same(
                    n, result[axis], f"Axis {axis} is not broadcastable, so its length and the target"
                )
        return tuple(result)

    def compute(self, x: Array, *sizes: Any) -> Array:
        return np.broadcast_to(x, [int(n) for n in sizes])

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        """It has the result's shape: reverse mode sums it over the axes that were stretched."""
        return [g]

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        x, *sizes = operands
        return (
            None if any(mapped[1:]) else self(dimshuffle(x, (0, *["x"] * len(sizes))) if x.ndim == 1 else x, n, *sizes)
        )


@dataclass(frozen=True)
class Flip(SameShape):
    name = "flip"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR
    view = True
    linear = (0,)
    axes: tuple[int, ...]

    def compute(self, x: Array) -> Array:
        return np.flip(x, self.axes)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [self(g)]

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        return Flip(tuple(axis + 1 for axis in self.axes))(*operands)


@dataclass(frozen=True)
class Iota(Primitive):
    """0, 1, ..., n - 1 as int64."""

    name = "iota"

    def types(self, n: Variable) -> Type:
        return tensor_type("int64", (False,))

    def shape(self, s: Shapes, n: Variable) -> Dims:
        return (s.value(n),)

    def compute(self, n: Any) -> Array:
        return np.arange(int(n), dtype="int64")

    def sizes(self, node: Apply) -> Sequence[int]:
        return (0,)


@dataclass(frozen=True)
class Copy(SameShape):
    """The same values in memory of their own. The plan adds it where a result would otherwise be an alias."""

    name = "copy"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR | Trait.BY_ROWS
    linear = (0,)

    def compute(self, x: Array) -> Array:
        return np.array(x, order="C")

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [g]


def reshape(x: Variable, sizes: Iterable[Size]) -> Variable:
    """To sizes that are all given (no -1)."""
    return Reshape()(x, *map(as_size, sizes))


def broadcast(x: Any, sizes: Iterable[Size]) -> Variable:
    x, operands = as_tensor(x), [as_size(n) for n in sizes]
    if x.ndim > len(operands):
        raise TypeError(f"Cannot broadcast {x}, which has {x.ndim} axes, to a shape of {len(operands)}.")
    return Broadcast()(pad_left(x, len(operands)) if x.ndim else x, *operands) if operands else x


def zeros(sizes: Iterable[Size], dtype: str) -> Variable:
    return broadcast(constant(0, dtype), sizes)


def full_like(x: Variable, value: Any, dtype: str | None = None) -> Variable:
    return with_pattern(broadcast(constant(value, dtype or x.dtype), dims(x)), x.broadcastable)


def iota(n: Size) -> Variable:
    return Iota()(as_size(n))


def for_each(x: Variable, mapped: bool, n: Variable) -> Variable:
    """An operand of a batching rule with the first axis of ``n`` cases, whether it had it or not."""
    return x if mapped else broadcast(x, (n, *dims(x)))


def by_merging(count: int) -> Callable[..., Rewritten]:
    """The batching rule of a primitive whose results, and first ``count`` operands, have a batch axis already."""

    def batch(
        op: Primitive, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable
    ) -> Rewritten:
        if any(mapped[count:]):
            return None
        stacks = [for_each(x, m, n) for x, m in zip(operands[:count], mapped, strict=False)]
        merged = (reshape(x, (n * dims(x)[1], *dims(x)[2:])) for x in stacks)
        results = op(*merged, *operands[count:], return_list=True)
        return [reshape(y, (n, dims(stacks[0])[1], *dims(y)[1:])) for y in results]

    return batch


def or_zeros(tangent: Variable | None, x: Variable) -> Variable:
    if tangent is not None:
        return tangent
    return full_like(x, 0) if is_tensor(x) else x.zeros_like()
