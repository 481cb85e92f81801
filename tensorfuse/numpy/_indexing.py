"""``x[key]`` and ``x[key] = y``: a view for the slices, and then a gather or a scatter for the index arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsInt

import numpy as np

from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.graph.variable import Constant, Variable
from tensorfuse.numpy._core import layout
from tensorfuse.numpy._core.array import Array, Length, Masked, Shape, View, Write, new, weak
from tensorfuse.numpy._core.integers import as_int, bounds_of, count_of_range
from tensorfuse.numpy._core.lengths import computed, fix, follows_from_lengths
from tensorfuse.numpy._core.lifting import shapes_of
from tensorfuse.numpy._core.numbers import Number, derive, is_symbolic, pin
from tensorfuse.numpy._core.operands import (
    Literal,
    as_array_of_rows,
    as_length,
    as_number,
    asarray,
    broadcast_shapes,
    differ,
    in_dtype,
    is_array,
    is_static,
    is_traced,
    leaves,
    operand,
    same,
    size_of,
    sizes,
    stretched,
    unwrapped,
)
from tensorfuse.numpy._core.table import by_numpy, fill, xp
from tensorfuse.numpy._core.tracing import current, limit
from tensorfuse.numpy._core.windows import past_writes
from tensorfuse.numpy._ufuncs import whole_of
from tensorfuse.ops.axes import DimShuffle, Rebroadcast, as_size, dimshuffle
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.index import Gather, Scatter, Slice, SliceUpdate, Wrap
from tensorfuse.ops.order import nonzero
from tensorfuse.ops.reduce import reduce
from tensorfuse.ops.shape import Flip, Iota, broadcast
from tensorfuse.ops.subtensor import affine, subtensor, update_subtensor

_INT64, _ALL = np.dtype("int64"), slice(None)
_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays are valid "
    "indices"
)


def _entry(x: Any) -> Any:
    """None, an ellipsis, a slice, an int or an array."""
    if x is None or x is Ellipsis or type(x) in (slice, int):
        return x
    if (
        not is_array(x)
        and type(x) is not Number
        and not isinstance(x, (bool, np.bool_, np.ndarray))
        and hasattr(x, "__index__")
    ):
        return operator.index(x)
    x = as_array_of_rows(x)
    a = operand(np.zeros(0, int) if isinstance(x, (list, tuple, range)) and not len(x) else x)
    if a.dtype.kind not in "biu":
        raise IndexError(
            f"arrays used as indices must be of integer (or boolean) type; got {a.dtype}" if a.ndim else _INVALID
        )
    return int(a._known) if a._concrete and a._scalar and a.dtype != bool else a


def _is_advanced(entry: Any) -> bool:
    return is_array(entry) and (entry.dtype == bool or not entry._scalar)


def _spans(entry: Any) -> int:
    return 0 if entry is None or entry is Ellipsis else entry.ndim if is_array(entry) and entry.dtype == bool else 1


def _parsed(a: Array, key: Any) -> tuple[list[Any], int | None]:
    """An entry for every axis, and the place of an ellipsis, which keeps index arrays apart even if it spans none."""
    entries = [_entry(x) for x in (key if type(key) is tuple else (key,))]
    dots = [i for i, entry in enumerate(entries) if entry is Ellipsis]
    if len(dots) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if (used := sum(map(_spans, entries))) > a.ndim:
        raise IndexError(f"too many indices for array: array is {a.ndim}-dimensional, but {used} were indexed")
    at = dots[0] if dots else len(entries)
    entries[at : at + 1] = [_ALL] * (a.ndim - used)
    return entries, dots[0] if dots else None


# Slices, integers and new axes.


class _Cut(NamedTuple):
    """Positions along one axis, in rising order. With no length, the axis is dropped."""

    start: int | Variable
    length: Length | None
    step: int = 1


def _out_of_bounds(index: int, axis: int, n: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {n}")


def _position(index: int, axis: int, n: int) -> int:
    if not -n <= index < n:
        raise _out_of_bounds(index, axis, n)
    return index % n


def _lowest(n: int, start: int | None, stop: int | None, step: int | None) -> int:
    positions = range(n)[start:stop:step]
    return min(positions[0], positions[-1]) if positions else 0


def _count(n: int, start: int | None, stop: int | None, step: int | None) -> int:
    return len(range(n)[start:stop:step])


def _guarded_position(index: Length, axis: int, n: Length) -> Length:
    if not -n <= index < n:
        raise _out_of_bounds(index, axis, n)
    return index + n if index < 0 else index


def _symbolic_cut(n: Length, start: Length, stop: Length, step: int) -> _Cut:
    """As ``slice.indices``. Guards say from which end each bound counts, and whether it lies inside."""
    low, high = (0, n) if step > 0 else (-1, n - 1)

    def inside(end: Length, default: Length) -> Length:
        if end is None:
            return default
        return max(as_int(end) + n, low) if end < 0 else min(as_int(end), high)

    first, last = (inside(start, low), inside(stop, high)) if step > 0 else (inside(start, high), inside(stop, low))
    length = as_length(count_of_range(first, last, step))
    if type(length) is int and not length:
        return _Cut(0, 0, step)
    return _Cut(size_of(first if step > 0 else first + (length - 1) * step), length, step)


def _lies_within(x: Variable, most: Length) -> bool:
    """Whether an integer is from 0 to ``most`` in every step, by the symbolic counts of the loops around it."""
    trace, (terms, low) = current(), affine(x)
    high = low
    if not trace.symbols or terms.keys().isdisjoint(trace.counts):
        return False
    for y, k in terms.items():
        if y in trace.lengths:
            low, high = low + k * trace.lengths[y], high + k * trace.lengths[y]
        elif y in trace.counts and is_static([trace.counts[y]]):
            low, high = low + min(k, 0) * (trace.counts[y] - 1), high + max(k, 0) * (trace.counts[y] - 1)
        else:
            return False
    return bool(low >= 0 and high <= most)


def _cut(entry: Any, axis: int, n: Length) -> _Cut | None:
    """None if the length of a slice is known only when the function runs."""
    if type(entry) is not slice:
        if is_static([n]) and (type(index := _bound(entry)) is int or type(index) is Number):
            if is_symbolic(n) or is_symbolic(index):
                return _Cut(size_of(_guarded_position(as_int(index), axis, n)), None)
        if type(n) is int and type(entry) is int:
            return _Cut(_position(entry, axis, n), None)
        if type(n) is int and type(entry) is Literal:
            return _Cut(Literal(derive(_position, entry._number, axis, n))._value, None)
        if type(n) is int and 0 <= (bounds := bounds_of(entry))[0] and bounds[1] < n:
            return _Cut(in_dtype(entry, _INT64), None)
        if is_static([n]) and is_array(entry) and _lies_within(index := in_dtype(entry, _INT64), n - 1):
            return _Cut(index, None)
        place = Wrap()(in_dtype(operand(entry), _INT64), as_size(size_of(n)))
        if current().handlers:  # the view may be read only after the try
            current().watch(place)
        return _Cut(place, None)
    start, stop, step = map(_bound, leaves(entry))
    step = 1 if step is None else operator.index(step)
    if start is None and stop is None and step in (1, -1):
        return _Cut(0, n, step)
    if is_static([n]) and not is_array(start) and not is_array(stop) and any(map(is_symbolic, (n, start, stop))):
        return _symbolic_cut(n, start, stop, step)
    if type(n) is int and not is_array(start) and not is_array(stop):
        if Number not in (type(start), type(stop)):
            return _Cut(_lowest(n, start, stop, step), _count(n, start, stop, step), step)
        # Only the length is pinned, so a window may move without another trace.
        length = pin(derive(_count, n, start, stop, step))
        if type(start) is not Number and step > 0:
            return _Cut(_lowest(n, start, None, step), length, step)
        return _Cut(Literal(derive(_lowest, n, start, stop, step))._value, length, step)
    if current().scope is not current().top and is_array(start) and is_array(stop) and step > 0:
        first, last = in_dtype(start, _INT64), in_dtype(stop, _INT64)
        (terms, low), (others, high) = affine(first), affine(last)
        if (width := _whole_width(first, last)) is not None and is_static([n]) and 0 <= width <= n:
            inside = (first >= 0) & (last <= size_of(n))
            current().insist(inside, "A window that this loop collects runs over the array's end. Pad the array.")
            return _Cut(E.switch(inside, first, 0), len(range(0, width, step)), step)
        if terms == others and 0 <= high - low and not (type(n) is int and high - low > n):
            if type(n) is int and bounds_of(start)[0] >= 0 and bounds_of(stop)[1] <= n:
                return _Cut(first, len(range(low, high, step)), step)
            if is_static([n]) and _lies_within(first, n - (high - low)):
                return _Cut(first, len(range(low, high, step)), step)
            if current().scope.site is not None:  # Python's own loop, in which it may run over the end
                fix([n])  # so that its bounds may show that it does not
                return None
            inside = (first >= 0) & (last <= size_of(n))
            message = limit("A window that moves in a loop or under vmap must lie inside the array. Pad the array.")
            return _Cut(
                Check("IndexError", message)(E.switch(inside, first, 0), inside), len(range(low, high, step)), step
            )
    return None


def _whole_width(first: Variable, last: Variable) -> int | None:
    """Of a window whose place depends on data, if a loop around it needs it to keep its length."""
    trace = current()
    if not any(scope.site in trace.whole_windows for scope in trace.scope.outward()):
        return None
    terms, width = affine(last - first)
    if affine(first)[0].keys() <= trace.counts.keys() | trace.lengths.keys():
        return None
    if any(k and y not in trace.lengths for y, k in terms.items()):
        return None
    return int(width + sum(k * pin(trace.lengths[y]) for y, k in terms.items() if k))


def _bound(x: Any) -> Any:
    x = as_number(x)
    if x is None or type(x) in (int, Number):
        return x
    if type(x) is Literal:
        return x._number
    if is_traced(x) and (x := operand(x)).dtype.kind in "iu" and not x.ndim:
        return x
    return operator.index(x)


def _basic(a: Array, entries: list[Any]) -> Array:
    by_axis = [entry for entry in entries if entry is not None]
    found = [_cut(entry, axis, n) for axis, (entry, n) in enumerate(zip(by_axis, a.shape, strict=True))]
    for axis in [axis for axis, cut in enumerate(found) if cut is None]:
        a = _varying_slice(a, axis, by_axis[axis])
    cuts = [cut or _Cut(0, n) for cut, n in zip(found, a.shape, strict=True)]
    axes = iter(range(a.ndim))
    sources: list[Any] = ["x" if entry is None else next(axes) for entry in entries]
    order = [axis for axis in sources if axis == "x" or cuts[axis].length is not None]
    boxed = [axis for axis, (cut, n) in enumerate(zip(cuts, a.shape, strict=True)) if not same(cut.length, n)]
    box = (tuple(boxed), tuple(abs(cuts[axis].step) for axis in boxed))
    bounds = [
        as_size(x) for i in boxed for x in (cuts[i].start, size_of(1 if cuts[i].length is None else cuts[i].length))
    ]
    flipped = tuple(axis for axis, cut in enumerate(cuts) if cut.step < 0)
    is_from_outside = a._memory.writes is not None

    def read(x: Variable) -> Variable:
        x = Slice(*box)(x, *bounds) if boxed else x
        if (
            is_from_outside
            and any(is_symbolic(cuts[axis].length) for axis in boxed)
            and current().scope is current().top
        ):
            x = past_writes(x)
        return dimshuffle(Flip(flipped)(x) if flipped else x, order)

    def write(x: Variable, y: Variable) -> Variable:
        y = dimshuffle(y, [order.index(axis) if axis in order else "x" for axis in range(x.ndim)])
        y = Flip(flipped)(y) if flipped else y
        return SliceUpdate(*box, "set")(x, y, *bounds) if boxed else y

    # NumPy needs no length for a whole axis.
    plain = [
        _Cut(cut.start, None if cut.length is None else size_of(cut.length), cut.step)
        if axis in boxed
        else slice(None, None, cut.step)
        for axis, cut in enumerate(cuts)
    ]
    where = tuple(x for cut in plain if type(cut) is _Cut for x in cut if isinstance(x, Variable))
    replay = None if where or None in found else operator.itemgetter(_numpy_key(sources, plain, ()))
    moved = (lambda x, *values: x[_numpy_key(sources, plain, values)]), where
    shape = tuple(1 if axis == "x" else cuts[axis].length for axis in order)
    strides = a._strides and tuple(0 if axis == "x" else a._strides[axis] * cuts[axis].step for axis in order)
    identity = (box, flipped, tuple(order), *(int(x.data) if isinstance(x, Constant) else x for x in bounds))
    is_row = replay is not None and boxed == [0] and not flipped and order == list(range(1, a.ndim))
    view = View(read, write, replay, identity, moved, cuts[0].start if is_row and type(cuts[0].start) is int else None)
    return a._viewed(view, shape, (0,) * len(shape) if strides == () else strides)


def _numpy_key(
    sources: Sequence[int | str], cuts: Sequence[_Cut | slice], values: Sequence[SupportsInt]
) -> tuple[object, ...]:
    """``values`` are those of the starts and lengths that are traced."""
    rest = map(int, values)
    entries = [
        cut if isinstance(cut, slice) else _numpy_entry(*(next(rest) if isinstance(x, Variable) else x for x in cut))
        for cut in cuts
    ]
    return (*(entries[axis] if isinstance(axis, int) else None for axis in sources), ...)


def _numpy_entry(start: int, length: int | None, step: int) -> int | slice:
    if length is None:
        return start
    if not length:
        return slice(None, 0, abs(step))
    last = start + (length - 1) * abs(step)
    return slice(start, last + 1, step) if step > 0 else slice(last, start - 1 if start else None, step)


def _varying_slice(a: Array, axis: int, entry: slice) -> Array:
    start, stop = (x if x is None else in_dtype(operand(x), _INT64) for x in map(_bound, (entry.start, entry.stop)))
    step = None if entry.step is None else operator.index(entry.step)
    key = (*[_ALL] * axis, slice(start, stop, step))

    def moved(x: NumpyArray, *values: SupportsInt) -> NumpyArray:
        rest = map(int, values)
        first, last = (None if end is None else next(rest) for end in (start, stop))
        return x[(_ALL,) * axis + (slice(first, last, step),)]

    def write(x: Variable, y: Variable) -> Variable:
        return update_subtensor(subtensor(x, key), y, "set")

    ends = tuple(end for end in (start, stop) if end is not None)
    view = View(lambda x: subtensor(x, key), write, None, moved=(moved, ends))
    memo, name = current().memo, ("slice", size_of(a.shape[axis]), key[-1].start, key[-1].stop, step)
    if name not in memo:
        memo[name] = shapes_of([view.read(a._value)])[0][axis]
    strides = a._strides and tuple(n * (step or 1) if i == axis else n for i, n in enumerate(a._strides))
    return a._viewed(view, (*a.shape[:axis], memo[name], *a.shape[axis + 1 :]), strides)


# Index arrays.


def selected(mask: Array) -> tuple[Array, list[Array]]:
    """The mask as it is now, and the positions where it holds. Equal masks give the same ones."""
    memo, key = current().memo, ("mask", mask._value, current().scope)
    if key not in memo:
        if mask._concrete:
            positions = list(by_numpy(np.nonzero, [mask], {}))
        else:
            count = weak(mask._value.astype("int64").sum())
            positions = [new(x, (count,)) for x in nonzero(mask._value, count._value)]
        memo[key] = new(mask._value, mask.shape), positions
    return memo[key]  # type: ignore[return-value]


def _guard_bounds(index: Array, axis: int, n: Length) -> None:
    """Indices that a fixed trace would know are checked before the work starts, as they would be there."""
    if index._concrete:
        ends = [int(index._known.min()), int(index._known.max())]
    elif not (is_static(index.shape) and follows_from_lengths(x := index._value)):
        return
    else:
        while x.owner is not None and isinstance(x.owner.op, (DimShuffle, Rebroadcast)):
            x = x.owner.inputs[0]
        if x.owner is not None and isinstance(x.owner.op, Iota):
            ends = [computed(x.owner.inputs[0]) - 1]
        else:
            ends = [computed(reduce(kind, x)) for kind in ("min", "max")]
    for end in ends:
        if not -n <= end < n:
            raise _out_of_bounds(end, axis, n)


@dataclass
class _Advanced:
    """``part`` is the view that the slices give, and ``indices`` go into some of its axes."""

    part: Array
    indices: dict[int, Array]
    #: The axes whose indices come from a mask, and so need no check.
    valid: set[int]
    #: Where the indices' axes stand in the result.
    place: int
    #: The only index, if it is a traced mask of the leading axes.
    mask: Array | None

    def __post_init__(self) -> None:
        self.rest = [axis for axis in range(self.part.ndim) if axis not in self.indices]
        self.lead = broadcast_shapes(*(x.shape for x in self.indices.values()), error=IndexError)
        rank, count = len(self.lead), len(self.lead) + len(self.rest)
        self.order = [*range(rank, rank + self.place), *range(rank), *range(rank + self.place, count)]
        gathered = (*self.lead, *(self.part.shape[axis] for axis in self.rest))
        self.shape: Shape = tuple(gathered[i] for i in self.order)

    def _operands(self) -> tuple[Variable, list[Variable]]:
        checked = []
        for axis, index in self.indices.items():
            n = self.part.shape[axis]
            if index._concrete and type(n) is int:
                values = index._known.astype(_INT64)
                if values.size and 0 not in layout.nominal(self.lead) and not -n <= values.min() <= values.max() < n:
                    raise _out_of_bounds(values.min() if values.min() < -n else values.max(), axis, n)
                index = asarray(np.where(values < 0, values + n, values))
            elif axis not in self.valid:
                if is_static([n]) and 0 not in layout.nominal(self.lead):
                    _guard_bounds(index, axis, n)
                index = new(Wrap()(in_dtype(index, _INT64), as_size(size_of(n))), index.shape)
            checked.append(stretched(index, self.lead or (1,)))
        return dimshuffle(self.part._value, [*self.indices, *self.rest]), checked

    def read(self) -> Array:
        x, indices = self._operands()
        y = Gather()(x, *indices)
        y = dimshuffle(y if self.lead else dimshuffle(y, range(1, y.ndim)), self.order)
        result = new(y, self.shape, self._strides())
        if self.mask is not None:
            result._masked = Masked(new(self.part._value, self.part.shape), self.mask)
        return result

    def _strides(self) -> layout.Strides:
        """The indices' axes are the slowest in memory, and the others keep their order."""
        strides, rank = self.part._strides, len(self.lead)
        if strides is None or not all(layout.is_row_major(x.shape, x._strides) for x in self.indices.values()):
            return None
        slowest = [*range(rank), *(rank + i for i in layout.order_of([strides[axis] for axis in self.rest]))]
        return layout.dense(self.shape, [self.order.index(i) for i in slowest])

    def write(self, value: Array, mode: str) -> None:
        part, y = self.part, stretched(value, self.shape, self.part.dtype)
        if self.mask is not None and (whole := whole_of(value, self.mask, self.shape)) is not None:
            mask = self.mask[(..., *[None] * len(self.rest))]
            y, x = stretched(whole, part.shape, part.dtype), part._value
            x = E.switch(mask._value, y if mode == "set" else x + y, x)
            return part._assign(x, Write(part, x, self.mask))
        y = dimshuffle(y, np.argsort(self.order).tolist())
        x, indices = self._operands()
        y, axes = y if self.lead else broadcast(y, [1, *sizes(self.shape)]), (*self.indices, *self.rest)
        x = Scatter(mode)(x, y, *indices)
        places = tuple(new(index, self.lead or (1,)) for index in indices)
        written = Write(part, y if mode == "set" else Gather()(x, *indices), None, axes, places)
        part._assign(dimshuffle(x, np.argsort(axes).tolist()), written)


