"""Which variables may still be read after each branch and loop. The others need not be merged or carried."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from tensorfuse.trace.flow import trees
from tensorfuse.trace.flow.trees import EXIT, LOOPS, RESULT, SCOPES, loaded


class Liveness:
    """For a function that has no exits left. Where in doubt, a variable is live."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self.after: dict[ast.AST, set[str]] = {}
        #: For a loop, at the start of a step.
        self.within: dict[ast.AST, set[str]] = {}
        self._always = {EXIT, RESULT}
        for node in trees.own(function.body):
            if isinstance(node, (*SCOPES, ast.GeneratorExp)):  # they may run at any later time
                self._always |= loaded([node])
            elif isinstance(node, (ast.Global, ast.Nonlocal)):
                self._always.update(node.names)
        self._block(function.body, set(self._always))

    def _block(self, statements: Sequence[ast.stmt], live: set[str]) -> set[str]:
        for node in reversed(statements):
            live = self._statement(node, live) | self._always
        return live

    def _statement(self, node: ast.stmt, live: set[str]) -> set[str]:
        if isinstance(node, ast.If):
            self.after[node] = live
            return loaded([node.test]) | self._block(node.body, live) | self._block(node.orelse, live)
        if isinstance(node, LOOPS):
            return self._loop(node, live)
        if isinstance(node, ast.Assign):
            return live - _bound(node.targets) | loaded([node])
        blocks = [getattr(part, key, ()) for part in _parts(node) for key in ("body", "orelse", "finalbody")]
        if isinstance(node, SCOPES) or not any(blocks):
            return live | loaded([node])
        # An exception may leave it anywhere, so nothing that is assigned inside hides an earlier value.
        outer = self._always
        self._always = outer | live | loaded(x for part in _parts(node) for x in _after_body(part, node))
        found = set().union(*(self._block(block, self._always) for block in blocks))
        self._always = outer
        return found | loaded(
            x for part in _parts(node) for x in ast.iter_child_nodes(part) if not isinstance(x, ast.stmt)
        )

    def _loop(self, node: ast.For | ast.While, live: set[str]) -> set[str]:
        ending = self.after[node] = live | self._block(node.orelse, live)

        def start(end: set[str]) -> set[str]:
            if isinstance(node, ast.While):  # whose step is the body and then the test
                return self._block(node.body, end | loaded([node.test]))
            return self._block(node.body, end) - _bound([node.target]) | loaded([node.target])

        within = self.within[node] = start(ending | start(ending))
        return ending | within | loaded([node.test if isinstance(node, ast.While) else node.iter])


def _parts(node: ast.stmt) -> list[ast.AST]:
    return [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]


def _after_body(part: ast.AST, node: ast.stmt) -> list[ast.AST]:
    return [*getattr(node, "orelse", ()), *getattr(node, "finalbody", ())] if part is node else [part]


def _bound(targets: Sequence[ast.expr]) -> set[str]:
    return {x.id for x in trees.own(targets) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
