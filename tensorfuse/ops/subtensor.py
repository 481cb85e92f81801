"""NumPy's indexing as users write it, and its translation into slices, gathers and scatters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.graph.tracing import active
from tensorfuse.graph.types import Type
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import as_size, dims, dimshuffle, pad_left, with_pattern
from tensorfuse.ops.constants import as_tensor, is_integer, tensor_type
from tensorfuse.ops.control import Check
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import Gather, Scatter, Slice, SliceUpdate, Wrap, may_repeat, numbered
from tensorfuse.ops.order import nonzero
from tensorfuse.ops.primitive import Primitive, Rewritten, Shapes
from tensorfuse.ops.reduce import sum_like
from tensorfuse.ops.shape import Flip, broadcast, full_like, iota
from tensorfuse.ops.traits import Trait

# A pattern has an entry for each leading axis: INDEX for an integer scalar or array, or (start, stop, step) for a
# slice, each part None, an int or OPERAND. None adds an axis, and GAP is an ellipsis that stands for no axis.
# INDEX and OPERAND take the next index operand.
INDEX, OPERAND, GAP = "index", "?", "..."
FULL = (None, None, None)


def _entries(pattern: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    """The index as NumPy spells it."""
    rest = iter(operands)
    return [
        next(rest)
        if entry == INDEX
        else Ellipsis
        if entry == GAP
        else entry and slice(*(next(rest) if part == OPERAND else part for part in entry))
        for entry in pattern
    ]


class _Layout:
    """Where the axes of ``x[entries]`` come from."""

    def __init__(self, x: Variable, entries: list[Any]) -> None:
        used = sum(entry is not None and entry is not Ellipsis for entry in entries)
        entries = entries + [slice(None)] * (x.ndim - used)
        self.by_axis = [entry for entry in entries if entry is not None and entry is not Ellipsis]
        indices = [entry for entry in entries if isinstance(entry, Variable)]
        self.rank = max((index.ndim for index in indices), default=0)
        #: For each axis of the result: an axis of x, "x" for a new one, or ("index", k) for axis k of the indices.
        self.axes: list[Any] = []
        where, axis = [], 0
        for entry in entries:
            if isinstance(entry, Variable):
                where.append(len(self.axes))
            elif entry is not Ellipsis:
                self.axes.append("x" if entry is None else axis)
            axis += entry is not None and entry is not Ellipsis
        if self.rank:
            places = [i for i, entry in enumerate(entries) if isinstance(entry, Variable)]
            at = where[0] if places[-1] - places[0] == len(places) - 1 else 0
            self.axes[at:at] = [("index", k) for k in range(self.rank)]
        self.arrays = [pad_left(index, self.rank) for index in indices if index.ndim]

    def pattern(self, x: Variable) -> tuple[bool, ...]:
        def unit(source: Any) -> bool:
            if isinstance(source, tuple):
                return all(index.broadcastable[source[1]] for index in self.arrays)
            if source == "x":
                return True
            entry = self.by_axis[source]
            static = not any(isinstance(part, Variable) for part in (entry.start, entry.stop, entry.step))
            return bool(x.broadcastable[source] and static and len(range(1)[entry]) == 1)

        return tuple(map(unit, self.axes))


def _bounds(entry: slice, n: Variable) -> tuple[Any, Any, Any]:
    """The first position, the length and the step that a Python slice means on an axis of length ``n``."""
    step = 1 if entry.step is None else entry.step
    backwards = as_size(step) < 0
    low, high = E.switch(backwards, as_size(-1), 0), E.switch(backwards, n - 1, n)

    def clamp(bound: Any, default: Variable) -> Any:
        if bound is None:
            return default
        bound = as_size(bound)
        return E.switch(bound < 0, E.maximum(bound + n, low), E.minimum(bound, high))

    start, stop = clamp(entry.start, E.switch(backwards, high, low)), clamp(entry.stop, E.switch(backwards, low, high))
    stride = abs(as_size(step))
    span = E.maximum(E.switch(backwards, start - stop, stop - start), 0)
    return start, (span + (stride - 1)) // stride, step


def _unclamped(s: Shapes, entry: slice, n: Any) -> tuple[Any, Any, int] | None:
    """Like ``_bounds``, on the assumption that the slice lies inside the axis."""
    if entry.step is not None:
        return None
    if isinstance(entry.start, Variable) and isinstance(entry.stop, Variable) and s.in_loop:
        # A window that slides with the step has a fixed length, so the engine can run the loop alone.
        (a, start), (b, stop) = affine(entry.start), affine(entry.stop)
        if a != b or stop < start:
            return None
        inside = (entry.start >= 0) & (entry.stop <= n)
        s.require(inside, "The window lies inside the axis")
        s.require(n >= stop - start, "The window fits the axis")
        return E.switch(inside, entry.start, 0), stop - start, 1
    if isinstance(n, int) or isinstance(entry.start, Variable) or isinstance(entry.stop, Variable):
        return None
    start, stop = entry.start or 0, entry.stop
    if stop is not None and stop > 2**24:  # such as sys.maxsize, for "to the end"
        return None
    # An end is "so many from the back" or "so many from the front".
    spans = (stop is None or stop < 0) - (start < 0)
    gap = (stop or 0) - start
    if spans < 0 or spans == 0 and gap < 0:
        return None
    s.require(n >= (-gap if spans else max(-start, stop or 0)), "The slice lies inside the axis")
    return (n + start if start < 0 else start), (n + gap if spans else gap), 1


def affine(x: Variable, depth: int = 0) -> tuple[dict[Variable, int], int]:
    """An integer scalar as multiples of other variables, and a constant."""
    if isinstance(x, Constant):
        return {}, int(x.data)
    kind = getattr(x.owner and x.owner.op, "name", None)
    if kind == "check":
        return affine(x.owner.inputs[0], depth)
    if depth < 6 and kind in ("cast", "add", "sub", "mul") and all(map(is_integer, x.owner.inputs)):
        (a, c), *rest = (affine(item, depth + 1) for item in x.owner.inputs)
        if not rest:
            return a, c
        b, d = rest[0]
        if kind == "sub":
            b, d = {key: -k for key, k in b.items()}, -d
        if kind != "mul":
            return {key: a.get(key, 0) + b.get(key, 0) for key in (*a, *b)}, c + d
        if not (a and b):
            return {key: k * (d if a else c) for key, k in (a or b).items()}, c * d
    return {x: 1}, 0


class _Access:
    """``x[entries]`` in three steps: take a box, arrange its axes, then gather by the index arrays."""

    def __init__(self, x: Variable, entries: list[Any], s: Shapes | None = None) -> None:
        self.layout = layout = _Layout(x, entries)
        self.window: list[tuple[int, int]] = []
        self.bounds: list[Variable] = []
        self.flipped: list[int] = []
        self.strided: list[tuple[int, Variable]] = []  # axes whose step is symbolic, with the positions to take
        indexed, indices = [], []
        for axis, (entry, n) in enumerate(zip(layout.by_axis, map(as_size, dims(x)), strict=True)):
            if isinstance(entry, Variable) and entry.ndim:
                indexed.append(axis)
                indices.append(pad_left(Wrap()(entry, n), layout.rank))
            elif isinstance(entry, Variable):
                self._box(axis, 1, Wrap()(entry, n), 1)
            elif entry.start is None and entry.stop is None and isinstance(entry.step, int) and entry.step == -1:
                self.flipped.append(axis)
            elif not (entry.start is None and entry.stop is None and entry.step is None):
                self._slice(axis, *(s and _unclamped(s, entry, s.of(x)[axis]) or _bounds(entry, n)))
        self.indices = _broadcast_together(indices)
        sliced = [source for source in layout.axes if isinstance(source, int)]
        self.order = indexed + sliced
        self.gathered = [("index", k) for k in range(layout.rank)] + sliced

    def _box(self, axis: int, step: int, start: Any, length: Any) -> None:
        self.window.append((axis, step))
        self.bounds += [as_size(start), as_size(length)]

    def _slice(self, axis: int, start: Variable, length: Variable, step: Any) -> None:
        if isinstance(step, Variable):
            self.strided.append((axis, start + iota(length) * step))
        elif step > 0:
            self._box(axis, step, start, length)
        else:
            self._box(axis, -step, E.switch(length > 0, start + (length - 1) * step, 0), length)
            self.flipped.append(axis)

    def _stages(self, x: Variable) -> list[Variable]:
        """The box, then the box after each axis with a symbolic step has been taken."""
        if self.window:
            x = Slice(*zip(*self.window, strict=True))(x, *self.bounds)
        stages = [Flip(tuple(self.flipped))(x) if self.flipped else x]
        for axis, positions in self.strided:
            stages.append(_swap(Gather()(_swap(stages[-1], axis), positions), axis))
        return stages

    def read(self, x: Variable) -> Variable:
        x = dimshuffle(self._stages(x)[-1], self.order)
        if self.indices:
            x = Gather()(x, *self.indices)
        return dimshuffle(x, ["x" if source == "x" else self.gathered.index(source) for source in self.layout.axes])

    def write(self, x: Variable, y: Variable, mode: str) -> Variable:
        y = broadcast(y, dims(self.read(x)))
        y = dimshuffle(y, [self.layout.axes.index(source) for source in self.gathered])
        stages = self._stages(x)
        if self.indices:
            y, mode = Scatter(mode)(dimshuffle(stages[-1], self.order), y, *self.indices), "set"
        y = dimshuffle(y, [self.order.index(axis) if axis in self.order else "x" for axis in range(x.ndim)])
        for (axis, positions), stage in zip(self.strided[::-1], stages[-2::-1], strict=True):
            y, mode = _swap(Scatter(mode)(_swap(stage, axis), _swap(y, axis), positions), axis), "set"
        if self.flipped:
            y = Flip(tuple(self.flipped))(y)
        if self.window:
            axes, steps = zip(*self.window, strict=True)
            return SliceUpdate(axes, steps, mode)(x, y, *self.bounds)
        return y if mode == "set" else x + y


def _swap(x: Variable, axis: int) -> Variable:
    return dimshuffle(x, [axis if i == 0 else 0 if i == axis else i for i in range(x.ndim)])


def _broadcast_together(indices: list[Variable]) -> list[Variable]:
    """Index arrays broadcast as in NumPy: by their lengths at run time, whatever their types say."""
    if len(indices) < 2:
        return indices
    shapes = [[as_size(n) for n in dims(index)] for index in indices]
    target = shapes[0]
    for shape in shapes[1:]:
        target = [E.switch(E.eq(a, 1), b, a) for a, b in zip(target, shape, strict=True)]
    return [Stretch()(index, *target) for index in indices]


@dataclass(frozen=True)
class Stretch(Primitive):
    """Broadcast an index array to the given sizes, also along axes whose length merely happens to be 1."""

    name = "stretch"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR
    surface = True

    def types(self, index: Variable, *sizes: Variable) -> Type:
        return tensor_type(index.dtype, (False,) * index.ndim)

    def compute(self, index: Any, *sizes: Any) -> Array:
        return np.broadcast_to(index, [int(n) for n in sizes])

    def speculate(self, s: Shapes, index: Variable, *sizes: Variable) -> Rewritten:
        return broadcast(index, sizes)

    def decompose(self, index: Variable, *sizes: Variable) -> Rewritten:
        for axis, (n, size) in enumerate(zip(map(as_size, dims(index)), sizes, strict=True)):
            size = Check("IndexError", "Index arrays cannot be broadcast together")(size, E.eq(n, 1) | E.eq(n, size))
            index = _swap(Gather()(_swap(index, axis), E.minimum(iota(size), n - 1)), axis)
        return index


@dataclass(frozen=True)
class _Indexing(Primitive):
    surface = True
    pattern: tuple[Any, ...]

    @property
    def idx_list(self) -> tuple[Any, ...]:
        """The index as Theano's op holds it, with a type in place of each operand."""
        return tuple(_entries(self.pattern, [tensor_type("int64", ())] * (3 * len(self.pattern))))

    def key(self, operands: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(_entries(self.pattern, [item if np.ndim(item) else int(item) for item in operands]))

    def sizes(self, node: Apply) -> Sequence[int]:
        parts = [part for entry in self.pattern for part in (entry if isinstance(entry, tuple) else [entry])]
        parts = [part for part in parts if part in (INDEX, OPERAND)]
        return [i for i, part in enumerate(parts, len(node.inputs) - len(parts)) if part == OPERAND]

    def differentiable(self, node: Apply) -> Sequence[int]:
        return self.linear or ()

    def __str__(self) -> str:
        def show(entry: Any) -> str:
            if not isinstance(entry, tuple):
                return str(entry)
            return ":".join("" if part is None else str(part) for part in (entry[:2] if entry[2] is None else entry))

        return f"{self.name}[{', '.join(map(show, self.pattern))}]"


@dataclass(frozen=True)
class Subtensor(_Indexing):
    """Operands: x, then the symbolic parts of the index."""

    name = "subtensor"
    traits = Trait.MOVES | Trait.COPIES | Trait.KEEPS_ERROR | Trait.MAY_FAIL
    view = True
    linear = (0,)
    __str__ = _Indexing.__str__

    def types(self, x: Variable, *operands: Variable) -> Type:
        return tensor_type(x.dtype, _Layout(x, _entries(self.pattern, operands)).pattern(x))

    def compute(self, x: Array, *operands: Any) -> Array:
        return x[self.key(operands)]

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        x, *operands = node.inputs
        return [IncSubtensor(self.pattern, "add")(full_like(x, 0, g.dtype), g, *operands)]

    def decompose(self, x: Variable, *operands: Variable) -> Rewritten:
        return _Access(x, _entries(self.pattern, operands)).read(x)

    def speculate(self, s: Shapes, x: Variable, *operands: Variable) -> Rewritten:
        return _Access(x, _entries(self.pattern, operands), s).read(x)


@dataclass(frozen=True)
class IncSubtensor(_Indexing):
    """Operands: x, y (a scalar or of the indexed part's rank, in x's dtype), then the symbolic parts of the index."""

    name = "inc_subtensor"
    traits = Trait.CARRIES
    linear = (0, 1)
    mode: str

    def types(self, x: Variable, y: Variable, *operands: Variable) -> Type:
        return x.type

    def compute(self, x: Array, y: Array, *operands: Any) -> Array:
        x, key = np.array(x), self.key(operands)
        if self.mode == "set":
            x[self.key([np.array(item, order="C") for item in operands])] = y  # so that the last one wins
        elif any(np.ndim(item) for item in operands):
            np.add.at(x, key, y)
        else:
            x[key] += y
        return x

    def vjp(self, node: Apply, g: Variable) -> Sequence[Variable]:
        _, y, *operands = node.inputs
        read = Subtensor(self.pattern)
        taken = read(g, *operands)
        if self.mode == "add":
            return g, sum_like(taken, y)
        # Theano gives every write to one place its gradient, and symbolic variables follow Theano.
        if active.get() is not None and may_repeat(operands):
            turns = numbered(taken)
            last = self(full_like(g, 0, "int64"), turns, *operands)
            taken = E.switch(E.eq(read(last, *operands), turns), taken, 0)
        return self(g, cast(0, g.dtype), *operands), sum_like(taken, y)

    def decompose(self, x: Variable, y: Variable, *operands: Variable) -> Rewritten:
        return _Access(x, _entries(self.pattern, operands)).write(x, y, self.mode)

    def speculate(self, s: Shapes, x: Variable, y: Variable, *operands: Variable) -> Rewritten:
        return _Access(x, _entries(self.pattern, operands), s).write(x, y, self.mode)


def subtensor(x: Variable, key: Any) -> Variable:
    """``x[key]``."""
    entries = [_as_entry(x, entry) for entry in (key if isinstance(key, tuple) else (key,))]
    is_mask = [isinstance(entry, Variable) and entry.dtype == "bool" for entry in entries]
    used = sum(
        e.ndim if mask else e is not None and e is not Ellipsis for e, mask in zip(entries, is_mask, strict=True)
    )
    if used > x.ndim:
        raise IndexError(f"Too many indices for {x}: it has {x.ndim} axes, and {used} were indexed.")
    if sum(entry is Ellipsis for entry in entries) > 1:
        raise IndexError(f"An index into {x} can have only one ellipsis (...).")
    pattern: list[Any] = []
    operands: list[Variable] = []
    for entry, mask in zip(entries, is_mask, strict=True):
        if entry is Ellipsis:
            pattern += [FULL] * (x.ndim - used) or [GAP]
        elif isinstance(entry, slice):
            parts = (entry.start, entry.stop, entry.step)
            pattern.append(tuple(OPERAND if isinstance(part, Variable) else part for part in parts))
            operands += [part for part in parts if isinstance(part, Variable)]
        elif entry is None:
            pattern.append(None)
        else:
            axis = sum(item is not None and item != GAP for item in pattern)
            indices = nonzero(_checked_mask(x, entry, axis)) if mask else [entry]
            pattern += [INDEX] * len(indices)
            operands += indices
    return Subtensor(tuple(pattern))(x, *operands)


def _as_entry(x: Variable, entry: Any) -> Any:
    if entry is None or entry is Ellipsis:
        return entry
    if isinstance(entry, slice):
        parts = [part if part is None else as_size(part) for part in (entry.start, entry.stop, entry.step)]
        start, stop, step = (int(part.data) if isinstance(part, Constant) else part for part in parts)
        if isinstance(step, int) and step == 0:
            raise ValueError(f"The step of a slice of {x} cannot be zero.")
        return slice(start, stop, step)
    if isinstance(entry, (int, np.integer)) and not isinstance(entry, bool):
        return as_size(int(entry))
    if isinstance(entry, (list, tuple, range)) and not len(entry):
        entry = np.zeros(0, "int64")
    index = as_tensor(entry)
    if isinstance(entry, bool) or not (is_integer(index) or index.dtype == "bool" and index.ndim):
        raise TypeError(
            f"An index into {x} must be integers or a boolean array; got {index}, of type {index.type}. "
            "Cast it with .astype('int64')."
        )
    return index


def _checked_mask(x: Variable, mask: Variable, axis: int) -> Variable:
    fits = [E.eq(as_size(a), b) for a, b in zip(dims(mask), dims(x)[axis:], strict=False)]
    return Check("IndexError", "The boolean index does not match the shape of the indexed axes")(mask, *fits)


def update_subtensor(part: Variable, y: Any, mode: str) -> Variable:
    """The tensor that ``part`` was indexed from, with ``y`` set there or added there."""
    y, op = as_tensor(y), part.owner and part.owner.op
    if y.ndim > part.ndim:
        raise TypeError(f"Cannot write {y}, which has {y.ndim} axes, into {part}, which has {part.ndim}.")
    if not isinstance(op, Subtensor):
        raise TypeError(f"The first argument must be the result of indexing, such as x[1:]; got {part}.")
    x, *operands = part.owner.inputs
    if y.ndim:
        y = pad_left(y, part.ndim)
        y = with_pattern(y, [a or b for a, b in zip(y.broadcastable, part.broadcastable, strict=True)])
    return IncSubtensor(op.pattern, mode)(x, cast(y, x.dtype), *operands)
