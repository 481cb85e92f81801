"""Time a task on one engine, on copies of whatever it updates, and check its numbers against NumPy's."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorfuse.backend.contract import Backend
from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.storage import Storage
from tensorfuse.plan.build import Task
from tensorfuse.runtime.agreement import Reference
from tensorfuse.runtime.program import Rehearsal

_SECONDS = 0.4  # of steady calls; long enough for the last engine's idle threads to stop spinning


@dataclass(frozen=True)
class Trial:
    seconds: float = 0.0  # a steady call
    per_shape: float = 0.0  # the extra time of a call with shapes not seen before
    refusal: str = ""  # why the engine is out, if it is


def run_trial(
    task: Task, storages: Sequence[Storage], engine: Backend, samples: list[Sequence[Any]], expected: Reference
) -> Trial:
    """``expected`` is for the first of ``samples``; the others have other shapes."""
    try:
        with Rehearsal(task, storages, engine) as rehearsal:
            if not expected.agrees(rehearsal.outcome(samples[0])):
                return Trial(refusal="its results disagree with NumPy's")
            per_shape = [max(0, _time(rehearsal, other) - _time(rehearsal, other)) for other in samples[1:]]
            times: list[float] = []
            deadline = time.perf_counter() + _SECONDS
            while len(times) < 3 or time.perf_counter() < deadline and len(times) < 2000:
                times.append(_time(rehearsal, samples[0]))
            return Trial(statistics.median(times[len(times) // 2 :]), min(per_shape, default=0.0))
    except Exception as error:
        return refused("it failed", error)


def refused(why: str, error: Exception) -> Trial:
    raise_if_from_handler(error)  # that says nothing about the engine
    first_line = str(error).partition("\n")[0]
    return Trial(refusal=f"{why} ({type(error).__name__}: {first_line[:200]})")


def _time(rehearsal: Rehearsal, arguments: Sequence[Any]) -> float:
    start = time.perf_counter()
    rehearsal.call(arguments)
    return time.perf_counter() - start
