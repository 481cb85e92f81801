"""Loop nests that write into arrays. Each takes a square matrix with a heavy diagonal, and gives an array."""

import numpy

import tensorfuse.numpy as np
from tensorfuse.control import cond, fori_loop, scan, while_loop

NESTS = {}


def nest(f):
    NESTS[f.__name__] = f
    return f


def matrix(n, seed=0):
    a = numpy.random.default_rng(seed).uniform(-1, 1, (n, n))
    return (a + a.T) / n**0.5 + 4 * numpy.eye(n)


def each(start, stop, *arrays):
    """As a decorator: ``for i in range(start, stop)`` with a body that writes into the arrays, which it returns."""

    def run(body):
        def step(i, state):
            body(i, *state)
            return state

        for a, new in zip(arrays, fori_loop(start, stop, step, arrays), strict=True):
            a[...] = new

    return run


def when(test, *arrays):
    def run(body):
        def taken(*state):
            body(*state)
            return state

        for a, new in zip(arrays, cond(test, taken, lambda *state: state, *arrays), strict=True):
            a[...] = new

    return run


@nest
def recurrence(a):
    x = a.ravel().copy()

    @each(1, len(x), x)
    def _(i, x):
        x[i] = np.sin(x[i - 1] * x[i]) + a.ravel()[i]

    return x


@nest
def substitution(a):
    x = np.zeros(len(a))

    @each(0, len(a), x)
    def _(i, x):
        x[i] = (a[0, i] - a[i, :i] @ x[:i]) / a[i, i]

    return x


@nest
def lu(a):
    a = a.copy()

    @each(0, len(a), a)
    def _(i, a):
        @each(0, i, a)
        def _(j, a):
            a[i, j] -= a[i, :j] @ a[:j, j]
            a[i, j] /= a[j, j]

        @each(i, len(a), a)
        def _(j, a):
            a[i, j] -= a[i, :i] @ a[:i, j]

    return a


@nest
def cholesky(a):
    a = a.copy()

    @each(0, len(a), a)
    def _(i, a):
        @each(0, i, a)
        def _(j, a):
            a[i][j] = (a[i][j] - a[i][:j] @ a[j][:j]) / a[j][j]

        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])

    return a


@nest
def sweeps(a):
    a = a.copy()

    @each(0, 3, a)
    def _(t, a):
        @each(1, len(a) - 1, a)
        def _(i, a):
            a[i, 1:-1] += a[i - 1, :-2] + a[i + 1, 2:]

            @each(1, len(a) - 1, a)
            def _(j, a):
                a[i, j] += a[i, j - 1]
                a[i, j] /= 5.0

    return a


@nest
def levinson(a):
    r, y = a[0, 1:] / 8, np.zeros(len(a) - 1)

    def step(k, state):
        y, alpha, beta = state
        beta = beta * (1 - alpha * alpha)
        alpha = -(r[k] + np.flip(r[:k]) @ y[:k]) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
        return y, alpha, beta

    y[0] = -r[0]
    return fori_loop(1, len(r), step, (y, -r[0], 1.0))[0]


@nest
def orthogonalised(a):
    a, q, r = a.copy(), np.zeros_like(a), np.zeros_like(a)

    @each(0, len(a), a, q, r)
    def _(k, a, q, r):
        r[k, k] = np.sqrt(a[:, k] @ a[:, k])
        q[:, k] = a[:, k] / r[k, k]

        @each(k + 1, len(a), a, r)
        def _(j, a, r):
            r[k, j] = q[:, k] @ a[:, j]
            a[:, j] -= q[:, k] * r[k, j]

    return q + r


@nest
def rank_update(a):
    c = a.T.copy()

    @each(0, len(a), c)
    def _(i, c):
        c[i, : i + 1] *= a[0, 1]

        @each(0, len(a), c)
        def _(k, c):
            c[i, : i + 1] += a[i, k] * a[: i + 1, k]

    return c


