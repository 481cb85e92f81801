"""Forms that overflow or cancel as written give their true value and slope."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import erf, erfc, erfcx, log_ndtr

import tensorfuse.tensor as T
from tensorfuse import function
from tensorfuse.tensor.nnet import sigmoid

ROOT = np.sqrt(np.pi)
TAIL = np.log(erfcx(40)) - 1600, 2 / ROOT / erfcx(40)
#: The form, where it is taken, and its value and slope there.
CASES = {
    "log(1 + x)": (lambda x: T.log(1 + x), 1e-20, 1e-20, 1),
    "exp(x) - 1": (lambda x: T.exp(x) - 1, 1e-20, 1e-20, 1),
    "softplus": (lambda x: T.log(1 + T.exp(x)), 800, 800, 1),
    "log(sigmoid)": (lambda x: T.log(sigmoid(x)), -800, -800, 1),
    "log(1 - sigmoid)": (lambda x: T.log(1 - sigmoid(x)), 800, -800, -1),
    "exp / (1 + exp)": (lambda x: T.exp(x) / (1 + T.exp(x)), 800, 1, 0),
    "sigmoid times exp": (lambda x: sigmoid(-x) * T.exp(x), 800, 1, 0),
    "sigmoid times exp, apart": (lambda x: T.exp(-x) * 3 * sigmoid(x), -800, 3, 0),
    "added exponentials": (lambda x: T.log(T.exp(x) + T.exp(2 * x)), 800, 1600, 2),
    "three exponentials": (lambda x: T.log(T.exp(x) + T.exp(x - 1e3) + T.exp(x)), -800, np.log(2) - 800, 1),
    "summed exponentials": (lambda x: T.log(T.exp(T.stack([x, x])).sum(0)), 800, np.log(2) + 800, 1),
    "log(1 - exp), near 0": (lambda x: T.log(1 - T.exp(x)), -1e-20, np.log(1e-20), -1e20),
    "log(1 - exp), far": (lambda x: T.log1p(-T.exp(x)), -50, -np.exp(-50), -np.exp(-50)),
    "1 - erf": (lambda x: 1 - T.erf(x), 7, erfc(7), -2 / ROOT * np.exp(-49)),
    "1 + erf": (lambda x: 1 + T.erf(x), -7, erfc(7), 2 / ROOT * np.exp(-49)),
    "erf - 1": (lambda x: T.erf(x) - 1, 7, -erfc(7), 2 / ROOT * np.exp(-49)),
    "1 - erfc": (lambda x: 1 - T.erfc(x), 1e-20, erf(1e-20), 2 / ROOT),
    "erfc(-x) - 1": (lambda x: T.erfc(-x) - 1, 1e-20, erf(1e-20), 2 / ROOT),
    "log(erfc)": (lambda x: T.log(T.erfc(x)), 40, TAIL[0], -TAIL[1]),
    "log(1 + erf)": (lambda x: T.log(1 + T.erf(x)), -40, *TAIL),
    "probit": (lambda x: T.log(0.5 + 0.5 * T.erf(x)), -40, log_ndtr(-40 * np.sqrt(2)), TAIL[1]),
    "log(erfc / 2)": (lambda x: T.log(T.erfc(x) / 2), 40, TAIL[0] - np.log(2), -TAIL[1]),
}


def test_values_and_slopes(backend):
    inputs = [T.dscalar(name) for name in CASES]
    values = [case[0](x) for case, x in zip(CASES.values(), inputs, strict=True)]
    found = function(inputs, values + T.grad(sum(values), inputs))(*(case[1] for case in CASES.values()))
    for k, (name, (_, _, value, slope)) in enumerate(CASES.items()):
        assert_allclose(found[k :: len(CASES)], [value, slope], 1e-9, 1e-300, err_msg=name)


@pytest.mark.parametrize("name", CASES)
def test_a_nan_is_not_hidden(name):
    x = T.dscalar()
    assert np.isnan(CASES[name][0](x).eval({x: np.nan}))
