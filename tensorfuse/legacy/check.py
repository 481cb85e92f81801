"""What would stop an old project, found by reading its files. None of them is run or imported; what they import is."""

from __future__ import annotations

import ast
import builtins
import os
import re
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tensorfuse.legacy import resolving
from tensorfuse.legacy.hooks import notebooks
from tensorfuse.legacy.hooks.loading import is_notebook
from tensorfuse.legacy.hooks.tracebacks import PY2_NAMES
from tensorfuse.legacy.libraries import dropped, packages
from tensorfuse.legacy.py2.library import RENAMED
from tensorfuse.legacy.py2.syntax import parse

PYTHON2, UNREADABLE, MISSING, LACKING = "Python 2", "Files that do not parse", "Missing packages", "Missing names"
CUDA, PATHS, TRAPS = "CUDA or C code", "Absolute paths that do not exist", "Traps"
_SKIPPED = ("site-packages", "node_modules", "__pycache__", "build")
_OLD_MODULES = {*RENAMED, "urllib2"}
_ABSOLUTE = re.compile(r"(/[\w.~-]+/[\w.~-][^\s*?<>|]*|[A-Za-z]:[\\/][^*?<>|\n]+)")
_PYTHON2_ADVICE = ("Its syntax, names or modules", "Add --py2.")
_WORK = r"(main|train|fit|launch|parse_args)\w*\("
_TRAPS = {
    "urlretrieve urlopen wget curl": "It downloads, perhaps from a dead address. Put the file where it looks first.",
    "set_trace": "It stops in a debugger.",
    "raw_input": "It waits for the keyboard.",
}


class Finding(NamedTuple):
    kind: str
    subject: str
    advice: str
    place: str


class _Use(NamedTuple):
    """A dotted name from outside the project."""

    path: str
    place: str
    is_import: bool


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
    uses: list[_Use] = []
    for path in paths:
        file = _File(path, path.relative_to(folder).as_posix(), own)
        uses += file.uses
        result.files += 1
        result.packages.update(name.partition(".")[0] for name in file.imported.values())
        result.findings += file.findings
        if file.is_script:
            words = ("train", "main", "run", "experiment", "example", "demo")
            score = sum(len(words) - i for i, word in enumerate(words) if word in path.stem.lower())
            result.scripts[file.name] = 4 * score + 3 * file.uses_theano - file.name.count("/")
    result.findings += _unresolved(uses, _pins(folder))
    for path in folder.glob("requirements*.txt"):
        if re.search(rb"(?im)^(theano|numpy ?==)", path.read_bytes()):
            advice = "It asks for the real Theano, or an old NumPy. Install only the packages that are missing."
            result.findings.append(Finding(TRAPS, path.name, advice, path.name))
    return result


def _pins(folder: Path) -> dict[str, str]:
    """The versions that the project asks for."""
    text = "\n".join(path.read_text("utf-8-sig", "replace") for path in sorted(folder.glob("requirements*.txt")))
    return {name.lower(): version for name, version in re.findall(r"(?m)^([\w.-]+) *== *([\w.]+)", text)}


def _unresolved(uses: list[_Use], pins: dict[str, str]) -> Iterator[Finding]:
    too_new = {top: dropped.too_new(top) for top in {use.path.partition(".")[0] for use in uses}}
    lacks = resolving.in_child([use.path for use in uses if not too_new[use.path.partition(".")[0]]])
    for path, place, is_import in uses:
        top = path.partition(".")[0]
        if too_new[top] and is_import:
            yield Finding(MISSING, top, str(too_new[top]), place)
        if path not in lacks:
            continue
        name, error = lacks[path]
        if name == top and not error:
            if is_import:
                yield Finding(MISSING, top, packages.remedy(top), place)
        elif error == resolving.IN_PYTHON2:
            yield Finding(PYTHON2, *_PYTHON2_ADVICE, place)
        elif top == "theano":
            advice = error.partition("left out of tensorfuse. ")[2] or "tensorfuse does not have it."
            yield Finding(CUDA if "CUDA" in advice else LACKING, name, advice, place)
        elif top in sys.stdlib_module_names:
            if is_import:  # other names may be another system's, behind a test for it
                yield Finding(LACKING, name, "This version of Python does not have it. Edit the line.", place)
        elif "GPU" in error:
            yield Finding(TRAPS, name, "It imports only with THEANO_FLAGS=device=gpu, which needs no GPU.", place)
        elif error:
            yield Finding(LACKING, name, f"Importing it fails: {error}", place)
        elif top not in dropped.OLDEST and (pin := pins.get(wanted := packages.distribution(top).lower())):
            yield Finding(
                LACKING, name, f"Get the version that the project asks for: pip install {wanted}=={pin}", place
            )
        else:
            yield Finding(LACKING, name, dropped.advice(name), place)


