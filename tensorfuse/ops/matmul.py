"""The matrix product."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import Type
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import dims, dimshuffle
from tensorfuse.ops.constants import tensor_type, upcast
from tensorfuse.ops.elemwise import cast
from tensorfuse.ops.primitive import Dims, Primitive, Rewritten, Shapes
from tensorfuse.ops.reduce import reduce
from tensorfuse.ops.shape import for_each, reshape


@dataclass(frozen=True)
class MatMul(Primitive):
    """``a @ b`` for vectors and matrices, or for two stacks of matrices of rank 3. In a plan both have one dtype."""

    name = "matmul"
    bilinear = True

    def types(self, a: Variable, b: Variable) -> Type:
        if not ({a.ndim, b.ndim} <= {1, 2} or a.ndim == b.ndim == 3):
            raise TypeError(f"Expected vectors, matrices or two stacks of matrices; got ranks {a.ndim} and {b.ndim}.")
        pattern = a.broadcastable[:-1] + (b.broadcastable[-1:] if b.ndim > 1 else ())
        if a.ndim == 3:
            pattern = (pattern[0] or b.broadcastable[0], *pattern[1:])
        return tensor_type(upcast(a.dtype, b.dtype), pattern)

    def shape(self, s: Shapes, a: Variable, b: Variable) -> Dims:
        left, right = s.of(a), s.of(b)
        what = "Shape mismatch in a product: the columns of the first operand and the rows of the second"
        s.same(left[-1], right[-2 if b.ndim > 1 else 0], what)
        if a.ndim == 3:
            return s.same(left[0], right[0], "The batch sizes of a batched product"), left[1], right[2]
        return left[:-1] + right[1:]

    def compute(self, a: Array, b: Array) -> Array:
        dtype = np.promote_types(a.dtype, b.dtype)
        return np.matmul(np.asarray(a, dtype), np.asarray(b, dtype))

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        a, b = node.inputs
        if a.ndim == 1 and b.ndim == 1:
            return g * b, g * a
        if a.ndim == 1:
            return self(b, g), dimshuffle(a, (0, "x")) * dimshuffle(g, ("x", 0))
        if b.ndim == 1:
            return dimshuffle(g, (0, "x")) * dimshuffle(b, ("x", 0)), self(g, a)
        # A transposed operand gets a transposed product, so that the two transposes cancel.
        return (
            swap_last(self(b, swap_last(g))) if _is_swapped(a) else self(g, swap_last(b)),
            swap_last(self(swap_last(g), a)) if _is_swapped(b) else self(swap_last(a), g),
        )

    def decompose(self, a: Variable, b: Variable) -> Rewritten:
        if a.ndim == 1:
            product = self(dimshuffle(a, ("x", 0)), b)
            return dimshuffle(product, range(1, product.ndim))
        if b.ndim == 1:
            return dimshuffle(self(a, dimshuffle(b, (0, "x"))), (0,))
        if a.dtype == "float16":
            return cast(self(cast(a, "float32"), cast(b, "float32")), "float16")
        batch = range(a.ndim - 2)
        terms = dimshuffle(a, (*range(a.ndim), "x")) * dimshuffle(b, (*batch, "x", a.ndim - 2, a.ndim - 1))
        return reduce("sum", terms, [a.ndim - 1])

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        a, b = operands
        if node.inputs[0].ndim == 3:
            a, b = (for_each(x, m, n) for x, m in zip(operands, mapped, strict=True))
            return reshape(self(rows(a), rows(b)), (*dims(a)[:3], dims(b)[3]))
        if all(mapped):
            left = a if a.ndim == 3 else dimshuffle(a, (0, "x", 1))
            right = b if b.ndim == 3 else dimshuffle(b, (0, 1, "x"))
            return dimshuffle(self(left, right), (0, *[1] * (a.ndim == 3), *[2] * (b.ndim == 3)))
        if mapped[0]:
            return _each_times(a, b)
        product = _each_times(b if b.ndim == 2 else swap_last(b), swap_last(a) if a.ndim == 2 else a)
        return swap_last(product) if product.ndim == 3 else product


def swap_last(x: Variable) -> Variable:
    return dimshuffle(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _is_swapped(x: Variable) -> bool:
    return x.owner is not None and getattr(x.owner.op, "new_order", ())[-2:] == (x.ndim - 1, x.ndim - 2)


def rows(stack: Variable) -> Variable:
    """The first two axes as one: a stack of matrices as one tall matrix."""
    n, m, *rest = dims(stack)
    return reshape(stack, (n * m, *rest))


def _each_times(stack: Variable, fixed: Variable) -> Variable:
    if stack.ndim == 2:
        return MatMul()(stack, fixed)
    return reshape(MatMul()(rows(stack), fixed), (*dims(stack)[:2], *dims(fixed)[1:]))
