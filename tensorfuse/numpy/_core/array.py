"""The traced array. A write gives its memory a new graph value, which every view of that memory then reads."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.graph.tracing import active
from tensorfuse.graph.types import ALL_DTYPES, BFLOAT16
from tensorfuse.graph.variable import Variable, user_line
from tensorfuse.numpy._core import layout
from tensorfuse.numpy._core.layout import Strides
from tensorfuse.numpy._core.numbers import Number, in_a_shape, is_symbolic
from tensorfuse.numpy._core.tracing import Scope, TracingError, current, escaped
from tensorfuse.ops.axes import with_pattern
from tensorfuse.ops.constants import constant
from tensorfuse.ops.shape import broadcast

if TYPE_CHECKING:
    from tensorfuse.numpy._core.methods import Methods

    #: A length: an int, a symbolic ``Number``, or a traced integer if it depends on data.
    Length: TypeAlias = int | Any
    Shape: TypeAlias = tuple[Length, ...]
    DType: TypeAlias = np.dtype[Any]
    ArrayLike: TypeAlias = "Array | Variable | NumpyArray | np.generic | complex | Sequence[ArrayLike]"
else:
    Methods = Length = Shape = DType = ArrayLike = object

_SUPPORTED = frozenset(map(np.dtype, ALL_DTYPES))


@dataclass(eq=False)
class Memory:
    """What an array and its views share. While it is ``concrete``, NumPy holds its elements and does the work."""

    scope: Scope
    concrete: bool = False
    version: int = 0
    #: Why it may not be written, with the fix.
    locked: str | None = None
    #: Memories that may be this one, and why it can no longer be read, if one of them has been written.
    twins: set[Memory] = field(default_factory=set)
    stale: str | None = None
    #: Objects on the host that may have kept a copy in its stead.
    holders: list[weakref.ref[object]] = field(default_factory=list)
    #: If there may be no such array: checks a value for that, wherever it is used.
    guard: Callable[[Variable], Variable] | None = None
    #: If the array outlives the call: its writes, in order.
    writes: list[Write] | None = None

    def entangle(self, other: Memory) -> None:
        """A write to either makes the other stale."""
        if other is not self:
            self.twins.add(other)
            other.twins.add(self)

    def crossed(self) -> list[Scope]:
        """The scopes that a write from here must get out of."""
        scopes = list(itertools.takewhile(lambda scope: scope is not self.scope, current().scope.outward()))
        for scope in scopes:
            if scope.site is None:
                raise TracingError(
                    f"The function given to {scope.what} is traced once, so it cannot write into an array from "
                    "outside. Pass the array in and return it, or write into a .copy()."
                )
        return scopes

    def make_stale(self, why: str) -> None:
        if self.writes is not None or self.locked:
            error = TracingError(why)
            error.is_of_first_step = True
            raise error
        if self.stale is None and self.scope.open:
            for scope in self.crossed():
                scope.staled.add(self)
        self.stale = self.stale or why


class Write(NamedTuple):
    """``view[...] = value``; or only where ``mask`` holds; or ``view.transpose(axes)[indices] = value``.

    One that is ``somewhere`` has changed a part that is not known.
    """

    view: Array
    value: Variable
    mask: Array | None = None
    axes: tuple[int, ...] = ()
    indices: tuple[Array, ...] = ()
    somewhere: bool = False


#: Makes a view of a NumPy array, given that array and the values of the variables that say where.
ViewStep: TypeAlias = tuple[Callable[..., NumpyArray], tuple[Variable, ...]]


class View(NamedTuple):
    """How a view comes from its parent. ``write`` gives the parent's new value from its old one and the view's."""

    read: Callable[[Variable], Variable]
    write: Callable[[Variable, Variable], Variable]
    #: The same view of a NumPy array, unless its place is traced.
    replay: Callable[[NumpyArray], NumpyArray] | None
    key: Hashable = None
    #: What serves in its stead if the place is traced.
    moved: ViewStep | None = None
    #: Its position, if it is one of the items that iterating over the parent gives.
    row: int | None = None


class Masked(NamedTuple):
    """An array is ``whole[mask]``. Work on that can stay on the whole, whose shape depends on no data."""

    whole: Array
    mask: Array


class Array(Methods):
    """Stands for a NumPy array, or a NumPy scalar, while a function is traced. ``numpy._methods`` adds the rest."""

    _is_traced = True
    _known: NumpyArray
    _parent: Array | None = None
    _view: View
    _cached: tuple[int, Variable] | None = None
    _masked: Masked | None = None
    #: A scalar cannot be written. A weak one stands for a Python number, and takes the other operand's dtype.
    _scalar = _weak = False
    #: The least and the most that a weak int may be, if that is known.
    _range: tuple[int, int] | None = None
    #: Its views, for when its shape is set.
    _views: list[weakref.ref[Array]] | None = None
    _writeable = True

    def __init__(self, shape: Shape, dtype: DType, strides: Strides, memory: Memory) -> None:
        if Number in map(type, shape):
            shape = tuple(in_a_shape(n) if type(n) is Number else n for n in shape)
        self._shape, self.dtype, self._strides, self._memory = shape, dtype, strides, memory

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that isinstance(x, np.ndarray) answers as it would without a trace
        return type(self.dtype.type().item()) if self._weak else self.dtype.type if self._scalar else np.ndarray

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> Length:
        return math.prod(self._shape[1:], start=self._shape[0]) if self._shape else 1

    @property
    def _concrete(self) -> bool:
        return self._memory.concrete and not self._memory.stale

    @property
    def _value(self) -> Variable:
        """The elements as they are now. An axis is broadcastable just if its length is 1."""
        memory = self._memory
        if memory.stale:
            raise TracingError(memory.stale)
        if memory.concrete:
            return snapshot(self._known)
        if not memory.scope.open:
            raise escaped()
        stale, array = [], self
        while array._parent is not None and (array._cached is None or array._cached[0] != memory.version):
            stale.append(array)
            array = array._parent
        assert array._cached is not None
        value = array._cached[1]
        for array in reversed(stale):
            value = array._remember(array._view.read(value))
        if memory.guard is not None:
            current().shapes[value := memory.guard(value)] = self._shape
        return value

    def _remember(self, value: Variable) -> Variable:
        value = with_pattern(value, [type(n) is int and n == 1 for n in self._shape])
        if (trace := current()).handlers:
            trace.watch(value)
        self._cached, trace.shapes[value] = (self._memory.version, value), self._shape
        return value

    def _as_TensorVariable(self) -> Variable:  # noqa: N802  (Theano's name)
        return self._value

    def _check_writable(self) -> None:
        memory, trace = self._memory, current()
        if self._scalar:
            raise TypeError(f"'numpy.{self.dtype}' object does not support item assignment")
        if not self._writeable:
            raise ValueError("assignment destination is read-only")
        if memory.locked:
            raise TracingError(memory.locked)
        if not memory.scope.open:
            raise escaped()
        if memory.stale:
            raise TracingError(memory.stale)
        if any(holder() is not None for holder in memory.holders):
            raise TracingError(
                "An object on the host may or may not share this array's memory, so a write has no sure meaning. Give "
                "that object a .copy()."
            )
        self._root._note_write()
        if any(twin.stale is None for twin in memory.twins):
            line = (user_line() or (None, "?"))[1]
            why = (
                "Two arrays may or may not share their memory, and one is used after a write to the other, which so "
                f"has no sure meaning. Add .copy() where the one is made from the other. The write is on line {line}."
            )
            for twin in memory.twins:
                twin.make_stale(why)
        trace.wrote = True

    def _note_write(self) -> None:
        """Of a root. A loop or a branch will undo the write, and make it its own result."""
        if self._memory.scope is not current().scope:
            value = self._value
            for scope in self._memory.crossed():
                scope.written.setdefault(self._memory, (self, value))
            if self._concrete:
                self._replace(value)

    def _replace(self, value: Variable) -> None:
        """Of a root: other elements, which is no write of the user's."""
        self._memory.concrete, self._masked = False, None
        self._memory.version += 1
        self._remember(value)

    @property
    def _held(self) -> Variable:
        """Of a root that is not concrete: its elements, even if it is stale."""
        assert self._cached is not None
        return self._cached[1]

    def _assign_somewhere(self, value: Variable) -> None:
        """Of a root, after a loop or a branch has written it."""
        self._note_write()
        if self._memory.writes is not None and self._memory.scope is current().scope:
            self._memory.writes.append(Write(self, value, somewhere=True))
        self._replace(value)

    def _assign(self, value: Variable, part: Write | None = None) -> None:
        """Replace all the elements, by a value of the same shape and dtype. It may differ only in a ``part``."""
        self._check_writable()
        if self._memory.writes is not None and self._memory.scope is current().scope:
            self._memory.writes.append(part or Write(self, value))
        chain, value = [(self, value)], with_pattern(value, [type(n) is int and n == 1 for n in self._shape])
        while (parent := chain[-1][0]._parent) is not None:
            old = parent._value
            value = with_pattern(chain[-1][0]._view.write(old, value), old.broadcastable)
            chain.append((parent, value))
        self._memory.concrete = False
        self._memory.version += 1
        self._root._masked = None
        for array, value in chain:
            array._remember(value)

    def _viewed(self, view: View, shape: Shape, strides: Strides, dtype: DType | None = None) -> Array:
        parent = new(self._value, self._shape, scalar=False) if self._scalar and not self._concrete else self
        if self._scalar and self._concrete:
            parent = wrap(np.array(self._known), traced=view.replay is None)
        elif view.replay is None and self._concrete:  # NumPy cannot hold a view whose place is traced
            root = self._root
            if root._memory.locked or not root._memory.scope.open:
                return wrap(self._known, root._memory.locked, traced=True)._viewed(view, shape, strides, dtype)
            root._remember(snapshot(root._known))
            root._memory.concrete = False
        child = Array(shape, dtype or self.dtype, strides, parent._memory)
        child._parent, child._view, child._writeable = parent, view, parent._writeable
        parent._views = parent._views or []
        parent._views.append(weakref.ref(child))
        if parent._concrete and view.replay is not None:
            child._known = view.replay(parent._known)
        return child

    @property
    def _root(self) -> Array:
        array = self
        while array._parent is not None:
            array = array._parent
        return array

    @property
    def _has_symbolic_layout(self) -> bool:
        """If so, its strides are nominal: what is dense by them always is, but what is not may be for some lengths."""
        array: Array | None = self
        while array is not None and not any(map(is_symbolic, array._shape)):
            array = array._parent
        return array is not None

    @property
    def _replay(self) -> Callable[[NumpyArray], NumpyArray] | None:
        """From a NumPy array in the root's place, this view of it."""
        if (steps := self._steps) is None or any(where for _, where in steps):
            return None
        return lambda x: reduce(lambda y, step: step[0](y), steps, x)

    @property
    def _steps(self) -> list[ViewStep] | None:
        """The way to it from the root, if NumPy can take that."""
        steps, array = list[ViewStep](), self
        while array._parent is not None:
            view = array._view
            if (step := view.moved if view.replay is None else (view.replay, ())) is None:
                return None
            steps.append(step)
            array = array._parent
        return steps[::-1]


