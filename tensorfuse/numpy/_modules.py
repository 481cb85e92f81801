"""Makes a module of ours stand for one of NumPy's or SciPy's. Outside a trace, its names are the real ones."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module

from tensorfuse.graph.tracing import active
from tensorfuse.numpy._namespace import traced

#: They make arrays from nothing traced, so NumPy's protocols would not reach us after ``from ... import zeros``.
_MAKERS = """
    arange array asanyarray asarray ascontiguousarray asfortranarray copy empty empty_like eye fromfunction fromiter
    full full_like identity linspace meshgrid ones ones_like tri zeros zeros_like lib.stride_tricks.as_strided
""".split()


@cache
def _either(path: str, real: Callable[..., object]) -> Callable[..., object]:
    @wraps(real)
    def function(*args: object, **options: object) -> object:
        return (real if active.get() is None else traced(path))(*args, **options)

    function.__module__ = f"tensorfuse.{'' if path.startswith('scipy') else 'numpy.'}{path}".rpartition(".")[0]
    return function


def mirror(name: str) -> None:
    """``name`` is ``tensorfuse.`` and then the real module's."""
    real_name = name.removeprefix("tensorfuse.")
    real, prefix = import_module(real_name), f"{real_name}.".removeprefix("numpy.")

    def __getattr__(attribute: str) -> object:
        path = prefix + attribute
        if attribute.startswith("_") and not attribute.startswith(("__array", "__version")):
            if attribute == "__all__":
                return [key for key in getattr(real, "__all__", dir(real)) if not key.startswith("_")]
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        if active.get() is not None and (found := traced(path)) is not None:
            return found
        found = getattr(real, attribute)
        draws = prefix == "random." and hasattr(real.RandomState, attribute) and not attribute.endswith("_state")
        scipys = prefix.startswith("scipy") and type(found).__name__ == "function"
        return _either(path, found) if path in _MAKERS or draws or scipys else found

    vars(sys.modules[name]).update(__getattr__=__getattr__, __dir__=lambda: dir(real))
