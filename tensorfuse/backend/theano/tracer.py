"""Builds the engine's graph, keeping each of its variables in the dtype and broadcast pattern of ours."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorfuse.backend.theano.dialects import Dialect, Step
from tensorfuse.backend.tracing import Tracer
from tensorfuse.graph.types import ALL_DTYPES
from tensorfuse.graph.variable import Apply, Constant, Variable

CASTS = SimpleNamespace(**{dtype: partial(np.array, dtype=dtype) for dtype in ALL_DTYPES})


class TheanoTracer(Tracer):
    def __init__(self, dialect: Dialect, lowerings: Mapping[str, Callable[..., Any]]) -> None:
        self.dialect, self.lowerings, self.T = dialect, lowerings, dialect.T

    def constant(self, x: Constant) -> Any:
        return self.dialect.constant(x.data, x.broadcastable)

    def number(self, value: Any, dtype: str, ndim: int = 0) -> Any:
        """A constant that is already of the rank at which it is used, so that no node has to stretch it."""
        return self.dialect.constant(np.full((1,) * ndim, value, dtype), (True,) * ndim)

    def lower(self, node: Apply, operands: list[Any]) -> Any:
        results = super().lower(node, operands)
        results = results if isinstance(results, (list, tuple)) else [results]
        return [self.conformed(x, out) for x, out in zip(results, node.outputs, strict=True)]

    def conformed(self, x: Any, like: Variable) -> Any:
        return self.dialect.with_pattern(self.cast(x, like.dtype), like.broadcastable)

    def cast(self, x: Any, dtype: str) -> Any:
        if x.dtype == dtype:
            return x
        if self.dialect.tuned:
            return self.T.cast(x, dtype)
        # The engines' own Python code casts element by element, unless it is given the path of a function for arrays.
        convert = getattr(self.dialect.module("scalar.basic"), f"convert_to_{dtype}")
        spec = (f"{__name__}.CASTS.{dtype}", 1, 1)
        return self.dialect.module("tensor.elemwise").Elemwise(convert, nfunc_spec=spec)(x)

    def reshape(self, x: Any, sizes: Sequence[Any]) -> Any:
        return self.T.reshape(x, self.vector(sizes, "int64"), ndim=len(sizes))

    def vector(self, items: Sequence[Any], dtype: str) -> Any:
        if all(isinstance(item, self.T.TensorConstant) for item in items):
            return self.dialect.constant(np.array([item.data for item in items], dtype), (len(items) == 1,))
        home = "tensor.opt" if self.dialect.name == "theano" else "tensor.basic"
        return self.dialect.module(home).MakeVector(dtype)(*items)

    def dims(self, x: Any) -> list[Any]:
        home = "compile.ops" if self.dialect.name == "theano" else "tensor.shape"
        return [self.dialect.module(home).Shape_i(axis)(x) for axis in range(x.ndim)]

    def scan(self, step: Step, n: Any, sequences: Sequence[Any], firsts: Sequence[Any], fixed: Sequence[Any]) -> Any:
        """The stacked results, then the last carries."""
        sequences = [
            self._loosened(x, (*x.broadcastable[:1], *element.broadcastable))
            for x, element in zip(sequences, step.elements, strict=True)
        ]
        firsts, fixed = (
            [self._loosened(x, inner.broadcastable) for x, inner in zip(*pair, strict=True)]
            for pair in ((firsts, step.carries), (fixed, step.constants))
        )
        step = step._replace(
            new=[self._loosened(y, x.broadcastable) for x, y in zip(step.carries, step.new, strict=True)]
        )
        return self.dialect.scan(step)(n, *sequences, *firsts, *[n] * len(step.results), *fixed, return_list=True)

    def _loosened(self, x: Any, pattern: tuple[bool, ...]) -> Any:
        """PyTensor may have worked out that a length is 1, and its scan then wants the step to know that too."""
        if self.dialect.name != "pytensor" or x.broadcastable == pattern:
            return x
        same, loose = self.dialect.module("compile.ops").view_op, self.dialect.tensor_type(x.dtype, pattern)()
        return self.dialect.module("graph.basic").Apply(same, [x], [loose]).outputs[0]
