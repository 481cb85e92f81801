"""The named arrays that cases are written in. Nothing here, or in the cases, imports tensorfuse."""

import numpy as np

NAN, INF = np.nan, np.inf
SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
DTYPES = ["bool", *SIGNED, *UNSIGNED, *FLOATS, *COMPLEX]

_random = np.random.RandomState(0)


def _distinct(*shape):
    """Values in (-2, 2) that are well apart, and away from zero, so that no kink is near."""
    size = int(np.prod(shape))
    return ((_random.permutation(size) + 0.3 + 0.1 * _random.rand(size)) * 4 / size - 2).reshape(shape)


VALUES = {
    "s": np.array(0.7),
    "u": _distinct(3),
    "v": _distinct(4),
    "w": _distinct(4) * 0.83,
    "m": _distinct(3, 4),
    "n": _distinct(3, 4) * 0.83,
    "k": _distinct(4, 2),
    "q": _distinct(3, 3),
    "t": _distinct(2, 3, 4),
    "b": _distinct(2, 4, 3),
    "h": _distinct(2, 3, 4, 2),
    "cube": _distinct(2, 2, 2),
    "row": _distinct(1, 4),
    "col": _distinct(3, 1),
    "one": np.array([1.5]),  # these three have an axis of length 1 that is not declared broadcastable
    "flat": _distinct(1, 4),
    "thin": _distinct(3, 1),
    "pos": np.array([0.3, 1.2, 2.6, 5.1]),
    "unit": np.array([0.1, 0.35, 0.6, 0.9]),
    "f": _distinct(4).astype("float32"),
    "fm": _distinct(3, 4).astype("float32"),
    "cancelling": np.array([1e8, 1, -1e8], "float32"),
    "halves": np.array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.3, -1.7]),
    "ties": np.array([[1.0, 1, 0], [2, 0, 2]]),
    "holes": np.array([[0.0, 2, 3], [0, 0, 4], [5, 6, 7]]),
    "kinks": np.array([-1.0, 0, 1, 2]),
    "far": np.array([-200.0, -50, 0, 50, 200], "float32"),
    "odd": np.array([-INF, -2.5, -0.0, 0, 0.5, 1, INF, NAN]),
    "odd2": np.array([INF, NAN, 0, -1, 0.5, -INF, INF, 2]),
    "nans": np.array([[1, NAN, 3, NAN], [-INF, 2, INF, 0], [NAN, -1, -1, 5]]),
    "long": np.where(np.arange(5000) == 3333, NAN, np.cos(np.arange(5000.0))),
    "e": np.zeros(0),
    "no_rows": np.zeros((0, 4)),
    "no_cols": np.zeros((3, 0)),
    "no_index": np.zeros(0, "int64"),
    "zero": np.array(0),
    "two": np.array(2),
    "three": np.array(3, "int32"),
    "back": np.array(-1),
    "i": np.array([2, 0, -1, 0], "int32"),
    "j": np.array([1, 3, -4, 3]),
    "single": np.array([1]),
    "im": np.array([[0, 2], [-1, 0]]),
    "labels": np.array([1, 0, 3, 1, 1], "int32"),
    "counts": np.array([2, 0, 3]),
    "perm": np.array([2, 0, 3, 1]),
    "perms": np.array([[2, 0, 3, 1], [0, 1, 2, 3], [3, 2, 0, 1]]),
    "sizes": np.array([4, 3]),
    "ints": np.array([[3, -1, 4, 1], [-5, 9, 2, 6], [5, 3, -5, 0]], "int32"),
    "mask": np.array([True, False, True]),
    "masks": np.array([[1, 0, 0, 1], [0, 0, 0, 0], [1, 1, 0, 1]], "bool"),
    "bool_a": np.array([0, 0, 1, 1, 0, 1, 1], "bool"),
    "bool_b": np.array([0, 1, 0, 1, 1, 1, 0], "bool"),
}
for _dtype in SIGNED:
    _limits = np.iinfo(_dtype)
    VALUES[f"{_dtype}_a"] = np.array([_limits.min, -7, -1, 0, 3, 100, _limits.max], _dtype)
    VALUES[f"{_dtype}_b"] = np.array([3, 2, -5, -1, -2, 100, 7], _dtype)
for _dtype in UNSIGNED:
    VALUES[f"{_dtype}_a"] = np.array([0, 1, 7, 0, 3, 100, np.iinfo(_dtype).max], _dtype)
    VALUES[f"{_dtype}_b"] = np.array([3, 2, 5, 1, 2, 100, 7], _dtype)
for _dtype in FLOATS + COMPLEX:
    _imaginary = 1j if _dtype in COMPLEX else 0
    _a, _b = np.array([-3.25, -1.5, -0.25, 0.125, 0.75, 2.5, 4]), np.array([2, -0.5, 1.25, 3, 0.75, -1.75, 0.5])
    VALUES[f"{_dtype}_a"] = (_a + _imaginary * _b[::-1]).astype(_dtype)
    VALUES[f"{_dtype}_b"] = (_b - _imaginary * _a).astype(_dtype)

BROADCASTABLE = {"row": (True, False), "col": (False, True)}


def symbols(T):
    """A symbolic input for each array."""
    return {
        name: T.TensorType(value.dtype.name, BROADCASTABLE.get(name, (False,) * value.ndim))(name)
        for name, value in VALUES.items()
    }
