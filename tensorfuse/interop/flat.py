"""A pure function of flat arrays, and the functions that a framework derives from it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from tensorfuse.backend.session import Session, get_session
from tensorfuse.compile.collect import collect, declared_shapes
from tensorfuse.compile.compiled_function import Function
from tensorfuse.compile.io import In
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.types import TensorType
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core.operands import moving_with
from tensorfuse.ops.axes import as_size
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.control import Identity, Raised
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.ops.shape import or_zeros
from tensorfuse.plan.build import rewriting
from tensorfuse.trace.derivatives import pulled_back, pushed_forward
from tensorfuse.trace.replay import reused
from tensorfuse.transform.batching import vectorise

#: With None for a length that is not known until the call.
Shape = tuple[int | None, ...]
Positions = tuple[int, ...]
_KEPT = 32  # derived functions, of each function


@dataclass(frozen=True)
class Origin:
    """What a jitted function's trace shares with all that is derived from it."""

    name: str
    session: Session
    #: Whether the session's engine is the calling framework, and so takes and gives its arrays.
    is_native: bool
    #: What makes each of the function's own exceptions.
    errors: Sequence[Callable[[Any], BaseException]]
    #: How many derivatives follow every ``custom_vjp``; None if all do.
    orders: int | None


@dataclass(frozen=True, eq=False)
class Flat:
    """``tracked`` are the inputs that the framework may differentiate by.

    ``raising`` is computed and not returned: a framework may run a derivative alone, which must then raise what the
    function would.
    """

    origin: Origin
    inputs: Sequence[Variable]
    outputs: Sequence[Variable]
    shapes: Sequence[Shape]
    result_shapes: Sequence[Shape]
    tracked: Positions
    raising: Sequence[Variable] = ()
    order: int = 0
    #: What it does that must happen once, and not for each case of a batch.
    effect: str | None = field(default=None, kw_only=True)

    def __call__(self, *values: object) -> list[Any]:
        try:
            return self.function(*values)[len(self.raising) :]
        except Raised as raised:
            raise self.origin.errors[raised.number](raised.values) from None

    def on_numpy(self) -> Flat:
        return replace(self, origin=replace(self.origin, session=get_session("numpy"), is_native=False))

    @cached_property
    def function(self) -> Function:
        """Its first results are ``raising``."""
        sized = [
            TensorType(x.dtype, shape=shape)(x.name) if is_tensor(x) else x.type()
            for x, shape in zip(self.inputs, self.shapes, strict=True)
        ]
        with rewriting():
            task, _, _ = collect(self.inputs, [*self.raising, *self.outputs], {}, None, True)
        task = replace(task, declared=declared_shapes(sized), as_written=True)
        options = {"backend": None, "native_outputs": self.origin.is_native}
        function = Function(task, [], list(map(In, sized)), False, options, self.origin.session)
        function.name = self.origin.name
        return reused(function)

    @cached_property
    def moving(self) -> Positions:
        """The results that have a derivative."""
        found = moving_with([self.inputs[i] for i in self.tracked], self.outputs)
        return tuple(k for k, y in enumerate(self.outputs) if y in found)

    @cached_property
    def _derived(self) -> Callable[..., Flat]:
        def derive(how: Callable[..., Flat], *options: object) -> Flat:
            with rewriting():
                return how(self, *options)

        return lru_cache(_KEPT)(derive)

    def pullback(self, wrt: Positions, seeded: Positions) -> Flat:
        """From the inputs, and then the ``seeded`` results' cotangents, to those of ``wrt``. They are JAX's."""
        return self._derived(_pullback, wrt, seeded)

    def pushforward(self, wrt: Positions) -> Flat:
        """From the inputs, and then the tangents of ``wrt``, to those of the ``moving`` results."""
        return self._derived(_pushforward, wrt)

    def batched(self, mapped: Positions, n: int) -> Flat:
        """For ``n`` cases, along a new first axis of the ``mapped`` inputs and of every result."""
        return self._derived(_batched, mapped, n)


def _at_a_point(f: Flat, wrt: Positions) -> tuple[list[Variable], list[Variable]]:
    """Variables to differentiate by, and the results in terms of those."""
    if f.order == f.origin.orders:
        raise NotImplementedError(
            f"{f.origin.name} has a custom_vjp whose rule calls a custom_vjp, which another framework can follow for "
            f"{f.order} derivatives; got a further one. Take some inside the jitted function, with tensorfuse.grad."
        )
    marked = {i: Identity()(f.inputs[i], name=f.inputs[i].name) for i in wrt}
    outputs, _ = Graph(list(f.inputs), list(f.outputs)).inline([marked.get(i, x) for i, x in enumerate(f.inputs)])
    return list(marked.values()), outputs


def _derivative(
    f: Flat, seeds: list[Variable], shapes: list[Shape], outputs: list[Variable], result_shapes: list[Shape]
) -> Flat:
    inputs = [*f.inputs, *seeds]
    tracked = (*f.tracked, *range(len(f.inputs), len(inputs)))
    return Flat(f.origin, inputs, outputs, [*f.shapes, *shapes], result_shapes, tracked, f.raising, f.order + 1)


def _pullback(f: Flat, wrt: Positions, seeded: Positions) -> Flat:
    by, outputs = _at_a_point(f, wrt)
    seeds = [outputs[k].type.unsized("a cotangent") for k in seeded]
    terms = list(map(or_zeros, pulled_back([outputs[k] for k in seeded], seeds, by, f.inputs), by))
    return _derivative(f, seeds, [f.result_shapes[k] for k in seeded], terms, [f.shapes[i] for i in wrt])


def _pushforward(f: Flat, wrt: Positions) -> Flat:
    by, outputs = _at_a_point(f, wrt)
    seeds, moving = [x.type.unsized("a tangent") for x in by], [outputs[k] for k in f.moving]
    terms = list(map(or_zeros, pushed_forward(moving, dict(zip(by, seeds, strict=True)), by, f.inputs), moving))
    return _derivative(f, seeds, [f.shapes[i] for i in wrt], terms, [f.result_shapes[k] for k in f.moving])


def _batched(f: Flat, mapped: Positions, n: int) -> Flat:
    if f.effect is not None:
        raise NotImplementedError(
            f"{f.origin.name} {f.effect}, which another framework's vmap cannot do for each case. Map it with "
            "tensorfuse.vmap, or do that outside."
        )
    rows = [f.inputs[i] for i in mapped]
    stacks = {x: tensor_type(x.dtype, (False, *x.broadcastable))(x.name) for x in rows}
    outputs = vectorise([*f.raising, *f.outputs], stacks, as_size(n))
    return replace(
        f,
        inputs=[stacks.get(x, x) for x in f.inputs],
        raising=outputs[: len(f.raising)],
        outputs=outputs[len(f.raising) :],
        shapes=[(n, *shape) if i in mapped else shape for i, shape in enumerate(f.shapes)],
        result_shapes=[(n, *shape) for shape in f.result_shapes],
    )
