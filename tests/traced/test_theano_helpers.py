"""A helper that was written for symbolic variables, called inside a traced function."""

import numpy
import pytest

import tensorfuse
import tensorfuse.numpy as np
import tensorfuse.tensor as T
from tensorfuse import TracingError, jit

M = numpy.arange(6.0).reshape(2, 3)


def made():
    floats = [T.zeros(2), T.ones((2, 1)), T.empty(0), T.eye(2), T.tri(2), T.identity(2), T.full(2, 0.1), T.array(0.1)]
    floats += [T.arange(0.1, 0.35, 0.1), T.linspace(0, 1, 3), T.logspace(0, 1, 3), T.asarray(0.1)]
    return [*floats, T.arange(3), T.full(2, 1), T.zeros(2, "int8"), T.linspace(numpy.float64(0), 1, 3), T.array([0.1])]


def test_what_it_makes_follows_floatx_at_each_call(backend):
    traced = jit(made)
    for floatx in ("float32", "float64"):
        tensorfuse.config.floatX = floatx
        for got, expected in zip(traced(), tensorfuse.function([], made())(), strict=True):
            assert got.dtype == expected.dtype
            numpy.testing.assert_allclose(got, expected, 1e-6)


def test_numpys_own_names_ignore_floatx():
    tensorfuse.config.floatX = "float32"
    assert jit(lambda: np.zeros(2))().dtype == "float64"


@pytest.mark.parametrize(
    "helper",
    [
        lambda m: T.add(m, m, m),
        lambda m: T.fill_diagonal(m, 0),
        lambda m: T.split(m[None], [1, 1], 2),
        lambda m: T.var(m, ddof=1),
        lambda m: T.std(m, (0, 1), ddof=1),
    ],
)
def test_a_call_with_two_meanings_is_refused(helper):
    with pytest.raises(TracingError, match="two meanings"):
        jit(helper)(M.copy())


def test_a_call_with_one_meaning_is_not():
    got = jit(lambda m: [T.add.reduce(T.add(m, 1)), T.var(m, 1, ddof=1), T.cast(T.split(m, [1], 0)[1], "int8")])(M)
    assert [y.tolist() for y in got] == [[5, 7, 9], [1, 1], [[3, 4, 5]]]
