"""The time of each part of a call, for ``explain``."""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Sequence
from time import perf_counter

import numpy as np

from tensorfuse.backend.llvm import machine, threads
from tensorfuse.backend.llvm.layout import Layout
from tensorfuse.codegen.kernels.frames import HEADER, Routine
from tensorfuse.codegen.program import Part, Program
from tensorfuse.codegen.steps import Step
from tensorfuse.graph.hints import Array

_LAUNCH = Routine("machine", "launch")
_Launch = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_int64), ctypes.c_void_p)
_ROUNDS = 3


def time_parts(program: Program, layout: Layout, inputs: Sequence[Array]) -> dict[Step, float]:
    """The least seconds of each part when they are run one by one, on copies; and of the kernels inside them."""
    table, run = layout.table, machine.runner()
    arena = np.zeros(table.arena_bytes + 64, "uint8")
    arrays = [arena[-arena.ctypes.data % 64 :], *(np.array(x, order="C") for x in inputs)]
    arrays += map(np.zeros, table.shapes, layout.dtypes)
    start = 3 + 2 * len(program.buffers)
    placing, tables = np.append(table.words[:start], 0), []
    for parts in (program.parts, program.last_parts):
        for part in parts:
            tables.append(
                (part, np.r_[1, 0, program.n_growing, table.words[start : (start := start + len(part.words))], 0])
            )
        start += 4  # the end of one table, and the head of the next
    least: dict[Step, float] = {}
    # Timing the kernels inside a loop slows it, so that is done in rounds of its own.
    for inside in (False, True) if any(part.control and part.control.launched for part, _ in tables) else (False,):
        for _ in range(_ROUNDS):
            seconds: dict[Step, float] = defaultdict(float)
            for copy, x in zip(arrays[1:], inputs, strict=False):
                copy[...] = x
            run((placing, threads.pool, *arrays))
            for part, words in tables:
                words, _alive = _watched(part, words, seconds) if inside else (words, None)
                before, status = perf_counter(), run((words, threads.pool, arrays[0]))
                if not inside:
                    seconds[part.step] = perf_counter() - before
                machine.raise_for(status, arrays[0])
            least.update((step, min(taken, least.get(step, taken))) for step, taken in seconds.items())
    return least


def _watched(part: Part, words: Array, seconds: dict[Step, float]) -> tuple[Array, object]:
    """Words with which a loop launches its kernels through a clock; and that, which must outlive them."""
    launch, launched = _Launch(machine.address(_LAUNCH)), part.control.launched if part.control else []

    @_Launch
    def timed(call: Sequence[int], bases: int) -> int:
        before, status = perf_counter(), launch(call, bases)
        seconds[launched[call[HEADER - 1]][1]] += perf_counter() - before
        return int(status)

    words = words.copy()
    arguments = words[3 + HEADER :]
    for k, (position, _) in enumerate(launched):
        arguments[position + HEADER - 1] = k  # in place of the length, which only ``run`` reads
    for position, word in enumerate(part.words[HEADER:]):
        if isinstance(word, Routine) and word == _LAUNCH:
            arguments[position] = ctypes.cast(timed, ctypes.c_void_p).value
    return words, timed
