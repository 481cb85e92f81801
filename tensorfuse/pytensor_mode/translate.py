"""The walk over one of PyTensor's graphs, and the table of rules that it asks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from pytensor.graph import basic as theirs
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import toposort
from pytensor.scalar import ScalarOp
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.type import TensorType

from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.traversal import as_list
from tensorfuse.graph.types import Generic
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import pad_left, with_pattern
from tensorfuse.ops.constants import constant
from tensorfuse.ops.elemwise import cast
from tensorfuse.ops.primitive import Rewritten
from tensorfuse.pytensor_mode.host import Performed, is_dense, is_scalar, our_type

Node: TypeAlias = theirs.Apply
#: It takes PyTensor's node and our operands. With None, the node runs on the host.
Rule = Callable[..., Rewritten]
RuleT = TypeVar("RuleT", bound=Rule)

#: By the name of an op's class, since classes move between PyTensor's versions.
RULES: dict[str, Rule] = {}
#: The rules that also take operands which are no dense tensors.
_FOR_ANY_TYPE: set[Rule] = set()
_MEANINGS = ("perform", "impl", "make_thunk")


def rule(*names: str, any_type: bool = False) -> Callable[[RuleT], RuleT]:
    def add(function: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(names, function))
        if any_type:
            _FOR_ANY_TYPE.add(function)
        return function

    return add


def rule_of(kind: type) -> Rule | None:
    """That of the nearest class that has one, unless a subclass on the way computes something of its own."""
    for base in kind.__mro__:
        if base.__name__ in RULES and base.__module__.startswith("pytensor."):
            return RULES[base.__name__]
        if any(name in vars(base) for name in _MEANINGS):
            break
    return None


def translated(fgraph: FunctionGraph, operands: Sequence[Variable]) -> list[Variable]:
    """The graph's outputs, with ``operands`` for its inputs. For a graph of scalars they may be arrays."""
    done = {x: conformed(value, x) for x, value in zip(fgraph.inputs, operands, strict=True)}

    def ours(x: theirs.Variable) -> Variable:
        if x not in done:
            done[x] = conformed(constant(x.data, x.dtype), x) if is_dense(x.type) else Generic().make_constant(x.data)
        return done[x]

    for node in toposort(fgraph.outputs, blockers=fgraph.inputs):
        done.update(zip(node.outputs, outputs_of(node, list(map(ours, node.inputs))), strict=True))
    return list(map(ours, fgraph.outputs))


def outputs_of(node: Node, operands: Sequence[Variable]) -> list[Variable]:
    return by_rule(node, operands) or _on_host(node, operands)


def by_rule(node: Node, operands: Sequence[Variable]) -> list[Variable] | None:
    function = rule_of(type(node.op))
    if function is None:
        return None
    if function not in _FOR_ANY_TYPE and not all(is_dense(x.type) for x in (*node.inputs, *node.outputs)):
        return None
    try:
        results = function(node, *operands)
        return None if results is None else list(map(conformed, as_list(results), node.outputs))
    except (IndexError, TypeError, ValueError) as error:
        raise_if_from_handler(error)
        return None  # a dtype that our op lacks, or an error that belongs to the call


def _on_host(node: Node, operands: Sequence[Variable]) -> list[Variable]:
    if isinstance(node.op, ScalarOp) and (rank := max((x.ndim for x in operands), default=0)):
        operands = [pad_left(x, rank) for x in operands]
        node = Elemwise(node.op).make_node(*(TensorType(x.dtype, shape=x.type.shape)() for x in operands))
    return Performed(node).make_node(*operands).outputs


def conformed(new: Variable, old: theirs.Variable) -> Variable:
    """``new`` in the dtype of ``old``, and with the same axes declared to have length 1."""
    if not is_dense(old.type):
        return new
    new = cast(new, old.type.dtype)
    return new if is_scalar(old.type) else with_pattern(new, our_type(old.type).broadcastable)
