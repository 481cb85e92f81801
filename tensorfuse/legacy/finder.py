"""Makes the entries of the alias table importable."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tensorfuse import left_out
from tensorfuse.legacy import aliases
from tensorfuse.runner.importing import Provide

_PREFIX = "tensorfuse."


class _Finder:
    """Comes first among the finders: the usual one would load a moved package's files a second time."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIX):
            return None
        below = name.removeprefix(_PREFIX)
        if home := aliases.moved(below):
            return Provide(lambda: import_module(_PREFIX + home)).spec(name)
        if aliases.is_real(below):
            return None
        if below in aliases.TABLE:
            return Provide(lambda: _alias_module(below)).spec(name)
        parent, _, child = below.rpartition(".")
        if reason := left_out.reason(parent, child):
            # `from tensorfuse.tensor import NAME` ends here too, and would hide a ModuleNotFoundError's words.
            raise ImportError(reason, name=name)
        return None


def _alias_module(below: str) -> ModuleType:
    def __getattr__(name: str) -> Any:
        # Nothing is cached, because the probes for a GPU follow the settings.
        return aliases.names(below) if name == "__all__" else left_out.missing(below, name)

    module = ModuleType(_PREFIX + below, f"Theano's {below}.")
    spec = ModuleSpec(module.__name__, None, is_package=True)
    vars(module).update(__path__=[], __spec__=spec, __getattr__=__getattr__, __dir__=lambda: aliases.names(below))
    return module


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
