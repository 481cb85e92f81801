"""NumPy's composite functions on variables. Their bodies, in ``tensorfuse.routines``, serve traced arrays too."""

from __future__ import annotations

from tensorfuse.graph.hints import TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.routines import averages, axes, elementwise, joining, products, quantiles, searching, series
from tensorfuse.tensor.front import symbolic, xp

__all__ = [
    "append", "array_equal", "array_split", "atleast_1d", "atleast_2d", "atleast_3d", "average", "column_stack",
    "convolve", "corrcoef", "correlate", "count_nonzero", "cross", "delete", "diagflat", "digitize", "dsplit", "dstack",
    "expand_dims", "flip", "fliplr", "flipud", "hsplit", "hstack", "identity", "inner", "interp", "isin", "isneginf",
    "isposinf", "logspace", "matrix_transpose", "median", "meshgrid", "moveaxis", "nanargmax", "nanargmin", "nanmax",
    "nanmean", "nanmedian", "nanmin", "nanpercentile", "nanprod", "nanquantile", "nanstd", "nansum", "nanvar",
    "percentile", "polyval", "quantile", "rollaxis", "rot90", "select", "trace", "trapezoid", "trapz", "unique", "vdot",
    "vecdot", "vsplit", "vstack",
]  # fmt: skip

array_split = symbolic(axes.array_split)
atleast_1d = symbolic(axes.atleast_1d)
atleast_2d = symbolic(axes.atleast_2d)
atleast_3d = symbolic(axes.atleast_3d)
dsplit = symbolic(axes.dsplit)
expand_dims = symbolic(axes.expand_dims)
flip = symbolic(axes.flip)
fliplr = symbolic(axes.fliplr)
flipud = symbolic(axes.flipud)
hsplit = symbolic(axes.hsplit)
matrix_transpose = symbolic(axes.matrix_transpose)
moveaxis = symbolic(axes.moveaxis)
rollaxis = symbolic(axes.rollaxis)
rot90 = symbolic(axes.rot90)
vsplit = symbolic(axes.vsplit)
average = symbolic(averages.average)
corrcoef = symbolic(averages.corrcoef)
count_nonzero = symbolic(averages.count_nonzero)
nanargmax = symbolic(averages.nanargmax)
nanargmin = symbolic(averages.nanargmin)
nanmax = symbolic(averages.nanmax)
nanmean = symbolic(averages.nanmean)
nanmin = symbolic(averages.nanmin)
nanprod = symbolic(averages.nanprod)
nanstd = symbolic(averages.nanstd)
nansum = symbolic(averages.nansum)
nanvar = symbolic(averages.nanvar)
isneginf = symbolic(elementwise.isneginf)
isposinf = symbolic(elementwise.isposinf)
append = symbolic(joining.append)
column_stack = symbolic(joining.column_stack)
delete = symbolic(joining.delete)
diagflat = symbolic(joining.diagflat)
dstack = symbolic(joining.dstack)
hstack = symbolic(joining.hstack)
identity = symbolic(joining.identity)
logspace = symbolic(joining.logspace)
meshgrid = symbolic(joining.meshgrid)
select = symbolic(joining.select)
vstack = symbolic(joining.vstack)
inner = symbolic(products.inner)
trace = symbolic(products.trace)
vdot = symbolic(products.vdot)
vecdot = symbolic(products.vecdot)
median = symbolic(quantiles.median)
nanmedian = symbolic(quantiles.nanmedian)
nanpercentile = symbolic(quantiles.nanpercentile)
nanquantile = symbolic(quantiles.nanquantile)
percentile = symbolic(quantiles.percentile)
quantile = symbolic(quantiles.quantile)
array_equal = symbolic(searching.array_equal)
digitize = symbolic(searching.digitize)
isin = symbolic(searching.isin)
unique = symbolic(searching.unique)
convolve = symbolic(series.convolve)
correlate = symbolic(series.correlate)
interp = symbolic(series.interp)
polyval = symbolic(series.polyval)
trapezoid = symbolic(series.trapezoid)
trapz = trapezoid


def cross(a: TensorLike, b: TensorLike, axis: int = -1) -> Variable:
    """The cross product of vectors of length 3."""
    return products.cross(xp, a, b, axis)
