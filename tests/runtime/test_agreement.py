"""One test of agreement serves compare, auto and bench."""

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import function, shared
from tensorfuse.runtime.program import reference

RNG = np.random.default_rng(0)
BATCH = RNG.normal(size=(512, 64)).astype("float32")


def training_step():
    """The bias stands before a batch norm, so its true gradient is zero."""
    x, w, b = T.fmatrix(), shared(RNG.normal(size=(64, 64)).astype("float32")), shared(np.zeros(64, "float32"))
    h = x @ w + b
    loss = T.tanh((h - h.mean(0)) / h.std(0) + 1).mean()
    updates = [(p, p - np.float32(10) * T.grad(loss, p)) for p in (w, b)]
    return function([x], loss, updates=updates, backend="numpy")


def test_a_gradient_of_rounding_noise_agrees(backend):
    assert tensorfuse.compare(training_step(), BATCH, backends=["numpy", backend]).agrees


@pytest.mark.parametrize("factor", [0, 0.9, -1])
def test_a_wrong_gradient_does_not(factor):
    f = training_step()
    right = reference(f._task, f._storages, f._session.engine, [BATCH])
    loss, w, b = right.values
    assert right.agrees([loss, w, b * -1])
    assert not right.agrees([loss, right.before[1] + (w - right.before[1]) * np.float32(factor), b])
