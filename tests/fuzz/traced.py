"""Random views, writes and masks under jit, on an argument and a captured array. All must end as in NumPy."""

# ruff: noqa: B023

import numpy

import tensorfuse
import tensorfuse.numpy as np
from tests.traced.compare import assert_same


class Dice:
    """As ``random.Random``, in plain Python, so that one trace serves every call."""

    def __init__(self, seed):
        self.state = seed

    def randrange(self, start, stop=None):
        self.state = (self.state * 6364136223846793005 + 1442695040888963407) % 2**64
        return (self.state >> 33) % start if stop is None else start + (self.state >> 33) % (stop - start)

    def randint(self, low, high):
        return self.randrange(low, high + 1)

    def random(self):
        return self.randrange(1000) / 1000

    def choice(self, items):
        return items[self.randrange(len(items))]

    def sample(self, items, count):
        return sorted(items, key=lambda _: self.random())[:count]


def basic_key(rng, x, place):
    key = []
    for n in x.shape[: rng.randint(0, x.ndim)]:
        ends = [rng.choice([None, None, rng.randint(-n - 1, n + 1)]) for _ in range(2)]
        choices = [slice(*ends, rng.choice([None, None, 2, -1, -2])), slice(None)]
        key += [None] * (rng.random() < 0.1) + [rng.choice(choices + ([rng.randrange(-n, n), place % n] if n else []))]
    return (*key, ...)


def advanced_key(rng, x, order):
    if not x.size or not x.ndim:
        return ...
    axis = rng.randrange(x.ndim)
    n, before = x.shape[axis], [slice(None, None, rng.choice([1, -1]))] * axis
    return rng.choice([x > 3, (*before, order[:2] % n), (*before, [0, n - 1]), (*before, np.arange(n) % 2 == 0)])


def other_shape(rng, x):
    factor = rng.choice([k for k in (1, 2, 3, 4) if x.size % k == 0])
    return rng.choice([(x.size,), (factor, x.size // factor), (x.size // factor, 1, factor)])


def sequence(seed, held):
    def program(a, order, k):
        rng, pool = Dice(seed), [a, held["b"], np.zeros((3, 4)), np.arange(6.0)]
        for _ in range(14):
            x, y = rng.choice(pool), rng.choice(pool)
            key, value = (
                basic_key(rng, x, rng.choice([order[0], k])),
                y.sum() % 5 if rng.random() < 0.7 else rng.randint(0, 9),
            )
            makers = [
                lambda: x[key],
                lambda: x.transpose(rng.sample(range(x.ndim), x.ndim)),
                lambda: x.reshape(other_shape(rng, x), order=rng.choice("CCF")),
                lambda: x.ravel(rng.choice("CF")),
                lambda: np.asarray(x + 1),
                lambda: np.copy(x),
                lambda: np.squeeze(np.flip(x[None])),
                lambda: np.ascontiguousarray(x),
                lambda: np.asarray(x[:, [0]] if x.ndim > 1 and x.size else x.sum(0 if x.ndim else None)),
            ]
            step = rng.randrange(12)
            if step < 4:
                pool.append(rng.choice(makers)())
            elif step == 4:
                x[key] = value
            elif step == 5:
                x[key] += np.flip(x[key]) * 0.5
            elif step == 6:
                x[advanced_key(rng, x, order)] = value
            elif step == 7:
                x[advanced_key(rng, x, order)] -= value
            elif step == 8:
                np.add(x, value, out=x)
            elif step == 9:
                np.add.at(x, advanced_key(rng, x, order), value)
            elif step == 10:
                np.copyto(x, value + x[x > 4].sum() % 3, where=x < 3)
            else:
                held["kept"] = x[key]
        return pool

    return program


def calls(seed, wrap):
    values, held = numpy.random.default_rng(seed), {}
    f = wrap(sequence(seed, held))
    for k in range(2):
        a = values.integers(0, 9, (2, 3, 4)) + 0.0
        held["b"] = (values.integers(0, 9, (4, 6)) + 0.0).T[:: 1 + seed % 2]
        pool = f(a, values.permutation(5), k)
        yield pool, held, [numpy.shares_memory(x, y) for x in pool for y in (a, held["b"])]


def verdict(seed, backend):
    """None if it agrees. A write whose meaning the trace cannot know may be refused."""
    with tensorfuse.Session(backend):
        try:
            for got, expected in zip(calls(seed, tensorfuse.jit), calls(seed, lambda f: f), strict=True):
                assert_same(got, expected)
        except Exception as error:
            return "unjudged" if "may or may not share" in str(error) else f"{type(error).__name__}: {error}"
    return None
