"""A derivative is a graph over the user's own variables, whatever was stabilised on the way."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import function, shared
from tensorfuse.graph.traversal import ancestors

STABILISED = {
    "softplus": lambda a: T.log(1 + T.exp(a)),
    "log sigmoid": lambda a: T.log(T.nnet.sigmoid(a)),
    "log softmax": lambda a: T.log(T.nnet.softmax(a[None]))[0],
    "expm1": lambda a: T.exp(a) - 1,
    "probit": lambda a: T.log(1 + T.erf(a)),
    "in a loop": lambda a: tensorfuse.scan(lambda e: T.log(1 + T.exp(e)), a)[0],
}


@pytest.mark.parametrize("first", STABILISED)
def test_an_intermediate_can_be_replaced_and_differentiated_by(backend, first):
    a, w, q = shared(np.array([0.5, -1.0, 2.0])), shared(np.array([1.0, 2.0, 3.0])), T.dvector()
    h = T.tanh(STABILISED[first](a))
    cost = ((h * w) ** 2).sum()
    g, moved = T.grad(cost, w), T.Rop(cost, w, T.ones_like(w))
    assert h in ancestors([g]) and h in ancestors([moved])
    ones = np.ones(3)
    assert_allclose(np.hstack(function([q], [g, moved], givens={h: q})(ones)), [2, 4, 6, 12])
    assert_allclose(function([h], g)(ones), [2, 4, 6])
    assert_allclose(function([q], tensorfuse.clone(g, {h: q}))(ones), [2, 4, 6])
    assert_allclose(tensorfuse.gradient.hessian(cost, h).eval().diagonal(), [2, 8, 18])
    held = T.grad(g.sum() + a.sum(), a, consider_constant=[h])
    assert_allclose(held.eval(), ones)


def test_the_variable_that_a_rewrite_looks_through_can_be_given(backend):
    p, w, q = T.nnet.sigmoid(shared(np.array([2.0]))), shared(np.ones(1)), T.dvector()
    cost = -(w * T.log(p)).sum()
    assert_allclose(np.hstack(function([q], [cost, T.grad(cost, w)], givens={p: q})([0.5])), np.log(2))


def test_an_input_that_only_the_cost_reads_is_not_unused(backend):
    x, y = T.dvector(), T.dvector()
    assert_allclose(function([x, y], T.grad(T.dot(x, y), x))([1, 2], [3, 4]), [3, 4])
    assert_allclose(function([x, y], T.grad(x.sum() + y.sum(), x))([1, 2], [3, 4]), [1, 1])
