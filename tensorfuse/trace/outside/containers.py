"""Shadows of dicts, lists and other containers. A plain dict or list reads an item only when it is asked for."""

from __future__ import annotations

import operator
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tensorfuse.numpy._core.operands import unwrapped
from tensorfuse.numpy._core.rows import Rows
from tensorfuse.trace.outside.places import MISSING, Place, is_plain

if TYPE_CHECKING:
    from tensorfuse.trace.outside.world import World

UNREAD = object()


class Change(NamedTuple):
    """``place[key] = value``; or with a ``function``, ``function(place, key, value)``."""

    place: Place
    key: object
    value: Any
    label: str
    function: Callable[..., object] | None = None


class Watched(Protocol):
    _place: Place

    def _changes(self) -> Iterable[Change]: ...
    def _watches(self) -> object: ...


def same(a: Sequence[object], b: Sequence[object]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def first_difference(before: Sequence[Change], after: Sequence[Change]) -> Change | None:
    """Between the changes that were found at two times."""

    def identity(change: Change) -> tuple[object, ...]:
        several = change.function in (_extend, _refill) or type(change.key) is slice
        return change.place.name, change.label, *map(id, change.value if several else [change.value])

    differing = set(map(identity, before)) ^ set(map(identity, after))
    return next((change for change in (*after, *before) if identity(change) in differing), None)


def _opening(base: type, name: str) -> Callable[..., object]:
    """A method that needs all the items, of the other operand too."""

    def method(self: Entries | _Appended, /, *args: object, **options: object) -> object:
        for x in (self, *args):
            if isinstance(x, (Entries, _Appended)):
                x._open()
        return getattr(base, name)(self, *args, **options)

    return method


def _delete(target: dict[object, object], key: object, _: None) -> None:
    target.pop(key, None)


class _Lazy:
    """It passes for the ``_real`` class, and code that makes another of its type gets one of those."""

    __slots__ = ()
    _real: Any

    def _watches(self) -> object:
        return self

    def __new__(cls, *args: object, **options: object) -> Any:
        return cls._real(*args, **options)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._real


class Entries(_Lazy, dict[Any, Any]):
    """For a dict; for the globals of a function; for an object's ``__dict__``.

    Python writes the last two with no call of ours, so changes are found by comparing with what was read.
    """

    __slots__ = ("_naming", "_place", "_read", "_whole", "_world")
    _real = dict
    _world: World
    _place: Place
    _naming: str
    _whole: bool
    _read: dict[object, object]

    @classmethod
    def _of(cls, world: World, place: Place, naming: str) -> Entries:
        self = dict.__new__(cls)
        self._world, self._place, self._naming, self._whole, self._read = world, place, naming, False, {}
        return self

    def _label(self, key: object) -> str:
        return self._naming.format(self._place.label, key if is_plain(key) else ...)

    def _entry(self, key: object, real: object) -> object:
        place = self._place
        value = place.value.get(real.value if type(real) is Place else real, MISSING)
        found = self._world.read(
            "{}.get({}, MISSING)", place, real, value=value, label=self._label(key), role=place.role
        )
        return self._world.shadow(found)

    def _load(self, key: Hashable) -> Hashable:
        key = _key(key)
        if not is_plain(key):
            self._open()
        elif not self._whole and key not in self._read and not dict.__contains__(self, key):
            self._fix(key, self._entry(key, key))
        return key

    def _fix(self, key: Hashable, value: object) -> None:
        self._read[key] = value
        if value is not MISSING:
            dict.__setitem__(self, key, value)

    def _open(self) -> None:
        if self._whole:
            return
        world, now, read = self._world, dict(dict.items(self)), {}
        keys = list(self._place.value)
        if plain := all(type(key) is str for key in keys):
            world.refuse("[*{}] != {}" if keys else "{}", self._place, keys)
            world.learnt.described[f"len({self._place.label})"] = str(len(keys))
        else:
            keys = world.items(place := world.listed(iter, self._place), keys=1)
        for i, key in enumerate(keys):
            if key in self._read or key in now:
                read[key] = self._read.get(key, UNREAD)
            else:
                read[key] = now[key] = self._entry(key, key if plain else world.item(place, i))
        dict.clear(self)
        dict.update(self, {key: now[key] for key in read if key in now} | now)
        self._read, self._whole = read, True

    def _changes(self) -> Iterator[Change]:
        now = dict(dict.items(self))
        now.pop("__warningregistry__", None)
        order = [key for key, value in self._read.items() if value is not MISSING]
        gone = [key for key in order if key not in now and key != "__warningregistry__"]
        kept = [key for key in order if key in now]
        if self._whole and list(now)[: len(kept)] != kept:  # one has moved to the end
            gone = order
        for key in gone:
            yield Change(self._place, key, None, self._label(key), _delete)
        for key, value in now.items():
            if self._read.get(key, MISSING) is not value or gone is order:
                yield Change(self._place, key, value, self._label(key))

    def _read_overwritten(self) -> None:
        """After a write has been undone."""
        for key in [key for key, value in self._read.items() if value is UNREAD and not dict.__contains__(self, key)]:
            self._fix(key, self._entry(key, key))

    def __getitem__(self, key: Hashable) -> object:
        return dict.__getitem__(self, self._load(key))

    def __setitem__(self, key: Hashable, value: object) -> None:
        dict.__setitem__(self, key if is_plain(key) else self._load(key), value)

    def __contains__(self, key: object) -> bool:
        return dict.__contains__(self, self._load(key))

    def get(self, key: Hashable, default: object = None, /) -> object:
        return dict.get(self, self._load(key), default)

    def setdefault(self, key: Hashable, default: object = None, /) -> object:
        return dict.setdefault(self, self._load(key), default)

    def update(self, *others: Any, **named: object) -> None:
        for key, value in dict(*others, **named).items():
            self[key] = value

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return dict, (), None, None, iter(self.items())


def _key(key: Any) -> Hashable:
    """With the values of the numbers in it."""
    hash(key)
    return tuple(map(_key, key)) if type(key) is tuple else unwrapped(key) if hasattr(type(key), "_is_traced") else key


class _Appended(_Lazy):
    """For a list or a deque. Until it is opened it holds only what has been appended, so a log may grow for ever."""

    _world: World
    _place: Place
    _before: list[object] | None
    _read: dict[int, object]
    #: For each time that its items have been looked at: -1 if that was the last one alone.
    _looks: list[int | None]

    @classmethod
    def _of(cls, world: World, place: Place) -> _Appended:
        self = cls._real.__new__(cls)
        if cls._real is deque:
            deque.__init__(self, (), world.fixed(world.attribute(place, "maxlen")))
        self._world, self._place, self._before, self._read, self._looks = world, place, None, {}, []
        return self

    def _held(self) -> list[object]:
        return list(self._real.__iter__(self))

    def _has_rows(self) -> bool:
        return Rows in map(type, self._real.__iter__(self))

    def _joined(self) -> Rows:
        self._load()
        return Rows.joined([x if type(x) is Rows else Rows.of(x) for x in self._held()])

    def _open(self) -> None:
        self._load()
        if self._has_rows():
            items = [y for x in self._held() for y in (x if type(x) is Rows else [x])]
            self._real.clear(self)
            self._real.extend(self, items)

    def _load(self) -> None:
        self._looks.append(None)
        if self._before is None:
            added, before = self._held(), self._world.items(self._place, self._read)
            self._real.clear(self)
            self._real.extend(self, before + added)
            self._before = before

    def _changes(self) -> Iterator[Change]:
        place, before, now = self._place, self._before or [], self._held()
        if same(now[: len(before)], before):
            if added := now[len(before) :]:
                yield Change(
                    place, slice(sys.maxsize, None), added, place.label, None if self._real is list else _extend
                )
        elif len(now) == len(before):
            for i, (old, new) in enumerate(zip(before, now, strict=True)):
                if old is not new:
                    yield Change(place, i, new, f"{place.label}[{i}]")
        else:
            yield Change(place, self._real, now, place.label, _refill)

    def __getitem__(self, index: Any) -> object:
        is_last = type(index) is int and index == -1
        self._looks.append(-1 if is_last else None)
        if self._has_rows() and not (is_last and type(self._real.__getitem__(self, -1)) is not Rows):
            return self._of_rows(index)
        if self._before is None and isinstance(index, slice):
            self._open()
        if self._before is not None:
            return self._real.__getitem__(self, index)
        index, added = operator.index(index), self._real.__len__(self)
        if -added <= index < 0:
            return self._real.__getitem__(self, index)
        index += added if index < 0 else 0
        if not -len(self._place.value) <= index < len(self._place.value):
            self._open()
            return self[index - added if index < 0 else index]
        if index not in self._read:
            self._read[index] = self._world.shadow(self._world.item(self._place, index))
        return self._read[index]

    def _of_rows(self, index: Any) -> object:
        last = self._real.__getitem__(self, -1)
        n = last.stack.shape[0] if type(last) is Rows and last.mask is None else None
        rows = last if type(n) is type(index) is int and -n <= index < 0 else self._joined()
        if not isinstance(index, slice):
            return rows.item(rows.selected, index)
        part = Items._of(self._world, self._world.constant([], self._place.label))
        part += [Rows(rows.selected[index], None, rows.weak, rows.form)]
        return part

    def __len__(self) -> int:
        self._looks.append(None)
        if self._before is not None or self._real is deque or self._has_rows():
            self._open()
            return int(self._real.__len__(self))
        self._world.refuse("len({}) != {}", self._place, n := len(self._place.value))
        return int(n + self._real.__len__(self))

    def __bool__(self) -> bool:
        self._looks.append(None)
        if self._has_rows():
            return bool(self._joined().selected.shape[0])
        if self._before is not None or self._real.__len__(self):
            return bool(self._real.__len__(self))
        self._world.refuse("not {}" if (filled := bool(self._place.value)) else "{}", self._place)
        return filled

    def __add__(self, other: Any) -> Any:
        return self.copy() + other

    def __radd__(self, other: object) -> object:
        self._open()
        return NotImplemented  # so that the other's own method, in place or not, finds the items

    def __iadd__(self, other: Any) -> Any:
        if type(other) is Items:
            other._load()
        self._real.extend(self, other._held() if type(other) is Items else list(other))
        return self

    def extend(self, other: Iterable[object]) -> None:
        self += other

    def __repr__(self) -> str:
        return repr(self.copy())

    def copy(self) -> Any:
        self._open()
        return self._held() if self._real is list else deque(self._held(), self.maxlen)  # type: ignore[attr-defined]

    __copy__ = copy

    def __reduce_ex__(self, protocol: object) -> object:  # type: ignore[override]
        return self._real, ((), getattr(self, "maxlen", None))[: 1 + (self._real is deque)], None, iter(self.copy())


class Items(_Appended, list[Any]):  # type: ignore[misc]
    _real = list


class Queue(_Appended, deque[Any]):  # type: ignore[misc]
    _real = deque


def _attach() -> None:
    shared = "__iter__ __reversed__ __delitem__ __eq__ __ne__ pop clear"
    entries = "__len__ __repr__ __or__ __ror__ __ior__ keys values items popitem copy"
    items = "__setitem__ __contains__ __lt__ __le__ __gt__ __ge__ __imul__ insert remove index count reverse"
    for kind, names in (
        (Entries, f"{shared} {entries}"),
        (Items, f"{shared} {items} __mul__ __rmul__ sort"),
        (Queue, f"{shared} {items} appendleft extendleft popleft rotate"),
    ):
        for name in names.split():
            setattr(kind, name, _opening(kind._real, name))


_attach()
LAZY = (Entries, Items, Queue)
#: The containers that are read whole when they are reached, as their subclasses are.
WHOLE = (OrderedDict, defaultdict, dict, list, set)


def base_of(kind: type) -> Any:
    return next((base for base in (*WHOLE, tuple) if issubclass(kind, base)), object)


def contents(base: Any, container: object) -> list[object]:
    """By the base's own methods. Keys and values come in turn."""
    if issubclass(base, dict):
        return [x for pair in base.items(container) for x in pair]
    return list(base.__iter__(container))


def _extend(target: deque[object], _: slice, items: list[object]) -> None:
    target.extend(items)


def _refill(target: object, base: Any, items: list[object]) -> None:
    base.clear(target)
    fill(target, base, items)


def fill(target: Any, base: Any, items: list[object]) -> None:
    if issubclass(base, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            base.__setitem__(target, key, value)
    else:
        (base.update if base is set else base.extend)(target, items)


class Whole:
    """Fills the shadow of such a container, and watches it."""

    def __init__(self, world: World, place: Place, shadow: object) -> None:
        self._place, self._shadow, self._base = place, shadow, base_of(type(place.value))
        listed = world.listed(partial(contents, self._base), place)
        fill(
            shadow, self._base, world.items(listed, keys=2 if issubclass(self._base, dict) else int(self._base is set))
        )
        if self._base is defaultdict:
            shadow.default_factory = world.shadow(world.attribute(place, "default_factory"))  # type: ignore[attr-defined]
        self._before = contents(self._base, shadow)

    def _watches(self) -> object:
        return self._shadow

    def _changes(self) -> Iterator[Change]:
        place, base, before, now = self._place, self._base, self._before, contents(self._base, self._shadow)
        if issubclass(base, dict) and same(now[: len(before) : 2], before[::2]):
            for i in range(1, len(now), 2):
                if i > len(before) or now[i] is not before[i]:
                    yield Change(place, now[i - 1], now[i], f"{place.label}[{i}]", base.__setitem__)
        elif not same(now, before):
            yield Change(place, base, now, place.label, _refill)
