"""Small parts of the import system that the hooks and the alias table share."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType

TYPE_CHECKING = False  # typing takes longer to import than all the hooks together
if TYPE_CHECKING:
    from typing import Any


class Provide:
    """A loader that answers an import with the module that ``make`` returns, which keeps its own name."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.make = make

    def spec(self, name: str, origin: str | None = None) -> ModuleSpec:
        return ModuleSpec(name, self, origin=origin, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        name = placeholder.__name__
        sys.modules[name] = self.make()
        parent, _, child = name.rpartition(".")
        if parent:
            _keep_attribute(sys.modules[parent], child)


def _keep_attribute(parent: ModuleType, name: str) -> None:
    """An import ends by setting the module on its parent. ``tensor.var`` must stay the function all the same."""
    if isinstance(getattr(parent, name, parent), ModuleType):
        return
    kind = type(parent)

    def refuse_once(self: ModuleType, attribute: str, value: Any) -> None:
        if attribute == name:
            ModuleType.__setattr__(self, "__class__", kind)
        else:
            kind.__setattr__(self, attribute, value)

    parent.__class__ = type(kind.__name__, (kind,), {"__setattr__": refuse_once})


def find_elsewhere(finder: object, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
    """What the finders after ``finder`` make of an import."""
    others = sys.meta_path[sys.meta_path.index(finder) + 1 :] if finder in sys.meta_path else sys.meta_path
    for other in others:
        if hasattr(other, "find_spec") and (spec := other.find_spec(name, path, target)) is not None:
            return spec
    return None


class _ThenPatch:
    """Stands in for a module's loader until the module has run."""

    def __init__(self, loader: Any, patch: Callable[[str], None]) -> None:
        self._loader, self._patch = loader, patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        name = module.__name__
        self._loader.exec_module(module)
        self._patch(name)


class _AfterImport:
    def __init__(self) -> None:
        self.patches: dict[str, list[Callable[[ModuleType], object]]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = find_elsewhere(self, name, path, target) if name in self.patches else None
        if spec is not None and spec.loader is not None:
            spec.loader = _ThenPatch(spec.loader, self._apply)  # type: ignore[assignment]
        return spec

    def _apply(self, name: str) -> None:
        for patch in self.patches.pop(name, ()):
            patch(sys.modules[name])


_after_import = _AfterImport()


def when_imported(name: str, patch: Callable[[ModuleType], object]) -> None:
    """Call ``patch`` on a module, now or as soon as the program has imported it."""
    if name in sys.modules:
        patch(sys.modules[name])
        return
    _after_import.patches.setdefault(name, []).append(patch)
    sys.meta_path[:] = [_after_import, *(finder for finder in sys.meta_path if finder is not _after_import)]
