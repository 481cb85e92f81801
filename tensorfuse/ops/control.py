"""The loop, the lazy conditional, run-time checks, and markers that only affect gradients."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.hints import Array
from tensorfuse.graph.traversal import Graph, dependents, frontier, rebuild, toposort
from tensorfuse.graph.types import NullType, Type
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import as_size, dimshuffle, with_pattern
from tensorfuse.ops.constants import constant, tensor_type
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.evaluate import evaluate, observing, replaying
from tensorfuse.ops.primitive import Dims, Primitive, Rewritten, SameShape, Shapes
from tensorfuse.ops.reduce import reduce
from tensorfuse.ops.shape import for_each, or_zeros
from tensorfuse.ops.traits import Trait
from tensorfuse.ops.user_op import sources

#: The count of a loop that only its own test ends.
FOR_EVER = 2**53


@dataclass(frozen=True)
class Loop(Primitive):
    """Run ``body`` ``n`` times.

    ==============  ===========================================================================
    operands        n, the carries' first values, the sequences (each of length n), constants
    body's inputs   the carries, an element of each sequence, the constants
    body's outputs  the new carries, the step's results, and with ``until`` a boolean "stop"
    outputs         the carries' last values, then each result stacked over the steps
    ==============  ===========================================================================

    ``reverse`` visits the positions last to first; results stay at the positions of their elements. With ``until``
    (never with ``reverse``) the step that says stop is the last one. Results are then as long as the steps taken,
    or if ``padded`` are filled up to n with any values: backends see only that form. Carries keep their shapes,
    apart from those in ``resizing``.
    """

    name = "loop"
    body: Graph
    n_carry: int
    n_seq: int
    reverse: bool = False
    until: bool = False
    padded: bool = False
    resizing: tuple[int, ...] = ()

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return (self.body,)

    def __str__(self) -> str:
        return "loop{until}" if self.until else "loop{reverse}" if self.reverse else "loop"

    def split(self, items: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """The body's inputs, or the operands after n, as carries, sequences and constants."""
        a, b = self.n_carry, self.n_carry + self.n_seq
        return list(items[:a]), list(items[a:b]), list(items[b:])

    @property
    def results(self) -> list[Variable]:
        return self.body.outputs[self.n_carry : len(self.body.outputs) - self.until]

    def types(self, n: Variable, *operands: Variable) -> Any:
        stacked = [tensor_type(y.dtype, (False, *y.broadcastable)) for y in self.results]
        return [carry.type for carry in self.body.inputs[: self.n_carry]] + stacked

    def sizes(self, node: Apply) -> Sequence[int]:
        first = self.n_carry + self.n_seq
        return [0, *(1 + i for i in size_inputs(self.body) if i >= first)]

    def differentiable(self, node: Apply) -> Sequence[int]:
        return range(1, len(node.inputs))

    def compute(self, n: Any, *operands: Any) -> Any:
        carries, sequences, constants = self.split(operands)
        steps: list[list[Any]] = []
        for t in range(int(n))[:: -1 if self.reverse else 1]:
            values = evaluate(self.body, [*carries, *(np.asarray(s[t]) for s in sequences), *constants])
            carries = values[: self.n_carry]
            if self.results:
                steps.append(values[self.n_carry : len(values) - self.until])
            if self.until and values[-1]:
                break
        if self.padded and steps:
            steps += steps[-1:] * (int(n) - len(steps))
        if not steps:
            shapes = self._result_shapes([*carries, *(np.zeros(s.shape[1:], s.dtype) for s in sequences), *constants])
            return carries + [np.zeros((0, *shape), y.dtype) for y, shape in zip(self.results, shapes, strict=True)]
        return carries + [np.stack(ys[:: -1 if self.reverse else 1]) for ys in zip(*steps, strict=True)]

    def _result_shapes(self, operands: list[Any]) -> list[tuple[int, ...]]:
        """For a loop of no steps: what a step on made-up elements gives, if one can be taken."""
        token = replaying.set(True)
        try:
            with observing(None):
                return [np.shape(y) for y in evaluate(Graph(self.body.inputs, self.results), operands)]
        except (ArithmeticError, AssertionError, IndexError, ValueError) as error:
            raise_if_from_handler(error)
            return [tuple(map(int, y.broadcastable)) for y in self.results]
        finally:
            replaying.reset(token)

    def reached(self, roots: Iterable[Variable], reads: Callable[[Variable], Iterable[Variable]]) -> set[Variable]:
        """The variables of the body that ``roots`` depend on, in this step or an earlier one.

        ``reads`` gives the operands that count for a variable which a node computes.
        """
        new = dict(zip(self.body.inputs[: self.n_carry], self.body.outputs, strict=False))
        found: set[Variable] = set()
        stack = list(roots)
        while stack:
            if (x := stack.pop()) not in found:
                found.add(x)
                stack.extend(reads(x) if x.owner is not None else [new[x]] if x in new else ())
        return found

    def connected(self, node: Apply, outputs: Sequence[int]) -> Sequence[int]:
        # After no steps a carry's last value is its first one.
        ends = [*self.body.inputs[: self.n_carry], *self.results]
        found = self.reached([ends[k] for k in outputs], sources)
        return [i for i, x in enumerate(self.body.inputs, 1) if x in found]