@nest
def columns(a):
    u, p = a.copy(), np.zeros_like(a)

    @each(0, 3, u, p)
    def _(t, u, p):
        @each(1, len(a), p)
        def _(j, p):
            p[1:, j] = u[j, :-1] / (9 + p[1:, j - 1])

        @each(1, len(a), u)
        def _(j, u):
            u[::-1][j] = p.T[j] * u[::-1][j - 1] + 1

    return u


@nest
def sparse_rows(a):
    n = len(a)
    ends, places = np.asarray(numpy.arange(n + 1) * 5 // 2), np.asarray(numpy.arange(3 * n) * 7 % n)
    values, y = a.ravel()[: 3 * n], np.zeros(n)

    @each(0, n, y)
    def _(i, y):
        y[i] = values[ends[i] : ends[i + 1]] @ a[1][places[ends[i] : ends[i + 1]]]

    return y


@nest
def branches(a):
    x, y = a.ravel().copy(), a.T.ravel() * 2

    @each(1, len(x), x, y)
    def _(i, x, y):
        @when(x[i] > 0, x, y)
        def _(x, y):
            x[i] = np.sqrt(x[i]) * y[i - 1]

            @when(i + 1 < len(x), y)
            def _(y):
                y[i + 1] *= np.tanh(x[i])

            x[i - 1] *= np.cos(x[i])

        @when(y[i] < 0, y)
        def _(y):
            y[i] = np.log(1 - y[i]) * x[i - 1] * a.ravel()[i]

    return x + y


@nest
def loop_in_branch(a):
    b = a.copy()

    @each(1, len(a), b)
    def _(i, b):
        pivot = b[i, i - 1]

        @when(pivot > 0, b)
        def _(b):
            @each(0, i, b)
            def _(j, b):
                b[i, j] = np.sin(b[i, j] * pivot) + a[j, i] * b[i - 1, j]

        b[i, i] *= pivot + fori_loop(0, i, lambda j, s: np.tanh(s + b[j, i] * a[i, j]), 0.0)

    return b


@nest
def while_in_for(a):
    x = np.abs(a).ravel() + 2

    @each(1, len(x), x)
    def _(i, x):
        def shrink(x):
            x[i] = np.sqrt(x[i]) * (0.8 + np.sin(x[i - 1]) / 10)
            return x

        x[...] = while_loop(lambda x: x[i] > 1, shrink, x)

    return x


@nest
def for_in_while(a):
    def sweep(state):
        x, old = state[0], state[0].copy()

        @each(0, len(a), x)
        def _(i, x):
            x[i] = (a[0, i] - a[i, :i] @ x[:i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]

        return x, np.abs(x - old).max()

    return while_loop(lambda state: state[1] > 1e-3, sweep, (np.zeros(len(a)), 1.0))[0]


@nest
def masks(a):
    a = a.copy()

    @each(1, len(a), a)
    def _(i, a):
        row = a[i - 1]
        a[i, i] += np.log(row[row > 0]).sum() / 9
        a[i][a[i] < 0] *= a[i, i]
        a[[0, 1, 0], i] = a[i, :3] * a[i, 0]

    return a


@nest
def pointers(a):
    """Where it writes depends on what it overwrites."""
    x, after = a.ravel().copy(), np.asarray(numpy.arange(a.size) * 5 % a.size)

    @each(0, len(x), x, after)
    def _(i, x, after):
        j = after[after[i]]
        x[j] = np.sin(x[j] * x[i])
        after[after[i]] = i
        x[(x[0] > 0).astype(int)] *= -np.cos(x[j])

    return x


@nest
def swaps(a):
    def step(state, row):
        x, y = state
        x[1:] = np.tanh(x[1:] * y[:-1] + row[1:])
        x, y = cond(row[0] > 0, lambda: (y, x), lambda: (x, y * x))
        return (x, y), x[1] * y

    (x, _), rows = scan(step, (a[0], a[1]), a, reverse=True)
    return rows + x


@nest
def whole_steps(a):
    return fori_loop(0, 20, lambda i, h: np.tanh(a @ h / 4 + a[i % len(a)] / 4), a[0])
