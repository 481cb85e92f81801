"""The code of a cumulative sum or product along rows, whose total stays in a register."""

from __future__ import annotations

from typing import NamedTuple

from tensorfuse.codegen.builder import Builder
from tensorfuse.codegen.kernels.elementwise import operation
from tensorfuse.codegen.kernels.frames import Given


class RunningKernel(NamedTuple):
    """A unit of work is a row, of at least one element. The result is dense."""

    dtype: str
    combine: str

    def write(self, code: Builder, given: Given) -> None:
        dtype = self.dtype
        source, result = given.buffer().at(given.number(), dtype), given.buffer()
        pitch, step, n = given.number(), given.number(), given.number()
        with code.loop(given.start, given.stop) as row:
            terms, totals = source.at(row.index * pitch, dtype), result.at(row.index * n, dtype)
            totals.store(first := terms.load(dtype))
            with code.loop(1, n, [first]) as k:
                total = operation(self.combine, dtype, k.carried[0], terms.at(k.index * step, dtype).load(dtype))
                totals.at(k.index, dtype).store(total)
                k.carried = [total]
