"""Check a function of the loop IR: each name is set once and read only where it is known, and the types fit."""

from __future__ import annotations

from collections.abc import Sequence

from tensorfuse.codegen import ir

_POINTER, _INTEGER, _TRUTH = ("ptr", 1), ("int64", 1), ("bool", 1)


class Malformed(AssertionError):
    """A fault of the compiler's, not of the user's program."""


def check(function: ir.Function) -> None:
    checker = _Checker()
    checker.define(function.parameters)
    checker.block(function.body)


def _kind(x: ir.Name) -> tuple[str, int]:
    return x.dtype, x.lanes


def _fits(let: ir.Let) -> bool:
    (dtype, lanes), op, kinds = _kind(let.result), let.op, list(map(_kind, let.operands))
    if op in ir.ARITHMETIC or op in ir.FUNCTIONS or op in ("neg", "freeze"):
        return set(kinds) == {(dtype, lanes)}
    if op in ir.COMPARISONS:
        return dtype == "bool" and kinds == [(kinds[0][0], lanes)] * 2
    if op in ir.CONVERSIONS:
        return kinds[0][1] == lanes
    match op:
        case "at":
            return kinds == [_POINTER, _INTEGER]
        case "select":
            return kinds[0] in (_TRUTH, ("bool", lanes)) and kinds[1:] == [(dtype, lanes)] * 2
        case "spread" | "pack":
            return kinds == [(dtype, 1)] * (lanes if op == "pack" else 1)
        case "lane" | "shuffle":
            return kinds[0][0] == dtype and len(let.detail) == lanes and max(let.detail) < kinds[0][1] * len(kinds)
    return op == "any" and dtype == kinds[0][0] == "bool"


class _Checker:
    def __init__(self) -> None:
        self.ever: set[int] = set()
        self.known: dict[int, None] = {}

    def define(self, names: Sequence[ir.Name]) -> None:
        for x in names:
            if x.number in self.ever:
                raise Malformed(f"v{x.number} is set twice")
            self.ever.add(x.number)
            self.known[x.number] = None

    def read(self, names: Sequence[ir.Name], kind: tuple[str, int] | None = None) -> None:
        for x in names:
            if x.constant is None and x.number not in self.known:
                raise Malformed(f"v{x.number} is read where it is not known")
            if kind is not None and _kind(x) != kind:
                raise Malformed(f"v{x.number} is {_kind(x)}, and should be {kind}")

    def scope(self, given: Sequence[ir.Name], block: ir.Block, ends: Sequence[tuple[ir.Name, tuple[str, int]]]) -> None:
        """``ends`` are read when the block is over, and must be of those kinds."""
        before = len(self.known)
        self.define(given)
        self.block(block, False)
        for x, kind in ends:
            self.read([x], kind)
        while len(self.known) > before:
            self.known.popitem()

    def block(self, block: ir.Block, outermost: bool = True) -> None:
        for statement in block:
            match statement:
                case ir.Let(result, op, operands):
                    self.read(operands)
                    if not _fits(statement):
                        raise Malformed(f"{op} of {list(map(_kind, operands))} does not give {_kind(result)}")
                    self.define([result])
                case ir.Load(result, pointer):
                    self.read([pointer], _POINTER)
                    self.define([result])
                case ir.Store(pointer, value):
                    self.read([pointer], _POINTER)
                    self.read([value])
                case ir.Alloc(result):
                    if not outermost:
                        raise Malformed(f"v{result.number} is allocated inside a loop or a branch")
                    self.define([result])
                case ir.Call(made):
                    self.read(ir.operands_of(statement))
                    self.define([] if made is None else [made])
                case ir.Return(status):
                    self.read([status], _INTEGER)
                case ir.For():
                    self.loop(statement)
                case ir.While(test, condition, body):
                    self.scope([], test, [(condition, _TRUTH)])
                    self.scope([], body, [])
                case ir.If(condition, then, otherwise, merged):
                    self.read([condition], _TRUTH)
                    self.scope([], then, [(m.then, _kind(m.result)) for m in merged])
                    self.scope([], otherwise, [(m.otherwise, _kind(m.result)) for m in merged])
                    self.define([m.result for m in merged])

    def loop(self, loop: ir.For) -> None:
        self.read([loop.start, loop.stop], _INTEGER)
        for c in loop.carried:
            self.read([c.first], _kind(c.current))
        ends = [(c.following, _kind(c.current)) for c in loop.carried]
        ends += [] if loop.until is None else [(loop.until, _TRUTH)]
        self.scope([loop.counter, *(c.current for c in loop.carried)], loop.body, ends)
        self.define([c.last for c in loop.carried])
