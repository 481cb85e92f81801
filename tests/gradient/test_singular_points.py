"""Gradients where a rule's usual formula fails: repeated writes, ties, singular matrices and the origin."""

import numpy as np
import pytest
import scipy.special

import tensorfuse
import tensorfuse.numpy as tnp
import tensorfuse.tensor as T
from tensorfuse import grad, hessian, jacfwd, jacrev, jit, nn, vmap
from tensorfuse.scipy import special

pytestmark = pytest.mark.usefixtures("backend")
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]


def differences(f, x, step=1e-6):
    units = step * np.eye(x.size).reshape(x.size, *x.shape)
    slopes = [(np.asarray(f(x + unit)) - f(x - unit)) / (2 * step) for unit in units]
    return np.stack(slopes, -1).reshape(*slopes[0].shape, *x.shape)


def overwriting(v, index):
    written = [tnp.zeros(shape) for shape in (3, (3, 2), (2, 3), (3, 3), 3, (1, 3), (3, 1), 3)]
    written[0][index] = v
    written[1][index] = v[:, None]
    written[2][::-1, index] = v
    written[3][index.reshape(2, 2), np.array([0, 0])] = v.reshape(2, 2)
    tnp.put(written[4], index, v)
    tnp.put_along_axis(written[5], index[None], v[None], 1)
    written[6][[2, -1, 0, 0]] += v[:, None]
    written[7][index] = v[0]
    return tnp.concatenate([y.ravel() for y in written])


@pytest.mark.parametrize("jacobian", [jacrev, jacfwd])
def test_overwritten_values_have_no_gradient(jacobian):
    v, index = np.arange(4.0), np.array([1, 0, 1, -2])
    np.testing.assert_allclose(jit(jacobian(overwriting))(v, index), differences(lambda v: overwriting(v, index), v))


def test_a_compiled_function_in_a_trace_gives_the_gradient_to_the_last_write():
    m, v, i = T.dmatrix(), T.dvector(), T.lvector()
    f = tensorfuse.function([m, v, i], T.set_subtensor(m[1:, i], v).sum())
    assert grad(f, 1)(np.zeros((3, 2)), np.ones(3), np.array([1, 0, 1])).tolist() == [0, 2, 2]


def nearest_rotation(a):
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return u @ vh


def logarithm(a):
    w, v = np.linalg.eigh(a)
    return v * np.log(w) @ v.T


