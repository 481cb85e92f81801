"""Run a chain of elementwise steps a block at a time, so that its temporaries stay in the cache; on several cores."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from tensorfuse.cores import cores, threads_asked

SMALLEST = 2**19  # bytes of an operand
_BLOCK = 96 * 1024  # a few operands of this size stay in a core's own cache
_THREADED = 2**21  # from here on, a second core repays waking it
_THREADED_BLOCK = 2**18  # larger, since each step takes the interpreter's lock


@cache
def _cores() -> int:
    return min(cores(), threads_asked(), 4)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process id, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(_cores() - 1, "tensorfuse", initializer=lambda: np.seterr(all="ignore"))


def in_blocks(whole: Callable[..., Any], dtype: Any, operands: Sequence[Any]) -> Any:
    """``whole(*operands)``, of which the first has the result's shape."""
    largest, arrays = operands[0], [x for x in operands if x.ndim]
    if not all(x.flags.c_contiguous for x in arrays):
        return whole(*operands)
    result = flat = np.empty(largest.shape, dtype)
    if all(x.shape == largest.shape for x in arrays):
        flat, operands = result.reshape(-1), [x.reshape(-1) if x.ndim else x for x in operands]
    count, helpers = len(flat), _cores() - 1 if largest.nbytes >= _THREADED else 0
    rows = max(1, (_THREADED_BLOCK if helpers else _BLOCK) * count // largest.nbytes)
    sliced = [x.ndim and len(x) == count for x in operands]
    starts = iter(list(range(0, count, rows)))  # shared: each thread takes the next block

    def work() -> None:
        for start in starts:
            block = slice(start, start + rows)
            flat[block] = whole(*[x[block] if cut else x for x, cut in zip(operands, sliced, strict=True)])

    try:
        jobs = [_pool(os.getpid()).submit(work) for _ in range(helpers)]
    except RuntimeError:  # the interpreter is shutting down
        jobs = []
    work()
    for job in jobs:
        if not job.cancel():
            job.result()
    return result
