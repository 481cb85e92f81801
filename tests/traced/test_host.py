"""Calls that cannot be compiled, and so run on the host."""

import os
import queue
import subprocess
import sys
import time
import zlib

import numpy as np
import pytest
import scipy
from scipy import integrate, interpolate, linalg, ndimage, optimize, signal, spatial, stats
from scipy.linalg import blas, lapack

import tensorfuse
from tensorfuse import TracingError, callback, control, custom_vjp, grad, jit, vmap

pytestmark = pytest.mark.filterwarnings("ignore::tensorfuse.RetraceWarning")
KNOTS = np.linspace(-4, 4, 9)
T = np.linspace(0, 1, 6)


def arguments(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=6), rng.normal(size=(6, 6))


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = list(got.values()), list(want.values())
    if isinstance(want, (tuple, list)):
        for a, b in zip(got, want, strict=True):
            assert_same(a, b)
    elif want is None or isinstance(want, str):
        assert got == want
    else:
        assert (np.shape(got), np.asarray(got).dtype) == (np.shape(want), np.asarray(want).dtype)
        np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-7)


def agrees(f, calls=3):
    """Also in what it leaves in its arguments, and in NumPy's generator."""
    jitted = jit(f)
    for seed in range(calls):
        found = []
        for function in (jitted, f):
            np.random.seed(seed)
            found.append((function(*(args := arguments(seed))), args, np.random.rand()))
        assert_same(*found)
    return jitted


def filtered_into(x, a):
    out = np.empty((6, 6))
    ndimage.uniform_filter(a * 2, 3, output=out)
    ndimage.maximum_filter1d(x + 1, 3, output=a[1])
    return out + a


def added_in_place(x, a):
    y = x * 2
    z = blas.daxpy(a[0], y, a=3.0)
    z += 1
    return y


def several_steps(x, a):
    for _ in range(3):
        a = np.tanh(ndimage.laplace(a, mode="wrap"))
    return a


def unpacked(x, a):
    statistic, p = stats.ttest_rel(x, a[0])
    return statistic + p + stats.linregress(x, a[1]).slope


COMPILED = {
    "ndimage": lambda x, a: ndimage.gaussian_filter(a * 2, 1.5).sum(0) + x,
    "by its full name": lambda x, a: scipy.ndimage.sobel(a) + tensorfuse.scipy.ndimage.median_filter(a, size=3),
    "a Python int among the results": lambda x, a: ndimage.label(a > 0),
    "a distribution": lambda x, a: stats.norm.logpdf(x, a[0], 2.0).sum() + stats.t.ppf(0.975, 5),
    "one frozen inside": lambda x, a: stats.gamma(2.0, scale=abs(x[0])).cdf(abs(a)),
    "of several variables": lambda x, a: stats.multivariate_normal(x, a @ a.T + np.eye(6)).logpdf(a),
    "statistics": lambda x, a: (stats.rankdata(x), stats.zscore(a), stats.skew(a), stats.entropy(abs(x))),
    "a result with fields": unpacked,
    "a spline of traced values": lambda x, a: interpolate.CubicSpline(T, x * 2).derivative()(T / 2),
    "a spline of constants": lambda x, a: interpolate.make_interp_spline(np.arange(6.0), np.arange(6.0) ** 2)(x),
    "bounds that stand-ins miss": lambda x, a: interpolate.interp1d(T + 5, x)(5.5 + np.tanh(a) / 3),
    "signal": lambda x, a: signal.lfilter(*signal.butter(2, 0.3), x) + signal.fftconvolve(x, a[0], "same"),
    "fft": lambda x, a: scipy.fft.dct(x, norm="ortho"),
    "spatial": lambda x, a: (spatial.distance.cdist(a, a + 1), spatial.cKDTree(a * 2).query(x)),
    "rotations": lambda x, a: spatial.transform.Rotation.from_rotvec(x[:3]).inv().apply(a[:, :3]),
    "optimize": lambda x, a: optimize.linear_sum_assignment(a),
    "integrate": lambda x, a: integrate.cumulative_trapezoid(x, T, initial=0),
    "a factorisation": lambda x, a: linalg.lu_solve(linalg.lu_factor(a + 1), x),
    "NumPy's own": lambda x, a: (np.polynomial.chebyshev.chebfit(T, x, 2), np.packbits(a > 0)),
    "LAPACK": lambda x, a: lapack.dgesv(a, x),
    "LAPACK by dtype": lambda x, a: linalg.get_lapack_funcs(("potrf",), (a,))[0](a @ a.T)[0],
    "twins": lambda x, a: (linalg.svd(a), linalg.eigh(a + a.T), linalg.qr(a), linalg.svdvals(a), linalg.pinv(a[:3])),
    "more twins": lambda x, a: (
        linalg.norm(x),
        linalg.norm(a, 1) * x,
        linalg.eigvalsh(a, lower=False),
        linalg.eigvals(a),
    ),
    "options that NumPy lacks": lambda x, a: (linalg.solve(a, x, assume_a="sym"), linalg.eigh(a, np.eye(6) * 2)),
    "output=": filtered_into,
    "a write that is also the result": added_in_place,
    "several steps": several_steps,
    "a length that depends on data": lambda x, a: stats.rankdata(a[a > 0]) * 2,
    "a quadrature of constants": lambda x, a: x * integrate.quad(lambda t: np.exp(-t * t), 0, 1)[0],
}


