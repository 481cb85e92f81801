import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import function
from tensorfuse.gradient import DisconnectedInputError
from tensorfuse.tensor.nnet import binary_crossentropy, categorical_crossentropy, sigmoid, softmax


def test_conventions():
    x, y = T.vector("x"), T.vector("y")
    hidden = x * 3
    cost = (hidden**2).sum()
    assert isinstance(T.grad(cost, (x,)), tuple) and isinstance(T.grad(cost, [x]), list)
    with pytest.raises(TypeError, match="scalar"):
        T.grad(hidden, x)
    with pytest.raises(DisconnectedInputError, match="'y'"):
        T.grad(cost, y)
    with pytest.raises(DisconnectedInputError):
        T.grad(x.shape[0] * 1.0, x)
    assert T.grad(cost, y, disconnected_inputs="ignore", return_disconnected="None") is None
    outputs = [
        T.grad(cost, hidden),
        T.grad(cost, y, disconnected_inputs="ignore"),
        T.grad((hidden * x).sum(), x, consider_constant=[hidden]),
        T.grad(None, x, known_grads={hidden: y}),
    ]
    assert [r.tolist() for r in function([x, y], outputs)([1], [5])] == [[6], [0], [3], [15]]


def test_a_switch_masks_its_branches(backend):
    x, y = T.scalar(), T.vector()
    first = T.grad(T.switch(x < 3, x, T.sqrt(x - 3)), x)
    second = T.grad(T.switch(y < 1e-12, 1, T.sin(y) / y * x).sum(), [y, x])
    results = function([x, y], [first, T.grad(first, x), *second])(1, [0])
    assert [float(r.sum()) for r in results] == [1, 0, 0, 0]


def test_logarithms_of_probabilities_stay_finite(backend):
    s, m = T.fscalar(), T.fmatrix()
    p = softmax(m)
    written_out = T.exp(m) / T.exp(m).sum(1, keepdims=True)
    steps, _ = tensorfuse.scan(lambda row: softmax(row)[0], m)
    by_s = [
        -T.log(sigmoid(-s)),
        binary_crossentropy(sigmoid(s), 0),
        T.log(1 + T.exp(s)),
        -T.log(1 - 1 / (1 + T.exp(-s))),
    ]
    by_m = [
        -T.log(p)[0, 0],
        -T.log(p.reshape((-1,))[0]),
        -T.log(p.T[[0], [0]]).sum(),
        -T.log(steps[0, 0]),
        -T.log(written_out)[0, 0],
        T.log(T.exp(m).sum()) - m[0, 0],
        categorical_crossentropy(p, T.constant([0])).sum(),
        categorical_crossentropy(p, T.constant([[1.0, 0.0]], dtype="float32")).sum(),
    ]
    outputs = by_s + by_m + [T.grad(cost, s) for cost in by_s] + [T.grad(cost, m) for cost in by_m]
    results = function([s, m], outputs + [T.log(1 + s * np.float32(1e-13))], mode="FAST_COMPILE")(1000, [[0, 1000]])
    expected = [1000] * 12 + [1] * 4 + [[[-1, 1]]] * 8 + [1e-10]
    for k, (got, want) in enumerate(zip(results, expected, strict=True)):
        np.testing.assert_allclose(got, want, rtol=1e-6, err_msg=str(k))


def test_gradients_across_a_barrier_and_after_givens_stay_finite(backend):
    s, m, q = T.fscalar(), T.fmatrix(), T.fscalar()
    p, r = sigmoid(s), softmax(m)
    outputs = [
        T.grad(binary_crossentropy(p, 0), [p, s])[1],
        T.grad(-T.log(r[[0], [0]]).sum(), [r, m])[1],
        -T.log(1 - q),
    ]
    results = function([s, m], outputs, givens={q: p})(200, [[0, 200]])
    assert [r.tolist() for r in results] == [1, [[-1, 1]], 200]
