"""The code of a stack of Fourier transforms, with one in each lane, by Stockham's method.

The points are copied to the thread's own memory, a vector for each part, and pass between its two halves.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

from tensorfuse.codegen.builder import Builder, Value
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.kernels.elementwise import cast
from tensorfuse.codegen.kernels.frames import Given
from tensorfuse.codegen.kernels.turning import turned

#: In the order of the passes. With the even ones last, real points give a real number at the highest frequency.
RADICES = (13, 11, 7, 5, 3, 2, 4)
#: What is transformed: the columns of complex matrices, complex rows, real rows, or their spectra back to real rows.
COLUMNS, ROWS, REAL, HALF = "columns", "rows", "real", "half"
Complex = tuple[Value, Value]


class FourierKernel(NamedTuple):
    """Its arguments: the machine's ``reserve`` and ``release``; the dense operand and result; the roots of unity; the
    number of points, and of transforms in a matrix; and how many passes each of ``radices`` has."""

    dtype: str
    lanes: int
    form: str
    inverse: bool
    radices: tuple[int, ...]

    def write(self, code: Builder, given: Given) -> None:
        reserve, release = given.routine(), given.routine()
        source, target, roots = given.buffer().at(given.number(), self.dtype), given.buffer(), given.buffer()
        n, count, passes = given.number(), given.number(), [given.number() for _ in self.radices]
        place, vector = code.alloc("int64"), self.lanes * SIZES[self.dtype]
        place.store(code.integer(0))
        code.leave_if(code.call(reserve, "int64", [place, (n * 4 + 1) * vector]))
        memory = place.load("ptr").at(-place.load() & (vector - 1), "uint8")
        groups, half = (count + (self.lanes - 1)) / self.lanes, (n / 2 + 1) * 2
        given_width, width = {REAL: (n, half), HALF: (half, n)}.get(self.form, (n * 2, n * 2))
        with code.loop(given.start, given.stop) as unit:
            matrix, first = (
                unit.index / groups,
                (unit.index % groups * self.lanes).intrinsic("smin", count - self.lanes),
            )
            if self.form == COLUMNS:
                start = (matrix * n * count + first) * 2
                self._columns_in(memory, source.at(start, self.dtype), n, count)
            else:
                self._rows_in(memory, source.at(first * given_width, self.dtype), n, given_width)
            state = [code.integer(0), code.integer(1)]
            for radix, times in zip(self.radices, passes, strict=True):
                with code.loop(0, times, state) as step:
                    side, done = step.carried
                    self._pass(self._at(memory, side), self._at(memory, n * 2 - side), roots, radix, n, done)
                    step.carried = [n * 2 - side, done * radix]
                state = step.carried
            if self.form == COLUMNS:
                self._columns_out(self._at(memory, state[0]), target.at(start, self.dtype), n, count)
            else:
                self._rows_out(self._at(memory, state[0]), target.at(first * width, self.dtype), n, width)
        code.run(release, [place, code.integer(1)])

    def _at(self, memory: Value, k: Value) -> Value:
        return memory.at(k * self.lanes, self.dtype)

    def _get(self, memory: Value, k: Value) -> Value:
        return self._at(memory, k).load(self.dtype, self.lanes)

    def _point(self, memory: Value, k: Value) -> Complex:
        return self._get(memory, k * 2), self._get(memory, k * 2 + 1)

    def _put(self, memory: Value, k: Value, z: Sequence[Value]) -> None:
        for part, x in enumerate(z):
            self._at(memory, k * 2 + part).store(x)

    def _scaled(self, x: Value, n: Value) -> Value:
        return x * cast(n.code.constant(1, "float64") / cast(n, "float64"), self.dtype) if self.inverse else x

    def _columns_in(self, memory: Value, source: Value, n: Value, count: Value) -> None:
        with n.code.loop(0, n) as k:
            both = source.at(k.index * count * 2, self.dtype).load(self.dtype, 2 * self.lanes)
            self._put(memory, k.index, [both.shuffled(range(part, 2 * self.lanes, 2)) for part in (0, 1)])

    def _columns_out(self, memory: Value, target: Value, n: Value, count: Value) -> None:
        with n.code.loop(0, n) as k:
            real, imag = (self._scaled(x, n) for x in self._point(memory, k.index))
            order = [lane + part for lane in range(self.lanes) for part in (0, self.lanes)]
            target.at(k.index * count * 2, self.dtype).store(real.shuffled(order, imag))

    def _rows_in(self, memory: Value, source: Value, n: Value, width: Value) -> None:
        code, lanes, zero = n.code, self.lanes, n.code.constant(0, self.dtype, self.lanes)
        with code.loop(0, (width + (lanes - 1)) / lanes) as square:
            j = (square.index * lanes).intrinsic("smin", width - lanes)
            rows = [source.at(width * lane + j, self.dtype).load(self.dtype, lanes) for lane in range(lanes)]
            for k, line in enumerate(turned(rows)):
                if self.form == REAL:
                    self._put(memory, j + k, (line, zero))
                else:
                    self._at(memory, j + k).store(line)
        if self.form == HALF:
            for end in (code.integer(0), (n % 2).equals(0).where(n / 2, 0)):  # NumPy ignores their imaginary parts
                self._at(memory, end * 2 + 1).store(zero)
            with code.loop(n / 2 + 1, n) as mirrored:
                real, imag = self._point(memory, n - mirrored.index)
                self._put(memory, mirrored.index, (real, -imag))

    def _rows_out(self, memory: Value, target: Value, n: Value, width: Value) -> None:
        lanes, step = self.lanes, 2 if self.form == HALF else 1
        with n.code.loop(0, (width + (lanes - 1)) / lanes) as square:
            j = (square.index * lanes).intrinsic("smin", width - lanes)
            lines = [self._scaled(self._get(memory, (j + k) * step), n) for k in range(lanes)]
            for lane, row in enumerate(turned(lines)):
                target.at(width * lane + j, self.dtype).store(row)

    def _pass(self, source: Value, target: Value, roots: Value, radix: int, n: Value, done: Value) -> None:
        """Splits each of ``done`` interleaved transforms into ``radix`` shorter ones."""
        code, apart = n.code, n / radix
        with code.loop(0, apart / done) as p:
            first = p.index * done
            places = [roots.at(first * (2 * k), self.dtype) for k in range(1, radix)]
            turns = [[x.at(part, self.dtype).load(self.dtype).spread(self.lanes) for part in (0, 1)] for x in places]
            with code.loop(0, done) as q:
                sums = self._butterfly([self._point(source, first + q.index + apart * k) for k in range(radix)])
                self._put(target, start := first * radix + q.index, sums[0])
                for k, ((a, b), (c, s)) in enumerate(zip(sums[1:], turns, strict=True), 1):
                    product = a.intrinsic("fmuladd", c, -(b * s)), a.intrinsic("fmuladd", s, b * c)
                    self._put(target, start + done * k, product)

    def _butterfly(self, z: Sequence[Complex]) -> list[Complex]:
        """A whole transform of a few points. Those at opposite angles share a cosine, and a sine but for its sign."""
        radix, pairs = len(z), [(z[j], z[-j]) for j in range(1, (len(z) + 1) // 2)]
        if radix == 2:
            return [(z[0][0] + z[1][0], z[0][1] + z[1][1]), (z[0][0] - z[1][0], z[0][1] - z[1][1])]
        if radix == 4:
            (a, b), (c, d) = self._butterfly(z[::2]), self._butterfly(z[1::2])
            (first, third), (second, fourth) = self._butterfly([a, c]), self._opposite(b, d)
            return [first, second, third, fourth]
        sums, differences = zip(*map(self._butterfly, pairs), strict=True)
        found = [(reduce(add, (x[0] for x in sums), z[0][0]), reduce(add, (x[1] for x in sums), z[0][1]))] * radix
        for k in range(1, len(pairs) + 1):
            angles = [2 * math.pi * (j * k % radix) / radix for j in range(1, len(pairs) + 1)]
            even = _weighted([z[0], *sums], [1, *map(math.cos, angles)])
            found[k], found[-k] = self._opposite(even, _weighted(differences, list(map(math.sin, angles))))
        return found

    def _opposite(self, x: Complex, y: Complex) -> tuple[Complex, Complex]:
        """``x - iy`` and ``x + iy``; for an inverse, the other way round."""
        less, more = (x[0] + y[1], x[1] - y[0]), (x[0] - y[1], x[1] + y[0])
        return (more, less) if self.inverse else (less, more)


def _weighted(terms: Sequence[Complex], weights: Sequence[float]) -> Complex:
    real, imag = (x if weights[0] == 1 else x * weights[0] for x in terms[0])
    for (a, b), weight in zip(terms[1:], weights[1:], strict=True):
        real, imag = a.intrinsic("fmuladd", weight, real), b.intrinsic("fmuladd", weight, imag)
    return real, imag
