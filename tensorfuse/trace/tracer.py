"""A trace that also takes compiled functions and shared variables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from tensorfuse.compile.arguments import Argument
from tensorfuse.compile.compiled_function import Function
from tensorfuse.graph.op import without_test_values
from tensorfuse.graph.tracing import active
from tensorfuse.graph.types import TensorType
from tensorfuse.graph.variable import SharedVariable, Variable
from tensorfuse.numpy._core.array import new
from tensorfuse.numpy._core.lifting import arrays_of, as_variable, shared_value, update_shared
from tensorfuse.numpy._core.operands import in_dtype, operand, result_type, unwrapped
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._core.tracing import Trace, TracingError, current
from tensorfuse.ops.axes import with_pattern
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.plan.stabilise import stable_forms
from tensorfuse.trace.captured import Adapter


class Tracer(Trace):
    def __init__(self, adapts: bool) -> None:
        super().__init__()
        self.adapter = Adapter() if adapts else None
        #: The user's functions that have been called.
        self.functions: list[object] = []

    @contextmanager
    def tracing(self) -> Iterator[None]:
        token = active.set(self)
        try:
            with without_test_values():
                yield
        finally:
            active.reset(token)
            self.top.open = False

    def call(self, function: object, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        """A compiled function's graph becomes part of this one, and so do its updates."""
        f = cast(Function, function)
        if any(spec.update is not None for spec in f._specs):
            raise TracingError(f"{f._where} keeps a state in an input, which cannot be traced. Use a shared variable.")
        task, given = f._task, f._bind(tuple(args), dict(kwargs))
        operands = [_argument(argument, x) for argument, x in zip(f._arguments(), given, strict=True)]
        operands += [as_variable(shared_value(state), state) for state in f._states]
        outputs = stable_forms(task.graph.inline(operands)[0], operands)
        arrays = iter(arrays_of([y for y in outputs if is_tensor(y)]))
        values = [xp.copy(next(arrays)) if is_tensor(y) else y for y in outputs]
        for i, value in zip(task.updated, values[task.n_results :], strict=True):
            update_shared(f._states[i], value)
        results = values[: task.n_results]
        if isinstance(f._structure, list):
            return dict(zip(f._structure, results, strict=True))
        return results[0] if f._structure else results

    def get_value(self, variable: SharedVariable) -> object:
        if isinstance(value := shared_value(variable), Variable):
            raise TracingError(f"The shared variable '{variable}' holds no array, so its value cannot be traced.")
        return xp.copy(value)

    def set_value(self, variable: SharedVariable, value: object) -> None:
        storage = variable.container
        x = _fitted(f"the shared variable '{variable}'", variable.type, value, bool(storage.allow_downcast))
        update_shared(variable, new(x, operand(value).shape, scalar=False))


def _argument(argument: Argument, value: Any) -> Variable:
    if (a := operand(value))._concrete:
        return argument.type.unsized.make_constant(
            np.array(argument.convert(unwrapped(a if hasattr(value, "shape") else value)))
        )
    spec = argument.spec
    return _fitted(
        f"the input '{spec.name or spec.variable}' of {argument.where}", argument.type, a, bool(spec.allow_downcast)
    )


def _fitted(what: str, kind: Any, value: object, allow_downcast: bool) -> Variable:
    a = operand(value)
    if (
        not isinstance(kind, TensorType)
        or a.ndim != kind.ndim
        or any(n is not None and type(m) is int and n != m for n, m in zip(kind.shape, a.shape, strict=True))
    ):
        raise TypeError(f"Expected {kind} for {what}; got an array of shape {a.shape}. Reshape it.")
    if not allow_downcast and result_type(a, kind.dtype) != kind.dtype:
        raise TypeError(
            f"Expected {kind.dtype} for {what}; got {a.dtype}, which may lose precision. Use .astype('{kind.dtype}')."
        )
    return with_pattern(in_dtype(a, kind.numpy_dtype), kind.broadcastable)


def users(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's function, as this trace is to call it."""
    tracer = cast(Tracer, current())
    tracer.functions.append(function)
    return function if tracer.adapter is None else tracer.adapter.adapted(function)
