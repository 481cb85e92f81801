"""Sparse matrices beyond the recorded answers: shared values, indexing, second derivatives and errors."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import sparse

DENSE = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [0, -3, 4, 0]])
CSR = scipy.sparse.csr_matrix(DENSE)


def dense(value):
    return value.toarray() if scipy.sparse.issparse(value) else value


def test_training_on_minibatches_of_a_shared_matrix(backend):
    data, x, i = tensorfuse.shared(CSR), sparse.csr_matrix("x", "float64"), T.lscalar("i")
    w, expected = tensorfuse.shared(np.ones((4, 2))), np.ones((4, 2))
    cost = (sparse.structured_dot(x, w) ** 2).sum()
    updates = {w: w - 0.01 * T.grad(cost, w), data: data * 2}
    step = tensorfuse.function([i], cost, updates=updates, givens={x: data[2 * i : 2 * i + 2]})
    for batch, rows in enumerate((DENSE[:2], 2 * DENSE[2:])):
        assert_allclose(step(batch), ((rows @ expected) ** 2).sum())
        expected -= 0.02 * rows.T @ rows @ expected
    assert_allclose(w.get_value(), expected)
    assert_array_equal(data.get_value().toarray(), 4 * DENSE)
    assert_array_equal(CSR.toarray(), DENSE)
    assert "host node: sparse_dot" in step.explain()


@pytest.mark.parametrize("format", ["csr", "csc", "bsr"])
def test_against_dense_arrays(format):
    x, v = sparse.matrix(format, "x", "float64"), np.arange(4.0)
    stored = CSR.tobsr((1, 1)) if format == "bsr" else CSR.asformat(format)
    cases = [
        (x[[2, 0]], DENSE[[2, 0]]),
        (x[[2, 0], [1, -2]], DENSE[[2, 0], [1, -2]]),
        (x[-1], DENSE[-1:]),
        (x[5:, ::-1], DENSE[5:, ::-1]),
        (v * x, v * DENSE),
        (DENSE - x.astype("int32"), 0 * DENSE),
        (x @ v, DENSE @ v),
        (tensorfuse.dot(x, DENSE.T), DENSE @ DENSE.T),
        (x > -x, DENSE > 0),
        (sparse.eq(x, DENSE), np.ones((3, 4))),
        (sparse.diag(x[:, :3]), np.diag(DENSE)),
        (sparse.square_diagonal(v), np.diag(v)),
        (sparse.structured_add_s_v(x, v), (DENSE + v) * (DENSE != 0)),
        (sparse.sampling_dot(DENSE, np.eye(4), x), DENSE**2),
        (sparse.sp_ones_like(x), DENSE != 0),
        (x.zeros_like(), 0 * DENSE),
        (sparse.clean(sparse.structured_maximum(x, 0)).size, 3),
        (sparse.CSR(*sparse.csm_properties(sparse.vstack([x], "csr"))), DENSE),
    ]
    outputs = [output for output, _ in cases]
    found = pickle.loads(pickle.dumps(tensorfuse.function([x], outputs)))(stored)
    for i, (value, (output, expected)) in enumerate(zip(found, cases, strict=True)):
        assert output.type.is_valid_value(value), i
        assert_array_equal(dense(value), expected, f"case {i}")


def test_derivatives_to_second_order():
    data, w = T.dvector("data"), T.dmatrix("w")
    x = sparse.CSR(data, CSR.indices, CSR.indptr, CSR.shape)
    parts = [
        *(sparse.structured_dot(x, w), sparse.dot(x.T, x), sparse.sp_sum(x * x, 1), x[2, 1], x + w.T),
        *(sparse.true_dot(x, w).toarray(), sparse.structured_dot(x, x.T).toarray()),
        *(sparse.vstack([x[:, 1:], x[::2, :3]]).toarray(), sparse.sampling_dot(w.T, T.dot(w, w.T), x).toarray()),
    ]
    cost = sum(T.sin(part / 4).sum() for part in parts)
    rng, h = np.random.RandomState(0), 1e-5
    values, directions = ([rng.randn(4), rng.randn(4, 3)] for _ in range(2))
    slope = sum((g * d).sum() for g, d in zip(T.grad(cost, [data, w]), directions, strict=True))
    curvature = sum((g * d).sum() for g, d in zip(T.grad(slope, [data, w]), directions, strict=True))
    f = tensorfuse.function([data, w], T.stack([cost, slope, curvature]))
    here, above, below = (f(*(v + step * d for v, d in zip(values, directions, strict=True))) for step in (0, h, -h))
    assert_allclose(here[1:], (above - below)[:2] / (2 * h), 1e-6)


def test_results_are_not_aliases():
    x = sparse.csr_dmatrix("x")
    value = CSR.copy()
    for result in tensorfuse.function([x], [x, x.T, x[:], sparse.vstack([x], "csr"), sparse.csm_data(x)])(value):
        (result.data if scipy.sparse.issparse(result) else result)[:] = 0
    assert_array_equal(value.toarray(), DENSE)


def test_bad_input():
    x = sparse.csr_fmatrix("x")
    f = tensorfuse.function([x], sparse.dot(x, np.ones(4)))
    assert_array_equal(f(CSR.astype("float32").tocoo()), DENSE.sum(1))
    with pytest.raises(TypeError, match="astype"):
        f(CSR)
    with pytest.raises(ValueError, match="Shape mismatch"):
        f(CSR.T.astype("float32"))
    with pytest.raises(IndexError):
        sparse.constant(CSR)[3, 0].eval()
    with pytest.raises(ValueError, match="must be <"):
        sparse.CSR([1.0], [9], [0, 1], [1, 2]).eval()
    for build in (lambda: sparse.as_sparse_variable(T.matrix()), lambda: T.exp(x), lambda: sparse.dot(DENSE, DENSE)):
        with pytest.raises(TypeError):
            build()
