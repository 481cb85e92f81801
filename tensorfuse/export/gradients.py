"""Gradients that a program gives by rule, in forms that an engine's own autodiff can follow.

The plan would drop ``GradMarker`` and ``WithGradient``. ``opened`` first replaces them with nodes that no rewrite looks
through, and writes each rule out in the graph, so that it is simplified, sized and mended with the rest. Just before
lowering, ``closed`` cuts each rule out again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tensorfuse.graph.hints import Array
from tensorfuse.graph.traversal import Graph, dependents, frontier, inputs, rebuild, toposort
from tensorfuse.graph.types import COMPLEX_DTYPES, HELD_FLOATS, NullType, Type
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import with_pattern
from tensorfuse.ops.control import GradMarker, Loop, map_bodies
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.primitive import Dims, Primitive, Rewritten, SameShape, Shapes, is_tensor
from tensorfuse.ops.traits import Trait
from tensorfuse.ops.with_gradient import WithGradient
from tensorfuse.transform.reverse import conjugated
from tensorfuse.transform.steps import truncation

_NOT_EXPORTED = "A gradient's rule could not be exported."
_SECOND_ORDER = "An export does not differentiate a gradient's rule through another such rule."
_TRUNCATED = "An export cannot follow scan's truncate_gradient."


@dataclass(frozen=True)
class Stopped(SameShape):
    """The operand, with no gradient."""

    name = "stopped"
    view = True

    def compute(self, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class Forbidden(SameShape):
    """The operand. A gradient that reaches it is an error."""

    name = "forbidden"
    view = True
    why: str

    @property
    def message(self) -> str:
        return f"This gradient cannot be taken. {self.why} Or export a function that computes the gradient itself."

    def compute(self, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class _Leading(Primitive):
    """Its first ``count`` operands. ``key`` pairs the nodes of one rule."""

    key: object
    count: int

    def types(self, *operands: Variable) -> list[Type]:
        return [y.type for y in operands[: self.count]]

    def shape(self, s: Shapes, *operands: Variable) -> list[Dims]:
        return [s.of(y) for y in operands[: self.count]]

    def compute(self, *values: Array) -> list[Array]:
        return list(values[: self.count])


@dataclass(frozen=True)
class _Seeds(_Leading):
    """Stands for the cotangents. It takes all that the rule reads, so it stays in the loop or branch of its rule."""

    name = "seeds"
    traits = Trait.CARRIES


@dataclass(frozen=True)
class _Open(_Leading):
    """Operands: the values, the inputs that have a gradient, a term for each of those, and a seed."""

    name = "open_rule"
    traits = Trait.CARRIES


@dataclass(frozen=True)
class Ruled(Primitive):
    """Operands: ``count`` values, which are its results; the inputs that have a gradient; and what ``rule`` reads.

    ``rule`` maps those last operands and the results' cotangents to the inputs' cotangents.
    """

    name = "ruled"
    traits = Trait.CARRIES
    rule: Graph
    count: int

    def types(self, *operands: Variable) -> list[Type]:
        return [y.type for y in operands[: self.count]]

    @property
    def first_read(self) -> int:
        return self.count + len(self.rule.outputs)


def is_kept(node: Apply) -> bool:
    """Whether ``opened`` made it."""
    return isinstance(node.op, (Stopped, Forbidden, _Leading))


def has_rules(graph: Graph) -> bool:
    return any(isinstance(node.op, (GradMarker, WithGradient)) for node in graph.all_nodes())


def opened(graph: Graph, conjugates: bool, refusal: str | None = None) -> Graph:
    """``conjugates`` says that the engine's cotangents are the conjugates of JAX's.

    With a ``refusal``, a gradient that needs a rule is an error that says so.
    """
    return graph.with_roots(rebuild(graph.roots, rule=partial(_open_node, conjugates, refusal)))


def without_rules(graph: Graph) -> Graph:
    """For where the engine cannot run a rule. The values can still be exported."""
    return opened(graph, False, _NOT_EXPORTED)


def _is_inexact(x: Variable) -> bool:
    return is_tensor(x) and x.dtype in HELD_FLOATS + COMPLEX_DTYPES


def _marked(op: Stopped | Forbidden, variables: Sequence[Variable]) -> list[Variable]:
    return [op(x) if _is_inexact(x) else x for x in variables]


def _open_node(conjugates: bool, refusal: str | None, node: Apply) -> Rewritten:
    op = node.op
    if isinstance(op, Loop) and truncation(node) is not None:
        node = node.clone_with_new_inputs(_marked(Forbidden(_TRUNCATED), node.inputs))
    if not isinstance(op, (GradMarker, WithGradient)) or op == GradMarker("truncate"):
        return map_bodies(node, partial(opened, conjugates=conjugates, refusal=refusal)) or node.outputs
    values = node.inputs[: node.nout]
    if op == GradMarker("scale", (1.0,)) or not any(map(_is_inexact, values)):
        return values
    if op in (GradMarker("zero"), GradMarker("disconnected")):
        return _marked(Stopped(), values)
    if refusal is not None:
        return _marked(Forbidden(refusal), values)
    return _with_rule(node, conjugates)


def _with_rule(node: Apply, conjugates: bool) -> list[Variable]:
    values, key = node.inputs[: node.nout], object()
    moving = [k for k, y in enumerate(values) if _is_inexact(y)]
    results = _marked(Stopped(), [values[k] for k in moving])
    seeds = _Seeds(key, len(moving))(*results, *node.inputs, return_list=True)
    cotangents = [dict(zip(moving, seeds, strict=True)).get(k) for k in range(node.nout)]
    found = conjugated(node.op.vjp(node, *conjugated(cotangents))) if conjugates else node.op.vjp(node, *cotangents)
    connected = node.op.connected(node, moving)
    wrt, terms = [], []
    for i, (x, term) in enumerate(zip(node.inputs, found, strict=False)):
        if term is None or i not in connected or not _is_inexact(x):
            continue
        if isinstance(term.type, NullType):
            x, term = Forbidden(term.type.why_null)(x), x
        elif x.dtype not in COMPLEX_DTYPES and term.dtype in COMPLEX_DTYPES:
            term = E.real(term)
        wrt.append(x)
        terms.append(with_pattern(cast(term, x.dtype), x.broadcastable))
    given = {x: x for x in (*node.inputs, *seeds)}
    given.update(zip(node.outputs, _marked(Forbidden(_SECOND_ORDER), values), strict=True))
    if any(x not in given and not isinstance(x, Constant) for x in inputs(terms, given)):
        return _marked(Forbidden(f"{_NOT_EXPORTED} It uses a variable that is not among its op's inputs."), values)
    terms = rebuild(terms, given, partial(_open_node, conjugates, _SECOND_ORDER))
    if wrt:
        results = _Open(key, len(moving))(*results, *wrt, *terms, seeds[0], return_list=True)
    return [dict(zip(moving, results, strict=True)).get(k, y) for k, y in enumerate(values)]


def closed(graph: Graph) -> Graph:
    """Of what ``opened`` made, only ``Stopped``, ``Forbidden`` and ``Ruled`` are left."""
    return _without_seeds(graph.with_roots(rebuild(graph.roots, rule=_close_node)))


def _without_seeds(graph: Graph) -> Graph:
    """Values still read seeds where a loop of a rule has been merged with one of theirs."""
    roots = rebuild(graph.roots, rule=lambda node: node.inputs[: node.nout] if isinstance(node.op, _Seeds) else None)
    return graph.with_roots(roots)


def _close_node(node: Apply) -> Rewritten:
    op = node.op
    if not isinstance(op, _Open):
        return map_bodies(node, closed)
    values, rest = node.inputs[: op.count], node.inputs[op.count : -1]
    wrt, terms = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    source = node.inputs[-1].owner
    while source is not None and source.inputs and not isinstance(source.op, _Seeds):  # past what mended the seed
        source = source.inputs[0].owner
    if source is None or source.op != _Seeds(op.key, op.count):
        raise NotImplementedError("Cannot export: a rewrite has parted the rule of a gradient from its values.")
    seeds = source.outputs
    inside = dependents(toposort(terms, seeds), seeds)
    read = [x for x in frontier(terms, inside.difference(seeds)) if x not in seeds]
    rule = _without_seeds(Graph.cut([*read, *seeds], terms))
    return Ruled(rule, op.count)(*values, *wrt, *read, return_list=True)
