"""The one way to state a local rewrite: a function in a table, under the names of the primitives that it starts at."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.primitive import Primitive

Context = TypeVar("Context")
#: What stands for the node's outputs, or None to leave the node to the next rule.
Rewritten = Variable | Sequence[Variable] | None
Rewrite = Callable[[Context, Apply[Any]], Rewritten]


class Rewrites(Generic[Context]):
    """The rewrites of one pass. Each is given the pass's context and a node; the first that answers is taken."""

    def __init__(self) -> None:
        self.table: dict[str, list[Rewrite[Context]]] = {}

    def of(self, *names: str) -> Callable[[Rewrite[Context]], Rewrite[Context]]:
        def register(rewrite: Rewrite[Context]) -> Rewrite[Context]:
            for name in names:
                self.table.setdefault(name, []).append(rewrite)
            return rewrite

        return register

    def apply(self, context: Context, node: Apply[Any]) -> Rewritten:
        for rewrite in self.table.get(node.op.name, ()) if isinstance(node.op, Primitive) else ():
            if (result := rewrite(context, node)) is not None:
                return result
        return None
