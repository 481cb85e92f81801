"""Every function that jit traces, against NumPy or SciPy itself: ``python -m benchmarks.functions [WORD ...]``.

The calls are the tests' own, on large arrays, in three settings of shape, dtype and layout. Each result is compared
with NumPy's. The list is sorted by our time over NumPy's. Memory is a call's peak, with the temporaries that we keep.
"""

import argparse
import json
import os
import resource
import signal
import statistics
import time
import tracemalloc
import warnings

import numpy as np

import tensorfuse
from tensorfuse.numpy._ufuncs import UFUNCS
from tests.traced.cases import CASES, KINDS, NAMES
from tests.traced.compare import assert_same

#: The dtype, the matrices' shape and order, and the side of a square one.
SETTINGS = {
    "square": ("float64", (400, 500), "C", 200),
    "tall": ("float32", (25_000, 8), "F", 100),
    "integers": ("int32", (20, 10_000), "C", 50),
}
#: For where the tests' calls fit only small arrays, or have a trivial size.
MORE = """
np.partition(m, 5)[:, 5]; np.sort(np.partition(m, 5)[:, :5]); np.take_along_axis(m, np.argpartition(m, 3)[:, 3:4], 1)
np.sort(m); np.argsort(v, kind="stable"); np.unique(v, return_counts=True); np.median(m, 1); np.histogram(v, 100)
np.convolve(v[:3000], w[:3000]); np.convolve(v, w[:50]); np.lib.stride_tricks.sliding_window_view(v, 100).mean(1)
np.interp(v, np.linspace(-3, 3, 1000), w[:1000]); np.polyval(w[:9], v); np.outer(v[:500], w[:500])
np.kron(q[:20], s[:20, :20])
m @ n[0]; n[:, 0] @ m; q @ s; m.T[:500] @ m[:, :500]; np.bincount(i, v); np.add.at(v, i, w); m.T.copy(); np.cumsum(m, 0)
np.linalg.solve(t.reshape(-1, 4, 4) + 9 * np.eye(4), t.reshape(-1, 4, 4))
np.linalg.inv(t.reshape(-1, 4, 4) + 9 * np.eye(4))
np.linalg.det(t.reshape(-1, 4, 4)); np.fft.fft(m); np.fft.rfft(v); np.repeat(v, i); np.take(m, i[:300], 1); v ** 2.3
np.unique(v.astype("uint8")); np.add.reduceat(v, np.arange(0, len(v), 100)); (i + 5) ** i; np.isin(v + 1j * w, w[:5000])
"""
#: Calls that take NumPy minutes, or make a Python object of each element.
_TOO_LONG = "polyval(v polymul polydiv poly(v tolist list(v vectorize convolve(np.tile".split() + ["np.correlate(v, w"]
_SHORTEST = 2e-5  # seconds: NumPy's time for a view or a scalar, which says nothing about an algorithm


def arguments(setting):
    dtype, shape, order, side = SETTINGS[setting]
    rng = np.random.default_rng(0)

    def array(*shape):
        values = rng.normal(size=shape) if dtype[0] == "f" else rng.integers(-999, 1000, shape)
        return np.asarray(values, dtype, order)

    size = shape[0] * shape[1]
    given = {name: array(*shape) for name in "abmn"} | {"v": array(size), "w": array(size), "t": array(2, *shape)}
    q = (rng.normal(size=(side, side)) / side + np.eye(side)).astype(dtype if dtype[0] == "f" else float)
    return given | {"q": q, "s": q @ q.T, "i": rng.integers(0, 3, size)}


def calls():
    ufuncs = [f"np.{name}({'a, b'[: 3 * f.nin - 2]})" for name, f in UFUNCS.items() if name == f.__name__]
    cases = [case for case in CASES if not any(word in case for word in _TOO_LONG)]
    return [*cases, *ufuncs, *(case.strip() for line in MORE.strip().splitlines() for case in line.split(";"))]


def timed(function, given, clock):
    start = clock()
    function(*given)
    return clock() - start


def rest():
    """Until OpenBLAS's threads have stopped spinning: they would take a core from ours."""
    while timed(time.sleep, [0.01], time.process_time) > 0.003:
        pass


