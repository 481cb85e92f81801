"""A loop or branch makes its checks however little of an output is used. Assumed shapes rest on those checks."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorfuse.tensor as T
from tensorfuse import function, reduce, scan
from tensorfuse.ifelse import ifelse
from tensorfuse.tensor import slinalg

#: Each is ``x[k : k + 3]``, which is shorter than 3 near the end.
WINDOWS = {
    "branch": lambda x, k: ifelse(k > 0, x[k : k + 3], x[:3]),
    "result": lambda x, k: scan(lambda i: x[i : i + 3], T.arange(k, k + 1))[0][0],
    "carry": lambda x, k: reduce(lambda i, h: x[i : i + 3] + 0 * h.sum(), T.arange(k, k + 1), x[:3])[0],
}


def beside_an_unused_carry(y):
    zero = T.zeros((), "float64")
    (_, lengths), _ = scan(lambda a, b: (a + y.sum(), b + y.shape[0]), outputs_info=[zero, zero], n_steps=1)
    return lengths[-1]


#: Each is the length of ``window(k)``.
LENGTHS = {
    "in a step": lambda window, k: scan(lambda i: window(i).shape[0], T.arange(k + 1))[0][-1],
    "in a branch": lambda window, k: ifelse(k >= 0, window(k).shape[0], k),
    "of a stack": lambda window, k: scan(lambda i: T.zeros_like(window(i)), T.arange(k, k + 1))[0].shape[1],
    "beside an unused carry": lambda window, k: beside_an_unused_carry(window(k)),
}


@pytest.mark.parametrize("window", WINDOWS)
def test_a_shape_alone_is_right_at_any_depth(backend, window):
    x, k = T.dvector(), T.lscalar()
    for where, length in LENGTHS.items():
        f = function([x, k], length(lambda i: WINDOWS[window](x, i), k))
        assert_array_equal([f(np.arange(4.0), i) for i in range(4)], [3, 3, 2, 1], where)


def test_an_assertion_is_made_in_every_step(backend):
    x, small = T.dvector(), T.opt.Assert("too large")
    doubled = scan(lambda v: small(2 * v, v < 2), x)[0]
    firsts = scan(lambda v: small(x[0], v < 2), x)[0]
    total = scan(lambda v, s: (small(2 * v, s < 2), s + v), x, [None, T.zeros((), "float64")])[0][0]
    for y, want in (doubled, [0, 2, 0]), (doubled[-1], 0), (doubled[-2:], [2, 0]), (firsts, [0] * 3), (total[-1], 0):
        f = function([x], y)
        assert_array_equal(f([0, 1, 0]), want)
        with pytest.raises(AssertionError, match="too large"):
            f([5, -5, 1])


def test_the_checks_of_an_unused_output_go_with_it(backend):
    x, zero = T.dvector(), T.zeros((), "float64")

    def step(v, total, checked):
        return total + v, T.opt.Assert("too large")(checked + v, v < 2), slinalg.solve(T.eye(2), x * v / 0)

    (totals, checked, solved), _ = scan(step, x, [zero, zero, None])
    assert_array_equal(function([x], [totals, T.grad(totals.sum(), x)])([1, 2]), [[1, 3], [2, 1]])
    for y, error in (checked, AssertionError), (solved, ValueError):
        with pytest.raises(error):
            function([x], y)([1, 2])
