"""The base of Theano's op classes: real Ops that are written in primitives, and that programs may subclass."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from inspect import Parameter, Signature, signature
from typing import Any, ClassVar, cast

from tensorfuse.graph.errors import AsTensorError
from tensorfuse.graph.op import Op, without_test_values
from tensorfuse.graph.traversal import Graph, as_list, rebuild
from tensorfuse.graph.types import DisconnectedType, Generic
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.control import Identity
from tensorfuse.ops.evaluate import evaluate
from tensorfuse.ops.primitive import Primitive, is_tensor
from tensorfuse.transform.forward import forward
from tensorfuse.transform.reverse import backward

_DERIVATIVES = ("L_op", "grad", "R_op", "connection_pattern")


class Recognising(type):
    """A primitive counts as an instance of a class that names it in ``stands_for``."""

    def __instancecheck__(cls, op: object) -> bool:
        # Not inherited: the library's nodes are no instances of a user's subclass.
        if isinstance(op, Primitive) and op.name in vars(cls).get("stands_for", ()):
            return cast("type[TheanoOp]", cls).matches(op)
        return super().__instancecheck__(op)


class TheanoOp(Op, metaclass=Recognising):
    """``build`` writes the results in primitives, from which the types, the meaning and the derivatives follow.

    A subclass's own ``perform`` runs on the host in their place, and its own ``L_op``, ``grad`` or ``R_op`` is used.
    """

    #: Primitives that are this operation. A call then makes those, unless a subclass has changed what it does.
    stands_for: ClassVar[tuple[str, ...]] = ()
    __props__: tuple[str, ...] = ()
    build: Callable[..., Any]

    @classmethod
    def matches(cls, op: Primitive) -> bool:
        return True

    def _overrides(self, *methods: str) -> bool:
        return any(getattr(type(self), name, None) is not getattr(TheanoOp, name, None) for name in methods)

    @property
    def transparent(self) -> bool:
        return not self._overrides(*_DERIVATIVES)

    def __hash__(self) -> int:
        return hash(type(self))  # a parameter may be a list or a slice

    def __call__(self, *inputs: Any, name: str | None = None, return_list: bool = False, **options: Any) -> Any:
        if not self.stands_for or self._overrides("make_node", "perform", *_DERIVATIVES):
            return super().__call__(*inputs, name=name, return_list=return_list, **options)
        results = as_list(self.build(*inputs, **options))
        if name is not None:
            results[0] = Identity()(results[0], name=name)
        return results if return_list or len(results) > 1 else results[0]

    def make_node(self, *inputs: Any, **options: Any) -> Apply:
        if options:
            bound = signature(self.build).bind(*inputs, **options)
            bound.apply_defaults()
            inputs = bound.args
        operands = [_operand(value) for value in self._operands(*inputs)]
        return Apply(self, operands, [y.type() for y in self._built(operands)])

    def _operands(self, *inputs: Any) -> Sequence[Any]:
        """The inputs of Theano's node, which has defaults filled in."""
        return inputs

    def _built(self, operands: Sequence[Variable]) -> list[Variable]:
        with without_test_values():
            return as_list(self.build(*(x.data if isinstance(x, _Wrapped) else x for x in operands)))

    def expand(self, node: Apply) -> list[Variable] | None:
        return None if self._overrides("perform", "make_thunk") else self._built(node.inputs)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        leaves = [x.type() for x in node.inputs]
        # Constants stay in sight, because they choose the kernel.
        built = self._built([x if isinstance(x, Constant) else y for x, y in zip(node.inputs, leaves, strict=True)])
        for cell, result in zip(output_storage, evaluate(Graph(leaves, built), inputs), strict=True):
            cell[0] = result

    def L_op(  # noqa: N802
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], gradients: Sequence[Variable]
    ) -> list[Variable]:
        apart = _apart(inputs)
        built = self._built(apart)
        seeds = {Identity()(y): g for y, g in zip(built, gradients, strict=True) if is_tensor(g)}
        found = backward(seeds, apart, apart)
        terms = [DisconnectedType()() if (g := found.get(x)) is None else g for x in apart]
        # A rule that reads the result must read the one that a subclass's perform gave.
        return rebuild(terms, dict(zip(built, outputs, strict=False)))

    def grad(self, inputs: Sequence[Variable], gradients: Sequence[Variable]) -> list[Variable]:
        return TheanoOp.L_op(self, inputs, (), gradients)

    def R_op(self, inputs: Sequence[Variable], points: Sequence[Variable | None]) -> list[Variable | None]:  # noqa: N802
        apart = _apart(inputs)
        return forward(self._built(apart), {x: t for x, t in zip(apart, points, strict=True) if t is not None})


class _Wrapped(Constant):
    """An argument that is no tensor, such as None or a slice, as an operand."""


def _operand(value: object) -> Variable:
    try:
        return value if isinstance(value, Variable) else as_tensor(value)
    except AsTensorError:
        return _Wrapped(Generic(), value)


def _apart(inputs: Sequence[Variable]) -> list[Variable]:
    """A variable of its own for each operand, so that one that is given twice gets two terms."""
    return [x if isinstance(x, Constant) else Identity()(x) for x in inputs]


class _OfFunction(TheanoOp):
    """``make`` takes the op's parameters, which become its attributes, and returns the function of its operands."""

    make: ClassVar[Callable[..., Callable[..., Any]]]

    def __new__(cls, *args: Any, **options: Any) -> Any:
        if "make" in vars(cls) and (args or options or not cls.__props__):  # unpickling gives no arguments
            if isinstance(made := cls.make(*args, **options), Primitive):
                return made
        return super().__new__(cls)

    def __init__(self, *args: Any, **options: Any) -> None:
        bound = signature(type(self).make).bind(*args, **options)
        bound.apply_defaults()
        vars(self).update(bound.arguments)

    def build(self, *operands: Any, **options: Any) -> Any:
        make, args = type(self).make, list[Any]()
        for name, parameter in signature(make).parameters.items():
            args += getattr(self, name) if parameter.kind is Parameter.VAR_POSITIONAL else [getattr(self, name)]
        return make(*args)(*operands, **options)


def op_class(
    name: str, make: Callable[..., Any], primitives: str = "", test: Callable[[Any], bool] | None = None
) -> type[TheanoOp]:
    """An op class from ``make``. It stands for the ``primitives``, or for those of them that pass the ``test``."""
    doc = (
        make.__doc__ or f"Theano's op class {name}. An instance builds that operation; its function is simpler to use."
    )
    members = {"make": staticmethod(make), "stands_for": tuple(primitives.split()), "__doc__": doc}
    members |= {"__props__": tuple(signature(make).parameters), "__module__": sys._getframe(1).f_globals["__name__"]}
    if test is not None:
        members["matches"] = staticmethod(test)
    return cast("type[TheanoOp]", Recognising(name, (_OfFunction,), members))


def with_parameters(function: Callable[..., Any], *names: str, **fixed: object) -> Callable[..., Any]:
    """The ``make`` of an op whose parameters are the keyword arguments ``names`` of ``function``."""
    own = signature(function).parameters
    parameters = Signature([own[name].replace(kind=Parameter.POSITIONAL_OR_KEYWORD) for name in names])

    def make(*args: Any, **options: Any) -> Callable[..., Any]:
        return partial(function, **fixed, **parameters.bind(*args, **options).arguments)

    vars(make)["__signature__"] = parameters
    return make
