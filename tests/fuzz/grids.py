"""Random stencils over time, with their boundaries and sources, held against the same code run as plain Python.

``python -m tests.fuzz BACKEND COUNT SEED --grids``. Sums of a few numbers, halved, round alike everywhere.
"""

import random

import numpy as np

from tests.fuzz.resizing import compared

# X, Y and Z stand for grids, which may be the same, and W for a window.
STATEMENTS = """
X[W] = (Y[W] + Z[W]) / 2
X[W] = (Y[W] + Z[W]) / 2
X[W] = (X[W] - Y[W] + Z[W] + c[W]) / 4
X[W] += (Y[W] - Z[W]) / 8
flux = (Y[1:] - Y[:-1]) / 4; X[1:-1] += flux[1:] - flux[:-1]
X = (Y + Z) / 2
X = Y.copy()
u, v = v, u
u, v, w = v, w, u
X[0] = Y[1]
X[-1] = Y[-2] / 2
X[:, 0] = Y[:, -2]
X[1:-1, -1] = (Y[2:, 0] + Z[:-2, 1]) / 2
X[7, 2] += source[t]
X[W] -= t / 64
X[0] = Y[-1]
X[::2] /= 2
""".strip().split("\n")


def source(seed):
    draw = random.Random(seed)

    def filled(letter):
        if letter == "W":
            return ", ".join(draw.choice(["1:-1", "1:-1", "2:", ":-2"]) for _ in range(2))
        return draw.choice("uvw") if letter in "XYZ" else letter

    body = ["".join(map(filled, line)) for line in draw.choices(STATEMENTS, k=draw.randint(2, 5))]
    lines = ["u, v, w = c + 1, c[::-1].copy(), c * 2", "for t in range(len(source)):", *(f"    {x}" for x in body)]
    return "\n    ".join(["def f(c, source):", *lines, "return u, v, w"]) + "\n"


def verdict(seed, backend):
    rng = np.random.default_rng(seed)
    shapes = zip(rng.integers(40, 200, 3), rng.integers(4, 22, 3), rng.integers(9, 40, 3), strict=True)
    calls = [(rng.normal(size=(rows, columns)), rng.normal(size=steps)) for rows, columns, steps in shapes]
    return compared(f"<grids {seed}>", source(seed), calls, backend)
