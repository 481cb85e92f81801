"""Write the loop IR through values with operators, and blocks with ``with``."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import numpy as np

from tensorfuse.codegen import ir


def _binary(op: str) -> Callable[[Value, Operand], Value]:
    def apply(x: Value, y: Operand) -> Value:
        operands = x.code.alike(x, y)
        return x.code.let("bool" if op in ir.COMPARISONS else x.dtype, operands[0].lanes, op, operands)

    return apply


@dataclass(eq=False, slots=True)
class Value(ir.Name):
    """A scalar or a Python number is spread to meet a vector."""

    code: Builder

    @property
    def is_float(self) -> bool:
        return self.dtype[0] == "f"

    @property
    def is_signed(self) -> bool:
        return self.dtype[0] == "i"

    __add__, __sub__, __mul__ = _binary("add"), _binary("sub"), _binary("mul")
    #: On integers the caller must rule out a zero divisor, and -1 under the smallest integer.
    __truediv__, __mod__ = _binary("div"), _binary("rem")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    equals, differs = _binary("eq"), _binary("ne")

    def __neg__(self) -> Value:
        return self.code.let(self.dtype, self.lanes, "neg", [self]) if self.is_float else self.like(0) - self

    def like(self, number: float) -> Value:
        return self.code.constant(number, self.dtype, self.lanes)

    def converted(self, op: str, dtype: str) -> Value:
        return self.code.let(dtype, self.lanes, op, [self])

    def intrinsic(self, name: str, *others: Operand) -> Value:
        operands = self.code.alike(self, *others)
        return self.code.let(self.dtype, operands[0].lanes, name, operands)

    def where(self, yes: Operand, no: Operand) -> Value:
        """``self`` is the condition. One of the others is a value."""
        yes, no = self.code.alike(yes, no, lanes=self.lanes)
        return self.code.let(yes.dtype, yes.lanes, "select", [self, yes, no])

    def any(self) -> Value:
        return self if self.lanes == 1 else self.code.let("bool", 1, "any", [self])

    def lane(self, k: int) -> Value:
        return self if self.lanes == 1 else self.code.let(self.dtype, 1, "lane", [self], [k])

    def shuffled(self, order: Sequence[int], *other: Value) -> Value:
        """The lanes of an ``other`` vector are numbered after this one's."""
        return self.code.let(self.dtype, len(order), "shuffle", [self, *other], order)

    def spread(self, lanes: int) -> Value:
        return self if self.lanes == lanes else self.code.let(self.dtype, lanes, "spread", [self])

    # For a pointer. A boolean is a byte in memory.

    def at(self, index: Value | int, dtype: str = "int64") -> Value:
        index = self.code.integer(index)
        return self if index.constant == 0 else self.code.let("ptr", 1, "at", [self, index], [ir.SIZES[dtype]])

    def load(self, dtype: str = "int64", lanes: int = 1) -> Value:
        if dtype == "bool":
            return self.load("uint8", lanes).differs(0)
        self.code.block.append(ir.Load(result := self.code.fresh(dtype, lanes), self))
        return result

    def prefetch(self) -> None:
        """Into the second cache. The address need not be valid."""
        self.code.run("llvm.prefetch.p0", [self, *(self.code.constant(n, "int32") for n in (0, 2, 1))])

    def store(self, x: Value, mask: Value | None = None) -> None:
        x, size = x.converted("zext", "uint8") if x.dtype == "bool" else x, ir.SIZES[x.dtype]
        if mask is None:
            self.code.block.append(ir.Store(self, x))
        elif x.lanes == 1:
            with self.code.when(mask):
                self.store(x)
        else:
            name = f"llvm.masked.store.v{x.lanes}{'f' if x.is_float else 'i'}{8 * size}.p0"
            self.code.run(name, [x, self, self.code.constant(size, "int32"), mask])


Operand = Value | float


@dataclass
class Iteration:
    """A loop's counter and carried values. Set ``carried`` to the next ones; after the loop it has the last."""

    index: Value
    carried: list[Value]
    until: Value | None = None


