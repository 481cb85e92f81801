"""Two models in one process, each with its own session, and a run that resumes from a checkpoint."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np

import tensorfuse
import tensorfuse.tensor as T


class Line(tensorfuse.Sandbox):
    def __init__(self) -> None:
        self.x, y = T.vector("x"), T.vector("y")
        slope = tensorfuse.get_variable("slope", (), 0)
        with tensorfuse.name_scope("optimiser"):
            speed = tensorfuse.get_variable("speed", (), 0)
        self.prediction = slope * self.x
        loss = T.mean((self.prediction - y) ** 2)
        step = 0.5 * speed - 0.05 * T.grad(loss, slope)
        self.train = tensorfuse.function([self.x, y], loss, updates={speed: step, slope: slope + step})

    def __call__(self, x: float) -> float:
        return float(self.run(self.prediction, {self.x: [x]})[0])


def main() -> None:
    x = np.arange(3, dtype=tensorfuse.config.floatX)
    doubler, tripler = Line(), Line()
    for _ in range(40):
        doubler.train(x, 2 * x)
        tripler.train(x, 3 * x)
    print(f"at 10: {doubler(10):.3f} and {tripler(10):.3f}")
    with tempfile.TemporaryDirectory() as folder, Line() as resumed:
        tripler.save(Path(folder, "run.safetensors"))
        resumed.load(Path(folder, "run.safetensors"))
        print(f"next loss: {tripler.train(x, 3 * x):.3e}; after resuming: {resumed.train(x, 3 * x):.3e}")


if __name__ == "__main__":
    main()
