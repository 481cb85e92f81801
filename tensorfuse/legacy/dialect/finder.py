"""Gives our modules the names in the alias table, and makes its other entries importable."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType

from tensorfuse import lazy
from tensorfuse.legacy.dialect import aliases, left_out
from tensorfuse.legacy.process.importing import Provide, when_imported

_PREFIX = "tensorfuse."


class _Finder:
    """Comes first among the finders: the usual one would load a moved package's files a second time."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIX):
            return None
        below = name.removeprefix(_PREFIX)
        if home := aliases.moved(below):
            return Provide(partial(lazy.source, home)).spec(name)
        if aliases.is_real(below):
            return None
        if below in aliases.TABLE:
            return Provide(partial(_alias_module, below)).spec(name)
        parent, _, child = below.rpartition(".")
        if reason := left_out.reason(parent, child):
            # `from tensorfuse.tensor import NAME` ends here too, and would hide a ModuleNotFoundError's words.
            raise ImportError(reason, name=name)
        return None


def _alias_module(below: str) -> ModuleType:
    sys.modules[_PREFIX + below] = module = ModuleType(_PREFIX + below, f"Theano's {below}.")
    vars(module).update(__path__=[], __spec__=ModuleSpec(module.__name__, None, is_package=True))
    _add_names(below, module)
    return module


def _add_names(below: str, module: ModuleType) -> None:
    """``below`` is the module's path in Theano."""

    def submodule(name: str) -> ModuleType:
        path = f"{below}.{name}".lstrip(".")
        if name.isidentifier() and (path in aliases.TABLE or aliases.moved(path) or aliases.is_real(path)):
            return lazy.source(path)
        left_out.missing(below, name)

    lazy.provide(module.__name__, aliases.TABLE.get(below, {}), submodule)


def install() -> None:
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Finder())
    for below in {*aliases.TABLE, *(path for row in left_out.TABLE.values() for path in row)}:
        if (home := aliases.moved(below)) or aliases.is_real(below):
            when_imported(f"{_PREFIX}{home or below}".rstrip("."), partial(_add_names, below))
