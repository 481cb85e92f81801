"""Shapes as arithmetic on a few known lengths, so that asking for one needs none of the array's elements."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from math import inf, prod

from tensorfuse.graph.tracing import active
from tensorfuse.graph.traversal import Graph, as_list, inputs, rebuild, toposort
from tensorfuse.graph.types import DISCRETE_DTYPES
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import Dim, as_size, dims
from tensorfuse.ops.control import Check, Identity, IfElse, Loop
from tensorfuse.ops.elemwise import E, Elemwise
from tensorfuse.ops.evaluate import evaluate
from tensorfuse.ops.index import Wrap
from tensorfuse.ops.primitive import Dims, Primitive, Size, is_tensor, maker

Range = tuple[float, float]
_ANY: Range = (-inf, inf)


class Lengths:
    """Runs the primitives' shape rules, and checks nothing. A length that only running tells stays a ``Dim``."""

    in_loop = 0

    def __init__(self) -> None:
        self.known: dict[Variable, Dims] = {}
        #: The least and the most that an integer scalar can be.
        self.ranges: dict[Variable, Range] = {}

    @classmethod
    def around(cls, node: Apply) -> Lengths:
        """Knows the shapes of the node's operands: as numbers, where ``jit`` has them."""
        found, outside = cls(), cls()
        tensors = list(filter(is_tensor, node.inputs))
        if (trace := active.get()) is not None:
            for x in (*tensors, *(x for above in toposort(tensors, trace.shapes) for x in above.inputs)):
                if x in trace.shapes:
                    outside.known[x] = _numbers(trace.shapes[x], x)
        for x in node.inputs:
            found.known[x] = _numbers(outside.of(x), x) if trace is not None and is_tensor(x) else _read(x)
        return found

    def of(self, x: Variable) -> Dims:
        if x not in self.known:
            for node in toposort([x], self.known):
                for y, found in zip(node.outputs, self._inferred(node), strict=True):
                    self.known.setdefault(y, _read(y) if found is None else _with_ones(found, y))
        return self.known[x] if x in self.known else self.known.setdefault(x, _read(x))

    def value(self, size: Variable) -> Size:
        return int(size.data) if isinstance(size, Constant) else size

    def same(self, a: Size, b: Size, what: str = "") -> Size:
        return b if _is_read(b) and not isinstance(a, int) or isinstance(b, int) else a

    def require(self, condition: object, what: str = "") -> None:
        pass

    def size(self, x: Variable) -> Size:
        return prod(self.of(x))

    def bytes(self, variables: Iterable[Variable]) -> Size:
        return sum(self.size(x) * x.type.numpy_dtype.itemsize for x in variables)

    def resolved(self, variables: Sequence[Variable], outer: Iterable[Variable]) -> list[Variable]:
        """The same values, with each ``Dim`` below ``outer`` worked out."""
        return rebuild(variables, {x: x for x in outer}, self.answer)

    def answer(self, node: Apply) -> Variable | None:
        """A rule for ``rebuild``."""
        if isinstance(node.op, Dim) and is_tensor(node.inputs[0]):
            return as_size(self.of(node.inputs[0])[node.op.axis])
        return None

    def range(self, n: Size) -> Range:
        if isinstance(n, int) or isinstance(n, Constant) and _is_integer(n):
            value = n if isinstance(n, int) else int(n.data)
            return value, value
        stack: list[Variable] = [n]
        while stack:
            x = stack[-1]
            operands = _integer_operands(x) if x not in self.ranges else []
            if missing := [y for y in operands if y not in self.ranges and not isinstance(y, Constant)]:
                stack += missing
            elif stack.pop() not in self.ranges:
                self.ranges[x] = _combined(x.owner, list(map(self.range, operands))) if operands else _ANY
        return self.ranges[n]

    def _inferred(self, node: Apply) -> Sequence[Dims | None]:
        op, unknown = node.op, [None] * node.nout
        if isinstance(op, Loop):
            return [*map(self.of, node.inputs[1 : 1 + op.n_carry]), *unknown[op.n_carry :]]
        if isinstance(op, IfElse):
            condition, *values = node.inputs
            return [
                tuple(_either(condition, m, n) for m, n in zip(self.of(a), self.of(b), strict=True))
                for a, b in zip(values, values[node.nout :], strict=False)
            ]
        if not isinstance(op, Primitive) or not all(map(is_tensor, (*node.inputs, *node.outputs))):
            return unknown
        if (found := op.shape(self, *node.inputs)) is not None:
            return found if isinstance(found, list) else [found]
        if not op.surface or (parts := op.decompose(*node.inputs)) is None:
            return unknown
        # The parts are not in the graph, so a length that is read from one of them is of no use.
        parts = self.resolved(as_list(parts), node.inputs)
        own = {y for part in toposort(parts, node.inputs) for y in part.outputs}
        shapes = list(map(self.of, parts))
        lengths = [n for shape in shapes for n in shape if isinstance(n, Variable) and n not in node.inputs]
        reads = [part.inputs[0] for part in toposort(lengths, node.inputs) if isinstance(part.op, Dim)]
        return shapes if own.isdisjoint(reads) else unknown


