"""Rules for ops that hold a graph or another op, and for the conditional."""

from __future__ import annotations

from collections.abc import Sequence

from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import Dim, as_size, dimshuffle, pad_left
from tensorfuse.ops.control import Check, IfElse
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.primitive import Rewritten
from tensorfuse.pytensor_mode.host import Performed
from tensorfuse.pytensor_mode.scan import row_of
from tensorfuse.pytensor_mode.translate import Node, conformed, outputs_of, rule, translated
from tensorfuse.transform.batching import vectorise


@rule("OpFromGraph", any_type=True)
def _inlined(node: Node, *operands: Variable) -> Rewritten:
    return translated(node.op.fgraph, operands)


@rule("IfElse", any_type=True)
def _ifelse(node: Node, condition: Variable, *values: Variable) -> Rewritten:
    values = tuple(conformed(x, y) for x, y in zip(values, [*node.outputs] * 2, strict=True))
    return IfElse()(cast(condition, "bool"), *values, return_list=True)


@rule("Blockwise")
def _blockwise(node: Node, *operands: Variable) -> Rewritten:
    """If the core needs the host, PyTensor's own loop over the cases is the faster one."""
    rank = node.op.batch_ndim(node)
    results = _over_batch(node.op._create_dummy_core_node(node.inputs), operands, rank)
    own = Graph.cut(list(dict.fromkeys(operands)), results).all_nodes() if rank else ()
    return None if any(isinstance(inner.op, Performed) for inner in own) else results


def _over_batch(core: Node, operands: Sequence[Variable], rank: int) -> list[Variable]:
    """``core`` for each case along the first ``rank`` axes. An operand is shared along those of length 1."""
    if not rank:
        return outputs_of(core, [conformed(x, old) for x, old in zip(operands, core.inputs, strict=True)])
    cases = [dimshuffle(x, range(1, x.ndim)) if x.broadcastable[0] else row_of(x) for x in operands]
    results = _over_batch(core, cases, rank - 1)
    stacks = {case: x for case, x in zip(cases, operands, strict=True) if not x.broadcastable[0]}
    if not stacks:
        return [pad_left(y, y.ndim + 1) for y in results]
    n, *others = (Dim(0)(x) for x in stacks.values())
    if others:
        n = Check("ValueError", "The operands differ in a batch axis")(n, *(E.eq(n, m) for m in others))
    return vectorise(results, stacks, as_size(n), set(operands))
