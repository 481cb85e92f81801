"""Each batching rule gives what a loop over the cases does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorfuse.tensor as T
from tensorfuse import function, scan
from tensorfuse.ifelse import ifelse
from tensorfuse.ops.axes import as_size
from tensorfuse.transform.batching import vectorise

#: Functions of two square matrices and an index vector.
CASES = {
    "elementwise": lambda a, b, i: T.switch(a > 0, a * b[0], T.exp(b)),
    "reductions": lambda a, b, i: a.sum(0) + b.max(1) + a.argmax(1) + T.cumsum(a, 1)[0] + T.sort(b)[1],
    "products": lambda a, b, i: a @ b + T.outer(a[0] @ b, b @ a[1]),
    "shapes": lambda a, b, i: T.concatenate([a.T.reshape((1, -1)), b[::-1].flatten()[None]], 1) * a.shape[0],
    "lookups": lambda a, b, i: a[i] + b[i, i[::-1]][:, None] + a[i[0]],
    "writes": lambda a, b, i: T.inc_subtensor(T.set_subtensor(a[1:], b[:-1])[i], b[0]),
    "composites": lambda a, b, i: T.nnet.softmax(a) + T.nnet.layer_norm(a, b[0], b[1]) + T.nnet.gelu(b),
    "linear algebra": lambda a, b, i: T.slinalg.solve(a, b) * T.nlinalg.det(a) + T.slinalg.cholesky(b @ b.T + T.eye(3)),
    "images": lambda a, b, i: T.signal.pool.pool_2d(T.nnet.conv2d(a[None, None], b[None, None, :2, :2]), (2, 1), True),
    "control": lambda a, b, i: ifelse(a[0, 0] > 0, scan(lambda row, s: T.tanh(s + row), a, b[0])[0], b),
    "gradient": lambda a, b, i: T.grad(T.nnet.logsoftmax(a @ b)[i].sum(), a),
}


@pytest.mark.parametrize("mapped", [(0,), (1,), (2,), (0, 1, 2)], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_batched_as_looped(name, mapped):
    rng, inputs = np.random.RandomState(0), [T.dmatrix(), T.dmatrix(), T.lvector()]
    values = [rng.randn(4, 3, 3), rng.randn(4, 3, 3), rng.randint(-3, 3, (4, 2))]
    y = CASES[name](*inputs)
    one = function(inputs, y, on_unused_input="ignore", backend="numpy")
    stacks = {inputs[k]: T.TensorType(inputs[k].dtype, [False] * values[k].ndim)() for k in mapped}
    (batched,) = vectorise([y], stacks, as_size(4))
    every = function([stacks.get(x, x) for x in inputs], batched, on_unused_input="ignore", backend="numpy")
    wanted = [one(*(x[case if k in mapped else 0] for k, x in enumerate(values))) for case in range(4)]
    assert_allclose(every(*(x if k in mapped else x[0] for k, x in enumerate(values))), wanted, 1e-9, 1e-12)
