"""Shadows of functions, classes and their instances.

A class is mirrored by a real class of the same shape, so that Python itself finds methods, properties, operators and
``super()``. Its attributes are fetched when they are first used.
"""

from __future__ import annotations

import abc
import dis
import inspect
import itertools
import typing
from collections.abc import Callable, Iterator, MutableMapping
from functools import lru_cache
from types import CellType, CodeType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from tensorfuse.trace.outside import containers, libraries
from tensorfuse.trace.outside.containers import Change, Entries
from tensorfuse.trace.outside.places import MISSING, Place, Role

if TYPE_CHECKING:
    from tensorfuse.trace.outside.world import World

#: A mirror is not registered anywhere, has no slots, and is not finalised.
_LEFT_OUT = {"__dict__", "__weakref__", "__slots__", "__init_subclass__", "__del__", "_abc_impl", "__abstractmethods__"}
#: With these, a class's own code may reach past our ``__getattribute__``.
_HOOKS = ("__getattribute__", "__getattr__")
_REAL = "__tensorfuse_real__"


# Functions.


class _Cell:
    def __init__(self, place: Place) -> None:
        self._place, self.shadow = place, CellType()
        self._before: object = MISSING

    def fill(self, world: World) -> None:
        place = self._place
        value = held(place.value)
        template = "{1}({0})" if value is MISSING else "{0}.cell_contents"
        self._before = world.shadow(world.read(template, place, held, value=value, label=place.label, role=place.role))
        hold(self.shadow, None, self._before)

    def _watches(self) -> object:
        return self.shadow

    def _changes(self) -> Iterator[Change]:
        if (now := held(self.shadow)) is not self._before:
            yield Change(self._place, None, now, self._place.label, hold)


