"""Python 2's code, from a file, a cell or a string: its tree, and the built-in names that it is to see."""

from __future__ import annotations
import __future__

import ast
import builtins
import copy
import functools
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import PathFinder
from types import CodeType, FrameType, ModuleType
from typing import Any

from tensorfuse.legacy.libraries import rewriting
from tensorfuse.legacy.process import STANDING_IN
from tensorfuse.legacy.py2 import library, meaning, runtime, syntax, text

#: What has been imported from ``__future__``.
Features = frozenset[str]
Namespace = dict[str, Any]
Source = str | bytes

# Converted code may run in any namespace, as when a library makes a function of it.
vars(builtins)["__py2__"] = runtime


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


def convert(source: Source, path: str, inherited: Features = frozenset()) -> tuple[ast.Module, Features | None]:
    """The tree, and the features that hold in it. Code that can only be Python 3 runs as that, and has None."""
    try:
        tree = syntax.parse(source, path, inherited)
    except SyntaxError as error:
        try:
            return ast.parse(source, path), None
        except SyntaxError:
            raise error from None
    features = inherited | meaning.futures(tree)
    return meaning.rewrite(tree, features), features


def builtin_names(features: Features | None) -> Namespace:
    if features is None:
        return vars(builtins)
    strings = _Strings(features)
    return {
        **vars(builtins),
        **runtime.BUILTINS,
        **{name: getattr(strings, name) for name in ("compile", "eval", "exec", "execfile", "input")},
        "__import__": _import if "absolute_import" in features else _import_sibling_first,
        "print": runtime.print_function if "print_function" in features else runtime.print_statement,
    }


def _expression(source: str, path: str, features: Features) -> ast.Expression:
    source = source.lstrip(" \t")
    try:
        if "\\" not in source:  # then Python 3 reads it alike or not at all, and far sooner than fissix does
            return meaning.rewrite(ast.parse(source, path, "eval"), features)
    except SyntaxError:
        pass
    match convert(source, path, features)[0].body:
        case [ast.Expr(value)]:
            return ast.Expression(value)
    raise SyntaxError("invalid syntax: expected one expression", (path, 1, 1, source))


@functools.lru_cache(256)  # programs evaluate one string at every step
def _compiled(source: Source, path: str, mode: str, inherited: Features) -> tuple[CodeType, Features | None]:
    if mode == "eval":
        return rewriting.compiled(_expression(text.as_text(source), path, inherited), path, mode), inherited
    tree, features = convert(source, path, inherited)
    return rewriting.compiled(ast.Interactive(tree.body) if mode == "single" else tree, path, mode), features


def _program_frame() -> FrameType:
    """The caller, past our own functions, as in ``map(eval, lines)``."""
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(STANDING_IN):
        frame = frame.f_back
    return frame


class _Strings:
    """The built-in functions that take code, which inherits the features of the code that calls them."""

    def __init__(self, features: Features) -> None:
        self.features = features

    def compile(
        self, source: Source | ast.mod, filename: str, mode: str, flags: int = 0, dont_inherit: bool = False
    ) -> CodeType | ast.mod:
        asked = {name for name in __future__.all_feature_names if flags & getattr(__future__, name).compiler_flag}
        features = frozenset(asked) if dont_inherit else self.features | asked
        if isinstance(source, ast.mod):
            return rewriting.compiled(meaning.rewrite(copy.deepcopy(source), features), filename, mode)
        if flags & ast.PyCF_ONLY_AST:
            return ast.parse(ast.unparse(syntax.parse(source, filename, features)), filename, mode)
        return _compiled(source, filename, mode, features)[0]

    def eval(self, source: Any, globals: Namespace | None = None, locals: Mapping[str, Any] | None = None) -> Any:
        return self._run(source, "<string>", "eval", globals, locals)

    def exec(self, source: Any, globals: Namespace | None = None, locals: Mapping[str, Any] | None = None) -> None:
        self._run(source.read() if hasattr(source, "read") else source, "<string>", "exec", globals, locals)

    def execfile(self, path: str, globals: Namespace | None = None, locals: Mapping[str, Any] | None = None) -> None:
        with open(path, "rb") as file:
            source = file.read()
        self._run(source, path, "exec", globals, locals)

    def input(self, prompt: str = "") -> Any:
        return self.eval(input(prompt))

    def _run(self, code: Any, path: str, mode: str, space: Namespace | None, local: Mapping[str, Any] | None) -> Any:
        if space is None:
            frame = _program_frame()
            space, local = frame.f_globals, frame.f_locals if local is None else local
        features: Features | None = self.features
        if isinstance(code, (str, bytes)):
            code, features = _compiled(code, path, mode, self.features)
        names = _string_names(features)
        given = space.get("__builtins__", names)
        if not isinstance(given, ModuleType) and "__import__" not in (given or ()):  # the program has chosen a few
            names = {**(given or {}), **{name: names[name] for name in ("__py2__", "__old_numpy__") if name in names}}
        space["__builtins__"] = names
        try:
            return eval(code, space, local)
        finally:
            space["__builtins__"] = given


_string_names: Callable[[Features | None], Namespace] = functools.cache(builtin_names)
