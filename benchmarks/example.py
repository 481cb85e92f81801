"""A file for ``tensorfuse bench benchmarks/example.py``."""

import numpy as np

import tensorfuse
import tensorfuse.tensor as T


@tensorfuse.benchmark
def least_squares():
    x, y = T.dmatrix("x"), T.dvector("y")
    w = tensorfuse.shared(np.zeros(50), "w")
    loss = T.mean((T.dot(x, w) - y) ** 2)
    step = tensorfuse.function([x, y], loss, updates=[(w, w - 0.1 * T.grad(loss, w))])
    rng = np.random.default_rng(0)
    data, targets = rng.normal(size=(1000, 50)), rng.normal(size=1000)
    return lambda: step(data, targets)
