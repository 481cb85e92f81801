"""``return``, ``break`` and ``continue`` become a variable, and what would have been skipped an ``if`` on it."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from tensorfuse.trace.flow import trees
from tensorfuse.trace.flow.trees import BROKEN, CONTINUED, EXIT, GOING, LOOPS, RESULT, RETURNED, SCOPES, assigned, has

_CODES: dict[type, int] = {ast.Continue: CONTINUED, ast.Break: BROKEN, ast.Return: RETURNED}


def exits_of(statements: Sequence[ast.AST]) -> set[int]:
    """The ways by which they may be left early."""
    found = {RETURNED} if has(statements, ast.Return) else set()
    for node in trees.own(statements, (*SCOPES, *LOOPS)):
        if type(node) in _CODES:
            found.add(_CODES[type(node)])
        elif isinstance(node, LOOPS):
            found |= exits_of(node.orelse)
    return found


def _never_ends(statements: Sequence[ast.stmt]) -> bool:
    """Whether the statement after them cannot be reached."""
    last = statements[-1] if statements else None
    if isinstance(last, ast.If):
        return _never_ends(last.body) and _never_ends(last.orelse)
    if isinstance(last, LOOPS) and BROKEN not in exits_of(last.body):
        return isinstance(last, ast.While) and trees.is_always_true(last.test) or _never_ends(last.orelse)
    return isinstance(last, (ast.Raise, *_CODES))


def without_exits(function: ast.FunctionDef) -> dict[ast.AST, set[int]]:
    """Returns the exits that each loop's body had."""
    body, lowering = function.body, _Lowering()
    flows = [node for node in trees.own(body) if isinstance(node, (ast.If, *LOOPS))]
    lowering.returns = has(flows, ast.Return)
    if lowering.returns:
        end = [] if _never_ends(body) else [ast.copy_location(ast.Return(None), body[-1])]
        body = [*lowering.block([*body, *end]), ast.copy_location(ast.Return(trees.name(RESULT)), body[-1])]
    else:
        body = lowering.block(body)
    function.body = [assigned(EXIT, ast.Constant(GOING)), *body]
    return lowering.loops


class _Lowering:
    def __init__(self) -> None:
        #: Whether returns are lowered. If none is in a branch or a loop, they can stay.
        self.returns = False
        self.loops: dict[ast.AST, set[int]] = {}

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        for i, node in enumerate(statements):
            rest = statements[i + 1 :]
            if not exits_of([node]) - (set() if self.returns else {RETURNED}):
                done += self._statement(node)
            elif isinstance(node, ast.If) and (_never_ends(node.body) or _never_ends(node.orelse)):
                # The rest belongs to the other branch, and needs no test of its own.
                (node.orelse if _never_ends(node.body) else node.body).extend(rest)
                return done + self._statement(node)
            else:
                return done + self._statement(node) + ([] if type(node) in _CODES else self._unless_left(rest))
        return done

    def _unless_left(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        if not statements:
            return []
        test = ast.Compare(trees.name(EXIT), [ast.Eq()], [ast.Constant(GOING)])
        return [
            ast.copy_location(
                ast.If(test, [assigned(EXIT, ast.Constant(GOING)), *self.block(statements)], []), statements[0]
            )
        ]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        if type(node) in _CODES and (self.returns or not isinstance(node, ast.Return)):
            result = [assigned(RESULT, node.value or ast.Constant(None))] if isinstance(node, ast.Return) else []
            return [ast.copy_location(x, node) for x in (*result, assigned(EXIT, ast.Constant(_CODES[type(node)])))]
        if isinstance(node, SCOPES):
            return [node]
        if isinstance(node, LOOPS):
            self.loops[node] = exits_of(node.body)
        handlers = getattr(node, "handlers", ())
        skips_else = bool(handlers) and bool(exits_of(getattr(node, "body", ())))
        for part in (node, *handlers, *getattr(node, "cases", ())):
            for key in ("body", "orelse", "finalbody"):
                if block := getattr(part, key, None):
                    setattr(
                        part, key, self._unless_left(block) if key == "orelse" and skips_else else self.block(block)
                    )
        for handler in handlers:
            handler.body.insert(0, assigned(EXIT, ast.Constant(GOING)))
        return [node]
