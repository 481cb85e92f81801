import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import tensorfuse
from tensorfuse import TracingError, jit
from tests.interop.functions import FUNCTIONS, TABLE, A, V, layer, recurrent, rooted, ruled

pytestmark = pytest.mark.engine("jax")


@pytest.mark.parametrize("function", FUNCTIONS)
def test_first_and_second_derivatives_in_both_modes(function):
    f = jit(function)
    with jax.enable_x64(True):
        check_grads(f, (jnp.asarray(A), jnp.asarray(V)), order=2)
    assert f.traces <= 3  # of JAX's arrays, of its tracers, and of the NumPy arrays that the check makes


@pytest.mark.parametrize("x64", [False, True])
def test_the_backend_is_the_sessions(other_backend, x64):
    f = jit(recurrent)
    with jax.enable_x64(x64), tensorfuse.Session(other_backend):
        y, slope = f(jnp.asarray(A), V), jax.jit(jax.grad(lambda a: f(a, V).sum()))(A)
        assert other_backend in f.explain()
    assert isinstance(y, jax.Array) and y.dtype == slope.dtype == ("float64" if x64 else "float32")
    assert_allclose(y, recurrent(A, V), 1e-12 if x64 else 1e-5)
    assert_allclose(slope, tensorfuse.grad(lambda a: recurrent(a, V).sum())(A), 1e-12 if x64 else 1e-4)


def test_transformations_nest():
    def theirs(a, v):
        return jnp.tanh(a @ v + TABLE[0])

    def scanned(f):
        return lambda a, v: jax.lax.scan(lambda v, _: (jax.checkpoint(f)(a, v), None), v, length=2)[0]

    for transform in (
        lambda f: jax.hessian(f, 1),
        lambda f: jax.jacrev(jax.jacfwd(f, 1)),
        lambda f: lambda a, v: jax.grad(lambda a: jax.vmap(f, (None, 1))(a, a * v).sum())(a),
        lambda f: lambda a, v: jax.linear_transpose(jax.vmap(jax.linearize(f, a, v)[1], (None, 0)), a, a)(a)[0],
        lambda f: jax.jacrev(scanned(f)),
    ):
        assert_allclose(*(jax.jit(transform(f))(A, V) for f in (jit(layer), theirs)), 1e-4, 1e-6)
    (back,) = jax.linear_transpose(jit(lambda v: TABLE @ v), jnp.ones(3))(jnp.asarray(V))
    assert_allclose(back, V @ TABLE, 1e-5)


def test_our_rules_hold():
    for f in (jit(ruled), ruled):
        assert_allclose(jax.jit(jax.grad(f))(V), 2 * V, 1e-6)
    assert_allclose(jax.hessian(jit(ruled))(V), np.diag(V), 1e-6)
    assert_allclose(jax.jacfwd(jit(ruled))(V), 2 * V, 1e-6)


def test_captured_tracers_trees_and_integers():
    def outer(w):
        found = jit(lambda p, k: {"y": (p["x"] * w * k).sum(), "top": w.argmax(), "big": w > 0})({"x": V}, 2)
        return found["y"], found

    slope, found = jax.jit(jax.grad(outer, has_aux=True))(A[0])
    assert_allclose(slope, 2 * V, 1e-6)
    assert found["top"] == A[0].argmax() and found["top"].dtype == "int32" and found["big"].dtype == bool
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        jit(lambda n: n.astype("int64") * 2**40)(jnp.arange(3))


def test_64_bits_cross_from_another_thread():
    f = jit(lambda x: (x * (1 + 1j), x.sum(), x.argmax()))
    with jax.enable_x64(True):
        x = np.random.default_rng(0).normal(size=(600, 600))
        for got, expected in zip(jax.jit(lambda x: f(x @ x))(x), f(x @ x), strict=True):
            assert got.dtype == expected.dtype
            assert_allclose(got, expected, 1e-9, 1e-9)


def test_effects_need_real_arrays():
    totals = np.zeros(3)

    def adds(x):
        totals[:] += x

    for function, words in [
        (adds, "changes totals"),
        (lambda x: x * np.random.rand(), "draws random numbers"),
        (lambda x: tensorfuse.callback(np.sin, x, x), "callback that is not pure"),
        (lambda x: x[x > 0], "depends on data"),
    ]:
        with pytest.raises(TracingError, match=words):
            jax.jit(jit(function))(V)
        jit(function)(jnp.asarray(V))
    assert_allclose(totals, V, 1e-6)
    assert_allclose(jax.jit(jit(lambda x: tensorfuse.callback(np.sin, x, x, pure=True)))(V), np.sin(V), 1e-6)


def test_errors_are_the_functions_own():
    with pytest.raises(ValueError, match="below zero"):
        jax.grad(jit(rooted))(-abs(V))
    with pytest.raises(Exception, match="below zero"):  # though only the gradient is run
        jax.jit(jax.grad(jit(rooted)))(-abs(V)).block_until_ready()


def test_on_the_jax_backend_it_joins_the_callers_program():
    def text(f, *args):
        return jax.jit(jit(f, backend="jax")).lower(*args).as_text()

    assert "callback" not in text(recurrent, A, V)
    picked = jax.jit(jit(lambda x, i: x[i] * 2, backend="jax"))
    assert_allclose(picked(V, np.array([-1])), 2 * V[-1:], 1e-6)
    with pytest.raises(Exception, match="IndexError"):
        picked(V, np.array([3])).block_until_ready()
    with pytest.warns(RuntimeWarning, match="runs on NumPy"):
        assert_allclose(jax.jit(jit(lambda x: np.unique(x).sum(), backend="jax"))(V), V.sum(), 1e-6)


def test_tracers_of_several_lengths():
    f = jax.jit(jit(lambda x: x[1:] * len(x)))
    for n in (4, 6, 9):
        assert f(jnp.ones(n)).tolist() == [n] * (n - 1)
