"""Lists that a traced loop both reads and makes longer or shorter, such as stacks and queues, held in arrays.

They come about as tables do. If a trace is refused, it is made again with piles in the place of the lists that may be
why. One that is then asked for what only a list can do is a list in the next.

The arrays have room to spare, so that a loop keeps its shapes. A call that needs more fails a check, having changed
nothing, and is made again on a trace with more.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NoReturn, SupportsIndex, cast

import numpy as np

from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.numpy._core.array import Array, Length, new, weak
from tensorfuse.numpy._core.integers import as_int
from tensorfuse.numpy._core.numbers import Number
from tensorfuse.numpy._core.operands import is_traced, leaves, operand, unwrapped
from tensorfuse.numpy._core.rows import Rows
from tensorfuse.numpy._core.table import xp
from tensorfuse.numpy._core.tracing import current
from tensorfuse.numpy._operators import as_pythons, checked
from tensorfuse.ops.constants import constant, uniform_value
from tensorfuse.trace.flow.tables import Cell, exactly, tables_of
from tensorfuse.trace.outside.host import Surprise
from tensorfuse.trace.scalars import is_number, require, smallest

#: An array for each number in an item, by its position there; the "count" of items; and where the "first" lies, from
#: which they go round. None of them is ever written, so a branch or a loop sees only new values of this dict.
State = dict[int | str, Array]
_FIRST_ROOM, _GROWTH = 64, 8
#: So many items are appended one by one.
_FEW = 8
_POSITION = Cell(np.dtype("int64"), True)


@dataclass(frozen=True)
class Holds:
    """What each item is: a number, or tuples and lists of them. With no ``cells``, no item has been seen."""

    #: An item with None for each number.
    model: object = None
    cells: tuple[Cell, ...] = ()
    #: For so many items.
    room: int = 0

    def filled(self, numbers: Iterable[object]) -> object:
        return _filled(self.model, iter(numbers))

    def items(self, count: SupportsIndex, *columns: NumpyArray) -> list[object]:
        """After the call."""
        used = (x[: operator.index(count)] for x in columns)
        numbers = (x.tolist() if cell.weak else x for x, cell in zip(used, self.cells, strict=False))
        return list(map(self.filled, zip(*numbers, strict=True)))

    def rows(self, lists: int, count: SupportsIndex, owners: NumpyArray, *columns: NumpyArray) -> list[list[object]]:
        found: list[list[object]] = [[] for _ in range(lists)]
        for owner, x in zip(owners.tolist(), self.items(count, *columns), strict=False):
            found[owner].append(x)
        return found

    def empty(self, *others: str) -> State:
        """``others`` name further arrays of positions."""
        state: State = {"count": _zero(), "first": _zero()}
        state.update((name, _fresh(xp.zeros(self.room, _POSITION.dtype))) for name in others)
        state.update(enumerate(_fresh(xp.zeros(self.room, cell.dtype)) for cell in self.cells or [_POSITION]))
        return state


def _filled(model: object, numbers: Iterator[object]) -> object:
    return type(model)(_filled(x, numbers) for x in model) if isinstance(model, (tuple, list)) else next(numbers)


def _model_of(x: object) -> object:
    """``...`` stands for what a pile cannot hold."""
    if type(x) is tuple or type(x) is list:
        return type(x)(map(_model_of, x)) if x else ...
    return None if is_number(x) else ...


def _zero() -> Array:
    return weak(constant(0, "int64"))


def _fresh(a: Array) -> Array:
    return new(a._value, a.shape)


def _checked_place(index: object, n: Length) -> Array:
    i = operand(as_int(index))
    place = checked(xp.where(i < 0, i + n, i)[()], (-n <= i) & (i < n), "IndexError", "list index out of range")
    return as_int(place)


def _outgrown(rooms: dict[int, int], birth: int, room: int, effects: Sequence[str], values: object) -> Surprise:
    rooms[birth] = room * _GROWTH
    return Surprise.of(f"a list of over {room} items", effects)


def _freeze(x: object, what: str) -> None:
    """A pile keeps a list's numbers and not the list, so a change of that would be lost."""
    if type(x) is list:
        current().flow.freeze(x, None, what)  # type: ignore[attr-defined]
    for part in x if isinstance(x, (tuple, list)) else ():
        _freeze(part, what)


