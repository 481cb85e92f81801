"""The loop IR: for, while, if, let, load, store, alloc and call, on scalars and vectors.

Each name is set once, and is known from there to the end of its block. A loop or a branch passes values on through
names of its own. Bounds, offsets and lengths are values like any other.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, TypeAlias

#: The bytes that each dtype takes in memory. A bfloat16 is its bits, as an integer.
SIZES = {"bool": 1, "bfloat16": 2, "float16": 2, "float32": 4, "float64": 8, "ptr": 8}
SIZES |= {f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)}

# The operations of a ``Let``. Integers wrap around, and their "div" and "rem" truncate.
ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%"}
ARITHMETIC |= {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}
COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
CONVERSIONS = frozenset("zext sext trunc fpext fptrunc sitofp uitofp fptosi fptoui bitcast".split())
#: "fmuladd" may be fused, and "fma" must be. No other product is ever fused with a sum.
FUNCTIONS = frozenset("sqrt floor ceil towards_zero rint fabs copysign fma fmuladd smin umin".split())


@dataclass(eq=False, slots=True)
class Name:
    """A scalar, or a vector of several ``lanes``. A ``constant`` is the value of all lanes, or has one for each."""

    dtype: str
    lanes: int
    number: int
    constant: float | tuple[int, ...] | None


class Let(NamedTuple):
    """Besides the operations above: neg, select, freeze, any, spread, pack, lane, shuffle, and "at" for a pointer.

    ``detail`` is the lanes to take, or the size of the elements that a pointer moves over.
    """

    result: Name
    op: str
    operands: Sequence[Name]
    detail: Sequence[int] = ()


class Load(NamedTuple):
    result: Name
    pointer: Name


class Store(NamedTuple):
    pointer: Name
    value: Name


class Alloc(NamedTuple):
    """Memory that lasts until the function returns."""

    result: Name
    dtype: str
    length: int


class Call(NamedTuple):
    """Of a function of the C library, or through a pointer."""

    result: Name | None
    callee: str | Name
    operands: Sequence[Name]


class Return(NamedTuple):
    status: Name


class Carried(NamedTuple):
    """A value before the loop, at the start of a step, at its end, and after the loop."""

    first: Name
    current: Name
    following: Name
    last: Name


class For(NamedTuple):
    """``start`` must be less than ``stop``. The step in which ``until`` is true is the last.

    A loop that is ``final`` has its vectors already, and is to be neither vectorised nor unrolled in part.
    """

    counter: Name
    start: Name
    stop: Name
    carried: Sequence[Carried]
    body: Block
    until: Name | None
    final: bool


class While(NamedTuple):
    """``test`` computes the condition before each step."""

    test: Block
    condition: Name
    body: Block


class Merged(NamedTuple):
    result: Name
    then: Name
    otherwise: Name


class If(NamedTuple):
    condition: Name
    then: Block
    otherwise: Block
    merged: Sequence[Merged] = ()


Statement: TypeAlias = Let | Load | Store | Alloc | Call | Return | For | While | If
Block: TypeAlias = list[Statement]


class Effort(Enum):
    """What LLVM is to spend on a function."""

    LEAST = "the quickest code generation, for one that does little but call others"
    USUAL = "good code generation, for one that has its vectors and registers already"
    MORE = "first the few passes that put locals in registers, for a loop of nests that have their vectors"
    MOST = "first the whole optimiser, for a loop of scalars"


@dataclass(eq=False)
class Function:
    """It returns a status, which is 0 if it reaches its end."""

    parameters: Sequence[Name]
    body: Block = field(default_factory=list)
    effort: Effort = Effort.USUAL


def operands_of(statement: Statement) -> Sequence[Name]:
    """The names that it reads itself, apart from those that the statements inside it read."""
    match statement:
        case Let():
            return statement.operands
        case Load():
            return [statement.pointer]
        case Store() | Return():
            return statement
        case Call(_, callee, operands):
            return operands if isinstance(callee, str) else [callee, *operands]
        case For(_, start, stop, carried, _, until):
            return [start, stop, *(x for c in carried for x in (c.first, c.following)), *filter(None, [until])]
        case While():
            return [statement.condition]
        case If(condition, _, _, merged):
            return [condition, *(x for each in merged for x in each[1:])]
    return ()


def statements(block: Block) -> Iterator[Statement]:
    """At any depth."""
    for statement in block:
        yield statement
        match statement:
            case For(body=body):
                yield from statements(body)
            case While(first, _, second) | If(_, first, second):
                yield from statements(first + second)
