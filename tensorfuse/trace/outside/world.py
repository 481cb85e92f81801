"""Makes the shadow of each thing that a trace reaches, and keeps them all."""

from __future__ import annotations

import dataclasses
import enum
import functools
import operator
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from tensorfuse import lazy
from tensorfuse.graph.tracing import active
from tensorfuse.graph.types import HELD_DTYPES
from tensorfuse.graph.variable import SharedVariable, Variable
from tensorfuse.numpy import _random
from tensorfuse.numpy._core import layout
from tensorfuse.numpy._core.array import Array, supported, wrap
from tensorfuse.numpy._core.loops import placeholder
from tensorfuse.numpy._core.numbers import Number
from tensorfuse.numpy._core.operands import is_array, is_fixed, unwrapped
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._core.tracing import TracingError, escaped
from tensorfuse.ops.generators import bits_of
from tensorfuse.trace.outside import containers, foreign, host, libraries, mirrors
from tensorfuse.trace.outside.containers import Change, Entries, Items, Queue, Watched
from tensorfuse.trace.outside.lengths import Lengths
from tensorfuse.trace.outside.places import MISSING, Place, Reads, Role, equal, is_plain

if TYPE_CHECKING:
    from tensorfuse.interop.caller import Caller, Framework
    from tensorfuse.trace.tracer import Tracer

T = TypeVar("T")
_ENGINES = ("torch", "jax", "jaxlib", "tensorflow", "mxnet", "cupy")
_GENERATORS = (np.random.Generator, np.random.RandomState, _random.Generator, _random.RandomState)
_CACHED = type(functools.cache(bool))
_MANY = 64  # plain items: so many are compared at once, and not each by a line of its own


class Static:
    """An argument that is not to be traced."""

    def __init__(self, value: object) -> None:
        self.value = value


class Later(NamedTuple):
    function: Callable[..., object]
    args: Sequence[object]
    options: Mapping[str, object]


class Several(NamedTuple):
    """Calls to make if ``times`` is true, or so often. Each of ``inner`` is then its ``outer``, or a row of it."""

    times: Array
    inner: Sequence[Array]
    outer: Sequence[Array]
    calls: Sequence[Later | Several]


#: From a function's code and cells, those to trace.
Rewrite = Callable[[CodeType, Sequence[CellType]], tuple[CodeType, tuple[CellType, ...]]]