class Held:
    """It passes for a list."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, birth: int, holds: Holds, state: State) -> None:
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

    def in_order(self) -> State:
        """The state, as if the first item lay at the start."""
        first = self.state["first"]
        places = None if uniform_value(first._value) == 0 else (xp.arange(self.holds.room) + first) % self.holds.room
        return {
            key: x if places is None or key == "count" else x[places] for key, x in self.state.items() if key != "first"
        }

    def widen(self, holds: Holds) -> None:
        """Start again, if it cannot hold such items as well."""
        ours = self.holds
        if ... in leaves(holds.model) or ours.cells and holds.cells and ours.model != holds.model:
            self._stay_a_list()
        cells = tuple(map(Cell.joined, ours.cells, holds.cells)) if ours.cells else holds.cells
        wider = Holds(holds.model, cells, ours.room) if holds.cells else ours
        if wider != ours or holds.room > ours.room:
            tables_of().restart(self.birth, replace(wider, room=max(ours.room, holds.room)))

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
        return cls(birth, holds, holds.empty()).__iadd__(items)

    def on(self, state: State) -> Pile:
        return Pile(self.birth, self.holds, state)

    @property
    def _count(self) -> Array:
        count = weak(self.state["count"]._value)
        count._range = 0, self.holds.room
        return count

    @property
    def _traced_length(self) -> Length:
        return self._count

    def _arrays(self) -> list[Array]:
        return [x for key, x in self.in_order().items() if type(key) is int]

    def _used(self) -> Array:
        return xp.arange(self.holds.room) < self._count

    def _place(self, index: object) -> Array:
        """Among the items that the arrays hold."""
        return _checked_place(index, self._count)

    def _where(self, place: object) -> object:
        """In the state's arrays."""
        return (xp.add(self.state["first"], place) % self.holds.room)[()]

    def columns(self) -> list[Array]:
        return [x[: self._count] for x in self._arrays()]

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
        return [xp.array([x[i] for x in numbers], cell.dtype) for i, cell in enumerate(cells)]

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
            part = self.on(self.holds.empty())
            part._add(dict(enumerate(x[index] for x in self.columns())))
            return part
        if not self.holds.cells:
            raise IndexError("list index out of range")
        place = self._where(self._place(index))
        numbers: list[Any] = [x[place] for key, x in self.state.items() if type(key) is int]
        pairs = zip(numbers, self.holds.cells, strict=True)
        found = self.holds.filled(as_pythons(x) if cell.weak else x for x, cell in pairs)
        _freeze(found, "A list is taken from another whose length depends on traced values")
        return found

    def matches(self, x: object) -> Array:
        """Where in the arrays an item equals it."""
        if ... in leaves(model := _model_of(x)):
            self._stay_a_list()
        return reduce(
            operator.and_, map(operator.eq, self._arrays(), leaves(x)), self._used() & (model == self.holds.model)
        )

    def index(self, x: object) -> object:
        found = self.matches(x)
        before = self._used() & (xp.arange(self.holds.room) < found.argmax())
        return as_int(require(before.sum(), found.any(), "The value is not in list"))

    def count(self, x: object) -> object:
        return as_int(self.matches(x).sum())

    def copy(self) -> Pile:
        return self.on(dict(self.state))

    __copy__ = copy

    def __add__(self, other: object) -> Pile:
        if not isinstance(other, list):
            self._stay_a_list()
        return self.copy().__iadd__(other)

    # Changes.

    def _resize(self, change: Length) -> None:
        world, room, count = cast(Any, current()).world, self.holds.room, self._count + change
        if type(change) is not int or change > 0:
            error = partial(_outgrown, world.learnt.rooms, self.birth, room, world.host.effects)
            fits = world.trace.flow.check((count <= room)._value, error)
            count = xp.where(new(fits, ()), count, 0)[()]  # so that no error comes of the items that are missing
        self.state["count"] = weak(count._value)

    def _write(self, place: object, numbers: Mapping[int | str, Array]) -> None:
        for key, x in numbers.items():
            self.state[key] = changed = xp.copy(self.state[key])
            changed[self._where(place)] = x

    def _splice(self, start: Length, removed: int, added: Mapping[int | str, Array]) -> None:
        """With ``added`` in the place of some items."""
        k, n = xp.arange(self.holds.room), next(iter(added.values())).shape[0]
        self.state.update(self.in_order() | {"first": _zero()})
        for key, y in added.items():
            x = self.state[key]
            later = x[xp.clip(k - n + removed, 0, len(k) - 1)]
            middle = xp.concatenate([y, x[:1]])[xp.clip(k - start, 0, n)]
            self.state[key] = _fresh(xp.where(k < start, x, xp.where(k < start + n, middle, later)))
        self._resize(n - removed)

    def _add(self, added: Mapping[int | str, Array]) -> None:
        n = next(iter(added.values())).shape[0]
        if type(n) is not int or n > _FEW:
            return self._splice(self._count, 0, added)
        for i in range(n):
            self._write(smallest(self._count, self.holds.room - 1), {key: y[i] for key, y in added.items()})
            self._resize(1)

    def extend(self, items: Iterable[object]) -> None:
        self._add(dict(enumerate(self._columns_of(items))))

    def __iadd__(self, items: object) -> Pile:
        self.extend(cast(Iterable[object], items))
        return self

    def append(self, x: object) -> None:
        self.extend([x])

    def insert(self, index: object, x: object) -> None:
        i, n = operand(as_int(index)), self._count
        self._splice(xp.clip(xp.where(i < 0, i + n, i), 0, n), 0, dict(enumerate(self._columns_of([x]))))

    def __setitem__(self, index: object, x: object) -> None:
        if type(index) is slice:
            self._stay_a_list()
        self._write(self._place(index), {key: y[0] for key, y in enumerate(self._columns_of([x]))})

    def __delitem__(self, index: object) -> None:
        if type(index) is slice:
            self._stay_a_list()
        if type(index) is int and index == -1:
            self._resize(self._place(-1) - self._count)
        elif type(index) is int and index == 0:
            self.state["first"] = weak(operand(self._where(self._place(0) + 1))._value)
            self._resize(-1)
        else:
            self._splice(self._place(index), 1, dict(enumerate(self._columns_of([]))))

    def pop(self, index: object = -1) -> object:
        found = self[index]
        del self[index]
        return found

    def remove(self, x: object) -> None:
        del self[self.index(x)]

    def clear(self) -> None:
        self._resize(-self._count)

    def reverse(self) -> None:
        order = xp.maximum(self._count - 1 - xp.arange(self.holds.room), 0)
        self.state.update(enumerate([x[order] for x in self._arrays()]))
        self.state["first"] = _zero()


