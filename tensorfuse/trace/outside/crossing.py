"""What crosses to a call on the host, and what comes back."""

from __future__ import annotations

import dis
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.graph.types import HELD_DTYPES
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core import layout
from tensorfuse.numpy._core.array import Array, same_bits
from tensorfuse.numpy._core.lengths import fix
from tensorfuse.numpy._core.numbers import Number, pin
from tensorfuse.numpy._core.operands import Literal, operand
from tensorfuse.numpy._core.texts import INVISIBLE
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.ops.host import Result
from tensorfuse.trace.outside import foreign, libraries, mirrors
from tensorfuse.trace.outside.places import Place, is_plain

if TYPE_CHECKING:
    from tensorfuse.trace.outside.world import World

_NUMBERS = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


class Made:
    """An object of SciPy's that the function has made. ``sample`` is the object itself if there is no ``variable``."""

    _sample: Any
    _variable: Variable | None
    #: A float that comes and goes with the variable, so that a derivative finds the way and is refused.
    _tie: Variable
    _label: str
    #: If it keeps arrays that it was given: how to make it of the real ones, should it outlive the call.
    _recipe: tuple[Callable[..., object], Sequence[Sequence[object]]] | None = None


class Unfit(Exception):
    """The call takes or gives something that a graph cannot hold."""


# Arguments.


class _Slot(NamedTuple):
    group: int
    position: int


class _Node(NamedTuple):
    make: Callable[..., object]
    parts: tuple[object, ...]


def filled(template: object, *groups: Sequence[object]) -> Any:
    """The groups are the arrays, the objects that are made, and those that are fed."""
    if type(template) is _Slot:
        return groups[template.group][template.position]
    return template.make(*(filled(x, *groups) for x in template.parts)) if type(template) is _Node else template


def _sequence(kind: Callable[[Any], object], *items: object) -> object:
    return kind(items)


def _function(model: tuple[CodeType, dict[str, object]], defaults: Any, named: Any, *held: object) -> FunctionType:
    function = FunctionType(*model, None, defaults, tuple(map(CellType, held)))
    function.__kwdefaults__ = named
    return function


def _partial(function: Callable[..., object], args: Sequence[object], options: dict[str, object]) -> object:
    return partial(function, *args, **options)


def _tidied(matrix: Any) -> object:
    """SciPy would sort it in place, while compiled work may be reading it."""
    return matrix if getattr(matrix, "has_canonical_format", True) else matrix.copy()


