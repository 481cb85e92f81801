"""A Python 2 file's tree, and the built-in names that it is to see."""

from __future__ import annotations

import ast
import builtins
import sys
from importlib.machinery import PathFinder
from typing import Any

from tensorfuse.legacy.py2 import library, meaning, runtime, syntax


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


def convert(source: bytes, path: str) -> tuple[ast.Module, dict[str, Any]]:
    try:
        tree = syntax.parse(source, path)
    except SyntaxError as error:
        try:  # a file that can only be Python 3 runs as that
            return ast.parse(source, path), vars(builtins)
        except SyntaxError:
            raise error from None
    features = meaning.futures(tree)
    names = {**vars(builtins), **runtime.BUILTINS}
    names["__import__"] = _import if "absolute_import" in features else _import_sibling_first
    if "print_function" in features:
        names["print"] = lambda *values, **options: print(*runtime.shown(values), **options)
    return meaning.rewrite(tree), names