@pytest.mark.parametrize("name", COMPILED)
def test_a_call_that_only_computes_is_a_node(name, backend):
    assert agrees(COMPILED[name]).traces == 1


def test_explain_lists_the_calls(backend):
    assert "host node: scipy.ndimage.gaussian_filter (" in agrees(COMPILED["ndimage"], 1).explain()
    assert "at every call: crc32" in agrees(lambda x, a: zlib.crc32(x > 0), 1).explain().replace("zlib.", "")


def only_its_length(x, a):
    return x * len(signal.find_peaks(a.ravel() * 2)[0])


def caught(x, a):
    try:
        return linalg.cholesky_banded(np.abs(a[:2]) * [[0], [1]] * np.sign(x[1] + 0.5))
    except linalg.LinAlgError:
        return x


def changed_object(x, a):
    spline = interpolate.CubicSpline(T, x)
    spline.extrapolate = False
    return spline(a)


def kept_by_its_object(x, a):
    values = x * 2
    table = interpolate.RegularGridInterpolator([T], values)
    values += 1
    return table(T[:, None])


def counted(x, a):
    visited = []

    def slope(t, y):
        visited.append(t)
        return np.tanh(a) @ y / 4

    return integrate.solve_ivp(slope, (0, 1), x * 2).y[:, -1], len(visited)


def seeded_inside(x, a):
    rng = np.random.default_rng(7)
    return rng.normal() + stats.norm.rvs(x, random_state=rng) + rng.normal()


OTHERS = {
    "peaks": lambda x, a: (lambda found: (found, a.ravel()[found].sum()))(signal.find_peaks(a.ravel() + 1)[0]),
    "only the length of the peaks": only_its_length,
    "a dtype that depends on data": lambda x, a: np.emath.sqrt(x[:1] * x[1]),
    "slices": lambda x, a: [a[box].sum() for box in ndimage.find_objects(ndimage.label(a > 0.5)[0])],
    "text": lambda x, a: np.array2string(x * 2, precision=3),
    "an error that is caught": caught,
    "an object that is changed": changed_object,
    "an extension": lambda x, a: x * zlib.crc32(a > 0),
    "a clock": lambda x, a: ndimage.laplace(a * 2) * (time.time() > 0),
    "quad": lambda x, a: integrate.quad(lambda t: np.exp(-t * x[0] ** 2), 0, abs(x[1]))[0] + x,
    "brentq": lambda x, a: optimize.brentq(lambda r: r**3 - x.sum(), -9, 9),
    "minimize": lambda x, a: optimize.minimize(lambda v: np.sum((v - x[:2] * 2) ** 2), np.zeros(2), method="Powell").x,
    "with our gradient": lambda x, a: (
        optimize.minimize(tensorfuse.value_and_grad(lambda v: np.sum((v - x) ** 2)), T, jac=True).x
    ),
    "curve_fit": lambda x, a: optimize.curve_fit(lambda t, p, q: p * t + q, T, x)[0].round(4),
    "solve_ivp": counted,
    "draws": lambda x, a: stats.norm.rvs(x * 2) + stats.expon().rvs(6) + np.random.rand(),
    "draws of a generator made inside": seeded_inside,
    "draws in secret": lambda x, a: (linalg.logm(a), stats.multivariate_normal.cdf(x[:3], np.zeros(3))),
    "draws with no traced argument": lambda x, a: linalg.clarkson_woodruff_transform(np.eye(6), 3) @ x,
}


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_call_is_right_too(name, backend):
    assert agrees(OTHERS[name], 5).traces >= 1