@dataclasses.dataclass
class Learnt:
    """What a function's earlier traces have shown, by the labels of places."""

    #: The captured numbers that were taken for constants, and those that have since changed.
    constants: dict[str, object] = dataclasses.field(default_factory=dict)
    varying: set[str] = dataclasses.field(default_factory=set)
    #: The latest values of each axis's length and of each integer.
    lengths: dict[Hashable, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    #: For the warning that says what keeps changing.
    described: dict[str, str] = dataclasses.field(default_factory=dict)
    #: What calls on the host have given. All of a function's traces share it.
    seen: host.Seen = dataclasses.field(default_factory=dict)
    #: For how many items each pile must have room, by its birth. They share that too.
    rooms: dict[int, int] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Attempt:
    """A trace changes nothing, so it can be made again in another way."""

    learnt: Learnt
    #: Captured arrays are constants, which each call compares with copies.
    fixes_arrays: bool = False
    #: An array that is reached by two ways is two inputs, so that the trace serves calls at which they differ.
    parts_twins: bool = False
    marks_numbers: bool = True
    #: The branches and loops that are left to Python.
    plain: frozenset[CodeType] = frozenset()
    #: If values may be assumed, the branches whose tests are to be: see ``flow.assuming``.
    assumed: frozenset[object] | None = None
    assumes_dtypes: bool = True
    #: The steps in a ``try`` that have failed in this call, and are computed when reached: see ``flow.failures``.
    failing: frozenset[Hashable] = frozenset()
    #: What the lists hold that are made tables or piles: see ``flow.tables`` and ``flow.piles``.
    tables: Mapping[int, object] = dataclasses.field(default_factory=dict)
    #: It is made for one call, and need not serve the next.
    once: bool = False
    #: Another framework may differentiate the result.
    for_export: bool = False
    #: Calls on the host are made while tracing, on real values, which this backend computes.
    calls_at_once: bool = False
    backend: str | None = None
    #: The results are to be the engine's arrays.
    native: bool = False
    #: PyTorch or JAX is known from the start to be following an array.
    differentiated: bool = False
    #: The symbols of the lengths that have changed, but whose values are needed. None is all of them.
    fixed: frozenset[Hashable] | None = frozenset()
    #: For an export: the symbol of each dynamic axis, by its array's ``id`` and its number; and its least length.
    axes: Mapping[tuple[int, int], Hashable] = dataclasses.field(default_factory=dict)
    least: int = 2


def is_number(x: object) -> bool:
    return type(x) in (int, float, complex) or issubclass(type(x), np.integer) and type(x) is not np.timedelta64


def dtype_of(x: Any) -> np.dtype[Any] | None:
    """Of a plain array of NumPy's or of an engine's, or of a NumPy scalar; else None."""
    kind = type(x)
    if kind in (np.ndarray, np.memmap) or issubclass(kind, (np.inexact, np.bool_)):
        return x.dtype
    if libraries.package_of(kind.__module__) not in _ENGINES or not (hasattr(x, "shape") and hasattr(x, "dtype")):
        return None
    if isinstance(x.dtype, (np.dtype, type)):
        return np.dtype(x.dtype)
    return np.dtype(getattr(x.dtype, "name", None) or str(x.dtype).rpartition(".")[2])


def framework_of(x: object) -> Framework | None:
    """If it is an array of PyTorch's or JAX's."""
    package = libraries.package_of(type(x).__module__).removesuffix("lib")
    if package not in ("torch", "jax"):
        return None
    framework: Framework = lazy.source(f"interop.{package}")
    return framework if framework.is_array(x) else None


class World(Reads):
    def __init__(self, trace: Tracer, attempt: Attempt, rewritten: Rewrite) -> None:
        super().__init__()
        self.rewritten = rewritten
        #: Called whenever shadows have been made, and are complete.
        self.listeners: list[Callable[[], None]] = []
        self._depth = 0
        self.trace, self.attempt, self.earlier = trace, attempt, attempt.learnt
        self.learnt = Learnt(varying=set(attempt.learnt.varying), seen=attempt.learnt.seen, rooms=attempt.learnt.rooms)
        self.learnt.lengths, self.lengths = dict(attempt.learnt.lengths), Lengths(self)
        #: Whether an array has been reached by two ways, and whether the function could tell by using ``is``.
        self.has_twins = self.asks_identity = False
        self.watched: list[Watched] = []
        self.mirrors: dict[type, type] = {}
        #: The arrays from outside, each with the input of the graph that it is.
        self.arrays: list[tuple[Place, Array, Variable]] = []
        self.generators: dict[object, Place] = {}
        #: The places that held different objects. A call at which two of them are one needs another trace.
        self.distinct: list[Place] = []
        self.later: list[Later | Several] = []
        #: Why this trace serves only one call.
        self.once: str | None = None
        self.host = host.Calls()
        #: PyTorch or JAX, if its arrays are reached; and those that it may differentiate by.
        self.caller: Caller | None = None
        self.tracked: list[Variable] = []
        self._shadows: dict[int, tuple[Place, Any]] = {}
        self._origins: dict[int, Place] = {}
        self._builtins = libraries.builtins_for(self)
        if attempt.differentiated:
            _interop().expect_derivatives(self)

    def require_type(self, place: Place) -> None:
        """One trace serves all of JAX's transformations, though each has a class of tracers."""
        framework = framework_of(place.value)
        if framework is not None and framework.STAGES and framework.is_tracked(place.value):
            self.refuse("not {}({})", framework.is_tracked, place)
        else:
            super().require_type(place)

    # What has been made.

    def keep(self, place: Place, shadow: T, watcher: Watched | None = None, distinct: bool = True) -> T:
        self._shadows[id(place.value)], self._origins[id(shadow)] = (place, shadow), place
        self.watched += [] if watcher is None else [watcher]
        self.distinct += [place] if distinct else []
        return shadow

    def again(self, place: Place) -> Any:
        """The shadow of an object that has been reached by another way, or None."""
        first, shadow = self._shadows.get(id(place.value), (place, None))
        if first.name != place.name:
            self.refuse("{} is not {}", place, first)
        return shadow

    def origin(self, shadow: object) -> Place | None:
        return self._origins.get(id(shadow))

    def is_mirrored(self, x: object) -> bool:
        return issubclass(type(x), mirrors.Fields)

    def is_users_method(self, x: object) -> bool:
        function = x.__func__ if type(x) is MethodType else x
        return type(function) is FunctionType and libraries.is_users(function.__globals__.get("__name__"))

    def changes(self) -> list[Change]:
        return [change for watcher in self.watched for change in watcher._changes()]

    @property
    def tells_arrays_apart(self) -> bool:
        """Whether it matters that two arrays are one."""
        return self.asks_identity or any(a._memory.version for _, a, _ in self.arrays)

    def close(self) -> None:
        """Shadows refer to each other in circles, which must not keep the user's arrays until the collector comes."""
        for held in (self.watched, self.arrays, self.distinct, self._shadows, self._origins, self.trace.captured):
            held.clear()
        self.host = host.Calls()
        self.trace.present.clear()
        self.lengths.close()

    # Shadows.

    def shadow(self, place: Place, path: str | None = None) -> Any:
        """``path`` is its name below ``numpy``, if it was reached by that."""
        self._depth += 1
        try:
            return self._shadow(place, path)
        finally:
            self._depth -= 1
            for listener in () if self._depth else self.listeners:
                listener()

    def _shadow(self, place: Place, path: str | None) -> Any:
        x, kind = place.value, type(place.value)
        if not self.trace.top.open or hasattr(kind, "_is_traced"):
            raise escaped()
        if kind is Static:
            self.require_type(place)
            return self.shadow(self.attribute(place, "value", role=Role.STATIC))
        if is_number(x) or issubclass(kind, (np.inexact, np.bool_)):
            return self._number(place)
        if kind is tuple:
            self.require_type(place)
            return tuple(self.items(place))
        if isinstance(x, (enum.Enum, enum.EnumMeta)) and _has_changing_members(x if isinstance(x, type) else kind):
            self.serves_once(place.label)  # an enumeration has no shadow
        if is_plain(x):
            return self.fixed(place)
        if issubclass(kind, tuple) and hasattr(kind, "_fields") and not mirrors.is_users_class(kind):
            self.require_type(place)
            return mirrors.blank(kind, self.items(place))
        if not (self.attempt.parts_twins and dtype_of(x) is not None) and (shadow := self.again(place)) is not None:
            self.has_twins |= type(shadow) is Array
            return shadow
        if not self.is_constant(place):
            self.require_type(place)
        if kind is FunctionType and (self.is_users_method(x) or x.__closure__ and self._is_pure_closure(x)):
            return mirrors.function(self, place)
        if (wrapper := self._wrapper(place)) is not None:
            return self.keep(place, wrapper, distinct=False)
        if (stateful := self._stateful(place)) is not None:
            return stateful
        self.require_same(place)
        return self.keep(place, self._unchanging(self.constant(x, place.label), path), distinct=False)

    def _is_pure_closure(self, x: FunctionType) -> bool:
        """Whether a library has made it, perhaps around something of the user's."""
        is_own = not libraries.is_users(x.__module__) and getattr(sys.modules.get(x.__module__), x.__name__, None) is x
        is_scipys = libraries.package_of(x.__globals__.get("__name__")) == "scipy"  # which runs on the host
        return libraries.is_pure(x.__globals__.get("__name__"), "") and not is_own and not is_scipys

    def fixed(self, place: Place) -> Any:
        """A plain value, or a list of them, which each call must find as it is."""
        self.learnt.described[place.label] = "absent" if place.value is MISSING else f"{place.value!r:.40}"
        self.require_equal(place._replace(value=list(place.value)) if type(place.value) is list else place)
        return place.value

    def _number(self, place: Place) -> object:
        x, label, learnt = place.value, place.label, self.learnt
        if place.role is Role.CAPTURED and not equal(x, self.earlier.constants.get(label, x)):
            learnt.varying.add(label)
        if place.role is Role.STATIC or place.role is Role.CAPTURED and label not in learnt.varying:
            if place.role is Role.CAPTURED:
                learnt.constants[label] = x
                self.lengths.note(place)
            return self.fixed(place)
        if not self.is_constant(place):
            self.require_type(place)
        if not is_number(x):
            return self._array(place)
        learnt.described[label] = f"{x!r:.40}"
        return self.lengths.number(place)

    def number_at(self, place: Place) -> Number:
        """Whatever each call finds there."""
        self._origins[id(number := Number(place.value))] = place
        return number

    def fresh_number(self, value: object) -> object:
        """An input, so that the graph is the same for another."""
        return self._number(self.constant(value, "a number", Role.GIVEN))

    def _array(self, place: Place) -> Array:
        x, trace = place.value, self.trace
        what = f"The argument {place.label}" if place.role is Role.GIVEN else place.label
        shape, dtype = self.lengths.shape(place), supported(dtype_of(x), f"{what}, an array")
        if not isinstance(x, np.generic):  # whose type tells
            self.refuse("{0}.dtype is not {1} and {0}.dtype != {1}", place, x.dtype)
        self.learnt.described[place.label] = f"{dtype}{list(map(int, x.shape))}"
        a = placeholder(shape, dtype, isinstance(x, np.generic))
        a._memory.scope, a._value.name = trace.top, place.label
        self.arrays.append((place, a, variable := a._value))
        self._origins[id(a)] = place
        self.lengths.measure(a)
        framework = None if self.attempt.for_export else framework_of(x)
        is_tracked = framework is not None and _interop().meet(self, framework, place, variable)
        if isinstance(x, np.ndarray):
            real = tuple(step // x.itemsize for step in x.strides)
            a._strides, a._memory.writes = real if is_fixed(shape) else layout.nominal_strides(x, shape), []
        else:
            a._memory.locked = f"{what} is a {type(x).__name__}, which cannot be written. Write into a .copy()."
        if place.role is not Role.GIVEN and not is_tracked:
            trace.captured[variable] = x
            if self.attempt.fixes_arrays and not a._scalar:
                a = wrap(unwrapped(a), f"{what} is a constant here, and cannot be written. Pass it as an argument.")
                self.keep(place, a, distinct=False)
        return a

    def _texts(self, place: Place) -> object:
        """An array of strings is a constant, as a string is."""
        texts = place.value.copy()
        texts.flags.writeable = False
        self.refuse("{0}.dtype != {1}.dtype or not {2}({0}, {1})", place, texts, np.array_equal)
        self.learnt.described[place.label] = f"{texts!r:.40}"
        return texts

    def _wrapper(self, place: Place) -> object:
        """For what only holds other things, and never changes: the same of their shadows."""
        x, kind = place.value, type(place.value)

        def part(name: str) -> Any:
            return self.shadow(self.attribute(place, name, role=Role.CAPTURED))

        bound = kind in (BuiltinFunctionType, MethodWrapperType) and x.__self__ is not None
        if kind is MethodType and self.is_users_method(x):
            return MethodType(part("__func__"), part("__self__"))
        if (bound or kind is MethodType) and not isinstance(x.__self__, (ModuleType, type)):
            self.fixed(self.attribute(place, "__name__"))
            return getattr(part("__self__"), x.__name__)
        if kind is partial or kind is functools.partialmethod:
            return kind(part("func"), *part("args"), **part("keywords"))
        if kind is operator.methodcaller or kind is operator.itemgetter:
            self.require_same(place)
            make, args = self.shadow(self.constant(x.__reduce__(), place.label))
            return make(*args)
        if kind is property:
            return property(part("fget"), part("fset"), part("fdel"))
        if kind is classmethod or kind is staticmethod:
            return kind(part("__func__"))
        if kind is functools.cached_property:
            made = kind(part("func"))
            made.attrname = x.attrname
            return made
        if kind is _CACHED:
            return lambda *args, **options: self._cached(place, args, options)
        return None

    def _cached(self, place: Place, args: Sequence[object], options: Mapping[str, object]) -> object:
        """The cache is real, so each call asks it again."""

        def key(x: Any) -> object:
            hash(x)
            if type(x) is tuple and not is_plain(x):
                return foreign.look(self, _as_tuple, list(map(key, x)), place.label)
            if type(x) is Number or is_array(x):
                return unwrapped(x)
            if not is_plain(x) and self.origin(x) is None and (self.is_mirrored(x) or self.is_users_method(x)):
                raise TracingError(f"The cache of {place.label} cannot keep an object that is being traced. Remove it.")
            return self.origin(x) or x

        operands = [place, tuple(options), *map(key, [*args, *options.values()])]
        return self.shadow(foreign.look(self, _call_with_names, operands, f"{place.label}()", Role.STATIC))

    def _stateful(self, place: Place) -> object:
        """For an object that may hold something else at the next call."""
        x, kind = place.value, type(place.value)
        if kind is np.ndarray and x.dtype.kind in "SU" and place.role is Role.GIVEN:
            return self.keep(place, self._texts(place))
        if (dtype := dtype_of(x)) is not None and (dtype.name in HELD_DTYPES or place.role is Role.GIVEN):
            return self.keep(place, self._array(place))
        if kind is dict:
            return self.entries(place)
        if kind is list or kind is deque:
            items = Items._of(self, place) if kind is list else Queue._of(self, place)
            return self.keep(place, items, items)
        if kind in containers.WHOLE:
            whole: object = self.keep(place, kind())
            self.watched.append(containers.Whole(self, place, whole))
            return whole
        if kind in _GENERATORS:
            self.generators[x] = place
            self.refuse("type({}._bit_generator) is not {}", place, type(bits_of(x)))
            return self.keep(place, _random.Lent(x))
        if isinstance(x, Variable) and not isinstance(x, SharedVariable) and place.role is Role.GIVEN:
            raise TypeError(
                f"The argument {place.label} is the symbolic variable '{x}'; a traced function takes arrays. "
                "Use function() for variables."
            )
        if isinstance(x, ModuleType):
            return mirrors.instance(self, place) if libraries.is_users(x.__name__) else None
        if isinstance(x, (type, FunctionType, BuiltinFunctionType, np.ufunc)) or libraries.is_constant(x):
            return None
        if mirrors.can_mirror(kind) and not libraries.is_polynomial(kind):
            return mirrors.instance(self, place)
        if callable(x) and libraries.package_of(getattr(x, "__module__", None)) in ("numpy", "scipy"):
            return None if hasattr(x, "__name__") else self.keep(place, foreign.proxy(self, place))
        return self.keep(place, foreign.proxy(self, place))

    def _unchanging(self, place: Place, path: str | None) -> object:
        x = place.value
        if isinstance(x, ModuleType):
            return libraries.Library(self, x)
        if isinstance(x, type) and mirrors.is_users_class(x):
            if issubclass(x, (BaseException, type, enum.Enum)) or vars(x).get("_is_protocol") or libraries.is_ours(x):
                return x
            if mirrors.can_mirror(x):
                return mirrors.mirror(self, x)
        found = libraries.adapted(self, x, path)
        if found is MISSING:
            return x if libraries.is_constant(x) else foreign.proxy(self, place)
        return found

    def entries(self, place: Place, naming: str = "{}[{!r}]") -> Any:
        if (shadow := self.again(place)) is not None:
            return shadow
        entries = Entries._of(self, place, naming)
        # An object's __dict__ differs from another's if the objects do.
        return self.keep(place, entries, entries, distinct=naming != "{}.{}")

    def globals(self, real: dict[str, object]) -> Entries:
        names = self.entries(self.constant(real, ""), "{1}")
        for name in ("__name__", "__builtins__"):  # Python reads these with no call of ours
            names._fix(name, self._builtins if name == "__builtins__" else real.get(name, MISSING))
        return names

    def listed(self, function: Callable[[Any], Iterable[object]], place: Place) -> Place:
        value = list(function(place.value))
        return self.read("list({}({}))", function, place, value=value, label=place.label, role=place.role)

    def item(self, place: Place, index: int, role: Role | None = None) -> Place:
        label = f"{place.label}[{index}]"
        return self.read(f"{{}}[{index:d}]", place, value=place.value[index], label=label, role=role or place.role)

    def items(self, place: Place, read: Mapping[int, object] = {}, keys: int = 0) -> list[object]:
        """Of a sequence, of which some have been ``read``. With ``keys``, every so many are keys, and so constants."""
        real, label = place.value, place.label
        if len(real) > _MANY and place.role is not Role.GIVEN and not read and all(map(is_plain, real)):
            before = self.earlier.constants.get(label)
            if not isinstance(before, list) or len(before) != len(real) or equal(before, list(real)):
                self.learnt.constants[label] = list(real)
                return list(self.fixed(self.listed(iter, place)))
            self.learnt.varying.update(f"{label}[{i}]" for i in range(len(real)))
        self.refuse(f"len({{}}) != {len(real)}", place)
        self.learnt.described[f"len({label})"] = str(len(real))
        found = {i % len(real): x for i, x in read.items()}
        roles = (Role.STATIC if keys and not i % keys else None for i in range(len(real)))
        return [found[i] if i in found else self.shadow(self.item(place, i, role)) for i, role in enumerate(roles)]

    # Effects.

    def check_once(
        self, what: str, in_pythons: bool = False, fix: str = "Return what is needed, and do that after."
    ) -> None:
        """With ``in_pythons`` it may be done in Python's own loops and branches."""
        for scope in list(self.trace.scope.outward())[-2::-1]:
            if scope.site is None or not in_pythons:
                where = f"The function given to {scope.what}" if scope.site is None else f"The body of {scope.what}"
                error = TracingError(f"{where} is traced once, however often it runs, so it cannot {what}. {fix}")
                error.blames = scope.site
                raise error

    def serves_once(self, why: str) -> None:
        if not self.attempt.for_export:
            self.trace.fix_lengths()  # now, while it can still start again
        self.once = self.once or why
        self.host.effects.append(why)

    def put_off(self, function: Callable[..., object], args: Sequence[object], options: Mapping[str, object]) -> None:
        def now(x: Any) -> object:
            if type(x) is Array:
                return x if x._scalar else xp.copy(x)
            return str(x) if isinstance(x, (list, dict)) or self.is_mirrored(x) else x

        self.check_once("print or log", in_pythons=True)
        self.later.append(Later(function, list(map(now, args)), options))

    @contextmanager
    def paused(self, really: bool = True) -> Iterator[None]:
        """For code that runs on real objects."""
        token = active.set(None if really else active.get())
        try:
            yield
        finally:
            active.reset(token)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        if not self.trace.top.open:
            raise escaped()
        token = active.set(self.trace)
        try:
            yield
        finally:
            active.reset(token)


def _interop() -> ModuleType:
    return lazy.source("interop.caller")


def _has_changing_members(kind: type) -> bool:
    members = getattr(kind, "__members__", {}).values()
    held = (y for x in members for name, y in vars(x).items() if name == "_value_" or not name.startswith("_"))
    return not all(is_plain(y) or callable(y) for y in held)


def _as_tuple(*items: object) -> tuple[object, ...]:
    return items


def _call_with_names(function: Callable[..., object], names: tuple[str, ...], *values: object) -> object:
    count = len(values) - len(names)
    return function(*values[:count], **dict(zip(names, values[count:], strict=True)))
