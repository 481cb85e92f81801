"""Transformations through nests of loops and branches, and how their work and memory grow."""

import tracemalloc

import numpy
import pytest

import tensorfuse
import tensorfuse.numpy as np
import tensorfuse.tensor as T
from tensorfuse import grad, jit, jvp, value_and_grad, vmap
from tensorfuse.control import cond, fori_loop, scan, while_loop
from tensorfuse.ops.evaluate import evaluate, observing
from tests.fuzz import nests
from tests.traced.nests import NESTS, each, matrix

A, V = matrix(4), numpy.random.default_rng(1).normal(size=(4, 4))
STACK = numpy.stack([matrix(4, seed) for seed in range(3)])
FEW = ["recurrence", "substitution", "branches", "while_in_for"]


def some_slow(quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in NESTS]


def cost_of(name):
    f = NESTS[name]
    return lambda a: np.sin(f(a)).sum()


def slope(f, a=A):
    """Along ``V``, by central differences."""
    return (f(a + 1e-6 * V) - f(a - 1e-6 * V)) / 2e-6


def close(a, b):
    numpy.testing.assert_allclose(a, b, 1e-5, 1e-6)


@pytest.mark.parametrize("name", FEW)
def test_gradient_on_every_engine(backend, name):
    cost = cost_of(name)
    value, g = jit(value_and_grad(cost))(A)
    close([value, (g * V).sum()], [cost(A), slope(cost)])


@pytest.mark.parametrize("engine", ["numpy", "llvm"])
@pytest.mark.parametrize("name", NESTS)
def test_derivatives(name, engine):
    pytest.importorskip("llvmlite")
    cost = cost_of(name)
    with tensorfuse.Session(engine):
        close((jit(grad(cost))(A) * V).sum(), slope(cost))
        close(jit(lambda a: jvp(cost, (a,), (V,))[1])(A), slope(cost))


@pytest.mark.parametrize("name", some_slow(FEW))
def test_checkpointed_gradient(name):
    with tensorfuse.change_flags(gradient_memory=300):
        close((jit(grad(cost_of(name)))(A) * V).sum(), slope(cost_of(name)))


@pytest.mark.parametrize("name", ["recurrence", "substitution", "branches", "columns", "pointers"])
def test_second_derivatives(name):
    first = jit(grad(cost_of(name)))
    close(jit(lambda a: jvp(first, (a,), (V,))[1])(A), slope(first))
    close(jit(grad(lambda a: (first(a) * V).sum()))(A), slope(first))


@pytest.mark.parametrize("name", some_slow(FEW))
def test_batches(name):
    cost = cost_of(name)
    slopes = [slope(cost, a) for a in STACK]
    close(jit(vmap(cost))(STACK), [cost(a) for a in STACK])
    close((jit(vmap(grad(cost)))(STACK) * V).sum((1, 2)), slopes)
    close((jit(grad(lambda s: vmap(cost)(s).sum()))(STACK) * V).sum((1, 2)), slopes)


@pytest.mark.parametrize("seed", [1, 2, 4, 6])
def test_random_nests_agree_with_forward_mode(seed):
    assert nests.verdict_on_gradient(seed, "numpy") is None


