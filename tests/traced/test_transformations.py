import numpy
import pytest

import tensorfuse
import tensorfuse.numpy as np
import tensorfuse.tensor as T
from tensorfuse import TracingError, checkpoint, control, custom_vjp, grad, hessian, jacfwd, jacrev, jit, jvp, vjp, vmap
from tests.traced.compare import agrees, assert_same, needs_numpy_2

RNG = numpy.random.default_rng(0)
V, M, STACK = RNG.normal(size=3), RNG.normal(size=(4, 3)), RNG.normal(size=(4, 3, 3)) + 3 * numpy.eye(3)


def slopes(f, x):
    """The Jacobian by central differences."""
    steps = numpy.eye(x.size).reshape(-1, *x.shape) * 1e-6
    columns = numpy.stack([(f(x + h) - f(x - h)) / 2e-6 for h in steps], -1)
    return columns.reshape(*columns.shape[:-1], *x.shape)


def close(a, b):
    numpy.testing.assert_allclose(a, b, 1e-5, 1e-6)


def with_writes(x):
    y = np.zeros(5)
    y[1:4] = np.sin(x)
    y[::2][y[::2] > 0] *= x[0]
    y[[0, 4]] += np.linalg.solve(STACK[0] * x, x)[:2] + np.log(x[x > 0]).sum()
    return y


def with_loops(x):
    carry, ys = control.scan(lambda c, row: (np.tanh(c * row + x), c @ row), x, M)
    carry = control.fori_loop(0, 3, lambda i, c: c * x[i] + i, carry)
    carry = control.while_loop(lambda c: abs(c).sum() < 20, lambda c: 2 * c + x, carry)
    return control.cond(x[0] > 0, lambda c: c * ys[:3], np.cos, carry)


@pytest.mark.parametrize("f", [with_writes, with_loops])
def test_derivatives_agree_with_differences(backend, f):
    agrees(f, V)
    expected = slopes(f, V)
    close(jacrev(f)(V), expected)
    close(jit(jacfwd(f))(V), expected)


@pytest.mark.parametrize("f", [with_writes, with_loops])
def test_transformations_nest(f):
    def cost(x):
        return (f(x) ** 2).sum() / 100

    expected = slopes(f, V)
    close(jvp(f, (V,), (M[0],))[1], expected @ M[0])
    close(vjp(f, V)[1](expected[:, 0])[0], expected[:, 0] @ expected)
    close(hessian(cost)(V), slopes(jit(grad(cost)), V))
    close(vmap(grad(cost))(M), [slopes(cost, row) for row in M])
    close(grad(lambda m: vmap(cost)(m).sum())(M), [slopes(cost, row) for row in M])


def test_grad_has_jaxs_arguments(backend):
    def f(params, x, scale):
        return (params["w"] * x).sum() * params["b"] * scale, {"n": x.size}

    (value, aux), (params, scale) = tensorfuse.value_and_grad(f, (0, 2), has_aux=True)({"w": V, "b": 2.0}, V, 3.0)
    assert_same((value, aux, params, scale), (V @ V * 6, {"n": 3}, {"w": V * 6, "b": V @ V * 3}, V @ V * 2))
    assert grad(grad(lambda x: x**3))(2.0) == 12 and grad(np.sin)(numpy.float32(0)).dtype == "float32"
    assert grad(lambda z: abs(z) ** 2)(1 + 2j) == pytest.approx(2 - 4j)
    assert grad(lambda z: z**2, holomorphic=True)(1 + 2j) == pytest.approx(2 + 4j)
    assert grad(np.max)(numpy.ones(2)).tolist() == [0.5, 0.5]
    assert grad(lambda x: tensorfuse.stop_gradient(x) * x)(3.0) == 3


def test_bad_functions_to_differentiate():
    with pytest.raises(TypeError, match=r"scalar result; got the shape \(3,\)"):
        grad(np.sin)(V)
    with pytest.raises(TypeError, match="floats.*int64"):
        grad(lambda n: n * 1.0)(2)


