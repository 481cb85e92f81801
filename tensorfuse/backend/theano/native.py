"""The contract's helpers, for tensorfuse's variables and for those of Theano and PyTensor."""

from __future__ import annotations

from typing import Any

from tensorfuse.backend import variables
from tensorfuse.graph.traversal import as_list


def _is_native(x: Any, kind: str = "Variable") -> bool:
    """Going by its classes' names imports no engine, and is not misled when ``import theano`` gives tensorfuse."""
    return any(
        cls.__name__ == kind and cls.__module__.partition(".")[0] in ("theano", "pytensor") for cls in type(x).__mro__
    ) and not variables.is_variable(x)


def is_variable(x: Any) -> bool:
    return variables.is_variable(x) or _is_native(x)


def get_inputs(outputs: Any) -> list[Any]:
    """The leaves that ``outputs`` are computed from, constants included, in Theano's order."""
    outputs = as_list(outputs)
    if not any(map(_is_native, outputs)):
        return variables.get_inputs(outputs)
    for output in outputs:
        if not _is_native(output):
            raise TypeError(
                f"get_inputs walks one graph; got the engine's own variables together with a {type(output).__name__}. "
                "Pass them in separate calls."
            )
    # PyTensor's own walk has another order. Variables are told apart by identity, as some constants compare by value.
    found: dict[int, Any] = {}
    stack = list(outputs)
    while stack:
        x = stack.pop()
        if id(x) not in found:
            found[id(x)] = x
            stack.extend(reversed(x.owner.inputs) if x.owner else ())
    return [x for x in found.values() if x.owner is None]


def _shared(x: Any) -> Any:
    if not _is_native(x, "SharedVariable"):
        raise TypeError(f"Expected a shared variable; got '{x}', which holds no value. Make one with shared(value).")
    return x


def get_value(x: Any) -> Any:
    return _shared(x).get_value() if _is_native(x) else variables.get_value(x)


def set_value(x: Any, value: Any) -> None:
    if not _is_native(x):
        variables.set_value(x, value)
        return
    try:
        _shared(x).set_value(value)
    except TypeError as error:
        raise TypeError(f"Cannot set '{x}', of type {x.type}: {error.args[0]}") from None


def shape(x: Any) -> Any:
    """The symbolic shape of a symbolic value, a tuple for a concrete one."""
    return x.shape if _is_native(x) else variables.shape(x)
