"""Linear algebra against NumPy and SciPy, its errors, and its derivatives against finite differences."""

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.tensor import fft, linalg, nlinalg, slinalg


def random(*shape):
    return np.random.RandomState(sum(shape)).randn(*shape)


def positive(*shape):
    x = random(*shape, shape[-1])
    return x @ x.swapaxes(-1, -2) + np.eye(shape[-1])


def like(value):
    return T.TensorType(value.dtype, [False] * value.ndim)()


def flat(results):
    return [x for result in results for x in (result if isinstance(result, tuple) else [result])]


def assert_same_as_numpy(program, *values):
    inputs = [like(value) for value in values]
    found = tensorfuse.function(inputs, flat(program(linalg, *inputs)))(*values)
    for i, (x, y) in enumerate(zip(found, map(np.asarray, flat(program(np.linalg, *values))), strict=True)):
        assert x.shape == y.shape and (x.dtype == y.dtype or x.dtype.kind == y.dtype.kind == "i"), i
        assert_allclose(x, y, 1e-8, 1e-9, err_msg=f"result {i}")


def test_stacks_of_matrices(backend):
    def program(L, a, b):
        return [
            *(
                L.inv(a),
                L.det(a),
                L.slogdet(-a),
                L.cholesky(a),
                L.eigvalsh(a, "U"),
                L.solve(a, b),
                L.solve(a[0, 0], b[0]),
            ),
            *(L.qr(b), L.svd(b, compute_uv=False), L.pinv(b), L.matrix_power(a, -3), L.matrix_power(a, 0)),
            *(L.matrix_rank(b), L.cond(a), L.norm(b, "nuc", (-1, -2)), L.norm(b, -np.inf, (0, 2), True)),
            *(L.norm(b), L.norm(b, 3, 1), L.norm(b, 0, -1)),
        ]

    assert_same_as_numpy(program, positive(2, 2, 3), random(2, 2, 3, 2))


def test_least_squares_and_tensors(backend):
    def program(L, a, b, t):
        low_rank = a[:, :1] @ a[:1]
        return [
            *(L.lstsq(a, b, rcond=None), L.lstsq(a.T, a[0], rcond=-1), L.lstsq(low_rank, b, rcond=1e-9)),
            *(
                L.matrix_rank(low_rank),
                L.multi_dot([a, a.T, b[:, 0]]),
                L.tensorinv(t, 2),
                L.tensorsolve(t, t[:, :, 0] + 1),
            ),
        ]

    assert_same_as_numpy(program, random(5, 3), random(5, 2), random(2, 3, 6))


def test_least_squares_of_constants():
    solution, residuals, rank, _ = nlinalg.lstsq()([[1, 0], [0, 1], [0, 0]], [[1], [2], [3]], -1)
    assert_allclose([*solution.eval().ravel(), *residuals.eval(), rank.eval()], [1, 2, 9, 2])


def test_complex_integer_and_empty_matrices():
    def program(L, a):
        return [L.inv(a), L.det(a), L.slogdet(a), L.cholesky(a), L.eigvalsh(a), L.svd(a)[1], L.pinv(a), L.norm(a)]

    z = random(3, 3) + 1j * random(3, 4)[:, 1:]
    for value in (z @ z.conj().T, np.array([[4, 1], [1, 3]]), np.zeros((0, 0))):
        assert_same_as_numpy(program, value)
    assert nlinalg.det(np.array([[1, 2], [3, 4]])).eval() == -2
    u, s, vh = (x.eval() for x in linalg.svd(z))
    assert_allclose(u * s @ vh, z)
    rotation = np.array([[0.0, -1], [1, 0]])
    assert_allclose(linalg.eigvals(rotation).eval(), np.linalg.eigvals(rotation))


def test_triangular_options_and_expm():
    a, b = random(2, 3, 3), random(2, 3, 4)
    for options in ({}, {"lower": True, "trans": "T"}, {"unit_diagonal": True}):
        expected = [scipy.linalg.solve_triangular(*pair, **options) for pair in zip(a, b, strict=True)]
        assert_allclose(linalg.solve_triangular(a, b, **options).eval(), expected)
    assert_allclose(linalg.expm(a).eval(), [scipy.linalg.expm(x) for x in a])


def with_signs(columns):
    size = abs(columns)
    return columns * np.sign(columns[(size >= 0.99 * size.max(0)).argmax(0), range(columns.shape[1])])


def test_signs_and_bases_are_the_same_everywhere(backend):
    a, x = T.dmatrices("a", "x")
    f = tensorfuse.function([a, x], [nlinalg.eigh(a)[1], *nlinalg.svd(x)])
    for symmetric, matrix in ((positive(4), random(5, 2)), (np.array([[2.0, 1], [1, 2]]), random(2, 5))):
        vectors, u, s, vh = f(symmetric, matrix)
        assert_allclose(vectors, with_signs(np.linalg.eigh(symmetric)[1]), atol=1e-10)
        assert_allclose(u[:, :2], with_signs(np.linalg.svd(matrix)[0][:, :2]), atol=1e-10)
        assert_allclose(u[:, :2] * s @ vh[:2], matrix, atol=1e-10)
        for basis in (u, vh.T):
            assert_allclose(basis[:, 2:], np.linalg.qr(basis[:, :2], "complete")[0][:, 2:], atol=1e-10)


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (slinalg.cholesky, [[1, 2], [2, 1]]),
        (nlinalg.matrix_inverse, [[1, 2], [2, 4]]),
        (lambda a: slinalg.solve_lower_triangular(a, a), [[1, 2], [2, 0]]),
        (lambda a: nlinalg.svd(a, compute_uv=False), [[1, 2], [np.nan, 0]]),
    ],
    ids=["cholesky", "inverse", "triangular", "svd"],
)
def test_a_bad_matrix_raises_and_changes_nothing(backend, function, bad):
    a, total = T.dmatrix("covariance"), tensorfuse.shared(0.0)
    f = tensorfuse.function([a], [], updates={total: total + function(a).sum()})
    with pytest.raises(LinAlgError, match="covariance"):
        f(bad)
    assert total.get_value() == 0
    f(np.eye(2))
    assert_allclose(total.get_value(), 2)


