"""Apply the table of restorations. A module is patched when it is imported, and what it still has is left alone."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from operator import attrgetter
from types import ModuleType

from tensorfuse.legacy.libraries.restorations import TABLE, Behaviour, Members, Modules, Names, beside, renames
from tensorfuse.legacy.process.importing import Provide, when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _answer(module: ModuleType, names: set[str], find: Callable[[str], object]) -> None:
    """Old names are looked up when first used: their sources may be slow to import, or not installed."""
    earlier = vars(module).get("__getattr__")

    def __getattr__(name: str) -> object:
        if name in names:
            value = vars(module)[name] = find(name)
            return value
        try:
            if earlier is None:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return earlier(name)
        except AttributeError:
            if "*" in names and name[0] != "_" and (value := find(name)) is not NotImplemented:
                return value
            raise

    vars(module)["__getattr__"] = __getattr__


def _names(row: Names, module: ModuleType) -> None:
    pairs = {old: new for old, new in renames(row.names).items() if old not in vars(module)}

    def find(name: str) -> object:
        source = import_module(row.source)
        if name in pairs:
            return attrgetter(pairs[name])(source)
        value = getattr(source, name, NotImplemented)
        return NotImplemented if isinstance(value, ModuleType) else value

    _answer(module, set(pairs), find)
    # Programs import * from these two.
    if row.module == row.source == "numpy":
        module.__all__.extend(name for name in pairs if "." not in pairs[name])
    elif (row.module, row.names) == ("scipy", "*"):
        found = vars(sys.modules["numpy"]).items()
        names = {name for name, value in found if name[0] != "_" and not isinstance(value, ModuleType)}
        module.__all__.extend(sorted(names.intersection(sys.modules["numpy"].__all__) - {*module.__all__}))


def _members(row: Members, module: ModuleType) -> None:
    for cls in (getattr(module, name) for name in row.classes.split()):
        for old, new in renames(row.names).items():
            if not hasattr(cls, old):
                setattr(cls, old, getattr(import_module(row.source) if row.source else cls, new))


def _modules(row: Modules, package: ModuleType) -> None:
    """They came with their package, so programs reach them without an import."""
    vars(package).setdefault("__path__", [])
    missing = {name for name in row.names.split() if name not in vars(package)}
    _answer(package, missing, lambda name: import_module(f"{row.module}.{name}"))


_APPLY: dict[type, Callable[[Any, ModuleType], object]] = {
    Names: _names,
    Members: _members,
    Behaviour: lambda row, module: beside(row.patch)(module),
    Modules: _modules,
}


class _MissingModules:
    """Comes last among the finders, so that whatever is installed wins."""

    sources = {
        f"{row.module}.{name}".lstrip("."): row.source
        for row in TABLE
        if isinstance(row, Modules)
        for name in row.names.split()
    }

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        private = "._".join(name.rsplit(".", 1))
        if name in self.sources:
            source = self.sources[name]
        elif name.startswith("sklearn.") and PathFinder.find_spec(private, path):
            source = private
        else:
            return None
        return Provide(lambda: import_module(source) if source else sys.modules[name]).spec(name)


class _Submodules:
    """Comes first: the usual finder would load a second copy, whose classes the first would not know."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        parent, _, child = name.rpartition(".")
        real = getattr(sys.modules.get(parent), "__name__", parent)
        if real == parent or not parent.startswith("sklearn.externals."):
            return None
        return Provide(lambda: import_module(f"{real}.{child}")).spec(name)


def install() -> None:
    if any(isinstance(finder, _MissingModules) for finder in sys.meta_path):
        return
    sys.meta_path.append(_MissingModules())
    sys.meta_path.insert(0, _Submodules())
    for row in TABLE:
        if row.module and type(row) in _APPLY:
            when_imported(row.module, functools.partial(_APPLY[type(row)], row))
