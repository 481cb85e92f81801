"""NumPy and SciPy calls that cannot take a variable say so: none drops it."""

import numpy as np
import pytest
import scipy.special

import tensorfuse.tensor as T
from tensorfuse import function

M, V = T.dmatrix("m"), T.dvector("v")
REFUSED = {
    "fill_diagonal": lambda: np.fill_diagonal(M * 1, 9),
    "copyto": lambda: np.copyto(V * 1, 0),
    "put": lambda: np.put(V * 1, [0], 1),
    "putmask": lambda: np.putmask(V * 1, V > 0, 1),
    "ufunc.at": lambda: np.add.at(V * 1, [0], 1),
    "out": lambda: np.exp(V, out=np.zeros(3)),
    "asarray": lambda: np.asarray(V),
    "scipy": lambda: scipy.special.softmax(V),
    "lengths as flags": lambda: T.patternbroadcast(M, (3, 2)),
}


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused(name):
    with pytest.raises((TypeError, ValueError)):
        REFUSED[name]()


def test_a_shape_plus_a_tuple_is_never_a_sum():
    with pytest.raises(ValueError, match="shape plus a tuple"):
        T.zeros(M.shape + (2,))
    assert T.zeros((*M.shape, 2)).eval({M: np.ones((2, 3))}).shape == (2, 3, 2)


def test_lengths_in_a_type_are_lengths(backend):
    kind = T.TensorType("float64", (None, 2))
    assert kind.broadcastable == (False, False) and kind == T.TensorType("float64", shape=(None, 2))
    x = kind("x")
    f = function([x], x * 2)
    assert f(np.ones((3, 2))).sum() == 12
    with pytest.raises((TypeError, ValueError), match="2"):
        f(np.ones((3, 3)))


@pytest.mark.parametrize("end", [np.inf, np.nan])
def test_a_range_with_no_end_is_refused(backend, end):
    n = T.dscalar()
    with pytest.raises(ValueError):
        function([n], T.arange(n))(end)
