"""Random sequences of views and writes: every array must end as it does in NumPy."""

import numpy
import pytest

import tensorfuse
import tensorfuse.numpy as np
from tests.fuzz.traced import verdict
from tests.traced.compare import agrees


def test_many_sequences(request):
    first = 1000 * request.config.getoption("--seed")
    assert {verdict(seed, "numpy") for seed in range(first, first + 150)} <= {None, "unjudged"}


@pytest.mark.parametrize("seed", range(200, 208))
def test_sequences_on_the_engine(backend, seed):
    assert verdict(seed, backend) in (None, "unjudged")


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


def test_the_first_power_is_the_matrix_itself():
    agrees(lambda a: np.linalg.matrix_power(a, 1).fill(9), numpy.ones((2, 2)))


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
