"""Read a notebook of any format, and run its cells as a program."""

from __future__ import annotations

import linecache
import os
import re
import sys
import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from tensorfuse.legacy.hooks import environment, install
from tensorfuse.legacy.hooks.loading import run as run_file
from tensorfuse.legacy.process import state

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_PACKAGES = ("nbformat", "IPython")
REMEDY = "Notebooks need nbformat and IPython: pip install nbformat ipython"


class Notebook(NamedTuple):
    #: The text of each cell of code, by its number among them.
    cells: dict[int, str]
    is_python2: bool


def can_read() -> bool:
    return all(map(find_spec, _PACKAGES))


def read(path: str | os.PathLike[str]) -> Notebook:
    import nbformat

    with open(path, "rb") as file:
        data = file.read()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about cells with no id, and the like
            book = nbformat.convert(nbformat.reader.reads(data), 4)
        if unknown := {cell.cell_type for cell in book.cells} - {"code", "markdown", "raw"}:
            raise ValueError(f"a cell's type is {unknown.pop()!r}")
        sources = [cell.source for cell in book.cells if cell.cell_type == "code"]
    except (ValueError, AttributeError, KeyError, TypeError, nbformat.ValidationError) as error:
        why = str(error.__cause__ or error).splitlines()[0]
        raise ValueError(f"It is not a notebook ({why}). Download the raw file, or save it again.") from None
    kernel, language = (book.metadata.get(key, {}) for key in ("kernelspec", "language_info"))
    if (name := language.get("name") or kernel.get("language") or "python").lower() != "python":
        raise ValueError(f"It is a notebook in {name}, not in Python.")
    version = str(language.get("version") or kernel.get("name", "").removeprefix("python"))
    return Notebook(dict(enumerate(sources, 1)), version.partition(".")[0] == "2")


def as_python(cell: str) -> str:
    """For reading, not for running: magics become calls, but those that only time code or hide its output go."""
    from IPython.core.inputtransformer2 import TransformerManager

    cell = re.sub(r"(?m)^([ \t]*)%time[ \t]+", r"\1", re.sub(r"\A\s*%%(time|timeit|capture|prun)\b.*", "#", cell))
    return TransformerManager().transform_cell(cell)


def _shell(namespace: dict[str, object]) -> InteractiveShell:
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class Shell(InteractiveShell):
        """It has no screen, and leaves errors to Python."""

        system = InteractiveShell.system_raw

        def enable_gui(self, gui: str | None = None) -> None:
            pass

        def enable_matplotlib(self, gui: str | None = None) -> tuple[str | None, str]:
            return None, os.environ["MPLBACKEND"]

        def showtraceback(self, *args: object, **options: object) -> None:
            raise  # a magic that runs code, such as %%time, has caught its error

        def safe_execfile(self, fname: str, where: dict[str, object], *args: object, **options: object) -> None:
            run_file(fname, where)  # for %run

    os.environ.setdefault("MPLBACKEND", "agg")
    config = Config({"HistoryManager": {"enabled": False}})
    return Shell.instance(config=config, user_module=sys.modules["__main__"], user_ns=namespace)


def run(path: str, namespace: dict[str, object]) -> None:
    """In its own folder, as Jupyter does. The first error ends the run."""
    if not can_read():
        sys.exit(f"tensorfuse: {REMEDY}")
    try:
        book = read(path)
    except ValueError as error:
        sys.exit(f"tensorfuse: cannot run {path}. {error}")
    if not any(source.strip() for source in book.cells.values()):
        sys.exit(f"tensorfuse: {path} has no code to run.")
    if book.is_python2 and not state.py2:
        if find_spec("fissix") is None:
            sys.exit(f"tensorfuse: {path} is in Python 2, which needs the fissix library: pip install fissix")
        install(state.restore, py2=True)
        os.environ.update(environment(state.restore, py2=True))
    os.chdir(os.path.dirname(path))
    shell = _shell(namespace)
    for number, source in book.cells.items():
        name, code = f"{path}, cell {number}", shell.transform_cell(source)
        linecache.cache[name] = len(code), None, code.splitlines(keepends=True), name
        exec(shell.compile(shell.transform_ast(shell.compile.ast_parse(code, name)), name, "exec"), namespace)
