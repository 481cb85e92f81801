"""Products, convolutions, factorisations and solvers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorfuse.backend.mxnet.elemwise import rounded
from tensorfuse.backend.mxnet.symbols import Node, Symbol
from tensorfuse.backend.mxnet.tracer import MXNetTracer
from tensorfuse.backend.tracing import static
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply

_CONVOLUTIONS = ("conv", "conv_input_grad", "conv_filter_grad")
_LARGE_PRODUCT = 2**15  # multiplications


def _pads(node: Apply) -> list[tuple[Any, Any]]:
    return [(static(low), static(high)) for low, high in node.op.split(node.inputs[2:])[0]]


def can_lower(node: Apply) -> bool:
    name, dtype = node.op.name, node.inputs[0].dtype
    if name in _CONVOLUTIONS:
        # Padding that is not known yet is asked about again for each set of shapes.
        even = all(low == high or low is None or high is None for low, high in _pads(node))
        return even and dtype in FLOAT_DTYPES and node.op.rank > 1
    return dtype in FLOAT_DTYPES and not (name == "qr" and node.op.complete)


def _swapped(t: MXNetTracer, x: Symbol) -> Symbol:
    return t.transpose(x, (1, 0) if len(x.shape) == 2 else (0, 2, 1))


def product(t: MXNetTracer, a: Symbol, b: Symbol) -> Symbol:
    shape = (*a.shape[:-1], *b.shape[1:][-1:]) or (1,)
    if len(shape) == 3:
        return t.apply("_linalg_gemm2", [a, b], shape)
    if a.dtype == "float32" and len(shape) == 2 and a.size * shape[1] >= _LARGE_PRODUCT and min(shape) > 1:
        # This op runs on oneDNN. The others use the wheel's OpenBLAS 0.3.13, which falls back to old
        # instructions on a processor that it does not know.
        return t.apply("FullyConnected", [a, _swapped(t, b)], shape, num_hidden=shape[1], no_bias=True)
    (a, turn_a), (b, turn_b) = map(_unturned, (a, b))
    return t.apply("dot", [a, b], shape, transpose_a=turn_a, transpose_b=turn_b)


def _unturned(x: Symbol) -> tuple[Symbol, bool]:
    source = x.made_by("transpose")
    return source or x, source is not None


def _matmul(t: MXNetTracer, node: Apply, a: Symbol, b: Symbol) -> Symbol:
    return rounded(t, product(t, a, b), node.out.dtype)


def _forward(t: MXNetTracer, node: Apply, x: Any, w: Any) -> Node:
    """The convolution. ``x`` or ``w`` may be only a shape: then one that is in the graph serves, or one of zeros."""
    op, shapes = node.op, [y.shape if isinstance(y, Symbol) else y for y in (x, w)]
    attributes = {
        "kernel": shapes[1][2:],
        "num_filter": shapes[1][0],
        "stride": op.stride,
        "dilate": op.dilation,
        "num_group": op.groups,
        "pad": tuple(low for low, _ in _pads(node)),
        "no_bias": True,
    }
    text = {name: str(value) for name, value in attributes.items()}
    for known in t.convolutions:
        pairs = zip((x, w), known.inputs, strict=True)
        if known.attributes == text and all(_stands_for(a, b) for a, b in pairs):
            return known
    zero = t.held(t.number(0, "int8"), node.out.dtype)
    operands = [y if isinstance(y, Symbol) else t.broadcast(zero, y) for y in (x, w)]
    t.convolutions.append(t.node("Convolution", operands, **attributes))
    return t.convolutions[-1]


def _stands_for(wanted: Any, x: Symbol) -> bool:
    return (wanted.node, wanted.index) == (x.node, x.index) if isinstance(wanted, Symbol) else wanted == x.shape


def _convolution(t: MXNetTracer, node: Apply, a: Symbol, b: Symbol, *sizes: Symbol) -> Symbol:
    name, shape = node.op.name, t.shapes[node.out]
    if not (a.size and b.size):
        return t.broadcast(t.number(0, a.dtype), shape)
    if name == "conv":
        return rounded(t, t.output(_forward(t, node, a, b), 0, shape, a.dtype), node.out.dtype)
    g, x, w = (a, shape, b) if name == "conv_input_grad" else (b, a, shape)
    forward = _forward(t, node, x, w)
    backward = t.node("_backward_Convolution", [g, *forward.inputs], forward, **forward.attributes)
    # The kernel has no gradient itself, so a cached graph accepts it only if both of its results are blocked.
    # The forward kernel refuses to run unless something reads its result.
    by_x = t.node("BlockGrad", [Symbol(backward, (), a.dtype, 0)], t.node("BlockGrad", [Symbol(forward, (), a.dtype)]))
    by_w = t.node("BlockGrad", [Symbol(backward, (), a.dtype, 1)], by_x)
    result = by_w if name == "conv_filter_grad" else t.node("BlockGrad", [Symbol(by_x, (), a.dtype)], by_w)
    return rounded(t, t.output(result, 0, shape, a.dtype), node.out.dtype)


def _outputs(t: MXNetTracer, op: str, x: Symbol, *shapes: Sequence[int]) -> list[Symbol]:
    node = t.node(op, [x])
    return [t.output(node, index, shape, x.dtype) for index, shape in enumerate(shapes)]


def _determinant(t: MXNetTracer, node: Apply, x: Symbol) -> list[Symbol]:
    shapes = [t.shapes[y] for y in node.outputs]
    if not x.size:
        return [
            t.broadcast(t.number(value, x.dtype), shape or (1,)) for value, shape in zip((1, 0), shapes, strict=False)
        ]
    stack = t.view(x, (x.size // x.shape[-1] ** 2, *x.shape[-2:]))
    return _outputs(t, f"_linalg_{node.op.name}", stack, *[stack.shape[:1]] * len(shapes))


def _eigh(t: MXNetTracer, node: Apply, x: Symbol) -> list[Symbol]:
    rows, values = _outputs(t, "_linalg_syevd", x, x.shape, x.shape[:-1])
    return [values, _swapped(t, rows)]


def _svd(t: MXNetTracer, node: Apply, x: Symbol) -> list[Symbol]:
    *batch, m, n = x.shape
    if m > n:
        u, s, vh = _svd(t, node, _swapped(t, x))
        return [_swapped(t, vh), s, _swapped(t, u)]
    return _outputs(t, "_npi_svd", x, (*batch, m, m), (*batch, m), x.shape)


def _qr(t: MXNetTracer, node: Apply, x: Symbol) -> list[Symbol]:
    *batch, m, n = x.shape
    k, last = min(m, n), len(x.shape) - 1
    q, r = _outputs(t, "_linalg_gelqf", _swapped(t, t.slice(x, last, 0, k)), (*batch, k, m), (*batch, k, k))
    rest = [product(t, q, t.slice(x, last, k, n - k))] if n > k else []
    return [_swapped(t, q), t.concat([_swapped(t, r), *rest], last)]


LOWERINGS: dict[str, Callable[..., Any]] = {
    "matmul": _matmul,
    **dict.fromkeys(_CONVOLUTIONS, _convolution),
    "cholesky": lambda t, node, x: t.apply("_linalg_potrf", [x]),
    "solve": lambda t, node, a, b: t.apply("_npi_solve", [a, b], b.shape),
    "solve_triangular": lambda t, node, a, b: t.apply("_linalg_trsm", [a, b], b.shape, lower=node.op.lower),
    "det": _determinant,
    "slogdet": _determinant,
    "eigh": _eigh,
    "svd": _svd,
    "qr": _qr,
}
