"""Reductions, running totals, softmax and ordering."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import slice_axis, take_along_last
from tensorfuse.ops.primitive import PRIMITIVES, Dims, Primitive, Shapes
from tensorfuse.ops.shape import Flip, broadcast, concat, dims, dimshuffle, full_like, with_pattern
from tensorfuse.ops.traits import Trait

REDUCTIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "all": np.logical_and,
    "any": np.logical_or,
}
_EMPTY = "A maximum or minimum needs at least one element along each axis that it reduces"


@dataclass(frozen=True)
class Reduce(Primitive):
    """Reduce the sorted ``axes`` away, accumulating in ``acc_dtype``. max and min pass NaN on.

    In a plan ``axes`` is not empty and ``dtype`` is ``acc_dtype``; only a sum's or product's operand may be narrower.
    """

    kind: str
    axes: tuple[int, ...]
    dtype: str
    acc_dtype: str

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.kind

    @property
    def linear(self) -> Any:  # type: ignore[override]
        return (0,) if self.kind == "sum" else None

    @property
    def traits(self) -> Trait:  # type: ignore[override]
        return Trait.ORDERS | Trait.COPIES if self.kind in ("max", "min") else Trait.NONE

    axis = property(lambda self: self.axes)  # Theano's name

    def __str__(self) -> str:
        return f"{self.kind}{{axes={self.axes}}}"

    def types(self, x: Variable) -> Any:
        return tensor_type(self.dtype, tuple(b for axis, b in enumerate(x.broadcastable) if axis not in self.axes))

    def shape(self, s: Shapes, x: Variable) -> Dims:
        if self.kind in ("max", "min"):
            for axis in self.axes:
                s.require(s.of(x)[axis] > 0, _EMPTY)
        return tuple(n for axis, n in enumerate(s.of(x)) if axis not in self.axes)

    def compute(self, x: Any) -> Any:
        return REDUCTIONS[self.kind].reduce(x, self.axes, self.acc_dtype)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        (x,) = node.inputs
        g = restore_axes(g, self.axes)
        if self.kind == "sum":
            return [broadcast(g, dims(x))]
        if self.kind == "prod":
            return [g * _product_of_others(x, self.axes)]
        return [E.switch(E.eq(x, restore_axes(node.out, self.axes)), g, 0)]  # every tied element gets all of it

    def decompose(self, x: Variable) -> Any:
        if self.kind in ("all", "any"):
            hits = reduce("sum", cast(x if self.kind == "any" else ~x, "int64"), self.axes)
            return hits > 0 if self.kind == "any" else E.eq(hits, 0)
        return self(cast(x, self.acc_dtype)) if x.dtype != self.acc_dtype else None


def _product_of_others(x: Variable, axes: Sequence[int]) -> Variable:
    """Without division, so that it and its derivatives are right where ``x`` has zeros."""
    result = None
    for axis in axes:
        one = broadcast(cast(1, x.dtype), [1 if i == axis else n for i, n in enumerate(dims(x))])

        def before(y: Variable, one: Variable = one, axis: int = axis) -> Variable:
            return slice_axis(Cumulative("cumprod", axis)(concat([one, y], axis)), axis, 0, dims(y)[axis])

        flip = Flip((axis,))
        others = with_pattern(before(x) * flip(before(flip(x))), x.broadcastable)
        result = others if result is None else result * others
        x = reduce("prod", x, [axis], keepdims=True)
    return full_like(x, 1) if result is None else result


@dataclass(frozen=True)
class ArgMax(Primitive):
    """The first position of the maximum along one axis; a NaN counts as the maximum."""

    name = "argmax"
    traits = Trait.ORDERS
    axis: int

    def types(self, x: Variable) -> Any:
        return tensor_type("int64", x.broadcastable[: self.axis] + x.broadcastable[self.axis + 1 :])

    def shape(self, s: Shapes, x: Variable) -> Dims:
        s.require(s.of(x)[self.axis] > 0, _EMPTY)
        return s.of(x)[: self.axis] + s.of(x)[self.axis + 1 :]

    def compute(self, x: Any) -> Any:
        return np.argmax(x, self.axis)


class _SameShape(Primitive):
    def types(self, x: Variable) -> Any:
        return x.type

    def shape(self, s: Shapes, x: Variable) -> Dims:
        return s.of(x)


@dataclass(frozen=True)
class Cumulative(_SameShape):
    """``cumsum`` or ``cumprod`` along one axis, in the operand's dtype."""

    kind: str
    axis: int

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.kind

    def compute(self, x: Any) -> Any:
        return REDUCTIONS[self.kind[3:]].accumulate(x, self.axis, x.dtype)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        flip, total = Flip((self.axis,)), Cumulative("cumsum", self.axis)
        if self.kind == "cumsum":
            return [flip(total(flip(g)))]
        # Dividing by x is wrong at zeros. Set the first three aside and multiply them back in as plain factors:
        # any product that holds a fourth is zero, and so are its first three derivatives.
        (x,) = node.inputs
        zero = E.eq(x, 0)
        seen = total(cast(zero, "int64"))
        rest = E.switch(zero, 1, x)
        base = g * self(rest) * (seen <= 3)
        marks = [zero & E.eq(seen, k) for k in (1, 2, 3)]
        factors = [
            E.switch(seen >= k, reduce("sum", E.switch(mark, x, 0), [self.axis], keepdims=True), 1)
            for k, mark in zip((1, 2, 3), marks, strict=True)
        ]
        result = E.switch(zero, 0, flip(total(flip(E.mul(base, *factors)))) / rest)
        for k, mark in enumerate(marks):
            result = E.switch(mark, flip(total(flip(E.mul(base, *factors[:k], *factors[k + 1 :])))), result)
        return [result]


