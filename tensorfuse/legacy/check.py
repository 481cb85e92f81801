"""What would stop an old project, found by reading its files. None of them is run or imported."""

from __future__ import annotations

import ast
import builtins
import os
import re
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tensorfuse.legacy.hooks.as_theano import our_path
from tensorfuse.legacy.hooks.tracebacks import PY2_NAMES
from tensorfuse.legacy.libraries import packages, restorations
from tensorfuse.legacy.py2.library import RENAMED

PYTHON2, UNREADABLE, MISSING, LACKING = "Python 2", "Files that do not parse", "Missing packages", "Missing names"
CUDA, PATHS, TRAPS = "CUDA or C code", "Absolute paths that do not exist", "Traps"
_SKIPPED = ("site-packages", "node_modules", "__pycache__", "build")
_OLD_MODULES = {*RENAMED, "urllib2"}
_ABSOLUTE = re.compile(r"(/[\w.~-]+/[\w.~-][^\s*?<>|]*|[A-Za-z]:[\\/][^*?<>|\n]+)")
_WORK = r"(main|train|fit|launch|parse_args)\w*\("
_TRAPS = {
    "urlretrieve urlopen": "It downloads, perhaps from an address that is gone. Put the file where it looks first.",
    "set_trace": "It stops in a debugger.",
    "raw_input": "It waits for the keyboard.",
}


class Finding(NamedTuple):
    kind: str
    subject: str
    advice: str
    place: str


@dataclass
class Survey:
    files: int = 0
    packages: set[str] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)
    #: The files that can be run as programs, and how much each looks like the one that trains.
    scripts: dict[str, int] = field(default_factory=dict)


def survey(root: Path) -> Survey:
    paths, result = [root] if root.is_file() else sorted(_python_files(root)), Survey()
    folder = root.parent if root.is_file() else root
    siblings = list(folder.glob("*.py")) + list(folder.glob("*/__init__.py")) if root.is_file() else paths
    own = {part.removesuffix(".py") for path in siblings for part in path.relative_to(folder).parts} | {folder.name}
    for path in paths:
        file = _File(path, path.relative_to(folder).as_posix(), own)
        result.files += 1
        result.packages.update(name.partition(".")[0] for name in file.imported.values())
        result.findings += file.findings
        if file.is_script:
            words = ("train", "main", "run", "example", "demo")
            score = sum(len(words) - i for i, word in enumerate(words) if word in path.stem.lower())
            result.scripts[file.name] = 4 * score + 3 * file.uses_theano - file.name.count("/")
    for path in folder.glob("requirements*.txt"):
        if re.search(rb"(?im)^(theano|numpy ?==)", path.read_bytes()):
            advice = "It asks for the real Theano, or an old NumPy. Install only the packages that are missing."
            result.findings.append(Finding(TRAPS, path.name, advice, path.name))
    return result


def _python_files(root: Path) -> Iterator[Path]:
    for folder, children, names in os.walk(root):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in children
        children[:] = [] if is_environment else [n for n in children if n[0] != "." and n not in _SKIPPED]
        yield from (Path(folder, name) for name in names if name.endswith(".py") and name[0] != ".")


