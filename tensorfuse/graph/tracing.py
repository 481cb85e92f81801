"""Whether ``jit`` is tracing in this thread, and what the layers below it then hand over."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from tensorfuse.graph.variable import SharedVariable, Variable


class Tracer(Protocol):
    @property
    def shapes(self) -> Mapping[Variable, Sequence[object]]:
        """Of the traced arrays' values. A length that is known is an int."""

    def call(self, function: object, args: Sequence[object], kwargs: Mapping[str, object]) -> object: ...
    def on_host(
        self, function: Callable[..., object], args: Sequence[object], options: Mapping[str, object]
    ) -> object: ...
    def get_value(self, variable: SharedVariable) -> object: ...
    def set_value(self, variable: SharedVariable, value: object) -> None: ...


active: ContextVar[Tracer | None] = ContextVar("tracer", default=None)
