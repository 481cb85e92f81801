"""Items that a traced loop or branch has appended to a list. One entry of the list stands for them all."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.operands import asarray, differ, is_one
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._core.tracing import TracingError


@dataclass(eq=False)
class Rows:
    """The rows of ``stack``; or those where ``mask`` holds. If ``weak`` they are Python's numbers."""

    stack: Array
    mask: Array | None
    weak: bool

    @classmethod
    def of(cls, a: Array) -> Rows:
        return cls(asarray(a)[None], None, a._weak)

    @classmethod
    def joined(cls, parts: Sequence[Rows]) -> Rows:
        first = parts[0].stack
        if len(parts) == 1:
            return parts[0]
        if any(x.stack.ndim != first.ndim or any(map(differ, x.stack.shape[1:], first.shape[1:])) for x in parts):
            raise TracingError("A list that grows in a traced loop must hold arrays of one shape. Use a list for each.")
        masks = [xp.ones(x.stack.shape[0], bool) if x.mask is None else x.mask for x in parts]
        mask = None if all(x.mask is None for x in parts) else xp.concatenate(masks)
        return cls(xp.concatenate([x.stack for x in parts]), mask, all(x.weak for x in parts))

    def arrays(self) -> list[Array]:
        return [self.stack] if self.mask is None else [self.stack, self.mask]

    def of_steps(self, columns: Iterator[Array]) -> Rows:
        """From its arrays, stacked over the steps of a loop."""

        def flat(x: Array) -> Array:
            return x[:, 0] if is_one(x.shape[1]) else x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])

        return Rows(flat(next(columns)), None if self.mask is None else flat(next(columns)), self.weak)

    @property
    def selected(self) -> Array:
        return self.stack if self.mask is None else self.stack[self.mask]

    def item(self, selected: Array, index: object) -> Array:
        found: Any = selected[index]
        return found.item() if self.weak else found

    def __iter__(self) -> Iterator[Array]:
        selected = self.selected
        return (self.item(selected, i) for i in range(len(selected)))
