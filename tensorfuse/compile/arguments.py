"""Check and convert a call's arguments."""

from __future__ import annotations

from typing import Any

from tensorfuse.backend.contract import Backend
from tensorfuse.backend.source import Source
from tensorfuse.compile.io import In
from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.storage import Storage
from tensorfuse.graph.types import LengthError, TensorType
from tensorfuse.graph.variable import SharedVariable


class NativeArgument(Exception):
    """An argument is one of the engine's own arrays, which the usual call path does not take."""


class Argument:
    """One input of a function. ``where`` describes the function, for errors."""

    def __init__(self, spec: In, position: int, where: str) -> None:
        self.spec, self.position, self.where = spec, position, where
        self.type = spec.variable.type

    def test(self, code: Source, name: str) -> str:
        """An expression that is false if the value is fit as it is."""
        if not isinstance(self.type, TensorType):
            return "True"
        tests = [f"type({name}) is not ndarray", f"{name}.dtype is not {code.ref(self.type.numpy_dtype)}"]
        tests += [f"{name}.ndim != {self.type.ndim}"]
        tests += [f"{name}.shape[{axis}] != {n}" for axis, n in enumerate(self.type.shape) if n is not None]
        return " or ".join(tests)

    def is_native(self, engine: Backend, value: Any) -> bool:
        return isinstance(self.type, TensorType) and engine.is_native(value) and self.type.describes(value)

    def convert_for(self, engine: Backend, value: Any) -> Any:
        if hasattr(value, "shape") and self.is_native(engine, value):
            raise NativeArgument
        return self.convert(value)

    def convert(self, value: Any) -> Any:
        spec = self.spec
        try:
            value = self.type.filter(value, strict=spec.strict, allow_downcast=spec.allow_downcast)
        except (TypeError, ValueError) as error:
            raise_if_from_handler(error)
            label = f"Bad input argument '{spec.name or spec.variable}' at index {self.position} of {self.where}."
            kind = next(kind for kind in (LengthError, TypeError, ValueError) if isinstance(error, kind))
            raise kind(f"{label} {error}") from None
        return value


class Default:
    """The place of an input's default value. Functions share it by ``In(x, value=f.container[x])``."""

    def __init__(self, argument: Argument) -> None:
        self._argument, self._held = argument, argument.spec.value

    @property
    def value(self) -> object:
        held = self._held
        return held if held is None or isinstance(held, SharedVariable) else self._argument.convert(held)

    @value.setter
    def value(self, value: object) -> None:
        self._held = self._argument.convert(value)

    data = value


def default_of(argument: Argument) -> Default | Storage:
    given = argument.spec.value
    return given if isinstance(given, (Default, Storage)) else Default(argument)
