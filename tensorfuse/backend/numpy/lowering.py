"""From each primitive to the NumPy expression that computes it."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tensorfuse.backend.eager import Emitter, Lowering
from tensorfuse.backend.numpy import blocks, kernels
from tensorfuse.graph.op import perform
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply, Constant
from tensorfuse.ops.elemwise import SCALARS
from tensorfuse.ops.reduce import REDUCTIONS
from tensorfuse.plan.patterns import is_zero, made_by, unmarked

UFUNCS = {kind: rule.numpy for kind, rule in SCALARS.items() if isinstance(rule.numpy, np.ufunc) or kind == "log10"}
_OPERATORS = {"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "true_div": "{} / {}", "neg": "-{}"}
_OPERATORS |= {"sqr": "{0} * {0}", "lt": "{} < {}", "le": "{} <= {}", "gt": "{} > {}", "ge": "{} >= {}"}


def _call(e: Emitter, function: Any, *arguments: Any) -> str:
    return f"{e.ref(function)}({', '.join(map(str, arguments))})"


def _tuple(items: Any) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def _meaning(e: Emitter, node: Apply, into: str | None) -> str:
    """The primitive's own NumPy meaning, in memory of its own."""

    def run(*values: Any) -> Any:
        results = perform(node, [np.asarray(value) for value in values])
        results = [np.array(x) if any(np.may_share_memory(x, v) for v in values) else x for x in results]
        return results if len(results) > 1 else results[0]

    return _call(e, run, *e.operands(node))


def _ufunc(e: Emitter, node: Apply, into: str | None) -> str:
    kind = node.op.kind
    if not node.out.ndim and kind in _OPERATORS and node.inputs[0].dtype in FLOAT_DTYPES:
        # On NumPy's scalars an operator is ten times as fast as the ufunc.
        return _OPERATORS[kind].format(
            *(e.ref(x.data[()]) if isinstance(x, Constant) else e.value(x) for x in node.inputs)
        )
    patterns = {x.broadcastable for x in node.inputs if x.ndim}
    if node.out.ndim > 2 and len(patterns) == 2 and node.out.broadcastable not in patterns:
        return _call(e, kernels.outer, e.ref(UFUNCS[kind]), *e.operands(node))
    target = [f"out={into}" if kind in ("maximum", "minimum") else into] if into else []
    return _call(e, UFUNCS[kind], *e.operands(node), *target)


def _activation(e: Emitter, node: Apply, into: str | None) -> str:
    function = getattr(kernels, node.op.name) if node.out.ndim else SCALARS[node.op.name].numpy
    return _call(e, function, *e.operands(node), *([into] if into else []))


def _switch(e: Emitter, node: Apply, into: str | None) -> str:
    (condition, x, y), names = node.inputs, e.operands(node)
    if condition.ndim and x.dtype in FLOAT_DTYPES:
        for kept, zero, mask in ((x, y, names[0]), (y, x, f"~{names[0]}")):
            if isinstance(zero, Constant) and not zero.ndim and not any(zero.data.tobytes()):
                return _call(e, kernels.masked, mask, e.value(kept))
    return _call(e, np.where, *names)


_chain_functions: WeakKeyDictionary[Graph, Any] = WeakKeyDictionary()


def _chain(e: Emitter, node: Apply, into: str | None) -> str:
    chain = node.op.detail
    if chain not in _chain_functions:
        inner = type(e)(e.backend)
        inner.values = {x: inner.code.fresh("a") for x in chain.inputs}
        with inner.code.block(f"def chain({', '.join(inner.values.values())})"):
            inner.graph(chain)
            inner.code.line(f"return {inner.value(chain.outputs[0])}")
        _chain_functions[chain] = inner.code.function("chain")
    whole, names = _chain_functions[chain], e.operands(node)
    blocked = _call(e, blocks.in_blocks, e.ref(whole), e.ref(np.dtype(node.out.dtype)), _tuple(names))
    return f"{_call(e, whole, *names)} if {names[0]}.nbytes < {blocks.SMALLEST} else {blocked}"


def _broadcast(e: Emitter, node: Apply, into: str | None) -> str:
    return _call(
        e, np.broadcast_to if node.inputs[0].ndim else kernels.spread, e.value(node.inputs[0]), _sizes(e, node)
    )


def _full(e: Emitter, node: Apply, into: str | None) -> str:
    if is_zero(node.inputs[0]):
        return _call(e, np.zeros, _sizes(e, node), e.ref(np.dtype(node.out.dtype)))
    return _call(e, np.full, _sizes(e, node), e.value(node.inputs[0]))


def _divide(e: Emitter, node: Apply, into: str | None) -> str:
    if node.op.kind == "int_div" and node.out.dtype in FLOAT_DTYPES:
        return _call(e, np.floor, _call(e, np.divide, *e.operands(node)))
    return _call(e, np.mod if node.op.kind == "mod" else np.floor_divide, *e.operands(node))


def _dimshuffle(e: Emitter, node: Apply, into: str | None) -> str:
    (x,), order, kept = node.inputs, node.op.new_order, node.op.kept
    text = e.value(x)
    if len(kept) < x.ndim:
        text += f"[{', '.join(':' if axis in kept else '0' for axis in range(x.ndim))}]"
    if list(kept) != sorted(kept):
        text += ".T" if len(kept) == 2 else f".transpose{tuple(sorted(kept).index(axis) for axis in kept)}"
    if "x" in order:
        text += f"[{', '.join('None' if axis == 'x' else ':' for axis in order)}]"
    return text


