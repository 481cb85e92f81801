"""The loop compiler: its proofs, its IR, lengths that vary, and programs that serve many shapes."""

import os
import random
import signal
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse import control
from tensorfuse.codegen import ir
from tensorfuse.codegen.builder import Builder
from tensorfuse.codegen.checker import Malformed, check
from tensorfuse.codegen.kernels.frames import PARAMETERS
from tensorfuse.codegen.lengths import Index, at_most, limits, terms_of
from tensorfuse.codegen.printer import show
from tests.fuzz import grids, nests, resizing

pytestmark = pytest.mark.engine("llvm")
RNG = np.random.default_rng(0)


def jit(function):
    return tensorfuse.jit(function, backend="llvm")


@pytest.fixture
def guard_zones(monkeypatch):
    from tests.backends import guarded

    guarded.install(monkeypatch.setattr)


def test_what_is_proved_is_true():
    i = Index([0], [5], 2)
    j = Index([i.value - 2], [6, 2 * i.value], 2)
    points = [(a, b) for a in range(6) for b in range(a - 2, min(6, 2 * a) + 1)]
    draw, proved = random.Random(0), 0
    for _ in range(1500):
        n = sum(
            draw.randint(-2, 3) * x
            for x in (4, i.value, j.value, *draw.choice([(), (i.value * j.value, i.value * i.value)]))
        )
        values = [sum(c * np.prod([p[x is j] for x in term]) for term, c in terms_of(n).items()) for p in points]
        assert limits(n)[0] <= min(values) and max(values) <= limits(n)[1]
        assert min(values) >= 0 or not at_most(0, n)
        proved += at_most(0, n)
    assert proved > 200


def _total():
    code = Builder(PARAMETERS)
    frame, _, start, stop = code.parameters
    with code.loop(start, stop, [code.constant(0, "float64")]) as step:
        term = frame.at(step.index).load("float64")
        step.carried = [step.carried[0] + term * 2]
    frame.store(step.carried[0])
    return code, term


def test_the_printer():
    assert show(_total()[0].function()).split("\n") == [
        "def kernel(frame, bases, start, stop):",
        "    v0 = 0.0",
        "    for v1 in range(start, stop):",
        "        v2: float64 = frame[v1]",
        "        v0 = v0 + (v2 * 2.0)",
        "    v3 = v0",
        "    frame[0] = v3",
    ]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda code, term: code.parameters[0].store(term), "where it is not known"),
        (lambda code, term: code.parameters[2] + code.constant(1, "float64"), "does not give"),
        (lambda code, term: code.parameters[2].load(), "should be"),
        (lambda code, term: code.block.append(ir.Load(term, code.parameters[0])), "set twice"),
    ],
)
def test_the_checker(spoil, message):
    code, term = _total()
    check(code.function())
    spoil(code, term)
    with pytest.raises(Malformed, match=message):
        check(code.function())


@pytest.mark.parametrize("seed", range(10, 40))
def test_nests_stay_inside_their_buffers(guard_zones, seed):
    assert nests.verdict(seed, "llvm") in (None, "unjudged")


@pytest.mark.parametrize("statement", nests.VARYING.strip().split("\n"))
def test_lengths_that_vary_stay_in_native_code(guard_zones, statement):
    nest = nests.Nest(0)
    body = ["a, b, m, s = state", "j = b[i].astype(int) * 5", statement.replace("I", "i").replace("J", "j")]
    lines = [*nest.function("step", "i, state", body), "a, b, m, s = control.fori_loop(0, n, step, (a, b, m, s))"]
    nest.n, nest.source = 37, "\n".join(nest.function("f", nests.STATE, lines))
    jitted, plain, arguments = nest.compiled("llvm")
    for found, wanted in zip(jitted(*arguments), plain(*arguments), strict=True):
        assert_array_equal(found, wanted)
    assert "driven" not in jitted.explain()


def test_inner_bounds_from_data(guard_zones):
    def product(starts, columns, values, x):
        def row(_, i):
            return None, control.fori_loop(starts[i], starts[i + 1], lambda k, s: s + values[k] * x[columns[k]], 0.0)

        return control.scan(row, None, tensorfuse.numpy.arange(len(x)))[1]

    arguments = np.array([0, 2, 2, 5]), np.array([0, 2, 1, -1, 0]), RNG.normal(size=5), RNG.normal(size=3)
    assert_array_equal((f := jit(product))(*arguments), product(*arguments))
    assert "driven" not in f.explain()
    for starts in ([0, 2, 2, 6], [0, 2, -7, 5], [0, 2**62, 2**62, 2**62], [0, 0, 9, 10]):
        with pytest.raises(IndexError):
            f(np.array(starts), *arguments[1:])


