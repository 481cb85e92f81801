"""A program with its code loaded, and the tables that ``machine`` runs it by: one for each set of shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from tensorfuse.backend.code_cache import CodeCache
from tensorfuse.backend.contract import Region
from tensorfuse.backend.llvm import jit, machine, routines, threads
from tensorfuse.backend.source import Source, listed
from tensorfuse.codegen.arrays import Buffer
from tensorfuse.codegen.emit import ENTRY
from tensorfuse.codegen.kernels.control import Word
from tensorfuse.codegen.kernels.frames import RESERVED, Routine
from tensorfuse.codegen.lengths import Varying
from tensorfuse.codegen.program import Key, Program
from tensorfuse.codegen.schedule import Schedule
from tensorfuse.codegen.sizes import Derivation, Size, example
from tensorfuse.graph.hints import Array


class Table(NamedTuple):
    """``last_words``, if there are any, run on the same arrays. They write into inputs, and cannot fail."""

    words: Array
    last_words: Array | None
    arena_bytes: int
    shapes: Sequence[tuple[int, ...]]  # of the new arrays


class History:
    """What a region's keys so far say of those to come. A key's numbers are counted with its shapes flattened."""

    def __init__(self) -> None:
        self._first: list[int] = []
        self._moved: set[int] = set()
        self._groups: list[int] = []  # numbers that have been equal in every key have the same one

    def note(self, key: Key) -> list[int]:
        numbers = [n for item in key for n in (item if isinstance(item, tuple) else [int(item)])]
        self._first = self._first or numbers
        self._moved.update(k for k, n in enumerate(numbers) if n != self._first[k])
        groups: dict[tuple[int, int], int] = {}
        pairs = zip(self._groups or numbers, numbers, strict=True)
        self._groups = [groups.setdefault(pair, len(groups)) for pair in pairs]
        return numbers

    @property
    def moving(self) -> dict[int, int]:
        """The numbers that have differed from the first key's, with their groups."""
        return {k: self._groups[k] for k in self._moved}


class Layout:
    """It serves ``key``, and others that differ only in the numbers at ``moving`` and lead to the same program."""

    def __init__(
        self, region: Region, key: Key, moving: Mapping[int, int], schedule: Schedule, disk: CodeCache
    ) -> None:
        self._disk, self._derivation, self._given = disk, Derivation(), list[int]()
        self._alive: list[object] = []  # the routines and the constants
        program = Program(region.graph, self._followed(key, moving), region.writes, region.in_part, schedule)
        self.n_inputs, self.results = program.n_inputs, program.results
        self.dtypes = [dtype for _, dtype in program.new_arrays]
        self._ranks = [len(shape) for shape, _ in program.new_arrays]
        self._slots = {buffer: slot for slot, buffer in enumerate(program.buffers, RESERVED)}
        words = [1 + program.n_inputs + len(self.dtypes), len(program.buffers), program.n_growing]
        for buffer in program.buffers:
            words += self._place(buffer, program)
        every = [word for part in (*program.parts, *program.last_parts) for word in part.words]
        kernels = {id(word): word for word in every if not isinstance(word, (int, Size, Varying, Buffer, Routine))}
        self._codes = dict(zip(kernels, jit.codes_of(kernels.values(), disk, threads.threads()), strict=True))
        words += [*(self._word(word) for part in program.parts for word in part.words), 0]
        self._end = len(words)
        if program.last_parts:  # with no buffers to place, they are found where the first table left them
            words += [1, 0, 0, *(self._word(word) for part in program.last_parts for word in part.words), 0]
        del self._slots
        self._template = np.array(list(map(example, words)), "int64")
        self._changing = np.array([k for k, word in enumerate(words) if isinstance(word, Size)], "intp")
        lengths = [n for shape, _ in program.new_arrays for n in shape]
        self._numbers = [program.arena_bytes, program.pieces, *lengths, *(words[k] for k in self._changing)]
        self.table = self._table(list(map(example, self._numbers)))

    def _followed(self, key: Key, moving: Mapping[int, int]) -> Key:
        """The numbers of one group are taken to move together."""
        sizes, position = dict[int, int](), count()

        def followed(n: int) -> int:
            if (group := moving.get(next(position))) is not None:
                if group not in sizes:
                    sizes[group] = self._derivation.input(n)
                n = sizes[group]
            self._given.append(n)
            return n

        return [tuple(map(followed, item)) if isinstance(item, tuple) else followed(int(item)) for item in key]

    def _place(self, buffer: Buffer, program: Program) -> tuple[int, int]:
        if buffer.data is not None:
            self._alive.append(buffer.data)
            return -1, buffer.data.ctypes.data
        if buffer.position is not None:
            return buffer.position, 0
        return (0, program.offsets[buffer]) if buffer in program.offsets else (-1, 0)

    def _word(self, word: Word) -> int:
        assert not isinstance(word, Varying), "the code fills it in"
        if isinstance(word, (int, Size)):
            return word
        if isinstance(word, Buffer):
            return self._slots[word]
        if isinstance(word, Routine):
            address, owner = routines.loaded(word, self._disk)
            self._alive.append(owner)
            return address
        return self._codes[id(word)].addresses[ENTRY]

    def table_for(self, numbers: Sequence[int]) -> Table | None:
        """For a key with these numbers, if it serves that."""
        if not self._derivation.inputs:
            return self.table if list(numbers) == self._given else None
        found = self._derive(*numbers)
        return None if found is None else self._table(found)

    def _table(self, numbers: Sequence[int]) -> Table:
        arena_bytes, pieces = numbers[:2]
        if pieces > 1:
            threads.start_workers(machine.address(Routine("machine", "worker")))
        rest, words = iter(numbers[2:]), self._template.copy()
        shapes = [tuple(islice(rest, rank)) for rank in self._ranks]
        words[self._changing] = list(rest)
        return Table(words, words[self._end :] if len(words) > self._end else None, arena_bytes, shapes)

    @cached_property
    def _derive(self) -> Callable[..., list[int] | None]:
        """The compiler's arithmetic as straight-line Python, which gives up if a comparison comes out otherwise."""

        def text(n: object) -> str:
            return n.name if isinstance(n, Size) else str(n)

        needed, lines = {text(n) for n in self._numbers}, []
        for (op, left, right), result in reversed(self._derivation.operations.items()):
            if isinstance(result, bool):
                lines.append(f"if {'not ' if result else ''}{left} {op} {right}: return None")
            elif result.name in needed:
                value = f"{left} if {left} > {right} else {right}" if op == "max" else f"{left} {op} {right}"
                lines.append(f"{result.name} = {value}")
            else:
                continue
            needed.update((str(left), str(right)))
        code, parameters = Source({}), [f"a{k}" for k in range(len(self._given))]
        with code.block(f"def derive({', '.join(parameters)})"):
            for name, n in zip(parameters, self._given, strict=True):
                if isinstance(n, Size):
                    code.line(f"{n.name} = {name}")
            code.line(f"if {listed(parameters)} != {listed(map(text, self._given))}: return None")
            for line in reversed(lines):
                code.line(line)
            code.line(f"return {listed(map(text, self._numbers))}")
        return code.function("derive")
