"""Calls of the LAPACK that SciPy carries. It runs on one thread, and ours share the units of work.

Integers are passed in 64 bits. A LAPACK whose own have 32 reads and writes the low half, which comes first.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorfuse.codegen.arrays import Array, Buffer, apply, number
from tensorfuse.codegen.builder import Builder
from tensorfuse.codegen.ir import SIZES
from tensorfuse.codegen.kernels.elementwise import cast
from tensorfuse.codegen.kernels.frames import Given, Routine
from tensorfuse.codegen.lengths import Length, product
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.steps import Call


class FortranKernel(NamedTuple):
    """Calls a routine for each unit of work. Every argument of Fortran's is a pointer."""

    kinds: tuple[str, ...]  # "array", or the dtype of a number

    def write(self, code: Builder, given: Given) -> None:
        routine, places = given.routine(), []
        for kind in self.kinds:
            if kind == "array":
                places.append((given.buffer().at(given.number(), "int8"), given.number()))
            else:
                (place := code.alloc(kind)).store(cast(given.number(), kind))
                places.append((place, code.integer(0)))
        with code.loop(given.start, given.stop) as unit:
            code.run(routine, [start.at(unit.index * stride, "int8") for start, stride in places])


class At(NamedTuple):
    """The first element of an array in memory, and how far on it is for each further unit of work."""

    array: Array
    step: Length = 0


def call(
    steps: Steps,
    name: str,
    count: Length,
    cost: Length,
    operands: Sequence[At | bytes | Length],
    is_complex: bool = False,
) -> None:
    """Any array may be overwritten. The first that is no scalar says which precision is meant."""
    kinds, dtype = [], next(x.array.dtype for x in operands if isinstance(x, At) and x.array.shape)
    library, letter = "blas" if name == "trsm" else "lapack", ("cz" if is_complex else "sd")[dtype == "float64"]
    arguments: list[Length | Buffer | Routine] = [Routine(library, letter + name)]
    for x in operands:
        kinds.append("array" if isinstance(x, At) else "uint8" if isinstance(x, bytes) else "int64")
        if isinstance(x, At):
            (buffer, offset, _), size = x.array.view, SIZES[x.array.dtype]
            assert buffer is not None
            arguments += [buffer, offset * size, x.step * size]
        else:
            arguments.append(ord(x) if isinstance(x, bytes) else x)
    used = {x for x in arguments if isinstance(x, Buffer)}
    steps.items.append(Call(FortranKernel(tuple(kinds)), arguments, count, cost, True, used, used, steps.lines))


def for_each(
    steps: Steps, name: str, a: Array, operands: Sequence[Array | bytes | Length], is_complex: bool = False
) -> None:
    """The arrays are stacks like ``a``, or scalars."""
    stack = a.shape[: -2 - is_complex]

    def at(x: Array) -> At:
        return At(Array.of(steps.buffer(x), x.shape), product(x.shape[len(stack) :]) if x.shape else 0)

    given = [at(x) if isinstance(x, Array) else x for x in operands]
    call(steps, name, product(stack), a.size * a.shape[len(stack)], given, is_complex)


def failed(statuses: Array) -> Array:
    low_halves = apply("and", "int64", statuses, number(2**32 - 1, "int64"))
    return apply("neq", "bool", low_halves, number(0, "int64"))
