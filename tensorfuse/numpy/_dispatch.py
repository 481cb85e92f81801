"""NumPy's protocols: its own functions and ufuncs, called on traced arrays, go to the table."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorfuse.graph.tracing import active

# These fill the table.
from tensorfuse.numpy import (  # noqa: F401
    _creation,
    _fft,
    _histograms,
    _linalg,
    _miscellany,
    _products,
    _scipy_linalg,
    _selecting,
    _series,
    _sorting,
)
from tensorfuse.numpy._core.operands import is_traced, leaves, unwrapped
from tensorfuse.numpy._core.table import FUNCTIONS, by_numpy
from tensorfuse.numpy._ufunc_methods import method
from tensorfuse.numpy._ufuncs import call


def ufunc(ufunc: np.ufunc, how: str, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if how != "__call__":
        return method(ufunc, how, *inputs, **options)
    if ufunc.signature and ufunc.__name__ in FUNCTIONS:
        return FUNCTIONS[ufunc.__name__](*inputs, **options)
    return call(ufunc, *inputs, **options)


def function(function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    module = function.__module__.removeprefix("numpy").removeprefix(".")
    prefix = next(
        (f"{name}." for name in ("linalg", "fft", "lib.stride_tricks") if module.startswith(name)),
        module and f"{module}.",
    )
    if prefix + function.__name__ in FUNCTIONS:
        return FUNCTIONS[prefix + function.__name__](*args, **options)
    return untraced(function, *args, **options)


def untraced(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """A function with no traced form is called on the host."""
    if (trace := active.get()) is None:
        return function(*unwrapped(args), **{key: unwrapped(x) for key, x in options.items()})
    if not f"{function.__module__}".startswith("scipy") and not any(map(is_traced, leaves([*args, *options.values()]))):
        return by_numpy(function, args, options)
    return trace.on_host(function, args, options)
