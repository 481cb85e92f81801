"""Loops whose sums grow or shrink by a term in each step, and are multiplied for a group of steps at once."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorfuse
from tensorfuse.codegen.passes import recurrences
from tests.backends import guarded

pytestmark = pytest.mark.engine("llvm")
RNG = np.random.default_rng(0)


@pytest.fixture
def grouped(monkeypatch):
    """The loops that were taken in groups."""
    found, usual = [], recurrences._grouped

    def noted(*arguments):
        found.extend((steps := usual(*arguments)) or ())
        return steps

    monkeypatch.setattr(recurrences, "_grouped", noted)
    return found


def forward(a, x):
    for i in range(len(x)):
        x[i] = (x[i] - a[i, :i] @ x[:i]) / (2 + a[i, i])


def backward(a, x):
    for i in range(len(x) - 1, -1, -1):
        x[i] = (x[i] - a[i, i + 1 :] @ x[i + 1 :]) / (2 + a[i, i])


def by_later_rows(a, x):
    for i in range(len(x)):
        x[i] += a[i + 1 :, i] @ x[i + 1 :]


def by_earlier_rows(a, x):
    for i in range(len(x) - 1, 0, -1):
        x[i] = np.tanh(a[i, :i] @ x[:i])


def with_memory(a, x):
    for i in range(1, len(x)):
        x[i] += np.sin(a[0, :i][::-1] @ x[:i])


@pytest.mark.parametrize("function", [forward, backward, by_later_rows, by_earlier_rows, with_memory])
@pytest.mark.parametrize(("shape", "dtype"), [((1501,), "float64"), ((1600,), "float32"), ((203, 70), "float64")])
def test_substitutions_and_their_like(grouped, function, shape, dtype):
    a, x = (RNG.normal(size=shape[:1] * 2) / shape[0]).astype(dtype), RNG.normal(size=shape).astype(dtype)
    ours = x.copy()
    tensorfuse.jit(function, backend="llvm")(a, ours)
    function(a, x)
    assert_allclose(ours, x, *[1e-5 if dtype == "float32" else 1e-12] * 2)
    assert grouped


def test_what_a_step_leaves_out_of_its_sum_may_be_nan(grouped):
    a, x = RNG.normal(size=(200, 200)) / 200, RNG.normal(size=(200, 80))
    a[np.triu_indices(200, 1)], x[150, 3] = np.nan, np.inf
    ours = x.copy()
    tensorfuse.jit(forward, backend="llvm")(a, ours)
    with np.errstate(invalid="ignore"):
        forward(a, x)
    assert_allclose(ours, x, 1e-12, 1e-12)
    assert grouped and np.isfinite(ours[:150]).all()


def random_loop(seed):
    """Its writes often fall among the terms of later steps. All values are small whole numbers."""
    pick = random.Random(seed).choice
    span = pick([":i", ": i + 1", "i:", "i + 1 :", ": n - i", "n - i :"])
    row = pick(["a[i, S]", "a[S, i]", "a[n - 1 - i, S]", "a[0, S]", "a[1, S][::-1]", "x[S, 0]", "a[i // 2, S]"])
    terms = pick(["x[S]", "x[S]", "x[S, 1]", "x[S, ::2]", "a[S, 2]", "a[S]", "x[::-1][S]", "x[S][::-1]"])
    total = f"({row} @ {terms})".replace("S", span)
    places = ["x[i]", "x[i]", "x[i, 1]", "x[i - 1]", "x[n - 1 - i]", "x[0]", "x[i:]", "a[i, i]", "a[i]", "a[:, i]"]
    body = [f"s = ({total}.sum() + s) % 7", f"{pick(places)} = s", *pick([[], [f"{pick(places)} = 1"]])]
    steps = pick(["n", "1, n", "n - 1, -1, -1", "n - 2, 0, -1"])
    lines = ["s = np.float64(0)", f"for i in range({steps}):", *(f"    {line}" for line in body), "return s"]
    return "\n    ".join(["def f(a, x):", "n = len(x)", *lines]) + "\n"


def agrees(seed, folder):
    (path := folder / f"loop{seed}.py").write_text(source := random_loop(seed))  # jit reads a loop's source
    exec(compile(source, path, "exec"), namespace := {"np": np})
    jitted = tensorfuse.jit(namespace["f"], backend="llvm")
    for n in (41, 50, 47):
        plain = [RNG.integers(0, 7, shape).astype(float) for shape in ((n, n), (n, 19))]
        ours = [x.copy() for x in plain]
        for x, y in zip((jitted(*ours), *ours), (namespace["f"](*plain), *plain), strict=True):
            assert_array_equal(x, y, source)


def test_terms_are_taken_early_only_if_no_step_changes_them(monkeypatch, tmp_path, grouped):
    guarded.install(monkeypatch.setattr, strips=True)
    for seed in range(25):
        agrees(seed, tmp_path)
    assert grouped