def _advanced(a: Array, entries: list[Any], dots: int | None) -> _Advanced:
    basic: list[Any] = []
    indices: dict[int, Array] = {}
    masks, valid, axis, apart = [], set[int](), 0, False
    for k, entry in enumerate(entries):
        if entry is None or type(entry) is slice:
            basic.append(entry)
        else:
            apart |= bool(indices) and (max(indices) != len(basic) - 1 or k == dots)
            if type(entry) is int or entry.dtype != bool:
                found, spans = [asarray(entry)], [_ALL]
            else:
                for i, (n, m) in enumerate(zip(a.shape[axis:], entry.shape, strict=False)):
                    if differ(n, m):
                        raise IndexError(
                            f"boolean index did not match indexed array along axis {axis + i}; size of axis is {n} "
                            f"but size of corresponding boolean axis is {m}"
                        )
                mask, found = selected(entry if entry.ndim else entry[None])
                fits = all(n is m or is_static((n, m)) for n, m in zip(a.shape[axis:], entry.shape, strict=False))
                if not fits:
                    lengths = [
                        E.eq(as_size(size_of(n)), size_of(m)) for n, m in zip(a.shape[axis:], entry.shape, strict=False)
                    ]
                    check = Check("IndexError", "The boolean index does not match the shape of the indexed axes")
                    found = [new(check(x._value, *lengths), x.shape) for x in found]
                valid.update(range(len(basic), len(basic) + len(found)))
                masks += [mask] if fits and entry.ndim and not entry._concrete else []
                spans = [_ALL] * entry.ndim if entry.ndim else [None]  # type: ignore[list-item]
            indices.update(enumerate(found, len(basic)))
            basic += spans
        axis += _spans(entry)
    leading = len(masks) == 1 and list(indices) == list(range(masks[0].ndim))
    return _Advanced(_basic(a, basic), indices, valid, 0 if apart else min(indices), masks[0] if leading else None)


