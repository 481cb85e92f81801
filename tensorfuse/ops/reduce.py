"""Reductions and running totals."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import BFLOAT16, Type
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import dims, dimshuffle, restore_axes, with_pattern
from tensorfuse.ops.constants import constant, tensor_type, upcast
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import concat, slice_axis
from tensorfuse.ops.primitive import PRIMITIVES, Dims, Primitive, Rewritten, SameShape, Shapes
from tensorfuse.ops.shape import Flip, broadcast, full_like, iota
from tensorfuse.ops.traits import Trait

REDUCTIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "all": np.logical_and,
    "any": np.logical_or,
}
WIDE = {"float16": "float32", "float32": "float64", "complex64": "complex128"}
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

    def __str__(self) -> str:
        return f"{self.kind}{{axes={self.axes}}}"

    def make_node(self, *inputs: Any) -> Apply:
        if BFLOAT16 not in (self.dtype, self.acc_dtype):
            return super().make_node(*inputs)
        wide = replace(self, dtype=upcast(self.dtype, "float32"), acc_dtype=upcast(self.acc_dtype, "float32"))
        return cast(wide(*inputs), self.dtype).owner

    def types(self, x: Variable) -> Type:
        return tensor_type(self.dtype, tuple(b for axis, b in enumerate(x.broadcastable) if axis not in self.axes))

    def shape(self, s: Shapes, x: Variable) -> Dims:
        if self.kind in ("max", "min"):
            for axis in self.axes:
                s.require(s.of(x)[axis] > 0, _EMPTY)
        return tuple(n for axis, n in enumerate(s.of(x)) if axis not in self.axes)

    def compute(self, x: Array) -> Array:
        # Along any axis but the last, NumPy adds one term at a time, and a narrow total drifts.
        wide = WIDE.get(self.acc_dtype, self.acc_dtype) if self.kind == "sum" else self.acc_dtype
        return REDUCTIONS[self.kind].reduce(x, self.axes, wide)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        (x,) = node.inputs
        g = restore_axes(g, self.axes)
        if self.kind == "sum":
            return [broadcast(g, dims(x))]
        if self.kind == "prod":
            wide = cast(x, upcast(x.dtype, self.acc_dtype))
            return [cast(g * product_of_others(wide, self.axes), upcast(g.dtype, x.dtype))]
        return [E.switch(E.eq(x, restore_axes(node.out, self.axes)), g, 0)]  # every tied element gets all of it

    def decompose(self, x: Variable) -> Rewritten:
        if self.kind in ("all", "any"):
            hits = reduce("sum", cast(x if self.kind == "any" else ~x, "int64"), self.axes)
            return hits > 0 if self.kind == "any" else E.eq(hits, 0)
        return self(cast(x, self.acc_dtype)) if x.dtype != self.acc_dtype else None

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        return replace(self, axes=tuple(axis + 1 for axis in self.axes))(*operands)

    def jvp(self, node: Apply, tangents: Sequence[Variable | None]) -> Sequence[Variable] | None:
        """As in Theano, the first of several equal extremes counts."""
        (x,), (tangent,) = node.inputs, tangents
        if self.kind not in ("max", "min") or tangent is None:
            return None
        for axis in reversed(self.axes):
            first = restore_axes(ArgMax(axis)(x if self.kind == "max" else -x), [axis])
            positions = dimshuffle(iota(dims(x)[axis]), [0 if i == axis else "x" for i in range(x.ndim)])
            tangent = reduce("sum", E.switch(E.eq(positions, first), tangent, 0), [axis])
            x = reduce(self.kind, x, [axis])
        return [tangent]


def product_of_others(x: Variable, axes: Sequence[int]) -> Variable:
    """Without division, so that it and its derivatives are right where ``x`` has zeros."""
    result, factors = None, x
    for axis in axes:
        one = broadcast(cast(1, x.dtype), [1 if i == axis else n for i, n in enumerate(dims(x))])

        def before(y: Variable, one: Variable = one, axis: int = axis) -> Variable:
            return slice_axis(Cumulative("cumprod", axis)(concat([one, y], axis)), axis, 0, dims(y)[axis])

        flip = Flip((axis,))
        others = with_pattern(before(x) * flip(before(flip(x))), x.broadcastable)
        result = others if result is None else result * others
        x = reduce("prod", x, [axis], keepdims=True)
    if result is None:
        return full_like(x, 1)
    # The part before or after an element may overflow or vanish where the whole does not.
    return E.switch(_is_ordinary(x) & ~_is_ordinary(result), x / factors, result)


def _is_ordinary(x: Variable) -> Variable:
    return (abs(x) > 0) & ~E.isinf(abs(x))


@dataclass(frozen=True)
class Peak(Primitive):
    """What exponents are lowered by, which changes no result: the maximum over ``axes``, or -inf of no elements."""

    name = "peak"
    surface = True
    axes: tuple[int, ...]

    def types(self, x: Variable) -> Type:
        return tensor_type(x.dtype, tuple(flag or axis in self.axes for axis, flag in enumerate(x.broadcastable)))

    def compute(self, x: Array) -> Array:
        return x.max(self.axes, keepdims=True, initial=-np.inf)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return ()

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        return Peak(tuple(axis + 1 for axis in self.axes))(*operands)

    def speculate(self, s: Shapes, x: Variable) -> Variable:
        return reduce("max", x, self.axes, keepdims=True)

    def decompose(self, x: Variable) -> Variable:
        for axis in self.axes:
            floor = broadcast(constant(-np.inf, x.dtype), [1 if i == axis else n for i, n in enumerate(dims(x))])
            x = reduce("max", concat([x, floor], axis), [axis], keepdims=True)
        return x


@dataclass(frozen=True)
class ArgMax(Primitive):
    """The first position of the maximum along one axis; a NaN counts as the maximum."""

    name = "argmax"
    traits = Trait.ORDERS
    axis: int

    def types(self, x: Variable) -> Type:
        return tensor_type("int64", x.broadcastable[: self.axis] + x.broadcastable[self.axis + 1 :])

    def shape(self, s: Shapes, x: Variable) -> Dims:
        s.require(s.of(x)[self.axis] > 0, _EMPTY)
        return s.of(x)[: self.axis] + s.of(x)[self.axis + 1 :]

    def compute(self, x: Array) -> Array:
        return np.argmax(x, self.axis)

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        return replace(self, axis=self.axis + 1)(*operands)


@dataclass(frozen=True)
class Cumulative(SameShape):
    """``cumsum`` or ``cumprod`` along one axis, in the operand's dtype."""

    kind: str
    axis: int

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.kind

    @property
    def linear(self) -> Sequence[int] | None:  # type: ignore[override]
        return (0,) if self.kind == "cumsum" else None

    def compute(self, x: Array) -> Array:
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

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        return replace(self, axis=self.axis + 1)(*operands)


PRIMITIVES.update(reduce=Reduce, cumulative=Cumulative)


def reduce(kind: str, x: Variable, axes: Iterable[int] | None = None, keepdims: bool = False) -> Variable:
    """A reduction in ``x``'s own dtype; over every axis by default."""
    axes = tuple(range(x.ndim) if axes is None else sorted(axes))
    if not axes:
        return x
    wide = "float32" if x.dtype == "float16" and kind in ("sum", "prod") else x.dtype
    result: Variable = Reduce(kind, axes, x.dtype, wide)(x)
    return restore_axes(result, axes) if keepdims else result


def sum_like(g: Variable, x: Variable) -> Variable:
    """Undo the broadcasting of ``x`` to ``g``'s shape."""
    if not x.type.ndim:
        return reduce("sum", g)
    stretched = [axis for axis, flag in enumerate(x.type.broadcastable) if flag and not g.type.broadcastable[axis]]
    return reduce("sum", g, stretched, keepdims=True)
