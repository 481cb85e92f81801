"""What a routine may ask of a front end.

A routine takes the front end as its first argument, ``xp``, and is written in that one's functions. So promotion,
broadcasting and views are Theano's on symbolic variables and NumPy's on traced arrays, while the algorithm is the same.
Arrays are typed as variables, which can do less: no ``==``, no ``len``, no assignment, and lengths may be unknown.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Protocol

import numpy as np

from tensorfuse.graph.hints import Axes, DTypeLike, Size, TensorLike
from tensorfuse.graph.variable import Variable

ALL = slice(None)


class Front(Protocol):
    def __getattr__(self, name: str) -> Callable[..., Variable]:
        """NumPy's function of this name. Give it optional arguments other than an axis by name."""

    def operand(self, x: TensorLike) -> Variable:
        """As ``asarray``, but a Python number is promoted as one."""

    def lengths(self, a: Variable) -> tuple[Size, ...]:
        """The shape, with a Python int for each length that is known."""

    def count(self, a: Variable, axes: Sequence[int]) -> Size:
        """The product of these axes' lengths."""

    def axes(self, a: Variable, axis: Axes, rank: int | None = None) -> tuple[int, ...]:
        """Distinct axes of ``a``, or of a result of this rank, counted from the front. None is all of them."""

    def inexact(self, *operands: TensorLike) -> np.dtype:
        """The dtype of their mean."""

    def widened(self, dtype: DTypeLike, other: TensorLike | str) -> np.dtype:
        """For where NumPy lets another dtype or operand widen a result. Variables keep ``dtype``."""

    def checked(self, a: TensorLike, valid: TensorLike, message: str, error: type[Exception] = ValueError) -> Variable:
        """``a``; the error is raised unless all of ``valid`` holds."""

    def either(self, condition: Variable, a: Variable, b: Variable) -> Variable:
        """``a`` if the scalar holds, and else ``b``, of the same shape and dtype. Only that one need be computed."""

    def written(self, a: Variable, key: object, values: TensorLike, add: bool = False) -> Variable:
        """``a``, which nothing else may read, with the values set or added at the key."""

    def complex(self, real: Variable, imag: Variable) -> Variable:
        """From parts of one shape and dtype."""

    def root(self, total: Variable, order: float = 2) -> Variable:
        """The root that ends a norm or a deviation. At zero its gradient is 0 if traced, and else Theano's NaN."""

    def folded(self, step: Callable[[Variable, Variable], Variable], first: Variable, rows: Variable) -> Variable:
        """``functools.reduce`` over the first axis."""

    def convolved(self, a: Variable, v: Variable, start: Size, count: Size) -> Variable:
        """A part of the full convolution of two vectors of one dtype."""


def kind(a: Variable) -> str:
    return np.dtype(a.dtype).kind


def is_known(*lengths: Size) -> bool:
    """A symbolic length under ``jit`` is too: what a routine asks of it becomes a guard."""
    return all(isinstance(n, int) and not hasattr(n, "_memory") for n in lengths)


def differ(m: Size, n: Size) -> bool:
    """Whether two lengths are known to differ."""
    return is_known(m, n) and bool(m != n)


def conjugate(xp: Front, a: Variable) -> Variable:
    return xp.conjugate(a) if kind(a) == "c" else a


def in_floats(xp: Front, a: TensorLike) -> Variable:
    x = xp.asarray(a)
    return xp.asarray(x, xp.inexact(x))


def along(xp: Front, a: TensorLike, axis: int | None) -> tuple[Variable, int]:
    """The array and an axis of it; with no axis, the flattened array."""
    x = xp.asarray(a)
    if axis is None or not x.ndim:
        x, axis = xp.ravel(x), axis or 0
    (axis,) = xp.axes(x, axis)
    return x, axis


@cache
def signature_of(function: Callable[..., object] | None) -> inspect.Signature | None:
    try:
        return None if function is None else inspect.signature(function)
    except ValueError:  # some of NumPy's functions in C have none
        return None


def by_names(
    function: Callable[..., object] | None, args: Sequence[object], options: Mapping[str, object]
) -> tuple[list[object], dict[str, object]]:
    """A call of NumPy's function: required arguments by position, and the others by name unless they are defaults."""
    if (signature := signature_of(function)) is None:
        return list(args), {key: value for key, value in options.items() if key != "out" or value is not None}
    required: list[object] = []
    named = {key: value for key, value in options.items() if key not in signature.parameters}  # of a later NumPy
    given = signature.bind_partial(*args, **{key: value for key, value in options.items() if key not in named})
    for key, value in given.arguments.items():
        parameter = signature.parameters[key]
        if parameter.kind is parameter.VAR_POSITIONAL:
            required += value
        elif parameter.default is parameter.empty and key == list(signature.parameters)[len(required)]:
            required.append(value)
        elif not (value is parameter.default or isinstance(value, str) and value == parameter.default):
            named[key] = value
    return required, named
