"""Import old code rewritten: for old NumPy's habits, and with ``--py2`` the project's own files from Python 2."""

from __future__ import annotations

import builtins
import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType, ModuleType

from tensorfuse.legacy.process import PACKAGE, state
from tensorfuse.legacy.process.importing import when_imported
from tensorfuse.legacy.process.origins import installed_folders, is_old_library, is_own, is_python2_library

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from typing import Any

#: What rewritten code calls. Each module has it too: a ``__del__`` may run after Python has reset its built-in names.
_HELPERS = {"__old_numpy__": import_module("tensorfuse.legacy.libraries.old_numpy")}


def _compiled(source: bytes | ast.Module, path: str) -> CodeType:
    import ast

    from tensorfuse.legacy.libraries.rewriting import compiled

    return compiled(ast.parse(source, path) if isinstance(source, bytes) else source, path)


def run(path: str, namespace: dict[str, Any]) -> None:
    """Run one of the project's files."""
    with open(path, "rb") as file:
        source: Any = file.read()
    if state.py2:
        from tensorfuse.legacy.py2.conversion import builtin_names, convert

        source, features = convert(source, path)
        namespace["__builtins__"] = builtin_names(features)
    namespace.update(_HELPERS)
    exec(_compiled(source, path), namespace)


class _Python3(SourceFileLoader):
    """Keeps its bytecode apart, where a plain Python will not find it."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_HELPERS)
        super().exec_module(module)

    def source_to_code(self, data: Any, path: Any, *, _optimize: int = -1) -> CodeType:  # type: ignore[override]
        return _compiled(data, path)

    def _own(self, path: str) -> str:
        changed = os.stat(os.path.join(PACKAGE, "legacy", "libraries", "rewriting.py")).st_mtime
        return path if path == self.path else f"{path.removesuffix('.pyc')}.tensorfuse-{int(changed)}.pyc"

    def get_data(self, path: str) -> bytes:
        return super().get_data(self._own(path) if path.endswith(".pyc") else path)

    def set_data(self, path: str, data: Any, *, _mode: int = 0o666) -> None:
        super().set_data(self._own(path), data, _mode=_mode)


class _Python2(SourceFileLoader):
    """Writes nothing to disk, not even bytecode."""

    entry = "run"

    def exec_module(self, module: Any) -> None:
        run(self.path, vars(module))

    def get_code(self, fullname: Any) -> CodeType:
        # For runpy, which executes the code itself. A frame's built-in names are fixed before it starts.
        start = f"__import__('sys').modules[{__name__!r}].{self.entry}({self.path!r}, globals())"
        return compile(start, __file__, "exec", dont_inherit=True)


def loader_for(name: str, path: str) -> SourceFileLoader:
    own = is_own(path)
    if state.py2 and (own or is_python2_library(name, path)):
        return _Python2(name, path)
    return (_Python3 if state.restore and (own or is_old_library(name, path)) else SourceFileLoader)(name, path)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if state.restore or state.py2 else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = loader_for(name, str(spec.origin))
        return None if type(spec.loader) is SourceFileLoader else spec


class _Script(_Python2):
    """Python asks whether the script that it was given is a container of modules, as a zip file is.

    To answer yes is the one way to choose how a script is compiled, whoever started that Python.
    """

    entry = "run_script"

    def find_spec(self, name: str, target: Any = None) -> ModuleSpec | None:
        return spec_from_file_location(name, self.path, loader=self) if name == "__main__" else None


def run_script(path: str, namespace: dict[str, Any]) -> None:
    """Leave things as they are for a plain script, and run it."""
    if namespace["__name__"] == "__main__" and sys.path and os.path.abspath(sys.path[0]) == path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    namespace.update(__spec__=None, __package__=None, __cached__=None)
    if is_notebook(path):
        import_module("tensorfuse.legacy.hooks.notebooks").run(path, namespace)
    else:
        run(path, namespace)


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def _script_hook(path: str) -> _Script:
    is_old = (state.restore or state.py2) and os.path.isfile(path) and is_own(path) and not _is_launcher(path)
    if is_old or is_notebook(path) and os.path.isfile(path):
        return _Script("__main__", os.path.abspath(path))
    raise ImportError("not a script of the project's", path=path)


def _is_launcher(path: str) -> bool:
    installed = (import_module("sysconfig").get_path("scripts"), "/bin", "/usr/bin", "/usr/local/bin")
    return path.endswith(".pyc") or os.path.dirname(os.path.abspath(path)) in installed


def install() -> None:
    if _script_hook in sys.path_hooks:
        return
    installed_folders()
    state.loader_for = loader_for
    vars(builtins).update(_HELPERS)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())
    sys.path_hooks.append(_script_hook)
    when_imported(
        "IPython.core.compilerop", lambda module: import_module("tensorfuse.legacy.hooks.cells").install(module)
    )
