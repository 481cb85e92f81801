"""The one adapter from an Op that is written in Theano's way to the rules of a primitive."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from tensorfuse.graph.op import Op, perform
from tensorfuse.graph.traversal import ancestors, as_list
from tensorfuse.graph.types import COMPLEX_DTYPES, DisconnectedType, NullType
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.axes import as_size
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.primitive import Dims, Primitive, Shapes, has_own_gradient, is_tensor
from tensorfuse.ops.shape import full_like

Terms = Sequence[Variable | None]


class ShapeError(Exception):
    """For an Op's ``infer_shape`` to raise when it cannot tell."""


def rules_of(node: Apply) -> Primitive:
    """What knows the node's derivatives, whatever kind of op it has."""
    return node.op if isinstance(node.op, Primitive) and not has_own_gradient(node.op) else UserRules(node)


def sources(x: Variable) -> list[Variable]:
    """The operands whose values affect ``x``, as ``grad`` sees it."""
    return [x.owner.inputs[i] for i in rules_of(x.owner).connected(x.owner, [x.index])]


class OnHost(Op):
    """Runs the ``perform`` that a user's subclass of a primitive has, which no rewrite or engine may stand in for."""

    def __init__(self, node: Apply) -> None:
        self.node = node

    def __str__(self) -> str:
        return type(self.node.op).__name__

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [y.type() for y in self.node.outputs], self.node.origin)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        own = self.node.op
        (Op if hasattr(own, "make_thunk") else type(own)).perform(own, self.node, inputs, output_storage)


def nearest(op: Op, *methods: str) -> str | None:
    """Which of these the op's own class, or else its nearest base, defines. Within one class, the first listed."""
    return next((name for owner in (op, *type(op).__mro__) for name in methods if name in vars(owner)), None)


@dataclass(frozen=True)
class UserRules(Primitive):
    """The rules of one node of a user's Op. It is never the op of a node itself."""

    node: Apply[Any]

    def __str__(self) -> str:
        return str(self.node.op)

    def decompose(self, *inputs: Variable) -> list[Variable] | None:
        return self.node.op.expand(self._on(inputs))

    def shape(self, s: Shapes, *inputs: Variable) -> list[Dims | None] | None:
        op = self.node.op
        return op.split([s.value(n) for n in inputs[op.node.nin :]]) if isinstance(op, _Inferred) else None

    def speculate(self, s: Shapes, *inputs: Variable) -> list[Variable] | None:
        """The node with the shapes that ``infer_shape`` gives. Whenever it runs, it checks them."""
        node = self._on(inputs)
        if not hasattr(node.op, "infer_shape"):
            return None
        shapes = [tuple(map(as_size, s.of(x))) if is_tensor(x) else None for x in inputs]
        # Theano-PyMC and its successors pass the graph first.
        graph = [None] if len(inspect.signature(node.op.infer_shape).parameters) == 3 else []
        try:
            found = node.op.infer_shape(*graph, node, shapes)
        except (ShapeError, NotImplementedError):
            return None
        if len(found) != node.nout:
            raise ValueError(f"{self}.infer_shape must return a list of {node.nout} shapes; got {found}.")
        known = [_sizes(node, y, shape) for y, shape in zip(node.outputs, found, strict=True)]
        sizes = [n for shape in known for n in shape or ()]
        if not sizes or not set(node.outputs).isdisjoint(ancestors(sizes, set(inputs))):
            return None
        op = _Inferred(node, tuple(shape is not None for shape in known))
        return Apply(op, [*inputs, *sizes], [y.type() for y in node.outputs], node.origin).outputs

    def connected(self, node: Apply, outputs: Sequence[int]) -> Sequence[int]:
        if hasattr(node.op, "connection_pattern"):
            return [i for i, row in enumerate(node.op.connection_pattern(node)) if any(row[k] for k in outputs)]
        return node.op.connected(node, outputs) if isinstance(node.op, Primitive) else range(node.nin)

    def vjp(self, node: Apply, *cotangents: Variable | None) -> Terms:
        """A primitive's rule is holomorphic. Theano's takes and gives d/d(real) + i d/d(imag), the conjugate."""
        if isinstance(node.op, Primitive) and nearest(node.op, "L_op", "grad") is None:
            return node.op.vjp(node, *cotangents)
        terms = _theano_gradient(node.op, node.inputs, node.outputs, conjugated(cotangents))
        for x, g in zip(node.inputs, terms, strict=True):
            if g is not None and is_tensor(g) and is_tensor(x) and g.ndim != x.ndim:
                raise ValueError(f"{self}.grad returned a term with {g.ndim} axes for {x}, which has {x.ndim}.")
        return conjugated(terms)

    def jvp(self, node: Apply, tangents: Terms) -> Terms | None:
        """None if forward mode must be derived from ``vjp``, as when a subclass has replaced only the gradient."""
        if nearest(node.op, "R_op", "L_op", "grad") != "R_op":
            return None
        pairs = zip(tangents, node.inputs, strict=True)
        points = [full_like(x, 0) if t is None and is_tensor(x) else t for t, x in pairs]
        found = as_list(self.node.op.R_op(list(node.inputs), points))
        if len(found) != node.nout:
            raise ValueError(f"{self}.R_op must return a term for each of its {node.nout} outputs; got {found}.")
        return list(map(_term, found))

    def _on(self, inputs: Sequence[Variable]) -> Apply[Any]:
        return self.node if list(inputs) == self.node.inputs else self.node.clone_with_new_inputs(inputs)


