"""Rewrite the expressions whose meaning has changed into calls of ``runtime``, which they know as ``__py2__``."""

from __future__ import annotations

import ast
from typing import Any, TypeVar

from tensorfuse.legacy.py2.runtime import METHODS

_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}
_ORDERINGS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_Tree = TypeVar("_Tree", bound=ast.mod)
#: In a function that has an ``exec``: the dictionary of its local variables.
_LOCALS = "__py2_locals__"


def futures(module: ast.Module) -> set[str]:
    imports = [node for node in module.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    return {name.name for node in imports for name in node.names}


def _helper(name: str) -> ast.expr:
    return ast.Attribute(ast.Name("__py2__", ast.Load()), name, ast.Load())


def _call(name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(_helper(name), list(args), [])


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _own_nodes(function: ast.FunctionDef) -> list[ast.AST]:
    """All of a function's body but the insides of the functions and classes in it."""
    nodes: list[ast.AST] = list(function.body)
    for node in nodes:
        if not isinstance(node, (ast.FunctionDef, ast.Lambda, ast.ClassDef)):
            nodes.extend(ast.iter_child_nodes(node))
    return nodes


def _is_bare_exec(node: ast.AST) -> bool:
    match node:
        case ast.Expr(ast.Call(ast.Name("exec"), [_], [])):
            return True
    return False


class _LocalExec(ast.NodeTransformer):
    """``exec`` with no namespace assigned its function's variables, and made new ones."""

    def __init__(self, function: ast.FunctionDef) -> None:
        nodes = _own_nodes(function)
        assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        assigned |= {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        self.variables = assigned - {name for node in nodes if isinstance(node, ast.Global) for name in node.names}

    def _template(self, source: str, like: ast.AST) -> list[Any]:
        statements = ast.parse(source).body
        for node in (node for statement in statements for node in ast.walk(statement)):
            ast.copy_location(node, like)
        return statements

    def visit(self, node: ast.AST) -> Any:
        return node if isinstance(node, (ast.FunctionDef, ast.Lambda, ast.ClassDef)) else super().visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.variables or node.id == "__py2__" or not isinstance(node.ctx, ast.Load):
            return node
        return self._template(f"{_LOCALS}[{node.id!r}] if {node.id!r} in {_LOCALS} else {node.id}", node)[0].value

    def visit_Expr(self, node: Any) -> Any:
        if not _is_bare_exec(node):
            return self.generic_visit(node)
        lines = [f"{_LOCALS} = __py2__.local_variables()", f"exec(None, globals(), {_LOCALS})"]
        lines += [f"if {name!r} in {_LOCALS}: {name} = {_LOCALS}[{name!r}]" for name in sorted(self.variables)]
        statements = self._template("\n".join(lines), node)
        statements[1].value.args[0] = self.visit(node.value.args[0])
        return statements


class _Meaning(ast.NodeTransformer):
    def __init__(self, features: frozenset[str]) -> None:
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
        elif len(node.ops) == 1 and type(node.ops[0]) in _ORDERINGS:
            return _call(_ORDERINGS[type(node.ops[0])], node.left, node.comparators[0])
        elif len(node.ops) == 1 and isinstance(node.ops[0], (ast.Eq, ast.NotEq)):
            if _is_text(node.comparators[0]):
                node.left = _call("as_text", node.left)
            elif _is_text(node.left):
                node.comparators = [_call("as_text", node.comparators[0])]
        return node

    def visit_For(self, node: ast.For | ast.comprehension) -> Any:
        self.generic_visit(node)
        node.iter = ast.copy_location(_call("lines", node.iter), node.iter)
        return node

    visit_comprehension = visit_For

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
        start, nodes = int(ast.get_docstring(node) is not None), _own_nodes(node)
        if any(map(_is_bare_exec, nodes)):
            body = _LocalExec(node).visit(ast.Module(node.body[start:], [])).body
            node.body[start:] = [ast.Assign([ast.Name(_LOCALS, ast.Store())], ast.Dict([], [])), *body]
        if any(isinstance(part, ast.Yield) for part in nodes):  # StopIteration used to end a generator
            ending = ast.ExceptHandler(ast.Name("StopIteration", ast.Load()), None, [ast.Return(None)])
            node.body[start:] = [ast.Try(node.body[start:], [ending], [], [])]
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        if self.depth and node.names[0].name == "*":
            return ast.Expr(_call("import_all", ast.Constant("." * node.level + (node.module or ""))))
        return node


def rewrite(tree: _Tree, features: frozenset[str]) -> _Tree:
    return ast.fix_missing_locations(_Meaning(features).visit(tree))
