"""Arrays that loops and branches write into: the values, and that a write copies nothing but what it writes."""

import numpy
import pytest
from numpy.testing import assert_array_equal

import tensorfuse
import tensorfuse.numpy as np
from tensorfuse import control
from tests.fuzz import nests

N = 300


def _step(i, y):
    y[i] = y[i - 1] + 1
    return y


def in_a_while_loop(y):
    return control.while_loop(lambda s: s[0] < N, lambda s: (s[0] + 1, _step(*s)), (1, y))[1]


def under_a_branch(y):
    return control.fori_loop(0, N, lambda i, y: control.cond(i % 3 > 0, lambda y: _step(i, y), lambda y: y, y), y)


def in_an_inner_loop(y):
    return control.fori_loop(0, N, lambda i, y: control.fori_loop(0, 2, lambda j, y: _step(i - j, y), y), y)


def in_a_triangular_loop(y):
    return control.fori_loop(0, 30, lambda i, y: control.fori_loop(0, i, _step, y), y)


def exchanging_two(y):
    def step(i, y):
        y[i], y[i // 2] = y[i // 2], y[i]
        return y

    return control.fori_loop(0, N, step, y)


def with_the_old_value_read_too(y):
    def step(i, state):
        y, total = state
        old = y.copy()
        y[i] = 7
        return y, total + old[i // 2] + y[i - 1]

    y, total = control.fori_loop(0, N, step, (y, 0.0))
    return y + total


def in_a_row_of_a_matrix(y):
    def step(i, m):
        m[i % 2][i // 2] += 1
        return m

    return control.fori_loop(0, N, step, y.reshape(2, -1)).ravel()


def after_a_slice_that_grows(y):
    def step(i, y):
        y[i] = y[N - 5 : i].sum() % 5
        return y

    return control.fori_loop(0, N, step, y)


WRITERS = [in_a_while_loop, under_a_branch, in_an_inner_loop, in_a_triangular_loop, exchanging_two]
WRITERS += [with_the_old_value_read_too, in_a_row_of_a_matrix, after_a_slice_that_grows]


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("name", [pytest.param(x, marks=pytest.mark.engine(x)) for x in ("numpy", "torch", "llvm")])
def test_one_element_written_costs_one_element(monkeypatch, name, writer):
    copied, y = [], numpy.arange(10.0 * N)
    if name != "llvm":
        from tensorfuse.backend.eager import Emitter

        __import__(f"tensorfuse.backend.{name}")

        def noted(x):
            copied.append(numpy.prod(tuple(x.shape)))
            return x

        for emitter in Emitter.__subclasses__():
            usual = emitter.copy
            monkeypatch.setattr(emitter, "copy", lambda e, x, usual=usual: f"{e.ref(noted)}({usual(e, x)})")
    f = tensorfuse.jit(writer, backend=name)
    assert_array_equal(f(y), writer(y))
    assert_array_equal(y, numpy.arange(10.0 * N))
    assert sum(copied) < 3 * y.size and "driven" not in f.explain()
    if name == "llvm":  # no large kernel, such as a copy, is inside a loop that is one function
        assert "one optimised function" in f.explain() and "native calls" not in f.explain()


@pytest.mark.parametrize("seed", range(4))
def test_random_nests_agree_with_python(backend, seed):
    assert nests.verdict(seed, backend, varying=False) is None


@pytest.mark.parametrize("name", [pytest.param(x, marks=pytest.mark.engine(x)) for x in ("numpy", "torch")])
def test_random_nests_whose_lengths_vary(name):
    assert {nests.verdict(seed, name) for seed in range(10, 30)} == {None}


@pytest.mark.parametrize("start", [0, 4, 5, 9])
def test_a_while_loop_may_take_no_steps(backend, start):
    def f(i, y):
        return control.while_loop(lambda s: s[0] < 5, lambda s: (s[0] + 2, _step(*s)), (i, y))

    for found, wanted in zip(tensorfuse.jit(f)(np.int64(start), np.ones(5)), f(start, np.ones(5)), strict=True):
        assert_array_equal(found, wanted)


def test_an_inner_loop_of_no_steps_checks_nothing(backend):
    def f(m):
        def row(i, total):
            return control.fori_loop(i + 1, len(m), lambda j, total: total + m[i + 1, j], total)

        return control.fori_loop(0, len(m), row, 0.0)

    jitted, m = tensorfuse.jit(f), numpy.arange(16.0).reshape(4, 4)
    assert jitted(m) == f(m)
    assert "_for_no_steps" not in vars(jitted._latest().function._compiled())  # the slow way out was not needed
