"""Choose the project's own files, and import them converted. Nothing is written to disk, not even bytecode."""

from __future__ import annotations

import ast
import builtins
import functools
import os
import sys
import sysconfig
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType
from typing import Any

from tensorfuse.runner import PACKAGE
from tensorfuse.runner.py2 import library, meaning, runtime, syntax

_installed: list[str] = []


def _inside(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


@functools.cache
def _holds_distributions(folder: str) -> bool:
    """Whether pip has installed into a folder, as with --target."""
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError:
        return False


def is_own(path: str) -> bool:
    path = os.path.realpath(path)
    if any(part in ("site-packages", "dist-packages") or part.endswith(".egg") for part in path.split(os.sep)):
        return False
    entries = [os.path.realpath(entry) for entry in sys.path if isinstance(entry, str)]
    targets = [entry for entry in entries if not _inside(os.getcwd(), entry) and _holds_distributions(entry)]
    return not any(_inside(path, folder) for folder in (*_installed, *targets))


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    level = max(level, 0)
    if level == 0 and library.has(name) and not (name in library.RENAMED and PathFinder.find_spec(name)):
        return library.module(name)
    module = builtins.__import__(name, globals, locals, fromlist, level)
    if level == 0 and name in ("six", "six.moves", "six.moves.cPickle"):
        return library.six_module(name if fromlist else "six")
    return module


def _import_sibling_first(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    package = sys.modules.get((globals or {}).get("__package__") or "")
    if level <= 0 and hasattr(package, "__path__"):
        found = PathFinder.find_spec(name.partition(".")[0], list(package.__path__))  # type: ignore[union-attr]
        if found is not None and found.origin is not None:  # a folder with no __init__.py was not a package
            level = 1
    return _import(name, globals, locals, fromlist, level)


def _execfile(path: str, globals: Any = None, locals: Any = None) -> None:
    if globals is None:
        globals, locals = sys._getframe(1).f_globals, sys._getframe(1).f_locals
    run(path, globals, locals)


def _convert(path: str) -> tuple[CodeType, dict[str, Any]]:
    """A file's code, and the built-in names that it is to see."""
    with open(path, "rb") as file:
        source = file.read()
    try:
        tree = syntax.parse(source, path)
    except SyntaxError as error:
        try:  # a file that can only be Python 3 runs as that
            return compile(ast.parse(source, path), path, "exec", dont_inherit=True), vars(builtins)
        except SyntaxError:
            raise error from None
    features = meaning.futures(tree)
    names = {**vars(builtins), **runtime.BUILTINS, "execfile": _execfile}
    names["__import__"] = _import if "absolute_import" in features else _import_sibling_first
    if "print_function" in features:
        names["print"] = lambda *values, **options: print(*runtime.shown(values), **options)
    return compile(meaning.rewrite(tree), path, "exec", dont_inherit=True), names


def run(path: str, namespace: dict[str, Any], local: Any = None) -> None:
    code, namespace["__builtins__"] = _convert(path)
    exec(code, namespace, local)


class _Loader(SourceFileLoader):
    entry = "run"

    def exec_module(self, module: Any) -> None:
        run(self.path, vars(module))

    def get_code(self, fullname: Any) -> CodeType:
        # For runpy, which executes the code itself. A frame's built-in names are fixed before it starts.
        start = f"__import__('sys').modules[{__name__!r}].{self.entry}({self.path!r}, globals())"
        return compile(start, __file__, "exec", dont_inherit=True)


def loader_for(name: str, path: str) -> SourceFileLoader:
    return (_Loader if is_own(path) else SourceFileLoader)(name, path)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or type(spec.loader) is not SourceFileLoader or not is_own(str(spec.origin)):
            return None
        spec.loader = _Loader(name, str(spec.origin))
        return spec


class _Script(_Loader):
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
    run(path, namespace)


def _script_hook(path: str) -> _Script:
    if os.path.isfile(path) and is_own(path) and not _is_launcher(path):
        return _Script("__main__", os.path.abspath(path))
    raise ImportError("not a script of the project's", path=path)


def _is_launcher(path: str) -> bool:
    installed = (sysconfig.get_path("scripts"), "/bin", "/usr/bin", "/usr/local/bin")
    return path.endswith(".pyc") or os.path.dirname(os.path.abspath(path)) in installed


def install() -> None:
    # What is on the path as Python starts, and not through PYTHONPATH, was installed: the standard library, and
    # editable installs other than the project that is being run.
    chosen = {os.path.realpath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    entries = [os.path.realpath(entry) for entry in sys.path]
    _installed.extend(entry for entry in entries if entry not in chosen and not _inside(os.getcwd(), entry))
    _installed.extend(map(os.path.realpath, (PACKAGE, sysconfig.get_path("stdlib"))))
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())
    sys.path_hooks.append(_script_hook)
