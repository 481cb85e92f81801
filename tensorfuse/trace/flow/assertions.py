"""``numpy.testing``'s comparisons, with which numerical code checks itself. On traced values each is an assert."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.numbers import Number
from tensorfuse.numpy._core.operands import as_array_of_rows, asarray, differ, is_traced, leaves, unwrapped
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.trace.flow.choices import decide, nothing

Options = Mapping[str, Any]


def _or_both_nan(holds: Array, a: Array, b: Array) -> Array:
    return holds | (a != a) & (b != b)


def _close(a: Array, b: Array, options: Options) -> Array:
    return xp.isclose(a, b, options["rtol"], options["atol"], options["equal_nan"])


def _almost_equal(a: Array, b: Array, options: Options) -> Array:
    gap = abs(a - b.astype(xp.result_type(b, 1.0)))
    return _or_both_nan((a == b) | (gap < 1.5 * 10.0 ** -options["decimal"]), a, b)


TESTS: dict[str, Callable[[Array, Array, Options], Array]] = {
    "assert_allclose": _close,
    "assert_almost_equal": _almost_equal,
    "assert_array_almost_equal": _almost_equal,
    "assert_array_equal": lambda a, b, _: _or_both_nan(a == b, a, b),
}


def asserted(real: Callable[..., None], /, *args: object, **named: object) -> None:
    bound = inspect.signature(real).bind(*args, **named)
    bound.apply_defaults()
    options, pair = bound.arguments, list(map(as_array_of_rows, bound.args[:2]))
    if not any(is_traced(x) or type(x) is Number for x in leaves(pair)):
        return real(*unwrapped(args), **{key: unwrapped(x) for key, x in named.items()})
    a, b = map(asarray, pair)
    strict = options.get("strict")
    are_unlike = a.ndim != b.ndim or any(map(differ, a.shape, b.shape)) or strict and a.dtype != b.dtype
    is_shaped = strict or a.ndim and b.ndim
    if is_shaped and not are_unlike and any(type(n) is Array and n is not m for n, m in _lengths(a, b)):
        raise TracingError(f"{real.__name__} cannot compare lengths that depend on data. Use assert.")
    fail = partial(_fail, real.__name__, a, b, options["err_msg"])
    if is_shaped and are_unlike:
        fail()
    decide(TESTS[real.__name__](a, b, options).all(), _fail.__code__, nothing, fail)


def _lengths(a: Array, b: Array) -> list[tuple[object, object]]:
    return [*zip(a.shape, b.shape, strict=True), *zip(b.shape, a.shape, strict=True)]


def _fail(name: str, a: Array, b: Array, message: object) -> None:
    raise AssertionError(f"{name} fails for {a} and {b}. {message}".rstrip())
