"""Adds the steps that put lazy arrays in memory."""

from __future__ import annotations

from collections.abc import Sequence

from tensorfuse.codegen.arrays import Array, Axes, Buffer, Shape, empty, may_agree, number, require
from tensorfuse.codegen.kernels.elementwise import neutral
from tensorfuse.codegen.lengths import Index, Length, at_most, estimate, fixed, in_pieces, product, terms_of, varies
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.steps import Block, Branch, Check, Let, Lines, Nest, Repeat, Store


class Steps:
    """One block. ``lines`` are those of the user's that the next steps are made for."""

    def __init__(self, schedule: Schedule, lines: Lines = frozenset()) -> None:
        self.schedule, self.lines = schedule, lines
        self.items: Block = []
        #: The loop that has these steps in its body, and the steps just before it.
        self.loop: tuple[Repeat, Steps] | None = None

    def before_loop(self, value: Array) -> Steps | None:
        """Where to work on a value in memory, if it is the same in each of several steps of the loop."""
        if self.loop is None or value.element.operands:
            return None
        (loop, before), indices = self.loop, (index for term in terms_of(value.view.offset) for index in term)
        is_same = value.view.buffer not in loop.writes and all(index.age < loop.counter.age for index in indices)
        return before if is_same and estimate(loop.count) > 2 else None

    def nest(
        self, shape: Shape, stores: list[Store], combine: str = "", reduced: Axes = (), ordered: Axes = ()
    ) -> None:
        if 0 not in shape:
            self.items.append(Nest(shape, stores, self.lines, combine, reduced, ordered))

    def assign(self, target: Array, value: Array, combine: str = "", ordered: Axes = ()) -> None:
        require(len(target.shape) == len(value.shape) and all(map(may_agree, target.shape, value.shape)))
        assert target.dtype == value.dtype, f"a store of {value.dtype} in {target.dtype}"
        self.nest(target.shape, [Store(target.element, value.element)], combine, (), ordered)

    def let(self, value: Array, lows: Sequence[Length], highs: Sequence[Length], typical: int) -> Length:
        """An int64 scalar as a length. The caller vouches for the bounds."""
        self.items.append(Let(index := Index(lows, highs, typical), self.buffer(value)))
        return index.value

    def as_one(self, block: Block) -> None:
        """In a branch that is always taken: each outermost step is a function, and an index is known within one."""
        self.items.append(Branch((0,), block, []))

    def check(self, *lengths: Length) -> None:
        """That none is negative."""
        unproved = tuple(n for n in lengths if not at_most(0, n))
        require(all(map(varies, unproved)))
        if unproved:
            self.items.append(Check(unproved))

    def stored(self, value: Array, order: Axes = ()) -> Array:
        """A copy in a buffer of its own."""
        self.assign(result := empty(value.shape, value.dtype, order), value)
        return result

    def kept(self, value: Array) -> Array:
        """A copy that lies as its operands do. So images keep their channels last from one convolution to the next."""
        return self.stored(value, value.order)

    def strided(self, value: Array) -> Array:
        return value if value.is_strided else self.kept(value)

    def framed(self, outside: Array, starts: Shape, box: Shape, order: Axes) -> tuple[Array, Array]:
        """New memory with ``outside``'s elements around a box, and that box, which is still to be written."""
        inside = result = empty(outside.shape, outside.dtype, order)
        for axis, (start, n) in enumerate(zip(starts, box, strict=True)):
            for first, length in ((0, start), (start + n, outside.shape[axis] - start - n)):
                self.assign(inside.window(axis, first, length), outside.window(axis, first, length))
            inside, outside = inside.window(axis, start, n), outside.window(axis, start, n)
        return result, inside

    def dense(self, value: Array) -> Array:
        return value if value.is_dense else self.stored(value)

    def buffer(self, value: Array) -> Buffer:
        found = value.whole_buffer or self.stored(value).whole_buffer
        assert found is not None
        return found

    def reshaped(self, value: Array, shape: Sequence[Length]) -> Array:
        new, order = tuple(shape), value.order
        found = value.reshaped(new)
        if found is None:
            fits = order and empty(value.shape, value.dtype, order).reshaped(new)
            found = self.stored(value, order if fits else ()).reshaped(new)
        assert found is not None
        return found

    def reduced(self, combine: str, value: Array, axes: Sequence[int]) -> Array:
        kept = [axis for axis in range(len(value.shape)) if axis not in axes]
        shape = tuple(value.shape[axis] for axis in kept)
        if 0 in value.shape:
            return number(neutral(combine, value.dtype), value.dtype).stretched(shape)
        result = empty(shape, value.dtype, tuple(kept.index(axis) for axis in value.order if axis in kept))
        splits = combine != "mul" and not varies(*value.shape) and estimate(value.size) >= self.schedule.large_reduction
        self.total_into(result, combine, value, axes, splits)
        return result

    def total_into(
        self,
        result: Array,
        combine: str,
        value: Array,
        axes: Sequence[int],
        splits: bool = False,
        stack: int | None = None,
    ) -> None:
        kept = iter(range(len(result.shape)))
        target = result.transposed(["x" if axis in axes else next(kept) for axis in range(len(value.shape))])
        stores = [Store(target.element, value.element)]
        self.items.append(Nest(value.shape, stores, self.lines, combine, tuple(axes), splits=splits, stack=stack))

    def total_in_parts(self, result: Array, combine: str, value: Array, axes: Sequence[int]) -> None:
        """A large array is reduced in parts, which threads share. They follow from its shape."""
        lengths, size, order = fixed(value.shape), estimate(value.size), value.order
        terms = estimate(product(lengths[axis] for axis in axes))
        large, count = self.schedule.large_reduction, self.schedule.reduction_parts
        is_along_rows = next((k for k in (order or range(len(lengths)))[::-1] if lengths[k] != 1), 0) in axes
        is_wide = size > terms * self.schedule.small_nest
        if is_wide and not is_along_rows and size >= self.schedule.uncached // 4:  # each thread then reads whole rows
            count = min(count, terms // self.schedule.long_sum)
            is_split = count >= 4
        else:
            has_rows = is_along_rows and size // terms >= count  # which are parts enough
            is_split = size >= large and terms >= max(large // count, 2) and not is_wide and not has_rows
        if not is_split:
            self.total_into(result, combine, value, axes)
            return
        first = next(axis for axis in order or sorted(axes) if axis in axes and lengths[axis] > 1)
        whole, part, rest = in_pieces(lengths[first], max(estimate(lengths[first]) // count, 1))
        parts = self.reshaped(
            value.window(first, 0, whole * part), (*lengths[:first], whole, part, *lengths[first + 1 :])
        ).transposed([first, *range(first), *range(first + 1, len(lengths) + 1)])
        inner = tuple(1 + axis for axis in result.order or range(len(result.shape)))
        totals = empty((whole + bool(rest), *result.shape), value.dtype, (0, *inner))
        self.total_into(totals.window(0, 0, whole), combine, parts, [axis + 1 for axis in axes])
        if rest:
            self.total_into(totals.pick(whole), combine, value.window(first, whole * part, rest), axes)
        self.total_into(result, combine, totals, [0])
