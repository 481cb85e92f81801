"""An identity that prints its operand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorfuse.graph.op import Op
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.evaluate import replaying


def _print_attributes(op: Print, value: Any) -> None:
    for name in op.attrs:
        attribute = getattr(value, name)
        print(op.message, name, "=", attribute() if callable(attribute) else attribute)


class Print(Op):
    """Prints ``attrs`` of the value each time that it is computed, or calls ``global_fn(op, value)``."""

    __props__ = ("message", "attrs", "global_fn")

    def __init__(
        self, message: str = "", attrs: Sequence[str] = ("__str__",), global_fn: Callable[..., Any] = _print_attributes
    ) -> None:
        self.message, self.attrs, self.global_fn = message, tuple(attrs), global_fn

    def __str__(self) -> str:
        return f"Print{{{self.message}}}"

    def make_node(self, x: Any) -> Apply:
        x = x if isinstance(x, Variable) else as_tensor(x)
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = inputs[0]
        if not replaying.get():
            self.global_fn(self, inputs[0])

    def grad(self, inputs: list[Variable], gradients: list[Variable]) -> list[Variable]:
        return gradients

    R_op = grad
