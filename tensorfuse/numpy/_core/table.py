"""The functions that have a traced form, by their paths below ``numpy``, and what they all do alike."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from importlib import import_module
from typing import Any, TypeVar, cast

import numpy as np

from tensorfuse.graph.tracing import active
from tensorfuse.graph.types import kind_of
from tensorfuse.numpy._core import layout, narrow
from tensorfuse.numpy._core.array import Array, ArrayLike, entangle, wrap
from tensorfuse.numpy._core.lengths import fix
from tensorfuse.numpy._core.numbers import Number, is_symbolic
from tensorfuse.numpy._core.operands import (
    as_array_of_rows,
    asarray,
    differ,
    is_array,
    is_traced,
    leaves,
    operand,
    same_shape,
    stretched,
    unwrapped,
)
from tensorfuse.numpy._core.tracing import TracingError, current

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
FUNCTIONS: dict[str, Callable[..., Any]] = {}
#: The functions that take symbolic lengths. Before any other is called, those of its arguments are fixed.
FOR_ANY_LENGTH = set(
    """
    all allclose angle any append arange argmax argmin argsort argwhere around array array_equal array_split asarray
    asarray_chkfinite ascontiguousarray asfortranarray astype atleast_1d atleast_2d atleast_3d average bincount block
    broadcast_arrays broadcast_to can_cast choose clip column_stack compress concatenate convolve copy copyto corrcoef
    correlate count_nonzero cov cross cumprod cumsum cumulative_prod cumulative_sum delete diag diagflat diagonal diff
    digitize dot dsplit dstack einsum expand_dims extract eye fill_diagonal fix flatnonzero flip fliplr flipud full
    full_like hsplit hstack i0 identity imag inner interp isclose iscomplex iscomplexobj isin isneginf isposinf isreal
    isrealobj ix_ kron linspace logspace matmul matrix_transpose matvec max mean median meshgrid min moveaxis nan_to_num
    nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd nansum nanvar ndim nonzero
    ones ones_like outer pad percentile piecewise prod ptp put_along_axis quantile ravel real repeat require reshape
    result_type roll rollaxis rot90 round searchsorted select shape sinc size sort split squeeze stack std sum swapaxes
    take take_along_axis tensordot tile trace transpose trapezoid tri tril triu unique var vdot vecdot vecmat vsplit
    vstack where zeros zeros_like lib.stride_tricks.sliding_window_view linalg.cholesky linalg.det linalg.inv
    linalg.matrix_norm linalg.matrix_power linalg.norm linalg.slogdet linalg.solve linalg.vector_norm
    scipy.linalg.cho_factor scipy.linalg.cho_solve scipy.linalg.cholesky scipy.linalg.solve
    scipy.linalg.solve_triangular scipy.special.log_softmax scipy.special.logsumexp scipy.special.softmax
    """.split()
)


class _Own:
    """``xp.sum(x)`` is the traced form, whichever file holds it. A scalar result is an array too."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix

    def __getattr__(self, name: str) -> Callable[..., Array]:
        function = FUNCTIONS[self._prefix + name]

        def call(*args: object, **options: object) -> Array:
            result = function(*args, **options)
            return asarray(result) if issubclass(type(result), np.generic) else result

        setattr(self, name, call)
        return call


xp, linalg = _Own(), _Own("linalg.")


def numpys(path: str) -> Any:
    """NumPy's or SciPy's own function, or None if this version has none."""
    module, _, name = path.rpartition(".")
    if path.startswith("scipy."):
        return getattr(import_module(module), name, None)
    found: object = np
    for part in path.split("."):
        found = getattr(found, part, None)
    return found


