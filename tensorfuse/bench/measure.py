"""Measure one case in this process, and serve such requests to a parent. Like ``workloads``, it needs only NumPy."""

from __future__ import annotations

import ctypes
import gc
import json
import os
import statistics
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import metadata
from itertools import repeat
from time import perf_counter
from typing import Any

import numpy as np

ROUNDS = 5


def resident(field: str = "VmRSS") -> int | None:
    """This process's memory in bytes; "VmHWM" is the peak. Without /proc only the peak is known."""
    with suppress(OSError, StopIteration), open("/proc/self/status") as file:
        return 1024 * int(next(line for line in file if line.startswith(field)).split()[1])
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _restart_peak() -> None:
    gc.collect()
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)
    with suppress(OSError), open("/proc/self/clear_refs", "w") as file:
        file.write("5")


def leaves(value: Any) -> Iterator[Any]:
    """Copies of the arrays in a result. Reading them also waits for an asynchronous engine."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif hasattr(value, "toarray"):
        yield value.toarray()
    elif (array := np.asarray(value.asnumpy() if hasattr(value, "asnumpy") else value)).dtype.kind in "biufc":
        yield array.copy()


def _save_outcome(path: str, results: Any, before: list[Any], after: list[Any]) -> None:
    arrays: dict[str, Any] = {f"result {i}": x for i, x in enumerate(results)}
    for i, (old, new) in enumerate(zip(before, after, strict=True)):
        old, new = (x if isinstance(x, np.ndarray) else next(leaves(x), np.zeros(0)) for x in (old, new))
        arrays[f"parameter {i}"] = new
        if new.dtype.kind in "fc" and old.shape == new.shape:
            arrays[f"_before parameter {i}"] = old
    np.savez(path, **arrays)


def _timer(case: Any) -> Callable[[int], float]:
    function, calls = case.function, list(case.calls)

    def seconds(count: int) -> float:
        work = repeat(calls[0], count) if len(calls) == 1 else calls * count
        start = perf_counter()
        for arguments in work:
            result = function(*arguments)
        case.wait(result)
        return (perf_counter() - start) / count

    return seconds


def _warm_up(seconds: Callable[[int], float], budget: float, tiered: bool) -> float:
    """A tiered engine compiles once a function is hot and then holds trials, so a pause starts the count again."""
    least_calls, least_time = (14, 0.3) if tiered else (1, min(0.1, budget / 5))
    deadline, fastest = perf_counter() + 60 * max(budget, 0.1), float("inf")
    calls, spent = 0, 0.0
    while (calls < least_calls or spent < least_time) and perf_counter() < deadline:
        took = seconds(1)
        fastest = min(fastest, took)
        if tiered and took > 3 * fastest + 0.03:
            calls, spent = 0, spent * 0.9
        else:
            calls, spent = calls + 1, spent + took + 1e-6
    return spent / calls if calls else fastest


def measure(
    build: Callable[[], Any],
    initial: Callable[[], list[Any]],
    request: dict[str, Any],
    tune: Callable[[Any], str] | None = None,
    tiered: bool = False,
) -> dict[str, Any]:
    """``build`` makes a ``Case``, and ``initial`` gives its parameters as they were before the first call."""
    _restart_peak()
    base, start = resident(), perf_counter()
    case = build()
    results = [x for arguments in case.calls for x in leaves(case.function(*arguments))]
    cell: dict[str, Any] = {"status": "ok", "first": perf_counter() - start}
    peak = resident("VmHWM")
    state = case.state()
    _save_outcome(request["outcome"], results, initial() if state else [], state)
    del results, state
    if budget := request["budget"]:
        if tune is not None:
            cell["chosen"] = tune(case)
        _restart_peak()  # the copies made for checking are not the engine's
        seconds = _timer(case)
        estimate = max(_warm_up(seconds, budget, tiered), 1e-7)
        count = max(1, round(budget / ROUNDS / estimate))
        rounds = [seconds(count) for _ in range(ROUNDS if estimate * ROUNDS < 2 * budget else 3)]
        median = statistics.median(rounds)
        cell |= {"median": median, "spread": (max(rounds) - min(rounds)) / median, "rounds": rounds, "calls": count}
        peak = peak and max(peak, resident("VmHWM") or 0)
    return cell | {"peak_memory": peak, "base_memory": base}


def _versions(packages: list[str]) -> dict[str, str]:
    found = {"python": sys.version.split()[0]}
    for package in packages:
        if package.split("-")[0] in sys.modules:
            with suppress(metadata.PackageNotFoundError):
                found[package] = metadata.version(package)
    return found


def serve(start: Callable[[], Callable[[dict[str, Any]], dict[str, Any]]]) -> None:
    """Answer each line of JSON on stdin with one on stdout. ``start`` imports the engine and returns the handler."""
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the measured code prints is no reply
    handle = None
    for line in requests:
        request = json.loads(line)
        try:
            handle = handle or start()
            reply = handle(request)
        except Exception as error:
            traceback.print_exc()
            status = "missing" if handle is None and isinstance(error, ImportError) else "error"
            reply = {"status": status, "detail": f"{type(error).__name__}: {error}"[:500]}
        print(json.dumps(reply | {"versions": _versions(request["packages"])}), file=replies, flush=True)
