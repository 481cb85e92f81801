"""Run by test_parallel, inside a local Ray."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import ray

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.printing import Print

TRIGGER = Path(sys.argv[1])
HANG = TRIGGER.with_name("hang")
RESTARTED_BY_RAY = {"max_restarts": 1}


def taken(flag):
    try:
        flag.unlink()
    except FileNotFoundError:
        return False
    return True


def die_once(op, value):
    if taken(TRIGGER):
        os.kill(os.getpid(), signal.SIGKILL)
    if taken(HANG):
        time.sleep(1000)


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
with tensorfuse.DataParallel(
    build, backends=["numpy", "jax"], optimizer=momentum, worker_options=RESTARTED_BY_RAY
) as trainer:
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
    assert trainer.restarts == 1

    def assert_in_step():
        batch = rng.randn(6, 4), rng.randint(3, size=6)
        np.testing.assert_allclose(trainer.step(*batch), train(*batch), rtol=1e-9)

    # A variable that is not trained reaches the workers when it changes, and one that Ray itself has restarted.
    for weights in (trainer.weights, alone):
        weights.set_weights({"frozen": np.arange(4.0)})
    assert_in_step()
    ray.kill(trainer.workers[0], no_restart=False)
    assert_in_step()
    counted = trainer.restarts
    # A worker that hangs is replaced.
    HANG.touch()
    trainer.timeout = 20
    assert_in_step()
    assert trainer.restarts == counted + 1
    print(f"steps {trainer.steps}")