def test_outside_jit_a_closure_is_read_at_each_call():
    data = numpy.zeros(20000)
    g = grad(lambda w: (w * data).sum())
    assert g(1.0) == 0
    data += 1
    assert g(1.0) == 20000


BATCHED = {
    "solve": lambda a, v: np.linalg.solve(a, v) + np.linalg.solve(STACK[0], v) + np.linalg.slogdet(a)[1],
    "factors": lambda a, v: np.linalg.cholesky(a @ a.T) @ v + np.linalg.eigvalsh(a) + np.linalg.svd(a)[1],
    "indexing": lambda a, v: a[v.argmax()] + a[np.argsort(v), [0, 1, 2]] + v[v > -9].mean() + np.cumsum(a, 0)[-1],
    "writes": lambda a, v: (b := a.copy()).__setitem__((v.argmin(), slice(1, None)), v[:2]) or b,
    "products": lambda a, v: np.einsum("ij,j,k->ik", a, v, v) + a @ a + np.convolve(v, v, "same"),
    "fourier": lambda a, v: np.fft.irfft(np.fft.rfft(a), 3) + np.fft.fft(v).real,
}


@pytest.mark.parametrize("name", BATCHED)
def test_vmap_makes_batched_operations(backend, name):
    f = jit(vmap(BATCHED[name]))
    assert_same(f(STACK, M), numpy.stack([BATCHED[name](a, v) for a, v in zip(STACK, M, strict=True)]))
    assert "loop" not in f.explain()


def test_vmaps_axes(backend):
    f = vmap(lambda p, x: ({"y": p["w"] @ x + p["b"]}, p["w"].sum()), ({"w": None, "b": 0}, 1), ({"y": 1}, None))
    assert_same(f({"w": M, "b": V}, STACK[0]), ({"y": M @ STACK[0] + V}, M.sum()))
    close(vmap(vmap(np.dot, (None, 0)), (0, None))(M, M), M @ M.T)
    with pytest.raises(ValueError, match=r"equally long; got \[4, 3\]"):
        vmap(np.add)(M, V)


def test_each_case_takes_its_own_steps(backend):
    def collatz(n):
        return control.while_loop(
            lambda s: s[0] != 1, lambda s: (np.where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1), (n, 0)
        )[1]

    assert vmap(collatz)(numpy.array([1, 6, 27])).tolist() == [0, 8, 111]
    assert vmap(lambda n: control.fori_loop(0, n, lambda i, t: t + i, 0))(numpy.arange(5)).tolist() == [0, 0, 1, 3, 6]


@needs_numpy_2
def test_control_flow_matches_plain_python(backend):
    def f(x, rng):
        def step(i, u):
            u[i] = u[i - 1] * 0.5 + x[i : i + 2].sum() + rng.normal()
            return u

        total, ys = control.scan(lambda c, row: (c + row.sum(), {"c": c * row}), 0, M.astype("float32"), reverse=True)
        picked = control.switch(x.argmax(), [lambda: x[0], lambda: rng.random() + x[1], lambda: 0.0])
        return control.fori_loop(0, 2, step, x), total, ys["c"][0], picked, control.map(np.sum, M), rng.random()

    for x in (V, V[[2, 2, 0]] * [0, 1, 0] + [0, 9, 0]):
        assert_same(jit(f)(x, numpy.random.default_rng(1)), f(x, numpy.random.default_rng(1)))
    assert jit(lambda x, i: control.cond(i < 3, lambda: x[i], lambda: x[0]))(V, numpy.array(7)) == V[0]


def test_misuse_of_a_loop_is_explained():
    with pytest.raises(TracingError, match=r"carry 0 as float64 of shape \(3,\).*\(2,\)"):
        jit(lambda x: control.scan(lambda c, _: (c[1:], None), x, length=2))(V)
    with pytest.raises(TracingError, match="cannot write into an array from outside"):
        jit(lambda x: control.fori_loop(0, 2, lambda i, _: x.fill(i), None))(V.copy())


