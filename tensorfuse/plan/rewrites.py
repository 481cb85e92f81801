"""The one way to state a local rewrite: a function in a table, under the names of the primitives that it starts at.

Any rewrite, local or not, may change only rounding, the sign of a zero, and the order of the terms within one sum or
matrix product. It may also give the true value where the written form overflows, underflows or cancels. It never
spoils a finite result, hides a NaN that an operand holds, or loses an error.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tensorfuse.graph.variable import Apply
from tensorfuse.ops.primitive import Primitive, Rewritten

if TYPE_CHECKING:
    from tensorfuse.plan.simplify import Simplifier

Context = TypeVar("Context")
Rewrite = Callable[[Context, Apply[Any]], Rewritten]
RewriteT = TypeVar("RewriteT", bound=Rewrite[Any])


class Rewrites(Generic[Context]):
    """The rewrites of one pass. Each is given the pass's context and a node; the first that answers is taken."""

    def __init__(self) -> None:
        self.table: dict[str, list[Rewrite[Context]]] = {}

    def of(self, *names: str) -> Callable[[RewriteT], RewriteT]:
        def register(rewrite: RewriteT) -> RewriteT:
            for name in names:
                self.table.setdefault(name, []).append(rewrite)
            return rewrite

        return register

    def apply(self, context: Context, node: Apply[Any]) -> Rewritten:
        for rewrite in self.table.get(node.op.name, ()) if isinstance(node.op, Primitive) else ():
            if (result := rewrite(context, node)) is not None:
                return result
        return None


#: The simplifier's. A rule sees a node whose operands are built and whose shape checks are already recorded.
SIMPLIFYING: Rewrites[Simplifier] = Rewrites()
