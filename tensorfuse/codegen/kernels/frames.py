"""How kernels are called.

``kernel(frame, bases, start, stop)`` does that share of its work, and returns a status. Its arguments are the 64-bit
words at ``frame``. The word for a buffer is its position in ``bases``, which has each buffer's address.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import NamedTuple, Protocol

from tensorfuse.codegen import ir
from tensorfuse.codegen.builder import Builder, Value
from tensorfuse.graph.variable import Apply

PARAMETERS = ("ptr", "ptr", "int64", "int64")
DONE, FAILED, SCATTERED, INTERRUPTED, NO_MEMORY = range(5)
#: ``launch`` takes a call's frame with these words before it: the kernel, its units of work, the most pieces that
#: threads may take them in, and the number of arguments.
HEADER = 4
#: The first words of ``bases`` are the machine's. The very first is the work done since signals were last looked at.
RESERVED = 6


class Routine(NamedTuple):
    """Code that the host supplies: "blas", "lapack", NumPy's "random" and its "bits", or from its "machine":

    ``launch(call, bases)``     runs a kernel, on several threads if it has the pieces
    ``share(call, bases)``      the same for a loop's steps, which may be long: it polls while it waits
    ``release(place, count)``   frees what ``reserve`` has given to so many places
    ``poll(bases)``             lets signals' handlers run, and returns a status
    ``reserve(place, bytes)``   makes the address at that place one of so much memory, and returns a status
    ``host(function, ...)``     calls a routine of the library "host", which computes a ``node``
    """

    library: str
    name: str
    node: Apply | None = None


class Given(NamedTuple):
    """A kernel's share, and functions that give its arguments in order."""

    start: Value
    stop: Value
    number: Callable[[], Value]
    buffer: Callable[[], Value]
    routine: Callable[[], Value]


class Kernel(Protocol):
    """All that some machine code depends on. Equal kernels are compiled once."""

    def __hash__(self) -> int: ...

    def write(self, code: Builder, given: Given) -> None: ...


def function_of(kernel: Kernel | ir.Function) -> ir.Function:
    if isinstance(kernel, ir.Function):
        return kernel
    code, position = Builder(PARAMETERS), count()
    frame, bases, start, stop = code.parameters

    def word(dtype: str = "int64") -> Value:
        return frame.at(next(position)).load(dtype)

    kernel.write(code, Given(start, stop, word, lambda: bases.at(word()).load("ptr"), lambda: word("ptr")))
    return code.function()
