"""Run by test_parallel, inside a local Ray. Its arguments are a path, and how many workers train the tree."""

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
from tensorfuse import nn, optim
from tensorfuse.printing import Print

TRIGGER = Path(sys.argv[1])
HANG = TRIGGER.with_name("hang")
RESTARTED_BY_RAY = {"max_restarts": 1}
TREE_WORKERS = int(sys.argv[2])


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
    assert trainer.restarts == 1

    def assert_in_step():
        batch = rng.randn(6, 4), rng.randint(3, size=6)
        np.testing.assert_allclose(trainer.step(*batch), train(*batch), rtol=1e-9)

    # A variable that is not trained reaches the workers when it changes.
    for weights in (trainer.weights, alone):
        weights.set_weights({"frozen": np.arange(4.0)})
    assert_in_step()
    counted = trainer.restarts
    # A worker that hangs is replaced.
    HANG.touch()
    trainer.timeout = 20
    assert_in_step()
    assert trainer.restarts == counted + 1
    print(f"steps {trainer.steps}")
np.testing.assert_allclose(trainer.weights.get_flat(), alone.get_flat(), rtol=1e-9)


@tensorfuse.jit
def noisy_loss(params, batch, rng):
    hidden = nn.dropout(np.tanh(batch["x"] @ params["w"][0]), 0.5, rng)
    return nn.cross_entropy(hidden + params["b"], batch["y"]).mean()


def alone_step(params, state, batch):
    """Each shard has its worker's generator."""
    shards = [{key: np.split(x, TREE_WORKERS)[rank] for key, x in batch.items()} for rank in range(TREE_WORKERS)]
    value, slopes = tensorfuse.value_and_grad(
        lambda p: sum(noisy_loss(p, *pair) for pair in zip(shards, generators, strict=True)) / TREE_WORKERS
    )(params)
    return *adam.step(params, slopes, state), value


def assert_trees_agree():
    for a, b in zip(*(tensorfuse.Weights(x).get_flat() for x in (ours, (trainer.params, trainer.state))), strict=True):
        assert a == pytest.approx(b, rel=1e-5)


params = {"b": np.zeros(3, "float32"), "none": None, "w": [rng.randn(4, 3)]}
adam, generators = (
    optim.Adam(optim.cosine_decay(0.1, 9)),
    [np.random.default_rng([5, rank]) for rank in range(TREE_WORKERS)],
)
ours = params, adam.init(params)
trainer = tensorfuse.DataParallel(
    noisy_loss, TREE_WORKERS, "numpy", adam, worker_options=RESTARTED_BY_RAY, params=params, seed=5
)
for step in range(7):
    batch = {"x": rng.randn(6, 4), "y": rng.randint(3, size=6)}
    if step == 1:  # from a file, with the optimiser's state
        trainer.weights.save(TRIGGER.with_name("run"))
        trainer.weights.set_flat(np.zeros(trainer.weights.get_flat_size()))
        trainer.weights.load(TRIGGER.with_name("run"))
    if step == 4:  # all of them, with steps that no snapshot has
        for worker in trainer.workers:
            ray.kill(worker, no_restart=False)
        time.sleep(1)
    *ours, expected = alone_step(*ours, batch)
    assert trainer.step(batch) == pytest.approx(expected, rel=1e-6)
    trainer._team._snapshot_time = 1e9
ray.shutdown()
assert_trees_agree()
print(f"restarts {trainer.restarts}, count {trainer.state.count}")
