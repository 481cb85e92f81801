"""LLVM's assembly language, written through values with operators. Only numbers and our own names reach the text."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

import numpy as np

_TYPES = {"bool": "i1", "float32": "float", "float64": "double", "ptr": "ptr"}
_TYPES |= {f"{sign}int{bits}": f"i{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
SIZES = {dtype: 8 if dtype == "ptr" else np.dtype(dtype).itemsize for dtype in _TYPES}


def type_of(dtype: str, lanes: int = 1) -> str:
    return _TYPES[dtype] if lanes == 1 else f"<{lanes} x {_TYPES[dtype]}>"


def _arithmetic(real: str, signed: str, unsigned: str = "") -> Callable[[Value, Operand], Value]:
    def apply(x: Value, y: Operand) -> Value:
        x, y = x.code.alike(x, y)
        op = real if x.is_float else signed if x.is_signed else unsigned or signed
        return x.code.emit("bool" if "cmp" in op else x.dtype, x.lanes, f"{op} {x}, {y.name}")

    return apply


@dataclass(frozen=True)
class Value:
    """A scalar, or a vector of several ``lanes``. A scalar or a Python number is spread to meet a vector."""

    code: Function
    dtype: str
    lanes: int
    name: str

    def __str__(self) -> str:
        return f"{type_of(self.dtype, self.lanes)} {self.name}"

    @property
    def is_float(self) -> bool:
        return self.dtype[0] == "f"

    @property
    def is_signed(self) -> bool:
        return self.dtype[0] == "i"

    __add__, __sub__, __mul__ = _arithmetic("fadd", "add"), _arithmetic("fsub", "sub"), _arithmetic("fmul", "mul")
    #: On integers these two truncate, and the caller must rule out a zero divisor.
    __truediv__, __mod__ = _arithmetic("fdiv", "sdiv", "udiv"), _arithmetic("", "srem", "urem")
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    __lt__, __le__ = _arithmetic("fcmp olt", "icmp slt", "icmp ult"), _arithmetic("fcmp ole", "icmp sle", "icmp ule")
    __gt__, __ge__ = _arithmetic("fcmp ogt", "icmp sgt", "icmp ugt"), _arithmetic("fcmp oge", "icmp sge", "icmp uge")
    equals, differs = _arithmetic("fcmp oeq", "icmp eq"), _arithmetic("fcmp une", "icmp ne")

    def __neg__(self) -> Value:
        return self.code.emit(self.dtype, self.lanes, f"fneg {self}") if self.is_float else self.like(0) - self

    def like(self, number: float) -> Value:
        return self.code.constant(number, self.dtype, self.lanes)

    def converted(self, op: str, dtype: str) -> Value:
        return self.code.emit(dtype, self.lanes, f"{op} {self} to {type_of(dtype, self.lanes)}")

    def intrinsic(self, name: str, *others: Operand) -> Value:
        operands = self.code.alike(self, *others)
        lanes, letter = operands[0].lanes, "f" if self.is_float else "i"
        suffix = f"v{lanes}" * (lanes > 1) + f"{letter}{SIZES[self.dtype] * 8}"
        return self.code.call(f"llvm.{name}.{suffix}", self.dtype, operands, lanes)

    def where(self, yes: Operand, no: Operand) -> Value:
        """``self`` is the condition. One of the others is a value."""
        yes, no = self.code.alike(yes, no, lanes=self.lanes)
        return self.code.emit(yes.dtype, yes.lanes, f"select {self}, {yes}, {no}")

    def lane(self, k: int) -> Value:
        return self if self.lanes == 1 else self.code.emit(self.dtype, 1, f"extractelement {self}, i32 {k}")

    def shuffled(self, order: Sequence[int]) -> Value:
        picks = f"<{len(order)} x i32> <{', '.join(f'i32 {k}' for k in order)}>"
        return self.code.emit(self.dtype, len(order), f"shufflevector {self}, {self}, {picks}")

    def spread(self, lanes: int) -> Value:
        if self.lanes == lanes:
            return self
        one = self.code.emit(self.dtype, lanes, f"insertelement {type_of(self.dtype, lanes)} poison, {self}, i32 0")
        return one.shuffled([0] * lanes)

    # For a pointer. A boolean is a byte in memory.

    def at(self, index: Value | int, dtype: str = "int64") -> Value:
        return self.code.emit("ptr", 1, f"getelementptr i{SIZES[dtype] * 8}, {self}, {self.code.integer(index)}")

    def load(self, dtype: str = "int64", lanes: int = 1) -> Value:
        if dtype == "bool":
            return self.load("uint8", lanes).differs(0)
        return self.code.emit(dtype, lanes, f"load {type_of(dtype, lanes)}, {self}, align {SIZES[dtype]}")

    def store(self, x: Value) -> None:
        x = x.converted("zext", "uint8") if x.dtype == "bool" else x
        self.code.line(f"store {x}, {self}, align {SIZES[x.dtype]}")


Operand = Value | float


@dataclass
class Iteration:
    """Inside a loop, its counter and carried values. Set ``carried`` to the next ones, which also hold after it."""

    index: Value
    carried: list[Value] = field(default_factory=list)


class Function:
    def __init__(self, parameters: Sequence[str]) -> None:
        self._numbers = count()
        self.parameters = [Value(self, dtype, 1, self._fresh()) for dtype in parameters]
        self.lines, self.declarations, self.block = ["entry:"], dict[str, None](), "entry"

    def _fresh(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def line(self, text: str) -> None:
        self.lines.append(text)

    def emit(self, dtype: str, lanes: int, text: str) -> Value:
        self.line(f"{(name := self._fresh())} = {text}")
        return Value(self, dtype, lanes, name)

    def constant(self, number: float, dtype: str, lanes: int = 1) -> Value:
        if dtype[0] == "f":
            text = "0x" + struct.pack(">d", float(np.dtype(dtype).type(number))).hex()
        else:
            text = str(int(number))
        return Value(self, dtype, lanes, text if lanes == 1 else f"splat ({_TYPES[dtype]} {text})")

    def integer(self, n: Value | int) -> Value:
        return n if isinstance(n, Value) else self.constant(n, "int64")

    def lane_numbers(self, lanes: int) -> Value:
        return Value(self, "int64", lanes, f"<{', '.join(f'i64 {k}' for k in range(lanes))}>" if lanes > 1 else "0")

    def alike(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        values = [x for x in operands if isinstance(x, Value)]
        lanes = max(lanes, *(x.lanes for x in values))
        return [x.spread(lanes) if isinstance(x, Value) else self.constant(x, values[0].dtype, lanes) for x in operands]

    def pack(self, items: Sequence[Value]) -> Value:
        result = items[0] if len(items) == 1 else Value(self, items[0].dtype, len(items), "poison")
        for k, item in enumerate(items if len(items) > 1 else ()):
            result = self.emit(item.dtype, len(items), f"insertelement {result}, {item}, i32 {k}")
        return result

    def call(self, name: str, dtype: str, operands: Sequence[Value], lanes: int = 1) -> Value:
        kind, kinds = type_of(dtype, lanes), ", ".join(type_of(x.dtype, x.lanes) for x in operands)
        self.declarations[f"declare {kind} @{name}({kinds})"] = None
        return self.emit(dtype, lanes, f"call {kind} @{name}({', '.join(map(str, operands))})")

    def _enter(self, label: str) -> None:
        self.line(f"{label}:")
        self.block = label

    @contextmanager
    def loop(self, start: Value | int, stop: Value, carried: Sequence[Value] = ()) -> Iterator[Iteration]:
        """It runs at least once, so ``start`` must be less than ``stop``."""
        before, top, after, firsts = self.block, self._fresh("b"), self._fresh("b"), [self.integer(start), *carried]
        self.line(f"br label %{top}")
        self._enter(top)
        at = len(self.lines)
        current = [self.emit(x.dtype, x.lanes, "phi") for x in firsts]
        yield (iteration := Iteration(current[0], current[1:]))
        following = [iteration.index + 1, *iteration.carried]
        for k, (first, new) in enumerate(zip(firsts, following, strict=True)):
            kind = type_of(first.dtype, first.lanes)
            self.lines[at + k] += f" {kind} [{first.name}, %{before}], [{new.name}, %{self.block}]"
        self.line(f"br {following[0] < stop}, label %{top}, label %{after}")
        self._enter(after)

    def unless(self, rare: Value, usual: Value, otherwise: Callable[[], Value]) -> Value:
        """``usual``; or if the scalar ``rare`` is true, what is computed only then."""
        before, inside, after = self.block, self._fresh("b"), self._fresh("b")
        self.line(f"br {rare}, label %{inside}, label %{after}")
        self._enter(inside)
        other, last = otherwise(), self.block
        self.line(f"br label %{after}")
        self._enter(after)
        kind = type_of(usual.dtype, usual.lanes)
        return self.emit(usual.dtype, usual.lanes, f"phi {kind} [{usual.name}, %{before}], [{other.name}, %{last}]")

    def text(self) -> str:
        """A module with this one function."""
        header = f"define void @ENTRY({', '.join(map(str, self.parameters))}) nounwind {{"
        return "\n".join([*self.declarations, header, *self.lines, "ret void", "}"])


class KernelCode(Function):
    """``kernel(frame, bases, start, stop)`` does that share of the work. Its arguments are read off in order."""

    def __init__(self) -> None:
        super().__init__(["ptr", "ptr", "int64", "int64"])
        self._frame, self._bases, self.start, self.stop = self.parameters
        self._position = count()

    def argument(self, dtype: str = "int64") -> Value:
        return self._frame.at(next(self._position)).load(dtype)

    def buffer(self) -> Value:
        return self._bases.at(self.argument()).load("ptr")
