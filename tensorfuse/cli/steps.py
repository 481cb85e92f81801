"""``tensorfuse run --max-steps``: print each step of training, and stop the program after some."""

from __future__ import annotations

import atexit
import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from time import perf_counter

import numpy as np

from tensorfuse.bench.user import intercepting
from tensorfuse.compile import Function

_kept = ExitStack()


def _trains(f: Function) -> bool:
    """Whether it updates a shared variable of floats. A random stream's state is none."""
    results = f._task.graph.outputs[f._task.n_results :]
    return any(getattr(y.type, "dtype", "").startswith("float") for y in results)


def _numbers(result: object) -> str:
    items = result.values() if isinstance(result, Mapping) else result if isinstance(result, list) else [result]
    arrays = [x for x in items if isinstance(x, np.ndarray) and x.size and x.dtype.kind in "biuf"]
    scalars = [f"{x.item():.6g}" for x in arrays if x.size == 1]
    return ", ".join(scalars[:6]) or ", ".join(f"mean {x.mean():.6g}" for x in arrays[:1]) or "no result"


def _say(text: str) -> None:
    sys.stdout.flush()
    print(f"tensorfuse: {text}", file=sys.stderr, flush=True)


def limit(steps: int) -> None:
    """A step may take several functions, so the program stops when one of them is about to begin another."""
    counts: Counter[str] = Counter()

    def around(
        plain: Callable[..., object], f: Function, args: Sequence[object], named: Mapping[str, object]
    ) -> object:
        if not _trains(f):
            return plain(f, *args, **named)
        name = f.name or f"{os.path.basename(f._origin[0])}:{f._origin[1]}" if f._origin else "function"
        counts[name] += 1
        if counts[name] > steps + 1:  # the program caught the first request
            os._exit(0)
        if counts[name] > steps:
            _say(f"stopped after {steps} steps, as --max-steps asks.")
            raise SystemExit(0)
        start = perf_counter()
        result = plain(f, *args, **named)
        _say(f"step {counts[name]} of {name}: {_numbers(result)} ({1000 * (perf_counter() - start):.3g} ms)")
        return result

    def at_end() -> None:
        if not counts and not hasattr(sys, "last_value"):  # an error speaks for itself
            _say("--max-steps saw no step: no function updated a shared variable.")

    _kept.enter_context(intercepting(around))
    if sys.modules.get("__mp_main__") in (None, sys.modules["__main__"]):  # not in a spawned worker
        atexit.register(at_end)