def test_a_length_that_depends_on_data_is_learnt(backend):
    assert agrees(OTHERS["peaks"], 8).traces <= 3


def test_objects_are_read_at_each_call(backend):
    held = {"spline": interpolate.interp1d(KNOTS, KNOTS**2), "law": stats.norm(1, 2)}

    def f(x):
        return held["spline"](x) + held["law"].pdf(x) + held["law"].mean()

    jitted, x = jit(f), arguments(0)[0]
    for change in (lambda: None, lambda: held.update(law=stats.laplace(3)), lambda: held["spline"].y.fill(4)):
        change()
        assert_same(jitted(x), f(x))
    assert jitted.traces == 1


def test_a_float_argument_needs_no_new_trace(backend):
    jitted, a = jit(lambda a, width: ndimage.gaussian_filter(a, width)), arguments(0)[1]
    for width in (0.5, 1.0, 2.0):
        assert_same(jitted(a, width), ndimage.gaussian_filter(a, width))
    assert jitted.traces == 1


def test_an_object_can_be_returned(backend):
    jitted = jit(lambda y: interpolate.CubicSpline(T, y * 2))
    first, second = jitted(T), jitted(T + 1)
    assert np.allclose([first(0.5), second(0.5)], [1, 3]) and jitted.traces == 1


def test_an_object_that_is_returned_keeps_the_array_itself(backend):
    values = T.copy()
    table = jit(lambda v, x: interpolate.RegularGridInterpolator([x * 2], v))(values, T)
    values += 1
    assert np.isclose(table([[1.0]])[0], 1.5)


@pytest.mark.parametrize("at_once", [False, True])
def test_an_object_must_not_miss_a_write(at_once):
    values = KNOTS**2
    table = interpolate.RegularGridInterpolator([KNOTS], values)

    def f(x):
        values[:] = x[0] * (at_once and time.time() > 0)
        return table(x)

    with pytest.raises(TracingError, match="changes values, which table"):
        jit(f)(T)
    assert values[0] == 16


def test_the_callees_error_reaches_the_user(backend):
    spline, total = interpolate.interp1d(KNOTS, KNOTS), np.zeros(6)

    @jit
    def f(x):
        total[:] += 1
        spline(x * 2)

    f(T)
    with pytest.raises(ValueError, match="above the interpolation range"):
        f(T * 9)
    f(T)
    assert total[0] == 2


def test_in_loops_and_branches(backend):
    spline, (x, a) = interpolate.interp1d(KNOTS, KNOTS**2), arguments(0)
    steps = jit(lambda a: control.fori_loop(0, 3, lambda i, a: np.tanh(ndimage.laplace(a, mode="wrap")), a))
    assert_same(steps(a), several_steps(x, a))
    guarded = jit(lambda x: control.cond(abs(x).max() < 4, lambda: spline(x), lambda: -x))
    assert_same([guarded(x), guarded(x * 99)], [spline(x), -x * 99])
    never = jit(lambda x, n: control.fori_loop(0, n, lambda i, y: y + spline(x), x))
    assert_same([never(x, np.array(2)), never(x * 99, np.array(0))], [x + 2 * spline(x), x * 99])


