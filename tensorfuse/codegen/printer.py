"""The loop IR as text for people. A value that is read once is shown there, and an unread one nowhere."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from tensorfuse.codegen import ir

_SIGNS = ir.ARITHMETIC | ir.COMPARISONS
_LONGEST = 40  # characters of an expression that is shown inside another


def show(function: ir.Function) -> str:
    printer = _Printer(function)
    lines = [f"def kernel({', '.join(map(printer.name, function.parameters))}):", *printer.indented(function.body)]
    return "\n".join(lines)


def _type(x: ir.Name) -> str:
    return x.dtype if x.lanes == 1 else f"{x.dtype}x{x.lanes}"


class _Printer:
    def __init__(self, function: ir.Function) -> None:
        self.reads = Counter[int]()
        everything = list(ir.statements(function.body))
        for statement in sorted(reversed(everything), key=lambda each: isinstance(each, (ir.Let, ir.Load))):
            if not self.is_unread(statement):
                self.reads.update(x.number for x in ir.operands_of(statement))
        self.names = dict(
            zip((x.number for x in function.parameters), ("frame", "bases", "start", "stop"), strict=False)
        )
        #: The expressions that are still to be shown, and whether each needs brackets inside another.
        self.waiting: dict[int, tuple[str, bool]] = {}
        self.places: dict[int, str] = {}

    def is_unread(self, statement: ir.Statement) -> bool:
        return isinstance(statement, (ir.Let, ir.Load)) and not self.reads[statement.result.number]

    def name(self, x: ir.Name, bracketed: bool = False) -> str:
        if x.constant is not None:
            return str(x.constant)
        if x.number in self.waiting:
            text, is_open = self.waiting[x.number]
            return f"({text})" if is_open and bracketed else text
        return self.names.setdefault(x.number, f"v{len(self.names) - 4}")

    def listed(self, names: Iterable[ir.Name]) -> str:
        return ", ".join(map(self.name, names))

    def place(self, pointer: ir.Name) -> str:
        return self.places.get(pointer.number) or f"{self.name(pointer)}[0]"

    def let(self, let: ir.Let) -> Iterator[str]:
        result, op, operands, detail = let
        if op in _SIGNS:
            text = f" {_SIGNS[op]} ".join(self.name(x, True) for x in operands)
        elif op == "at":
            text = f"&{self.name(operands[0], True)}[{self.name(operands[1])}]"
        else:
            name = _type(result) if op in ir.CONVERSIONS or op in ("spread", "pack") else op
            text = f"{name}({', '.join([self.listed(operands), *map(str, detail)])})"
        if self.reads[result.number] > 1 or len(text) > _LONGEST:
            yield f"{self.name(result)} = {text}"
        else:
            self.waiting[result.number] = text, op in _SIGNS or op == "at"
            if op == "at":
                self.places[result.number] = text[1:]

    def indented(self, block: ir.Block, ends: Iterable[tuple[ir.Name, ir.Name]] = ()) -> list[str]:
        lines = [line for statement in block if not self.is_unread(statement) for line in self.lines(statement)]
        lines += [f"{self.name(target)} = {self.name(value)}" for target, value in ends]
        return [f"    {line}" for line in lines or ["pass"]]

    def lines(self, statement: ir.Statement) -> Iterator[str]:
        match statement:
            case ir.Let():
                yield from self.let(statement)
            case ir.Load(result, pointer):
                yield f"{self.name(result)}: {_type(result)} = {self.place(pointer)}"
            case ir.Store(pointer, value):
                yield f"{self.place(pointer)} = {self.name(value)}"
            case ir.Alloc(result, dtype, length):
                yield f"{self.name(result)} = alloc({dtype}, {length})"
            case ir.Call(made, callee, operands):
                text = f"{callee if isinstance(callee, str) else self.name(callee)}({self.listed(operands)})"
                yield text if made is None else f"{self.name(made)} = {text}"
            case ir.Return(status):
                yield f"return {self.name(status)}"
            case ir.For(counter, start, stop, carried, body, until):
                yield from (f"{self.name(c.current)} = {self.name(c.first)}" for c in carried)
                yield f"for {self.name(counter)} in range({self.listed([start, stop])}):"
                yield from self.indented(body, [(c.current, c.following) for c in carried])
                if until is not None:
                    yield f"    if {self.name(until)}: break"
                yield from (f"{self.name(c.last)} = {self.name(c.current)}" for c in carried)
            case ir.While(test, condition, body):
                yield "while True:"
                yield from self.indented(test)
                yield f"    if not {self.name(condition, True)}: break"
                yield from self.indented(body)
            case ir.If(condition, then, otherwise, merged):
                yield f"if {self.name(condition)}:"
                yield from self.indented(then, [(m.result, m.then) for m in merged])
                if otherwise or merged:
                    yield "else:"
                    yield from self.indented(otherwise, [(m.result, m.otherwise) for m in merged])
