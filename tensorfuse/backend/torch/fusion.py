"""Patterns of primitives that PyTorch has one kernel for. Hand-written code gets most of these from autograd."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from tensorfuse.backend.eager import Lowering
from tensorfuse.backend.torch import kernels
from tensorfuse.backend.torch.lowering import METHODS, call, method
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.elemwise import SCALARS, Elemwise
from tensorfuse.ops.index import Scatter
from tensorfuse.ops.primitive import Primitive, operands_of
from tensorfuse.plan.fuse import Fused, Match, Matcher, Uses
from tensorfuse.plan.patterns import is_zero, made_by, unmarked
from tensorfuse.plan.rounding import deciding_values

if TYPE_CHECKING:
    from tensorfuse.backend.torch.emitter import TorchEmitter

_FLOATS = ("float32", "float64")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "neq")


@dataclass(frozen=True)
class _Chain(Elemwise):
    """Several elementwise primitives as one. ``detail`` is a factor, or the name of a comparison."""

    traits = SCALARS["mul"].traits
    detail: Any = None


@dataclass(frozen=True)
class _ScaledScatter(Scatter):
    factor: float


def matcher(graph: Graph, in_body: bool, as_written: bool) -> Matcher:
    """The operands that it gives may lack leading axes."""
    patterns = _Patterns(Uses(graph), deciding_values(graph), as_written)

    def match(node: Apply) -> Match:
        op, operands = patterns.match(node) or (node.op, node.inputs)
        return op, _unpadded(op, operands)

    return match


def _unpadded(op: Primitive, operands: list[Variable]) -> list[Variable]:
    """PyTorch adds leading axes itself, so a bias needs no view."""
    if op.name == "addmm":
        return [_without_leading_axes(operands[0]), *operands[1:]]
    if not isinstance(op, Elemwise) or op.kind == "masked":
        return operands
    bare = list(map(_without_leading_axes, operands))
    return bare if max(x.ndim for x in bare) == max(x.ndim for x in operands) else operands


def _without_leading_axes(x: Variable) -> Variable:
    if not made_by(x, "dimshuffle"):
        return x
    inner: Variable = x.owner.inputs[0]
    return inner if x.owner.op.new_order == ("x",) * (x.ndim - inner.ndim) + tuple(range(inner.ndim)) else x


def _number(x: Variable) -> Any:
    return x.data.item() if isinstance(x, Constant) and not x.ndim else None


def _both_ways(pair: list[Variable]) -> Iterator[tuple[Variable, Variable]]:
    if pair:
        yield pair[0], pair[1]
        yield pair[1], pair[0]


def _one_minus(x: Variable) -> Variable | None:
    parts = operands_of(x, "sub")
    return parts[1] if parts and _number(parts[0]) == 1 else None


class _Patterns:
    def __init__(self, uses: Uses, deciding: set[Variable], as_written: bool) -> None:
        self.private, self.deciding, self.as_written = uses.private, deciding, as_written

    def match(self, node: Apply) -> Match | None:
        name = node.op.name
        if name == "dimshuffle":
            return self._select(node)
        if node.outputs[0].dtype not in _FLOATS or not node.outputs[0].ndim:
            return None
        if name in ("switch", "cast"):
            return self._mask(node)
        if self.as_written:
            return None  # the others round two operations as one
        if name in ("add", "sub"):
            return self._product_added(node) or self._multiply_add(node)
        if name == "scatter" and node.op.mode == "add" and len(node.inputs) == 3 and node.inputs[2].ndim == 1:
            for rows, factor in _both_ways(self.private(node.inputs[1], "mul")):
                if _number(factor) is not None:
                    return _ScaledScatter("add", _number(factor)), [node.inputs[0], rows, node.inputs[2]]
        return self._activation_gradient(node) if name == "mul" else None

    def _select(self, node: Apply) -> Match | None:
        (x,) = node.inputs
        parts = self.private(x, "slice")
        if len(parts) != 3 or _number(parts[2]) != 1:
            return None
        (axis,) = x.owner.op.axes
        picks = node.op.new_order == tuple(i for i in range(x.ndim) if i != axis)
        return (Fused("select", axis, is_view=True), parts[:2]) if picks else None

    def _terms(self, node: Apply) -> Iterator[tuple[Variable, Variable, int]]:
        """The ways to read the node as ``base + sign * term``."""
        if node.op.name == "sub":
            yield node.inputs[0], node.inputs[1], -1
        else:
            yield from ((base, term, 1) for base, term in _both_ways(node.inputs))

    def _product_added(self, node: Apply) -> Match | None:
        for base, term, sign in self._terms(node):
            scaled = [(x, [factor]) for x, factor in _both_ways(self.private(term, "mul")) if not factor.ndim]
            for product, factor in [(term, []), *scaled]:
                pair = self.private(product, "matmul")
                known = _number(factor[0]) if factor else None
                if pair and product.type == node.out.type and (known is None or kernels.is_plain_factor(known)):
                    return Fused("addmm", sign), [base, *pair, *factor]
        return None

    def _multiply_add(self, node: Apply) -> Match | None:
        if not self.deciding.isdisjoint(node.inputs):
            return None  # these kernels do not round the product
        for base, term, sign in self._terms(node):
            if term.broadcastable != node.out.broadcastable:
                continue  # the term is cheaper on its own, at its smaller size
            pair = self.private(term, "mul")
            if pair and not self._activation_gradient(term.owner):
                for x, factor in _both_ways(pair):
                    if _number(factor) is not None:
                        return _Chain("axpy", detail=sign * _number(factor)), [base, x]
                if base.ndim or all(x.ndim for x in pair):  # the kernel is vectorised for at most one scalar
                    return _Chain("addcmul", detail=sign), [base, *pair]
            if single := self.private(term, "sqr"):
                return _Chain("addcmul", detail=sign), [base, *single, *single]
            if pair := self.private(term, "true_div"):
                return _Chain("addcdiv", detail=sign), [base, *pair]
        return None

    def _activation_gradient(self, node: Apply) -> Match | None:
        for g, slope in _both_ways(node.inputs):
            if (z := _one_minus(slope)) is None:
                continue
            if square := operands_of(z, "sqr"):
                return _Chain("tanh_backward"), [g, *square]
            for inner, factor in _both_ways(self.private(g, "mul")):
                if factor is z:
                    return _Chain("sigmoid_backward"), [inner, z]
        return None

    def _mask(self, node: Apply) -> Match | None:
        """On the CPU only comparisons that give floats are vectorised, and ``where`` is not."""
        test = unmarked(node.inputs[0])
        kind = next((name for name in _COMPARISONS if made_by(test, name)), None)
        if kind is None or test.broadcastable != node.out.broadcastable or test.owner.inputs[0].dtype != node.out.dtype:
            return None
        if node.op.name == "cast":
            return _Chain("indicator", detail=kind), test.owner.inputs
        return (
            (_Chain("masked", detail=kind), [*test.owner.inputs, node.inputs[1]])
            if _number(node.inputs[2]) == 0 and is_zero(node.inputs[2])
            else None
        )


def _addmm(e: TorchEmitter, node: Apply, into: str | None) -> str:
    (_, left, _, *factor), sign = node.inputs, node.op.detail
    base, a, b = map(e.value, node.inputs[:3])
    if left.ndim == 1:
        a, b = f"{b}.t()", a
    known = _number(factor[0]) if factor else 1
    if known is None and not e.on_cpu:  # reading the factor would wait for the device
        return call(e, torch.addcmul, base, f"{a} @ {b}", e.value(factor[0]), f"value={sign}")
    alpha = e.ref(sign * known) if known is not None else e.code.let(f"{sign} * {e.value(factor[0])}.item()")
    name = {1: "addmv", 2: "addmm", 3: "baddbmm"}[node.out.ndim]
    fused = method(e, name, [base, a, b], into, *([f"alpha={alpha}"] if factor or sign < 0 else []))
    # With an empty product, addmv does not stretch the base.
    tests = [f"{a}.numel()"] * (node.out.ndim == 1) + [call(e, kernels.is_plain_factor, alpha)] * (known is None)
    return f"{fused} if {' and '.join(tests)} else {base} + ({a} @ {b}) * {alpha}" if tests else fused


def _with_value(e: TorchEmitter, node: Apply, into: str | None) -> str:
    return method(e, node.op.kind, e.operands(node), into, *(["value=-1"] if node.op.detail < 0 else []))


def _backward(e: TorchEmitter, node: Apply, into: str | None) -> str:
    kernel = getattr(torch.ops.aten, node.op.kind)
    if into is None:
        return call(e, kernel.default, *e.operands(node))
    return call(e, kernel.grad_input, *e.operands(node), f"grad_input={into}")


def _indicator(e: TorchEmitter, node: Apply, into: str | None) -> str:
    a, b = map(e.value, node.inputs[:2])
    return method(e, METHODS[node.op.detail], [a, b], into or f"{a}.new_empty(0)")


def _masked(e: TorchEmitter, node: Apply, into: str | None) -> str:
    g = e.value(node.inputs[2])
    mask = e.code.let(_indicator(e, node, None if into == g else into))
    e.scratch.append(mask)
    return call(
        e, torch.ops.aten.threshold_backward.grad_input, g, mask, 0, f"grad_input={mask if into is None else into}"
    )


CHAINS: dict[str, Lowering] = {
    "axpy": lambda e, node, into: method(e, "add", e.operands(node), into, f"alpha={e.ref(node.op.detail)}"),
    "addcmul": _with_value,
    "addcdiv": _with_value,
    "tanh_backward": _backward,
    "sigmoid_backward": _backward,
    "indicator": _indicator,
    "masked": _masked,
}
LOWERINGS: dict[str, Lowering] = {
    **CHAINS,
    "addmm": _addmm,
    "select": lambda e, node, into: f"{e.value(node.inputs[0])}.select({node.op.detail}, {e.int(node.inputs[1])})",
}
