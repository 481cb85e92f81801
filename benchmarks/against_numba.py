"""The programs of ``python_loops`` on llvm and in Numba, from one source: ``python -m benchmarks.against_numba``.

Numba has its defaults, so it checks no index; we check all. Every result is compared with Numba's.
"""

import argparse
import statistics
import time

import numpy as np

import tensorfuse
from benchmarks.loops import least_seconds
from benchmarks.python_loops import PROGRAMS


def main():
    import numba

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROGRAMS), help=", ".join(PROGRAMS))
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is doing other work")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--size", type=int, default=500)
    options = parser.parse_args()
    clock, ratios = time.process_time if options.cpu_time else time.perf_counter, []
    print(f"{'program':20}{'first call':>13}{'Numba':>12}{'llvm':>12}{'Numba':>12}{'ratio':>8}")
    for name in options.names:
        function, make = PROGRAMS[name]
        arguments = make(np.random.default_rng(0), options.size)
        functions = tensorfuse.jit(function, backend="llvm"), numba.njit(function)
        firsts = least_seconds(functions, arguments, clock, 1)
        np.testing.assert_allclose(*(f(*arguments) for f in functions), 1e-7, 1e-9)
        ours, theirs = least_seconds(functions, arguments, clock, options.rounds)
        ratios.append(ours / theirs)
        times = "".join(f"{first * 1e3:9.0f} ms" for first in firsts) + f"{ours * 1e6:9.0f} us{theirs * 1e6:9.0f} us"
        print(f"{name:21}{times}{ratios[-1]:8.2f}", flush=True)
    print(f"our time over Numba's: geometric mean {statistics.geometric_mean(ratios):.2f}, most {max(ratios):.2f}")


if __name__ == "__main__":
    main()
