"""L'Ecuyer and Touzin's generator MRG31k3p, written in integer primitives so that it runs on any engine.

A stream's state is a row of six int32: the last three values, newest first, of each of two recurrences. Element ``i``
of a draw comes from stream ``i % streams``, so one step of all streams gives a run of neighbouring elements.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle, with_pattern
from tensorfuse.ops.constants import constant, tensor_type
from tensorfuse.ops.control import Carry, OpenLoop
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import SliceUpdate, concat, slice_axis
from tensorfuse.ops.primitive import Primitive, Rewritten
from tensorfuse.ops.shape import iota, reshape

M1, M2 = 2**31 - 1, 2**31 - 21069
# Each recurrence's weights for its last three values.
_RECURRENCES = ((0, 2**22, 129), M1), ((2**15, 0, 2**15 + 1), M2)
# The narrow ones lie just below a power of two, so that rounding never gives 1.
_SCALES = {"float16": 3.0458e-05, "float32": 4.6566126e-10, "float64": 2.0**-31}


@dataclass(frozen=True)
class MRGUniform(Primitive):
    """Operands: the states and a count n. Results: the new states, of the same shape, and n values in (0, 1).

    With a third operand, only that many of the n are really drawn and the others are arbitrary. That number may
    depend on data without making any shape do so.
    """

    name = "mrg_uniform"
    surface = True
    dtype: str

    def types(self, state: Variable, *counts: Variable) -> Any:
        if self.dtype not in _SCALES:
            raise TypeError(f"Uniform and normal draws are float16, float32 or float64; got dtype={self.dtype!r}.")
        return [state.type, tensor_type(self.dtype, (False,))]

    def compute(self, state: Any, n: Any, wanted: Any = None) -> Any:
        if not 0 <= n <= M1:
            raise ValueError(f"The size of a draw must be between 0 and 2**31 - 1 elements; got {n}.")
        wanted = int(n if wanted is None else wanted)
        state, bits = state.astype("int64"), np.ones(int(n), "int64")
        for start in range(0, wanted, len(state)):
            rows = state[: wanted - start]
            for part, (weights, modulus) in zip((rows[:, :3], rows[:, 3:]), _RECURRENCES, strict=True):
                part[:] = np.column_stack([part @ weights % modulus, part[:, :2]])
            bits[start : start + len(rows)] = (rows[:, 0] - rows[:, 3] - 1) % M1 + 1
        scale = np.asarray(_SCALES[self.dtype], self.dtype)
        if self.dtype == "float16":
            return [state, (bits % 2**15 + 1).astype("float32") * scale]
        return [state, bits.astype(self.dtype) * scale]

    def decompose(self, state: Variable, n: Variable, wanted: Variable | None = None) -> Rewritten:
        width = E.maximum(E.minimum(n, dims(state)[0]), 1)  # a small draw leaves most streams alone
        rounds = E.maximum((n + width - 1) // width, 1)
        used = slice_axis(state, 0, 0, width)
        columns = [with_pattern(cast(dimshuffle(slice_axis(used, 1, i, 1), [0]), "int64"), [False]) for i in range(6)]
        if wanted is None:
            columns, values = self._all(columns, rounds, iota(width) < n - (rounds - 1) * width)
        else:
            columns, values = self._some(columns, rounds, wanted - iota(width), width)
        rows = concat([dimshuffle(cast(column, "int32"), (0, "x")) for column in columns], 1)
        new = SliceUpdate((0,), (1,), "set")(state, rows, as_size(0), as_size(width))
        return [new, slice_axis(reshape(values, [rounds * width]), 0, 0, n)]

    def _all(self, columns: list[Variable], rounds: Variable, in_last: Variable) -> tuple[list[Variable], Variable]:
        """Every stream takes every step. One older value is kept, to undo the last step where it was not needed."""
        firsts = [*columns[:3], columns[2], *columns[3:], columns[5]]
        old = [column.type() for column in firsts]
        x, y = _step(*old[:3], *old[4:7])
        carries = list(map(Carry, firsts, old, [x, *old[:3], y, *old[4:7]]))
        *last, values = OpenLoop(rounds, carries, [], [self._value(x, y)]).close()
        return [E.switch(in_last, last[i], last[i + 1]) for i in (0, 1, 2, 4, 5, 6)], values

    def _some(
        self, columns: list[Variable], rounds: Variable, left: Variable, width: Variable
    ) -> tuple[list[Variable], Variable]:
        """A stream stops once ``left``, the count of values still wanted from its place on, has run out."""
        old, remaining = [column.type() for column in columns], left.type()
        x, y = _step(*old)
        new = [E.switch(remaining > 0, a, b) for a, b in zip([x, *old[:2], y, *old[3:5]], old, strict=True)]
        carries = [*map(Carry, columns, old, new), Carry(left, remaining, remaining - width)]
        *last, _, values = OpenLoop(rounds, carries, [], [self._value(x, y)]).close()
        return last, values

    def _value(self, x: Variable, y: Variable) -> Variable:
        gap = cast(x - y, "int32")
        bits = gap + cast(gap <= 0, "int32") * M1  # a select on a random mask is several times slower in NumPy
        scale = constant(_SCALES[self.dtype], self.dtype)
        if self.dtype == "float16":
            return cast(cast(bits % 2**15 + 1, "float32") * scale, "float16")
        return cast(bits, self.dtype) * scale

    def sizes(self, node: Apply) -> Sequence[int]:
        return (1,)

    def differentiable(self, node: Apply) -> Sequence[int]:
        return ()


def _step(x1: Variable, x2: Variable, x3: Variable, y1: Variable, y2: Variable, y3: Variable) -> list[Variable]:
    # Subtracting M1 keeps the sum within 2**53, above which MXNet's integer division is wrong.
    sums = (x2 - M1) * 2**22 + x3 * 129, (y1 + y3) * 2**15 + y3
    # NumPy vectorises division by a scalar, but not the remainder.
    return [total - total // modulus * modulus for total, modulus in zip(sums, (M1, M2), strict=True)]


def jump(states: Any, steps: int) -> np.ndarray:
    """The states, rows of six, after that many steps."""
    states = np.asarray(states, "uint64")
    halves = [
        states[..., 3 * i : 3 * i + 3] @ _transition(i, steps).T % np.uint64(modulus)
        for i, (_, modulus) in enumerate(_RECURRENCES)
    ]
    return np.concatenate(halves, -1).astype("int32")


def substreams(state: Any, count: int) -> np.ndarray:
    """``count`` states, the first being ``state`` and each 2**72 steps after the one before."""
    states = np.array([state], "int32")
    while len(states) < count:
        states = np.concatenate([states, jump(states[: count - len(states)], len(states) * 2**72)])
    return states


@lru_cache(maxsize=1024)
def _transition(which: int, steps: int) -> np.ndarray:
    """A recurrence's matrix to that power. Three products of its entries, which are below 2**31, fit in uint64."""
    weights, modulus = _RECURRENCES[which]
    if steps == 0:
        return np.eye(3, dtype="uint64")
    if steps == 1:
        return np.array([weights, (1, 0, 0), (0, 1, 0)], "uint64")
    part = 1 if steps % 2 else steps // 2
    return _transition(which, part) @ _transition(which, steps - part) % np.uint64(modulus)