PRIMITIVES.update(reduce=Reduce, cumulative=Cumulative)


@dataclass(frozen=True)
class Softmax(_SameShape):
    """Over the last axis of a float array."""

    name = "softmax"

    def compute(self, x: Any) -> Any:
        e = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
        return e / e.sum(-1, keepdims=True)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        weighted = g * node.out
        return [weighted - node.out * _over_last("sum", weighted)]

    def decompose(self, x: Variable) -> Any:
        e = E.exp(x - _over_last("max", x))
        return e / _over_last("sum", e)


@dataclass(frozen=True)
class LogSoftmax(_SameShape):
    """Over the last axis of a float array."""

    name = "log_softmax"

    def compute(self, x: Any) -> Any:
        shifted = x - x.max(-1, keepdims=True, initial=-np.inf)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [g - E.exp(node.out) * _over_last("sum", g)]

    def decompose(self, x: Variable) -> Any:
        shifted = x - _over_last("max", x)
        return shifted - E.log(_over_last("sum", E.exp(shifted)))


@dataclass(frozen=True)
class ArgSort(_SameShape):
    """A stable order of the last axis, with NaN last."""

    name = "argsort"
    traits = Trait.ORDERS

    def types(self, x: Variable) -> Any:
        return tensor_type("int64", x.broadcastable)

    def compute(self, x: Any) -> Any:
        return np.argsort(x, -1, kind="stable")


@dataclass(frozen=True)
class Sort(_SameShape):
    """Along the last axis, with NaN last."""

    name = "sort"
    traits = Trait.ORDERS | Trait.COPIES

    def compute(self, x: Any) -> Any:
        return np.sort(x, -1)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [take_along_last(g, ArgSort()(ArgSort()(node.inputs[0])))]

    def decompose(self, x: Variable) -> Any:
        return take_along_last(x, ArgSort()(x))


def reduce(kind: str, x: Variable, axes: Iterable[int] | None = None, keepdims: bool = False) -> Variable:
    """A reduction in ``x``'s own dtype; over every axis by default."""
    axes = tuple(range(x.ndim) if axes is None else sorted(axes))
    if not axes:
        return x
    wide = "float32" if x.dtype == "float16" and kind in ("sum", "prod") else x.dtype
    result: Variable = Reduce(kind, axes, x.dtype, wide)(x)
    return restore_axes(result, axes) if keepdims else result


def restore_axes(x: Variable, axes: Sequence[int]) -> Variable:
    """Put broadcastable axes back where a reduction took ``axes`` away."""
    kept = iter(range(x.ndim))
    return dimshuffle(x, ["x" if axis in axes else next(kept) for axis in range(x.ndim + len(axes))])


def sum_like(g: Variable, x: Variable) -> Variable:
    """Undo the broadcasting of ``x`` to ``g``'s shape."""
    if not x.type.ndim:
        return reduce("sum", g)
    stretched = [axis for axis, flag in enumerate(x.type.broadcastable) if flag and not g.type.broadcastable[axis]]
    return reduce("sum", g, stretched, keepdims=True)


def _over_last(kind: str, x: Variable) -> Variable:
    return reduce(kind, x, [x.ndim - 1], keepdims=True)
