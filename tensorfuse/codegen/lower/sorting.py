"""A stable merge sort of positions, along the last axis. NaN comes last."""

from __future__ import annotations

from typing import NamedTuple

from tensorfuse.codegen.arrays import Array, empty, positions
from tensorfuse.codegen.builder import Builder
from tensorfuse.codegen.kernels.frames import Given
from tensorfuse.codegen.lengths import fixed
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.steps import Call


class MergeKernel(NamedTuple):
    """One pass: in each row, every two sorted runs of ``width`` positions become one."""

    dtype: str

    def write(self, code: Builder, given: Given) -> None:
        keys, source, target, n, width = given.buffer(), given.buffer(), given.buffer(), given.number(), given.number()
        with code.loop(given.start, given.stop) as row, code.loop(0, (n + width * 2 - 1) / (width * 2)) as pair:
            first, low = row.index * n, pair.index * width * 2
            middle, high = ((low + width * k).intrinsic("smin", n) for k in (1, 2))
            with code.loop(low, high, [low, middle]) as step:
                i, j = step.carried
                p, q = (source.at(first + k.intrinsic("smin", n - 1)).load() for k in (i, j))
                a, b = (keys.at(first + k, self.dtype).load(self.dtype) for k in (p, q))
                right = (i >= middle) | (j < high) & ((b < a) | a.differs(a) & b.equals(b))
                target.at(first + step.index).store(right.where(q, p))
                step.carried = [right.where(i, i + 1), right.where(j + 1, j)]


def argsort(steps: Steps, x: Array) -> Array:
    (n, size), order = fixed([x.shape[-1], x.size]), positions(x.shape, len(x.shape) - 1)
    if not size:
        return order
    keys, source, width = steps.buffer(x), steps.buffer(order), 1
    while width < n:
        target = steps.buffer(order := empty(x.shape, "int64"))
        kernel, arguments = MergeKernel(x.dtype), (keys, source, target, n, width)
        steps.items.append(Call(kernel, arguments, size // n, size * 10, True, {keys, source}, {target}, steps.lines))
        source, width = target, 2 * width
    return order
