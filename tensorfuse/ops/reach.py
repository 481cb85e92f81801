"""Which elements of a cotangent are zero because the program never reads them, and not by chance."""

from __future__ import annotations

from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import dims, with_pattern
from tensorfuse.ops.constants import uniform_value
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.primitive import operands_of
from tensorfuse.ops.shape import broadcast, full_like

_DEPTH = 12
_MOVES = ("dimshuffle", "rebroadcast", "reshape", "flip", "slice", "subtensor")
_UPDATES = ("inc_subtensor", "slice_update", "scatter")


def reached(g: Variable) -> Variable:
    """Booleans of ``g``'s shape: false where it is zero at any point, as the gradient of indexing is."""
    counts = _counts(g, _DEPTH)
    return full_like(g, 1, "bool") if counts is None else counts > 0


def _counts(g: Variable, depth: int) -> Variable | None:
    """Positive wherever ``g`` is reached, and zero elsewhere; None if that is everywhere."""
    if not depth:
        return None
    if (parts := operands_of(g, "check")) and uniform_value(parts[0]) == 0:
        return full_like(g, 0, "int32")
    if parts := operands_of(g, *_MOVES):
        inner = _counts(parts[0], depth - 1)
        return None if inner is None else g.owner.op(inner, *parts[1:])
    if (parts := operands_of(g, *_UPDATES)) and uniform_value(parts[0]) == 0:
        inner = _counts(parts[1], depth - 1) or full_like(parts[1], 1, "int32")
        return g.owner.op(full_like(g, 0, "int32"), inner, *parts[2:])
    if parts := operands_of(g, "mul", "cast", "neg", "real"):
        known = [inner for x in parts if (inner := _counts(x, depth - 1)) is not None]
        return with_pattern(broadcast(known[0], dims(g)), g.broadcastable) if known else None
    if parts := operands_of(g, "add"):
        known = [inner for x in parts if (inner := _counts(x, depth - 1)) is not None]
        return E.add(*known) if len(known) == len(parts) else None
    return None
