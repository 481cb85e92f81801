"""Twenty PyMC models in PyTensor's default mode and in ours: the time to the first draw, and the time of a gradient.

python benchmarks/pymc_models.py                    every model, in both modes; this takes about ten minutes
python benchmarks/pymc_models.py schools gp         only these
python benchmarks/pymc_models.py --check            no times: compare with PyTensor's Python linker, and sample

Each measurement is a new process with empty caches. Its clock starts when PyMC is imported and the model is built.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
import timeit
import warnings

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

MODELS = {}
SAMPLING = dict(chains=1, progressbar=False, random_seed=1, compute_convergence_checks=False, nuts_sampler="pymc")


def model(build):
    MODELS[build.__name__] = build
    return build


def linear_predictor(rng, rows, columns):
    """The symbolic predictor, and a true one to draw data from."""
    x = rng.normal(size=(rows, columns))
    return pm.Normal("a", 0, 2) + x @ pm.Normal("b", 0, 1, shape=columns), x @ rng.normal(0, 0.4, columns)


@model
def linear(rng):
    mean, true = linear_predictor(rng, 500, 5)
    pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=rng.normal(true))


@model
def logistic(rng):
    logit, true = linear_predictor(rng, 2000, 20)
    pm.Bernoulli("y", logit_p=logit, observed=rng.logistic(true) > 0)


@model
def robust(rng):
    mean, true = linear_predictor(rng, 500, 4)
    nu, sigma = pm.Gamma("nu", 2, 0.1), pm.HalfCauchy("sigma", 1)
    pm.StudentT("y", nu=nu, mu=mean, sigma=sigma, observed=true + rng.standard_t(4, 500))


@model
def counts(rng):
    log_mean, true = linear_predictor(rng, 800, 6)
    pm.NegativeBinomial("y", mu=pt.exp(log_mean), alpha=pm.Exponential("alpha", 1), observed=rng.poisson(np.exp(true)))


@model
def zero_inflated(rng):
    log_mean, true = linear_predictor(rng, 600, 3)
    data = rng.poisson(np.exp(true + 1)) * (rng.random(600) < 0.7)
    pm.ZeroInflatedPoisson("y", psi=pm.Beta("psi", 2, 2), mu=pt.exp(log_mean), observed=data)


@model
def horseshoe(rng):
    x = rng.normal(size=(200, 50))
    b = pm.Normal("z", shape=50) * pm.HalfCauchy("local", 1, shape=50) * pm.HalfCauchy("overall", 0.1)
    pm.Normal("y", x @ b, pm.HalfNormal("sigma", 1), observed=rng.normal(2 * x[:, 0] - x[:, 1]))


@model
def schools(rng):
    effects = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
    pm.Normal("y", effects, [15.0, 10, 16, 11, 9, 11, 10, 18], observed=[28.0, 8, -3, 7, -1, 1, 18, 12])


@model
def hierarchical(rng):
    group, x = pm.Data("group", rng.integers(85, size=900)), pm.Data("x", rng.normal(size=900))
    a, b = (pm.Normal(f"m{k}") + pm.HalfNormal(f"s{k}") * pm.Normal(f"z{k}", shape=85) for k in "ab")
    pm.Normal("y", a[group] + b[group] * x, pm.Exponential("sigma", 1), observed=rng.normal(x.get_value()))


@model
def item_response(rng):
    ability, difficulty = pm.Normal("ability", shape=(100, 1)), pm.ZeroSumNormal("difficulty", shape=20)
    slope = pm.LogNormal("slope", 0, 0.3, shape=20)
    pm.Bernoulli("y", pm.math.sigmoid(slope * (ability - difficulty)), observed=rng.random((100, 20)) < 0.6)


@model
def multinomial(rng):
    x = rng.normal(size=(500, 6))
    logits = x @ pm.Normal("w", shape=(6, 4)) + pm.Normal("b", shape=4)
    pm.Categorical("y", logit_p=logits, observed=np.argmax(x[:, :4] + rng.gumbel(size=(500, 4)), 1))


@model
def ordinal(rng):
    x = rng.normal(size=(400, 3))
    cuts = pm.Normal("cuts", [-1, 0, 1], 2, transform=pm.distributions.transforms.ordered, initval=[-1, 0, 1])
    data = np.digitize(rng.logistic(x[:, 0]), [-1, 0, 1])
    pm.OrderedLogistic("y", x @ pm.Normal("b", shape=3), cuts, compute_p=False, observed=data)


@model
def mixture(rng):
    means = pm.Normal("means", [-3, 0, 3], 2, transform=pm.distributions.transforms.ordered, initval=[-3, 0, 3])
    weights, data = pm.Dirichlet("weights", np.ones(3)), rng.normal(rng.choice([-3, 0, 4], 600))
    pm.NormalMixture("y", weights, means, pm.HalfNormal("sigma", 1, shape=3), observed=data)


@model
def survival(rng):
    log_scale, true = linear_predictor(rng, 400, 3)
    times = pm.Weibull.dist(pm.Gamma("shape", 3, 2), pt.exp(log_scale))
    pm.Censored("y", times, lower=None, upper=2.0, observed=np.minimum(rng.weibull(1.5, 400) * np.exp(true), 2.0))


@model
def truncated(rng):
    mean, true = linear_predictor(rng, 400, 2)
    pm.TruncatedNormal("y", mean, pm.HalfNormal("sigma", 1), lower=0, observed=abs(rng.normal(true)))


@model
def missing(rng):
    seen = rng.normal(size=300)
    y = rng.normal(2 * seen)
    seen[rng.random(300) < 0.15] = np.nan
    x = pm.Normal("x", pm.Normal("centre"), pm.HalfNormal("spread"), observed=seen)
    pm.Normal("y", pm.Normal("a") + pm.Normal("b") * x, pm.HalfNormal("sigma"), observed=y)


@model
def lkj(rng):
    factor, _, _ = pm.LKJCholeskyCov("factor", n=4, eta=2, sd_dist=pm.Exponential.dist(1, shape=4))
    data = rng.multivariate_normal(np.zeros(4), 0.5 + 0.5 * np.eye(4), 200)
    pm.MvNormal("y", pm.Normal("mu", shape=4), chol=factor, observed=data)


@model
def gp(rng):
    x = np.linspace(0, 10, 80)[:, None]
    kernel = pm.HalfNormal("height") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 2, 1))
    y = rng.normal(np.sin(x[:, 0]), 0.3)
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x, y, sigma=pm.HalfNormal("sigma"))


@model
def hilbert_gp(rng):
    x = np.linspace(0, 10, 400)[:, None]
    kernel = pm.HalfNormal("height") ** 2 * pm.gp.cov.ExpQuad(1, pm.InverseGamma("length", 5, 5))
    level = pm.gp.HSGP(m=[30], c=1.5, cov_func=kernel).prior("level", x)
    pm.Poisson("y", pt.exp(level), observed=rng.poisson(np.exp(np.sin(x[:, 0]))))


@model
def volatility(rng):
    level = pm.GaussianRandomWalk("level", sigma=pm.Exponential("step", 10), init_dist=pm.Normal.dist(), shape=300)
    returns = rng.standard_t(8, 300) * np.exp(np.cumsum(rng.normal(0, 0.1, 300)))
    pm.StudentT("y", nu=pm.Exponential("nu", 0.1), sigma=pt.exp(level), observed=returns)


@model
def garch(rng):
    omega, alpha, beta = pm.HalfNormal("omega"), pm.Beta("alpha", 2, 5), pm.Beta("beta", 5, 5)
    returns = rng.standard_t(8, 300)
    variances = pytensor.scan(
        lambda r, last, omega, alpha, beta: omega + alpha * r**2 + beta * last,
        sequences=[pt.as_tensor(returns[:-1])],
        outputs_info=[pt.ones((), "float64")],
        non_sequences=[omega, alpha, beta],
        return_updates=False,
    )
    pm.Normal("y", 0, pt.sqrt(variances), observed=returns[1:])


def built(name):
    with pm.Model() as made:
        MODELS[name](np.random.default_rng(0))
    return made


def our_mode(backend):
    from tensorfuse import pytensor_mode

    return pytensor_mode.mode(backend)


def gradient(made, mode):
    """The function that NUTS calls, and a point near the initial one."""
    start = made.initial_point(0)
    point = np.concatenate([start[x.name].ravel() for x in made.continuous_value_vars])
    function = made.logp_dlogp_function(ravel_inputs=True, mode=mode)._pytensor_function
    return function, point + np.random.default_rng(1).uniform(-0.3, 0.3, point.size)


def measure(name, backend, only_kwargs):
    made, stamps = built(name), []
    start = time.perf_counter()
    mode = our_mode(backend) if backend != "default" else None
    if mode and not only_kwargs:
        pytensor.config.mode = mode
    with made:
        stamp = dict(callback=lambda **_: stamps.append(time.perf_counter()), compile_kwargs={"mode": mode})
        pm.sample(2, tune=2, **stamp, **SAMPLING)
    function, point = gradient(made, mode)
    function.trust_input = True
    function(point)
    timer = timeit.Timer(lambda: function(point))
    count = timer.autorange()[0] // 4 + 1
    print(json.dumps([stamps[0] - start, min(timer.repeat(7, count)) / count * 1e6]))


def measured(name, backend, only_kwargs=False):
    with tempfile.TemporaryDirectory() as folder:
        caches = dict(PYTENSOR_FLAGS=f"base_compiledir={folder}", TENSORFUSE_CACHE_DIR=folder, NUMBA_CACHE_DIR=folder)
        command = [sys.executable, __file__, name, "--worker", "--backend", backend]
        command += ["--only-kwargs"] if only_kwargs else []
        done = subprocess.run(command, env=os.environ | caches, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def check(name, backend):
    from tensorfuse import pytensor_mode

    made, mode = built(name), our_mode(backend)
    (ours, point), (theirs, _) = gradient(made, mode), gradient(made, pytensor.Mode("py", "stabilize"))
    for found, expected in zip(ours(point), theirs(point), strict=True):
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-8)
    with made, pytensor.config.change_flags(mode=mode):
        trace = pm.sample(20, tune=30, compile_kwargs={"mode": mode}, nuts={"max_treedepth": 5}, **SAMPLING)
    assert all(np.isfinite(draws).all() for draws in trace.posterior.data_vars.values())
    assert np.ptp(trace.sample_stats["lp"].values) > 0
    print(f"{name:14} agrees and samples; on the host: {', '.join(pytensor_mode.host_ops(ours)) or 'nothing'}")


def compare(names, backend):
    print(f"PyMC {pm.__version__}, PyTensor {pytensor.__version__}, {backend}")
    titles = "first draw, s: ours everywhere", "by compile_kwargs alone", "gradient, us"
    print(" " * 14 + "".join(f"{title:>32}" for title in titles))
    print(" " * 14 + f"{'default':>16}{'ours':>9}{'ratio':>7}" * 3)
    ratios = []
    for name in names:
        theirs, ours, in_part = measured(name, "default"), measured(name, backend), measured(name, backend, True)
        pairs = (theirs[0], ours[0]), (theirs[0], in_part[0]), (theirs[1], ours[1])
        ratios.append([b / a for a, b in pairs])
        print(f"{name:14}" + "".join(f"{a:16.2f}{b:9.2f}{b / a:7.2f}" for a, b in pairs))
    print("geometric mean" + "".join(f"{ratio:32.2f}" for ratio in np.exp(np.log(ratios).mean(0))))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--backend", default="llvm")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--only-kwargs", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODELS):
        parser.error(f"There is no model {min(unknown)!r}. Choose from: {', '.join(MODELS)}.")
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.ERROR)
    sys.stdout.reconfigure(line_buffering=True)
    names = options.names or list(MODELS)
    if options.worker:
        measure(names[0], options.backend, options.only_kwargs)
    elif options.check:
        for name in names:
            check(name, options.backend)
    else:
        compare(names, options.backend)


if __name__ == "__main__":
    main()