def rebuilt(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return u * s @ vh


@pytest.mark.parametrize("jacobian", [jacrev, jacfwd])
@pytest.mark.parametrize("f", [nearest_rotation, logarithm, rebuilt])
def test_ties_give_the_true_gradient_or_nan(f, jacobian):
    slopes = jit(jacobian(f))
    points = [np.eye(3), ROTATION @ np.diag([2.0, 2, 1]) @ ROTATION.T] + [np.eye(3, 2) * [1, 0]] * (f is rebuilt)
    for a in points:
        got = slopes(a)
        np.testing.assert_allclose(got[~np.isnan(got)], differences(f, a)[~np.isnan(got)], atol=1e-6)
    apart = ROTATION @ np.diag([3.0, 2, 1]) @ ROTATION.T
    np.testing.assert_allclose(slopes(apart), differences(f, apart), atol=1e-6)


def test_a_tie_among_vectors_that_are_not_used_is_harmless():
    def leading(a):
        w, v = np.linalg.eigh(a)
        u, s, vh = np.linalg.svd(a)
        return w[-1] * (v[:, -1] @ ROTATION[0]) ** 2 + s[0] * (u[:, 0] @ ROTATION @ vh[0]) + (w**2).sum()

    a = np.diag([1.0, 3, 1])
    np.testing.assert_allclose(jit(grad(leading))(a), differences(leading, a), atol=1e-6)


def test_a_determinant_has_its_cofactors_at_any_rank():
    stack = np.stack([np.arange(9.0).reshape(3, 3), np.ones((3, 3)), np.zeros((3, 3)), np.diag([1.0, 2, 0]), ROTATION])
    expected = [differences(np.linalg.det, a, 1) for a in stack]  # it is linear in each element
    for a, cofactors in zip(stack, expected, strict=True):
        np.testing.assert_allclose(jit(grad(lambda a: np.linalg.det(a)))(a), cofactors, atol=1e-11)
    np.testing.assert_allclose(jit(vmap(grad(np.linalg.det)))(stack), expected, atol=1e-11)
    second = jit(hessian(np.linalg.det))
    for a in stack:
        np.testing.assert_allclose(second(a), differences(lambda a: differences(np.linalg.det, a, 1), a, 1), atol=1e-10)
    assert np.isnan(jit(grad(np.linalg.det))(np.full((2, 2), np.nan))).all()


def test_a_complex_determinant_has_its_cofactors():
    a, slopes = np.array([[1 + 2j, 2 + 4j], [3j, 6j]]), grad(np.linalg.det, holomorphic=True)
    for point in (a + np.eye(2), a):
        np.testing.assert_allclose(jit(slopes)(point), differences(np.linalg.det, point, 1), atol=1e-12)
        second = jit(jacrev(slopes, holomorphic=True))(point)
        np.testing.assert_allclose(second.reshape(4, 4), np.diag([1, -1, -1, 1])[::-1], atol=1e-12)


@pytest.mark.parametrize("rows", [3, 4])
def test_a_pseudo_inverse_that_cuts_values_off_has_its_gradient(rows):
    def inverse(a):
        return np.linalg.pinv(a, 0.5)

    a = np.eye(rows, 3) @ ROTATION @ np.diag([3.0, 2, 1]) @ ROTATION
    for jacobian in (jacrev, jacfwd):
        np.testing.assert_allclose(jit(jacobian(inverse))(a), differences(inverse, a), atol=1e-7)


def test_a_special_case_at_zero_keeps_its_slope():
    def cases(x):
        zero, two = x
        return tnp.stack(
            [
                np.fmod(zero, two),
                np.modf(zero)[0],
                scipy.special.xlogy(zero, two),
                scipy.special.xlog1py(zero, two),
                scipy.special.exprel(zero),
                scipy.special.boxcox(two, zero),
                special.logsumexp(x, b=x),
                nn.cross_entropy(np.array([1.0, 3]), x),
            ]
        )

    x = np.array([0.0, 2])
    for jacobian in (jacrev, jacfwd):
        np.testing.assert_allclose(jit(jacobian(cases))(x), differences(cases, x), atol=1e-7)


def test_a_step_has_a_jacobian_of_zeros():
    assert jit(jacfwd(lambda x: np.floor(x[0])))(np.ones(2)).tolist() == [0, 0]


LENGTHS = [
    np.linalg.norm,
    lambda x: np.linalg.norm(x, "fro"),
    lambda x: np.linalg.norm(x, axis=1),
    lambda x: np.linalg.norm(x, 3, axis=0),
    lambda x: np.hypot(x[0], x[1]),
    lambda x: abs(x[0] + 1j * x[1]),
    lambda x: abs(x),
    np.std,
]


@pytest.mark.parametrize("length", LENGTHS)
def test_smooth_functions_of_a_length_are_flat_at_the_origin(length):
    def smooth(x):
        n = length(x)
        return (n**2 + 0.5 * n * n + np.cos(n) + (n / 2) ** 3).sum()

    slopes, x = jit(grad(smooth)), ROTATION[:2, :2]
    np.testing.assert_array_equal(slopes(np.zeros((2, 2))), 0)
    np.testing.assert_allclose(slopes(x), differences(smooth, x), atol=1e-7)


@pytest.mark.parametrize("length", [*LENGTHS[:3], *LENGTHS[4:], lambda x: np.sqrt((x * x).sum())])
def test_a_squared_length_has_its_curvature_at_the_origin(length):
    def squared(x):
        return (length(x) ** 2).sum()

    origin = np.zeros((2, 2))
    expected = differences(lambda x: differences(squared, x, 1), origin, 1)
    np.testing.assert_allclose(jit(hessian(squared))(origin), expected, atol=1e-12)


def test_curvature_through_a_norm_at_the_origin_is_no_false_zero():
    got = jit(hessian(lambda x: np.cos(np.linalg.norm(x))))(np.zeros(2))
    assert (np.isnan(got) | (got == -np.eye(2))).all()
