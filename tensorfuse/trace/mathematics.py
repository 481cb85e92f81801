"""``math`` and ``cmath`` on traced numbers: with Python's results, and its errors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.integers import as_int
from tensorfuse.numpy._core.numbers import Number, derive
from tensorfuse.numpy._core.operands import (
    is_traced,
    leaves,
    operand,
    unwrapped,
)
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._dispatch import untraced
from tensorfuse.numpy._namespace import traced
from tensorfuse.numpy._operators import as_pythons, checked
from tensorfuse.trace.scalars import is_number, require, truncated

_SAME = """
    acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees exp exp2 expm1 fabs fmod log10 log1p log2
    nextafter radians sin sinh sqrt tan tanh
"""
_PATHS = {name: name for name in _SAME.split()} | {"log": "log", "hypot": "hypot", "pow": "power"}
_PATHS |= {name: f"scipy.special.{name}" for name in ("erf", "erfc", "gamma")} | {"lgamma": "scipy.special.gammaln"}
#: An infinite result of these is an overflow, unless an argument is 0. Of the others it is a pole.
_OVERFLOWING = ("exp", "exp2", "expm1", "cosh", "sinh", "pow", "hypot", "gamma", "degrees")
_ROUNDING = {"floor": xp.floor, "ceil": xp.ceil, "trunc": xp.trunc}


def _real_function(name: str, *args: Any) -> Any:
    xs = [xp.astype(x, float) for x in args]
    if name == "log" and len(xs) == 2:
        return _real_function(name, xs[0]) / _real_function(name, xs[1])
    if name == "hypot":
        y = reduce(xp.hypot, xs[1:], abs(xs[0]))
    else:
        y = traced(_PATHS[name])(*xs)
    if name in ("atan", "atan2", "cbrt", "copysign", "erf", "erfc", "fabs", "nextafter", "radians", "tanh"):
        return as_pythons(y)
    finite = reduce(xp.logical_and, map(xp.isfinite, xs))
    is_pole = xp.isinf(y) & finite & (xs[0] == 0 if name in _OVERFLOWING else True)
    undefined = xp.isnan(y) & ~reduce(xp.logical_or, map(xp.isnan, xs))
    y = require(y, ~(undefined | is_pole), "math domain error")
    return as_pythons(
        checked(y, ~(xp.isinf(y) & finite), "OverflowError", "math range error") if name in _OVERFLOWING else y
    )


def _traced_math(name: str, *args: Any, **options: Any) -> object:
    """None if it has no traced form."""
    if name == "isclose":
        a, b, relative, absolute = *args, options.get("rel_tol", 1e-9), options.get("abs_tol", 0.0)
        near = abs(a - b) <= xp.maximum(relative * xp.maximum(abs(a), abs(b)), absolute)
        return as_pythons(xp.logical_or(a == b, near & xp.isfinite(a) & xp.isfinite(b)))
    if name in _PATHS:
        return _real_function(name, *args)
    if name in _ROUNDING:
        return truncated(args[0] if args[0].dtype.kind != "f" else _ROUNDING[name](args[0]))
    if name in ("isnan", "isinf", "isfinite"):
        return as_pythons(getattr(xp, name)(*args))
    return (
        as_pythons(reduce(getattr(xp, name), map(as_int, args))) if name in ("gcd", "lcm") and len(args) > 1 else None
    )


def _on_host(function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> object:
    given = [x if is_number(x) or type(x) is Array else list(x) for x in args]
    return untraced(function, *given, **options) if any(map(is_traced, leaves(given))) else function(*given, **options)


def of_math(function: Callable[..., Any], /, *args: Any, **options: Any) -> object:
    """A function of ``math`` or ``cmath``."""
    if function in (math.prod, math.dist) and not options and any(map(is_traced, leaves(args))):
        if function is math.prod:
            return reduce(operator.mul, args[0], 1)
        return _real_function("hypot", *(a - b for a, b in zip(*args, strict=True)))
    if not all(map(is_number, args)):
        return _on_host(function, args, options) if function is math.fsum else function(*args, **options)
    if any(map(is_traced, args)):
        is_real = function is getattr(math, function.__name__, None) and all(operand(x).dtype.kind != "c" for x in args)
        found = _traced_math(function.__name__, *args, **options) if is_real else None
        return _on_host(function, args, options) if found is None else found
    if options or Number not in map(type, args):
        return function(*args, **options)
    found = derive(function, *(x if type(x) is Number else unwrapped(x) for x in args))
    if isinstance(found._value, tuple):
        return tuple(derive(tuple.__getitem__, found, i) for i in range(len(found._value)))
    return found
