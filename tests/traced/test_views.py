"""Random sequences of views and writes: every array must end as it does in NumPy."""

import random

import numpy
import pytest

import tensorfuse
import tensorfuse.numpy as np
from tests.traced.compare import agrees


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


def sequence(seed):
    def program(a, b, order):
        rng, pool = random.Random(seed), [a, b, np.zeros((3, 4)), np.arange(6.0)]
        for _ in range(14):
            x, y = rng.choice(pool), rng.choice(pool)
            key, value = basic_key(rng, x, order[0]), y.sum() % 5 if rng.random() < 0.7 else rng.randint(0, 9)
            makers = [
                lambda: x[key],  # noqa: B023
                lambda: x.transpose(rng.sample(range(x.ndim), x.ndim)),  # noqa: B023
                lambda: x.reshape(other_shape(rng, x), order=rng.choice("CCF")),  # noqa: B023
                lambda: x.ravel(rng.choice("CF")),  # noqa: B023
                lambda: np.asarray(x + 1),  # noqa: B023
                lambda: np.copy(x),  # noqa: B023
                lambda: np.squeeze(np.flip(x[None])),  # noqa: B023
                lambda: np.ascontiguousarray(x),  # noqa: B023
                lambda: np.asarray(x[:, [0]] if x.ndim > 1 and x.size else x.sum(0 if x.ndim else None)),  # noqa: B023
            ]
            step = rng.randrange(9)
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
            else:
                np.add(x, value, out=x)
        return pool

    return program


def check(seed):
    values = numpy.random.default_rng(seed)
    a, b = values.integers(0, 9, (2, 3, 4)) + 0.0, (values.integers(0, 9, (4, 6)) + 0.0).T[:: 1 + seed % 2]
    agrees(sequence(seed), a, b, values.permutation(5))


def test_many_sequences(request):
    with tensorfuse.Session("numpy"):
        for seed in range(150):
            check(seed + 1000 * request.config.getoption("--seed"))


@pytest.mark.parametrize("seed", range(200, 208))
def test_sequences_on_the_engine(backend, seed):
    check(seed)


#: NumPy gives the very memory here, or a copy, by an order that the trace does not know.
MAYBE_COPIES = {
    "ascontiguousarray": lambda b: np.ascontiguousarray(b),
    "asfortranarray": lambda b: np.asfortranarray(b.T),
    "asarray": lambda b: np.asarray(b, order="c"),
    "astype": lambda b: b.astype(b.dtype, "C", copy=False),
    "require": lambda b: np.require(b, None, "C"),
    "ravel of a column": lambda b: b[:, 0].ravel(),
    "asarray_chkfinite": lambda b: np.asarray_chkfinite(b),
    "histogram_bin_edges": lambda b: np.histogram_bin_edges(b, b[0]),
}


@pytest.mark.parametrize("name", MAYBE_COPIES)
def test_a_write_through_what_may_be_a_copy_is_refused(name):
    def program(a, keep):
        b = np.einsum("ij,jk->ik", a, a)
        made = MAYBE_COPIES[name](b)
        (made if keep else made.copy())[0] = 9
        return b, made

    agrees(lambda a: program(a, False), numpy.ones((2, 2)))
    with pytest.raises(tensorfuse.TracingError, match="may or may not share"):
        tensorfuse.jit(lambda a: program(a, True))(numpy.ones((2, 2)))