def _is_integer(x: Variable) -> bool:
    return is_tensor(x) and not x.ndim and x.dtype in DISCRETE_DTYPES


def _integer_operands(x: Variable) -> list[Variable]:
    """Those whose ranges say something of this one's."""
    if (node := x.owner) is None or not _is_integer(x) or x.dtype != "int64":
        return []
    op = node.op
    if isinstance(op, IfElse):
        return node.inputs[1 + x.index :: node.nout]
    if isinstance(op, (Identity, Check, Wrap)):
        return [node.inputs[isinstance(op, Wrap)]]
    if type(op) is not Elemwise or not all(map(_is_integer, node.inputs)):
        return []
    return node.inputs[1:] if op.kind == "switch" else node.inputs


def _combined(node: Apply, ranges: list[Range]) -> Range:
    kind, (lows, highs) = node.op.name, zip(*ranges, strict=True)
    if kind in ("ifelse", "switch", "identity", "cast") or isinstance(node.op, Check):
        return min(lows), max(highs)
    if kind in ("minimum", "maximum", "add"):
        fold = min if kind == "minimum" else max if kind == "maximum" else sum
        return fold(lows), fold(highs)
    if kind == "wrap" or kind == "mod" and lows[1] > 0:
        return 0, highs[-1]
    if kind == "sub":
        return lows[0] - highs[1], highs[0] - lows[1]
    if kind == "abs":
        return max(lows[0], 0), max(-lows[0], highs[0])
    if kind == "int_div" and lows[1] > 0:
        return min(lows[0], 0), max(highs[0], 0)
    return reduce(times, ranges) if kind == "mul" else _ANY


def times(a: Range, b: Range) -> Range:
    products = [x * y if x and y else 0 for x in a for y in b]
    return min(products), max(products)


def _read(x: Variable) -> Dims:
    return dims(x) if is_tensor(x) else ()


def _with_ones(found: Dims, x: Variable) -> Dims:
    return tuple(1 if flag else n for n, flag in zip(found, x.broadcastable, strict=True)) if is_tensor(x) else ()


def _numbers(shape: Sequence[object], x: Variable) -> Dims:
    return tuple(n if type(n) is int else read for n, read in zip(shape, dims(x), strict=True))


def _is_read(n: Size) -> bool:
    """Whether it is a number, or the length of an input: safe to compute on any path."""
    return isinstance(n, int) or (node := maker(n, Dim)) is not None and node.inputs[0].owner is None


def _either(condition: Variable, a: Size, b: Size) -> Size:
    if a is b or isinstance(a, int) and isinstance(b, int) and a == b:
        return a
    chosen: Variable = (E.switch if _is_read(a) and _is_read(b) else IfElse())(condition, as_size(a), as_size(b))
    return chosen


def as_number(n: Size) -> int | None:
    """Its value, if it is plain arithmetic on constants."""
    if isinstance(n, int):
        return n
    is_plain = all(isinstance(node.op, Elemwise) or getattr(node.op, "surface", False) for node in toposort([n]))
    if not is_plain or not all(isinstance(x, Constant) for x in inputs([n])):
        return None
    try:
        return int(evaluate(Graph([], [n]), [])[0])
    except (ArithmeticError, AssertionError, IndexError, ValueError):
        return None  # the error belongs to the call, if it gets this far
