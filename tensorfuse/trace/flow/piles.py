"""Lists that a traced loop both reads and makes longer or shorter, such as stacks and queues, held in arrays.

They come about as tables do. If a trace is refused, it is made again with piles in the place of the lists that may be
why. One that is then asked for what only a list can do is a list in the next.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NoReturn, cast

import numpy as np

from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.numpy._core.array import Array, Length, new
from tensorfuse.numpy._core.integers import as_int
from tensorfuse.numpy._core.numbers import Number
from tensorfuse.numpy._core.operands import is_traced, leaves, operand, unwrapped
from tensorfuse.numpy._core.rows import Rows
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._core.tracing import current
from tensorfuse.numpy._operators import as_pythons, checked
from tensorfuse.trace.flow.tables import Cell, exactly, tables_of
from tensorfuse.trace.scalars import is_number, require

#: An array for each number in an item. None is ever written, so a branch or a loop sees only new values of this dict.
Columns = dict[int, Array]
_POSITION = Cell(np.dtype("int64"), True)


@dataclass(frozen=True)
class Holds:
    """What each item is: a number, or tuples and lists of them. With no ``cells``, no item has been seen."""

    #: An item with None for each number.
    model: object = None
    cells: tuple[Cell, ...] = ()

    def filled(self, numbers: Iterable[object]) -> object:
        return _filled(self.model, iter(numbers))

    def items(self, *columns: NumpyArray) -> list[object]:
        """After the call."""
        numbers = (x.tolist() if cell.weak else x for x, cell in zip(columns, self.cells, strict=False))
        return list(map(self.filled, zip(*numbers, strict=True)))

    def rows(self, count: int, owners: NumpyArray, *columns: NumpyArray) -> list[list[object]]:
        found: list[list[object]] = [[] for _ in range(count)]
        for owner, x in zip(owners.tolist(), self.items(*columns), strict=True):
            found[owner].append(x)
        return found


def _filled(model: object, numbers: Iterator[object]) -> object:
    return type(model)(_filled(x, numbers) for x in model) if isinstance(model, (tuple, list)) else next(numbers)


def _model_of(x: object) -> object:
    """``...`` stands for what a pile cannot hold."""
    if type(x) is tuple or type(x) is list:
        return type(x)(map(_model_of, x)) if x else ...
    return None if is_number(x) else ...


def _column(numbers: Sequence[object], cell: Cell) -> Array:
    a = xp.array(list(numbers), cell.dtype)
    return new(a._value, a.shape)


def _freeze(x: object, what: str) -> None:
    """A pile keeps a list's numbers and not the list, so a change of that would be lost."""
    if type(x) is list:
        current().flow.freeze(x, None, what)  # type: ignore[attr-defined]
    for part in x if isinstance(x, (tuple, list)) else ():
        _freeze(part, what)


