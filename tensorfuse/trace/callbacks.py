"""``callback``: a call on the host that the user states."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from tensorfuse.graph.tracing import active
from tensorfuse.numpy._core.array import supported
from tensorfuse.numpy._core.numbers import derive
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.ops.host import HostCall, Result
from tensorfuse.trace import trees
from tensorfuse.trace.outside import host
from tensorfuse.trace.outside.crossing import Arguments, Form, Leaf, Unfit, filled, is_written
from tensorfuse.trace.tracer import Tracer
from tensorfuse.trace.trees import Tree


def callback(function: Callable[..., Tree], like: Tree, /, *args: Any, pure: bool = False, **kwargs: Any) -> Tree:
    """``function(*args, **kwargs)``, run by Python on real values each time that a traced function gets here.

    Its result must have the structure, shapes and dtypes of ``like``: arrays, numbers, anything else with a ``shape``
    and a ``dtype``, or None. It runs once, in order with other callbacks, so its results are kept until the call ends.
    If it is ``pure``, it only computes: nothing is kept, and it may be run again.
    """
    if not callable(function):
        raise TypeError(f"callback takes a function first; got {function!r}.")
    name = f"callback {getattr(function, '__name__', function.__class__.__name__)}"
    models, structure = trees.flatten(like)
    results = tuple(_result_like(x, name) for x in models if x is not None)
    expected = _Expected(name, structure, [x is None for x in models], results)
    if active.get() is None:
        return expected.tree([y if y.ndim else y[()] for y in expected.checked(function(*args, **kwargs))])
    tracer = cast(Tracer, active.get())
    try:
        given = Arguments(tracer.world, (function, args, kwargs), stated=True)
    except Unfit as unfit:
        raise TracingError(
            f"The {name} cannot be given {unfit}. Pass arrays, plain values, and objects that are made outside the "
            "traced function."
        ) from None
    stated = _Stated(expected, given.template, list(map(Form.of, given.arrays)))
    run = derive(_anew if pure or not tracer.numbers_calls else _Once, stated)
    outputs = host.called(tracer.world, HostCall(name, results), run, given, has_effects=not pure)
    kinds = (Leaf(np.ndarray if result.shape else np.generic) for result in results)
    return expected.tree(list(map(host.as_array, outputs, results, kinds)))


def _result_like(x: Any, name: str) -> Result:
    if not (hasattr(x, "shape") and hasattr(x, "dtype")):
        if not isinstance(x, (int, float, complex)):
            raise TypeError(f"The result of the {name} is stated by an array like it, such as np.empty(3); got {x!r}.")
        x = np.asarray(x.__class__())
    if not all(isinstance(n, int) and not hasattr(n, "_memory") for n in x.shape):
        raise TracingError(f"The shape of the result of the {name} cannot depend on data. Pad it to a fixed length.")
    return Result(supported(x.dtype, f"The result of the {name}, an array").name, tuple(map(int, x.shape)))


@dataclass
class _Expected:
    name: str
    structure: trees.Structure
    absent: list[bool]
    results: tuple[Result, ...]

    def tree(self, arrays: Sequence[object]) -> Tree:
        rest = iter(arrays)
        return self.structure.unflatten(None if absent else next(rest) for absent in self.absent)

    def checked(self, result: Tree) -> list[Any]:
        if not self.results:
            return []
        leaves = trees.leaves_like(self.structure, result, f"The result of the {self.name}")
        arrays = [np.array(y) for y, absent in zip(leaves, self.absent, strict=True) if not absent]
        for y, (dtype, shape) in zip(arrays, self.results, strict=True):
            if y.shape != shape or y.dtype != dtype:
                raise ValueError(
                    f"The {self.name} is stated to give {dtype} of shape {shape}; got {y.dtype} of shape {y.shape}. "
                    "Correct the one or the other."
                )
        return arrays


@dataclass(eq=False)
class _Stated:
    expected: _Expected
    template: object
    forms: list[Form]

    def __call__(self, fed: Sequence[object], values: Sequence[Any]) -> list[Any]:
        copies = [form.copy(x) for form, x in zip(self.forms, values, strict=False)]
        function, args, kwargs = filled(self.template, copies, values[len(copies) :], fed)
        result = function(*args, **kwargs)
        if any(map(is_written, copies, values)):
            raise TracingError(
                f"The {self.expected.name} writes into an array of which it has only a copy. Return the new values."
            )
        return self.expected.checked(result)


@dataclass(eq=False)
class _Once:
    """Lasts for one call. A gradient, or the search for an error's cause, may ask for the same step again."""

    stated: _Stated
    done: dict[int, list[Any]] = field(default_factory=dict)

    def __call__(self, fed: Sequence[object], values: Sequence[Any]) -> list[Any]:
        if (step := int(values[-1])) not in self.done:
            self.done[step] = self.stated(fed, values[:-1])
        return [y.copy() for y in self.done[step]]


def _anew(stated: _Stated) -> _Stated:
    return stated
