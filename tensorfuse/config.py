"""Settings. This module is both importable from and assignable: ``config.floatX = "float32"``."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

BACKENDS = ("numpy", "tensorflow", "theano", "pytensor", "mxnet", "jax", "torch")
_ALIASES = {"tf": "tensorflow", "pytorch": "torch"}


def backend_name(mode: str) -> str:
    """The canonical name of a mode, however it is spelt."""
    if not isinstance(mode, str):
        raise TypeError(f"A backend is named by a string such as 'jax'; got {mode!r}.")
    name = mode.strip().lower() or "numpy"
    name = _ALIASES.get(name, name)
    if name in BACKENDS or name == "auto":
        return name
    from importlib.metadata import entry_points

    plugins = [point.name for point in entry_points(group="tensorfuse.backends")]
    if name in plugins:
        return name
    valid = ", ".join([*BACKENDS, *_ALIASES, "auto", *plugins])
    if name == "cgt":
        raise ValueError(
            "The mode 'cgt' is not available: CGT ran only on Python 2 and was never released on PyPI. "
            f"Set TENSORFUSE_MODE to one of: {valid}."
        )
    raise ValueError(f"Unknown mode {mode!r}. Set TENSORFUSE_MODE (or backend=) to one of: {valid}.")


def _one_of(option: str, *valid: str) -> Callable[[Any], str]:
    def check(value: Any) -> str:
        if value not in valid:
            raise ValueError(f"config.{option} must be one of {', '.join(valid)}; got {value!r}.")
        return str(value)

    return check


backend: str = backend_name(os.environ.get("TENSORFUSE_MODE", ""))
device: str = os.environ.get("TENSORFUSE_DEVICE", "").strip().lower() or "cpu"
floatX: str = "float64"
mode: Any = "Mode"
compute_test_value: str = "off"
on_unused_input: str = "raise"

_CHECKS: dict[str, Callable[[Any], Any]] = {
    "backend": backend_name,
    "floatX": _one_of("floatX", "float64", "float32", "float16"),
    "compute_test_value": _one_of("compute_test_value", "off", "ignore", "warn", "raise", "pdb"),
    "on_unused_input": _one_of("on_unused_input", "raise", "warn", "ignore"),
}


def is_numpy() -> bool:
    return backend == "numpy"


def is_tensorflow() -> bool:
    return backend == "tensorflow"


is_tf = is_tensorflow


def is_theano() -> bool:
    return backend in ("theano", "pytensor")


def is_mxnet() -> bool:
    return backend == "mxnet"


def is_jax() -> bool:
    return backend == "jax"


def is_torch() -> bool:
    return backend == "torch"


def is_cgt() -> bool:
    return False


class _Config(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and name not in self.__dict__:
            raise AttributeError(f"tensorfuse.config has no option {name!r}.")
        super().__setattr__(name, _CHECKS[name](value) if name in _CHECKS else value)


sys.modules[__name__].__class__ = _Config