def new(value: Variable, shape: Shape, strides: Strides | bool = True, scalar: bool = True) -> Array:
    """An array in memory of its own, by default in C's order. With no axes it is a scalar, unless told not to be."""
    if value.owner is not None and value.type.numpy_dtype.kind in "fc" and raises_float_errors():
        raise TracingError(
            "NumPy is set to raise on floating-point errors, which compiled code does not notice. Do this under "
            "np.errstate(all='warn'), and test the result with np.isfinite."
        )
    strides = layout.dense(shape) if isinstance(strides, bool) or len(shape) < 2 else strides
    array = Array(tuple(shape), value.type.numpy_dtype, strides, Memory(current().scope))
    array._scalar = scalar and not shape
    array._remember(value)
    return array


def raises_float_errors() -> bool:
    return not {"raise", "call"}.isdisjoint(np.geterr().values())


def weak(value: Variable) -> Array:
    """A length, as a traced Python number."""
    array = new(value, ())
    array._weak, array._range = True, (0, 2**40)
    return array


def wrap(known: NumpyArray, locked: str | None = None, traced: bool = False) -> Array:
    """An array whose elements are known already."""
    strides = tuple(step // (known.itemsize or 1) for step in known.strides)
    array = Array(known.shape, known.dtype.newbyteorder("="), strides, Memory(current().scope, not traced, 0, locked))
    array._known, array._writeable = known, known.flags.writeable
    if traced:
        array._remember(snapshot(known))
    return array


def entangle(a: Array, b: Array) -> None:
    """``a`` is new, and NumPy may or may not have given it ``b``'s memory."""
    for memory in (b._memory, *b._memory.twins):
        a._memory.entangle(memory)


def doubtful_copy(copy: Array, a: Array) -> Array:
    """As ``entangle``, where it is the lengths or the strides that would decide."""
    entangle(copy, a)
    if a._has_symbolic_layout or copy._has_symbolic_layout:
        current().doubted.append(copy._memory)
    return copy


def supported(dtype: object, what: str = "An array") -> DType:
    found = np.dtype(dtype).newbyteorder("=")  # type: ignore[call-overload]
    if found not in _SUPPORTED and found.name != BFLOAT16:
        raise TracingError(
            f"{what} of dtype {found} cannot be traced. Use a boolean, integer, float or complex dtype of at most 64 "
            "bits a part, or keep that work outside the traced function."
        )
    return np.dtype(found.name)


def snapshot(known: NumpyArray) -> Variable:
    """A constant of the elements as they are now; the same one for as long as they stay so."""
    if active.get() is None:
        raise escaped()
    dtype, memo = supported(known.dtype), current().memo
    if known.size <= 16:
        key: Hashable = (known.dtype, known.shape, known.tobytes())
        return memo.get(key) or memo.setdefault(key, constant(known, dtype))  # type: ignore[return-value]
    key = (known.dtype, known.shape, known.strides, known.__array_interface__["data"][0])
    kept: Any = memo.get(key)
    if kept is None or not same_bits(kept[0].data, known):
        small = known
        for axis in range(known.ndim):  # so that zeros(n), or a grid, is not stored whole
            head = small[(slice(None),) * axis + (slice(2),)]
            if small.shape[axis] > 1 and same_bits(first := head.take([0], axis), head) and same_bits(first, small):
                small = first
        held = constant(small.reshape(()) if small.size == 1 else small, dtype)
        kept = memo[key] = held, held if small is known else broadcast(held, known.shape)
        current().shapes[kept[1]] = known.shape
    return kept[1]


def same_bits(a: NumpyArray, b: NumpyArray) -> bool:
    if a.dtype.kind == "c":
        return same_bits(a.real, b.real) and same_bits(a.imag, b.imag)
    return bool((a.view(f"u{a.itemsize}") == b.astype(a.dtype, copy=False).view(f"u{a.itemsize}")).all())
