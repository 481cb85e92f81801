"""Resident memory over many calls, shapes, models and weight loads. It should stay flat."""

import argparse
import gc
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import tensorfuse  # noqa: E402
import tensorfuse.tensor as T  # noqa: E402
from tensorfuse.bench.measure import resident  # noqa: E402

WIDTH = 128


def network():
    x, w = T.dmatrix("x"), tensorfuse.shared(np.eye(WIDTH), "w")
    loss = T.mean(T.tanh(T.dot(x, w)) ** 2)
    return tensorfuse.function([x], loss, updates=[(w, w - 0.01 * T.grad(loss, w))]), loss


class Model(tensorfuse.Sandbox):
    def __init__(self):
        self.step, self.loss = network()


def calls():
    step, _ = network()
    return lambda i: step(np.ones((32, WIDTH)))


def shapes():
    step, _ = network()
    return lambda i: step(np.ones((i + 2, WIDTH)))


def models():
    def once(i):
        model = Model()
        model.step(np.ones((32, WIDTH)))
        model.close()

    return once


def loads():
    step, loss = network()
    weights = tensorfuse.Weights(loss)
    flat = weights.get_flat()

    def once(i):
        weights.set_flat(flat)
        if i % 10 == 0:  # so that the values reach the engine
            step(np.ones((32, WIDTH)))

    return once


def main():
    counts = {calls: 10_000, shapes: 1_000, models: 200, loads: 10_000}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend")
    for make, count in counts.items():
        parser.add_argument(f"--{make.__name__}", type=int, default=count, help=f"default {count}; 0 leaves it out")
    options = parser.parse_args()
    shares = (0.1, 0.25, 0.5, 0.75, 1)
    print(f"{'MB on ' + options.backend:<20}{''.join(f'{share:>9.0%}' for share in shares)}{'growth':>9}")
    with tensorfuse.Session(options.backend):
        for make in counts:
            if count := getattr(options, make.__name__):
                once, done, sizes = make(), 0, []
                for share in shares:
                    for i in range(done, done := round(share * count)):
                        once(i)
                    gc.collect()
                    sizes.append(resident() / 2**20)
                row = "".join(f"{size:>9.1f}" for size in sizes)
                print(f"{f'{count:,} {make.__name__}':<20}{row}{sizes[-1] - sizes[0]:>+9.1f}", flush=True)


if __name__ == "__main__":
    main()