class Carry(NamedTuple):
    first: Variable  # outside the loop
    inner: Variable  # a placeholder for its value when a step starts
    new: Variable  # its value when the step ends, of the placeholder's type


@dataclass
class OpenLoop:
    """A loop whose step refers to outer variables directly. Build or rewrite a loop in this form, then ``close``."""

    n: Any
    carries: list[Carry]
    sequences: list[tuple[Variable, Variable]]  # each sequence, and the placeholder for its element
    results: list[Variable]
    stop: Variable | None = None
    checks: Sequence[Variable] = ()
    reverse: bool = False
    padded: bool = False
    resizing: tuple[int, ...] = ()

    @classmethod
    def of(cls, node: Apply) -> OpenLoop:
        op: Loop = node.op
        firsts, sequences, constants = op.split(node.inputs[1:])
        inner, elements, _ = ([item.type(item.name) for item in group] for group in op.split(op.body.inputs))
        outputs, checks = op.body.inline([*inner, *elements, *constants])
        return cls(
            node.inputs[0],
            [Carry(*parts) for parts in zip(firsts, inner, outputs, strict=False)],
            list(zip(sequences, elements, strict=True)),
            outputs[op.n_carry : len(outputs) - op.until],
            outputs[-1] if op.until else None,
            checks,
            op.reverse,
            op.padded,
            op.resizing,
        )

    @property
    def placeholders(self) -> list[Variable]:
        return [carry.inner for carry in self.carries] + [element for _, element in self.sequences]

    @property
    def outputs(self) -> list[Variable]:
        return [carry.new for carry in self.carries] + self.results + ([] if self.stop is None else [self.stop])

    def varying(self, outer: Any = ()) -> set[Variable]:
        """The variables that change with the step. ``outer``, if given, holds variables that are known not to."""
        return dependents(toposort([*self.outputs, *self.checks], outer), self.placeholders)

    def close(self, varying: set[Variable] | None = None) -> list[Variable]:
        """The loop's outputs. Whatever is not ``varying`` is computed once, outside."""
        inside = self.varying() if varying is None else varying
        constants = frontier([*self.outputs, *self.checks], inside)
        body = Graph.cut([*self.placeholders, *constants], self.outputs, self.checks)
        until = self.stop is not None
        op = Loop(body, len(self.carries), len(self.sequences), self.reverse, until, self.padded, self.resizing)
        outer = [carry.first for carry in self.carries] + [sequence for sequence, _ in self.sequences]
        return op(as_size(self.n), *outer, *constants, return_list=True)


