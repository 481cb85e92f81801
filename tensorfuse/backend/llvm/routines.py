"""What the compiler's code calls outside itself: LAPACK, NumPy's distributions, and primitives on the host."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache, lru_cache, partial
from importlib import import_module

import numpy as np

from tensorfuse.backend.code_cache import CodeCache
from tensorfuse.backend.llvm import bits, machine
from tensorfuse.codegen.kernels.frames import Routine
from tensorfuse.codegen.lower.host import ROWS
from tensorfuse.graph.hints import Array
from tensorfuse.graph.types import REAL_PART
from tensorfuse.graph.variable import Apply
from tensorfuse.ops.evaluate import run_node
from tensorfuse.ops.order_numpy import sort_in_place

#: Arrays are made on this, at their addresses.
_ALL_MEMORY = (ctypes.c_char * 2**62).from_address(1)


def loaded(routine: Routine, disk: CodeCache) -> tuple[int, object]:
    """Its address, and what must be kept alive for that."""
    if routine.library == "machine":
        return machine.address(routine), None
    if routine.library == "bits":
        kind, name = routine.name.split(".")
        return bits.load(kind, disk).addresses[name], None
    if routine.library == "host":
        assert routine.node is not None
        return id(function := _on_host(routine.node, routine.name == "rows")), function
    return _in_library(routine.library, routine.name), None


@cache
def _in_library(library: str, name: str) -> int:
    if library == "random":
        found = getattr(ctypes.CDLL(import_module("numpy.random._generator").__file__), f"random_{name}")
        return ctypes.cast(found, ctypes.c_void_p).value or 0
    capsule = import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    kind = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(kind(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name_of(capsule)))


def _on_host(node: Apply, by_rows: bool) -> Callable[[int, int, int], None]:
    """It takes the address of a ``HostKernel``'s words, and a share of the groups of rows."""
    forms, count = [], 0
    for x in (*node.inputs, *node.outputs):
        dtype = np.dtype(x.dtype)
        rank, unit = x.ndim + (dtype.kind == "c"), np.dtype(REAL_PART.get(x.dtype, x.dtype)).itemsize
        forms.append((dtype, unit, count, slice(count + 1, count + 1 + x.ndim), slice(count + 1 + rank, None), x.ndim))
        count += 1 + 2 * rank
    frame, n_operands = (ctypes.c_char * (8 * count)).from_address, node.nin
    into = _IN_PLACE.get(node.op.name) or partial(_computed, node)

    @lru_cache(4)  # a loop gives the same places in every step, or in every other
    def arrays_at(place: bytes) -> list[Array]:
        words = memoryview(place).cast("q").tolist()
        return [
            np.ndarray(words[shape], dtype, _ALL_MEMORY, words[at] - 1, [unit * n for n in words[strides][:rank]])  # type: ignore[arg-type]
            for dtype, unit, at, shape, strides, rank in forms
        ]

    def call(address: int, start: int, stop: int) -> None:
        arrays = arrays_at(frame(address).raw)
        operands, results = arrays[:n_operands], arrays[n_operands:]
        if by_rows:
            rows = slice(start * ROWS, stop * ROWS)
            operands[0], results = operands[0][rows], [y[rows] for y in results]
        into(operands, results)

    return call


def _computed(node: Apply, operands: list[Array], results: list[Array]) -> None:
    """The shapes have been checked, as the node was lowered."""
    for target, value in zip(results, run_node(node, operands, False), strict=True):
        target[...] = value


def _sort(operands: list[Array], results: list[Array]) -> None:
    sort_in_place(results[0])


#: The result of these is their operand's own memory.
_IN_PLACE: dict[str, Callable[[list[Array], list[Array]], None]] = {"sort": _sort}
