"""A library in NumPy, for the users of PyTorch and JAX. Each function takes a (3, 3) matrix and a vector of 3."""

import numpy as np
import scipy.special

import tensorfuse
from tensorfuse import control, nn

RNG = np.random.default_rng(0)
A, V, TABLE = RNG.normal(size=(3, 3)), RNG.normal(size=3), RNG.normal(size=(3, 3))


def layer(a, v):
    return np.tanh(a @ v + TABLE[0])


def several(a, v):
    return (a * v).sum(), a.T[1:], np.exp(v)


def solved(a, v):
    return np.linalg.solve(a @ a.T + np.eye(3), v)


def attended(a, v):
    return nn.layer_norm(nn.softmax(a @ a.T) @ a, v)


def written(a, v):
    b = a.copy()
    b[1:] += v**2
    np.add.at(b, ([0, 0], [1, 1]), np.sin(v[:2]))
    return b * b


def special(a, v):
    return scipy.special.logsumexp(a * v, axis=0) + scipy.special.erf(np.sort(v))


def spectrum(a, v):
    return abs(np.fft.rfft(a * v)) ** 2


def recurrent(a, v):
    return control.scan(lambda h, x: (np.tanh(a @ h + x), h), v, a)[1]


def smoothed(a, v):
    y = a.ravel().copy()
    for i in range(1, 9):
        y[i] = np.sin(y[i - 1]) * v[i % 3] + y[i]
    return y


def shrunk(a, v):
    x = (a * a).sum(0) + 2
    while x.sum() > 3:
        x = x * (0.5 + 0.1 * np.sin(v))
    return x


FUNCTIONS = [layer, several, solved, attended, written, special, spectrum, recurrent, smoothed, shrunk]


@tensorfuse.custom_vjp
def steep(x):
    """Its value is x, and its rule is that of exp: the slope is the value."""
    return x * 1


steep.defvjp(lambda x: (y := steep(x), y), lambda y, g: (g * y,))


def ruled(x):
    return (steep(x) + x * tensorfuse.stop_gradient(x)).sum()


def rooted(x):
    if x.min() < 0:
        raise ValueError("below zero")
    return np.sqrt(x).sum()