@pytest.mark.parametrize(
    "f",
    [
        lambda row: ndimage.gaussian_filter1d(row * 2, 1.0),
        lambda row: interpolate.CubicSpline(T, row)(0.3),
        lambda row: row[signal.find_peaks(row)[0]].sum(),
        lambda row: control.fori_loop(0, 2, lambda i, y: stats.norm.cdf(y), row),
        lambda row: callback(lambda v: np.sort(v), row, row * 2),
    ],
)
def test_vmap_goes_case_by_case(f, backend):
    a = arguments(0)[1]
    assert_same(vmap(f)(a), np.stack([f(row) for row in a]))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: ndimage.laplace(x).sum(),
        lambda x: interpolate.CubicSpline(T, x)(0.3) + x[0],
        lambda x: integrate.quad(lambda t: t * x[0], 0, 1)[0] + x[0],
        lambda x: callback(np.sum, 0.0, x),
        lambda x: control.fori_loop(0, 2, lambda i, y: stats.norm.cdf(y), x).sum(),
    ],
)
def test_a_gradient_needs_a_rule(f):
    for derivative in (grad(f), tensorfuse.jacfwd(f)):
        with pytest.raises((TypeError, NotImplementedError), match="custom_vjp"):
            derivative(T)


def test_gradients_by_a_rule_and_around_a_call(backend):
    cdf = custom_vjp(lambda x: stats.norm.cdf(x))
    cdf.defvjp(lambda x: (stats.norm.cdf(x), x), lambda x, g: (callback(np.multiply, g, g, stats.norm.pdf(x)),))
    assert_same(jit(grad(lambda x: cdf(x * 2).sum()))(T), 2 * stats.norm.pdf(T * 2))
    assert_same(jit(tensorfuse.jacrev(cdf))(T), np.diag(stats.norm.pdf(T)))
    assert_same(tensorfuse.vjp(cdf, T)[1](T)[0], T * stats.norm.pdf(T))
    assert_same(jit(grad(lambda w, x: w @ stats.rankdata(x)))(T, -T), np.arange(6.0, 0, -1))


@pytest.mark.parametrize(
    "f",
    [
        lambda a: (linalg.svd(a, full_matrices=False)[0][0] ** 2) @ T,
        lambda a: (linalg.eigh(a + a.T)[1][0] ** 2) @ T,
        lambda a: linalg.qr(a, mode="economic")[1][2, 3] ** 2,
        lambda a: linalg.pinv(a).sum() + linalg.norm(a[0]),
    ],
)
def test_twins_of_numpys_functions_have_gradients(f, backend):
    a, along = arguments(0)[1], arguments(1)[1] * 1e-6
    assert np.isclose(np.sum(jit(grad(f))(a) * along) * 2, f(a + along) - f(a - along), rtol=1e-4, atol=0)


def test_a_callback_runs_once_each_time_and_in_order(backend):
    log = []

    def note(label, value):
        log.append((label, float(value)))
        return np.float64(len(log))

    def f(x, i):
        callback(note, None, "first", x.sum())
        callback(note, None, "first", x.sum())
        y = control.fori_loop(0, 2, lambda k, y: y + callback(note, 0.0, "step", x[0]), x[1])
        control.cond(x[0] > 0, lambda: callback(note, None, "positive", y), lambda: None)
        return x[i + callback(lambda: int(note("last", 0) * 0), 0)]

    jitted = jit(f)
    for x in (T + 1, -T):
        want, wanted = f(x, 2), log.copy()
        log.clear()
        assert jitted(x, np.array(2)) == want and log == wanted
        log.clear()
    with pytest.raises(IndexError):
        jitted(-T, np.array(9))
    assert log == wanted and jitted.traces == 1


def test_a_gradient_does_not_repeat_a_callback(backend):
    calls = []

    def scale():
        calls.append(None)
        return float(len(calls))

    def f(x):
        return control.fori_loop(0, 3, lambda i, y: y * callback(scale, 0.0), x)

    for derivative in (jit(grad(f)), grad(tensorfuse.checkpoint(f)), lambda x: tensorfuse.vjp(f, x)[1](1.0)[0]):
        calls.clear()
        assert derivative(np.float64(2)) == 6 and len(calls) == 3


