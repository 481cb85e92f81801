"""Rewrites that keep logarithms of probabilities, and their gradients, finite."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from tensorfuse.graph.op import without_test_values
from tensorfuse.graph.traversal import Graph, rebuild
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.constants import uniform_value
from tensorfuse.ops.control import GradMarker, Identity, Loop, map_bodies
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.primitive import Primitive, has_own_gradient
from tensorfuse.ops.reduce import LogSoftmax, reduce, restore_axes

_MOVERS = ("dimshuffle", "reshape", "rebroadcast", "flip", "subtensor", "identity", "broadcast", "check")
_DEPTH = 24  # how far a rewrite looks back from the node that it starts at


def stabilise(
    outputs: Sequence[Variable], barriers: Collection[Variable] = ()
) -> tuple[list[Variable], dict[Variable, Variable]]:
    """A stabilised copy of ``outputs``, and the copy's variable for each of ``barriers``, which no rewrite crosses."""
    rules = _Rules(barriers)
    with without_test_values():
        results = rebuild(outputs, rule=rules.rewrite, memo=rules.memo)
    return results, {barrier: rules.memo.get(barrier, barrier) for barrier in barriers}


def stabilise_graph(graph: Graph) -> Graph:
    return graph.with_roots(stabilise(graph.roots)[0])


class _Memo(dict[Variable, Variable]):
    """Notes what each barrier becomes, as ``rebuild`` goes."""

    def __init__(self, barriers: Collection[Variable]) -> None:
        self.barriers = set(barriers)
        self.walls: set[Variable] = set()

    def setdefault(self, old: Variable, new: Variable) -> Variable:  # type: ignore[override]
        if old in self.barriers:
            # A rewrite may give a variable that stands elsewhere too; a barrier must stay apart from it.
            new = new if new is old else Identity()(new)
            self.walls.add(new)
        return super().setdefault(old, new)


