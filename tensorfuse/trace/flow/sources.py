"""From a function's code to its syntax tree, and from the rewritten tree to code again."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType

from tensorfuse.trace.flow import syntax
from tensorfuse.trace.flow.trees import FLOW, Function, has_control_flow

#: These differ with what else the module holds.
_UNSTEADY = ("PUSH_NULL", "NOP", "EXTENDED_ARG", "PRECALL", "NOT_TAKEN")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


@lru_cache(4096)
def converted(code: CodeType, filename: str) -> CodeType:
    """The same code if it has no control flow or no source. Else it has one more free variable, ``FLOW``."""
    linecache.checkcache(filename)
    for node, owner in _definitions("".join(linecache.getlines(filename))).get(code.co_firstlineno, ()):
        if getattr(node, "name", "<lambda>") == code.co_name and has_control_flow(node):
            try:
                # A file may have been edited since it was imported. pytest changes only the asserts.
                if _is_pytests(code) or _meaning(_compiled(node, owner, code)) == _meaning(code):
                    return _compiled(syntax.rewritten(copy.deepcopy(node)), owner, code)
            except (SyntaxError, RecursionError):
                continue
    return code


@lru_cache(64)
def _definitions(text: str) -> dict[int, list[tuple[Function, str]]]:
    """By their first lines, each with the name of the class that it is in."""
    found: dict[int, list[tuple[Function, str]]] = {}

    def visit(node: ast.AST, owner: str) -> None:
        if isinstance(node, (ast.FunctionDef, ast.Lambda)):
            first = min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))
            found.setdefault(first, []).append((node, owner))
        for child in ast.iter_child_nodes(node):
            visit(child, node.name if isinstance(node, ast.ClassDef) else owner)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they were shown when it was imported
            visit(ast.parse(text), "")
    except (SyntaxError, ValueError, RecursionError):
        return {}
    return found


def _compiled(node: Function, owner: str, like: CodeType) -> CodeType:
    """Inside a function that has its free variables, and a class in which private names are spelt as in its own."""
    outer = ast.parse("def outer():\n class Owner: pass")
    function = outer.body[0]
    assert isinstance(function, ast.FunctionDef) and isinstance(holder := function.body[0], ast.ClassDef)
    function.args.args = [ast.arg(name) for name in dict.fromkeys([*like.co_freevars, FLOW])]
    holder.name = f"________{owner}"
    node = copy.copy(node)
    node.args = copy.copy(node.args)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    if isinstance(node, ast.FunctionDef):
        node.decorator_list = []
    holder.body = [node if isinstance(node, ast.FunctionDef) else ast.Expr(node)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        flags = like.co_flags & __future__.annotations.compiler_flag
        module = compile(ast.fix_missing_locations(outer), like.co_filename, "exec", flags, dont_inherit=True)
    (function_code,) = _inner(module)
    (class_code,) = _inner(function_code)
    return next(code for code in _codes(class_code) if code.co_name == like.co_name)


def _inner(code: CodeType) -> list[CodeType]:
    return [x for x in code.co_consts if isinstance(x, CodeType)]


def _codes(code: CodeType) -> Iterator[CodeType]:
    for inner in _inner(code):
        yield inner
        yield from _codes(inner)


def _is_pytests(code: CodeType) -> bool:
    return any("@pytest_ar" in x.co_names for x in (code, *_codes(code)))


def _meaning(code: CodeType) -> list[object]:
    found: list[object] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for op in dis.get_instructions(code):
        if isinstance(op.argval, CodeType):
            found.append(_meaning(op.argval))
        elif op.opname not in _UNSTEADY:
            value = (
                "" if op.opcode in _JUMPS or "<locals>" in str(op.argval) else op.argval
            )  # that is a function's name
            found.append(
                (op.opname.replace("METHOD", "ATTR").replace("CALL_ATTR", "CALL_FUNCTION"), type(value), value)
            )
    return found