@pytest.mark.parametrize(("shift", "fits"), [(0, True), (-1, True), (-20, True), (1, False), (-21, False)])
def test_a_check_goes_only_where_it_is_proved(shift, fits):
    def total(x):
        return control.fori_loop(0, len(x), lambda i, s: s * 0.5 + x[i + shift], 0.0)

    f, x = jit(total), RNG.normal(size=20)
    assert ("no checks" in f.explain(x)) == fits
    if fits:
        assert f(x) == total(x)
    else:
        with pytest.raises(IndexError):
            f(x)


@pytest.mark.parametrize("test", [np.less, np.less_equal, np.greater, np.greater_equal])
@pytest.mark.parametrize(("step", "end"), [(1, 0), (1, 1), (1, 7), (3, 6), (3, 7)])
def test_a_while_loop_ends_with_its_counter(test, step, end):
    sign, x = 1 if test(0, 1) else -1, RNG.normal(size=9)

    def f(x):
        return control.while_loop(
            lambda s: test(s[0], sign * end), lambda s: (s[0] + sign * step, s[1] + x[s[0]]), (0, 0.0)
        )

    assert tuple(jit(f)(x)) == f(x)


def test_arithmetic_on_counters_is_proved_not_to_overflow():
    def f(x):
        return control.fori_loop(0, 5, lambda i, s: control.fori_loop(0, i, lambda j, s: s + x[i * j - j], s), 0.0)

    assert "check inside" not in (text := jit(f).explain(np.ones(20))) and text.count("no checks") == 2


def test_a_counter_that_wraps_around_is_not_reasoned_with():
    def f(x):
        return control.fori_loop(0, 5, lambda i, s: s + tensorfuse.numpy.where(i * np.int64(2**62) < 0, x, 0), 0.0)

    assert jit(f)(np.float64(1)) == 2


def test_a_loop_rounds_each_product():
    def f(x):
        return control.fori_loop(0, len(x), lambda i, s: s * 0.9 + x[i] * x[i - 1], 0.0)

    x = RNG.normal(size=500)
    assert jit(f)(x) == f(x)


@pytest.mark.parametrize(("length", "error"), [(2**39, MemoryError), (-1, ValueError)])
def test_a_wild_length_is_an_error(length, error):
    n = T.lvector()
    totals, _ = tensorfuse.scan(lambda k: T.cumsum(T.ones((k, k)), 0).sum(), n)
    f = tensorfuse.function([n], totals, backend="llvm")
    assert_array_equal(f([3, 0, 1]), [18, 0, 1])
    with pytest.raises(error):
        f([3, length])
    assert "driven" not in f.explain()


ENDLESS = {
    "for": lambda x, n: control.fori_loop(0, n, lambda i, s: s * 0.5 + 1, x[0]),
    "while": lambda x, n: control.while_loop(lambda s: s < n, lambda s: s * 0.5 + 1, x[0]),
    "inner": lambda x, n: control.fori_loop(
        0, 3, lambda i, s: control.fori_loop(0, n * (i + 1), lambda j, s: s * 0.5 + j, s), x[0]
    ),
    "outer": lambda x, n: control.fori_loop(
        0, n, lambda i, s: control.fori_loop(0, 3, lambda j, s: s * 0.5 + j, s), x[0]
    ),
    "slices": lambda x, n: control.fori_loop(0, n, lambda i, s: (s * x[: 99_000 + i % 9]).sum() % 3, x[0]),
}


@pytest.mark.skipif(os.name != "posix", reason="Windows has no alarm")
@pytest.mark.parametrize("kind", ENDLESS)
def test_every_kind_of_loop_ends_on_a_handlers_exception(kind):
    class Timeout(Exception):
        pass

    def handler(*_):
        raise Timeout

    f, x = jit(ENDLESS[kind]), np.ones(100_000)
    f(x, np.int64(1))
    before = signal.signal(signal.SIGALRM, handler)
    try:
        with pytest.raises(Timeout):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            f(x, np.int64(10**11))
    finally:
        signal.signal(signal.SIGALRM, before)


def _dense():
    x, w = T.dmatrix(), tensorfuse.shared(np.random.default_rng(1).normal(0, 0.1, (40, 30)))
    cost = T.nnet.softmax(T.tanh(x @ w)).max(1).mean() + T.sort(x, 0)[1:].sum()
    return [x], [cost, T.grad(cost, w), x.reshape((-1, 8))[::3]], lambda a, b: (a * b, 40)


def _recurrent():
    x = T.dtensor3()
    h, _ = tensorfuse.scan(lambda a, s: T.tanh(a + s @ np.eye(20)[::-1]), x, x[0])
    return [x], [h, T.grad(h.sum(), x)], lambda a, b: (a, b, 20)


