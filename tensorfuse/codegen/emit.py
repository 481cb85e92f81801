"""The loop IR in LLVM's assembly language. Only numbers and our own names reach the text."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cache
from itertools import count

from tensorfuse.codegen import ir

ENTRY = "ENTRY"
_TYPES = {dtype: f"i{8 * size}" for dtype, size in ir.SIZES.items()}
_TYPES |= {"bool": "i1", "float16": "half", "float32": "float", "float64": "double", "ptr": "ptr"}
#: For floats, for signed integers, and for the rest.
_BINARY = {op: (f"f{op}", op, op) for op in ("add", "sub", "mul", "and", "or", "xor", "shl")}
_BINARY |= {"div": ("fdiv", "sdiv", "udiv"), "rem": ("frem", "srem", "urem"), "shr": ("", "ashr", "lshr")}
_BINARY |= {op: (f"fcmp o{op}", f"icmp s{op}", f"icmp u{op}") for op in ("lt", "le", "gt", "ge")}
_BINARY |= {"eq": ("fcmp oeq", "icmp eq", "icmp eq"), "ne": ("fcmp une", "icmp ne", "icmp ne")}
_FINAL = '!{!"llvm.loop.unroll.runtime.disable"}, !{!"llvm.loop.isvectorized", i32 1}'


@cache
def _type(dtype: str, lanes: int) -> str:
    return _TYPES[dtype] if lanes == 1 else f"<{lanes} x {_TYPES[dtype]}>"


def _bare(x: ir.Name) -> str:
    if x.constant is None:
        return f"%v{x.number}"
    if isinstance(x.constant, tuple):
        return _numbers(_TYPES[x.dtype], x.constant)
    text = "0x" + struct.pack(">d", x.constant).hex() if x.dtype[0] == "f" else str(x.constant)
    return text if x.lanes == 1 else f"splat ({_TYPES[x.dtype]} {text})"


def _typed(x: ir.Name) -> str:
    return f"{_type(x.dtype, x.lanes)} {_bare(x)}"


def _numbers(kind: str, numbers: Sequence[int]) -> str:
    return f"<{', '.join(f'{kind} {k}' for k in numbers)}>"


def llvm_text(function: ir.Function) -> str:
    """A module with this one function, named ``ENTRY``."""
    emitter = _Emitter()
    emitter.block(function.body)
    header = f"define i64 @{ENTRY}({', '.join(map(_typed, function.parameters))}) nounwind {{"
    return "\n".join([*emitter.outside, header, *emitter.lines, "ret i64 0", "}"])


class _Emitter:
    def __init__(self) -> None:
        self.lines, self.outside = ["entry:"], dict[str, None]()
        self.label, self.numbers = "entry", count()

    def labels(self, n: int) -> list[str]:
        return [f"b{next(self.numbers)}" for _ in range(n)]

    def enter(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def temporary(self, text: str) -> str:
        self.lines.append(f"{(name := f'%t{next(self.numbers)}')} = {text}")
        return name

    def block(self, block: ir.Block) -> None:
        for statement in block:
            match statement:
                case ir.Let():
                    text = self.expression(statement)
                    self.lines.append(f"%v{statement.result.number} = {text}")
                case ir.Load(x, pointer):
                    kind = _type(x.dtype, x.lanes)
                    self.lines.append(f"{_bare(x)} = load {kind}, {_typed(pointer)}, align {ir.SIZES[x.dtype]}")
                case ir.Store(pointer, x):
                    self.lines.append(f"store {_typed(x)}, {_typed(pointer)}, align {ir.SIZES[x.dtype]}")
                case ir.Alloc(x, dtype, length):
                    kind, size = _TYPES["uint8" if dtype == "bool" else dtype], length * ir.SIZES[dtype]
                    self.lines.append(f"{_bare(x)} = alloca [{length} x {kind}], align {64 if size > 1024 else 8}")
                case ir.Call(x, callee, operands):
                    text = self.call(x, callee, operands)
                    self.lines.append(text if x is None else f"{_bare(x)} = {text}")
                case ir.Return(status):
                    self.lines.append(f"ret {_typed(status)}")
                    self.enter(*self.labels(1))
                case ir.For():
                    self.counted(statement)
                case ir.While():
                    self.tested(statement)
                case ir.If():
                    self.branch(statement)

    def call(self, result: ir.Name | None, callee: str | ir.Name, operands: Sequence[ir.Name]) -> str:
        kind = "void" if result is None else _type(result.dtype, result.lanes)
        if isinstance(callee, str):
            self.outside[f"declare {kind} @{callee}({', '.join(_type(x.dtype, x.lanes) for x in operands)})"] = None
        name = f"@{callee}" if isinstance(callee, str) else _bare(callee)
        return f"call {kind} {name}({', '.join(map(_typed, operands))})"

    def expression(self, let: ir.Let) -> str:
        result, op, operands, detail = let
        x, kind = operands[0], _type(result.dtype, result.lanes)
        if op in _BINARY:
            return f"{_BINARY[op][{'f': 0, 'i': 1}.get(x.dtype[0], 2)]} {_typed(x)}, {_bare(operands[1])}"
        if op in ir.CONVERSIONS:
            return f"{op} {_typed(x)} to {kind}"
        if op in ir.FUNCTIONS:
            suffix = (f"v{x.lanes}" if x.lanes > 1 else "") + ("f" if x.dtype[0] == "f" else "i")
            name = "trunc" if op == "towards_zero" else op
            return self.call(result, f"llvm.{name}.{suffix}{8 * ir.SIZES[x.dtype]}", operands)
        match op:
            case "at":
                return f"getelementptr i{8 * detail[0]}, {_typed(x)}, {_typed(operands[1])}"
            case "select" | "freeze" | "neg":
                return f"{'fneg' if op == 'neg' else op} {', '.join(map(_typed, operands))}"
            case "any":
                return self.call(result, f"llvm.vector.reduce.or.v{x.lanes}i1", operands)
            case "lane":
                return f"extractelement {_typed(x)}, i32 {detail[0]}"
            case "shuffle":
                pair = f"{_typed(x)}, {_typed(operands[-1])}"
                return f"shufflevector {pair}, <{len(detail)} x i32> {_numbers('i32', detail)}"
            case "spread":
                one = self.temporary(f"insertelement {kind} poison, {_typed(x)}, i32 0")
                return f"shufflevector {kind} {one}, {kind} poison, <{result.lanes} x i32> zeroinitializer"
        assert op == "pack", op
        vector = "poison"
        for k, item in enumerate(operands[:-1]):
            vector = self.temporary(f"insertelement {kind} {vector}, {_typed(item)}, i32 {k}")
        return f"insertelement {kind} {vector}, {_typed(operands[-1])}, i32 {len(operands) - 1}"

    def counted(self, loop: ir.For) -> None:
        before, (top, after) = self.label, self.labels(2)
        self.lines.append(f"br label %{top}")
        self.enter(top)
        at = len(self.lines)
        self.block(loop.body)
        following = self.temporary(f"add nsw {_typed(loop.counter)}, 1")
        again = self.temporary(f"icmp slt i64 {following}, {_bare(loop.stop)}")
        if loop.until is not None:
            again = self.temporary(f"select {_typed(loop.until)}, i1 false, i1 {again}")
        hints = ""
        if loop.final:
            self.outside[f"!{(n := next(self.numbers))} = distinct !{{!{n}, {_FINAL}}}"] = None
            hints = f", !llvm.loop !{n}"
        end = self.label
        self.lines.append(f"br i1 {again}, label %{top}, label %{after}{hints}")
        phis = [_phi(loop.counter, {before: _bare(loop.start), end: following})]
        phis += [_phi(c.current, {before: _bare(c.first), end: _bare(c.following)}) for c in loop.carried]
        self.lines[at:at] = phis
        self.enter(after)
        self.lines += [_phi(c.last, {end: _bare(c.following)}) for c in loop.carried]

    def tested(self, loop: ir.While) -> None:
        top, inside, after = self.labels(3)
        self.lines.append(f"br label %{top}")
        self.enter(top)
        self.block(loop.test)
        self.lines.append(f"br {_typed(loop.condition)}, label %{inside}, label %{after}")
        self.arm(inside, loop.body, top)
        self.enter(after)

    def branch(self, branch: ir.If) -> None:
        before, (yes, no, after) = self.label, self.labels(3)
        self.lines.append(f"br {_typed(branch.condition)}, label %{yes}, label %{no if branch.otherwise else after}")
        first = self.arm(yes, branch.then, after)
        second = self.arm(no, branch.otherwise, after) if branch.otherwise else before
        self.enter(after)
        self.lines += [_phi(m.result, {first: _bare(m.then), second: _bare(m.otherwise)}) for m in branch.merged]

    def arm(self, label: str, block: ir.Block, following: str) -> str:
        """Returns the label under which it ends."""
        self.enter(label)
        self.block(block)
        self.lines.append(f"br label %{following}")
        return self.label


def _phi(x: ir.Name, sources: dict[str, str]) -> str:
    return f"{_bare(x)} = phi {_type(x.dtype, x.lanes)} {', '.join(f'[{y}, %{b}]' for b, y in sources.items())}"
