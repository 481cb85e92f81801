"""Products and quotients of which one factor overflows while another vanishes."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import restore_axes
from tensorfuse.ops.constants import uniform_value
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.matching import made, named, square
from tensorfuse.ops.nets import SoftmaxGrad
from tensorfuse.ops.reduce import reduce
from tensorfuse.ops.scalars import like
from tensorfuse.plan.stabilise.logarithms import is_lowered, lowered
from tensorfuse.plan.stabilise.walk import SAME_ROUNDING, STABILISING, Stabilised

_DEPTH = 3  # how deep in a product a factor is looked for
_CANCELLING_DEPTH = 6
_EXP = made("exp", named("z"))
_ONE_PLUS_EXP = _EXP + 1
_TOTAL = made("sum", _EXP).called("total")
_SOFTMAX = _EXP / (made("dimshuffle", _TOTAL) | _TOTAL)
_TWO_FACTORS = square(named("x")) | named("x") * named("y")
_SIGMOID = 1 / _ONE_PLUS_EXP | made("inv", _ONE_PLUS_EXP)


def _factors(s: Stabilised, x: Variable, depth: int = 0) -> list[Variable]:
    """What ``x`` is the product of, leaving its divisors aside."""
    parts = s.operands(x, "mul", "neg") or s.operands(x, "true_div")[:1]
    if not parts or depth == _DEPTH or x.dtype not in FLOAT_DTYPES:
        return [x]
    return [factor for part in parts for factor in _factors(s, part, depth + 1)]


def _swapped(s: Stabilised, x: Variable, old: Variable, new: Variable | None, depth: int = 0) -> Variable:
    """The product ``x`` with ``new``, or nothing, in the first place of its factor ``old``."""
    if x is old:
        return like(1, old) if new is None else new
    operands = list(x.owner.inputs)
    at = next(i for i, part in enumerate(operands) if old in _factors(s, part, depth + 1))
    operands[at] = _swapped(s, operands[at], old, new, depth + 1)
    kept = [y for y in operands if s.number(y) != 1] if s.kind(x) == "mul" else operands
    return cast(kept[0], x.dtype) if len(kept) == 1 < len(operands) else x.owner.op(*operands)


def _negated(s: Stabilised, z: Variable) -> Variable:
    return next(iter(s.operands(z, "neg")), None) or -z


@SAME_ROUNDING.of("true_div", "inv")
def _sigmoid_written_out(s: Stabilised, node: Apply) -> Variable | None:
    found = s.match(_SIGMOID, node.out)
    if found and found["z"].dtype == node.out.dtype != "float16":
        return E.sigmoid(_negated(s, found["z"]))
    return None


@STABILISING.of("true_div", "inv")
def _over_one_plus_exp(s: Stabilised, node: Apply) -> Variable | None:
    *above, below = node.inputs
    for factor in _factors(s, below):
        core, a, b = s.affine(factor)
        if a == b and s.kind(core) == "exp":
            result = E.sigmoid(_negated(s, cast(core.owner.inputs[0], node.out.dtype)))
            result = above[0] * result if above and s.number(above[0]) != 1 else result
            result = _sigmoid_times_exp(s, result.owner) or result
            if s.number(rest := _swapped(s, below, factor, None if a == 1 else like(a, factor))) == 1:
                return result
            return _over_one_plus_exp(s, (quotient := result / rest).owner) or quotient
    return None


@STABILISING.of("mul")
def _sigmoid_times_exp(s: Stabilised, node: Apply) -> Variable | None:
    """sigmoid(-z) * exp(z) is sigmoid(z)."""
    factors = _factors(s, node.out)
    for power in (x for x in factors if s.kind(x) == "exp"):
        z, a, b = s.affine(power.owner.inputs[0])
        for p in (x for x in factors if s.kind(x) == "sigmoid"):
            if s.affine(p.owner.inputs[0]) == (z, -a, -b):
                result = _swapped(s, node.out, p, E.sigmoid(cast(power.owner.inputs[0], node.out.dtype)))
                return _swapped(s, result, power, None)
    return None


@STABILISING.of("true_div")
def _gaussian_over_erfc(s: Stabilised, node: Apply) -> Variable | None:
    """exp(-z**2) / erfc(z), the slope of a probit likelihood, is 1 / erfcx(z)."""
    above, below = node.inputs
    for tail in (x for x in _factors(s, below) if s.kind(x) == "erfc"):
        z, scale, offset = s.affine(tail.owner.inputs[0])
        for bell in (x for x in _factors(s, above) if s.kind(x) == "exp"):
            if (found := _square(s, bell.owner.inputs[0])) and found[0] is z and not offset:
                if math.isclose(found[1], -(scale**2), rel_tol=4e-7 if tail.dtype == "float32" else 1e-14):
                    return _swapped(s, above, bell, None) / _swapped(s, below, tail, E.erfcx(tail.owner.inputs[0]))
    return None


def _square(s: Stabilised, x: Variable) -> tuple[Variable, float] | None:
    """``z`` and ``c``, if ``x`` is ``c * z**2``."""
    core, scale, offset = s.affine(x)
    if offset or not (found := s.match(_TWO_FACTORS, core)):
        return None
    first, second = s.affine(found["x"]), s.affine(found.get("y", found["x"]))
    alike = first.core is second.core and first.offset == second.offset == 0
    return (first.core, scale * first.scale * second.scale) if alike else None


@STABILISING.of("true_div")
def _softmax_written_out(s: Stabilised, node: Apply) -> Variable | None:
    if not (found := s.match(_SOFTMAX, node.out)):
        return None
    z, total, below = found["z"], found["total"], node.inputs[1]
    axes = total.owner.op.axes
    if not axes or is_lowered(z, axes):
        return None
    if below.ndim and (below is total or below.owner.op != restore_axes(total, axes).owner.op):
        return None
    e = E.exp(lowered(cast(z, node.out.dtype), axes)[0])
    return e / reduce("sum", e, axes, keepdims=True)


@STABILISING.of("softmax_grad")
def _cancel_in_softmax(s: Stabilised, node: Apply) -> Variable | None:
    g, p = node.inputs
    weighted = _cancelled(s, g, lambda x: x is p, p, 0)
    return weighted and SoftmaxGrad.of_weighted(weighted, p)


@STABILISING.of("mul")
def _cancel_probability(s: Stabilised, node: Apply) -> Variable | None:
    """In a gradient taken across a barrier, or before givens: (g / p) * p is g, even where p rounds to 0."""
    if node.nin != 2:
        return None
    g, p = node.inputs
    form = s.affine(p)
    kind = s.kind(form.core)
    if form[1:] == (1, 0) and kind in ("sigmoid", "softmax") or form[1:] == (-1, 1) and kind == "sigmoid":
        return _cancelled(s, g, lambda x: s.affine(x) == form, p, 0)
    return None


def _cancelled(
    s: Stabilised, g: Variable, is_p: Callable[[Variable], bool], p: Variable | None, depth: int
) -> Variable | None:
    """``g * p`` with a division by ``p`` struck out, or None if there is none."""
    kind = s.kind(g)
    if kind is None or depth > _CANCELLING_DEPTH or g.dtype not in FLOAT_DTYPES:
        return None
    op, operands = g.owner.op, g.owner.inputs
    if kind == "true_div" and is_p(operands[1]):
        return operands[0] if operands[0].type == g.type else None
    if kind in ("add", "sub"):
        parts = [_cancelled(s, term, is_p, p, depth + 1) for term in operands]
        if not any(parts) or p is None and not all(parts):
            return None
        return op(*(part or E.mul(term, p or 1) for part, term in zip(parts, operands, strict=True)))
    if kind in ("neg", "mul", "cast", "rebroadcast"):
        for i, factor in enumerate(operands):
            if (part := _cancelled(s, factor, is_p, p, depth + 1)) is not None:
                return op(*operands[:i], part, *operands[i + 1 :])
    inverse = {"reshape": "reshape", "dimshuffle": "dimshuffle", "inc_subtensor": "subtensor"}.get(kind)
    at = int(kind == "inc_subtensor")
    if inverse and (not at or uniform_value(operands[0]) == 0):

        def is_moved_p(x: Variable) -> bool:
            moved = s.operands(x, inverse)
            if not moved or not is_p(moved[0]):
                return False
            if kind == "dimshuffle":
                return [x.owner.op.new_order[axis] for axis in op.kept] == sorted(x.owner.op.kept)
            return not at or (x.owner.op.pattern, moved[1:]) == (op.pattern, operands[2:])

        if (part := _cancelled(s, operands[at], is_moved_p, None, depth + 1)) is not None:
            return op(*operands[:at], part, *operands[at + 1 :])
    return None