def _python_files(root: Path) -> Iterator[Path]:
    for folder, children, names in os.walk(root):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in children
        children[:] = [] if is_environment else [n for n in children if n[0] != "." and n not in _SKIPPED]
        yield from (Path(folder, name) for name in names if name.endswith((".py", ".ipynb")) and name[0] != ".")


class _File(ast.NodeVisitor):
    def __init__(self, path: Path, name: str, own: set[str]) -> None:
        self.name, self.own = name, own
        self.findings: list[Finding] = []
        #: What each imported name stands for.
        self.imported: dict[str, str] = {}
        self.is_script = self.uses_theano = False
        self.uses: list[_Use] = []
        self.guards = 0
        #: What is being read: the file, or one of its cells.
        self.part = name
        trees = {}
        for part, source in self._parts(path).items():
            self.part = part
            if (tree := self._parsed(source)) is not None:
                trees[part] = tree
        self.bound = {name for tree in trees.values() for name in _bound_names(tree)}
        for part, tree in trees.items():
            self.part = part
            self.visit(tree)
        acts = is_notebook(name) or any(_acts(line) for tree in trees.values() for line in tree.body)
        self.is_script = bool(trees) and acts and path.name not in ("setup.py", "__init__.py")

    def _parts(self, path: Path) -> dict[str, str | bytes]:
        if is_notebook(self.name) and not notebooks.can_read():
            self._note(MISSING, "nbformat", notebooks.REMEDY, 1)
            return {}
        try:
            if not is_notebook(self.name):
                return {self.name: path.read_bytes()}
            book = notebooks.read(path)
        except (ValueError, OSError) as error:
            self._note(UNREADABLE, self.name, str(error), 1)
            return {}
        if book.is_python2:
            self._python2(1)
        return {f"{self.name}, cell {number}": notebooks.as_python(cell) for number, cell in book.cells.items()}

    def _parsed(self, source: str | bytes) -> ast.Module | None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse(source)
        except (SyntaxError, ValueError) as error:
            line = getattr(error, "lineno", None) or 1
        try:
            tree = parse(source, self.part)
        except (SyntaxError, ValueError) as error:
            self._note(UNREADABLE, self.name, str(getattr(error, "msg", error)), getattr(error, "lineno", None) or 1)
            return None
        except ImportError:
            self._note(MISSING, "fissix", "Python 2's files cannot be read or run without it: pip install fissix", 1)
            tree = None
        self._python2(line)
        return tree

    def _place(self, where: ast.AST | int) -> str:
        return f"{self.part}:{getattr(where, 'lineno', where)}"

    def _note(self, kind: str, subject: str, advice: str, where: ast.AST | int) -> None:
        self.findings.append(Finding(kind, subject, advice, self._place(where)))

    def _python2(self, where: ast.AST | int) -> None:
        if not self.guards and not any(finding.kind == PYTHON2 for finding in self.findings):
            self._note(PYTHON2, *_PYTHON2_ADVICE, where)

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
        elif top != "__main__":
            self.uses.append(_Use(path, self._place(node), is_import))

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if node.attr in ("iteritems", "itervalues", "iterkeys", "has_key", "maxint", "izip", "imap"):
            if "six" not in self.imported:
                self._python2(node)
        if node.attr == "ix" and any(path.startswith("pandas") for path in self.imported.values()):
            self._note(LACKING, "pandas.DataFrame.ix", "pandas dropped it in 1.0. Write loc or iloc.", node)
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

    def visit_BinOp(self, node: ast.BinOp) -> None:
        if isinstance(node.op, ast.Add) and isinstance(node.left, ast.Constant) and isinstance(node.left.value, str):
            node.left.value += "{}"  # the start of a name, as a format's would be
        self.generic_visit(node)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> None:
        text = "".join(str(part.value) if isinstance(part, ast.Constant) else "{}" for part in node.values)
        self.visit(ast.copy_location(ast.Constant(text), node))
        for part in node.values:
            self.generic_visit(part)

    def visit_Constant(self, node: ast.Constant) -> None:
        if isinstance(node.value, str) and node.value.startswith(("wget ", "curl ")):
            self._trap(node.value[:4], node)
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
