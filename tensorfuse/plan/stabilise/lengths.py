"""The square of a length is smooth at the origin, though the length is not."""

from __future__ import annotations

from tensorfuse.graph.types import COMPLEX_DTYPES
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.matching import made, named, square
from tensorfuse.plan.stabilise.walk import STABILISING, Stabilised

_SQUARED_LENGTH = square(made(("sqrt", "norm_root", "abs", "hypot")).called("length"))
_ROOT = made("sqrt", named("total")) | made("norm_root", named("total"), 0.5)
_SUM_OF_SQUARES = made("sum", square(named("x")))


@STABILISING.of("sqr", "pow", "mul")
def _squared_length(s: Stabilised, node: Apply) -> Variable | None:
    if not (found := s.match(_SQUARED_LENGTH, node.out)) or (length := found["length"]).dtype != node.out.dtype:
        return None
    if root := s.match(_ROOT, length):
        is_sum = s.kind(length) == "norm_root" or s.match(_SUM_OF_SQUARES, root["total"])
        return root["total"] if is_sum else None
    sides = s.operands(length, "abs", "hypot")
    if sides and sides[0].dtype in COMPLEX_DTYPES:
        sides = [E.real(sides[0]), E.imag(sides[0])]
    squares = [E.sqr(cast(x, length.dtype)) for x in sides]
    return sum(squares[1:], squares[0]) if squares else None