def held(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def hold(cell: CellType, _: None, value: object) -> None:
    if value is MISSING:
        del cell.cell_contents
    else:
        cell.cell_contents = value


def function(world: World, place: Place) -> FunctionType:
    """Any function with the same code will do, so one that is made anew for each call needs no new trace."""
    real: FunctionType = place.value
    code, own = real.__code__, libraries.is_users(real.__globals__.get("__name__"))
    world.refuse("{}.__code__ is not {}", place, code)
    if not world.is_constant(place):
        world.refuse("{}.__globals__ is not {}", place, real.__globals__)
    cells, unfilled = [], []
    for i, (name, cell) in enumerate(zip(code.co_freevars, real.__closure__ or (), strict=True)):
        role = Role.CAPTURED if own else Role.STATIC
        if world.is_constant(place):
            found = world.constant(cell, name, role)
        else:
            found = world.read(f"{{}}.__closure__[{i}]", place, value=cell, label=name, role=role)
        if (shadow := world.again(found)) is None:
            unfilled.append(watcher := _Cell(found))
            shadow = world.keep(found, watcher.shadow, watcher)
        cells.append(shadow)
    names = world.globals(real.__globals__) if own else real.__globals__
    run, closure = world.rewritten(code, cells) if own else (code, tuple(cells))
    copy = world.keep(place, FunctionType(run, names, real.__name__, None, closure), distinct=False)
    copy.__qualname__, copy.__module__, copy.__doc__ = real.__qualname__, real.__module__, real.__doc__
    for watcher in unfilled:  # only now, since the function may be in one
        watcher.fill(world)
    if not own:
        copy.__defaults__, copy.__kwdefaults__, copy.__dict__ = (
            real.__defaults__,
            real.__kwdefaults__,
            vars(real).copy(),
        )
        return copy
    label = f"the defaults of {real.__name__}"
    copy.__defaults__ = world.shadow(world.attribute(place, "__defaults__", label, Role.CAPTURED))
    if code.co_kwonlyargcount:
        defaults = world.shadow(world.attribute(place, "__kwdefaults__", label, Role.CAPTURED))
        copy.__kwdefaults__ = defaults and defaults.copy()
    copy.__dict__ = fields = world.entries(world.attribute(place, "__dict__", role=Role.CAPTURED), "{}.{}")
    fields._open()
    world.asks_identity |= _asks_identity(code)
    for name in _names_in_class_bodies(code):  # which read the globals with no call of ours
        names.get(name)
    return copy


@lru_cache(1024)
def _asks_identity(code: CodeType) -> bool:
    """Whether it has an ``is`` with something other than a constant on its right."""
    pairs = itertools.pairwise(op.opname for op in dis.get_instructions(code))
    inner = (x for x in code.co_consts if isinstance(x, CodeType))
    return any(b == "IS_OP" and a != "LOAD_CONST" for a, b in pairs) or any(map(_asks_identity, inner))


def _names_in_class_bodies(code: CodeType) -> Iterator[str]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from () if inner.co_flags & inspect.CO_OPTIMIZED else inner.co_names
            yield from _names_in_class_bodies(inner)


# Classes.


class _Attribute:
    """In a mirror's namespace, until it is overwritten."""

    def __init__(self, world: World, space: Place, name: str) -> None:
        self._world, self._space, self._name = world, space, name
        self._shadow: Any = MISSING

    def _found(self) -> Any:
        if self._shadow is MISSING:
            space, name = self._space, self._name
            value, label = space.value[name], f"{space.label}.{name}"
            self._shadow = self._world.shadow(
                self._world.read("{}[{}]", space, name, value=value, label=label, role=Role.CAPTURED)
            )
        return self._shadow

    def __get__(self, instance: object, owner: type | None = None) -> object:
        get = getattr(type(found := self._found()), "__get__", None)
        return found if get is None else get(found, instance, owner)


class _DataAttribute(_Attribute):
    """Such as a property."""

    def __set__(self, instance: object, value: object) -> None:
        self._found().__set__(instance, value)

    def __delete__(self, instance: object) -> None:
        self._found().__delete__(instance)


class _Class:
    def __init__(self, place: Place, mirror: type) -> None:
        self._place, self._mirror, self._before = place, mirror, dict(vars(mirror))

    def _watches(self) -> object:
        return self._mirror

    def _changes(self) -> Iterator[Change]:
        now = vars(self._mirror)
        for name in dict.fromkeys([*self._before, *now]):
            old, new = self._before.get(name, MISSING), now.get(name, MISSING)
            unchanged = old is new or isinstance(old, _Attribute) and old._shadow is new is not MISSING
            if not unchanged and name not in ("__slotnames__", "__annotations__"):  # Python's own caches
                yield Change(self._place, name, new, f"{self._place.label}.{name}", set_in_class)


def set_in_class(kind: type, name: str, value: object) -> None:
    type.__delattr__(kind, name) if value is MISSING else type.__setattr__(kind, name, value)


def _getattribute(self: object, name: str) -> object:
    fields = object.__getattribute__(self, "__dict__")
    if type(fields) is Entries:
        if name in ("__reduce_ex__", "__reduce__", "__getstate__", "__dir__"):  # C reads the fields for those
            fields._open()
        else:
            fields._load(name)
    if name == "__class__" and not is_users_class(real := real_class(type(self))):
        return real
    return object.__getattribute__(self, name)


class Fields:
    """The base of every mirror. A field is fetched just before Python looks for it."""

    __getattribute__ = _getattribute

    def __delattr__(self, name: str) -> None:
        vars(self).get(name)
        super().__delattr__(name)


class _Namespace(Fields):
    """For a ``SimpleNamespace``, whose ``__dict__`` cannot be replaced."""

    def __init__(self, /, **fields: object) -> None:
        vars(self).update(fields)

    def __repr__(self) -> str:
        return repr(SimpleNamespace(**vars(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (SimpleNamespace, _Namespace)) and vars(self) == vars(other)


class _Module(Fields):
    def __getattr__(self, name: str) -> object:
        if (missing := vars(self).get("__getattr__")) is None:
            raise AttributeError(f"module {vars(self).get('__name__')!r} has no attribute {name!r}")
        return missing(name)


_STAND_INS: dict[type, type] = {SimpleNamespace: _Namespace, ModuleType: _Module}
_MARKERS: tuple[object, ...] = (object, typing.Generic, typing.Protocol)


def is_users_class(kind: type) -> bool:
    return libraries.is_users(kind.__module__)


def can_mirror(kind: type) -> bool:
    """Whether all that an instance holds is in its fields and items."""
    return all(
        base in (*_MARKERS, *_STAND_INS, *containers.WHOLE, tuple)
        or _is_written_in_python(base)
        and (is_users_class(base) or libraries.has_plain_objects(base) and not vars(base).get("__slots__"))
        for base in kind.__mro__
    )


def _is_written_in_python(kind: type) -> bool:
    heap, immutable = 1 << 9, 1 << 8
    made_in_c = type(vars(kind).get("__new__")).__name__ == "builtin_function_or_method"
    return kind.__flags__ & (heap | immutable) == heap and not made_in_c


def real_class(kind: type) -> type:
    """The class that a mirror stands for. Any other stands for itself."""
    return vars(kind).get(_REAL, kind)


def mirror(world: World, real: type) -> type:
    """For a library's class it is a subclass, whose code is the library's own."""
    if real in world.mirrors:
        return world.mirrors[real]
    if not is_users_class(real):
        base = _STAND_INS.get(real, real)
        bases: tuple[type, ...] = (base,) if issubclass(base, Fields) else (Fields, base)
        return world.mirrors.setdefault(real, _new_class(world, real, bases, {"__module__": real.__module__}))
    place, space = (world.constant(x, real.__name__) for x in (real, vars(real)))
    world.refuse("tuple({}) != {}", space, tuple(vars(real)))
    names = {name: _in_namespace(world, space, name) for name, x in vars(real).items() if _is_mirrored(name, x)}
    if isinstance(real, abc.ABCMeta):
        names["__subclasshook__"] = classmethod(_is_really_subclass)
    parents = [base for base in real.__bases__ if base not in _MARKERS]
    bases = tuple(mirror(world, base) if is_users_class(base) else _STAND_INS.get(base, base) for base in parents)
    if not issubclass(real, type) and not any(issubclass(base, Fields) for base in bases):
        bases = (Fields, *bases)
    made = world.mirrors[real] = _new_class(world, real, bases, names)
    if "__slots__" in vars(real):
        type.__setattr__(made, "__slots__", vars(real)["__slots__"])
    return world.keep(place, made, _Class(place, made), distinct=False)


def _is_really_subclass(kind: type, other: type) -> object:
    """For those that were registered with an abstract class."""
    return real_class(kind) is not kind and issubclass(real_class(other), real_class(kind)) or NotImplemented


def _is_mirrored(name: str, value: object) -> bool:
    return name not in _LEFT_OUT and not isinstance(value, MemberDescriptorType)


def _in_namespace(world: World, space: Place, name: str) -> object:
    value = space.value[name]
    if name.startswith("__") and name.endswith("__") and not hasattr(type(value), "__get__"):
        return value  # Python and its library read these straight from the namespace
    return (_DataAttribute if inspect.isdatadescriptor(value) else _Attribute)(world, space, name)


def _new_class(world: World, real: type, bases: tuple[type, ...], names: dict[str, object]) -> type:
    """With none of the user's metaclass's work, which has been done once."""
    kinds = type(real).__mro__
    plain: Any = next(kind for kind in kinds if not is_users_class(kind) and kind.__module__ != "typing")
    metaclass = mirror(world, type(real)) if is_users_class(type(real)) else plain
    return plain.__new__(metaclass, real.__name__, bases, {**names, "__qualname__": real.__qualname__, _REAL: real})


# Instances.


class Slotted(MutableMapping[str, object]):
    """The fields of an object that has slots, as ``vars`` gives another's."""

    def __init__(self, instance: object) -> None:
        self._instance, self._slots, self._rest = instance, slots_of(type(instance)), getattr(instance, "__dict__", {})

    def __getitem__(self, name: str) -> object:
        try:
            return self._slots[name].__get__(self._instance) if name in self._slots else self._rest[name]
        except AttributeError:
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: object) -> None:
        if name in self._slots:
            self._slots[name].__set__(self._instance, value)
        else:
            self._rest[name] = value

    def __delitem__(self, name: str) -> None:
        self._slots[name].__delete__(self._instance) if name in self._slots else self._rest.pop(name)

    def __iter__(self) -> Iterator[str]:
        return iter([*filter(self.__contains__, self._slots), *self._rest])

    def __len__(self) -> int:
        return sum(1 for _ in self)


def slots_of(kind: type) -> dict[str, MemberDescriptorType]:
    spaces = [vars(base) for base in kind.__mro__[::-1] if "__slots__" in vars(base)]
    return {name: x for space in spaces for name, x in space.items() if isinstance(x, MemberDescriptorType)}


def fields_of(kind: type) -> Callable[[Any], MutableMapping[str, object]] | None:
    return Slotted if slots_of(kind) else vars if kind.__dictoffset__ else None


def blank(kind: type, items: object = ()) -> Any:
    """An instance that no code of its class has seen."""
    if issubclass(kind, tuple):
        return tuple.__new__(kind, items)  # type: ignore[arg-type]
    base = SimpleNamespace if issubclass(kind, SimpleNamespace) else containers.base_of(kind)
    return base.__new__(kind)


def instance(world: World, place: Place) -> object:
    real = type(place.value)
    kind, base = mirror(world, real), containers.base_of(real)
    if base is tuple:
        shadow = blank(kind, world.items(world.listed(tuple.__iter__, place)))
        world.keep(place, shadow, distinct=False)
    else:
        shadow = world.keep(place, blank(kind))
        if base is not object:
            world.watched.append(containers.Whole(world, place, shadow))
    if (get := fields_of(real)) is not None:
        role = place.role if hasattr(real, "__dataclass_fields__") else Role.CAPTURED
        template = "{1}.__dict__" if get is vars else "{0}({1})"
        found = world.read(template, get, place, value=get(place.value), label=place.label, role=role)
        # Where a dict is its own __dict__, so is its shadow.
        fields = world.entries(found, "{}.{}")
        object.__setattr__(shadow, "__dict__", fields)
        if type(fields) is Entries and any(
            name in vars(k) for k in real.__mro__ if is_users_class(k) for name in _HOOKS
        ):
            fields._open()
    return shadow
