"""Find backends by name. An engine is imported only when its backend is first used."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from tensorfuse import config
from tensorfuse.config._backends import ROWS, UNLISTED

ENTRY_POINTS = "tensorfuse.backends"
#: For each backend, the packages of which one must be installed.
ENGINES = {name: row.packages for name, row in ROWS.items()}


def install_hint(name: str) -> str:
    needs = f"It needs {ROWS[name].needs}. " if name in ROWS and ROWS[name].needs else ""
    return f'{needs}Install it from a checkout of tensorfuse with: pip install ".[{name}]"'


def _plugins() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=ENTRY_POINTS)}


def _is_installed(name: str) -> bool:
    def found(package: str) -> bool:
        try:
            spec = find_spec(package)
        except ValueError:  # imported, but with no spec
            return False
        return spec is not None and spec.origin is not None  # a bare folder of that name is no engine

    return any(map(found, ENGINES[name]))


def available_backends() -> list[str]:
    """The backends whose engines are installed. No engine is imported to find out."""
    return [name for name in ENGINES if _is_installed(name)] + [name for name in _plugins() if name not in ENGINES]


def load(name: str) -> ModuleType:
    """The package that implements the backend contract for ``name``; its ``Engine`` is a ``Backend`` class."""
    name = config.backend_name(name)
    if name in ENGINES and not _is_installed(name):
        raise ImportError(f"The {name} backend needs {' or '.join(ENGINES[name])}. {install_hint(name)}")
    if name in ENGINES or name in UNLISTED:
        return _imported(UNLISTED.get(name, f"tensorfuse.backend.{name}"))
    return _plugins()[name].load()


def _imported(module: str) -> ModuleType:
    """Importing an engine may draw from the global generators (JAX does), which would change a seeded program."""
    loaded = () if module in sys.modules else ("random", "numpy.random")
    generators = [sys.modules[name] for name in loaded if name in sys.modules]
    states = [(getattr(g, "getstate", None) or g.get_state)() for g in generators]
    try:
        return import_module(module)
    finally:
        for generator, state in zip(generators, states, strict=True):
            (getattr(generator, "setstate", None) or generator.set_state)(state)
