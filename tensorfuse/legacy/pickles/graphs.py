"""Rebuild stored graphs from the ops that ordinary networks are made of."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensorfuse import tensor as T
from tensorfuse.compile import view_op
from tensorfuse.graph.op import without_test_values
from tensorfuse.graph.traversal import as_list, toposort
from tensorfuse.graph.types import TensorType, Type
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.legacy.pickles.reader import Stored, Unrebuilt
from tensorfuse.ops.mrg import MRGUniform
from tensorfuse.tensor import nnet
from tensorfuse.tensor.signal import pool

_SCALAR_NAMES = {"abs": "abs_", "and": "and_", "or": "or_", "identity": "tensor_copy", "gamma_ln": "gammaln"}


def _scalar(op: Any, *inputs: Any) -> Variable:
    kind = type(op).__name__
    if kind == "Cast":
        return T.cast(inputs[0], op.o_type.dtype)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind).lower().removeprefix("scalar_").replace("_scalar", "")
    for spelling in (_SCALAR_NAMES.get(name, name), name.replace("_", "")):
        if function := getattr(T, spelling, None) or getattr(nnet, spelling, None):
            return function(*inputs)
    raise NotImplementedError(kind)


def _index(entry: Any, values: Iterator[Variable]) -> Any:
    """In an index, a type marks the place of the next input."""
    if isinstance(entry, slice):
        return slice(*(_index(part, values) for part in (entry.start, entry.stop, entry.step)))
    return _plain(next(values)) if isinstance(entry, TensorType) else entry


def _subtensor(op: Any, x: Variable, *inputs: Variable) -> Variable:
    values = iter(inputs)
    return x[tuple(_index(entry, values) for entry in op.idx_list)]


def _plain(x: Any) -> Any:
    if not isinstance(x, Constant):
        return x
    return x.data.tolist() if isinstance(x.data, (np.ndarray, np.generic)) else x.data


def _max_and_argmax(op: Any, x: Variable, axis: Any = None) -> Any:
    return T.max_and_argmax(x, getattr(op, "axis", None) if axis is None else _plain(axis))


def _pool(op: Any, x: Variable, *sizes: Variable) -> Variable:
    window, stride, pad = map(_plain, sizes) if sizes else (op.ds, op.st, getattr(op, "padding", (0, 0)))
    function = pool.pool_3d if len(window) == 3 else pool.pool_2d
    return function(x, window, op.ignore_border, stride, pad, getattr(op, "mode", "max"))


def _conv(op: Any, x: Variable, filters: Variable) -> Variable:
    if getattr(op, "unshared", False):
        raise NotImplementedError("an unshared convolution")
    names = ("border_mode", "subsample", "filter_flip", "filter_dilation", "num_groups")
    return (nnet.conv3d if x.ndim == 5 else nnet.conv2d)(x, filters, **{n: vars(op)[n] for n in names if n in vars(op)})


def _mrg_uniform(op: Any, state: Variable, size: Variable) -> list[Variable]:
    new_state, values = MRGUniform(op.output_type.dtype)(state, T.prod(T.cast(size, "int64")))
    return [new_state, values.reshape(size, ndim=op.output_type.ndim)]


def _reduction(function: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda op, x: function(x, axis=op.axis)


def _same(op: Any, x: Variable, *others: Variable) -> Variable:
    return x


_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys("ScalarFromTensor TensorFromScalar HostFromGpu GpuFromHost GpuContiguous".split(), _same),
    **dict.fromkeys("Rebroadcast ViewOp DeepCopyOp".split(), _same),
    **{name: _reduction(getattr(T, name.lower())) for name in ("Sum", "Prod", "All", "Any")},
    **dict.fromkeys(("Pool", "DownsampleFactorMax"), _pool),
    **dict.fromkeys(("AbstractConv2d", "AbstractConv3d"), _conv),
    "ConvOp": lambda op, x, w: nnet.conv2d(x, w, border_mode=op.out_mode, subsample=(op.dx, op.dy)),
    "Elemwise": lambda op, *inputs: _scalar(op.scalar_op, *inputs),
    "mrg_uniform": _mrg_uniform,
    "DimShuffle": lambda op, x: x.dimshuffle(op.new_order),
    "Dot": lambda op, x, y: T.dot(x, y),
    "BatchedDot": lambda op, x, y: T.batched_dot(x, y),
    "MaxAndArgmax": _max_and_argmax,
    "Argmax": lambda op, *inputs: _max_and_argmax(op, *inputs)[1],
    "Softmax": lambda op, x: nnet.softmax(x),
    "LogSoftmax": lambda op, x: nnet.logsoftmax(x),
    "CrossentropyCategorical1Hot": lambda op, p, labels: nnet.categorical_crossentropy(p, labels),
    "Shape": lambda op, x: x.shape,
    "Shape_i": lambda op, x: x.shape[op.i],
    "MakeVector": lambda op, *items: T.stack(items) if items else T.constant(np.zeros(0, op.dtype)),
    "Reshape": lambda op, x, shape: x.reshape(shape, ndim=op.ndim),
    "Flatten": lambda op, x: x.flatten(op.outdim),
    "Join": lambda op, axis, *items: T.join(_plain(axis), *items),
    "Alloc": lambda op, *inputs: T.alloc(*inputs),
    "ARange": lambda op, start, stop, step: T.arange(start, stop, step, op.dtype),
    "Subtensor": _subtensor,
    "AdvancedSubtensor1": lambda op, x, rows: x[rows],
    "AdvancedSubtensor": lambda op, x, *index: x[tuple(i if isinstance(i.type, TensorType) else i.data for i in index)],
}


def _describe(op: Any) -> str:
    inner = getattr(op, "scalar_op", None)
    return type(op).__name__ + ("" if inner is None else f"{{{type(inner).__name__}}}")


def call(op: Stored, *inputs: Any) -> Any:
    if op._path.startswith("theano.compile.function_module"):
        raise NotImplementedError("This is the placeholder of a function that Theano compiled. Compile it again.")
    if type(op).__name__ not in _RULES:
        raise NotImplementedError(f"tensorfuse cannot rebuild {op._path}, which came from a pickle of Theano's.")
    return _RULES[type(op).__name__](op, *map(T.as_tensor_variable, inputs))


def translate(nodes: list[Apply]) -> None:
    """Give each stored variable an owner of ours. The variables stay, because the user's objects refer to them."""
    lost = set()
    with without_test_values():
        for node in toposort([x for stored in nodes for x in stored.outputs]):
            if not isinstance(node.op, Stored):
                continue  # a user's own Op
            for x in node.inputs:
                if isinstance(x, Constant) and isinstance(x.type, TensorType):
                    x.data = np.asarray(x.data, x.type.dtype)
            try:
                rule = _scalar if node.op._path.startswith("theano.scalar.") else _RULES[type(node.op).__name__]
                results = as_list(rule(node.op, *node.inputs))
                results = [_as_type(new, old.type) for new, old in zip(results, node.outputs, strict=True)]
            except (LookupError, NotImplementedError, AttributeError, TypeError, ValueError):
                node.op = Unrebuilt(_describe(node.op))
                if "fgraph" not in vars(node):  # else it is inside a compiled function, which is lost anyway
                    lost.add(node.op.name)
                continue
            for old, new in zip(node.outputs, results, strict=True):
                maker = (new if new.owner and new.owner.nout == 1 and new not in node.inputs else view_op(new)).owner
                old.owner = None
                Apply(maker.op, maker.inputs, [old])
    if lost:
        warnings.warn(
            f"This pickle's graphs hold {', '.join(sorted(lost))}, which tensorfuse cannot rebuild. Shared variables "
            "and inputs are intact; expressions that use these ops must be built again.",
            stacklevel=5,
        )


def _as_type(x: Variable, kind: Type) -> Variable:
    return T.patternbroadcast(T.cast(x, kind.dtype), kind.broadcastable)
