"""The code of small linear systems, with a system of the stack in each lane."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorfuse.codegen.builder import Builder, Value
from tensorfuse.codegen.kernels.frames import Given

#: The most equations, and the most right-hand sides.
SMALL = 12


class EliminationKernel(NamedTuple):
    """Gauss's method with row exchanges. It clears a flag if a pivot is so small that rounding may have decided it.

    Its arguments: a, b and the result, all dense; the flag; the counts of systems, equations and right-hand sides.
    """

    dtype: str
    lanes: int

    def write(self, code: Builder, given: Given) -> None:
        dtype, lanes = self
        a, b, result, flag = (given.buffer() for _ in range(4))
        count, n, m = (given.number() for _ in range(3))
        width, memory = n + m, code.alloc(dtype, 2 * SMALL * SMALL * lanes)

        def at(row: Value, column: Value | int) -> Value:
            return memory.at((row * width + column) * lanes, dtype)

        def get(row: Value, column: Value | int) -> Value:
            return at(row, column).load(dtype, lanes)

        with code.loop(given.start, given.stop) as unit:
            first = (unit.index * lanes).intrinsic("smin", count - lanes)
            largest = code.constant(0, dtype, lanes)
            with code.loop(0, n, [largest]) as i:
                with code.loop(0, n, i.carried) as j:
                    at(i.index, j.index).store(x := self._gathered(a, first, n * n, i.index * n + j.index))
                    j.carried = [(x.intrinsic("fabs") > j.carried[0]).where(x.intrinsic("fabs"), j.carried[0])]
                with code.loop(0, m) as k:
                    at(i.index, n + k.index).store(self._gathered(b, first, n * m, i.index * m + k.index))
                i.carried = j.carried
            least = i.carried[0] * float(np.finfo(dtype).eps * 256)
            with code.loop(0, n) as k:
                with code.when(k.index + 1 < n):
                    with code.loop(k.index + 1, n) as i:
                        is_better = get(i.index, k.index).intrinsic("fabs") > get(k.index, k.index).intrinsic("fabs")
                        with code.loop(k.index, width) as j:
                            upper, lower = get(k.index, j.index), get(i.index, j.index)
                            at(k.index, j.index).store(is_better.where(lower, upper))
                            at(i.index, j.index).store(is_better.where(upper, lower))
                    with code.loop(k.index + 1, n) as i:
                        factor = get(i.index, k.index) / get(k.index, k.index)
                        with code.loop(k.index + 1, width) as j:
                            at(i.index, j.index).store(get(i.index, j.index) - factor * get(k.index, j.index))
                with code.when((get(k.index, k.index).intrinsic("fabs") > least).equals(0).any()):
                    flag.store(code.constant(0, "bool"))
            with code.loop(0, n) as back, code.loop(0, m) as k:
                row, column = n - 1 - back.index, n + k.index
                at(row, column).store(x := get(row, column) / get(row, row))
                for lane in range(lanes):
                    result.at(((first + lane) * n + row) * m + k.index, dtype).store(x.lane(lane))
                with code.when(row > 0), code.loop(0, row) as i:
                    at(i.index, column).store(get(i.index, column) - get(i.index, row) * x)

    def _gathered(self, stack: Value, first: Value, size: Value, place: Value) -> Value:
        items = [stack.at((first + lane) * size + place, self.dtype).load(self.dtype) for lane in range(self.lanes)]
        return stack.code.pack(items)
