"""SciPy's sparse matrices under jit."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

from tensorfuse import TracingError, control, grad, jit, vmap
from tests.traced.test_host import assert_same

KINDS = [getattr(sparse, f"{name}_{kind}") for name in ("csr", "csc", "coo", "dia") for kind in ("matrix", "array")]
RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(5, 4)) * [[0, 0, 0, 0], [1, 0, 1, 0], [0, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0]]
X, Y = RNG.normal(size=(4, 3)), RNG.normal(size=(2, 5))


def products(a, x, y):
    return a @ x, a.dot(x[:, 0]), y @ a, y[0] @ a, a.T @ y[1], a.transpose().dot(y.T), a @ np.ones(a.shape[1])


@pytest.mark.parametrize("kind", KINDS)
def test_products_are_compiled_and_read_the_matrix_in_place(kind, backend):
    a, jitted = kind(DENSE), jit(products)
    assert_same(jitted(a, X, Y), products(a, X, Y))
    a.data *= 3
    assert_same(jitted(a, X, Y), products(a, X, Y))
    assert_same(jitted(b := kind(-DENSE), X, Y), products(b, X, Y))
    assert jitted.traces == 1 and "host node: a" not in jitted.explain()
    for other in (kind(DENSE[::-1]), kind(DENSE + 1), kind(DENSE * 0)):
        assert_same(jitted(other, X, Y), products(other, X, Y))


@pytest.mark.parametrize("kind", KINDS[::2])
def test_gradients_and_batches(kind, backend):
    a = kind(DENSE)
    assert_same(jit(grad(lambda x: np.sum((a @ x) ** 2)))(X), 2 * DENSE.T @ DENSE @ X)
    assert_same(grad(lambda y, a: np.sum(y @ a))(Y[0], a), DENSE.sum(1))
    assert_same(jit(vmap(lambda x: a @ x))(X.T), (DENSE @ X).T)


@pytest.mark.parametrize(
    "a",
    [
        sparse.coo_matrix(([1.0, 2, 3], ([0, 0, 2], [1, 1, 3])), (5, 4)),
        sparse.csr_matrix(([1.0, 2, 3], [3, 0, 3], [0, 3, 3, 3, 3, 3]), (5, 4)),
        sparse.csr_matrix((DENSE * 9).astype("int8")),
        sparse.csc_matrix(DENSE * 1j),
        sparse.dia_matrix((np.ones((2, 3)), [1, -7]), (5, 4)),
        sparse.bsr_matrix(DENSE),
        sparse.lil_matrix(DENSE),
    ],
)
def test_repeated_entries_other_dtypes_and_other_formats(a):
    def f(a, x, y):
        return a @ x, y @ a, a * x, a @ x.astype("float32")

    assert_same(jit(f)(a, X, Y), f(a, X, Y))


def test_a_captured_matrix_in_a_loop(backend):
    a = sparse.diags([-1.0, 3, -1], [-1, 0, 1], shape=(5, 5)).tocsr()
    jacobi = jit(lambda b: control.fori_loop(0, 80, lambda i, x: x + (b - a @ x) / 3, b))
    assert_same(a @ jacobi(Y[0]), Y[0])


A = sparse.csr_matrix(DENSE)
SQUARE = sparse.csc_matrix(DENSE.T @ DENSE + np.eye(4))


def filled(x):
    a = sparse.lil_matrix((4, 4))
    a[1, 2] = x[0]
    return a.tocsr() @ x


@pytest.mark.parametrize(
    "f",
    [
        lambda x: sparse.diags([1.0, -2, 1], [-1, 0, 1], shape=(4, 4)).tocsr() @ x,
        lambda x: (2 * A.T @ A + sparse.identity(4)) @ x,
        lambda x: sparse.diags(x * 2) @ x,
        lambda x: linalg.spsolve(SQUARE, x) + linalg.splu(SQUARE).solve(x) + SQUARE.diagonal(),
        lambda x: linalg.cg(SQUARE, x)[0],
        lambda x: linalg.cg(linalg.LinearOperator((4, 4), lambda v: v * (x * x + 1), dtype=float), x)[0],
        lambda x: A.multiply(x).toarray() + A.toarray()[1],
        filled,
    ],
)
def test_what_else_scipy_does_with_them(f, backend):
    jitted = jit(f)
    for x in X.T[:2]:
        assert_same(jitted(x), f(x))


def test_what_is_made_of_a_matrix_needs_no_new_trace(backend):
    def f(a, x):
        step = sparse.identity(4) - 0.1 * a
        return step @ x / a.diagonal() + np.asarray(a.sum(1)).ravel() + linalg.splu(a).solve(x)

    jitted = jit(f)
    for scale in (1, 2, 3):
        assert_same(jitted(SQUARE * scale, X[:, 0]), f(SQUARE * scale, X[:, 0]))
    assert jitted.traces == 1


def test_a_write_into_the_values_is_seen(backend):
    def f(a, x):
        a.data[:] *= x[0]
        return a @ x

    a, b = A.copy(), A.copy()
    assert_same([jit(f)(a, X[:, 0]), a.data], [f(b, X[:, 0]), b.data])
    with pytest.raises(TracingError, match=r"changes a\.data"):
        jit(lambda a, x: linalg.spsolve(a, f(a, x)))(SQUARE.copy(), X[:, 0])


def test_shapes_that_do_not_fit():
    with pytest.raises(ValueError, match="dimension mismatch"):
        jit(lambda x: A @ x)(Y[0])
