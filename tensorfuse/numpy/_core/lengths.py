"""Symbolic lengths. Each is a ``Number``, so Python can always have its value, and what it asks becomes a guard.

A symbolic length in a shape is never 0 or 1, so it broadcasts as a fixed one does. Code that is not written for one
calls ``fix``, and the function is traced again with that length fixed.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tensorfuse.graph.traversal import toposort
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.numbers import derive, is_symbolic
from tensorfuse.numpy._core.tracing import NeedsValue, current
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.ops.evaluate import perform
from tensorfuse.ops.primitive import Primitive, is_tensor

#: For each kind of elementwise primitive, what Python does in its stead on int64 and bool scalars.
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **{kind: getattr(operator, kind) for kind in ("sub", "neg", "mod", "eq", "lt", "le", "gt", "ge")},
    "add": lambda *terms: reduce(operator.add, terms),
    "mul": lambda *factors: reduce(operator.mul, factors),
    "int_div": operator.floordiv,
    "neq": operator.ne,
    "minimum": min,
    "maximum": max,
    "switch": lambda test, a, b: a if test else b,
}


def fix(items: Iterable[object]) -> None:
    """Of lengths, and of the shapes of arrays."""
    lengths = [n for x in items for n in (x.shape if type(x) is Array else [x]) if is_symbolic(n)]
    if lengths:
        raise NeedsValue(frozenset().union(*(n._symbols for n in lengths)))


@dataclass(frozen=True)
class Step:
    """A node of the graph, as a function of Python's."""

    node: Apply

    def __call__(self, *values: object) -> object:
        with np.errstate(all="ignore"):
            (y,) = perform(self.node, [np.asarray(v, x.dtype) for v, x in zip(values, self.node.inputs, strict=True)])
        return y if np.ndim(y) else np.asarray(y).item()


def follows_from_lengths(x: Variable) -> bool:
    """Whether it is made of symbolic lengths, numbers and constants alone. In a fixed trace it would be known."""
    trace = current()
    pending, seen, found = [x] if trace.symbols else [], set[Variable](), False
    while pending:
        if (y := pending.pop()) in seen or isinstance(y, Constant):
            continue
        seen.add(y)
        if (number := trace.number_in(y)) is not None and is_tensor(y):
            found |= is_symbolic(number)
        elif y.owner is not None and isinstance(y.owner.op, Primitive) and y.owner.nout == 1 and is_tensor(y):
            pending += y.owner.inputs
        else:
            return False
    return found


def computed(x: Variable, given: dict[Variable, Any] | None = None) -> Any:
    """What follows from lengths, as a number that Python computes at each call. ``given`` has more that are known."""
    trace, values = current(), {} if given is None else given

    def value(y: Variable) -> Any:
        if isinstance(y, Constant):
            return y.data if y.ndim else y.data.item()
        return values[y] if y in values else trace.number_in(y)

    for node in toposort([x], values.keys() | trace.lengths.keys()):
        operands = list(map(value, node.inputs))
        if any(y is None for y in operands):
            fix(trace.lengths.values())
        kind = node.op.kind if isinstance(node.op, Elemwise) and not node.out.ndim else ""
        are_integers = all(y.dtype in ("int64", "bool") for y in node.inputs) and node.inputs[-1].dtype == "int64"
        if kind in _ON_INTEGERS and are_integers:
            values[node.out] = _ON_INTEGERS[kind](*operands)
        else:
            values[node.out] = derive(Step(node), *operands)
    return value(x)