class _File(ast.NodeVisitor):
    def __init__(self, path: Path, name: str, own: set[str]) -> None:
        self.name, self.own = name, own
        self.findings: list[Finding] = []
        #: What each imported name stands for.
        self.imported: dict[str, str] = {}
        self.is_script = self.uses_theano = False
        self.guards = 0
        try:
            tree = self._parsed(path.read_bytes())
        except (SyntaxError, ValueError, OSError) as error:
            self._note(UNREADABLE, name, str(getattr(error, "msg", error)), getattr(error, "lineno", None) or 1)
        except ImportError:
            self._note(MISSING, "fissix", "Python 2's files cannot be read or run without it: pip install fissix", 1)
        else:
            self.bound = _bound_names(tree)
            self.visit(tree)
            self.is_script = path.name not in ("setup.py", "__init__.py") and any(map(_acts, tree.body))

    def _parsed(self, source: bytes) -> ast.Module:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                return ast.parse(source)
            except SyntaxError as error:
                line = error.lineno or 1
        try:
            from tensorfuse.legacy.py2.syntax import parse  # it needs fissix

            tree = parse(source, self.name)
        except ImportError:
            self._python2(line)
            raise
        self._python2(line)
        return tree

    def _note(self, kind: str, subject: str, advice: str, where: ast.AST | int) -> None:
        self.findings.append(Finding(kind, subject, advice, f"{self.name}:{getattr(where, 'lineno', where)}"))

    def _python2(self, where: ast.AST | int) -> None:
        if not self.guards and not any(finding.kind == PYTHON2 for finding in self.findings):
            self._note(PYTHON2, "Its syntax, names or modules", "Add --py2.", where)

    def visit_Try(self, node: ast.Try) -> None:
        """A program that catches the error can do without what it tried."""
        caught = " ".join(ast.unparse(handler.type) if handler.type else "Exception" for handler in node.handlers)
        guards = any(word in caught for word in ("Import", "NotFound", "NameError", "AttributeError", "Exception"))
        self.guards += guards
        self.generic_visit(node)
        self.guards -= guards

    def visit_Import(self, node: ast.Import) -> None:
        for name in node.names:
            top = name.name.partition(".")[0]
            self.imported[name.asname or top] = name.name if name.asname else top
            self._used(name.name, node, is_import=True)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for name in node.names if node.module and not node.level else ():
            self.imported[name.asname or name.name] = path = f"{node.module}.{name.name}".removesuffix(".*")
            self._used(path, node, is_import=True)

    def _used(self, path: str, node: ast.AST, is_import: bool = False) -> None:
        top = path.partition(".")[0]
        self.uses_theano |= top in ("theano", "lasagne", "keras", "blocks", "pymc3")
        if self.guards or top in self.own and "cuda_convnet" not in path:
            return
        if top in packages.CUDA_ONLY or "cuda_convnet" in path:
            self._note(CUDA, "cuda_convnet" if "cuda_convnet" in path else top, packages.remedy("pycuda"), node)
        elif top in _OLD_MODULES:
            self._python2(node)
        elif top != "theano" and not _is_installed(top):
            if is_import:
                self._note(MISSING, top, packages.remedy(top), node)
        elif top in ("theano", "numpy", "scipy", "sklearn") and (lack := _lacking(path)):
            self._note(CUDA if "CUDA" in lack[1] else LACKING, *lack, node)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if node.attr in ("iteritems", "itervalues", "iterkeys", "has_key", "maxint", "izip", "imap"):
            if "six" not in self.imported:
                self._python2(node)
        self._trap(node.attr, node)
        first, *rest = ast.unparse(node).split(".")
        if first in self.imported and all(map(str.isidentifier, rest)):
            self._used(".".join([self.imported[first], *rest[: None if isinstance(node.ctx, ast.Load) else -1]]), node)
        else:
            self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> None:
        if node.id in PY2_NAMES.split() and node.id not in self.bound and "*" not in self.bound:
            self._python2(node)
        self._trap(node.id, node)

    def _trap(self, name: str, node: ast.AST) -> None:
        for names, advice in _TRAPS.items():
            if name in names.split():
                self._note(TRAPS, name, advice, node)

    def visit_Constant(self, node: ast.Constant) -> None:
        if isinstance(node.value, str) and _ABSOLUTE.fullmatch(node.value) and not node.value.startswith("/tmp/"):
            text = re.split(r"[%{]", node.value)[0]
            is_file = text != node.value or os.path.splitext(text)[1]
            folder = re.sub(r"[\\/][^\\/]*$", "", text) if is_file else text.rstrip("/\\")
            if not os.path.exists(folder):
                self._note(PATHS, folder, f"Add --map-path {folder}=FOLDER.", node)

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        methods = {item.name for item in node.body if isinstance(item, ast.FunctionDef)}
        is_scalar = any("Scalar" in ast.unparse(base) for base in node.bases)  # we read such C expressions
        if {"c_code", "make_node"} <= methods and not methods & {"perform", "make_thunk"} and not is_scalar:
            self._note(CUDA, node.name, "This Op has only C or CUDA code. Give it a perform method.", node)
        self.generic_visit(node)


def _bound_names(tree: ast.Module) -> set[str]:
    names = set(vars(builtins))
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, (ast.alias, ast.FunctionDef, ast.ClassDef, ast.arg)):
            names.add(getattr(node, "asname", None) or getattr(node, "name", None) or getattr(node, "arg", ""))
    return names


def _acts(statement: ast.stmt) -> bool:
    """Whether a line at the top of a file does work, as a program's would."""
    if isinstance(statement, ast.If):
        return "__main__" in ast.unparse(statement.test)
    calls = isinstance(statement, (ast.Expr, ast.Assign)) and re.search(_WORK, ast.unparse(statement)[:200])
    return bool(calls) or isinstance(statement, (ast.For, ast.While))


@cache
def _restored() -> set[str]:
    rows = [row for row in restorations.TABLE if not isinstance(row, restorations.Behaviour)]
    words = [(row.module, word) for row in rows for word in getattr(row, "names", "").split() or [""]]
    return {f"{module}.{word.partition('=')[0]}".rstrip(".") for module, word in words}


@cache
def _is_installed(top: str) -> bool:
    if top in sys.stdlib_module_names or top in _restored() or top == "__main__":
        return True
    spec = find_spec(top)
    is_bare = spec is not None and spec.origin is None and top not in ("mpl_toolkits", "google")
    return spec is not None and not is_bare  # a bare folder of that name is no package


@cache
def _lacking(path: str) -> tuple[str, str] | None:
    """The first part of a dotted name that does not exist, and why."""
    top, *parts = path.split(".")
    parts = our_path(".".join(parts)).split(".") if top == "theano" and parts else parts
    found: object = import_module("tensorfuse" if top == "theano" else top)
    for depth, part in enumerate(parts, 1):
        name = ".".join([top, *parts[:depth]])
        if name in _restored() and name != "scipy.misc" or name == "theano.theano" or not hasattr(found, "__spec__"):
            return None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                found = _member(found, part)
        except (AttributeError, ImportError) as error:
            if top == "scipy" and (depth == 1 and hasattr(import_module("numpy"), part) or part == "misc"):
                return None
            if "left out" in str(error):
                return name, str(error).partition("tensorfuse. ")[2]
            return name, f"{'tensorfuse' if top == 'theano' else f'The installed {top}'} does not have it."
    return None


def _member(module: object, name: str) -> object:
    try:
        return getattr(module, name)
    except AttributeError as error:
        try:
            return import_module(f"{getattr(module, '__name__', '')}.{name}")
        except ImportError:
            raise error from None