def test_custom_vjp(backend):
    @custom_vjp
    def clipped(limit, x):
        return x

    clipped.defvjp(lambda limit, x: (x, limit), lambda limit, g: (None, np.clip(g, -limit, limit)))

    def cost(x):
        return (clipped(1.0, x) ** 2).sum() * 5

    expected = numpy.clip(10 * M, -1, 1)
    close(vmap(grad(cost))(M), expected)
    close(grad(lambda m: vmap(cost)(m).sum())(M), expected)
    close(grad(lambda m: control.map(cost, m).sum())(M), expected)


def test_checkpoint_computes_again(backend):
    def cost(wrap, w):
        return wrap(lambda x: np.tanh(np.tanh(x @ w) @ w))(M).sum()

    plain, again = (jit(grad(lambda w, wrap=wrap: cost(wrap, w))) for wrap in (lambda f: f, checkpoint))
    close(again(STACK[0] / 4), plain(STACK[0] / 4))
    both = jit(tensorfuse.value_and_grad(lambda w: cost(checkpoint, w)), backend="numpy")
    assert "tanh x4" in both.explain(STACK[0])


def test_theanos_jacobian_takes_many_rows_at_once(backend):
    x = T.dvector("x")
    f = tensorfuse.function([x], [T.jacobian(T.tanh(M @ x), x), T.hessian(T.tanh(M @ x).sum(), x)])
    jacobian, second = f(V)
    close(jacobian, slopes(lambda v: numpy.tanh(M @ v), V))
    close(second, slopes(lambda v: (1 - numpy.tanh(M @ v) ** 2) @ M, V))


def noisy(x, rng):
    return (x * rng.normal(size=3) + rng.integers(1, 5)).sum() * rng.uniform(0, abs(x[0]))


def sometimes_noisy(x, rng):
    if x[0] > M[:, 0].min():
        x = x * rng.random()
    return x.sum()


DRAWING = {
    "branch": sometimes_noisy,
    "nested": lambda x, rng: vmap(lambda a: a * a * rng.random())(x).sum(),
    "checkpoint": checkpoint(lambda x, rng: np.sin(x * rng.random(3)).sum()),
}


@pytest.mark.parametrize("name", DRAWING)
def test_draws_in_a_part_of_a_case(name):
    check_draws(DRAWING[name])


def test_under_vmap_each_case_draws_as_in_a_loop(backend):
    check_draws(noisy)


def check_draws(f):
    ours, theirs, both = numpy.random.default_rng(0), numpy.random.default_rng(0), tensorfuse.value_and_grad(f)
    with tensorfuse.Session("numpy"):
        values, slopes = zip(*(both(row, theirs) for row in M), strict=True)
    for got, expected in zip(vmap(both, (0, None))(M, ours), (values, slopes), strict=True):
        close(got, expected)
    assert ours.random() == theirs.random()
    close(grad(lambda m: vmap(f, (0, None))(m, np.random.default_rng(0)).sum())(M), slopes)


def test_more_of_jaxs_arguments():
    for prevent_cse in (True, False):
        f = checkpoint(lambda a, n: (a**n).sum() * (type(n) is int), static_argnames="n", prevent_cse=prevent_cse)
        close(jit(grad(f))(V, 2), 2 * V)
    for mapped in (vmap(lambda a: a, None, axis_name="cases", axis_size=2), vmap(lambda a: a, None, 0, "cases", 2)):
        close(mapped(V), [V, V])
    with pytest.raises(ValueError, match="differs between the cases"):
        vmap(lambda a: np.random.rand(), out_axes=None)(V)
    scaled = custom_vjp(lambda a, k: a, nondiff_argnames=["k"])
    scaled.defvjp(lambda a, k: (a, None), lambda k, _, g: (g * k,))
    close(grad(lambda a: scaled(a, k=3.0))(1.0), 3)
    xs = {"a": numpy.arange(10.0).reshape(5, 2), "b": numpy.arange(5)}
    for size in (0, 1, 2, 5, 9):
        got = jit(lambda xs, size=size: control.map(lambda x: (x["a"] * x["b"], None), xs, batch_size=size))(xs)
        assert got[1] is None and (got[0] == xs["a"] * xs["b"][:, None]).all()
