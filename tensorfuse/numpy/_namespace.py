"""What a name of NumPy or SciPy stands for while a function is traced."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial, wraps
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from tensorfuse.graph.types import ALL_DTYPES
from tensorfuse.numpy import _methods, _random
from tensorfuse.numpy._core.operands import is_traced
from tensorfuse.numpy._core.table import FUNCTIONS, numpys, xp
from tensorfuse.numpy._dispatch import untraced
from tensorfuse.numpy._joining import INDEXED
from tensorfuse.numpy._ufunc_methods import TracedUfunc
from tensorfuse.numpy._ufuncs import UFUNCS

_methods.attach()


class _ScalarType(type):
    """Of ``np.float32`` and its kin while tracing: they compare as NumPy's, and convert traced values too."""

    dtype: np.dtype[Any]

    def __call__(cls, *args: Any) -> Any:
        if args and (
            is_traced(args[0]) or getattr(type(args[0]), "_is_traced", False) or isinstance(args[0], (list, tuple))
        ):
            y = xp.array(args[0], cls.dtype)
            return y if y.ndim else y[()]
        return cls.dtype.type(*args)

    def __eq__(cls, other: object) -> bool:
        return cls.dtype.type is other or cls is other or isinstance(other, np.dtype) and cls.dtype == other

    def __hash__(cls) -> int:
        return hash(cls.dtype.type)

    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, cls.dtype.type)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, cls.dtype.type)


@cache
def _scalar_type(kind: type) -> type:
    return _ScalarType(
        kind.__name__, (kind,) if kind is not np.bool_ else (), {"dtype": np.dtype(kind), "__module__": "numpy"}
    )


def _plain_types(x: Any) -> Any:
    return x.dtype.type if isinstance(x, _ScalarType) else tuple(map(_plain_types, x)) if type(x) is tuple else x


def _about_dtypes(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **options: function(
        *(x.dtype if getattr(x, "_is_traced", False) else _plain_types(x) for x in args),
        **{key: _plain_types(x) for key, x in options.items()},
    )


@cache
def traced(path: str) -> Any:
    """``path`` is below ``numpy``, or starts with ``scipy``."""
    if path.startswith("scipy.special."):
        import_module("tensorfuse.numpy._special")
    real, name = numpys(path), path.rpartition(".")[2]
    if path in UFUNCS or isinstance(real, np.ufunc) and not real.signature:
        return TracedUfunc(UFUNCS.get(path, real))
    if path in FUNCTIONS or path in INDEXED:
        return FUNCTIONS.get(path) or INDEXED[path]
    if path.startswith("random.") and (name == "seed" or hasattr(np.random.RandomState, name)):
        return getattr(_random.Lent(np.random.mtrand._rand), name)
    if path == "bool" or isinstance(real, type) and real.__module__ == "numpy" and real in map(type, _SAMPLES):
        return _scalar_type(np.bool_ if path == "bool" else real)
    if path in ("finfo", "iinfo", "isdtype", "issubdtype"):
        return _about_dtypes(real)
    if path in ("isscalar", "iterable") or isinstance(real, (type, ModuleType)) or not callable(real):
        return real
    return wraps(real)(partial(untraced, real))


_SAMPLES = [np.dtype(name).type() for name in ALL_DTYPES]
