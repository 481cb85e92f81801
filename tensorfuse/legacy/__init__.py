"""Theano's old paths, its pickles, and the import hook that lets old programs run unchanged."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

__all__ = ["install_as_theano", "load", "load_arrays"]


def install_as_theano(restore: bool = True) -> None:
    """From now on ``import theano`` gives tensorfuse, in this process and in those that it starts.

    With ``restore``, what old programs need from older Python, NumPy and SciPy is put back, as under the runner.
    """
    hooks = import_module("tensorfuse.runner")
    hooks.install(restore)
    os.environ.update(hooks.environment(restore, py2=os.environ.get(hooks.PY2) == "1"))


def load(file: Any, strict: bool = True) -> Any:
    """Read a pickle that the real Theano wrote, from a path or a binary file. A pickle can run code: trust it first.

    Unless ``strict``, a compiled function in it becomes a placeholder, not an error.
    """
    return import_module("tensorfuse.legacy.pickles.files").load(file, strict)


def load_arrays(file: Any) -> dict[str, Any]:
    """The values of a pickle's shared variables, and its other arrays, by name. None of its classes need exist."""
    return import_module("tensorfuse.legacy.pickles.files").load_arrays(file)
