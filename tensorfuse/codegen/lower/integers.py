"""Arithmetic on a loop's counters, done as it is lowered, so that an index proved in range needs no check."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from tensorfuse.codegen.arrays import Array, Expression, apply, as_length, number, scalar
from tensorfuse.codegen.lengths import Length, at_most, estimate, limits, terms_of, varies
from tensorfuse.codegen.lower.writer import Steps

#: The lows, the highs and a typical value of a result that must be computed.
Bounds = tuple[list[Length], list[Length], int]
_SAFE = 2**62  # within it, int64 does not wrap around
_MOST_TERMS, _HIGHEST_DEGREE = 8, 3
_POLYNOMIAL: dict[str, Callable[..., Length]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
}


def folded(steps: Steps, op: str, operands: Sequence[Array]) -> Array | None:
    """An elementwise primitive on scalars, if its result is known without computing it."""
    known = [as_length(x) if x.dtype in ("int64", "bool") else None for x in operands]
    if op == "switch" and operands[0].dtype == "bool" and known[0] is not None:
        return operands[1 if known[0] else 2]
    if op in ("and", "or") and operands[0].dtype == "bool":
        for value, other in zip(known, operands[::-1], strict=True):
            if value is not None:
                return other if bool(value) == (op == "and") else number(value, "bool")
    if op == "lt" and operands[0].dtype == "float64" and operands[1].element.op == "number":
        # ``jit`` checks in floats that Python's ints do not overflow. Half the limit leaves room for any rounding.
        size, limit = _magnitude(operands[0].element), _number(operands[1].element)
        return number(True, "bool") if size is not None and size < limit / 2 else None
    numbers = operands[1:] if op == "switch" else operands
    lengths = [n for x in numbers if x.dtype == "int64" and (n := as_length(x)) is not None]
    if len(lengths) < len(numbers):
        return None
    if op in ("lt", "le", "gt", "ge", "eq", "neq"):
        outcome = _compared(op, *lengths)
        return None if outcome is None else number(outcome, "bool")
    if op in _POLYNOMIAL:
        result = _POLYNOMIAL[op](*lengths)
        return scalar(result) if is_tame(result) else None
    if op in ("minimum", "maximum"):
        for low, high in (lengths, lengths[::-1]):
            if at_most(low, high):
                return scalar(low if op == "minimum" else high)
    if not varies(*lengths) or len(lengths) != 2:
        return None
    bounds = _either(operands[0].element, *lengths) if op == "switch" else _bounds(op, *lengths)
    return None if bounds is None else scalar(steps.let(apply(op, "int64", *operands), *bounds))


def _number(x: Expression) -> float:
    return float(np.frombuffer(x.number, x.dtype)[0])


def _magnitude(x: Expression, depth: int = 4) -> float | None:
    """A bound on the size of a float that is a little arithmetic on lengths."""
    if x.op == "number":
        return abs(_number(x)) if math.isfinite(_number(x)) else None
    if x.op == "cast" and x.operands[0].dtype == "int64" and (n := as_length(Array((), x.operands[0]))) is not None:
        return max(map(abs, limits(n)))
    if x.op not in ("add", "sub", "mul", "neg", "abs") or not depth:
        return None
    sizes = [size for y in x.operands if (size := _magnitude(y, depth - 1)) is not None]
    if len(sizes) < len(x.operands):
        return None
    return math.prod(sizes) if x.op == "mul" else sum(sizes)


def is_tame(n: Length) -> bool:
    """Whether int64 holds it exactly, and proofs about it are short."""
    (least, most), terms = limits(n), terms_of(n)
    short = len(terms) <= _MOST_TERMS and max(map(len, terms)) <= _HIGHEST_DEGREE
    return short and least > -_SAFE and most < _SAFE and all(abs(factor) < _SAFE for factor in terms.values())


def _compared(op: str, a: Length, b: Length) -> bool | None:
    if op in ("eq", "neq"):
        if a == b:
            return op == "eq"
        return op == "neq" if at_most(a + 1, b) or at_most(b + 1, a) else None
    low, high = (a, b) if op in ("lt", "le") else (b, a)
    low += op in ("lt", "gt")
    return True if at_most(low, high) else False if at_most(high + 1, low) else None


def _either(condition: Expression, a: Length, b: Length) -> Bounds:
    """The condition narrows each side: ``i + n`` where ``i < 0`` is below ``n``."""
    margins: tuple[Length, Length] = 0, 0
    sides = [as_length(Array((), x)) for x in condition.operands if x.dtype == "int64"]
    if condition.op == "lt" and len(sides) == 2 and sides[0] is not None and sides[1] is not None:
        margins = sides[1] - sides[0] - 1, sides[0] - sides[1]
    pairs = list(zip((a, b), margins, strict=True))
    least = min(0 if at_most(0, n) else max(limits(n)[0], limits(n - margin)[0]) for n, margin in pairs)
    most = max(min(limits(n)[1], limits(n + margin)[1]) for n, margin in pairs)
    return [least], [most], max(estimate(a), estimate(b))


def _bounds(op: str, a: Length, b: Length) -> Bounds | None:
    (a_least, a_most), (b_least, b_most), sizes = limits(a), limits(b), (estimate(a), estimate(b))
    least = 0 if at_most(0, a) and at_most(0, b) else min(a_least, b_least)
    if op == "minimum":
        return [least], [a, b], min(sizes)
    if op == "maximum":
        return [a, b], [max(a_most, b_most)], max(sizes)
    if op == "mod" and b_least > 0:
        return [0], [b - 1], sizes[1] // 2
    if op == "int_div" and b_least > 0 and at_most(0, a):
        return [0], [a, a_most // b_least], sizes[0] // sizes[1]
    return None
