"""What a call does, in order, while its loop nests are still whole. A step knows the buffers it reads and writes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from tensorfuse.codegen.arrays import Axes, Buffer, Expression, Shape, buffers_of
from tensorfuse.codegen.ir import Function
from tensorfuse.codegen.kernels.frames import Kernel, Routine
from tensorfuse.codegen.lengths import Index, Length
from tensorfuse.graph.variable import Origin

Lines: TypeAlias = frozenset[Origin]
#: A boolean in memory; or lengths, none of which may be negative.
Condition: TypeAlias = Buffer | tuple[Length, ...]


class Store(NamedTuple):
    target: Expression  # a load, which says where
    value: Expression


@dataclass(eq=False)
class Nest:
    """Stores at every position of ``shape``.

    With ``combine``, an elementwise primitive, the one store is either of the total over the ``reduced`` axes, or
    else is combined with what is there. The ``ordered`` axes are walked one position at a time, from the first;
    positions that differ along an axis before those must not touch the same element. With ``once``, a target may
    share its memory with an operand, so no element may be stored twice.

    ``passes.expansion`` replaces a total that ``splits`` into parts, and a matrix product, whose axes are so many of a
    ``stack``, its rows, those that are reduced, and its columns.
    """

    shape: Shape
    stores: list[Store]
    lines: Lines
    combine: str = ""
    reduced: Axes = ()
    ordered: Axes = ()
    once: bool = False
    splits: bool = False
    stack: int | None = None

    def __post_init__(self) -> None:
        self.writes = {target.view.buffer for target, _ in self.stores if target.view and target.view.buffer}
        self.reads = buffers_of(x for target, value in self.stores for x in (*target.operands, value))

    @property
    def is_plain(self) -> bool:
        return not self.combine and not self.ordered


@dataclass(eq=False)
class Call:
    """The kernel's work is ``count`` units, at least one, which threads may share if it is ``parallel``."""

    kernel: Kernel | Function
    arguments: Sequence[Length | Buffer | Routine | Kernel | Function]
    count: Length
    cost: Length
    parallel: bool
    reads: set[Buffer]
    writes: set[Buffer]
    lines: Lines
    #: How much code the kernel is, if it can be written into another function.
    weight: int | None = None
    #: The fewest units that a thread may be given.
    grain: int = 1
    may_fail: bool = False


@dataclass(eq=False)
class Let:
    """The index takes the value of an int64 in memory, for the rest of this block."""

    index: Index
    source: Buffer

    def __post_init__(self) -> None:
        self.reads, self.writes = {self.source}, set[Buffer]()


@dataclass(eq=False)
class Check:
    """The call fails unless the condition holds."""

    condition: Condition

    def __post_init__(self) -> None:
        self.reads, self.writes = _read_by(self.condition), set[Buffer]()


@dataclass(eq=False)
class Reserve:
    """Memory for a buffer whose size varies. What it held is lost."""

    buffer: Buffer

    def __post_init__(self) -> None:
        self.reads, self.writes = set[Buffer](), {self.buffer}


@dataclass(eq=False)
class Swap:
    """Two temporaries of one size exchange their memory."""

    one: Buffer
    other: Buffer

    def __post_init__(self) -> None:
        self.reads = self.writes = {self.one, self.other}


@dataclass(eq=False)
class Branch:
    condition: Condition
    then: Block
    otherwise: Block
    #: Whether ``otherwise`` is so seldom taken that its speed does not count.
    is_rare: bool = False

    def __post_init__(self) -> None:
        self.reads: set[Buffer] = _read_by(self.condition).union(*(step.reads for step in self.then + self.otherwise))
        self.writes: set[Buffer] = set().union(*(step.writes for step in self.then + self.otherwise))


@dataclass(eq=False)
class Repeat:
    """``counter`` runs from 0 to ``count - 1``. A step is the last if it leaves ``stop`` true.

    The ``kept`` buffers hold values from one step to another. If threads may share the steps, each has its own
    ``private`` buffers; ``lasts`` are those of them that the last step leaves behind, and ``work`` is a step's cost.
    A loop that ``is_strips`` is the compiler's own, which knows whether each step ``is_apart`` from the others.
    """

    counter: Index
    count: Length
    body: Block
    stop: Buffer | None
    kept: list[Buffer]
    lines: Lines
    private: frozenset[Buffer] | None = None
    lasts: frozenset[Buffer] = frozenset()
    work: int = 0
    is_strips: bool = False
    is_apart: bool = False

    def __post_init__(self) -> None:
        self.reads: set[Buffer] = set(filter(None, [self.stop])).union(*(step.reads for step in self.body))
        self.writes: set[Buffer] = set().union(*(step.writes for step in self.body))


Step: TypeAlias = Nest | Call | Let | Check | Reserve | Swap | Branch | Repeat
Block: TypeAlias = list[Step]


def _read_by(condition: Condition) -> set[Buffer]:
    return {condition} if isinstance(condition, Buffer) else set()


def blocks_of(step: Step) -> list[Block]:
    if isinstance(step, Repeat):
        return [step.body]
    return [step.then, step.otherwise] if isinstance(step, Branch) else []


def touched_by(step: Step) -> set[Buffer]:
    """By itself, and not through the steps inside it."""
    if isinstance(step, Repeat):
        return {*step.kept, *filter(None, [step.stop])}
    return _read_by(step.condition) if isinstance(step, Branch) else step.reads | step.writes


def within(block: Sequence[Step]) -> Iterator[Step]:
    """Its steps, at any depth."""
    for step in block:
        yield step
        for inner in blocks_of(step):
            yield from within(inner)


def with_blocks(step: Step, change: Callable[[Block], Block]) -> Step:
    if isinstance(step, Repeat):
        return replace(step, body=change(step.body))
    return replace(step, then=change(step.then), otherwise=change(step.otherwise)) if isinstance(step, Branch) else step


def everywhere(change: Callable[[Block], Block], block: Block) -> Block:
    """``change`` made to each block, inner ones first."""
    return change([with_blocks(step, lambda inner: everywhere(change, inner)) for step in block])


def renamed(block: Block, new: Mapping[Buffer, Buffer], change: Callable[[Nest], Nest]) -> Block:
    """With other buffers, which ``change`` puts into each nest. The block has no call."""

    def condition(old: Condition) -> Condition:
        return new.get(old, old) if isinstance(old, Buffer) else old

    def each(step: Step) -> Step:
        match step:
            case Nest():
                return change(step)
            case Let(index, source):
                return Let(index, new.get(source, source))
            case Check():
                return Check(condition(step.condition))
            case Swap(one, other):
                return Swap(new.get(one, one), new.get(other, other))
            case Branch():
                return replace(step, condition=condition(step.condition))
        assert isinstance(step, Repeat)
        return replace(step, stop=step.stop and new.get(step.stop, step.stop), kept=[new.get(b, b) for b in step.kept])

    return everywhere(lambda inner: list(map(each, inner)), block)