class Builder:
    def __init__(self, parameters: Sequence[str]) -> None:
        self._numbers = count()
        self.parameters = [self.fresh(dtype) for dtype in parameters]
        #: What is written into ``prologue`` runs first, and so is known everywhere.
        self.prologue: ir.Block = []
        self._body: ir.Block = []
        self.block = self._body
        #: It writes what must be done before each ``leave``.
        self.clean_up: Callable[[], None] = lambda: None

    def function(self, effort: ir.Effort = ir.Effort.USUAL) -> ir.Function:
        return ir.Function(self.parameters, self.prologue + self._body, effort)

    def fresh(self, dtype: str, lanes: int = 1) -> Value:
        return Value(dtype, lanes, next(self._numbers), None, self)

    def let(self, dtype: str, lanes: int, op: str, operands: Sequence[Value], detail: Sequence[int] = ()) -> Value:
        self.block.append(ir.Let(result := self.fresh(dtype, lanes), op, operands, detail))
        return result

    def constant(self, number: float, dtype: str, lanes: int = 1) -> Value:
        return Value(dtype, lanes, -1, float(np.dtype(dtype).type(number)) if dtype[0] == "f" else int(number), self)

    def integer(self, n: Value | int) -> Value:
        return n if isinstance(n, Value) else self.constant(n, "int64")

    def lane_numbers(self, lanes: int) -> Value:
        return Value("int64", lanes, -1, tuple(range(lanes)) if lanes > 1 else 0, self)

    def alike(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        values = [x for x in operands if isinstance(x, Value)]
        lanes = max(lanes, *(x.lanes for x in values))
        return [x.spread(lanes) if isinstance(x, Value) else self.constant(x, values[0].dtype, lanes) for x in operands]

    def pack(self, items: Sequence[Value]) -> Value:
        return items[0] if len(items) == 1 else self.let(items[0].dtype, len(items), "pack", items)

    def alloc(self, dtype: str, length: int = 1) -> Value:
        self.prologue.append(ir.Alloc(result := self.fresh("ptr"), dtype, length))
        return result

    def call(self, callee: str | Value, dtype: str, operands: Sequence[Value]) -> Value:
        self.block.append(ir.Call(result := self.fresh(dtype), callee, operands))
        return result

    def run(self, callee: str | Value, operands: Sequence[Value]) -> None:
        """A call with no result."""
        self.block.append(ir.Call(None, callee, operands))

    def leave(self, status: Value | int) -> None:
        self.clean_up()
        self.block.append(ir.Return(self.integer(status)))

    def leave_if(self, status: Value) -> None:
        """Unless it is 0."""
        with self.when(status.differs(0)):
            self.leave(status)

    @contextmanager
    def inside(self, block: ir.Block) -> Iterator[ir.Block]:
        outer, self.block = self.block, block
        yield block
        self.block = outer

    @contextmanager
    def loop(
        self, start: Value | int, stop: Value, carried: Sequence[Value] = (), final: bool = True
    ) -> Iterator[Iteration]:
        """It runs at least once, so ``start`` must be less than ``stop``."""
        current, lasts = ([self.fresh(x.dtype, x.lanes) for x in carried] for _ in range(2))
        with self.inside([]) as body:
            yield (step := Iteration(self.fresh("int64"), list(current)))
        values = [ir.Carried(*each) for each in zip(carried, current, step.carried, lasts, strict=True)]
        self.block.append(ir.For(step.index, self.integer(start), stop, values, body, step.until, final))
        step.carried = lasts

    @contextmanager
    def as_long_as(self, condition: Callable[[], Value]) -> Iterator[None]:
        with self.inside([]) as test:
            going = condition()
        with self.inside([]) as body:
            yield
        self.block.append(ir.While(test, going, body))

    @contextmanager
    def when(self, condition: Value) -> Iterator[ir.Block]:
        """Gives the other branch, to be written ``inside``."""
        self.block.append(branch := ir.If(condition, [], []))
        with self.inside(branch.then):
            yield branch.otherwise

    def unless(self, rare: Value, usual: Value, otherwise: Callable[[], Value]) -> Value:
        """``usual``; or if the scalar ``rare`` is true, what is computed only then."""
        with self.inside([]) as block:
            other = otherwise()
        result = self.fresh(usual.dtype, usual.lanes)
        self.block.append(ir.If(rare, block, [], [ir.Merged(result, other, usual)]))
        return result