def test_failures_that_give_values(backend):
    a, b = T.dmatrices("a", "b")
    factor = slinalg.Cholesky(on_error="nan")(a)
    f = tensorfuse.function([a, b], [factor, T.grad(factor.sum(), a), nlinalg.det(b), *linalg.slogdet(b)])
    factor, gradient, *determinants = f([[1, 2], [2, 1]], [[1, 2], [2, 4]])
    assert np.isnan(factor).all() and np.isnan(gradient[np.tril_indices(2)]).all()
    assert determinants == [0, 0, -np.inf]
    assert_allclose(f([[4, 0], [0, 9]], np.eye(2))[0], [[2, 0], [0, 3]])


def test_bad_input():
    a, wide, nan = T.dmatrix("a"), np.ones((2, 3)), np.full((2, 2), np.nan)
    for function in (nlinalg.det, nlinalg.matrix_inverse, slinalg.cholesky, slinalg.expm, lambda x: nlinalg.eigh(x)[0]):
        with pytest.raises((ValueError, LinAlgError), match="square"):
            function(a).eval({a: wide})
        with pytest.raises(TypeError, match="needs a matrix; got v"):
            function(T.vector("v"))
    for result in (slinalg.solve(a, a), slinalg.cholesky(a)):
        with pytest.raises(ValueError, match="infs or NaNs"):
            result.eval({a: nan})
    assert np.isnan(nlinalg.matrix_inverse(a).eval({a: nan})).all()
    with pytest.raises(ValueError, match="right-hand side"):
        slinalg.solve(a, np.ones(3)).eval({a: np.eye(2)})
    for build in (
        lambda: slinalg.Solve("sparse"),
        lambda: slinalg.Cholesky(on_error="ignore"),
        lambda: nlinalg.norm(a, 0),
        lambda: nlinalg.norm(a[0], "fro"),
        lambda: nlinalg.qr(a, "thin"),
        lambda: fft.rfft(a, "unit"),
        lambda: linalg.norm(a, axis=2),
    ):
        with pytest.raises(ValueError):
            build()
    with pytest.raises(NotImplementedError, match="complete a basis"):
        T.grad(nlinalg.svd(a)[2].sum(), a).eval({a: random(2, 3)})
    with pytest.raises(NotImplementedError, match="real eigenvalues"):
        T.grad(nlinalg.eig(a)[0].sum(), a).eval({a: [[0, -1], [1, 0]]})


def test_fourier_transforms_to_given_lengths():
    x = random(2, 4, 5)
    z = np.fft.rfftn(x, (6, 4), (1, 2))
    spectrum = fft.rfft_op(x, [6, 4])
    assert_allclose(spectrum.eval(), np.stack([z.real, z.imag], -1), atol=1e-12)
    assert_allclose(fft.irfft_op(spectrum, [3, 7]).eval(), np.fft.irfftn(z, (3, 7), (1, 2)) * 21, atol=1e-12)


def tall(a):
    return a[:, :3]


DIFFERENTIABLE = {
    "solvers": lambda a: [linalg.solve(a, tall(a) ** 2), slinalg.solve_upper_triangular(a, a[0]), slinalg.cholesky(a)],
    "determinants": lambda a: [linalg.det(a / 4), linalg.slogdet(a)[1], linalg.expm(a / 8), linalg.pinv(tall(a))],
    "eigenvectors": lambda a: [*linalg.eigh(a), *nlinalg.eig(a), slinalg.eigvalsh(a.T, a**2)],
    "svd": lambda a: [*linalg.svd(tall(a), False), *linalg.svd(tall(a).T, False), *linalg.svd(a)],
    "qr": lambda a: [*linalg.qr(tall(a)), *linalg.qr(tall(a).T), linalg.qr(tall(a), "complete")[1]],
    "stacks": lambda a: [f(T.stack([a, a.T]) / 4) for f in (linalg.inv, linalg.cholesky, linalg.det, linalg.svdvals)],
    "fourier": lambda a: [fft.rfft(tall(a)), fft.irfft(a.reshape((1, 2, 4, 2)), is_odd=True)],
}


@pytest.mark.parametrize("name", ["determinants", "svd", "qr"])
def test_derivatives_on_each_backend(backend, name):
    test_derivatives_to_second_order(name)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_derivatives_to_second_order(name):
    a, value, direction, h = T.dmatrix("a"), random(4, 4) / 3 + np.diag([3, 5, 7, 9]), random(4, 5)[:, 1:], 1e-5
    cost = sum(T.sin(x / 3 + i).sum() for i, x in enumerate(DIFFERENTIABLE[name](a)))
    first = T.grad(cost, a)
    f = tensorfuse.function([a], [cost, first, T.grad((first * direction).sum(), a)])
    (_, slope, curvature), above, below = (f(value + step * direction) for step in (0, h, -h))
    assert_allclose((slope * direction).sum(), (above[0] - below[0]) / (2 * h), 1e-6, 1e-8)
    assert_allclose(curvature, (above[1] - below[1]) / (2 * h), 1e-5, 1e-7)
