"""The code that copies some columns of a product's right operand together, into a *panel*."""

from __future__ import annotations

from typing import NamedTuple

from tensorfuse.codegen.builder import Builder, Value
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.kernels.elementwise import cast
from tensorfuse.codegen.kernels.frames import Given
from tensorfuse.codegen.kernels.turning import turned


class Panel(NamedTuple):
    dtype: str
    columns: int
    stored: str  # the dtype in which the operand lies, and from which it is converted as it is read
    contiguous: bool  # the elements of its rows
    square: int  # if those of its columns are instead, the side of the squares that are turned over in registers; or 0

    def fill(self, panel: Value, b: Value, depth: Value, b_row: Value, b_column: Value) -> None:
        code, side = panel.code, self.square
        if not side:
            with code.loop(0, depth) as row:
                line = cast(self._row(b.at(row.index * b_row, self.stored), b_column), self.dtype)
                panel.at(row.index * self.columns, self.dtype).store(line)
            return
        with (
            code.loop(0, code.integer(self.columns // side)) as group,
            code.loop(0, (depth + (side - 1)) / side) as step,
        ):
            k, column = (step.index * side).intrinsic("smin", depth - side), group.index * side
            places = (b.at((column + j) * b_column + k, self.stored) for j in range(side))
            lines = turned([cast(place.load(self.stored, side), self.dtype) for place in places])
            for j, line in enumerate(lines):
                panel.at((k + j) * self.columns + column, self.dtype).store(line)

    def _row(self, b: Value, step: Value) -> Value:
        if self.contiguous:
            return b.load(self.stored, self.columns)
        return b.code.pack([b.at(step * j, self.stored).load(self.stored) for j in range(self.columns)])

    def fetch(self, b: Value, k: Value, tile: Value, b_row: Value, b_column: Value) -> None:
        """One cache line for each term, so that the first few tiles cover the next panel."""
        ahead = (tile + 1) * (64 // SIZES[self.stored]) - 1  # the line in which a row starts ended the last panel's
        ahead = ahead if self.contiguous else (k + ahead) / 2
        b.at(k * b_row + (ahead & (self.columns - 1)) * b_column, self.stored).prefetch()


class PackKernel(NamedTuple):
    """All of an operand's panels, one after another, for a product that a loop repeats. The last is moved back."""

    panel: Panel

    def write(self, code: Builder, given: Given) -> None:
        dtype, columns, stored, *_ = self.panel
        b, packed = start_of(given, stored), given.buffer()
        n, depth, b_row, b_column = (given.number() for _ in range(4))
        with code.loop(given.start, given.stop) as unit:
            source = b.at((unit.index * columns).intrinsic("smin", n - columns) * b_column, stored)
            self.panel.fill(packed.at(unit.index * depth * columns, dtype), source, depth, b_row, b_column)


def start_of(given: Given, dtype: str) -> Value:
    """From a buffer, an offset, and a buffer with the part of the offset that is known only at run time."""
    return given.buffer().at(given.number() + given.buffer().load(), dtype)
