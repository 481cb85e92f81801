"""Questions about syntax trees. The names that we add start with @, so they can be none of the user's."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeGuard

Function = ast.FunctionDef | ast.Lambda
#: The module ``statements``; why the statements that follow are skipped, if they are; and the function's result.
FLOW, EXIT, RESULT = "@flow", "@exit", "@result"
GOING, CONTINUED, BROKEN, RETURNED = range(4)
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
LOOPS = (ast.For, ast.While)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
#: Types whose calls must give a traced value. The names themselves must stay the real types.
_CONVERSIONS = ("bool", "int", "float", "complex", "ndarray")
_FLOWS = (
    *LOOPS,
    ast.If,
    ast.IfExp,
    ast.BoolOp,
    ast.Not,
    ast.Assert,
    ast.Compare,
    ast.comprehension,
    ast.Try,
    ast.Match,
)


def own(nodes: Iterable[ast.AST], stop: tuple[type, ...] = SCOPES) -> Iterator[ast.AST]:
    """These nodes and all below them, but for the insides of those in ``stop``."""
    stack = list(nodes)
    while stack:
        yield (node := stack.pop())
        if not isinstance(node, stop):
            stack += ast.iter_child_nodes(node)


def has(nodes: Iterable[ast.AST], kinds: type | tuple[type, ...], stop: tuple[type, ...] = SCOPES) -> bool:
    return any(isinstance(node, kinds) for node in own(nodes, stop))


def called(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def is_conversion(node: ast.AST) -> bool:
    return called(node) in _CONVERSIONS or isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "ndarray"


def is_lookup(node: ast.AST) -> bool:
    """A read or a write of what may be a list, at what may be a traced index."""
    if not isinstance(node, ast.Subscript) or isinstance(node.ctx, ast.Del):
        return False
    return not isinstance(node.slice, (ast.Slice, ast.Tuple, ast.Constant, ast.Starred))


def ranges_in_key(node: ast.AST) -> list[ast.Call]:
    """As in ``x[range(n), labels]``."""
    entries = getattr(node.slice, "elts", [node.slice]) if isinstance(node, ast.Subscript) else []
    return [x for x in entries if called(x) == "range"]


def is_formatting(node: ast.AST) -> bool:
    """Whether it looks like ``text % values``."""
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, ast.Mod):
        return False
    return isinstance(getattr(node.left, "value", None), str) or isinstance(node.right, ast.Tuple)


def depth_of_list(node: ast.AST) -> int:
    """Of a new list: 1, and 1 more for each level of new lists in it. 0 for any other expression."""
    match node:
        case ast.List(items):
            return 1 + min(map(depth_of_list, items), default=0)
        case ast.ListComp(element):
            return 1 + depth_of_list(element)
        case ast.BinOp(left, ast.Mult() | ast.Add(), right):
            return min(depth_of_list(left) + depth_of_list(right), 1)
    return int(called(node) == "list")


def _calls(node: ast.AST, name: str) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and name in (called(node), getattr(node.func, "attr", None))


def is_deque(node: ast.AST) -> bool:
    return _calls(node, "deque")


def caught_by(node: ast.AST) -> list[ast.expr]:
    """The exceptions that a ``try`` or a ``with suppress(...)`` names. A bare handler has None."""
    if isinstance(node, ast.With):
        return [x for item in node.items if _calls(call := item.context_expr, "suppress") for x in call.args]
    return [handler.type or ast.Constant(None) for handler in getattr(node, "handlers", ())]


def makes_empty_lists(node: ast.AST) -> bool:
    """As ``[[] for _ in range(n)]`` and ``[[], []]`` do."""
    items = [node.elt] if isinstance(node, ast.ListComp) else node.elts if isinstance(node, ast.List) else []
    return bool(items) and all(isinstance(x, ast.List) and not x.elts for x in items)


def _is_rewritten(node: ast.AST) -> bool:
    if isinstance(node, (ast.Assign, ast.AnnAssign)):
        return depth_of_list(node.value or node) > 0
    return isinstance(node, _FLOWS) or any(
        test(node) for test in (is_conversion, is_lookup, is_formatting, ranges_in_key, caught_by)
    )


def has_control_flow(function: Function) -> bool:
    return any(map(_is_rewritten, ast.walk(function)))


def body_of(function: Function) -> Sequence[ast.AST]:
    return function.body if isinstance(function, ast.FunctionDef) else [function.body]


def can_rewrite(function: Function) -> bool:
    """Not a generator, nor one that looks at its own variables, nor one whose ``finally`` could undo an exit."""
    for node in own(body_of(function)):
        if isinstance(node, (ast.Yield, ast.YieldFrom, ast.Await)) or called(node) in ("locals", "eval", "exec"):
            return False
        if called(node) in ("vars", "dir") and not node.args:  # type: ignore[attr-defined]
            return False
        if has(getattr(node, "finalbody", ()), (ast.Return, ast.Break, ast.Continue)):
            return False
    return True


def stored(nodes: Iterable[ast.AST]) -> set[str]:
    """The variables of their own scope that they bind or delete."""
    names = set()
    for node in own(nodes, (*SCOPES, *COMPREHENSIONS)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, COMPREHENSIONS):
            names.update(x.target.id for x in own([node]) if isinstance(x, ast.NamedExpr))
        elif not isinstance(node, ast.arg):
            names.update(name for key in ("name", "rest") if isinstance(name := getattr(node, key, None), str))
    return names


def loaded(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that they may read, in inner scopes too."""
    names = set()
    for node in own(nodes, ()):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
    return names


def is_always_true(test: ast.expr) -> bool:
    return isinstance(test, ast.Constant) and bool(test.value)


def name(identifier: str) -> ast.Name:
    return ast.Name(identifier, ast.Load())


def assigned(identifier: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(identifier, ast.Store())], value)


def flow(function: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(name(FLOW), function, ast.Load()), list(args), [])
