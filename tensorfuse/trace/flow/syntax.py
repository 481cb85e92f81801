"""Rewrites a function's tree, so that each branch and loop is a call of ``statements`` with its bodies as functions."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable, Sequence
from itertools import count

from tensorfuse.trace.flow import trees
from tensorfuse.trace.flow.exits import without_exits
from tensorfuse.trace.flow.liveness import Liveness
from tensorfuse.trace.flow.trees import EXIT, LOOPS, RESULT, Function, assigned, called, flow, has, name, stored

_SOURCES = ("range", "xrange", "enumerate", "zip", "reversed", "ndindex", "ndenumerate", "tqdm", "trange")
_LOOKS = ("isinstance", "type", "hasattr", "getattr")
_GROWING = ("append", "extend", "insert", "pop", "remove", "appendleft", "popleft")
_ITEM = "@item"
_births = count()


def rewritten(function: Function) -> Function:
    if not trees.can_rewrite(function):
        return function
    if isinstance(function, ast.Lambda):
        function.body = _Expressions(function).visit(function.body)
        return function
    function.body = [_Simpler().visit(node) for node in function.body]
    exits = without_exits(function)
    outliner = _Outliner(function, exits, Liveness(function))
    function.body = outliner.declarations(function.body, top=True) + outliner.block(function.body)
    return function


def _parameters(names: Iterable[str] = ()) -> ast.arguments:
    return ast.arguments([], [ast.arg(x) for x in names], None, [], [], None, [])


def _later(value: ast.expr, *names: str) -> ast.Lambda:
    return ast.copy_location(ast.Lambda(_parameters(names), value), value)


def _names(names: Iterable[str]) -> ast.Constant:
    return ast.Constant(tuple(sorted(names)))  # type: ignore[arg-type]


def _comparison(node: ast.Compare) -> ast.expr:
    """``is`` and ``in`` give Python's own bools, and a traced bool is neither True nor False."""
    if isinstance(node.ops[0], (ast.In, ast.NotIn)):
        found = flow("contains", node.left, node.comparators[0])
        return found if isinstance(node.ops[0], ast.In) else flow("opposite", found)
    if not isinstance(node.ops[0], (ast.Is, ast.IsNot)):
        if isinstance(right := node.comparators[0], ast.Constant) and right.value is None:
            node.left = flow("sure", node.left)
        if isinstance(right, ast.Constant) or isinstance(node.left, ast.Constant):
            return node
        return flow("compared", ast.Constant(type(node.ops[0]).__name__), node.left, right)
    same = flow("identical", node.left, node.comparators[0])
    return same if isinstance(node.ops[0], ast.Is) else flow("opposite", same)


def _test_of(pattern: ast.pattern, subject: str) -> ast.expr | None:
    match pattern:
        case ast.MatchValue(value):
            return ast.Compare(name(subject), [ast.Eq()], [value])
        case ast.MatchSingleton(value):
            return ast.Compare(name(subject), [ast.Is()], [ast.Constant(value)])
        case ast.MatchAs(None, None):
            return ast.Constant(True)
        case ast.MatchOr(patterns):
            tests = [test for x in patterns if (test := _test_of(x, subject)) is not None]
            return ast.BoolOp(ast.Or(), tests) if len(tests) == len(patterns) else None
    return None


