"""The reference interpreter. It is slow and plain, and it is the one place that words a run-time error.

Compiled code only has to notice that something is wrong: the call then runs this to say what, and where.
"""

from __future__ import annotations

import linecache
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.op import perform
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.types import TensorType
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.primitive import Dims, Primitive, Size

#: Called with each node, its operands' values and its results; in the bodies of loops too.
Observer = Callable[[Apply, list[Any], list[Any]], None]
_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)
#: True while a call is being run again, so that an op with a side effect (Print) can leave it out.
replaying = ContextVar("replaying", default=False)


class CheckFailed(Exception):
    """One of a plan's checks is false."""


class ConcreteShapes:
    """Runs shape rules on Python ints."""

    in_loop = 0

    def __init__(self, shape_of: Callable[[Variable], Dims], value_of: Callable[[Variable], Any]) -> None:
        self.of = shape_of
        self._value_of = value_of

    def value(self, size: Variable) -> int:
        value = int(self._value_of(size))
        self.require(value >= 0, f"A size cannot be negative; got {value}")
        return value

    def same(self, a: Size, b: Size, what: str) -> Size:
        if a != b:
            raise ValueError(f"{what} must be equal; got {a} and {b}.")
        return a

    def require(self, condition: Any, what: str) -> None:
        if not condition:
            raise ValueError(f"{what}.")


@contextmanager
def observing(observer: Observer | None) -> Iterator[None]:
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def evaluate(graph: Graph, arguments: Sequence[Any]) -> list[Any]:
    """The graph's outputs. Only what they need is computed, so ``ifelse`` is lazy."""
    values = dict(zip(graph.inputs, arguments, strict=True))
    observer = _observer.get()
    stack = graph.roots[::-1]
    while stack:
        variable = stack[-1]
        if variable in values:
            stack.pop()
        elif isinstance(variable, Constant):
            values[variable] = variable.data
        else:
            node = variable.owner
            needed = node.inputs
            if lazy := isinstance(node.op, Primitive) and node.op.name == "ifelse":
                needed = needed[:1]
                if needed[0] in values:
                    needed = [node.inputs[1 + variable.index + (0 if values[needed[0]] else len(node.outputs))]]
                    if needed[0] in values:
                        values[variable] = values[needed[0]]
            stack.extend(missing := [item for item in needed[::-1] if item not in values])
            if not missing and not lazy:
                operands = [values[item] for item in node.inputs]
                results = run_node(node, operands)
                values.update(zip(node.outputs, results, strict=True))
                if observer:
                    observer(node, operands, results)
    if not all(values[check] for check in graph.checks):
        raise CheckFailed
    return [values[output] for output in graph.outputs]


def run_node(node: Apply, operands: Sequence[Any], checks_shapes: bool = True) -> list[Any]:
    """One node's results on the host, with its shapes checked and any error explained."""
    try:
        if not isinstance(node.op, Primitive):
            return _run_user_op(node, operands)
        if checks_shapes:
            given = dict(zip(node.inputs, operands, strict=True))
            node.op.shape(ConcreteShapes(lambda x: np.shape(given[x]), given.__getitem__), *node.inputs)
        return perform(node, operands)
    except Exception as error:
        raise_if_from_handler(error)
        annotate(error, node, operands)
        raise


def _run_user_op(node: Apply, operands: Sequence[Any]) -> list[Any]:
    overwritten = {i for group in getattr(node.op, "destroy_map", {}).values() for i in group}
    results = perform(node, [np.array(x) if i in overwritten else x for i, x in enumerate(operands)])
    for i, output in enumerate(node.outputs):
        if results[i] is None and isinstance(output.type, TensorType):
            raise TypeError(f"{node.op}.perform did not store output {i}. Assign to output_storage[{i}][0].")
        if isinstance(output.type, TensorType):
            results[i] = output.type.filter(results[i], allow_downcast=True)
    return results


def annotate(error: Exception, node: Apply, operands: Sequence[Any]) -> None:
    """Add the node, its operands and the user's line to an exception's message, keeping its class."""
    if is_annotated(error):
        return
    lines = [f"  while computing {node.outputs[0].name or node.op}, from:"]
    for variable, value in zip(node.inputs, operands, strict=True):
        shape = getattr(value, "shape", None)
        about = f"{value!s:.40}" if not shape else f"shape {shape}"
        lines.append(f"    {describe(variable)}: {getattr(variable.type, 'dtype', variable.type)}, {about}")
    if node.origin:
        file, line = node.origin
        lines.append(f'  built at File "{file}", line {line}\n    {linecache.getline(file, line).strip()}')
    if len(error.args) <= 1 and all(isinstance(part, str) for part in error.args):
        error.args = ("\n".join([*error.args, *lines]),)
    else:
        error.args = (*error.args, "\n".join(lines))
    error.__dict__["_tensorfuse_node"] = str(node.op)


def is_annotated(error: BaseException) -> bool:
    return "_tensorfuse_node" in error.__dict__


def describe(variable: Variable) -> str:
    """A variable by its name, or by the nearest named variables that it comes from."""
    if variable.name or variable.owner is None:
        return f"'{variable}'" if variable.name else str(variable)
    names: dict[str, None] = {}
    queue = list(variable.owner.inputs)
    for position, item in enumerate(queue):
        if len(names) == 4 or position == 200:
            break
        if item.name:
            names[f"'{item.name}'"] = None
        elif item.owner is not None:
            queue += item.owner.inputs
    return f"{variable.owner.op}" + (f" of {', '.join(names)}" if names else "")
