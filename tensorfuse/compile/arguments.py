"""Check and convert a call's arguments."""

from __future__ import annotations

from typing import Any

from tensorfuse.backend.contract import Backend
from tensorfuse.backend.source import Source
from tensorfuse.compile.io import In
from tensorfuse.graph.types import TensorType


class NativeArgument(Exception):
    """An argument is one of the engine's own arrays, which the usual call path does not take."""


class Argument:
    """One input of a function. ``where`` describes the function, for errors."""

    def __init__(self, spec: In, position: int, where: str) -> None:
        self.spec, self.position, self.where = spec, position, where
        self.type = spec.variable.type
        self.fixed_shape = getattr(vars(spec.variable).get("tag"), "fixed_shape", None)

    def test(self, code: Source, name: str) -> str:
        """An expression that is false if the value is fit as it is."""
        if not isinstance(self.type, TensorType) or self.fixed_shape:
            return "True"
        tests = [f"type({name}) is not ndarray", f"{name}.dtype is not {code.ref(self.type.numpy_dtype)}"]
        tests += [f"{name}.ndim != {self.type.ndim}"]
        tests += [f"{name}.shape[{axis}] != 1" for axis, flag in enumerate(self.type.broadcastable) if flag]
        return " or ".join(tests)

    def is_native(self, engine: Backend, value: Any) -> bool:
        fits = isinstance(self.type, TensorType) and not self.fixed_shape
        return fits and engine.is_native(value) and self.type.describes(value)

    def convert_for(self, engine: Backend, value: Any) -> Any:
        if hasattr(value, "shape") and self.is_native(engine, value):
            raise NativeArgument
        return self.convert(value)

    def convert(self, value: Any) -> Any:
        spec = self.spec
        try:
            value = self.type.filter(value, strict=spec.strict, allow_downcast=spec.allow_downcast)
            if self.fixed_shape and any(n not in (None, m) for n, m in zip(self.fixed_shape, value.shape, strict=True)):
                raise ValueError(f"Expected the shape {self.fixed_shape}; got {value.shape}.")
        except (TypeError, ValueError) as error:
            label = f"Bad input argument '{spec.name or spec.variable}' at index {self.position} of {self.where}."
            raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{label} {error}") from None
        return value
