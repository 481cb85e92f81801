"""The code of a loop, a branch or a check, with all that is inside it: one function, which calls the large kernels."""

from __future__ import annotations

import typing
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import reduce
from operator import add, and_, mul
from typing import TypeAlias

from tensorfuse.codegen import ir
from tensorfuse.codegen.arrays import Buffer
from tensorfuse.codegen.builder import Builder, Value
from tensorfuse.codegen.kernels.elementwise import cast
from tensorfuse.codegen.kernels.frames import FAILED, HEADER, PARAMETERS, Given, Kernel, Routine
from tensorfuse.codegen.lengths import Index, Length, Varying, estimate, fixed_length, limits, terms_of, varies
from tensorfuse.codegen.passes.inlining import inlined
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.sizes import larger, smaller
from tensorfuse.codegen.steps import Block, Branch, Call, Check, Condition, Let, Repeat, Reserve, Step, Swap, blocks_of

Word: TypeAlias = Length | Buffer | Routine | Kernel | ir.Function
_TOO_LARGE = 2.0**50  # bytes
_HEAVY = 2**40  # a cost beyond all patience, whose sums still do not wrap around


def most_pieces(call: Call, schedule: Schedule) -> int:
    """How many threads could share it."""
    if not call.parallel:
        return 0
    return smaller(limits(call.count)[1] // call.grain, limits(call.cost)[1] // schedule.share)


def frame_of(call: Call, schedule: Schedule) -> list[Word]:
    """What ``launch`` takes. A word that varies is 0."""
    pieces = 0 if varies(call.cost) else most_pieces(call, schedule)
    words = [call.kernel, call.count, pieces, len(call.arguments), *call.arguments]
    return [0 if isinstance(word, Varying) else word for word in words]


@dataclass(eq=False)
class SharedCall(Call):
    """Of the function of a loop whose steps threads share."""

    control: ControlCode | None = None


class ControlCode:
    """``shared`` are the buffers that other steps use too. ``words`` are the function's arguments."""

    def __init__(self, root: Step, shared: Container[Buffer], schedule: Schedule) -> None:
        self.root, self.schedule, self.inlined = root, schedule, inlined(schedule, root)
        self.code = code = Builder(PARAMETERS)
        self.frame, self.bases, self.start, self.stop = code.parameters
        self.words: list[Word] = []
        #: The calls that are not written into it, each with the position of its frame among the words.
        self.launched: list[tuple[int, Call]] = []
        #: The local buffers that are copied in at the start, and out again if they are written.
        self.copied = [b for b in sorted(self.inlined.local, key=lambda b: b.age) if b in shared or not b.is_temporary]
        self._indices: dict[Index, Value] = {}
        self._numbers: dict[int, Value] = {}
        self._pointers: dict[Buffer | Routine, Value] = {}
        self._places: dict[Buffer, Value] = {}
        self._work = code.alloc("int64")  # since signals were last looked at; between functions it is in ``bases``
        self.write()
        self.function = code.function(self.inlined.effort)

    def write(self) -> None:
        self._work.store(self.bases.load())
        self.copy_in()
        self.step(self.root)
        for buffer in filter(self.root.writes.__contains__, self.copied):
            self._copy(self.pointer(buffer), self._place(buffer).load("ptr"), buffer)
        self.bases.store(self._work.load())

    def copy_in(self) -> None:
        for buffer in self.copied:
            self._copy(self._place(buffer).load("ptr"), self.pointer(buffer), buffer)

    # Arguments.

    def word(self, word: Word, dtype: str = "int64") -> Value:
        self.words.append(word)
        with self.code.inside(self.code.prologue):
            return self.frame.at(len(self.words) - 1).load(dtype)

    def number(self, n: int) -> Value:
        """The optimiser is shown small numbers, and which of the others are equal or next to each other."""
        if not self.inlined.tight:
            return self.word(n)
        if -self.schedule.registers <= n <= self.schedule.registers:
            return self.code.integer(int(n))
        if n not in self._numbers:
            is_long = abs(estimate(n)) > self.schedule.usual_length
            near = [step for step in (1, -1) if is_long and n - step in self._numbers]
            with self.code.inside(self.code.prologue):
                self._numbers[n] = self._numbers[n - near[0]] + near[0] if near else self.word(n)
        return self._numbers[n]

    def length(self, n: Length, dtype: str = "int64") -> Value:
        terms = []
        for term, factor in terms_of(n).items():
            factors = list(map(self.index, term))
            if not term or factor != 1:
                factors.append(self.number(factor))
            if factors[0].constant != 0:
                terms.append(reduce(mul, (cast(x, dtype) for x in factors)))
        return reduce(add, terms) if terms else self.code.constant(0, dtype)

    def index(self, index: Index) -> Value:
        """One from outside is an argument."""
        if index not in self._indices:
            self._indices[index] = self.word(index.value)
        return self._indices[index]

    def _place(self, buffer: Buffer) -> Value:
        """Where its address is."""
        if buffer not in self._places:
            with self.code.inside(self.code.prologue):
                self._places[buffer] = self.bases.at(self.word(buffer))
        return self._places[buffer]

    def pointer(self, buffer: Buffer) -> Value:
        if buffer.partners or varies(buffer.size):
            return self._place(buffer).load("ptr")
        if buffer not in self._pointers:
            with self.code.inside(self.code.prologue):
                is_local = buffer in self.inlined.local
                self._pointers[buffer] = self._local(buffer) if is_local else self._place(buffer).load("ptr")
        return self._pointers[buffer]

    def _local(self, buffer: Buffer) -> Value:
        """Zeroed, since the optimiser may do anything with what has never been written."""
        memory = self.code.alloc(buffer.dtype, size := int(fixed_length(buffer.size)))
        for k in range(size):
            memory.at(k, buffer.dtype).store(self.code.constant(0, buffer.dtype))
        return memory

    def routine(self, routine: Routine | str) -> Value:
        """A string names one of the machine's."""
        routine = Routine("machine", routine) if isinstance(routine, str) else routine
        if routine not in self._pointers:
            self._pointers[routine] = self.word(routine, "ptr")
        return self._pointers[routine]

    def _copy(self, source: Value, target: Value, buffer: Buffer) -> None:
        for k in range(fixed_length(buffer.size)):
            target.at(k, buffer.dtype).store(source.at(k, buffer.dtype).load(buffer.dtype))

    # Steps.

    def block(self, block: Block) -> None:
        for step in block:
            self.step(step)

    def step(self, step: Step) -> None:
        code = self.code
        match step:
            case Call():
                (self._inline if step in self.inlined.calls else self._launch)(step)
                if varies(step.cost):
                    self._spend(self.length(step.cost))
            case Let(index, source):
                self._indices[index] = self.pointer(source).load()
            case Check(condition):
                with code.when(self._holds(condition).equals(0)):
                    code.leave(FAILED)
            case Reserve(buffer):
                size = buffer.size * ir.SIZES[buffer.dtype]
                needed = (self.length(size, "float64").intrinsic("fabs") < _TOO_LARGE).where(
                    self.length(size), int(_TOO_LARGE)
                )
                self.code.leave_if(code.call(self.routine("reserve"), "int64", [self._place(buffer), needed]))
            case Swap(one, other):
                first, second = self.pointer(one), self.pointer(other)
                self._place(one).store(second)
                self._place(other).store(first)
            case Branch(condition, then, otherwise):
                with code.when(self._holds(condition)) as other_branch:
                    self.block(then)
                with code.inside(other_branch):
                    self.block(otherwise)
            case Repeat():
                count = self.word(fixed_length(step.count)) if step is self.root else self.length(step.count)
                self._repeat(step, 0, count)
            case _:
                raise AssertionError(f"a {type(step).__name__} is left")

    def _holds(self, condition: Condition) -> Value:
        if isinstance(condition, Buffer):
            return self.pointer(condition).load("bool")
        return reduce(and_, (self.length(n) >= 0 for n in condition))

    def _inline(self, call: Call) -> None:
        def values() -> Iterator[Value]:
            for x in call.arguments:
                if isinstance(x, Routine):
                    yield self.routine(x)
                elif isinstance(x, Buffer):
                    yield self.pointer(x)
                else:
                    x = typing.cast(Length, x)
                    yield self.length(x) if x else self.code.integer(0)

        following = values().__next__
        count = self.length(call.count) if call.cost else self.code.integer(1)
        assert not isinstance(call.kernel, ir.Function)
        call.kernel.write(self.code, Given(self.code.integer(0), count, following, following, following))

    def _launch(self, call: Call) -> None:
        code, words = self.code, self.frame_for(call)
        with code.inside(code.prologue):
            frame = self.frame.at(len(self.words))
        self.launched.append((len(self.words), call))
        self.words += words
        varying = {k: x for k, x in [(1, call.count), *enumerate(call.arguments, HEADER)] if isinstance(x, Varying)}
        if varying or varies(call.cost):
            # The table serves all calls at once, so these words go into a copy.
            own = code.alloc("int64", len(words))
            with code.inside(code.prologue):
                frame = code.call("memcpy", "ptr", [own, frame, code.integer(8 * len(words))])
            for k, n in varying.items():
                frame.at(k).store(self.length(n))
            if call.parallel and varies(call.cost):
                worthwhile = self.length(call.cost) / self.schedule.share
                frame.at(2).store(worthwhile.intrinsic("smin", self.length(call.count) / call.grain))
        status = self.launch(call, frame)
        if call.may_fail:
            code.leave_if(status)

    def frame_for(self, call: Call) -> list[Word]:
        return frame_of(call, self.schedule)

    def launch(self, call: Call, frame: Value) -> Value:
        return self.code.call(
            self.routine("share" if isinstance(call, SharedCall) else "launch"), "int64", [frame, self.bases]
        )

    # Loops. One that may be long counts its work, and stops now and then to look for signals.

    def _cost(self, block: Block) -> tuple[int, bool]:
        """What is fixed of it; and whether that is all, or else some of its steps count their own."""
        total, is_all = 1, True
        for step in block:
            if isinstance(step, Call):
                total += (step.weight or 0) if step in self.inlined.calls else self.schedule.call
                total += 0 if varies(step.cost) else min(fixed_length(step.cost), _HEAVY)
                is_all &= not varies(step.cost)
            for inner in blocks_of(step):
                cost, is_whole = self._cost(inner)
                if isinstance(step, Repeat):
                    is_whole = is_whole and self._is_short(step, cost) and not varies(step.count)
                    cost = cost * fixed_length(step.count) if is_whole else 0
                total, is_all = total + cost, is_all and is_whole
        return total, is_all

    def _is_short(self, loop: Repeat, cost: int) -> bool:
        return loop is not self.root and limits(loop.count)[1] * cost <= self.schedule.patience

    def _spend(self, work: Value) -> None:
        self._work.store(self._work.load() + work)

    def _poll(self, work: Value) -> None:
        self._spend(work)
        with self.code.when(self._work.load() > self.schedule.patience):
            self._work.store(self.code.integer(0))
            self.code.leave_if(self.code.call(self.routine("poll"), "int64", [self.bases]))

    def _repeat(self, loop: Repeat, first: Value | int, count: Value) -> None:
        code, (cost, is_all) = self.code, self._cost(loop.body)
        if (
            is_all
            and not self._is_short(loop, cost)
            and loop in self.inlined.tight
            and self.inlined.effort is ir.Effort.MOST
        ):
            self._in_runs(loop, first, count, cost)
            return
        with ExitStack() as blocks:
            if varies(loop.count):
                blocks.enter_context(code.when(count > first))
            if not is_all or not self._is_short(loop, cost):
                self._steps(loop, first, count, lambda: self._poll(self.word(cost)))
            else:
                self._steps(loop, first, count)
                if varies(loop.count):
                    self._spend(count * self.word(cost))

    def _in_runs(self, loop: Repeat, first: Value | int, count: Value, cost: int) -> None:
        """Many steps at a time, so that the innermost loop has nothing in it but them."""
        code, done = self.code, self.code.alloc("int64")
        done.store(code.integer(first))
        with code.as_long_as(lambda: done.load() < count):
            start = done.load()
            end = start + (count - start).intrinsic("smin", self.word(larger(self.schedule.patience // cost, 1)))
            reached = self._steps(loop, start, end)
            done.store(end if loop.stop is None else self._holds(loop.stop).where(count, end))
            self._poll((reached - start) * self.word(cost))

    def _steps(self, loop: Repeat, start: Value | int, end: Value, after: Callable[[], None] | None = None) -> Value:
        """Returns how far it came."""
        with self.code.loop(start, end, [] if loop.stop is None else [end], final=False) as step:
            self._indices[loop.counter] = step.index
            self.block(loop.body)
            if after is not None:
                after()
            if loop.stop is not None:
                step.until, step.carried = self._holds(loop.stop), [step.index + 1]
        return end if loop.stop is None else step.carried[0]
