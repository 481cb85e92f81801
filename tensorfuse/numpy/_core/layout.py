"""Where NumPy would put an array's elements. It decides no value, only whether a reshape is a view or a copy.

Strides count elements. None stands for strides that are not known.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorfuse.graph.hints import Array as NumpyArray

Strides = tuple[int, ...] | None


def nominal(shape: Sequence[object]) -> list[int]:
    """A length that depends on data counts as 2."""
    return [n if type(n) is int else 2 for n in shape]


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
