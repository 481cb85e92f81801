"""The runner's options that stand in for edits: ``--stub``, ``--map-path``, ``--max-steps`` and ``--before``."""

from __future__ import annotations

import builtins
import dis
import functools
import io
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from tensorfuse.legacy.hooks.loading import run
from tensorfuse.legacy.process.importing import Provide, when_imported
from tensorfuse.legacy.upward import limit_steps


class Stub(ModuleType):
    """A module, and anything in it. It does nothing, and refuses to pass for a number."""

    __all__: list[str] = []
    __path__: list[str] = []

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "__version__":
            raise AttributeError(name)
        return Stub(f"{self.__name__}.{name}")

    def __call__(self, *args: Any, **options: Any) -> Any:
        is_decorator = len(args) == 1 and not options and type(args[0]).__name__ in ("function", "type")
        return args[0] if is_decorator else self

    def __mro_entries__(self, bases: object) -> tuple[type, ...]:
        return (type(self.__name__, (), {"__init__": lambda *args, **options: None}),)

    def __iter__(self) -> Iterator[Stub]:
        """As many as are being unpacked, as in ``figure, axes = subplots()``."""
        caller = sys._getframe(1)
        operation, count = caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2]
        return iter([self] * count) if dis.opname[operation] == "UNPACK_SEQUENCE" else self._refuse()

    def _same(self, *args: object) -> Stub:
        return self

    def _nothing(self, *args: object) -> None:
        return None

    def _refuse(self, *args: object, **options: object) -> NoReturn:
        raise TypeError(f"The program needs a value from {self.__name__}, which --stub has replaced. Install it.")

    __getitem__ = __enter__ = _same
    __setitem__ = __exit__ = _nothing
    __float__ = __index__ = __array__ = _refuse


class _Stubs:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if any(f"{name}.".startswith(f"{stubbed}.") for stubbed in self.names):
            return Provide(lambda: Stub(name)).spec(name)
        return None


def mapped(path: Any, pairs: Sequence[Sequence[str]]) -> Any:
    """The longest folder or file name that matches decides."""
    text = os.fspath(path) if isinstance(path, (str, os.PathLike)) else None
    if not isinstance(text, str):
        return path
    for old, new in sorted(pairs, key=lambda pair: -len(pair[0])):
        for spelling in (text, os.path.abspath(text)):
            if spelling == old or spelling.startswith((f"{old}/", f"{old}\\")):
                rest = spelling[len(old) :].replace("\\", os.sep)
                return path if f"{spelling}{os.sep}".startswith(f"{new}{os.sep}") else new + rest
    return path


def _map_paths(pairs: Sequence[Sequence[str]]) -> None:
    def redirect(owner: Any, name: str, where: slice = slice(1)) -> None:
        original: Callable[..., Any] = getattr(owner, name)

        @functools.wraps(original)
        def redirected(*args: Any, **options: Any) -> Any:
            given = list(args)
            given[where] = [mapped(path, pairs) for path in given[where]]
            return original(*given, **options)

        setattr(owner, name, redirected)

    redirect(builtins, "open")
    redirect(io, "open")
    for name in "access chdir chmod listdir lstat mkdir open remove rmdir scandir stat unlink utime".split():
        redirect(os, name)
    for name in ("rename", "replace"):
        redirect(os, name, slice(2))
    # These open files in C.
    when_imported("h5py", lambda h5py: redirect(h5py.File, "__init__", slice(1, 2)))
    when_imported("tables.file", lambda tables: redirect(tables.File, "__init__", slice(1, 2)))
    when_imported("cv2", lambda cv2: redirect(cv2, "imread"))


def _run_first(path: str) -> None:
    sys.path.insert(0, folder := os.getcwd())
    try:
        run(path, vars(sys.modules["__main__"]))
    except BaseException:  # Python would print one line about sitecustomize, and start the program
        sys.excepthook(*sys.exc_info())
        sys.stdout.flush()
        os._exit(1)
    sys.path.remove(folder)


def install(text: str) -> None:
    options = json.loads(text)
    if options["stub"]:
        sys.meta_path.insert(0, _Stubs(options["stub"]))
    if options["map_path"]:
        _map_paths(options["map_path"])
    if steps := options["max_steps"]:
        when_imported("tensorfuse", lambda _: limit_steps(steps))
    for path in options["before"]:
        _run_first(path)
