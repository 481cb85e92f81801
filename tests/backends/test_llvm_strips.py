"""Runs of steps that are done a strip at a time, and loops that become an axis of their nests."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorfuse
from tensorfuse import control

pytestmark = pytest.mark.engine("llvm")
RNG = np.random.default_rng(0)


def jit(function):
    return tensorfuse.jit(function, backend="llvm")


def softmax(a):
    e = np.exp(a - a.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def attention(a):
    return softmax(a @ np.cos(a).swapaxes(-1, -2) / 3) @ a


def both_products(a):
    return (a @ a[0]) @ a, a[:, 1] @ a, abs(a).max(), (a > 0).sum()


def along_columns(a):
    y = np.zeros_like(a)
    for j in range(1, a.shape[1]):
        y[:, j] = np.tanh(y[:, j - 1] + a[:, j])
    for j in range(a.shape[1] - 2, -1, -1):
        y[1:-1, j] -= 0.5 * y[1:-1, j + 1]
    return y


def particles(a):
    x, v, time = a.T.copy(), np.zeros(a.T.shape), 0.0
    for _ in range(40):
        time += 0.01
        x, v = x + 0.01 * v, v - np.sin(x[::-1] + time)
    return x, v, time


def neighbours(a):
    for _ in range(40):
        a = 0.5 * (a + np.roll(a, 1, 0)) + a[:, ::-1]
    return a


def centred(a):
    e = np.exp(a)
    return e - e.mean(0), e[::-1] * e, e.T @ e, e[:, ::-1].cumsum(1)


@pytest.mark.parametrize("f", [softmax, attention, both_products, along_columns, particles, neighbours, centred])
def test_strips_change_no_result(f, monkeypatch):
    from tests.backends import guarded

    guarded.install(monkeypatch.setattr, strips=True)
    g = jit(f)
    for shape in [(64, 36), (37, 36), (101, 36), (3, 36), (36, 36)]:
        a = RNG.normal(size=shape)
        for ours, numpys in zip(*([y] if isinstance(y, np.ndarray) else y for y in (g(a), f(a))), strict=True):
            assert_allclose(ours, numpys, 1e-9, 1e-9)
    assert "strips" in jit(f).explain(RNG.normal(size=(64, 36)))


@pytest.mark.parametrize("shape", [(2500, 16), (3, 1100, 16), (2, 20, 300, 8)])
def test_attention_and_its_gradient_never_hold_all_scores(shape):
    a, scores = RNG.normal(size=shape), 8 * np.prod(shape[:-1]) * shape[-2]
    cost = tensorfuse.value_and_grad(lambda a: np.sin(attention(a)).sum())
    for f in (attention, cost):
        tensorfuse.reset_session()
        g = jit(f)
        tracemalloc.start()
        g(a)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < scores
    assert_allclose(g(a)[1], tensorfuse.jit(cost, backend="numpy")(a)[1], 1e-8, 1e-8)


def triple_loop(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for j in range(b.shape[1]):
            total = 0.0
            for k in range(len(b)):
                total += a[i, k] * b[k, j]
            c[i, j] = total
    return c


def columns(a, b):
    b, j = b.copy(), -1
    for i in range(len(b)):
        for j in range(i + 1, b.shape[1]):
            b[:, j] -= a[:, i] * (a[:, i] @ b[:, j]) / 100
    return b + j


def recurrence(a, b):
    b = b.copy()
    for j in range(1, b.shape[1]):
        b[0, j] = a[:, j] @ b[:, j - 1] / 100
    return b


@pytest.mark.parametrize("f, loops", [(triple_loop, 2), (columns, 1), (recurrence, 1)])
def test_independent_steps_are_taken_side_by_side(f, loops):
    a, b = RNG.normal(size=(2, 50, 50))
    (assert_array_equal if f is triple_loop else assert_allclose)(jit(f)(a, b), f(a, b))
    assert jit(f).explain(a, b).count(": loop,") == loops


def upper(a, b):
    c = np.zeros((len(a), len(a)))
    for i in range(len(a) - 1):
        c[i, i + 1 :] = a[:, i] @ b[:, i + 1 :]
    return c


def lower(a, b):
    c = np.zeros((len(a), len(a)))
    for i in range(len(a)):
        c[i, :i] = b[:i] @ a[i]
    return c


@pytest.mark.parametrize("f", [upper, lower, lambda a, b: upper(a, a), lambda a, b: lower(a, a)])
def test_a_triangle_of_products_is_one_product(f):
    a, b = RNG.normal(size=(2, 70, 70))
    b[0, 0] = np.inf
    assert_allclose(jit(f)(a, b), f(a, b), 1e-9, 1e-9)
    assert "product" in jit(f).explain(a, b)


UPDATES = """
    a[i] += a[i - 1] * a[i]; a[:, i] = a[:, i - 1] - a[:, i]; a[i, 1:] = a[i, :-1] * 0.5; a[i] = a[:, i] + 1
    a[i, :i] = a[i, :i] - a[i, i]; a[i, : i + 1] = a[i, : i + 1] - a[i, i]; a[1:] = a[1:] * 0.5 + a[0]
    a[1:] = a[:-1] * 0.5; a[i, ::2] = a[i, 1::2] + 1; a[:, i] = a[::-1, i] * 0.5; a[:, 1:] = a[:, 1:] * 0.5 - a[:, :1]
    a[i, :-2:2] = a[i, 2::2] + 1; a[:i, i] = a[:i, 0] + a[:i, i - 1]; a[:, 2:] = a[:, 2:] * 0.5 - a[:, 2:3]
"""


@pytest.mark.parametrize("line", [each.strip() for row in UPDATES.strip().splitlines() for each in row.split(";")])
def test_an_update_in_place_overtakes_nothing_that_it_reads(line):
    exec(f"def step(a, i):\n    {line}\n    return a", names := {})
    expected = (a := RNG.normal(size=(42, 42))).copy()
    for i in range(1, 42):
        names["step"](expected, i)
    assert_array_equal(jit(lambda a: control.fori_loop(1, 42, lambda i, a: names["step"](a, i), a.copy()))(a), expected)


def test_a_matrix_is_read_along_its_rows_from_either_side():
    a, x = RNG.normal(size=(700, 700)), RNG.normal(size=700)
    for f, kernels in ((lambda a, x: a @ x, 1), (lambda a, x: x @ a, 2)):  # the second adds up parts
        assert_allclose(jit(f)(a, x), f(a, x), 1e-9, 1e-9)
        assert (jit(f).explain(a, x).count("along axes") > 1) == (kernels > 1)
