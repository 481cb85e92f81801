"""Where a shared variable's value lives: on the host, on engines, or on several at once."""

from __future__ import annotations

import copy
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np


class Place(Protocol):
    """An engine on a device. The host is the place ``None``."""

    storages: weakref.WeakSet[Storage]

    def store(self, array: Any, share: bool = False) -> Any: ...
    def is_native(self, x: Any) -> bool: ...
    def fetch(self, state: Any) -> Any: ...
    def native(self, state: Any) -> Any: ...


class LockGroup:
    """One lock for all the storages that any function uses together.

    A call then takes a single lock: there is no order to get wrong, and Ctrl-C cannot leave it half taken.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.merged: LockGroup | None = None
        _groups.add(self)

    def root(self) -> LockGroup:
        group = self
        while group.merged is not None:
            group = group.merged
        return group

    @contextmanager
    def held(self) -> Iterator[LockGroup]:
        while True:
            group = self.root()
            with group.lock:
                if group.merged is None:
                    yield group
                    return


_groups: weakref.WeakSet[LockGroup] = weakref.WeakSet()


def join_locks(storages: Iterable[Storage]) -> LockGroup:
    """Put the storages under one lock, and return its group."""
    groups = [storage.group for storage in storages] or [LockGroup()]
    for other in groups[1:]:
        while True:
            first, second = sorted((groups[0].root(), other.root()), key=id)
            if first is second:
                break
            with first.lock, second.lock:
                if first.merged is None and second.merged is None:
                    second.merged = first
    return groups[0].root()


def _renew_locks() -> None:
    # The thread that held a lock does not exist in a forked child.
    for group in list(_groups):
        group.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


#: The count of references to what only its container holds. It differs between versions of Python.
ALONE = (lambda holder: sys.getrefcount(holder[0]))([object()])


class Storage:
    """``copies`` maps each place that holds the current value to its copy. A write leaves only one.

    ``read``, ``writable`` and assignment to ``copies`` are for a caller that holds the group's lock.
    """

    #: The engines that are in use; see ``tensorfuse.assembly``.
    open_places: Callable[[], Iterable[Any]] = tuple

    def __init__(self, type: Any, strict: bool = False, allow_downcast: bool | None = None) -> None:
        self.type = type
        self.strict = strict
        self.allow_downcast = allow_downcast
        self.copies: dict[Any, Any] = {}
        self.lent = False  # the user may hold the host's array
        self.group = LockGroup()

    @property
    def shape(self) -> tuple[int, ...]:
        """The value's shape, without fetching it; () for what is not an array."""
        return tuple(map(int, getattr(next(iter(self.copies.values())), "shape", ())))

    def read(self, place: Place | None) -> Any:
        copies = self.copies
        if place not in copies:
            if None not in copies:
                holder, state = next(iter(copies.items()))
                copies[None] = holder.fetch(state)
                self.lent = False
            if place is not None:
                place.storages.add(self)
                copies[place] = place.store(copies[None], self.lent)
                if not self.lent and copies[None].nbytes > 2**22:
                    del copies[None]  # a data set is not kept twice
        return copies[place]

    def writable(self, place: Place | None) -> Any:
        """The copy at ``place``, which nothing else refers to, so that it may be overwritten."""
        if sys.getrefcount(self.copies) > ALONE:  # a call that only reads is at work on this value
            self.copies, self.lent = {None: np.array(self.read(None))}, False
        if self.lent:
            if None in self.copies:
                flags = self.copies[None].flags
                ordinary = flags.owndata and flags.writeable
                del flags  # it refers to the array
                if sys.getrefcount(self.copies[None]) > ALONE or not ordinary:
                    self.copies = {None: np.array(self.copies[None])}
            self.lent = False
        return self.read(place)

    def get(self, borrow: bool = False) -> Any:
        with self.group.held():
            value = self.read(None)
            if not borrow:
                return value.copy() if isinstance(value, np.ndarray) else copy.deepcopy(value)
            # The caller may write into it, so the engines' copies can no longer be trusted.
            self.copies, self.lent = {None: value}, True
            return value

    def get_internal(self, borrow: bool = False) -> Any:
        with self.group.held():
            for place, state in self.copies.items():
                if place is not None:
                    return place.native(state)
            return self.get(borrow)

    def set(self, value: Any, borrow: bool = False) -> None:
        if hasattr(value, "shape") and not isinstance(value, np.ndarray) and hasattr(self.type, "describes"):
            with self.group.held():
                for place in (*self.copies, *Storage.open_places()):
                    if place is not None and place.is_native(value) and self.type.describes(value):
                        place.storages.add(self)
                        self.copies, self.lent = {place: place.store(value)}, False
                        return
        value = self.type.filter(value, strict=self.strict, allow_downcast=self.allow_downcast)
        if not borrow:
            value = np.array(value, order="C") if isinstance(value, np.ndarray) else copy.deepcopy(value)
        with self.group.held():
            self.copies, self.lent = {None: value}, borrow

    @property
    def value(self) -> object:
        return self.get(borrow=True)

    @value.setter
    def value(self, value: object) -> None:
        self.set(value, borrow=True)

    def evict(self, place: Place) -> None:
        """Take the value off an engine that is about to be closed."""
        with self.group.held():
            if list(self.copies) == [place]:
                self.read(None)
            self.copies.pop(place, None)

    def twin(self) -> Storage:
        """A separate storage with the same value, for a trial run."""
        other = Storage(self.type, self.strict, self.allow_downcast)
        other.copies = {None: self.get()}
        return other
