"""The code of a loop whose steps threads share: a function of its own, which takes some of the steps."""

from __future__ import annotations

from tensorfuse.codegen.arrays import Buffer
from tensorfuse.codegen.builder import Value
from tensorfuse.codegen.kernels.control import ControlCode, SharedCall, Word, frame_of
from tensorfuse.codegen.kernels.frames import HEADER
from tensorfuse.codegen.lengths import at_most, varies
from tensorfuse.codegen.passes import buffers
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.steps import Block, Branch, Call, Repeat, Step


def outline(schedule: Schedule, block: Block) -> Block:
    return [_called(schedule, x) if isinstance(x, Repeat) and x.private is not None else x for x in block]


def _called(schedule: Schedule, loop: Repeat) -> Step:
    control = _SharedCode(loop, schedule)
    private = control.private - loop.lasts
    reads, writes = loop.reads - private, (loop.writes - private).union(loop.kept)
    cost = loop.count * loop.work
    call = SharedCall(
        control.function, control.words, loop.count, cost, True, reads, writes, loop.lines, None, 1, True, control
    )
    return call if at_most(1, loop.count) else Branch((loop.count - 1,), [call], [])


class _SharedCode(ControlCode):
    """The kernels that it calls find their buffers in a table of its own, in which the private ones come first."""

    root: Repeat

    def __init__(self, loop: Repeat, schedule: Schedule) -> None:
        self.private = loop.private or frozenset()
        super().__init__(loop, (loop.reads | loop.writes) - self.private, schedule)

    def write(self) -> None:
        code, loop = self.code, self.root
        allocated = sorted(self.private - self.inlined.local, key=lambda b: (not varies(b.size), b.age))
        others = sorted((loop.reads | loop.writes) - set(allocated), key=lambda buffer: buffer.age)
        self._slots = {buffer: slot for slot, buffer in enumerate(allocated + others, 1)}
        self._table = code.alloc("int64", 1 + len(self._slots))
        self.copied = [buffer for buffer in self.copied if buffer not in self.private]
        self._work.store(code.integer(0))
        self._allocate(allocated)
        self.copy_in()
        self._repeat(loop, self.start, self.stop)
        with code.when(self.stop.equals(self.length(loop.count))):
            for buffer in sorted(loop.lasts, key=lambda buffer: buffer.age):
                self._copy(self.pointer(buffer), self._outside(buffer), buffer)
        code.clean_up()

    def _allocate(self, own: list[Buffer]) -> None:
        """Those of a fixed size lie in one block, whose address is the table's first word."""
        code, fixed = self.code, [buffer for buffer in own if not varies(buffer.size)]
        if not own:
            return
        release, count = self.routine("release"), 1 + len(own) - len(fixed)
        code.clean_up = lambda: code.run(release, [self._table, code.integer(count)])
        spans = buffers.lifetimes(self.root.body, [self.root.lasts] * len(self.root.body))
        offsets, size = buffers.places(fixed, spans, 0)
        with code.inside(code.prologue):  # before their addresses are read there
            for slot in range(count):
                self._table.at(slot).store(code.integer(0))
            if fixed:
                needed = self.word(size + buffers.ALIGNMENT)
                code.leave_if(code.call(self.routine("reserve"), "int64", [self._table, needed]))
                start = (self._table.load() + (buffers.ALIGNMENT - 1)) & -buffers.ALIGNMENT
                for buffer in fixed:
                    self._place(buffer).store(start + self.word(offsets[buffer]))

    def _outside(self, buffer: Buffer) -> Value:
        return self.bases.at(self.word(buffer)).load("ptr")

    def _place(self, buffer: Buffer) -> Value:
        if buffer not in self._places:
            with self.code.inside(self.code.prologue):
                self._places[buffer] = self._table.at(self._slots[buffer])
                if buffer not in self.private:
                    self._places[buffer].store(self._outside(buffer))
        return self._places[buffer]

    def frame_for(self, call: Call) -> list[Word]:
        for buffer in call.arguments:
            if isinstance(buffer, Buffer):
                self._place(buffer)
        return [self._slots[x] if isinstance(x, Buffer) else x for x in frame_of(call, self.schedule)]

    def launch(self, call: Call, frame: Value) -> Value:
        """On this thread."""
        arguments = [frame.at(HEADER), self._table, self.code.integer(0), frame.at(1).load()]
        return self.code.call(frame.load("ptr"), "int64", arguments)
