"""What the modules of nnet and signal share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

import numpy as np

from tensorfuse.compile.builders import OpFromGraph
from tensorfuse.graph.op import Op
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.constants import as_tensor, is_integer, upcast
from tensorfuse.ops.control import Check, Identity
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.primitive import Primitive, Size
from tensorfuse.ops.shape import as_size, dims


class Recognising(type):
    """A primitive is an instance of a class whose ``stands_for`` names it, and its ``spatial_rank`` if there is one."""

    def __instancecheck__(cls, op: Any) -> bool:
        if not isinstance(op, Primitive):
            return super().__instancecheck__(op)
        own = vars(cls)  # not inherited: the library's nodes are no instances of a user's subclass
        rank = own.get("spatial_rank")
        return op.name in own.get("stands_for", ()) and rank in (None, getattr(op, "rank", None))


class Composed(Op, metaclass=Recognising):
    """One of Theano's Op classes, as a callable that builds its result from primitives."""

    __props__: tuple[str, ...] = ()
    build: Callable[..., Any]

    def __call__(self, *inputs: Any, name: str | None = None, return_list: bool = False, **options: Any) -> Any:
        result = self._built(inputs, options)
        results = result if isinstance(result, list) else [result]
        if name is not None:
            results[0] = Identity()(results[0], name=name)
        return results if return_list or len(results) > 1 else results[0]

    def make_node(self, *inputs: Any, **options: Any) -> Apply:
        result = self._built(inputs, options)
        if isinstance(result, list):
            raise NotImplementedError(f"{self} is made of several nodes. Call it instead of its make_node.")
        return (result if result.owner else Identity()(result)).owner

    def _operands(self, *inputs: Any) -> Sequence[Any]:
        """The inputs of Theano's node, which has defaults filled in."""
        return inputs

    def _built(self, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
        """The result, whose gradient is the ``L_op`` or ``grad`` of a user's subclass if it has one."""
        lop, grad = getattr(self, "L_op", None), getattr(self, "grad", None)
        if lop is None and grad is None:
            return self.build(*inputs, **options)
        bound = signature(self.build).bind(*inputs, **options)
        operands = [as_tensor(value) for value in self._operands(*bound.args)]
        inner = [x.type() for x in operands]
        # Constants stay in sight, because they choose the kernel.
        given = [x if isinstance(x, Constant) else placeholder for x, placeholder in zip(operands, inner, strict=True)]
        result = self.build(*given, **bound.kwargs)
        rule = {"grad_overrides": grad} if lop is None else {"lop_overrides": lop}
        return OpFromGraph(inner, result if isinstance(result, list) else [result], **rule)(*operands)


def common_dtype(*values: Any) -> list[Variable]:
    tensors = [as_tensor(value) for value in values]
    dtype = upcast(*(x.dtype for x in tensors))
    return [cast(x, dtype) for x in tensors]


def ranked(value: Any, rank: int, what: str, error: type[Exception] = TypeError) -> Variable:
    x = as_tensor(value)
    if x.ndim != rank:
        raise error(f"{what} must have {rank} axes; {x} has {x.ndim}. Use reshape or dimshuffle.")
    return x


def as_sizes(value: Any, count: int, what: str) -> tuple[Size, ...]:
    """``count`` integers from a sequence or an integer vector: Python ints where they are known."""
    if isinstance(value, Constant):
        value = value.data
    if isinstance(value, Variable):
        if value.ndim != 1 or not is_integer(value):
            raise TypeError(f"{what} must be {count} integers; got {value}, of type {value.type}.")
        vector = Check("ValueError", f"{what} must be {count} integers")(value, E.eq(dims(value)[0], count))
        return tuple(as_size(vector[i]) for i in range(count))
    if not isinstance(value, (tuple, list, np.ndarray)) or getattr(value, "ndim", 1) != 1:
        raise TypeError(f"{what} must be a tuple of {count} integers; got {value!r}.")
    if len(value) != count:
        raise ValueError(f"{what} must have {count} entries; got {value!r}.")
    try:
        sizes = [as_size(n) for n in value]
    except TypeError:
        raise TypeError(f"{what} must be integers; got {value!r}.") from None
    return tuple(int(n.data) if isinstance(n, Constant) else n for n in sizes)


def checked(x: Variable, error: type[Exception], message: str, *conditions: Any) -> Variable:
    """``x``, if the conditions hold. Those that are known now raise now, the others when the function is called."""
    if not all(condition for condition in conditions if not isinstance(condition, Variable)):
        raise error(f"{message}.")
    later = [condition for condition in conditions if isinstance(condition, Variable)]
    return Check(error.__name__, f"{message}.")(x, *later) if later else x


def transposed(function: Callable[[Variable], Variable], at: Variable, cotangent: Variable) -> Variable:
    """The gradient of ``function`` at a point, given its result's."""
    from tensorfuse.gradient import grad

    point = Identity()(at)
    return grad(None, point, known_grads={function(point): cotangent})
