"""Train a small classifier on scikit-learn's 8x8 digits. TENSORFUSE_MODE chooses the engine."""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from rich.progress import Progress

import tensorfuse
import tensorfuse.tensor as T

BATCH = 50
TRAINING_ROWS = 1400


def load(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        raise SystemExit("This example takes its data from scikit-learn: pip install scikit-learn") from None
    images, labels = load_digits(return_X_y=True)
    order = rng.permutation(len(labels))
    return images[order] / 8 - 1, labels[order].astype("int32")


def dense(x: Any, n_in: int, n_out: int, rng: np.random.Generator, parameters: list[Any]) -> Any:
    w = tensorfuse.shared(rng.normal(0, n_in**-0.5, (n_in, n_out)), name="w")
    b = tensorfuse.shared(np.zeros(n_out), name="b")
    parameters += [w, b]
    return T.dot(x, w) + b


def main(argv: Sequence[str] | None = None) -> list[float]:
    """Returns the loss of each training step."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--hidden", type=int, default=100, help="units in the hidden layer")
    parser.add_argument("--rate", type=float, default=0.3, help="learning rate")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(argv)
    rng = np.random.default_rng(options.seed)
    images, labels = load(rng)

    x, y, index = T.dmatrix("x"), T.ivector("y"), T.lscalar("index")
    parameters: list[Any] = []
    hidden = T.tanh(dense(x, 64, options.hidden, rng, parameters))
    probabilities = T.nnet.softmax(dense(hidden, options.hidden, 10, rng, parameters))
    loss = T.nnet.categorical_crossentropy(probabilities, y).mean()
    updates = [(p, p - options.rate * g) for p, g in zip(parameters, T.grad(loss, parameters), strict=True)]

    # The training set stays on the engine: a call passes only the number of its minibatch.
    all_x, all_y = tensorfuse.shared(images[:TRAINING_ROWS]), tensorfuse.shared(labels[:TRAINING_ROWS])
    batch = slice(index * BATCH, (index + 1) * BATCH)
    train = tensorfuse.function([index], loss, updates=updates, givens={x: all_x[batch], y: all_y[batch]})
    accuracy = tensorfuse.function([x, y], T.eq(probabilities.argmax(axis=1), y).mean())

    start, losses, steps = time.perf_counter(), [], TRAINING_ROWS // BATCH
    with Progress() as progress:
        task = progress.add_task("training", total=options.epochs)
        for epoch in range(options.epochs):
            losses += [float(train(i)) for i in range(steps)]
            progress.update(task, advance=1, description=f"epoch {epoch + 1}, loss {np.mean(losses[-steps:]):.6f}")
    score = float(accuracy(images[TRAINING_ROWS:], labels[TRAINING_ROWS:]))
    print(f"test accuracy {score:.1%} after {time.perf_counter() - start:.1f} s on {tensorfuse.config.backend}")
    return losses


if __name__ == "__main__":
    main()
