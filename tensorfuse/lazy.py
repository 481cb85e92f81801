"""Names that a module offers, and whose own modules are imported only when one is used."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from types import ModuleType

#: Modules, by their paths below ``tensorfuse`` or after a ``/`` for another package's, and the names that each
#: supplies: ``offered=there`` renames, and ``*`` is every name.
Table = Mapping[str, str]


def source(path: str) -> ModuleType:
    return import_module(path[1:] if path.startswith("/") else f"tensorfuse.{path}".rstrip("."))


def entries(table: Table) -> Iterator[tuple[str, str, str]]:
    """Each name that is offered, its source, and its name there."""
    for path, words in table.items():
        for word in words.split():
            offered, _, there = word.partition("=")
            yield offered, path, there or offered


def names(table: Table) -> list[str]:
    """The public names that a table offers."""
    found: list[str] = []
    for offered, path, _ in entries(table):
        found += getattr(source(path), "__all__", None) or dir(source(path)) if offered == "*" else [offered]
    return [name for name in dict.fromkeys(found) if not name.startswith("_")]


def provide(module_name: str, table: Table, otherwise: Callable[[str], object] | None = None) -> None:
    """Add the table's names to a module. ``otherwise`` answers for a name that is still missing.

    Nothing is cached: some names, such as the probes for a GPU, follow the settings.
    """
    members = vars(sys.modules[module_name])
    earlier, listed = members.get("__getattr__"), members.get("__dir__", members.keys)
    homes = {offered: (path, there) for offered, path, there in entries(table)}
    stars = [path for offered, path, _ in entries(table) if offered == "*"]

    def __getattr__(name: str) -> object:
        if name == "__all__" and "__file__" not in members:  # a module that is nothing but its table
            return names(table)
        if name in homes:
            return getattr(source(homes[name][0]), homes[name][1])
        if earlier is not None:
            try:
                return earlier(name)
            except AttributeError:
                pass
        if not name.startswith("__"):
            for path in stars:
                if hasattr(source(path), name):
                    return getattr(source(path), name)
            if otherwise is not None:
                return otherwise(name)
        raise AttributeError(f"module {module_name!r} has no attribute {name!r}")

    members.update(__getattr__=__getattr__, __dir__=lambda: sorted({*listed(), *names(table)}))
