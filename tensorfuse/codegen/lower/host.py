"""A primitive that has no code of ours is left to the host, which native code calls on arrays where they lie."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

from tensorfuse.codegen.arrays import Array, Buffer, Shape, buffers_of, empty, may_agree, require
from tensorfuse.codegen.builder import Builder
from tensorfuse.codegen.kernels.frames import Given, Routine
from tensorfuse.codegen.lengths import Length, estimate, fixed_length, varies
from tensorfuse.codegen.lower.graphs import Lowering
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.steps import Call
from tensorfuse.graph.types import COMPLEX_DTYPES, REAL_PART
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.primitive import Size

#: Threads take whole groups of so many rows, so that a library's own vectors hold the same rows for any number of them.
ROWS = 16
_CALL = 400  # the cost of one that does nothing
_LEAST_SHARE = 2**15  # elements: for fewer, threads mostly wait for the GIL


class HostKernel(NamedTuple):
    """Gives the host each array's address, lengths and strides, and its share of the groups of rows."""

    arrays: tuple[tuple[str, int], ...]  # the dtype and the rank of each

    def write(self, code: Builder, given: Given) -> None:
        call, function, words = given.routine(), given.routine(), []
        for dtype, rank in self.arrays:
            words += [given.buffer().at(given.number(), dtype), *(given.number() for _ in range(2 * rank))]
        frame = code.alloc("int64", len(words))
        for k, word in enumerate(words):
            frame.at(k).store(word)
        code.leave_if(code.call(call, "int64", [function, frame, given.start, given.stop, code.parameters[1]]))


def call(steps: Steps, node: Apply, operands: Sequence[Array], results: Sequence[Array], by_rows: bool = False) -> None:
    """With ``by_rows``, the first operand and the results have one first axis, which threads may share."""
    arrays = [*(_in_memory(steps, x, y) for x, y in zip(operands, node.inputs, strict=True)), *results]
    by_rows = by_rows and not varies(*arrays[0].shape)
    arguments: list[Length | Buffer | Routine] = [Routine("machine", "host"), Routine("host", "rows" * by_rows, node)]
    for x in arrays:
        assert x.view.buffer is not None
        arguments += [x.view.buffer, x.view.offset, *x.shape, *x.view.strides]
    kernel = HostKernel(tuple((x.dtype, len(x.shape)) for x in arrays))
    count = -(-fixed_length(arrays[0].shape[0]) // ROWS) if by_rows else 1
    reads, writes = (buffers_of(x.element for x in each) for each in (arrays[: len(operands)], results))
    cost = _CALL + 2 * estimate(arrays[0].size)
    grain = max(_LEAST_SHARE * estimate(count) // max(estimate(arrays[0].size), 1), 1)
    steps.items.append(Call(kernel, arguments, count, cost, by_rows, reads, writes, steps.lines, None, grain, True))


def _in_memory(steps: Steps, x: Array, variable: Variable) -> Array:
    is_fit = x.is_strided and (variable.dtype not in COMPLEX_DTYPES or x.view.strides[-1] == 1)
    return x if is_fit and not x.element.operands else steps.stored(x)


def room_for(y: Variable, shape: Shape) -> Array:
    return empty((*shape, 2) if y.dtype in COMPLEX_DTYPES else shape, REAL_PART.get(y.dtype, y.dtype))


class _Shapes:
    """Runs a shape rule on lengths. ``support`` lets one that varies reach only a rule that just passes it on."""

    in_loop = 0

    def __init__(self, t: Lowering) -> None:
        self._t = t

    def of(self, x: Variable) -> tuple[Size, ...]:
        return tuple(map(_plain, self._t.value(x).shape[: x.ndim]))

    def value(self, size: Variable) -> Size:
        return _plain(*self._t.sizes([size]))

    def same(self, a: Size, b: Size, what: str) -> Size:
        require(may_agree(a, b))  # type: ignore[arg-type]
        return a

    def require(self, condition: object, what: str) -> None:
        require(bool(condition))


def _plain(n: Length) -> Size:
    return n if varies(n) else operator.index(n)  # type: ignore[arg-type, return-value]


def results_of(t: Lowering, node: Apply) -> list[Array]:
    shapes = node.op.shape(_Shapes(t), *node.inputs)
    return list(map(room_for, node.outputs, shapes if isinstance(shapes, list) else [shapes]))


def called(t: Lowering, node: Apply, *operands: Array) -> list[Array]:
    call(t.steps, node, operands, results := results_of(t, node))
    return results


def by_rows(t: Lowering, node: Apply, x: Array, *others: Array) -> list[Array]:
    """For a primitive that treats each position along its first axis by itself."""
    results = results_of(t, node)
    call(t.steps, node, [x, *others], results, node.inputs[0].ndim > 1 and x.shape[0] != 0)
    return results
