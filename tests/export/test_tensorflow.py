"""A function exported as a ``tf.Module``."""

import subprocess
import sys

import numpy as np
import pytest

import tensorfuse
from tensorfuse import tensor as T

pytestmark = pytest.mark.engine("tensorflow")
rng = np.random.default_rng(0)


@pytest.fixture
def tf():
    import tensorflow

    return tensorflow


def weights(**shapes):
    return [tensorfuse.shared(rng.normal(size=shape) / 2, name) for name, shape in shapes.items()]


def convnet():
    from tensorfuse.tensor.signal.pool import pool_2d

    x, (w, u, b, v) = T.dtensor4("x"), weights(w=(3, 2, 3, 3), u=(3, 3, 2, 2), b=3, v=(12, 4))
    h = T.nnet.conv2d(x, w, border_mode="half") + b.dimshuffle("x", 0, "x", "x")
    h = T.nnet.conv2d(pool_2d(T.tanh(h), (2, 2), ignore_border=True), u, filter_dilation=(2, 2))
    return x, T.nnet.softmax(h.flatten(2).dot(v)), [(2, 2, 8, 8), (5, 2, 8, 8)]


def lstm():
    x, (w, u) = T.dtensor3("x"), weights(w=(3, 8), u=(2, 8))

    def step(row, h, c):
        z = row.dot(w) + h.dot(u)
        gates = T.nnet.sigmoid(z)
        c = gates[:, :2] * c + gates[:, 2:4] * T.tanh(z[:, 6:])
        return gates[:, 4:6] * T.tanh(c), c

    (h, _), _ = tensorfuse.scan(step, x, [T.zeros((x.shape[1], 2), "float64")] * 2)
    return x, h, [(4, 2, 3), (7, 5, 3)]


@pytest.mark.parametrize("model", [convnet, lstm])
def test_values_and_gradients_for_any_batch(tf, model):
    x, y, shapes = model()
    f = tensorfuse.function([x], y, backend="numpy")
    slopes = tensorfuse.function([x], tensorfuse.grad((y**2).sum(), f.get_shared()), backend="numpy")
    module = f.export("tensorflow")
    assert isinstance(module, tf.Module) and len(module.trainable_variables) == len(f.get_shared())
    for value in map(rng.normal, [0, 0], [1, 1], shapes):
        with tf.GradientTape() as tape:
            result = module(value)
            loss = tf.reduce_sum(result**2)
        np.testing.assert_allclose(result, f(value), atol=1e-12)
        found = tape.gradient(loss, [module.shared[s.name] for s in f.get_shared()])
        for got, expected in zip(found, slopes(value), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-10)


def test_updates_are_assigned_and_results_keep_their_structure():
    x, total, seen = T.dvector("an x"), tensorfuse.shared(np.zeros(2), "total"), tensorfuse.shared(np.zeros(1), "seen")
    updates = [(total, total + x), (seen, T.concatenate([seen, x]))]
    module = tensorfuse.function([x], {"old": total}, updates=updates, backend="numpy").export("tf")
    assert [module([1, 2])["old"].numpy().tolist() for _ in range(2)] == [[0, 0], [1, 2]]
    assert module.shared["seen"].numpy().tolist() == [0, 1, 2, 1, 2] and module.shared["total"].shape == [2]
    assert total.get_value().tolist() == [0, 0]


def test_a_loop_that_the_host_drives_is_refused():
    x = T.dvector()
    f = tensorfuse.function([x], tensorfuse.scan(lambda i: x[:i].sum(), T.arange(3))[0], backend="numpy")
    with pytest.raises(NotImplementedError, match="loop.*driven from the host"):
        f.export("tensorflow")


@pytest.mark.slow
def test_a_saved_model_runs_without_tensorfuse(tf, tmp_path):
    for model in (convnet, lstm):
        x, y, shapes = model()
        f, value = tensorfuse.function([x], y, backend="numpy"), rng.normal(size=shapes[1])
        tf.saved_model.save(f.export("tensorflow"), str(tmp_path / model.__name__))
        np.savez(tmp_path / model.__name__, x=value, y=f(value))
    program = """
import sys
sys.modules["tensorfuse"] = None
import numpy as np, tensorflow as tf
for name in ("convnet", "lstm"):
    data, model = np.load(name + ".npz"), tf.saved_model.load(name)
    with tf.GradientTape() as tape:
        y = model(data["x"])
    np.testing.assert_allclose(y, data["y"], atol=1e-12)
    assert tape.gradient(y, model.shared["w"]).shape == model.shared["w"].shape
    (served,) = model.signatures["serving_default"](x=tf.constant(data["x"])).values()
    np.testing.assert_allclose(served, data["y"], atol=1e-12)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