def test_a_callback_may_close_over_traced_values(backend):
    def area(rate):
        return callback(lambda: integrate.quad(lambda t: np.exp(-rate * t), 0, np.inf)[0], 0.0, pure=True)

    assert_same(jit(vmap(area))(T + 1), 1 / (T + 1))


class Counter:
    count = 0

    def read(self):
        return self.count

    def add(self):
        self.count += 1

    def after_adding(self):
        callback(self.add, None)
        return self.count

    def step(self):
        self.count += 1
        return callback(self.read, 0)


def appending(x):
    seen = []
    callback(lambda: seen.append(1), None)


@pytest.mark.parametrize(
    ("f", "error", "words"),
    [
        (lambda x: callback(np.sum, x, x), ValueError, r"float64 of shape \(6,\); got float64 of shape \(\)"),
        (lambda x: callback(np.sum, "float", x), TypeError, "an array like it"),
        (lambda x: callback(lambda v: v.fill(1), None, x), TracingError, "only a copy"),
        (lambda x, counter=Counter(): counter.step(), TracingError, r"changes .*count"),  # noqa: B008
        (lambda x: kept_by_its_object(x, x), TracingError, r"\.copy\(\)"),
        (lambda x, counter=Counter(): counter.after_adding(), TracingError, "assigns it later"),  # noqa: B008
        (appending, TracingError, "could change seen"),
        (lambda x: control.fori_loop(0, 2, lambda i, y: y * zlib.crc32(y), x), TracingError, "tensorfuse.callback"),
        (lambda x: control.fori_loop(0, 2, lambda i, y: stats.norm.rvs(y), x), TracingError, "tensorfuse.callback"),
        (lambda x: np.random.rand() + stats.norm.rvs(x), TracingError, "changes generator"),
    ],
)
def test_what_is_refused(f, error, words):
    with pytest.raises(error, match=words):
        jit(f)(T.copy())


def test_a_file_is_written_once_a_call(tmp_path, backend):
    @jit
    def f(x):
        y = ndimage.laplace(x * x)
        with open(tmp_path / "log", "a") as file:
            np.savetxt(file, y[2:3])
        return y

    assert np.allclose([f(T)[2], f(T * 2)[2]], np.loadtxt(tmp_path / "log"))


def test_a_callback_comes_before_a_later_foreign_call(backend):
    lines = queue.SimpleQueue()

    @jit
    def f(x):
        callback(lambda: lines.put("first"), None)
        lines.put("second")

    f(T)
    assert [lines.get_nowait() for _ in range(lines.qsize())] == ["first", "second"]


def test_an_object_is_not_changed_before_a_loop_has_used_it():
    spline = interpolate.CubicSpline(T, T)

    def f(x):
        y = control.fori_loop(0, 2, lambda i, y: spline(y), x)
        spline.extrapolate = False
        return y

    with pytest.raises(TracingError, match="has yet to use"):
        jit(f)(T)


def test_a_frame_must_not_miss_a_write():
    values = np.ones(3)
    series = pytest.importorskip("pandas").Series(values, copy=False)

    def f(x):
        values[0] = x[1]
        return x * series[0]

    with pytest.raises(TracingError, match="changes values"):
        jit(f)(T)


def test_an_export_is_refused():
    pytest.importorskip("jax")
    with pytest.raises(ValueError, match="on the host"):
        jit(lambda x: ndimage.laplace(x)).export("jax", T)


def test_with_scipys_array_api_switched_on():
    code = "import tests.traced.test_host as t\nfor f in (t.COMPILED | t.OTHERS).values(): t.agrees(f, 2)"
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    settings = os.environ | {"SCIPY_ARRAY_API": "1", "TENSORFUSE_MODE": "numpy"}
    done = subprocess.run([sys.executable, "-c", code], env=settings, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_factorisation_of_a_block_whose_sides_vary_apart(backend):
    def total(a):
        found = 0.0
        for i in range(2, len(a)):
            found += np.linalg.svd(a[:i, : i - 1], compute_uv=False)[0]
        return found

    a = np.random.default_rng(0).normal(size=(11, 11))
    assert np.isclose(tensorfuse.jit(total)(a), total(a))
