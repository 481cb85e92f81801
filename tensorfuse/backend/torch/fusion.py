"""Patterns of primitives that PyTorch has one kernel for. Hand-written code gets most of these from autograd."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from tensorfuse.backend.eager import Lowering
from tensorfuse.backend.torch import attention, kernels
from tensorfuse.backend.torch.lowering import METHODS, call, method
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.elemwise import SCALARS, E, Elemwise
from tensorfuse.ops.index import Scatter
from tensorfuse.ops.matching import Pattern, made, named, number, scalar
from tensorfuse.ops.primitive import Primitive
from tensorfuse.plan.fuse import Fused, Fusions, Match, Uses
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


def fusions(graph: Graph, in_body: bool, as_written: bool) -> Fusions:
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


def _added(term: Pattern) -> Pattern:
    return named("base") + term.called("term") | named("base") - term.called("term")


_X, _Y, _G = named("x"), named("y"), named("g")
_SELECT = made("dimshuffle", made("slice", _X, named("position"), 1).private)
_PRODUCT = made("matmul", _X, _Y).private.called("product")
_PRODUCT_ADDED = _added(_PRODUCT | (_PRODUCT * scalar("factor")).private)
_MULTIPLY_ADD = _added((_X * number().called("factor") | _X * _Y | made("sqr", _X) | _X / _Y).private)
_SCALED_SCATTER = made("scatter", _X, (_Y * number().called("factor")).private, named("index"))
_REMAINDER = _X - (made("int_div", _X, _Y).private * _Y).private
_ACTIVATION_GRADIENT = _G * (1 - made("sqr", _Y).called("square")) | (_G * _Y).private * (1 - _Y)


class _Patterns:
    def __init__(self, uses: Uses, deciding: set[Variable], as_written: bool) -> None:
        self.uses, self.deciding, self.as_written = uses, deciding, as_written

    def match(self, node: Apply) -> Match | None:
        name = node.op.name
        if name == "dimshuffle":
            return self._select(node)
        if name == "sub" and node.out.dtype == "int64" and (found := self.uses.match(_REMAINDER, node.out)):
            return E.mod, [found["x"], found["y"]]
        if node.outputs[0].dtype not in _FLOATS or not node.outputs[0].ndim:
            return None
        if name in ("switch", "cast"):
            return self._mask(node)
        if name == "matmul":
            return attention.match(self.uses, node)
        if self.as_written:
            return None  # the others round two operations as one
        if name in ("add", "sub"):
            return self._product_added(node) or self._multiply_add(node)
        return self._scaled_scatter(node) if name == "scatter" else self._activation_gradient(node.outputs[0])

    def _select(self, node: Apply) -> Match | None:
        if not (found := self.uses.match(_SELECT, node.out)):
            return None
        (axis,) = node.inputs[0].owner.op.axes
        picks = node.op.new_order == tuple(i for i in range(found["x"].ndim) if i != axis)
        return (Fused("select", axis, is_view=True), [found["x"], found["position"]]) if picks else None

    def _scaled_scatter(self, node: Apply) -> Match | None:
        found = self.uses.match(_SCALED_SCATTER, node.out)
        if not found or node.op.mode != "add" or found["index"].ndim != 1:
            return None
        return _ScaledScatter("add", _number(found["factor"])), [found["x"], found["y"], found["index"]]

    def _product_added(self, node: Apply) -> Match | None:
        for found in self.uses.matches(_PRODUCT_ADDED, node.out):
            factor = [found["factor"]] if "factor" in found else []
            known = _number(factor[0]) if factor else None
            if attention.match(self.uses, found["product"].owner):
                return None
            if found["product"].type == node.out.type and (known is None or kernels.is_plain_factor(known)):
                return Fused("addmm", _sign(node)), [found["base"], found["x"], found["y"], *factor]
        return None

    def _multiply_add(self, node: Apply) -> Match | None:
        if not self.deciding.isdisjoint(node.inputs):
            return None  # these kernels do not round the product
        for found in self.uses.matches(_MULTIPLY_ADD, node.out):
            base, term, x = found["base"], found["term"], found["x"]
            if term.broadcastable != node.out.broadcastable or self._activation_gradient(term):
                continue  # the term is cheaper on its own: at its smaller size, or by its own kernel
            if "factor" in found:
                return _Chain("axpy", detail=_sign(node) * _number(found["factor"])), [base, x]
            y = found.get("y", x)
            if made_by(term, "true_div"):
                return _Chain("addcdiv", detail=_sign(node)), [base, x, y]
            if base.ndim or x.ndim and y.ndim:  # the kernel is vectorised for at most one scalar
                return _Chain("addcmul", detail=_sign(node)), [base, x, y]
        return None

    def _activation_gradient(self, x: Variable) -> Match | None:
        if not (found := self.uses.match(_ACTIVATION_GRADIENT, x)):
            return None
        return _Chain("tanh_backward" if "square" in found else "sigmoid_backward"), [found["g"], found["y"]]

    def _mask(self, node: Apply) -> Match | None:
        """On the CPU only comparisons that give floats are vectorised, and ``where`` is not."""
        test = unmarked(node.inputs[0])
        sides, kind = self.uses.operands(test, *_COMPARISONS), self.uses.kind(test)
        if not sides or test.broadcastable != node.out.broadcastable or sides[0].dtype != node.out.dtype:
            return None
        if node.op.name == "cast":
            return _Chain("indicator", detail=kind), sides
        _, kept, other = node.inputs
        return (_Chain("masked", detail=kind), [*sides, kept]) if _number(other) == 0 and is_zero(other) else None


def _sign(node: Apply) -> int:
    return -1 if node.op.name == "sub" else 1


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
    "attention": attention.lowering,
    "select": lambda e, node, into: f"{e.value(node.inputs[0])}.select({node.op.detail}, {e.int(node.inputs[1])})",
}