def implements(
    *aliases: str, prefix: str = "", always: bool = False, order: str = "C"
) -> Callable[[FunctionT], FunctionT]:
    """Enter a function in the table, under its name and any aliases.

    NumPy does the work if nothing is traced, unless ``always``, as a view or a write needs. A parameter ``out`` is
    dealt with here. ``order`` is that of NumPy's result in memory: "C" if the operands have it, "?" if it is not
    known even then, "own" if the function has seen to it, or "A" if it is Fortran's where the first operand's is.
    """

    def enter(function: FunctionT) -> FunctionT:
        name, parameters = function.__name__, inspect.signature(function).parameters
        positional = [key for key, p in parameters.items() if p.kind is not p.KEYWORD_ONLY]
        at = positional.index("out") if "out" in positional else None

        @wraps(function)
        def entry(*args: Any, **options: Any) -> Any:
            if active.get() is None:
                return numpys(prefix + name)(*unwrapped(args), **{k: unwrapped(x) for k, x in options.items()})
            args = tuple(map(as_array_of_rows, args))
            out = options.pop("out", None) if "out" in parameters else None
            if at is not None and len(args) > at:
                out, args = args[at], (*args[:at], None, *args[at + 1 :])
            options = {key: x for key, x in options.items() if x is not np._NoValue}
            given = list(leaves([*args, *options.values()]))
            if current().symbols and prefix + name not in FOR_ANY_LENGTH:
                fix(given)
            varies = not always and any(map(_varies, given))
            if varies and narrow.computes(prefix + name, given):
                result = narrow.widened_call(prefix + name, entry, args, options)
            elif always or varies or (real := numpys(prefix + name)) is None:
                result = function(*args, **options)
                if order == "A":
                    _in_first_order(result, args[0] if args else options[positional[0]])
                elif not always and order != "own":
                    doubt_order(result, given, order == "?")
            else:
                result = by_numpy(real, args, options)
            return result if out is None else write_out(out, result, name)

        FUNCTIONS.update(dict.fromkeys((prefix + key for key in (name, *aliases)), entry))
        return cast(FunctionT, entry)

    return enter


def _varies(x: Any) -> bool:
    """An integer argument is taken for a size or an axis."""
    return is_traced(x) or is_symbolic(x) or type(x) is Number and not isinstance(x, (int, np.integer))


def doubt_order(result: Any, given: Sequence[Any], always: bool) -> None:
    """Forget the results' order in memory, unless every operand has C's."""
    operands = [x for x in given if is_array(x)]
    if always or not all(layout.is_row_major(x.shape, x._strides) for x in operands):
        for y in leaves(result):
            if type(y) is Array and y.ndim > 1 and not y._concrete and not any(y is x for x in operands):
                y._root._strides = y._strides = None


def _in_first_order(y: Array, first: ArrayLike) -> None:
    a = operand(first)
    if y.ndim > 1 and not y._concrete and not layout.is_row_major(a.shape, a._strides):
        y._root._strides = y._strides = None
        if a._strides is not None and layout.is_fortran(a.shape, a._strides):
            y._strides = layout.dense(y.shape, range(y.ndim)[::-1])


def by_numpy(function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Let NumPy compute from values that are known. The results are arrays that traced values can be written into."""
    given = [x for x in leaves([*args, *options.values()]) if type(x) is Array or isinstance(x, np.ndarray)]

    def wrapped(y: Any) -> Any:
        if isinstance(y, (list, tuple)):
            return type(y)(*map(wrapped, y)) if hasattr(y, "_fields") else type(y)(map(wrapped, y))
        if type(y) is not np.ndarray or kind_of(y.dtype) not in "biufc":
            return y
        for x in map(operand, given):
            if x._concrete and y is x._known:
                return x
            if x._concrete and y.base is not None and np.may_share_memory(y, x._known):
                entangle(result := wrap(y, x._memory.locked), x)
                return result
        return wrap(y)

    return wrapped(function(*unwrapped(list(args)), **{key: unwrapped(x) for key, x in options.items()}))


def write_out(out: Any, result: Any, name: str, casting: str = "unsafe") -> Array:
    target, result = destination(out[0] if isinstance(out, tuple) else out, name), operand(result)
    if not np.can_cast(result.dtype, target.dtype, casting):  # type: ignore[arg-type]
        raise TypeError(
            f"Cannot cast ufunc '{name}' output from {result.dtype!r} to {target.dtype!r} with casting rule "
            f"'{casting}'. Write x = x + y rather than x += y, or make the array with the wider dtype."
        )
    if casting == "unsafe" and (result.ndim != target.ndim or any(map(differ, result.shape, target.shape))):
        raise ValueError(f"The result of {name} has the shape {result.shape}, and out has {target.shape}.")
    fill(target, result)
    return target


def destination(x: Any, name: str) -> Array:
    if type(x) is not Array and isinstance(x, np.ndarray):
        raise TracingError(
            f"{name} cannot write a traced value into an array that a library has made. Write into np.array(...) of "
            "it, or write x = x + y rather than x += y."
        )
    if type(x) is not Array or x._scalar:
        raise TypeError(f"{name} writes into an array; got {x!r}.")
    return x


def fill(target: Array, value: Array) -> None:
    """``target[...] = value``."""
    target._check_writable()
    if target._concrete and value._concrete:
        target._known[...] = unwrapped(value)
    else:
        target._assign(stretched(value, target.shape, target.dtype))
        if value._masked and target._parent is None and same_shape(target.shape, value.shape):  # as in x[mask] += 1
            target._masked = value._masked._replace(whole=value._masked.whole.astype(target.dtype))