def _is_known(a: Array, key: Any, entries: list[Any]) -> bool:
    return a._concrete and not any(type(x) is Number or is_traced(x) for x in leaves([key, entries]))


def getitem(a: Array, key: Any) -> Any:
    entries, dots = _parsed(a, key)
    if any(map(_is_advanced, entries)):
        if _is_known(a, key, entries):
            return by_numpy(operator.getitem, [a, key], {})
        return _advanced(a, entries, dots).read()
    if len(entries) == a.ndim and dots is None and not any(x is None or type(x) is slice for x in entries):
        if _is_known(a, key, entries):
            return a._known[tuple(entries)]
        return new(_basic(new(a._value, a.shape, scalar=False), entries)._value, ())
    return _basic(a, entries)


def _as_value(a: Array, value: Any, ndim: int) -> Array:
    if isinstance(value, (list, tuple)) and not any(type(x) is Number or is_traced(x) for x in leaves(value)):
        value = np.array(unwrapped(value), a.dtype)
    y = operand(value)
    while y.ndim > ndim and y.shape[0] == 1:
        y = asarray(y[0])
    return y


def setitem(a: Array, key: Any, value: Any) -> None:
    if type(value) is Array and value._memory in a._memory.twins:  # it is read before the write makes it stale
        value = xp.copy(value)
    a._check_writable()
    (entries, dots), value = _parsed(a, key), as_array_of_rows(value)
    if any(map(_is_advanced, entries)):
        if _is_known(a, key, entries) and not any(type(x) is Number or is_traced(x) for x in leaves(value)):
            a._known[unwrapped(key)] = unwrapped(value)
        else:
            index = _advanced(a, entries, dots)
            index.write(_as_value(a, value, len(index.shape)), "set")
        return
    part = _basic(a, entries)
    # `x[key] += y` has written through its view already.
    if not (
        type(value) is Array
        and value._parent is a
        and part._parent is a
        and value._view.key is not None
        and value._view.key == part._view.key
    ):
        fill(part, _as_value(a, value, part.ndim))


def add_at(a: Array, key: Any, value: Array) -> None:
    """``numpy.add.at``: where an index repeats, every value counts."""
    a._check_writable()
    entries, dots = _parsed(a, key)
    if any(map(_is_advanced, entries)):
        return _advanced(a, entries, dots).write(value, "add")
    fill(part := _basic(a, entries), xp.add(part, value))