class _Rules:
    def __init__(self, barriers: Collection[Variable]) -> None:
        self.memo = _Memo(barriers)

    def kind(self, x: Variable) -> str | None:
        if x.owner is None or x in self.memo.walls or not isinstance(x.owner.op, Primitive):
            return None
        return None if has_own_gradient(x.owner.op) else x.owner.op.name

    def operands(self, x: Variable, kind: str) -> list[Variable]:
        """``x``'s operands if a ``kind`` node made it, else nothing."""
        return x.owner.inputs if self.kind(x) == kind else []

    def one_plus(self, x: Variable) -> Variable | None:
        terms = self.operands(x, "add")
        if len(terms) == 2:
            for one, other in (terms, terms[::-1]):
                if _is(one, 1):
                    return other
        return None

    def one_minus(self, x: Variable) -> Variable | None:
        terms = self.operands(x, "sub")
        if terms and _is(terms[0], 1):
            return terms[1]
        other = self.one_plus(x)
        return next(iter(self.operands(other, "neg")), None) if other is not None else None

    def exponent(self, x: Variable | None) -> Variable | None:
        return None if x is None else next(iter(self.operands(x, "exp")), None)

    def rewrite(self, node: Apply) -> Any:
        if not isinstance(node.op, Primitive) or has_own_gradient(node.op):
            return None
        if node.op.bodies:
            return map_bodies(node, stabilise_graph)
        rule = getattr(self, f"_{node.op.name}", None)
        if rule is None or node.out.dtype not in FLOAT_DTYPES:
            return None
        result = rule(*node.inputs)
        if result is None or result.broadcastable != node.out.broadcastable:
            return None
        result = cast(result, node.out.dtype)
        if result.owner is not None and result.name is None:
            result.owner.origin = node.origin
        return result

    def _log(self, x: Variable) -> Variable | None:
        if (stable := self.log_of(x, False)) is not None:
            return stable
        if (other := self.one_plus(x)) is not None:
            return self._log1p(other) or E.log1p(cast(other, x.dtype))
        if (other := self.one_minus(x)) is not None:
            return self.log_of(other, True) or E.log1p(-cast(other, x.dtype))
        return None

    def _log1p(self, x: Variable) -> Variable | None:
        if (power := self.exponent(x)) is not None:
            return E.softplus(power)
        return next((self.log_of(other, True) for other in self.operands(x, "neg")), None)

    def _sub(self, x: Variable, y: Variable) -> Variable | None:
        power = self.exponent(x)
        return E.expm1(power) if power is not None and _is(y, 1) else None

    def _inv(self, x: Variable) -> Variable | None:
        power = self.exponent(self.one_plus(x))
        if power is None or power.dtype not in FLOAT_DTYPES:
            return None
        return E.sigmoid(next(iter(self.operands(power, "neg")), None) or -power)

    def _true_div(self, x: Variable, y: Variable) -> Variable | None:
        if _is(x, 1):
            return self._inv(y)
        power = self.exponent(x)
        return E.sigmoid(power) if power is not None and self.exponent(self.one_plus(y)) is power else None

    def log_of(self, x: Variable, complement: bool, depth: int = 0) -> Variable | None:
        """A stable form of log(x), or of log(1 - x), if there is one."""
        kind = self.kind(x)
        if kind is None or depth > _DEPTH:
            return None
        node = x.owner
        if kind == "sigmoid":
            logit = cast(node.inputs[0], x.dtype)
            return -E.softplus(logit if complement else -logit)
        if kind in _MOVERS or kind == "cast" and x.dtype in FLOAT_DTYPES:
            inner = self.log_of(node.inputs[0], complement, depth + 1)
            return inner and node.op(inner, *node.inputs[1:])
        if kind == "concat":
            parts = [self.log_of(part, complement, depth + 8) for part in node.inputs]
            return node.op(*parts) if all(parts) else None
        if kind == "loop":
            return self._log_in_loop(x, complement, depth)
        if complement:
            return None
        if (other := self.one_minus(x)) is not None:
            return self.log_of(other, True, depth + 1)
        if kind == "softmax":
            return LogSoftmax()(node.inputs[0])
        if kind == "sum" and node.op.axes and (power := self._moved_exponent(node.inputs[0])) is not None:
            return _log_sum_exp(cast(power, x.dtype), node.op.axes)
        if kind == "true_div" and (power := self.exponent(node.inputs[0])) is not None:  # a softmax written out
            below = self.log_of(node.inputs[1], False, depth + 1)
            return below and power - below
        return None

    def _moved_exponent(self, x: Variable) -> Variable | None:
        if self.kind(x) == "dimshuffle" and (power := self.exponent(x.owner.inputs[0])) is not None:
            return x.owner.op(power)
        return self.exponent(x)

    def _log_in_loop(self, x: Variable, complement: bool, depth: int) -> Variable | None:
        """Take the logarithm in the step, as one more result. The plan merges the two loops again."""
        op: Loop = x.owner.op
        inner = self.log_of(op.body.outputs[x.index], complement, depth + 1) if x.index >= op.n_carry else None
        if inner is None:
            return None
        outputs = list(op.body.outputs)
        outputs.insert(len(outputs) - op.until, inner)
        wider = replace(op, body=replace(op.body, outputs=outputs))
        return wider(*x.owner.inputs, return_list=True)[-1]

    def _mul(self, *factors: Variable) -> Variable | None:
        """In a gradient taken across a barrier, or before givens: (g / p) * p is g, even where p rounds to 0."""
        if len(factors) != 2:
            return None
        g, p = factors
        if self.kind(p) in ("sigmoid", "softmax"):
            return self._cancel(g, lambda x: x is p, p, 0)
        base = self.one_minus(p)
        if base is not None and self.kind(base) == "sigmoid":
            return self._cancel(g, lambda x: self.one_minus(x) is base, p, 0)
        return None

    def _cancel(self, g: Variable, is_p: Callable[[Variable], bool], p: Variable | None, depth: int) -> Variable | None:
        """``g * p`` with a division by ``p`` struck out, or None if there is none."""
        kind = self.kind(g)
        if kind is None or depth > 6:
            return None
        op, operands = g.owner.op, g.owner.inputs
        if kind == "true_div" and is_p(operands[1]):
            return operands[0] if operands[0].type == g.type else None
        if kind in ("add", "sub"):
            parts = [self._cancel(term, is_p, p, depth + 1) for term in operands]
            if not any(parts) or p is None and not all(parts):
                return None
            return op(*(part or term * p for part, term in zip(parts, operands, strict=True)))
        if kind in ("neg", "mul", "cast", "rebroadcast"):
            for i, factor in enumerate(operands):
                if (part := self._cancel(factor, is_p, p, depth + 1)) is not None:
                    return op(*operands[:i], part, *operands[i + 1 :])
        inverse = {"reshape": "reshape", "dimshuffle": "dimshuffle", "inc_subtensor": "subtensor"}.get(kind)
        at = int(kind == "inc_subtensor")
        if inverse and (not at or uniform_value(operands[0]) == 0):

            def is_moved_p(x: Variable) -> bool:
                moved = self.operands(x, inverse)
                if not moved or not is_p(moved[0]):
                    return False
                if kind == "dimshuffle":
                    return [x.owner.op.new_order[axis] for axis in op.kept] == sorted(x.owner.op.kept)
                return not at or (x.owner.op.pattern, moved[1:]) == (op.pattern, operands[2:])

            if (part := self._cancel(operands[at], is_moved_p, None, depth + 1)) is not None:
                return op(*operands[:at], part, *operands[at + 1 :])
        return None


def _is(x: Variable, value: int) -> bool:
    while x.owner is not None and getattr(x.owner.op, "name", None) == "dimshuffle":
        x = x.owner.inputs[0]
    return isinstance(x, Constant) and uniform_value(x) == value


def _log_sum_exp(x: Variable, axes: Sequence[int]) -> Variable:
    top = GradMarker("zero")(reduce("max", x, axes))
    top = E.switch(E.isinf(top), 0, top)
    total = E.exp(x - restore_axes(top, axes))
    # The marker keeps this logarithm from being rewritten again.
    return top + E.log(GradMarker("scale", (1.0,))(reduce("sum", total, axes)))
