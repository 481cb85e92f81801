"""What every primitive provides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Protocol, TypeVar, cast

import numpy as np

from tensorfuse.graph.op import Op, perform, without_test_values
from tensorfuse.graph.traversal import Graph, as_list, toposort
from tensorfuse.graph.types import BFLOAT16, TensorType, Type
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.traits import Trait

Size = int | Variable  # a Python int, or an int64 scalar variable
Dims = tuple[Size, ...]
#: What stands for a node's outputs, or None if there is nothing.
Rewritten = Variable | Sequence[Variable] | None

OpT = TypeVar("OpT", bound=Op)
EVERY_OPERAND = range(2**31)
PRIMITIVES: dict[str, type[Primitive]] = {}
_MOVING = Trait.MOVES | Trait.CARRIES


class Shapes(Protocol):
    """What a shape rule may ask. The same rule runs on symbolic sizes, for a plan, and on Python ints."""

    #: How many loops' steps are around the node.
    in_loop: int

    def of(self, x: Variable) -> Dims:
        """The lengths of an operand's axes."""

    def value(self, size: Variable) -> Size:
        """The value of a size operand, which is required not to be negative."""

    def same(self, a: Size, b: Size, what: str) -> Size:
        """Require two sizes to be equal, and return the size. ``what`` names them in the error."""

    def require(self, condition: Any, what: str) -> None:
        """Require a comparison of sizes to hold."""


