"""The code of a matrix product: a panel of the right operand is copied together, and tiles stay in registers."""

from __future__ import annotations

from contextlib import ExitStack
from typing import NamedTuple

from tensorfuse.backend.llvm.ir import SIZES, KernelCode, Value, type_of

DEPTH = 1024  # the most terms of one product's sums, which bounds the panel
BLOCK = 48  # the tiles, one above another, in one unit of work


class ProductKernel(NamedTuple):
    """``c = a @ b`` for a stack, with ``c`` dense. As in a nest, the last tiles are moved back to fit."""

    dtype: str
    rows: int  # of a tile
    columns: int
    stack_axes: int
    inner_axes: int  # the rows of b may be several axes, as the places of a window are
    contiguous: bool  # the elements of a row of b

    def code(self) -> str:
        code, dtype, rows, columns = KernelCode(), self.dtype, self.rows, self.columns
        panel = code.emit("ptr", 1, f"alloca [{DEPTH * columns} x {type_of(dtype)}], align 64")
        starts = [code.buffer().at(code.argument() + code.buffer().load(), dtype) for _ in "abc"]
        m, n, depth, a_row, a_column, b_column = (code.argument() for _ in range(6))
        inner = [(code.argument(), code.argument()) for _ in range(self.inner_axes)]
        stack = [[code.argument() for _ in range(4)] for _ in range(self.stack_axes)]
        tiles, panels = (m + (rows - 1)) / rows, (n + (columns - 1)) / columns
        blocks = (tiles + (BLOCK - 1)) / BLOCK
        with code.loop(code.start, code.stop) as unit:
            column = (unit.index % panels * columns).intrinsic("smin", n - columns)
            first, rest = unit.index / panels % blocks * BLOCK, unit.index / panels / blocks
            for length, *strides in stack[::-1]:
                starts = [p.at(rest % length * stride, dtype) for p, stride in zip(starts, strides, strict=True)]
                rest = rest / length
            a, b, c = starts
            self._pack(code, b.at(column * b_column, dtype), b_column, inner, panel)
            with code.loop(first, (first + BLOCK).intrinsic("smin", tiles)) as tile:
                row = (tile.index * rows).intrinsic("smin", m - rows)
                lines = [a.at((row + i) * a_row, dtype) for i in range(rows)]
                with code.loop(0, depth, [code.constant(0, dtype, columns)] * rows) as k:
                    right, along = panel.at(k.index * columns, dtype).load(dtype, columns), k.index * a_column
                    k.carried = [
                        right.intrinsic("fmuladd", line.at(along, dtype).load(dtype), total)
                        for line, total in zip(lines, k.carried, strict=True)
                    ]
                for i, total in enumerate(k.carried):
                    c.at((row + i) * n + column, dtype).store(total)
        return code.text()

    def _pack(self, code: KernelCode, b: Value, step: Value, inner: list[tuple[Value, Value]], panel: Value) -> None:
        dtype, row = self.dtype, code.integer(0)
        with ExitStack() as loops:
            for length, stride in inner:
                index = loops.enter_context(code.loop(0, length)).index
                b, row = b.at(index * stride, dtype), row * length + index
            if self.contiguous:
                values = b.load(dtype, self.columns)
            else:
                values = code.pack([b.at(step * j, dtype).load(dtype) for j in range(self.columns)])
            panel.at(row * self.columns, dtype).store(values)


def tile_shape(dtype: str, vector_bytes: int) -> tuple[int, int]:
    """The most rows and columns: 12 registers of AVX2's 16, and 16 or 24 of the 32 that AVX-512 and NEON have."""
    return 8 if vector_bytes == 64 else 6, max(64, 2 * vector_bytes) // SIZES[dtype]
