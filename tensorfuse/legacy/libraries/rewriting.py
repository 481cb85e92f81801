"""Compile old code, with the expressions that NumPy now refuses rewritten into calls of ``old_numpy``."""

from __future__ import annotations

import ast
import warnings
from types import CodeType

from tensorfuse.legacy.libraries.old_numpy import KEYWORDS, METHODS, OF_NUMBERS, SIZES, STACKS
from tensorfuse.legacy.libraries.restorations import renames
from tensorfuse.legacy.process import state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeVar

    Tree = TypeVar("Tree", bound=ast.mod)


def _helper(name: str, like: ast.AST, *args: ast.expr, keywords: list[ast.keyword] | None = None) -> ast.expr:
    function = ast.Attribute(ast.Name("__old_numpy__", ast.Load()), name, ast.Load())
    return ast.copy_location(ast.Call(function, list(args), keywords or []), like)


def _is_plain(key: ast.expr | None) -> bool:
    """Whether an index is seen to hold no float and to be no list."""
    if isinstance(key, (ast.Tuple, ast.Slice, ast.UnaryOp)):
        return all(_is_plain(part) for part in ast.iter_child_nodes(key) if isinstance(part, ast.expr))
    return isinstance(key, ast.Constant) and not isinstance(key.value, float)


def _tested(test: ast.expr) -> ast.expr:
    if isinstance(test, ast.BoolOp):
        test.values = list(map(_tested, test.values))
    elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test.operand = _tested(test.operand)
    return _helper("truth", test, test) if isinstance(test, (ast.Name, ast.Attribute)) else test


class _Rewriter(ast.NodeTransformer):
    def generic_visit(self, node: Any) -> Any:
        kept = {name: getattr(node, name) for name in ("annotation", "returns") if hasattr(node, name)}
        vars(node).update(dict.fromkeys(kept))  # an annotation may be kept as text
        super().generic_visit(node)
        vars(node).update(kept)
        if isinstance(node, (ast.If, ast.IfExp, ast.While, ast.Assert)):
            self._condition(node.test)
            node.test = _tested(node.test)
        elif isinstance(node, ast.BoolOp) or isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            for part in ast.iter_child_nodes(node):
                self._condition(part)
        return node

    def _condition(self, test: ast.AST) -> None:
        if isinstance(test, ast.Compare) and len(test.ops) == 1 and isinstance(test.ops[0], (ast.Eq, ast.NotEq)):
            sides = [test.left, test.comparators[0]]
            for i, (x, other) in enumerate([sides, sides[::-1]]):
                literal = isinstance(other, ast.Constant) and isinstance(other.value, (str, type(None)))
                if literal or isinstance(other, ast.List) and not other.elts:
                    sides[i] = _helper("compared", x, x, other)
            test.left, test.comparators[0] = sides

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return node if _is_plain(node.slice) else _helper("item", node, node.value, node.slice)
        is_key = isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str)
        if isinstance(node.ctx, ast.Store) and not is_key:
            node.value = _helper("target", node.value, node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        for keyword in node.keywords:
            if keyword.arg == "dtype" and not isinstance(keyword.value, (ast.Constant, ast.Attribute)):
                keyword.value = _helper("fields", keyword.value, keyword.value)
        if name in SIZES or name in STACKS:
            return _helper("call", node, node.func, *node.args, keywords=node.keywords)
        if name in OF_NUMBERS:
            node.func = _helper("taking_numbers", node.func, node.func)
        elif name in METHODS and isinstance(node.func, ast.Attribute):
            node.func = _helper("method", node.func, node.func.value, ast.Constant(name))
        elif name in KEYWORDS and {keyword.arg for keyword in node.keywords} & {None, *renames(KEYWORDS[name].names)}:
            node.func = _helper("with_old_keywords", node.func, node.func, ast.Constant(name))
        elif name == "dtype" and node.args and not isinstance(node.args[0], ast.Starred):
            node.args[0] = _helper("fields", node.args[0], node.args[0])
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        if node.module not in ("numpy", "numpy.matlib", "scipy") or node.names[0].name != "*":
            return [node]
        namespace = ast.Call(ast.Name("globals", ast.Load()), [], [])
        return [node, ast.copy_location(ast.Expr(_helper("keep_builtins", node, namespace)), node)]

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Mod) and not isinstance(node.right, ast.Constant):
            return _helper("percent", node, node.left, node.right)
        return node


def rewrite(module: Tree) -> Tree:
    if not state.restore:
        return module
    imports = [node for node in ast.walk(module) if isinstance(node, (ast.Import, ast.ImportFrom))]
    names = [getattr(node, "module", None) or name.name for node in imports for name in node.names]
    if any(name.partition(".")[0] == "numba" for name in names):  # it compiles from bytecode, and knows no such calls
        return module
    return ast.fix_missing_locations(_Rewriter().visit(module))


def compiled(tree: ast.mod, path: str, mode: str = "exec") -> CodeType:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)  # about a style that was usual, in files that nobody will edit
        return compile(rewrite(tree), path, mode, dont_inherit=True)  # type: ignore[call-overload]
