"""Rewrite the expressions whose meaning has changed into calls of ``runtime``, which they know as ``__py2__``."""

from __future__ import annotations

import ast
from typing import Any

from tensorfuse.legacy.py2.runtime import METHODS

_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}


def futures(module: ast.Module) -> set[str]:
    imports = [node for node in module.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    return {name.name for node in imports for name in node.names}


def _helper(name: str) -> ast.expr:
    return ast.Attribute(ast.Name("__py2__", ast.Load()), name, ast.Load())


def _call(name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(_helper(name), list(args), [])


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _yields(function: ast.FunctionDef) -> bool:
    nodes: list[ast.AST] = list(function.body)
    for node in nodes:
        if not isinstance(node, (ast.FunctionDef, ast.Lambda, ast.ClassDef)):
            nodes.extend(ast.iter_child_nodes(node))
    return any(isinstance(node, ast.Yield) for node in nodes)


class _Meaning(ast.NodeTransformer):
    def __init__(self, features: set[str]) -> None:
        self.features = features
        self.depth = 0

    def visit(self, node: ast.AST) -> Any:
        result = super().visit(node)
        for new in result if isinstance(result, list) else [result]:
            if not hasattr(new, "lineno") and hasattr(node, "lineno"):
                ast.copy_location(new, node)
        return result

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        literal = isinstance(node.left, ast.Constant) or isinstance(node.right, ast.Constant)
        if isinstance(node.op, ast.Div):
            return _call("truediv" if "division" in self.features else "div", node.left, node.right)
        if isinstance(node.op, ast.Mod) and _is_text(node.left):
            node.right = _call("shown", node.right)
        elif type(node.op) in _ARITHMETIC and not literal:
            return _call(_ARITHMETIC[type(node.op)], node.left, node.right)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Div) or "division" in self.features:
            return node
        # The target's parts are evaluated once, and the temporaries are then dropped.
        target: Any = node.target
        steps: list[ast.stmt] = []
        for field in {ast.Attribute: ["value"], ast.Subscript: ["value", "slice"]}.get(type(target), []):
            steps.append(ast.Assign([ast.Name(f"__py2_{field}__", ast.Store())], getattr(target, field)))
            setattr(target, field, ast.Name(f"__py2_{field}__", ast.Load()))
        temporaries: list[ast.expr] = [ast.Name(f"__py2_{f}__", ast.Del()) for f in ("value", "slice")[: len(steps)]]
        read = type(target)(**{**dict(ast.iter_fields(target)), "ctx": ast.Load()})
        steps.append(ast.Assign([target], _call("idiv", read, node.value)))
        return [*steps, ast.Delete(temporaries)] if temporaries else steps

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and node.attr in ("iteritems", "itervalues", "iterkeys", "has_key"):
            return _call("method", node.value, ast.Constant(node.attr))
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        function = node.func
        if isinstance(function, ast.Attribute) and function.attr in METHODS:
            node.func = _call("method", function.value, ast.Constant(function.attr))
        elif isinstance(function, ast.Attribute) and function.attr == "format" and _is_text(function.value):
            node.func = _call("formatter", function.value)
        elif isinstance(function, ast.Name) and function.id == "str" and len(node.args) == 1:
            if not isinstance(node.args[0], ast.Starred):
                node.args = [_call("shown_alone", node.args[0])]
        return node

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        if isinstance(node.ops[0], (ast.In, ast.NotIn)) and _is_text(node.comparators[0]):
            node.left = _call("as_text", node.left)
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        self.generic_visit(node)
        assigned = [target for line in node.body if isinstance(line, ast.Assign) for target in line.targets]
        if any(getattr(target, "id", None) == "__slots__" for target in assigned):
            members = ast.Call(ast.Name("locals", ast.Load()), [], [])
            node.body.append(ast.Assign([ast.Name("__slots__", ast.Store())], _call("slots", members)))
        for line in node.body:
            if isinstance(line, (ast.ClassDef, ast.FunctionDef)) and line.name == "__metaclass__":
                node.body[node.body.index(line)] = ast.Pass()
                node.keywords = [ast.keyword("metaclass", ast.Name(line.name, ast.Load()))]
                return [line, node]
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        self.depth += 1
        self.generic_visit(node)
        self.depth -= 1
        if _yields(node):  # StopIteration used to end a generator
            start = int(ast.get_docstring(node) is not None)
            ending = ast.ExceptHandler(ast.Name("StopIteration", ast.Load()), None, [ast.Return(None)])
            node.body[start:] = [ast.Try(node.body[start:], [ending], [], [])]
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        if self.depth and node.names[0].name == "*":
            return ast.Expr(_call("import_all", ast.Constant("." * node.level + (node.module or ""))))
        return node


def rewrite(module: ast.Module) -> ast.Module:
    return ast.fix_missing_locations(_Meaning(futures(module)).visit(module))
