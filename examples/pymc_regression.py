"""Sample a PyMC model on tensorfuse: a robust regression, on data with outliers.

$ pip install ".[plot]" pymc && python examples/pymc_regression.py --plot posterior.png
"""

import argparse

import numpy as np
import pymc as pm

import tensorfuse  # noqa: F401  (it gives PyTensor the mode)


def plot(path, x, y, draws):
    from matplotlib.figure import Figure

    axes = Figure((7, 3), layout="constrained").subplots()
    lines = draws["a"].values[0, :100] + np.outer(x, draws["b"].values[0, :100])
    axes.plot(x, lines, color="C0", alpha=0.05)[0].set_label("100 draws")
    axes.plot(x, np.polyval(np.polyfit(x, y, 1), x), "C1--", label="least squares")
    axes.plot(x, y, ".", color="grey", label="data")
    axes.set(xlabel="x", ylabel="y")
    axes.legend(frameon=False).legend_handles[0].set_alpha(1)
    axes.figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="PATH")
    path = parser.parse_args().plot
    x = np.linspace(0, 1, 100)
    y = 1 + 2 * x + np.random.default_rng(0).normal(0, 0.3, len(x))
    y[3:30:4] += 5
    with pm.Model():
        a, b, noise = pm.Normal("a", 0, 5), pm.Normal("b", 0, 5), pm.HalfNormal("noise", 1)
        pm.StudentT("y", nu=3, mu=a + b * x, sigma=noise, observed=y)
        draws = pm.sample(chains=2, random_seed=0, nuts_sampler="pymc", compile_kwargs={"mode": "TENSORFUSE"}).posterior
    print(
        f"The slope is {draws['b'].values.mean():.2f}, give or take {draws['b'].values.std():.2f}; the true one is 2."
    )
    if path:
        plot(path, x, y, draws)


if __name__ == "__main__":
    main()
