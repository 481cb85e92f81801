"""Variables and the nodes that compute them, in Theano's shape."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from operator import attrgetter
from types import FrameType
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from tensorfuse.graph.storage import Storage
from tensorfuse.graph.tracing import active

if TYPE_CHECKING:
    import typing_extensions

    from tensorfuse.graph.methods import Methods
    from tensorfuse.graph.op import Op
    from tensorfuse.graph.types import TensorType, Type

    OpT = typing_extensions.TypeVar("OpT", bound=Op, default=Any, covariant=True)
else:
    Methods, OpT = object, TypeVar("OpT")

#: The file and line of the user's code that made something.
Origin = tuple[str, int]

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_OURS = (_PACKAGE, "<tensorfuse ", functools.__file__, contextlib.__file__)
_type_of = attrgetter("type")
#: Told of each new shared variable, so that a model knows its own.
shared_observer: ContextVar[Callable[[SharedVariable], None] | None] = ContextVar("shared_observer", default=None)


def user_line() -> Origin | None:
    """File and line of the nearest caller outside this package."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_OURS):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None


class Scratchpad:
    """A variable's or node's ``tag``: any attribute may be set on it."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def clear(self) -> None:
        self.__dict__.clear()

    def __repr__(self) -> str:
        return f"scratchpad{self.__dict__}"


class _LazyTag:
    """Makes ``tag`` on first use: most nodes never need one."""

    def __get__(self, instance: object, owner: type) -> Scratchpad:
        return cast(Scratchpad, self if instance is None else instance.__dict__.setdefault("tag", Scratchpad()))


class Variable(Methods):
    """A symbolic value: a leaf, or output number ``index`` of the node ``owner``."""

    tag = _LazyTag()

    if TYPE_CHECKING:
        # See tensorfuse.assembly.
        def _as_type(self, kind: TensorType) -> Variable: ...
        @staticmethod
        def _stacked(items: Sequence[Variable]) -> Variable: ...

    def __init__(self, type: Type, owner: Apply | None = None, index: int | None = None, name: str | None = None):
        if name is not None and not isinstance(name, str):
            raise TypeError(f"A variable's name must be a string; got {name!r}.")
        self.type = type
        # None for a leaf. Code that has matched the node's op need not ask again, hence typeshed's `| Any`.
        self.owner: Apply | Any = owner
        self.index: int | Any = index  # None for a leaf, which nothing asks
        self.name = name

    def __repr__(self) -> str:
        return self._described()

    def _described(self) -> str:
        """With the dtype, and each length that is known."""
        holder: Any = getattr(self, "container", None) or getattr(self, "data", self.type)
        if (shape := getattr(holder, "shape", None)) is None or not hasattr(self.type, "dtype"):
            return str(self)
        label = "" if self.name is None and self.owner is None and not hasattr(self, "data") else f"{self}: "
        return f"<{label}{self.type.dtype}[{', '.join('?' if n is None else str(n) for n in shape)}]>"

    def __str__(self) -> str:
        if self.name is not None:
            return self.name
        if self.owner is not None:
            return f"{self.owner.op}.{self.index}"
        return f"<{self.type}>"

    def clone(self) -> Variable:
        """A new leaf of the same type, name and tag."""
        other = type(self)(self.type, None, None, self.name)
        return self._with_tag(other) if "tag" in self.__dict__ else other

    def _with_tag(self, other: Variable) -> Variable:
        if "tag" in self.__dict__:
            other.__dict__["tag"] = copy.copy(self.tag)
        return other

    def get_parents(self) -> list[Apply]:
        return [] if self.owner is None else [self.owner]


class Constant(Variable):
    """A leaf whose value, ``data``, is fixed."""

    def __init__(self, type: Type, data: object, name: str | None = None) -> None:
        super().__init__(type, None, None, name)
        self.data = type.filter(data)

    @property
    def value(self) -> Any:
        return self.data

    def __str__(self) -> str:
        if self.name is not None:
            return self.name
        text = " ".join(str(self.data).split())
        return f"{type(self).__name__}{{{text if len(text) <= 20 else text[:10] + '..' + text[-10:]}}}"

    def clone(self) -> Variable:
        return self._with_tag(type(self)(self.type, self.data, self.name))


class SharedVariable(Variable):
    """A leaf whose value lives between calls, in ``container``, and may be updated by them."""

    #: Its next value in any function that reads it and gives it no other. Absent until it is set.
    default_update: Variable

    def __init__(
        self,
        name: str | None,
        type: Type,
        value: object,
        strict: bool | None = False,
        allow_downcast: bool | None = None,
        container: Storage | None = None,
    ) -> None:
        super().__init__(type, None, None, name)
        if container is None:
            container = Storage(type, bool(strict), allow_downcast)
            container.set(value, borrow=True)
        self.container = container
        if (observer := shared_observer.get()) is not None:
            observer(self)

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Any:
        """The value: a copy unless ``borrow``. ``return_internal_type`` gives the engine's array, if one holds it."""
        if (tracer := active.get()) is not None:
            return tracer.get_value(self)
        return self.container.get_internal(borrow) if return_internal_type else self.container.get(borrow)

    def set_value(self, new_value: object, borrow: bool = False) -> None:
        if (tracer := active.get()) is not None:
            return tracer.set_value(self, new_value)
        try:
            self.container.set(new_value, borrow)
        except TypeError as error:
            raise TypeError(f"Bad value for the shared variable '{self}'. {error}") from None

    def zero(self, borrow: bool = False) -> None:
        value = self.get_value(borrow)
        value[...] = 0
        self.set_value(value, borrow=True)

    def clone(self) -> Variable:
        """A new variable on the same storage."""
        return self._with_tag(type(self)(self.name, self.type, None, None, container=self.container))