def _triangular():
    x = T.dmatrix()
    y, _ = tensorfuse.scan(lambda t, s: s * 0.5 + x[:t].sum() + x[t, -1], T.arange(x.shape[0]), x[0, 0])
    return [x], [y, T.slinalg.solve(x @ x.T + T.eye(x.shape[0]), x)], lambda a, b: (a, b)


def _convolved():
    x = T.dtensor4()
    y = T.nnet.conv2d(x, np.random.default_rng(1).normal(size=(5, 2, 3, 3)), border_mode="half", subsample=(2, 1))
    return [x], [y, T.grad(T.sqr(y).sum(), x)], lambda a, b: (2, 2, a, b)


@pytest.mark.parametrize("model", [_dense, _recurrent, _triangular, _convolved])
def test_a_few_programs_serve_many_shapes(guard_zones, monkeypatch, model):
    from tensorfuse.backend.llvm import engine

    (inputs, outputs, shape), made, usual = model(), [], engine.Layout
    monkeypatch.setattr(engine, "Layout", lambda *arguments: made.append(1) or usual(*arguments))
    f, on_numpy = (tensorfuse.function(inputs, outputs, backend=name) for name in ("llvm", "numpy"))
    shapes = [(41, 35), (43, 37), (1, 2), (3, 3), (64, 64), *RNG.integers(17, 130, (60, 2)).tolist()]
    for a, b in shapes:
        x = RNG.normal(size=shape(a, b))
        for ours, numpys in zip(f(x), on_numpy(x), strict=True):
            assert_allclose(ours, numpys, 1e-8, 1e-9)
    assert len(made) <= 10


def test_lengths_that_were_equal_by_chance_are_followed_apart(monkeypatch):
    from tensorfuse.backend.llvm import engine

    (x, y), made, usual = T.dmatrices(2), [], engine.Layout
    monkeypatch.setattr(engine, "Layout", lambda *arguments: made.append(1) or usual(*arguments))
    f = tensorfuse.function([x, y], T.tanh(x @ y.T), backend="llvm")
    for a, b in [(50, 60), (45, 45), (43, 47), (41, 58)]:
        left, right = RNG.normal(size=(a, 5)), RNG.normal(size=(b, 5))
        assert_allclose(f(left, right), np.tanh(left @ right.T), 1e-9, 1e-9)
    assert len(made) == 2


@pytest.mark.parametrize("lengths", [(70_000, 70_001, 40_007, 131_072, 250_003, 5000), (600, 601, 2000, 257, 45)])
def test_long_sums_whose_length_moves(guard_zones, lengths):
    x = T.dmatrix()
    f = tensorfuse.function([x], [x.sum(), x.max(0), x.T @ x, x.argmax(0)], backend="llvm")
    for n in lengths:
        value = RNG.normal(size=(n, 5 if lengths[0] > 1000 else 70))
        for ours, numpys in zip(f(value), [value.sum(), value.max(0), value.T @ value, value.argmax(0)], strict=True):
            assert_allclose(ours, numpys, 1e-9, 1e-9)


