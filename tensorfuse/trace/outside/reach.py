"""What code on the host can see of the real objects, to which the traced function's own writes come only later."""

from __future__ import annotations

import dis
import gc
from collections.abc import Iterable, Iterator, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType

import numpy as np

from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.trace.outside import libraries
from tensorfuse.trace.outside.containers import Change, Entries

_CONTAINERS = (list, dict, set)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for x in code.co_consts:
        yield from _names(x) if isinstance(x, CodeType) else [x] if isinstance(x, str) else ()


def _stored(code: CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname in ("STORE_ATTR", "STORE_GLOBAL"))
    for inner in code.co_consts:
        yield from _stored(inner) if isinstance(inner, CodeType) else ()


class Reach:
    """Of a user's modules, classes and objects it has only the attributes that the code on the way names."""

    def __init__(self, start: object) -> None:
        self.whole: dict[int, object] = {}
        self.names = {"__call__"}
        self._codes: set[CodeType] = set()
        self._spaces: dict[int, dict[str, object]] = {}
        pending = [start]
        while pending:
            while pending:
                if id(x := pending.pop()) not in self.whole:
                    self.whole[id(x)] = x
                    pending += self._held(x)
            spaces = (space for space in self._spaces.values() if not issubclass(type(space), Entries))  # no shadow
            named = (x for space in spaces for name, x in space.items() if name in self.names)
            pending = [x for x in named if id(x) not in self.whole]

    def _held(self, x: object) -> Iterable[object]:
        if isinstance(x, FunctionType):
            if libraries.is_users(x.__globals__.get("__name__")):
                self._codes.add(x.__code__)
                self.names.update(_names(x.__code__))
                self._spaces[id(x.__globals__)] = x.__globals__
            return x.__closure__, x.__defaults__, x.__kwdefaults__
        if isinstance(x, (type, ModuleType)):
            if libraries.is_users(x.__module__ if isinstance(x, type) else x.__name__):
                self._spaces[id(x if isinstance(x, type) else vars(x))] = dict(vars(x))
            return getattr(x, "__bases__", ()) if isinstance(x, type) else ()
        if isinstance(x, BuiltinFunctionType):
            return [x.__self__]
        if type(x) is np.ndarray and x.dtype == object:  # the collector does not look inside
            return x.flat
        if libraries.is_users(type(x).__module__) and hasattr(x, "__dict__") and not isinstance(x, (list, dict)):
            self._spaces[id(vars(x))] = vars(x)
            return [type(x)]
        is_own = libraries.package_of(type(x).__module__) in ("logging", "tensorfuse")
        return [getattr(x, "__wrapped__", None)] if is_own else gc.get_referents(x)

    def sees(self, change: Change) -> bool:
        key = id(change.place.value)
        return change.key in self.names if key in self._spaces else key in self.whole

    def rebinds(self, watched: Iterable[object]) -> Iterator[str]:
        """The labels of the attributes and globals that the traced function has read, and that this code assigns."""
        stored = {name for code in self._codes for name in _stored(code)}
        for entries in watched:
            if type(entries) is Entries and id(entries._place.value) in self._spaces:
                yield from map(entries._label, stored.intersection(entries._read))


def stale(label: str, holder: str) -> TracingError:
    return TracingError(
        f"The function changes {label}, which {holder} uses on the host and would find as it was before the call. "
        "Pass the new value as an argument, or change it outside the function."
    )


def check_unchanged(holder: object, name: str, changes: Sequence[Change]) -> None:
    if changed := [change for change in changes if isinstance(change.place.value, _CONTAINERS)]:
        for change in filter(Reach(holder).sees, changed):
            raise stale(change.label, name)


def check_unwritten(holder: object, name: str, written: Sequence[NumpyArray], labels: Sequence[str]) -> None:
    held = [x for x in Reach(holder).whole.values() if isinstance(x, np.ndarray)]
    for a, label in zip(written, labels, strict=True):
        if any(np.may_share_memory(a, b) for b in held):
            raise stale(label, name)
