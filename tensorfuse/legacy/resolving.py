"""Look dotted names up in what is installed. A child process does it, under the hooks, so it sees what a run would."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from types import ModuleType

from tensorfuse.legacy import hooks
from tensorfuse.legacy.libraries.dropped import dropped_in
from tensorfuse.legacy.py2 import library

#: The first part of a name that is not there, and what went wrong if it was more than that.
Lack = tuple[str, str]
IN_PYTHON2 = "It is Python 2's."
#: To import these is to run a program.
_PROGRAMS = {"antigravity", "this", "idlelib", "__main__"}


def in_child(paths: Iterable[str]) -> dict[str, Lack]:
    left = sorted(path for path in set(paths) if not _PROGRAMS.intersection(path.split(".")))
    env = {**os.environ, **hooks.environment(restore=True, py2=False), "MPLBACKEND": "agg", "KERAS_BACKEND": "theano"}
    env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, env["PYTHONPATH"].split(os.pathsep)))
    env.pop(hooks.OVERRIDES, None)
    code = f"import tensorfuse, {__name__}; {__name__}.answer()"
    lacks: dict[str, Lack] = {}
    with tempfile.TemporaryDirectory() as folder:
        answers = Path(folder, "answers")
        while left:
            answers.write_bytes(b"")
            asked = json.dumps(left).encode()
            done = subprocess.run([sys.executable, "-c", code], cwd=folder, env=env, input=asked, capture_output=True)
            found = [json.loads(line) for line in answers.read_text().splitlines()]
            lacks.update((path, tuple(lack)) for path, lack in zip(left, found, strict=False) if lack)
            left = left[len(found) :]
            if left:  # the import ended the process, so the rest of that package is not asked for
                top = left[0].partition(".")[0]
                lacks[left[0]] = top, f"Python ended with status {done.returncode}."
                left = [path for path in left if path.partition(".")[0] != top]
    return lacks


def answer() -> None:
    """The child's side. Libraries print as they are imported, so it answers in a file."""
    with open("answers", "w", buffering=1, encoding="ascii") as file:
        for path in json.load(sys.stdin):
            print(json.dumps(_lack(path)), file=file)


def _lack(path: str) -> Lack | None:
    found: object = None
    parts = path.split(".")
    for depth in range(1, len(parts) + 1):
        name = ".".join(parts[:depth])
        try:
            found = import_module(name) if found is None else _member(found, name)
        except Exception as error:
            return name, _why(name, error)
        if not isinstance(found, ModuleType):
            break
    return None


def _member(module: object, name: str) -> object:
    try:
        return getattr(module, name.rpartition(".")[2])
    except AttributeError as error:
        try:
            return import_module(name)
        except ModuleNotFoundError as missing:
            raise (error if missing.name == name else missing) from None


def _why(name: str, error: Exception) -> str:
    module, _, last = name.rpartition(".")
    if name.startswith("urllib.") or library.has(module) and hasattr(library.module(module), last):
        return IN_PYTHON2
    if isinstance(error, SyntaxError):  # --py2 converts a library that was made for Theano
        return IN_PYTHON2
    if dropped_in(name) or isinstance(error, ModuleNotFoundError) and error.name == name:
        return ""
    if isinstance(error, AttributeError) and error.name == last and "left out" not in str(error):
        return ""
    return f"{type(error).__name__}: {error}".strip().splitlines()[0]