class Deque(Pile):
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return deque

    def on(self, state: State) -> Deque:
        return Deque(self.birth, self.holds, state)

    def appendleft(self, x: object) -> None:
        self.insert(0, x)

    def popleft(self) -> object:
        return self.pop(0)


class Buckets(Held):
    """``[[] for _ in range(n)]``. Each item has an "owner", which says in which of those lists it is."""

    def __init__(self, birth: int, holds: Holds, state: State, count: int) -> None:
        super().__init__(birth, holds, state)
        self._lists = count

    def on(self, state: State) -> Buckets:
        return Buckets(self.birth, self.holds, state, self._lists)

    @property
    def _traced_length(self) -> int:
        return self._lists

    def __getitem__(self, index: Any) -> Bucket:
        if type(index) is slice:
            self._stay_a_list()
        return Bucket(self, _checked_place(index, self._lists))

    __add__ = __iadd__ = __setitem__ = __delitem__ = Held._stay_a_list


class Bucket(Pile):
    """One of those lists, which can only be read and appended to."""

    def __init__(self, whole: Buckets, owner: Array) -> None:
        super().__init__(whole.birth, whole.holds, whole.state)
        self._owner = owner

    def _used(self) -> Array:
        return super()._used() & (self.state["owner"] == self._owner)

    @property
    def _traced_length(self) -> Length:
        return as_int(self._used().sum())

    def _place(self, index: object) -> Array:
        return (xp.cumsum(self._used()) > _checked_place(index, self._traced_length)).argmax()

    def columns(self) -> list[Array]:
        used = self._used()
        return [x[used] for x in self._arrays()]

    def copy(self) -> Pile:
        return cast(Pile, self[:])

    __copy__ = copy

    def extend(self, items: Iterable[object]) -> None:
        added = self._columns_of(items)
        self._add({"owner": xp.full(added[0].shape, self._owner), **dict(enumerate(added))})

    insert = __delitem__ = clear = reverse = Held._stay_a_list


def made(items: Sequence[object], birth: int, is_nested: bool) -> object:
    """A new list that may change its length in a traced branch or loop, or whose lists may; or what stands for it."""
    tables, world = tables_of(), cast(Any, current()).world
    if isinstance(holds := tables.cells.get(birth), Holds):
        holds = replace(holds, room=max(holds.room, world.learnt.rooms.get(birth, _FIRST_ROOM)))
        if is_nested:
            return Buckets(birth, holds, holds.empty("owner"), len(items))
        return (Deque if type(items) is deque else Pile).of(items, birth, holds)
    can_start_again = not (world.attempt.for_export or world.caller and world.caller.framework.STAGES)
    if birth not in tables.cells and can_start_again:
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
