"""Shared variables that are updated from one another: whatever is written in place, each update reads old values."""

import random
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.graph.traversal import Graph
from tensorfuse.ops.evaluate import evaluate

STEPS = [
    lambda a, b: a + b,
    lambda a, b: 0.9 * a - 0.1 * b,
    lambda a, b: T.tanh(a) * b,
    lambda a, b: a.T,
    lambda a, b: a[::-1] + b,
    lambda a, b: a - b[0],
    lambda a, b: a - b.mean(),
    lambda a, b: a + b.sum(0),
    lambda a, b: T.dot(a, b) / a.shape[0],
    lambda a, b: T.zeros_like(a),
    lambda a, b: T.set_subtensor(a[:], b),
    lambda a, b: T.set_subtensor(a[:, -1], b[0]),
    lambda a, b: T.inc_subtensor(a[::-1], b),
    lambda a, b: T.inc_subtensor(a[[0, -1]], b[[-1, 0]]),
    lambda a, b: T.concatenate([a[1:], b[:1]]),
    lambda a, b: a.flatten()[::-1].reshape(b.shape),
    lambda a, b: tensorfuse.ifelse.ifelse(a[0, 0] > 0, a + 1, b),
    lambda a, b: tensorfuse.scan(lambda h: T.tanh(h) + b, outputs_info=a, n_steps=2)[0][-1],
]


def check(seed, n, **options):
    r, rng = random.Random(seed), np.random.RandomState(seed)
    state = [rng.randn(n, n) for _ in range(r.randint(1, 4))]
    weights, x = [tensorfuse.shared(value) for value in state], T.dmatrix()
    made = [*weights, x]
    for _ in range(r.randint(1, 7)):
        made.append(T.unbroadcast(r.choice(STEPS)(r.choice(made), r.choice(made)), 0, 1))
    news = [r.choice([r.choice(made), made[-1], w - 0.1 * r.choice(made)]) for w in weights]
    outputs = r.sample(made, r.randint(0, 2))
    updates = list(zip(weights, news, strict=True))
    f = tensorfuse.function([x], outputs, updates=updates, on_unused_input="ignore", **options)
    held = []
    for given in rng.randn(3, n, n):
        values = [np.array(y) for y in evaluate(Graph([*weights, x], outputs + news), [*state, given])]
        held += zip(f(given), values, strict=False)
        state = values[len(outputs) :]
        held += zip([w.get_value() for w in weights], state, strict=True)
    for found, expected in held:
        assert_allclose(found, expected, 1e-7, 1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_large_weights(backend, seed):
    check(seed, 192)


@pytest.mark.engine("llvm")
@pytest.mark.parametrize("n", [1, 9])
def test_small_weights_as_if_they_were_large(monkeypatch, n):
    """With one element, a part is the whole, which is then written twice."""
    monkeypatch.setattr("tensorfuse.backend.llvm.engine.Schedule", partial(Schedule, large_update=1))
    for seed in range(100):
        check(seed, n, backend="llvm")
