"""Fit a model with SciPy's optimiser, through its weights as one flat vector."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize

import tensorfuse
import tensorfuse.tensor as T


def main() -> None:
    x = np.linspace(-1, 1, 20)
    scale, shift = tensorfuse.shared(1.0, "scale"), tensorfuse.shared(0.0, "shift")
    loss = T.mean((T.tanh(scale * x + shift) - np.tanh(2 * x - 0.5)) ** 2)
    weights = tensorfuse.Weights(loss)
    loss_and_gradient = tensorfuse.function([], [loss, T.stack(T.grad(loss, list(weights.variables.values())))])

    def objective(flat: np.ndarray) -> tuple[np.ndarray, ...]:
        weights.set_flat(flat)
        return tuple(loss_and_gradient())

    weights.set_flat(minimize(objective, weights.get_flat(), jac=True).x)
    print({name: round(float(value), 3) for name, value in weights.get_weights().items()})


if __name__ == "__main__":
    main()
