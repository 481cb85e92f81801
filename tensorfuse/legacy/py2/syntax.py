"""Python 2's syntax, converted by fissix into a Python 3 tree that keeps the file's own line numbers."""

from __future__ import annotations

import ast
import functools
import io
import os
import re
import tempfile
import tokenize
import warnings
from typing import Any

from tensorfuse.legacy.py2.text import as_bytes, has_raw_bytes

# Only those that change syntax. Names and methods keep their old meaning at run time, where their types are known.
_FIXERS = "except exec metaclass ne numliterals paren print raise repr throw tuple_params unicode urllib"
_BYTE = r"\N{byte}"  # it stands in for an escape that the fixers would double


@functools.cache
def _tool() -> Any:
    try:
        import fissix.refactor
    except OSError:  # it makes a folder for its cache as it is imported
        from unittest import mock

        with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, XDG_CACHE_HOME=folder, HOME=folder):
            import fissix.refactor  # noqa: F401
    from fissix.refactor import RefactoringTool

    return RefactoringTool([f"fissix.fixes.fix_{name}" for name in _FIXERS.split()])


def _decode(source: str | bytes) -> str:
    if isinstance(source, str) and not has_raw_bytes(source):
        return source
    data = bytes(as_bytes(source))
    try:
        return data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0])
    except (SyntaxError, UnicodeDecodeError):
        return data.decode("latin1")


def _read(text: str, path: str, inherited: frozenset[str]) -> Any:
    driver = _tool().driver
    from fissix import pygram
    from fissix.pgen2.parse import ParseError
    from fissix.pgen2.tokenize import TokenError
    from fissix.refactor import _detect_future_features

    features = inherited | _detect_future_features(text)
    new_print = "print_function" in features
    driver.grammar = pygram.python_grammar_no_print_statement if new_print else pygram.python_grammar
    try:
        tree = driver.parse_string(text)
    except (ParseError, TokenError) as error:
        line, column = error.context[1] if isinstance(error, ParseError) else error.args[1]
        shown = "".join(text.split("\n")[line - 1 : line])
        raise SyntaxError("invalid syntax in Python 2 and in Python 3", (path, line, column + 1, shown)) from None
    except IndentationError as error:
        error.filename = path
        raise
    tree.future_features = features
    return tree


def _mend_tokens(tree: Any) -> None:
    from fissix.pgen2 import token

    for leaf in tree.leaves():
        # In Python 2 a tab reaches the next multiple of 8. Those inside strings stay.
        leaf.prefix = leaf.prefix.expandtabs()
        if leaf.type == token.INDENT:
            leaf.value = leaf.value.expandtabs()
        elif leaf.type == token.NAME and leaf.value in ("async", "await"):
            leaf.value += "_"
        elif leaf.type == token.NUMBER:
            leaf.value = leaf.value.rstrip("lL")  # the fixer mends only one of the two faults of 010L
        elif leaf.type == token.STRING and leaf.value[0] in "'\"":
            leaf.value = re.sub(r"\\\\|\\(?=N(?!\{))", r"\\\\", leaf.value)  # as in 'C:\New'
            if "unicode_literals" not in tree.future_features:  # a byte above 127: see text.py
                leaf.value = re.sub(r"(\\\\)|\\x([89a-fA-F]\w)", lambda m: m[1] or _BYTE + m[2], leaf.value)


def _old_lines(tree: Any) -> list[int]:
    """For each line of the converted text, counted from 1, the line of the file that it came from."""
    known: dict[int, int] = {}
    line = 1
    for leaf in tree.leaves():
        line += leaf.prefix.count("\n")
        if leaf.lineno and leaf.value.strip():
            for extra in range(leaf.value.count("\n") + 1):
                known.setdefault(line + extra, leaf.lineno + extra)
        line += leaf.value.count("\n")
    lines = [1]
    for number in range(1, line + 2):
        lines.append(known.get(number, lines[-1]))
    return lines


def parse(source: str | bytes, path: str, inherited: frozenset[str] = frozenset()) -> ast.Module:
    """``inherited`` is what earlier cells, or the caller of ``exec``, imported from ``__future__``."""
    text = re.sub(r"\r\n?", "\n", _decode(source)) + "\n"
    tree = _read(text, path, inherited)
    _mend_tokens(tree)
    _tool().refactor_tree(tree, path)
    lines, before, after = _old_lines(tree), text.split("\n"), str(tree).replace(_BYTE, r"\udc").split("\n")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # escapes such as '\d' were unremarkable
            module = ast.parse("\n".join(after), f"<{path}>")
    except SyntaxError as error:
        line = lines[min(error.lineno or 1, len(lines) - 1)]
        raise type(error)(error.msg, (path, line, None, before[line - 1])) from None
    node: Any
    for node in ast.walk(module):
        if hasattr(node, "lineno"):
            first, last = node.lineno, node.end_lineno
            node.lineno, node.end_lineno = lines[first], max(lines[first], lines[last])
            unchanged = before[node.lineno - 1] == after[first - 1] and before[node.end_lineno - 1] == after[last - 1]
            if not unchanged or node.end_lineno - node.lineno != last - first:
                node.col_offset = node.end_col_offset = -1  # a traceback would underline the wrong part
    return module
