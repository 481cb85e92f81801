"""Draws inside loops are NumPy's own, and leave each generator where NumPy would."""

import math
import pickle

import numpy as np
import pytest

from tensorfuse import jit
from tests.traced.compare import assert_same

BOTH = """
g.random(); g.random(3); g.uniform(-1, 2); g.uniform(x, x + 1, 2); g.normal(); g.normal(1, 2, (2, 2))
g.standard_normal(3); g.exponential(2); g.standard_exponential(); g.laplace(); g.gumbel(1, 2); g.logistic()
g.poisson(3); g.poisson(40 + x, 2); g.binomial(9, 0.3); g.binomial(200, 0.6); g.gamma(2 + x, 3); g.standard_gamma(0.5)
g.beta(1 + x, 2); g.chisquare(3); g.standard_t(4); g.standard_cauchy(); g.choice(7); g.choice(5, 3); g.normal(0, 0)
g.choice(3, p=np.array([x, 1, 2]) / (x + 3)); g.choice(4, 2, replace=False); g.permutation(4); g.dirichlet([1, 2])
g.poisson(np.array([1, 9]) + x); g.weibull(2); g.normal(x, x + 1); g.lognormal()
g.random(1 + (x * 3).astype(int)).sum()
"""
NEW = "g.integers(5); g.integers(-3, 2**40, 2); "
NEW += "g.integers((x * 9).astype(int), 10); g.integers(1); g.integers(3, endpoint=True)"
OLD = "g.randint(5); g.randint(-3, 2**40, 2, 'int64'); g.randint((x * 9).astype(int), 10); "
OLD += "g.rand(); g.randn(); g.randn(3)"
GENERATORS = {
    "default": (lambda: np.random.default_rng(3), NEW),
    "twister": (lambda: np.random.Generator(np.random.MT19937(3)), NEW),
    "philox": (lambda: np.random.Generator(np.random.Philox(3)), NEW),
    "legacy": (lambda: np.random.RandomState(3), OLD),
    "legacy on PCG": (lambda: np.random.RandomState(np.random.PCG64(3)), OLD),
}


@pytest.mark.engine("llvm")
@pytest.mark.parametrize("name", GENERATORS)
def test_every_kind_of_draw_in_a_native_loop(name):
    make, own = GENERATORS[name]
    draws = [eval(f"lambda g, x: {text.strip()}") for text in f"{BOTH};{own}".replace("\n", ";").split(";") if text]

    def f(g, xs):
        out = np.zeros((len(xs), len(draws)))
        for i, x in enumerate(xs):
            for k, draw in enumerate(draws):
                out[i, k] = np.sum(draw(g, x))
        return out

    ours, theirs, xs, compiled = make(), make(), np.linspace(0, 0.9, 40), jit(f, backend="llvm")
    np.testing.assert_allclose(compiled(ours, xs), f(theirs, xs), 1e-14, 1e-14)
    assert (ours.normal(), ours.random()) == (theirs.normal(), theirs.random())
    assert "driven" not in compiled.explain()


def metropolis(g, n):
    x, chain = 0.0, np.empty(n)
    for i in range(n):
        y = x + g.normal(0, 0.5)
        if y < x or g.random() < math.exp(0.5 * (x * x - y * y)):
            x = y
        chain[i] = x
    return chain


def test_a_sampler_serves_each_kind_of_generator(backend):
    f = jit(metropolis)
    for make, _ in GENERATORS.values():
        ours, theirs = make(), make()
        for _ in range(2):
            assert_same(f(ours, 12), metropolis(theirs, 12))


@pytest.mark.engine("llvm")
def test_a_sampler_leaves_nothing_to_the_host():
    f = jit(metropolis, backend="llvm")
    assert "host nodes: none" in f.explain(np.random.default_rng(0), 100)


def test_a_parameter_that_numpy_refuses(backend):
    def f(g, rates):
        total = 0
        for rate in rates:
            total += g.poisson(rate)
        return total

    g = np.random.default_rng(0)
    with pytest.raises(ValueError, match="lam"):
        jit(f)(g, np.linspace(3, -1, 12))
    assert g.random() == np.random.default_rng(0).random()


def test_our_generators_are_returned_and_pickled(backend):
    for make in (np.random.RandomState, np.random.default_rng):
        made = pickle.loads(pickle.dumps(jit(lambda seed, make=make: make(seed))(3)))
        assert made.normal() == make(3).normal()