def _window(e: Emitter, node: Apply, bounds: list[Any]) -> str:
    key = [":"] * (node.op.axes[-1] + 1)
    for axis, step, start, length in zip(node.op.axes, node.op.steps, bounds[::2], bounds[1::2], strict=True):
        first = e.int(start) if isinstance(start, Constant) else e.code.let(e.int(start))
        key[axis] = f"{first}:{first} + {e.int(length)}" + (f" * {step}:{step}" if step > 1 else "")
    return ", ".join(key)


def _slice_update(e: Emitter, node: Apply, into: str | None) -> str:
    x, y, *bounds = node.inputs
    target = into or e.code.let(e.copy(e.value(x)))
    e.code.line(f"{target}[{_window(e, node, bounds)}] {'=' if node.op.mode == 'set' else '+='} {e.value(y)}")
    return target


def _scatter(e: Emitter, node: Apply, into: str | None) -> str:
    x, y, *indices = e.operands(node)
    target = into or e.code.let(e.copy(x))
    if node.op.mode == "set":
        in_order = (_call(e, np.ascontiguousarray, index) for index in indices)  # so that the last one wins
        e.code.line(f"{target}[{', '.join(in_order)}] = {y}")
    elif any(made_by(unmarked(index), "iota") for index in node.inputs[2:]):  # no position repeats
        e.code.line(f"{target}[{', '.join(indices)}] += {y}")
    elif len(indices) == 1:
        e.code.line(_call(e, kernels.add_rows, target, indices[0], y))
    else:
        e.code.line(_call(e, np.add.at, target, _tuple(indices), y))
    return target


def _gather(e: Emitter, node: Apply, into: str | None) -> str:
    x, *indices = e.operands(node)
    text = f"{x}[{', '.join(indices)}]"
    if len(indices) == 1 and node.inputs[0].ndim > 1:  # take is faster for rows, but copies any other layout first
        return f"{x}.take({indices[0]}, 0) if {x}.flags.c_contiguous else {text}"
    return text


def _wrap(e: Emitter, node: Apply, into: str | None) -> str:
    index, n = node.inputs
    if index.ndim or node.op.labels:
        return _call(e, node.op.compute, e.value(index), e.int(n))
    return _call(e, np.int64, f"range({e.int(n)})[{e.int(index)}]")


def _reduce(e: Emitter, node: Apply, into: str | None) -> str:
    (x,), op = node.inputs, node.op
    if op.kind == "sum" and x.ndim == 2 and len(op.axes) == 1 and x.dtype == op.dtype in ("float32", "float64"):
        return _call(e, kernels.sum_matrix, e.value(x), op.axes[0])
    if op.kind == "sum" and x.ndim > 1 and x.dtype == op.dtype in ("float32", "complex64"):
        return _call(e, kernels.sum_axes, e.value(x), op.axes)
    return _call(e, REDUCTIONS[node.op.kind].reduce, *e.operands(node), node.op.axes, e.ref(np.dtype(node.op.dtype)))


def _matmul(e: Emitter, node: Apply, into: str | None) -> str:
    a, b = e.operands(node)
    # dot is the quicker to call, but it takes one element for a scalar, and then 0 * NaN comes out as 0.
    return f"{a} @ {b}" if node.out.ndim == 3 else f"{a}.dot({b}) if {a}.size > 1 < {b}.size else {a} @ {b}"


def _flip(e: Emitter, node: Apply, into: str | None) -> str:
    key = ("::-1" if axis in node.op.axes else ":" for axis in range(max(node.op.axes) + 1))
    return f"{e.value(node.inputs[0])}[{', '.join(key)}]"


def _sizes(e: Emitter, node: Apply) -> str:
    return _tuple(map(e.int, node.inputs[1:]))


class _Table(dict[str, Lowering]):
    def __missing__(self, name: str) -> Lowering:
        return _meaning


LOWERINGS = _Table(
    {
        **dict.fromkeys(UFUNCS, _ufunc),
        **dict.fromkeys(REDUCTIONS, _reduce),
        "int_div": _divide,
        "mod": _divide,
        **dict.fromkeys(("sigmoid", "softplus", "softmax", "log_softmax"), _activation),
        "chain": _chain,
        "full": _full,
        "unchecked": lambda e, node, into: e.value(node.inputs[0]),
        "sum_of_squares": lambda e, node, into: _call(e, kernels.sum_of_squares, *e.operands(node)),
        "scaled_dot": lambda e, node, into: _call(e, kernels.scaled_dot, *e.operands(node)),
        "cast": lambda e, node, into: f"{e.value(node.inputs[0])}.astype({e.ref(np.dtype(node.op.dtype))})",
        "switch": _switch,
        "dimshuffle": _dimshuffle,
        "rebroadcast": lambda e, node, into: e.value(node.inputs[0]),
        "reshape": lambda e, node, into: f"{e.value(node.inputs[0])}.reshape({_sizes(e, node)})",
        "broadcast": _broadcast,
        "flip": _flip,
        "concat": lambda e, node, into: _call(e, np.concatenate, _tuple(e.operands(node)), node.op.axis),
        "pack": lambda e, node, into: _call(e, np.array, _tuple(e.operands(node))),
        "iota": lambda e, node, into: _call(e, np.arange, e.int(node.inputs[0]), "dtype='int64'"),
        "copy": lambda e, node, into: e.copy(e.value(node.inputs[0])),
        "slice": lambda e, node, into: f"{e.value(node.inputs[0])}[{_window(e, node, node.inputs[1:])}]",
        "slice_update": _slice_update,
        "gather": _gather,
        "scatter": _scatter,
        "wrap": _wrap,
        "matmul": _matmul,
    }
)
