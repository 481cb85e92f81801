"""NUTS on three standard models: seconds from building the model to the trace, and microseconds for a gradient's step.

tensorfuse run --backend llvm benchmarks/nuts.py     with TENSORFUSE_CACHE_DIR an empty folder
python benchmarks/nuts.py                            on the real Theano, with THEANO_FLAGS=base_compiledir=EMPTY
"""

import logging
import time
import warnings

import numpy as np
import pymc3 as pm

rng = np.random.RandomState(0)


def schools():
    effects = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", 0, 1, shape=8)
    errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    pm.Normal("y", effects, errors, observed=np.array([28.0, 8, -3, 7, -1, 1, 18, 12]))


def regression():
    x, group = rng.randn(1000, 10), rng.randint(20, size=1000)
    levels = pm.HalfNormal("scale", 1) * pm.Normal("z", 0, 1, shape=20)
    logits = pm.math.dot(x, pm.Normal("beta", 0, 1, shape=10)) + levels[group]
    pm.Bernoulli("y", logit_p=logits, observed=rng.rand(1000) < 1 / (1 + np.exp(-x[:, 0] - np.sin(group))))


def volatility():
    level = pm.GaussianRandomWalk("level", sigma=pm.Exponential("step", 10), shape=300)
    returns = rng.standard_t(8, 300) * np.exp(np.cumsum(rng.randn(300)) * 0.1)
    pm.StudentT("y", pm.Exponential("nu", 0.1), lam=pm.math.exp(-2 * level), observed=returns)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.getLogger("pymc3").setLevel(logging.ERROR)
    for build in (schools, regression, volatility):
        start, stamps = time.perf_counter(), []
        with pm.Model():
            build()
            options = dict(chains=1, progressbar=False, random_seed=1, compute_convergence_checks=False)
            trace = pm.sample(1000, tune=500, callback=lambda s=stamps, **_: s.append(time.perf_counter()), **options)
        whole, drawing = time.perf_counter() - start, stamps[-1] - stamps[499]
        steps = trace["tree_size"].sum()
        print(f"{build.__name__:12} {whole:6.1f} s {drawing:6.2f} ms a draw {drawing / steps * 1e6:6.1f} us a step")
