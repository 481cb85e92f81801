"""Items that a traced loop or branch has appended to a list. One entry of the list stands for them all."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.numpy._core.array import Array
from tensorfuse.numpy._core.numbers import PYTHON
from tensorfuse.numpy._core.operands import asarray, differ, is_one, operand
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._core.tracing import TracingError


class Form(NamedTuple):
    """Items that are tuples or lists of numbers, of these types."""

    kind: type
    numbers: tuple[type, ...]

    def items_of(self, stack: NumpyArray) -> list[object]:
        return [self.kind(kind(x) for kind, x in zip(self.numbers, row, strict=True)) for row in stack]

    def traced(self, row: Array) -> tuple[Array, ...]:
        if self.kind is list:  # a write into it would be lost
            raise TracingError("The lists that a traced loop has appended cannot be taken out again. Use an array.")
        found: list[Any] = [row[i].astype(kind) for i, kind in enumerate(self.numbers)]
        return tuple(x.item() if kind in PYTHON else x for x, kind in zip(found, self.numbers, strict=True))


@dataclass(eq=False)
class Rows:
    """The rows of ``stack``; or those where ``mask`` holds. If ``weak`` they are Python's numbers."""

    stack: Array
    mask: Array | None
    weak: bool
    form: Form | None = None

    @classmethod
    def of(cls, x: Any) -> Rows:
        if type(x) in (tuple, list):
            return cls(asarray(x)[None], None, False, Form(type(x), tuple(y.__class__ for y in x)))
        a = operand(x)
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
        forms = [x.form for x in parts if x.form is not None]
        form = forms[-1] if forms else None
        stack = xp.concatenate([x.stack for x in parts])
        if form is not None and len(set(forms)) > 1:  # where the types differ, they are promoted
            columns = zip(*(x.numbers for x in forms), strict=True)
            form = form._replace(numbers=tuple(k[0] if len(set(k)) == 1 else stack.dtype.type for k in columns))
        return cls(stack, mask, all(x.weak for x in parts), form)

    def arrays(self) -> list[Array]:
        return [self.stack] if self.mask is None else [self.stack, self.mask]

    def of_steps(self, columns: Iterator[Array]) -> Rows:
        """From its arrays, stacked over the steps of a loop."""

        def flat(x: Array) -> Array:
            return x[:, 0] if is_one(x.shape[1]) else x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])

        return replace(self, stack=flat(next(columns)), mask=None if self.mask is None else flat(next(columns)))

    @property
    def selected(self) -> Array:
        return self.stack if self.mask is None else self.stack[self.mask]

    def item(self, selected: Array, index: object) -> object:
        found: Any = selected[index]
        if self.form is not None:
            return self.form.traced(found)
        return found.item() if self.weak else found

    def __iter__(self) -> Iterator[object]:
        selected = self.selected
        return (self.item(selected, i) for i in range(len(selected)))