class _Simpler(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.stmt:
        return node if isinstance(node, (*trees.SCOPES, ast.expr)) else super().visit(node)  # type: ignore[return-value]

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        failure = ast.copy_location(ast.Assert(ast.Constant(False), node.msg), node)
        return ast.copy_location(ast.If(node.test, [ast.Pass()], [failure]) if __debug__ else ast.Pass(), node)

    def visit_Match(self, node: ast.Match) -> ast.stmt:
        """One on values alone is a chain of branches."""
        self.generic_visit(node)
        subject, rest = f"@subject{node.lineno}", list[ast.stmt]()
        for case in reversed(node.cases):
            if (test := _test_of(case.pattern, subject)) is None:
                return node
            test = test if case.guard is None else ast.BoolOp(ast.And(), [test, case.guard])
            rest = [ast.fix_missing_locations(ast.copy_location(ast.If(test, case.body, rest), case.pattern))]
        chain = ast.If(ast.Constant(True), [assigned(subject, node.subject), *rest], [])
        return ast.fix_missing_locations(ast.copy_location(chain, node))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:  # a nonlocal may have no annotation
        return ast.copy_location(ast.Pass() if node.value is None else ast.Assign([node.target], node.value), node)


class _Expressions(ast.NodeTransformer):
    def __init__(self, function: Function) -> None:
        self._first = next((x.arg for x in (*function.args.posonlyargs, *function.args.args)), None)

    def visit(self, node: ast.AST) -> ast.expr:
        if isinstance(node, (ast.FunctionDef, ast.Lambda)):
            return rewritten(node)  # type: ignore[return-value]
        if isinstance(node, trees.SCOPES):
            return node  # type: ignore[return-value]
        if isinstance(node, ast.expr) and has([node], ast.NamedExpr):  # which cannot move into a lambda
            return self.generic_visit(node)  # type: ignore[return-value]
        return ast.copy_location(super().visit(node), node)

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth counts."""
        if isinstance(node, ast.BoolOp) and not has([node], ast.NamedExpr):
            return self._joined(node, [ast.copy_location(flow("truth", self.test(x)), x) for x in node.values])
        return self.visit(node)

    def source(self, node: ast.expr) -> ast.expr:
        """What a loop goes over."""
        if not isinstance(node, ast.Call) or (called(node) or getattr(node.func, "attr", None)) not in _SOURCES:
            return self.visit(node)
        args = [self.visit(x) if called(node) in ("range", None) else self.source(x) for x in node.args]
        call = flow("source", self.visit(node.func), *args)
        call.keywords = [self.generic_visit(x) for x in node.keywords]  # type: ignore[misc]
        return ast.copy_location(call, node)

    def _joined(self, node: ast.BoolOp, values: Sequence[ast.expr]) -> ast.expr:
        *firsts, result = values
        for value in reversed(firsts):
            call = flow("both" if isinstance(node.op, ast.And) else "either", value, _later(result))
            result = ast.copy_location(call, node)
        return result

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._joined(node, list(map(self.visit, node.values)))

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return flow("choose", self.test(node.test), _later(self.visit(node.body)), _later(self.visit(node.orelse)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return flow("opposite", self.test(node.operand)) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) == 1:
            return _comparison(self.generic_visit(node))  # type: ignore[arg-type]
        left, middle = f"@left{len(node.ops)}", f"@middle{len(node.ops)}"
        rest = self.visit(ast.copy_location(ast.Compare(name(middle), node.ops[1:], node.comparators[1:]), node))
        both = ast.copy_location(
            flow("both", _comparison(ast.Compare(name(left), node.ops[:1], [name(middle)])), _later(rest)), node
        )
        return ast.Call(_later(both, left, middle), [self.visit(node.left), self.visit(node.comparators[0])], [])

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if called(node) == "super" and not node.args and self._first:  # a body's function has no first argument
            node.args = [name("__class__"), name(self._first)]
        elif trees.is_conversion(node):
            node.func = flow("conversion", node.func)
        elif (
            called(node) in ("sum", "min", "max", "sorted")
            and node.args
            and isinstance(first := node.args[0], ast.GeneratorExp)
        ):
            node.args[0] = ast.copy_location(ast.ListComp(first.elt, first.generators), first)
        elif called(node) in _LOOKS and node.args and not isinstance(node.args[0], ast.Starred):
            node.args[0] = flow("sure", node.args[0])
        elif getattr(node.func, "attr", None) == "index" and len(node.args) == 1 and not node.keywords:
            node = flow("position", node.func, node.args[0])
        elif called(node) in ("any", "all") and len(node.args) == 1 and not node.keywords:
            if isinstance(first := node.args[0], ast.GeneratorExp) and (parts := self._comprehension(first)):
                return flow("quantified", node.func, *parts)
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return flow("formatted", node.left, node.right) if trees.is_formatting(node) else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        for call in trees.ranges_in_key(node):
            call.func = ast.copy_location(flow("positions", call.func), call)
        if trees.is_lookup(node) and isinstance(node.ctx, ast.Load):
            return flow("item", node.value, node.slice)
        if trees.is_lookup(node):
            node.value = ast.copy_location(flow("written", node.value), node)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if len(node.generators) > 1 and not has([node], (ast.Lambda, ast.GeneratorExp), ()):
            inner = ast.copy_location(ast.ListComp(node.elt, node.generators[1:]), node)
            outer = ast.copy_location(ast.ListComp(inner, node.generators[:1]), node)
            if parts := self._comprehension(outer):
                return flow("collect", *parts, ast.Constant(True))
        return flow("collect", *parts) if (parts := self._comprehension(node)) else self.generic_visit(node)

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp) -> list[ast.expr] | None:
        """Its source, its element and its condition as functions, and whether they unpack an item."""
        clause, *others = node.generators
        is_flat = isinstance(clause.target, ast.Tuple) and all(isinstance(x, ast.Name) for x in clause.target.elts)
        names = [x.id for x in getattr(clause.target, "elts", [clause.target]) if isinstance(x, ast.Name)]
        if others or not (is_flat or isinstance(clause.target, ast.Name)) or len(set(names)) < len(names):
            return None
        if has([node.elt, clause], (ast.Lambda, ast.GeneratorExp), ()):  # which would see the last item, not their own
            return None
        test = ast.BoolOp(ast.And(), clause.ifs)
        condition = _later(self.test(ast.copy_location(test, node)), *names) if clause.ifs else ast.Constant(None)
        element = _later(self.visit(node.elt), *names)
        return [self.source(clause.iter), element, condition, ast.Constant(is_flat)]


class _Outliner:
    def __init__(self, function: ast.FunctionDef, exits: dict[ast.AST, set[int]], liveness: Liveness) -> None:
        self._exits, self._liveness, self._expressions, self._numbers = exits, liveness, _Expressions(function), count()
        #: For each loop that is open, the variables that its later steps read, and no code after it.
        self._only_within = [set[str]()]
        nodes = list(trees.own(function.body))
        self._globals = {x for node in nodes if isinstance(node, ast.Global) for x in node.names}
        self._nonlocals = {x for node in nodes if isinstance(node, ast.Nonlocal) for x in node.names}
        flows = [node for node in nodes if isinstance(node, (ast.If, *LOOPS))]
        calls = [node.func for node in trees.own(flows) if isinstance(node, ast.Call)]
        self._growing = {ast.unparse(x.value) for x in calls if isinstance(x, ast.Attribute) and x.attr in _GROWING}
        self._growing |= {ast.unparse(x.target) for x in trees.own(flows) if isinstance(x, ast.AugAssign)}
        deleted = [x for x in trees.own(flows) if isinstance(x, ast.Subscript) and isinstance(x.ctx, ast.Del)]
        self._growing |= {ast.unparse(x.value) for x in deleted}

    def declarations(self, statements: Sequence[ast.stmt], top: bool = False) -> list[ast.stmt]:
        names = stored(statements) | {EXIT}
        found: list[ast.stmt] = [ast.Global(sorted(self._globals))] if self._globals else []
        if nonlocals := self._nonlocals if top else names - self._globals:
            found.append(ast.Nonlocal(sorted(nonlocals)))
        if top:  # they stay this function's variables, though only its bodies may bind them
            found.append(ast.If(ast.Constant(False), [assigned(x, ast.Constant(None)) for x in sorted(names)], []))
        return found

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        return [
            ast.copy_location(x, node) if hasattr(node, "lineno") else x
            for node in statements
            for x in self._statement(node)
        ]

    def _function(self, statements: Sequence[ast.stmt], *parameters: str) -> ast.FunctionDef:
        function = ast.parse("def f(): pass").body[0]
        assert isinstance(function, ast.FunctionDef)
        function.name, function.args = f"<block {next(self._numbers)}>", _parameters(parameters)
        function.body = self.declarations(statements) + self.block(statements)
        return function

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, (ast.Global, ast.Nonlocal)):
            return [ast.Pass()]
        if isinstance(node, ast.If):
            return self._branch(self._expressions.test(node.test), node.body, node.orelse, self._liveness.after[node])
        if isinstance(node, LOOPS):
            return self._loop(node)
        if isinstance(node, trees.SCOPES):
            return [self._expressions.visit(node)]  # type: ignore[list-item]
        parts = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
        blocks = [
            (part, key, getattr(part, key))
            for part in parts
            for key in ("body", "orelse", "finalbody")
            if hasattr(part, key)
        ]
        for part, key, _ in blocks:
            setattr(part, key, [])
        if isinstance(node, ast.Assign):
            node.value = self._assigned(node.targets[0], node.value)
        self._expressions.generic_visit(node)
        for part, key, block in blocks:
            setattr(part, key, self.block(block))
        if kinds := [copy.deepcopy(x) for x in trees.caught_by(node)]:
            caught = flow("catching", _later(ast.Tuple(kinds, ast.Load())))
            node.body = [ast.With([ast.withitem(caught)], node.body)]  # type: ignore[attr-defined]
        return [node]

    def _assigned(self, target: ast.expr, value: ast.expr) -> ast.expr:
        """A new list is made to take what a traced branch or loop appends to it, or writes into it."""
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
            value.elts = list(map(self._assigned, target.elts, value.elts))
        depth, text = trees.depth_of_list(value), ast.unparse(target)
        is_nested = trees.makes_empty_lists(value) and any(x.startswith(f"{text}[") for x in self._growing)
        if is_nested or text in self._growing and (depth == 1 or isinstance(value, ast.List) or trees.is_deque(value)):
            birth = ast.Constant(next(_births))
            return ast.copy_location(flow("resized", value, birth, ast.Constant(is_nested)), value)
        if depth:
            return ast.copy_location(flow("listed", value, ast.Constant(next(_births)), ast.Constant(depth)), value)
        return value

    def _branch(self, test: ast.expr, yes: list[ast.stmt], no: list[ast.stmt], live: set[str]) -> list[ast.stmt]:
        dead, bodies = _names(stored([*yes, *no]) - live), [self._function(yes), self._function(no)]
        call = flow("branch", test, *(name(body.name) for body in bodies), dead, _names(self._only_within[-1]))
        return [*bodies, ast.Expr(call)]

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        after, within = self._liveness.after[node], self._liveness.within[node] - {EXIT, RESULT}
        names = stored([*node.body, node.target if isinstance(node, ast.For) else node.test])
        facts = _names(names - within - after), _names(names - within & after), _names(self._exits[node])  # type: ignore[arg-type]
        self._only_within.append(names & within - after)
        if isinstance(node, ast.For):
            first = ast.copy_location(ast.Assign([node.target], name(_ITEM)), node)
            functions = [self._function([first, *node.body], _ITEM)]
            call = flow("for_", self._expressions.source(node.iter), name(functions[0].name), *facts)
        else:
            test = self._function([])
            test.body = [*self.declarations([ast.Expr(node.test)]), ast.Return(self._expressions.test(node.test))]
            functions = [test, self._function(node.body)]
            call = flow("while_", *(name(function.name) for function in functions), *facts)
        self._only_within.pop()
        return [*functions, *(self._branch(call, node.orelse, [], after) if node.orelse else [ast.Expr(call)])]
