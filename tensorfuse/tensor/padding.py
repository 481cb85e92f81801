"""Padding."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.types import DISCRETE_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import Dim, as_size, dims, dimshuffle, with_pattern
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import take
from tensorfuse.ops.shape import broadcast, iota
from tensorfuse.tensor.arrays import asarray
from tensorfuse.tensor.composites import median
from tensorfuse.tensor.shapes import concatenate
from tensorfuse.tensor.static import known_value, one_of

__all__ = ["pad"]

_COPYING = ("edge", "wrap", "reflect", "symmetric")
_STATISTICS = ("maximum", "minimum", "mean", "median")


def pad(array: TensorLike, pad_width: Any, mode: str = "constant", **options: Any) -> Variable:
    """``numpy.pad``, with ``constant_values``, ``end_values``, ``stat_length`` or ``reflect_type``, by mode."""
    one_of("mode", mode, "constant", "empty", "linear_ramp", *_COPYING, *_STATISTICS)
    x = as_tensor(array)
    odd = False
    if mode in ("reflect", "symmetric"):
        one_of("reflect_type", options.get("reflect_type", "even"), "even", "odd")
        odd = options.pop("reflect_type", "even") == "odd"
    if mode in _STATISTICS:
        values = _pairs(x, options.pop("stat_length", None))
    else:
        values = _pairs(x, options.pop({"constant": "constant_values", "linear_ramp": "end_values"}.get(mode, ""), 0))
    if options:
        raise ValueError(f"pad does not take {', '.join(options)} in mode {mode!r}.")
    for axis, pair in enumerate(_pairs(x, pad_width)):
        before, after = widths = [as_size(n) for n in pair]
        known = [known_value(n) for n in widths]
        if any(n is not None and n < 0 for n in known):
            raise ValueError(f"Cannot pad {x} by a negative width; got {pad_width!r}. Slice it instead.")
        if known == [0, 0]:
            continue
        if mode in _COPYING:
            n = Check("ValueError", "pad needs an axis with elements, and widths that are not negative")(
                Dim(axis)(x), Dim(axis)(x) > 0, before >= 0, after >= 0
            )
            first, last = (
                _copied(mode, x, position, E.maximum(n, 1), axis, odd)
                for position in (iota(before) - before, iota(after) + n)
            )
        else:
            first, last = (_margin(mode, x, axis, widths[side], values[axis][side], side) for side in (0, 1))
        x = concatenate([first, x, last], axis)
    return x


def _pairs(x: Variable, value: TensorLike) -> list[list[Any]]:
    """One number, a pair, or a pair for each axis, as a (before, after) pair for each axis of ``x``."""

    def listed(item: Any) -> Any:
        if isinstance(item, Variable):
            return (
                item if not item.ndim else [item[0], item[-1]] if item.ndim == 1 else [item[i] for i in range(x.ndim)]
            )
        return item.tolist() if isinstance(item, np.ndarray) else item

    value = listed(value)
    rows = [listed(row) for row in value] if isinstance(value, (list, tuple)) else [value]
    rows = rows if rows and isinstance(rows[0], (list, tuple)) else [rows]
    if len(rows) not in (1, x.ndim) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError(f"Expected a number, a pair, or a pair for each of the {x.ndim} axes of {x}; got {value!r}.")
    return [[row[0], row[-1]] for row in (rows * x.ndim if len(rows) == 1 else rows)]


def _copied(mode: str, x: Variable, position: Variable, n: Variable, axis: int, odd: bool) -> Variable:
    even = take(x, _source(mode, position, n), axis)
    return _odd(mode, x, even, position, n, axis) if odd else even


def _source(mode: str, position: Variable, n: Variable) -> Variable:
    """The element of an axis of length ``n`` that a position outside it copies."""
    if mode == "edge":
        return position.clip(0, n - 1)
    if mode == "wrap":
        return position % n
    period = _period(mode, n)
    position = position % period
    return E.minimum(position, period - position - int(mode == "symmetric"))


def _period(mode: str, n: Variable) -> Variable:
    return 2 * n if mode == "symmetric" else E.maximum(2 * n - 2, 1)


def _odd(mode: str, x: Variable, even: Variable, position: Variable, n: Variable, axis: int) -> Variable:
    """The odd reflection from the even one: it is turned about the last element, and climbs with each period."""
    first, last = (x[(slice(None),) * axis + (i, None)] for i in (0, -1))
    position, period = dimshuffle(position, [0 if i == axis else "x" for i in range(x.ndim)]), _period(mode, n)
    turns = position // period
    one = E.switch(position % period < n, even, 2 * last - even)
    return cast(E.switch(E.eq(turns, 0), one, one + cast(turns, x.dtype) * 2 * (last - first)), x.dtype)


def _margin(mode: str, x: Variable, axis: int, width: Variable, value: Any, side: int) -> Variable:
    discrete = x.dtype in DISCRETE_DTYPES
    if mode in _STATISTICS:
        part = x
        if value is not None:
            length = as_size(value)
            length = Check("ValueError", "pad needs a stat_length of at least 1")(length, length > 0)
            part = x[(slice(None),) * axis + (slice(-length, None) if side else slice(length),)]
        name = mode.removesuffix("imum")
        values = median(part, axis, True) if mode == "median" else getattr(part, name)(axis, keepdims=True)
        values = E.rint(values) if discrete and mode in ("mean", "median") else values
    else:
        values = asarray(value, x.dtype)
    if mode == "linear_ramp":
        edge = x[(slice(None),) * axis + (-side, None)]
        steps = dimshuffle(cast(iota(width), "float64"), [0 if i == axis else "x" for i in range(x.ndim)])
        values = values + (width - 1 - steps if side else steps) * ((cast(edge, "float64") - values) / width)
        values = E.floor(values) if discrete else values
    margin = broadcast(cast(values, x.dtype), [width if i == axis else n for i, n in enumerate(dims(x))])
    return with_pattern(margin, [flag and i != axis for i, flag in enumerate(x.broadcastable)])
