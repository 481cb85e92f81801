"""Differences, integrals, interpolation and convolution of sampled functions; and polynomials."""

from __future__ import annotations

import operator
from functools import reduce

import numpy as np

from tensorfuse.graph.hints import Size, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.routines.front import ALL, Front, conjugate, differ, in_floats, is_known, kind

_SHORT = 32  # a kernel of up to so many taps is a sum of slices, which fuses with what is around it


def diff(
    xp: Front,
    x: TensorLike,
    n: int = 1,
    axis: int = -1,
    prepend: TensorLike | None = None,
    append: TensorLike | None = None,
) -> Variable:
    """Differences of neighbours, taken ``n`` times."""
    a = xp.asarray(x)
    if n < 0:
        raise ValueError(f"The order of diff cannot be negative; got {n}.")
    if not n:
        return a
    (axis,) = xp.axes(a, axis)
    if prepend is not None or append is not None:
        parts = [xp.asarray(part) for part in (prepend, a, append) if part is not None]
        edge = [1 if i == axis else length for i, length in enumerate(xp.lengths(a))]
        a = xp.concatenate([part if part.ndim else xp.broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = a[(*[ALL] * axis, slice(1, None))], a[(*[ALL] * axis, slice(-1))]
        a = xp.not_equal(later, earlier) if kind(a) == "b" else later - earlier
    return a


def trapezoid(xp: Front, y: TensorLike, x: TensorLike | None = None, dx: TensorLike = 1.0, axis: int = -1) -> Variable:
    """The integral by the trapezoidal rule."""
    values = xp.moveaxis(y, axis, -1)
    widths = xp.operand(dx) if x is None else diff(xp, x if xp.asarray(x).ndim == 1 else xp.moveaxis(x, axis, -1))
    return xp.sum(in_floats(xp, widths * (values[..., 1:] + values[..., :-1])) / 2, -1)


def interp(
    front: Front,
    x: TensorLike,
    xp: TensorLike,
    fp: TensorLike,
    left: TensorLike | None = None,
    right: TensorLike | None = None,
    period: TensorLike | None = None,
) -> Variable:
    """Linear interpolation between the points ``(xp, fp)``, where ``xp`` rises."""
    real = front.widened(front.inexact(x, xp), "float64")
    at, points = front.asarray(x, real), front.asarray(xp, real)
    values = front.asarray(fp, front.widened(front.inexact(fp), "float64"))
    n, m = front.lengths(points), front.lengths(values)
    if len(n) != 1 or len(m) != 1 or differ(n[0], m[0]) or is_known(n[0]) and not n[0]:
        raise ValueError(f"fp and xp must be vectors of the same length, not empty; got the shapes {m} and {n}.")
    if period is not None:
        span = abs(front.asarray(period, real))
        at, order = at % span, front.argsort(points % span)
        points, values, left, right = (points % span)[order], values[order], None, None
        points = front.concatenate([points[-1:] - span, points, points[:1] + span])
        values = front.concatenate([values[-1:], values, values[:1]])
    y = _between(front, at, points, values)
    y = front.where(at > points[-1], values[-1] if right is None else front.asarray(right, y.dtype), y)
    return front.where(at < points[0], values[0] if left is None else front.asarray(left, y.dtype), y)[()]


def _between(xp: Front, x: Variable, points: Variable, values: Variable) -> Variable:
    next_points, next_values = (xp.concatenate([v[1:], v[-1:]]) for v in (points, values))
    gaps = next_points - points
    slopes = (next_values - values) / xp.where(xp.equal(gaps, 0), 1, gaps)
    i = xp.maximum(xp.searchsorted(points, x, side="right") - 1, 0)
    line = slopes[i] * (x - points[i]) + values[i]
    # Beside an infinity that is NaN. A knot then has its own value, and any other place the line's from the far end.
    beside = xp.where(xp.equal(values, next_values), values, next_values - slopes * gaps / 2)
    mended = xp.where(xp.equal(x, points[i]), values[i], beside[i])
    return xp.where(xp.isnan(line) & ~xp.isnan(x), mended, line)


def _convolution(xp: Front, a: Variable, v: Variable, mode: str, correlates: bool) -> Variable:
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be one of 'full', 'same', 'valid'; got {mode!r}.")
    shapes = xp.lengths(a), xp.lengths(v)
    if any(len(shape) != 1 or is_known(*shape) and not shape[0] for shape in shapes):
        raise ValueError(f"Expected two vectors that are not empty; got the shapes {shapes[0]} and {shapes[1]}.")
    (n,), (m,) = shapes
    dtype = np.result_type(a.dtype, v.dtype)
    a, v = (xp.asarray(x, "int64" if dtype == bool else dtype) for x in (a, v))
    short = (n if n < m else m) if is_known(n, m) else xp.minimum(n, m)
    # NumPy centres a correlation from the other end when the second vector is the longer.
    centre = (short - 1 + (m > n if correlates else 0)) // 2
    spans: dict[str, tuple[Size, Size]] = {
        "full": (0, n + m - 1),
        "same": (centre, n + m - short),
        "valid": (short - 1, n + m + 1 - 2 * short),
    }
    start, count = spans[mode]
    if not (is_known(n, m) and short <= _SHORT):
        return xp.convolved(a, v, start, count).astype(dtype)
    x, taps = (a, v) if n >= m else (v, a)
    last = int(short) - 1  # type: ignore[arg-type]
    margins = last - start, start + count - xp.lengths(x)[0]
    # The padding must not make NaN of a tap that is not finite.
    real = xp.pad(xp.ones(xp.lengths(x), bool), margins) if dtype.kind in "fc" and margins != (0, 0) else None
    x = xp.pad(x, margins)

    def term(k: int) -> Variable:
        product = taps[last - k] * x[k : k + count]
        return product if real is None else xp.where(real[k : k + count], product, xp.zeros((), dtype))

    y = reduce(operator.add, map(term, range(last + 1)))
    return y.astype(dtype)


def convolve(xp: Front, a: TensorLike, v: TensorLike, mode: str = "full") -> Variable:
    """The convolution of two vectors."""
    return _convolution(xp, xp.atleast_1d(a), xp.atleast_1d(v), mode, False)


def correlate(xp: Front, a: TensorLike, v: TensorLike, mode: str = "valid") -> Variable:
    """The cross-correlation of two vectors."""
    return _convolution(xp, xp.atleast_1d(a), conjugate(xp, xp.atleast_1d(v))[::-1], mode, True)


def polyval(xp: Front, p: TensorLike, x: TensorLike) -> Variable:
    """The polynomial with coefficients ``p``, highest power first."""
    coefficients, at = xp.asarray(p), xp.asarray(x)
    zeros = xp.zeros_like(at, np.result_type(at.dtype, coefficients.dtype))
    return xp.folded(lambda y, coefficient: y * at + coefficient, zeros, coefficients)