class Arguments:
    """Takes a call apart. ``template`` puts it together again, and holds nothing of the trace.

    Unless it is ``stated`` by the user, the call may reach only SciPy's and NumPy's code.
    """

    def __init__(self, world: World, call: object, stated: bool = False) -> None:
        self._world, self._stated = world, stated
        self.arrays: list[Array] = []
        self.made: list[Made] = []
        self.fed: list[Number | Place] = []
        #: For each function that is made while tracing, one that reads the same globals.
        self.functions: list[Place] = []
        self.template = self._taken(call)

    def _slot(self, group: int, x: object) -> _Slot:
        items: Any = (self.arrays, self.made, self.fed)[group]
        if not any(x is y for y in items):
            items.append(x)
        return _Slot(group, next(i for i, y in enumerate(items) if x is y))

    def _all(self, make: Callable[..., object], *parts: object) -> _Node:
        return _Node(make, tuple(map(self._taken, parts)))

    def _taken(self, x: Any) -> object:
        kind, place = type(x), self._world.origin(x)
        if kind is Literal:
            return self._taken(x._number)
        if kind is Number:  # an integer is taken for a size or an axis
            return pin(x) if isinstance(x, (int, np.integer)) and not self._stated else self._slot(2, x)
        if kind is Array or issubclass(kind, Variable):
            return self._slot(0, a) if (a := operand(x)).dtype.name in HELD_DTYPES else a._known
        if issubclass(kind, Made):
            return x._sample if x._variable is None else self._slot(1, x)
        if kind is str and INVISIBLE.search(x):
            raise Unfit("the text of a traced value")
        if is_plain(x) or kind is ModuleType and place is None:  # that is what rewritten code calls
            return x
        if kind is slice:
            return self._all(slice, x.start, x.stop, x.step)
        if kind is tuple or place is None and kind is list:
            return self._all(partial(_sequence, kind), *x)
        if place is None and kind is dict:
            return self._all(partial(_sequence, dict), *x.items())
        if place is not None and self._stated:
            return self._slot(2, place)
        if issubclass(kind, foreign.Foreign):
            return self._object(x, place)
        if issubclass(kind, (list, dict)):
            return self._taken(dict(x.items()) if isinstance(x, dict) else list(x))
        if self._stated and kind in (FunctionType, MethodType, partial):
            return self._own_function(x)
        if issubclass(kind, tuple):
            return self._taken(tuple(x)) if not self._stated else self._named(x)
        return self._object(x, place)

    def _named(self, x: Any) -> _Node:
        return self._all(partial(_sequence, partial(mirrors.blank, mirrors.real_class(type(x)))), *x)

    def _object(self, x: Any, place: Place | None) -> object:
        real = x if place is None else place.value
        if isinstance(real, (type, np.ufunc)) and not libraries.is_users(getattr(real, "__module__", "numpy")):
            return real
        if place is None and type(x) is np.ndarray:
            return x
        if place is None or not issubclass(type(x), foreign.Foreign) or not libraries.can_be_made(real):
            raise Unfit(f"a {real.__class__.__name__}")
        if type(real).__module__.startswith(("scipy.stats._resampling", "scipy.stats._qmc")):
            raise Unfit("something that draws")
        slot = self._slot(2, place)
        return _Node(_tidied, (slot,)) if libraries.is_sparse(real) else slot

    def _own_function(self, x: Any) -> object:
        """One that is made while tracing, with the values that it closes over now."""
        if type(x) is partial:
            return self._all(_partial, x.func, x.args, x.keywords)
        if type(x) is MethodType:
            return self._all(MethodType, x.__func__, x.__self__)
        if (names := self._world.origin(x.__globals__)) is None:
            raise Unfit(f"the function {x.__name__}")
        code, held = x.__code__, [cell.cell_contents for cell in x.__closure__ or ()]
        for name, value in zip(code.co_freevars, held, strict=True):
            if type(value) in (list, dict) and self._world.origin(value) is None or name in _rebound(code):
                raise TracingError(
                    f"The callback {x.__name__} could change {name}, of which it would get only a copy. Pass that as "
                    "an argument, and return what is new."
                )
        model = FunctionType(code, names.value, None, None, tuple(CellType() for _ in held))
        self.functions.append(self._world.constant(model, x.__name__))
        return self._all(partial(_function, (code, names.value)), x.__defaults__, x.__kwdefaults__, *held)


def _rebound(code: CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname in ("STORE_DEREF", "DELETE_DEREF"))
    for inner in code.co_consts:
        yield from _rebound(inner) if isinstance(inner, CodeType) else ()


class Form(NamedTuple):
    """How an array is handed over. ``order`` is that of its axes in memory."""

    scalar: bool
    weak: bool
    order: tuple[int, ...]

    @classmethod
    def of(cls, a: Array) -> Form:
        fix([a])  # what the callee gives is learnt for these lengths
        order = range(a.ndim) if layout.is_row_major(a.shape, a._strides) else layout.order_of(a._strides or ())
        return cls(a._scalar, a._weak, tuple(order or range(a.ndim)))

    def copy(self, value: NumpyArray) -> Any:
        """The callee may write into it, or keep it."""
        if self.scalar:
            return np.asarray(value).item() if self.weak else np.asarray(value)[()]
        if self.order == tuple(range(len(self.order))):
            return np.array(value, order="C")
        if self.order == tuple(range(len(self.order)))[::-1]:
            return np.array(value, order="F")
        return np.array(value.transpose(self.order), order="C").transpose(np.argsort(self.order))


