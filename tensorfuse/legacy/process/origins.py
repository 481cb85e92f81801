"""Which files are an old program's: the project's own, and those of installed libraries that were made for Theano."""

from __future__ import annotations

import functools
import os
import sys

from tensorfuse.legacy.process import PACKAGE

#: Their descriptions name Theano, but they are kept up to date.
_CURRENT = ("tensorfuse", "pytensor", "aesara", "pymc", "tf_keras", "numba")


def _inside(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


@functools.cache
def installed_folders() -> list[str]:
    """The standard library, and editable installs other than the project. Ask before the program changes the path."""
    chosen = {os.path.realpath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    entries = [os.path.realpath(entry) for entry in sys.path]
    folders = [entry for entry in entries if entry not in chosen and not _inside(os.getcwd(), entry)]
    return [*folders, *map(os.path.realpath, (PACKAGE, os.path.dirname(os.__file__)))]


@functools.cache
def _distributions(folder: str) -> dict[str, str]:
    """What pip has installed into a folder: the path of each one's description, by its name."""
    try:
        names = [name for name in os.listdir(folder) if name.endswith(".dist-info")]
    except OSError:
        return {}
    return {name.partition("-")[0].lower(): os.path.join(folder, name, "METADATA") for name in names}


def is_own(path: str) -> bool:
    path = os.path.realpath(path)
    if any(part in ("site-packages", "dist-packages") or part.endswith(".egg") for part in path.split(os.sep)):
        return False
    entries = [os.path.realpath(entry) for entry in sys.path if isinstance(entry, str)]
    targets = [entry for entry in entries if not _inside(os.getcwd(), entry) and _distributions(entry)]
    return not any(_inside(path, folder) for folder in (*installed_folders(), *targets))


@functools.cache
def _names_theano(folder: str, package: str) -> bool:
    description = _distributions(folder).get(package.lower())
    if description is None or package in _CURRENT or not os.path.isfile(description):
        return False
    with open(description, "rb") as file:
        text = file.read().lower()
    return b"theano" in text or b"lasagne" in text


def is_old_library(module: str, path: str) -> bool:
    package = module.partition(".")[0]
    return _names_theano(path.rpartition(os.sep + package + os.sep)[0], package)


@functools.cache
def _holds_python2(folder: str) -> bool:
    import ast
    import re
    from pathlib import Path

    for path in Path(folder).rglob("*.py"):
        if re.search(rb"(?m)^\s*(print [^(=]|except [\w.]+, |raise \w+, )", source := path.read_bytes()):
            try:
                ast.parse(source)
            except SyntaxError:
                return True
    return False


def is_python2_library(module: str, path: str) -> bool:
    """An installed one that was made for Theano, and has a file that only Python 2 can read."""
    package = os.sep + module.partition(".")[0] + os.sep
    return is_old_library(module, path) and _holds_python2(path.rpartition(package)[0] + package)


def is_old(namespace: dict[str, object]) -> bool:
    """Whether these are the globals of old code. Code that has no file, as in a notebook, is the user's own."""
    path = namespace.get("__file__")
    if not isinstance(path, str):
        return namespace.get("__name__") == "__main__"
    return is_old_library(str(namespace.get("__name__")), path) or is_own(path)