@dataclass(frozen=True)
class Primitive(Op):
    """An operation whose meaning is fixed here, for every backend.

    A subclass is a frozen dataclass: its fields are its static parameters (plain values and tuples of them), and
    tensors are its operands. Methods of a primitive with several outputs return lists.
    """

    #: The key in backends' tables and in pickles.
    name: ClassVar[str]
    #: The plan always decomposes it, so it needs no shape rule and backends never see it.
    surface: ClassVar[bool] = False
    traits: ClassVar[Trait] = Trait.NONE
    #: The result may share memory with operand 0.
    view: ClassVar[bool] = False
    #: Forward mode: the result is linear in these operands taken together ...
    linear: ClassVar[Sequence[int] | None] = None
    #: ... or in each of operands 0 and 1.
    bilinear: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        # A subclass that repeats a name must not take it from the class that pickles mean.
        if isinstance(name := vars(cls).get("name"), str) and not issubclass(cls, PRIMITIVES.get(name, ())):
            PRIMITIVES[name] = cls

    def types(self, *inputs: Any) -> Type | list[Type]:
        """The result's type. Raises if the operands' types are wrong. By default, that of the decomposition."""
        with without_test_values():
            return [y.type for y in self._decomposed(inputs)]

    def shape(self, s: Shapes, *inputs: Any) -> Any:
        """The result's sizes, or None if only running the node tells. States what the operands must agree on."""
        return None

    def compute(self, *values: Any) -> Any:
        """The meaning, in NumPy. It never writes into an operand. Without it, the decomposition is the meaning."""
        raise NotImplementedError

    def vjp(self, node: Apply, *cotangents: Any) -> Sequence[Variable | None]:
        """The leading operands' cotangents, written in primitives. None, or one left off the end, is zero.

        Without this rule the decomposition is differentiated; with neither, a gradient through the node is an error.
        """
        raise NotImplementedError

    def jvp(self, node: Apply, tangents: Sequence[Variable | None]) -> Sequence[Variable | None] | None:
        """The results' tangents, or None to derive them from ``linear``, ``bilinear`` or ``vjp``. None is zero."""
        return None

    def batch(self, node: Apply, operands: Sequence[Variable], mapped: Sequence[bool], n: Variable) -> Rewritten:
        """The results for ``n`` cases at once, along a new first axis, which the ``mapped`` operands have too.

        With None the decomposition is batched, and failing that the node runs in a loop.
        """
        return self(*operands) if Trait.BY_ROWS in self.traits and mapped[0] and not any(mapped[1:]) else None

    def decompose(self, *inputs: Any) -> Rewritten:
        """The same result from simpler primitives, for a backend with no kernel; None if there is no such form."""
        return None

    def _decomposed(self, inputs: Sequence[Variable]) -> list[Variable]:
        if (results := self.decompose(*inputs)) is None:
            raise NotImplementedError(f"The primitive {self.name} needs types and compute, or a decomposition.")
        return as_list(results)

    @property
    def has_meaning(self) -> bool:
        """Whether ``compute`` is written."""
        return type(self).compute is not Primitive.compute

    def speculate(self, s: Shapes, *inputs: Any) -> Rewritten:
        """A cheaper decomposition that is right for the usual shapes, which it requires of ``s``; or None.

        If a call breaks a requirement, the function is planned again without speculation.
        """
        return None

    def guard(self, node: Apply) -> tuple[Any, Variable] | None:
        """For a primitive that ``compute`` refuses for some values: a result that is safe to compute from any
        values, and a boolean tensor that is all true when they were valid. It may use ``node``'s outputs."""
        return None

    def sizes(self, node: Apply) -> Sequence[int]:
        """Positions of the operands whose values decide a shape."""
        return ()

    def offsets(self, node: Apply) -> Sequence[int]:
        """Positions of the scalar operands that say where to read or write, and decide no shape."""
        return ()

    def differentiable(self, node: Apply) -> Sequence[int]:
        """Positions of the operands that the result is connected to, as ``grad`` sees it."""
        skipped = {*self.sizes(node), *self.offsets(node)}
        return [i for i in range(len(node.inputs)) if i not in skipped]

    def connected(self, node: Apply, outputs: Sequence[int]) -> Sequence[int]:
        """Those of them that these outputs are connected to."""
        return self.differentiable(node)

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return ()

    @property
    def params(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    def make_node(self, *inputs: Any) -> Apply:
        operands = [as_operand(item) for item in inputs]
        if not (self.view or self.bodies or self.traits & _MOVING):
            operands = list(map(for_computing, operands))
        types = self.types(*operands)
        return Apply(self, operands, [kind.unsized() for kind in (types if isinstance(types, list) else [types])])

    def _interpreted(self, node: Apply, values: Sequence[Any]) -> list[Any]:
        leaves = [x if isinstance(x, Constant) else x.type() for x in node.inputs]
        known = dict(zip(leaves, values, strict=True))
        with without_test_values():
            results = self._decomposed(leaves)
        for step in toposort(results):
            operands = [known[x] if x in known else x.data for x in step.inputs]
            known.update(zip(step.outputs, perform(step, operands), strict=True))
        return [known[y] if y in known else y.data for y in results]

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        with np.errstate(all="ignore"):
            results = self.compute(*inputs) if self.has_meaning else self._interpreted(node, inputs)
            results = results if isinstance(results, list) else [results]
            for cell, output, result in zip(output_storage, node.outputs, results, strict=True):
                cell[0] = np.asarray(result, output.type.dtype) if is_tensor(output) else result

    def __str__(self) -> str:
        shown = [str(value) for value in self.params.values() if value != self.name and not isinstance(value, Graph)]
        return self.name + (f"{{{', '.join(shown)}}}" if shown else "")


def for_computing(x: Variable) -> Variable:
    """In float32, if it is in bfloat16."""
    return x.astype("float32") if getattr(x.type, "dtype", None) == BFLOAT16 else x


class SameShape(Primitive):
    """The result has the type and shape of operand 0."""

    def types(self, x: Variable, *others: Variable) -> Type:
        return x.type

    def shape(self, s: Shapes, x: Variable, *others: Variable) -> Dims:
        return s.of(x)


def has(node: Apply | None, trait: Trait) -> bool:
    """Whether the node's op is a primitive with that trait, or with any of several."""
    return node is not None and isinstance(node.op, Primitive) and trait._value_ & node.op.traits._value_ != 0


def maker(x: Variable, kind: type[OpT]) -> Apply[OpT] | None:
    """The node that computes ``x``, if its op is of that class."""
    return cast("Apply[OpT]", x.owner) if x.owner is not None and isinstance(x.owner.op, kind) else None


def operands_of(x: Variable, *names: str) -> list[Variable]:
    """The operands of the primitive that computes ``x``, if it has one of these names; else nothing."""
    node = maker(x, Primitive)
    return node.inputs if node is not None and node.op.name in names else []


def has_own_gradient(op: Op) -> bool:
    """Whether it defines one in Theano's way, as a user's subclass of a primitive may."""
    return hasattr(op, "L_op") or hasattr(op, "grad") or hasattr(op, "R_op")


def has_own_perform(op: Primitive) -> bool:
    """Whether a user's subclass of a primitive computes it in its own way."""
    return not type(op).perform.__module__.startswith("tensorfuse.") or hasattr(op, "make_thunk")


def as_operand(item: Any) -> Variable:
    # A comparison of sizes that are known already is a Python bool.
    return item if isinstance(item, Variable) else as_tensor(np.array(item) if isinstance(item, bool) else item)


def is_tensor(variable: Variable) -> bool:
    return isinstance(variable.type, TensorType)
