"""Arrays whose shapes depend on the step of a loop or on the branch that is taken, as an active set's does."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tensorfuse.codegen.arrays import Array, Buffer, buffers_of, empty, may_agree, require, scalar
from tensorfuse.codegen.lengths import Length, estimate, product, varies
from tensorfuse.codegen.lower.graphs import LONGEST
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.steps import Swap
from tensorfuse.graph.variable import Variable


class Resized:
    """Holds such an array from one block to another: its lengths as scalars, and its memory, which it swaps.

    ``like`` is a value that it may have, for its dtype and its usual lengths.
    """

    def __init__(self, steps: Steps, x: Variable, like: Array) -> None:
        self.like = like
        self.lengths = {axis: empty((), "int64") for axis, is_one in enumerate(x.broadcastable) if not is_one}
        self.memory = _growing(steps, like.dtype, 0)

    def taken(self, steps: Steps) -> Array:
        """The array, which it then no longer holds."""
        shape = tuple(
            steps.let(self.lengths[axis], [0], [LONGEST], estimate(n)) if axis in self.lengths else n
            for axis, n in enumerate(self.like.shape)
        )
        array = empty(shape, self.like.dtype)
        steps.items.append(Swap(steps.buffer(array), self.memory))
        return array


def _growing(steps: Steps, dtype: str, size: Length) -> Buffer:
    """Its size counts as varying, so it has a block of its own."""
    return Buffer(dtype, size if varies(size) else steps.let(scalar(size), [size], [size], estimate(size)))


def ready(steps: Steps, moves: Sequence[tuple[Resized, Array]], shared: Collection[Buffer]) -> list[Buffer]:
    """Note the lengths of the values that they are to hold. Gives each value in memory that it may ``take_over``.

    ``shared`` are the buffers that something else will still look at.
    """
    sources: list[Buffer] = []
    for home, value in moves:
        require(all(may_agree(n, home.like.shape[k]) for k, n in enumerate(value.shape) if k not in home.lengths))
        source = value.whole_buffer
        if source is None or not varies(source.size) or source.partners or source in shared or source in sources:
            source = _growing(steps, value.dtype, product(value.shape))
            steps.assign(Array.of(source, value.shape), value)
        sources.append(source)
        for axis, place in home.lengths.items():
            steps.assign(place, scalar(value.shape[axis]))
    return sources


def take_over(steps: Steps, homes: Collection[Resized], sources: Sequence[Buffer]) -> None:
    steps.items += [Swap(home.memory, source) for home, source in zip(homes, sources, strict=True)]


def put(steps: Steps, home: Resized, value: Array) -> None:
    """A copy."""
    take_over(steps, [home], ready(steps, [(home, value)], buffers_of([value.element])))
