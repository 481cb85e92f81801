"""Every traced function against NumPy, on seeded arrays of any dtype and layout."""

import copy
import random
import warnings

import numpy
import pytest
import scipy.special

import tensorfuse
from tensorfuse.graph.types import ALL_DTYPES
from tensorfuse.numpy._core.table import FUNCTIONS
from tensorfuse.numpy._elementwise import SPECIAL_RULES
from tensorfuse.numpy._ufuncs import UFUNCS
from tensorfuse.trace import trees
from tests.traced.cases import CASES, KINDS, LINES, NAMES
from tests.traced.compare import assert_same, needs_numpy_2

pytestmark = needs_numpy_2


def array(rng, shape, dtype, odd):
    """Small values with ties and zeros; with ``odd``, NaN and infinities too; in any order of axes."""
    kind = numpy.dtype(dtype).kind
    order = rng.permutation(len(shape)) if rng.random() < 0.4 else numpy.arange(len(shape))
    shape = [shape[i] for i in order]
    values = rng.integers(0 if kind in "bu" else -3, 2 if kind == "b" else 4, shape) + numpy.zeros(shape)
    if kind in "fc":
        values = numpy.where(rng.random(shape) < 0.6, values + rng.normal(size=shape), values)
        if odd and kind == "f":
            values = numpy.where(rng.random(shape) < 0.1, rng.choice([numpy.nan, numpy.inf, -numpy.inf], shape), values)
    if kind == "c":
        values = values + 1j * rng.integers(-1, 2, shape)
    return numpy.asarray(values, dtype).transpose(numpy.argsort(order))


def arguments(rng, case, dtypes=ALL_DTYPES):
    dtype = rng.choice([d for d in dtypes if numpy.dtype(d).kind in KINDS.get(case[:2], "biufc")])
    shape, odd = rng.integers(1, 4, rng.integers(4)), "nan" in case or "inf(" in case or "sort" in case
    shapes = dict(a=shape, b=shape, v=[5], w=[5], m=[3, 4], n=[3, 4], t=[2, 3, 4])
    given = {name: array(rng, size, dtype, odd) for name, size in shapes.items()}
    q = (rng.normal(size=(3, 3)) + 4 * numpy.eye(3)).astype(rng.choice(["f4", "f8"]))
    return given | dict(q=q, s=q @ q.T, i=rng.integers(0, 3, 6))


def order_of(x):
    return [axis for axis in numpy.argsort([-abs(step) for step in x.strides], kind="stable") if x.shape[axis] > 1]


def check(case, given):
    """Returns whether NumPy takes these arguments."""
    given = {
        name: x
        for name, x in given.items()
        if name in compile(case.split(": ", 1)[-1] if case[:2] in KINDS else case, "", "eval").co_names
        or "for k" in case
    }
    text, orders = case[2:].strip() if case[:2] in KINDS else case, []

    def function(given):
        result = eval(text, NAMES | given)
        for y in trees.flatten(result)[0]:
            known = (
                isinstance(y, numpy.ndarray)
                and getattr(y, "_strides", ()) is not None
                and not any(hasattr(n, "_is_traced") for n in y.shape)
            )
            orders.append(order_of(y) if known and 0 not in y.shape and 0 not in y.strides else None)
        return result

    ours, theirs = copy.deepcopy(given), copy.deepcopy(given)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            expected = function(theirs)
        except (TypeError, ValueError, ZeroDivisionError, IndexError):
            return False
    their_orders, orders[:] = orders[:], []
    about = f"{case} of " + ", ".join(f"{name}={x!r} {order_of(x)}" for name, x in given.items())
    try:
        got = tensorfuse.jit(function)(ours)
    except Exception as error:
        raise AssertionError(about) from error
    assert_same(got, expected, about)
    assert_same(ours, theirs, about)
    for a, b in zip(orders, their_orders, strict=False):
        assert a is None or b is None or a == b, f"{about}: the axes lie in memory as {a}, and NumPy's as {b}"
    return True


@pytest.mark.parametrize("case", CASES)
def test_a_function_gives_what_numpy_does(case, request):
    rng = numpy.random.default_rng([*case.encode(), request.config.getoption("--seed")])
    with tensorfuse.Session("numpy"):
        assert sum(check(case, arguments(rng, case)) for _ in range(8))


@pytest.mark.parametrize("part", range(12))
def test_functions_on_the_engine(backend, part):
    rng = numpy.random.default_rng(part)
    for case in random.Random(0).sample(CASES, 120)[part::12]:
        check(case, arguments(rng, case, ["float32", "float64", "int64"]))


def ufunc_cases():
    for name, ufunc in UFUNCS.items():
        if name == ufunc.__name__:
            yield f"np.{name}", ufunc.nin
    for name in (*SPECIAL_RULES, "betainc", "sici", "k0", "owens_t"):
        yield f"special.{name}", getattr(scipy.special, name).nin


@pytest.mark.parametrize(("name", "arity"), list(ufunc_cases()))
def test_a_ufunc_promotes_and_computes_as_numpy_does(name, arity, request):
    rng, tried = numpy.random.default_rng([*name.encode(), request.config.getoption("--seed")]), 0
    with tensorfuse.Session("numpy"):
        for _ in range(40 if arity > 1 else 15):
            operands = [rng.choice(["a", "a", "b", "b[0]", "2", "1.5", "True"]) for _ in range(arity - 1)]
            operands.insert(rng.integers(arity), "a")
            dtypes = ALL_DTYPES if name.startswith("np") else ["float32", "float64", "int64"]
            given = {x: array(rng, [3, 4], rng.choice(dtypes), name.startswith("np")) for x in "ab"}
            tried += check(f"{name}({', '.join(operands)})", given)
    assert tried


def test_every_function_has_a_case():
    names = {path.rpartition(".")[2] for path in FUNCTIONS.keys() - UFUNCS.keys()} - {"round_", "row_stack", "trapz"}
    assert [name for name in names if f".{name}(" not in LINES] == []


def test_large_results_lie_in_memory_as_numpys_do(backend):
    def f(x, out):
        out[...] = 2 * x
        windows = numpy.lib.stride_tricks.sliding_window_view(x[:, 0] + 1, 100)
        return x + 1, x.copy(), (x * 2).T, numpy.pad(x, 1), numpy.vstack([x, x]), numpy.roll(x, 3, 0), windows

    compiled, x = tensorfuse.jit(f), numpy.random.default_rng(0).normal(size=(500, 40))
    for given in (numpy.asfortranarray(x), x):
        ours, theirs = numpy.empty_like(given), numpy.empty_like(given)
        got, expected = compiled(given, ours), f(given, theirs)
        assert_same([got, ours], [expected, theirs])
        assert got[-1].strides == expected[-1].strides
        assert backend != "llvm" or [y.strides for y in got] == [y.strides for y in expected]


def test_the_first_bessel_functions_near_and_far(backend):
    x = numpy.array([-3e9, -99.5, 0, 2.404825557695773, 100, 5e4, numpy.nan])
    for given in (x, x[1:4]):
        got = tensorfuse.jit(lambda x: (scipy.special.jv(0, x), scipy.special.jv(1, x)))(given)
        numpy.testing.assert_allclose(got, scipy.special.jv([[0], [1]], given), 1e-12, 1e-15)
