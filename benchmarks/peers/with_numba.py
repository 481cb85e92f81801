"""The same array expressions under Numba's njit. It has no derivatives, so pairwise's is written by hand."""

import numpy as np
from numba import njit

from . import workloads

ONE, STEPS, neighbours = np.float32(1), workloads.WAVE_STEPS, njit(workloads.neighbours, inline="always")


def call():
    return njit(lambda x: np.sin(x))


def elemwise():
    return njit(lambda a, b: np.tanh(a * b + ONE) * np.exp(-a * a) + np.sqrt(b * b + ONE), parallel=True)


def pairwise():
    @njit
    def f(x, y):
        kernel = np.exp(-0.5 * ((x[:, None, :] - y[None, :, :]) ** 2).sum(axis=2))
        return kernel.sum(), kernel @ y - kernel.sum(axis=1)[:, None] * x

    return f


def stencil():
    @njit(parallel=True)
    def f(old, u):
        for _ in range(STEPS):
            new = u.copy()
            new[1:-1, 1:-1, 1:-1] = (
                np.float32(1.4) * u[1:-1, 1:-1, 1:-1] - old[1:-1, 1:-1, 1:-1] + np.float32(0.1) * neighbours(u)
            )
            old, u = u, new
        return old, u

    return f
