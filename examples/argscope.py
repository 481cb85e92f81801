"""Say a layer's arguments once for a whole block, and log each layer's shapes."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.tensor.signal.pool import pool_2d


@tensorfuse.enable_argscope_for_function
def convolution(x: Any, maps_in: int, maps_out: int, width: int = 1, activation: Any = T.tanh) -> Any:
    filters = tensorfuse.get_variable("filters", (maps_out, maps_in, width, width))
    return activation(T.nnet.conv2d(x, filters))


def main() -> None:
    np.random.seed(0)
    images = T.tensor4("images")
    with (
        tensorfuse.argscope(convolution, width=3, activation=T.nnet.relu),
        tensorfuse.argscope(T.nnet.conv2d, border_mode="half"),
        tensorfuse.argscope(pool_2d, ws=(2, 2), ignore_border=True),
    ):
        hidden = pool_2d(convolution(images, 1, 8))
        scores = convolution(pool_2d(convolution(hidden, 8, 16)), 16, 10, activation=T.nnet.sigmoid)
    print(scores.eval({images: np.ones((2, 1, 28, 28), images.dtype)}).shape)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    main()
