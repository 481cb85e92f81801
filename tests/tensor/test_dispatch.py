"""NumPy's functions on variables. The values are tested in tests/table."""

import numpy as np
import pytest
import scipy.special

import tensorfuse
import tensorfuse.tensor as T

x, m = T.fvector("x"), T.dmatrix("m")


def test_numpy_defers_to_variables():
    weights = tensorfuse.shared(np.ones(2))
    results = [np.ones(2) * x, np.exp(x), np.sum(weights), np.prod([m.shape[0], m.shape[1]]), scipy.special.erf(x)]
    assert all(isinstance(result, T.TensorVariable) for result in results)
    assert (np.float32(2) * x).dtype == "float32" and (np.float64(2) * x).dtype == "float64"
    np.testing.assert_allclose(T.tanh(np.ones(2)).eval(), np.tanh([1, 1]))


def test_adding_a_variable_to_an_array_rebinds_the_name():
    total = array = np.zeros(2)
    total += x
    assert total.eval({x: [1, 2]}).tolist() == [1, 2] and not array.any()


def test_questions_about_types_get_plain_answers():
    assert np.ndim(m) == 2 and np.result_type(x, "int32") == "float64" and np.iscomplexobj(x) is False
    assert np.array([x, x], object).shape == np.array([x[0], x[1]]).shape == (2,) and not np.isscalar(x)


def test_linalg_is_dispatched():
    np.testing.assert_allclose(np.linalg.inv(m).eval({m: np.diag([2.0, 4])}), np.diag([0.5, 0.25]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: np.histogram(x), "numpy.histogram has no symbolic form"),
        (lambda: np.fft.fft(x), "numpy.fft.fft has no symbolic form"),
        (lambda: np.spacing(x), "spacing has no symbolic form"),
        (lambda: np.add.at(x, [0], 1), "add.at has no symbolic form"),
        (lambda: np.exp(x, out=np.zeros(2)), "cannot write into out="),
        (lambda: np.sum(x, initial=3), "does not take initial"),
        (lambda: np.reshape(m, (-1,), order="F"), "does not take order"),
    ],
)
def test_what_is_not_supported_says_so(call, message):
    with pytest.raises(TypeError, match=message):
        call()
