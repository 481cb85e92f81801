"""NumPy's functions, called on variables, build graphs."""

from __future__ import annotations

from typing import Any

from tensorfuse.ops.elemwise import E

_UFUNCS = dict(multiply="mul", subtract="sub", divide="true_div", true_divide="true_div", power="pow")


def ufunc(ufunc: Any, method: str, inputs: Any, options: Any) -> Any:
    return getattr(E, _UFUNCS.get(ufunc.__name__, ufunc.__name__))(*inputs)


def function(function: Any, args: Any, options: Any) -> Any:
    return function._implementation(*args, **options)
