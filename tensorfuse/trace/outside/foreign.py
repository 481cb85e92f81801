"""Objects and functions whose insides cannot be followed: a file, a clock, a DataFrame, a C extension.

Looking at one is a read, which each call repeats. A call that only computes is left to ``host``. Any other use really
happens, on real values, while the function is traced. Such a trace serves only that call: the next is traced again, and
finds its compiled code by its graph.
"""

from __future__ import annotations

import logging
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import MethodType, ModuleType
from typing import TYPE_CHECKING

import numpy as np

from tensorfuse.numpy._core.numbers import pin
from tensorfuse.numpy._core.progress import generators
from tensorfuse.numpy._core.texts import OUTPUT_METHODS
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.ops.generators import state_of
from tensorfuse.trace.outside import host, lending, libraries, reach
from tensorfuse.trace.outside.containers import Items
from tensorfuse.trace.outside.places import MISSING, Place, Role, is_plain

if TYPE_CHECKING:
    from tensorfuse.trace.outside.world import World

_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift".split()
SPECIAL = [f"__{side}{name}__" for name in _OPERATORS for side in ("", "r", "i")] + [
    f"__{name}__"
    for name in """eq ne lt le gt ge neg pos abs invert bool int float index len contains getitem setitem delitem iter
    next reversed enter exit str repr format fspath""".split()
]
#: Methods that change nothing.
_LOOKS = ("__getitem__", "__len__", "__contains__", "__bool__", "to_numpy", "isEnabledFor")
#: These only move and add what they are given, so they can be given shadows.
_TRANSPARENT = ("random", "heapq", "_heapq")


class Foreign:
    _world: World
    _place: Place

    def __init__(self, world: World, place: Place) -> None:
        vars(self).update(_world=world, _place=place)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._place.value)

    def __getattr__(self, name: str) -> object:
        world, place = self._world, self._place
        if name.startswith("__array") or name in ("_is_traced", "_as_type"):
            raise AttributeError(name)
        if name not in getattr(place.value, "__dict__", ()):  # code may compute it
            reach.check_unchanged(place.value, f"{place.label}.{name}", world.changes())
        found = look(world, getattr, [place, name, MISSING], f"{place.label}.{name}")
        if found.value is MISSING:
            world.require_same(found)
            raise AttributeError(f"{type(place.value).__name__!r} object has no attribute {name!r}")
        if getattr(found.value, "__self__", None) is place.value and not world.is_users_method(found.value):
            return partial(_method, self, name)
        if libraries.is_sparse(found.value) and found.value.format == "dia":  # whose transpose is a copy
            world.host.objects.append((found.label, [place]))
        return world.shadow(found)

    def __setattr__(self, name: str, value: object) -> None:
        call(self._world, setattr, (self, name, value), {}, f"setting {self._place.label}.{name}")

    def __hash__(self) -> int:
        self._world.require_same(self._place)
        return hash(self._place.value)

    def __array__(self, *args: object, **options: object) -> None:
        kind, label = type(self._place.value), self._place.label
        if isinstance(self._place.value, np.ndarray):
            what = f"an array of dtype {self._place.value.dtype}" if kind is np.ndarray else f"a {kind.__name__}"
            fix = "Use it outside the function." if kind is np.ndarray else "Pass np.asarray of it."
        else:
            what, fix = f"a {kind.__name__}", f"If its values are all that counts, use np.asarray({label})."
        raise TracingError(f"{label} is {what}, whose rules cannot be traced. {fix}")


def _called(self: Foreign, /, *args: object, **options: object) -> object:
    world, real = self._world, self._place.value
    if getattr(real, "__module__", None) == "logging" and real.__name__ in OUTPUT_METHODS:
        world.put_off(real, args, options)
        return None
    if real is logging.getLogger:
        return world.shadow(look(world, real, args, "the logger"))
    if libraries.can_be_made(real):
        return _method(self, "__call__", *args, **options)
    world.require_same(self._place)
    if host.only_computes(real):
        return host.call(world, real, *args, **options)
    return call(world, real, args, options, self._place.label)


class _Class(Foreign):
    __call__ = _called

    def __instancecheck__(self, x: object) -> bool:
        return isinstance(x, self._place.value)

    def __subclasscheck__(self, kind: type) -> bool:
        place = self._world.origin(kind)
        return issubclass(kind if place is None else place.value, self._place.value)

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (self._place.value,)


@cache
def _proxy_type(names: tuple[str, ...], is_callable: bool, has_operators: bool) -> type[Foreign]:
    def special(name: str) -> Callable[..., object]:
        return lambda self, *args: _method(self, name, *args)

    members = {name: special(name) for name in names} | ({"__call__": _called} if is_callable else {})
    defers = {"__array_ufunc__": None} if has_operators else {}  # so that it is asked for x @ matrix
    return type("Foreign", (Foreign,), {**members, **defers, "__hash__": Foreign.__hash__})


