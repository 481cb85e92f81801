"""How the time to build, differentiate and plan grows with a graph's size, and with a loop's steps."""

import argparse
import gc
import pickle
import sys
import tracemalloc
from pathlib import Path
from time import perf_counter

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import tensorfuse  # noqa: E402
import tensorfuse.tensor as T  # noqa: E402
from tensorfuse.printing import debugprint  # noqa: E402


def chain(nodes):
    """The seconds of each stage, for a chain of about this many nodes before differentiation."""
    seconds = {}

    def timed(stage, action):
        start = perf_counter()
        result = action()
        seconds[stage] = perf_counter() - start
        return result

    def build():
        y = x
        for _ in range(nodes // 2):
            y = T.sin(y) + x
        return y.sum()

    gc.collect()
    x = T.dvector("x")
    cost = timed("build", build)
    gradient = timed("grad", lambda: T.grad(cost, x))
    f = timed("plan", lambda: tensorfuse.function([x], [cost, gradient], backend="numpy"))
    seconds["all three"] = sum(seconds.values())
    timed("print", lambda: debugprint(cost, file="str"))
    timed("pickle", lambda: pickle.loads(pickle.dumps(f)))
    value, _ = timed("run", lambda: f(np.ones(3)))
    expected = np.ones(3)
    for _ in range(nodes // 2):
        expected = np.sin(expected) + 1
    np.testing.assert_allclose(value, expected.sum())
    return seconds


def loop(steps, backend):
    """Seconds to compile and of two calls, and the peak bytes that Python and NumPy hold in a third."""
    start, x = perf_counter(), T.dvector("x")
    states, _ = tensorfuse.scan(lambda s: T.tanh(s + x), outputs_info=x, n_steps=steps)
    f = tensorfuse.function([x], states[-1], backend=backend)
    marks = [start, perf_counter()]
    for _ in range(2):
        f(np.ones(100))
        marks.append(perf_counter())
    tracemalloc.start()
    f(np.ones(100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return *np.diff(marks), peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--steps", type=int, nargs="+", default=[10, 100_000])
    parser.add_argument("--backend", default="numpy", help="for the loop")
    options = parser.parse_args()
    chain(10)  # these two import what is needed
    loop(3, options.backend)
    small, large = map(chain, options.nodes)
    print(f"{'chain, seconds':<16}{options.nodes[0]:>10,}{options.nodes[1]:>10,}{'ratio':>8}")
    for stage in small:
        print(f"{stage:<16}{small[stage]:>10.3f}{large[stage]:>10.3f}{large[stage] / small[stage]:>8.1f}")
    print(f"\n{'scan steps':<16}{'compile s':>10}{'first s':>10}{'second s':>10}{'host kB':>10}")
    for steps in options.steps:
        *seconds, peak = loop(steps, options.backend)
        print(f"{steps:<16,}{''.join(f'{s:>10.3f}' for s in seconds)}{peak / 1024:>10.1f}")


if __name__ == "__main__":
    main()
