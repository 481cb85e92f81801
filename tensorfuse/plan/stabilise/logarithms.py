"""Logarithms of probabilities and of sums of exponentials, and differences from 1 that a primitive computes whole."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce as fold

from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import dimshuffle
from tensorfuse.ops.control import GradMarker, Loop
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.nets import LogSoftmax
from tensorfuse.ops.primitive import has, operands_of
from tensorfuse.ops.reduce import Peak, reduce
from tensorfuse.ops.scalars import like
from tensorfuse.ops.traits import Trait
from tensorfuse.plan.stabilise.walk import STABILISING, Affine, Stabilised

_DEPTH = 24  # how far a rewrite looks back from the node that it starts at
_BRANCHING = 6  # what a look into each of several operands counts as
_MOST_TERMS = 64


@STABILISING.of("add", "sub")
def _difference_from_one(s: Stabilised, node: Apply) -> Variable | None:
    core, a, b = s.affine(node.out)
    kind = s.kind(core)
    if kind not in ("exp", "erf", "erfc") or a != -b and (kind, a) != ("erf", b):
        return None
    z = cast(core.owner.inputs[0], node.out.dtype)
    if kind == "erf":
        return _times(b, E.erfc(-z if a == b else z))
    return _times(a, E.expm1(z)) if kind == "exp" else _times(b, E.erf(z))


def _times(factor: float, x: Variable) -> Variable:
    return x if factor == 1 else -x if factor == -1 else like(factor, x) * x


@STABILISING.of("log", "log1p")
def _logarithm(s: Stabilised, node: Apply) -> Variable | None:
    (x,), shifted = node.inputs, node.op.name == "log1p"
    if (stable := _Logarithms(s, node.out.dtype).of(s.affine(x, 1.0, float(shifted)), 0)) is not None or shifted:
        return stable
    core, a, b = s.affine(x)
    if b == 1:
        return E.log1p(_times(a, cast(core, node.out.dtype)))
    terms = _terms(s, x)
    others = [cast(term, node.out.dtype) for term in terms if s.number(term) is None]
    if others and len(others) == len(terms) - 1 and any(s.number(term) == 1 for term in terms):
        return E.log1p(fold(E.add, others))
    return None


def _terms(s: Stabilised, x: Variable) -> list[Variable]:
    terms: list[Variable] = []
    stack = [x]
    while stack:
        parts = s.operands(y := stack.pop(), "add")
        if parts and y.dtype in FLOAT_DTYPES and len(terms) + len(stack) < _MOST_TERMS:
            stack += parts[::-1]
        else:
            terms.append(y)
    return terms


def lowered(z: Variable, axes: Sequence[int]) -> tuple[Variable, Variable]:
    """``z`` less its maximum over ``axes``, unless that is infinite; and what was taken off."""
    top = Peak(tuple(axes))(z)
    top = E.switch(E.isinf(top), 0, top)
    return z - top, top


def is_lowered(z: Variable, axes: Sequence[int] | None) -> bool:
    """Whether a maximum over ``axes`` (None: of several arrays) has been taken off ``z``, by us or by the program."""
    if not (parts := operands_of(z, "sub")):
        return False
    top = parts[1]
    while inner := operands_of(top, "dimshuffle", "grad_marker") or operands_of(top, "switch")[2:]:
        top = inner[0]
    if axes is None:
        return bool(operands_of(top, "maximum"))
    return operands_of(top, "max", "peak") == parts[:1] and top.owner.op.axes == tuple(axes)


class _Logarithms:
    """Finds a stable form of a logarithm, in ``dtype``. A value that has one is never negative."""

    def __init__(self, s: Stabilised, dtype: str) -> None:
        self.s, self.dtype = s, dtype

    def of(self, value: Affine, depth: int) -> Variable | None:
        x, a, b = value
        kind = self.s.kind(x)
        if kind is None or depth > _DEPTH or x.dtype not in FLOAT_DTYPES:
            return None
        node = x.owner

        def within(y: Variable, cost: int = 1) -> Variable | None:
            return self.of(self.s.affine(y, a, b), depth + cost)

        if has(node, Trait.MOVES):
            return (inner := within(node.inputs[0])) and node.op(inner, *node.inputs[1:])
        if kind == "concat":
            parts = [within(part, _BRANCHING) for part in node.inputs]
            return node.op(*parts) if all(parts) else None
        if kind == "loop":
            inner = within(node.op.body.outputs[x.index]) if x.index >= node.op.n_carry else None
            return None if inner is None else _as_another_result(node, inner)
        if kind in ("sigmoid", "exp", "expm1", "erfc"):
            return self._of_function(kind, cast(node.inputs[0], self.dtype), a, b)
        if kind == "add" and a > 0 and b >= 0:
            return _plus_log(a, self._of_terms(_terms(self.s, x), b / a, depth))
        return _plus_log(a, self._of_whole(x, depth)) if a > 0 and b == 0 else None

    def _of_function(self, kind: str, z: Variable, a: float, b: float) -> Variable | None:
        """Of ``a * f(z) + b``."""
        if kind == "expm1":
            kind, b = "exp", b - a
        if b == 0 and a > 0:
            return _plus_log(a, z if kind == "exp" else E.log_erfc(z) if kind == "erfc" else -E.softplus(-z))
        if kind == "sigmoid":
            return _plus_log(b, -E.softplus(z)) if b == -a > 0 else None
        if kind == "erfc":
            return _plus_log(-a, E.log_erfc(-z)) if b == -2 * a > 0 else None
        if a > 0 and b > 0:
            return _plus_log(b, E.softplus(z if a == b else z + like(math.log(a) - math.log(b), z)))
        if a == -b:
            return _plus_log(abs(a), E.log1mexp(z) if b > 0 else z + E.log1mexp(-z))
        return None

    def _of_whole(self, x: Variable, depth: int) -> Variable | None:
        s, kind, operands = self.s, self.s.kind(x), x.owner.inputs
        if kind == "softmax":
            logs = LogSoftmax()(operands[0])
            s.meanings[logs] = E.log(x)  # so that the gradient reads the user's probabilities, as Theano's does
            return cast(logs, self.dtype)
        if kind == "sum" and (axes := x.owner.op.axes):
            if (z := self.of(s.affine(operands[0]), depth + _BRANCHING)) is None:
                return None
            if is_lowered(z, axes):
                return E.log(cast(x, self.dtype))
            z, top = lowered(z, axes)
            kept = [axis for axis in range(z.ndim) if axis not in axes]
            return dimshuffle(top, kept) + E.log(reduce("sum", E.exp(z), axes))
        if kind in ("mul", "true_div"):
            logs = [self.of(s.affine(y), depth + _BRANCHING) for y in operands]
            if any(logs) and all(z or _is_count(y) for y, z in zip(operands, logs, strict=True)):
                parts = [z or E.log(cast(y, self.dtype)) for y, z in zip(operands, logs, strict=True)]
                return fold(E.add if kind == "mul" else E.sub, parts)
        return None

    def _of_terms(self, terms: list[Variable], extra: float, depth: int) -> Variable | None:
        """Of their sum, plus the constant ``extra``."""
        logs = []
        for term in terms:
            if (value := self.s.number(term)) is not None and value >= 0:
                extra += value
            elif (z := self.of(self.s.affine(term), depth + _BRANCHING)) is not None:
                logs.append(z)
            else:
                return None
        if not logs or all(is_lowered(z, None) for z in logs):
            return None
        top = fold(E.maximum, logs)
        if extra:
            top = E.maximum(top, like(math.log(extra), logs[0]))
        top = GradMarker("zero")(top)
        top = E.switch(E.isinf(top), 0, top)
        total = fold(E.add, [E.exp(z - top) for z in logs])
        if not extra:
            return top + E.log(total)
        # Where the constant is the largest term, the others may be far below its last digit.
        small = E.expm1(like(math.log(extra), top) - top)
        return top + E.log1p(GradMarker("scale", (1.0,))(total + small))


def _plus_log(factor: float, logarithm: Variable | None) -> Variable | None:
    return logarithm if logarithm is None or factor == 1 else logarithm + like(math.log(factor), logarithm)


def _is_count(x: Variable) -> bool:
    """Whether it is a product of lengths, such as a mean divides by."""
    if parts := operands_of(x, "cast", "mul", "dimshuffle"):
        return (x.ndim == 0 or len(parts) == 1) and x.dtype in (*FLOAT_DTYPES, "int64") and all(map(_is_count, parts))
    return bool(operands_of(x, "dim"))


def _as_another_result(node: Apply, inner: Variable) -> Variable:
    """A value of a loop's step, stacked. The plan merges the two loops again."""
    op: Loop = node.op
    outputs = list(op.body.outputs)
    outputs.insert(len(outputs) - op.until, inner)
    return replace(op, body=replace(op.body, outputs=outputs))(*node.inputs, return_list=True)[-1]
