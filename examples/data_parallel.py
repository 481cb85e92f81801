"""Train on two Ray workers. This starts a local Ray unless one is running; for a cluster, set RAY_ADDRESS."""

from __future__ import annotations

from typing import Any

import numpy as np
import ray

import tensorfuse
import tensorfuse.tensor as T


def build() -> tuple[list[Any], Any]:
    x, y = T.matrix("x"), T.lvector("y")
    w, b = tensorfuse.get_variable("w", (8, 2)), tensorfuse.get_variable("b", 2, 0)
    return [x, y], T.nnet.categorical_crossentropy(T.nnet.softmax(x @ w + b), y).mean()


def main() -> None:
    if not ray.is_initialized():
        ray.init()
    np.random.seed(0)
    with tensorfuse.DataParallel(build, workers=2, learning_rate=0.5) as trainer:
        for step in range(101):
            x = np.random.randn(64, 8).astype(tensorfuse.config.floatX)
            loss = trainer.step(x, (x.sum(axis=1) > 0).astype("int64"))
            if step % 25 == 0:
                print(f"step {step}: loss {loss:.4f}")


if __name__ == "__main__":
    main()
