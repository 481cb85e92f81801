"""Indices that the plan proves to be inside their axes, those that it must not, and functions of traced places."""

import numpy as np
import pytest
import scipy.special

from tensorfuse import grad, jit, vmap
from tests.traced.compare import assert_same

pytestmark = pytest.mark.usefixtures("backend")
RNG = np.random.default_rng(0)
X, I = RNG.normal(size=10), np.array([-128, -11, -1, 0, 9, 10, 127], "int8")  # noqa: E741


def agrees(function, *args):
    compiled = jit(function)
    assert_same(compiled(*args), function(*args))
    return compiled


INSIDE = {
    "order": lambda x, i: x[np.argsort(x)[::2]],
    "largest": lambda x, i: x[np.argmax(np.outer(x, i), 0)],
    "remainder": lambda x, i: x[i % 5 * 2 + (i > 0)],
    "clipped": lambda x, i: x[np.clip(i, 1, 10) - 1],
    "bits": lambda x, i: x[np.where(i > 0, i & 7, 9)],
    "search": lambda x, i: np.searchsorted(np.sort(x), i),
}
NEGATIVE = [lambda x, i: x[np.clip(i, 0, 9) - 1], lambda x, i: x[-np.argsort(x)], lambda x, i: x[i % -10]]
OUTSIDE = [
    lambda x, i: x[np.clip(i, 0, 10)],
    lambda x, i: x[1:][np.argsort(x)],
    lambda x, i: x[i % 10 + (i > 0)],
    lambda x, i: x[np.minimum(np.maximum(i, 0) + np.int8(1), 9)],  # the sum wraps around
    lambda x, i: x[np.minimum(i, 9)],
    lambda x, i: x[np.concatenate([i % 10, i[-2:-1]])],
]


@pytest.mark.parametrize("name", INSIDE)
def test_an_index_that_cannot_be_outside_is_not_checked(name):
    explained = agrees(INSIDE[name], X, I).explain()
    assert " all x" not in explained and " wrap x" not in explained


@pytest.mark.parametrize("k", range(len(NEGATIVE)))
def test_an_index_that_may_be_negative_counts_from_the_end(k):
    agrees(NEGATIVE[k], X, I)


@pytest.mark.parametrize("k", range(len(OUTSIDE)))
def test_an_index_that_may_be_outside_is_checked(k):
    with pytest.raises(IndexError, match="out of bounds"):
        jit(OUTSIDE[k])(X, I)


def test_rolls_and_insertions_at_a_traced_place():
    def f(m, k):
        rolled = np.roll(m, k[0], 1), np.roll(m.T * 2, (k[0], 3, k[0]), (0, 1, 0)), np.roll(m[:, :0], k[0], 1)
        return (
            *rolled,
            np.roll(m, (1, 2, 3), (0, 1, 0)),
            np.insert(m, k[1], m[:, 0], 1),
            np.insert(m[:1], k[1] % 2, 7, 0),
        )

    compiled, m = jit(f), RNG.normal(size=(5, 40))
    for k in np.array([[0, 0], [3, 40], [-41, -1], [40, -40], [39, 17]]):
        assert_same(compiled(m, k), f(m, k))
    with pytest.raises(IndexError):
        compiled(m, np.array([0, 41]))


def test_a_roll_in_a_loop_and_under_transformations():
    def f(x, shifts):
        total = 0.0
        for k in range(len(shifts)):
            total += (np.roll(x, shifts[k]) * np.arange(10)).sum() + np.roll(x[:k], k - 3)[:1].sum()
        return total

    shifts = RNG.integers(-20, 20, 40)
    agrees(f, X, shifts)
    assert_same(jit(grad(f))(X, shifts), np.array([f(row, shifts) for row in np.eye(10)]))
    assert_same(jit(vmap(np.roll, (None, 0)))(X, shifts), np.array([np.roll(X, k) for k in shifts]))
    assert_same(jit(vmap(np.roll, (0, None)))(np.outer(I, X), shifts[0]), np.roll(np.outer(I, X), shifts[0], 1))


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64"])
def test_membership_of_integers_that_are_near_or_far_apart(dtype):
    info, compiled = np.iinfo(dtype), jit(np.isin)
    ends = np.array([info.min, info.min + 1, info.max - 1, info.max], dtype)
    small = RNG.integers(0, 100, 50).astype(dtype)
    x = np.concatenate([ends, np.arange(100, dtype=dtype), ends[-1] - np.arange(100, dtype=dtype)])
    for wanted in (small, ends[-1] - small, ends[0] + small, np.append(small[2:], ends[[0, 3]])):
        assert compiled(x, wanted).tolist() == [item in wanted.tolist() for item in x.tolist()]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_modified_bessel_functions_keep_their_digits(dtype):
    x = np.concatenate([np.linspace(-25, 25, 401), [1e-9, 19.999, 80, np.nan], [700] * (dtype == "float64")])
    x, orders = x.astype(dtype), (0, 1, 2)
    for n, found in zip(orders, jit(lambda x: [scipy.special.iv(x.dtype.type(k), x) for k in orders])(x), strict=True):
        np.testing.assert_allclose(found, scipy.special.iv(n, x.astype(float)), 50 * np.finfo(dtype).eps)


def test_the_slope_of_a_cube_root():
    assert_same(jit(vmap(grad(np.cbrt)))(np.array([0, -8, np.inf])), np.array([np.inf, 1 / 12, 0]))


@pytest.mark.parametrize("ufunc", [np.add, np.maximum, np.multiply], ids=lambda f: f.__name__)
def test_many_segments(ufunc):
    cuts = (
        np.arange(2, 50, 4),
        np.array([0, 3, 3, 9, 7, 12, 20, 22, 30, 41, 45]),
        np.array([0, 1, 2, 3, 4, 5, 6, 7, 9]),
        np.array([5, 0, 49]),
    )
    agrees(lambda m: [ufunc.reduceat(m, starts, 1) for starts in cuts], RNG.integers(1, 4, (2, 50), "int8"))


def test_long_rows_of_bytes_are_sorted():
    agrees(lambda x: (np.sort(x), np.sort(x)[:, 7:9], np.unique(x)), RNG.integers(-128, 128, (2, 300), "int8"))


def test_a_complex_array_to_the_half_is_its_root():
    z = np.array([-4, complex(-4, -0.0), 0, 3 + 4j])
    np.testing.assert_allclose(jit(lambda z: z**0.5)(z), [2j, -2j, 0, 2 + 1j], 1e-15)  # XLA goes by the angle


def test_membership_of_complex_numbers():
    z = RNG.integers(0, 9, (2, 60)) + 1j * RNG.integers(0, 9, (2, 60))
    z[:, :3] = [np.nan, complex(0, np.nan), -0.0]
    agrees(lambda z: (np.isin(z, z[1]), np.isin(z[0].real, z[1, 2:])), z)


def test_complex_functions_far_from_the_real_axis():
    z = np.array([1 + 1000j, -2 - 800j, 0.3 + 0.2j, 0])
    agrees(lambda z: (np.tan(z), np.sinh(z), np.cosh(z)), z)
