"""The convolution of two vectors of any dtype, in memory that grows with their lengths."""

from __future__ import annotations

import numpy as np

from tensorfuse.graph.hints import Size
from tensorfuse.graph.types import COMPLEX_DTYPES, DISCRETE_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import Dim, as_size, pad_left, with_pattern
from tensorfuse.ops.constants import constant, tensor_type, upcast
from tensorfuse.ops.control import Carry, Check, IfElse, OpenLoop
from tensorfuse.ops.conv import Conv
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import concat, slice_axis
from tensorfuse.ops.shape import iota, zeros


def convolved(a: Variable, v: Variable, start: Size, count: Size) -> Variable:
    """``count`` elements of the full convolution, from ``start``."""
    n, m = Dim(0)(a), Dim(0)(v)
    both = Check("ValueError", "A convolution needs two vectors that are not empty")(concat([a, v], 0), n > 0, m > 0)
    # The shorter is the kernel: the work is then n * m, and the padding meets no element of the longer.
    signal = slice_axis(both, 0, E.switch(m > n, n, 0), E.maximum(n, m))
    taps = slice_axis(both, 0, E.switch(m > n, 0, n), E.minimum(n, m))
    return _sliding(signal, taps[::-1], as_size(start), as_size(count))


def _sliding(signal: Variable, taps: Variable, start: Variable, count: Variable) -> Variable:
    if signal.dtype in COMPLEX_DTYPES:
        rr, ri, ir, ii = (
            _sliding(x, w, start, count) for x in (signal.real, signal.imag) for w in (taps.real, taps.imag)
        )
        return E.complex(rr - ii, ri + ir)
    before, after = Dim(0)(taps) - 1 - start, start + count - Dim(0)(signal)
    if signal.dtype in DISCRETE_DTYPES:  # no engine convolves integers, and floats would not be exact
        return _tap_by_tap(signal, taps, before, after, count)
    operands = (pad_left(cast(x, upcast(x.dtype, "float32")), 3) for x in (signal, taps))
    usual = with_pattern(cast(Conv((1,), (1,), 1)(*operands, before, after)[0, 0], signal.dtype), [False])
    # An engine multiplies the padding too, which makes NaN of a tap that is not finite.
    is_harmless = (abs(taps) < np.inf).all() | E.eq(before + after, 0)
    return IfElse()(is_harmless, usual, _tap_by_tap(signal, taps, before, after, count))


def _tap_by_tap(signal: Variable, taps: Variable, before: Variable, after: Variable, count: Variable) -> Variable:
    padded = concat([zeros([before], signal.dtype), signal, zeros([after], signal.dtype)], 0)
    first = with_pattern(zeros([count], signal.dtype), [False])
    total, tap, place = first.type(), tensor_type(taps.dtype, ())(), tensor_type("int64", ())()
    terms = tap * slice_axis(padded, 0, place, count)
    if signal.dtype not in DISCRETE_DTYPES:
        at = iota(count) + (place - before)
        terms = E.switch((at >= 0) & (at < Dim(0)(signal)), terms, constant(0, terms.dtype))
    carry = Carry(first, total, total + terms)
    return OpenLoop(Dim(0)(taps), [carry], [(taps, tap), (iota(Dim(0)(taps)), place)], []).close()[0]