def gauss_seidel(a):
    x = np.zeros(len(a))
    while True:
        old = x.copy()
        for i in range(len(a)):
            x[i] = (a[0, i] - a[i, :i] @ x[:i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
        if abs(x - old).max() < 1e-4:
            return x


def with_exits(a):
    x = a.ravel().copy()
    for i in range(1, len(x)):
        if x[i] > 3:
            continue
        assert x[i] < 3
        for j in range(i):
            if x[j] * x[i] > 0.3:
                break
            x[i] += np.sin(x[j]) * x[i - 1] / 30
        else:
            x[i - 1] *= np.cos(x[i])
        while abs(x[i]) > 0.3 and i % 3:
            x[i] *= 0.6 + np.tanh(x[i - 1]) / 9
    return x


def with_a_list(a):
    h, states = 0.0, []
    for k, item in enumerate(a.ravel()):
        h = np.tanh(h * item + 1) if item > 0 or k == 5 else h * item
        states.append(h)
    return np.array(states)


@pytest.mark.parametrize("limit", [2**30, 2000])
@pytest.mark.parametrize("f", [gauss_seidel, with_exits, with_a_list])
def test_pythons_own_statements(f, limit):
    stack, v = numpy.stack([matrix(9, seed) for seed in range(2)]), numpy.random.default_rng(2).normal(size=(9, 9))

    def cost(a):
        return np.sin(f(a)).sum()

    slopes = [(cost(a + 1e-7 * v) - cost(a - 1e-7 * v)) / 2e-7 for a in stack]
    with tensorfuse.change_flags(gradient_memory=limit):
        close((jit(grad(cost))(stack[0]) * v).sum(), slopes[0])
        close(jit(lambda a: jvp(cost, (a,), (v,))[1])(stack[0]), slopes[0])
        close((jit(vmap(grad(cost)))(stack) * v).sum((1, 2)), slopes)


def work(f, *args):
    """The elements that the plan's operations make or write."""
    function, arguments = jit(f)._lowered(args, {})
    total = 0

    def count(node, operands, results):
        nonlocal total
        if node.op.name in ("slice_update", "scatter"):
            total += numpy.size(operands[1])
        elif not node.op.bodies and (not node.op.view or node.op.name == "broadcast"):
            total += sum(map(numpy.size, results))

    with observing(count):
        evaluate(function._compiled().plan.graph, arguments)
    return total


def peak(f, *args):
    f(*args)
    tracemalloc.start()
    try:
        f(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def few_steps(name):
    """Twelve steps on an array of any length: nothing in them may cost as much as the array."""

    def element(i, x, a):
        x[i] = np.sin(x[i - 1] * x[i]) + a[i] * a[2 * i]

    def views(i, x, a):
        x.reshape(2, -1)[::-1, 1:][0][i] *= a[i:][0] * x[:i].sum()
        x.reshape(-1, 100).T[1, :i] += x[i]

    def branch(i, x, a):
        def taken(x):
            element(i, x, a)
            element(i + 1, x, a)
            return x

        x[...] = cond(x[i] > 0, taken, lambda x: x, x)
        x[...] = cond(x[i + 1] > 0.5, lambda x: x, taken, x)

    def same_place(i, x, a):
        def either(x):
            x[i] = a[i]
            return x, a[0]

        x[...], y = cond(a[i] > 0, either, lambda x: (x, x[i]), x)
        x[i] = 1
        x[0] *= y

    def inner(i, x, a):
        each(0, i % 3, x)(lambda j, x: branch(i + j, x, a))
        x[i] *= fori_loop(0, i % 2, lambda j, s: s * x[j] * a[j], 1.0)

    def until(i, x, a):
        def step(state):
            element(i, state[0], a)
            return state[0], state[1] + 1

        x[...] = while_loop(lambda state: state[1] < 2, step, (x, 0))[0]

    body = locals()[name]

    def cost(a, steps):
        x = a * 2
        each(1, steps, x)(lambda i, x: body(i, x, a))
        return (x**2).sum()

    return cost


@pytest.mark.parametrize("name", ["element", "views", "branch", "same_place", "inner", "until"])
def test_a_step_costs_what_it_writes(name):
    a, slopes = numpy.random.default_rng(0).uniform(-1, 1, 50_000), grad(few_steps(name))
    few, many = numpy.int64(3), numpy.int64(13)
    with tensorfuse.Session("numpy"):
        assert work(slopes, a, many) - work(slopes, a, few) < a.size / 2
        assert peak(jit(slopes), a, many) - peak(jit(slopes), a, few) < a.nbytes


@pytest.mark.parametrize("name", ["element", "branch", "inner", "until"])
def test_tangents_and_batches_cost_what_is_written(name):
    a, cost = numpy.random.default_rng(0).uniform(-1, 1, (2, 50_000)), few_steps(name)
    few, many = numpy.int64(3), numpy.int64(13)
    for f in (lambda a, n: jvp(lambda a: cost(a, n), (a[0],), (a[1],)), vmap(grad(cost), (0, None))):
        with tensorfuse.Session("numpy"):
            assert work(f, a, many) - work(f, a, few) < a.size / 4


def test_a_factorisation_logs_what_it_writes():
    small, large = matrix(20), matrix(40)
    with tensorfuse.Session("numpy"):
        slopes = jit(grad(cost_of("lu")))
        assert peak(slopes, large) - peak(slopes, small) < 14 * (large.nbytes - small.nbytes)


def test_the_forward_loop_runs_once():
    function, _ = jit(value_and_grad(cost_of("recurrence")))._lowered((A,), {})
    assert [node.op.name for node in function._compiled().plan.graph.all_nodes()].count("loop") == 2


def _settling(h):
    return np.sin(h) * 1.001


LONG = {
    "counted": lambda h, n: fori_loop(0, 400, lambda i, h: _settling(h), h),
    "given": lambda h, n: fori_loop(0, n, lambda i, h: _settling(h), h),
    "while": lambda h, n: while_loop(lambda s: s[1] < n, lambda s: (_settling(s[0]), s[1] + 1), (h, 0))[0],
    "inner": lambda h, n: fori_loop(0, 2, lambda i, h: fori_loop(0, 200, lambda j, h: _settling(h), h), h),
    "scan": lambda h, n: scan(lambda h, x: (_settling(h + x), h.sum()), h, h[:400] / 99, reverse=True)[1],
}


@pytest.mark.parametrize("name", LONG)
def test_a_long_loop_keeps_within_the_limit(name):
    h, n, limit = numpy.linspace(0, 1, 2000), numpy.int64(400), 2**19

    def cost(h, n):
        return (LONG[name](h, n) ** 2).sum()

    with tensorfuse.Session("numpy"):
        whole = jit(grad(cost))
        assert peak(whole, h, n) > 10 * limit
        with tensorfuse.change_flags(gradient_memory=limit):
            limited = jit(grad(cost))
            assert peak(limited, h, n) < limit + 30 * h.nbytes
        numpy.testing.assert_allclose(limited(h, n), whole(h, n), 1e-12)


def test_checkpoints_on_every_engine(backend):
    def cost(a, n):
        return fori_loop(0, n, lambda i, h: np.tanh(a @ h / 4), a[0]).sum()

    with tensorfuse.change_flags(gradient_memory=200):
        slopes = jit(grad(cost))
        for n in map(numpy.int64, (0, 1, 9)):
            close((slopes(A, n) * V).sum(), slope(lambda a: cost(a, n)))  # noqa: B023


def test_the_limit_is_a_count_of_bytes():
    with tensorfuse.change_flags(gradient_memory="1.5 KiB"):
        assert tensorfuse.config.gradient_memory == 1536
    for bad in (0, -1, "much", None):
        with pytest.raises(ValueError, match="gradient_memory must be a positive count of bytes"):
            tensorfuse.config.gradient_memory = bad


def test_draws_are_logged():
    def cost(a):
        rng, x = np.random.default_rng(3), a.ravel().copy()

        @each(1, len(x), x)
        def _(i, x):
            x[i] = np.sin(x[i - 1] * x[i] * rng.normal())

        return x.sum()

    close((jit(grad(cost))(A) * V).sum(), slope(jit(cost)))


def test_a_symbolic_scan_that_writes(backend):
    x = T.dvector("x")

    def step(i, y):
        y = T.set_subtensor(y[i], T.sin(y[i - 1] * y[i]))
        return y, y[i] * y[0]

    (_, products), _ = tensorfuse.scan(step, T.arange(1, x.shape[0]), [x, None])
    f = tensorfuse.function([x], [products.sum(), T.grad(products.sum(), x)])
    close(f(A.ravel())[1] @ V.ravel(), slope(lambda a: f(a.ravel())[0]))


def _guarded_read(x, i):
    return cond(i < len(x), lambda: x[i] * 2, lambda: x.sum())


def _guarded_division(x, i):
    return cond(i != 2, lambda: x[0] * (12 // (i - 2)), lambda: x[1])


def _guarded_while(x, i):
    """For the cases that do not take it, the loop would never end."""
    return cond(i < 3, lambda: while_loop(lambda s: s[0] != 3, lambda s: (s[0] + 1, s[1] * x[0]), (i, x[1]))[1], x.sum)


def _own_count(x, i):
    return fori_loop(i, len(x), lambda j, s: s * x[j], x[0])


def _own_stop(x, i):
    return while_loop(lambda s: s[0] < len(x), lambda s: (s[0] + 1, s[1] * x[s[0]]), (i, x[0]))[1]


def _while_in_own_count(x, i):
    def step(j, s):
        return while_loop(lambda t: t[0] != 4, lambda t: (t[0] + 1, np.sin(t[1] + x[0])), (j, s))[1]

    return fori_loop(i, 4, step, x[1])


def _many_choices(x, i):
    total = x[0]
    for k in range(25):
        total = cond(i + k < len(x), lambda s, k=k: s * x[i + k], lambda s: s + 0.1, total)
    return total


@pytest.mark.parametrize(
    "f", [_guarded_read, _guarded_division, _guarded_while, _own_count, _own_stop, _while_in_own_count, _many_choices]
)
def test_a_case_is_safe_from_the_paths_of_others(backend, f):
    batch, slopes = jit(vmap(f)), jit(grad(lambda a, places: vmap(f)(a, places).sum()))
    for places in map(numpy.array, ([0, 9, 2, 3], [7, 9, 8, 7], [1, 1, 0, 1])):

        def plain(a):
            return numpy.array([f(x, i) for x, i in zip(a, places, strict=True)])  # noqa: B023

        close(batch(A, places), plain(A))
        if backend == "numpy":
            close((slopes(A, places) * V).sum(), slope(plain).sum())


def test_a_case_that_takes_the_branch_still_raises(backend):
    with pytest.raises(IndexError):
        jit(vmap(lambda x, i: cond(i > 1, lambda: x[i], x.sum)))(A, numpy.array([0, 2, 4, 1]))
