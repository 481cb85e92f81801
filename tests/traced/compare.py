import copy

import numpy
import pytest

import tensorfuse
from tensorfuse.trace import trees

needs_numpy_2 = pytest.mark.skipif(
    numpy.lib.NumpyVersion(numpy.__version__) < "2.2.0", reason="NumPy 2 is the reference"
)
TOLERANCES = {"e": 2e-2, "f": 2e-4, "F": 2e-4, "d": 1e-8, "D": 1e-8}


def assert_same(got, expected, where="result"):
    """The same structure, types, dtypes and shapes; and the same values, up to rounding."""
    (ours, structure), (theirs, other) = (trees.flatten(x) for x in (got, expected))
    assert structure.num_leaves == other.num_leaves, f"{where}: {structure} is not {other}"
    for i, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        if not isinstance(b, (numpy.ndarray, numpy.generic)):
            assert a == b or numpy.isclose(a, b, equal_nan=True), f"{where} {i}: {a!r} is not {b!r}"
            continue
        a = numpy.asarray(a)
        assert (a.dtype, a.shape) == (b.dtype, b.shape), f"{where} {i}: {a.dtype}{a.shape} is not {b.dtype}{b.shape}"
        if tolerance := TOLERANCES.get(b.dtype.char):
            scale = numpy.abs(b[numpy.isfinite(b)]).max(initial=0)
            numpy.testing.assert_allclose(a, b, tolerance, tolerance * max(scale, 0.1), err_msg=f"{where} {i}")
        else:
            numpy.testing.assert_array_equal(a, b, err_msg=f"{where} {i}")


def agrees(function, *args):
    """Under jit, the function returns what it does in NumPy, and leaves the same in its arguments."""
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    with numpy.errstate(all="ignore"):
        expected = function(*theirs)
    got = tensorfuse.jit(function)(*ours)
    assert_same(got, expected)
    assert_same(ours, theirs, "argument")
    return got
