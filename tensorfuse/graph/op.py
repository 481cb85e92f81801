"""The base of every operation: the primitives, and users' own."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tensorfuse import config
from tensorfuse.graph.errors import MethodNotDefined
from tensorfuse.graph.variable import Apply, Constant, SharedVariable, Variable

_test_values_on = ContextVar("test_values_on", default=True)


class _Called:
    """Below ``Op``, because programs call ``super(Op, self).__call__``, as Theano's classes allowed."""

    default_output: int | None = None

    def make_node(self, *inputs: Any) -> Apply:
        raise NotImplementedError

    def __call__(self, *inputs: Any, name: str | None = None, return_list: bool = False, **options: Any) -> Any:
        node = self.make_node(*inputs, **options)
        if config.compute_test_value != "off" and _test_values_on.get():
            _compute_test_value(node)
        if config.warn_float64 != "ignore" and _test_values_on.get():
            for output in node.outputs:
                if getattr(output.type, "dtype", None) == "float64":
                    config.report_float64(output)
        outputs = node.outputs if self.default_output is None else [node.outputs[self.default_output]]
        if name is not None:
            outputs[0].name = name
        return outputs[0] if len(outputs) == 1 and not return_list else list(outputs)

    @staticmethod
    def _get_test_value(v: object) -> Any:
        return get_test_value(v)


class Op(_Called):
    """Subclass with ``make_node`` (or ``itypes`` and ``otypes``), ``perform`` and, to differentiate, ``grad``.

    Ops with equal ``__props__`` attributes are equal, and their nodes are merged.
    """

    itypes: Sequence[Any] | None = None
    otypes: Sequence[Any] | None = None

    def make_node(self, *inputs: Any) -> Apply:
        if self.itypes is None or self.otypes is None:
            raise NotImplementedError(f"{type(self).__name__} must define make_node, or itypes and otypes.")
        if len(inputs) != len(self.itypes):
            raise ValueError(f"{self} expected {len(self.itypes)} inputs; got {len(inputs)}.")
        got = [item.type.unsized if isinstance(item, Variable) else type(item) for item in inputs]
        if got != [kind.unsized for kind in self.itypes]:
            raise TypeError(f"{self} expected inputs of types {list(self.itypes)}; got {got}.")
        return Apply(self, inputs, [kind() for kind in self.otypes])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        if not hasattr(self, "make_thunk"):
            raise MethodNotDefined(
                f"{type(self).__name__} has no perform method. tensorfuse runs an Op's Python code, never its C code."
            )
        cells = {x: [value] for x, value in zip(node.inputs, inputs, strict=True)}
        computed = {x: [x in cells] for x in (*node.inputs, *node.outputs)}
        self.make_thunk(node, cells | dict(zip(node.outputs, output_storage, strict=True)), computed, [])()

    @property
    def transparent(self) -> bool:
        """Whether its derivatives are those of what it expands to."""
        return False

    def expand(self, node: Apply) -> list[Variable] | None:
        """The node's outputs in terms of other ops, so that it runs on the engine; None to run ``perform``."""
        return None

    def _props(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in getattr(self, "__props__", ()))

    def __eq__(self, other: Any) -> bool:
        if not hasattr(self, "__props__"):
            return self is other
        return type(self) is type(other) and self._props() == other._props()

    def __hash__(self) -> int:
        return hash((type(self), self._props())) if hasattr(self, "__props__") else id(self)

    def __str__(self) -> str:
        props = ", ".join(f"{name}={getattr(self, name)!r}" for name in getattr(self, "__props__", ()))
        return type(self).__name__ + (f"{{{props}}}" if props else "")


def perform(node: Apply, values: Sequence[Any]) -> list[Any]:
    """Run one node on the host."""
    cells: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, list(values), cells)
    return [cell[0] for cell in cells]


@contextmanager
def without_test_values() -> Iterator[None]:
    """For nodes that we build ourselves, on placeholders that have no test value."""
    token = _test_values_on.set(False)
    try:
        yield
    finally:
        _test_values_on.reset(token)


def get_test_value(variable: Any) -> Any:
    if not isinstance(variable, Variable):
        return variable
    if isinstance(variable, Constant):
        return variable.data
    if isinstance(variable, SharedVariable):
        return variable.get_value()
    if not hasattr(variable.tag, "test_value"):
        raise AttributeError(f"{variable} has no test value. Set its tag.test_value.")
    return variable.type.filter(variable.tag.test_value)


def _compute_test_value(node: Apply) -> None:
    try:
        values = [get_test_value(item) for item in node.inputs]
    except AttributeError as error:
        message = f"Cannot compute the test value of {node}: {error}"
        if config.compute_test_value == "warn":
            warnings.warn(message, stacklevel=3)
        elif config.compute_test_value != "ignore":
            raise ValueError(message) from None
        return
    for output, value in zip(node.outputs, perform(node, values), strict=True):
        output.tag.test_value = value
