"""An export's dynamic axes. It has no Python to run, so its graph computes the symbolic numbers and their guards."""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from tensorfuse.graph.traversal import ancestors, rebuild
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core.array import new, weak
from tensorfuse.numpy._core.integers import is_usual
from tensorfuse.numpy._core.lengths import Step, fix
from tensorfuse.numpy._core.numbers import Number, is_symbolic, pin
from tensorfuse.numpy._core.operands import converted, in_dtype, operand, size_of
from tensorfuse.ops.axes import Dim, as_size, with_pattern
from tensorfuse.ops.elemwise import E
from tensorfuse.trace import scalars
from tensorfuse.trace.mathematics import of_math
from tensorfuse.trace.recording import Call
from tensorfuse.trace.tracer import Tracer

#: By an argument's name or position: an axis, several, or a name for each.
DynamicAxes: TypeAlias = Mapping[str | int, int | Sequence[int] | Mapping[int, str]]


def named_axes(call: Call, dynamic_axes: DynamicAxes) -> list[dict[int, Hashable]]:
    """For each argument, the name of each dynamic axis, or None."""
    labels = [label for label, _ in call.labelled()]
    if not isinstance(dynamic_axes, Mapping):
        raise TypeError(
            f"dynamic_axes must be a dict, as {{'x': [0]}} or {{'x': {{0: 'batch'}}}}; got {dynamic_axes!r}."
        )
    found: list[dict[int, Hashable]] = [{} for _ in labels]
    for key, axes in dynamic_axes.items():
        if key not in labels and key not in range(len(call.args)):
            raise ValueError(f"dynamic_axes names {key!r}, and the arguments are {', '.join(labels)}.")
        names = axes if isinstance(axes, Mapping) else dict.fromkeys(axes if isinstance(axes, Iterable) else [axes])
        if not all(isinstance(i, (int, np.integer)) and isinstance(name, str | None) for i, name in names.items()):
            raise TypeError(f"dynamic_axes[{key!r}] must be as 0, [0, 1] or {{0: 'batch'}}; got {axes!r}.")
        found[labels.index(key) if isinstance(key, str) else key] |= names
    return found


class Lowering:
    """From numbers to traced values. What has no traced form needs its lengths fixed."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._made = tracer, dict[int, object]()

    def _traced(self, x: object) -> object:
        if not is_symbolic(x):
            return x._value if type(x) is Number else x
        if id(x) not in self._made:
            self._made[id(x)] = weak(as_size(size_of(x))) if x._function is None else self._applied(x)
        return self._made[id(x)]

    def _applied(self, x: Number) -> object:
        function: Any = x._function
        operands = list(map(self._traced, x._operands))
        if isinstance(function, Step):
            inputs = zip(function.node.inputs, map(operand, operands), strict=True)
            y = function.node.op(*(with_pattern(in_dtype(a, z.type.numpy_dtype), z.broadcastable) for z, a in inputs))
            return new(y, tuple(weak(Dim(axis)(y)) for axis in range(y.ndim)))
        if function is converted or function is operator.index:
            return operands[0]
        name = getattr(function, "__name__", "")
        if function in vars(math).values():
            return of_math(function, *operands)
        if function in (pow, round) or function is getattr(operator, name, None):
            return function(*operands)
        if (special := scalars.CONVERSIONS.get(id(function)) or scalars.BUILTINS.get(function)) is None:
            fix([x])
        return special(*operands)  # type: ignore[misc]

    def without_feeds(self, outputs: Sequence[Variable]) -> list[Variable]:
        feeds = self._tracer.feeds
        used = [x for x in ancestors(outputs) if x in feeds]
        return rebuild(outputs, {x: in_dtype(operand(self._traced(feeds[x])), x.type.numpy_dtype) for x in used})

    def condition(self, inputs: Sequence[Variable]) -> Variable:
        """Whether the inputs' lengths are among those for which the trace holds."""
        tracer, tests = self._tracer, list[Variable]()
        for x in inputs:
            for axis, n in enumerate(tracer.shapes[x]):
                if is_symbolic(n):
                    tests += [E.eq(Dim(axis)(x), size_of(n)), E.ge(Dim(axis)(x), tracer.least)]
        for number, pinned in list(tracer.numbers):
            if pinned and is_symbolic(number) and number._function not in (type, is_usual):
                tests.append(operand(self._traced(number) == pin(number))._value)
        return self.without_feeds([reduce(operator.and_, tests)])[0]
