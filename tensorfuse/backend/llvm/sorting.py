"""A stable merge sort of positions, along the last axis. NaN comes last."""

from __future__ import annotations

from typing import NamedTuple

from tensorfuse.backend.llvm.arrays import Array, Buffer
from tensorfuse.backend.llvm.ir import KernelCode
from tensorfuse.backend.llvm.steps import Call, Steps, empty, positions


class MergeKernel(NamedTuple):
    """One pass: in each row, every two sorted runs of ``width`` positions become one."""

    dtype: str

    def code(self) -> str:
        code = KernelCode()
        keys, source, target, n, width = code.buffer(), code.buffer(), code.buffer(), code.argument(), code.argument()
        with code.loop(code.start, code.stop) as row, code.loop(0, (n + width * 2 - 1) / (width * 2)) as pair:
            first, low = row.index * n, pair.index * width * 2
            middle, high = ((low + width * k).intrinsic("smin", n) for k in (1, 2))
            with code.loop(low, high, [low, middle]) as step:
                i, j = step.carried
                p, q = (source.at(first + k.intrinsic("smin", n - 1)).load() for k in (i, j))
                a, b = (keys.at(first + k, self.dtype).load(self.dtype) for k in (p, q))
                right = (i >= middle) | (j < high) & ((b < a) | a.differs(a) & b.equals(b))
                target.at(first + step.index).store(right.where(q, p))
                step.carried = [right.where(i, i + 1), right.where(j + 1, j)]
        return code.text()


def argsort(steps: Steps, x: Array) -> Array:
    n, order = x.shape[-1], positions(x.shape, len(x.shape) - 1)
    if not x.size:
        return order
    keys, source = steps.buffer(x), steps.buffer(order)
    for power in range((n - 1).bit_length()):
        target = steps.buffer(order := empty(x.shape, "int64"))
        arguments: list[int | Buffer] = [keys, source, target, n, 2**power]
        steps.items.append(
            Call(MergeKernel(x.dtype), arguments, x.size // n, x.size * 10, True, {keys, source}, {target})
        )
        source = target
    return order
