"""Pickling for what a decorator puts in a function's place."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from types import FunctionType


class Decorated:
    """One that a module has under its function's name is pickled by that name, as a function is."""

    __wrapped__: Callable[..., object]

    def _recipe(self, function: Callable[..., object]) -> tuple[object, ...]:
        """As ``__reduce__``, for another like it around this function."""
        raise NotImplementedError

    def __reduce__(self) -> str | tuple[object, ...]:
        name, function = getattr(self, "__qualname__", "<unnamed>"), self.__wrapped__
        try:
            is_named = operator.attrgetter(name)(sys.modules[self.__module__]) is self
        except (AttributeError, KeyError):
            is_named = False
        if not is_named:
            return self._recipe(function)
        if self.__module__ != "__main__" or type(function) is not FunctionType:
            return name
        # A worker cannot import a script or a notebook. So a copy of the function gets a name by which pickle finds it,
        # and cloudpickle sends it whole.
        if "_copy" not in vars(self):
            self._copy = FunctionType(
                function.__code__, function.__globals__, function.__name__, function.__defaults__, function.__closure__
            )
            self._copy.__kwdefaults__, self._copy.__qualname__ = function.__kwdefaults__, f"{name}._copy"
        return self._recipe(self._copy)