def _theano_gradient(op: Op, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Terms) -> Terms:
    """The op's ``L_op`` or ``grad``. None stands for a disconnected term, on the way in and out."""
    if (rule := nearest(op, "L_op", "grad")) is None:
        return [NullType(f"{op} has no grad method. Define one, or cut it off with disconnected_grad.")()] * len(inputs)
    given = [DisconnectedType()() if g is None else g for g in cotangents]
    arguments = (list(inputs), list(outputs), given) if rule == "L_op" else (list(inputs), given)
    terms = getattr(op, rule)(*arguments)
    if not isinstance(terms, (list, tuple)) or len(terms) != len(inputs):
        raise ValueError(
            f"{op}.{rule} must return a list with a term for each of its {len(inputs)} inputs; got {terms}."
        )
    return list(map(_term, terms))


def _term(value: Variable | complex | None) -> Variable | None:
    if value is None or isinstance(value, Variable):
        return None if value is None or isinstance(value.type, DisconnectedType) else value
    return as_tensor(value)


def conjugated(values: Terms) -> Terms:
    return [E.conj(x) if x is not None and getattr(x.type, "dtype", None) in COMPLEX_DTYPES else x for x in values]


def _sizes(node: Apply, y: Variable, shape: Sequence[Variable | int] | Variable | None) -> list[Variable] | None:
    """One result of ``infer_shape`` as int64 scalars, if it gives every length."""
    if shape is None or not is_tensor(y):
        return None
    lengths = [shape[axis] for axis in range(y.ndim)] if isinstance(shape, Variable) else list(shape)
    if len(lengths) != y.ndim:
        raise ValueError(f"{node.op}.infer_shape gave the shape {shape} for an output of {y.ndim} axes.")
    if any(n is None for n in lengths):
        return None
    return [as_size(1 if flag else n) for n, flag in zip(lengths, y.broadcastable, strict=True)]


class _Inferred(Op):
    """Runs ``node``'s op. After its operands come the lengths of those outputs that are ``known``."""

    def __init__(self, node: Apply, known: tuple[bool, ...]) -> None:
        self.node, self.known = node, known
        self.destroy_map = getattr(node.op, "destroy_map", {})

    def __str__(self) -> str:
        return str(self.node.op)

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [y.type() for y in self.node.outputs])

    def split(self, sizes: Sequence[int | Variable]) -> list[Dims | None]:
        rest = iter(sizes)
        return [tuple(islice(rest, y.ndim)) if k else None for y, k in zip(self.node.outputs, self.known, strict=True)]

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        results = perform(self.node, inputs[: self.node.nin])
        shapes = self.split([int(n) for n in inputs[self.node.nin :]])
        for cell, result, shape in zip(output_storage, results, shapes, strict=True):
            if shape is not None and result is not None and np.shape(result) != shape:
                message = f"{self}.infer_shape gives {shape}, and perform {np.shape(result)}. Correct or remove it."
                warnings.warn(message, stacklevel=2)
                raise ValueError(message)  # the call is planned again, without speculation
            cell[0] = result
