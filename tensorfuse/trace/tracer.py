"""A trace that also takes compiled functions, shared variables, and what lies outside the traced function."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, TypeVar, cast

import numpy as np

from tensorfuse import lazy
from tensorfuse.compile.arguments import Argument
from tensorfuse.compile.compiled_function import Function
from tensorfuse.graph.hints import Array
from tensorfuse.graph.op import without_test_values
from tensorfuse.graph.tracing import active
from tensorfuse.graph.types import TensorType
from tensorfuse.graph.variable import SharedVariable, Variable, user_line
from tensorfuse.numpy._core.array import new
from tensorfuse.numpy._core.lifting import arrays_of, as_variable, shared_value, update_shared
from tensorfuse.numpy._core.operands import in_dtype, operand, result_type, unwrapped
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._core.tracing import Scope, Trace, TracingError, current, located
from tensorfuse.ops.axes import with_pattern
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.plan.stabilise import stable_forms
from tensorfuse.trace import trees
from tensorfuse.trace.flow import statements
from tensorfuse.trace.flow.assuming import Assumptions
from tensorfuse.trace.flow.context import Flow
from tensorfuse.trace.flow.failures import Failures
from tensorfuse.trace.flow.sources import converted
from tensorfuse.trace.flow.trees import FLOW
from tensorfuse.trace.outside import host
from tensorfuse.trace.outside.containers import Items, base_of, contents, first_difference, same
from tensorfuse.trace.outside.world import Attempt, World

T = TypeVar("T")


def _rewritten(code: CodeType, cells: Sequence[CellType]) -> tuple[CodeType, tuple[CellType, ...]]:
    new_code = converted(code, code.co_filename)
    by_name = {FLOW: CellType(statements)} | dict(zip(code.co_freevars, cells, strict=True))
    return new_code, tuple(by_name[name] for name in new_code.co_freevars)


class Tracer(Trace):
    def __init__(self, attempt: Attempt) -> None:
        super().__init__()
        self.world, self.marks_numbers = World(self, attempt, _rewritten), attempt.marks_numbers
        self.flow, self.least = Flow(self.world), attempt.least
        self.assumptions, self.failures = Assumptions(self), Failures(self)
        if attempt.for_export:
            self.for_export = True
            self.differentiating.append(())
        #: The values that have been computed for calls on the host.
        self.present: dict[Variable, object] = {}

    def on_host(self, function: Callable[..., object], args: Sequence[object], options: Mapping[str, object]) -> object:
        return host.call(self.world, function, *args, **options)

    def assumed(self, x: Variable, is_needed: bool = True) -> Array | None:
        return self.assumptions.value(x, is_needed)

    def watch(self, x: Variable) -> None:
        if not self.for_export:
            self.failures.watch(x)

    def insist(self, holds: Variable, message: str) -> None:
        text = located(message, user_line())
        self.flow.check(holds, lambda values: TracingError(text))

    def value_now(self, x: Variable, idle: bool = False, older: Container[Variable] | None = None) -> Any:
        return lazy.source("trace.present").value_now(self, x, idle, older)

    @contextmanager
    def tracing(self) -> Iterator[None]:
        token = active.set(self)
        try:
            with without_test_values():
                yield
        finally:
            active.reset(token)
            self.top.open = False
            trees.forget(self.world.mirrors.values())

    @contextmanager
    def inside(self, what: str, repeats: bool = False, site: object = None) -> Iterator[Scope]:
        is_watched = site is None and what != "vmap"  # whose function runs once without jit too
        before = self.world.changes() if is_watched else []
        with super().inside(what, repeats, site) as scope:
            yield scope
            if is_watched and (change := first_difference(before, self.world.changes())) is not None:
                self.world.check_once(f"change {change.label}")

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


def traced_once(function: Callable[..., T], /, *args: object) -> T:
    """Call the body of a loop or a branch, which must leave the variables of the function around it alone."""
    world = cast(Tracer, current()).world
    before = [(name, x, _held(x)) for name, x in _local_state(function, world)]
    result = function(*args)
    for name, x, held in before:
        if not same(held, _held(x)):
            world.check_once(f"change {name}")
    return result


def _held(x: object) -> list[object]:
    base = base_of(type(x))
    return gc.get_referents(x) if base is object else contents(base, x)


def _local_state(function: object, world: World) -> Iterator[tuple[str, object]]:
    """The cells and containers of this trace's own that it can reach, each with the name that leads there."""
    pending, seen = [("", function)], set[int]()
    while pending:
        name, x = pending.pop()
        if id(x) in seen or world.origin(x) is not None:
            continue
        seen.add(id(x))
        if type(x) is FunctionType and world.is_users_method(x):
            pending += zip(x.__code__.co_freevars, x.__closure__ or (), strict=True)
        elif world.is_mirrored(x):
            pending.append((name, vars(x)))
        elif type(x) in (CellType, list, Items, dict, set, deque, tuple, MethodType, partial):
            yield name, x
            pending += [(name, y) for y in _held(x)]
