"""Symbolic variables and traced arrays both give NumPy's values, on ordinary inputs and on extreme ones."""

import tracemalloc
import warnings

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T

INF, NAN = np.inf, np.nan
_rng = np.random.default_rng(0)
ORDINARY = {name: _rng.normal(size=shape) for name, shape in dict(x=8, y=8, m=(3, 4), f=4).items()}
ORDINARY |= dict(z=_rng.normal(size=(2, 4)) + 1j * _rng.normal(size=(2, 4)), knots=np.array([-1.0, 0, 1, 2]))
ORDINARY |= dict(i=_rng.integers(-9, 9, 8), j=_rng.integers(1, 6, 8), small=np.array([2, 0, 2, 1] * 50, "int8"))
EXTREME = ORDINARY | dict(
    x=np.array([1, -INF, INF, NAN, -0.0, 1e300, 0.5, 2]),
    y=np.array([0.1, 2, INF, 1, -3, 1e-3, -INF, 0]),
    m=np.array([[1, NAN, 3, NAN], [-INF, 2, INF, 0], [7, 7, 1e150, -1e150]]),
    f=np.array([INF, 3, INF, INF]),
    i=np.array([2**63 - 1, -(2**63), 2**62 + 1, 2**62 + 1, -1, 0, 7, -7]),
    j=np.array([1, 63, 64, 70, -1, 3, -2, 2]),
    small=np.ones(200, "int8"),
)
GROUPS = {
    "elementwise": """
        np.floor_divide(x, y); np.floor_divide(1, y); np.divmod(x, y)[0]; np.cbrt(x); np.fabs(i); np.left_shift(i, j)
        np.right_shift(i, j); np.sign(z); np.rint(z); np.sinc(z); np.nan_to_num(x, nan=2); np.isneginf(x)""",
    "norms": """
        np.linalg.norm(m, axis=1); np.linalg.norm(x, 0); np.linalg.norm(z, 3, 1); np.linalg.norm(m[1:], -np.inf, 0)
        np.linalg.multi_dot([z, z.T, z, knots]); np.linalg.matrix_rank(z.real, 1e-3)""",
    "averages": """
        np.mean(i[2:4]); np.mean(m, 1, where=m > 0); np.var(m, 1); np.std(z, 1, ddof=1); np.nanmean(m, 1); np.ptp(m, 0)
        np.nanvar(m, 1, ddof=2); np.nanstd(z); np.nansum(m, 0); np.nanmax(m[:1], 0); np.nanargmin(m, 1)
        np.average(m, 1, knots + 2); np.count_nonzero(x); np.cov(z); np.cov(m[2], knots); np.corrcoef(z)""",
    "order": """
        np.median(m, 1); np.nanmedian(m, 1); np.quantile(m, [0.3, 1], 1); np.nanpercentile(x, 40, method='nearest')
        np.searchsorted(np.sort(x), y); np.searchsorted(np.sort(x), x, 'right'); np.searchsorted(x[:0], m)
        np.isin(x, y); np.isin(i, j); np.digitize(x, knots[::-1], True); np.isclose(x, y); np.allclose(x, x)
        np.array_equal(x, x, True); np.array_equal(x, f); np.clip(x, 1, -1); np.round(x, 2); np.round(z, 1)""",
    "series": """
        np.interp(x, knots, f); np.interp(knots, knots, f); np.interp(knots + 0.5, knots, f); np.diff(x, 2)
        np.interp(x[6:], knots, knots, period=1.75); np.trapezoid(m, knots); np.polyval(knots * 0 + 1, x)
        np.convolve(knots, y); np.correlate(knots, y, 'same'); np.convolve(i, j); np.correlate(z[0], z[1], 'full')
        np.convolve(small, small[:40], 'same'); np.linspace(x[6], y[0], 3); np.vdot(z, z); np.cross(m.T, m.T[::-1])""",
    "shapes": """
        np.rot90(m); np.moveaxis(np.atleast_3d(m), 0, -1); np.array_split(x, 3)[2]; np.hstack([x, i]); np.tril(m, 1)
        np.delete(x, 2); np.select([x > 1, x < 0], [y, i], 5); np.meshgrid(x, f)[1]; np.diagflat(f, 1); np.tile(f, 2)
        np.take_along_axis(m, np.argsort(m, 1), 1); np.choose(small[:4], [m[0], f, knots]); np.repeat(m, 2, 1)""",
    "counted": """
        np.unique(x); np.unique(m, return_inverse=True)[1]; np.unique(small.reshape((-1, 2)), axis=0)
        np.bincount(small); np.searchsorted(knots[knots > 0], x); np.polyval(knots[knots > 0], y)""",
}


def assert_numpys(cases, function):
    for given in (ORDINARY, EXTREME):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            expected = evaluated(cases, given)
        for case, got, wanted in zip(cases, function(**given), expected, strict=True):
            assert np.shape(got) == np.shape(wanted), case
            if np.asarray(wanted).dtype.kind in "biu":
                np.testing.assert_array_equal(got, wanted, case)
            else:
                np.testing.assert_allclose(got, wanted, 1e-9, 1e-12, err_msg=case)


def evaluated(cases, given):
    return [eval(case, {"np": np, **given}) for case in cases]


@pytest.mark.parametrize("front", ["symbolic", "traced"])
@pytest.mark.parametrize("group", GROUPS)
def test_both_give_numpys_values(backend, group, front):
    cases = [case.strip() for case in GROUPS[group].strip().replace("\n", ";").split(";")]
    if not hasattr(np, "trapezoid"):  # NumPy 1 has another complex sign, and a flat inverse
        cases = [case.replace("trapezoid", "trapz") for case in cases if "sign(" not in case and "inverse" not in case]
    if front == "traced":
        return assert_numpys(cases, tensorfuse.jit(lambda **given: evaluated(cases, given)))
    inputs = {name: T.TensorType(x.dtype.name, (False,) * x.ndim)(name) for name, x in ORDINARY.items()}
    assert_numpys(cases, tensorfuse.function([*inputs.values()], evaluated(cases, inputs), on_unused_input="ignore"))


windows = np.lib.stride_tricks.sliding_window_view
#: NumPy needs about as much memory as the operand has.
FRUGAL = {
    "convolve integers": (lambda a: np.convolve(a, a), "int32"),
    "correlate complex": (lambda a: np.correlate(a[:40], a, "full"), "complex128"),
    "moving average": (lambda a: windows(a, 1000).mean(1), "float64"),
    "weighted moving average": (lambda a: windows(a, 1000) @ a[:1000], "float64"),
    "moving maximum": (lambda a: windows(a.reshape(2, -1), 1777, 1).max(-1, keepdims=True), "int64"),
    "moving sum in two axes": (lambda a: windows(a.reshape(50, -1), (20, 77)).sum((2, 3)), "int64"),
}


@pytest.mark.parametrize("name", FRUGAL)
def test_no_memory_is_taken_for_each_pair(name):
    function, dtype = FRUGAL[name]
    a, traced = np.random.default_rng(0).integers(0, 99, 8000).astype(dtype), tensorfuse.jit(function, backend="numpy")
    np.testing.assert_allclose(traced(a), function(a), 1e-12)
    tracemalloc.start()
    traced(a)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24
