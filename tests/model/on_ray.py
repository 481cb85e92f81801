"""Run by test_parallel, inside a local Ray."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.printing import Print

TRIGGER = Path(sys.argv[1])


def die_once(op, value):
    try:
        TRIGGER.unlink()
    except FileNotFoundError:
        return
    os.kill(os.getpid(), signal.SIGKILL)


def build():
    x, y = T.matrix("x"), T.lvector("y")
    w, b = tensorfuse.shared(np.random.randn(4, 3), "w"), tensorfuse.shared(np.zeros(3), "b")
    frozen = tensorfuse.gradient.disconnected_grad(tensorfuse.shared(np.random.randn(4), "frozen"))
    p = T.nnet.softmax(T.tanh(Print(global_fn=die_once)(x * frozen).dot(w)) + b)
    return [x, y], T.nnet.categorical_crossentropy(p, y).mean()


def momentum(parameters, gradients):
    speeds = [tensorfuse.shared(np.zeros_like(p.get_value())) for p in parameters]
    steps = [0.9 * speed - 0.1 * g for speed, g in zip(speeds, gradients, strict=True)]
    return [*zip(speeds, steps, strict=True), *((p, p + step) for p, step in zip(parameters, steps, strict=True))]


rng = np.random.RandomState(0)
with tensorfuse.DataParallel(build, backends=["numpy", "jax"], optimizer=momentum) as trainer:
    inputs, loss = build()
    alone = tensorfuse.Weights(loss)
    alone.set_weights(trainer.weights.get_weights())
    parameters = [alone.variables[name] for name in ("w", "b")]
    train = tensorfuse.function(inputs, loss, updates=momentum(parameters, T.grad(loss, parameters)))
    for step, size in enumerate([7, 7, 7, 1, 7]):
        batch = rng.randn(size, 4), rng.randint(3, size=size)
        expected = train(*batch)
        if step == 2:
            TRIGGER.touch()
        np.testing.assert_allclose(trainer.step(*batch), expected, rtol=1e-9)
    with pytest.raises(ValueError, match="labels"):
        trainer.step(np.ones((2, 4)), [0, 5])
    np.testing.assert_allclose(trainer.weights.get_flat(), alone.get_flat(), rtol=1e-9)
    print(f"steps {trainer.steps}, restarts {trainer.restarts}")
