"""Traced arrays as the front end that ``tensorfuse.routines`` is written in, and those routines in the table."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core import operands, table
from tensorfuse.numpy._core.array import Array, ArrayLike, DType, Length, Masked, Shape, new, weak
from tensorfuse.numpy._core.lengths import computed, follows_from_lengths
from tensorfuse.numpy._core.loops import loop
from tensorfuse.numpy._core.operands import asarray, operand
from tensorfuse.numpy._indexing import add_at
from tensorfuse.ops.axes import dims
from tensorfuse.ops.control import Check, IfElse
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.reduce import reduce
from tensorfuse.ops.scalars import like
from tensorfuse.routines import averages, axes, elementwise, front, joining, products, quantiles, searching, series
from tensorfuse.tensor.convolution import convolved


def checked(a: ArrayLike, valid: ArrayLike, message: str, error: type[Exception] = ValueError) -> Array:
    """``a``, unless the function meets values for which NumPy raises this error."""
    a, valid = asarray(a), asarray(valid)
    if not valid._concrete and follows_from_lengths(valid._value):
        valid = asarray(bool(computed(reduce("all", valid._value) if valid.ndim else valid._value)))
    if not valid._concrete:
        return new(Check(error.__name__, message)(a._value, valid._value), a.shape, a._strides, a._scalar)
    if not valid._known.all():
        raise error(message)
    return a


def on_cpu(device: object) -> None:
    if device not in (None, "cpu"):
        raise ValueError(
            f'Device not understood. Only "cpu" is allowed, but received: {device}. The session chooses the device.'
        )


class _Traced:
    """See ``Front``."""

    operand, checked = staticmethod(operand), staticmethod(checked)

    def __getattr__(self, name: str) -> Callable[..., Array]:
        return getattr(table.xp, name)

    def lengths(self, a: Array) -> Shape:
        return a.shape

    def count(self, a: Array, axes: Sequence[int]) -> Length:
        if not a._concrete and operands.is_static(a.shape) and operands.is_fixed(tuple(a.shape[i] for i in axes)):
            if long := [n for i in axes if isinstance(n := dims(a._value)[i], Variable)]:
                return weak(functools.reduce(E.mul, long))  # as Theano's mean has it, so that a norm is recognised
        return math.prod(a.shape[i] for i in axes)

    def axes(self, a: Array, axis: object, rank: int | None = None) -> tuple[int, ...]:
        return operands.axes_of(axis, a.ndim if rank is None else rank)

    def inexact(self, *given: ArrayLike) -> DType:
        return operands.inexact(*map(operand, given))

    def widened(self, dtype: DType, other: ArrayLike | str) -> DType:
        return operands.result_type(dtype, other if isinstance(other, str) else operand(other))

    def either(self, condition: Array, a: Array, b: Array) -> Array:
        if (condition := asarray(condition))._concrete:
            return a if condition._known else b
        return new(IfElse()(condition._value, a._value, b._value), a.shape)

    def written(self, a: Array, key: object, values: ArrayLike, add: bool = False) -> Array:
        if add:
            add_at(a, key, asarray(values))
        else:
            a[key] = values
        return a

    def complex(self, real: Array, imag: Array) -> Array:
        result = table.xp.array(real, np.result_type(real.dtype, "complex64"))
        table.xp.imag(result)[...] = imag
        return result if result.ndim else result[()]

    def root(self, total: Array, order: float = 2) -> Array:
        if (total := asarray(total)).dtype.kind != "f" or total._concrete:
            return total ** (1 / order)
        wide = operands.in_dtype(total, np.promote_types(total.dtype, "float32"))
        root = new(E.norm_root(wide, like(1 / order, wide)).astype(total.dtype), total.shape, total._strides)
        if masked := total._masked:
            root._masked = Masked(self.root(masked.whole, order), masked.mask)
        return root

    def folded(self, step: Callable[[Array, Array], Array], first: Array, rows: Array) -> Array:
        if type(n := rows.shape[0]) is int:
            return functools.reduce(step, rows, first)
        return loop("a fold", lambda c, x: ([asarray(step(c[0], x[0]))], [], None), [asarray(first)], [rows], n)[0][0]

    def convolved(self, a: Array, v: Array, start: Length, count: Length) -> Array:
        return new(convolved(a._value, v._value, operands.size_of(start), operands.size_of(count)), (count,))


def traced(routine: Callable[..., object]) -> Callable[..., Any]:
    """A routine as a function of traced arrays."""
    return functools.partial(routine, _Traced())


along = traced(front.along)


def _enter(routine: Callable[..., object], *aliases: str, name: str | None = None, **how: Any) -> None:
    """In the table, with the order of NumPy's parameters."""
    real = table.numpys(name or routine.__name__)

    def function(*args: object, **options: object) -> object:
        required, named = front.by_names(real, args, options)
        on_cpu(named.pop("device", None))
        return traced(routine)(*required, **named)

    function.__name__, vars(function)["__signature__"] = name or routine.__name__, front.signature_of(real)
    table.implements(*aliases, **how)(function)


_VIEWS: list[Callable[..., object]] = [
    axes.array_split, axes.atleast_1d, axes.atleast_2d, axes.atleast_3d, axes.dsplit, axes.expand_dims, axes.flip,
    axes.fliplr, axes.flipud, axes.hsplit, axes.moveaxis, axes.rollaxis, axes.rot90, axes.split, axes.swapaxes,
    axes.vsplit,
]  # fmt: skip
#: By what is known of their results' order in memory; see ``implements``.
_BY_ORDER: dict[str, list[Callable[..., object]]] = {
    "own": [
        averages.count_nonzero, averages.mean, averages.ptp, averages.std, averages.var, elementwise.clip,
        elementwise.isneginf, elementwise.isposinf, joining.append, products.outer, searching.isclose, series.diff,
    ],
    "C": [
        averages.average, averages.corrcoef, averages.cov, averages.nanargmax, averages.nanargmin, averages.nanmax,
        averages.nanmean, averages.nanmin, averages.nanprod, averages.nanstd, averages.nansum, averages.nanvar,
        joining.delete, joining.diagflat, joining.identity, joining.linspace, joining.logspace,
        joining.select, joining.take_along_axis, products.cross, products.inner, products.trace, products.vdot,
        quantiles.median, quantiles.nanmedian, searching.allclose, searching.array_equal, searching.bincount,
        searching.digitize, searching.isin, searching.lexsort, searching.searchsorted, series.convolve,
        series.correlate, series.interp, series.polyval,
    ],
    "?": [quantiles.nanpercentile, quantiles.nanquantile, quantiles.percentile, quantiles.quantile, searching.unique],
}  # fmt: skip

for _routine in _VIEWS:
    _enter(_routine, always=True)
for _order, _routines in _BY_ORDER.items():
    for _routine in _routines:
        _enter(_routine, order=_order)
_enter(axes.matrix_transpose, "linalg.matrix_transpose", always=True)
_enter(elementwise.around, "around", "round_", name="round", order="own")
_enter(series.trapezoid, "trapz")