class TensorOperators:
    """The base that gives tensor variables their operators; see ``tensorfuse.assembly``."""

    type: Type

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return self.type.ndim

    @property
    def broadcastable(self) -> tuple[bool, ...]:
        return self.type.broadcastable


class TensorVariable(TensorOperators, Variable):
    """A symbolic array."""


class TensorConstant(TensorOperators, Constant):
    """A fixed array."""


class TensorSharedVariable(TensorOperators, SharedVariable):
    """An array that lives between calls."""


class Apply(Generic[OpT]):
    """One use of ``op``. ``origin`` is the file and line of the user's code that made it."""

    tag = _LazyTag()

    def __init__(
        self, op: OpT, inputs: Sequence[Variable], outputs: Sequence[Variable], origin: Origin | None = None
    ) -> None:
        self.op = op
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.origin = origin or user_line()
        for item in self.inputs:
            if not isinstance(item, Variable):
                raise TypeError(f"The inputs of {op} must be variables; got {item!r}. Use as_tensor_variable.")
        for index, output in enumerate(self.outputs):
            if not isinstance(output, Variable) or output.owner is not None:
                raise TypeError(f"The outputs of {op} must be new variables, such as x.type(); got {output!r}.")
            output.owner, output.index = self, index

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(str, self.inputs))})"

    @property
    def nin(self) -> int:
        return len(self.inputs)

    @property
    def nout(self) -> int:
        return len(self.outputs)

    @property
    def out(self) -> Variable:
        return self.outputs[0] if len(self.outputs) == 1 else self.default_output()

    def default_output(self) -> Variable:
        index = getattr(self.op, "default_output", None)
        if index is None and len(self.outputs) != 1:
            raise AttributeError(f"{self.op} has several outputs and no default_output.")
        return self.outputs[index or 0]

    def get_parents(self) -> list[Variable]:
        return list(self.inputs)

    def clone(self) -> Apply[OpT]:
        return self.clone_with_new_inputs(self.inputs)

    def clone_with_new_inputs(self, inputs: Sequence[Variable], strict: bool = True) -> Apply[OpT]:
        """The same operation on other inputs. Output types are worked out again only if an input's differs."""
        if list(map(_type_of, inputs)) == list(map(_type_of, self.inputs)):
            return Apply(self.op, inputs, [output.clone() for output in self.outputs], self.origin)
        node = cast("Apply[OpT]", self.op.make_node(*inputs))
        node.origin = self.origin
        return node