def is_written(copy: object, value: NumpyArray) -> bool:
    return type(copy) is np.ndarray and not (copy.shape == value.shape and same_bits(copy, value))


# Results.


class Leaf(NamedTuple):
    """``kind`` is its class. An array may be a view of some of the arguments, which it then ``shares``."""

    kind: type
    shares: tuple[int, ...] = ()


class Given(NamedTuple):
    """One of the arrays that the call was given."""

    position: int


class Group(NamedTuple):
    kind: type
    keys: tuple[object, ...]
    items: tuple[object, ...]


class Outcome(NamedTuple):
    """All that a trace takes for granted of a call. The new values of the ``written`` arrays follow its results."""

    structure: object
    results: tuple[Result, ...]
    written: frozenset[int]

    @property
    def has_objects(self) -> bool:
        return any(result.dtype is None for result in self.results)

    def widened(self, other: Outcome) -> Outcome:
        """What fits both."""
        kinds = ([(dtype, len(shape)) for dtype, shape in x.results] for x in (self, other))
        if self.structure != other.structure or next(kinds) != next(kinds):
            raise Unfit("a result whose type depends on the data")
        results = (
            Result(a.dtype, tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True)))
            for a, b in zip(self.results, other.results, strict=True)
        )
        return Outcome(self.structure, tuple(results), self.written | other.written)


def outcome_of(result: object, copies: Sequence[Any], values: Sequence[NumpyArray]) -> tuple[Outcome, list[Any]]:
    """Also the result's leaves. The call was given ``copies`` of the ``values``."""
    leaves: list[Any] = []
    results: list[Result] = []
    arrays = {i: x for i, x in enumerate(copies) if type(x) is np.ndarray}

    def described(y: Any) -> object:
        kind = type(y)
        if kind in (tuple, list) or kind is dict or issubclass(kind, tuple) and not hasattr(y, "__dict__"):
            keys = tuple(y) if kind is dict else ()
            return Group(kind, keys, tuple(map(described, y.values() if kind is dict else y)))
        if kind is np.ndarray and y.dtype.name in HELD_DTYPES:
            if (position := next((i for i, x in arrays.items() if x is y), None)) is not None:
                return Given(position)
            leaves.append(y if y.flags.owndata and y.flags.writeable else y.copy())
            results.append(Result(y.dtype.name, y.shape))
            return Leaf(kind, tuple(i for i, x in arrays.items() if y.base is not None and np.may_share_memory(x, y)))
        if issubclass(kind, np.generic) and y.dtype.name in HELD_DTYPES or kind in _NUMBERS and _fits(y):
            results.append(Result(_NUMBERS.get(kind) or y.dtype.name))
        elif y is None or kind is str or libraries.is_lapacks(y):
            return y
        elif libraries.can_be_made(y):
            results.append(Result(None))
        else:
            raise Unfit(f"a {kind.__name__}")
        leaves.append(y)
        return Leaf(kind)

    structure = described(result)
    written = frozenset(i for i, x in arrays.items() if is_written(x, values[i]))
    return Outcome(structure, tuple(results), written), leaves


def _fits(number: complex) -> bool:
    return type(number) is not int or -(2**63) <= number < 2**63


def assembled(structure: Any, leaf: Callable[[Any], object], given: Sequence[object]) -> object:
    if type(structure) is not Group:
        return given[structure.position] if type(structure) is Given else leaf(structure)
    kind, items = structure.kind, [assembled(x, leaf, given) for x in structure.items]
    if kind is dict:
        return dict(zip(structure.keys, items, strict=True))
    return items if kind is list else tuple.__new__(kind, items)
