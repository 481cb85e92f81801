"""Lists of numbers that are written at a traced index, such as a dynamic programme's table, held in an array.

A list starts as Python's own. If it meets such an index, the trace starts again, and the line that makes the list now
makes a ``Table``. If that is then asked for what only a list can do, the trace starts once more, with the list.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, cast

import numpy as np

from tensorfuse.numpy._core.array import Array, DType, Memory, wrap
from tensorfuse.numpy._core.integers import as_int
from tensorfuse.numpy._core.numbers import PYTHON, Number
from tensorfuse.numpy._core.operands import can_be_known, is_traced, operand, result_type, unwrapped
from tensorfuse.numpy._core.rows import Rows
from tensorfuse.numpy._core.tracing import TracingError, current
from tensorfuse.numpy._operators import as_pythons
from tensorfuse.trace.scalars import is_number

if TYPE_CHECKING:
    from tensorfuse.trace.flow.piles import Holds


class Cell(NamedTuple):
    """What a table holds. If ``weak``, they are Python's numbers."""

    dtype: DType
    weak: bool

    @classmethod
    def of(cls, x: object) -> Cell:
        return cls(np.dtype(x.__class__), x.__class__ in PYTHON)

    def joined(self, other: Cell) -> Cell:
        """Numbers take NumPy's promotion, as in a variable."""
        samples = (operand(x.dtype.type().item()) if x.weak else x.dtype for x in (self, other))
        return Cell(result_type(*samples), self.weak and other.weak)


class Tables:
    """Of one trace. A *birth* numbers a place in the source that makes a list."""

    def __init__(self, cells: Mapping[int, Any]) -> None:
        #: For each birth that makes a table or a pile, what that holds; None if it must stay a list.
        self.cells: dict[int, Cell | Holds | None] = dict(cells)
        #: The lists that could be piles, each with its birth, and whether it is a list of lists.
        self.growing: dict[int, tuple[object, int, bool]] = {}
        self.must_restart = False
        self.memories: set[Memory] = set()
        self._born: dict[int, tuple[list[Any], int, int]] = {}

    def made(self, items: list[Any], birth: int, depth: int) -> object:
        """``items`` is a new list, and so are the lists in it to this depth."""
        if isinstance(cell := self.cells.get(birth), Cell):
            return self._table(items, birth, depth, cell)
        level = [] if birth in self.cells else [items]
        for left in range(depth, 0, -1):
            self._born.update((id(x), (x, birth, left)) for x in level)
            level = [y for x in level for y in list.__iter__(x) if isinstance(y, list)] if left > 1 else []
        return items

    def _table(self, items: list[Any], birth: int, depth: int, cell: Cell) -> Table:
        if (found := _numbers(items, depth)) is None:
            self.restart(birth, None)
        shape, flat = found
        if (wider := _cell_of(flat, cell)) != cell:
            self.restart(birth, wider)
        varying = {k: x for k, x in enumerate(flat) if type(x) in (Array, Number)}
        known = [0 if k in varying else x for k, x in enumerate(flat)] if varying else flat
        if (first := exactly(known, cell.dtype)) is None:
            self.restart(birth, None)
        numbers = wrap(first.reshape(shape))
        for k, x in varying.items():
            numbers[np.unravel_index(k, shape)] = x
        return Table(numbers, cell.weak, birth)

    def ask_for(self, items: object, least_depth: int = 1, like: Cell | None = None) -> None:
        """Start again with this list as a table, if it can be one."""
        _, birth, depth = self._born.get(id(items), (None, 0, 0))
        if depth >= least_depth and not cast(Any, current()).world.once and (found := _numbers(items, depth)):
            self.restart(birth, _cell_of(found[1], like))

    def restart(self, birth: int, cell: Cell | Holds | None) -> NoReturn:
        self.cells[birth], self.must_restart = cell, True
        raise TracingError("A list that traced values index or resize must hold only numbers. Use an array.")


def tables_of() -> Tables:
    return cast(Tables, current().flow.tables)  # type: ignore[attr-defined]


