"""For engines that were written for an older NumPy: the names that it has since removed."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np


@contextmanager
def answering(package: str, names: Mapping[str, Any]) -> Iterator[None]:
    """While ``package`` is imported, ``numpy.<name>`` has these values for its code, and for no other."""
    original = vars(np)["__getattr__"]

    def answer(name: str) -> Any:
        if name in names and sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] == package:
            return names[name]
        return original(name)

    vars(np)["__getattr__"] = answer
    try:
        yield
    finally:
        vars(np)["__getattr__"] = original


def numpy_with(names: Mapping[str, Any]) -> ModuleType:
    """A stand-in for ``numpy`` in the globals of a module that needs removed names after its import too."""
    module = ModuleType("numpy")
    vars(module).update(vars(np), **names)
    return module
