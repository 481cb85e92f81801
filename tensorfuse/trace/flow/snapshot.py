"""All of Python's state that a body can reach, so that what it changes can be found, and undone."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tensorfuse.numpy._core.array import Array, Memory
from tensorfuse.trace.flow.piles import Held
from tensorfuse.trace.flow.tables import Table
from tensorfuse.trace.flow.values import Unlike
from tensorfuse.trace.outside import containers, mirrors
from tensorfuse.trace.outside.containers import Entries, Items, Queue
from tensorfuse.trace.outside.foreign import Foreign
from tensorfuse.trace.outside.places import MISSING, is_plain
from tensorfuse.trace.outside.world import World


@dataclass(frozen=True)
class Slot:
    """A variable, an attribute or an item."""

    where: int
    key: Hashable
    container: Any = field(compare=False)
    name: str = field(compare=False)

    @property
    def is_variable(self) -> bool:
        return type(self.container) is CellType

    def get(self) -> object:
        if self.is_variable:
            return mirrors.held(self.container)
        if isinstance(self.container, list):
            return list.__getitem__(self.container, self.key)  # type: ignore[call-overload]
        if type(self.container) is Entries:
            self.container._load(self.key)
        return dict.get(self.container, self.key, MISSING)

    def set(self, value: object) -> None:
        if self.is_variable:
            mirrors.hold(self.container, None, value)
        elif value is MISSING:
            _base(self.container).pop(self.container, self.key, None)
        else:
            _base(self.container).__setitem__(self.container, self.key, value)


class Growth(NamedTuple):
    """What has been appended, and the positions that were read meanwhile; None for any other look."""

    items: Items
    added: list[object]
    looks: list[int | None]
    name: str


class Changes(NamedTuple):
    slots: dict[Slot, object]
    growths: dict[int, Growth]


def _base(container: object) -> Any:
    return deque if issubclass(type(container), deque) else containers.base_of(type(container))


def _contents(x: Any) -> list[object]:
    if type(x) is CellType:
        return [mirrors.held(x)]
    if type(x) is np.ndarray:
        return [x.tobytes()]
    if isinstance(x, type):
        return [y for pair in vars(x).items() for y in pair]
    return containers.contents(_base(x), x)


class _Held:
    """A container, and what it held."""

    def __init__(self, name: str, container: Any) -> None:
        self.name, self.container, self._contents = name, container, _contents(container)
        self._is_lazy = type(container) in (Items, Queue)
        self._was_open = self._is_lazy and container._before is not None
        self.looks = len(container._looks) if self._is_lazy else 0

    @property
    def before(self) -> list[object]:
        """With what has been read from outside since."""
        x = self.container
        if type(x) is Entries:
            read = {key: y for key, y in x._read.items() if y is not MISSING and y is not containers.UNREAD}
            known = read | dict(zip(self._contents[::2], self._contents[1::2], strict=True))
            order = [key for key in dict.keys(x) if key in known]
            return [y for key in dict.fromkeys([*order, *known]) for y in (key, known[key])]
        return x._before + self._contents if self._is_lazy and not self._was_open and x._before else self._contents

    def changes(self, found: Changes) -> None:
        x, before, now = self.container, self.before, _contents(self.container)
        if containers.same(before, now) or type(x) is np.ndarray and before == now:
            return
        if type(x) is CellType:
            found.slots[Slot(id(x), None, x, self.name)] = now[0]
        elif issubclass(type(x), dict):
            old, new = (dict(zip(items[::2], items[1::2], strict=True)) for items in (before, now))
            if not new.keys() >= old.keys() or type(x) is not Entries and list(new)[: len(old)] != list(old):
                raise Unlike(f"removes or moves an item of {self.name}")
            for key, value in new.items():
                if old.get(key, MISSING) is not value:
                    name = x._label(key) if type(x) is Entries else f"{self.name}[{key if is_plain(key) else ...!r}]"
                    found.slots[Slot(id(x), key, x, name)] = value
        elif issubclass(type(x), list) and (len(now) == len(before) or len(now) > len(before) and type(x) is Items):
            for i, (old, new) in enumerate(zip(before, now, strict=False)):  # type: ignore[assignment]
                if old is not new:
                    found.slots[Slot(id(x), i, x, f"{self.name}[{i}]")] = new
            if len(now) > len(before):
                found.growths[id(x)] = Growth(x, now[len(before) :], x._looks[self.looks :], self.name)
        else:
            raise Unlike(f"changes {self.name}")

    def undo(self) -> None:
        x, before = self.container, self.before
        if containers.same(before, now := _contents(x)):
            return
        if type(x) is CellType:
            mirrors.hold(x, None, before[0])
        elif type(x) is np.ndarray:
            if before != now:
                x[...] = np.frombuffer(before[0], x.dtype).reshape(x.shape)  # type: ignore[call-overload]
        elif isinstance(x, type):
            old = dict(zip(map(str, before[::2]), before[1::2], strict=True))
            for name in [name for name in [*old, *vars(x)] if old.get(name, MISSING) is not vars(x).get(name, MISSING)]:
                mirrors.set_in_class(x, name, old.get(name, MISSING))
        else:
            _base(x).clear(x)
            containers.fill(x, _base(x), before)
            if type(x) is Entries:
                x._read_overwritten()


class Snapshot:
    """While it is entered, it also takes in what is reached outside the function for the first time."""

    def __init__(self, world: World, bodies: Sequence[object]) -> None:
        self._world, self._watched = world, 0
        self._held: dict[int, _Held] = {}
        self._seen: dict[int, object] = {}
        #: A name for each array's memory, and its root.
        self.arrays: dict[Memory, tuple[str, Array]] = {}
        #: The name of an iterator that the bodies can reach, whose state cannot be seen.
        self.iterator: str | None = None
        self._walk([("", body) for body in bodies], True)
        self.near_arrays = list(self.arrays.values())
        self._cells = {cell_name: cell for body in bodies for cell_name, cell in _cells_of(body)}
        self._take_new()

    def __enter__(self) -> Snapshot:
        self._world.listeners.append(self._take_new)
        return self

    def __exit__(self, *error: object) -> None:
        self._world.listeners.remove(self._take_new)

    def _take_new(self) -> None:
        watchers, self._watched = self._world.watched[self._watched :], len(self._world.watched)
        self._walk([(watcher._place.label, watcher._watches()) for watcher in watchers], False)

    def _walk(self, pending: list[tuple[str, Any]], is_near: bool) -> None:
        while pending:
            name, x = pending.pop()
            if id(x) in self._seen or type(x) in (int, float, str):
                continue
            self._seen[id(x)], kind = x, type(x)
            if kind is Array:
                self.arrays.setdefault(x._memory, (name, x._root))
            elif kind is Table:
                pending.append((name, x.numbers))
            elif issubclass(kind, Held):
                pending.append((name, x.state))
            elif is_near and hasattr(kind, "__next__") and not issubclass(kind, Foreign):
                self.iterator = name
            elif kind is FunctionType:
                pending += _cells_of(x) if self._is_shadow(x) else ()
            elif kind is MethodType or kind is partial:
                pending += [(name, y) for y in ((x.__func__, x.__self__) if kind is MethodType else x.__reduce__()[2])]
            elif issubclass(kind, tuple):
                pending += [(name, y) for y in tuple.__iter__(x)]
            elif issubclass(kind, (CellType, dict, list, set, deque)) or self._is_other_state(x):
                self._held[id(x)] = held = _Held(name, x)
                pending += [(name, y) for y in held._contents] if not isinstance(x, type) else []
            if issubclass(kind, (mirrors.Fields, SimpleNamespace)):
                pending.append((name, object.__getattribute__(x, "__dict__")))

    def _is_shadow(self, function: FunctionType) -> bool:
        return "<locals>" in function.__qualname__ or self._world.is_users_method(function)

    def _is_other_state(self, x: Any) -> bool:
        if type(x) is np.ndarray:
            return x.flags.writeable and not x.dtype.hasobject
        return issubclass(type(x), type) and mirrors.real_class(x) is not x

    def slot_like(self, old: Slot) -> Slot | None:
        """One of an earlier snapshot's: the same, or the variable of its name in this call of the function."""
        if old.where in self._held:
            return old
        cell = self._cells.get(old.name) if old.is_variable else None
        return None if cell is None else Slot(id(cell), None, cell, old.name)

    def is_old(self, x: object) -> bool:
        return id(x) in self._seen or self._world.origin(x) is not None

    def changes(self) -> Changes:
        """Raises ``Unlike`` for one that is no new value of a slot, and no appending to a list."""
        found = Changes({}, {})
        for held in list(self._held.values()):
            held.changes(found)
        for growth in found.growths.values():
            if any(type(x) is list and self.is_old(x) for x in growth.added):
                raise Unlike(f"appends a list from before to {growth.name}. Append a copy")
        return found

    def undo(self) -> None:
        for held in list(self._held.values()):
            held.undo()


def _cells_of(body: object) -> Iterable[tuple[str, CellType]]:
    return zip(body.__code__.co_freevars, body.__closure__ or (), strict=True) if type(body) is FunctionType else ()


def variables(names: Iterable[str], *bodies: object) -> list[Slot]:
    """The bodies' own variables of these names."""
    cells = {name: cell for body in bodies for name, cell in _cells_of(body)}
    return [Slot(id(cells[name]), None, cells[name], name) for name in names if name in cells]
