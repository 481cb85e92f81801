"""A region for one set of shapes: its steps as the table that ``machine`` runs, and its buffers in one arena."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from tensorfuse.backend.code_cache import CodeCache
from tensorfuse.backend.contract import Form, Region
from tensorfuse.backend.llvm import machine
from tensorfuse.backend.llvm.arrays import Array, Buffer, Shape, integer
from tensorfuse.backend.llvm.ir import SIZES
from tensorfuse.backend.llvm.jit import Code, code_of, target
from tensorfuse.backend.llvm.lowering import Lowering
from tensorfuse.backend.llvm.nests import as_call
from tensorfuse.backend.llvm.steps import Branch, Call, Nest, Repeat, Steps, cast
from tensorfuse.backend.llvm.updates import moved_in_place
from tensorfuse.graph.types import COMPLEX_DTYPES
from tensorfuse.ops.linalg import REAL_PART
from tensorfuse.plan.memory import last_writes

_ALIGNMENT = 64
_SHARE = 15_000  # the least cost that is worth handing to another thread


class Layout:
    """``key`` has each input's shape, or its value if it is a size.

    A call's arrays are the arena, the inputs that are no sizes, and a new one for each of ``shapes``. ``results`` has
    the position of each output among them. ``last_words``, if there are any, are a second table for the same arrays,
    which writes into shared variables and cannot fail.
    """

    def __init__(self, region: Region, key: Sequence[Shape | int], disk: CodeCache) -> None:
        graph, inputs, given = region.graph, [], list[Buffer]()
        for x, form, known in zip(graph.inputs, region.forms, key, strict=True):
            if form is Form.SIZE and isinstance(known, int):
                inputs.append(cast(Array((), integer(known, 0)), x.dtype))
            else:
                assert isinstance(known, tuple)
                shape = (*known, 2) if x.dtype in COMPLEX_DTYPES else known
                given.append(Buffer(REAL_PART.get(x.dtype, x.dtype), prod(shape), len(given) + 1))
                inputs.append(Array.of(given[-1], shape))
        in_place = last_writes(graph, {graph.outputs[k]: graph.inputs[i] for k, i in region.writes.items()})
        lowering = Lowering(graph, inputs).run(in_place)
        steps, finals = lowering.steps, {node.out: lowering.value(old) for node, old in in_place.items()}
        fresh: dict[Buffer, tuple[Shape, str]] = {}
        outputs = [
            steps.buffer(finals[y]) if y in finals else _output(steps, lowering.value(y), y.dtype, fresh)
            for y in graph.outputs
        ]
        # Parts of shared variables are written from copies, since an operand may look at one of them.
        operands = {node: [steps.stored(lowering.value(x)) for x in node.inputs[1:]] for node in in_place}
        lowering.steps = parts = Steps()
        for node, old in in_place.items():
            lowering.write(node, lowering.value(old), operands[node])
        _drop_unread(steps, parts)
        olds = {outputs[k]: steps.buffer(inputs[i]) for k, i in region.writes.items() if outputs[k] in fresh}
        last, placed = moved_in_place(steps, olds, set().union(*(item.reads for item in parts.items)))
        last.items += parts.items
        for new in placed:
            new.position = olds[new].position
            del fresh[new]
        for position, buffer in enumerate(fresh, 1 + len(given)):
            buffer.position = position
        self.count, self.shapes = 1 + len(given) + len(fresh), list(fresh.values())
        self.results = [buffer.position for buffer in outputs]
        self._table = table = _Table(steps, last, self.count, disk)  # it keeps the constants alive
        self.words, self.last_words, self.arena_bytes = table.words, table.last_words, table.arena_bytes


def _output(steps: Steps, value: Array, dtype: str, fresh: dict[Buffer, tuple[Shape, str]]) -> Buffer:
    buffer = value.whole_buffer
    if buffer is None or not buffer.is_temporary or buffer.partners:
        buffer = steps.buffer(steps.stored(value))
    buffer.position = 0  # it is no temporary; its place comes later
    fresh[buffer] = value.shape[: -1 if dtype in COMPLEX_DTYPES else None], dtype
    return buffer


def _blocks(steps: Steps) -> Iterator[Steps]:
    yield steps
    for item in steps.items:
        inner = (
            [item.body] if isinstance(item, Repeat) else [item.then, item.otherwise] if isinstance(item, Branch) else []
        )
        for block in filter(None, inner):
            yield from _blocks(block)


def _drop_unread(*stages: Steps) -> None:
    """Values that joined nests pass on in registers need no memory."""
    blocks = [block for steps in stages for block in _blocks(steps)]
    read = set().union(*(item.reads for steps in stages for item in steps.items))
    for block in blocks:
        for k, item in reversed(list(enumerate(block.items))):
            if isinstance(item, Nest):
                places = [(store, store.target.view and store.target.view.buffer) for store in item.stores]
                kept = [store for store, buffer in places if buffer and (buffer in read or not buffer.is_temporary)]
                block.items[k : k + 1] = [Nest(item.shape, kept, item.combine, item.reduced, item.ordered)] * bool(kept)


class _Table:
    """``machine`` describes the words."""

    def __init__(self, steps: Steps, last: Steps, n_arrays: int, disk: CodeCache) -> None:
        self.disk = disk
        self.code: list[int] = []
        self.loaded: list[Code] = []
        self.links: list[int] = []  # the words that are positions in the code
        self.slots: dict[Buffer, int] = {}
        self.spans: dict[Buffer, list[int]] = {}  # where in the code each buffer is first and last needed
        self._block(steps)
        self._link(self._instruction("finish"))
        start = len(self.code)
        self._block(last)
        self._link(self._instruction("finish"))
        self.offsets, self.arena_bytes = self._places()
        places = [
            (-1, b.data.ctypes.data) if b.data is not None else (b.position or 0, self.offsets.get(b, 0))
            for b in self.slots
        ]
        header = [n_arrays, len(places), *(word for place in places for word in place)]
        self.words = np.array(header + self.code, "int64")
        links = np.array(self.links) + len(header)
        self.words[links] = self.words.ctypes.data + 8 * (self.words[links] + len(header))
        # With no buffers to place, it finds them where the first table left them.
        jump = [1, 0, machine.instruction("jump"), self.words.ctypes.data + 8 * (start + len(header))]
        self.last_words = np.array(jump, "int64") if last.items else None

    def _slot(self, buffer: Buffer) -> int:
        for each in buffer.partners or [buffer]:
            self.spans.setdefault(each, [len(self.code)] * 2)[1] = len(self.code)
        return self.slots.setdefault(buffer, machine.RESERVED + len(self.slots))

    def _instruction(self, name: str, *operands: int | Buffer) -> int:
        """Returns the position of its word for the next instruction, which the caller must link."""
        words = [self._slot(x) if isinstance(x, Buffer) else x for x in operands]
        self.code += [machine.instruction(name), 0, *words]
        return len(self.code) - len(words) - 1

    def _link(self, word: int, to: int | None = None) -> None:
        self.code[word] = len(self.code) if to is None else to
        self.links.append(word)

    def _block(self, steps: Steps) -> int:
        """Returns the cost."""
        cost = 0
        for item in steps.items:
            if isinstance(item, Branch):
                cost += self._branch(item)
            elif isinstance(item, Repeat):
                cost += self._repeat(item)
            else:
                cost += self._call(as_call(item, target().vector_bytes) if isinstance(item, Nest) else item)
        return cost

    def _call(self, call: Call) -> int:
        shares = machine.shares(min(call.count, call.cost // _SHARE)) if call.parallel else 1
        name = "parallel" if shares > 1 else "serial"
        self.loaded.append(code := code_of(call.kernel, self.disk))
        self._link(self._instruction(name, code.addresses["ENTRY"], call.count, shares, *call.arguments))
        return call.cost

    def _branch(self, item: Branch) -> int:
        self._link(word := self._instruction("branch", machine.FAILED, item.condition))
        if item.otherwise is None:
            return 1
        cost, end = self._block(item.then), self._instruction("jump")
        self._link(word + 1)
        cost += self._block(item.otherwise)
        self._link(end)
        return cost

    def _repeat(self, item: Repeat) -> int:
        for buffer in item.kept:
            self._slot(buffer)
        self._link(self._instruction("set", item.counter, item.positions.start))
        top, cost = len(self.code), self._block(item.body) + 20
        for pair in item.swaps:
            self._link(self._instruction("swap", *pair))
        leave = [] if item.stop is None else [self._instruction("branch", 0, item.stop)]
        for word in leave:
            self._link(word + 1)
        again = self._instruction("repeat", 0, item.counter, item.positions.step, item.positions.stop, cost)
        self._link(again + 1, top)
        for word in (again, *leave):
            self._link(word)
        for span in self.spans.values():
            if span[0] < top <= span[1]:  # from outside the loop, and so needed in every step
                span[1] = len(self.code) - 1
        for buffer in item.kept:
            self.spans[buffer][1] = max(self.spans[buffer][1], len(self.code) - 1)
        return min(cost * len(item.positions), 2**40)

    def _places(self) -> tuple[dict[Buffer, int], int]:
        """Each temporary goes in the first gap that it fits, among those that are alive with it."""
        top = floor = _aligned(8 * (machine.RESERVED + len(self.slots)))
        alive: list[tuple[int, int, int]] = []  # the start and end in the arena, and the last use
        offsets = {}
        for buffer in sorted((b for b in self.slots if b.is_temporary), key=lambda b: self.spans[b][0]):
            (first, last), size, start = self.spans[buffer], _aligned(buffer.size * SIZES[buffer.dtype]), floor
            alive = [entry for entry in alive if entry[2] >= first]
            for begin, end, _ in alive:
                if begin - start >= size:
                    break
                start = max(start, end)
            bisect.insort(alive, (start, start + size, last))
            offsets[buffer], top = start, max(top, start + size)
        return offsets, top + _ALIGNMENT


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
