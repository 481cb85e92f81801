"""Theano's op classes are real ops: a subclass's own methods are the ones that count."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import function
from tensorfuse.tensor import nlinalg, slinalg

SQUARE = np.array([[2.0, 1], [1, 3]])
CLASSES = [nlinalg.Det, nlinalg.MatrixInverse, slinalg.Cholesky, slinalg.Expm, T.nnet.Softmax, T.nnet.LogSoftmax]


@pytest.mark.parametrize("base", CLASSES, ids=lambda base: base.__name__)
def test_overrides_count(backend, base):
    class Straight(base):
        def grad(self, inputs, gradients):
            return [T.ones_like(inputs[0]) * gradients[0].sum()]

    class Shifted(base):
        def perform(self, node, inputs, cells):
            super().perform(node, [inputs[0] + np.eye(2)], cells)

    m = T.dmatrix()
    assert isinstance(base(), tensorfuse.Op)
    y = Straight()(m)
    outputs = [y, base()(m), Shifted()(m), base()(m + np.eye(2)), T.grad(y.mean(), m)]
    same, plain, shifted, wanted, g = function([m], outputs)(SQUARE)
    assert_allclose([same, shifted], [plain, wanted])
    assert_allclose(g, np.ones((2, 2)))


def test_infer_shape_spares_the_op(backend):
    class Costly(tensorfuse.Op):
        itypes = otypes = [T.dmatrix]

        def perform(self, node, inputs, cells):
            raise AssertionError("only the shape was asked for")

        def infer_shape(self, node, shapes):
            return [shapes[0][::-1]]

    m = T.dmatrix()
    assert function([m], Costly()(m).shape)(np.ones((2, 3))).tolist() == [3, 2]
