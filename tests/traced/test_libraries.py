"""What everyday code uses beside arrays: decorators, dates, progress bars, labels and polynomials."""

import datetime
import functools
import inspect
import pprint
import types

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, Polynomial
from numpy.testing import assert_allclose

from tensorfuse import TracingError, grad, jit

X = np.array([0.5, 1.0, 2.0, 4.0, 7.0])


def test_a_decorator_may_bind_arguments_by_a_signature(backend):
    def without_shift(f):
        signature = inspect.signature(f)

        @functools.wraps(f)
        def inner(*args, **kwargs):
            bound = signature.bind(*args, **kwargs)
            return bound.arguments.pop("shift", 0) + f(*bound.args, **bound.kwargs)

        return inner

    f = jit(without_shift(lambda x, scale=2, shift=100: x * scale + shift))
    for x in (X, X + 1):
        assert_allclose(f(x, shift=x), 3 * x + 100)
    assert f.traces == 1


def test_a_foreign_object_is_not_read_after_a_write_that_it_would_miss():
    bound = inspect.signature(lambda a, b=0: None).bind(1, b=2)

    def f(x):
        del bound.arguments["b"]
        return x * len(bound.args)

    with pytest.raises(TracingError, match=r"changes bound.arguments\['b'\], which bound.args uses"):
        jit(f)(X)
    assert bound.args == (1, 2)


def test_times_in_zones(backend):
    noon = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.timezone.utc)
    next_door = noon.astimezone(datetime.timezone(datetime.timedelta(hours=1)))
    f = jit(lambda x, t: x * t.hour + t.astimezone(datetime.timezone.utc).hour)
    assert_allclose(f(X, noon), 12 * X + 12)
    assert_allclose(f(X, next_door), 13 * X + 12)


def test_a_raise_passes_handlers_of_other_kinds(backend):
    @jit
    def f(x):
        total = 0.0
        for i in range(len(x) * 10):
            try:
                if x[i % 5] < 0:
                    raise ValueError("negative")
            except (AttributeError, KeyError):
                total = -1.0
            total += x[i % 5]
        return total

    assert np.isclose(f(X), 10 * X.sum())
    with pytest.raises(ValueError, match="negative"):
        f(-X)
    assert f.traces == 1


@pytest.mark.parametrize("kind", [ValueError, Exception, (KeyError, ValueError)])
def test_a_raise_meets_a_handler_of_its_kind(backend, kind):
    @jit
    def f(x):
        try:
            try:
                if x[0] < 0:
                    raise ValueError
            except KeyError:
                return x + 1
        except kind:
            return x * 0
        return x

    assert_allclose([f(X), f(-X)], [X, 0 * X])


def test_a_loop_under_a_progress_bar_stays_a_loop(backend, capsys):
    auto = pytest.importorskip("tqdm.auto")
    from tqdm import tqdm, trange

    @jit
    def f(x, n):
        for i in tqdm(range(n), desc="first"):
            x = x + i
        for i in trange(1, n):
            x = x - i
        with auto.tqdm(total=5) as counted:
            for a, b in tqdm(zip((y for y in x), X, strict=True)):
                x = x + a * b
                counted.update()
        for _ in (bar := tqdm(range(100_000))):
            x = x + 1
            bar.set_description(f"{x[0]:.3f}")
        tqdm.write(f"{x[0]:.1f}")
        return x

    assert_allclose([f(X, 50_000), f(X, 7)], [X + X @ X + 100_000] * 2)
    assert f.traces == 1 and capsys.readouterr().out == "100070.8\n" * 2


def test_an_array_of_labels_is_a_constant(backend):
    f = jit(lambda x, labels: np.array([x[labels == name].mean() for name in np.unique(labels)]))
    labels = np.array(list("abaab"))
    assert_allclose(f(X, labels), [6.5 / 3, 4])
    assert_allclose(f(2 * X, labels.copy()), [13 / 3, 8])
    assert f.traces == 1
    labels[0] = "b"
    assert_allclose(f(X, labels), [3, 8.5 / 3])


def test_polynomials_of_traced_values(backend):
    def f(x, y):
        line = Polynomial.fit(x, y, 2)
        other = Chebyshev(y[:3])
        return line(x + 1), line.convert().coef, line.deriv()(2.0), (other * other)(x), Chebyshev.basis(2)(x)

    g = jit(f)
    for y in (np.sin(X), X**2):
        for ours, numpys in zip(g(X, y), f(X, y), strict=True):
            assert_allclose(ours, numpys, atol=1e-10)
    assert g.traces == 1
    assert_allclose(jit(lambda y: Polynomial.fit(X, y, 1))(3 * X).convert().coef, [0, 3], atol=1e-10)
    known = types.SimpleNamespace(p=Polynomial([1.0, 2, 3]))
    assert_allclose(jit(grad(lambda x: (Polynomial([1.0, 2, 3])(x) + known.p(x)).sum()))(X), 4 + 12 * X)
    assert jit(lambda x: x * isinstance(known.p, Polynomial))(X)[0] == X[0]


def test_a_call_that_refuses_made_up_values_is_tried_on_the_first_step(backend):
    from scipy.linalg import solveh_banded

    def f(y, steps):
        weights = np.ones_like(y)
        for i in range(steps):
            bands = np.array([np.full(5, -50.0), 100 + weights + i])
            smooth = solveh_banded(bands, solveh_banded(bands, weights * y))
            weights = 1 / (1 + (y - smooth) ** 2)
        return weights

    g = jit(f)
    assert_allclose([g(X, 40), g(X, 3)], [f(X, 40), f(X, 3)])
    assert g.traces == 1


def test_a_few_integers_are_assumed_together(backend):
    f = jit(lambda x: np.pad(x, np.array([(x < 1).sum(), (x > 3).sum()]), "edge"))
    assert_allclose(f(X), np.pad(X, (1, 2), "edge"))
    assert_allclose(f(X + 3), np.pad(X + 3, (0, 5), "edge"))


@pytest.mark.parametrize("view", [types.MappingProxyType, dict.values, lambda d: np.array([d])])
@pytest.mark.parametrize("read", [len, lambda seen: len(pprint.pformat(seen)), lambda seen: sum(1 for _ in seen)])
def test_a_library_never_sees_a_dict_as_it_was_before_the_call(view, read):
    counts = {0: 1.0}
    seen = view(counts)

    def f(x):
        counts[len(counts)] = 2.0
        return x * read(seen)

    with pytest.raises(TracingError, match="changes counts"):
        jit(f)(X)
    assert counts == {0: 1.0}


@pytest.mark.parametrize("name", ["allclose", "almost_equal", "array_almost_equal", "array_equal"])
def test_numpys_assertions_check_traced_values(backend, name):
    check = getattr(np.testing, f"assert_{name}")

    @jit
    def total(rows):
        for row in rows:
            check(row, [1, np.nan, np.inf], err_msg=f"Starts with {row[0]}")
        return rows[:, 0].sum()

    rows = np.tile([1, np.nan, np.inf], (10, 1))
    assert total(rows) == 10
    rows[7, 0] = 1.25
    with pytest.raises(AssertionError, match=r"Starts with 1\.25"):
        total(rows)
    with pytest.raises(AssertionError):
        total(rows[:, :1])