def proxy(world: World, place: Place) -> Foreign:
    if isinstance(place.value, type):
        return _Class(world, place)
    kind = type(place.value)
    names = tuple(name for name in SPECIAL if getattr(kind, name, None) is not getattr(object, name, None))
    return _proxy_type(names, callable(place.value), libraries.can_be_made(place.value))(world, place)


def as_array(x: object) -> object:
    """What ``np.asarray`` makes of a matrix, or a pandas or xarray object, at each call. Anything else as it is."""
    if not issubclass(type(x), Foreign) or x.__class__ is np.ndarray:
        return x
    world, place = x._world, x._place  # type: ignore[attr-defined]
    return world.shadow(look(world, np.asarray, [place], place.label, place.role))


def look(
    world: World, function: Callable[..., object], operands: Sequence[object], label: str, role: Role = Role.CAPTURED
) -> Place:
    """The place of a call's result, which each call of ours asks for again."""
    try:
        with world.paused():
            value = function(*(x.value if type(x) is Place else x for x in operands))
    except Exception:
        world.serves_once(label)  # the function may catch it
        raise
    world.compute(name := world.code.fresh(), function, operands)
    return Place(name, value, label, role)


def call_method(instance: object, name: str, /, *args: object, **options: object) -> object:
    return getattr(instance, name)(*args, **options)


def _method(self: Foreign, name: str, /, *args: object, **options: object) -> object:
    world, place = self._world, self._place
    label, real = f"{place.label}.{name}", place.value
    if name in OUTPUT_METHODS and (isinstance(real, (logging.Logger, logging.LoggerAdapter)) or hasattr(real, "flush")):
        world.put_off(call_method, (self, name, *args), options)
        return None
    if name in ("acquire", "__enter__") and hasattr(real, "release") and hasattr(real, "acquire"):
        raise TracingError(f"{place.label} would be released before the work is done. Hold it around the whole call.")
    if name == "transpose" and libraries.is_sparse(real) and not (args or options):
        return self.T
    changes_nothing = name in _LOOKS or name == "get" and isinstance(real, Mapping)
    if changes_nothing and not options and all(map(is_plain, args)):
        label = f"{place.label}[{args[0]!r}]" if name == "__getitem__" else f"{label}()"
        reach.check_unchanged(real, label, world.changes())
        if any(a._memory.writes for _, a, _ in world.arrays):  # it may hold one of those
            world.host.objects.append((label, [place]))
        found = world.shadow(look(world, call_method, [place, name, *args], label, place.role))
    else:
        label = place.label if name == "__call__" else label
        if (found := host.method(world, self, real, name, label, *args, **options)) is NotImplemented:
            found = call(world, getattr(real, name), args, options, label)
    return pin(found) if name in ("__len__", "__int__", "__index__", "__float__") else found


def call(
    world: World, function: Callable[..., object], args: Sequence[object], options: Mapping[str, object], label: str
) -> object:
    world.check_once(f"call {label}", fix="Give that call to tensorfuse.callback, or make it outside.")
    host.before_an_effect(world, function, args, label)
    world.serves_once(label)
    owner = type(function.__self__) if type(function) is MethodType else function
    if getattr(owner, "__module__", None) in _TRANSPARENT:
        for x in args:
            if type(x) is Items:
                x._open()
        result = function(*args, **options)
        return world.fresh_number(result) if type(result) in (int, float) else result
    lent = lending.Lent(world, label)
    given, named = [lent.real(x) for x in args], {key: lent.real(x) for key, x in options.items()}
    lent.check_current([function, *lent.objects])
    before = _in_use(world, function)
    with world.paused():
        result = function(*given, **named)
    if changed := [name for name, state in _in_use(world, function).items() if before.get(name, state) != state]:
        raise TracingError(f"{label} changes {changed[0]}, which the function has used. Call it outside.")
    lent.take_back()
    return lent.shadow(result)


def _in_use(world: World, function: object) -> dict[str, int]:
    """Hashes of what the compiled work will read later, and a foreign call must therefore leave as it is."""
    drawn = [g for g in generators(world.trace.top) if g not in world.trace.seeded]
    found = {f"generator {i}": hash(pickle.dumps(state_of(g))) for i, g in enumerate(drawn, 1)}
    if not isinstance(getattr(function, "__self__", sys), ModuleType):  # only an object can own an array
        found |= {x.label: hash(x.value.tobytes()) for x, _, _ in world.arrays if isinstance(x.value, np.ndarray)}
    return found