@dataclass(frozen=True)
class IfElse(Primitive):
    """Operands: a boolean scalar, n values for true, n of the same types for false. The plan makes it a ``Cond``."""

    name = "ifelse"
    traits = Trait.CARRIES
    surface = True

    def types(self, condition: Variable, *values: Variable) -> Any:
        return [value.type for value in values[: len(values) // 2]]

    def compute(self, condition: Any, *values: Any) -> Any:
        half = len(values) // 2
        return list(values[:half] if condition else values[half:])

    def decompose(self, condition: Variable, *values: Variable) -> Rewritten:
        half, inner = len(values) // 2, [value.type() for value in values]
        return Cond(Graph(inner, inner[:half]), Graph(inner, inner[half:]))(condition, *values, return_list=True)

    def connected(self, node: Apply, outputs: Sequence[int]) -> Sequence[int]:
        return [0, *(1 + k + half for k in outputs for half in (0, node.nout))]

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        """Where the cases may choose differently, both branches are computed."""
        condition, *values = operands
        values = [
            with_pattern(for_each(x, m, n), (False, *old.broadcastable))
            for x, m, old in zip(values, mapped[1:], node.inputs[1:], strict=True)
        ]
        if not mapped[0]:
            return self(condition, *values, return_list=True)
        return [select_cases(condition, a, b) for a, b in zip(values[: node.nout], values[node.nout :], strict=True)]

    def jvp(self, node: Apply, tangents: Sequence[Variable | None]) -> Sequence[Variable | None]:
        half = node.nout
        moving = [k for k in range(half) if tangents[1 + k] is not None or tangents[1 + half + k] is not None]
        values = [or_zeros(tangents[start + k], node.inputs[start + k]) for start in (1, 1 + half) for k in moving]
        found = dict(zip(moving, self(node.inputs[0], *values, return_list=True), strict=True))
        return [found.get(k) for k in range(half)]


def select_cases(condition: Variable, a: Variable, b: Variable) -> Variable:
    return E.switch(dimshuffle(condition, (0, *["x"] * (a.ndim - 1))), a, b)


@dataclass(frozen=True)
class Cond(Primitive):
    """Operands: a boolean scalar, then the inputs of both branches. Only the chosen branch runs.

    ``uniform`` says that shapes are valid in both branches and that their results' agree: backends see only that form.
    If shapes are valid in both, but some results' are not known to agree, those are in ``resizing``.
    """

    name = "cond"
    true: Graph
    false: Graph
    uniform: bool = False
    resizing: tuple[int, ...] = ()

    def __str__(self) -> str:
        return "cond"

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return self.true, self.false

    def types(self, condition: Variable, *operands: Variable) -> Any:
        return [output.type for output in self.true.outputs]

    def sizes(self, node: Apply) -> Sequence[int]:
        return sorted({1 + i for body in self.bodies for i in size_inputs(body)})

    def compute(self, condition: Any, *operands: Any) -> Any:
        return evaluate(self.true if condition else self.false, operands)


def map_bodies(node: Apply, change: Callable[[Graph], Graph]) -> list[Variable] | None:
    """A rule for ``rebuild``: the node's outputs with ``change`` made to each of its bodies, if it has any."""
    if not isinstance(node.op, Primitive) or not node.op.bodies:
        return None
    changed = {key: change(value) for key, value in node.op.params.items() if isinstance(value, Graph)}
    if all(body.roots == getattr(node.op, key).roots for key, body in changed.items()):
        return None
    outputs = [output.clone() for output in node.outputs]
    return Apply(replace(node.op, **changed), node.inputs, outputs, node.origin).outputs


def rewrite_everywhere(rule: Callable[[Apply], Rewritten], graph: Graph) -> Graph:
    """``graph`` with a rule for ``rebuild`` applied to each node that has no body, at any depth."""

    def visit(node: Apply) -> Rewritten:
        return map_bodies(node, partial(rewrite_everywhere, rule)) if getattr(node.op, "bodies", ()) else rule(node)

    return graph.with_roots(rebuild(graph.roots, rule=visit))


def resized(node: Apply) -> list[Variable]:
    """The outputs of a loop or a conditional whose shapes only running it can tell."""
    return [node.outputs[k] for k in node.op.resizing] if isinstance(node.op, (Loop, Cond)) else []


def names_within(node: Apply) -> set[str]:
    """The primitives in the node's bodies, at any depth."""
    return {inner.op.name for body in node.op.bodies for inner in body.all_nodes() if isinstance(inner.op, Primitive)}


def size_inputs(graph: Graph) -> list[int]:
    """Positions of the inputs that some node takes as a size."""
    used = {node.inputs[i] for node in graph.nodes() if isinstance(node.op, Primitive) for i in node.op.sizes(node)}
    return [i for i, item in enumerate(graph.inputs) if item in used]


class _Identity(SameShape):
    surface = True
    view = True
    linear = (0,)

    def compute(self, x: Array, *others: Any) -> Array:
        return x

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        return [g]

    def decompose(self, x: Variable, *others: Variable) -> Rewritten:
        return x

    def differentiable(self, node: Apply) -> Sequence[int]:
        return (0,)


@dataclass(frozen=True)
class Identity(_Identity):
    """A new variable with the same value."""

    name = "identity"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR | Trait.BY_ROWS


@dataclass(frozen=True)
class Mention(_Identity):
    """Operand 0. A function accepts the inputs of the other operands, such as a gradient's cost, and needs none."""

    name = "mention"
    traits = Identity.traits


@dataclass(frozen=True)
class Prefer(_Identity):
    """Operand 0. The others are a loop's outputs twice: from a copy that also logs for the gradient, then its own.

    The plan takes the first for the second, so that the loop runs once.
    """

    name = "prefer"
    traits = Identity.traits

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        return self(for_each(operands[0], mapped[0], n), *operands[1:])


@dataclass(frozen=True)
class Cotangent(_Identity):
    """Operand 0, which is what operand 1, the cotangent of a spelled-out composite, adds to that of one of its leaves.

    Then come the composite's result and its leaves: see ``transform.spelled``.
    """

    name = "cotangent"
    traits = Identity.traits
    leaf: int
    size: int  # the nodes of the form, so that it is not taken for another of the same leaves


@dataclass(frozen=True)
class AfterFirst(Primitive):
    """Operand 1, a loop's states. Operand 0 has the initial states before them, where Theano's programs look."""

    name = "after_first"
    traits = Trait.CARRIES
    surface = True
    linear = (1,)

    def compute(self, whole: Array, states: Array) -> Array:
        return states

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable | None]:
        return [None, g]

    def decompose(self, whole: Variable, states: Variable) -> Rewritten:
        return states

    def differentiable(self, node: Apply) -> Sequence[int]:
        return (1,)


def without_mentions(
    outputs: Sequence[Variable], sources: Iterable[Variable] | None = None, kept: Iterable[Variable] = ()
) -> list[Variable]:
    """If ``sources`` are given, only the mentions that depend on them go. Nothing above ``kept`` is looked at.

    So does each ``Cotangent`` that names something which the outputs do not otherwise need.
    """
    done = {x: x for x in kept}
    nodes = toposort(outputs, done)
    found = [node for node in nodes if isinstance(node.op, Mention)]
    if found and sources is not None:
        inside = dependents(nodes, sources)
        found = [node for node in found if node.out in inside]
    if any(isinstance(node.op, Cotangent) for node in nodes):
        needed, gone = set(outputs), set(found)
        for node in reversed(nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs[:1] if isinstance(node.op, (Cotangent, Mention)) else node.inputs)
        found = [n for n in nodes if n in gone or isinstance(n.op, Cotangent) and not needed.issuperset(n.inputs)]
    if not found:
        return list(outputs)
    for node in found:
        done[node.out] = rebuild(node.inputs[:1], memo=done)[0]
    return rebuild(outputs, memo=done)


@dataclass(frozen=True)
class Unset(Primitive):
    """What a branch gives for a value that only the other one makes. Nothing reads it, so any shape will do."""

    name = "unset"
    traits = Trait.CARRIES
    dtype: str
    pattern: tuple[bool, ...]

    def types(self) -> Type:
        return tensor_type(self.dtype, self.pattern)

    def shape(self, s: Shapes) -> Dims:
        return tuple(map(int, self.pattern))

    def compute(self) -> Array:
        return np.zeros(tuple(map(int, self.pattern)), self.dtype)


@dataclass(frozen=True)
class Check(_Identity):
    """Operand 0, provided that the other operands are all true; else the built-in exception ``error``."""

    name = "check"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR | Trait.MAY_FAIL
    error: str
    message: str

    def compute(self, x: Array, *conditions: Any) -> Array:
        if not all(np.all(condition) for condition in conditions):
            raise getattr(builtins, self.error)(self.message)
        return x

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        return self(for_each(operands[0], mapped[0], n), *operands[1:])

    def guard(self, node: Apply) -> tuple[Any, Variable]:
        valid = constant(True, "bool")
        for condition in node.inputs[1:]:
            valid = valid & reduce("all", cast(condition, "bool"))
        return node.inputs[0], valid


class Raised(Exception):
    """Which of a traced function's own exceptions has been reached, and the values in it."""

    def __init__(self, number: int, values: Sequence[Array]) -> None:
        super().__init__("The traced function raises an exception")
        self.number, self.values = number, values


@dataclass(frozen=True)
class Raise(Check):
    """Operand 0, provided that operand 1 is true; else ``Raised``, with the other operands."""

    name = "raise"
    error: str = ""
    message: str = ""
    number: int = 0

    def compute(self, x: Array, *operands: Array) -> Array:
        if not np.all(operands[0]):
            first = np.unravel_index(np.argmin(operands[0]), np.shape(operands[0]))  # of the cases, under vmap
            raise Raised(self.number, [np.asarray(y[first]) for y in operands[1:]])
        return x

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        return self(*(for_each(x, m, n) for x, m in zip(operands, mapped, strict=True)))

    def guard(self, node: Apply) -> tuple[Variable, Variable]:
        return node.inputs[0], reduce("all", node.inputs[1])


@dataclass(frozen=True)
class GradMarker(_Identity):
    """The identity, whose gradient is "zero", "disconnected" or "undefined", or is scaled or clipped by ``values``."""

    name = "grad_marker"
    traits = Trait.BY_ROWS
    kind: str
    values: tuple[float, ...] = ()

    @property
    def linear(self) -> Any:  # type: ignore[override]
        return () if self.kind in ("zero", "disconnected") else (0,)

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        if self.kind == "undefined":
            return [NullType("It passes through undefined_grad.")()]
        values = [constant(value, g.dtype) for value in self.values] + [cast(x, g.dtype) for x in node.inputs[1:]]
        if self.kind == "clip":
            return [E.minimum(E.maximum(g, values[0]), values[1])]
        return [g * values[0]] if self.kind == "scale" else ()

    def differentiable(self, node: Apply) -> Sequence[int]:
        return () if self.kind == "disconnected" else (0,)

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        x = for_each(operands[0], mapped[0], n)
        pairs = zip(operands[1:], mapped[1:], strict=True)
        return self(
            x, *(dimshuffle(y, (0, *["x"] * (x.ndim - y.ndim), *range(1, y.ndim))) if m else y for y, m in pairs)
        )

    def jvp(self, node: Apply, tangents: Sequence[Variable | None]) -> Sequence[Variable | None]:
        if self.kind == "undefined":
            return [NullType("It is undefined_grad.")()]
        return [tangents[0] if self.linear else None]
