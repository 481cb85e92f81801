"""Where NumPy would put an array's elements. It decides no value: only whether a reshape is a view or a copy, and how
a result lies.

Strides count elements. None stands for strides that are not known.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.numpy._core.numbers import Number

Strides = tuple[int, ...] | None
_LARGE = 2**61 - 1


def nominal(shape: Sequence[object]) -> list[int]:
    """A length that depends on data counts as 2, and a symbolic one as a large number that no other has."""
    return [n if type(n) is int else 2 * id(n) + _LARGE if type(n) is Number else 2 for n in shape]


def pattern(x: NumpyArray) -> tuple[tuple[int, int], ...] | None:
    """What arrays of other lengths may have in common with it. None is C's order.

    From the fastest axis on: each with its direction, which is doubled if a gap or an overlap comes before it.
    """
    if x.flags.c_contiguous:
        return None
    found, span = [], x.itemsize
    for axis in reversed(order_of(x.strides)):
        step = x.strides[axis]
        found.append((axis, ((step > 0) - (step < 0)) * (1 if abs(step) == span else 2)))
        span = abs(step) * x.shape[axis] or span
    return tuple(found)


def nominal_strides(x: NumpyArray, shape: Sequence[object]) -> tuple[int, ...]:
    """For an array of that pattern and this symbolic shape."""
    if (axes := pattern(x)) is None:
        return dense(shape)
    strides, span, lengths = [0] * len(shape), 1, nominal(shape)
    for axis, direction in axes:
        strides[axis] = span * direction * (_LARGE if abs(direction) > 1 else 1)
        span = abs(strides[axis]) * lengths[axis] or span
    return tuple(strides)


def dense(shape: Sequence[object], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """With no gaps. ``order`` has the axes from the slowest to the fastest."""
    strides, step, lengths = [0] * len(shape), 1, nominal(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * max(lengths[axis], 1)
    return tuple(strides)


def order_of(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def is_dense(shape: Sequence[object], strides: Sequence[int], fortran: bool = False) -> bool:
    lengths, wanted = nominal(shape), dense(shape, range(len(shape))[:: -1 if fortran else 1])
    return 0 in lengths or all(n == 1 or a == b for n, a, b in zip(lengths, strides, wanted, strict=True))


def is_fortran(shape: Sequence[object], strides: Sequence[int]) -> bool:
    """As NumPy's flag ``fnc``: in Fortran's order, and not also in C's."""
    return is_dense(shape, strides, True) and not is_dense(shape, strides)


def is_row_major(shape: Sequence[object], strides: Strides) -> bool:
    """Whether what NumPy computes from it has C's order."""
    if strides is None:
        return sum(n != 1 for n in nominal(shape)) < 2
    steps = [abs(step) for n, step in zip(nominal(shape), strides, strict=True) if n > 1 and step]
    return steps == sorted(steps, reverse=True)


def miniature(shape: Sequence[object], strides: Sequence[int]) -> NumpyArray:
    """An array with the same order of axes and at most two elements along each, on which NumPy can be asked."""
    lengths, order = [1 if n == 1 else 2 for n in nominal(shape)], order_of(strides)
    small = np.zeros([lengths[axis] if strides[axis] else 1 for axis in order], bool)
    return np.broadcast_to(small.transpose(np.argsort(order)), lengths)


def reshaped(shape: Sequence[int], strides: Sequence[int], new: Sequence[int]) -> Strides:
    """The strides of a view with the new shape, or None if it takes a copy."""
    if 0 in shape:
        return dense(new)
    runs: list[list[int]] = []  # the lengths and strides of axes that could be one, fastest first
    for n, step in zip(shape[::-1], strides[::-1], strict=True):
        if runs and runs[-1][0] * runs[-1][1] == step:
            runs[-1][0] *= n
        elif n > 1:
            runs.append([n, step])
    result, left, step = [], 1, 1
    for n in reversed(new):
        if left == 1 and n > 1:
            left, step = runs.pop(0)
        if left % n:
            return None
        result.append(step)
        left, step = left // n, step * n
    return tuple(result[::-1])
