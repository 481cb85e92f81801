"""Scalar loops through ``control`` on llvm, against the same loops in Numba: ``python -m benchmarks.loops``.

Each program runs at two sizes, the second with ten times the work. The ratio is our time over Numba's at the second,
and a growth is the time there over that at the first. Every result is compared with Numba's.
"""

import argparse
import statistics
import time

import numpy

import tensorfuse
import tensorfuse.numpy as np
from tensorfuse import control


def recurrence(x):
    def step(i, y):
        y[i] = 0.9 * y[i - 1] + x[i]
        return y

    return control.fori_loop(1, len(x), step, np.zeros(len(x)))


def plain_recurrence(x):
    y = numpy.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = 0.9 * y[i - 1] + x[i]
    return y


def alignment(a, b):
    def row(i, d):
        def cell(j, d):
            d[i, j] = abs(a[i] - b[j]) + np.minimum(np.minimum(d[i - 1, j], d[i - 1, j - 1]), d[i, j - 1])
            return d

        return control.fori_loop(1, len(b), cell, d)

    return control.fori_loop(1, len(a), row, np.zeros((len(a), len(b))))


def plain_alignment(a, b):
    d = numpy.zeros((len(a), len(b)))
    for i in range(1, len(a)):
        for j in range(1, len(b)):
            d[i, j] = abs(a[i] - b[j]) + numpy.minimum(numpy.minimum(d[i - 1, j], d[i - 1, j - 1]), d[i, j - 1])
    return d


def while_write(x):
    def step(state):
        i, y = state
        y[i] = 0.9 * y[i - 1] + x[i]
        return i + 1, y

    return control.while_loop(lambda state: state[0] < len(x), step, (1, np.zeros(len(x))))[1]


def plain_while_write(x):
    i, y = 1, numpy.zeros(len(x))
    while i < len(x):
        y[i] = 0.9 * y[i - 1] + x[i]
        i += 1
    return y


def cond_write(x):
    def step(i, y):
        def write(y):
            y[i] = 0.9 * y[i - 1] + x[i]
            return y

        return control.cond(x[i] > 0, write, lambda y: y, y)

    return control.fori_loop(1, len(x), step, np.zeros(len(x)))


def plain_cond_write(x):
    y = numpy.zeros(len(x))
    for i in range(1, len(x)):
        if x[i] > 0:
            y[i] = 0.9 * y[i - 1] + x[i]
    return y


def substitution(lower, b):
    def step(i, x):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
        return x

    return control.fori_loop(0, len(b), step, np.zeros(len(b)))


def plain_substitution(lower, b):
    x = numpy.zeros(len(b))
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


def normal(*shape):
    return numpy.random.default_rng(shape).normal(size=shape)


#: Ours, the plain loop, the arguments for a size, and the two sizes.
PROGRAMS = {
    "recurrence": (recurrence, plain_recurrence, lambda n: [normal(n)], (20_000, 200_000)),
    "alignment": (alignment, plain_alignment, lambda n: [normal(n), normal(n)[::-1].copy()], (127, 400)),
    "while_write": (while_write, plain_while_write, lambda n: [normal(n)], (20_000, 200_000)),
    # A processor learns the outcomes of a shorter run of branches by heart.
    "cond_write": (cond_write, plain_cond_write, lambda n: [normal(n)], (200_000, 2_000_000)),
    "substitution": (
        substitution,
        plain_substitution,
        lambda n: [normal(n, n) + n * numpy.eye(n), normal(n)],
        (300, 949),
    ),
}


def least_seconds(functions, arguments, clock, rounds):
    """The functions take turns, so that a busy moment falls on all of them."""
    times = [[] for _ in functions]
    for _ in range(rounds):
        for function, taken in zip(functions, times, strict=True):
            start = clock()
            function(*arguments)
            taken.append(clock() - start)
    return [min(taken) for taken in times]


def main():
    import numba

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROGRAMS), help=", ".join(PROGRAMS))
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is doing other work")
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    clock, ratios = time.process_time if options.cpu_time else time.perf_counter, []
    print(f"{'program':14}{'size':>8}{'first call':>13}{'llvm':>12}{'Numba':>12}{'ratio':>8}{'growth':>8}{'Numba':>9}")
    for name in options.names:
        ours, plain, make, sizes = PROGRAMS[name]
        functions = tensorfuse.jit(ours, backend="llvm"), numba.njit(plain)
        (first,) = least_seconds(functions[:1], make(sizes[0]), clock, 1)
        for size in sizes:
            numpy.testing.assert_allclose(*(function(*make(size)) for function in functions), 1e-9, 1e-12)
        (small, fewer), (large, theirs) = (
            least_seconds(functions, make(size), clock, options.rounds) for size in sizes
        )
        ratios.append(large / theirs)
        times = f"{first * 1e3:10.0f} ms{large * 1e6:9.0f} us{theirs * 1e6:9.0f} us"
        print(f"{name:14}{sizes[1]:8}{times}{ratios[-1]:8.2f}{large / small:8.1f}{theirs / fewer:9.1f}")
    print(f"geometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
