"""The code of a matrix product: a panel of the right operand is copied together, and tiles stay in registers."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensorfuse.codegen.builder import Builder, Value
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.kernels.elementwise import cast
from tensorfuse.codegen.kernels.frames import Given
from tensorfuse.codegen.kernels.panels import Panel, start_of

DEPTH = 512  # the terms of each sum that one panel holds
BLOCK = 48  # the tiles, one above another, in one unit of work
#: Of a sweep: the tiles side by side, the most above one another, and the rows of b that are read together.
STRIP, FEW_TILES, _BAND = 32, 4, 16


class ProductKernel(NamedTuple):
    """``c = a @ b`` for a stack, with ``c`` dense. As in a nest, the last tiles are moved back to fit.

    Two units may so share elements of ``c``. Only finished sums are stored there, so that both store the same.
    """

    rows: int  # of a tile
    panel: Panel
    stack_axes: int
    tables: tuple[bool, bool]  # a's rows, and its columns, are found by a table of offsets, as an image's windows are
    packs: bool  # or else b is read where it lies
    is_packed: bool  # by a ``PackKernel``, and the step between its columns is that between its panels
    fetches: bool  # the next panel is asked for while this one is used
    halves: bool  # the last tile has half the rows, if no more are left
    upper: bool  # the tiles below the diagonal are left out

    def write(self, code: Builder, given: Given) -> None:
        rows, (dtype, columns, stored, *_) = self.rows, self.panel
        panel, sums = (code.alloc(dtype, height * columns) for height in (DEPTH, BLOCK * rows))
        dtypes = dtype, stored, dtype
        starts = [start_of(given, each) for each in dtypes]
        m, n, depth, b_row, b_column = (given.number() for _ in range(5))
        steps = b_row, b_column
        a_row, a_column = (_offsets(given, table) for table in self.tables)
        stack = [[given.number() for _ in range(4)] for _ in range(self.stack_axes)]
        tiles, panels, layers = (m + (rows - 1)) / rows, (n + (columns - 1)) / columns, (depth + (DEPTH - 1)) / DEPTH
        blocks, nothing = (tiles + (BLOCK - 1)) / BLOCK, code.constant(0, dtype, columns)
        with code.loop(given.start, given.stop) as unit:
            column = (unit.index % panels * columns).intrinsic("smin", n - columns)
            block, rest = unit.index / panels % blocks, unit.index / panels / blocks
            first, end = tiles * block / blocks, tiles * (block + 1) / blocks
            for length, *strides in stack[::-1]:
                starts = [p.at(rest % length * s, each) for p, s, each in zip(starts, strides, dtypes, strict=True)]
                rest = rest / length
            a, b, c = starts
            if self.upper:
                end = end.intrinsic("smin", (column + (columns + rows - 1)) / rows)
            with code.when(first < end), code.loop(0, layers) as layer:
                low, high = depth * layer.index / layers, depth * (layer.index + 1) / layers
                across = unit.index % panels if self.is_packed else column
                source, pitch = b.at(low * b_row + across * b_column, stored), b_row
                if self.packs:
                    self.panel.fill(panel, source, high - low, b_row, b_column)
                    source, pitch = panel, code.integer(columns)

                def compute(tile: Value, height: int) -> None:
                    row = (tile * rows).intrinsic("smin", m - height)
                    lines = [a.at(a_row(row + i), dtype) for i in range(height)]
                    with code.loop(low, high, [nothing] * height) as k:
                        right = source.at((k.index - low) * pitch, dtype).load(dtype, columns)
                        along = a_column(k.index)
                        if self.fetches:
                            self.panel.fetch(b.at((column + columns) * b_column, stored), k.index, tile - first, *steps)
                        k.carried = [
                            right.intrinsic("fmuladd", line.at(along, dtype).load(dtype), total)
                            for line, total in zip(lines, k.carried, strict=True)
                        ]
                    for i, total in enumerate(k.carried):
                        so_far = sums.at(((tile - first) * rows + i) * columns, dtype)
                        total = code.unless(low > 0, total, lambda: total + so_far.load(dtype, columns))  # noqa: B023
                        high.equals(depth).where(c.at((row + i) * n + column, dtype), so_far).store(total)

                whole = end.intrinsic("smin", (m + (rows // 2 - 1)) / rows) if self.halves else end
                with code.loop(first, whole) as tile:
                    compute(tile.index, rows)
                if self.halves:
                    with code.when(whole < end):
                        compute(whole, rows // 2)


def _offsets(given: Given, is_table: bool) -> Callable[[Value], Value]:
    spacing = given.buffer() if is_table else given.number()
    return lambda position: spacing.at(position).load() if is_table else position * spacing


def tile_shape(dtype: str, vector_bytes: int, is_large: bool) -> tuple[int, int]:
    """The most rows and columns: 12 registers of AVX2's 16, and 16 or 24 of the 32 that AVX-512 and NEON have.

    A wider tile reads the left operand less often, which pays in a large product.
    """
    if vector_bytes == 64:
        return (6, 256 // SIZES[dtype]) if is_large else (8, 128 // SIZES[dtype])
    return 6, 64 // SIZES[dtype]


class SweepKernel(NamedTuple):
    """``c = a @ b`` for few rows and a ``b`` that no cache holds, which is therefore read along its rows.

    A unit of work is a ``STRIP`` of tiles side by side. Their sums wait in memory while a few more rows are taken.
    """

    dtype: str
    rows: int
    columns: int
    stored: str

    def write(self, code: Builder, given: Given) -> None:
        dtype, rows, columns, stored = self
        a, b, c = (start_of(given, x) for x in (dtype, stored, dtype))
        m, n, depth, a_row, a_column, b_row = (given.number() for _ in range(6))
        tiles, panels, nothing = (
            (m + (rows - 1)) / rows,
            (n + (columns - 1)) / columns,
            code.constant(0, dtype, columns),
        )
        sums = code.alloc(dtype, STRIP * FEW_TILES * rows * columns)
        with code.loop(given.start, given.stop) as unit, code.loop(0, (depth + (_BAND - 1)) / _BAND) as band:
            low, first = band.index * _BAND, unit.index * STRIP
            high = (low + _BAND).intrinsic("smin", depth)
            with code.loop(first, (first + STRIP).intrinsic("smin", panels)) as panel, code.loop(0, tiles) as tile:
                column = (panel.index * columns).intrinsic("smin", n - columns)
                row = (tile.index * rows).intrinsic("smin", m - rows)
                with code.loop(low, high, [nothing] * rows) as k:
                    place = b.at(k.index * b_row + column, stored)
                    for line in range(0, columns, 64 // SIZES[stored]):  # the hardware follows too few rows
                        place.at(b_row * _BAND + line, stored).prefetch()
                    right = cast(place.load(stored, columns), dtype)
                    lefts = (a.at((row + i) * a_row + k.index * a_column, dtype).load(dtype) for i in range(rows))
                    k.carried = [
                        right.intrinsic("fmuladd", x, total) for x, total in zip(lefts, k.carried, strict=True)
                    ]
                waiting = sums.at(((panel.index - first) * tiles + tile.index) * (rows * columns), dtype)
                for i, total in enumerate(k.carried):
                    so_far = waiting.at(i * columns, dtype)
                    total = code.unless(low > 0, total, lambda: total + so_far.load(dtype, columns))  # noqa: B023
                    high.equals(depth).where(c.at((row + i) * n + column, dtype), so_far).store(total)