def least_time(function, given, clock, budget):
    times = [timed(function, given, clock)]
    while len(times) < 30 and sum(times) < budget:
        times.append(timed(function, given, clock))
    return min(times)


def peak(function, given):
    tracemalloc.start()
    function(*given)
    found = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return found


def measure(text, everything, options):
    """None if NumPy does not take these arguments, or takes no time or too long over them."""
    clock = time.process_time if options.cpu_time else time.perf_counter
    names = [name for name in everything if name in compile(text, "", "eval").co_names or "for k" in text]
    theirs, ours = ([everything[name].copy("K") for name in names] for _ in range(2))
    function = eval(f"lambda {', '.join(names)}: {text}", dict(NAMES))
    try:
        start, expected = clock(), function(*theirs)
    except (TypeError, ValueError, IndexError, RuntimeError, MemoryError):
        return None
    if not _SHORTEST < clock() - start < 0.5 or timed(function, [x.copy("K") for x in theirs], clock) < _SHORTEST:
        return None
    if getattr(expected, "nbytes", 0) > 2**28:  # checking it would take more memory than there is
        return None
    with tensorfuse.Session(options.backend) as session:
        compiled = tensorfuse.jit(function)
        try:
            signal.setitimer(signal.ITIMER_REAL, options.limit)
            assert_same(compiled(*ours), expected)
        except (AssertionError, TimeoutError, MemoryError, tensorfuse.TracingError) as error:
            return {"failure": f"{type(error).__name__}: {' '.join(str(error).split())[:90]}"}
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        sides, pairs = [(compiled, ours), (function, theirs)], []
        for _ in range(4):
            rest()
            pairs.append([least_time(*side, clock, options.budget / 4) for side in sides])
        kept = sum(map(len, session.engine.memory.idle)) if options.backend == "llvm" else 0
        memory = peak(compiled, ours) + kept, peak(function, theirs)
    seconds = [min(side) for side in zip(*pairs, strict=True)]
    return {"seconds": seconds, "bytes": memory} if seconds[1] > _SHORTEST else None


def too_long(*_):
    raise TimeoutError("the first call")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the calls that have one of these in them")
    parser.add_argument("--backend", default="llvm")
    parser.add_argument("--settings", default=",".join(SETTINGS))
    parser.add_argument("--budget", type=float, default=0.03, help="seconds for each call")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is doing other work")
    parser.add_argument("--limit", type=float, default=5, help="seconds for the first call")
    parser.add_argument("--json", help="a file that gets a line for each call")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, too_long)
    resource.setrlimit(resource.RLIMIT_DATA, (2**32, 2**32))  # some calls are outer products
    rows, log = [], open(options.json or os.devnull, "w")  # noqa: SIM115
    for setting in options.settings.split(","):
        given = arguments(setting)
        for case in calls():
            text = case[2:].strip() if case[:2] in KINDS else case
            fits = given["a"].dtype.kind in KINDS.get(case[:2], "if")
            if fits and any(word in text for word in options.words or [""]) and (row := measure(text, given, options)):
                ratio = row["seconds"][0] / row["seconds"][1] if "seconds" in row else np.inf
                rows.append({"call": text, "setting": setting, "ratio": ratio} | row)
                print(json.dumps(rows[-1]), file=log, flush=True)
    rows.sort(key=lambda row: -row["ratio"])
    print(f"{'ratio':>7}{'NumPy, us':>11}{'MB':>7}{'NumPy':>7}")
    for row in rows:
        figures = row.get("failure") or "{:7.2f}{:11.0f}{:7.1f}{:7.1f}".format(
            row["ratio"], row["seconds"][1] * 1e6, *(n / 2**20 for n in row["bytes"])
        )
        print(f"{figures}  {row['setting']:9}{row['call']}")
    ratios = [row["ratio"] for row in rows if "seconds" in row]
    print(
        f"{len(ratios)} calls: geometric mean {statistics.geometric_mean(ratios):.2f}, "
        f"{sum(r > 1.2 for r in ratios)} above 1.2, {sum(r > 3 for r in ratios)} above 3; "
        f"{len(rows) - len(ratios)} failed"
    )


if __name__ == "__main__":
    main()
