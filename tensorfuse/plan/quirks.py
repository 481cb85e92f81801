"""What an engine gets wrong or lacks, as it declares it, and the passes that mend a graph for it.

``mend`` comes last, on the graph that is about to be lowered: the simplifier would undo what it adds.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tensorfuse.graph.traversal import Graph, Node
from tensorfuse.graph.types import FLOAT_DTYPES
from tensorfuse.ops.axes import with_pattern
from tensorfuse.ops.constants import constant
from tensorfuse.ops.control import rewrite_everywhere
from tensorfuse.ops.elemwise import E, Elemwise, cast
from tensorfuse.ops.primitive import Rewritten, has
from tensorfuse.ops.reduce import ArgMax, Reduce, reduce
from tensorfuse.ops.traits import Trait
from tensorfuse.plan.build import rewriting
from tensorfuse.plan.layout import with_channels_last
from tensorfuse.plan.rounding import with_fences

#: Primitives, each given by its name or by a trait.
Selection = Collection[str | Trait]

_AS_LOGIC = {"add": "or", "maximum": "or", "mul": "and", "minimum": "and"}
_LOGIC = ("and", "or", "xor", "invert", "all", "any", "nonzero")
_BY_WAY_OF = {"int8": "int32", "uint8": "int32", "int16": "int32", "uint16": "int32", "uint32": "int64"}


def _selects(selection: Selection, node: Node) -> bool:
    return any(item == node.op.name if isinstance(item, str) else has(node, item) for item in selection)


@dataclass(frozen=True)
class Widen:
    """The engine computes in ``dtypes[d]`` in place of ``d``: ``only`` these primitives, or else all ``but`` those.

    It must hold ``d``, cast it, and have logic on booleans. int64 may stand for uint64, except in a division.
    """

    dtypes: Mapping[str, str]
    only: Selection | None = None
    but: Selection = ()

    def covers(self, node: Node) -> bool:
        return (self.only is None or _selects(self.only, node)) and not _selects(self.but, node)


@dataclass(frozen=True)
class Quirks:
    #: The first that covers a node and names a dtype decides what stands for that dtype.
    widen: tuple[Widen, ...] = ()
    #: Which of max, min, argmax, maximum and minimum may pass a NaN over.
    drops_nan: Selection = ()
    #: A cast from a float to a narrow integer clamps, where NumPy's wraps.
    saturates: bool = False
    #: Its compiler regroups float arithmetic, fuses multiply-adds and multiplies by reciprocals, as XLA does.
    regroups: bool = False
    #: Its compiler may fuse a multiply and an add, though it regroups nothing.
    contracts: bool = False
    #: It takes convolutions and poolings as ``ChannelsLast`` nodes; with ``maps_last``, filters as (*spatial, in, out).
    channels_last: bool = False
    maps_last: bool = False


def mend(graph: Graph, quirks: Quirks, as_written: bool = False) -> Graph:
    """``graph`` with its meaning kept on an engine that has these quirks. The inputs stay the same variables."""
    with rewriting():
        if quirks.drops_nan:
            graph = rewrite_everywhere(partial(_keeping_nan, quirks.drops_nan), graph)
        if quirks.regroups or quirks.contracts:
            graph = with_fences(graph, as_written)
        if quirks.widen:
            graph = rewrite_everywhere(partial(_widened, quirks.widen), graph)
        if quirks.saturates:
            graph = rewrite_everywhere(_wrapping_cast, graph)
        return with_channels_last(graph, quirks.maps_last) if quirks.channels_last else graph


def _keeping_nan(careless: Selection, node: Node) -> Rewritten:
    if not _selects(careless, node) or node.inputs[0].dtype not in FLOAT_DTYPES:
        return None
    op, x = node.op, node.inputs[0]
    if isinstance(op, Reduce):
        return E.switch(reduce("any", E.neq(x, x), op.axes), constant(np.nan, x.dtype), node.out)
    if isinstance(op, ArgMax):
        is_nan = E.neq(x, x)
        return E.switch(reduce("any", is_nan, [op.axis]), op(is_nan), node.out)
    return op.decompose(*node.inputs)


def _wrapping_cast(node: Node) -> Rewritten:
    if node.op.name != "cast" or node.inputs[0].dtype not in FLOAT_DTYPES or node.out.dtype not in _BY_WAY_OF:
        return None
    return cast(cast(node.inputs[0], _BY_WAY_OF[node.out.dtype]), node.out.dtype)


def _widened(widenings: tuple[Widen, ...], node: Node) -> Rewritten:
    op, name = node.op, node.op.name
    # A switch's condition stays a boolean.
    kept, operands = (node.inputs[:1], node.inputs[1:]) if name == "switch" else ([], node.inputs)
    if name in ("cast", "copy", "dim") or name in _LOGIC and operands[0].dtype == "bool":
        return None
    wider = {old: new for each in widenings[::-1] if each.covers(node) for old, new in each.dtypes.items()}
    if name in ("int_div", "mod"):
        wider.pop("uint64", None)
    if all(wider.get(x.dtype, x.dtype) == x.dtype for x in (*operands, *node.outputs[: isinstance(op, Reduce)])):
        return None
    if name in _AS_LOGIC and node.out.dtype == "bool":
        return Elemwise(_AS_LOGIC[name])(*operands)
    if isinstance(op, Reduce):
        working = wider.get(op.dtype, op.dtype)
        operands, op = [cast(operands[0], op.dtype)], replace(op, dtype=working, acc_dtype=working)
    made_signed = operands[0].dtype == "uint64" and wider.get("uint64") == "int64"
    operands = [cast(x, wider.get(x.dtype, x.dtype)) for x in operands]
    if made_signed and name in ("abs", "sgn"):
        results = operands if name == "abs" else [E.neq(operands[0], constant(0, "int64"))]
    elif made_signed and name == "pow":
        # Beyond 2**62 the powers of a 64-bit integer repeat, so an exponent that reads as negative has a stand-in.
        (x, y), zero, low, high = operands, *(constant(n, "int64") for n in (0, 2**62 - 1, 2**62))
        results = [op(x, E.switch(y < zero, y & low | high, y))]
    elif made_signed and has(node, Trait.ORDERS):
        # With the top bit flipped, the signed order is the unsigned one.
        top = constant(-(2**63), "int64")
        result = op(*(E.xor(x, top) for x in operands))
        results = [E.xor(result, top) if node.out.dtype == "uint64" else result]
    else:
        results = op(*kept, *operands, return_list=True)
    return [with_pattern(cast(y, old.dtype), old.broadcastable) for y, old in zip(results, node.outputs, strict=True)]
