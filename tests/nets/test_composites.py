"""The composites against NumPy, and their gradients against differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, ndtr, softmax

import tensorfuse.tensor as T
from tensorfuse import function
from tensorfuse.tensor import nnet

LABELS, MASK = np.array([[0, 3, 1], [2, 2, 0]]), np.tril(np.ones((3, 3), bool))


def normalised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-4)


def batch_norm(x, v):
    return nnet.bn.batch_normalization_train(x.reshape((-1, 4)), v, v * 2)[0]


CASES = {
    "gelu": (lambda x, v: nnet.gelu(x * v), lambda x, v: x * v * ndtr(x * v)),
    "gelu by tanh": (
        lambda x, v: nnet.gelu(x + v, True),
        lambda x, v: (x + v) / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + v + 0.044715 * (x + v) ** 3))),
    ),
    "layer norm": (lambda x, v: nnet.layer_norm(x, v, v * 2, 1e-4), lambda x, v: normalised(x, -1) * v + v * 2),
    "batch norm": (batch_norm, lambda x, v: normalised(x.reshape(-1, 4), 0) * v + v * 2),
    "attention": (
        lambda x, v: nnet.attention(x, x * v, x + v, MASK),
        lambda x, v: softmax(np.where(MASK, x @ (x * v).swapaxes(1, 2) / 2, -np.inf), -1) @ (x + v),
    ),
    "cross-entropy": (
        lambda x, v: nnet.softmax_cross_entropy(x * v, LABELS),
        lambda x, v: -np.take_along_axis(log_softmax(x * v, -1), LABELS[..., None], -1)[..., 0],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradients(backend, name):
    (build, reference), rng = CASES[name], np.random.RandomState(0)
    inputs, values, moves = [T.dtensor3(), T.dvector()], *([rng.randn(2, 3, 4), rng.randn(4)] for _ in range(2))
    y = build(*inputs)
    found, *gradients = function(inputs, [y, *T.grad(T.sin(y).sum(), inputs)])(*values)
    assert_allclose(found, reference(*values), 1e-9, 1e-12)
    up, down = (
        np.sin(reference(*(x + h * d for x, d in zip(values, moves, strict=True)))).sum() for h in (1e-6, -1e-6)
    )
    assert_allclose(sum((g * d).sum() for g, d in zip(gradients, moves, strict=True)), (up - down) / 2e-6, 1e-6)


def test_a_query_that_sees_no_key_gives_zeros(backend):
    x = T.dmatrix()
    y = nnet.attention(x, x, x, np.array([[False, False], [True, True]]))
    found, g = function([x], [y, T.grad(y.sum(), x)])(np.ones((2, 3)))
    assert found.tolist() == [[0] * 3, [1] * 3] and np.isfinite(g).all()


def test_a_label_outside_the_classes_is_an_error(backend):
    x, labels = T.dmatrix(), T.lvector()
    with pytest.raises((IndexError, ValueError)):
        function([x, labels], nnet.softmax_cross_entropy(x, labels))(np.ones((1, 3)), [3])
