"""Symbolic variables as the front end that ``tensorfuse.routines`` is written in."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np

from tensorfuse.graph.hints import Axes, DTypeLike, Size, TensorLike
from tensorfuse.graph.types import DISCRETE_DTYPES
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.ops.axes import as_size, dims, with_pattern
from tensorfuse.ops.constants import as_tensor, constant, upcast
from tensorfuse.ops.control import Carry, Check, IfElse, OpenLoop
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.scalars import like
from tensorfuse.ops.subtensor import subtensor, update_subtensor
from tensorfuse.routines.front import Front
from tensorfuse.tensor.convolution import convolved
from tensorfuse.tensor.static import axis_list, known_length, known_value

P = ParamSpec("P")
R = TypeVar("R")
#: What each of NumPy's functions stands for on variables. ``dispatch`` fills it.
FUNCTIONS: dict[str, Callable[..., Variable]] = {}


class _Symbolic:
    """See ``Front``."""

    convolved = staticmethod(convolved)

    def __getattr__(self, name: str) -> Callable[..., Variable]:
        if name not in FUNCTIONS:
            raise AttributeError(name)
        return FUNCTIONS[name]

    def operand(self, x: TensorLike) -> Variable:
        return constant(x, "bool") if isinstance(x, bool) else as_tensor(x)

    def lengths(self, a: Variable) -> tuple[Size, ...]:
        if a.ndim == 1 and (length := known_length(a)) is not None:
            return (length,)
        return tuple(n if (value := known_value(n)) is None else int(value) for n in dims(a))

    def count(self, a: Variable, axes: Sequence[int]) -> Variable:
        counted = [dims(a)[axis] for axis in axes if not a.broadcastable[axis]]
        return as_size(math.prod(counted[1:], start=counted[0]) if counted else 1)

    def axes(self, a: Variable, axis: Axes, rank: int | None = None) -> tuple[int, ...]:
        axes = axis_list(a, axis, rank)
        if len(set(axes)) != len(axes):
            raise ValueError(f"An axis of {a} is repeated in {axis!r}.")
        return tuple(axes)

    def inexact(self, *operands: TensorLike) -> np.dtype:
        dtypes = (self.operand(x).dtype for x in operands)
        return np.dtype(upcast(*("float64" if dtype in DISCRETE_DTYPES else dtype for dtype in dtypes)))

    def widened(self, dtype: DTypeLike, other: TensorLike | str) -> np.dtype:
        return np.dtype(dtype)

    def checked(self, a: TensorLike, valid: TensorLike, message: str, error: type[Exception] = ValueError) -> Variable:
        if (known := known_value(valid)) is None:
            return Check(error.__name__, message)(as_tensor(a), valid)
        if not known:
            raise error(message)
        return as_tensor(a)

    def either(self, condition: Variable, a: Variable, b: Variable) -> Variable:
        return IfElse()(condition, a, with_pattern(b, a.broadcastable))

    def written(self, a: Variable, key: object, values: TensorLike, add: bool = False) -> Variable:
        return update_subtensor(subtensor(a, key), as_tensor(values), "add" if add else "set")

    def complex(self, real: Variable, imag: Variable) -> Variable:
        return E.complex(real, imag)

    def root(self, total: Variable, order: float = 2) -> Variable:
        return E.sqrt(total) if order == 2 else total ** like(1 / order, total)

    def folded(self, step: Callable[[Variable, Variable], Variable], first: Variable, rows: Variable) -> Variable:
        if isinstance(n := self.lengths(rows)[0], int):
            return functools.reduce(
                step, (constant(rows.data[i]) if isinstance(rows, Constant) else rows[i] for i in range(n)), first
            )
        carried, row = first.type(), rows[0].type()
        return OpenLoop(n, [Carry(first, carried, step(carried, row))], [(rows, row)], []).close()[0]


xp: Front = _Symbolic()


def symbolic(routine: Callable[Concatenate[Front, P], R]) -> Callable[P, R]:
    """A routine as a function of variables."""

    @functools.wraps(routine)
    def function(*args: P.args, **options: P.kwargs) -> R:
        return routine(xp, *args, **options)

    signature = inspect.signature(routine)
    vars(function)["__signature__"] = signature.replace(parameters=list(signature.parameters.values())[1:])
    function.__module__, function.__qualname__ = "tensorfuse.tensor", routine.__name__  # where pickle looks for it
    return function
