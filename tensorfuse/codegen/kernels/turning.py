"""The code of a copy that transposes. Squares are turned over in registers, so both sides move whole vectors."""

from __future__ import annotations

from typing import NamedTuple

from tensorfuse.codegen.builder import Builder, Value
from tensorfuse.codegen.kernels.frames import Given

BAND = 4  # the squares, one above another, in a unit of work


def turned(lines: list[Value]) -> list[Value]:
    """Dealing the rows out in turn, as often as halves the side, transposes a square."""
    side, half = len(lines), len(lines) // 2
    orders = [[start + j // 2 + side * (j % 2) for j in range(side)] for start in (0, half)]
    for _ in range(side.bit_length() - 1):
        lines = [lines[i].shuffled(order, lines[i + half]) for i in range(half) for order in orders]
    return lines


class TurningKernel(NamedTuple):
    """The target has its rows together, and the source its columns. The last squares are moved back to fit."""

    dtype: str
    side: int

    def write(self, code: Builder, given: Given) -> None:
        dtype, side = self
        target, source = (given.buffer().at(given.number(), dtype) for _ in range(2))
        m, n, row, column, target_step, source_step = (given.number() for _ in range(6))
        squares = (m + (side - 1)) / side
        bands = (squares + (BAND - 1)) / BAND
        with code.loop(given.start, given.stop) as unit, code.loop(0, (n + (side - 1)) / side) as across:
            matrix, first = unit.index / bands, unit.index % bands * BAND
            j = (across.index * side).intrinsic("smin", n - side)
            with code.loop(first, (first + BAND).intrinsic("smin", squares)) as down:
                i = (down.index * side).intrinsic("smin", m - side)
                places = [source.at(matrix * source_step + (j + k) * column + i, dtype) for k in range(side)]
                for k, line in enumerate(turned([place.load(dtype, side) for place in places])):
                    target.at(matrix * target_step + (i + k) * row + j, dtype).store(line)
