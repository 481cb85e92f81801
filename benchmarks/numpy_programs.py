"""The NumPy programs of the tests, at full size: NumPy itself against ``jit`` on a backend, in one run.

python -m benchmarks.numpy_programs [--backend llvm] [NAME ...]
"""

import argparse
import copy
import statistics
import time

import numpy

import tensorfuse
from tests.traced.compare import assert_same
from tests.traced.programs import PROGRAMS


def seconds(function, arguments):
    given = copy.deepcopy(arguments)  # some programs write into theirs
    start = time.perf_counter()
    function(*given)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--backend", default="llvm")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    numpy.seterr(all="ignore")
    print(f"{'program':20} {'NumPy ms':>9} {'jit ms':>9} {'speed-up':>9} {'first call s':>13}")
    ratios = []
    for name in options.names:
        plain, arguments = PROGRAMS[name][0], PROGRAMS[name][1](True)
        fast = tensorfuse.jit(plain, backend=options.backend)
        first = seconds(fast, arguments)
        assert_same(fast(*copy.deepcopy(arguments)), plain(*copy.deepcopy(arguments)), name)
        rounds = [(seconds(plain, arguments), seconds(fast, arguments)) for _ in range(options.rounds)]
        theirs, ours = map(min, zip(*rounds, strict=True))
        ratios.append(theirs / ours)
        print(f"{name:20} {theirs * 1e3:9.2f} {ours * 1e3:9.2f} {ratios[-1]:9.2f} {first:13.2f}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
