"""Train a convolutional network on Fashion-MNIST. TENSORFUSE_MODE chooses the engine."""

from __future__ import annotations

import argparse
import gzip
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import Progress
from tensorfuse.sandbox.rng_mrg import MRG_RandomStreams

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.tensor.signal.pool import pool_2d

DROPOUT = 0.25


def read_idx(folder: Path, name: str, *element: int) -> np.ndarray:
    """An IDX file of bytes, gzipped or not, whose elements have the given shape."""
    path = next((path for path in (folder / f"{name}.gz", folder / name) if path.is_file()), None)
    if path is None:
        raise SystemExit(
            f"{folder} has no {name}.gz. Install the data with `apt install dataset-fashion-mnist`, "
            "or name a folder that holds its four IDX files with --data."
        )
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        rank = 1 + len(element)
        magic, *shape = np.frombuffer(data, ">u4", 1 + rank).tolist()
        if magic != 0x800 + rank or tuple(shape[1:]) != element:
            raise ValueError("its header is wrong")
        return np.frombuffer(data, "uint8", offset=4 + 4 * rank).reshape(shape)
    except (OSError, EOFError, ValueError) as error:
        raise SystemExit(f"Cannot read {path} as a Fashion-MNIST file: {error}") from None


def load(folder: Path, part: str, limit: int | None, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    images = read_idx(folder, f"{part}-images-idx3-ubyte", 28, 28)[:limit, None]
    return images.astype(dtype) / 128, read_idx(folder, f"{part}-labels-idx1-ubyte")[:limit].astype("int32")


def network(x: Any, maps: int, hidden: int, rng: np.random.Generator) -> tuple[Any, Any, list[Any]]:
    """The class probabilities with dropout and without, and the parameters."""
    parameters = []

    def parameter(shape: tuple[int, ...], scale: float = 0) -> Any:
        parameters.append(tensorfuse.shared(rng.normal(0, scale, shape).astype(x.dtype)))
        return parameters[-1]

    for shape, border in (((maps, 1, 3, 3), "half"), ((2 * maps, maps, 3, 3), "valid")):
        filters = parameter(shape, np.sqrt(2 / np.prod(shape[1:])))
        x = T.nnet.conv2d(x, filters, filter_shape=shape, border_mode=border, filter_flip=False)
        # The bias and the rectifier commute with the maximum, and after it there are a quarter as many values.
        x = T.nnet.relu(pool_2d(x, (2, 2), ignore_border=True) + parameter(shape[:1]).dimshuffle(0, "x", "x"))
    features = 2 * maps * 6 * 6
    x = T.nnet.relu(T.dot(x.flatten(2), parameter((features, hidden), features**-0.5)) + parameter((hidden,)))
    w, b = parameter((hidden, 10), hidden**-0.5), parameter((10,))
    keep = MRG_RandomStreams(int(rng.integers(1, 2**30))).binomial(x.shape, p=1 - DROPOUT, dtype=x.dtype)
    return T.nnet.softmax(T.dot(x * keep / (1 - DROPOUT), w) + b), T.nnet.softmax(T.dot(x, w) + b), parameters


def adam(loss: Any, parameters: list[Any], rate: Any) -> list[tuple[Any, Any]]:
    slow, slower, tiny = (T.constant(value, dtype=loss.dtype) for value in (0.9, 0.999, 1e-8))
    steps = tensorfuse.shared(np.ones((), loss.dtype))
    size = rate * T.sqrt(1 - slower**steps) / (1 - slow**steps)
    updates = [(steps, steps + 1)]
    for p, g in zip(parameters, T.grad(loss, parameters), strict=True):
        mean, square = (tensorfuse.shared(np.zeros_like(p.get_value())) for _ in range(2))
        new_mean, new_square = slow * mean + (1 - slow) * g, slower * square + (1 - slower) * T.sqr(g)
        updates += [(mean, new_mean), (square, new_square), (p, p - size * new_mean / (T.sqrt(new_square) + tiny))]
    return updates


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist", help="the IDX files' folder")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch", type=int, default=100)
    parser.add_argument("--maps", type=int, default=24, help="filters in the first layer; the second has twice as many")
    parser.add_argument("--hidden", type=int, default=128, help="units in the dense layer")
    parser.add_argument("--rate", type=float, default=4e-3, help="the highest learning rate")
    parser.add_argument("--limit", type=int, help="use only this many training and test images")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> list[float]:
    """Returns the loss of each training step."""
    options = parse(argv)
    rng = np.random.default_rng(options.seed)
    images, labels = load(options.data, "train", options.limit, options.dtype)
    test_images, test_labels = load(options.data, "t10k", options.limit, options.dtype)

    x, y, rate = T.tensor4("x", options.dtype), T.ivector("y"), T.scalar("rate", options.dtype)
    noisy, probabilities, parameters = network(x, options.maps, options.hidden, rng)
    loss = T.nnet.categorical_crossentropy(noisy, y).mean()
    train = tensorfuse.function([x, y, rate], loss, updates=adam(loss, parameters, rate))
    predict = tensorfuse.function([x], probabilities.argmax(axis=1))

    start, losses, batch = time.perf_counter(), [], min(options.batch, len(labels))
    steps = len(labels) // batch
    total = options.epochs * steps
    # The rate rises over the first tenth of the steps, then falls to zero.
    rates = np.interp(np.arange(total) + 0.5, [0, total / 10, total], [0, options.rate, 0]).astype(options.dtype)
    with Progress() as progress:
        task = progress.add_task("training", total=total)
        for epoch in range(options.epochs):
            for rows in rng.permutation(len(labels))[: steps * batch].reshape(steps, batch):
                losses.append(float(train(images[rows], labels[rows], rates[len(losses)])))
                progress.update(task, advance=1, description=f"epoch {epoch + 1}, loss {np.mean(losses[-50:]):.4f}")
    guesses = np.concatenate([predict(test_images[i : i + batch]) for i in range(0, len(test_labels), batch)])
    seconds = time.perf_counter() - start
    print(f"test accuracy {np.mean(guesses == test_labels):.2%} after {seconds:.0f} s on {tensorfuse.config.backend}")
    return losses


if __name__ == "__main__":
    main()
