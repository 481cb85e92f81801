"""Whether an engine's numbers are NumPy's, as far as rounding allows. ``compare``, ``auto`` and ``bench`` ask here.

An updated variable is judged by its change, since the old value would hide a wrong gradient. An array that is nothing
but rounding error, as the gradient of a bias before a batch norm is, agrees with no other run of itself: so NumPy is
run again on inputs whose last digits are shaken, and whatever that moves is not held against the engine.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np

from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import kind_of

T = TypeVar("T")
SHAKES = 3
#: The error allowed, as a share of an array's largest element, by the bytes of the narrowest float at work.
_RTOL = {2: 1e-2, 4: 1e-4, 8: 1e-9}
_OF_CHANGES = 50  # times as much for a change: a kink that one engine rounds across moves a whole term of a gradient
_OF_NOISE = 16


def _is_float(x: object) -> bool:
    return isinstance(x, np.ndarray) and kind_of(x.dtype) in "fc"


def _eps(dtype: np.dtype[np.generic]) -> float:
    """``np.finfo`` does not know bfloat16."""
    return float(np.spacing(np.ones((), dtype).real))


def largest(x: Array) -> float:
    return float(np.abs(x[np.isfinite(x)]).max(initial=0))


def shaken(value: T, generator: np.random.Generator) -> T:
    """A float array with its last digit moved at random; anything else as it is."""
    if not _is_float(x := cast("Array", value)):
        return value
    steps = generator.integers(-2, 3, x.shape, "int8").astype(x.dtype)
    return cast(T, np.asarray(x * (1 + steps * _eps(x.dtype)), x.dtype))


def difference(a: Any, b: Any) -> float:
    """The largest gap between two results; infinite if they are not even alike."""
    if not isinstance(b, np.ndarray):
        return 0.0  # a RandomState or a sparse matrix: made by the same host code
    if a.shape != b.shape:
        return np.inf
    unequal = (a != b) & ((a == a) | (b == b))
    with np.errstate(all="ignore"):
        gaps = np.abs(a[unequal].astype("complex128") - b[unequal])
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=5e-324 if gaps.size else 0))


@dataclass
class Reference:
    """NumPy's ``values``. ``before`` has the old value of each that is an update, else None.

    ``rerun(k)`` gives the values for the k-th shaking of the inputs; it is called only for what disagrees at first.
    """

    values: Sequence[Any]
    before: Sequence[Any]
    rerun: Callable[[int], Sequence[Any]]
    dtypes: Iterable[Any] = ()
    rtol: float | None = None
    atol: float | None = None

    @cached_property
    def _narrowest(self) -> np.dtype[np.generic]:
        dtypes = [*map(np.dtype, self.dtypes), *(x.dtype for x in self.values if _is_float(x))]
        reals = [np.zeros((), dtype).real.dtype for dtype in dtypes if kind_of(dtype) in "fc"]
        return max(reals, key=_eps, default=np.dtype("float64"))

    @cached_property
    def _noise(self) -> list[float]:
        try:
            runs = [self.rerun(k) for k in range(SHAKES)]
        except (ArithmeticError, AssertionError, IndexError, ValueError) as error:
            raise_if_from_handler(error)
            runs = []  # the inputs were at the edge of the valid
        gaps = ([difference(run[i], value) for run in runs] for i, value in enumerate(self.values))
        # More than this is no rounding error, but a decision that the shaking has turned.
        most = 100 * _eps(self._narrowest) * max(1.0, *(largest(x) for x in self.values if _is_float(x)))
        return [min(_OF_NOISE * max(filter(np.isfinite, column), default=0), most) for column in gaps]

    def accepts(self, i: int, got: Any) -> bool:
        want, old = self.values[i], self.before[i]
        if not (gap := difference(got, want)) or not _is_float(want) or gap == np.inf:
            return not gap
        rtol = _RTOL[self._narrowest.itemsize] if self.rtol is None else self.rtol
        if self.atol is not None:
            return bool(np.allclose(got, want, rtol, self.atol, equal_nan=True))
        allowed = 2 * rtol * largest(want)
        if _is_float(old) and old.shape == want.shape and self.rtol is None:
            rounding = 4 * _eps(want.dtype) * largest(want)
            allowed = min(_OF_CHANGES * rtol, 0.05) * largest(want - old) + rounding
        return gap <= allowed or gap <= allowed + self._noise[i]

    def agrees(self, values: Sequence[Any]) -> bool:
        return all(self.accepts(i, got) for i, got in enumerate(values))
