"""Under jit a program's values are NumPy's, to the last places, and its gradients are stable."""

import math

import numpy as np
import pytest
import scipy.special

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import control, jit, jvp, nn, optim, value_and_grad

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]
ZEROS = np.array([0.0, -0.0, 1, -1, 2, -2])


def compensated_sum(x):
    def step(state, item):
        total, lost = state
        term = item - lost
        new = total + term
        return (new, (new - total) - term), new

    return control.scan(step, (x[0] * 0, x[0] * 0), x, reverse=True)[0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_forms_that_theano_stabilises_keep_their_written_values(dtype):
    def forms(small, large):
        u = 1 + small
        return (
            np.log(u) / (u - 1),
            np.log(1 + small**3),
            np.exp(small**3) - 1,
            np.log(np.exp(small**3)),
            np.log(1 + np.exp(-large)),
            np.log(1 / (1 + np.exp(-large))),
            1 / (1 + np.exp(-large * 10)),
            np.log(np.sum(np.exp(-large * 100))),
            0.5 * -large * (1 + np.tanh(math.sqrt(2 / math.pi) * (-large + 0.044715 * (-large) ** 3))),
        )

    small, large = np.array([1.5e-7, 1e-6, 1e-7], dtype), np.array([40, 50, 60], dtype)
    for got, expected in zip(jit(forms)(small, large), forms(small, large), strict=True):
        np.testing.assert_allclose(got, expected, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_arithmetic_has_numpys_bits(dtype):
    def forms(a, b, c):
        return (
            a * b + c * a,
            a * b - np.flip(a),
            0.1 * a + b,
            a - b / c,
            a / 7 - b / b[0],
            a * a - b,
            c * (1 - a**2),
            (b * a) * (1 - a),
            (a * 0.1) * 0.3,
            (a + 1e8) - 1e8,
            (a * b) / c / a,
            np.sum(np.stack([a * b, c * a]), 0),
            (a[:, None] @ b[None, :1]) * 0.3 - c[:, None],
        )

    a, b = np.linspace(1, 2, 70, dtype=dtype), np.linspace(0.3, 7, 70, dtype=dtype)
    for k, expected in enumerate(forms(a, b, -b)):  # one by one, since a shared product is not fused
        np.testing.assert_array_equal(jit(lambda *x, k=k: forms(*x)[k])(a, b, -b), expected, err_msg=f"form {k}")


def test_a_loop_keeps_what_its_additions_lose():
    total, lost = jit(compensated_sum)(np.array([1e-17] * 5 + [1.0]))
    assert total == 1 and lost == pytest.approx(-5e-17, rel=1e-9, abs=0)


def test_scattered_terms_cancel_before_they_are_scaled_or_added():
    def totals(index, terms, base):
        scaled, added = (np.zeros_like(base) for _ in range(2))
        np.add.at(scaled, index, terms)
        np.add.at(added, index, terms * 2.0**70)
        return scaled * 0.1, base + added

    scaled, added = jit(totals)(np.zeros(3, int), np.array([0.5, 0.25, -0.75]), np.ones(2))
    assert scaled.tolist() == [0, 0] and added.tolist() == [1, 1]


def test_gradients_stay_stable():
    x = np.array([-1000.0, 1000.0])
    for f, expected in [
        (lambda x: np.log(1 + np.exp(x)).sum(), [0, 1]),
        (lambda x: np.log(1 / (1 + np.exp(-x))).sum(), [1, 0]),
        (lambda x: ((np.log(1 + np.exp(x)) - 1) ** 2).sum(), [0, 1998]),
        (lambda x: np.log(np.exp(x).sum()), [0, 1]),
        (lambda x: -np.log(np.exp(x) / np.exp(x).sum())[0], [-1, 1]),
        (lambda x: -np.log(nn.softmax(x)[0]), [-1, 1]),
    ]:
        np.testing.assert_allclose(jit(value_and_grad(f))(x)[1], expected, atol=1e-12)
        np.testing.assert_allclose(jvp(f, (x,), (np.array([1.0, 2]),))[1], np.dot(expected, [1, 2]), atol=1e-12)


def test_a_compiled_function_and_logsumexp_stay_stable_in_a_trace():
    v = T.dvector()
    f, x = tensorfuse.function([v], T.log(T.nnet.sigmoid(v))), np.array([-1000.0, 1000.0])
    assert f(x).tolist() == jit(lambda x: f(x))(x).tolist() == [-1000, 0]
    assert nn.logsumexp(x) == jit(lambda x: T.logsumexp(x))(x) == 1000


def test_the_sign_of_a_zero_is_read():
    def zeros(x):
        filled = np.zeros_like(x)
        np.add.at(filled, np.array([2, 2]), x[:2] + 1)
        return (
            *(x + 0.0, -x + 0, x - -0.0, 0 - x, x * 0, x + np.zeros_like(x), -filled, x + filled, filled * -0.5),
            *(x % 2, x % -1, np.fmod(x, 1), np.sign(x), x // 3, np.where(x > 0, x, -0.0), x**-0.5 > 0),
            *(x[:, None].sum(1), np.stack([x, x]).sum(0), np.stack([x, x]).cumsum(0)[1], x[:, None] @ x[2:3]),
        )

    def read(x):
        return [(np.arctan2(y, -1.0), np.signbit(y), np.copysign(1.0, y)) for y in zeros(x)]

    np.testing.assert_allclose(jit(read)(ZEROS), read(ZEROS), rtol=1e-3)
    assert not np.signbit(jit(lambda x: x + 0.0)(ZEROS[:2])).any()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_sign_of_a_nan_is_read(dtype):
    def read(x):
        return [np.signbit(y) for y in (x, -x, abs(x), x[::-1], np.copysign(x, x[::-1]), np.copysign(2, x))]

    x = np.array([np.nan, -np.nan], dtype)
    np.testing.assert_array_equal(jit(read)(x), read(x))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_whole_results_are_exact(dtype):
    m, n = (k.ravel() for k in np.meshgrid(np.arange(1, 70), np.arange(1, 70)))
    scales = np.array([[1], [2.0**100], [2.0**-100]]) ** (1 if dtype == "float32" else 10)
    a, b, c = ((k * scales).astype(dtype) for k in (m * m - n * n, 2 * m * n, m * m + n * n))
    np.testing.assert_array_equal(jit(lambda a, b: np.hypot(a, b))(a, b), c)
    x = 2 ** np.arange(40, dtype=dtype)
    np.testing.assert_array_equal(jit(lambda x: np.reciprocal(x))(x), 1 / x)
    np.testing.assert_array_equal(jit(lambda x: np.logaddexp2(x, x))(x), x + 1)


def test_ufunc_at_takes_a_mask():
    def raised(a):
        np.maximum.at(a, (..., a > 1), 2.5)
        np.multiply.at(a, a < 3, np.float64(2))
        return a

    assert jit(raised)(np.array([1.0, 2, 3])).tolist() == [2, 5, 3]


def test_nan_to_num_cannot_change_a_variable():
    with pytest.raises(TypeError, match="'v' cannot be changed"):
        np.nan_to_num(T.dvector("v"), copy=False)


def test_a_column_of_labels_is_refused():
    logits = np.array([[1.0, 2, 3], [3, 2, 1]])
    with pytest.raises(ValueError, match=r"labels\[..., 0\]"):
        nn.cross_entropy(logits, np.array([[2], [0]]))
    with pytest.raises(ValueError, match="one shape"):
        nn.sigmoid_cross_entropy(logits[:, :1], np.array([1.0, 0]))


@pytest.mark.parametrize("dtype, size", [("float16", 1e4), ("float16", 1e-5), ("float32", 1e30), ("float64", 1e-200)])
def test_clipping_keeps_the_direction_at_any_size(dtype, size):
    grads = [np.array([3 * size], dtype), np.zeros(0, dtype), np.array([[4 * size]], dtype)]
    for run in (lambda f: f, jit):
        assert run(optim.global_norm)(grads) == pytest.approx(5 * size, rel=1e-2, abs=0)
        clipped = run(optim.clip_by_global_norm)(grads, size)
        assert all(g.dtype == dtype for g in clipped)
        np.testing.assert_allclose([clipped[0][0], clipped[2][0, 0]], [0.6 * size, 0.8 * size], rtol=2e-2)
        assert run(optim.clip_by_global_norm)(grads, math.inf)[0] == grads[0]
    with pytest.raises(ValueError, match="max_norm must be at least 0"):
        optim.clip_by_global_norm(grads, -1)


def test_adam_works_in_half_precision():
    weights, slopes, adam = np.ones(4, "float16"), np.array([0, 1e-3, 1, -1e3], "float16"), optim.Adam(1e-2)
    w = tensorfuse.shared(weights)
    tensorfuse.function([], updates=adam.updates([T.constant(slopes)], [w]))()
    steps = [step(weights, slopes, adam.init(weights))[0] for step in (adam.step, jit(adam.step))]
    for moved in (w.get_value(), *steps):
        assert moved.dtype == "float16"
        np.testing.assert_allclose(moved, [1, 0.99, 0.99, 1.01], atol=5e-4)


@pytest.mark.parametrize("name", ["erfinv", "erfcinv", "ndtri"])
def test_inverse_error_functions_keep_their_digits(name):
    small = 10.0 ** -np.arange(0.5, 300, 7.25)
    x = np.concatenate([small, -small, 1 - small[:3], 2 - small[:3], np.linspace(-1.5, 2.5, 33), [np.nan]])
    function = getattr(scipy.special, name)
    expected = function(x)
    if name == "erfinv":  # older SciPy's own loses digits near 1
        expected = np.where(abs(x) > 0.5, np.sign(x) * scipy.special.erfcinv(1 - abs(x)), expected)
    np.testing.assert_allclose(jit(lambda x: function(x))(x), expected, rtol=1e-10)


@pytest.mark.parametrize("shape", [(3, 3), (5, 3), (2, 4), (2, 3, 2)])
def test_vectors_have_numpys_signs(shape):
    def f(a):
        square = a @ a.swapaxes(-1, -2) - np.eye(a.shape[-2]) + np.diag(np.arange(a.shape[-2]))
        whole, thin = np.linalg.svd(a), np.linalg.svd(a, full_matrices=False)
        return (
            *whole,
            *thin,
            *np.linalg.eigh(square),
            *np.linalg.eigh(square, "U"),
            *np.linalg.svd(square, hermitian=True),
        )

    a = np.random.default_rng(0).normal(size=shape)
    for got, expected in zip(jit(f)(a), f(a), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-9)


@pytest.mark.parametrize("shape", [(3,), (3, 2), (3, 2, 4), (3, 2, 1, 2)])
def test_the_rows_of_an_array_are_joined(shape):
    def f(a):
        joined = [np.hstack(a), np.vstack(a), np.dstack(a), np.column_stack(a), np.stack(a), np.stack(a, -1)]
        return joined + [np.concatenate(a, axis) for axis in (0, -1, None) if a.ndim > 1]

    a = np.arange(math.prod(shape), dtype="float32").reshape(shape)
    for got, expected in zip(jit(f)(a), f(a), strict=True):
        assert got.shape == expected.shape and np.array_equal(got, expected)


@pytest.mark.parametrize("m", [3, 40])
def test_a_tap_that_is_not_finite_reaches_only_where_it_overlaps(m):
    def f(a, v):
        return np.convolve(a, v), np.correlate(v, a, "same")

    g, a, v = jit(f), np.arange(1.0, 51), np.ones(m)
    for first, last in ((1, 2), (np.nan, 1), (np.inf, -np.inf)):
        v[0], v[-1] = first, last
        for got, expected in zip(g(a, v), f(a, v), strict=True):
            np.testing.assert_allclose(got, expected)