class Held:
    """It passes for a list."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, birth: int, holds: Holds, state: Columns) -> None:
        self.birth, self.holds, self.state = birth, holds, state

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    @property
    def _traced_length(self) -> Length:
        raise NotImplementedError

    def __getitem__(self, index: Any) -> object:
        raise NotImplementedError

    def __len__(self) -> int:
        return operator.index(self._traced_length)

    def __iter__(self) -> Iterator[object]:
        k = 0
        while k < len(self):  # it may grow meanwhile
            yield self[k]
            k += 1

    def reader(self) -> Callable[[Array], object]:
        """For a loop over it, which has counted its steps beforehand."""
        before = list(self.state.values())

        def item(k: Array) -> object:
            if not all(map(operator.is_, before, self.state.values())):
                self._stay_a_list()
            return self[k]

        return item

    def widen(self, holds: Holds) -> None:
        """Start again, if it cannot hold such items as well."""
        ours = self.holds
        if ... in leaves(holds.model) or ours.cells and holds.cells and ours.model != holds.model:
            self._stay_a_list()
        cells = tuple(map(Cell.joined, ours.cells, holds.cells)) if ours.cells else holds.cells
        if holds.cells and cells != ours.cells:
            tables_of().restart(self.birth, Holds(holds.model, cells))

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(name)
        self._stay_a_list()

    def _stay_a_list(self, *_: object, **options: object) -> NoReturn:
        tables_of().restart(self.birth, None)

    __radd__ = __mul__ = __rmul__ = __eq__ = __lt__ = __le__ = __gt__ = __ge__ = _stay_a_list
    __reduce_ex__ = __array__ = __repr__ = _stay_a_list


class Pile(Held):
    @classmethod
    def of(cls, items: Iterable[object], birth: int, holds: Holds) -> Pile:
        pile = cls(birth, holds, {})
        pile._set(pile._columns_of(items))
        return pile

    def on(self, state: Columns) -> Pile:
        return Pile(self.birth, self.holds, state)

    def columns(self) -> list[Array]:
        return list(self.state.values())

    def _set(self, columns: Iterable[Array]) -> None:
        self.state.update(enumerate(new(x._value, x.shape) for x in columns))

    @property
    def _traced_length(self) -> Length:
        return self.columns()[0].shape[0]

    def _columns_of(self, items: Any) -> list[Array]:
        if isinstance(items, Pile):
            self.widen(items.holds)
            if items.holds.cells:
                return [x.astype(cell.dtype) for x, cell in zip(items.columns(), self.holds.cells, strict=True)]
        rows = items._joined() if hasattr(type(items), "_has_rows") and items._has_rows() else None
        found = items if rows is None else rows.selected
        if type(found) is Array and found.ndim == 1:
            self.widen(Holds(None, (Cell(found.dtype, rows is not None and rows.weak),)))
            return [found.astype(self.holds.cells[0].dtype)]
        for x in (found := list(items)):
            is_held = ... not in leaves(model := _model_of(x))
            self.widen(Holds(model, tuple(map(Cell.of, leaves(x))) if is_held else ()))
            _freeze(x, "A list is put in another whose length depends on traced values")
        numbers, cells = [list(leaves(x)) for x in found], self.holds.cells or (_POSITION,)
        for i, cell in enumerate(cells):
            known = [unwrapped(x[i]) for x in numbers if not is_traced(x[i]) and type(x[i]) is not Number]
            if exactly(known, cell.dtype) is None:
                self._stay_a_list()
        return [_column([x[i] for x in numbers], cell) for i, cell in enumerate(cells)]

    # Reads.

    def _has_rows(self) -> bool:
        return True

    def _joined(self) -> Rows:
        """As ``np.array`` would make it."""
        model, cells, columns = self.holds.model, self.holds.cells, self.columns()
        if model is None:
            return Rows(columns[0] if cells else columns[0].astype(float), None, not cells or cells[0].weak)
        if any(x is not None for x in cast(Sequence[object], model)):
            self._stay_a_list()
        return Rows(xp.stack(columns, 1), None, False)

    def __getitem__(self, index: Any) -> object:
        if type(index) is slice:
            return self.on(dict(enumerate(xp.copy(x[index]) for x in self.columns())))
        if not self.holds.cells:
            raise IndexError("list index out of range")
        numbers: list[Any] = [x[as_int(index)] for x in self.columns()]
        pairs = zip(numbers, self.holds.cells, strict=True)
        found = self.holds.filled(as_pythons(x) if cell.weak else x for x, cell in pairs)
        _freeze(found, "A list is taken from another whose length depends on traced values")
        return found

    def matches(self, x: object) -> Array:
        """Where an item equals it."""
        if ... in leaves(model := _model_of(x)):
            self._stay_a_list()
        if model != self.holds.model:
            return xp.zeros(self._traced_length, bool)
        return reduce(operator.and_, map(operator.eq, self.columns(), leaves(x)))

    def index(self, x: object) -> object:
        found = xp.append(self.matches(x), True).argmax()
        return as_int(require(found, found < self._traced_length, "The value is not in list"))

    def count(self, x: object) -> object:
        return as_int(self.matches(x).sum())

    def copy(self) -> Pile:
        return self.on(dict(enumerate(self.columns())))

    __copy__ = copy

    def __add__(self, other: object) -> Pile:
        if not isinstance(other, list):
            self._stay_a_list()
        return self.copy().__iadd__(other)

    # Changes.

    def _splice(self, start: object, stop: object, items: Iterable[object]) -> None:
        pairs = zip(self.columns(), self._columns_of(items), strict=True)
        self._set([xp.concatenate([x[:start], y, x[stop:]]) for x, y in pairs])

    def _place(self, index: object) -> Any:
        i, n = operand(as_int(index)), self._traced_length
        return as_int(checked(xp.where(i < 0, i + n, i)[()], (-n <= i) & (i < n), "IndexError", "No such list index"))

    def extend(self, items: Iterable[object]) -> None:
        added = self._columns_of(items)
        self._set([xp.concatenate(pair) for pair in zip(self.columns(), added, strict=True)])

    def __iadd__(self, items: Any) -> Pile:
        self.extend(items)
        return self

    def append(self, x: object) -> None:
        self.extend([x])

    def insert(self, index: object, x: object) -> None:
        self._splice(as_int(index), as_int(index), [x])

    def __setitem__(self, index: object, x: object) -> None:
        if type(index) is slice:
            self._stay_a_list()
        self._splice(place := self._place(index), place + 1, [x])

    def __delitem__(self, index: object) -> None:
        if type(index) is slice:
            self._stay_a_list()
        self._splice(place := self._place(index), place + 1, [])

    def pop(self, index: object = -1) -> object:
        found = self[index]
        del self[index]
        return found

    def remove(self, x: object) -> None:
        del self[self.index(x)]

    def clear(self) -> None:
        self._set([x[:0] for x in self.columns()])

    def reverse(self) -> None:
        self._set([x[::-1] for x in self.columns()])


class Deque(Pile):
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return deque

    def on(self, state: Columns) -> Deque:
        return Deque(self.birth, self.holds, state)

    def appendleft(self, x: object) -> None:
        self.insert(0, x)

    def popleft(self) -> object:
        return self.pop(0)


class Buckets(Held):
    """``[[] for _ in range(n)]``. The first column says which of those lists each item is in."""

    def __init__(self, birth: int, holds: Holds, state: Columns, count: int) -> None:
        super().__init__(birth, holds, state)
        self._count = count

    @classmethod
    def of(cls, count: int, birth: int, holds: Holds) -> Buckets:
        cells = (_POSITION, *(holds.cells or [_POSITION]))
        return cls(birth, holds, dict(enumerate(_column([], cell) for cell in cells)), count)

    def on(self, state: Columns) -> Buckets:
        return Buckets(self.birth, self.holds, state, self._count)

    @property
    def _traced_length(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Bucket:
        if type(index) is slice:
            self._stay_a_list()
        return Bucket(self, _column(range(self._count), _POSITION)[as_int(index)])

    __add__ = __iadd__ = __setitem__ = __delitem__ = Held._stay_a_list


class Bucket(Pile):
    """One of those lists, which can only be read and appended to."""

    def __init__(self, whole: Buckets, owner: Array) -> None:
        super().__init__(whole.birth, whole.holds, whole.state)
        self._owner = owner

    def columns(self) -> list[Array]:
        owners, *columns = self.state.values()
        mask = owners == self._owner
        return [x[mask] for x in columns]

    def _set(self, columns: Iterable[Array]) -> None:
        self._stay_a_list()

    def extend(self, items: Iterable[object]) -> None:
        added = self._columns_of(items)
        pairs = zip(self.state.values(), [xp.full(added[0].shape, self._owner), *added], strict=True)
        super()._set([xp.concatenate(pair) for pair in pairs])


def made(items: Sequence[object], birth: int, is_nested: bool) -> object:
    """A new list that may change its length in a traced branch or loop, or whose lists may; or what stands for it."""
    tables = tables_of()
    if isinstance(holds := tables.cells.get(birth), Holds):
        kind = Deque if type(items) is deque else Pile
        return Buckets.of(len(items), birth, holds) if is_nested else kind.of(items, birth, holds)
    if birth not in tables.cells:
        tables.growing[id(items)] = items, birth, is_nested
    return items


def ask_for(items: object) -> None:
    """Start again with this list as a pile, if it can be one."""
    tables = tables_of()
    if id(items) in tables.growing and not cast(Any, current()).world.once:
        tables.restart(tables.growing[id(items)][1], Holds())


def wanted(growing: Iterable[tuple[Any, int, bool]]) -> dict[int, Holds]:
    """The births of the lists that may be why a trace was refused. One that is only appended to is not."""
    return {birth: Holds() for items, birth, _ in growing if getattr(items, "_looks", True)}


def agree(a: object, b: object) -> bool:
    """Before one variable may hold either, they are to be piles of the same items. Whether it can."""
    for one, other in ((a, b), (b, a)):
        if isinstance(one, Held) and type(one) is type(other):
            one.widen(cast(Held, other).holds)
        elif type(one) is Pile:
            ask_for(other)
    if not (isinstance(a, Held) or isinstance(b, Held)):
        return True
    return type(a) is type(b) and (isinstance(a, Pile) or len(cast(Held, a)) == len(cast(Held, b)))
