"""Fit an epidemic's three rates to noisy counts, by the gradient of a simulation that is written as plain Python.

$ pip install ".[plot]" && python examples/fit_simulation.py --plot fit.png
"""

import argparse

import numpy as np
from scipy.optimize import minimize

import tensorfuse

DAYS, STEPS_A_DAY = 150, 50


@tensorfuse.jit
def simulate(rates):
    """The share that is ill on each day. People keep apart while it is above 3%, the more so the higher it is."""
    infection, recovery, caution = rates
    well, ill, curve = 0.999, 0.001, np.zeros(DAYS)
    for day in range(DAYS):
        for _ in range(STEPS_A_DAY):
            contact = infection
            if ill > 0.03:
                contact /= 1 + caution * (ill - 0.03)
            new = contact * well * ill / STEPS_A_DAY
            well, ill = well - new, ill + new - recovery * ill / STEPS_A_DAY
        curve[day] = ill
    return curve


@tensorfuse.jit
@tensorfuse.value_and_grad
def misfit(log_rates, seen):
    return np.mean(np.log(simulate(np.exp(log_rates)) / seen) ** 2)


def plot(path, seen, curves):
    from matplotlib.figure import Figure

    axes = Figure((7, 3), layout="constrained").subplots()
    axes.plot(seen * 100, ".", color="grey", label="counts")
    for label, curve in curves.items():
        axes.plot(curve * 100, label=label)
    axes.set(xlabel="day", ylabel="ill, %")
    axes.legend(frameon=False)
    axes.figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="PATH")
    path = parser.parse_args(argv).plot
    true, guess = np.array([0.3, 0.1, 25.0]), np.array([0.2, 0.08, 5.0])
    seen = simulate(true) * np.random.default_rng(0).lognormal(0, 0.1, DAYS)
    found = minimize(misfit, np.log(guess), args=(seen,), jac=True, method="L-BFGS-B")
    rates = np.exp(found.x)
    print(f"After {found.nfev} gradients the rates are {rates.round(3).tolist()}; the true ones are {true.tolist()}.")
    if path:
        plot(path, seen, {"first guess": simulate(guess), "fit": simulate(rates)})
    return rates / true


if __name__ == "__main__":
    main()
