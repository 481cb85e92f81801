"""Regions as CGT functions, on its Python executor: float arithmetic, products, reductions and changes of shape."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial, reduce
from types import ModuleType
from typing import Any

import numpy as np

from tensorfuse.backend.cgt import checkout
from tensorfuse.backend.contract import Kernel, Region
from tensorfuse.backend.on_host import HostBackend
from tensorfuse.backend.tracing import Specialised, Tracer
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.plan.specialise import Shape, static_shapes

_UNARY = {"neg": "negative", "sqr": "square"} | {name: name for name in "abs cos exp log sin sqrt tanh".split()}
_BINARY = {"add": "+", "sub": "-", "mul": "*", "true_div": "/"}
_lock = threading.RLock()  # CGT's precision and settings are global, and a function of its reuses its buffers


def _stretched(t: _Tracer, node: Apply, x: Any, i: int) -> Any:
    """The node's operand ``i`` in the result's shape, unless it has no axes."""
    whole, operand = t.shapes[node.out], node.inputs[i]
    shape = operand.data.shape if isinstance(operand, Constant) else t.shapes[operand]
    axes = [axis for axis, n in enumerate(shape) if n != whole[axis]]
    return t.cgt.core.Result(t.cgt.core.Repeat(axes), [x, *(whole[axis] for axis in axes)]) if axes else x


def _broadcast(t: _Tracer, node: Apply, x: Any, *sizes: object) -> Any:
    return _stretched(t, node, x, 0) if x.ndim else t.cgt.fill(x, list(t.shapes[node.out]))


def _binary(t: _Tracer, node: Apply, *operands: Any) -> Any:
    values = [_stretched(t, node, x, i) for i, x in enumerate(operands)]
    return reduce(partial(t.cgt.core.elwise_binary, _BINARY[node.op.name]), values)


def _reshaped(t: _Tracer, node: Apply, x: Any, *sizes: object) -> Any:
    return t.cgt.reshape(x, list(t.shapes[node.out]))


def _dimshuffle(t: _Tracer, node: Apply, x: Any) -> Any:
    kept = [axis for axis in node.op.new_order if axis != "x"]
    order = kept + [axis for axis in range(x.ndim) if axis not in kept]
    return _reshaped(t, node, x if kept == sorted(kept) else t.cgt.transpose(x, order))


def _reduction(t: _Tracer, node: Apply, x: Any) -> Any:
    return _reshaped(t, node, getattr(t.cgt, node.op.name)(x, list(node.op.axes), keepdims=True))


LOWERINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_UNARY, lambda t, node, x: getattr(t.cgt, _UNARY[node.op.name])(x)),
    **dict.fromkeys(_BINARY, _binary),
    **dict.fromkeys(("sum", "max"), _reduction),
    "matmul": lambda t, node, a, b: t.cgt.dot(a, b),
    "broadcast": _broadcast,
    "dimshuffle": _dimshuffle,
    **dict.fromkeys(("copy", "rebroadcast"), lambda t, node, x: x),  # every result is copied
}


class _Tracer(Tracer):
    lowerings = LOWERINGS

    def __init__(self, cgt: ModuleType, shapes: dict[Any, Shape]) -> None:
        self.cgt, self.shapes = cgt, shapes

    def input(self, x: Variable) -> Any:
        self.precision(x.dtype)
        return self.cgt.tensor(x.dtype, x.ndim)

    def constant(self, x: Constant) -> Any:
        self.precision(x.dtype)
        return self.cgt.constant(np.array(x.data)) if x.data.size else self.cgt.zeros(x.data.shape)

    def lower(self, node: Apply, operands: list[Any]) -> Any:
        self.precision(node.out.dtype)
        return super().lower(node, operands)

    def precision(self, dtype: str) -> None:
        self.cgt.set_precision("single" if dtype == "float32" else "double")


class Engine(HostBackend):
    name = "cgt"
    dtypes = ("float32", "float64")
    lowerings = LOWERINGS

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.cgt = checkout.load(self.setting("cgt_path"))

    def supports(self, node: Apply) -> bool:
        if not super().supports(node) or node.op.name == "matmul" and max(x.ndim for x in node.inputs) > 2:
            return False
        return {getattr(node.op, "acc_dtype", node.out.dtype), *(x.dtype for x in node.inputs)} == {node.out.dtype}

    def compile(self, region: Region) -> Kernel:
        return Specialised(self, region, self._build).call

    def _build(self, region: Region, shapes: list[Shape]) -> Kernel:
        graph, cgt = region.graph, self.cgt
        # Its simplifier changes values, as in x * 0.
        with _lock, cgt.scoped_update_config(backend="python", enable_simplification=False, enable_inplace_opt=False):
            tracer = _Tracer(cgt, static_shapes(graph, shapes))
            inputs = list(map(tracer.input, graph.inputs))
            function = cgt.function(inputs, tracer.trace(graph, inputs))

        def kernel(*arguments: Any) -> Sequence[np.ndarray]:
            with _lock, np.errstate(all="ignore"):
                return [np.array(y) for y in function(*(np.array(x, order="C") for x in arguments))]

        return kernel

    def describe(self, kernel: Kernel) -> str:
        return "a CGT function, on its Python executor"
