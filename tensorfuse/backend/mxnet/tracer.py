"""Array operations on symbols of any rank. Most of MXNet's kernels stop at five or six axes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from math import prod
from typing import Any

import numpy as np

from tensorfuse.backend.mxnet.runtime import HELD_AS
from tensorfuse.backend.mxnet.symbols import Builder, Node, Shape, Symbol
from tensorfuse.backend.tracing import Tracer
from tensorfuse.graph.variable import Apply, Constant, Variable

MAX_RANK = 5
LARGE = 2**14  # elements; from here on a faster kernel is worth more ops
_LONG_ROW = 16  # elements, which ``take`` copies at once. Most other kernels work out the place of each one.

#: For each binary op: the kernels for equal shapes, for broadcasting, and for a number on the right and on the left.
_BINARY = {
    "add": ("elemwise_add", "broadcast_add", "_plus_scalar", "_plus_scalar"),
    "sub": ("elemwise_sub", "broadcast_sub", "_minus_scalar", "_rminus_scalar"),
    "mul": ("elemwise_mul", "broadcast_mul", "_mul_scalar", "_mul_scalar"),
    "div": ("elemwise_div", "broadcast_div", "_div_scalar", "_rdiv_scalar"),
    "mod": ("_mod", "broadcast_mod", None, None),
    "pow": ("_power", "broadcast_power", "_power_scalar", "_rpower_scalar"),
    "maximum": ("_maximum", "broadcast_maximum", "_maximum_scalar", "_maximum_scalar"),
    "minimum": ("_minimum", "broadcast_minimum", "_minimum_scalar", "_minimum_scalar"),
    "lt": ("_lesser", "broadcast_lesser", "_lesser_scalar", "_greater_scalar"),
    "le": ("_lesser_equal", "broadcast_lesser_equal", "_lesser_equal_scalar", "_greater_equal_scalar"),
    "gt": ("_greater", "broadcast_greater", "_greater_scalar", "_lesser_scalar"),
    "ge": ("_greater_equal", "broadcast_greater_equal", "_greater_equal_scalar", "_lesser_equal_scalar"),
    "eq": ("_equal", "broadcast_equal", "_equal_scalar", "_equal_scalar"),
    "neq": ("_not_equal", "broadcast_not_equal", "_not_equal_scalar", "_not_equal_scalar"),
    "arctan2": ("_npi_arctan2", "_npi_arctan2", None, None),
    **{kind: (f"_npi_bitwise_{kind}",) * 2 + (None, None) for kind in ("and", "or", "xor")},
}


def with_axis(shape: Sequence[int], axis: int, n: int) -> Shape:
    return (*shape[:axis], n, *shape[axis + 1 :])


def _has_long_rows(shape: Shape, axis: int) -> bool:
    return prod(shape) >= LARGE and prod(shape[axis + 1 :]) >= _LONG_ROW


def _is_stretched_twice(x: Symbol, whole: Symbol) -> bool:
    """As a value for each channel is. The kernel for that takes three times as long as a copy and a plain one."""
    if len(x.shape) != len(whole.shape) or any(m > n for m, n in zip(x.shape, whole.shape, strict=True)):
        return False
    runs = groupby(m == n for m, n in zip(x.shape, whole.shape, strict=True) if n > 1)
    return whole.size >= LARGE and len(list(runs)) > 2


def _is_read_exactly(x: Symbol) -> bool:
    """Whether the number survives as text in a symbol."""
    if x.number is None or x.size > 1 or not x.dtype.startswith("float"):
        return False
    return bool(x.dtype == "float32" and 1e-30 < abs(x.number) < 1e30 or x.number in range(-1024, 1025))


class MXNetTracer(Tracer, Builder):
    def __init__(self, lowerings: Mapping[str, Callable[..., Any]], shapes: Mapping[Variable, Shape]) -> None:
        Builder.__init__(self)
        self.lowerings, self.shapes = lowerings, shapes
        self.convolutions: list[Node] = []

    def constant(self, x: Constant) -> Symbol:
        return self.array(x.data)

    def lower(self, node: Apply, operands: list[Any]) -> Any:
        shapes = [self.shapes[x] for x in node.outputs]
        if not any(map(prod, shapes)):
            return [self.input(shape, x.dtype) for x, shape in zip(node.outputs, shapes, strict=True)]
        results = super().lower(node, operands)
        return list(map(self.view, results if isinstance(results, list) else [results], shapes))

    def held(self, x: Symbol, dtype: str) -> Symbol:
        """In the dtype that an array of ours has between calls."""
        return self.cast(x, HELD_AS[dtype])

    def cast(self, x: Symbol, dtype: str) -> Symbol:
        if x.dtype == dtype or x.node is None:
            return x
        if x.size == 1 and x.number in (0, 1):
            return self.array(np.full(x.shape, x.number, dtype))
        return self.apply("Cast", [x], dtype=dtype)

    def alike(self, operands: Sequence[Symbol]) -> list[Symbol]:
        """Booleans may have come in several dtypes. The largest operand's is kept."""
        dtype = max(operands, key=lambda x: x.size).dtype
        return [self.cast(x, dtype) for x in operands]

    # Moving values.

    def view(self, x: Symbol, shape: Sequence[int]) -> Symbol:
        shape = tuple(shape) or (1,)
        if x.shape == shape or x.node is None:
            return x
        if x.node in self.constants and x.size == 1:
            return self.array(self.constants[x.node].reshape(shape))
        x = x.made_by("Reshape") or x.made_by("_np_reshape") or x
        if x.shape != shape and len(shape) > MAX_RANK:  # the classic op would ask oneDNN, which refuses
            return self.apply("_np_reshape", [x], shape, newshape=shape)
        return x if x.shape == shape else self.apply("Reshape", [x], shape, shape=shape)

    def along(self, x: Symbol, axis: int, change: Callable[[Symbol, int], Symbol]) -> Symbol:
        """``change(x, axis)``, which alters only that axis; on a view of three axes if ``x`` has too many."""
        if len(x.shape) <= MAX_RANK:
            return change(x, axis)
        y = change(self.view(x, (prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :]))), 1)
        return self.view(y, with_axis(x.shape, axis, y.shape[1]))

    def transpose(self, x: Symbol, order: Sequence[int]) -> Symbol:
        shape = [x.shape[axis] for axis in order]
        long = [axis for axis, n in enumerate(x.shape) if n > 1]
        places = [long.index(axis) for axis in order if axis in long]
        # Axes that stay neighbours move as one.
        runs = [[place for _, place in run] for _, run in groupby(enumerate(places), lambda pair: pair[1] - pair[0])]
        if len(runs) < 2:
            return self.view(x, shape)
        sizes = [prod(x.shape[long[place]] for place in run) for run in sorted(runs)]
        moves = [sorted(runs).index(run) for run in runs]
        x = self.view(x, sizes)
        if len(moves) > MAX_RANK:
            return self.view(self._axis_by_axis(x, moves), shape)
        if len(moves) == 2 and (source := x.made_by("transpose")) and len(source.shape) == 2:
            return self.view(source, shape)
        return self.view(self.apply("transpose", [x], [sizes[axis] for axis in moves], axes=tuple(moves)), shape)

    def _axis_by_axis(self, x: Symbol, order: list[int]) -> Symbol:
        now = list(range(len(order)))
        for place, axis in enumerate(order):
            at, sizes = now.index(axis), list(x.shape)
            blocks = prod(sizes[:place]), prod(sizes[place:at]), sizes[at], prod(sizes[at + 1 :])
            now.insert(place, now.pop(at))
            sizes.insert(place, sizes.pop(at))
            x = self.view(self.transpose(self.view(x, blocks), (0, 2, 1, 3)), sizes)
        return x

    def broadcast(self, x: Symbol, shape: Sequence[int]) -> Symbol:
        shape = tuple(shape)
        if x.size == prod(shape):
            return self.view(x, shape)
        if x.number == 0 and not np.signbit(x.number):
            return replace(self.apply("_zeros", [], shape, shape=shape, dtype=x.dtype), number=0)
        source = x.shape if x.size > 1 else (1,) * len(shape)
        axis = next(axis for axis, n in enumerate(shape) if source[axis] != n)
        if x.size > 1 and _has_long_rows(shape, axis):
            rows = self.broadcast(x, with_axis(shape, axis, 1))
            return self._in_order(rows, axis, np.zeros(shape[axis], "int64"))
        if len(shape) <= MAX_RANK:
            return self.apply("broadcast_to", [self.view(x, source)], shape, shape=shape)
        x = self.view(x, source)
        for axis, n in enumerate(shape):
            x = self.along(x, axis, lambda y, at, n=n: self.broadcast(y, with_axis(y.shape, at, n)))  # type: ignore[misc]
        return x

    def slice(self, x: Symbol, axis: int, start: int, length: int, step: int = 1) -> Symbol:
        def cut(y: Symbol, at: int) -> Symbol:
            bounds = {"begin": start, "end": start + (length - 1) * step + 1, "step": step}
            key = {name: (*[None] * at, value) for name, value in bounds.items()}
            return self.apply("slice", [y], with_axis(y.shape, at, length), **key)

        return x if length == x.shape[axis] else self.along(x, axis, cut)

    def take(self, x: Symbol, positions: Symbol, axis: int = 0) -> Symbol:
        """Positions out of range are clipped."""
        shape = (*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :])
        if not x.size:  # a check has failed, or this is in a branch that is not taken
            return self.broadcast(self.number(0, x.dtype), shape)
        if axis and len(shape) > MAX_RANK:
            return self.along(x, axis, lambda y, at: self.take(y, positions, at))
        return self.apply("take", [x, positions], shape, axis=axis, mode="clip")

    def _in_order(self, x: Symbol, axis: int, positions: np.ndarray) -> Symbol:
        """As ``take``, which is fast only along the first axis."""
        count = prod(x.shape[: axis + 1])
        rows = np.add.outer(np.arange(0, count, x.shape[axis]), positions).ravel()
        taken = self.take(self.view(x, (count, x.size // count)), self.array(rows))
        return self.view(taken, with_axis(x.shape, axis, len(positions)))

    def flip(self, x: Symbol, axis: int) -> Symbol:
        if _has_long_rows(x.shape, axis):
            return self._in_order(x, axis, np.arange(x.shape[axis])[::-1])
        return self.along(x, axis, lambda y, at: self.apply("reverse", [y], axis=at))

    def concat(self, parts: Sequence[Symbol], axis: int) -> Symbol:
        parts = self.alike([part for part in parts if part.size])
        if len(parts) == 1:
            return parts[0]
        shape = with_axis(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        if len(shape) > MAX_RANK:
            count = prod(shape[:axis])
            return self.view(self.concat([self.view(x, (count, x.size // count)) for x in parts], 1), shape)
        return self.apply("Concat", parts, shape, dim=axis, num_args=len(parts))

    def iota(self, n: int) -> Symbol:
        return self.apply("_arange", [], (n,), start=0, stop=n, dtype="int64")

    def as_axis(self, x: Symbol, axis: int, rank: int) -> Symbol:
        return self.view(x, with_axis((1,) * rank, axis, x.size))

    # Arithmetic. Operands have one rank, or a single element.

    def _stretched(self, operands: Sequence[Symbol]) -> tuple[list[Symbol], Shape]:
        """The operands in few enough axes to be broadcast together, and the shape that the result then has."""
        rank = max(len(x.shape) for x in operands)
        shapes = [x.shape if len(x.shape) == rank else (1,) * rank for x in operands]
        whole = tuple(map(max, zip(*shapes, strict=True)))
        if rank > MAX_RANK:
            columns = [column for column in zip(*shapes, strict=True) if max(column) > 1]
            runs = [list(run) for _, run in groupby(columns, lambda column: [n > 1 for n in column])]
            if len(runs) > MAX_RANK:
                return [self.view(self.broadcast(x, whole), (prod(whole),)) for x in operands], whole
            shapes = [tuple(prod(column[i] for column in run) for run in runs) for i in range(len(operands))]
        return list(map(self.view, operands, shapes)), whole

    def _elementwise(self, op: str, operands: Sequence[Symbol]) -> Symbol:
        operands, whole = self._stretched(operands)
        shape = tuple(map(max, zip(*(x.shape for x in operands), strict=True)))
        return self.view(self.output(self.node(op, operands), 0, shape, operands[-1].dtype), whole)

    def binary(self, kind: str, a: Any, b: Any) -> Symbol:
        """Either operand may be a Python number. A comparison's result has the operands' dtype."""
        a = a if isinstance(a, Symbol) else self.number(a, b.dtype)
        b = b if isinstance(b, Symbol) else self.number(b, a.dtype)
        a, b = self.alike([a, b])
        same, stretching, *with_number = _BINARY[kind]
        for op, x, y in zip(with_number, (a, b), (b, a), strict=True):
            if op and _is_read_exactly(y):
                return self.apply(op, [x], scalar=float(y.number), is_int=False)
        if _is_stretched_twice(a, b) or _is_stretched_twice(b, a):
            whole = max(a, b, key=lambda x: x.size).shape
            a, b = self.broadcast(a, whole), self.broadcast(b, whole)
        return self.apply(same, [a, b]) if a.shape == b.shape else self._elementwise(stretching, [a, b])

    def where(self, condition: Symbol, a: Any, b: Any) -> Symbol:
        a = a if isinstance(a, Symbol) else self.number(a, b.dtype)
        b = b if isinstance(b, Symbol) else self.number(b, a.dtype)
        operands, whole = self._stretched([condition, *self.alike([a, b])])
        shape = tuple(map(max, zip(*(x.shape for x in operands), strict=True)))
        # Copies cost less than the kernel that broadcasts.
        return self.view(self._elementwise("where", [self.broadcast(x, shape) for x in operands]), whole)

    def reduce(self, kind: str, x: Symbol, axes: Sequence[int]) -> Symbol:
        """The reduced axes stay, with a length of 1."""
        if len(x.shape) > MAX_RANK:
            for axis in axes:
                x = self.along(x, axis, lambda y, at: self.reduce(kind, y, [at]))
            return x
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
        return x if shape == x.shape else self.apply(kind, [x], shape, axis=tuple(axes), keepdims=True)