def _numbers(items: Any, depth: int) -> tuple[list[int], list[Any]] | None:
    """The shape and the elements, if the lists are of equal lengths and hold numbers."""
    shape, level = list[int](), [items]
    for _ in range(depth):
        if not all(isinstance(x, list) for x in level) or len(lengths := set(map(len, level))) != 1:
            return None
        shape += lengths
        level = [y for x in level for y in x]
    return (shape, level) if level and all(map(is_number, _one_of_each_type(level))) else None


def _one_of_each_type(flat: list[Any]) -> list[Any]:
    return list({id(x) if type(x) is Array else x.__class__: x for x in flat}.values())


def _cell_of(flat: list[Any], cell: Cell | None) -> Cell:
    for x in _one_of_each_type(flat):
        cell = Cell.of(x) if cell is None else cell.joined(Cell.of(x))
    assert cell is not None
    return cell


def exactly(numbers: list[Any], dtype: DType) -> Any:
    """As an array, unless that would change one."""
    given = np.array(numbers)
    if given.dtype.hasobject:
        return None
    with np.errstate(all="ignore"):
        found = given.astype(dtype)
    return found if np.array_equal(found, given, equal_nan=given.dtype.kind in "fc") else None


def is_unknown(index: object) -> bool:
    return type(index) is Array and not can_be_known(index)


def agree(a: object, b: object) -> None:
    """Before one variable may hold either: if one is a table, both are to be, of one dtype."""
    for one, other in ((a, b), (b, a)):
        if type(one) is Table and type(other) is Table:
            one.widen(other.cell)
        elif type(one) is Table:
            tables_of().ask_for(other, like=one.cell)


class Written:
    """A list, while one of its items is assigned."""

    def __init__(self, items: list[Any]) -> None:
        self._items = items

    def __getitem__(self, index: Any) -> object:
        return self._checked(index)[index]

    def __setitem__(self, index: Any, value: object) -> None:
        self._checked(index)[index] = value

    def _checked(self, index: object) -> list[Any]:
        if is_unknown(index):
            tables_of().ask_for(self._items)
        return self._items


class Table:
    """It passes for a list. A row is a table too, on a view of ``numbers``."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, numbers: Array, weak: bool, birth: int) -> None:
        self.numbers, self.cell, self.birth = numbers, Cell(numbers.dtype, weak), birth
        tables_of().memories.add(numbers._memory)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def on(self, numbers: Array) -> Table:
        return Table(numbers, self.cell.weak, self.birth)

    def widen(self, cell: Cell) -> None:
        if (wider := self.cell.joined(cell)) != self.cell:
            tables_of().restart(self.birth, wider)

    def _has_rows(self) -> bool:
        return True

    def _joined(self) -> Rows:
        return Rows(self.numbers, None, self.cell.weak)

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[object]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> object:
        if type(index) is slice:
            return self._copied(self.numbers[index])
        found: Any = self.numbers[as_int(index)]
        if found.ndim:
            return self.on(found)
        return as_pythons(found) if self.cell.weak else found

    def __setitem__(self, index: Any, value: Any) -> None:
        if type(index) is slice or self.numbers.ndim > 1 or not is_number(value):
            self._stay_a_list()
        self.widen(Cell.of(value))
        if not is_traced(value) and type(value) is not Number and exactly([unwrapped(value)], self.cell.dtype) is None:
            self._stay_a_list()
        self.numbers[as_int(index)] = value

    def _copied(self, numbers: Any) -> Table:
        if numbers.ndim > 1:  # the copy would share its rows
            self._stay_a_list()
        return self.on(numbers.copy())

    def copy(self) -> Table:
        return self._copied(self.numbers)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Table:
        return self.on(cast(Any, self.numbers).copy())

    def index(self, *args: Any) -> int:
        return list(self).index(*args)

    def __repr__(self) -> str:
        return repr(list(self))

    def _stay_a_list(self, *_: object) -> NoReturn:
        tables_of().restart(self.birth, None)

    append = extend = insert = pop = remove = clear = sort = reverse = count = __delitem__ = _stay_a_list
    __add__ = __radd__ = __mul__ = __rmul__ = __eq__ = __lt__ = __le__ = __gt__ = __ge__ = _stay_a_list


def as_lists(numbers: Any, weak: bool) -> list[object]:
    """A table's value, after the call."""
    if weak:
        return cast(list[object], numbers.tolist())
    return list(numbers) if numbers.ndim == 1 else [as_lists(row, weak) for row in numbers]
