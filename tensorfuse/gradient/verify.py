"""Check gradients against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorfuse.compile.make_function import function
from tensorfuse.gradient._grad import grad, listed
from tensorfuse.graph.types import FLOAT_DTYPES, TensorType
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.constants import constant
from tensorfuse.ops.reduce import reduce

_STEP = {"float64": 1e-7, "float32": 3e-4, "float16": 1e-1}
_TOLERANCE = {"float64": 1e-4, "float32": 1e-2, "float16": 5e-2}


class GradientError(Exception):
    """A gradient differs from its finite-difference estimate."""

    def __init__(
        self,
        arg: int,
        err_pos: int,
        shape: tuple[int, ...],
        val1: float,
        val2: float,
        abs_err: float,
        rel_err: float,
        abs_tol: float,
        rel_tol: float,
    ) -> None:
        super().__init__(arg, err_pos, shape, val1, val2, abs_err, rel_err, abs_tol, rel_tol)
        self.arg, self.err_pos, self.shape, self.val1, self.val2 = arg, err_pos, shape, val1, val2
        self.abs_err, self.rel_err, self.abs_tol, self.rel_tol = abs_err, rel_err, abs_tol, rel_tol

    def __str__(self) -> str:
        return (
            f"The gradient by argument {self.arg} (shape {self.shape}) is {self.val1:g} at position {self.err_pos}, "
            f"but finite differences give {self.val2:g}. The absolute error is {self.abs_err:g} (tolerance "
            f"{self.abs_tol:g}) and the relative error {self.rel_err:g} (tolerance {self.rel_tol:g})."
        )


class numeric_grad:  # noqa: N801  (Theano's name)
    """``gf``: the gradient of the scalar function ``f`` at ``pt`` (an array or a list), by forward differences."""

    type_eps = _STEP

    def __init__(self, f: Callable[..., Any], pt: Any, eps: float | None = None, out_type: Any = None) -> None:
        point = [np.array(value) for value in listed(pt)]
        dtypes = [value.dtype.name for value in point] + ([] if out_type is None else [np.dtype(out_type).name])
        step = max(_STEP.get(dtype, _STEP["float64"]) for dtype in dtypes) if eps is None else eps
        point = [value if value.dtype.kind == "f" else value.astype("float64") for value in point]
        centre = float(f(*(value.copy() for value in point)))
        slopes = [np.zeros_like(value) for value in point]
        for i, slope in enumerate(slopes):
            for where in np.ndindex(slope.shape):
                moved = [value.copy() for value in point]
                moved[i][where] += step
                slope[where] = (float(f(*moved)) - centre) / step
        self.gf: Any = slopes if isinstance(pt, (list, tuple)) else slopes[0]

    @staticmethod
    def abs_rel_err(a: Any, b: Any) -> tuple[np.ndarray, np.ndarray]:
        """The absolute difference, and that over the sum of the magnitudes."""
        difference = np.abs(np.asarray(a) - b)
        return np.asarray(difference), np.asarray(difference / np.maximum(np.abs(a) + np.abs(b), 1e-8))

    def abs_rel_errors(self, g_pt: Sequence[Any]) -> list[tuple[np.ndarray, np.ndarray]]:
        """``abs_rel_err`` of each of the gradients ``g_pt`` and its estimate."""
        shapes, expected = [np.shape(g) for g in g_pt], [np.shape(g) for g in self.gf]
        if shapes != expected:
            raise ValueError(f"The gradients must have the shapes of the arguments, {expected}; got {shapes}.")
        return [self.abs_rel_err(a, b) for a, b in zip(g_pt, self.gf, strict=True)]

    def max_err(self, g_pt: Sequence[Any], abs_tol: float, rel_tol: float) -> tuple[int, int, float, float]:
        """The argument, flat position, absolute and relative error of the element that is furthest outside both."""
        worst, found = -1.0, (0, 0, 0.0, 0.0)
        for i, (absolute, relative) in enumerate(self.abs_rel_errors(g_pt)):
            if not np.isfinite(absolute).all():
                raise ValueError(f"The gradient by argument {i}, or its estimate, is not finite: {g_pt[i]}.")
            excess = np.minimum(absolute / abs_tol, relative / rel_tol)
            if excess.size and excess.max() > worst:
                at = int(excess.argmax())
                worst, found = float(excess.max()), (i, at, float(absolute.flat[at]), float(relative.flat[at]))
        return found


def mode_not_slow(mode: str) -> Any:
    """``mode``, unless it is DebugMode."""
    return "FAST_RUN" if mode in ("DebugMode", "DEBUG_MODE") else mode


def verify_grad(
    fun: Callable[..., Variable],
    pt: Sequence[Any],
    n_tests: int = 2,
    rng: Any = None,
    eps: float | None = None,
    out_type: Any = None,
    abs_tol: float | None = None,
    rel_tol: float | None = None,
    mode: Any = None,
    cast_to_output_type: bool = False,
    no_debug_ref: bool = True,
) -> None:
    """Raise GradientError unless the gradient of ``fun`` at the arrays ``pt`` agrees with finite differences.

    Each of the ``n_tests`` weights ``fun``'s output with numbers drawn from ``rng``, a NumPy generator.
    """
    if not isinstance(pt, (list, tuple)):
        raise AssertionError(f"pt must be a list of arrays, one for each argument; got a {type(pt).__name__}.")
    point = [np.array(value) for value in pt]
    for i, value in enumerate(point):
        if value.dtype.name not in FLOAT_DTYPES:
            raise TypeError(f"verify_grad needs float arguments; argument {i} is {value.dtype}.")
    if rng is None:
        raise TypeError("verify_grad needs rng. Pass numpy.random.RandomState(seed).")
    tolerance = max(_TOLERANCE[value.dtype.name] for value in point)
    abs_tol, rel_tol = tolerance if abs_tol is None else abs_tol, tolerance if rel_tol is None else rel_tol

    inputs = [TensorType(value.dtype, [n == 1 for n in value.shape])(f"input {i}") for i, value in enumerate(point)]
    output = fun(*inputs)
    if isinstance(output, (list, tuple)):
        raise NotImplementedError("verify_grad takes a function with one output. Check each output in turn.")
    weights = TensorType(output.dtype if cast_to_output_type else "float64", output.broadcastable)("weights")
    slopes = grad(reduce("sum", weights * output), inputs, disconnected_inputs="ignore")
    plain = mode_not_slow(mode) if no_debug_ref else mode
    value_at = function(inputs, output, mode=plain, on_unused_input="ignore")
    slopes_at = function([*inputs, weights], slopes, mode=mode, on_unused_input="ignore")

    shape = value_at(*point).shape
    for _ in range(n_tests):
        drawn = constant(rng.uniform(size=shape) + 0.5, weights.dtype).data
        estimate = numeric_grad(lambda *xs, w=drawn: (w * value_at(*xs)).sum(), point, eps, out_type)
        exact = slopes_at(*point, drawn)
        i, at, absolute, relative = estimate.max_err(exact, abs_tol, rel_tol)
        if absolute > abs_tol and relative > rel_tol:
            values = exact[i].flat[at], estimate.gf[i].flat[at]
            raise GradientError(i, at, exact[i].shape, *values, absolute, relative, abs_tol, rel_tol)


vars(verify_grad)["E_grad"] = GradientError  # where Theano's programs find it
