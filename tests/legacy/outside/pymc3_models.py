"""PyMC3 models of each kind, against what is known of their posteriors. Run under the runner, with PyMC3 installed."""

import logging
import sys
import time
import traceback
import warnings

import numpy as np
import pymc3 as pm
import scipy.stats
import theano
import theano.tensor as tt

rng = np.random.RandomState(0)
DATA = rng.normal(1.5, 1, 50)
POSTERIOR = DATA.sum() / (len(DATA) + 1 / 100), (len(DATA) + 1 / 100) ** -0.5
MODELS = []


def model(function):
    MODELS.append(function)
    return function


def sample(draws=300, **options):
    options = dict(tune=300, chains=1, cores=1, progressbar=False, random_seed=1) | options
    if pm.__version__ >= "3.9" or pm.__version__.startswith("3.1"):
        options.setdefault("return_inferencedata", False)
    return pm.sample(draws, **options)


def near(found, expected, tolerance):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def conjugate():
    return pm.Normal("y", pm.Normal("mu", 0, 10), 1, observed=DATA)


@model
def log_densities():
    pm.Gamma("g", 2, 3, transform=None), pm.StudentT("t", 4, 1, sigma=2), pm.Beta("b", 2, 5, transform=None)
    expected = scipy.stats.gamma(2, scale=1 / 3).logpdf(0.7) + scipy.stats.t(4, 1, 2).logpdf(-1)
    near(pm.modelcontext(None).logp(g=0.7, t=-1.0, b=0.2), expected + scipy.stats.beta(2, 5).logpdf(0.2), 1e-9)


@model
def nuts_and_predictive_sampling():
    conjugate()
    trace = sample()
    near([trace["mu"].mean(), trace["mu"].std()], POSTERIOR, 0.05)
    near(pm.sample_posterior_predictive(trace, progressbar=False, random_seed=1)["y"].mean(), POSTERIOR[0], 0.1)
    near(pm.sample_prior_predictive(400, random_seed=1)["mu"].std(), 10, 1.5)


@model
def chains_by_fork_with_arviz():
    import arviz

    conjugate()
    summary = arviz.summary(sample(chains=2, cores=2, random_seed=[1, 2]))
    near([summary["mean"]["mu"], summary["r_hat"]["mu"]], [POSTERIOR[0], 1], 0.06)


@model
def chains_by_spawn():
    conjugate()
    if pm.__version__ != "3.8":  # which cannot choose
        near(sample(chains=2, cores=2, random_seed=[1, 2], mp_ctx="spawn")["mu"].mean(), POSTERIOR[0], 0.05)


@model
def discrete_variables():
    counts = np.r_[rng.poisson(8, 20), rng.poisson(1, 20)]
    at, rates = pm.DiscreteUniform("at", 0, 39), pm.Exponential("rates", 0.2, shape=2)
    pm.Poisson("y", tt.switch(np.arange(40) < at, rates[0], rates[1]), observed=counts)
    near(np.median(sample()["at"]), 20, 1)


@model
def maximum_and_hessian():
    conjugate()
    best = pm.find_MAP(progressbar=False)
    near([best["mu"], pm.find_hessian(best)[0, 0] ** -0.5], POSTERIOR, 1e-4)


@model
def advi_on_minibatches():
    pm.Normal("y", pm.Normal("mu", 0, 10), 1, observed=pm.Minibatch(DATA, 10), total_size=len(DATA))
    fit = pm.fit(3000, obj_optimizer=pm.adam(learning_rate=0.01), progressbar=False, random_seed=1)
    draws = fit.sample(500)["mu"]
    near([draws.mean(), draws.std()], POSTERIOR, 0.1)


@model
def gaussian_process():
    x, new = np.linspace(0, 5, 20)[:, None], np.array([[0.3], [2.2]])
    process = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.Gamma("length", 2, 1)))
    process.marginal_likelihood("y", x, np.sin(x[:, 0]), 0.01)
    near(process.predict(new, pm.find_MAP(progressbar=False), diag=True)[0], np.sin(new[:, 0]), 0.01)


@model
def covariance_matrix():
    rows = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 2]], 400)
    packed = pm.LKJCholeskyCov("packed", n=2, eta=1, sd_dist=pm.Exponential.dist(1))
    factor = pm.expand_packed_triangular(2, packed)
    pm.Deterministic("covariance", factor.dot(factor.T))
    pm.MvNormal("y", np.zeros(2), chol=factor, observed=rows)
    near(sample(100, tune=150)["covariance"].mean(0), np.cov(rows.T), 0.1)


@model
def mixture():
    means = pm.Normal("means", [-2, 2], 3, shape=2)
    values = np.r_[rng.normal(-3, 1, 100), rng.normal(3, 1, 300)]
    pm.NormalMixture("y", pm.Dirichlet("weights", np.ones(2), shape=2), means, 1, observed=values)
    near(pm.find_MAP(progressbar=False)["weights"], [0.25, 0.75], 0.02)


@model
def differential_equation():
    times = np.arange(1.0, 6)
    decay = pm.ode.DifferentialEquation(lambda y, t, p: -p[0] * y[0], times, n_states=1, n_theta=1, t0=0)
    pm.Normal("y", decay(y0=[2.0], theta=[pm.HalfNormal("rate", 1)]), 0.01, observed=2 * np.exp(-0.4 * times)[:, None])
    near(pm.find_MAP(progressbar=False)["rate"], 0.4, 1e-3)


@model
def shared_data_and_scan():
    series = pm.Data("series", 0.8 ** np.arange(10))
    rate = pm.Uniform("rate", 0, 1)
    path, _ = theano.scan(lambda x, rate: x * rate, outputs_info=tt.ones((), "float64"), non_sequences=rate, n_steps=9)
    pm.Normal("y", path, 0.01, observed=series[1:])
    pm.set_data({"series": 0.6 ** np.arange(10)})
    near(pm.find_MAP(progressbar=False)["rate"], 0.6, 1e-3)


def main(words):
    warnings.simplefilter("ignore")
    logging.getLogger("pymc3").setLevel(logging.ERROR)
    chosen, failed = [f for f in MODELS if not words or any(word in f.__name__ for word in words)], 0
    for function in chosen:
        start = time.perf_counter()
        try:
            with pm.Model():
                function()
        except Exception:
            failed += 1
            traceback.print_exc(limit=-6)
        print(f"{function.__name__}: {time.perf_counter() - start:.1f} s", flush=True)
    print(f"PyMC3 {pm.__version__}: {len(chosen) - failed} of {len(chosen)} models")
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