def test_errands_give_each_result_or_error_with_any_number_of_threads():
    from tensorfuse.backend.llvm.errands import Errands

    for n_threads in (1, 3):
        with Errands(n_threads) as errands:
            results = [errands.add(lambda k=k: 12 // k) for k in (1, 2, 3, 4, 0)]
            assert [result() for result in results[:4]] == [12, 6, 4, 3]
            with pytest.raises(ZeroDivisionError):
                results[4]()


def test_explain_names_lines_and_shows_code_and_times():
    def f(x, w):
        y = tensorfuse.numpy.tanh(x * 2) + 1
        return control.fori_loop(0, 3, lambda i, y: y @ w, y)

    first, jitted, arguments = f.__code__.co_firstlineno, jit(f), (np.ones((300, 300)),) * 2
    lines = [line.partition("test_compiler.py:")[2] for line in jitted.explain(*arguments).split("\n")]
    assert any(line.startswith(f"{first + 1}") and "fused, vectorised" in line and "threaded" in line for line in lines)
    assert any(line.startswith(f"{first + 2}: loop") for line in lines)
    assert "def kernel" not in jitted.explain(*arguments) and "fmuladd(" in jitted.explain(*arguments, ir=True)
    timed = jitted.explain(*arguments, times=True).split("\n")
    assert all(line.endswith(" us]") for line in timed if "test_compiler.py:" in line)


def test_timing_updates_nothing():
    x, w = T.dvector(), tensorfuse.shared(np.zeros(2**16))
    f = tensorfuse.function([x], [], updates={w: w + x}, backend="llvm")
    assert " us]" in f.explain(np.ones(2**16), times=True) and not w.get_value().any()
    with pytest.raises(TypeError, match="times=True"):
        f.explain(np.ones(2**16))


@pytest.mark.parametrize("shape", [(3000, 7), (9, 2500), (150, 130)])
def test_arguments_in_fortrans_order_are_not_copied(guard_zones, shape):
    (x, y), n, w = T.dmatrices(2), T.lscalar(), tensorfuse.shared(np.zeros(shape))
    results = [x * y, x.sum(0), x.T[:n] @ y[:, :5], x.argmax(1), x.flatten()[::3], x]
    f, on_numpy = (tensorfuse.function([x, y, n], results, backend=name) for name in ("llvm", "numpy"))
    step, total = tensorfuse.function([x], updates={w: w + x}, backend="llvm"), np.zeros(shape)
    for orders in ("CC", "FC", "FF", "CF", "FC"):
        a, b = (np.asarray(RNG.normal(size=shape), order=order) for order in orders)
        for given in ((a, b, 3), (a, b[::-1], 4)):
            for ours, numpys in zip(f(*given), on_numpy(*given), strict=True):
                assert_allclose(ours, numpys, 1e-9, 1e-9)
                assert ours.flags.c_contiguous
        step(a)
        assert_allclose(w.get_value(), total := total + a)


def test_a_sum_of_a_transpose_allocates_nothing_of_its_size():
    x, a = T.dmatrix(), RNG.normal(size=(500, 400)).T
    f = tensorfuse.function([x], x.sum(0), backend="llvm")
    f(a)
    tracemalloc.start()
    f(a)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes / 10


def test_a_large_result_serves_again_only_once_nothing_refers_to_it():
    f, x = jit(lambda x, k: x + k), np.zeros(2**20)
    f(x, 0.0)
    address = f(x, 0.0).ctypes.data
    _in_the_way = np.ones(2**20)
    assert (y := f(x, 1.0)).ctypes.data == address and y.flags.owndata
    held = [y, f(x, 2.0)[::2], memoryview(f(x, 3.0)), weakref.ref(f(x, 4.0))]
    f(x, 5.0).flags.writeable = False
    f(x, 6.0).resize((2, 2**19), refcheck=False)
    for _ in range(3):
        assert (new := f(x, 7.0)).shape == x.shape and new.flags.writeable
    assert [each[0] for each in held[:3]] == [1, 2, 3] and (held[3]() is None or held[3]()[0] == 4)
    last = weakref.ref(f(x, 8.0))
    tensorfuse.reset_session("llvm")
    assert last() is None


def test_arrays_that_shrink_and_grow_stay_in_native_code(guard_zones):
    def steps_to_one(n):
        taken, who = np.zeros(len(n), int), np.arange(len(n))
        while len(who):
            going = n != 1
            n, who = n[going], who[going]
            n = np.where(n % 2, 3 * n + 1, n // 2)
            taken[who] += 1
        return taken

    f, starts = jit(steps_to_one), np.arange(1, 50)
    assert_array_equal(f(starts), steps_to_one(starts))
    assert "from Python" not in f.explain()
    assert [resizing.verdict(seed, "llvm") for seed in range(4)] == [None] * 4


@pytest.mark.parametrize("seed", range(6))
def test_a_stencils_gradient_is_one_pass(guard_zones, seed):
    draw, rank = random.Random(seed), seed % 3 + 1
    windows = [tuple(slice(k, k - 3) for k in draw.choices(range(3), k=rank)) for _ in range(draw.randint(3, 6))]

    def cost(u):
        u = u.copy()
        for _ in range(10):
            u[windows[0]] = np.tanh(sum((k + 1) * u[window] for k, window in enumerate(windows)) / 20)
        return (u * u).sum()

    ours, plain = jit(tensorfuse.grad(cost)), tensorfuse.jit(tensorfuse.grad(cost), backend="numpy")
    for side in ([300, 410, 511], [20, 26, 31], [11, 14, 19])[rank - 1]:
        u = RNG.normal(size=[side + k for k in range(rank)])
        assert_allclose(ours(u), plain(u), 1e-9, 1e-15)


@pytest.mark.parametrize("bands", [1, 3])
def test_a_stencil_is_tiled_over_time(monkeypatch, bands):
    from tests.backends import guarded

    def heat(u, source):
        u = u.copy()
        for t in range(len(source)):
            u[1:-1, 1:-1] += (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]) / 8
            u[0], u[1:, 0] = u[1], source[t]
        return u

    guarded.install(monkeypatch.setattr, strips=True)
    with threadpool_limits(bands, "tensorfuse"):
        f, arguments = jit(heat), (RNG.normal(size=(150, 19)), RNG.normal(size=45))
        assert_array_equal(f(*arguments), heat(*arguments))
        assert "loop over strips" in f.explain()
        seeds = [*range(4 * bands, 4 * bands + 3), 3411012]  # the last has strips within strips
        assert [grids.verdict(seed, "llvm") for seed in seeds] == [None] * 4
